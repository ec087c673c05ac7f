"""Division of delimited text into blocks of whole rows, which threads can then parse independently."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

#: Bounds the memory that an unclosed quote can consume.
_MAX_ROW_BYTES = 2**24


class RowTooLongError(Exception):
    """A row has no end within `_MAX_ROW_BYTES`."""


@dataclass(frozen=True)
class RowBlock:
    """Consecutive rows as UTF-8 `data`. `first_row` is the one-based number of the first in its stream."""

    data: pa.Buffer
    first_row: int
    row_count: int
    max_row_bytes: int
    has_quoted_line_breaks: bool


def _read_after(remainder: pa.Buffer, stream: pa.NativeFile, byte_count: int) -> pa.Buffer:
    """Return `remainder` followed by the next `byte_count` bytes of `stream`, or by fewer at its end."""
    buffer = pa.allocate_buffer(remainder.size + byte_count)
    data = np.frombuffer(buffer, np.uint8)
    size = remainder.size
    data[:size] = np.frombuffer(remainder, np.uint8)
    while size < len(data) and (read_count := stream.readinto(data[size:])):
        size += read_count
    return buffer.slice(0, size)


def iter_row_blocks(stream: pa.NativeFile, separator: str, skipped_lines: int, block_bytes: int) -> Iterator[RowBlock]:
    """Yield the rows of `stream` in blocks of about `block_bytes`. Quotes in the `skipped_lines` have no effect."""
    from claims_spark.sources.formats.row_scanner import scan_rows

    remainder = pa.allocate_buffer(0)
    first_row = skipped_lines + 1
    is_last = False
    while not is_last:
        if remainder.size > _MAX_ROW_BYTES:
            raise RowTooLongError
        buffer = _read_after(remainder, stream, block_bytes)
        is_last = buffer.size < remainder.size + block_bytes
        scan = scan_rows(np.frombuffer(buffer, np.uint8), ord(separator), skipped_lines)
        skipped_lines -= scan.skipped_count
        remainder = buffer.slice(scan.stop)
        if is_last and not skipped_lines and remainder.size:
            max_row_bytes = max(scan.max_row_bytes, remainder.size)
            scan = scan._replace(stop=buffer.size, row_count=scan.row_count + 1, max_row_bytes=max_row_bytes)
        if scan.row_count:
            data = buffer[scan.start : scan.stop]
            yield RowBlock(data, first_row, scan.row_count, scan.max_row_bytes, scan.has_quoted_line_breaks)
        first_row += scan.row_count
