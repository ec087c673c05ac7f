"""The kernel that replaces NDCs by their ingredients, against a reference in plain Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from claims_spark.embedding.cooccurrence.code_replacement import replace_codes

CODES = st.integers(0, 4)


@given(st.lists(st.tuples(CODES, st.booleans())), st.lists(st.lists(CODES, max_size=3), min_size=5, max_size=5))
def test_each_day_has_its_distinct_replacements_in_order(events, replacements):
    codes = np.array([code for code, _ in events], np.int32)
    is_day_start = np.array([is_start for _, is_start in events], np.bool_)
    offsets = np.cumsum([0, *map(len, replacements)], dtype=np.int32)
    flattened = np.array([code for new_codes in replacements for code in new_codes], np.int32)

    sources, new_codes = replace_codes(codes, is_day_start, offsets, flattened)

    first_sources = {}
    for source, (day, code) in enumerate(zip(np.cumsum(is_day_start), codes, strict=True)):
        for new_code in replacements[code]:
            first_sources.setdefault((day, new_code), source)
    expected = [(source, new_code) for (_, new_code), source in sorted(first_sources.items())]
    assert list(zip(sources, new_codes, strict=True)) == expected
