"""Logging to MLflow, against a real store in a temporary directory."""

import json
import sys
from pathlib import Path

import pytest

from claims_spark.outputs.mlflow import require_mlflow
from tests.helpers.report_studies import compute_captured_fraction, copy_output, get_test_predictions, make_plan_config
from tests.helpers.support import run_pipeline, run_with_config

pytestmark = pytest.mark.slow


@pytest.fixture
def config(plan, plan_folder, tmp_path, monkeypatch):
    # A local store keeps its artifacts under the working directory.
    monkeypatch.chdir(tmp_path)
    tracking = {"experiment": "kidney study", "tracking_uri": f"sqlite:///{tmp_path}/mlflow.db"}
    return make_plan_config(plan_folder, copy_output(plan, tmp_path)) | {"mlflow": tracking}


def get_logged_runs(config):
    require_mlflow()
    from mlflow import MlflowClient

    client = MlflowClient(config["mlflow"]["tracking_uri"])
    return client.search_runs([client.get_experiment_by_name("kidney study").experiment_id])


def test_mlflow_logs_run_once_without_patient_data(config, plan, plan_folder, tmp_path):
    outcome = run_with_config("run", config, "--json")
    assert {step["action"] for step in json.loads(outcome.out)["steps"]} == {"skipped"}
    run_pipeline(config)
    (logged,) = get_logged_runs(config)

    assert logged.info.status == "FINISHED"
    assert logged.data.params["prediction.targets.1.name"] == "admission"
    assert logged.data.params["embedding.dimensions"] == "25"
    assert str(plan_folder) not in str(logged.data.params)
    metrics = plan.table("metrics").to_pandas().set_index(["target", "model", "metric"]).value
    logged_metrics = logged.data.metrics
    assert logged_metrics["admission/xgboost/roc_auc"] == pytest.approx(
        metrics["admission", "xgboost", "roc_auc"], abs=1e-4
    )
    expected_gain = compute_captured_fraction(get_test_predictions(plan, "cost", "prior_cost"), 0.1)
    assert logged_metrics["cost/prior_cost/reached_top_10"] == pytest.approx(expected_gain, abs=1e-4)
    assert logged_metrics["ingest/patients"] % 10 == 0

    artifact_directory = Path(logged.info.artifact_uri.removeprefix("file://"))
    files = {
        str(file.relative_to(artifact_directory)): file.read_bytes()
        for file in artifact_directory.rglob("*")
        if file.is_file()
    }
    models = [
        name for target_summary in plan.facts("train")["targets"].values() for name in target_summary["models"].values()
    ]
    model_files = [f"models/{name}/{file}" for name in models for file in ("model.json", "weights.safetensors")]
    pyfunc_names = ("MLmodel", "conda.yaml", "python_env.yaml", "requirements.txt")
    pyfunc_files = [f"models/{name}/{file}" for name in models for file in pyfunc_names]
    assert set(files) == {"report.html", *model_files, *pyfunc_files}
    for name in ["report.html", *model_files]:
        assert files[name] == (plan.root / name).read_bytes()
    assert run_with_config("score", config, "--model", artifact_directory / "models" / models[0]).code == 0

    run_pipeline(config | {"report": {"title": "Second"}})
    assert [mlflow_run.info.run_name for mlflow_run in get_logged_runs(config)] == ["Second", "Claims study"]


def test_mlflow_failure_preserves_results_and_next_run_logs_them(config, tmp_path):
    broken = config | {"mlflow": config["mlflow"] | {"tracking_uri": "nowhere://user:secret@store"}}
    outcome = run_with_config("run", broken | {"report": {"title": "Kept"}})
    assert outcome.code == 4
    assert "MLflow did not take them" in outcome.err
    assert "secret" not in outcome.err
    assert "Kept" in (tmp_path / "out/report.html").read_text()
    assert not any("secret" in file.read_text() for file in (tmp_path / "out").rglob("*.json"))

    run_pipeline(config | {"report": {"title": "Kept"}})
    assert [mlflow_run.info.run_name for mlflow_run in get_logged_runs(config)] == ["Kept"]


def test_run_fails_early_when_mlflow_is_missing(config, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    outcome = run_with_config("run", config | {"output": {"path": str(tmp_path / "new")}})
    assert outcome.code == 4
    assert "claims-spark[mlflow]" in outcome.err
    assert not (tmp_path / "new/store").exists()
