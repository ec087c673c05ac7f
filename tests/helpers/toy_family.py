"""A feature family in one file: the fraction of the look-back's claims that fell on a weekend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.features.base import FeatureFamily, HistorySnapshot, TrainingSample
from claims_spark.prediction.features.code_index import ResolvedCodes
from claims_spark.records.population import Population

WEEKEND_COLUMN = "weekend fraction"


@dataclass(frozen=True)
class WeekendFamily(FeatureFamily):
    name = "weekend"
    training_mean: float = 1.0

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        return cls() if config.forecast else None

    def extract(self, snapshot: HistorySnapshot) -> dict[str, Array]:
        claims = snapshot.lookback
        assert claims is not None
        is_weekend = ~np.is_busday(claims.day.astype("datetime64[D]"))
        weekend_counts = np.bincount(claims.patient, is_weekend, claims.patient_count)
        return {WEEKEND_COLUMN: weekend_counts / np.maximum(np.bincount(claims.patient, None, claims.patient_count), 1)}

    def fit(self, sample: TrainingSample) -> Self:
        return replace(self, training_mean=float(np.sort(sample.rows[WEEKEND_COLUMN].to_numpy()).mean()) or 1.0)

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return [WEEKEND_COLUMN]

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> Array:
        return np.asarray(rows[WEEKEND_COLUMN].to_numpy()[:, None] / self.training_mean)

    def explain(self, categories: Sequence[str]) -> Sequence[str]:
        return ["care at weekends"]
