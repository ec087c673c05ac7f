"""The integer sums from which a feed's profile is computed, in one pass over the histories."""

import calendar
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum

import numpy as np
import pyarrow as pa

from claims_spark.common import arrays
from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray, mark_run_starts, to_epoch_day
from claims_spark.prediction.cohort.eligibility import find_coverage_end
from claims_spark.prediction.cohort.time_windows import CohortWindow
from claims_spark.prediction.features.base import HistorySnapshot
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families import custom
from claims_spark.prediction.features.families.codes import count_input_codes, select_recorded_codes
from claims_spark.prediction.monitoring.feed_profile import Dimension
from claims_spark.prediction.monitoring.lab_results import group_results_by_test
from claims_spark.records.demographics import Demographics, resolve_demographics, resolve_demographics_as_of
from claims_spark.records.history import NO_AGE, NO_SEX, EventsOnly, ForecastHistory
from claims_spark.records.measurements import ResultForm
from claims_spark.storage.arrow_types import AMOUNT, COUNT, STRING
from claims_spark.terminology.systems.registry import ICD9_PROCEDURES, ICD10_PROCEDURES, ICD_DIAGNOSES, parse_code_token

KEYS = pa.schema({"statistic": STRING, "dimension": STRING, "name": STRING, "month": COUNT, "bin": COUNT})
SUMS = pa.schema({"total": COUNT, "squares": COUNT, "members": COUNT})
#: The `month` of a sum over the whole look-back.
ALL_MONTHS = -1
BINS_PER_DECADE = 100
VISITS, MEMBERS, DIAGNOSES = "visits", "members", "diagnoses"
# Band 0 holds the members with no age.
_AGE_BAND_STARTS = (0, 18, 45, 65)
AGE_BAND_COUNT = len(_AGE_BAND_STARTS) + 1
# Slightly below the mean length of a month, so that 365 days are 12 months and 30 days are one.
_DAYS_PER_MONTH = 30.25
_RECENT_DAYS = 366


class Statistic(StrEnum):
    """What a row of sums counts."""

    #: `members` in each age band `bin`.
    POPULATION = "population"
    #: Each member's count, by `month`; for ALL_MONTHS, by age band `bin`.
    RATE = "rate"
    PAID_RATE = "paid rate"
    #: As RATE, for a count of 0 or 1.
    FRACTION = "fraction"
    #: As FRACTION, for the members who are in the histogram of a lab test.
    NUMERIC_RESULTS = "numeric results"
    #: `members` by `month` and by the `bin` of the logarithm of their absolute value.
    MAGNITUDE = "magnitude"
    #: Of the `members` (pairs of patient and code) of the code system `name`, the `total` in the model's vocabulary.
    KNOWN_CODES = "known codes"
    #: Of the `members` with a visit `bin` days before the index date, the `total` whose coverage had not ended.
    COVERAGE = "coverage"


def _subtract_months(day: date, month_count: int) -> date:
    year, month = divmod(day.year * 12 + day.month - 1 - month_count, 12)
    return date(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1]))


@dataclass(frozen=True)
class CountingPlan:
    """The cohort `window` whose look-back is counted, a model's `features`, and the source names in config order."""

    window: CohortWindow
    features: FeatureEncoder
    sources: Sequence[str]

    @property
    def month_starts(self) -> list[date]:
        """The day after the index date, then the first day of each month of the look-back, latest first.

        Each month holds exactly one first of a calendar month, so dates that are rounded to it are spread evenly.
        """
        if not (self.window.forecast and self.window.as_of):
            return []
        month_count = max(1, int(self.window.forecast.lookback_days / _DAYS_PER_MONTH))
        return [_subtract_months(self.window.as_of + timedelta(1), index) for index in range(month_count + 1)]


def get_code_family(system: str) -> str:
    """Return a name that the ICD-9 and the ICD-10 system of one type of code share."""
    if system in ICD_DIAGNOSES:
        return DIAGNOSES
    return "procedures" if system in (ICD9_PROCEDURES, ICD10_PROCEDURES) else system


def _build_rows(key: tuple[str, str, str], month: Array | int, bins: Array | int, **sums: Array) -> pa.Table:
    """Return rows of KEYS and SUMS, without those whose `members` is 0. A sum that is not given is 0."""
    is_kept = sums["members"] > 0
    integer_columns = {"month": month, "bin": bins} | {name: sums.get(name, 0) for name in SUMS.names}
    columns = [pa.repeat(str(field), int(is_kept.sum())) for field in key]
    columns += [np.broadcast_to(values, is_kept.shape)[is_kept].astype(np.int64) for values in integer_columns.values()]
    return pa.table(columns, pa.schema([*KEYS, *SUMS]))


def _sum_counts(groups: Array, counts: Array) -> dict[str, Array]:
    """Return the SUMS of the members' `counts` for each value of `groups`."""
    weights = {"total": counts, "squares": counts.astype(np.int64) ** 2, "members": counts > 0}
    return {name: np.bincount(groups, values) for name, values in weights.items()}


def _count_magnitudes(dimension: str, name: str, month: Array, log_values: Array) -> pa.Table:
    """Return the histogram, for each `month`, of the base-10 logarithms `log_values`."""
    bins = np.rint(log_values * BINS_PER_DECADE).astype(np.int64)
    offset, width = bins.min(initial=0), int(np.ptp(np.append(bins, 0))) + 1
    counts = np.bincount(month * width + bins - offset)
    months, shifted_bins = np.divmod(np.arange(len(counts)), width)
    return _build_rows((Statistic.MAGNITUDE, dimension, name), months, shifted_bins + offset, members=counts)


@dataclass(frozen=True)
class _Population:
    """The patients of a block whom a model ranks, each patient's age band, and the months' first days, descending."""

    is_member: BoolArray
    age_band: Array
    month_starts: Array

    def get_month(self, day: DayArray) -> Array:
        """Return the index of each `day`'s month in the look-back, in which 0 is the latest."""
        return np.searchsorted(-self.month_starts[1:], -day)

    def count_totals(self, key: tuple[str, str, str], counts: Array) -> pa.Table:
        """Return the sums, by age band, of each patient's entry of `counts`."""
        sums = _sum_counts(self.age_band[self.is_member], counts[self.is_member])
        return _build_rows(key, ALL_MONTHS, np.arange(len(sums["total"])), **sums)

    def count_months(self, key: tuple[str, str, str], patient: Array, month: Array) -> Iterator[pa.Table]:
        """Yield the sums by month and by age band of entries that are grouped by `patient` and `month`."""
        starts = np.flatnonzero(mark_run_starts(patient) | mark_run_starts(month))
        sums = _sum_counts(month[starts], np.diff(starts, append=len(patient)))
        yield _build_rows(key, np.arange(len(sums["total"])), 0, **sums)
        yield self.count_totals(key, np.bincount(patient, minlength=len(self.is_member)))


def _count_visits(
    population: _Population, dimension: str, name: str, patient: Array, day: DayArray, amount: Array
) -> Iterator[pa.Table]:
    """Yield the sums of one series. A visit is a distinct `patient` and `day`, by which the entries are sorted.

    A rate counts each member once in a month, so heavy users, split bills and dates rounded to a month do not move it.
    """
    if not len(patient):
        return
    starts = np.flatnonzero(mark_run_starts(patient) | mark_run_starts(day))
    patient, month, amount = patient[starts], population.get_month(day[starts]), np.add.reduceat(amount, starts)
    starts = np.flatnonzero(mark_run_starts(patient) | mark_run_starts(month))
    yield from population.count_months((Statistic.RATE, dimension, name), patient[starts], month[starts])
    paid = np.flatnonzero(amount)
    if not len(paid):
        return
    patient, month = patient[paid], month[paid]
    starts = np.flatnonzero(mark_run_starts(patient) | mark_run_starts(month))
    yield from population.count_months((Statistic.PAID_RATE, dimension, name), patient[starts], month[starts])
    # One geometric mean for each member and month keeps the values of a month independent.
    log_sums = np.add.reduceat(np.log10(np.abs(amount[paid])) - AMOUNT.scale, starts)
    yield _count_magnitudes(dimension, name, month[starts], log_sums / np.diff(starts, append=len(paid)))


def _count_visit_series(
    plan: CountingPlan, population: _Population, history: ForecastHistory, entries: Array
) -> Iterator[pa.Table]:
    """Yield the sums of all the visits at `entries`, of each source's and of each setting's.

    A claim counts on its last day. By its first, the latest month would lack the stays that have not ended.
    """
    visits = history.visits
    entries = entries[population.is_member[visits.patient[entries]]]
    entries = entries[np.argsort((visits.patient[entries].astype(np.int64) << 32) + visits.end[entries])]
    columns = (visits.patient[entries], visits.end[entries], visits.amount[entries])
    yield from _count_visits(population, Dimension.ALL, VISITS, *columns)
    has_visit = np.bincount(columns[0], minlength=len(population.is_member)) > 0
    yield population.count_totals((Statistic.FRACTION, Dimension.ALL, MEMBERS), has_visit)
    for dimension, names, indices in (
        (Dimension.SOURCE, plan.sources, visits.source[entries]),
        (Dimension.SETTING, visits.care_settings["setting"].to_pylist(), visits.setting[entries]),
    ):
        for index, name in enumerate(names):
            selected = np.flatnonzero(indices == index)
            yield from _count_visits(population, dimension, name, *(column[selected] for column in columns))


def _count_code_series(plan: CountingPlan, population: _Population, history: ForecastHistory) -> Iterator[pa.Table]:
    """Yield the sums of each family of codes of which the model has a category. A code counts once a month."""
    events, starts = history.events, population.month_starts
    families = np.array([get_code_family(system) for system in events.codes["system"].to_pylist()], object)
    if len(starts):
        in_lookback = (events.day >= starts[-1]) & (np.maximum(events.day, events.received) < starts[0])
        entries = np.flatnonzero(in_lookback & population.is_member[events.patient])
        month = population.get_month(events.day[entries])
        member_months = events.patient[entries].astype(np.int64) * len(starts) + month
        member_months, code = arrays.find_distinct_pairs(member_months, events.code[entries])
        patient, month = np.divmod(member_months, len(starts))
    else:
        codes = select_recorded_codes(events, plan.window)
        patient, code = codes.patient, codes.code
    for family in set(map(get_code_family, plan.features.code_systems)):
        key, is_selected = (Statistic.RATE, Dimension.CODES, family), (families == family)[code]
        if len(starts):
            yield from population.count_months(key, patient[is_selected], month[is_selected])
        else:
            yield population.count_totals(key, np.bincount(patient[is_selected], minlength=events.patient_count))


def _count_known_codes(plan: CountingPlan, history: ForecastHistory) -> Iterator[pa.Table]:
    for counts in count_input_codes(plan.window, EventsOnly(history.events)):
        tokens, patients = counts["token"].combine_chunks(), counts["patients"].to_numpy()
        systems = np.array([parse_code_token(token)[0] for token in tokens.to_pylist()], object)
        for system in set(systems):
            selected = np.flatnonzero(systems == system)
            pair_count = patients[selected].sum(keepdims=True)
            known_fraction = plan.features.compute_known_fraction(tokens.take(selected), patients[selected])
            key = (Statistic.KNOWN_CODES, Dimension.CODES, system)
            yield _build_rows(key, ALL_MONTHS, 0, total=np.rint(pair_count * known_fraction), members=pair_count)


def _count_columns(
    plan: CountingPlan, population: _Population, history: ForecastHistory, demographics: Demographics
) -> Iterator[pa.Table]:
    """Yield the fill counts and the histograms of the patient columns that the model uses."""
    is_filled = {}
    if plan.features.demographics:
        is_filled = {"age": demographics.age != NO_AGE, "sex": demographics.sex != NO_SEX}
    snapshot = HistorySnapshot(history, plan.window)
    batch = pa.RecordBatch.from_pydict(custom.extract_custom_columns(plan.features.custom_columns, snapshot))
    for column in plan.features.custom_features:
        # A value counts only if it sets a feature: an unknown level, or a string in a numeric column, is missing.
        is_filled[column.name] = column.encode(batch).any(axis=1)
        if column.is_numeric:
            values = np.abs(batch[f"number {column.name}"].to_numpy()[population.is_member])
            values = values[np.isfinite(values) & (values > 0)]
            yield _count_magnitudes(Dimension.COLUMN, column.name, np.zeros(len(values), np.int64), np.log10(values))
    for name, counts in is_filled.items():
        yield population.count_totals((Statistic.FRACTION, Dimension.COLUMN, name), counts)


def _count_lab_results(plan: CountingPlan, population: _Population, history: ForecastHistory) -> Iterator[pa.Table]:
    """Yield for each of the model's lab tests the members with a result, and a histogram of one value a month each."""
    for name, results in group_results_by_test(plan.features, HistorySnapshot(history, plan.window)):
        has_result = np.bincount(results.patient, minlength=len(population.is_member)) > 0
        yield population.count_totals((Statistic.FRACTION, Dimension.LAB, name), has_result)
        is_positive = (results.value > 0) & (results.form != ResultForm.QUALITATIVE)
        results = results.select(is_positive & population.is_member[results.patient])
        month = population.get_month(results.day)
        is_first = mark_run_starts(results.patient) | mark_run_starts(month)
        yield _count_magnitudes(Dimension.LAB, name, month[is_first], np.log10(results.value[is_first]))
        has_number = np.bincount(results.patient, minlength=len(population.is_member)) > 0
        yield population.count_totals((Statistic.NUMERIC_RESULTS, Dimension.LAB, name), has_number)


def _count_coverage(history: ForecastHistory, entries: Array, index_day: int) -> pa.Table:
    """Return the COVERAGE sums of the visits at `entries`, among the patients who have any span of coverage."""
    visits, coverage = history.visits, history.people.coverage
    last_covered_day = arrays.compute_group_max(coverage.patient, coverage.end, history.events.patient_count, NO_DAY)
    patient, days_ago = visits.patient[entries], index_day - visits.day[entries]
    is_counted = (last_covered_day[patient] != NO_DAY) & (days_ago < _RECENT_DAYS)
    patient, days_ago = arrays.find_distinct_pairs(patient[is_counted], days_ago[is_counted])
    covered = np.bincount(days_ago, last_covered_day[patient] >= index_day - days_ago)
    key = (Statistic.COVERAGE, Dimension.ALL, MEMBERS)
    return _build_rows(key, ALL_MONTHS, np.arange(len(covered)), total=covered, members=np.bincount(days_ago))


def count_feed(plan: CountingPlan, history: ForecastHistory) -> Iterator[pa.Table]:
    """Yield one table of KEYS and SUMS for the block `history`.

    A forecast's members are the living who are covered throughout the look-back or, without enrollment, have a visit
    in it. Their claims are selected as of the index date, in training as in scoring.
    """
    window, visits, patient_count = plan.window, history.visits, history.events.patient_count
    month_starts = np.array([to_epoch_day(day) for day in plan.month_starts], np.int64)
    tables = list(_count_known_codes(plan, history))
    entries = None
    if window.forecast and window.as_of:
        index_day = to_epoch_day(window.as_of)
        demographics = resolve_demographics_as_of(history.people, window.as_of)
        is_active = (visits.received <= index_day) & (visits.until > index_day)
        entries = np.flatnonzero(is_active & (visits.end >= month_starts[-1]) & (visits.end <= index_day))
        if window.has_enrollment:
            first_day, max_gap_days = index_day + 1 - window.forecast.lookback_days, window.forecast.allowed_gap_days
            is_member = find_coverage_end(history.people.coverage, first_day, max_gap_days, patient_count) >= index_day
            tables.append(_count_coverage(history, entries, index_day))
        else:
            is_member = np.bincount(visits.patient[entries], minlength=patient_count) > 0
        is_member &= (demographics.death == NO_DAY) | (demographics.death > index_day)
    else:
        demographics = resolve_demographics(history.people, window.as_of, history.events)
        is_member = np.bincount(select_recorded_codes(history.events, window).patient, minlength=patient_count) > 0
    population = _Population(is_member, np.searchsorted(_AGE_BAND_STARTS, demographics.age, "right"), month_starts)
    tables.append(population.count_totals((Statistic.POPULATION, Dimension.ALL, MEMBERS), is_member))
    tables += _count_code_series(plan, population, history)
    tables += _count_columns(plan, population, history, demographics)
    tables += _count_lab_results(plan, population, history)
    if entries is not None:
        tables += _count_visit_series(plan, population, history, entries)
    yield pa.concat_tables(tables).combine_chunks()
