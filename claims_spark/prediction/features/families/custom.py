"""Features from the columns of `patients.inputs`."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array
from claims_spark.config.prediction import PredictionConfig
from claims_spark.errors import ConfigError
from claims_spark.prediction.features.base import FeatureFamily, HistorySnapshot, TrainingSample
from claims_spark.prediction.features.code_index import ResolvedCodes
from claims_spark.records.custom_attributes import get_attribute_values
from claims_spark.records.population import Population, normalize_column_name

# A column is numeric if this fraction of its values are numbers, and it has more distinct ones than a coded column.
_MIN_NUMERIC_FRACTION = 0.9
_MAX_CODED_VALUES = 5
_QUANTILES = np.concatenate([np.linspace(0, 0.95, 20), [0.975, 0.99, 0.997, 1]])
_MIN_RANK = 0.001
_MAX_LEVELS = 200


def extract_custom_columns(names: Sequence[str], snapshot: HistorySnapshot) -> dict[str, pa.Array]:
    """Return each patient's values of `names` as known in `snapshot`: `text NAME` in lower case, and `number NAME`."""
    window = snapshot.window
    day = None if window.uses_every_claim else window.as_of
    columns = {}
    for name, values in get_attribute_values(snapshot.history.people, names, day, window.forecast is not None).items():
        columns[f"text {name}"] = pc.utf8_lower(values.strings)
        columns[f"number {name}"] = pa.array(values.numbers)
    return columns


@dataclass(frozen=True)
class CustomFeature:
    """The encoding of one column. The field names are stored.

    A categorical column is one-hot over its frequent `levels`. A numeric one has a presence indicator and its quantile
    among the training patients, interpolated from `values` and their `ranks`, which is robust to units and outliers.
    """

    name: str
    levels: tuple[str, ...] = ()
    values: tuple[float, ...] = ()
    ranks: tuple[float, ...] = ()

    @classmethod
    def fit(cls, name: str, sample: pa.Table, min_patients: int, is_score: bool = False) -> "CustomFeature":
        """Fit to the training rows in `sample`. If `is_score`, two distinct numbers make the column numeric."""
        strings = sample[f"text {name}"].drop_null().to_pylist()
        numbers = sample[f"number {name}"].to_numpy()
        numbers = np.sort(numbers[~np.isnan(numbers)])
        is_varied = len(np.unique(numbers)) > (1 if is_score else _MAX_CODED_VALUES)
        if is_varied and len(numbers) >= _MIN_NUMERIC_FRACTION * len(strings):
            values = np.unique(np.quantile(numbers, _QUANTILES, method="lower"))
            ranks = (np.searchsorted(numbers, values) + np.searchsorted(numbers, values, "right")) / (2 * len(numbers))
            return cls(name, values=tuple(values.tolist()), ranks=tuple(ranks.tolist()))
        level_counts = Counter(sorted(strings)).most_common(_MAX_LEVELS)
        return cls(name, levels=tuple(level for level, count in level_counts if count >= min_patients))

    @property
    def is_numeric(self) -> bool:
        return bool(self.values)

    @property
    def rank_name(self) -> str:
        return f"rank of {self.name}"

    @property
    def names(self) -> tuple[str, ...]:
        if self.is_numeric:
            return (f"has {self.name}", self.rank_name)
        return tuple(f"{self.name} = {level}" for level in self.levels)

    @property
    def reference_values(self) -> Array:
        """Two typical rows of `encode`: the quartiles, or the two most frequent levels if there are two."""
        if self.is_numeric:
            return np.array([[1, 0.25], [1, 0.75]])
        return np.eye(2, len(self.levels)) * (len(self.levels) > 1)

    def encode(self, rows: pa.RecordBatch) -> Array:
        """Return a matrix with a column for each of `names`."""
        if not self.is_numeric:
            level = pc.index_in(rows[f"text {self.name}"], pa.array(self.levels, pa.string())).fill_null(-1)
            return np.asarray(level.to_numpy()[:, None] == np.arange(len(self.levels)))
        numbers = rows[f"number {self.name}"].to_numpy()
        is_present = ~np.isnan(numbers)
        rank = np.maximum(np.interp(numbers, self.values, self.ranks), _MIN_RANK)
        return np.column_stack([is_present, np.where(is_present, rank, 0)])


@dataclass(frozen=True)
class CustomFamily(FeatureFamily):
    name = "custom"
    columns: tuple[CustomFeature, ...]

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        # A score that is not an input is fitted here, and then removed from every model but its own baseline.
        names = dict.fromkeys([*population.custom_columns, *config.scores])
        return cls(tuple(map(CustomFeature, names))) if names else None

    def validate_population(self, population: Population) -> None:
        loaded = set(map(normalize_column_name, [*population.custom_columns, *population.attribute_columns]))
        for column in self.columns:
            if normalize_column_name(column.name) not in loaded:
                raise ConfigError(f"this model uses the column {column.name}, and needs it in patients.inputs")

    def extract(self, snapshot: HistorySnapshot) -> dict[str, pa.Array]:
        return extract_custom_columns([column.name for column in self.columns], snapshot)

    def fit(self, sample: TrainingSample) -> Self:
        config, names = sample.config, (column.name for column in self.columns)
        columns = (CustomFeature.fit(name, sample.rows, config.min_patients, name in config.scores) for name in names)
        return replace(self, columns=tuple(columns))

    def omit(self, inputs: Collection[str]) -> Self:
        return replace(self, columns=tuple(column for column in self.columns if column.name not in inputs))

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return [name for column in self.columns for name in column.names]

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> Array:
        return np.column_stack([column.encode(rows) for column in self.columns] or [np.zeros((len(rows), 0))])

    def explain(self, categories: Sequence[str]) -> Sequence[CustomFeature]:
        return [column for column in self.columns for _ in column.names]

    def get_reference_values(self) -> Array:
        return np.hstack([column.reference_values for column in self.columns] or [np.zeros((2, 0))])

    def describe_reason(self, reason: CustomFeature, rows: pa.RecordBatch, indices: Array) -> list[str]:
        return [f"{reason.name}: {value}" for value in rows[f"text {reason.name}"].take(indices).to_pylist()]
