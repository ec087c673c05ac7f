"""Stage caching, invalidation and recovery from failures."""

import errno
import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

from claims_spark import Results, Study
from claims_spark.errors import BusyError, DataError
from claims_spark.storage.output_store import OutputStore
from claims_spark.storage.path import StoragePath
from tests.helpers.support import get_error_message, run_pipeline, run_with_config


@pytest.fixture
def config(claims_folder, tmp_path):
    claims = pd.read_parquet(claims_folder)
    claims.sample(frac=0.95 / 4, random_state=0).to_csv(tmp_path / "claims.csv", index=False)
    source = {"path": str(tmp_path / "claims.csv"), "patient": "patient_id", "date": "date", "diagnoses": "dx1"}
    return {
        "source": source,
        "output": {"path": str(tmp_path / "out [1]")},
        "clustering": {"engine": "driver", "stability_runs": 0},
    }


def run_and_get_steps(config, *arguments):
    outcome = run_with_config("run", config, *arguments, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)["steps"]


def run_stages(config, *overrides, stage="cluster", force=False):
    arguments = [argument for override in overrides for argument in ("--set", override)] + ["--force"] * force
    return [step["stage"] for step in run_and_get_steps(config, stage, *arguments) if step["action"] == "ran"]


@pytest.mark.slow
def test_run_repeats_only_stages_downstream_of_change(config, tmp_path):
    output_directory = tmp_path / "out [1]"
    assert run_stages(config) == ["ingest", "cooccurrence", "embed", "cluster"]
    assert run_stages(config) == []
    plan = run_and_get_steps(config, "cluster", "--dry-run", "--set", "embedding.dimensions=8")
    assert [(step["action"], step["reason"]) for step in plan[1:]] == [
        ("skip", "it is up to date"),
        ("run", "embedding.dimensions changed"),
        ("run", "it follows embed"),
    ]
    assert run_stages(config, "clustering.k=5") == ["cluster"]
    assert run_stages(config, "clustering.k=5", force=True) == ["cluster"]
    os.utime(tmp_path / "claims.csv")
    assert run_stages(config, "clustering.k=5") == ["ingest"]

    (output_directory / "store/my-notes").mkdir()
    assert run_stages(config, "embedding.dimensions=8", stage="embed") == ["embed"]
    with pytest.raises(DataError, match="out of date"):
        Results(output_directory).table("clusters")
    assert len(pd.read_parquet(output_directory / "tables/embeddings").vector[0]) == 8
    assert not (output_directory / "tables/clusters").is_symlink()
    assert sorted(directory.name.split("-")[0] for directory in (output_directory / "store").glob("*/")) == [
        "cluster",
        "cooccurrence",
        "embed",
        "embed",
        "ingest",
        "my",
    ]
    log = json.loads(max((output_directory / "runs").iterdir()).read_text())
    assert log["config"]["seed"] == 0
    assert log["steps"][-1]["rows"]["embeddings"] > 150
    assert log["versions"]["pyspark"] == version("pyspark")

    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config | {"embedding": {"dimensions": 8}}))
    commands = [
        ["run", "embed", "-c", str(tmp_path / "c.yaml")],
        ["neighbors", "486", "--output", str(output_directory)],
    ]
    script = f"import sys, claims_spark.cli as c; list(map(c.main, {commands})); assert 'pyspark' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_dataframe_fingerprint_ignores_row_order(spark, config, tmp_path):
    claims = pd.read_csv(tmp_path / "claims.csv", dtype=str)
    for rows, expected in ((claims, 2), (claims[::-1], 1), (claims[1:], 2)):
        steps = Study(spark, config, spark.createDataFrame(rows), quiet=True).run("cooccurrence")
        assert sum(step.action == "ran" for step in steps) == expected


@pytest.mark.slow
def test_refit_keeps_vectors_and_cluster_ids_stable(config, claims_folder, tmp_path):
    first = run_pipeline(config, "cluster")
    before, vectors = first.table("clusters").to_pandas(), first.embeddings()
    extended_claims = pd.read_parquet(claims_folder).sample(frac=1 / 4, random_state=0)
    pd.concat([extended_claims, extended_claims[:9].assign(dx1="0010")]).to_csv(tmp_path / "claims.csv", index=False)
    refit = run_pipeline(config, "cluster")
    merged = before[before.patients >= 50].merge(refit.table("clusters").to_pandas(), on="code")
    assert (merged.cluster_x == merged.cluster_y).mean() >= 0.85
    assert refit.embeddings().vector("585.6") @ vectors.vector("585.6") > 0.95
    assert ("0010", "new") in [(row["code"], row["status"]) for row in refit.table("drift").to_pylist()]
    fresh = run_pipeline(config | {"output": {"path": str(tmp_path / "fresh")}}, "cluster")
    assert refit.facts("cluster")["inertia"] <= 1.02 * fresh.facts("cluster")["inertia"]


@pytest.mark.slow
def test_full_disk_preserves_previous_output_and_rerun_completes(config, monkeypatch):
    output_directory = config["output"]["path"]
    before, replacing = run_pipeline(config, "embed").table("embeddings"), StoragePath.open_atomic

    def raise_disk_full(path):
        if path.parent.name == "embeddings":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replacing(path)

    with monkeypatch.context() as patch:
        patch.setattr(StoragePath, "open_atomic", raise_disk_full)
        outcome = run_with_config("run", config, "embed", "--set", "cooccurrence.reach_days=2")
    assert outcome.code == 4
    assert "disk is full" in outcome.err
    assert Results(output_directory).table("embeddings") == before
    assert Results(output_directory).facts("cooccurrence")["reach"] == 365
    assert run_stages(config, "cooccurrence.reach_days=2", stage="embed") == ["embed"]

    shutil.rmtree(Results(output_directory).get_directories("embeddings")[0])
    assert run_stages(config, "cooccurrence.reach_days=2", stage="embed") == ["embed"]


def test_run_raises_when_output_is_locked(config):
    with OutputStore(StoragePath.parse(config["output"]["path"])).lock(0):
        outcome = run_with_config("run", config)
    assert outcome.code == BusyError.exit_code
    assert "another run" in outcome.err


def test_run_rejects_foreign_manifest(config, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "an app"}')
    assert "is not claims-spark's" in get_error_message(config, "--output", tmp_path)


def test_embed_reports_ridge_on_divergence(tmp_path):
    (tmp_path / "c.csv").write_text("id,dx\n" + "".join(f"{n},{400 + n % 3}\n{n},{410 + n % 4}\n" for n in range(99)))
    config = {"source": {"path": str(tmp_path / "c.csv"), "patient": "id", "diagnoses": "dx", "system": "own"}}
    config |= {"output": {"path": str(tmp_path / "out")}, "embedding": {"objective": "glove", "ridge": 1e-12}}
    assert "embedding.ridge" in get_error_message(config, "embed")


def test_large_patient_table_is_split_into_more_partitions(tmp_path):
    (tmp_path / "c.csv").write_text("id,dx\n1,486\n")
    (tmp_path / "p.csv").write_text("id,age\n" + "".join(f"{n},40\n" for n in range(20_000)))
    config = {
        "source": {"path": str(tmp_path / "c.csv"), "patient": "id", "diagnoses": "dx"},
        "patients": {"path": str(tmp_path / "p.csv"), "patient": "id", "age": "age"},
        "output": {"path": str(tmp_path / "out")},
        "events_per_task": 1000,
    }
    row_counts = [
        pq.read_metadata(file).num_rows
        for file in Path(run_pipeline(config, "ingest").get_directories("patients")[0]).iterdir()
    ]
    assert sum(row_counts) == 20_000
    assert max(row_counts) < 1200
