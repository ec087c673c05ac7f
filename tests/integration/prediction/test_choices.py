"""Automatic cross-validation, model recommendation, and scoring across code systems."""

import numpy as np
import pandas as pd
import pytest

from claims_spark import Results
from claims_spark.prediction.models.fitted_model import ValidationScores
from claims_spark.prediction.training.model_selection import select_model
from tests.helpers.generated_claims import (
    INDEX,
    SOURCE,
    TARGET,
    build_forecast_config,
    generate_noise_claims,
    generate_visits,
    get_model_directory,
    write_csv,
)
from tests.helpers.support import build_study_config, get_error_message, run_cli, run_pipeline, run_with_config


@pytest.mark.slow
def test_small_noise_cohort_is_cross_validated_and_not_recommended(tmp_path):
    claims = generate_noise_claims(2000)
    write_csv(tmp_path, "claims.csv", claims)
    config = build_forecast_config(tmp_path)
    config["prediction"] |= {"models": ["xgboost", "logistic"], "cross_validate": None}

    stdout = run_with_config("run", config, "evaluate").out

    results = Results(tmp_path / "out")
    predictions = results.table("predictions").to_pandas().query("model == 'xgboost'")
    eligible = claims.id[claims.date.between(INDEX.replace(month=1, day=1), INDEX)]
    assert results.facts("cohort")["folds"] == 5
    assert sorted(predictions.patient_id) == sorted(set(eligible))
    roc_aucs = results.table("metrics").to_pandas().query("metric == 'roc_auc'")
    assert roc_aucs.value.tolist() == pytest.approx([0.5, 0.5], abs=0.055)
    assert results.facts("train")["targets"]["N18"]["recommended"] is None
    assert "No model is recommended for N18: none does better than chance" in stdout


def test_selection_rejects_model_tied_with_baseline():
    def build_scores(average_precision):
        return ValidationScores(0.7, average_precision, beats_chance=True)

    assert (
        select_model(
            {"blend": build_scores(0.21), "charlson": build_scores(0.1), "prior_cost": build_scores(0.2)}
        ).rejection_reason
        is None
    )
    selection = select_model(
        {"blend": build_scores(0.2), "charlson": build_scores(0.1), "prior_cost": build_scores(0.2)}
    )
    assert "baseline prior_cost" in selection.rejection_reason


@pytest.mark.slow
def test_icd9_model_scores_equivalent_icd10_claims_identically(tmp_path):
    icd10_equivalents = {"401.9": "I10", "250.00": "E11.9", "493.90": "J45.909", "530.81": "K21.9", "585.6": TARGET}
    claims = generate_noise_claims(3000, codes=list(icd10_equivalents)[:4]).replace({TARGET: "585.6"})
    cases = claims.id[claims.dx == "585.6"].to_numpy()
    claims = pd.concat([claims, generate_visits(cases[::2], 1, -200, 0, codes=["428.0"])])
    icd10_equivalents["428.0"] = "I50.9"
    icd9_config = build_forecast_config(
        tmp_path, SOURCE | {"system": "icd9cm", "path": write_csv(tmp_path, "9.csv", claims)}
    )
    icd9_config["prediction"] |= {"targets": ["585"], "models": ["logistic"]}
    model = get_model_directory(run_pipeline(icd9_config, "train"), "logistic")
    icd10_config = build_forecast_config(
        tmp_path / "new", SOURCE | {"path": write_csv(tmp_path, "10.csv", claims.replace(icd10_equivalents))}
    )
    unknown_claims = claims.assign(dx=np.where(claims.dx == "401.9", "I10", "S72.001A"))
    unknown_config = build_forecast_config(
        tmp_path / "other", SOURCE | {"path": write_csv(tmp_path, "other.csv", unknown_claims)}
    )

    scores = []
    for config in (icd9_config, icd10_config):
        assert run_with_config("score", config, "--model", model, "--as-of", INDEX).code == 0
        scores.append(Results(config["output"]["path"]).table("scores").sort_by("patient_id").to_pandas())

    assert scores[1].probability.tolist() == pytest.approx(scores[0].probability.tolist())
    assert scores[0].probability.max() > 0.8
    for name in ("score", "validate"):
        assert "the model knows only" in get_error_message(unknown_config, "--model", model, name=name)


@pytest.mark.slow
def test_two_step_autoencoder_learns_from_small_cohort(tmp_path):
    assert run_cli("synth", "--patients", 3000, "--codes", 200, "--seed", 2, "--to", tmp_path / "claims").code == 0
    config = build_study_config(tmp_path / "claims", tmp_path / "out")
    config["prediction"] = {"targets": ["151"], "models": ["ae_mlp", "logistic"], "bootstrap": 20}

    values = (
        run_pipeline(config, "evaluate").table("metrics").to_pandas().set_index(["metric", "model"]).value["roc_auc"]
    )

    assert values["ae_mlp"] > max(0.7, values["logistic"] - 0.1)
