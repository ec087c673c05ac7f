"""The output directory: preservation of user files, detection of damaged tables, and file permissions."""

import json
import stat
from pathlib import Path

import pytest

from claims_spark import Results
from tests.helpers.support import (
    build_input_config,
    build_study_config,
    get_error_message,
    run_cli,
    run_pipeline,
    run_with_config,
    write_input_file,
)

CLAIMS = "id,dx\n" + "".join(f"{n},{400 + n % 3}1\n{n},{410 + n % 4}1\n{n},4{20 + n % 5}1\n" for n in range(300))


@pytest.fixture
def config(tmp_path):
    write_input_file(tmp_path, "a.csv", CLAIMS)
    return build_input_config(tmp_path, clustering={"engine": "driver", "stability_runs": 0})


def run_stages(config, *stages):
    outcome = run_with_config("run", config, *stages, "--json")
    assert outcome.code == 0, outcome.err
    return [step["stage"] for step in json.loads(outcome.out)["steps"] if step["action"] == "ran"]


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-20])])
def test_damaged_table_is_reported_and_rebuilt(config, tmp_path, damage):
    table_directory = run_pipeline(config, "ingest").get_directories("events")[0]
    damage(max(Path(table_directory).glob("*.parquet"), key=lambda file: file.stat().st_size))
    outcome = run_cli("export", "events", "--output", tmp_path / "out", "--to", tmp_path / "events.csv")
    assert outcome.code == 3
    assert "missing or damaged" in outcome.err
    assert not (tmp_path / "events.csv").exists()
    assert run_stages(config, "ingest") == ["ingest"]
    assert len(Results(tmp_path / "out").table("events")) == 900


@pytest.mark.parametrize("name", ["report.html", "figures/clusters-map.png", "figures"])
def test_report_does_not_overwrite_user_file(config, tmp_path, name):
    user_file = tmp_path / "out" / name
    user_file.parent.mkdir(parents=True)
    user_file.write_text("mine")
    assert "was not written by claims-spark" in get_error_message(config)
    assert user_file.read_text() == "mine"


@pytest.mark.slow
def test_report_rerun_preserves_user_plots(config, tmp_path):
    user_file = tmp_path / "out/figures/mine.png"
    user_file.parent.mkdir(parents=True)
    user_file.write_text("mine")
    run_pipeline(config)
    assert run_stages(config, "report", "--force") == ["report"]
    assert user_file.read_text() == "mine"


@pytest.mark.parametrize("target", ["in/a.csv", "in/../in/a.csv", "link.csv"])
def test_export_does_not_overwrite_input(config, tmp_path, target):
    run_pipeline(config, "ingest")
    (tmp_path / "link.csv").symlink_to(tmp_path / "in/a.csv")
    outcome = run_cli("export", "events", "--output", tmp_path / "out", "--to", tmp_path / target)
    assert outcome.code == 2
    assert "is an input" in outcome.err
    assert (tmp_path / "in/a.csv").read_text() == CLAIMS


@pytest.mark.slow
def test_tables_of_removed_config_section_become_stale(claims_folder, tmp_path):
    config = build_study_config(claims_folder, tmp_path / "out") | {
        "clustering": {"engine": "driver", "stability_runs": 0}
    }
    config["prediction"]["models"] = ["naive_bayes"]
    assert "metrics" in run_pipeline(config, "evaluate")
    del config["prediction"]
    run_pipeline(config, "ingest")
    outcome = run_cli("export", "metrics", "--output", tmp_path / "out", "--to", tmp_path / "metrics.csv")
    assert outcome.code == 3
    assert "out of date" in outcome.err
    assert not (tmp_path / "out/tables/metrics").exists()


def test_output_directory_may_be_inside_input_directory(config, tmp_path):
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    arguments = ["run", "cooccurrence", "-c", tmp_path / "c.yaml", "--output", tmp_path / "in/out", "--json"]
    first, second = (json.loads(run_cli(*arguments).out) for _ in range(2))
    assert [step["action"] for step in first["steps"] + second["steps"]] == ["ran", "ran", "skipped", "skipped"]
    assert run_cli(*arguments, "--force").code == 0
    assert len(Results(tmp_path / "in/out").table("events")) == 900


def test_created_files_have_owner_only_permissions(config, tmp_path):
    (tmp_path / "in/a.csv").chmod(0o600)
    run_pipeline(config)
    run_cli("export", "events", "--output", tmp_path / "out", "--to", tmp_path / "events.csv")
    created = [tmp_path / "events.csv", *(tmp_path / "out").rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in created} == {0o600, 0o700}


def test_spark_scratch_directory_has_owner_only_permissions(spark, config):
    run_pipeline(config, "ingest", engine="spark")
    resolver = spark._jvm.org.apache.spark.shuffle.IndexShuffleBlockResolver(spark.sparkContext._jsc.sc().conf())
    scratch = Path(resolver.getDataFile(0, 0).getPath()).parents[1]
    assert scratch.name.startswith("blockmgr-")
    assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
