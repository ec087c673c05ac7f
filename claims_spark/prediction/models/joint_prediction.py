"""The predictions of several models of one target, in which a blend reuses the logits of its components."""

from collections.abc import Sequence
from functools import cache

from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.prediction.models import blend
from claims_spark.prediction.models.fitted_model import FittedModel


def predict_models(
    models: Sequence[FittedModel], matrix: sparse.csr_array, folds: Array | None = None, index_days: Array | None = None
) -> dict[str, Array]:
    """Return `predict_horizons` of each of `models`, by estimator name. They must come from one training run."""
    matrix = models[0].deflate_inputs(matrix, index_days)
    by_name = {model.metadata.model: model for model in models}
    terms = {name: model.compute_history_terms(matrix) for name, model in by_name.items()}
    component_names = [component.name for component in blend.COMPONENTS]

    @cache
    def predict_logits(name: str) -> Array:
        """Return the interval logits without the history terms, which are fitted to each model separately."""
        if name != blend.BlendEstimator.name or not by_name.keys() >= set(component_names):
            return by_name[name].predict_interval_logits(matrix, folds) - terms[name]
        network, trees = map(predict_logits, component_names)
        return blend.combine_logits(by_name[name].fold_arrays[0], network, trees)

    return {
        name: model.accumulate_intervals(predict_logits(name) + terms[name], index_days)
        for name, model in by_name.items()
    }
