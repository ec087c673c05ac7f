"""Parsing of amounts such as `$1,234.50`, `1.234,50` and `(12.00)` to integer units of 1/10,000, for exact sums."""

from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, BoolArray, to_mask
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, find_missing
from claims_spark.sources.decimal_marks import COMMA, PLAIN_NUMBER, POINT, normalize_numbers
from claims_spark.storage.arrow_types import AMOUNT

UNREADABLE = "unreadable amount"
NO_AMOUNT = np.iinfo(np.int64).min

_UNITS_PER_CURRENCY_UNIT = 10**AMOUNT.scale
_MAX_MAGNITUDE = 1e12
_MIN_POSITIVE_SENTINEL = 99_999


@dataclass(frozen=True)
class ParsedAmounts:
    """Each row's amount in `units`, which is NO_AMOUNT if the value is empty or unreadable."""

    units: Array
    is_unreadable: BoolArray


def _parse_normalized(normalized: pa.Array, mark: str) -> Array:
    """Parse normalized strings as floats, with NaN for an invalid one."""
    thousands = COMMA if mark == POINT else POINT
    integer_pattern = rf"(0*\d{{1,13}}|\d{{1,3}}([{thousands}]\d{{3}}){{1,3}})"
    pattern = rf"^-?({integer_pattern}([{mark}]\d*)?|[{mark}]\d+)([eE]-\d+|[eE]\+?0*\d)?$"
    plain = pc.replace_substring(pc.replace_substring(normalized, thousands, ""), mark, POINT)
    numbers = pc.if_else(pc.match_substring_regex(normalized, pattern), plain, "nan").cast(pa.float64()).to_numpy()
    return np.where(np.abs(numbers) < _MAX_MAGNITUDE, numbers, np.nan)


def parse_numbers(strings: pa.Array, mark: str) -> Array:
    """Parse `strings` with the decimal `mark` as floats, with NaN for an invalid one."""
    # Fast path: nearly every string is a plain number.
    is_plain = to_mask(pc.match_substring_regex(strings, PLAIN_NUMBER)) & (mark == POINT)
    numbers = np.empty(len(strings))
    numbers[is_plain] = pc.filter(strings, is_plain).cast(pa.float64()).to_numpy()
    numbers[~is_plain] = _parse_normalized(normalize_numbers(pc.filter(strings, ~is_plain)), mark)
    return numbers


def parse_amounts(column: DictionaryColumn, mark: str, custom_placeholders: Collection[str] = ()) -> ParsedAmounts:
    """Parse `column` with the decimal `mark`. `custom_placeholders` are the configured ones, in upper case.

    A numeric placeholder matches in any format. A small one such as 0 or 999 is meant for codes and is also a common
    payment, so it is parsed as an amount.
    """
    placeholders = pa.array(sorted(custom_placeholders), pa.string())
    numbers = parse_numbers(column.dictionary, mark)
    unreadable = np.isnan(numbers)
    unparsed = pc.filter(column.dictionary, unreadable)
    is_placeholder = to_mask(pc.is_in(pc.utf8_upper(unparsed), placeholders))
    unreadable[unreadable] = ~find_missing(normalize_numbers(unparsed)) & ~is_placeholder
    sentinels = parse_numbers(placeholders, POINT)
    sentinels = sentinels[(sentinels < 0) | (sentinels >= _MIN_POSITIVE_SENTINEL)]
    is_missing = np.isnan(numbers) | np.isin(numbers, sentinels)
    units = np.where(is_missing, NO_AMOUNT, np.rint(np.nan_to_num(numbers) * _UNITS_PER_CURRENCY_UNIT).astype(np.int64))
    return ParsedAmounts(units[column.indices], unreadable[column.indices])


def sum_amounts(units: Array) -> int:
    """Return the sum of `units` without NO_AMOUNT. The high and low 32 bits are summed apart to avoid overflow."""
    units = units[units != NO_AMOUNT]
    return int((units >> 32).sum()) * 2**32 + int((units & (2**32 - 1)).sum())


def to_decimal(units: int) -> Decimal:
    return Decimal(units).scaleb(-AMOUNT.scale)


def build_amount_column(units: Array) -> pa.Array:
    """Convert `units` to Arrow decimals, with null for NO_AMOUNT."""
    # A 128-bit decimal is its low word followed by the extension of its sign.
    words = np.stack([units, units >> 63], axis=1).astype(np.int64, copy=False)
    validity = np.packbits(units != NO_AMOUNT, bitorder="little")
    return pa.Array.from_buffers(AMOUNT, len(units), [pa.py_buffer(validity), pa.py_buffer(words)])


def sum_amounts_by_group(group_indices: Array, units: Array, group_count: int) -> Array:
    """Return the sum of `units` in each group, or NO_AMOUNT for a group with no amount."""
    has_amount = units != NO_AMOUNT
    sums = np.zeros(group_count, np.int64)
    np.add.at(sums, group_indices[has_amount], units[has_amount])
    return np.where(np.bincount(group_indices[has_amount], minlength=group_count) > 0, sums, NO_AMOUNT)
