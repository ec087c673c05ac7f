"""Byte ranges of input files, which tasks parse independently, and the numbering of their rows."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from claims_spark.errors import DataError
from claims_spark.sources.formats.delimited import DelimitedParser, DelimitedTable
from claims_spark.sources.raw_batch import RawBatch

#: The `start` of a file that is parsed as one stream.
UNSPLIT_FILE = -1
FILE_CHANGED_MESSAGE = "an input file changed while it was read; run again once it is complete"
#: The number of rows that precede each `(file_index, start)`.
type RowOffsets = Mapping[tuple[int, int], int]


@dataclass(frozen=True)
class Split:
    """The byte range of a file that begins at `start`. It `is_unsafe` if it cannot be parsed on its own."""

    file_index: int
    start: int
    row_count: int
    is_unsafe: bool = False


@dataclass(frozen=True)
class SplitRows:
    split: Split
    rows: RawBatch


@dataclass(frozen=True)
class SplitOnly:
    split: Split


class _ChunkStream(io.RawIOBase):
    """Buffers as one byte stream, which counts the quotation marks that it reads."""

    def __init__(self, chunks: Iterator[pa.Buffer]) -> None:
        self._chunks = chunks
        self._buffer = memoryview(b"")
        self.quote_count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._buffer:
            if (data := next(self._chunks, None)) is None:
                return 0
            self.quote_count += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord('"')))
            self._buffer = memoryview(data).cast("B")
        length = min(len(buffer), len(self._buffer))
        buffer[:length] = self._buffer[:length]
        self._buffer = self._buffer[length:]
        return length


def has_ascii_line_ends(table: DelimitedTable) -> bool:
    return "a\n".encode(table.encoding).endswith(b"a\n")


def parse_split(
    table: DelimitedTable, file_index: int, columns: Sequence[str], start: int, chunks: Iterator[pa.Buffer]
) -> Iterator[SplitRows]:
    """Parse the lines in `chunks`. A split that ends inside quotes, or that fails after the first, is unsafe."""
    parser = DelimitedParser(table, file_index, columns, table.header_lines if start <= 0 else 0)
    lines = _ChunkStream(chunks)
    has_failed = False
    try:
        for rows in parser.parse(io.BufferedReader(lines)):
            yield SplitRows(Split(file_index, start, 0), rows)
    except DataError:
        if start <= 0:
            raise
        has_failed = True
    empty = RawBatch.from_columns(file_index, dict.fromkeys(columns), np.zeros(0, np.int32))
    is_unsafe = has_failed or lines.quote_count % 2 == 1
    yield SplitRows(Split(file_index, start, parser.row_count, is_unsafe), empty)


def wrap_numbered_rows(file_index: int, batches: Iterable[RawBatch]) -> Iterator[SplitRows]:
    """Wrap `batches` whose rows are already numbered from the start of their file."""
    return (SplitRows(Split(file_index, UNSPLIT_FILE, 0), rows) for rows in batches)


def find_unsafe_files(splits: Sequence[Split]) -> set[int]:
    """Return the indices of the files that must be parsed again as one stream."""
    split_files = {split.file_index for split in splits if split.start > 0}
    return split_files & {split.file_index for split in splits if split.is_unsafe}


def compute_row_offsets(splits: Iterable[Split]) -> RowOffsets:
    offsets: dict[tuple[int, int], int] = {}
    row_counts = Counter[int]()
    for split in sorted(splits, key=lambda split: split.start):
        offsets.setdefault((split.file_index, split.start), row_counts[split.file_index])
        row_counts[split.file_index] += split.row_count
    return offsets


def renumber_rows(offsets: RowOffsets, stored: SplitRows) -> Iterator[RawBatch]:
    """Yield a split's rows numbered from the start of the file, unless the whole file was parsed again."""
    key = stored.split.file_index, stored.split.start
    was_parsed_again = (stored.split.file_index, UNSPLIT_FILE) in offsets and stored.split.start != UNSPLIT_FILE
    if len(stored.rows) and not was_parsed_again:
        yield replace(stored.rows, row_numbers=stored.rows.row_numbers + np.int32(offsets.get(key, 0)))
