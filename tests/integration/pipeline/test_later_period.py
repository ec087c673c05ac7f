"""`validate` and `recalibrate` on a year after the training period."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from claims_spark import Results, Study
from tests.helpers.report_parser import read_html
from tests.helpers.simulated_plan import build_config, simulate_members
from tests.helpers.support import get_error_message, run_pipeline, run_with_config

MEMBER_COUNT = 5000
TRAINING_DATE, LATER_DATE = "2018-12-31", "2019-12-31"
RISK_CODE = "I50.9"
IS_AT_HIGH_RISK = np.random.default_rng(0).random(MEMBER_COUNT) < 0.3


def simulate_year(year, admission_factor=1.0, price=100.0):
    """Return a year of claims. Members with RISK_CODE have more admissions, and every claim costs `price`."""
    rng = np.random.default_rng(year)
    is_admitted = rng.random(MEMBER_COUNT) < admission_factor * np.where(IS_AT_HIGH_RISK, 0.3, 0.05)
    visitors = np.repeat(np.arange(MEMBER_COUNT), rng.poisson(2, MEMBER_COUNT))
    groups = [(visitors, "office", "J06.9"), (np.flatnonzero(IS_AT_HIGH_RISK), "office", RISK_CODE)]
    groups.append((np.flatnonzero(is_admitted), "inpatient", "R69"))
    claims = pd.concat(
        [pd.DataFrame({"member": rows, "setting": setting, "dx": code}) for rows, setting, code in groups]
    )
    dates = pd.Timestamp(year, 1, 1) + pd.to_timedelta(rng.integers(0, 365, len(claims)), "D")
    return claims.assign(id="p" + claims.member.astype(str), date=dates, paid=price)


def write_plan(directory, **last_year):
    claims = pd.concat([simulate_year(2018), simulate_year(2019), simulate_year(2020, **last_year)])
    members = simulate_members(MEMBER_COUNT, plan=np.where(np.arange(MEMBER_COUNT) % 2, "hmo", "ppo"))
    source = {"setting": "setting", "amount": "paid"}
    config = build_config(directory, claims, members, TRAINING_DATE, source, {"attributes": ["plan"]})
    targets = [{"name": "admission", "setting": "inpatient"}, {"name": "cost", "cost": "total", "trend": 0}]
    config["prediction"] |= {"targets": targets, "models": ["xgboost", "prior_cost"], "subgroups": ["plan"]}
    return config | {"report": {"enabled": False}}, claims


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The directory of each target's `xgboost` model."""
    results = run_pipeline(write_plan(tmp_path_factory.mktemp("training"))[0], "train")
    targets = results.facts("train")["targets"]
    return {name: str(results.root / "models" / target["models"]["xgboost"]) for name, target in targets.items()}


def run_command(name, config, model):
    outcome = run_with_config(name, config, "--model", model, "--as-of", LATER_DATE, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


@pytest.fixture(scope="module")
def stable(models, tmp_path_factory):
    """The summary, results and claims of a validation on a year like the training year."""
    config, claims = write_plan(tmp_path_factory.mktemp("stable"))
    return run_command("validate", config, models["admission"]), Results(config["output"]["path"]), claims


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    """The config and claims of a plan whose last year has 1.6 times the admissions, at 1.3 times the price."""
    return write_plan(tmp_path_factory.mktemp("shifted"), admission_factor=1.6, price=130.0)


def test_validate_measures_all_members_in_later_period(stable):
    summary, results, claims = stable

    row = results.table("validation").to_pandas().query("metric == 'roc_auc'").iloc[0]
    assert summary["patient_counts"]["trained_model"] == 0
    assert row.patients == MEMBER_COUNT
    assert row.cases == claims.query("setting == 'inpatient' and date > @LATER_DATE").id.nunique()


def test_validate_measures_baselines_beside_model(stable):
    summary, results, _ = stable

    precision = results.table("validation").to_pandas().query("metric == 'average_precision'").set_index("model").value
    assert precision["xgboost"] > precision["prior_cost"]
    assert summary["beats_baselines"] is True


def test_validate_gives_calibration_of_each_subgroup(stable):
    _, results, _ = stable

    rows = results.table("validation_calibration").to_pandas().query("model == 'xgboost' and dimension == 'plan'")
    assert dict(zip(rows.group, rows.patients, strict=True)) == {"hmo": MEMBER_COUNT / 2, "ppo": MEMBER_COUNT / 2}


def test_validate_accepts_calibration_of_stable_plan(stable):
    summary, _, _ = stable

    assert summary["is_calibrated"] is True


@pytest.mark.slow
def test_validate_measures_moved_model_without_baselines(models, shifted, tmp_path):
    moved = shutil.copytree(models["admission"], tmp_path / "copies" / "model")

    summary = run_command("validate", shifted[0] | {"output": {"path": str(tmp_path / "out")}}, moved)

    assert summary["beats_baselines"] is None
    assert summary["patient_counts"]["evaluated"] == MEMBER_COUNT


@pytest.mark.slow
@pytest.mark.parametrize("target", ["admission", "cost"])
def test_validate_reports_lost_calibration(models, shifted, target):
    config = shifted[0] | {"report": {"enabled": True}}

    summary = run_command("validate", config, models[target])

    assert summary["is_calibrated"] is False
    assert "no longer calibrated" in read_html(Results(config["output"]["path"]), "validation.html")


@pytest.mark.parametrize("target", ["admission", pytest.param("cost", marks=pytest.mark.slow)])
def test_recalibrated_model_matches_later_total(models, shifted, target):
    config, claims = shifted
    study = Study(None, config, quiet=True)

    scores = study.score(study.recalibrate(models[target], LATER_DATE), LATER_DATE)

    later = claims.query("date > @LATER_DATE")
    if target == "cost":
        assert scores.expected_cost.sum() == pytest.approx(later.paid.sum(), rel=0.01)
    else:
        assert scores.probability.sum() == pytest.approx(later.query("setting == 'inpatient'").id.nunique(), rel=0.01)


@pytest.mark.slow
def test_recalibrate_saves_new_model_with_same_weights(models, shifted):
    original = {file.name: file.read_bytes() for file in Path(models["admission"]).iterdir()}

    summary = run_command("recalibrate", shifted[0], models["admission"])

    assert summary["level_ratio"] == pytest.approx(1.6, abs=0.2)
    assert summary["model_id"] != summary["source_model_id"]
    assert Path(summary["directory"], "weights.safetensors").read_bytes() == original["weights.safetensors"]
    assert {file.name: file.read_bytes() for file in Path(models["admission"]).iterdir()} == original


@pytest.mark.slow
def test_recalibrate_rejects_too_few_cases(models, tmp_path):
    config, _ = write_plan(tmp_path, admission_factor=0.02)

    message = get_error_message(config, "--model", models["admission"], "--as-of", LATER_DATE, name="recalibrate")

    assert "needs 25 cases" in message
