"""Significance against chance, pooled folds, the level of a cost forecast, and row weights."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.metrics import roc_auc_score

from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.evaluation.ablation import compute_auc_drops
from claims_spark.prediction.evaluation.tables import evaluate_models
from claims_spark.prediction.metrics.chance import compute_rank_z_score
from claims_spark.prediction.metrics.tails import cap_outliers
from tests.helpers.generated_claims import SOURCE, build_forecast_config, generate_visits, write_csv
from tests.helpers.simulated_studies import (
    CLASS_TARGET,
    COST_TARGET,
    FEATURES,
    FIVE_FOLDS,
    ONE_FOLD,
    predict_test_rows,
    simulate_rows,
    train_model,
)
from tests.helpers.stored_cohorts import read_patient_splits
from tests.helpers.support import run_pipeline


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), date_count=st.integers(1, 12))
def test_rank_z_score_counts_repeated_rows_once(seed, date_count):
    rng = np.random.default_rng(seed)
    scores, labels = rng.normal(size=300), (rng.random(300) < 0.2).astype(float)
    p_value = stats.mannwhitneyu(scores[labels > 0], scores[labels == 0], False, "greater").pvalue
    repeated = [np.repeat(values, date_count) for values in (scores, labels, np.ones(300), np.arange(300))]
    assert compute_rank_z_score(*repeated) == pytest.approx(stats.norm.isf(p_value), rel=0.005)


def test_noise_at_twelve_dates_rarely_beats_chance():
    rng = np.random.default_rng(0)
    models = [train_model(simulate_rows(rng, CLASS_TARGET, 0, 400, 12), CLASS_TARGET, ONE_FOLD) for _ in range(60)]
    assert sum(model.metadata.validation.beats_chance for model in models) <= 1


def test_signal_at_twelve_dates_beats_chance():
    rows = simulate_rows(np.random.default_rng(0), CLASS_TARGET, 1, 1500, 12)
    assert train_model(rows, CLASS_TARGET, ONE_FOLD).metadata.validation.beats_chance


def test_pooled_folds_of_nearly_constant_model_are_unbiased():
    rng, roc_aucs = np.random.default_rng(0), []
    for _ in range(30):
        rows = simulate_rows(rng, CLASS_TARGET, 0, 300, 1)
        outcomes = predict_test_rows(train_model(rows, CLASS_TARGET, FIVE_FOLDS, penalty=100), rows)
        roc_aucs.append(roc_auc_score(outcomes.labels, outcomes.predicted["logistic"]))
    assert np.mean(roc_aucs) == pytest.approx(0.5, abs=0.025)


def test_cap_counts_patient_with_many_rows_once():
    amounts = np.r_[np.full(12, 1.5e6), np.arange(1.0, 101)]
    patients = np.r_[np.zeros(12), np.arange(1, 101)]
    capped = cap_outliers(TargetSample(None, amounts, np.ones(112), patients)).labels
    assert capped[:12].max() < 500
    assert capped[12:].tolist() == amounts[12:].tolist()


def test_cap_keeps_annualized_amount_of_short_exposure():
    amounts, weights = np.r_[1200.0, np.arange(1.0, 101)], np.r_[1 / 12, np.ones(100)]
    assert cap_outliers(TargetSample(None, amounts, weights)).labels.tolist() == amounts.tolist()


def compute_forecast_total(rows):
    model = train_model(rows, COST_TARGET, ONE_FOLD)
    return model.apply_calibration(model.predict_logits(rows.matrix)).sum()


@pytest.mark.parametrize("date_count", [1, 12])
def test_forecast_total_is_robust_to_validation_outlier(date_count):
    rows = simulate_rows(np.random.default_rng(0), COST_TARGET, 1, 2500, date_count)
    (validation_slice, _) = ONE_FOLD.folds[0].validation
    with_claim = replace(rows, labels=rows.labels + 1.5e6 * (rows.patients == validation_slice))
    assert compute_forecast_total(with_claim) == pytest.approx(compute_forecast_total(rows), rel=0.05)


@pytest.mark.slow
def test_total_is_unbiased_on_heavy_tailed_cost():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(80):
        rows = simulate_rows(rng, COST_TARGET, 1, 3000, 1)
        # The factor has a mean of 1, and gives the top 1% of patients about a quarter of all cost.
        heavy = replace(rows, labels=rows.labels * rng.lognormal(-0.5, 1, len(rows.labels)))
        ratios.append(compute_forecast_total(heavy) / rows.labels.sum())
    assert np.mean(ratios) == pytest.approx(1, abs=0.025)


@pytest.mark.slow
def test_run_forecast_total_is_robust_to_validation_outlier(tmp_path):
    rng, ids = np.random.default_rng(0), np.array([f"p{index}" for index in range(4000)])
    claims = generate_visits(ids, 12, -729, 730)
    claims["paid"] = (np.repeat(rng.lognormal(5.5, 0.8, len(ids)), 12) * rng.lognormal(0, 1, len(claims))).round()

    def run_forecast(name, rows):
        write_csv(tmp_path / name, "claims.csv", rows)
        config = build_forecast_config(tmp_path / name, SOURCE | {"amount": "paid"})
        config["prediction"] |= {"targets": [{"name": "cost", "cost": "total"}], "models": ["xgboost", "prior_cost"]}
        return run_pipeline(config, "evaluate")

    baseline = run_forecast("ordinary", claims)
    patient = next(key for key, split in read_patient_splits(baseline).items() if split == "validation")
    shifted = run_forecast("shifted", pd.concat([claims, generate_visits([patient], 1, 100, 100).assign(paid=1.5e6)]))

    expected, actual = (
        results.table("predictions").to_pandas().groupby("model").expected_cost.sum().to_dict()
        for results in (baseline, shifted)
    )
    assert actual == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("target", [CLASS_TARGET, COST_TARGET], ids=["class", "cost"])
def test_weighted_row_counts_as_repeated_rows(target):
    rng = np.random.default_rng(0)
    rows = simulate_rows(rng, target, 1, 3000, 1)
    model = train_model(rows, target, ONE_FOLD)
    outcomes = predict_test_rows(model, rows.select(ONE_FOLD.folds[0].test))
    counts = np.where(outcomes.labels > np.median(outcomes.labels), 3, 1)
    repeated = outcomes.take(np.repeat(np.arange(len(counts)), counts))

    actual, expected = (
        evaluate_models(variant, [model.metadata], 20, 0)
        for variant in (replace(outcomes, weights=counts.astype(float)), repeated)
    )

    def get_values(evaluation):
        # A decile's boundary falls between rows, and so cannot divide a weighted one.
        return {row["metric"]: row["value"] for row in evaluation.metrics if "decile" not in row["metric"]}

    assert get_values(actual) == pytest.approx(get_values(expected), rel=0.01)
    assert [row["reached"] for row in actual.gains] == pytest.approx([row["reached"] for row in expected.gains])
    top_observed = [
        max(row["y"] for row in variant.curves if row["curve"] in ("calibration", "cost_by_decile"))
        for variant in (actual, expected)
    ]
    assert top_observed[0] == pytest.approx(top_observed[1], rel=0.1)


def test_ablation_matches_weighted_roc_auc():
    rng = np.random.default_rng(0)
    rows = simulate_rows(rng, CLASS_TARGET, 1, 600, 1)
    model, weights = train_model(rows, CLASS_TARGET, ONE_FOLD), rng.uniform(1, 9, 600)
    without_first = sparse.csr_array(rows.inputs * (np.arange(rows.inputs.shape[1]) > 0))
    baseline, ablated = (
        roc_auc_score(rows.labels, model.predict_logits(matrix), sample_weight=weights)
        for matrix in (rows.matrix, without_first)
    )
    assert compute_auc_drops(model.predict_logits, rows.matrix, rows.labels, FEATURES, weights)[0] == pytest.approx(
        baseline - ablated, abs=2e-4
    )
