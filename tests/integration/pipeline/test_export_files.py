"""An export never writes to an output's reserved paths, and a killed export leaves no partial file."""

import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

from claims_spark.storage.path import StoragePath
from tests.helpers.support import run_cli, run_ingest_stage, write_input_file

CLAIMS = "id,dx\n" + "".join(f"p{index},4019\n" for index in range(50))
KILLED_EXPORT = """
import os, signal, sys
import pyarrow as pa
from claims_spark.storage.file_writers import write_tables
from claims_spark.storage.path import StoragePath

table = pa.table({"patient_id": [f"p{index}" for index in range(20_000)]})

def generate_chunks():
    yield table
    os.kill(os.getpid(), signal.SIGKILL)

write_tables(generate_chunks(), table.schema, StoragePath.parse(sys.argv[1]))
"""


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """A directory with the outputs `own/out` and `other/out`, and links into them."""
    directory = tmp_path_factory.mktemp("studies")
    for name in ("own", "other"):
        write_input_file(directory / name, "claims.csv", CLAIMS)
        run_ingest_stage(directory / name, {"system": "icd9cm"})
        (directory / name / "out/learners/abc").mkdir(parents=True)
        (directory / name / "out/learners/abc/part-0.parquet").write_bytes(b"hashes")
    (directory / "linked_directory").symlink_to(directory / "other/out/learners/abc")
    (directory / "linked.parquet").symlink_to(directory / "other/out/learners/abc/part-0.parquet")
    (directory / "models_disk").mkdir()
    (directory / "own/out/models").symlink_to(directory / "models_disk")
    return directory


def export_events(studies, file):
    return run_cli("export", "events", "--output", studies / "own/out", "--to", file)


@pytest.mark.parametrize(
    "path",
    [
        "own/out/learners/abc/part-0.parquet",
        "own/out/learners/new/list.csv",
        "own/out/figures/list.csv",
        "own/out/validation.html/list.csv",
        "own/out/Learners/list.csv",
        "own/in/../out/learners/list.csv",
        "other/out/learners/abc/part-0.parquet",
        "other/out/store/list.csv",
        "other/out/tables/events/list.parquet",
        "linked_directory/part-0.parquet",
        "linked.parquet",
        "models_disk/list.csv",
    ],
)
def test_export_rejects_reserved_path(studies, path):
    files_before = {file: file.stat().st_size for file in studies.rglob("*")}

    outcome = export_events(studies, studies / path)

    assert outcome.code == 2
    assert "own files" in outcome.err
    assert {file: file.stat().st_size for file in studies.rglob("*")} == files_before


@pytest.mark.parametrize("path", ["own/out/list.csv", "own/out/exports/models/list.csv", "learners/list.csv"])
def test_export_accepts_unreserved_path(studies, path):
    outcome = export_events(studies, studies / path)

    assert outcome.code == 0, outcome.err
    assert len(pd.read_csv(studies / path)) == 50


@pytest.mark.parametrize("name", ["list.csv", pytest.param("list.parquet", marks=pytest.mark.slow)])
def test_killed_export_leaves_only_previous_file(tmp_path, name):
    (tmp_path / name).write_text("previous")

    process = subprocess.run([sys.executable, "-c", KILLED_EXPORT, tmp_path / name])

    assert process.returncode == -signal.SIGKILL
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {name: b"previous"}


@pytest.mark.parametrize("storage", ["linux", "no_o_tmpfile", "volume"])
def test_export_replaces_file_and_deletes_partial_copy(studies, tmp_path, monkeypatch, storage):
    if storage == "no_o_tmpfile":
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY, raising=False)
    if storage == "volume":
        monkeypatch.setattr(StoragePath, "is_posix", False)
    for name in ("list.csv.gz", "list.csv.gz.0123abcd.partial", "list.csv.gz.partial"):
        (tmp_path / name).write_text("previous")

    outcome = export_events(studies, tmp_path / "list.csv.gz")

    assert outcome.code == 0, outcome.err
    assert sorted(file.name for file in tmp_path.iterdir()) == ["list.csv.gz", "list.csv.gz.partial"]
    assert len(pd.read_csv(tmp_path / "list.csv.gz")) == 50
