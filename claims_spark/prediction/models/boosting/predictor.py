"""The logits of a booster. An ablation that changes no feature on which the trees split is not predicted."""

from functools import cached_property

import numpy as np
import xgboost
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.prediction.features.ablation import FeatureAblations
from claims_spark.prediction.models.boosting.feature_pruning import prune_features


class TreePredictor:
    """A `Predictor` of the margins of `booster`."""

    def __init__(self, booster: xgboost.Booster) -> None:
        self._booster, self._columns = prune_features(booster)

    @cached_property
    def _is_used(self) -> Array:
        """A mask of the pruned booster's features, which XGBoost names f0, f1 and so on."""
        mask = np.zeros(self._booster.num_features(), np.bool_)
        mask[[int(name[1:]) for name in self._booster.get_score()]] = True
        return mask

    def _select_columns(self, matrix: sparse.csr_array) -> sparse.csr_array:
        return matrix if self._columns is None else matrix[:, self._columns]

    def _predict_rows(self, rows: sparse.csr_array) -> Array:
        return np.asarray(self._booster.inplace_predict(sparse.csr_matrix(rows), predict_type="margin"))

    def __call__(self, matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> Array:
        rows = self._select_columns(matrix)
        if ablations is None:
            return self._predict_rows(rows)
        removed = self._select_columns(ablations.removed_entries)
        is_changed = abs(removed) @ self._is_used > 0
        # The ablations of one row that change nothing share a key, and so a prediction.
        keys = np.where(is_changed, matrix.shape[0] + np.arange(len(is_changed)), ablations.row_indices)
        _, distinct, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return self._predict_rows(rows[ablations.row_indices[distinct]] - removed[distinct])[inverse]
