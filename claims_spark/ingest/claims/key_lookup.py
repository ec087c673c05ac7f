"""Membership tests on integer keys of a wide range, such as hashes, for which `np.isin` would sort all of them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, BoolArray, mark_run_starts, to_mask


def find_members(keys: Array, members: Array) -> BoolArray:
    """Return a mask of the `keys` that are among `members`."""
    return to_mask(pc.is_in(pa.array(keys), pa.array(members)))


def find_repeated(keys: Array) -> BoolArray:
    """Return a mask of the `keys` that occur more than once."""
    ordered = np.sort(keys)
    return find_members(keys, ordered[~mark_run_starts(ordered)])
