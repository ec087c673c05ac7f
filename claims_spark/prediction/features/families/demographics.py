"""One-hot age band and sex."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.features.base import FeatureFamily, TrainingSample
from claims_spark.prediction.features.code_index import UNKNOWN, ResolvedCodes
from claims_spark.prediction.features.sparse_matrices import build_multi_hot
from claims_spark.records.population import Population

# These define the columns of saved models. The last band starts at 100 and has no upper bound.
_AGE_BAND_YEARS = 5
AGE_BAND_COUNT = 21
_SEXES = ("F", "M")
_SEX_REASONS = {"F": "female sex", "M": "male sex"}
DEMOGRAPHIC_COLUMNS = (
    *(f"age {band * _AGE_BAND_YEARS}" for band in range(AGE_BAND_COUNT)),
    *(f"sex {sex}" for sex in _SEXES),
)


def encode_demographics(ages: pa.Array, sexes: pa.Array) -> sparse.csr_array:
    """Return a matrix with the DEMOGRAPHIC_COLUMNS. A null age or sex sets no column."""
    band = np.minimum(ages.fill_null(UNKNOWN).to_numpy() // _AGE_BAND_YEARS, AGE_BAND_COUNT - 1)
    sex = pc.index_in(sexes, pa.array(_SEXES)).fill_null(UNKNOWN).to_numpy()
    columns = np.column_stack([band, np.where(sex < 0, UNKNOWN, AGE_BAND_COUNT + sex)])
    return build_multi_hot(np.arange(len(ages))[:, None], columns, (len(ages), len(DEMOGRAPHIC_COLUMNS)))


@dataclass(frozen=True)
class DemographicsFamily(FeatureFamily):
    """`reference_ages` start the bands of the training patients' quartiles, with which a reason compares an age."""

    name = "demographics"
    version = 2
    reference_ages: tuple[int, ...] = ()

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        return cls() if config.demographics else None

    @classmethod
    def upgrade_spec(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        return fields | {"reference_ages": []}

    def fit(self, sample: TrainingSample) -> Self:
        ages = sample.rows["age"].drop_null().to_numpy()
        quartiles = np.quantile(ages, (0.25, 0.75)) if len(ages) else ()
        return replace(self, reference_ages=tuple(int(age - age % _AGE_BAND_YEARS) for age in quartiles))

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return DEMOGRAPHIC_COLUMNS

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> sparse.csr_array:
        return encode_demographics(rows["age"], rows["sex"])

    def explain(self, categories: Sequence[str]) -> Sequence[str]:
        return ["age"] * AGE_BAND_COUNT + ["sex"] * len(_SEXES)

    def get_reference_values(self) -> Array:
        ages = pa.array(self.reference_ages or (None, None), pa.int32())
        return np.asarray(encode_demographics(ages, pa.array(_SEXES)).toarray())

    def describe_reason(self, reason: str, rows: pa.RecordBatch, indices: Array) -> list[str]:
        values = rows[reason].take(indices).to_pylist()
        return [f"age {value}" if reason == "age" else _SEX_REASONS[value] for value in values]
