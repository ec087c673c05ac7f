"""Discrimination and calibration metrics for binary targets.

Rows carry weights for censoring, resampling and balancing. If the weights have a column for each resample, so does
every metric. A `balanced` metric weights the controls to equal the cases, which corresponds to the mean over the
paper's 50/50 subsamples. A `real` metric keeps the true prevalence.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtri

from claims_spark.common.arrays import Array

# Precision is reported among these percentages of the patients, taken from the highest score down.
TOP_PERCENTS = (1, 5, 10)
# The upper end of a 95% interval.
_UPPER_QUANTILE = 0.975

_GRADIENT_TOLERANCE = 1e-12
_MIN_CALIBRATION_SLOPE = 1e-3
# Probabilities are kept this far from 0 and 1, whose logits are infinite.
_PROBABILITY_MARGIN = 1e-12

_CALIBRATION_BINS = 10
# As the `decimals` of np.round, this rounds to a multiple of ten.
_NEAREST_TEN = -1


def _import_kernels() -> ModuleType:
    """Import Numba on first use, because loading a model and scoring do not need it."""
    from claims_spark.prediction.metrics import kernels

    return kernels


@dataclass(frozen=True)
class CumulativeCounts:
    """The weight of the cases and of the controls above each threshold, from no patients to all."""

    cases: Array
    controls: Array

    def balance_classes(self) -> "CumulativeCounts":
        """Return the counts with the controls weighted to equal the cases."""
        return CumulativeCounts(self.cases, self.controls * (self.cases[-1] / self.controls[-1]))

    def _apply_kernel(self, kernel: Callable[..., Array], *arguments: float) -> Any:
        """Return the result of `kernel` for each resample, or a scalar if the counts are one-dimensional."""
        cases, controls = (counts.reshape(len(counts), -1) for counts in (self.cases, self.controls))
        result = kernel(cases, controls, *arguments)
        return result if self.cases.ndim > 1 else result[0]

    def compute_roc_auc(self) -> Any:
        return self._apply_kernel(_import_kernels().compute_roc_auc)

    def compute_average_precision(self) -> Any:
        return self._apply_kernel(_import_kernels().compute_average_precision)

    def compute_precision(self, index: int) -> Any:
        return self.cases[index] / (self.cases[index] + self.controls[index])

    def compute_recall(self, index: int) -> Any:
        return self.cases[index] / self.cases[-1]

    def compute_f1(self, indices: int | Array) -> Any:
        flagged = self.cases[indices] + self.controls[indices]
        return 2 * self.cases[indices] / (flagged + self.cases[-1])

    def compute_top_precision(self, percent: int) -> Any:
        return self._apply_kernel(_import_kernels().compute_top_precision, percent / 100)


def _find_curve_corners(sorted_scores: Array, is_case: Array) -> Array:
    """Return the boundaries at which the ROC curve can turn, each as the number of patients above it.

    No boundary separates equal scores. The first is above every patient, and the last is below them all.
    """
    score_changes = np.flatnonzero(np.diff(sorted_scores)) + 1
    tie_ends = np.append(score_changes, len(sorted_scores))
    cases_so_far = np.cumsum(is_case)[tie_ends - 1]
    has_case = np.diff(cases_so_far, prepend=0) > 0
    # A run of controls is one straight step. Merging it changes no area, and makes rare targets cheap.
    precedes_case_or_end = np.append(has_case[1:], True)
    return np.concatenate([[0], tie_ends[has_case | precedes_case_or_end]])


def compute_needed_to_screen(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Return the number needed to screen for each precision among the top patients in `metrics`."""
    percents = [percent for percent in TOP_PERCENTS if f"precision_top_{percent}" in metrics]
    return {f"needed_to_screen_top_{percent}": 1 / metrics[f"precision_top_{percent}"] for percent in percents}


class Ranking:
    """Patients in descending order of score. No threshold separates tied scores.

    scikit-learn sorts again for every metric of every resample. This sorts once for any number of weightings;
    `bootstrap` in benchmarks/prediction_kernels.py compares the two. All `weights` are in the original order.
    """

    def __init__(self, scores: Array, labels: Array) -> None:
        self.order = np.argsort(-scores, kind="stable")
        self.scores = scores[self.order]
        self._is_case = labels[self.order] > 0
        self._corners = _find_curve_corners(self.scores, self._is_case)

    def count_cumulative(self, weights: Array, boundaries: Array) -> CumulativeCounts:
        """Return the weights among the top n patients, for each n in `boundaries`, which ascend from 0 to all."""
        columns = np.ascontiguousarray(weights.reshape(len(weights), -1), np.float64)
        counts = _import_kernels().accumulate_weights(columns, self.order, self._is_case, boundaries)
        return CumulativeCounts(*(item.reshape(len(boundaries), *weights.shape[1:]) for item in counts))

    def compute_areas(self, weights: Array) -> tuple[Any, Any]:
        """Return ROC-AUC and average precision."""
        curve = self.count_cumulative(weights, self._corners)
        return curve.compute_roc_auc(), curve.compute_average_precision()

    def find_best_threshold(self, weights: Array, balanced: bool) -> float:
        """Return the threshold that maximizes F1. The highest threshold wins a tie."""
        counts = self.count_cumulative(weights, self._corners)
        if balanced:
            counts = counts.balance_classes()
        # The first corner has no positive predictions, so it has no threshold.
        best_corner = 1 + np.argmax(counts.compute_f1(np.arange(1, len(self._corners))))
        return float(self.scores[self._corners[best_corner] - 1])

    def compute_metrics(self, weights: Array, thresholds: Mapping[str, float]) -> dict[str, Any]:
        """Return the discrimination metrics by name. `thresholds` has the keys `real` and `balanced`."""
        flagged = {name: np.count_nonzero(self.scores >= threshold) for name, threshold in thresholds.items()}
        # A boundary that is already a corner adds an empty step, which changes no metric.
        boundaries = np.sort(np.append(self._corners, list(flagged.values())), kind="stable")
        counts = self.count_cumulative(weights, boundaries)
        metrics = {"roc_auc": counts.compute_roc_auc()}
        for name, prefix, weighted in (("real", "", counts), ("balanced", "balanced_", counts.balance_classes())):
            index = int(np.searchsorted(boundaries, flagged[name]))
            metrics[f"{prefix}average_precision"] = weighted.compute_average_precision()
            metrics[f"{prefix}precision"] = weighted.compute_precision(index)
            metrics[f"{prefix}recall"] = weighted.compute_recall(index)
            metrics[f"{prefix}f1"] = weighted.compute_f1(index)
        metrics |= {f"precision_top_{percent}": counts.compute_top_precision(percent) for percent in TOP_PERCENTS}
        return metrics | compute_needed_to_screen(metrics)


def _fit_logistic(logits: Array, outcomes: Array, weights: Array) -> tuple[float, float]:
    """Return the slope and intercept of the weighted logistic regression of `outcomes`, in [0, 1], on `logits`.

    The slope is 0 for constant `logits`. scikit-learn's Newton solver fails to converge on nearly separable data.
    """
    from scipy.optimize import minimize

    # The loss is a mean, so that one tolerance suits a cohort of any size.
    weights = weights.astype(np.float64) / weights.sum(dtype=np.float64)
    base_log_odds = float(logit(weights @ outcomes))
    if np.ptp(logits) == 0:
        return 0.0, base_log_odds

    # The trust region limits the step length, so a standardized predictor needs far fewer steps.
    logits = logits.astype(np.float64)
    mean, scale = float(logits.mean()), float(logits.std())
    design = np.column_stack([(logits - mean) / scale, np.ones(len(logits))])

    def compute_loss(coefficients: Array) -> tuple[float, Array]:
        """Return the loss and its gradient."""
        log_odds = design @ coefficients
        cross_entropies = np.logaddexp(0, log_odds) - outcomes * log_odds
        return weights @ cross_entropies, (weights * (expit(log_odds) - outcomes)) @ design

    def compute_hessian(coefficients: Array) -> Array:
        fitted = expit(design @ coefficients)
        return (design.T * (weights * (fitted * (1 - fitted)))) @ design

    initial = np.array([0, base_log_odds])
    fit = minimize(compute_loss, initial, method="trust-exact", jac=True, hess=compute_hessian, tol=_GRADIENT_TOLERANCE)
    standardized_slope, log_odds_at_mean = fit.x.tolist()
    slope = standardized_slope / scale
    return slope, log_odds_at_mean - slope * mean


def _compute_slope_variance(fitted: Array, logits: Array, labels: Array, weights: Array, patients: Array) -> float:
    """Return the sandwich variance of the slope, clustered by `patients`, from the `fitted` probabilities."""
    curvatures = weights * fitted * (1 - fitted)
    centered = logits - np.average(logits, weights=curvatures)
    influences = np.bincount(np.unique(patients, return_inverse=True)[1], weights * (labels - fitted) * centered)
    return float(influences @ influences / (curvatures @ centered**2) ** 2)


def fit_calibration(logits: Array, labels: Array, weights: Array) -> tuple[float, float]:
    """Return the slope and the intercept that calibrate the logits, by Platt's method. The slope is always positive."""
    cases, controls = weights @ labels, weights @ (1 - labels)
    # Platt's smoothed labels keep the line finite when the logits separate the classes.
    smoothed_labels = np.where(labels > 0, (cases + 1) / (cases + 2), 1 / (controls + 2))
    slope, intercept = _fit_logistic(logits, smoothed_labels, weights)
    if slope >= _MIN_CALIBRATION_SLOPE:
        return slope, intercept

    # Calibration must never reverse the ranking, so a useless model gets a nearly flat line through the prevalence.
    intercept = logit(cases / (cases + controls)) - _MIN_CALIBRATION_SLOPE * np.average(logits, weights=weights)
    return _MIN_CALIBRATION_SLOPE, float(intercept)


def compute_calibration_slope(
    probabilities: Array, labels: Array, weights: Array, patients: Array, excess_variance: float = 0.0
) -> dict[str, float | None]:
    """Return the calibration slope as `value`, with its 95% interval, clustered by `patients`, as `lower` and `upper`.

    The variance is raised by the fraction `excess_variance`.
    All three are None if the scores of cases and controls do not overlap, or are all equal, since no slope is best.
    """
    logits = logit(probabilities.clip(_PROBABILITY_MARGIN, 1 - _PROBABILITY_MARGIN))
    cases, controls = logits[labels > 0], logits[labels == 0]
    if cases.min() >= controls.max() or cases.max() <= controls.min():
        return dict.fromkeys(("value", "lower", "upper"))
    slope, intercept = _fit_logistic(logits, labels, weights)
    variance = _compute_slope_variance(expit(slope * logits + intercept), logits, labels, weights, patients)
    margin = float(ndtri(_UPPER_QUANTILE)) * (variance * (1 + excess_variance)) ** 0.5
    return {"value": slope, "lower": slope - margin, "upper": slope + margin}


class ClassificationMetrics:
    """One model's metrics under any row weights. `thresholds` has the keys `real` and `balanced`."""

    def __init__(self, probabilities: Array, labels: Array, thresholds: Mapping[str, float]) -> None:
        self._thresholds = thresholds
        self._ranking = Ranking(probabilities, labels)
        self._terms = np.stack([np.ones(len(labels)), (probabilities - labels) ** 2, labels, probabilities])

    def compute_metrics(self, weights: Array) -> dict[str, Any]:
        total, squared_error, observed, expected = self._terms @ weights
        metrics = self._ranking.compute_metrics(weights, self._thresholds)
        return metrics | {"brier": squared_error / total, "observed_over_expected": observed / expected}


def _compute_bin_edges(counts: CumulativeCounts, max_bins: int, min_patients: int) -> list[int]:
    """Return bin edges from 0 to all patients, with at least `min_patients` cases and as many controls in each bin."""
    cases, controls = counts.cases, counts.controls
    patients = len(cases) - 1
    cases_per_bin = max(min_patients, cases[-1] / max_bins)

    edges = [0]
    while True:
        enough_cases = np.searchsorted(cases, cases[edges[-1]] + cases_per_bin)
        enough_controls = np.searchsorted(controls, controls[edges[-1]] + min_patients)
        edge = int(max(enough_cases, enough_controls))
        if edge >= patients or min(cases[-1] - cases[edge], controls[-1] - controls[edge]) < min_patients:
            return [*edges, patients]
        edges.append(edge)


def compute_curves(
    probabilities: Array, labels: Array, weights: Array, min_patients: int, max_points: int = 100
) -> Iterator[tuple[str, float, float]]:
    """Yield the name, x and y of each point of the `roc`, `precision_recall` and `calibration` curves.

    Consecutive points differ by at least `min_patients` cases and as many controls, and counts are rounded to ten, so
    that no small group can be read off a curve. With fewer cases or controls than that, there are no points. The first
    two curves have at most `max_points` steps.
    """
    ranking = Ranking(probabilities, labels)
    exact = ranking.count_cumulative(np.ones(len(labels)), np.arange(len(labels) + 1))
    if min(exact.cases[-1], exact.controls[-1]) < min_patients:
        return
    # With no weight below 1, a bin of `min_patients` rows cannot be rounded to nothing.
    weights = weights / weights.min()
    weighted = ranking.count_cumulative(weights, np.arange(len(labels) + 1))
    rounded = CumulativeCounts(np.round(weighted.cases, _NEAREST_TEN), np.round(weighted.controls, _NEAREST_TEN))
    sorted_weights = weights[ranking.order]

    for edge in _compute_bin_edges(exact, max_points, min_patients):
        yield "roc", rounded.controls[edge] / rounded.controls[-1], rounded.compute_recall(edge)
        # Precision is undefined while nobody is flagged.
        if edge > 0:
            yield "precision_recall", rounded.compute_recall(edge), rounded.compute_precision(edge)

    for start, stop in pairwise(_compute_bin_edges(exact, _CALIBRATION_BINS, min_patients)):
        predicted_risk = np.average(ranking.scores[start:stop], weights=sorted_weights[start:stop])
        cases = rounded.cases[stop] - rounded.cases[start]
        controls = rounded.controls[stop] - rounded.controls[start]
        yield "calibration", predicted_risk, cases / (cases + controls)
