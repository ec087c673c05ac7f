"""A weighted mean of the network's and the trees' logits. Their errors differ, so it beats both."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.features.ablation import FeatureAblations, Predictor
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.metrics.calibration import compute_calibrated_loss
from claims_spark.prediction.models import base
from claims_spark.prediction.models.base import Embedder, FitResult, Hyperparameters, TrainingData, TrainingRun
from claims_spark.prediction.models.boosting.estimator import XGBoostEstimator
from claims_spark.prediction.models.neural.estimator import SupervisedAutoencoderEstimator
from claims_spark.storage.tensors import NamedArrays, add_prefix, select_prefix

NETWORK_ESTIMATOR, TREE_ESTIMATOR = COMPONENTS = (SupervisedAutoencoderEstimator(), XGBoostEstimator())
_WEIGHT_GRID = np.linspace(0, 1, 6)
# Shrinkage pseudocount: the best grid weight counts `case_count / (case_count + 100)`, and 0.5 has the remainder.
_SHRINKAGE_PSEUDOCOUNT = 100


def _to_columns(logits: Array) -> Array:
    return logits if logits.ndim == 2 else logits[:, None]


def fit_network_weight(logits: Sequence[Array], labels: Array, weights: Array, is_amount: bool) -> float:
    """Return the network's weight, from each component's validation `logits`. With few cases it is near 0.5."""
    network, trees = (_to_columns(component).mean(axis=1) for component in logits)
    losses = [
        compute_calibrated_loss(weight * network + (1 - weight) * trees, labels, weights, is_amount)
        for weight in _WEIGHT_GRID
    ]
    case_count = int((labels > 0).sum())
    credibility = case_count / (case_count + _SHRINKAGE_PSEUDOCOUNT)
    return float(credibility * _WEIGHT_GRID[np.argmin(losses)] + (1 - credibility) / 2)


def build_blend(components: Sequence[NamedArrays], weight: float) -> FitResult:
    """Combine the arrays of the `COMPONENTS` into those of a blend."""
    network, trees = components
    arrays = add_prefix(NETWORK_ESTIMATOR.name, network) | add_prefix(TREE_ESTIMATOR.name, trees)
    return FitResult(arrays | {"share": np.array([weight])}, {"share_of_network": weight})


def combine_logits(arrays: NamedArrays, network: Array, trees: Array) -> Array:
    """Return the logits of the blend with `arrays`, from those of its components."""
    (weight,) = arrays["share"]
    # Transposed, the trees' one logit broadcasts over the network's intervals.
    return np.asarray(weight * network.T + (1 - weight) * trees.T).T


def combine_predictors(arrays: NamedArrays, network: Predictor, trees: Predictor) -> Predictor:
    """Return the predictor of the blend with `arrays`, from those of its components."""

    def predict(matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> Any:
        return combine_logits(arrays, network(matrix, ablations), trees(matrix, ablations))

    return predict


class BlendEstimator(base.Estimator):
    """A study bypasses `fit`: it trains the `COMPONENTS` once for all models, and calls `build_blend`."""

    name = "blend"
    description = "Network and trees together"
    supports_amounts = True

    def get_params(self, prediction: PredictionConfig) -> dict[str, Any]:
        return {component.name: component.get_params(prediction) for component in COMPONENTS}

    def fit(self, data: TrainingData, params: Hyperparameters, run: TrainingRun) -> FitResult:
        matrix, labels, weights = data.validation_sample
        arrays = [component.fit(data, params[component.name], run).arrays for component in COMPONENTS]
        logits = [
            component.load_predictor(component_arrays, data.features, params[component.name])(matrix)
            for component, component_arrays in zip(COMPONENTS, arrays, strict=True)
        ]
        return build_blend(arrays, fit_network_weight(logits, labels, weights, data.is_amount))

    def load_predictor(self, arrays: NamedArrays, features: FeatureEncoder, params: Hyperparameters) -> Predictor:
        network, trees = (
            component.load_predictor(select_prefix(component.name, arrays), features, params[component.name])
            for component in COMPONENTS
        )
        return combine_predictors(arrays, network, trees)

    def load_embedder(self, arrays: NamedArrays, features: FeatureEncoder, params: Hyperparameters) -> Embedder | None:
        name = NETWORK_ESTIMATOR.name
        return NETWORK_ESTIMATOR.load_embedder(select_prefix(name, arrays), features, params[name])
