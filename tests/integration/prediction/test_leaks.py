"""Leakage tests on a noise outcome. Each also injects a leak as a positive control."""

import shutil

import numpy as np
import pandas as pd
import pytest

from claims_spark.prediction.cohort.splits import BUCKET_COUNT, Splits
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.records.encounter_view import EncounterView
from tests.helpers.generated_claims import (
    CODES,
    INDEX,
    SOURCE,
    TARGET,
    build_forecast_config,
    generate_noise_claims,
    generate_visits,
    offset_to_date,
    write_csv,
)
from tests.helpers.support import SMALL_NETWORK, build_input_config, run_pipeline

# About three standard errors of ROC-AUC, on a tenth of 5,000 patients.
CHANCE = pytest.approx(0.5, abs=0.11)


def evaluate_roc_auc(config, target="N18"):
    config["prediction"] |= {"models": config["prediction"].get("models") or ["eesae"], "network": SMALL_NETWORK}
    # The same config is run with a leak and without, so cached outputs must not be reused.
    shutil.rmtree(config["output"]["path"], ignore_errors=True)
    metrics = run_pipeline(config, "evaluate").table("metrics").to_pandas()
    return metrics.set_index(["target", "metric"]).value[target, "roc_auc"]


@pytest.mark.parametrize(
    "injected",
    [
        {"each": 12, "paid": 0, "setting": "office"},
        {"each": 1, "paid": 90_000, "setting": "office"},
        {"each": 1, "paid": 0, "setting": "inpatient"},
    ],
    ids=["count", "cost", "setting"],
)
@pytest.mark.slow
def test_unavailable_claims_do_not_leak_into_features(tmp_path, monkeypatch, injected):
    claims = generate_noise_claims(5000).assign(paid=50, setting="office", received=lambda rows: rows.date)
    cases = claims.id[claims.dx == TARGET].to_numpy()
    uncoded = {"dx": None, "paid": injected["paid"], "setting": injected["setting"], "received": offset_to_date(1)}
    billed_late = generate_visits(cases, injected["each"], -80, 0).assign(**uncoded)
    future_claims = generate_visits(cases, injected["each"], 1, 1).assign(**uncoded)
    all_claims = pd.concat([claims, billed_late, future_claims], ignore_index=True)
    write_csv(tmp_path, "claims.csv", all_claims.assign(claim=all_claims.index))
    source = SOURCE | {"claim": "claim", "amount": "paid", "setting": "setting", "received": "received"}
    config = build_forecast_config(tmp_path, source)
    config["prediction"]["models"] = ["xgboost"]

    assert evaluate_roc_auc(config) == CHANCE

    monkeypatch.setattr(EncounterView, "rewind_to", lambda view, visits, day: view)
    assert evaluate_roc_auc(config) > 0.9


@pytest.mark.slow
def test_target_code_does_not_leak_through_shared_network(tmp_path, monkeypatch):
    """N18 is a feature of the J44 head, and so a shared input. J44 depends on N18, which is random."""
    claims = generate_noise_claims(5000)
    cases = claims.id[claims.dx == TARGET].to_numpy()
    patient_ids = claims.id.unique()
    j44_claims = generate_visits(np.concatenate([cases[::2], patient_ids[::3]]), 1, 0, 0, codes=["J44.9"])
    write_csv(tmp_path, "claims.csv", pd.concat([claims, j44_claims]))
    prediction = {"targets": ["N18", "J44"], "min_codes": 1, "bootstrap": 20, "cross_validate": False}
    config = build_input_config(tmp_path, SOURCE, prediction=prediction)
    j44_prevalence = claims.id.isin(j44_claims.id).groupby(claims.id.isin(cases)).mean()
    expected_roc_auc = (1 + j44_prevalence[True] - j44_prevalence[False]) / 2

    assert evaluate_roc_auc(config) == pytest.approx(expected_roc_auc, abs=0.09)

    monkeypatch.setattr(FeatureEncoder, "hide_from_shared_matrix", lambda features, hidden: features)
    assert evaluate_roc_auc(config) > 0.95


@pytest.mark.slow
def test_outcome_does_not_leak_across_index_dates(tmp_path, monkeypatch):
    """Each patient repeats a distinctive code set every year, from which a model could memorize their label."""
    rng = np.random.default_rng(0)
    ids = np.array([f"p{index}" for index in range(2500)])
    codes = [f"{letter}{index}.9" for letter in "EIJK" for index in range(10, 20)]
    patient_codes = pd.DataFrame({"id": np.repeat(ids, 8), "dx": rng.choice(codes, 8 * len(ids))})
    flares = pd.DataFrame({"id": ids[rng.random(len(ids)) < 0.4], "dx": TARGET})
    years = range(-5, 3)
    yearly = pd.concat([patient_codes, flares])
    days_ago = yearly.id.map(dict(zip(ids, rng.integers(365, size=len(ids)).tolist(), strict=True)))
    claims = pd.concat(
        yearly.assign(date=[offset_to_date(365 * year - offset) for offset in days_ago]) for year in years
    )
    write_csv(tmp_path, "claims.csv", pd.concat([claims, generate_visits(ids, 2, -2100, 630, codes=CODES[:1])]))
    config = build_forecast_config(tmp_path, SOURCE | {"system": "made_up"})
    config["prediction"] |= {
        "forecast": {"index_date": [str(offset_to_date(365 * year)) for year in range(-4, 1)]},
        "targets": [{"name": "N18", "codes": [TARGET], "recurrent": True}],
        "exclude": [TARGET],
        "models": ["xgboost"],
        "xgboost": {"max_depth": 12, "learning_rate": 0.3, "reg_lambda": 1},
    }
    # A flare falls on the day of its patient's yearly visit, so the counts carry no signal.
    assert evaluate_roc_auc(config) == CHANCE

    def assign_buckets_by_row(splits, patients):
        days_ago = (pd.Timestamp(INDEX) - pd.to_datetime(patients["index_date"].to_pandas())).dt.days.to_numpy()
        return (patients["slice"].to_numpy() + days_ago // 365) % BUCKET_COUNT

    monkeypatch.setattr(Splits, "assign_buckets", assign_buckets_by_row)
    assert evaluate_roc_auc(config) > 0.8
