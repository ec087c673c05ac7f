"""One pseudo-patient for each index event, whose history is shifted so that every event ends on the same day.

Features, labels and eligibility then treat that day as a fixed index date. The functions here find the record classes
of a history by their `patient` field, and their days by the annotation `DayArray`, so a new one needs no change.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray, expand_ranges
from claims_spark.prediction.cohort.index_events import IndexEvents
from claims_spark.records.custom_attributes import take_entries
from claims_spark.records.demographics import compute_age_years
from claims_spark.records.encounters import pack_day_keys
from claims_spark.records.history import NO_CLAIM, OPEN_END, CustomAttributes, Events, ForecastHistory, Visits

# A shift moves a birthday by the difference in leap days, which is less than this.
_MAX_BIRTHDAY_ERROR_DAYS = 3
# Exceeds every `day - NO_DAY`.
_DAY_STRIDE = 2**20


def _iter_records(value: Any) -> Iterator[Any]:
    """Yield each dataclass within `value` that has a `patient` array."""
    if hasattr(value, "patient"):
        yield value
    for child in filter(is_dataclass, vars(value).values()):
        yield from _iter_records(child)


def _map_records[T](value: T, function: Callable[[Any], Any]) -> T:
    """Return `value` with `function` applied to each dataclass within it that has a `patient` array."""
    children = {name: _map_records(child, function) for name, child in vars(value).items() if is_dataclass(child)}
    mapped: T = replace(value, **children)  # type: ignore[type-var]
    return function(mapped) if hasattr(mapped, "patient") else mapped


def _take_records(records: Any, indices: Array) -> Any:
    if isinstance(records, CustomAttributes):
        return take_entries(records, indices)
    return replace(
        records, **{name: array[indices] for name, array in vars(records).items() if isinstance(array, np.ndarray)}
    )


def select_known_history(history: ForecastHistory, day: int) -> ForecastHistory:
    """Return `history` with the claims and the deaths that were on record on `day`, all as final."""
    visits, events, withdrawn = history.visits, history.events, history.events.withdrawn
    visits = _take_records(visits, np.flatnonzero(np.maximum(visits.received, visits.end) <= day))
    visits = replace(visits, until=np.where(visits.until > day, OPEN_END, visits.until).astype(np.int32))
    reinstated = _take_records(withdrawn, np.flatnonzero(withdrawn.until > day))
    names = ("patient", "day", "code", "received")
    columns: dict[str, Any] = {name: np.append(getattr(events, name), getattr(reinstated, name)) for name in names}
    events = replace(events, **columns)
    known = np.flatnonzero(np.maximum(events.day, events.received) <= day)
    events = _take_records(events, known[np.argsort(pack_day_keys(events.patient, events.day)[known], kind="stable")])
    records = history.people.records
    records = replace(records, death=np.where(records.death > day, NO_DAY, records.death).astype(np.int32))
    return replace(history, events=events, visits=visits, people=replace(history.people, records=records))


def sort_by_patient(history: ForecastHistory, is_selected: BoolArray) -> ForecastHistory:
    """Return the records of the patients under `is_selected`, in the stable order of patient that alignment needs."""

    def sort_records(records: Any) -> Any:
        indices = np.flatnonzero(is_selected[records.patient])
        return _take_records(records, indices[np.argsort(records.patient[indices], kind="stable")])

    return _map_records(history, sort_records)


def truncate_history(history: ForecastHistory, first_days: DayArray) -> ForecastHistory:
    """Return `history` without each patient's claims and coverage from before their entry in `first_days`."""

    def truncate_records(records: Any) -> Any:
        if not hasattr(records, "received"):
            return records
        return _take_records(records, np.flatnonzero(records.day >= first_days[records.patient]))

    spans = history.people.coverage
    spans = replace(spans, start=np.maximum(spans.start, first_days[spans.patient]))
    people = replace(history.people, coverage=_take_records(spans, np.flatnonzero(spans.start <= spans.end)))
    return _map_records(replace(history, people=people), truncate_records)


def count_records(history: ForecastHistory) -> Array:
    """Return each patient's number of records of all types."""
    count = history.events.patient_count
    return np.sum([np.bincount(records.patient, minlength=count) for records in _iter_records(history)], axis=0)


def _shift_days(days: DayArray, shifts: Array) -> DayArray:
    return np.where((days == NO_DAY) | (days >= OPEN_END), days, days + shifts).astype(np.int32)


def _copy_records(patients: Array, shifts: Array, records: Any) -> Any:
    """Return a copy of the sorted `records` of each of `patients`, moved by its entry in `shifts`."""
    patients = patients.astype(records.patient.dtype)
    bounds = (np.searchsorted(records.patient, patients, side) for side in ("left", "right"))
    event, indices = expand_ranges(*bounds)
    copies = _take_records(records, indices)
    day_names = [field.name for field in fields(copies) if field.type == DayArray]
    days = {name: _shift_days(getattr(copies, name), shifts[event]) for name in day_names}
    return replace(copies, patient=event.astype(np.int32), **days)


def _renumber_claims(visits: Visits) -> Visits:
    """Give each pseudo-patient's copy of a claim its own index, so that the copies' lines are not grouped together."""
    _, claim = np.unique(visits.patient.astype(np.int64) << 32 | visits.claim.astype(np.uint32), return_inverse=True)
    return replace(visits, claim=np.where(visits.claim == NO_CLAIM, NO_CLAIM, claim))


def _correct_births(birth: DayArray, shifts: Array, index_day: int) -> DayArray:
    """Move each shifted `birth` that gives another age on `index_day` than the real one gave on the real day."""
    true_age = compute_age_years(_shift_days(birth, -shifts), index_day - shifts)
    age_error = compute_age_years(birth, np.array([index_day])) - true_age
    return (birth + age_error * _MAX_BIRTHDAY_ERROR_DAYS).astype(np.int32)


def _backdate_own_claims(
    history: ForecastHistory, start: Array, billed_day: Array, index_day: int
) -> tuple[Events, Visits]:
    """Make each event's own claims known on `index_day`, as they stood on its `billed_day`.

    No event can be scored before that day, so training and scoring see the same claims. Its own claims lie between
    `start` and `index_day`. A code is theirs if it has the day of service and the day of receipt of one of them.
    """

    def pack_keys(records: Any) -> Array:
        return np.asarray(pack_day_keys(records.patient, records.day) * _DAY_STRIDE + (records.received - NO_DAY))

    def backdate(records: Any, is_own: BoolArray) -> Any:
        last_day = np.where(is_own, billed_day[records.patient], index_day)
        days = {name: getattr(records, name) for name in ("received", "until") if hasattr(records, name)}
        return replace(
            records,
            **{
                name: np.where((day > index_day) & (day <= last_day), index_day, day).astype(np.int32)
                for name, day in days.items()
            },
        )

    visits = history.visits
    is_own_visit = (visits.day >= start[visits.patient]) & (visits.end <= index_day)
    own_keys = pack_keys(visits)[is_own_visit]
    events = _map_records(history.events, lambda records: backdate(records, np.isin(pack_keys(records), own_keys)))
    return events, backdate(visits, is_own_visit)


def clip_long_events(aligned: ForecastHistory, start: Array, first_day: int) -> ForecastHistory:
    """Move the claims of each event that `start`s before `first_day` to that day, so that the look-back has them."""
    if (start >= first_day).all():
        return aligned

    def clip_days(records: Any) -> Any:
        is_in_event = records.day >= start[records.patient]
        days = {name: getattr(records, name) for name in ("day", "end") if hasattr(records, name)}
        return replace(
            records, **{name: np.where(is_in_event, np.maximum(day, first_day), day) for name, day in days.items()}
        )

    return replace(aligned, events=_map_records(aligned.events, clip_days), visits=clip_days(aligned.visits))


def align_histories(history: ForecastHistory, events: IndexEvents, index_day: int) -> ForecastHistory:
    """Return a block with a patient for each of `events`, which ends on `index_day`.

    `history` comes from `sort_by_patient`.
    """
    shifts = index_day - events.end.astype(np.int64)
    aligned = _map_records(history, partial(_copy_records, events.patient, shifts))
    coded, visits = aligned.events, aligned.visits
    if (events.billed_day > events.end).any():
        coded, visits = _backdate_own_claims(aligned, events.start + shifts, events.billed_day + shifts, index_day)
    records = aligned.people.records
    records = replace(records, birth=_correct_births(records.birth, shifts[records.patient], index_day))
    people = replace(aligned.people, in_patient_table=history.people.in_patient_table[events.patient], records=records)
    coded = replace(coded, ids=history.events.ids.take(events.patient))
    return replace(aligned, events=coded, visits=_renumber_claims(visits), people=people)
