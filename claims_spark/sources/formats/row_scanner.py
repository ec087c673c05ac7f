"""A Numba kernel that finds the ends of the rows of delimited text, by the rules of Arrow's parser."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from claims_spark.common.jit import jit_kernel

_LINE_FEED, _CARRIAGE_RETURN, _QUOTE = b'\n\r"'


class RowScan(NamedTuple):
    """The `row_count` complete rows in `data[start:stop]`, which follow `skipped_count` skipped lines."""

    start: int
    stop: int
    skipped_count: int
    row_count: int
    max_row_bytes: int
    has_quoted_line_breaks: bool


@jit_kernel
def _is_line_end(data: NDArray[np.uint8], index: int) -> bool:
    """Return True at the end of an LF, a CRLF or a CR. A final CR is no line end, because an LF may follow it."""
    if data[index] == _CARRIAGE_RETURN:
        return bool(index + 1 < len(data) and data[index + 1] != _LINE_FEED)
    return bool(data[index] == _LINE_FEED)


@jit_kernel
def scan_rows(data: NDArray[np.uint8], separator: int, lines_to_skip: int) -> RowScan:
    """Scan `data`, which starts a row. Quotes in the first `lines_to_skip` lines have no effect."""
    start = row_start = after_closing_quote = skipped_count = row_count = max_row_bytes = 0
    is_quoted = has_quoted_line_breaks = False
    for index, byte in enumerate(data):
        if byte > _QUOTE:
            continue
        if byte == _QUOTE and is_quoted:
            is_quoted = False
            after_closing_quote = index + 1
        elif byte == _QUOTE:
            # A quote opens a field, or is the second of an escaped pair. Any other is a literal, as in `5" tall`.
            is_opening = index in (row_start, after_closing_quote) or data[index - 1] == separator
            is_quoted = is_opening and skipped_count == lines_to_skip
        elif _is_line_end(data, index):
            if is_quoted:
                has_quoted_line_breaks = True
                continue
            if skipped_count < lines_to_skip:
                skipped_count += 1
                start = index + 1
            else:
                row_count += 1
                max_row_bytes = max(max_row_bytes, index + 1 - row_start)
            row_start = index + 1
    return RowScan(start, row_start, skipped_count, row_count, max_row_bytes, has_quoted_line_breaks)
