"""Finding the index events of a forecast: the end of each encounter in a setting, or a first diagnosis."""

from dataclasses import dataclass, fields

import numpy as np

from claims_spark.common import arrays
from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray, mark_run_starts
from claims_spark.config.forecast import IndexEvent
from claims_spark.prediction.cohort.labels import Outcome, find_history_events, find_target_events
from claims_spark.records.care_settings import INPATIENT
from claims_spark.records.encounter_view import EncounterView
from claims_spark.records.encounters import match_care_settings, pack_day_keys
from claims_spark.records.history import OPEN_END, Events, EventsAndVisits, Visits


@dataclass(frozen=True)
class IndexEvents:
    """Events, sorted by patient and `end`, which is the index date.

    A claim arrives after its care, so an event is not known until `billed_day`, which is `end` or later.
    """

    patient: Array
    start: DayArray
    end: DayArray
    billed_day: DayArray

    def __len__(self) -> int:
        return len(self.patient)

    def __getitem__(self, selection: Array | BoolArray | slice) -> "IndexEvents":
        return IndexEvents(*(getattr(self, field.name)[selection] for field in fields(self)))

    def select_latest(self) -> "IndexEvents":
        """Select each patient's last event."""
        return self[np.roll(mark_run_starts(self.patient), -1)]

    def join_records(self, patient: Array, day: DayArray) -> tuple[Array, Array]:
        """Return the event index and the record index of each record whose `day` lies within its `patient`'s event."""
        keys = pack_day_keys(patient, day)
        order = np.argsort(keys, kind="stable")
        starts = np.searchsorted(keys[order], pack_day_keys(self.patient, self.start))
        stops = np.searchsorted(keys[order], pack_day_keys(self.patient, self.end), "right")
        event_indices, positions = arrays.expand_ranges(starts, stops)
        return event_indices, order[positions]


def _find_encounter_events(encounters: EncounterView) -> IndexEvents:
    """Return an event for each patient and day on which any of `encounters` ends, from the earliest start."""
    keys = pack_day_keys(encounters.patient, encounters.end)
    order = np.lexsort((encounters.day, keys))
    indices = order[mark_run_starts(keys[order])]
    end = encounters.end[indices]
    return IndexEvents(encounters.patient[indices], encounters.day[indices], end, end)


def _find_first_diagnoses(codes: Outcome, history: EventsAndVisits, encounters: EncounterView) -> IndexEvents:
    """Return the care in which each patient first had one of `codes`. It lasts until its stay or its claim ends."""
    events, visits, count = history.events, history.visits, history.events.patient_count
    first_day, first_related_day = (
        arrays.compute_group_min(events.patient[indices], events.day[indices], count, OPEN_END)
        for indices in (find_target_events(codes, events), find_history_events(codes, events, None))
    )
    patient = np.flatnonzero((first_day != OPEN_END) & (first_day == first_related_day))
    day = first_day[patient]
    is_that_day = visits.day == first_day[visits.patient]
    claim_end = arrays.compute_group_min(visits.patient[is_that_day], visits.end[is_that_day], count, NO_DAY)
    stay_end = np.append(encounters.stays.end, NO_DAY)[encounters.stays.find_indices(patient, day)]
    end = np.maximum.reduce([day, claim_end[patient], stay_end]).astype(np.int32)
    return IndexEvents(patient, encounters.stays.backdate_to_admission(patient, day), end, end)


def _find_billed_days(events: IndexEvents, visits: Visits, care_settings: list[str]) -> DayArray:
    """Return the day by which the bills for each event's first and last day had both been received.

    A day's bill is the longest claim within the event, so a physician's claim that arrives earlier does not count as
    the hospital's. Ties go to a claim in `care_settings`, and then to the first version received.
    """
    event, payment = events.join_records(visits.patient, visits.day)
    is_in_setting = match_care_settings(
        visits.setting[payment], visits.care_settings["setting"].to_pylist(), care_settings
    )
    day, end, received = visits.day[payment], visits.end[payment], visits.received[payment]
    order = np.lexsort((received, ~is_in_setting, day - end, event))
    billed_day = events.billed_day.copy()
    for is_at_boundary in ((day == events.start[event]) & (end <= events.end[event]), end == events.end[event]):
        ranked = order[is_at_boundary[order]]
        bills = ranked[mark_run_starts(event[ranked])]
        np.maximum.at(billed_day, event[bills], received[bills])
    return billed_day


def _find_code_receipts(events: IndexEvents, codes: Outcome, coded: Events) -> DayArray:
    """Return the day on which the first of each event's `codes` was received, or OPEN_END if it has none."""
    indices = find_target_events(codes, coded)
    event, record = events.join_records(coded.patient[indices], coded.day[indices])
    return arrays.compute_group_min(event, coded.received[indices[record]], len(events), OPEN_END)


def find_index_events(definition: IndexEvent, codes: Outcome | None, history: EventsAndVisits) -> IndexEvents:
    """Return the events of `definition` in the final-action claims. `codes` are its resolved codes, if it has any."""
    encounters = EncounterView.from_final_visits(history.visits, history.events.patient_count)
    if codes and not definition.setting:
        events = _find_first_diagnoses(codes, history, encounters)
    else:
        events = _find_encounter_events(encounters.select_care_settings(definition.setting))
    billed_day = _find_billed_days(events, history.visits, definition.setting or [INPATIENT])
    if codes:
        billed_day = np.maximum(billed_day, _find_code_receipts(events, codes, history.events))
    return IndexEvents(events.patient, events.start, events.end, billed_day)[billed_day != OPEN_END]
