"""The Parquet reader."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from claims_spark.errors import DataError
from claims_spark.sources.discovery import InputFile
from claims_spark.sources.formats.base import ROWS_PER_BLOCK, FileTable
from claims_spark.sources.raw_batch import RawBatch, is_numeric
from claims_spark.sources.small_blocks import FileSplit, group_by_size


@contextmanager
def _open_parquet(file: InputFile) -> Iterator[pq.ParquetFile]:
    try:
        with file.path.open() as stream:
            # Spark writes timestamps as INT96. In nanoseconds, Arrow's default, the year 9999 overflows to 1816.
            yield pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
    except (pa.ArrowInvalid, OSError):
        raise DataError(f"{file.name} is a damaged or unfinished Parquet file") from None


@dataclass(frozen=True)
class ParquetTable(FileTable):
    """A Parquet file. `types` parallels `stored_names`, and `int96_names` are the legacy Spark timestamp columns."""

    types: tuple[pa.DataType, ...]
    int96_names: frozenset[str]

    def _read_row_groups(
        self, file_index: int, columns: Sequence[str], row_groups: list[int] | None, first_row: int
    ) -> Iterator[RawBatch]:
        names = {position: self.stored_names[position] for position in self.get_stored_positions(columns)}
        with _open_parquet(self.file) as parquet:
            for batch in parquet.iter_batches(ROWS_PER_BLOCK, row_groups, list(names.values()), use_threads=False):
                stored = {position: batch.column(name) for position, name in names.items()}
                yield self.build_batch(file_index, columns, stored, first_row + np.arange(len(batch)))
                first_row += len(batch)

    def read_batches(self, file_index: int, columns: Sequence[str]) -> Iterator[RawBatch]:
        return self._read_row_groups(file_index, columns, None, 1)

    def iter_splits(self, file_index: int, columns: Sequence[str]) -> Iterator[FileSplit]:
        with _open_parquet(self.file) as parquet:
            row_counts = [parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups)]
        first_row = 1
        for row_groups in group_by_size(range(len(row_counts)), row_counts.__getitem__, ROWS_PER_BLOCK):
            read = partial(self._read_row_groups, file_index, columns, row_groups, first_row)
            yield FileSplit(read, self.file.size * len(row_groups) // len(row_counts))
            first_row += sum(row_counts[index] for index in row_groups)


def inspect_parquet(file: InputFile, aliases: Mapping[str, list[str]]) -> ParquetTable:
    with _open_parquet(file) as parquet:
        schema = parquet.schema_arrow
        int96_names = frozenset(column.path for column in parquet.schema if column.physical_type == "INT96")
    numeric_names = frozenset(field.name for field in schema if is_numeric(field.type))
    return ParquetTable(file, tuple(schema.names), numeric_names, aliases, tuple(schema.types), int96_names)
