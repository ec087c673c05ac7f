"""Scoring of every patient with a saved model, at each of its horizons."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import BoolArray, build_list_column, to_mask
from claims_spark.prediction.cohort.eligibility import MemberStatus
from claims_spark.prediction.cohort.labels import CASE
from claims_spark.prediction.evaluation.predictions import build_prediction_columns
from claims_spark.prediction.features.encoder import EncodedBatch
from claims_spark.prediction.features.extraction import FeatureRows, get_index_days, get_labels
from claims_spark.prediction.features.families.coverage import CoverageFamily
from claims_spark.prediction.inference.cost_totals import select_cost_forecasts
from claims_spark.prediction.inference.flags import UNRANKED_FLAGS
from claims_spark.prediction.inference.ranking import BANDS_PER_HORIZON, ScoredPatients, compute_bands
from claims_spark.prediction.models.fitted_model import FittedModel
from claims_spark.terminology.demographic_limits import DemographicLimits

# The flags that say why a patient is `not_eligible`, or that an eligible one is new.
_STATUS_FLAGS = {
    "dead": MemberStatus.DEAD,
    "former_member": MemberStatus.FORMER_MEMBER,
    "new_member": MemberStatus.NEW_MEMBER,
    "not_enrolled": MemberStatus.NOT_ENROLLED,
    "no_history": MemberStatus.NO_HISTORY,
}


@dataclass(frozen=True)
class Scorer:
    """A `model`, and the `limits` of sex and age of its target."""

    model: FittedModel
    limits: DemographicLimits = DemographicLimits()  # noqa: RUF009

    def _find_ruled_out(self, patients: pa.RecordBatch) -> BoolArray:
        """Return a mask of the patients whose sex, or whose age throughout the horizon, excludes the target."""
        forecast, limits = self.model.metadata.forecast, self.limits
        birthday_count = np.ceil((forecast.gap_days + forecast.max_horizon_days) / 365) if forecast else 0
        ages = patients["age"].to_numpy(zero_copy_only=False)
        is_other_sex = to_mask(pc.not_equal(patients["sex"], pa.scalar(limits.sex, pa.string())))
        return np.asarray(is_other_sex | (ages + birthday_count < limits.min_age) | (ages > limits.max_age))

    def _compute_flags(self, patients: pa.RecordBatch, encoded: EncodedBatch) -> dict[str, BoolArray]:
        metadata = self.model.metadata
        labels = get_labels(patients)[:, 0]
        is_missing_demographics = to_mask(patients["age"].is_null()) & to_mask(patients["sex"].is_null())
        coverage = metadata.features.get_family(CoverageFamily)
        return {
            "unknown_codes": encoded.unknown_code_counts > 0,
            "few_codes": encoded.category_counts < metadata.min_codes,
            "has_target": np.isnan(labels) if metadata.forecast else labels == CASE,
            "ruled_out": self._find_ruled_out(patients),
            "not_eligible": ~to_mask(patients["eligible"]),
            **{flag: patients["member_status"].to_numpy() == status for flag, status in _STATUS_FLAGS.items()},
            "uncalibrated": coverage.find_uncalibrated_rows(patients) if coverage else np.zeros(len(labels), np.bool_),
            "no_demographics": is_missing_demographics & metadata.features.demographics,
        }

    def score_patients(self, feature_rows: FeatureRows) -> Iterator[ScoredPatients]:
        """Yield a row for every patient and horizon, with flags for anything that makes the score unreliable.

        The dead and former members have no horizon in the plan, so they have no prediction and no reasons.
        """
        patients, model = feature_rows.to_record_batch(), self.model
        if not len(patients):
            return
        encoded = model.metadata.features.encode(patients)
        flags = self._compute_flags(patients, encoded)
        has_left = flags["dead"] | flags["former_member"]
        is_ranked = ~np.any([flags[name] for name in UNRANKED_FLAGS], axis=0)
        flagged, flag_indices = np.nonzero(np.column_stack(list(flags.values())))
        flag_lists = build_list_column(flagged, pa.array(list(flags)).take(flag_indices), len(patients))
        by_horizon = model.predict_horizons(encoded.matrix, index_days=get_index_days(patients))
        bands = compute_bands(by_horizon.T, is_ranked)
        tables = []
        for days, predicted, band in zip(model.horizons, by_horizon.T, bands, strict=True):
            values = build_prediction_columns(predicted, model.metadata.target.is_amount)
            scores = {name: pc.if_else(has_left, None, column) for name, column in values.items()}
            scores["horizon_days"] = pa.repeat(pa.scalar(days, pa.int32()), len(patients))
            tables.append(pa.table(scores | {"flags": flag_lists, "predicted": predicted, "band": band}))
        yield ScoredPatients(
            patients=feature_rows.rows.append_column("is_explainable", pa.array(~has_left & ~flags["ruled_out"])),
            rows=pa.concat_tables(tables),
            band_sizes=np.bincount(bands.ravel(), minlength=len(model.horizons) * BANDS_PER_HORIZON),
            forecasts=select_cost_forecasts(model, patients, by_horizon, is_ranked),
        )
