"""Calibration of new members: a linear term on the columns of `CoverageFamily`, which is added to a model's logits.

Early stopping leaves a model underfitted to a small group, so it predicts too little for short histories even after
training on them. The term is zero for a whole look-back.
"""

from collections.abc import Sequence

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.prediction.metrics import hazards
from claims_spark.prediction.metrics.hazards import LogitSample

# The precision of each coefficient's normal prior, in units of cases.
_PRIOR_PRECISION = 8
_NEWTON_ITERATIONS = 6
_DERIVATIVE_STEP = 1e-3
_MAX_NEWTON_STEP = 1


def fit_history_coefficients(
    validation: Sequence[LogitSample], training: Sequence[LogitSample], is_amount: bool
) -> tuple[float, ...]:
    """Return a coefficient for each of the samples' `history_columns`.

    With them, the longest horizon's ratio of predicted to observed is the same for short histories as for whole ones,
    apart from shrinkage toward zero. Each patient counts once, however many folds and index dates repeat them.
    """
    if not validation[0].history_columns.shape[1]:
        return ()
    held_out, sample = (LogitSample.concatenate(items) for items in (validation, [*validation, *training]))
    if is_amount:
        held_out = held_out.cap_outliers()
        sample = sample.cap_outliers()
    calibrations = hazards.fit_interval_calibrations(held_out, is_amount)
    rows = sample.find_labeled_rows(-1)
    _, labels, weights = longest = sample.select_horizon(-1)
    logits, columns = sample.logits[rows], sample.history_columns[rows]
    is_short = columns.any(axis=1)
    observed_total = weights[~is_short] @ labels[~is_short]
    coefficients = np.zeros(columns.shape[1])
    if not observed_total:
        return tuple(coefficients.tolist())

    def predict_longest(shifted_logits: Array) -> Array:
        return hazards.predict_cumulative(shifted_logits, calibrations, is_amount)[:, -1]

    expected = labels[is_short] * (weights[~is_short] @ predict_longest(logits[~is_short])) / observed_total
    dispersion = (weights @ labels**2) / (weights @ labels)
    repeats = len(rows) / len(np.unique(longest.patient_groups))
    logits, columns = logits[is_short], columns[is_short]
    weighted_columns = columns.T * weights[is_short] / (dispersion * repeats)
    prior = _PRIOR_PRECISION * np.eye(len(coefficients))
    for _ in range(_NEWTON_ITERATIONS):
        shifted = logits + (columns @ coefficients)[:, None]
        predicted = predict_longest(shifted)
        derivative = (predict_longest(shifted + _DERIVATIVE_STEP) - predicted) / _DERIVATIVE_STEP
        gradient = weighted_columns @ (expected - predicted) - prior @ coefficients
        step = np.linalg.solve(weighted_columns * derivative @ columns + prior, gradient)
        coefficients += step.clip(-_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
    return tuple(coefficients.tolist())
