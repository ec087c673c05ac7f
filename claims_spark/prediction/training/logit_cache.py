"""The logits of one target's models on its samples, which calibration, the blend and the cost basis all need."""

from collections.abc import Sequence
from dataclasses import replace

from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.prediction.features.ablation import FeatureAblations, Predictor
from claims_spark.prediction.models import blend
from claims_spark.prediction.models.fitted_model import FittedModel


def _cache_by_matrix(predict: Predictor) -> Predictor:
    # An entry holds its matrix, so that no other can get the same id.
    entries: dict[int, tuple[sparse.csr_array, Array]] = {}

    def predict_once(matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> Array:
        if ablations is not None:
            return predict(matrix, ablations)
        if id(matrix) not in entries:
            entries[id(matrix)] = matrix, predict(matrix)
        return entries[id(matrix)][1]

    return predict_once


class LogitCache:
    """Predicts each sample once for each fold of each estimator. A blend combines the logits of its components."""

    def __init__(self) -> None:
        self._predictors: dict[str, Sequence[Predictor]] = {}

    def _build_predictors(self, model: FittedModel) -> list[Predictor]:
        if model.metadata.model != blend.BlendEstimator.name:
            return [_cache_by_matrix(predict) for predict in model.estimator_predictors]
        network, trees = (self._predictors[component.name] for component in blend.COMPONENTS)
        return [blend.combine_predictors(*fold) for fold in zip(model.fold_arrays, network, trees, strict=True)]

    def attach_to(self, model: FittedModel) -> FittedModel:
        """Return `model` with predictors that use this cache. A blend's components must have been attached first."""
        name = model.metadata.model
        if name not in self._predictors:
            self._predictors[name] = self._build_predictors(model)
        return replace(model, loaded_predictors=self._predictors[name])
