"""Batches of string columns: the form in which every file, table and DataFrame enters ingest."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, BoolArray, to_mask
from claims_spark.common.strings import get_string_bytes

PADDING = " \t\r\n\u00a0\ufeff\x1a\"'"
STRING_DICTIONARY = pa.dictionary(pa.int32(), pa.string())
_MAX_EXACT_FLOAT = 2.0**53
_PRINTABLE = re.compile(rb"[\x20-\x7e]*")


class RowError(IntEnum):
    """The reason why a row could not be split into fields."""

    NONE = 0
    WRONG_WIDTH = 1
    OPEN_QUOTE = 2


ROW_ERROR_REASONS = {
    RowError.WRONG_WIDTH: "row with more or fewer fields than the header",
    RowError.OPEN_QUOTE: "row swallowed by an unclosed quote",
}


@dataclass(frozen=True)
class RawBatch:
    """Unparsed rows of one input file.

    Attributes:
        file_index: An index into the source's files. In a batch of merged small files, the first of `file_indices`.
        table: Dictionary-encoded, trimmed strings, with the empty string for null.
        row_numbers: Each row's one-based number in its file, or 0.
        errors: Each row's `RowError`.
        is_kept: Whether the row passes `source.filter`.
        is_reversal: Whether the row matches `source.reversal.when`.
    """

    file_index: int
    table: pa.Table
    file_indices: Array
    row_numbers: Array
    errors: Array
    is_kept: BoolArray
    is_reversal: BoolArray

    @classmethod
    def from_columns(cls, file_index: int, columns: Mapping[str, pa.Array | None], row_numbers: Array) -> "RawBatch":
        """Build a batch from `columns` of any type. A column that is None is filled with empty strings."""
        size = len(row_numbers)
        encoded = {
            name: build_constant_column("", size) if column is None else encode_column(column)
            for name, column in columns.items()
        }
        return cls(
            file_index=file_index,
            table=pa.table(encoded),
            file_indices=np.full(size, file_index, np.int32),
            row_numbers=row_numbers.astype(np.int32, copy=False),
            errors=np.zeros(size, np.int8),
            is_kept=np.ones(size, np.bool_),
            is_reversal=np.zeros(size, np.bool_),
        )

    def __len__(self) -> int:
        return len(self.row_numbers)

    def get_column(self, name: str) -> pa.DictionaryArray:
        column = self.table[name]
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    @property
    def row_arrays(self) -> tuple[Array, ...]:
        """The per-row fields that follow `table`, in field order."""
        return self.file_indices, self.row_numbers, self.errors, self.is_kept, self.is_reversal

    def filter_rows(self, mask: BoolArray) -> "RawBatch":
        if mask.all():
            return self
        return RawBatch(self.file_index, self.table.filter(mask), *(array[mask] for array in self.row_arrays))

    def match_values(self, strings: Mapping[str, str]) -> BoolArray:
        """Return a mask of the rows that have `strings[name]` in every column `name`, ignoring case."""
        return self.match_any_values({name: [value] for name, value in strings.items()})

    def match_any_values(self, strings: Mapping[str, Sequence[str]]) -> BoolArray:
        """Return a mask of the rows that have one of `strings[name]` in every column `name`, ignoring case."""
        is_match = np.ones(len(self), np.bool_)
        columns = {name: self.get_column(name) for name in strings}
        # Low-cardinality columns are the cheapest to test, and may exclude every row.
        for name in sorted(columns, key=lambda name: len(columns[name].dictionary)):
            expected = pc.utf8_lower(pa.array(strings[name], pa.string()))
            matches = to_mask(pc.is_in(pc.utf8_lower(columns[name].dictionary), expected))
            if not matches.any():
                return np.zeros(len(self), np.bool_)
            is_match &= matches[columns[name].indices.to_numpy()]
            if not is_match.any():
                break
        return is_match

    def drop_blank_rows(self) -> "RawBatch":
        is_blank = self.match_values(dict.fromkeys(self.table.column_names, ""))
        return self.filter_rows(~is_blank | (self.errors != RowError.NONE))


def build_constant_column(value: str, row_count: int) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int32), pa.array([value], pa.string()))


def _format_floats(numbers: pa.Array) -> pa.Array:
    """Format `numbers` as strings. Exact integers may be ids, so they get no fraction or exponent."""
    # Widening through a string keeps the float32 38.9 from becoming 38.900001.
    doubles = numbers.cast(pa.string()).cast(pa.float64())
    is_integer = pc.and_(pc.equal(pc.floor(doubles), doubles), pc.less(pc.abs(doubles), _MAX_EXACT_FLOAT))
    integers = pc.if_else(is_integer, doubles, 0.0).cast(pa.int64())
    return pc.if_else(is_integer, integers.cast(pa.string()), doubles.cast(pa.string()))


def _format_decimals(decimals: pa.Array) -> pa.Array:
    """Format `decimals` at full precision, without trailing zeros in the fraction."""
    strings = pc.replace_substring_regex(decimals.cast(pa.string()), r"^0E-\d+$", "0")
    return pc.replace_substring_regex(strings, r"\.0*$|(\.\d*[1-9])0+$", r"\1")


def _format_bytes(value: bytes | None) -> str | None:
    if value is None:
        return None
    return value.decode() if _PRINTABLE.fullmatch(value) else value.hex()


def to_strings(column: pa.Array) -> pa.Array:
    """Format `column`, of any type, as in a CSV file. A timestamp becomes its date in its own time zone."""
    dtype = column.type
    if isinstance(dtype, pa.BaseExtensionType):
        return to_strings(column.storage)
    if pa.types.is_dictionary(dtype):
        return to_strings(column.dictionary_decode())
    if pa.types.is_list(dtype) or pa.types.is_large_list(dtype):
        sizes = pc.list_value_length(column).fill_null(0).to_numpy()
        offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
        return pc.binary_join(pa.ListArray.from_arrays(offsets, to_strings(column.flatten()).fill_null("")), ";")
    if pa.types.is_nested(dtype):
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_timestamp(dtype):
        wall_clock = pc.local_timestamp(column) if dtype.tz else column
        return wall_clock.cast(pa.date32(), safe=False).cast(pa.string())
    if pa.types.is_floating(dtype):
        return _format_floats(column)
    if pa.types.is_decimal(dtype):
        return _format_decimals(column)
    if pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype) or pa.types.is_fixed_size_binary(dtype):
        return pa.array([_format_bytes(value) for value in column.to_pylist()], pa.string())
    return column.cast(pa.string())


def trim_strings(strings: pa.Array) -> pa.Array:
    """Strip padding, quotes and the `="..."` wrapper that stops a spreadsheet from converting to a number."""
    data = get_string_bytes(strings)
    # All ASCII padding precedes the digits and the letters.
    if not len(data) or (data.min() > ord("'") and data.max() < 128):
        return strings
    if pc.any(pc.starts_with(strings, "=")).as_py():
        strings = pc.replace_substring_regex(strings, '^="(.*)"$', r"\1")
    return pc.utf8_trim(strings, PADDING)


def _is_encoded(column: pa.Array) -> bool:
    """Return True if `column` has a dictionary that is worth keeping, as one from the CSV parser is."""
    return bool(column.type == STRING_DICTIONARY and not column.null_count and len(column.dictionary) <= len(column))


def encode_column(column: pa.Array) -> pa.DictionaryArray:
    """Convert `column`, of any type, to dictionary-encoded, trimmed strings, with the empty string for null."""
    encoded = column
    if not _is_encoded(column):
        is_wrapped = isinstance(column.type, pa.BaseExtensionType | pa.DictionaryType)
        if is_wrapped or pa.types.is_nested(column.type) or pa.types.is_null(column.type):
            column = to_strings(column)
        # Encode first, so that each distinct value is formatted only once.
        encoded = pc.dictionary_encode(column, null_encoding="encode")
    strings = trim_strings(to_strings(encoded.dictionary).fill_null(""))
    return pa.DictionaryArray.from_arrays(encoded.indices, strings, safe=False)


def is_numeric(dtype: pa.DataType) -> bool:
    """Return True if the values of `dtype` are numbers, which cannot retain leading zeros."""
    if pa.types.is_dictionary(dtype) or pa.types.is_list(dtype) or pa.types.is_large_list(dtype):
        return is_numeric(dtype.value_type)
    return bool(pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype))
