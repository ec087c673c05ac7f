"""A fitted model: its weights, preprocessing and calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial
from itertools import starmap
from typing import Any

import numpy as np
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.config.forecast import ForecastConfig
from claims_spark.config.population import PopulationConfig
from claims_spark.config.targets import CaseRule, Target
from claims_spark.errors import ConfigError
from claims_spark.prediction.cohort.splits import Splits
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.features.ablation import FeatureAblations, Predictor
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families.coverage import CoverageFamily
from claims_spark.prediction.metrics import hazards
from claims_spark.prediction.metrics.calibration import Calibration, calibrate_logits
from claims_spark.prediction.metrics.cost_basis import CostBasis
from claims_spark.prediction.metrics.folds import FoldCorrections, estimate_fold_corrections
from claims_spark.prediction.metrics.hazards import LogitSample
from claims_spark.prediction.metrics.short_histories import fit_history_coefficients
from claims_spark.prediction.models.horizon_fit import HorizonFit, ValidationScores, fit_horizons
from claims_spark.prediction.models.registry import get_estimator
from claims_spark.prediction.monitoring.feed_profile import FeedProfile
from claims_spark.storage.tensors import NamedArrays, merge_components, select_prefix

__all__ = ["FittedModel", "ModelMetadata", "ValidationScores"]

_IDENTITY_CALIBRATION = (1.0, 0.0)


@dataclass(frozen=True)
class ModelMetadata:
    """Everything about a model but its weights. `schema` defines how it is stored.

    Attributes:
        model: The estimator's name.
        splits: The data splits. With several folds, the logit is the mean over the folds' models.
        known_code_fraction: The fraction of the training patients' codes that are in the vocabulary.
        training_ids_name: The name of the list of training patients in the study's output.
        trained_until: The last date of the training data.
        feed_profile: Rounded statistics of the training claims, to which `score` compares new claims.
        shorter_horizons: The fit of each horizon but the longest, which the fields of the same names describe.
        history_coefficients: The calibration of short histories, with one for each column of `CoverageFamily`.
        cost_basis: The price level and the trend of an amount. Models before format 4 have none.
    """

    model_id: str
    model: str
    target: Target
    features: FeatureEncoder
    settings: dict[str, Any]
    min_codes: int = 0
    forecast: ForecastConfig | None = None
    case_rule: CaseRule = CaseRule()  # noqa: RUF009
    splits: Splits = Splits()  # noqa: RUF009
    training: dict[str, Any] = field(default_factory=dict)
    calibration: Calibration = (1.0, 0.0)
    thresholds: dict[str, float] = field(default_factory=dict)
    validation: ValidationScores = ValidationScores()  # noqa: RUF009
    known_code_fraction: float | None = None
    training_ids_name: str | None = None
    trained_until: date | None = None
    feed_profile: FeedProfile | None = None
    fold_corrections: FoldCorrections = FoldCorrections()  # noqa: RUF009
    shorter_horizons: tuple[HorizonFit, ...] = ()
    population: PopulationConfig = PopulationConfig()  # noqa: RUF009
    cost_basis: CostBasis | None = None
    history_coefficients: tuple[float, ...] = ()

    @property
    def horizon_fits(self) -> list[HorizonFit]:
        longest = HorizonFit(self.calibration, self.thresholds, self.validation, self.fold_corrections)
        return [*self.shorter_horizons, longest]

    def replace_horizon_fits(self, fits: Sequence[HorizonFit]) -> "ModelMetadata":
        return replace(self, shorter_horizons=tuple(fits[:-1]), **vars(fits[-1]))


@dataclass(frozen=True)
class FittedModel:
    """Metadata and weights. With several folds, each name in `arrays` is prefixed with the fold index.

    `loaded_predictors` has each fold's predictor, if the caller has loaded them from `arrays` already.
    """

    metadata: ModelMetadata
    arrays: NamedArrays
    loaded_predictors: Sequence[Predictor] = field(default=(), compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # Exclude the cached predictors from the pickle that is sent to executors.
        return FittedModel, (self.metadata, self.arrays)

    @classmethod
    def from_folds(cls, metadata: ModelMetadata, folds: Sequence[NamedArrays]) -> "FittedModel":
        return cls(metadata, merge_components(folds) if metadata.splits.is_cross_validated else folds[0])

    @property
    def horizons(self) -> Sequence[int | None]:
        """The days of each horizon, in ascending order. Outside a forecast, the only item is None."""
        return self.metadata.forecast.horizon_days if self.metadata.forecast else [None]

    @property
    def horizon_days(self) -> int | None:
        """The horizon that this model's predictions and metadata describe, which is its longest."""
        return self.horizons[-1]

    def select_horizon(self, days: int | None) -> "FittedModel":
        """Return this model without the horizons that are longer than `days`."""
        forecast = self.metadata.forecast
        if days is None or days == self.horizon_days:
            return self
        if not forecast or days not in forecast.horizon_days:
            raise ConfigError(f"model {self.metadata.model_id} has horizon_days {self.horizons}, not {days}")
        count = forecast.horizon_days.index(days) + 1
        forecast = forecast.model_copy(update={"horizon_days": forecast.horizon_days[:count]})
        metadata = self.metadata.replace_horizon_fits(self.metadata.horizon_fits[:count])
        return FittedModel(replace(metadata, forecast=forecast), self.arrays)

    @property
    def fold_arrays(self) -> list[NamedArrays]:
        if not self.metadata.splits.is_cross_validated:
            return [self.arrays]
        return [select_prefix(str(fold), self.arrays) for fold in range(len(self.metadata.splits.folds))]

    @cached_property
    def estimator_predictors(self) -> Sequence[Predictor]:
        """Each fold's function from rows to the estimator's logits, before any calibration."""
        if self.loaded_predictors:
            return self.loaded_predictors
        load_predictor = get_estimator(self.metadata.model).load_predictor
        return [load_predictor(arrays, self.metadata.features, self.metadata.settings) for arrays in self.fold_arrays]

    @property
    def _calibrations(self) -> list[Calibration]:
        return [fit.calibration for fit in self.metadata.horizon_fits]

    def _select_history_columns(self, matrix: sparse.csr_array) -> Array:
        features = self.metadata.features
        names = family.get_names(()) if (family := features.get_family(CoverageFamily)) else ()
        return np.asarray(matrix[:, [features.column_by_name[name] for name in names]].toarray())

    def compute_history_terms(self, matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> Array:
        """Return the column that `history_coefficients` add to the interval logits of the rows or of `ablations`."""
        if not self.metadata.history_coefficients:
            return np.zeros((1, 1))
        columns = self._select_history_columns(matrix)
        if ablations is not None:
            columns = columns[ablations.row_indices] - self._select_history_columns(ablations.removed_entries)
        return np.asarray(columns @ self.metadata.history_coefficients)[:, None]

    def _predict_fold(self, fold: int, matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> Array:
        """Return one fold's logit for each interval. An estimator with a single logit has it in every interval."""
        shape = (matrix.shape[0] if ablations is None else len(ablations.row_indices), len(self.horizons))
        if not shape[0]:
            return np.zeros(shape)
        logits = np.asarray(self.estimator_predictors[fold](matrix, ablations), np.float64)
        logits = logits.reshape(shape[0], -1)[:, : shape[1]] + self.compute_history_terms(matrix, ablations)
        return np.broadcast_to(logits, shape)

    def _predict_mean(self, matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> Array:
        folds = range(len(self.metadata.splits.folds))
        return np.asarray(np.mean([self._predict_fold(fold, matrix, ablations) for fold in folds], axis=0))

    def _get_fold_offsets(self, fold: int) -> Array:
        return np.array([fit.fold_corrections.get_offset(fold) for fit in self.metadata.horizon_fits])

    def _to_horizon_logits(self, logits: Array) -> Array:
        if len(self.horizons) == 1:
            return logits[:, 0]
        return hazards.compute_cumulative_logits(logits, self._calibrations, self.metadata.target.is_amount)

    @property
    def fold_predictors(self) -> list[Predictor]:
        """For each fold, the function that `predict_logits` would be if the model had only that fold."""

        def predict(fold: int, matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> Array:
            return self._to_horizon_logits(self._predict_fold(fold, matrix, ablations))

        return [partial(predict, fold) for fold in range(len(self.metadata.splits.folds))]

    def predict_logits(self, matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> Array:
        """Return the logit of each row, or of each of `ablations`, for `apply_calibration`."""
        return self._to_horizon_logits(self._predict_mean(matrix, ablations))

    def predict_held_out_logits(self, matrix: sparse.csr_array, folds: Array) -> Array:
        """Return each row's logit under its fold in `folds`, or under the whole model where that is -1."""
        return self._to_horizon_logits(self.predict_interval_logits(matrix, folds))

    def predict_interval_logits(self, matrix: sparse.csr_array, folds: Array | None = None) -> Array:
        """Return the uncalibrated logits, with a column for the interval that ends with each of `horizons`."""
        if folds is None:
            return self._predict_mean(matrix)
        logits = np.zeros((matrix.shape[0], len(self.horizons)))
        for fold in np.unique(folds).tolist():
            rows = np.flatnonzero(folds == fold)
            if fold < 0:
                logits[rows] = self._predict_mean(matrix[rows])
            else:
                logits[rows] = self._predict_fold(fold, matrix[rows]) - self._get_fold_offsets(fold)
        return logits

    def deflate_inputs(self, matrix: sparse.csr_array, index_days: Array | None) -> sparse.csr_array:
        """Return `matrix`, whose rows are as of the epoch days `index_days`, at an amount model's training prices."""
        basis = self.metadata.cost_basis
        if basis is None or index_days is None:
            return matrix
        return basis.deflate_inputs(matrix, self.metadata.features, index_days)

    def accumulate_intervals(self, logits: Array, index_days: Array | None = None) -> Array:
        """Return each horizon's probability, or its amount at the prices of `index_days`, from interval `logits`."""
        target, basis = self.metadata.target, self.metadata.cost_basis
        predicted = hazards.predict_cumulative(logits, self._calibrations, target.is_amount)
        if basis is not None and index_days is not None:
            predicted *= basis.compute_factors(index_days)[:, None]
        return np.minimum(predicted, target.cap or np.inf)

    def predict_horizons(
        self, matrix: sparse.csr_array, folds: Array | None = None, index_days: Array | None = None
    ) -> Array:
        """Return the probabilities or expected amounts, with a column for each of `horizons`.

        Amounts are trended to each row's epoch day in `index_days`, and are at the training prices without it.
        """
        logits = self.predict_interval_logits(self.deflate_inputs(matrix, index_days), folds)
        return self.accumulate_intervals(logits, index_days)

    def predict_fold_samples(self, samples: Sequence[TargetSample]) -> list[Array]:
        """Return the interval logits of each fold on its sample in `samples`."""
        return [
            self._predict_fold(fold, sample.matrix) - self._get_fold_offsets(fold)
            for fold, sample in enumerate(samples)
        ]

    def apply_calibration(self, logits: Array) -> Array:
        """Convert the `logits` of `predict_logits` to probabilities or expected amounts."""
        # Several intervals are calibrated before they are accumulated into one logit.
        calibration = self.metadata.calibration if len(self.horizons) == 1 else _IDENTITY_CALIBRATION
        return calibrate_logits(logits, calibration, self.metadata.target.is_amount)

    def calibrate(
        self,
        validation: Sequence[TargetSample],
        training: Sequence[TargetSample] = (),
        joiners: Sequence[TargetSample] = (),
    ) -> "FittedModel":
        """Return the model with its calibration, thresholds and scores, from each fold's `validation` sample.

        The samples have a label for each horizon. Each fold's `training` sample, if given, also informs the level.
        With its sample of simulated `joiners`, it calibrates short histories.
        """
        folds, is_amount = self.metadata.splits.folds, self.metadata.target.is_amount
        predictors = [partial(self._predict_fold, fold) for fold in range(len(folds))]
        corrections = estimate_fold_corrections(folds, predictors, validation, len(self.horizons))

        def predict_sample(fold: int, sample: TargetSample) -> LogitSample:
            offsets = [interval.get_offset(fold) for interval in corrections]
            logits = self._predict_fold(fold, sample.matrix) - offsets
            return LogitSample.from_target_sample(logits, sample, self._select_history_columns(sample.matrix))

        held_out, trained, simulated = (
            list(starmap(predict_sample, enumerate(samples))) for samples in (validation, training, joiners)
        )
        coefficients: tuple[float, ...] = ()
        # A baseline keeps its ranking.
        if training and not get_estimator(self.metadata.model).is_baseline:
            coefficients = fit_history_coefficients(held_out, [*trained, *simulated], is_amount)
            held_out, trained = (
                [item.add_history_terms(coefficients) for item in items] for items in (held_out, trained)
            )
        metadata = self.metadata.replace_horizon_fits(fit_horizons(held_out, trained, corrections, is_amount))
        return FittedModel(replace(metadata, history_coefficients=coefficients), self.arrays)

    def recalibrate(
        self, logits: Array, labels: Array, weights: Array, patient_keys: Array | None = None
    ) -> "FittedModel":
        """Return the model with the calibration, thresholds and scores of another sample, and the same weights.

        `logits` are from `predict_interval_logits`. `labels` and `weights` have a column for each horizon, and a label
        is NaN where it is censored. The rows of one patient share a value in `patient_keys`.
        """
        patients = np.arange(len(logits)) if patient_keys is None else patient_keys
        samples = [LogitSample(logits, labels, weights, patients)]
        corrections = [fit.fold_corrections for fit in self.metadata.horizon_fits]
        fits = fit_horizons(samples, samples, corrections, self.metadata.target.is_amount)
        return FittedModel(self.metadata.replace_horizon_fits(fits), self.arrays)
