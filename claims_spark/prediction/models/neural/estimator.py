"""The two supervised autoencoder estimators. torch is imported lazily."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from claims_spark.config.network import NetworkConfig
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.features.ablation import Predictor
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.models import base
from claims_spark.prediction.models.base import Embedder, FitResult, Hyperparameters, TrainingData, TrainingRun
from claims_spark.prediction.models.neural.training_spec import HeadSpec, TrainingSpec
from claims_spark.storage.tensors import NamedArrays

if TYPE_CHECKING:
    from claims_spark.prediction.models.neural.network import PredictionNetwork

#: A key that the hyperparameters of a loaded model may have in memory, with the device to score on.
DEVICE_KEY = "device"


def _load_networks(arrays: NamedArrays, features: FeatureEncoder, params: Hyperparameters) -> list["PredictionNetwork"]:
    from claims_spark.prediction.models.neural.network import load_members

    settings = dict(params)
    device = settings.pop(DEVICE_KEY, "cpu")
    return load_members(arrays, len(features.names), NetworkConfig.model_validate(settings), device)


class SupervisedAutoencoderEstimator(base.MultiTaskEstimator):
    """An autoencoder and a head for each target, trained together."""

    name = "eesae"
    description = "Supervised autoencoder"
    supports_amounts = True
    supports_concurrent_fits = True
    end_to_end = True

    def get_params(self, prediction: PredictionConfig) -> dict[str, Any]:
        return prediction.network.model_dump()

    def fit_targets(
        self, features: FeatureEncoder, targets: Sequence[TrainingData], params: Hyperparameters, run: TrainingRun
    ) -> list[FitResult]:
        from claims_spark.prediction.models.neural.distributed import fit_network_on_workers
        from claims_spark.prediction.models.neural.ensemble import fit_network, limit_threads

        # The folds' networks are an ensemble already.
        member_count = math.ceil(params["ensemble"] / run.fold_count)
        is_forecast = bool(features.lookback_days)
        spec = TrainingSpec(
            train=targets[0].train.shards,
            validation=targets[0].validation.shards,
            feature_count=len(features.names),
            category_count=len(features.categories),
            heads=[
                HeadSpec(
                    data.train.target_index,
                    data.features.find_columns_in(features),
                    data.is_amount,
                    data.interval_columns,
                )
                for data in targets
            ],
            config=NetworkConfig.model_validate({**params, "ensemble": member_count}),
            end_to_end=self.end_to_end,
            is_forecast=is_forecast,
            seed=run.seed,
            checkpoint_directory=run.checkpoint_directory,
            # Identification has no input dropout, and standardizing its age bands lowers its precision.
            numeric_columns=np.flatnonzero(np.isnan(features.code_frequencies) & is_forecast),
        )
        if pool := run.worker_pool:
            return fit_network_on_workers(pool.engine, pool.worker_count, run.device, partial(fit_network, spec))
        with limit_threads(run.thread_count):
            return fit_network(spec, run.device, run.report_progress)

    def load_predictor(self, arrays: NamedArrays, features: FeatureEncoder, params: Hyperparameters) -> Predictor:
        from claims_spark.prediction.models.neural.network import build_predictor

        return build_predictor(_load_networks(arrays, features, params))

    def load_embedder(self, arrays: NamedArrays, features: FeatureEncoder, params: Hyperparameters) -> Embedder | None:
        """Return the first member's hidden layer. The members' units are not aligned, so they cannot be averaged."""
        return _load_networks(arrays, features, params)[0].compute_hidden_layer


class PretrainedAutoencoderEstimator(SupervisedAutoencoderEstimator):
    """An autoencoder that is trained first, and heads that are then trained on its frozen encoder."""

    name = "ae_mlp"
    description = "Autoencoder, then classifier"
    end_to_end = False

    def get_params(self, prediction: PredictionConfig) -> dict[str, Any]:
        return super().get_params(prediction) | {"ensemble": 1}
