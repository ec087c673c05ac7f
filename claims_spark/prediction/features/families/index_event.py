"""The care that ends on the index date of a forecast from index events: its codes, length and urgency."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import NO_DAY, Array, to_epoch_day
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.features.base import FeatureFamily, HistorySnapshot, scale_count
from claims_spark.prediction.features.code_index import ResolvedCodes
from claims_spark.records.admission_types import AdmissionType
from claims_spark.records.care_settings import EMERGENCY
from claims_spark.records.encounters import NO_STAY
from claims_spark.records.population import Population

_EMERGENCY_WINDOW_DAYS = 182


class StayMeasure(StrEnum):
    """A column about the index stay. All are 0 if the index event is not a stay."""

    NIGHTS = "index stay nights"
    UNPLANNED = "index stay unplanned"
    MATERNITY = "index stay maternity"
    THROUGH_EMERGENCY = "index stay through emergency"
    PRIOR_EMERGENCY_VISITS = "emergency visits before index stay"


_TEMPLATES = {
    StayMeasure.NIGHTS: "length of the index stay in nights: {}",
    StayMeasure.UNPLANNED: "the index stay was unplanned",
    StayMeasure.MATERNITY: "the index stay was for maternity or birth",
    StayMeasure.THROUGH_EMERGENCY: "admitted through the emergency department",
    StayMeasure.PRIOR_EMERGENCY_VISITS: "emergency visits in the 6 months before admission: {}",
}


@dataclass(frozen=True)
class IndexEventFamily(FeatureFamily):
    """A column for each `StayMeasure` if `is_discharge`, and one for each category that the event's claims have."""

    name = "index_event"
    is_discharge: bool

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        event = config.forecast.index_event if config.forecast else None
        return cls(event.is_discharge) if event else None

    @property
    def _measures(self) -> list[StayMeasure]:
        return list(StayMeasure) if self.is_discharge else []

    def extract(self, snapshot: HistorySnapshot) -> dict[str, Array]:
        assert snapshot.lookback and snapshot.window.as_of
        lookback = snapshot.lookback
        index_day = to_epoch_day(snapshot.window.as_of)
        count = lookback.patient_count
        stay = lookback.stays.find_indices(np.arange(count), np.full(count, index_day, np.int32))
        admission_day = np.where(stay == NO_STAY, index_day, np.append(lookback.stays.start, NO_DAY)[stay])

        encounters = lookback.encounters
        is_current = encounters.start == admission_day[encounters.patient]
        is_maternity = np.isin(encounters.admission_type, (AdmissionType.MATERNITY, AdmissionType.NEWBORN))
        flags = {
            StayMeasure.UNPLANNED: encounters.admission_type == AdmissionType.UNPLANNED,
            StayMeasure.MATERNITY: is_maternity,
            StayMeasure.THROUGH_EMERGENCY: encounters.has_emergency,
        }
        values = {
            key: np.bincount(encounters.patient[is_current & flag], minlength=count) > 0 for key, flag in flags.items()
        }
        patient, day = lookback.find_start_days(EMERGENCY)
        days_before = admission_day[patient] - day
        is_prior = (days_before > 0) & (days_before <= _EMERGENCY_WINDOW_DAYS)
        counts = {
            StayMeasure.NIGHTS: index_day - admission_day,
            StayMeasure.PRIOR_EMERGENCY_VISITS: np.bincount(patient[is_prior], minlength=count),
        }
        return {measure.value: column.astype(np.int32) for measure, column in (values | counts).items()}

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return [*(measure.value for measure in self._measures), *(f"in index event {token}" for token in categories)]

    def get_code_tokens(self, categories: Sequence[str]) -> Sequence[str | None]:
        return [*(None for _ in self._measures), *categories]

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> sparse.csr_array:
        # A stay's codes are dated by its first day.
        nights = rows[StayMeasure.NIGHTS].to_numpy()
        is_in_event = rows["code_days_ago"].flatten().to_numpy() <= nights[codes.row_indices]
        categories = codes.build_category_matrix(codes.reduce_by_category(is_in_event, np.logical_or))
        measures = [sparse.csr_array(scale_count(rows[measure].to_numpy())[:, None]) for measure in self._measures]
        return sparse.hstack([*measures, categories], "csr")

    def explain(self, categories: Sequence[str]) -> Sequence[Hashable]:
        return [*self._measures, *categories]

    def describe_reason(self, reason: StayMeasure, rows: pa.RecordBatch, indices: Array) -> list[str]:
        return [_TEMPLATES[reason].format(value) for value in rows[reason].to_numpy()[indices].tolist()]
