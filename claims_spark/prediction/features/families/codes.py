"""The presence of codes and, in a forecast, each category's days, recency and hospital care."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import Array, BoolArray, DayArray, find_distinct_pairs, mark_run_starts, to_epoch_day
from claims_spark.config.prediction import PredictionConfig
from claims_spark.prediction.cohort.time_windows import CohortWindow
from claims_spark.prediction.features.base import FeatureFamily, TrainingSample
from claims_spark.prediction.features.code_index import CodeIndex, ResolvedCodes, get_category_token
from claims_spark.prediction.features.concept_columns import find_hidden_codes, select_tokens
from claims_spark.privacy.cell_suppression import MIN_SHARED_PATIENTS, round_significant
from claims_spark.records.care_settings import EMERGENCY, INPATIENT
from claims_spark.records.encounter_view import EncounterView
from claims_spark.records.history import Events, EventsOnly
from claims_spark.records.population import Population
from claims_spark.terminology import gem_crosswalk
from claims_spark.terminology.concepts import ConceptMatrix
from claims_spark.terminology.systems.registry import format_code_token, parse_code_token

RECENCY = "recency"
_DETAILS = ("days", RECENCY, "in hospital")


@dataclass(frozen=True)
class InputCodes:
    """Distinct (patient, code) pairs, sorted by patient.

    In a forecast, `details` has each pair's number of distinct days (`code_days`), the days since the last one
    (`code_days_ago`), and whether any was in a hospital (`code_in_hospital`).
    """

    patient: Array
    code: Array
    details: Mapping[str, Array] | None = None


def select_recorded_codes(events: Events, window: CohortWindow) -> InputCodes:
    """Return the input codes of an identification model: all of them, or those dated up to `window.as_of`."""
    if not window.as_of or window.uses_every_claim:
        return InputCodes(*find_distinct_pairs(events.patient, events.code))
    is_past = events.day <= to_epoch_day(window.as_of)
    return InputCodes(*find_distinct_pairs(events.patient[is_past], events.code[is_past]))


def select_lookback_codes(events: Events, encounters: EncounterView, first_day: int, index_day: int) -> InputCodes:
    """Return the input codes of a forecast, as known on `index_day`. `encounters` cover the same days.

    The codes of a stay are dated by its first day, so that the number of its bills does not matter.
    """

    def is_in_lookback(day: DayArray, received: DayArray) -> BoolArray:
        return (day >= first_day) & (day <= index_day) & (received <= index_day)

    is_active = is_in_lookback(events.day, events.received)
    withdrawn = events.withdrawn
    was_active = is_in_lookback(withdrawn.day, withdrawn.received) & (withdrawn.until > index_day)
    patient = np.concatenate([events.patient[is_active], withdrawn.patient[was_active]])
    code = np.concatenate([events.code[is_active], withdrawn.code[was_active]])
    day = np.concatenate([events.day[is_active], withdrawn.day[was_active]])
    day = encounters.stays.backdate_to_admission(patient, day)
    patient, code, day = (values[day >= first_day] for values in (patient, code, day))

    code_count = max(len(events.codes), 1)
    patient_code, days_ago = find_distinct_pairs(patient.astype(np.int64) * code_count + code, index_day - day)
    patient, code = np.divmod(patient_code, code_count)
    hospital_encounters = encounters.select_care_settings((INPATIENT, EMERGENCY))
    in_hospital = hospital_encounters.has_encounter_on(patient, index_day - days_ago)
    starts = np.flatnonzero(mark_run_starts(patient_code))
    details = {
        "code_days": np.diff(starts, append=len(patient_code)).astype(np.int32),
        "code_days_ago": days_ago[starts],
        "code_in_hospital": np.logical_or.reduceat(in_hospital, starts),
    }
    return InputCodes(patient[starts], code[starts], details)


def count_input_codes(window: CohortWindow, history: EventsOnly) -> Iterator[pa.Table]:
    """Yield the number of `patients` with each `token` on the days from which `window` takes its inputs."""
    events = history.events
    is_input = np.ones(len(events.day), np.bool_)
    if window.as_of and not window.uses_every_claim:
        days_ago = to_epoch_day(window.as_of) - events.day
        is_input = (days_ago >= 0) & (days_ago < (window.forecast.lookback_days if window.forecast else np.inf))
    patient_counts = np.bincount(find_distinct_pairs(events.patient[is_input], events.code[is_input])[1])
    indices = np.flatnonzero(patient_counts)
    yield pa.table({"token": events.tokens.take(indices), "patients": patient_counts[indices]})


def _pool_icd_versions(counts: Mapping[str, int]) -> tuple[dict[str, int], int | None]:
    """Add the rarer ICD version's categories to their equivalents. Return the counts and the more frequent version."""
    categories = {parse_code_token(token): counts[token] for token in counts if token == get_category_token(token)}
    matches = gem_crosswalk.match_across_icd_versions(categories)
    equivalents = {format_code_token(code): format_code_token(other) for code, other in matches.items()}
    pooled = {token: count for token, count in counts.items() if get_category_token(token) not in equivalents}
    for token, equivalent in equivalents.items():
        pooled[equivalent] += counts[token]
    by_version: Counter[int | None] = Counter()
    for (system, _), count in categories.items():
        by_version[gem_crosswalk.get_icd_version(system)] += count
    return pooled, max(filter(None, sorted(by_version, key=str)), key=by_version.__getitem__, default=None)


@dataclass(frozen=True)
class CodePresenceFamily(FeatureFamily):
    """A multi-hot column for each of `categories`, and then for each of the full-length `codes`.

    A concept is a category, and a package of a drug is a full-length code of its ingredient.

    Attributes:
        hidden: Tokens that the model must not see. A code sets no column if it, its category or a concept is hidden.
        icd_version: The ICD version into which the other one's codes are translated, if any.
        frequencies: The approximate number of training patients of each column, which decides between equivalents.
        concepts: The concepts of the study's codes, so that no later table changes the columns of those codes.
    """

    name = "codes"
    version = 2
    categories: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    icd_version: int | None = None
    frequencies: tuple[int, ...] = ()
    concepts: ConceptMatrix = field(default_factory=ConceptMatrix)

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self:
        return cls()

    @classmethod
    def upgrade_spec(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Version 1 has no concepts."""
        return fields | {"concepts": {"sources": [], "rows": []}}

    def fit(self, sample: TrainingSample) -> Self:
        """Select the tokens that at least `prediction.min_patients` training patients have."""
        counts, icd_version = _pool_icd_versions(sample.patients_by_token)
        categories, codes = select_tokens(counts, self.concepts, sample.config.min_patients)
        codes = codes if sample.config.full_codes else ()
        # A model directory is shared with others, so it holds no exact or small count.
        rounded_counts = (int(round_significant(counts[token])) for token in categories + codes)
        frequencies = tuple(max(count, MIN_SHARED_PATIENTS) for count in rounded_counts)
        return replace(self, categories=categories, codes=codes, icd_version=icd_version, frequencies=frequencies)

    def _select_columns(self, is_selected: Callable[[str], bool]) -> Self:
        """Return this family with the selected columns, less any package that is left without an ingredient."""
        categories = tuple(filter(is_selected, self.categories))
        parents = set(categories)
        codes = tuple(
            code for code in self.codes if is_selected(code) and not parents.isdisjoint(self._get_parents(code))
        )
        counts = dict(zip(self.categories + self.codes, self.frequencies, strict=False))
        frequencies = tuple(counts[token] for token in categories + codes if token in counts)
        return replace(self, categories=categories, codes=codes, frequencies=frequencies)

    def _get_parents(self, code: str) -> list[str]:
        return self.concepts.get_ingredients(code) or [get_category_token(code)]

    def hide_tokens(self, tokens: Iterable[str]) -> Self:
        """Hide `tokens`, their codes, and each concept that is left without a code, which hides new codes too."""
        hidden = {*self.hidden, *tokens}
        hidden_codes = find_hidden_codes(self.concepts, hidden)
        hidden |= {concept for concept, codes in self.concepts.codes_by_concept.items() if codes <= hidden_codes}

        def is_visible(token: str) -> bool:
            return token not in hidden and token not in hidden_codes and get_category_token(token) not in hidden

        return replace(self._select_columns(is_visible), hidden=tuple(sorted(hidden)))

    def hide_from_shared_matrix(self, tokens: Iterable[str]) -> Self:
        """Hide `tokens`, and drop every concept's column that they set in a matrix that this family encoded."""
        family = self.hide_tokens(tokens)
        codes = find_hidden_codes(self.concepts, family.hidden) - find_hidden_codes(self.concepts, self.hidden)
        leaking = {concept for code in codes for concept in self.concepts.get_concepts(code)}
        return family._select_columns(lambda token: token not in leaking)

    def omit(self, inputs: Collection[str]) -> Self:
        return self.hide_tokens(token for token in self.categories if token in inputs)

    def build_index(self) -> CodeIndex:
        tokens = self.categories + self.codes
        frequencies = dict(zip(tokens, self.frequencies, strict=False))
        return CodeIndex(tokens, len(self.categories), self.hidden, frequencies, self.icd_version, self.concepts)

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return self.categories + self.codes

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> sparse.csr_array:
        return codes.presence

    def get_code_tokens(self, categories: Sequence[str]) -> Sequence[str]:
        return self.categories + self.codes

    def explain(self, categories: Sequence[str]) -> Sequence[str]:
        columns = {token: column for column, token in enumerate(self.categories)}
        parents = (
            min(self._get_parents(code), key=lambda token: columns.get(token, len(columns))) for code in self.codes
        )
        return [*self.categories, *parents]


@dataclass(frozen=True)
class CodeDetailsFamily(FeatureFamily):
    """A forecast's columns for each of _DETAILS and each category, aggregated over the category's codes."""

    name = "code_details"
    lookback_days: int

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        return cls(config.forecast.lookback_days) if config.forecast else None

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return [f"{detail} {token}" for detail in _DETAILS for token in categories]

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> sparse.csr_array:
        def aggregate_column(name: str, ufunc: np.ufunc) -> Array:
            return codes.reduce_by_category(rows[name].flatten().to_numpy(zero_copy_only=False), ufunc)

        days = np.log(aggregate_column("code_days", np.add)) / 2
        recency = 1 - aggregate_column("code_days_ago", np.minimum) / self.lookback_days
        in_hospital = aggregate_column("code_in_hospital", np.logical_or)
        details = (days, recency, in_hospital)
        return sparse.hstack([codes.build_category_matrix(values) for values in details], "csr")

    def get_code_tokens(self, categories: Sequence[str]) -> Sequence[str]:
        return [*categories] * len(_DETAILS)

    def explain(self, categories: Sequence[str]) -> Sequence[str]:
        return self.get_code_tokens(categories)
