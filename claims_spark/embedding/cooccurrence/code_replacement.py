"""A Numba kernel that replaces each code of some events by several, and keeps the events distinct and sorted."""

import numpy as np

from claims_spark.common.arrays import BoolArray
from claims_spark.common.jit import jit_kernel
from claims_spark.common.kernels import Int32Array, Int64Array


@jit_kernel
def replace_codes(
    codes: Int32Array, is_day_start: BoolArray, offsets: Int32Array, replacements: Int32Array
) -> tuple[Int64Array, Int32Array]:
    """Replace each code c by `replacements[offsets[c] : offsets[c + 1]]`, and sort the codes within each patient's day.

    Return the index in `codes` of the first source of each distinct new event, and its new code.
    """
    capacity = 0
    for code in codes:
        capacity += offsets[code + 1] - offsets[code]
    sources = np.empty(capacity, np.int64)
    new_codes = np.empty(capacity, np.int32)
    size = day_start = 0
    for source, code in enumerate(codes):
        if is_day_start[source]:
            day_start = size
        for entry in range(offsets[code], offsets[code + 1]):
            # An insertion sort, since a day has few codes and most are in order already.
            index = size
            while index > day_start and new_codes[index - 1] > replacements[entry]:
                index -= 1
            if index > day_start and new_codes[index - 1] == replacements[entry]:
                continue
            for moved in range(size, index, -1):
                sources[moved] = sources[moved - 1]
                new_codes[moved] = new_codes[moved - 1]
            sources[index] = source
            new_codes[index] = replacements[entry]
            size += 1
    return sources[:size], new_codes[:size]
