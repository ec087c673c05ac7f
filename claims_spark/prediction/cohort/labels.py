"""Labels: whether each patient is a case of a target, or their cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common import arrays
from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray, to_epoch_day, to_mask
from claims_spark.config.targets import CaseRule, Target
from claims_spark.prediction.cohort.inferred_loss import compute_activity_masks
from claims_spark.prediction.cohort.time_windows import CohortWindow
from claims_spark.records.encounter_view import EncounterView
from claims_spark.records.history import OPEN_END, Events
from claims_spark.storage.arrow_types import AMOUNT

CONTROL, CASE = 0.0, 1.0
#: The label of a patient who is not in a target's cohort, as when they had a disease before its forecast's horizon.
NOT_AT_RISK = np.nan
_PATIENT_STRIDE_DAYS = 2**20
_UNITS_PER_CURRENCY = 10**AMOUNT.scale


@dataclass(frozen=True)
class Outcome:
    """A target, with the tokens of those of its codes that the claims have."""

    target: Target
    tokens: Sequence[str] = ()
    #: Tokens of broader codes that stood for the target until ICD-10-CM added it, each with that date.
    predecessors: Mapping[str, date] = field(default_factory=dict)


def _find_case_days(rule: CaseRule, patient: Array, day: DayArray, patient_count: int) -> DayArray:
    """Return the first day on which each patient has `rule.min_days` days `rule.days_apart`, or OPEN_END."""
    patient, day = arrays.find_distinct_pairs(patient, day)
    keys = patient * _PATIENT_STRIDE_DAYS + (day - NO_DAY)
    indices = np.flatnonzero(arrays.mark_run_starts(patient))
    for _ in range(rule.min_days - 1):
        next_indices = np.searchsorted(keys, keys[indices] + rule.days_apart)
        is_same_patient = np.append(patient, -1)[next_indices] == patient[indices]
        indices = next_indices[is_same_patient]
    return arrays.compute_group_min(patient[indices], day[indices], patient_count, OPEN_END)


def find_target_events(outcome: Outcome, events: Events) -> Array:
    is_target = to_mask(pc.is_in(events.tokens, pa.array(outcome.tokens, pa.string())))
    return np.flatnonzero(is_target[events.code])


def find_history_events(outcome: Outcome, events: Events, day_shifts: Array | None) -> Array:
    """Return the indices of the events with a code of the target, or with a predecessor before it was replaced."""
    end_days = np.full(len(events.tokens), NO_DAY)
    for token, replaced_on in outcome.predecessors.items():
        end_days[to_mask(pc.equal(events.tokens, token))] = to_epoch_day(replaced_on)
    calendar_days = events.day if day_shifts is None else events.day - day_shifts[events.patient]
    return np.union1d(find_target_events(outcome, events), np.flatnonzero(calendar_days < end_days[events.code]))


def _select_target_encounters(target: Target, encounters: EncounterView) -> EncounterView:
    return encounters.select_care_settings(target.setting, unplanned=target.unplanned)


def compute_identification_labels(outcome: Outcome, events: Events, window: CohortWindow) -> Array:
    """Return CASE or CONTROL for each patient of a block, by the diagnoses on record."""
    indices = find_target_events(outcome, events)
    if window.as_of and not window.uses_every_claim:
        indices = indices[events.day[indices] <= to_epoch_day(window.as_of)]
    case_days = _find_case_days(window.case_rule, events.patient[indices], events.day[indices], events.patient_count)
    return (case_days != OPEN_END).astype(np.float64)


@dataclass(frozen=True)
class Horizon:
    """The outcome period from `first_day` to `last_day`. `events` and `encounters` are not limited to it.

    Each patient is observed for its first `observed_days`. If the histories are aligned on index events, a
    patient's calendar day is the day less their `day_shifts`.
    """

    events: Events
    encounters: EncounterView
    death: DayArray
    window: CohortWindow
    index_day: int
    first_day: int
    last_day: int
    observed_days: Array
    day_shifts: Array | None = None

    def truncate(self, days: int) -> "Horizon":
        """Return the first `days` of this horizon."""
        return replace(self, last_day=self.first_day + days - 1, observed_days=np.minimum(self.observed_days, days))

    def _contains(self, day: DayArray) -> BoolArray:
        return (day >= self.first_day) & (day <= self.last_day)

    def _find_first_days(self, patient: Array, day: DayArray) -> DayArray:
        return arrays.compute_group_min(patient, day, self.events.patient_count, OPEN_END)

    def _find_disease_days(self, outcome: Outcome) -> DayArray:
        indices = find_target_events(outcome, self.events)
        patient, day = self.events.patient[indices], self.events.day[indices]
        is_counted = self._contains(day)
        if outcome.target.setting:
            is_counted &= _select_target_encounters(outcome.target, self.encounters).has_encounter_on(patient, day)
        return _find_case_days(self.window.case_rule, patient[is_counted], day[is_counted], self.events.patient_count)

    def _find_prior_cases(self, outcome: Outcome) -> Array:
        """Return the patients who had a code of `outcome` before the horizon, with repeats."""
        indices = find_history_events(outcome, self.events, self.day_shifts)
        day = self.events.day[indices]
        if self.window.is_observed:
            return self.events.patient[indices[day < self.first_day]]
        # In scoring, a claim that had not arrived on the day was not yet on the record.
        return self.events.patient[indices[np.maximum(day, self.events.received[indices]) <= self.index_day]]

    def _select_encounters(self, target: Target) -> EncounterView:
        """Select the encounters that start in the horizon. A stay that began before it is no admission in it."""
        return _select_target_encounters(target, self.encounters.select_between(self.first_day, self.last_day))

    def _compute_observed_cost(self, target: Target) -> Array:
        encounters = self._select_encounters(target)
        is_observed = encounters.day - self.first_day < self.observed_days[encounters.patient]
        totals = np.bincount(encounters.patient, encounters.amount * is_observed, encounters.patient_count)
        # Refunds of earlier care can exceed the horizon's payments.
        return np.maximum(totals / _UNITS_PER_CURRENCY, 0)

    def _find_threshold_days(self, target: Target, threshold: float) -> DayArray:
        """Return the day on which each patient's cost first exceeds `threshold`, if their total does, or OPEN_END."""
        encounters = self._select_encounters(target)
        rows = np.flatnonzero((encounters.compute_patient_costs() > threshold)[encounters.patient])
        rows = rows[np.lexsort((encounters.day[rows], encounters.patient[rows]))]
        patient, amount = encounters.patient[rows], encounters.amount[rows].astype(np.int64)
        totals, is_first = np.cumsum(amount), arrays.mark_run_starts(patient)
        totals -= (totals - amount)[is_first][np.cumsum(is_first) - 1]
        is_above = totals / _UNITS_PER_CURRENCY > threshold
        return self._find_first_days(patient[is_above], encounters.day[rows][is_above])

    def _find_outcome_days(self, outcome: Outcome) -> DayArray:
        target = outcome.target
        if target.codes:
            return self._find_disease_days(outcome)
        if target.cost_above is not None:
            return self._find_threshold_days(target, target.cost_above)
        if target.death:
            return np.where(self._contains(self.death), self.death, OPEN_END)
        encounters = self._select_encounters(target)
        return self._find_first_days(encounters.patient, encounters.day)

    def compute_labels(self, outcome: Outcome) -> tuple[Array, Array]:
        """Return each patient's observed label of `outcome`, and the day on which it became final.

        A label is CASE, CONTROL or NOT_AT_RISK, or the amount of the observed days. The day counts from `first_day`:
        it is that of the outcome or of death, or else the length of the horizon.
        """
        final_days = np.where(self._contains(self.death), self.death, self.last_day + 1)
        if outcome.target.is_amount:
            cost = self._compute_observed_cost(outcome.target)
            return np.minimum(cost, outcome.target.cap or np.inf), final_days - self.first_day
        case_days = self._find_outcome_days(outcome)
        labels = np.where(case_days == OPEN_END, CONTROL, CASE)
        if outcome.target.is_onset:
            labels[self._find_prior_cases(outcome)] = NOT_AT_RISK
        return labels, np.where(case_days == OPEN_END, final_days, case_days) - self.first_day

    def compute_activity_masks(self) -> Array:
        """Return each patient's mask of the intervals with a claim, as `SilenceModel` reads it."""
        patient = np.concatenate([self.events.patient, self.encounters.patient, self.encounters.patient])
        offset = np.concatenate([self.events.day, self.encounters.day, self.encounters.end]) - self.first_day
        return compute_activity_masks(patient, offset, self.last_day + 1 - self.first_day, self.death != NO_DAY)

    def find_codes(self) -> tuple[Array, Array]:
        """Return the distinct (patient, code) pairs in the horizon."""
        in_horizon = self._contains(self.events.day)
        return arrays.find_distinct_pairs(self.events.patient[in_horizon], self.events.code[in_horizon])
