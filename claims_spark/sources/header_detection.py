"""Detection of the header row among the first rows of a delimited file or a sheet, below any preamble."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from claims_spark.errors import DataError
from claims_spark.sources.column_matching import is_pattern, normalize_name

MAX_COLUMNS = 10_000
_WIDTH_SAMPLE_ROWS = 50
_NUMBER_OR_DATE = re.compile(
    r"[\d\s.,:/$€£+\-]*\d[\d\s.,:/$€£+\-]*|\d\d?[- ]?[a-z]{3}[- ]?\d{2,4}.*|[\d-]{10}T.*", re.I
)
_CODE_OR_ID = re.compile(r"[A-Z]\d\d\.?[A-Z\d]{0,4}|.*\d{3}.*|[0-9a-f-]{16,}", re.I)


@dataclass(frozen=True)
class Header:
    """A header candidate. `match_count` is the number of expected column names among `names`."""

    names: list[str]
    row_index: int
    match_count: int


def _strip_nonblank(row: Sequence[str]) -> list[str]:
    return [value.strip() for value in row if value.strip()]


def _count_matches(names: Counter[str], patterns: Sequence[str], row: Sequence[str]) -> int:
    """Count the `names` that match a value of `row`. `patterns` are the names that have wildcards."""
    keys = set(map(normalize_name, row))
    matched_patterns = (pattern for pattern in patterns if any(fnmatchcase(value, pattern) for value in keys))
    return sum(names[name] for name in keys.intersection(names).union(matched_patterns))


def find_header(rows: Sequence[list[str]], expected_names: Sequence[str]) -> Header | None:
    """Return the first row with the most `expected_names`, or else the first mostly filled row of the modal width."""
    widths = Counter(len(row) for row in rows[-_WIDTH_SAMPLE_ROWS:])
    names = Counter(map(normalize_name, expected_names))
    patterns = [name for name in names if is_pattern(name)]
    best: Header | None = None
    for row_index, row in enumerate(rows):
        nonblank = _strip_nonblank(row)
        has_usual_width = widths[len(row)] == max(widths.values())
        is_wide_enough = len(nonblank) > 1 or (has_usual_width and len(row) == 1)
        match_count = _count_matches(names, patterns, nonblank) if is_wide_enough else 0
        is_mostly_filled = has_usual_width and len(nonblank) > max(1, len(row) / 2)
        if (match_count or is_mostly_filled) and (best is None or match_count > best.match_count):
            best = Header(row, row_index, match_count)
            if 0 < match_count == len(expected_names):
                break
    return best


def _is_data_value(value: str, later_values: Sequence[str]) -> bool:
    """Return True if `value` recurs in `later_values`, or is a number, date, code or id like all of them."""
    if value in later_values and len(value) > 1:
        return len(set(later_values)) == 1 or bool(re.search(r"\d", value))
    return any(all(map(pattern.fullmatch, [value, *later_values])) for pattern in (_NUMBER_OR_DATE, _CODE_OR_ID))


def build_no_header_error(name: str) -> DataError:
    return DataError(f"{name} has no header: its first row holds values. Add a row of column names")


def validate_header_row(header: Header, rows: Sequence[list[str]], name: str) -> None:
    """Raise DataError if `header` is too wide, or is a data row, whose values must not be displayed as names."""
    if len(header.names) > MAX_COLUMNS:
        raise DataError(f"{name} has {len(header.names):,} columns, over the limit of {MAX_COLUMNS:,}")
    if header.match_count > 1:
        return
    later_rows = [row for row in rows[header.row_index + 1 :] if row != header.names]
    data_value_count = 0
    for position, value in enumerate(header.names):
        later_values = _strip_nonblank([row[position] for row in later_rows if position < len(row)])
        data_value_count += bool(value.strip()) and _is_data_value(value.strip(), later_values)
    # One name that the config expects outweighs a few columns that are named after years or codes.
    if data_value_count > (len(header.names) / 2 if header.match_count else len(header.names) / 5):
        raise build_no_header_error(name)
