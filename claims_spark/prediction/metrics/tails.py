"""Means of heavy-tailed amounts that no single patient can move far."""

from dataclasses import replace

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.prediction.datasets.shard_reader import TargetSample

#: A cap is a multiple of the highest amount that remains without the top patients. The training cap lowers the level
#: of the forecasts: under a Pareto tail of index 2, by a sixth of the top patients' total. The validation cap does not.
TRAINING_MULTIPLE, VALIDATION_MULTIPLE = 3.0, 1.5
_TOP_PATIENTS = 3
# The top patients are at most this fraction of those with any amount.
_MAX_TOP_FRACTION = 0.2


def _compute_relative_weights(sample: TargetSample) -> Array:
    """Return the weights over their median, so that a row's amount times its weight is what it adds to a total."""
    positive = sample.weights[sample.labels > 0]
    return np.asarray(sample.weights / np.median(positive) if len(positive) else sample.weights, np.float64)


def compute_outlier_cap(sample: TargetSample, multiple: float = VALIDATION_MULTIPLE) -> float:
    """Return the weighted amount above which a row of `sample` is an outlier. Applying it leaves it unchanged.

    One claim is in the horizon of several index dates, so each patient counts once, by their highest row.
    """
    amounts = sample.labels * _compute_relative_weights(sample)
    positive = np.flatnonzero(amounts > 0)
    descending = positive[np.argsort(-amounts[positive], kind="stable")]
    _, first_rows = np.unique(sample.patient_groups[descending], return_index=True)
    if not len(first_rows):
        return np.inf
    top_count = min(_TOP_PATIENTS, int(_MAX_TOP_FRACTION * len(first_rows)))
    return multiple * float(amounts[descending[np.sort(first_rows)[top_count]]])


def cap_outliers(sample: TargetSample, cap: float | None = None) -> TargetSample:
    """Return `sample` with no weighted amount above `cap`, which by default is its own validation cap."""
    with np.errstate(divide="ignore"):
        limits = (compute_outlier_cap(sample) if cap is None else cap) / _compute_relative_weights(sample)
    return replace(sample, labels=np.minimum(sample.labels, limits).astype(sample.labels.dtype))
