"""Resolution of each patient's rows into one birth date, age, sex and date of death."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from claims_spark.common import arrays
from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray, compute_group_max, to_epoch_day
from claims_spark.records.history import NO_AGE, NO_SEX, SEX_NAMES, Events, PatientAttributes, PatientRecords

_MAX_AGE = 110
_DAYS_PER_YEAR = 365.25
# An age on a day this far from all of a patient's claims says nothing about those claims.
_MAX_DAYS_FROM_CLAIMS = 5 * 366
# Only de-identification dates a claim this late. MIMIC shifts each patient into the years from 2100 on.
_FIRST_SHIFTED_DAY = to_epoch_day(date(2090, 1, 1))


@dataclass(frozen=True)
class Demographics:
    """Parallel arrays with one element per patient of a block."""

    birth: DayArray
    age: Array
    sex: Array
    death: DayArray

    def to_age_column(self) -> pa.Array:
        return pa.array(self.age.astype(np.int32), mask=self.age == NO_AGE)

    def to_sex_column(self) -> pa.Array:
        return pa.array(SEX_NAMES).take(pa.array(self.sex, mask=self.sex == NO_SEX))


def _compute_patient_min(
    records: PatientRecords, values: Array, mask: BoolArray, null_value: int, patient_count: int
) -> Array:
    is_valid = mask & (values != null_value)
    return arrays.compute_group_min(records.patient[is_valid], values[is_valid], patient_count, null_value)


def _resolve_sex(records: PatientRecords, mask: BoolArray, patient_count: int) -> Array:
    """Return each patient's sex in the rows under `mask`, or NO_SEX if the rows disagree."""
    minimum = _compute_patient_min(records, records.sex, mask, NO_SEX, patient_count)
    maximum = compute_group_max(records.patient[mask], records.sex[mask], patient_count, NO_SEX)
    return np.where(minimum == maximum, minimum, NO_SEX)


def _split_days(days: Array) -> tuple[Array, Array]:
    """Return the year of each of `days`, and its month and day as the number MMDD."""
    dates = days.astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    year, month = np.divmod(months.astype(np.int64), 12)
    return year, 100 * (month + 1) + (dates - months).astype(np.int64) + 1


def compute_age_years(births: DayArray, on: Array) -> Array:
    """Return the age in whole years on the days `on`, or NO_AGE. In common years, 29 February counts as the 28th."""
    birth_year, birthday = _split_days(births)
    year, month_day = _split_days(on)
    is_end_of_month = _split_days(on + 1)[1] % 100 == 1
    years = year - birth_year - (birthday > np.where(is_end_of_month, month_day // 100 * 100 + 31, month_day))
    return np.where((births == NO_DAY) | (years < 0), NO_AGE, np.minimum(years, _MAX_AGE))


def _resolve_age(birth: DayArray, recorded_age: Array, on: date | None, events: Events | None = None) -> Array:
    if on is None:
        return recorded_age
    age_days = np.array([to_epoch_day(on)]) if events is None else _get_age_days(events, to_epoch_day(on))
    from_birth = compute_age_years(birth, age_days)
    return np.where(from_birth == NO_AGE, recorded_age, from_birth)


def _get_age_days(events: Events, day: int) -> Array:
    """Return the day on which to compute each patient's age: `day`, unless their claims are shifted or far from it.

    In that case it is the patient's last claim up to `day`, or else their first claim.
    """
    is_dated = events.day != NO_DAY
    patient, claim_day = events.patient[is_dated], events.day[is_dated]
    last = compute_group_max(patient[claim_day <= day], claim_day[claim_day <= day], events.patient_count, NO_DAY)
    nearest = np.where(last == NO_DAY, arrays.compute_group_min(patient, claim_day, events.patient_count, day), last)
    return np.where((np.abs(nearest - day) > _MAX_DAYS_FROM_CLAIMS) | (nearest >= _FIRST_SHIFTED_DAY), nearest, day)


def resolve_demographics(attributes: PatientAttributes, on: date | None, events: Events | None = None) -> Demographics:
    """Resolve demographics from all rows. The age is that on `on`, or without a birth date the maximum recorded age.

    With `events`, a patient whose claims are date-shifted or years away from `on` gets the age at those claims.
    """
    records, patient_count = attributes.records, len(attributes.in_patient_table)
    all_rows = np.ones(len(records.patient), np.bool_)
    birth = _compute_patient_min(records, records.birth, all_rows, NO_DAY, patient_count)
    age = _resolve_age(birth, compute_group_max(records.patient, records.age, patient_count, NO_AGE), on, events)
    death = _compute_patient_min(records, records.death, all_rows, NO_DAY, patient_count)
    return Demographics(birth, age, _resolve_sex(records, all_rows, patient_count), death)


def _compute_recorded_age(records: PatientRecords, mask: BoolArray, index_day: int, patient_count: int) -> Array:
    """Return the last dated age, carried forward, or else the minimum undated age, as a higher one may be later."""
    is_dated = mask & (records.available_day != NO_DAY) & (records.age != NO_AGE)
    last_day = compute_group_max(records.patient[is_dated], records.available_day[is_dated], patient_count, NO_DAY)
    is_last = is_dated & (records.available_day == last_day[records.patient])
    years_passed = np.where(records.day == NO_DAY, 0, (index_day - records.day) // _DAYS_PER_YEAR)
    carried_age = (records.age + years_passed).astype(np.int16)
    dated = compute_group_max(records.patient[is_last], carried_age[is_last], patient_count, NO_AGE)
    undated = _compute_patient_min(records, records.age, records.available_day == NO_DAY, NO_AGE, patient_count)
    return np.where(dated == NO_AGE, undated, dated)


def resolve_demographics_as_of(attributes: PatientAttributes, index_date: date) -> Demographics:
    """Resolve the age and sex on `index_date` for a forecast, using only the rows that were available by then."""
    records, patient_count = attributes.records, len(attributes.in_patient_table)
    is_available = records.available_day <= to_epoch_day(index_date)
    birth = _compute_patient_min(records, records.birth, is_available, NO_DAY, patient_count)
    recorded_age = _compute_recorded_age(records, is_available, to_epoch_day(index_date), patient_count)
    age = _resolve_age(birth, recorded_age, index_date)
    # A later death is not a feature, but it determines the follow-up time.
    death = _compute_patient_min(records, records.death, np.ones_like(is_available), NO_DAY, patient_count)
    return Demographics(birth, age, _resolve_sex(records, is_available, patient_count), death)
