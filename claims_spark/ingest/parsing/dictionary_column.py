"""Operations on dictionary-encoded string columns, which do the slow work once for each distinct value."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, BoolArray, to_mask
from claims_spark.common.strings import contains_any
from claims_spark.sources.raw_batch import RawBatch, trim_strings
from claims_spark.terminology.systems.base import CodeSystem

PLACEHOLDERS = frozenset(
    ("", "?", "NA", "N/A", "#N/A", "<NA>", "NULL", "(NULL)", "NONE", "NAN", "NAT", ".", "~", "\\N", "UNK", "UNKNOWN")
)
_ROUNDED_NUMBER = r"(?i)^-?\d([.,]\d+)?E\+\d+$"
_TOTAL_LABEL = r"(?i)^((.*[ :])?((sub-?)?totals?|sum)|all)( .*|:)?$"
# No diagnosis starts with fewer than three digits, so such a number after a space belongs to the previous code.
_FRAGMENT = r"([\w.]) +(\d{1,2}(\.\d+)?($|[\s,;|]))"
_JOINED_FRAGMENT = "\\1\N{NO-BREAK SPACE}\\2"


@dataclass(frozen=True)
class DictionaryColumn:
    """A column as its distinct strings and each row's index into them. The dictionary may have unused entries."""

    indices: Array
    dictionary: pa.Array

    @classmethod
    def from_arrow(cls, column: pa.DictionaryArray) -> "DictionaryColumn":
        return cls(column.indices.to_numpy(), column.dictionary)

    @property
    def counts(self) -> Array:
        """The number of rows that have each dictionary entry."""
        return np.bincount(self.indices, minlength=len(self.dictionary))

    @property
    def strings(self) -> list[str]:
        """The dictionary entries. Unlike `to_pylist`, this creates no Arrow scalar for each."""
        return list(self.dictionary.to_numpy(zero_copy_only=False))

    def map(self, function: Callable[[str], Any], dtype: Any) -> Array:
        """Return the result of `function` for each row, as an array of `dtype`."""
        return np.array([function(string) for string in self.strings], dtype)[self.indices]

    def replace_dictionary(self, strings: pa.Array) -> "DictionaryColumn":
        """Return the column with `strings` as its dictionary, merging equal entries."""
        merged = strings.dictionary_encode()
        return DictionaryColumn(merged.indices.to_numpy()[self.indices], merged.dictionary)


def is_missing(string: str, custom_placeholders: Collection[str] = ()) -> bool:
    """Return True if `string` is empty or a placeholder. `custom_placeholders` are configured, in upper case."""
    upper = string.upper()
    if upper in custom_placeholders or upper.removesuffix(".0") in custom_placeholders:
        return True
    # Fixed-width files pad every value with dashes, including placeholders.
    unpadded = upper.rstrip("-")
    return unpadded in PLACEHOLDERS or unpadded in custom_placeholders or not upper.strip("-?.~")


def find_missing(strings: pa.Array) -> BoolArray:
    strings = pc.ascii_trim(strings, "-") if contains_any(strings, "-") else strings
    return to_mask(pc.is_in(pc.ascii_upper(strings), pa.array(sorted(PLACEHOLDERS))))


def find_rounded(strings: pa.Array) -> BoolArray:
    """Return a mask of the long numbers that a spreadsheet has rounded, such as `1.23E+11`."""
    if not contains_any(strings, "+"):
        return np.zeros(len(strings), np.bool_)
    return to_mask(pc.match_substring_regex(strings, _ROUNDED_NUMBER))


def find_total_labels(strings: pa.Array, candidates: BoolArray) -> BoolArray:
    """Return a mask of the `candidates` whose string labels a row of totals, such as `Grand total`."""
    is_label = np.zeros(len(strings), np.bool_)
    selected = pc.filter(strings, candidates).cast(pa.string())
    # Every label has one of these letters, and most columns of ids have none.
    if contains_any(selected, "lLmM"):
        is_label[candidates] = to_mask(pc.match_substring_regex(selected, _TOTAL_LABEL))
    return is_label


def _parse_identifier_column(column: pa.DictionaryArray) -> pa.DictionaryArray:
    strings = column.dictionary
    if contains_any(strings, "."):
        strings = pc.replace_substring_regex(strings, r"^(-?[1-9]\d*|0)\.0+$", r"\1")
    is_unusable = find_rounded(strings) | find_missing(strings)
    indices = column.indices
    if is_unusable.any():
        indices = pa.array(indices.to_numpy(), mask=is_unusable[indices.to_numpy()])
    return pa.DictionaryArray.from_arrays(indices, strings, safe=False)


def parse_identifiers(batch: RawBatch, names: Sequence[str], prefix: str = "") -> pa.Array:
    """Return the columns `names` joined by colons, or null if a value is missing or rounded. `7.0` becomes `7`."""
    if not names:
        return pa.nulls(len(batch), pa.string())
    components = [prefix] if prefix else []
    components += [_parse_identifier_column(batch.get_column(name)).dictionary_decode() for name in names]
    return components[0] if len(components) == 1 else pc.binary_join_element_wise(*components, ":")


def parse_encoded_identifiers(batch: RawBatch, names: Sequence[str], prefix: str) -> pa.DictionaryArray:
    """Return `parse_identifiers` as a dictionary array, whose entries may be repeated or unused."""
    if len(names) == 1 and not prefix:
        return _parse_identifier_column(batch.get_column(names[0]))
    return parse_identifiers(batch, names, prefix).dictionary_encode()


def split_codes(column: pa.DictionaryArray, systems: Sequence[CodeSystem]) -> tuple[Array | None, DictionaryColumn]:
    """Split each value into its codes, and return their row indices and strings. An empty value gives one string.

    The row indices are None if no value needs splitting.
    """
    values = DictionaryColumn.from_arrow(column)
    if not pc.any(pc.match_substring_regex(values.dictionary, r"[\s,;|\[{]")).as_py():
        return None, values

    strings = values.dictionary
    for rewrite in (rewrite for system in systems for rewrite in system.rewrites):
        strings = pc.replace_substring_regex(strings, rewrite.pattern, rewrite.replacement)
    if systems[0].code_type == "diagnoses":
        strings = pc.replace_substring_regex(strings, _FRAGMENT, _JOINED_FRAGMENT)
    separator = r"[\s,;|]+" if systems[0].pattern else r"\s*[,;|][\s,;|]*"
    code_lists = pc.split_pattern_regex(pc.utf8_trim(strings, "[]{},;| "), separator)
    distinct = trim_strings(code_lists.flatten()).dictionary_encode()

    offsets = code_lists.offsets.to_numpy()
    sizes = np.diff(offsets)[values.indices]
    rows = np.repeat(np.arange(len(column)), sizes)
    index_in_list = np.arange(len(rows)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    flat_indices = offsets[values.indices][rows] + index_in_list
    return rows, DictionaryColumn(distinct.indices.to_numpy()[flat_indices], distinct.dictionary)
