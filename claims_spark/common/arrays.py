"""NumPy and Arrow array operations that several packages share."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
BoolArray = NDArray[np.bool_]
#: Days since 1970, with NO_DAY where there is none.
DayArray = NDArray[np.int32]

NO_DAY = -(2**16)
_EPOCH = date(1970, 1, 1)


def to_epoch_day(day: date) -> int:
    return (day - _EPOCH).days


def from_epoch_day(epoch_day: int) -> date:
    return _EPOCH + timedelta(int(epoch_day))


def to_epoch_months(days: Array) -> Array:
    """Return the month of each epoch day, counted from January 1970."""
    if not len(days):
        return np.zeros(0, np.int64)
    # A lookup table over the range is several times faster than calendar arithmetic on every entry.
    first = int(days.min())
    calendar = np.arange(first, int(days.max()) + 1).astype("datetime64[D]")
    return np.asarray(calendar.astype("datetime64[M]").astype(np.int64)[days - first])


def get_month_starts(months: Array) -> Array:
    """Return the epoch day on which each of `months` starts. Months count from January 1970."""
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def to_date_column(days: Array) -> pa.Array:
    """Convert epoch days to Arrow dates, with null for NO_DAY."""
    buffers = [np.packbits(days != NO_DAY, bitorder="little"), np.ascontiguousarray(days, np.int32)]
    return pa.Array.from_buffers(pa.date32(), len(days), [pa.py_buffer(buffer) for buffer in buffers])


def take_dictionary_encoded(strings: pa.ChunkedArray, rows: Array) -> pa.DictionaryArray:
    """Return `strings[rows]` as a dictionary array, which is faster to write than a string column."""
    return strings.combine_chunks().dictionary_encode().take(rows)


def append_constants(constants: Mapping[str, str | int | date], table: pa.Table) -> Iterator[pa.Table]:
    """Yield `table` with a column for each of `constants`, as a function for `Dataset.map`."""
    for name, value in constants.items():
        table = table.append_column(name, pa.repeat(value, len(table)))
    yield table


def to_mask(column: Any) -> BoolArray:
    """Convert an Arrow boolean column to a NumPy mask, with False for null."""
    return np.asarray(column.fill_null(False).to_numpy(zero_copy_only=False), np.bool_)


def mark_run_starts(sorted_keys: Array) -> BoolArray:
    """Return a mask of the keys that differ from their predecessor."""
    starts = np.ones(len(sorted_keys), np.bool_)
    starts[1:] = sorted_keys[1:] != sorted_keys[:-1]
    return starts


def pack_keys(major: Array, minor: Array, minor_count: int) -> Array:
    """Return 64-bit keys that sort by `major` and then by `minor`, which is in `range(minor_count)`."""
    keys = np.multiply(major, minor_count, dtype=np.int64)
    keys += minor
    return np.asarray(keys)


def unpack_keys(keys: Array, minor_count: int) -> tuple[Array, Array]:
    """Invert `pack_keys`, overwriting `keys`. NumPy vectorizes `//` by a scalar, but neither `%` nor `divmod`."""
    major = keys // minor_count
    keys -= major * minor_count
    return major, keys


def find_distinct_pairs(group_indices: Array, values: Array) -> tuple[Array, Array]:
    """Return the distinct `(group_index, value)` pairs, sorted by group and then by value."""
    lowest = values.min(initial=0)
    span = int(values.max(initial=0) - lowest) + 1
    keys = pack_keys(group_indices, values - lowest, span)
    keys.sort()
    group_indices, values = unpack_keys(keys[mark_run_starts(keys)], span)
    return group_indices, (values + lowest).astype(np.int32, copy=False)


def build_list_column(rows: Array, values: pa.Array, length: int) -> pa.Array:
    """Build a column of `length` lists by appending each of `values`, in order, to the list at its entry of `rows`."""
    offsets = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=length))]).astype(np.int32)
    if (rows[1:] < rows[:-1]).any():
        values = values.take(np.argsort(rows, kind="stable"))
    return pa.ListArray.from_arrays(pa.array(offsets), values)


def group_indices_by_key(keys: Array) -> Iterator[tuple[int, Array]]:
    """Yield `(key, indices)` for each distinct value in `keys`, which are non-negative integers."""
    sizes = np.bincount(keys)
    # NumPy sorts small integers by radix, in linear time.
    order = np.argsort(keys.astype(np.min_scalar_type(len(sizes))), kind="stable")
    stops = np.cumsum(sizes)
    for key in np.flatnonzero(sizes).tolist():
        yield key, order[stops[key] - sizes[key] : stops[key]]


def compute_group_max(group_indices: Array, values: Array, group_count: int, default: int) -> Array:
    """Return each group's maximum value, or `default` if that is greater."""
    maxima = np.full(group_count, default, values.dtype)
    np.maximum.at(maxima, group_indices, values)
    return maxima


def compute_group_min(group_indices: Array, values: Array, group_count: int, default: int) -> Array:
    """Return each group's minimum value, or `default` for an empty group."""
    unset = np.iinfo(values.dtype).max
    minima = np.full(group_count, unset, values.dtype)
    np.minimum.at(minima, group_indices, values)
    return np.where(minima == unset, default, minima).astype(values.dtype)


def expand_ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Return `(range_indices, values)` for every integer in each range `[start, stop)`."""
    sizes = stops - starts
    ranges = np.repeat(np.arange(len(starts)), sizes)
    return ranges, np.arange(len(ranges)) + (stops - np.cumsum(sizes))[ranges]
