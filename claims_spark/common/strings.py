"""Operations on Arrow string arrays that create no Python object for each string, and so release the GIL."""

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.common.hashing import Hashes


def _get_offsets(strings: pa.Array) -> Array:
    if not len(strings):
        return np.zeros(1, np.int32)
    dtype = np.int64 if pa.types.is_large_string(strings.type) else np.int32
    return np.frombuffer(strings.buffers()[1], dtype, strings.offset + len(strings) + 1)[strings.offset :]


def get_string_bytes(strings: pa.Array) -> Array:
    """Return the concatenated UTF-8 bytes of `strings`, without a copy."""
    offsets = _get_offsets(strings)
    return np.frombuffer(strings.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def contains_any(strings: pa.Array, characters: str) -> bool:
    """Return True if any of `strings` contains any of the ASCII `characters`."""
    data = get_string_bytes(strings)
    return any((data == ord(character)).any() for character in characters)


def hash_string_bytes(strings: pa.Array) -> Hashes:
    """Hash each string. Null hashes as the empty string.

    The values differ from those of `hash_strings`, on which saved models and patient splits depend.
    """
    from claims_spark.common.kernels import hash_byte_ranges

    strings = strings.fill_null("") if strings.null_count else strings
    offsets = _get_offsets(strings).astype(np.int64)
    return hash_byte_ranges(get_string_bytes(strings), offsets - offsets[0])


def to_dictionary(column: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    """Return `column` as one dictionary array, encoding it only if it is not encoded yet."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column if pa.types.is_dictionary(column.type) else column.dictionary_encode()


def take_encoded(strings: pa.Array, indices: Array) -> pa.DictionaryArray:
    """Return `strings[indices]` with a dictionary of only the entries in use, in order of first use."""
    from claims_spark.common.kernels import renumber_by_first_use

    renumbered, used = renumber_by_first_use(indices.astype(np.int32, copy=False), len(strings))
    return pa.DictionaryArray.from_arrays(renumbered, strings.take(used), safe=False)


def compact_dictionary(column: pa.Array) -> pa.Array:
    """Return `column`, which has no nulls, without the unused entries of its dictionary or of its list items'."""
    if pa.types.is_list(column.type):
        return pa.ListArray.from_arrays(column.offsets, compact_dictionary(column.values))
    is_encoded = pa.types.is_dictionary(column.type)
    return take_encoded(column.dictionary, column.indices.to_numpy()) if is_encoded else column
