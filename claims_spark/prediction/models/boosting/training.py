"""XGBoost training with early stopping."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import xgboost

from claims_spark.prediction.datasets.shard_reader import TargetSample

_MAX_TREES = 2000
_EARLY_STOPPING_TREES = 30
# To predict a row, XGBoost clears a buffer entry for every feature, however few trees are new. With hundreds of
# features, evaluating after every tree would be a large part of the cost of training it.
_FEATURES_PER_STRIDE = 256
_MAX_STRIDE = 10
_PROGRESS_INTERVAL_TREES = 10


class _StridedEarlyStopping(xgboost.callback.EarlyStopping):
    """Early stopping that evaluates the validation set every `_stride` trees, which grows with the feature count."""

    def __init__(self, validation: xgboost.DMatrix, report_progress: Callable[[float], None]) -> None:
        self._validation = validation
        self._report_progress = report_progress
        self._stride = min(_MAX_STRIDE, 1 + validation.num_col() // _FEATURES_PER_STRIDE)
        super().__init__(rounds=math.ceil(_EARLY_STOPPING_TREES / self._stride))

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        tree_count = epoch + 1
        if tree_count % _PROGRESS_INTERVAL_TREES == 0:
            self._report_progress(tree_count / _MAX_TREES)
        if tree_count % self._stride:
            return False
        # The result ends like "\tvalidation-logloss:0.25". As in XGBoost itself, the last metric decides.
        metric, value = model.eval(self._validation, "validation").split("\tvalidation-")[-1].split(":")
        return super().after_iteration(model, epoch, {"validation": {metric: [float(value)]}})


def build_matrix(sample: TargetSample, thread_count: int) -> xgboost.DMatrix:
    return xgboost.DMatrix(sample.matrix, sample.labels, weight=sample.weights, nthread=thread_count)


def train_booster(
    train: xgboost.DMatrix,
    validation: TargetSample,
    parameters: Mapping[str, Any],
    thread_count: int,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> xgboost.Booster:
    """Train a booster, in one process or as a worker of a collective. A `thread_count` of 0 means all cores.

    `report_progress` is called with the tree count as a fraction of the maximum.
    """
    stopping = _StridedEarlyStopping(build_matrix(validation, thread_count), report_progress)
    return xgboost.train({"nthread": thread_count, **parameters}, train, _MAX_TREES, callbacks=[stopping])
