"""One pass over the histories that builds a feature row, with labels, for each patient and index date."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, build_list_column, to_date_column, to_epoch_day
from claims_spark.common.hashing import hash_to_unit_interval
from claims_spark.prediction.cohort import eligibility
from claims_spark.prediction.cohort.admission_mix import build_admission_columns
from claims_spark.prediction.cohort.counts import Candidates, CohortCounts, count_cohort
from claims_spark.prediction.cohort.eligibility import ELIGIBLE, MemberStatus
from claims_spark.prediction.cohort.horizons import compute_outcome_columns
from claims_spark.prediction.cohort.labels import Horizon, Outcome, compute_identification_labels
from claims_spark.prediction.cohort.population import PopulationFilter
from claims_spark.prediction.cohort.splits import compute_split_buckets
from claims_spark.prediction.cohort.time_windows import CohortWindow
from claims_spark.prediction.features.attributes import extract_attribute_columns
from claims_spark.prediction.features.base import HistorySnapshot
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families.codes import InputCodes, select_lookback_codes, select_recorded_codes
from claims_spark.prediction.features.families.coverage import CoverageFamily
from claims_spark.records.demographics import Demographics, resolve_demographics, resolve_demographics_as_of
from claims_spark.records.encounter_view import EncounterView
from claims_spark.records.history import Events, ForecastHistory

ROWS_PER_BLOCK = 2**16
#: A function that returns further columns of the feature rows, as `FeatureFamily.extract` does.
Extractor = Callable[[HistorySnapshot], Mapping[str, Any]]


@dataclass(frozen=True)
class ExtractionPlan:
    """A window for each index date, the outcomes to label, and the encoder whose families add their columns."""

    windows: Sequence[CohortWindow]
    outcomes: Sequence[Outcome] = ()
    seed: int = 0
    features: FeatureEncoder = field(default_factory=FeatureEncoder)
    #: Whether ineligible patients have a row too. Those outside the `population` never have one.
    keeps_ineligible: bool = False
    population: PopulationFilter = field(default_factory=PopulationFilter)
    #: The codes of `forecast.index_event`, if it has any.
    event_codes: Outcome | None = None
    #: The columns of the patient tables, and any other columns, that the rows carry and no family sees.
    attributes: Sequence[str] = ()
    extractors: Sequence[Extractor] = ()

    @property
    def selects_subset(self) -> bool:
        """Whether a population or an index event leaves some eligible members without a row."""
        return bool(self.windows[0].event_rules or self.population.exclusion_rules)

    @property
    def exclusion_rules(self) -> list[str]:
        return [*self.windows[0].event_rules, *self.windows[0].exclusion_rules, *self.population.exclusion_rules]


@dataclass(frozen=True)
class FeatureRows:
    """A block of `rows`, one for each patient and index date. No patient is in two blocks.

    The first block of each history carries the counts of that history's cohort.

    | Columns | Contents |
    |---|---|
    | `patient_id`, `index_date`, `age`, `sex`, `eligible` | |
    | `window_index` | the index of the row's window in the plan |
    | `member_status` | a `MemberStatus`, which in scoring says why a patient is not eligible |
    | `codes` | the tokens of the input codes |
    | `code_days`, `code_days_ago`, `code_in_hospital` | in a forecast, the details of each of `codes` |
    | `upcoming` | in a forecast, the tokens of the codes in the horizon |
    | those of each `FeatureFamily.extract` | |
    | `labels` | one for each outcome: the observed value or, after `censoring`, NaN if censored |
    | `outcome_days` | in a forecast, for each outcome, the day of the horizon on which its label became final |
    | those of `build_admission_columns` | in a forecast, the type of stay for each admission target |
    | `observed_days` | in a forecast, the days of the horizon before disenrollment |
    | `has_follow_up` | in a forecast, whether the patient is observed on any day of the horizon |
    | `enrolled_days` | in a forecast with enrollment spans, the covered days of the look-back |
    | `activity_mask` | in a forecast without enrollment spans, the intervals of the horizon with a claim |
    | `weights`, `exposures`, `is_censored` | added by `censoring` if anyone is lost to follow-up |
    | `labels@30` and so on | those of each shorter horizon, which `select_horizon_columns` selects |
    | `slice`, `draw` | the split bucket, and a uniform hash in [0, 1), both from the id and the seed alone |
    | `in_both_periods` | whether the patient is eligible at both a training date and a test date |
    """

    rows: pa.Table
    counts: CohortCounts

    def to_record_batch(self) -> pa.RecordBatch:
        return combine_to_batch(self.rows)


@dataclass(frozen=True)
class CohortCountsOnly:
    counts: CohortCounts


def combine_to_batch(rows: pa.Table) -> pa.RecordBatch:
    return pa.RecordBatch.from_pydict({name: rows[name].combine_chunks() for name in rows.column_names})


def get_index_days(rows: pa.RecordBatch | pa.Table) -> Array:
    """Return each row's `index_date` as an epoch day, which is 0 outside a forecast."""
    return np.asarray(rows["index_date"].cast(pa.int32()).fill_null(0).to_numpy())


def get_labels(rows: pa.RecordBatch) -> Array:
    return get_target_values(rows, "labels")


def get_target_values(rows: pa.RecordBatch, name: str) -> Array:
    """Return the list column `name` with a column for each outcome. Absent `weights` and `exposures` are all 1."""
    if name not in rows.schema.names:
        return np.ones((len(rows), rows["labels"].type.list_size))
    return np.asarray(rows[name].flatten().to_numpy()).reshape(len(rows), rows[name].type.list_size)


def build_target_column(values: Array) -> pa.Array:
    """Return a list column from `values`, which has a column for each outcome."""
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])


@dataclass(frozen=True)
class _WindowColumns:
    """All patients of a block at one index date. `failed_rule` is the first eligibility rule that each fails."""

    columns: dict[str, Any]
    labels: list[Array]
    failed_rule: Array
    has_inputs: BoolArray
    is_followed: BoolArray


def _build_input_columns(
    plan: ExtractionPlan, snapshot: HistorySnapshot, codes: InputCodes, demographics: Demographics
) -> dict[str, Any]:
    events = snapshot.history.events
    lists = {"codes": events.tokens.take(codes.code)} | {key: pa.array(v) for key, v in (codes.details or {}).items()}
    columns = {name: build_list_column(codes.patient, values, events.patient_count) for name, values in lists.items()}
    columns |= {"age": demographics.to_age_column(), "sex": demographics.to_sex_column()}
    for extract in (*(family.extract for family in plan.features.families), *plan.extractors):
        columns |= extract(snapshot)
    return columns | extract_attribute_columns(plan.attributes, snapshot)


def _build_identification_rows(
    plan: ExtractionPlan, window: CohortWindow, history: ForecastHistory, final_events: Events
) -> _WindowColumns:
    events, count = history.events, history.events.patient_count
    codes = select_recorded_codes(events, window)
    demographics = resolve_demographics(history.people, window.as_of, events)
    columns = _build_input_columns(plan, HistorySnapshot(history, window), codes, demographics)
    columns["member_status"] = np.full(count, MemberStatus.ELIGIBLE, np.int8)
    labels = [compute_identification_labels(outcome, final_events, window) for outcome in plan.outcomes]
    has_inputs = np.bincount(codes.patient, minlength=count) > 0
    return _WindowColumns(columns, labels, np.full(count, ELIGIBLE), has_inputs, np.ones_like(has_inputs))


def _build_forecast_rows(
    plan: ExtractionPlan,
    window: CohortWindow,
    history: ForecastHistory,
    final_claims: tuple[Events, EncounterView],
    day_shifts: Array | None,
) -> _WindowColumns:
    assert window.forecast and window.as_of
    events, count, coverage = history.events, history.events.patient_count, history.people.coverage
    index_day = to_epoch_day(window.as_of)
    first_day = index_day + 1 - window.forecast.lookback_days
    _, final_encounters = final_claims
    lookback = final_encounters.rewind_to(history.visits, index_day).select_between(first_day, index_day)
    codes = select_lookback_codes(events, lookback, first_day, index_day)
    demographics = resolve_demographics_as_of(history.people, window.as_of)
    columns = _build_input_columns(plan, HistorySnapshot(history, window, lookback), codes, demographics)

    death = demographics.death
    start = index_day + window.forecast.gap_days + 1
    end = to_epoch_day(window.forecast.get_horizon_end(window.as_of))
    observed_days = np.full(count, window.forecast.max_horizon_days, np.int32)
    if window.has_enrollment:
        observed_days = eligibility.count_observed_days(window.forecast, index_day, coverage, death)
        columns["enrolled_days"] = eligibility.count_enrolled_days(window.forecast, index_day, coverage, count)
    horizon = Horizon(*final_claims, death, window, index_day, start, end, observed_days, day_shifts)
    outcomes = compute_outcome_columns(horizon, plan.outcomes, coverage)
    labels = list(outcomes.pop("labels").T) if outcomes else []
    columns |= {name: build_target_column(values) if values.ndim > 1 else values for name, values in outcomes.items()}
    if window.is_observed:
        columns |= build_admission_columns(horizon, plan.outcomes)
    patient, code = horizon.find_codes()
    columns["upcoming"] = build_list_column(patient, events.tokens.take(code), count)
    has_inputs = np.bincount(np.concatenate([codes.patient, lookback.patient]), minlength=count) > 0
    admits_new_members = plan.features.get_family(CoverageFamily) is not None
    failed_rule = eligibility.find_failed_rules(window, has_inputs, coverage, death, admits_new_members)
    columns["member_status"] = eligibility.compute_member_status(window, failed_rule == ELIGIBLE, coverage, death)
    is_followed = observed_days == window.forecast.max_horizon_days
    return _WindowColumns(columns, labels, failed_rule, has_inputs, is_followed)


def combine_failed_rules(first: Array, first_rule_count: int, second: Array) -> Array:
    """Return the first failed rule in two consecutive lists of rules, given that in each."""
    return np.where((first != ELIGIBLE) | (second == ELIGIBLE), first, first_rule_count + second)


@dataclass(frozen=True)
class WindowRows:
    """The `rows` of all patients of a block at one index date. The other fields are parallel to them.

    `in_population` is whether the patient meets `prediction.population`, and `has_inputs` whether they have a claim.
    """

    rows: pa.Table
    candidates: Candidates
    in_population: BoolArray
    has_inputs: BoolArray

    def select_rows(self, is_counted: BoolArray, keeps_ineligible: bool) -> pa.Table:
        """Return the rows to keep, with the columns `eligible`, `window_index` and `patient`."""
        is_eligible = self.candidates.failed_rule == ELIGIBLE
        added = {"eligible": is_eligible, "window_index": self.candidates.window_index}
        rows = self.rows
        for name, values in (added | {"patient": self.candidates.patient}).items():
            rows = rows.append_column(name, pa.array(values))
        return rows.filter(pa.array(is_counted & self.in_population & (is_eligible | keeps_ineligible)))


def iter_window_rows(
    plan: ExtractionPlan, history: ForecastHistory, day_shifts: Array | None = None
) -> Iterator[WindowRows]:
    """Yield the rows of `history` in each window. `day_shifts` are those of a history that is aligned on events."""
    ids = history.events.patient_ids
    by_id = {
        "patient_id": ids,
        "slice": compute_split_buckets(ids, plan.seed),
        "draw": hash_to_unit_interval(ids, plan.seed, "order"),
    }
    # Labels come from final-action claims, with the events of a stay dated by its first day.
    final_encounters = EncounterView.from_final_visits(history.visits, len(ids))
    final_events = final_encounters.backdate_events(history.events)
    for window_index, window in enumerate(plan.windows):
        if window.forecast:
            result = _build_forecast_rows(plan, window, history, (final_events, final_encounters), day_shifts)
        else:
            result = _build_identification_rows(plan, window, history, final_events)
        day = None if window.uses_every_claim else window.as_of
        failed_criteria = plan.population.find_failed_rules(result.columns, history.people, day)
        candidates = Candidates(
            patient=np.arange(len(ids)),
            window_index=np.full(len(ids), window_index, np.int16),
            failed_rule=combine_failed_rules(result.failed_rule, len(window.exclusion_rules), failed_criteria),
            is_tested=np.full(len(ids), window.is_tested),
            is_followed=result.is_followed,
            labels=np.column_stack(result.labels or [np.zeros(len(ids))]),
        )
        index_days = np.full(len(ids), to_epoch_day(window.as_of) if window.forecast and window.as_of else NO_DAY)
        columns = by_id | {"index_date": to_date_column(index_days)} | result.columns
        rows = pa.table(columns | {"labels": build_target_column(candidates.labels)})
        yield WindowRows(rows, candidates, failed_criteria == ELIGIBLE, result.has_inputs)


def find_counted_patients(history: ForecastHistory, window: CohortWindow) -> BoolArray:
    """Return a mask of the patients with a code, in a forecast also a visit, and there or in scoring also coverage."""
    is_counted = np.bincount(history.events.patient, minlength=history.events.patient_count) > 0
    if window.forecast:
        is_counted[history.visits.patient] = True
    if window.forecast or not window.is_observed:
        is_counted[history.people.coverage.patient] = True
    return is_counted


def merge_rows(tables: Sequence[pa.Table], in_both_periods: BoolArray) -> tuple[pa.Table, Array]:
    """Return the results of `WindowRows.select_rows` as one table of feature rows, and each row's patient index."""
    rows = pa.concat_tables(tables)
    patient = rows["patient"].to_numpy()
    return rows.drop_columns("patient").append_column("in_both_periods", pa.array(in_both_periods[patient])), patient


def build_feature_rows(plan: ExtractionPlan, history: ForecastHistory) -> Iterator[FeatureRows]:
    """Yield the rows of the patients in `history` at fixed index dates, in blocks of at most about ROWS_PER_BLOCK."""
    is_counted = find_counted_patients(history, plan.windows[0])
    tables, chunks = [], []
    for window_rows in iter_window_rows(plan, history):
        is_counted |= window_rows.has_inputs
        tables.append(window_rows.select_rows(is_counted, plan.keeps_ineligible))
        chunks.append(window_rows.candidates)
    counts, in_both_periods = count_cohort(
        Candidates.concatenate(chunks), is_counted, len(plan.exclusion_rules), len(chunks), np.zeros_like(is_counted)
    )
    rows, patient = merge_rows(tables, in_both_periods)
    block_indices = patient // max(1, ROWS_PER_BLOCK // len(plan.windows))
    for index in range(block_indices.max(initial=0) + 1):
        block = rows.take(np.flatnonzero(block_indices == index)).combine_chunks()
        yield FeatureRows(block, counts.zero_counts() if index else counts)
