"""The files that Spark's Python tasks read and write themselves. Tasks are called directly, without a JVM."""

import shutil
from functools import partial
from itertools import chain
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from claims_spark.config.sources import SourceConfig
from claims_spark.engine import part_files
from claims_spark.engine.embedded import EmbeddedEngine
from claims_spark.engine.spark import commit, splits, task_reads
from claims_spark.errors import DataError, SetupError
from claims_spark.sources.file_set import inspect_files
from claims_spark.storage.path import StoragePath

SCHEMA = pa.schema({"value": pa.int64()})


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """A table's directory, for attempts of task 0."""
    monkeypatch.setattr(commit.TaskContext, "get", lambda: SimpleNamespace(partitionId=lambda: 0))
    table_directory = StoragePath.parse(tmp_path / "table")
    commit.prepare_directory(table_directory)
    return table_directory


def run_attempt(directory, values):
    write_part = partial(part_files.write_table_part, SCHEMA, ())
    (attempt,) = commit.write_attempt(write_part, directory, [pa.table({"value": values})])
    return attempt


def test_commit_keeps_only_the_accepted_attempt(directory):
    run_attempt(directory, [1])
    accepted = run_attempt(directory, [2, 3])
    run_attempt(directory, [4])
    assert commit.commit_attempts(directory, accepted) == 2
    assert ds.dataset(directory.uri).to_table()["value"].to_pylist() == [2, 3]
    assert [entry.name for entry in directory.list_entries()] == ["_SUCCESS", "part-00000.parquet"]


def test_attempt_that_starts_after_the_commit_writes_nothing(directory):
    commit.commit_attempts(directory, run_attempt(directory, [1]))
    with pytest.raises(SetupError):
        run_attempt(directory, [2])
    assert [entry.name for entry in directory.list_entries()] == ["_SUCCESS", "part-00000.parquet"]


def test_commit_rejects_attempt_that_the_driver_cannot_see(directory):
    attempt = run_attempt(directory, [1])
    shutil.rmtree(directory / "_temporary")
    with pytest.raises(SetupError, match="do not share"):
        commit.commit_attempts(directory, attempt)


@pytest.mark.parametrize("is_shared", [True, False])
def test_probe_detects_tasks_without_the_directory(tmp_path, is_shared):
    engine = EmbeddedEngine(str(tmp_path))
    probe_directory = engine.output / "probe"

    def start_task(index):
        if not is_shared:
            probe_directory.delete()
        return [index]

    assert commit.probe_commit(engine.range(1).map(start_task), 1, probe_directory) == is_shared
    assert list(tmp_path.iterdir()) == []


def plan_csv_reads(file):
    listing = EmbeddedEngine(str(file.parent / "out")).list_files([str(file)])
    (table,) = inspect_files(listing, SourceConfig(path=str(file), patient="id", diagnoses="dx")).tables
    return task_reads.plan_reads(table, 0, ["id"])


@settings(max_examples=20)
@example(widths=[13, 3, 3, 3, 3], line_end="\n", has_final_line_end=True, split_bytes=8)
@given(
    widths=st.lists(st.integers(1, 60), min_size=5, max_size=15),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    has_final_line_end=st.booleans(),
    split_bytes=st.integers(8, 40),
)
def test_byte_ranges_yield_each_row_once(tmp_path_factory, widths, line_end, has_final_line_end, split_bytes):
    patient_ids = ["7" * width for width in widths]
    lines = ["id,dx", *(f"{patient_id},486" for patient_id in patient_ids)]
    file = tmp_path_factory.mktemp("ranges") / "claims.csv"
    file.write_bytes((line_end.join(lines) + line_end * has_final_line_end).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(task_reads, "_BYTES_PER_SPLIT", split_bytes)
        stored = list(chain.from_iterable(read.read() for read in plan_csv_reads(file)))
    offsets = splits.compute_row_offsets(block.split for block in stored)
    batches = [batch for block in stored for batch in splits.renumber_rows(offsets, block)]
    assert [value for batch in batches for value in batch.table["id"].to_pylist()] == patient_ids
    assert [number for batch in batches for number in batch.row_numbers] == list(range(2, len(lines) + 1))


@pytest.mark.parametrize(
    ("change_file", "message"),
    [(lambda file: file.unlink(), "could not find"), (lambda file: file.write_text("id,dx\n"), "changed while")],
)
def test_task_rejects_file_that_differs_from_the_listing(tmp_path, change_file, message):
    file = tmp_path / "claims.csv"
    file.write_text("id,dx\n1,486\n")
    (read,) = plan_csv_reads(file)
    change_file(file)
    with pytest.raises(DataError, match=message):
        list(read.read())
