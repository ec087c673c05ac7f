"""Ingest cost is linear in the file count and in the custom column count."""

import sys
import threading
from collections import Counter
from datetime import date

import pytest

from claims_spark.ingest import partitioning
from tests.helpers.support import (
    build_input_config,
    get_error_message,
    read_event_tuples,
    run_ingest_stage,
    write_input_file,
)


def count_calls(function):
    """Return how many Python and C functions `function` calls, on all threads."""
    counts = Counter()

    def profile(frame, event, argument):
        counts[threading.get_ident()] += event in ("call", "c_call")

    threading.setprofile(profile)
    sys.setprofile(profile)
    try:
        function()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return counts.total()


def test_small_files_share_one_shuffled_block(tmp_path, monkeypatch):
    for index in range(40):
        write_input_file(tmp_path, f"{index:02}.csv", f"id,dx\np{index},486\n")
    tables, split = [], partitioning._split_by_patient
    monkeypatch.setattr(partitioning, "_split_by_patient", lambda rows, n: tables.append(rows) or split(rows, n))
    assert len(read_event_tuples(run_ingest_stage(tmp_path))) == 40
    assert [len(table) for table in tables if table is not None] == [40]


def test_merged_files_keep_per_file_formats(tmp_path):
    for name, days in {"a": ("01/02/2014", "25/02/2014"), "b": ("01/02/2014", "02/25/2014")}.items():
        write_input_file(tmp_path, f"{name}.csv", "id,day,dx\n" + "".join(f"{name},{day},486\n" for day in days))
    expected = [("a", date(2014, 2, 1)), ("a", date(2014, 2, 25)), ("b", date(2014, 1, 2)), ("b", date(2014, 2, 25))]
    assert [event[:2] for event in read_event_tuples(run_ingest_stage(tmp_path, {"date": "day"}))] == [
        (patient_id, str(day)) for patient_id, day in expected
    ]


def test_rejection_in_merged_file_has_original_file_and_row(tmp_path):
    write_input_file(tmp_path, "a.csv", "id,dx\na,486\nb,486\n")
    second = write_input_file(tmp_path, "b.csv", "id,dx\nc,486\n,486\n")
    (rejection,) = run_ingest_stage(tmp_path, {"max_rejected": 1}).table("rejected").to_pylist()
    assert rejection["file"] == str(second)
    assert rejection["row"] == 3


def test_files_without_rows_are_rejected_as_empty(tmp_path):
    for name in "ab":
        write_input_file(tmp_path, f"{name}.csv", "id,dx\n")
    assert "has no rows" in get_error_message(build_input_config(tmp_path), "ingest")


@pytest.mark.slow
def test_work_is_linear_in_input_count(tmp_path):
    def count_ingest_calls(name, input_count):
        directory, names = tmp_path / name, [f"v{index}" for index in range(input_count)]
        claims = write_input_file(directory, "claims.csv", "id,dx\na,486\n")
        members = write_input_file(directory, "members.csv", f"id,{','.join(names)}\na{',1.5' * input_count}\n")
        patients = {"path": str(members), "patient": "id", "inputs": names}
        return count_calls(lambda: run_ingest_stage(directory, {"path": str(claims)}, patients=patients))

    count_ingest_calls("warm-up", 1)
    small, medium, large = (count_ingest_calls(str(count), count) for count in (100, 200, 400))
    assert large - medium < 2.2 * (medium - small)
