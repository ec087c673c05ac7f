"""Whether the supply of each drug covers the index date, or has lapsed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from claims_spark.common.arrays import Array, BoolArray, build_list_column, mark_run_starts, to_epoch_day
from claims_spark.config.prediction import PredictionConfig
from claims_spark.errors import ConfigError
from claims_spark.prediction.features.base import FeatureFamily, HistorySnapshot, TrainingSample
from claims_spark.prediction.features.code_index import ResolvedCodes
from claims_spark.records.measurements import Fills
from claims_spark.records.population import Population
from claims_spark.terminology.systems.concepts import DRUG_CLASS, INGREDIENT
from claims_spark.terminology.systems.registry import NDC, parse_code_token

_LAPSED = "lapsed"
_STATES = ("active", _LAPSED)
# The supply of a fill that has none on record.
_DEFAULT_DAYS_SUPPLY = 30
# A refill is often a few days late, so `lapsed` rises from 0 to 1 over this many days without supply.
_LAPSE_DAYS = 30


def _compute_supply_ends(fills: Fills, starts: Array) -> Array:
    """Return the first day without supply for each run of `fills` from `starts`. An early refill carries over.

    That day is the maximum, over the fills, of a fill's day plus the supply of that fill and all later ones.
    """
    cumulative = np.cumsum(fills.days_supply, dtype=np.int64)
    run_totals = np.maximum.reduceat(cumulative, starts)
    return np.asarray(np.maximum.reduceat(fills.day + fills.days_supply - cumulative, starts) + run_totals)


def _compute_days_left(rows: pa.RecordBatch, codes: ResolvedCodes) -> Array:
    """Return the days of supply from the index date on, for each entry of `codes`. It is negative after a lapse."""
    days_ago = rows["code_days_ago"].flatten().to_numpy()
    days_left = _DEFAULT_DAYS_SUPPLY - days_ago.astype(np.int64)
    token_indices = pc.index_in(rows["supply_codes"].flatten(), codes.tokens).fill_null(-1).to_numpy()
    row_indices = np.repeat(np.arange(len(rows)), pc.list_value_length(rows["supply_codes"]).to_numpy())
    keys = np.where(token_indices >= 0, row_indices * len(codes.tokens) + token_indices, -1)
    _, entries, fills = np.intersect1d(
        codes.row_indices * len(codes.tokens) + codes.token_indices, keys, return_indices=True
    )
    recorded = rows["supply_days_left"].flatten().to_numpy()[fills]
    has_later_fill = days_ago[entries] < rows["supply_days_ago"].flatten().to_numpy()[fills]
    days_left[entries] = np.where(has_later_fill, np.maximum(recorded, days_left[entries]), recorded)
    return days_left


@dataclass(frozen=True)
class DrugSupplyFamily(FeatureFamily):
    """A forecast's columns for each of _STATES and each category of `systems`, by its longest-lasting package."""

    name = "drug_supply"
    systems: tuple[str, ...] = ()

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        return cls() if config.forecast and population.has_days_supply else None

    def validate_population(self, population: Population) -> None:
        if self.systems and not population.has_days_supply:
            raise ConfigError("this model uses the supply of drugs, and needs source.days_supply")

    def extract(self, snapshot: HistorySnapshot) -> dict[str, pa.Array]:
        assert snapshot.window.forecast and snapshot.window.as_of
        events = snapshot.history.events
        index_day = to_epoch_day(snapshot.window.as_of)
        fills = snapshot.history.fills.select_as_of(index_day)
        fills = fills.select(
            (fills.day <= index_day) & (fills.day > index_day - snapshot.window.forecast.lookback_days)
        )
        starts = np.flatnonzero(mark_run_starts(fills.patient) | mark_run_starts(fills.code))
        lists = {
            "supply_codes": events.tokens.take(fills.code[starts]),
            "supply_days_left": pa.array(_compute_supply_ends(fills, starts) - index_day, pa.int32()),
            "supply_days_ago": pa.array(index_day - np.maximum.reduceat(fills.day, starts), pa.int32()),
        }
        patient = fills.patient[starts]
        return {name: build_list_column(patient, values, events.patient_count) for name, values in lists.items()}

    def fit(self, sample: TrainingSample) -> Self:
        tokens = pc.unique(pc.list_flatten(sample.rows["supply_codes"])).to_pylist()
        systems = {parse_code_token(token)[0] for token in tokens}
        return replace(self, systems=tuple(sorted(systems | {INGREDIENT, DRUG_CLASS} if NDC in systems else systems)))

    def _find_columns(self, categories: Sequence[str]) -> list[int]:
        return [column for column, token in enumerate(categories) if parse_code_token(token)[0] in self.systems]

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return [f"{state} {categories[column]}" for state in _STATES for column in self._find_columns(categories)]

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> sparse.csr_array:
        days_left = codes.reduce_by_category(_compute_days_left(rows, codes), np.maximum)
        states = (days_left > 0, np.clip((1 - days_left) / _LAPSE_DAYS, 0, 1))
        columns = self._find_columns(codes.categories)
        return sparse.hstack([codes.build_category_matrix(values)[:, columns] for values in states], "csr")

    def get_code_tokens(self, categories: Sequence[str]) -> Sequence[str]:
        return [categories[column] for column in self._find_columns(categories)] * len(_STATES)

    def explain(self, categories: Sequence[str]) -> Sequence[str]:
        return self.get_code_tokens(categories)


def find_lapses(
    column_by_name: Mapping[str, int], codes: ResolvedCodes, matrix: sparse.csr_array, rows: Array, categories: Array
) -> BoolArray:
    """Return a mask of the pairs of `rows` and `categories` whose supply ended at least _LAPSE_DAYS ago."""
    columns = np.array([column_by_name.get(f"{_LAPSED} {token}", -1) for token in codes.categories], int)[categories]
    has_supply = columns >= 0
    is_lapsed = np.zeros(len(rows), np.bool_)
    if has_supply.any():
        is_lapsed[has_supply] = matrix[rows[has_supply], columns[has_supply]] == 1
    return is_lapsed
