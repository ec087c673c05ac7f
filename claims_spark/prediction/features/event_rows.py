"""The feature rows of a forecast from index events: one for each event, with the event's end as its `index_date`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from claims_spark.common import arrays
from claims_spark.common.arrays import NO_DAY, Array, BoolArray, to_date_column, to_epoch_day
from claims_spark.prediction.cohort import eligibility, event_histories
from claims_spark.prediction.cohort.counts import Candidates, count_cohort
from claims_spark.prediction.cohort.eligibility import ELIGIBLE, MemberStatus
from claims_spark.prediction.cohort.index_events import IndexEvents, find_index_events
from claims_spark.prediction.cohort.labels import CASE, NOT_AT_RISK, find_target_events
from claims_spark.prediction.cohort.time_windows import CohortWindow, EventRule
from claims_spark.prediction.features import extraction
from claims_spark.prediction.features.extraction import ExtractionPlan, FeatureRows, WindowRows
from claims_spark.records.demographics import resolve_demographics
from claims_spark.records.history import OPEN_END, ForecastHistory

# A patient's history is copied for each of their events, so the events are processed in chunks of this many records.
_RECORDS_PER_CHUNK = 2**20


def _has_clean_lookback(window: CohortWindow, aligned: ForecastHistory) -> BoolArray:
    """Return whether each patient was observed throughout the look-back, so that a first record is a new diagnosis."""
    assert window.forecast and window.as_of
    index_day, count = to_epoch_day(window.as_of), aligned.events.patient_count
    first_day = index_day + 1 - window.forecast.lookback_days
    if not window.has_enrollment:
        return arrays.compute_group_min(aligned.visits.patient, aligned.visits.day, count, OPEN_END) <= first_day
    gap_days = window.forecast.allowed_gap_days
    return eligibility.find_coverage_end(aligned.people.coverage, first_day, gap_days, count) >= index_day


def _find_usable_events(window: CohortWindow, aligned: ForecastHistory, index_days: Array, shifts: Array) -> BoolArray:
    """Return a mask of the events on `event_days` whose patient was not covered on look-back days without claims."""
    assert window.forecast and window.as_of
    days, day_indices = np.unique(index_days, return_inverse=True)
    history_start = np.array([window.history_starts.get(day, NO_DAY) for day in days.tolist()], np.int64)[day_indices]
    coverage = aligned.people.coverage
    is_missing = (history_start != NO_DAY)[coverage.patient]
    is_missing &= coverage.start < (history_start + shifts)[coverage.patient]
    is_missing &= coverage.end > to_epoch_day(window.as_of) - window.forecast.lookback_days
    is_usable = np.isin(index_days, window.event_days)
    is_usable[coverage.patient[is_missing]] = False
    return is_usable


def _unshift_dates(rows: pa.Table, shifts: Array) -> pa.Table:
    for index, field in enumerate(rows.schema):
        if field.type == pa.date32():
            days = rows[index].cast(pa.int32()).fill_null(NO_DAY).to_numpy()
            rows = rows.set_column(index, field, to_date_column(np.where(days == NO_DAY, NO_DAY, days - shifts)))
    return rows


def _replace_column(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, values)


def _build_chunk_rows(plan: ExtractionPlan, history: ForecastHistory, events: IndexEvents) -> WindowRows:
    """Return the rows of `events`, whose candidates refer to the real patients and to the plan's exclusion rules."""
    (window,) = plan.windows
    assert window.forecast and window.forecast.index_event and window.as_of
    index_day = to_epoch_day(window.as_of)
    shifts = index_day - events.end
    aligned = event_histories.align_histories(history, events, index_day)
    first_day = index_day + 1 - window.forecast.lookback_days
    aligned = event_histories.clip_long_events(aligned, events.start + shifts, first_day)
    (result,) = extraction.iter_window_rows(plan, aligned, shifts)

    failed_rule = np.full(len(events), ELIGIBLE)
    if not window.forecast.index_event.setting:
        failed_rule[~_has_clean_lookback(window, aligned)] = EventRule.SHORT_HISTORY
    failed_rule[~_find_usable_events(window, aligned, events.end, shifts)] = EventRule.UNUSABLE_DAY
    status = np.where(failed_rule == ELIGIBLE, result.rows["member_status"].to_numpy(), MemberStatus.NO_HISTORY)
    test_from = window.forecast.test_from
    candidates = replace(
        result.candidates,
        patient=events.patient,
        failed_rule=extraction.combine_failed_rules(
            failed_rule, len(window.event_rules), result.candidates.failed_rule
        ),
        is_tested=events.end >= (to_epoch_day(test_from) if test_from else OPEN_END),
    )
    rows = _replace_column(result.rows, "member_status", pa.array(status.astype(np.int8)))
    return replace(result, rows=_unshift_dates(rows, shifts), candidates=candidates)


def _update_to_scoring_day(plan: ExtractionPlan, history: ForecastHistory, result: WindowRows) -> WindowRows:
    """Apply what is known on the scoring day and was not on the index date: a death, a disenrollment or the outcome."""
    rows = result.rows
    people = history.people
    patient = result.candidates.patient
    nobody = np.zeros(history.events.patient_count, np.bool_)
    death = resolve_demographics(people, None).death
    status = eligibility.compute_member_status(plan.windows[0], nobody, people.coverage, death)[patient]
    has_left = np.isin(status, (MemberStatus.DEAD, MemberStatus.FORMER_MEMBER))
    rows = _replace_column(
        rows, "member_status", pa.array(np.where(has_left, status, rows["member_status"].to_numpy()))
    )
    failed_rule = result.candidates.failed_rule
    failed_rule = np.where(has_left & (failed_rule == ELIGIBLE), EventRule.NO_EVENT, failed_rule)

    labels = result.candidates.labels.copy()
    for index, outcome in enumerate(plan.outcomes):
        has_outcome = (labels[:, index] == CASE) & (not outcome.target.is_amount)
        if outcome.target.is_onset:
            has_outcome |= np.isin(patient, history.events.patient[find_target_events(outcome, history.events)])
        labels[has_outcome, index] = NOT_AT_RISK
    rows = _replace_column(rows, "labels", extraction.build_target_column(labels))
    return replace(result, rows=rows, candidates=replace(result.candidates, failed_rule=failed_rule))


def _list_runs(keys: Array) -> list[tuple[int, int]]:
    """Return the start and stop of each run of equal `keys`, or one empty range if there are none."""
    starts = np.flatnonzero(arrays.mark_run_starts(keys)).tolist() or [0]
    return list(pairwise([*starts, len(keys)]))


def _find_test_period_members(window: CohortWindow, history: ForecastHistory) -> BoolArray:
    """Return a mask of the patients who could have an event from `test_from` on.

    Having one depends on the outcome, so moving only those patients to the test set would bias the training set.
    """
    assert window.forecast
    count, coverage, test_from = history.events.patient_count, history.people.coverage, window.forecast.test_from
    if not test_from or not window.has_enrollment:
        return np.full(count, test_from is not None)
    return np.bincount(coverage.patient[coverage.end >= to_epoch_day(test_from)], minlength=count) > 0


def _build_block(
    plan: ExtractionPlan, history: ForecastHistory, chunks: Iterable[WindowRows], is_counted: BoolArray
) -> FeatureRows:
    tables, candidates = [], []
    for chunk in chunks:
        tables.append(chunk.select_rows(is_counted[chunk.candidates.patient], plan.keeps_ineligible))
        candidates.append(chunk.candidates)
    in_test_period = _find_test_period_members(plan.windows[0], history)
    counts, in_both_periods = count_cohort(
        Candidates.concatenate(candidates), is_counted, len(plan.exclusion_rules), 1, in_test_period
    )
    rows, _ = extraction.merge_rows(tables, in_both_periods)
    return FeatureRows(rows.combine_chunks(), counts)


def _iter_chunk_rows(plan: ExtractionPlan, history: ForecastHistory, events: IndexEvents) -> Iterator[WindowRows]:
    is_selected = np.bincount(events.patient, minlength=history.events.patient_count) > 0
    history = event_histories.sort_by_patient(history, is_selected)
    record_counts = event_histories.count_records(history)[events.patient]
    for start, stop in _list_runs(np.cumsum(record_counts) // _RECORDS_PER_CHUNK):
        chunk = _build_chunk_rows(plan, history, events[start:stop])
        yield chunk if plan.windows[0].is_observed else _update_to_scoring_day(plan, history, chunk)


def _build_empty_block(plan: ExtractionPlan, history: ForecastHistory, is_counted: BoolArray) -> FeatureRows:
    """Return a block in which nobody has an event. Its columns come from a placeholder event, which is then removed."""
    assert plan.windows[0].as_of
    patient = np.arange(min(len(is_counted), 1))
    placeholder = IndexEvents(patient, *np.full((3, len(patient)), to_epoch_day(plan.windows[0].as_of), np.int32))
    (chunk,) = _iter_chunk_rows(plan, history, placeholder)
    candidates = replace(chunk.candidates, failed_rule=np.full(len(patient), EventRule.NO_EVENT))
    chunk = replace(chunk, candidates=candidates, in_population=np.zeros(len(patient), np.bool_))
    return _build_block(plan, history, [chunk], is_counted)


def build_event_rows(plan: ExtractionPlan, history: ForecastHistory) -> Iterator[FeatureRows]:
    """Yield a row for each event or, in scoring, for each patient's latest event if its horizon is still open.

    A block has about ROWS_PER_BLOCK rows at most, and all the rows of its patients.
    """
    (window,) = plan.windows
    assert window.forecast and window.forecast.index_event and window.as_of
    is_counted = extraction.find_counted_patients(history, window)
    if not window.is_observed:
        history = event_histories.select_known_history(history, to_epoch_day(window.as_of))
    events = find_index_events(window.forecast.index_event, plan.event_codes, history)
    if not window.is_observed:
        events = events[events.end > to_epoch_day(window.as_of) - window.forecast.follow_up_days].select_latest()
    is_counted[events.patient] = True
    if not len(events):
        yield _build_empty_block(plan, history, is_counted)
        return
    # The patients without an event are counted in the first block.
    event_counts = np.bincount(events.patient, minlength=len(is_counted))
    block_indices = (np.cumsum(event_counts) - event_counts) // extraction.ROWS_PER_BLOCK * (event_counts > 0)
    for start, stop in _list_runs(block_indices[events.patient]):
        in_block = is_counted & (block_indices == block_indices[events.patient[start]])
        yield _build_block(plan, history, _iter_chunk_rows(plan, history, events[start:stop]), in_block)
