import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from claims_spark.storage import external_sort

SCHEMA = pa.schema({"name": pa.string(), "rank": pa.int64(), "reasons": pa.list_(pa.string())})
ROWS = st.fixed_dictionaries(
    {"name": st.sampled_from("abc"), "rank": st.none() | st.integers(0, 5), "reasons": st.lists(st.just("x"))}
)


@given(chunks=st.lists(st.lists(ROWS, max_size=6), max_size=4))
def test_external_sort_matches_builtin_sort(monkeypatch, chunks):
    monkeypatch.setattr(external_sort, "_ROWS_PER_PART", 4)
    tables = (pa.Table.from_pylist(rows, SCHEMA) for rows in chunks)
    actual = external_sort.sort_on_disk(tables, SCHEMA, [("name", "ascending"), ("rank", "descending")])
    rows = [row for chunk in chunks for row in chunk]
    expected = sorted(rows, key=lambda row: (row["name"], row["rank"] is None, -(row["rank"] or 0)))
    assert [row for table in actual for row in table.to_pylist()] == expected
