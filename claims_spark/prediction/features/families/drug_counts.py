"""Counts of a patient's ingredients, through which a drug that is too rare for a column still reaches the model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.features.base import FeatureFamily, ReasonSplit, TrainingSample, scale_count
from claims_spark.prediction.features.code_index import HIDDEN, ResolvedCodes
from claims_spark.prediction.features.reason_splits import split_among_categories
from claims_spark.prediction.features.sparse_matrices import build_multi_hot
from claims_spark.records.population import Population
from claims_spark.terminology.concepts import is_ingredient

#: The reason of each column, by name.
_REASONS = {
    "number of ingredients": "the number of different drugs",
    "number of rare ingredients": "a rarely prescribed drug",
    "number of specialty ingredients": "a specialty drug",
}
# The stems of the generic names of biologics, targeted cancer drugs, immunosuppressants, and HIV and hepatitis C drugs.
_SPECIALTY_STEMS = (
    r"(mab|cept|nib|parib|ciclib|lisib|zomib|toclax|lidomide|zalutamide|palutamide|caftor|limod|grastim|poetin|tropin"
    r"|sentan|gravir|navir|fovir|virine|buvir|asvir|previr)\b|\binterferon|\bfactor\b"
)


@dataclass(frozen=True)
class DrugCountFamily(FeatureFamily):
    """A forecast's count of all ingredients, of those without a column, and of those that match `specialty_pattern`."""

    name = "drug_counts"
    specialty_pattern: str

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        return cls(_SPECIALTY_STEMS) if config.forecast else None

    def is_applicable(self, sample: TrainingSample) -> bool:
        return any(map(is_ingredient, sample.patients_by_token))

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return list(_REASONS)

    def _classify_ingredients(self, codes: ResolvedCodes) -> tuple[sparse.csr_array, Array]:
        """Return a tokens-by-ingredients matrix, and for each ingredient whether it counts toward each column."""
        by_token = [codes.concepts.get_ingredients(token) for token in codes.tokens.to_pylist()]
        names, columns = np.unique(np.array([name for each in by_token for name in each], str), return_inverse=True)
        token_indices = np.repeat(np.arange(len(by_token)), np.array([len(each) for each in by_token], np.int64))
        categories = set(codes.categories)
        flags = [(1, name not in categories, bool(re.search(self.specialty_pattern, name))) for name in names.tolist()]
        matrix = build_multi_hot(token_indices, columns, (len(by_token), len(names)))
        return matrix, np.array(flags, np.float32).reshape(-1, len(_REASONS))

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> Array:
        token_ingredients, flags = self._classify_ingredients(codes)
        visible_tokens = np.where(codes.category_columns == HIDDEN, -1, codes.token_indices)
        has_token = build_multi_hot(codes.row_indices, visible_tokens, (len(rows), len(codes.tokens)))
        return scale_count((has_token @ token_ingredients > 0).astype(np.float32) @ flags)

    def explain(self, categories: Sequence[str]) -> Sequence[str]:
        return list(_REASONS.values())

    def split_reasons(
        self, rows: pa.RecordBatch, codes: ResolvedCodes, categories: Sequence[str]
    ) -> Iterator[ReasonSplit]:
        """Credit each count to the drugs in it."""
        token_ingredients, flags = self._classify_ingredients(codes)
        for reason, is_counted in zip(_REASONS.values(), (token_ingredients @ flags > 0).T, strict=True):
            yield split_among_categories(reason, codes, categories, 1.0 * is_counted[codes.token_indices])
