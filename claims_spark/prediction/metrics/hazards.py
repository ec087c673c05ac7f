"""Calibration of several horizons, whose predictions never fall as the horizon grows.

Each interval has its own slope and intercept on a model's logit. They give a hazard, or the expected amount in the
interval, and a horizon accumulates its intervals. A model may have a logit for each interval, or one for all of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse
from scipy.special import expit, logsumexp

from claims_spark.common.arrays import Array
from claims_spark.prediction.datasets.intervals import compute_interval_labels
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.metrics.calibration import Calibration, calibrate_logits, fit_target_calibration
from claims_spark.prediction.metrics.tails import cap_outliers

_MAX_INTERCEPT_SHIFT = 50
# Shrinkage pseudocount: an interval's own slope has weight `case_count / (case_count + 100)`.
_SHRINKAGE_PSEUDOCOUNT = 100
# An interval with fewer cases or controls than this has no slope of its own.
_MIN_SLOPE_CASES = 5
# An interval without a case in the sample is expected to have this many.
_MIN_INTERVAL_CASES = 0.5
# An interval is expected to add at least this fraction to the cumulative amount, and the amount is at least this.
_MIN_INTERVAL_AMOUNT = 1e-3


@dataclass(frozen=True)
class LogitSample:
    """Rows with `logits` for each interval, and with `labels` and `weights` for each horizon.

    A label is NaN where the row is censored. The rows of one patient share a value in `patients`.
    `history_columns` has the inputs of `CoverageFamily`, or is empty if they are not needed.
    """

    logits: Array
    labels: Array
    weights: Array
    patients: Array
    history_columns: Array = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def from_target_sample(cls, logits: Array, sample: TargetSample, history_columns: Array) -> "LogitSample":
        labels, weights = (np.reshape(values, logits.shape).astype(float) for values in (sample.labels, sample.weights))
        return cls(logits, labels, weights, sample.patient_groups, history_columns.astype(float))

    @classmethod
    def concatenate(cls, samples: Sequence["LogitSample"]) -> "LogitSample":
        return cls(*(np.concatenate(fields) for fields in zip(*(vars(item).values() for item in samples), strict=True)))

    def add_history_terms(self, coefficients: Sequence[float]) -> "LogitSample":
        return replace(self, logits=self.logits + (self.history_columns @ np.array(coefficients))[:, None])

    def find_labeled_rows(self, horizon_index: int) -> Array:
        return np.flatnonzero(~np.isnan(self.labels[:, horizon_index]))

    def select_horizon(self, horizon_index: int) -> TargetSample:
        """Return the rows that have a label for one horizon, without features."""
        rows = self.find_labeled_rows(horizon_index)
        labels, weights = self.labels[rows, horizon_index], self.weights[rows, horizon_index]
        return TargetSample(sparse.csr_array((len(rows), 0)), labels, weights, self.patients[rows])

    def cap_outliers(self) -> "LogitSample":
        """Return the sample with the outlying amounts of each horizon capped."""
        labels = self.labels.copy()
        for index in range(labels.shape[1]):
            labels[self.find_labeled_rows(index), index] = cap_outliers(self.select_horizon(index)).labels
        return replace(self, labels=labels)

    def compute_totals(self) -> Array:
        """Return the weighted sum of the labels of each horizon."""
        return np.asarray(np.nansum(self.weights * self.labels, axis=0))


def predict_cumulative(logits: Array, calibrations: Sequence[Calibration], is_amount: bool) -> Array:
    """Return the probability or the expected amount of each horizon, from the `logits` of each interval."""
    predicted = np.zeros((len(logits), len(calibrations)))
    cumulative = np.zeros(len(logits))
    for index, calibration in enumerate(calibrations):
        in_interval = calibrate_logits(logits[:, index], calibration, is_amount)
        cumulative = cumulative + (in_interval if is_amount else (1 - cumulative) * in_interval)
        predicted[:, index] = cumulative
    return predicted


def compute_cumulative_logits(logits: Array, calibrations: Sequence[Calibration], is_amount: bool) -> Array:
    """Return the log odds, or the log of the amount, of the last column of `predict_cumulative`, without overflow."""
    slopes, intercepts = np.transpose(calibrations)
    calibrated = slopes * logits + intercepts
    if not is_amount:
        # odds = sum over k of odds[k] * product over j > k of (1 + odds[j])
        terms = np.logaddexp(0, calibrated)
        calibrated += terms.sum(axis=1, keepdims=True) - terms.cumsum(axis=1)
    return np.asarray(logsumexp(calibrated, axis=1))


def fit_interval_calibrations(sample: LogitSample, is_amount: bool) -> list[Calibration]:
    """Return each interval's calibration on `sample`. The slopes of intervals with few cases are pooled."""
    labels = compute_interval_labels(sample.labels, is_amount)
    if labels.shape[1] == 1:
        rows = sample.find_labeled_rows(0)
        return [fit_target_calibration(sample.logits[rows, 0], labels[rows, 0], sample.weights[rows, 0], is_amount)]
    slopes, case_counts = np.ones(labels.shape[1]), np.zeros(labels.shape[1])
    for index, column in enumerate(labels.T):
        rows = np.flatnonzero(~np.isnan(column))
        case_count = (column > 0).sum()
        if min(case_count, case_count if is_amount else len(rows) - case_count) >= _MIN_SLOPE_CASES:
            logits, weights = sample.logits[rows, index], sample.weights[rows, index]
            slopes[index], _ = fit_target_calibration(logits, column[rows], weights, is_amount)
            case_counts[index] = case_count
    if not case_counts.any():
        rows = sample.find_labeled_rows(-1)
        longest = sample.select_horizon(-1)
        slopes[:], _ = fit_target_calibration(sample.logits[rows, -1], longest.labels, longest.weights, is_amount)
    pooled_slope = np.average(slopes, weights=case_counts + 1e-9)
    slopes = pooled_slope + (slopes - pooled_slope) * case_counts / (case_counts + _SHRINKAGE_PSEUDOCOUNT)
    centered = [(slope, -slope * mean) for slope, mean in zip(slopes, sample.logits.mean(axis=0), strict=True)]
    return match_totals(centered, sample, sample.compute_totals(), is_amount)


def _solve_case_shift(logits: Array, weights: Array, case_total: float) -> float:
    """Return the shift of `logits` at which their weighted probabilities add up to `case_total`."""
    from scipy.optimize import brentq

    margin = min(_MIN_INTERVAL_CASES, weights.sum() / 2)
    case_total = np.clip(case_total, margin, weights.sum() - margin)

    def compute_excess(shift: float) -> float:
        return float(weights @ expit(logits + shift) - case_total)

    limit = _MAX_INTERCEPT_SHIFT + np.abs(logits).max()
    return float(brentq(compute_excess, -limit, limit))


def match_totals(
    calibrations: Sequence[Calibration], sample: LogitSample, totals: Array, is_amount: bool
) -> list[Calibration]:
    """Return `calibrations` with the intercepts at which each horizon's weighted predictions add up to `totals`."""
    matched: list[Calibration] = []
    for index, ((slope, intercept), total) in enumerate(zip(calibrations, totals, strict=True)):
        rows = sample.find_labeled_rows(index)
        logits, weights = sample.logits[rows], sample.weights[rows, index]
        previous = predict_cumulative(logits, matched, is_amount)[:, -1] if matched else np.zeros(len(rows))
        calibrated = slope * logits[:, index] + intercept
        remainder = total - weights @ previous
        if is_amount:
            remainder = max(remainder, _MIN_INTERVAL_AMOUNT * max(total, 1))
            shift = np.log(remainder) - logsumexp(calibrated, b=weights)
        else:
            shift = _solve_case_shift(calibrated, weights * (1 - previous), remainder)
        matched.append((float(slope), float(intercept + shift)))
    return matched
