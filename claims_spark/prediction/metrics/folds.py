"""Two corrections that pooled cross-validated predictions need. Neither reads an outcome.

Offsets: a fold that holds out many cases trains on few, and so predicts lower. Pooling the folds as they are ranks
cases below controls, which biases ROC-AUC downward, by much where a model is weak.

Dependence: patient i trains the model that tests patient j, and j the one that tests i, so a chance likeness of the
two counts twice. The bootstrap holds the models fixed and counts it once. The part of a metric's variance that is due
to what the models learned by chance is therefore too low by the fraction of such mutual pairs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.prediction.cohort.splits import Fold
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.features.ablation import Predictor

# Of each fold's validation rows, which are in random order, this many are enough for a mean and a correlation.
_MAX_ROWS_PER_FOLD = 500


@dataclass(frozen=True)
class FoldCorrections:
    """The corrections for pooling the predictions of a model's folds.

    `offsets` has each fold's mean logit less that of the whole model, on the same rows, and is empty without folds.
    `excess_variance` is the fraction by which the bootstrap understates the variance of a cross-validated metric.
    """

    offsets: tuple[float, ...] = ()
    excess_variance: float = 0.0

    def get_offset(self, fold: int) -> float:
        return self.offsets[fold] if self.offsets else 0.0


def _compute_mutual_fraction(folds: Sequence[Fold]) -> float:
    """Return the fraction of the (tested, training) pairs of patients that also occur with their roles swapped."""
    pairs = {(tested, training) for fold in folds for tested in fold.test for training in fold.train}
    return sum((training, tested) in pairs for tested, training in pairs) / len(pairs)


def _estimate_chance_fraction(folds: Sequence[Fold], logits: Sequence[Array]) -> float:
    """Return the fraction of the logits' variance that the folds learned by chance.

    `logits[k]` has a row for each fold, on the validation rows of fold k. Two folds that both held those rows out
    share what they learned by chance in proportion to their shared training buckets, and share all the rest.
    """
    disagreement = expected = 0.0
    for first, second in permutations(range(len(folds)), 2):
        if set(folds[first].validation).isdisjoint(folds[second].train) and logits[first].shape[1] > 1:
            pair = logits[first][[first, second]]
            # A constant fold learned nothing, which happens only where there is little but chance to learn.
            disagreement += 1 - np.corrcoef(pair)[0, 1] if np.ptp(pair, axis=1).all() else 1
            expected += len(set(folds[first].train) - set(folds[second].train)) / len(folds[first].train)
    return float(np.clip(disagreement / expected, 0, 1)) if expected else 0.0


def _estimate_corrections(folds: Sequence[Fold], logits: Sequence[Array]) -> FoldCorrections:
    means = np.hstack(logits).mean(axis=1)
    excess_variance = _compute_mutual_fraction(folds) * _estimate_chance_fraction(folds, logits)
    return FoldCorrections(tuple((means - means.mean()).tolist()), excess_variance)


def estimate_fold_corrections(
    folds: Sequence[Fold], predictors: Sequence[Predictor], validation: Sequence[TargetSample], interval_count: int
) -> list[FoldCorrections]:
    """Return each interval's corrections, from each fold's validation sample and predictor of the intervals' logits."""
    if len(folds) == 1:
        return [FoldCorrections()] * interval_count
    matrices = [sample.matrix[:_MAX_ROWS_PER_FOLD] for sample in validation]
    logits = [np.array([predict(rows) for predict in predictors]) for rows in matrices]
    return [_estimate_corrections(folds, [item[..., index] for item in logits]) for index in range(interval_count)]
