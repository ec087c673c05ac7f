"""The effect of removing a code on predictions. Only the patients who have the code are rescored."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.prediction.features.ablation import FeatureAblations, Predictor
from claims_spark.prediction.features.encoder import FeatureEncoder

_ENTRIES_PER_CHUNK = 2**21
# A smaller contribution is rounding error.
_MIN_CONTRIBUTION = 1e-4
# A contribution under this fraction of the patient's greatest is not listed.
_MIN_RELATIVE_CONTRIBUTION = 0.05


class _WeightedScores:
    """Scores in ascending order, and their weights. `cumulative_weights[n]` is the weight of the first n."""

    def __init__(self, scores: Array, weights: Array) -> None:
        order = np.argsort(scores)
        self.scores, self.weights = scores[order], weights[order].astype(np.float64)
        self.cumulative_weights = np.concatenate([[0], np.cumsum(self.weights)])


class _ScoresByClass:
    def __init__(self, scores: Array, is_case: Array, weights: Array) -> None:
        self.cases, self.controls = (_WeightedScores(scores[rows], weights[rows]) for rows in (is_case, ~is_case))


def _iter_row_ranges(matrix: sparse.csr_array) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of row ranges whose ablations are few enough to score at once."""
    # A model may copy a patient's row for each ablation, so memory grows with the square of the row's length.
    row_lengths = np.diff(matrix.indptr).astype(np.int64)
    chunk_indices = np.cumsum(row_lengths**2) // _ENTRIES_PER_CHUNK
    boundaries = np.flatnonzero(np.diff(chunk_indices)) + 1
    yield from pairwise([0, *boundaries.tolist(), matrix.shape[0]])


def score_ablations(
    predict: Predictor, matrix: sparse.csr_array, removed: sparse.csr_array, features: FeatureEncoder, reason_count: int
) -> tuple[Array, Array, Array]:
    """Subtract from `matrix` the entries in `removed`, for one row and one reason below `reason_count` at a time.

    Return the row, the reason and the logit of each ablation, ordered by row and reason.
    """
    rows, reasons, logits = [], [], []
    for start, stop in _iter_row_ranges(matrix):
        chunk = matrix[start:stop]
        ablations = FeatureAblations.from_matrix(removed[start:stop], features, reason_count)
        rows.append(ablations.row_indices + start)
        reasons.append(ablations.reason_indices)
        logits.append(predict(chunk, ablations) if len(ablations.row_indices) else np.zeros(0))
    return np.concatenate(rows), np.concatenate(reasons), np.concatenate(logits)


def _compute_u(left: _WeightedScores, right: _WeightedScores) -> float:
    """Return the Mann-Whitney U statistic: the weight of the pairs in which `left` is higher. A tie counts as half."""
    below = right.cumulative_weights[np.searchsorted(right.scores, left.scores, side="left")]
    below_or_tied = right.cumulative_weights[np.searchsorted(right.scores, left.scores, side="right")]
    return float(left.weights @ (below + below_or_tied)) / 2


def _count_lost_pairs(full: _ScoresByClass, old: _ScoresByClass, new: _ScoresByClass) -> float:
    """Return the decrease in the weight of concordant case-control pairs when some patients' scores change.

    `full` holds all the scores before the change. `old` and `new` hold those of the changed patients only.
    """

    def count_pairs_after_update(cases: _WeightedScores) -> float:
        return _compute_u(cases, full.controls) - _compute_u(cases, old.controls) + _compute_u(cases, new.controls)

    # The controls are changed first and the cases second, so that a pair in which both change is counted once.
    lost_by_controls = _compute_u(new.controls, full.cases) - _compute_u(old.controls, full.cases)
    lost_by_cases = count_pairs_after_update(old.cases) - count_pairs_after_update(new.cases)
    return lost_by_controls + lost_by_cases


def compute_auc_drops(
    predict: Predictor, matrix: sparse.csr_array, labels: Array, features: FeatureEncoder, weights: Array | None = None
) -> Array:
    """Return, for each category, how far ROC-AUC falls when it and its full-length codes are removed from every row."""
    logits = predict(matrix)
    is_case = labels > 0
    weights = np.ones(len(labels)) if weights is None else weights
    full = _ScoresByClass(logits, is_case, weights)
    # ROC-AUC is the fraction of these pairs in which the case scores higher.
    pairs = full.cases.weights.sum() * full.controls.weights.sum()

    category_count = len(features.categories)
    ablated_rows, reasons, ablated_logits = score_ablations(predict, matrix, matrix, features, category_count)
    by_category = np.argsort(reasons, kind="stable")
    boundaries = np.searchsorted(reasons[by_category], np.arange(category_count + 1))

    drops = np.zeros(category_count)
    for category, (start, stop) in enumerate(pairwise(boundaries)):
        entries = by_category[start:stop]
        rows = ablated_rows[entries]
        old = _ScoresByClass(logits[rows], is_case[rows], weights[rows])
        new = _ScoresByClass(ablated_logits[entries], is_case[rows], weights[rows])
        drops[category] = _count_lost_pairs(full, old, new) / pairs
    return drops


def select_top_contributions(contributions: sparse.csr_array, count: int) -> tuple[Array, Array]:
    """Return the rows and columns of up to `count` notable positive `contributions` of each row, greatest first."""
    entries = sparse.coo_array(contributions)
    is_positive = entries.data > _MIN_CONTRIBUTION
    rows, columns, data = (array[is_positive] for array in (entries.row, entries.col, entries.data))
    order = np.lexsort((columns, -data, rows))
    rows, columns, data = (array[order] for array in (rows, columns, data))
    row_starts = np.searchsorted(rows, rows)
    is_selected = (np.arange(len(rows)) - row_starts < count) & (data >= _MIN_RELATIVE_CONTRIBUTION * data[row_starts])
    return rows[is_selected].astype(np.int64), columns[is_selected].astype(np.int64)
