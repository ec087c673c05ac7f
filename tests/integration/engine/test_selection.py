"""Engine selection. Each test runs in a subprocess that has no active Spark session."""

import os
import subprocess
import sys

import pytest
import yaml

from claims_spark import Results
from tests.helpers.support import build_input_config, build_study_config, write_input_file


def run_in_subprocess(directory, config, *arguments, java=True):
    (directory / "c.yaml").write_text(yaml.safe_dump(config))
    environment = dict(os.environ)
    if not java:
        environment.pop("JAVA_HOME", None)
        environment["PATH"] = str(directory)
    command = [sys.executable, "-m", "claims_spark", "run", "-c", "c.yaml", *arguments]
    return subprocess.run(command, env=environment, cwd=directory, capture_output=True, text=True)


@pytest.mark.slow
def test_embedded_engine_runs_without_java(study, claims_folder, tmp_path):
    process = run_in_subprocess(
        tmp_path, build_study_config(claims_folder, tmp_path / "out"), "comorbidity", java=False
    )
    assert process.returncode == 0
    assert process.stderr.startswith("Engine: embedded")
    assert Results(tmp_path / "out").table("embeddings").equals(study.table("embeddings"))


@pytest.mark.deployment
def test_sql_filter_selects_spark_engine(tmp_path):
    write_input_file(tmp_path, "a.csv", "id,dx\n1,486\n2,4019\n")
    process = run_in_subprocess(tmp_path, build_input_config(tmp_path, {"filter": "id = '2'"}), "ingest")
    assert "Engine: Spark, because the config has SQL" in process.stderr
    assert Results(tmp_path / "out").table("events")["code"].to_pylist() == ["4019"]


@pytest.mark.parametrize(
    ("changes", "exit_code", "message"),
    [
        ({"engine": "spark"}, 4, "needs Java 17"),
        ({"engine": "embedded", "output": {"format": "delta"}}, 2, "because the config uses Delta"),
        ({"output": {"path": "hdfs:/user/me/out"}}, 4, "Spark, because only Spark can open a path"),
    ],
)
@pytest.mark.slow
def test_spark_requirement_is_reported_before_any_work(tmp_path, changes, exit_code, message):
    write_input_file(tmp_path, "a.csv", "id,dx\n1,486\n")
    process = run_in_subprocess(tmp_path, build_input_config(tmp_path) | changes, java=False)
    assert process.returncode == exit_code, process.stderr
    assert message in process.stderr, process.stderr
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["c.yaml", "in"]
