"""The contract of both engines. Tasks are lambdas and local functions, which Spark serializes by value."""

from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from claims_spark.engine.embedded import EmbeddedEngine
from claims_spark.engine.error_translation import translate_errors
from claims_spark.engine.spark.engine import SparkEngine
from claims_spark.errors import ClaimsError, DataError
from claims_spark.storage import parquet

pytestmark = pytest.mark.petastorm


@pytest.fixture(params=["embedded", "spark"])
def engine(request, tmp_path):
    if request.param == "embedded":
        return EmbeddedEngine(str(tmp_path))
    return SparkEngine(request.getfixturevalue("spark"), str(tmp_path))


def test_partition_by_merges_values_of_all_datasets(engine):
    others = [(engine.range(2), lambda index: [(index, 100 + index)])]
    groups = engine.range(20).partition_by(lambda index: [(index % 3, index)], 5, others).collect()
    assert sorted(map(sorted, groups)) == [[*range(0, 20, 3), 100], [*range(1, 20, 3), 101], [*range(2, 20, 3)]]


def test_sum_by_key_matches_naive_sum(engine):
    rng = np.random.default_rng(0)
    keys = pa.schema({"text": pa.string()})
    sums = pa.schema({"paid": pa.decimal128(28, 2)})
    rows = [
        {"text": ["", "\0", "a"][rng.integers(3)], "paid": Decimal(int(rng.integers(10**15))) / 100} for _ in range(300)
    ]
    expected = Counter()
    for row in rows:
        expected[row["text"]] += row["paid"]
    tables = engine.range(3).map(lambda partition: [pa.Table.from_pylist(rows[partition::2])] if partition < 2 else [])
    assert {row["text"]: row["paid"] for row in tables.sum_by_key(keys, sums).to_pylist()} == expected


def test_write_table_uses_hive_partitioning(engine):
    schema = pa.schema({"split": pa.int32(), "value": pa.string()})
    tables = engine.range(4).map(lambda index: [pa.table({"split": [0, 1], "value": [f"a{index}", f"b{index}"]})])
    assert tables.write_table(engine.output / "table", schema, ["split"]) == 8
    stored = ds.dataset((engine.output / "table").uri, partitioning="hive").to_table(filter=ds.field("split") == 1)
    assert sorted(stored["value"].to_pylist()) == ["b0", "b1", "b2", "b3"]


def test_empty_table_preserves_schema(engine):
    schema = pa.schema({"value": pa.string()})
    assert engine.range(2).map(lambda index: []).write_table(engine.output / "table", schema) == 0
    assert parquet.read_table(engine.output / "table").column_names == ["value"]


def test_task_failure_reports_exception_class_without_values(engine):
    failing = engine.range(1).map(lambda index: pa.array([f"patient-{index + 7}"]).cast("int64"))
    with pytest.raises(ClaimsError, match="ArrowInvalid") as caught, translate_errors("reading"):
        failing.collect()
    assert "patient-7" not in str(caught.value)
    assert caught.value.__cause__ is None
    assert caught.value.__suppress_context__


def test_task_data_error_preserves_message(engine):
    def raise_data_error(index):
        raise DataError("too many codes")

    with pytest.raises(DataError, match=r"^too many codes$"), translate_errors("reading"):
        engine.range(2).map(raise_data_error).collect()
