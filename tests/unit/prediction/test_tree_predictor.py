"""The ablations of trees, against XGBoost's prediction of every ablated row."""

import numpy as np
import pytest
import xgboost
from scipy import sparse

from claims_spark.prediction.features.ablation import FeatureAblations
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.models.boosting import feature_pruning
from claims_spark.prediction.models.boosting.predictor import TreePredictor

FEATURES = FeatureEncoder.from_categories(tuple(f"icd9cm:{400 + n}" for n in range(40)))


@pytest.mark.parametrize("min_features_to_prune", [1, 1000])
def test_ablations_of_unused_features_are_exact_and_not_predicted(monkeypatch, min_features_to_prune):
    rng = np.random.default_rng(0)
    matrix = sparse.csr_array(rng.random((300, len(FEATURES.names))) < 0.3, dtype=np.float32)
    labels = matrix[:, [3, 17, 30]].sum(axis=1) > 1
    booster = xgboost.train({"max_depth": 3, "nthread": 1}, xgboost.DMatrix(matrix, labels), 3)
    ablations = FeatureAblations.from_matrix(matrix, FEATURES, len(FEATURES.categories))
    expected = booster.predict(xgboost.DMatrix(ablations.apply(matrix)), output_margin=True)
    row_counts = []
    inplace_predict = xgboost.Booster.inplace_predict

    def count_rows(self, rows, **options):
        row_counts.append(rows.shape[0])
        return inplace_predict(self, rows, **options)

    monkeypatch.setattr(xgboost.Booster, "inplace_predict", count_rows)
    monkeypatch.setattr(feature_pruning, "_MIN_FEATURES_TO_PRUNE", min_features_to_prune)

    actual = TreePredictor(booster)(matrix, ablations)

    np.testing.assert_array_equal(actual, expected)
    assert sum(row_counts) < len(expected) / 4
