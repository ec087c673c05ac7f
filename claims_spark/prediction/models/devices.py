"""Scoring a saved model's network on `prediction.device`."""

from dataclasses import replace

from claims_spark.prediction.models.blend import NETWORK_ESTIMATOR, BlendEstimator
from claims_spark.prediction.models.fitted_model import FittedModel
from claims_spark.prediction.models.neural.estimator import DEVICE_KEY, SupervisedAutoencoderEstimator
from claims_spark.prediction.models.registry import get_estimator


def move_model(model: FittedModel, device: str) -> FittedModel:
    """Return `model` with settings that load its network, if it has one, on `device`. The result is not for saving."""
    estimator = get_estimator(model.metadata.model)
    settings = model.metadata.settings
    if isinstance(estimator, BlendEstimator):
        settings = settings | {NETWORK_ESTIMATOR.name: settings[NETWORK_ESTIMATOR.name] | {DEVICE_KEY: device}}
    elif isinstance(estimator, SupervisedAutoencoderEstimator):
        settings = settings | {DEVICE_KEY: device}
    return replace(model, metadata=replace(model.metadata, settings=settings))
