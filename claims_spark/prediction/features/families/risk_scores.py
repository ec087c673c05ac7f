"""The number of code categories, and comorbidity indices such as Charlson's and Elixhauser's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.features.base import FeatureFamily, ReasonSplit, scale_count
from claims_spark.prediction.features.code_index import HIDDEN, ResolvedCodes, get_category_token
from claims_spark.prediction.features.reason_splits import split_among_categories
from claims_spark.prediction.features.sparse_matrices import build_multi_hot
from claims_spark.records.population import Population
from claims_spark.terminology.comorbidity_indices import CHARLSON, ELIXHAUSER
from claims_spark.terminology.conditions import compute_severity
from claims_spark.terminology.systems.registry import parse_code_token

_INDICES = {"charlson": CHARLSON, "elixhauser": ELIXHAUSER}
POINTS_PER_UNIT = 8
_CATEGORY_COUNT = "number of categories"
_COMORBIDITY = "comorbidity"
# With fewer categories than this, their number says no more than their names do.
_MIN_NOTABLE_CATEGORIES = 5


@cache
def _find_condition_bits(index_name: str, token: str) -> int:
    """Return an integer with a bit set for each of the index's conditions that `token` belongs to."""
    return sum(1 << index for index in _INDICES[index_name].find_condition_indices(parse_code_token(token)))


def _compute_score(index_name: str, has_code: sparse.csr_array, tokens: Sequence[str]) -> Array:
    """Return the score of each row of `has_code`, which has a column for each of `tokens`."""
    conditions = _INDICES[index_name].conditions
    bits = np.array([_find_condition_bits(index_name, token) for token in tokens], np.int64)
    code_conditions = sparse.csr_array((bits[:, None] >> np.arange(len(conditions)) & 1).astype(np.float32))
    has_condition = (has_code @ code_conditions).toarray() > 0
    columns = {condition.name: column for column, condition in enumerate(conditions)}
    for column, condition in enumerate(conditions):
        if condition.superseded_by:
            has_condition[:, column] &= ~has_condition[:, columns[condition.superseded_by]]
    return np.asarray(has_condition @ np.array([condition.weight for condition in conditions]))


def _encode_tokens(token_lists: pa.Array) -> tuple[sparse.csr_array, list[str]]:
    """Return the multi-hot matrix of `token_lists`, and the token of each column."""
    encoded = token_lists.flatten().dictionary_encode()
    rows = np.repeat(np.arange(len(token_lists)), pc.list_value_length(token_lists).to_numpy())
    shape = (len(token_lists), len(encoded.dictionary))
    return build_multi_hot(rows, encoded.indices.to_numpy(), shape), encoded.dictionary.to_pylist()


def _count_categories(has_code: sparse.csr_array, tokens: Sequence[str]) -> Array:
    categories, columns = np.unique([get_category_token(token) for token in tokens], return_inverse=True)
    code_categories = build_multi_hot(np.arange(len(tokens)), columns, (len(tokens), len(categories)))
    return np.diff((has_code @ code_categories).indptr)


@dataclass(frozen=True)
class RiskScoreFamily(FeatureFamily):
    """A forecast's scores. Every code that is not hidden counts toward the `indices`, however rare it is."""

    name = "risk_scores"
    indices: tuple[Literal["charlson", "elixhauser"], ...]

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        return cls(("charlson", "elixhauser")) if config.forecast else None

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return (_CATEGORY_COUNT, *self.indices)

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> Array:
        tokens, is_visible = codes.tokens.to_pylist(), codes.category_columns != HIDDEN
        shape = (len(rows), len(tokens))
        has_code = build_multi_hot(codes.row_indices[is_visible], codes.token_indices[is_visible], shape)
        scores = [_compute_score(index_name, has_code, tokens) / POINTS_PER_UNIT for index_name in self.indices]
        return np.column_stack([scale_count(codes.categories_per_row), *scores])

    def explain(self, categories: Sequence[str]) -> Sequence[str]:
        return [_CATEGORY_COUNT] + [_COMORBIDITY] * len(self.indices)

    def split_reasons(
        self, rows: pa.RecordBatch, codes: ResolvedCodes, categories: Sequence[str]
    ) -> Iterator[ReasonSplit]:
        """Credit the indices to the conditions that score their points, and a small count to each category."""
        points = np.array([compute_severity(parse_code_token(token)) for token in codes.tokens.to_pylist()])
        if self.indices:
            yield split_among_categories(_COMORBIDITY, codes, categories, points[codes.token_indices])
        has_few = (codes.categories_per_row < _MIN_NOTABLE_CATEGORIES)[codes.row_indices]
        yield split_among_categories(
            _CATEGORY_COUNT, codes, categories, 1.0 * (has_few & (codes.category_columns >= 0))
        )

    def describe_reason(self, reason: str, rows: pa.RecordBatch, indices: Array) -> list[str]:
        has_code, tokens = _encode_tokens(rows["codes"].take(indices))
        if reason == _CATEGORY_COUNT:
            return [f"{count} different conditions or treatments" for count in _count_categories(has_code, tokens)]
        scores = zip(*(_compute_score(name, has_code, tokens).tolist() for name in self.indices), strict=True)
        template = " and ".join(f"{name.capitalize()} index {{}}" for name in self.indices)
        return [template.format(*values) for values in scores]
