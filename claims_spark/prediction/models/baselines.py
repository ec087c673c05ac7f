"""Baselines: how health plans rank members today. Each is calibrated like any model, which preserves its ranking."""

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from claims_spark.common.arrays import Array
from claims_spark.prediction.features.ablation import FeatureAblations, Predictor
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families.custom import CustomFeature
from claims_spark.prediction.features.families.demographics import AGE_BAND_COUNT, DEMOGRAPHIC_COLUMNS
from claims_spark.prediction.features.families.index_event import StayMeasure
from claims_spark.prediction.features.families.risk_scores import POINTS_PER_UNIT
from claims_spark.prediction.features.families.utilization import ANY_CARE_SETTING, Quantity, UtilizationFeature
from claims_spark.prediction.models.base import Estimator, FitResult, Hyperparameters, TrainingData, TrainingRun
from claims_spark.storage.tensors import NamedArrays

SCORE_PREFIX = "score:"
# Each age-sex stratum is smoothed over adjacent age bands, and shrunk to the overall rate with this many pseudo-cases.
_AGE_SMOOTHING_KERNEL = (0.25, 1, 0.25)
_PRIOR_CASE_COUNT = 2
_RANK_CLIP = 0.001
# The initial scale of the logits, which calibration refits.
_LOGIT_PER_LACE_POINT = 0.2


def _select_columns(matrix: sparse.csr_array, ablations: FeatureAblations | None, columns: list[int]) -> Array:
    rows = matrix if ablations is None else ablations.apply(matrix)
    return np.asarray(rows[:, columns].toarray())


class SingleFeatureBaseline(Estimator):
    """A baseline that ranks patients by one feature, and has no parameters."""

    is_baseline = True
    supports_amounts = True

    def __init__(self, name: str, description: str) -> None:
        self.name = name
        self.description = description

    def get_feature_name(self, features: FeatureEncoder) -> str:
        return self.name

    def to_logits(self, values: Array) -> Array:
        return values

    def get_missing_requirement(self, features: FeatureEncoder) -> str | None:
        if not features.lookback_days:
            return "prediction.forecast"
        return None if features.icd_version else "ICD diagnoses"

    def fit(self, data: TrainingData, params: Hyperparameters, run: TrainingRun) -> FitResult:
        return FitResult({})

    def load_predictor(self, arrays: NamedArrays, features: FeatureEncoder, params: Hyperparameters) -> Predictor:
        column = features.column_by_name[self.get_feature_name(features)]
        return lambda matrix, ablations=None: self.to_logits(_select_columns(matrix, ablations, [column])[:, 0])


class PriorCostBaseline(SingleFeatureBaseline):
    """The total cost in the look-back."""

    def get_feature_name(self, features: FeatureEncoder) -> str:
        return UtilizationFeature(Quantity.COST, ANY_CARE_SETTING, features.lookback_days).name

    def get_missing_requirement(self, features: FeatureEncoder) -> str | None:
        return None if self.get_feature_name(features) in features.names else "prediction.forecast and source.amount"


class LaceBaseline(SingleFeatureBaseline):
    """The LACE index of readmission risk, from claims: length of stay, acuity, comorbidity and emergency visits."""

    def get_missing_requirement(self, features: FeatureEncoder) -> str | None:
        if StayMeasure.NIGHTS not in features.names:
            return "prediction.forecast.index_event: {setting: inpatient}"
        return super().get_missing_requirement(features)

    def load_predictor(self, arrays: NamedArrays, features: FeatureEncoder, params: Hyperparameters) -> Predictor:
        names = (StayMeasure.NIGHTS, StayMeasure.UNPLANNED, StayMeasure.PRIOR_EMERGENCY_VISITS, "charlson")
        columns = [features.column_by_name[name] for name in names]

        def predict(matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> Array:
            values = _select_columns(matrix, ablations, columns)
            # This inverts `scale_count`.
            nights, is_unplanned, emergency_visits = np.rint(np.expm1(2 * values[:, :-1])).T
            charlson = np.rint(values[:, -1] * POINTS_PER_UNIT)
            length_points = np.select([nights >= 14, nights >= 7, nights >= 4], [7, 5, 4], nights)
            points = (
                length_points
                + 3 * is_unplanned
                + np.where(charlson >= 4, 5, charlson)
                + np.minimum(emergency_visits, 4)
            )
            return np.asarray(points * _LOGIT_PER_LACE_POINT)

        return predict


class CustomScoreBaseline(SingleFeatureBaseline):
    """A risk score from the patient table, where higher means riskier. A missing score is imputed as the median."""

    def __init__(self, column: str) -> None:
        super().__init__(f"{SCORE_PREFIX}{column}", f"Your {column}")
        self._column = CustomFeature(column)

    def get_feature_name(self, features: FeatureEncoder) -> str:
        return self._column.rank_name

    def to_logits(self, values: Array) -> Array:
        return np.asarray(ndtri(np.where(values > 0, values, 0.5).clip(_RANK_CLIP, 1 - _RANK_CLIP)))

    def get_missing_requirement(self, features: FeatureEncoder) -> str | None:
        is_available = self.get_feature_name(features) in features.names
        return None if is_available else f"numbers that differ between patients in the column {self._column.name}"


def _compute_strata(
    matrix: sparse.csr_array, ablations: FeatureAblations | None, features: FeatureEncoder
) -> tuple[Array, Array]:
    """Return each row's 1-based age band and sex, with 0 for unknown."""
    indicators = _select_columns(matrix, ablations, [features.column_by_name[name] for name in DEMOGRAPHIC_COLUMNS])
    bands, sexes = indicators[:, :AGE_BAND_COUNT], indicators[:, AGE_BAND_COUNT:]
    return (bands @ np.arange(1, AGE_BAND_COUNT + 1)).astype(np.intp), (sexes @ np.array([1, 2])).astype(np.intp)


class AgeSexBaseline(Estimator):
    """An actuarial table: the rate for each five-year age band and sex."""

    name = "age_sex"
    description = "Age and sex"
    is_baseline = True
    supports_amounts = True

    def get_missing_requirement(self, features: FeatureEncoder) -> str | None:
        return None if features.demographics else "ages or sexes in `patients`"

    def fit(self, data: TrainingData, params: Hyperparameters, run: TrainingRun) -> FitResult:
        from scipy.ndimage import convolve1d

        matrix, labels, weights = data.train_sample
        sums = np.zeros((AGE_BAND_COUNT + 1, 3, 2))
        np.add.at(sums, _compute_strata(matrix, None, data.features), np.column_stack([weights * labels, weights]))
        sums[1:] = convolve1d(sums[1:], np.array(_AGE_SMOOTHING_KERNEL), axis=0, mode="constant")
        prior_patients = _PRIOR_CASE_COUNT / np.average(labels > 0, weights=weights)
        prior_total = prior_patients * np.average(labels, weights=weights)
        rates = (sums[..., 0] + prior_total) / (sums[..., 1] + prior_patients)
        return FitResult({"logits": np.log(rates if data.is_amount else rates / (1 - rates))})

    def load_predictor(self, arrays: NamedArrays, features: FeatureEncoder, params: Hyperparameters) -> Predictor:
        return lambda matrix, ablations=None: arrays["logits"][_compute_strata(matrix, ablations, features)]
