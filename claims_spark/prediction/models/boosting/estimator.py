"""The XGBoost estimator. It always uses sparse matrices, because XGBoost treats an absent entry as missing, not 0."""

import re
import warnings
from typing import Any

import numpy as np

from claims_spark.config.prediction import PredictionConfig
from claims_spark.errors import ConfigError
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.features.ablation import Predictor
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.metrics.regression import TWEEDIE_POWER
from claims_spark.prediction.models.base import (
    MAX_SAMPLE_ROWS,
    Estimator,
    FitResult,
    Hyperparameters,
    TrainingData,
    TrainingRun,
)
from claims_spark.prediction.models.boosting.portability import make_portable
from claims_spark.storage.tensors import NamedArrays

# Counts and costs need few splits. Identification needs deep trees, which test many codes in sequence.
_FORECAST_PARAMS = {
    "max_depth": 4,
    "subsample": 0.8,
    "colsample_bytree": 0.3,
    "reg_lambda": 10,
    "min_child_weight": 2,
    "max_bin": 32,
}
_IDENTIFICATION_PARAMS = {
    "max_depth": 14,
    "learning_rate": 0.04,
    "subsample": 0.8,
    "colsample_bytree": 0.2,
    "reg_lambda": 10,
    "reg_alpha": 0.5,
    "min_child_weight": 0.3,
}
#: The learning rate of a forecast, unless the config sets one.
FORECAST_LEARNING_RATE = 0.06
# The mean over folds smooths as a low learning rate does, so each fold needs only half as many trees.
_FOLD_LEARNING_RATE = 2 * FORECAST_LEARNING_RATE
_CLASSIFICATION_PARAMS = {"objective": "binary:logistic"}
_REGRESSION_PARAMS = {"objective": "reg:tweedie", "tweedie_variance_power": TWEEDIE_POWER}
# A fold keeps at least this many training rows in all, and this many for each case.
_MIN_FOLD_ROWS = 5000
_MIN_ROWS_PER_CASE = 11


def sample_training_rows(data: TrainingData, run: TrainingRun) -> TargetSample:
    """Return the rows to grow trees on. Each fold of a forecast of a rare outcome draws its own weighted controls.

    The cases limit what trees can learn there, and the mean over the folds averages out the sampling noise.
    """
    if run.fold_count == 1 or data.is_amount or not data.features.lookback_days:
        return data.train_sample
    limit = max(_MIN_FOLD_ROWS, _MIN_ROWS_PER_CASE * data.train.case_count, data.train.patient_count // run.fold_count)
    return data.train.sample_rows(min(limit, MAX_SAMPLE_ROWS), run.seed)


class XGBoostEstimator(Estimator):
    name = "xgboost"
    description = "Boosted trees"
    supports_amounts = True
    supports_concurrent_fits = True

    def get_params(self, prediction: PredictionConfig) -> dict[str, Any]:
        return (_FORECAST_PARAMS if prediction.forecast else _IDENTIFICATION_PARAMS) | prediction.xgboost

    def validate_params(self, params: Hyperparameters, features: FeatureEncoder) -> None:
        """Train on one row with `params`, since XGBoost only warns about an unknown parameter."""
        import xgboost

        one_row = xgboost.DMatrix(np.ones((1, len(features.names))), [1])
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                # One row has no base rate to start from.
                xgboost.train({"base_score": 0.5, **_CLASSIFICATION_PARAMS, **params}, one_row, 1)
        except xgboost.core.XGBoostError as error:
            raise ConfigError(f"prediction.xgboost: {' '.join(str(error).split('Stack trace')[0].split())}") from None
        for warning in caught:
            if unused := re.search(r"\{(.*)\} are not used", str(warning.message)):
                raise ConfigError(f"prediction.xgboost: XGBoost has no setting {unused[1].strip()}")

    def fit(self, data: TrainingData, params: Hyperparameters, run: TrainingRun) -> FitResult:
        """Return the trees up to the best iteration, in XGBoost's Universal Binary JSON."""
        from claims_spark.prediction.models.boosting.distributed import fit_booster_on_workers
        from claims_spark.prediction.models.boosting.training import build_matrix, train_booster

        objective = _REGRESSION_PARAMS if data.is_amount else {}
        learning_rate = _FOLD_LEARNING_RATE if run.fold_count > 1 else FORECAST_LEARNING_RATE
        parameters = {**_CLASSIFICATION_PARAMS, "seed": run.seed, "learning_rate": learning_rate, **params, **objective}
        if pool := run.worker_pool:
            booster = fit_booster_on_workers(pool.engine, pool.worker_count, data, parameters)
        else:
            thread_count = run.thread_count or 0
            train = build_matrix(sample_training_rows(data, run), thread_count)
            booster = train_booster(train, data.validation_sample, parameters, thread_count, run.report_progress)
        best = booster[: booster.best_iteration + 1]
        summary = {"trees": best.num_boosted_rounds()} | ({"workers": pool.worker_count} if pool else {})
        return FitResult({"booster": np.frombuffer(best.save_raw("ubj"), np.uint8)}, summary)

    def load_predictor(self, arrays: NamedArrays, features: FeatureEncoder, params: Hyperparameters) -> Predictor:
        import xgboost

        from claims_spark.prediction.models.boosting.predictor import TreePredictor

        serialized = make_portable(arrays["booster"].tobytes())
        return TreePredictor(xgboost.Booster(model_file=bytearray(serialized)))
