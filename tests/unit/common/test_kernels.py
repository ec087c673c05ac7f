"""The shared Numba kernels, against references in plain Python."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from claims_spark.common import kernels

INDEX_COUNT = 6
INDICES = st.integers(0, INDEX_COUNT - 1)


def to_int32(values):
    return np.array(list(values), np.int32)


@given(st.lists(INDICES))
def test_renumbering_follows_first_use(indices):
    renumbered, used = kernels.renumber_by_first_use(to_int32(indices), INDEX_COUNT)

    assert used.tolist() == list(dict.fromkeys(indices))
    assert used[renumbered].tolist() == indices


@given(st.lists(st.tuples(INDICES, INDICES), min_size=1))
def test_distinct_pair_counts_match_a_set(pairs):
    groups, values = map(to_int32, zip(*sorted(pairs, key=lambda pair: pair[0]), strict=True))

    by_group, by_value = kernels.count_distinct_pairs(groups, values, INDEX_COUNT)

    assert +Counter(dict(enumerate(by_group))) == Counter(group for group, _ in set(pairs))
    assert +Counter(dict(enumerate(by_value))) == Counter(value for _, value in set(pairs))


@given(st.lists(st.integers(-4, 4), min_size=1))
def test_value_counts_match_counter(values):
    counts = kernels.count_values(to_int32(values), min(values), max(values))

    assert +Counter(dict(enumerate(counts, min(values)))) == Counter(values)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 5)), min_size=1))
def test_intervals_share_a_run_if_covered_points_connect_them(intervals):
    starts, lengths = map(to_int32, zip(*intervals, strict=True))
    order = np.argsort(starts, kind="stable")

    first_indices, other_indices, run_indices = kernels.merge_intervals(starts[order].astype(np.int64), order, lengths)

    covered_steps = {point for start, length in intervals for point in range(start, start + length)}
    expected = [[covered_steps >= set(range(min(a, b), max(a, b))) for b in starts] for a in starts]
    assert (run_indices == run_indices[:, None]).tolist() == expected
    assert run_indices[first_indices].tolist() == list(range(len(first_indices)))
    assert sorted([*first_indices, *other_indices]) == list(range(len(intervals)))
