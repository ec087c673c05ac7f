"""Queries over a block's encounters, as of a date or as finally recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from claims_spark.common.arrays import Array, BoolArray, DayArray, expand_ranges, find_distinct_pairs
from claims_spark.records.admission_types import AdmissionType
from claims_spark.records.care_settings import EMERGENCY
from claims_spark.records.encounters import (
    Encounters,
    Stays,
    group_encounters,
    match_care_settings,
    pack_day_keys,
    select_care_payments,
)
from claims_spark.records.history import OPEN_END, Events, Visits
from claims_spark.storage.arrow_types import AMOUNT

_UNITS_PER_CURRENCY = 10**AMOUNT.scale


@dataclass(frozen=True)
class EncounterView:
    """A selection of a block's encounters. An encounter and its whole cost are dated by its first day.

    `stays` has all the inpatient stays, regardless of the selection.
    """

    encounters: Encounters
    stays: Stays
    setting_names: Sequence[str]
    patient_count: int

    @classmethod
    def _from_visits(cls, visits: Visits, patient_count: int, selection: BoolArray) -> "EncounterView":
        setting_names = visits.care_settings["setting"].to_pylist()
        encounters, _ = group_encounters(select_care_payments(visits, selection), setting_names)
        return cls(encounters, encounters.select_stays(setting_names), setting_names, patient_count)

    @classmethod
    def from_final_visits(cls, visits: Visits, patient_count: int) -> "EncounterView":
        """Build the view from the payments that were never reversed or replaced."""
        return cls._from_visits(visits, patient_count, visits.until == OPEN_END)

    def rewind_to(self, visits: Visits, day: int) -> "EncounterView":
        """Return this final view of `visits` as of `day`: from the payments received by then, and not yet reversed."""
        is_known = (visits.received <= day) & (visits.until > day)
        is_unchanged = np.array_equal(is_known, visits.until == OPEN_END)
        return self if is_unchanged else self._from_visits(visits, self.patient_count, is_known)

    @property
    def patient(self) -> Array:
        return self.encounters.patient

    @property
    def day(self) -> DayArray:
        return self.encounters.start

    @property
    def end(self) -> DayArray:
        return self.encounters.end

    @property
    def amount(self) -> Array:
        """Each encounter's cost, in ten-thousandths of the currency unit."""
        return self.encounters.amount

    def select_between(self, first: int, last: int) -> "EncounterView":
        """Select the encounters that start from day `first` to day `last`, inclusive."""
        return replace(self, encounters=self.encounters[np.flatnonzero((self.day >= first) & (self.day <= last))])

    def select_admission_type(self, admission_type: AdmissionType) -> "EncounterView":
        indices = np.flatnonzero(self.encounters.admission_type == admission_type)
        return replace(self, encounters=self.encounters[indices])

    def select_care_settings(self, names: Sequence[str], unplanned: bool = False) -> "EncounterView":
        """Select the encounters whose care setting is in `names`, or all of them if `names` is empty.

        A stay that includes an emergency visit counts as one too, but its cost belongs to the inpatient setting only.
        With `unplanned`, only unplanned stays are selected.
        """
        if unplanned:
            return self.select_admission_type(AdmissionType.UNPLANNED).select_care_settings(names)
        if not any(names):
            return self
        is_requested = match_care_settings(self.encounters.setting, self.setting_names, names)
        indices = np.flatnonzero(is_requested | (self.encounters.has_emergency & (EMERGENCY in names)))
        selected = self.encounters[indices]
        return replace(self, encounters=replace(selected, amount=selected.amount * is_requested[indices]))

    def compute_patient_costs(self) -> Array:
        """Return each patient's total cost, in the claims' currency."""
        return np.bincount(self.patient, self.amount, self.patient_count) / _UNITS_PER_CURRENCY

    def find_start_days(self, setting: str) -> tuple[Array, DayArray]:
        """Return the sorted, distinct (patient, day) pairs on which an encounter in `setting` starts."""
        selected = self.select_care_settings([setting])
        return find_distinct_pairs(selected.patient, selected.day)

    def has_encounter_on(self, patient: Array, day: DayArray) -> BoolArray:
        """Return whether each `patient` has an encounter on `day`. All days of a stay count as the same day.

        An emergency visit covers each of its days. Other visits cover their first, since a claim can span weeks.
        """
        is_emergency = match_care_settings(self.encounters.setting, self.setting_names, [EMERGENCY])
        indices, covered_day = expand_ranges(self.day, np.where(is_emergency, self.end, self.day) + 1)
        return np.isin(self._pack_keys(patient, day), self._pack_keys(self.patient[indices], covered_day))

    def _pack_keys(self, patient: Array, day: DayArray) -> Array:
        return pack_day_keys(patient, self.stays.backdate_to_admission(patient, day))

    def backdate_events(self, events: Events) -> Events:
        """Return `events` with the codes of each stay dated by its first day, as if the stay had a single bill.

        The result is for labels: it may repeat a patient, day and code. No code is `received` before its original day.
        """
        day = self.stays.backdate_to_admission(events.patient, events.day)
        return replace(events, day=day, received=np.maximum(events.received, events.day))
