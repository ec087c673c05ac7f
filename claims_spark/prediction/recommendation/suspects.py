"""The choice of each patient's suspected conditions, and of the evidence for them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, build_list_column, to_mask
from claims_spark.embedding.evaluation import split_row_batches
from claims_spark.prediction.evaluation.ablation import select_top_contributions
from claims_spark.prediction.features.base import HistorySnapshot
from claims_spark.prediction.features.code_index import ResolvedCodes, get_category_token
from claims_spark.prediction.features.code_labels import choose_entries, describe_categories
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import FeatureRows
from claims_spark.prediction.features.selection import TrainingCounts
from claims_spark.prediction.features.sparse_matrices import build_multi_hot
from claims_spark.prediction.recommendation.ease import Regressions
from claims_spark.records.demographics import resolve_demographics
from claims_spark.terminology.conditions import get_condition_keys, is_chronic_condition
from claims_spark.terminology.demographic_limits import get_demographic_limits
from claims_spark.terminology.descriptions import Descriptions
from claims_spark.terminology.gem_crosswalk import get_icd_version
from claims_spark.terminology.systems.registry import parse_code_token

_MAX_EVIDENCE = 3
# An input is evidence of a condition if its weight is at least this many standard errors.
_MIN_EVIDENCE_Z_SCORE = 3
# A sex or age band rules out a condition that it has under this fraction of its share of, as from coding errors alone.
_MIN_PREVALENCE_RATIO = 0.03
_HAS_DIED = "has_died"


def extract_deaths(snapshot: HistorySnapshot) -> dict[str, BoolArray]:
    return {_HAS_DIED: resolve_demographics(snapshot.history.people, None).death != NO_DAY}


def find_condition_columns(features: FeatureEncoder, diagnosis_systems: Collection[str]) -> Array:
    """Return the columns of the categories that can be suspected."""
    codes = map(parse_code_token, features.categories)
    return np.flatnonzero([is_chronic_condition(code, diagnosis_systems) for code in codes])


def _match_equivalents(tokens: Sequence[str], conditions: Sequence[str]) -> sparse.csr_array:
    """Return a matrix with a one where one of `tokens` records the same condition as one of `conditions`."""
    columns_by_key: dict[str, list[int]] = {}
    for column, token in enumerate(conditions):
        for key in get_condition_keys(parse_code_token(token)):
            columns_by_key.setdefault(key, []).append(column)
    pairs = [
        (row, column)
        for row, token in enumerate(tokens)
        for key in get_condition_keys(parse_code_token(token))
        for column in columns_by_key.get(key, ())
    ]
    rows, columns = np.array(pairs, np.int64).reshape(-1, 2).T
    return build_multi_hot(rows, columns, (len(tokens), len(conditions)))


def _name_in_version(features: FeatureEncoder, columns: Array, counts: TrainingCounts, version: int) -> list[str]:
    """Return, for each of `columns`, the most frequent category of the ICD `version` that sets it, or else its own."""
    patient_counts = counts.patients_by_token
    tokens = [
        token for token in patient_counts if _get_version(token) == version and token == get_category_token(token)
    ]
    tokens.sort(key=patient_counts.__getitem__)
    matches = features.encode_categories(pa.array([[token] for token in tokens], pa.list_(pa.string()))).tocoo()
    names = dict(enumerate(features.categories))
    if features.icd_version != version:
        names |= {column: tokens[row] for row, column in zip(matches.row, matches.col, strict=True)}
    return [names[column] for column in columns]


def _get_version(token: str) -> int | None:
    return get_icd_version(parse_code_token(token)[0])


def _build_catalog(tokens: Sequence[str], descriptions: Descriptions) -> pa.Table:
    codes = map(parse_code_token, tokens)
    rows = [
        {"system": system, "code": code, "description": descriptions.get_description(system, code)}
        for system, code in codes
    ]
    return pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(("system", "code", "description"), pa.string())))


def _find_icd10_patients(codes: ResolvedCodes) -> BoolArray:
    is_icd10 = np.array([_get_version(token) == 10 for token in codes.tokens.to_pylist()], np.bool_)
    return np.asarray(np.bincount(codes.row_indices[is_icd10[codes.token_indices]], minlength=codes.shape[0]) > 0)


def _select_suspects(scores: Array, equivalents: BoolArray, top_k: int) -> tuple[Array, Array, Array]:
    """Return the row, rank and condition of each row's highest positive `scores`, no two of them equivalent."""
    scores = scores.copy()
    selected = np.full((len(scores), top_k), -1)
    for index in range(min(top_k, scores.shape[1])):
        best = scores.argmax(axis=1)
        selected[:, index] = np.where(scores[np.arange(len(scores)), best] > 0, best, -1)
        scores[equivalents[best]] = 0
    rows, indices = np.nonzero(selected >= 0)
    return rows, indices + 1, selected[rows, indices]


@dataclass(frozen=True)
class SuspectModel:
    """The regressions of the conditions in `columns`. Each matrix has a row for each input and a column for each.

    Attributes:
        evidence: The effects of the categories and codes that are evidence of the condition, without age and sex.
        icd10_tokens: Each condition as it is named for a patient with any ICD-10 code. `tokens` name it for the others.
        exclusions: A one for each sex and age band in which the training patients almost never have the condition.
    """

    features: FeatureEncoder
    columns: Array
    tokens: Sequence[str]
    icd10_tokens: Sequence[str]
    intercepts: Array
    weights: Array
    evidence: sparse.csr_array
    exclusions: sparse.csr_array

    @classmethod
    def from_regressions(
        cls, features: FeatureEncoder, columns: Array, fit: Regressions, gram: Array, counts: TrainingCounts
    ) -> Self:
        is_code = (np.arange(len(gram)) < len(features.categories + features.codes))[:, None]
        is_evidence = is_code & (fit.effects > _MIN_EVIDENCE_Z_SCORE * fit.standard_errors)
        expected = np.outer(np.diag(gram), np.diag(gram)[columns]) / counts.patients[-1]
        is_excluded = ~is_code & (gram[:, columns] <= _MIN_PREVALENCE_RATIO * expected)
        return cls(
            features=features,
            columns=columns,
            tokens=_name_in_version(features, columns, counts, 9),
            icd10_tokens=_name_in_version(features, columns, counts, 10),
            intercepts=fit.intercepts,
            weights=fit.weights,
            evidence=sparse.csr_array((fit.effects * is_evidence)[is_code[:, 0]]),
            exclusions=sparse.csr_array(is_excluded, dtype=np.float32),
        )

    def _find_ruled_out(self, patients: pa.RecordBatch, tokens: Sequence[str]) -> BoolArray:
        """Return a mask with a row for each patient: of the `tokens` that their sex, age or death excludes."""
        limits = [get_demographic_limits(parse_code_token(token)) for token in tokens]
        ages = patients["age"].to_numpy(zero_copy_only=False)[:, None]
        ruled_out = (ages < [each.min_age for each in limits]) | (ages > [each.max_age for each in limits])
        for sex in {each.sex for each in limits} - {None}:
            is_other_sex = to_mask(pc.not_equal(patients["sex"], sex))
            ruled_out |= np.outer(is_other_sex, [each.sex == sex for each in limits])
        return np.asarray(ruled_out | to_mask(patients[_HAS_DIED])[:, None])

    def _match_conditions(self, tokens: Sequence[str]) -> sparse.csr_array:
        return _match_equivalents(tokens, self.tokens) + _match_equivalents(tokens, self.icd10_tokens)

    def _find_recorded(self, codes: ResolvedCodes) -> sparse.csr_array:
        """Return a matrix that is non-zero where a patient has any code, however rare, that records a condition."""
        has_code = build_multi_hot(codes.row_indices, codes.token_indices, (codes.shape[0], len(codes.tokens)))
        return has_code @ self._match_conditions(codes.tokens.to_pylist()) + codes.presence[:, self.columns]

    def _resolve_specifically(self, codes: ResolvedCodes) -> ResolvedCodes:
        """Return `codes` with each full-length code that has a column as a category of its own."""
        columns = np.repeat(codes.columns.max(axis=1, keepdims=True), 2, axis=1)
        tokens = self.features.categories + self.features.codes
        return replace(codes, columns=columns, categories=tokens, is_group=np.zeros(len(tokens), np.bool_))

    def _describe_evidence(
        self, codes: ResolvedCodes, rows: Array, conditions: Array, descriptions: Descriptions
    ) -> pa.Array:
        weights = sparse.csr_array(self.evidence.T)[conditions]
        suspects, categories = select_top_contributions(weights.multiply(codes.presence[rows]), _MAX_EVIDENCE)
        entries = choose_entries(codes, rows[suspects], categories)
        return build_list_column(suspects, describe_categories(codes, categories, entries, descriptions), len(rows))

    def list_suspects(self, top_k: int, descriptions: Descriptions, feature_rows: FeatureRows) -> Iterator[pa.Table]:
        """Yield up to `top_k` rows for each living patient: the likeliest conditions with evidence and no record."""
        block = feature_rows.to_record_batch()
        catalog = _build_catalog([*self.tokens, *self.icd10_tokens], descriptions)
        equivalents = self._match_conditions(self.tokens).toarray() + self._match_conditions(self.icd10_tokens) > 0
        for chunk in filter(len, split_row_batches(np.arange(len(block)), len(self.columns))):
            patients = block.take(chunk)
            encoded = self.features.encode(patients)
            scores = encoded.matrix @ self.weights + self.intercepts
            specific = self._resolve_specifically(encoded.codes)
            scores *= (specific.presence @ self.evidence).toarray() > 0
            scores[self._find_ruled_out(patients, self.tokens) | self._find_ruled_out(patients, self.icd10_tokens)] = 0
            scores[(self._find_recorded(encoded.codes) + encoded.matrix @ self.exclusions).nonzero()] = 0
            rows, ranks, selected = _select_suspects(scores, equivalents, top_k)
            names = catalog.take(selected + len(self.tokens) * _find_icd10_patients(encoded.codes)[rows])
            columns = {name: patients[name].take(rows) for name in ("patient_id", "age", "sex")}
            columns |= {name: names[name] for name in names.column_names}
            columns |= {"rank": ranks, "score": scores[rows, selected].astype(np.float64)}
            yield pa.table(columns | {"evidence": self._describe_evidence(specific, rows, selected, descriptions)})
