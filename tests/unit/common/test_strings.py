"""Vectorized hashes and dictionary operations, against references that work on one value at a time."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from pandas.util import hash_array

from claims_spark.common import hashing
from claims_spark.common.strings import compact_dictionary, contains_any, hash_string_bytes

STRINGS = st.lists(st.text("ab\0é", max_size=20), max_size=12)


@given(STRINGS, st.integers(0, 3))
def test_string_hash_does_not_depend_on_neighbors(strings, offset):
    expected = [hash_string_bytes(pa.array([string]))[0] for string in strings[offset:]]
    assert hash_string_bytes(pa.array(strings, pa.string())[offset:]).tolist() == expected


def test_string_hash_separates_ids_that_differ_in_one_byte():
    ids = ["", "\0", *("0" * before + "1" + "0" * after for before in range(20) for after in range(20))]
    assert len(set(hash_string_bytes(pa.array(ids)))) == len(ids)


@given(STRINGS, st.integers(0, 3))
def test_contains_any_ignores_strings_outside_slice(strings, offset):
    assert contains_any(pa.array(strings, pa.string())[offset:], "a") == ("a" in "".join(strings[offset:]))


def test_compact_dictionary_drops_unused_list_items():
    lists = pa.array([["a", "b"], [], ["c", "a"]], pa.list_(pa.dictionary(pa.int32(), pa.string())))
    compacted = compact_dictionary(lists.take([2, 1]))
    assert compacted.to_pylist() == [["c", "a"], []]
    assert compacted.values.dictionary.to_pylist() == ["c", "a"]


def test_hash_rows_equals_pandas_hash_across_chunks(monkeypatch):
    monkeypatch.setattr(hashing, "_CHUNK_SIZE", 7)
    seeds = np.arange(20, dtype=np.uint64)
    days = np.arange(-10, 10, dtype=np.int32)
    salt = np.array([2**63 + 1], np.uint64)
    expected = hash_array(hash_array(seeds ^ days.astype(np.uint64)) ^ salt)
    assert hashing.hash_rows(seeds, days, salt).tolist() == expected.tolist()
