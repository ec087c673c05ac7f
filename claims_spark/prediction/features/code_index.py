"""The mapping from code tokens to a model's columns. A token is a code with its system, such as `icd10cm:E119`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from claims_spark.common.arrays import Array, BoolArray, expand_ranges, mark_run_starts
from claims_spark.prediction.features.sparse_matrices import (
    build_from_flat_indices,
    build_indicator_matrix,
    build_multi_hot,
)
from claims_spark.terminology import gem_crosswalk
from claims_spark.terminology.concepts import ConceptMatrix
from claims_spark.terminology.gem_crosswalk import GemTranslator
from claims_spark.terminology.successions import get_default_successor, get_predecessors
from claims_spark.terminology.systems import registry
from claims_spark.terminology.systems.registry import format_code_token, parse_code_token

# Sentinel column indices. They are negative so that `>= 0` selects the real columns.
UNKNOWN = -1
HIDDEN = -2


def get_category_token(token: str) -> str:
    """Return the token of a code's category: `icd10cm:E11` for `icd10cm:E119`."""
    system, code = parse_code_token(token)
    return f"{system}:{registry.get_code_category(system, code)}"


def _is_truncated_code(token: str) -> bool:
    """Return True for a category with subcodes, such as E11, and False for one that is a complete code, such as I10."""
    system, code = parse_code_token(token)
    return token == get_category_token(token) and set(registry.get_code_system(system).get_descendants(code)) != {code}


def _normalize_token(token: str) -> str:
    """Return a saved model's token as ingest now spells it: `icd10:I10` for `icd10:I10X`."""
    system, code = parse_code_token(token)
    return f"{system}:{registry.get_code_system(system).parse(code) or code}"


@dataclass(frozen=True)
class ResolvedCodes:
    """The codes of a batch of rows, resolved to columns. Each array has an entry for each code of each row.

    `token_indices` refer to the distinct `tokens`. `columns` has the category's column and the code's, either of which
    may be UNKNOWN or HIDDEN. A code whose category has no column takes that of its most specific concept, and
    `other_concepts` has a row for each token with the columns of the rest. `shape` is that of `presence`, whose first
    columns are the `categories`. `is_group` marks those of them that are groups or drug classes.
    """

    row_indices: Array
    token_indices: Array
    columns: Array
    tokens: pa.Array
    shape: tuple[int, int]
    categories: Sequence[str]
    column_tokens: Sequence[str]
    other_concepts: sparse.csr_array
    is_group: BoolArray
    concepts: ConceptMatrix

    @property
    def category_count(self) -> int:
        return len(self.categories)

    @property
    def category_columns(self) -> Array:
        return self.columns[:, 0]

    @cached_property
    def category_entries(self) -> tuple[Array, Array]:
        """The index of the entry, and the column, for every category and concept of every entry."""
        entries = np.flatnonzero(self.category_columns >= 0)
        columns = self.category_columns[entries]
        if not self.other_concepts.nnz:
            return entries, columns
        indptr = self.other_concepts.indptr
        other_entries, positions = expand_ranges(indptr[self.token_indices], indptr[self.token_indices + 1])
        return np.append(entries, other_entries), np.append(columns, self.other_concepts.indices[positions])

    @cached_property
    def presence(self) -> sparse.csr_array:
        entries, columns = self.category_entries
        rows = np.append(self.row_indices[entries], self.row_indices)
        return build_multi_hot(rows, np.append(columns, self.columns[:, 1]), self.shape)

    @cached_property
    def categories_per_row(self) -> Array:
        """The number of each row's categories, other than groups."""
        is_counted = np.pad(~self.is_group, (0, self.shape[1] - self.category_count))
        return np.diff(np.append(0, np.cumsum(is_counted[self.presence.indices]))[self.presence.indptr])

    @cached_property
    def _category_runs(self) -> tuple[Array, Array, Array]:
        """The entries in order of row and category, the start of each run of those, and the run's flat index."""
        entries, columns = self.category_entries
        flat_indices = self.row_indices[entries] * self.category_count + columns
        order = np.argsort(flat_indices, kind="stable")
        starts = np.flatnonzero(mark_run_starts(flat_indices[order]))
        return entries[order], starts, flat_indices[order[starts]]

    def reduce_by_category(self, values: Array, ufunc: np.ufunc) -> Array:
        """Reduce `values`, one for each entry, to one for each category of each row."""
        entries, starts, _ = self._category_runs
        return np.asarray(ufunc.reduceat(values[entries], starts))

    def build_category_matrix(self, reduced_values: Array) -> sparse.csr_array:
        """Return the rows-by-categories matrix of a result of `reduce_by_category`."""
        return build_from_flat_indices(self._category_runs[2], reduced_values, (self.shape[0], self.category_count))


class CodeIndex:
    """A cached lookup of the columns of tokens.

    A code without a column uses the columns of its predecessor or default successor in ICD-10-CM, if that has one.

    Args:
        tokens: The token of each column, of which the first `category_count` are categories.
        hidden: Tokens that set no column. A hidden category or concept hides all of its codes.
        frequencies: The training patients of each token, which decide between equivalent codes.
        icd_version: The ICD version of the columns. A code of the other version uses its equivalent's columns.
        concepts: The concepts of each code. Those with a column are categories, the most specific first.
    """

    def __init__(
        self,
        tokens: Sequence[str],
        category_count: int,
        hidden: Sequence[str],
        frequencies: Mapping[str, int],
        icd_version: int | None,
        concepts: ConceptMatrix,
    ) -> None:
        self._concepts = concepts
        self._tokens = tokens
        self._categories = tokens[:category_count]
        self._is_group = np.array([token in concepts.groups for token in self._categories], np.bool_)
        self._column_count, self._category_count, self._icd_version = len(tokens), category_count, icd_version
        self._columns = {token: column for column, token in enumerate(tokens)} | dict.fromkeys(hidden, HIDDEN)
        for token in (*tokens, *hidden):
            self._columns.setdefault(_normalize_token(token), self._columns[token])
        # Hidden codes get the highest frequency, so that their equivalents are hidden too.
        category_counts: dict[registry.Code, int] = {}
        code_counts: dict[registry.Code, int] = {}
        for token, count in (dict(frequencies) | dict.fromkeys(hidden, max(frequencies.values(), default=1))).items():
            counts = category_counts if token == get_category_token(token) else code_counts
            counts[parse_code_token(token)] = count
        self._to_category, self._to_code = GemTranslator(category_counts), GemTranslator(code_counts)
        self._cache: dict[str, tuple[int, int]] = {}

    def _is_other_icd_version(self, token: str) -> bool:
        version = gem_crosswalk.get_icd_version(parse_code_token(token)[0])
        return bool(self._icd_version and version) and version != self._icd_version

    def _get_equivalent_column(self, translator: GemTranslator, token: str) -> int:
        equivalent = translator.find_equivalent_code(parse_code_token(token))
        return self._columns[format_code_token(equivalent)] if equivalent else UNKNOWN

    def _get_columns(self, token: str) -> tuple[int, int]:
        return self._columns.get(get_category_token(token), UNKNOWN), self._columns.get(token, UNKNOWN)

    def _get_columns_across_updates(self, token: str) -> tuple[int, int]:
        """Return the columns of `token`, or of its first relative with a column, or with only a category's column."""
        columns = self._get_columns(token)
        if columns[1] != UNKNOWN or columns[0] == HIDDEN:
            return columns
        code = parse_code_token(token)
        relatives = filter(None, [*get_predecessors(code), get_default_successor(code)])
        candidates = [columns, *(self._get_columns(format_code_token(relative)) for relative in relatives)]
        return min(candidates, key=lambda pair: (pair[1] == UNKNOWN, pair[0] == UNKNOWN))

    def _get_concept_columns(self, token: str) -> list[int]:
        """Return the sorted columns of the concepts of `token`, which start with HIDDEN if any is hidden."""
        return sorted(
            {self._columns.get(concept, UNKNOWN) for concept in self._concepts.get_concepts(token)} - {UNKNOWN}
        )

    def _resolve_token(self, token: str) -> tuple[int, int]:
        category_column, code_column = self._get_columns_across_updates(token)
        if category_column == code_column == UNKNOWN and self._is_other_icd_version(token):
            category_column = self._get_equivalent_column(self._to_category, token)
            if category_column != UNKNOWN and not _is_truncated_code(token):
                code_column = self._get_equivalent_column(self._to_code, token)
        concept_columns = self._get_concept_columns(token)
        if HIDDEN in (category_column, code_column, *concept_columns):
            return HIDDEN, HIDDEN
        # A package's own column is among the full-length codes.
        if not 0 <= category_column < self._category_count:
            category_column = min(concept_columns, default=UNKNOWN)
        return category_column, code_column

    def _find_other_concepts(self, tokens: pa.Array, category_columns: Array) -> sparse.csr_array:
        """Return a row for each of `tokens` with the columns of its concepts, except that in `category_columns`."""
        if not self._concepts.rows:
            return sparse.csr_array((len(tokens), self._category_count), dtype=np.float32)
        rows = [
            [] if first == HIDDEN else [column for column in self._get_concept_columns(token) if column != first]
            for token, first in zip(tokens.to_pylist(), category_columns.tolist(), strict=True)
        ]
        columns = np.array([column for row in rows for column in row], np.int32)
        return build_indicator_matrix(np.cumsum([0, *map(len, rows)]), columns, self._category_count)

    def find_columns(self, tokens: pa.Array) -> Array:
        """Return a row of (category column, code column) for each of `tokens`. Either may be UNKNOWN or HIDDEN."""
        strings = tokens.to_pylist()
        for token in set(strings) - self._cache.keys():
            self._cache[token] = self._resolve_token(token)
        return np.array([self._cache[token] for token in strings], np.int64).reshape(-1, 2)

    def resolve_lists(self, token_lists: pa.Array) -> ResolvedCodes:
        # Tokens repeat heavily, so Python looks up only the distinct ones.
        encoded = token_lists.flatten().dictionary_encode()
        indices = encoded.indices.to_numpy()
        rows = np.repeat(np.arange(len(token_lists)), pc.list_value_length(token_lists).to_numpy())
        token_columns = self.find_columns(encoded.dictionary)
        return ResolvedCodes(
            row_indices=rows,
            token_indices=indices,
            columns=token_columns[indices],
            tokens=encoded.dictionary,
            shape=(len(token_lists), self._column_count),
            categories=self._categories,
            column_tokens=self._tokens,
            other_concepts=self._find_other_concepts(encoded.dictionary, token_columns[:, 0]),
            is_group=self._is_group,
            concepts=self._concepts,
        )
