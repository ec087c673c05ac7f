"""The estimator interface. To add an estimator, subclass `Estimator` in a new module and list it in `registry`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.datasets.intervals import LabelLayout
from claims_spark.prediction.datasets.shard_reader import TargetDataset, TargetSample
from claims_spark.prediction.features.ablation import Predictor
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.metrics.tails import cap_outliers
from claims_spark.storage.path import StoragePath
from claims_spark.storage.tensors import NamedArrays

if TYPE_CHECKING:
    from claims_spark.engine.base import Engine

#: The maximum size of a sample in the driver's memory.
MAX_SAMPLE_ROWS = 2_000_000
Hyperparameters = Mapping[str, Any]
#: A function from feature rows to patient vectors.
Embedder = Callable[[sparse.csr_array], Array]


@dataclass(frozen=True)
class FitResult:
    """The model's weights (`arrays`), and a `summary` of its training that is stored in its metadata."""

    arrays: NamedArrays
    summary: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainingData:
    """One target's datasets. An estimator that does not stream the shards fits their weighted samples.

    The datasets and their samples have the labels of the longest horizon.
    """

    features: FeatureEncoder
    train: TargetDataset
    validation: TargetDataset
    is_amount: bool = False
    layout: LabelLayout = LabelLayout()  # noqa: RUF009
    #: The simulated joiners among the patients of `train` and `validation`, for calibration.
    joiners: TargetDataset | None = None

    @property
    def interval_columns(self) -> tuple[int, ...]:
        """The label column of each interval, for an estimator that fits a hazard in each."""
        return self.layout.get_interval_columns(self.train.target_index)

    def _sample_horizons(self, dataset: TargetDataset) -> TargetSample:
        return dataset.sample_labels(MAX_SAMPLE_ROWS, self.layout.get_horizon_columns(dataset.target_index))

    @cached_property
    def train_horizon_sample(self) -> TargetSample:
        """The training rows with a label for each horizon, which calibration reads."""
        return self._sample_horizons(self.train) if self.layout.horizon_count > 1 else self.train_sample

    @cached_property
    def validation_horizon_sample(self) -> TargetSample:
        return self._sample_horizons(self.validation) if self.layout.horizon_count > 1 else self.validation_sample

    @cached_property
    def joiner_horizon_sample(self) -> TargetSample:
        if self.joiners is None or not self.joiners.patient_count:
            return TargetSample.create_empty(len(self.features.names))
        return self._sample_horizons(self.joiners)

    @cached_property
    def train_sample(self) -> TargetSample:
        return self.train.sample_rows(MAX_SAMPLE_ROWS)

    @cached_property
    def validation_sample(self) -> TargetSample:
        """Outlying amounts are capped, so that no claim dominates early stopping, calibration or selection."""
        sample = self.validation.sample_rows(MAX_SAMPLE_ROWS)
        return cap_outliers(sample) if self.is_amount else sample


@dataclass(frozen=True)
class WorkerPool:
    """The engine and the number of workers for distributed training."""

    engine: "Engine"
    worker_count: int


@dataclass(frozen=True)
class TrainingRun:
    """The options of one fit, which is one of `fold_count` that are averaged.

    A long fit calls `report_progress` with the fraction completed. A concurrent fit uses `thread_count` threads.
    """

    seed: int
    worker_pool: WorkerPool | None = None
    checkpoint_directory: StoragePath | None = None
    report_progress: Callable[[float], None] = lambda fraction: None
    fold_count: int = 1
    thread_count: int | None = None
    device: str = "cpu"


class Estimator(ABC):
    """A learning algorithm. A model is saved as hyperparameters and arrays, so loading one executes no stored code."""

    name: str
    #: The display name in the report.
    description: str = ""
    #: Whether it represents current practice, which a model must beat to be recommended.
    is_baseline = False
    #: Whether it supports regression on an amount, whose logit is the log of the expected value.
    supports_amounts = False
    #: Whether several fits may run on concurrent threads, each within its `thread_count`.
    supports_concurrent_fits = False

    def get_params(self, prediction: PredictionConfig) -> dict[str, Any]:
        """Return the hyperparameters from `prediction` as JSON. A change to them invalidates the saved model."""
        return {}

    def get_missing_requirement(self, features: FeatureEncoder) -> str | None:
        """Return a description of the required input that `features` lacks, or None."""
        return None

    def validate_params(self, params: Hyperparameters, features: FeatureEncoder) -> None:  # noqa: B027
        """Raise `ConfigError` if `params` is invalid. This runs before any model is trained."""

    @abstractmethod
    def fit(self, data: TrainingData, params: Hyperparameters, run: TrainingRun) -> FitResult:
        """Fit on the training set. The validation set may be used for early stopping and tuning."""

    @abstractmethod
    def load_predictor(self, arrays: NamedArrays, features: FeatureEncoder, params: Hyperparameters) -> Predictor:
        """Return the function that computes uncalibrated logits from the `arrays` that `fit` returned.

        It returns one logit for each row, or a column of them for each of `TrainingData.interval_columns`.
        """

    def load_embedder(self, arrays: NamedArrays, features: FeatureEncoder, params: Hyperparameters) -> Embedder | None:
        """Return the function that computes patient vectors, or None if the estimator has none."""
        return None


class MultiTaskEstimator(Estimator):
    """An estimator that fits all targets jointly. Each target's model is saved and applied separately."""

    @abstractmethod
    def fit_targets(
        self, features: FeatureEncoder, targets: Sequence[TrainingData], params: Hyperparameters, run: TrainingRun
    ) -> list[FitResult]:
        """Return a result for each of `targets`, whose common shards have the columns of `features`."""

    def fit(self, data: TrainingData, params: Hyperparameters, run: TrainingRun) -> FitResult:
        return self.fit_targets(data.features, [data], params, run)[0]
