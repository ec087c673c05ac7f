"""Vectorized hashes that are identical in every process and on every engine."""

import hashlib
import json
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
#: The number of hashes that stay in the processor's cache through all the passes of `hash_rows`.
_CHUNK_SIZE = 2**14


def compute_digest(value: Any) -> str:
    """Return a 16-character hexadecimal hash of the JSON-like `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def hash_strings(strings: pa.Array) -> Hashes:
    """Hash each string. Null hashes as the empty string."""
    from pandas.util import hash_array

    return np.asarray(hash_array(strings.fill_null("").to_numpy(zero_copy_only=False), categorize=False))


def hash_rows(hashes: Hashes, *columns: NDArray[Any]) -> Hashes:
    """Mix the integer `columns` into each row's hash, with the SplitMix64 finalizer, as pandas' `hash_array` does."""
    from claims_spark.common.kernels import mix_hashes

    hashes, *broadcast = np.broadcast_arrays(hashes, *columns)
    result = hashes.astype(np.uint64)
    for start in range(0, len(result), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        for column in broadcast:
            mix_hashes(result[chunk], column[chunk].astype(np.uint64))
    return result


def hash_to_unit_interval(ids: pa.Array, seed: int, salt_name: str) -> NDArray[np.float64]:
    """Hash each of `ids` to a uniform value in [0, 1) that depends only on the id, `seed` and `salt_name`."""
    salt = np.array([int(compute_digest([salt_name, seed]), 16)], np.uint64)
    top_bits = hash_rows(hash_strings(ids), salt) >> np.uint64(11)
    return np.asarray(top_bits / 2**53)
