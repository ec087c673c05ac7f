"""Input files on a local disk or a mount, which Python tasks open themselves, so that no row passes through the JVM."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from claims_spark.engine.spark import splits
from claims_spark.engine.spark.dataset import FileRead
from claims_spark.engine.spark.splits import SplitRows
from claims_spark.errors import DataError
from claims_spark.sources.discovery import InputFile
from claims_spark.sources.formats.base import FileTable
from claims_spark.sources.formats.delimited import DelimitedTable, get_compression
from claims_spark.sources.formats.parquet import ParquetTable
from claims_spark.sources.raw_batch import RawBatch

_BYTES_PER_SPLIT = 2**24
_BYTES_PER_SEARCH = 2**16


def is_supported(table: FileTable) -> bool:
    """Return True for Parquet and delimited text. bzip2 is left to Spark, which decompresses it in parallel."""
    if isinstance(table, DelimitedTable):
        return get_compression(table.file) != "bz2"
    return isinstance(table, ParquetTable)


def _validate_file(file: InputFile) -> None:
    """Raise `DataError` unless this task sees the `file` that the driver listed."""
    info = file.path.get_info()
    if info is None:
        raise DataError(f"the executors could not find {file.name}: put the input where every node reaches it")
    if info.size != file.size:
        raise DataError(splits.FILE_CHANGED_MESSAGE)


def _find_line_start(stream: pa.NativeFile, offset: int, limit: int) -> int:
    """Return the first offset of a line from `offset` on, or `limit` if there is none before it."""
    if offset == 0:
        return 0
    stream.seek(offset - 1)
    while (position := stream.tell()) < limit and (data := stream.read(_BYTES_PER_SEARCH)):
        if (index := data.find(b"\n")) >= 0:
            return min(int(position + index + 1), limit)
    return limit


def _read_chunks(stream: pa.NativeFile, start: int, stop: int) -> Iterator[pa.Buffer]:
    stream.seek(start)
    for offset in range(start, stop, _BYTES_PER_SPLIT):
        yield stream.read_buffer(min(_BYTES_PER_SPLIT, stop - offset))


def _read_range(
    table: DelimitedTable, file_index: int, columns: Sequence[str], start: int, stop: int
) -> Iterator[SplitRows]:
    """Parse the lines that begin from `start` up to `stop`."""
    _validate_file(table.file)
    with table.file.path.open() as stream:
        first = _find_line_start(stream, start, stop)
        if first < stop:
            chunks = _read_chunks(stream, first, _find_line_start(stream, stop, table.file.size))
            yield from splits.parse_split(table, file_index, columns, start, chunks)


def _read_numbered_rows(
    file: InputFile, file_index: int, read: Callable[[], Iterable[RawBatch]]
) -> Iterator[SplitRows]:
    _validate_file(file)
    return splits.wrap_numbered_rows(file_index, read())


def plan_whole_read(table: FileTable, file_index: int, columns: Sequence[str]) -> FileRead[SplitRows]:
    read = partial(table.read_batches, file_index, columns)
    return FileRead(partial(_read_numbered_rows, table.file, file_index, read), table.file.size)


def plan_reads(table: FileTable, file_index: int, columns: Sequence[str]) -> list[FileRead[SplitRows]]:
    """Divide `table` into row groups or byte ranges, if its format allows that."""
    file = table.file
    if not isinstance(table, DelimitedTable):
        return [
            FileRead(partial(_read_numbered_rows, file, file_index, split.read), split.byte_count)
            for split in table.iter_splits(file_index, columns)
        ]
    if file.size <= _BYTES_PER_SPLIT or get_compression(file) or not splits.has_ascii_line_ends(table):
        return [plan_whole_read(table, file_index, columns)]
    length = math.ceil(file.size / math.ceil(file.size / _BYTES_PER_SPLIT))
    return [
        FileRead(partial(_read_range, table, file_index, columns, start, min(start + length, file.size)), length)
        for start in range(0, file.size, length)
    ]
