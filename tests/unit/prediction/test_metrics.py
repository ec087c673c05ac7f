"""The metrics, against scikit-learn, statsmodels and closed-form values."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn import metrics as reference

from claims_spark.common.arrays import Array
from claims_spark.prediction.metrics.bootstrap import compute_interval, run_bootstrap
from claims_spark.prediction.metrics.classification import (
    ClassificationMetrics,
    Ranking,
    compute_calibration_slope,
    compute_curves,
    fit_calibration,
)
from claims_spark.prediction.metrics.regression import RegressionMetrics, fit_amount_calibration

THRESHOLD = 0.5
THRESHOLDS = {"real": THRESHOLD, "balanced": THRESHOLD}
SEEDS = st.integers(0, 10**6)
DIGITS_WITHOUT_TIES = 12


class Patients(NamedTuple):
    risks: Array
    labels: Array
    weights: Array


def generate_patients(
    seed: int, size: int = 300, mean_logit: float = -1.0, digits: int = DIGITS_WITHOUT_TIES
) -> Patients:
    """Return patients whose labels are drawn from their risks. Rounding the risks to few `digits` makes ties."""
    rng = np.random.default_rng(seed)
    risks = np.round(expit(rng.normal(mean_logit, 1.5, size)), digits)
    labels = (rng.random(size) < risks).astype(float)
    weights = rng.integers(0, 4, size).astype(float)
    return Patients(risks, labels, weights)


@given(seed=SEEDS, digits=st.sampled_from([1, 2, 9]))
def test_classification_metrics_match_sklearn_with_ties_and_weights(seed: int, digits: int) -> None:
    risks, labels, weights = generate_patients(seed, digits=digits)
    cases_per_control = (weights @ labels) / (weights @ (1 - labels))
    balanced_weights = weights * np.where(labels, 1, cases_per_control)

    metrics = Ranking(risks, labels).compute_metrics(weights, THRESHOLDS)

    assert metrics["roc_auc"] == pytest.approx(reference.roc_auc_score(labels, risks, sample_weight=weights))
    for prefix, sample_weight in (("", weights), ("balanced_", balanced_weights)):
        precision, recall, f1, _ = reference.precision_recall_fscore_support(
            labels, risks >= THRESHOLD, average="binary", sample_weight=sample_weight
        )
        average_precision = reference.average_precision_score(labels, risks, sample_weight=sample_weight)
        assert metrics[f"{prefix}precision"] == pytest.approx(precision)
        assert metrics[f"{prefix}recall"] == pytest.approx(recall)
        assert metrics[f"{prefix}f1"] == pytest.approx(f1)
        assert metrics[f"{prefix}average_precision"] == pytest.approx(average_precision)


@given(seed=SEEDS)
def test_best_threshold_maximizes_f1(seed: int) -> None:
    risks, labels, _ = generate_patients(seed)
    precision, recall, _ = reference.precision_recall_curve(labels, risks)
    f1_at_each_threshold = 2 * precision * recall / np.maximum(precision + recall, 1e-12)

    threshold = Ranking(risks, labels).find_best_threshold(np.ones(len(labels)), balanced=False)

    assert reference.f1_score(labels, risks >= threshold) == pytest.approx(f1_at_each_threshold.max())


@given(seed=SEEDS)
def test_precision_top_10_equals_case_fraction_in_top_decile(seed: int) -> None:
    risks, labels, _ = generate_patients(seed, size=300)
    top_decile = np.argsort(-risks)[:30]

    # The number needed to screen is infinite when the top 1% holds no case.
    with np.errstate(divide="ignore"):
        metrics = Ranking(risks, labels).compute_metrics(np.ones(len(labels)), THRESHOLDS)

    assert metrics["precision_top_10"] == pytest.approx(labels[top_decile].mean())


def test_paper_precision_is_one_percent_at_real_prevalence() -> None:
    recall = 0.817
    balanced_precision = 0.739
    prevalence = 0.0044
    false_positive_rate = recall * (1 / balanced_precision - 1)
    # One weighted patient represents each cell of the confusion matrix.
    scores = np.array([1.0, 0.0, 1.0, 0.0])
    labels = np.array([1, 1, 0, 0])
    case_weights = prevalence * np.array([recall, 1 - recall])
    control_weights = (1 - prevalence) * np.array([false_positive_rate, 1 - false_positive_rate])

    metrics = Ranking(scores, labels).compute_metrics(np.concatenate([case_weights, control_weights]), THRESHOLDS)

    assert metrics["balanced_precision"] == pytest.approx(balanced_precision, abs=1e-4)
    assert metrics["precision"] == pytest.approx(0.0124, abs=1e-4)


def test_calibration_slope_matches_statsmodels() -> None:
    risks, labels, _ = generate_patients(seed=0, size=2000)
    # Each patient has three equal rows, and a weight of 2 is equivalent to a duplicated row.
    risks, labels, patients = (np.repeat(values, 3) for values in (risks, labels, np.arange(2000)))
    weights = 1 + (risks > 0.3) * (labels > 0)
    rows = np.repeat(np.arange(len(labels)), weights)
    clustering = {"cov_type": "cluster", "cov_kwds": {"groups": patients[rows], "use_correction": False}}
    regression = sm.Logit(labels[rows], sm.add_constant(logit(risks[rows]))).fit(disp=0, **clustering)
    lower, upper = regression.conf_int()[1]

    slope = compute_calibration_slope(risks, labels, weights, patients)

    assert slope == pytest.approx({"value": regression.params[1], "lower": lower, "upper": upper})


def test_calibration_corrects_class_weight_shift() -> None:
    risks, labels, _ = generate_patients(seed=0, size=50_000, mean_logit=-4)
    # Giving every case a weight of 50 multiplies the odds that a model learns by 50.
    shift = np.log(50)

    slope, intercept = fit_calibration(logit(risks) + shift, labels, np.ones(len(labels)))

    assert slope == pytest.approx(1, abs=0.08)
    assert intercept == pytest.approx(-shift, abs=0.08)


def test_calibration_of_separable_classes_uses_platt_targets() -> None:
    labels = np.repeat([1.0, 0.0], [8, 98])
    logits = np.where(labels, 30.0, -30.0)

    slope, intercept = fit_calibration(logits, labels, np.ones(len(labels)))

    assert expit(slope * 30 + intercept) == pytest.approx(9 / 10)
    assert expit(slope * -30 + intercept) == pytest.approx(1 / 100)


@pytest.mark.parametrize("true_logit_factor", [0, -1], ids=["constant", "reversed"])
def test_uninformative_model_is_calibrated_to_prevalence(true_logit_factor: int) -> None:
    risks, labels, _ = generate_patients(seed=0, size=2000)
    logits = true_logit_factor * logit(risks) + 2

    slope, intercept = fit_calibration(logits, labels, np.ones(len(labels)))

    assert slope > 0
    assert expit(slope * logits + intercept) == pytest.approx(labels.mean(), abs=0.005)


def test_bootstrap_intervals_are_paired_and_match_normal_width() -> None:
    risks, labels, _ = generate_patients(seed=0, size=2000, digits=2)
    squared_errors = (risks - labels) ** 2
    standard_error = squared_errors.std() / np.sqrt(len(labels))
    models = {
        "plain": ClassificationMetrics(risks, labels, THRESHOLDS),
        "squared": ClassificationMetrics(risks**2, labels, THRESHOLDS),
    }

    samples = run_bootstrap(models, np.arange(len(labels)), resample_count=400, seed=0)
    brier = compute_interval(samples["plain"]["brier"])

    assert brier["value"] == pytest.approx(reference.brier_score_loss(labels, risks))
    assert brier["lower"] is not None and brier["upper"] is not None
    assert brier["upper"] - brier["lower"] == pytest.approx(2 * norm.ppf(0.975) * standard_error, rel=0.15)
    # Squaring keeps the ranking, so the two models agree in every round only if they use the same resamples.
    assert samples["plain"]["roc_auc"] == pytest.approx(samples["squared"]["roc_auc"])


def test_roc_curve_matches_auc_with_at_least_ten_cases_per_step() -> None:
    risks, labels, _ = generate_patients(seed=0, size=5000)

    roc_points = [
        (x, y) for curve, x, y in compute_curves(risks, labels, np.ones(len(labels)), min_patients=11) if curve == "roc"
    ]

    false_positive_rates, recalls = np.transpose(roc_points)
    area = reference.auc(false_positive_rates, recalls)
    assert area == pytest.approx(reference.roc_auc_score(labels, risks), abs=0.005)
    cases_per_step = np.diff(recalls) * round(labels.sum(), -1)
    assert cases_per_step.min() > 9.99


def test_bootstrap_resamples_by_patient() -> None:
    risks, labels, _ = generate_patients(seed=0, size=500)

    def compute_range(date_count: int) -> float:
        metrics = ClassificationMetrics(np.repeat(risks, date_count), np.repeat(labels, date_count), THRESHOLDS)
        samples = run_bootstrap({"model": metrics}, np.repeat(np.arange(500), date_count), resample_count=50, seed=0)
        return float(np.ptp(samples["model"]["roc_auc"]))

    assert compute_range(date_count=4) == pytest.approx(compute_range(date_count=1))


def generate_costs(seed: int, size: int) -> tuple[Array, Array]:
    """Return each patient's true expected cost, and a cost that is often zero and sometimes very large."""
    rng = np.random.default_rng(seed)
    expected = rng.lognormal(7, 1, size)
    return expected, expected * rng.gamma(0.5, 4, size) * (rng.random(size) < 0.5)


@given(seed=SEEDS)
def test_regression_metrics_match_sklearn_and_pandas(seed: int) -> None:
    expected, costs = generate_costs(seed, 300)
    weights = np.random.default_rng(seed).integers(1, 4, 300).astype(float)
    weighted = pd.DataFrame({"expected": weights * expected, "actual": weights * costs})
    by_decile = weighted.groupby(pd.qcut(expected, 10, labels=False)).sum()

    metrics = RegressionMetrics(expected, costs).compute_metrics(weights)

    assert metrics["r2"] == pytest.approx(reference.r2_score(costs, expected, sample_weight=weights))
    error = reference.mean_absolute_error(costs, expected, sample_weight=weights)
    assert metrics["mean_absolute_error"] == pytest.approx(error)
    assert metrics["calibration_slope"] == pytest.approx(np.polyfit(expected, costs, 1, w=np.sqrt(weights))[0])
    ratios = [metrics[f"predicted_over_actual_decile_{decile}"] for decile in range(1, 11)]
    assert ratios == pytest.approx((by_decile.expected / by_decile.actual).tolist())


def test_amount_calibration_recovers_expected_amounts() -> None:
    expected, costs = generate_costs(seed=0, size=200_000)

    slope, intercept = fit_amount_calibration(np.log(expected) / 2 - 1, costs, np.ones(len(costs)))

    assert slope == pytest.approx(2, abs=0.06)
    assert intercept == pytest.approx(2, abs=0.2)
