"""The CMS-HCC and HHS-HCC risk scores of the look-back's codes."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from claims_spark.common.arrays import Array, BoolArray, find_distinct_pairs, pack_keys, to_mask
from claims_spark.common.hashing import hash_rows
from claims_spark.common.strings import hash_string_bytes
from claims_spark.config.prediction import PredictionConfig
from claims_spark.errors import DataError
from claims_spark.prediction.features.base import FeatureFamily, ReasonSplit, TrainingSample
from claims_spark.prediction.features.code_index import HIDDEN, ResolvedCodes
from claims_spark.prediction.features.families.codes import CodePresenceFamily
from claims_spark.prediction.features.reason_splits import split_among_categories
from claims_spark.records.history import SEX_NAMES
from claims_spark.records.population import Population
from claims_spark.terminology import hcc
from claims_spark.terminology.systems import registry

_SCORED_SYSTEMS = (registry.ICD9, registry.ICD10CM)
#: The scores apply if this fraction of the diagnoses are not truncated, and of the rows have an age and a sex.
_MIN_USABLE_FRACTION = 0.75
_DEFAULT_SEX = "F"
_REASON = "hcc scores"


def _is_scored_diagnosis(code: registry.Code) -> bool:
    """Return True for a US code other than a category with subcodes, which determines no HCC."""
    system = registry.get_code_system(code[0])
    return code[0] in _SCORED_SYSTEMS and not (
        system.get_category(code[1]) == code[1] and system.has_subdivisions(code[1])
    )


def _has_usable_inputs(rows: pa.Table) -> bool:
    counts = pc.value_counts(pc.list_flatten(rows["codes"])).to_pylist()
    by_code = {registry.parse_code_token(entry["values"]): entry["counts"] for entry in counts}
    diagnosis_count = sum(count for code, count in by_code.items() if code[0] in registry.ICD_DIAGNOSES)
    scored_count = sum(count for code, count in by_code.items() if _is_scored_diagnosis(code))
    has_demographics = len(rows.select(["age", "sex"]).drop_null()) > _MIN_USABLE_FRACTION * len(rows)
    return has_demographics and scored_count > _MIN_USABLE_FRACTION * diagnosis_count


def _find_scored_entries(model: hcc.HccModel, codes: ResolvedCodes) -> tuple[list[hcc.MappedCode | None], BoolArray]:
    """Return each distinct token as `model` has it, and a mask of the entries that have a category and are visible."""
    matches = [model.map_code(registry.parse_code_token(token)) for token in codes.tokens.to_pylist()]
    is_mapped = np.array([match is not None for match in matches], np.bool_)
    return matches, is_mapped[codes.token_indices] & (codes.category_columns != HIDDEN)


def _find_representatives(matches: Sequence[hcc.MappedCode | None]) -> Array:
    """Return for each of `matches` the index of the first that scores alike: with the same categories and no edit."""
    keys = (match if match is None or match.has_edits else match.categories for match in matches)
    first_indices: dict[Hashable, int] = {}
    return np.array([first_indices.setdefault(key, index) for index, key in enumerate(keys)], np.int64)


def _compute_once_per_key(compute: Callable[[int], float], keys: Array) -> Array:
    """Return a value for each of `keys`. `compute` is called once for each distinct key, with its first index."""
    _, first_indices, value_indices = np.unique(keys, return_index=True, return_inverse=True)
    values = np.array([compute(index) for index in first_indices.tolist()])
    return np.asarray(values[value_indices])


@dataclass(frozen=True)
class HccEdition:
    """The tables of one `year` of the model `name`, and their `HccModel.fingerprint` in training."""

    name: str
    year: int
    fingerprint: str

    def load_model(self) -> hcc.HccModel:
        return hcc.load_hcc_model(self.name, self.year)

    def is_reproducible(self) -> bool:
        try:
            return self.load_model().fingerprint == self.fingerprint
        except ValueError:
            return False


@dataclass(frozen=True)
class HccScoreFamily(FeatureFamily):
    """A forecast's `log(1 + score)` for each of `editions`, which is empty if the claims support none.

    `default_age`, the training patients' median, is the age at which a patient without one is scored.
    """

    name = "hcc_scores"
    editions: tuple[HccEdition, ...] = ()
    package_version: str = ""
    default_age: int = 0

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        has_diagnoses = not set(_SCORED_SYSTEMS).isdisjoint(population.diagnosis_systems)
        return cls() if config.forecast and config.demographics and has_diagnoses else None

    def fit(self, sample: TrainingSample) -> Self:
        if not _has_usable_inputs(sample.rows):
            return self
        editions = tuple(
            HccEdition(name, model.default_year, hcc.load_hcc_model(name, model.default_year).fingerprint)
            for name, model in hcc.HCC_MODELS.items()
        )
        median_age = int(np.median(sample.rows["age"].drop_null().to_numpy()))
        return type(self)(editions, metadata.version(hcc.PACKAGE_NAME), median_age)

    def _load_models(self) -> list[hcc.HccModel]:
        return [edition.load_model() for edition in self.editions]

    def validate_population(self, population: Population) -> None:
        if not all(edition.is_reproducible() for edition in self.editions):
            raise DataError(
                f"this model uses the HCC scores of {hcc.PACKAGE_NAME} {self.package_version}, which the installed "
                f"version {metadata.version(hcc.PACKAGE_NAME)} does not reproduce: install "
                f"{hcc.PACKAGE_NAME}=={self.package_version}, or train again with `claims-spark run --force`"
            )

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return [edition.name for edition in self.editions]

    def _compute_scores(self, model: hcc.HccModel, rows: pa.RecordBatch, codes: ResolvedCodes) -> Array:
        """Return each row's score: a term for its age and sex, and one for its conditions, which many rows share."""
        matches, is_scored = _find_scored_entries(model, codes)
        representatives = _find_representatives(matches)[codes.token_indices[is_scored]]
        row_indices, token_indices = find_distinct_pairs(codes.row_indices[is_scored], representatives)
        offsets = np.searchsorted(row_indices, np.arange(len(rows) + 1))
        ages = rows["age"].fill_null(self.default_age).to_numpy()
        sexes = rows["sex"].fill_null(_DEFAULT_SEX).dictionary_encode()
        sex_indices, sex_names = sexes.indices.to_numpy(), sexes.dictionary.to_pylist()

        def get_demographic_score(row: int) -> float:
            return model.get_demographic_score(int(ages[row]), sex_names[sex_indices[row]])

        def compute_condition_score(row: int) -> float:
            indices = token_indices[offsets[row] : offsets[row + 1]].tolist()
            row_matches = [match for index in indices if (match := matches[index])]
            return model.compute_condition_score(int(ages[row]), sex_names[sex_indices[row]], row_matches)

        code_hashes = np.zeros(len(rows), np.uint64)
        np.add.at(code_hashes, row_indices, hash_string_bytes(codes.tokens)[token_indices])
        # An edit may depend on the exact age, and otherwise only the segment matters.
        has_edits = np.array([match is not None and match.has_edits for match in matches], np.bool_)
        edit_counts = np.bincount(row_indices, has_edits[token_indices], len(rows))
        edit_ages = np.where(edit_counts > 0, ages, 0)
        profiles = hash_rows(code_hashes, edit_ages, np.digitize(ages, model.segment_ages), sex_indices)
        condition_scores = _compute_once_per_key(compute_condition_score, profiles)
        demographic_scores = _compute_once_per_key(get_demographic_score, pack_keys(ages, sex_indices, len(sex_names)))
        return np.asarray(demographic_scores + condition_scores)

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> Array:
        scores = [self._compute_scores(model, rows, codes) for model in self._load_models()]
        return np.asarray(np.log1p(np.maximum(np.column_stack(scores or [np.zeros((len(rows), 0))]), 0)))

    def explain(self, categories: Sequence[str]) -> Sequence[str]:
        return [_REASON] * len(self.editions)

    def get_reference_values(self) -> Array:
        """Return the columns of a woman and a man of `default_age` who have no condition."""
        models = self._load_models()
        scores = [[model.get_demographic_score(self.default_age, sex) for model in models] for sex in SEX_NAMES]
        return np.asarray(np.log1p(scores))

    def split_reasons(
        self, rows: pa.RecordBatch, codes: ResolvedCodes, categories: Sequence[str]
    ) -> Iterator[ReasonSplit]:
        """Credit the scores to each code by what it adds on its own, or to age if no code has an HCC."""
        if not self.editions:
            return
        weights = np.zeros(len(codes.token_indices))
        for model in self._load_models():
            matches, is_scored = _find_scored_entries(model, codes)
            increments = [
                model.compute_condition_score(self.default_age, _DEFAULT_SEX, [match]) if match else 0
                for match in matches
            ]
            weights += np.maximum(increments, 0)[codes.token_indices] * is_scored
        yield split_among_categories(_REASON, codes, categories, weights)
        is_from_age = (np.bincount(codes.row_indices, weights, len(rows)) == 0) & to_mask(rows["age"].is_valid())
        yield ReasonSplit(_REASON, ["age"], sparse.csr_array(1.0 * is_from_age[:, None]))

    def describe_reason(self, reason: str, rows: pa.RecordBatch, indices: Array) -> list[str]:
        selected = rows.take(indices)
        codes = CodePresenceFamily().build_index().resolve_lists(selected["codes"])
        scores = zip(
            *(self._compute_scores(model, selected, codes).tolist() for model in self._load_models()), strict=True
        )
        template = " and ".join(f"{model.description} score {{:.2f}}" for model in self._load_models())
        return [template.format(*values) for values in scores]
