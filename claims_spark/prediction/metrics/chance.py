"""Whether a model ranks its validation patients better than chance."""

import math

import numpy as np

from claims_spark.common.arrays import Array

# The best of several useless models is this many standard errors above chance only a few times in a hundred.
_MIN_Z_SCORE = 2.5
# Early stopping on a fold's validation set raises its z-score by this much, even on pure noise.
_EARLY_STOPPING_Z_BIAS = 0.6


def _compute_centered_ranks(values: Array, weights: Array) -> Array:
    """Return the weighted midrank of each value, from -0.5 to 0.5."""
    _, level = np.unique(values, return_inverse=True)
    fractions = np.bincount(level, weights) / weights.sum()
    return np.asarray((fractions.cumsum() - fractions / 2 - 0.5)[level])


def compute_rank_z_score(scores: Array, labels: Array, weights: Array, patients: Array) -> float:
    """Return the rank covariance of `scores` and `labels`, in standard errors under their independence.

    For a class this tests ROC-AUC against 0.5, and for an amount it is Spearman's test. The variance for independent
    rows is multiplied by the design effect of `patients`, in which the rows of one patient share a value.
    """
    if np.ptp(scores) == 0 or np.ptp(labels) == 0:
        return 0.0
    score_ranks = _compute_centered_ranks(scores, weights)
    label_terms = weights * _compute_centered_ranks(labels, weights)
    terms = score_ranks * label_terms
    if not terms.any():
        return 0.0
    by_patient = np.bincount(np.unique(patients, return_inverse=True)[1], terms)
    design_effect = max(1.0, (by_patient @ by_patient) / (terms @ terms))
    variance = np.average(score_ranks**2, weights=weights) * (label_terms @ label_terms) * design_effect
    return float(terms.sum() / math.sqrt(variance))


def is_better_than_chance(scores: Array, labels: Array, weights: Array, patients: Array, fold_count: int) -> bool:
    """Return True if `scores` rank `labels` too well for chance, on the validation rows of `fold_count` folds.

    The folds' gains from early stopping add up, while their noise grows only as a square root.
    """
    threshold = _MIN_Z_SCORE + _EARLY_STOPPING_Z_BIAS * math.sqrt(fold_count)
    return compute_rank_z_score(scores, labels, weights, patients) > threshold
