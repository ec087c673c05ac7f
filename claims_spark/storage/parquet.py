"""Directories of Parquet files, as the driver reads and writes them."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from claims_spark.errors import DataError
from claims_spark.storage.path import StoragePath

_ROWS_PER_BATCH = 2**18


def build_damaged_table_error(directory: StoragePath) -> DataError:
    return DataError(f"the table at {directory} is missing or damaged; `claims-spark run` makes it again")


def list_data_files(directory: StoragePath) -> list[StoragePath]:
    """Return the files at any depth under `directory`, sorted by name, except hidden and marker files."""
    files = []
    for entry, info in directory.list_entries().items():
        if not entry.name.startswith((".", "_")):
            files += list_data_files(entry) if info.is_directory else [entry]
    return files


@contextlib.contextmanager
def open_file(file: StoragePath) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as stream:
            yield pq.ParquetFile(stream)
    except (pa.ArrowInvalid, OSError):
        raise build_damaged_table_error(file.parent) from None


def write_file(table: pa.Table, file: StoragePath) -> None:
    with file.open_atomic() as stream:
        pq.write_table(table, stream)


def read_batches(directory: StoragePath, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    for file in list_data_files(directory):
        with open_file(file) as reader:
            yield from reader.iter_batches(_ROWS_PER_BATCH, columns=columns)


def read_table(directory: StoragePath, columns: list[str] | None = None) -> pa.Table:
    tables = []
    for file in list_data_files(directory):
        with open_file(file) as reader:
            tables.append(reader.read(columns))
    if not tables:
        raise build_damaged_table_error(directory)
    return pa.concat_tables(tables, promote_options="default")


def count_rows(directory: StoragePath) -> int:
    """Count the rows of a table from its files' footers."""
    row_count = 0
    for file in list_data_files(directory):
        with open_file(file) as reader:
            row_count += reader.metadata.num_rows
    return row_count


def is_complete(directory: StoragePath, row_count: int) -> bool:
    """Return True if the table has `row_count` rows, so that no file was deleted or truncated."""
    try:
        return directory.exists() and count_rows(directory) == row_count
    except DataError:
        return False
