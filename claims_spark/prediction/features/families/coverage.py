"""The fraction of the look-back for which a patient's history is known. It is below 1 for a new member."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array, BoolArray, compute_group_min, to_epoch_day, to_mask
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.cohort.eligibility import count_enrolled_days
from claims_spark.prediction.features.base import FeatureFamily, HistorySnapshot, TrainingSample
from claims_spark.prediction.features.code_index import ResolvedCodes
from claims_spark.records.population import Population

_HISTORY_DAYS = "history_days"
#: The column of the feature rows that is True for a member who is not covered throughout the look-back.
IS_NEW_MEMBER = "is_new_member"
_MEMBER_COLUMN = "new member"
_HISTORY_COLUMNS = ("history missing fraction", "history log fraction")
# A column is an input only if this many training rows have a value in it.
_MIN_EXAMPLE_ROWS = 200
# Simulated joiners bring the training rows with a short history up to this fraction of the real rows.
_MIN_SHORT_FRACTION = 0.15
# A rate is computed over at least this fraction of its window, so that one visit in a first week is not 52 a year.
_MIN_WINDOW_FRACTION = 1 / 4


def scale_to_window(values: Array, rows: pa.RecordBatch, window_days: int) -> Array:
    """Return the totals `values` of the last `window_days`, extrapolated from each row's history to the whole window.

    The rows of a model without a `CoverageFamily` do not say how long a history is, and are not extrapolated.
    """
    if _HISTORY_DAYS not in rows.schema.names:
        return values
    return np.asarray(values / np.clip(rows[_HISTORY_DAYS].to_numpy() / window_days, _MIN_WINDOW_FRACTION, 1))


@dataclass(frozen=True)
class CoverageFamily(FeatureFamily):
    """A model with this family admits new members, and reads their visits and cost as rates.

    The columns are zero for a whole look-back. Those without training examples are omitted, since their weights would
    be arbitrary.

    Attributes:
        has_new_members: Whether enough real new members trained the model for their status to be an input.
        simulated_fraction: The fraction of the training rows that `simulated_joiners` copied with a short history.
    """

    name = "coverage"
    lookback_days: int
    has_new_members: bool = False
    simulated_fraction: float = 0.0

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        return cls(config.forecast.lookback_days) if config.forecast else None

    def extract(self, snapshot: HistorySnapshot) -> dict[str, Array]:
        window, lookback, coverage = snapshot.window, snapshot.lookback, snapshot.history.people.coverage
        assert lookback and window.forecast and window.as_of
        count = lookback.patient_count
        if not window.has_enrollment:
            return {
                _HISTORY_DAYS: np.full(count, self.lookback_days, np.int32),
                IS_NEW_MEMBER: np.zeros(count, np.bool_),
            }
        index_day = to_epoch_day(window.as_of)
        # Claims from before the first span, as from a previous plan, extend the history.
        first_covered = compute_group_min(coverage.patient, coverage.start, count, index_day + 1)
        earlier_days = first_covered - compute_group_min(lookback.patient, lookback.day, count, index_day + 1)
        enrolled_days = count_enrolled_days(window.forecast, index_day, coverage, count)
        history_days = np.clip(enrolled_days + np.maximum(earlier_days, 0), 1, self.lookback_days)
        return {_HISTORY_DAYS: history_days.astype(np.int32), IS_NEW_MEMBER: enrolled_days < self.lookback_days}

    def fit(self, sample: TrainingSample) -> Self:
        rows, forecast = sample.rows, sample.config.forecast
        assert forecast
        has_new_members = rows[IS_NEW_MEMBER].to_numpy().sum() >= _MIN_EXAMPLE_ROWS
        short_count = int((rows[_HISTORY_DAYS].to_numpy() < self.lookback_days).sum())
        missing_count = _MIN_SHORT_FRACTION * len(rows) - short_count
        can_simulate = "enrolled_days" in rows.column_names and not forecast.index_event
        fraction = round(missing_count / len(rows), 2) if can_simulate and missing_count >= _MIN_EXAMPLE_ROWS else 0.0
        return replace(self, has_new_members=bool(has_new_members), simulated_fraction=fraction)

    @property
    def has_short_histories(self) -> bool:
        """Whether the model was trained on enough short histories, real or simulated, to be calibrated for them."""
        return self.has_new_members or self.simulated_fraction > 0

    def find_uncalibrated_rows(self, rows: pa.RecordBatch) -> BoolArray:
        """Return a mask of the `rows` with a short history, unless the model was trained on such histories."""
        return np.asarray(
            (rows[_HISTORY_DAYS].to_numpy() < self.lookback_days)
            & to_mask(rows["eligible"])
            & (not self.has_short_histories)
        )

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return _HISTORY_COLUMNS * self.has_short_histories + (_MEMBER_COLUMN,) * self.has_new_members

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> Array:
        fraction = rows[_HISTORY_DAYS].to_numpy() / self.lookback_days
        columns = np.column_stack([1 - fraction, -np.log(fraction) / 2, to_mask(rows[IS_NEW_MEMBER])])
        return columns[:, : len(self.get_names(()))]

    def explain(self, categories: Sequence[str]) -> Sequence[str]:
        return [_MEMBER_COLUMN] * len(self.get_names(categories))

    def describe_reason(self, reason: str, rows: pa.RecordBatch, indices: Array) -> list[str]:
        days = rows[_HISTORY_DAYS].to_numpy()[indices].tolist()
        return [f"new member with {count} {'day' if count == 1 else 'days'} of history" for count in days]
