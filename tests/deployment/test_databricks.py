"""The notebooks and the bundle, as far as they can be checked without a workspace."""

import os
import runpy
import sys
import tomllib
from types import SimpleNamespace

import pytest
import yaml

from claims_spark import Results
from claims_spark.storage import path
from tests.helpers.support import ROOT

pytestmark = pytest.mark.deployment


@pytest.mark.parametrize(
    ("notebook", "widgets", "table"),
    [
        ("admissions", {"patients": "800"}, "scores"),
        ("code2vec", {"patients": "1500"}, "clusters"),
        ("autoencoder", {"patients": "5000"}, "ablation"),
        ("your_claims", {"table": "notebook_claims", "date": "date", "target": "151"}, "metrics"),
    ],
)
def test_notebook_runs_on_volume_without_changing_session(
    spark, claims_folder, tmp_path, monkeypatch, notebook, widgets, table
):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")
    monkeypatch.setattr(path, "_VOLUMES", str(tmp_path))
    monkeypatch.setattr(os, "symlink", None)
    spark.read.parquet(str(claims_folder)).where("length(patient_id) < 5 OR patient_id < 'P4'").createOrReplaceTempView(
        "notebook_claims"
    )
    values, displayed, settings = widgets | {"output": str(tmp_path)}, [], spark.conf.getAll
    names = {
        "spark": spark,
        "dbutils": SimpleNamespace(
            widgets=SimpleNamespace(text=lambda name, default, *_: values.setdefault(name, default), get=values.get)
        ),
        "display": lambda frame: displayed.append(frame.head(1)),
        "displayHTML": displayed.append,
    }
    runpy.run_path(str(ROOT / "notebooks" / f"{notebook}.py"), names)
    assert len(displayed) == 3
    assert len(Results(tmp_path).table(table)) > 0
    assert spark.conf.getAll == settings


def test_bundle_jobs_match_databricks_schema():
    from databricks.bundles.jobs import Job

    jobs = yaml.safe_load((ROOT / "conf/databricks.yml").read_text())["resources"]["jobs"]
    assert [Job.from_dict(job).tasks[0].python_wheel_task.parameters[0] for job in jobs.values()] == [
        "run",
        "score",
    ]


def test_serverless_requirements_match_wheel_except_pyspark():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lines = (ROOT / "conf/requirements-serverless.txt").read_text().splitlines()
    assert set(dependencies) ^ {line for line in lines if not line.startswith("#")} == {"pyspark[sql]>=4.0,<5"}


def test_wheel_entry_point_runs_demo_and_returns(machine):
    script = (
        "import sys, claims_spark; from importlib.metadata import distribution;"
        "assert 'site' in claims_spark.__file__; sys.argv = ['', 'demo'];"
        "distribution('claims_spark').entry_points['claims-spark'].load()(); open('returned', 'w').close()"
    )
    machine.run(sys.executable, "-c", script)
    assert (machine.directory / "returned").exists()
    assert "synthetic" in (machine.directory / "demo-output/report.html").read_text()


def test_killed_run_leaves_output_consistent(machine):
    machine.run(sys.executable, ROOT / "scripts/kill_runs.py", "--runs", 5)
