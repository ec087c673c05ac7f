"""The bytes that the cohort stage collects on the Spark driver depend on the codes, not the task count."""

import pickle

import pyarrow as pa

from tests.helpers.generated_claims import build_forecast_config, generate_noise_claims, write_csv
from tests.helpers.stored_cohorts import read_stored_histories
from tests.helpers.support import run_pipeline


def count_uncompressed_bytes(table):
    """Return the size of a collected table. The compressed size of a value varies with the order of its codes."""
    if table.column_names != ["key", "value"]:
        return table.nbytes
    return sum(len(pa.input_stream(value.as_buffer(), compression="lz4").read()) for value in table["value"])


def record_sizes(dataframe_class, method, sizes, monkeypatch):
    """Patch `dataframe_class.method` to append the size in bytes of each result to `sizes`."""
    original = getattr(dataframe_class, method)

    def record_call(frame):
        result = original(frame)
        sizes.append(count_uncompressed_bytes(result) if method == "toArrow" else len(pickle.dumps(result)))
        return result

    monkeypatch.setattr(dataframe_class, method, record_call)


def test_cohort_collected_bytes_are_independent_of_task_count(spark, tmp_path, monkeypatch):
    sizes = []
    for method in ("toArrow", "toPandas", "collect"):
        record_sizes(type(spark.range(1)), method, sizes, monkeypatch)
    block_counts, collected_bytes, attrition = [], [], []
    for events_per_task in (5_000_000, 500):
        directory = tmp_path / str(events_per_task)
        write_csv(directory, "claims.csv", generate_noise_claims(1500))
        config = build_forecast_config(directory, events_per_task=events_per_task)
        run_pipeline(config, "ingest")
        sizes.clear()
        results = run_pipeline(config, "cohort", engine="spark")
        block_counts.append(len(read_stored_histories(results)))
        collected_bytes.append(sum(sizes))
        attrition.append(results.table("attrition"))

    assert block_counts[1] > 3 * block_counts[0]
    assert collected_bytes[1] == collected_bytes[0] > 0
    assert attrition[1].equals(attrition[0])
