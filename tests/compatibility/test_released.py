"""Backward compatibility with the outputs of earlier releases. `scripts/store_release.py` adds a release."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

from claims_spark import Results
from claims_spark.outputs.schemas import get_public_tables
from claims_spark.prediction.evaluation import exclusions
from tests.helpers.support import ROOT, run_cli, run_pipeline, run_with_config


@pytest.fixture(params=["0.1.0", "0.2.0", "0.3.0", "0.4.0"])
def released(request, tmp_path):
    shutil.unpack_archive(
        ROOT / f"tests/compatibility/released/{request.param}.tar.xz", tmp_path / "old", filter="data"
    )
    return Results(tmp_path / "old")


@pytest.fixture
def config(released, tmp_path):
    """A config whose source is the release's stored events."""
    shutil.copytree(released.get_directories("events")[0], tmp_path / "events")
    source = {"path": str(tmp_path / "events"), "patient": "patient_id", "date": "date", "diagnoses": "code"}
    return {"source": source, "output": {"path": str(tmp_path / "new")}}


def test_released_tables_open_and_export(released, tmp_path):
    stored = {name for record in released.manifest.records for name in record.row_counts} & get_public_tables().keys()
    assert len(stored) >= 23
    for name in stored:
        rows = sum(record.row_counts.get(name, 0) for record in released.manifest.records)
        table = released.table(name)
        assert table.num_rows == rows
        assert table.column_names == list(get_public_tables()[name].columns)
        assert run_cli("export", name, "--output", released.root, "--to", tmp_path / "table.csv").code == 0, name
    assert len(released.embeddings().neighbors("585.6")) == 10


def test_released_models_reproduce_stored_scores(released, config):
    models = list((released.root / "models").list_entries())
    for model in models:
        assert run_with_config("score", config, "--model", model).code == 0
    old, new = (
        results.table("scores").to_pandas().sort_values(["model_id", "patient_id"])
        for results in (released, Results(config["output"]["path"]))
    )
    assert new.model_id.nunique() == len(models) >= 5
    assert new.probability.tolist() == pytest.approx(old.probability.tolist(), abs=1e-5)


@pytest.mark.slow
def test_run_into_released_output_preserves_models_and_scores(released, config):
    models, scores = list((released.root / "models").list_entries()), released.table("scores")
    config |= {"output": {"path": str(released.root)}, "embedding": {"dimensions": 4}}
    run_pipeline(config, "cluster")
    assert run_with_config("score", config, "--model", models[0], "--as-of", "2013-01-01").code == 0
    after = Results(released.root)
    assert list((released.root / "models").list_entries()) == models
    assert set(map(str, scores.to_pylist())) < set(map(str, after.table("scores").to_pylist()))


@pytest.mark.parametrize("released", ["0.1.0"], indirect=True)
def test_outdated_stage_versions_are_recomputed(released, config):
    plan = run_with_config(
        "run", config | {"output": {"path": str(released.root)}}, "comorbidity", "--dry-run", "--json"
    )
    steps = json.loads(plan.out)["steps"]
    assert {(step["action"], step["reason"]) for step in steps} == {("run", "this release computes it differently")}


@pytest.fixture
def forecast_config(tmp_path, release):
    """Unpack the forecasts of `release` to `tmp_path`/out, and return the config of their inputs."""
    shutil.unpack_archive(ROOT / f"tests/compatibility/released/{release}-forecasts.tar.xz", tmp_path, filter="data")
    config = yaml.safe_load((tmp_path / "inputs/study.yaml").read_text()) | {"output": {"path": str(tmp_path / "new")}}
    for key in ("source", "patients"):
        config[key]["path"] = str(tmp_path / f"inputs/{key}.parquet")
    return config


def read_old_and_new(tmp_path, table, index):
    return [Results(tmp_path / name).table(table).to_pandas().set_index(index).sort_index() for name in ("out", "new")]


def read_last_covered_days(config):
    members = pd.read_parquet(config["patients"]["path"])
    days = members[["coverage_end", "death_date"]].apply(pd.to_datetime).groupby(members.patient_id).max()
    return days.coverage_end, days.death_date


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0", "0.4.0"])
@pytest.mark.slow
def test_released_forecasts_score_current_members_the_same(forecast_config, tmp_path):
    for model in (tmp_path / "out/models").iterdir():
        assert run_with_config("score", forecast_config, "--model", model).code == 0

    old, new = read_old_and_new(tmp_path, "scores", ["patient_id", "model_id"])
    coverage_end, death = read_last_covered_days(forecast_config)
    current = coverage_end.index[(coverage_end >= "2014-12-31") & death.isna()]
    assert len(current) > 0.8 * len(coverage_end)
    columns = ["target", "as_of", "probability", "expected_cost"]
    pd.testing.assert_frame_equal(new.loc[current, columns], old.loc[current, columns], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("release", ["0.2.0"])
def test_released_forecast_validates_the_same_where_nobody_is_censored(forecast_config, tmp_path, monkeypatch):
    """0.2.0 dropped the members who left within the horizon, and used the held-out folds in a later period too."""
    monkeypatch.setattr(exclusions, "find_later_rows", lambda metadata, rows: np.zeros(len(rows), np.bool_))
    coverage_end, death = read_last_covered_days(forecast_config)
    disenrolled_ids = coverage_end.index[coverage_end < death.fillna(pd.Timestamp("2014-12-31"))]
    for key in ("source", "patients"):
        rows = pd.read_parquet(forecast_config[key]["path"])
        rows[~rows.patient_id.isin(disenrolled_ids)].to_parquet(forecast_config[key]["path"])
    (model_id,) = set(Results(tmp_path / "out").table("validation")["model_id"].to_pylist())

    result = run_with_config("validate", forecast_config, "--model", tmp_path / "out/models" / model_id)

    assert result.code == 0, result.err
    old, new = read_old_and_new(tmp_path, "validation", "metric")
    new = new[new.model == old.model.iloc[0]]
    columns = ["as_of", "value", "patients", "cases"]
    pd.testing.assert_frame_equal(new[columns], old[columns], atol=1e-4, rtol=1e-4)
