"""Calibration of logits to probabilities or expected amounts."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from claims_spark.common.arrays import Array
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.metrics.classification import fit_calibration
from claims_spark.prediction.metrics.regression import compute_tweedie_loss, fit_amount_calibration
from claims_spark.prediction.metrics.tails import TRAINING_MULTIPLE, cap_outliers, compute_outlier_cap

#: A slope and an intercept on the logits.
Calibration = tuple[float, float]


def fit_target_calibration(logits: Array, labels: Array, weights: Array, is_amount: bool) -> Calibration:
    return (fit_amount_calibration if is_amount else fit_calibration)(logits, labels, weights)


def _compute_capped_mean(sample: TargetSample, cap: float) -> float:
    return float(np.average(cap_outliers(sample, cap).labels.astype(np.float64), weights=sample.weights))


def _estimate_expected_mean(r2: float, validation: TargetSample, training: TargetSample) -> float:
    """Return the mean amount to expect of patients like those of `validation`, by credibility weighting.

    The validation mean differs from the training mean because its patients differ, which explains the fraction `r2`,
    and by chance, which forecasts must not repeat. The two are compared under one cap, so that it biases neither.
    """
    cap = compute_outlier_cap(validation)
    validation_mean, training_mean = (_compute_capped_mean(sample, cap) for sample in (validation, training))
    validation_fraction = validation.weights.sum() / (validation.weights.sum() + training.weights.sum())
    credibility = r2 + (1 - r2) * validation_fraction
    level = _compute_capped_mean(training, compute_outlier_cap(training, TRAINING_MULTIPLE))
    return float(level + credibility * (validation_mean - training_mean))


def estimate_amount_level(r2: float, validation: Sequence[TargetSample], training: Sequence[TargetSample]) -> float:
    """Return the weighted total amount of `validation`, shrunk toward the mean of `training`.

    Both have a sample for each fold. The validation patients alone are too few for the mean of a heavy-tailed amount.
    """
    return sum(
        float(held_out.weights.sum(dtype=np.float64)) * _estimate_expected_mean(max(r2, 0), held_out, training_sample)
        for held_out, training_sample in zip(validation, training, strict=True)
        if len(held_out.labels)
    )


def calibrate_logits(logits: Array, calibration: Calibration, is_amount: bool) -> Array:
    slope, intercept = calibration
    return np.asarray((np.exp if is_amount else expit)(slope * logits + intercept))


def compute_calibrated_loss(logits: Array, labels: Array, weights: Array, is_amount: bool) -> float:
    """Return the mean negative log likelihood of `logits` after calibration."""
    slope, intercept = fit_target_calibration(logits, labels, weights, is_amount)
    adjusted = slope * logits + intercept
    losses = compute_tweedie_loss(adjusted, labels) if is_amount else np.logaddexp(0, adjusted) - labels * adjusted
    return float(np.average(losses, weights=weights))
