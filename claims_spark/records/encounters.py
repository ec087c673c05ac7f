"""Grouping of payments into encounters: stays and visits, each with a start, an end, one care setting and a cost.

The functions accept any selection of a block's payments, so the same code groups the final record and the record as of
an index date, and a claim outside the selection cannot affect the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray
from claims_spark.records.admission_types import NO_ADMISSION, classify_stays, compute_stay_roles, has_role
from claims_spark.records.care_settings import EMERGENCY, INPATIENT, LAB_RESULT, OFFICE, OUTPATIENT, PHARMACY
from claims_spark.records.history import NO_CLAIM, NO_SETTING, Visits
from claims_spark.records.payments import Payments
from claims_spark.terminology.admission_roles import AdmissionRole

NO_STAY = -1
_FACILITY_SETTINGS = (INPATIENT, EMERGENCY, OUTPATIENT)
#: Care settings that occur only on professional claims, whose lines can differ in place of service.
_PROFESSIONAL_SETTINGS = (OFFICE, "home", "telehealth")
#: Enough for every `day - NO_DAY`, so that a group index and a day fit in one sort key.
_DAY_BITS = 20
#: A stay without a diagnosis is a maternity stay if it starts at most two trimesters after maternity care.
_MATERNITY_CARE_DAYS = 180


def pack_day_keys(group: Array, day: DayArray) -> Array:
    """Return keys that sort by `group` and then by `day`."""
    keys = np.left_shift(group, _DAY_BITS, dtype=np.int64)
    keys += day - NO_DAY
    return np.asarray(keys)


def unpack_day_keys(keys: Array) -> tuple[Array, DayArray]:
    """Return the group and the day of each of the `pack_day_keys`."""
    return keys >> _DAY_BITS, (keys.astype(np.int32) & (2**_DAY_BITS - 1)) + NO_DAY


def _sort_keys(keys: Array) -> tuple[Array, Array]:
    """Return `keys` in order, and the index of each.

    If the index fits below the key in 64 bits, one sort replaces `argsort` and a gather, which are much slower.
    """
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits > 64 or keys.min(initial=0) < 0:
        order = np.argsort(keys)
        return keys[order], order
    packed = keys.view(np.uint64) << np.uint64(index_bits)
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    order = packed.view(np.int64) & (2**index_bits - 1)
    packed >>= np.uint64(index_bits)
    return packed.view(np.int64), order


def match_care_settings(setting: Array, setting_names: Sequence[str], selected_names: Sequence[str]) -> BoolArray:
    """Return whether each `setting`, an index into `setting_names` or NO_SETTING, is one of `selected_names`."""
    is_match = np.zeros(setting.shape, np.bool_)
    for index, name in enumerate(setting_names):
        if name in selected_names:
            is_match |= setting == index
    return is_match


def select_care_payments(visits: Visits, mask: BoolArray) -> Payments:
    """Return the payments under `mask` that are for care, which excludes lab results."""
    setting_names = visits.care_settings["setting"].to_pylist()
    return visits.select(mask & ~match_care_settings(visits.setting, setting_names, [LAB_RESULT]))


@dataclass(frozen=True)
class _IntervalRuns:
    """Runs of overlapping intervals: the first interval of each run, the other intervals, and each interval's run."""

    first_indices: Array
    other_indices: Array
    run_indices: Array

    @classmethod
    def from_intervals(cls, group: Array, start: DayArray, stop: DayArray) -> "_IntervalRuns":
        """Merge the closed intervals `[start, stop]` that overlap within a `group`, in order of group and start."""
        from claims_spark.common.kernels import merge_intervals

        keys, order = _sort_keys(pack_day_keys(group, start))
        return cls(*merge_intervals(keys, order, (stop - start).astype(np.int32, copy=False)))

    def reduce_values(self, operation: np.ufunc, values: Array) -> Array:
        """Reduce `values`, one per interval, to one per run. Most runs have one interval, so `reduceat` is slower."""
        reduced = values[self.first_indices]
        operation.at(reduced, self.run_indices[self.other_indices], values[self.other_indices])
        return np.asarray(reduced)

    def broadcast_reduction(self, operation: np.ufunc, values: Array) -> Array:
        """Return for each interval the reduction of `values` over its run."""
        return np.asarray(self.reduce_values(operation, values)[self.run_indices])


def _find_lines_to_unify(payments: Payments, setting_names: Sequence[str]) -> Array:
    """Return the indices of the payments whose claim has several settings or an emergency line."""
    # The last element stands for NO_CLAIM.
    size = int(payments.claim.max(initial=NO_CLAIM)) + 2
    any_setting = np.empty(size, payments.setting.dtype)
    any_setting[payments.claim] = payments.setting
    is_emergency = match_care_settings(payments.setting, setting_names, [EMERGENCY])
    is_selected = np.zeros(size, np.bool_)
    is_selected[payments.claim[is_emergency | (any_setting[payments.claim] != payments.setting)]] = True
    is_selected[NO_CLAIM] = False
    return np.flatnonzero(is_selected[payments.claim])


def unify_claim_lines(payments: Payments, setting_names: Sequence[str]) -> Payments:
    """Give the lines of a facility claim their most acute setting. `setting_names` has the most acute first.

    Only lines on the same or on consecutive days are unified, so a claim for separate visits remains several. A line
    at a professional place of service keeps its setting, and a line with no setting takes its claim's. Emergency lines
    also take the claim's first and last day, so that a visit that passes midnight counts once.
    """
    if not setting_names:
        return payments
    indices = _find_lines_to_unify(payments, setting_names)
    lines = payments[indices]
    runs = _IntervalRuns.from_intervals(lines.claim, lines.day, lines.end + 1)
    has_setting = lines.setting != NO_SETTING
    most_acute = runs.broadcast_reduction(np.minimum, np.where(has_setting, lines.setting, len(setting_names)))
    most_acute[most_acute == len(setting_names)] = NO_SETTING
    is_facility_line = match_care_settings(most_acute, setting_names, _FACILITY_SETTINGS)
    is_facility_line &= ~match_care_settings(lines.setting, setting_names, _PROFESSIONAL_SETTINGS)

    setting, day, end = payments.setting.copy(), payments.day.copy(), payments.end.copy()
    setting[indices] = np.where(is_facility_line | ~has_setting, most_acute, lines.setting)
    is_emergency = match_care_settings(setting[indices], setting_names, [EMERGENCY])
    first_day = runs.broadcast_reduction(np.minimum, np.where(is_emergency, lines.day, np.iinfo(np.int32).max))
    last_day = runs.broadcast_reduction(np.maximum, np.where(is_emergency, lines.end, NO_DAY))
    day[indices[is_emergency]], end[indices[is_emergency]] = first_day[is_emergency], last_day[is_emergency]
    return replace(payments, setting=setting, day=day, end=end)


@dataclass(frozen=True)
class Stays:
    """Inpatient stays, sorted by patient and start. A patient's stays do not overlap."""

    patient: Array
    start: DayArray
    end: DayArray

    def find_indices(self, patient: Array, day: DayArray) -> Array:
        """Return for each `patient` and `day` the index of the stay that includes it, or NO_STAY."""
        keys = pack_day_keys(patient, day)
        indices = np.searchsorted(pack_day_keys(self.patient, self.start), keys, "right") - 1
        # The appended key is the end of NO_STAY.
        return np.where(keys <= np.append(pack_day_keys(self.patient, self.end), -1)[indices], indices, NO_STAY)

    def backdate_to_admission(self, patient: Array, day: DayArray) -> DayArray:
        """Return `day`, with each day of a stay replaced by the stay's first day."""
        indices = self.find_indices(patient, day)
        return np.where(indices == NO_STAY, day, np.append(self.start, NO_DAY)[indices]).astype(np.int32)


@dataclass(frozen=True)
class Encounters:
    """One element for each stay or visit, sorted by patient, setting and start.

    `setting` indexes the setting names, or is NO_SETTING. `amount` is the sum over its claims, in ten-thousandths of
    the currency unit. `has_emergency` marks an emergency visit, or a stay that includes one. `admission_type` is a
    stay's `AdmissionType`, and NO_ADMISSION for a visit.
    """

    patient: Array
    start: DayArray
    end: DayArray
    setting: Array
    amount: Array
    has_emergency: BoolArray
    admission_type: Array

    def __getitem__(self, selection: Array | BoolArray) -> "Encounters":
        return Encounters(**{name: values[selection] for name, values in vars(self).items()})

    def select_stays(self, setting_names: Sequence[str]) -> Stays:
        is_stay = match_care_settings(self.setting, setting_names, [INPATIENT])
        return Stays(self.patient[is_stay], self.start[is_stay], self.end[is_stay])


def _group_within_settings(payments: Payments, setting_names: Sequence[str]) -> tuple[Encounters, Array]:
    """Merge each patient's payments per care setting, and return the encounters and each payment's encounter index.

    Inpatient payments merge if they overlap or are adjacent, emergency payments if they overlap, and the others if they
    start on the same day.
    """
    is_inpatient = match_care_settings(payments.setting, setting_names, [INPATIENT])
    is_emergency = match_care_settings(payments.setting, setting_names, [EMERGENCY])
    stop = np.where(is_inpatient | is_emergency, payments.end + is_inpatient, payments.day)
    group = payments.patient.astype(np.int64) * (len(setting_names) + 1) + (payments.setting - NO_SETTING)
    runs = _IntervalRuns.from_intervals(group, payments.day, stop)
    first_indices = runs.first_indices
    encounters = Encounters(
        patient=payments.patient[first_indices],
        start=payments.day[first_indices],
        end=runs.reduce_values(np.maximum, payments.end),
        setting=payments.setting[first_indices],
        amount=runs.reduce_values(np.add, payments.amount),
        has_emergency=is_emergency[first_indices],
        admission_type=np.full(len(first_indices), NO_ADMISSION, np.int8),
    )
    return encounters, runs.run_indices


def _find_visits_in_stays(encounters: Encounters, setting_names: Sequence[str]) -> tuple[Array, Array]:
    """Return the indices of the visits that are part of a stay, and the index of each one's stay.

    A visit is part of a stay if it starts after the day of admission and before the day of discharge, and ends by
    discharge. An emergency visit may also start on the day of admission. Pharmacy claims are never part of a stay.
    """
    stay_indices = np.flatnonzero(match_care_settings(encounters.setting, setting_names, [INPATIENT]))
    stays = encounters.select_stays(setting_names)
    is_candidate = np.isin(encounters.patient, stays.patient[stays.end > stays.start])
    is_candidate &= ~match_care_settings(encounters.setting, setting_names, [INPATIENT, PHARMACY])
    visit = np.flatnonzero(is_candidate)
    stay = stays.find_indices(encounters.patient[visit], encounters.start[visit])
    visit, stay = visit[stay != NO_STAY], stay[stay != NO_STAY]
    start, end = encounters.start[visit], encounters.end[visit]
    is_within_stay = (start > stays.start[stay]) | encounters.has_emergency[visit]
    is_within_stay &= (start < stays.end[stay]) & (end <= stays.end[stay])
    return visit[is_within_stay], stay_indices[stay[is_within_stay]]


def _compute_admission_types(stays: Stays, payments: Payments, setting_names: Sequence[str]) -> Array:
    """Return each stay's `AdmissionType`, from the claims of any setting that start on one of its days."""
    payments = payments[np.flatnonzero(np.isin(payments.patient, stays.patient) & (payments.roles != 0))]
    stay = stays.find_indices(payments.patient, payments.day)
    during_stay = payments[stay != NO_STAY]
    is_inpatient = match_care_settings(during_stay.setting, setting_names, [INPATIENT])
    roles = compute_stay_roles(during_stay, stay[stay != NO_STAY], is_inpatient, len(stays.patient))

    care_keys = np.sort(
        pack_day_keys(payments.patient, payments.day)[has_role(payments.roles, AdmissionRole.MATERNITY)]
    )
    start_keys = pack_day_keys(stays.patient, stays.start)
    follows_care = np.searchsorted(care_keys, start_keys) > np.searchsorted(
        care_keys, start_keys - _MATERNITY_CARE_DAYS
    )
    return classify_stays(roles, follows_care)


def group_encounters(payments: Payments, setting_names: Sequence[str]) -> tuple[Encounters, Array]:
    """Return the encounters of `payments`, and each payment's encounter index."""
    payments = unify_claim_lines(payments, setting_names)
    encounters, encounter_indices = _group_within_settings(payments, setting_names)
    is_stay = match_care_settings(encounters.setting, setting_names, [INPATIENT])
    if not is_stay.any():
        return encounters, encounter_indices
    stays = encounters.select_stays(setting_names)
    encounters.admission_type[is_stay] = _compute_admission_types(stays, payments, setting_names)
    visit, stay = _find_visits_in_stays(encounters, setting_names)
    if not len(visit):
        return encounters, encounter_indices
    np.add.at(encounters.amount, stay, encounters.amount[visit])
    encounters.has_emergency[stay[encounters.has_emergency[visit]]] = True
    is_kept = np.ones(len(encounters.patient), np.bool_)
    is_kept[visit] = False
    new_index = np.cumsum(is_kept) - 1
    new_index[visit] = new_index[stay]
    return encounters[is_kept], new_index[encounter_indices]
