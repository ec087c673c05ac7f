"""Numba kernels for the array operations that take NumPy several passes or a sort. No index is checked."""

import numpy as np
from numpy.typing import NDArray

from claims_spark.common.jit import jit_kernel

Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]


@jit_kernel
def _mix(value: np.uint64) -> np.uint64:
    """Apply the SplitMix64 finalizer."""
    value = (value ^ value >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return value ^ value >> np.uint64(31)


@jit_kernel
def mix_hashes(hashes: NDArray[np.uint64], values: NDArray[np.uint64]) -> None:
    """Mix each of `values` into its hash, in place."""
    for index in range(len(hashes)):
        hashes[index] = _mix(hashes[index] ^ values[index])


@jit_kernel
def renumber_by_first_use(indices: Int32Array, index_count: int) -> tuple[Int32Array, Int32Array]:
    """Return `indices`, which are below `index_count`, numbered in order of first use, and the used ones in order."""
    new_indices = np.full(index_count, -1, np.int32)
    renumbered = np.empty(len(indices), np.int32)
    used = np.empty(min(index_count, len(indices)), np.int32)
    used_count = 0
    for position, index in enumerate(indices):
        if new_indices[index] < 0:
            new_indices[index] = used_count
            used[used_count] = index
            used_count += 1
        renumbered[position] = new_indices[index]
    return renumbered, used[:used_count]


@jit_kernel
def count_distinct_pairs(groups: Int32Array, values: Int32Array, value_count: int) -> tuple[Int64Array, Int64Array]:
    """Return each group's number of distinct `values`, and each value's number of `groups`, which must be sorted."""
    by_group = np.zeros(groups[-1] + 1 if len(groups) else 0, np.int64)
    by_value = np.zeros(value_count, np.int64)
    last_groups = np.full(value_count, -1, np.int32)
    for index, group in enumerate(groups):
        is_new = last_groups[values[index]] != group
        by_group[group] += is_new
        by_value[values[index]] += is_new
        last_groups[values[index]] = group
    return by_group, by_value


@jit_kernel
def count_values(values: Int32Array, minimum: int, maximum: int) -> Int64Array:
    """Return the number of `values` that equal each integer from `minimum` to `maximum`."""
    counts = np.zeros(maximum - minimum + 1, np.int64)
    for value in values:
        counts[np.uint32(value - minimum)] += 1
    return counts


@jit_kernel
def hash_byte_ranges(data: NDArray[np.uint8], offsets: Int64Array) -> NDArray[np.uint64]:
    """Return a hash of the bytes between each two consecutive `offsets`. That of no bytes is 0."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for index in range(len(hashes)):
        state = np.uint64(offsets[index + 1] - offsets[index])
        for position in range(offsets[index], offsets[index + 1]):
            state = _mix(state) ^ np.uint64(data[position])
        hashes[index] = _mix(state)
    return hashes


@jit_kernel
def merge_intervals(starts: Int64Array, order: Int64Array, lengths: Int32Array) -> tuple[Int64Array, ...]:
    """Merge overlapping closed intervals into runs. Interval `order[n]` starts at `starts[n]`, which are sorted.

    Return the first interval of each run, the other intervals, and each interval's run.
    """
    first_indices = np.empty(len(order), np.int64)
    other_indices = np.empty(len(order), np.int64)
    run_indices = np.empty(len(order), np.int64)
    run_count = 0
    end = np.iinfo(np.int64).min
    for position, index in enumerate(order):
        # Both arrays are written and only one advances, which is cheaper than a branch.
        first_indices[run_count] = other_indices[position - run_count] = index
        run_count += starts[position] > end
        run_indices[index] = run_count - 1
        end = max(end, starts[position] + lengths[index])
    return first_indices[:run_count], other_indices[: len(order) - run_count], run_indices
