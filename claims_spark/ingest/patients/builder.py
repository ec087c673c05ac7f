"""Construction of a partition's `PatientAttributes`, with births and deaths validated against the claims."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from claims_spark.common import arrays
from claims_spark.common.arrays import NO_DAY, Array, DayArray, compute_group_min, mark_run_starts
from claims_spark.ingest.parsing.dates import REAL_YEARS, add_years
from claims_spark.ingest.patients.deaths import DEATH_REASONS, find_impossible_deaths
from claims_spark.ingest.patients.parser import MAX_AGE, OPEN_START
from claims_spark.ingest.rejected_values import REJECT_SCHEMA, build_reject_table
from claims_spark.records.history import OPEN_END, Coverage, CustomAttributes, PatientAttributes, PatientRecords

IMPOSSIBLE_BIRTH = "birth date that does not fit the claims"
# A newborn's first claim can be dated a little before the birth, and its coverage from the start of the year.
_DAYS_FROM_FIRST_CLAIM_TO_BIRTH = 31
_DAYS_IN_A_YEAR = 366
_FIRST_REAL_DAY = arrays.to_epoch_day(date(REAL_YEARS.start, 1, 1))


@dataclass(frozen=True)
class VitalDateColumns:
    """A patient table's birth and death columns. Masked births are those of the oldest patients, shifted far back."""

    table: str
    birth_name: str
    has_masked_births: bool
    death_name: str


_NO_ROWS = pa.schema(
    dict.fromkeys(("day", "available_day", "birth", "death", "coverage_start", "coverage_end"), pa.int32())
    | dict.fromkeys(("table", "file_index", "row", "age", "sex"), pa.int16())
    | {"birth_lacks_century": pa.bool_()}
).empty_table()


def _build_coverage(rows: pa.Table, patient: Array, births: DayArray) -> Coverage:
    """Return the distinct coverage spans. An open start becomes the patient's entry in `births`, if there is one."""
    start, end = rows["coverage_start"].to_numpy(), rows["coverage_end"].to_numpy()
    start = np.where(start == OPEN_START, np.clip(births[patient], start, end), start)
    order = np.lexsort((end, start, patient))
    order = order[start[order] != NO_DAY]
    distinct = order[mark_run_starts(patient[order]) | mark_run_starts(start[order]) | mark_run_starts(end[order])]
    return Coverage(patient[distinct], start[distinct], end[distinct])


def _compute_latest_births(first_claim: DayArray, patient: Array, coverage_start: DayArray) -> DayArray:
    """Return each patient's latest possible birth day, or OPEN_END if nothing bounds it."""
    by_claims = np.where(first_claim == NO_DAY, OPEN_END, first_claim + _DAYS_FROM_FIRST_CLAIM_TO_BIRTH)
    is_real = coverage_start > OPEN_START
    limits = coverage_start[is_real] + _DAYS_IN_A_YEAR
    return np.minimum(by_claims, compute_group_min(patient[is_real], limits, len(first_claim), OPEN_END))


def _reject_dates(rows: pa.Table, field: str, reason: str, columns: Sequence[VitalDateColumns]) -> pa.Table:
    """Return a reject for the `field` of each of `rows`, which is `birth` or `death`."""
    tables = [REJECT_SCHEMA.empty_table()]
    for index, column in enumerate(columns):
        table_rows = rows.filter(rows["table"].to_numpy() == index)
        values = arrays.to_date_column(table_rows[field].to_numpy()).cast(pa.string())
        file_indices, row_numbers = table_rows["file_index"].to_numpy(), table_rows["row"].to_numpy()
        name = column.birth_name if field == "birth" else column.death_name
        tables.append(build_reject_table(column.table, file_indices, row_numbers, name, values, reason, 0))
    return pa.concat_tables(tables)


def _reject_deaths(rows: pa.Table, patient: Array, reasons: Array, columns: Sequence[VitalDateColumns]) -> pa.Table:
    """Return one reject for each patient and rejected death, however many of the patient's rows repeat it."""
    rows, patient, reasons = rows.filter(reasons > 0), patient[reasons > 0], reasons[reasons > 0]
    death = rows["death"].to_numpy()
    tiebreakers = [rows[name].to_numpy() for name in ("row", "file_index", "day", "available_day")]
    order = np.lexsort([*tiebreakers, death, patient])
    first_indices = order[mark_run_starts(patient[order]) | mark_run_starts(death[order])]
    return pa.concat_tables(
        _reject_dates(rows.take(first_indices[reasons[first_indices] == index]), "death", reason, columns)
        for index, reason in enumerate(DEATH_REASONS)
    )


def build_patient_attributes(
    rows: pa.Table | None,
    patient: Array,
    custom_attributes: CustomAttributes,
    first_claim: DayArray,
    active_claims: tuple[Array, DayArray],
    last_claim_day: int,
    columns: Sequence[VitalDateColumns],
) -> tuple[PatientAttributes, pa.Table]:
    """Return a partition's patient attributes, and the rejected births and deaths.

    `first_claim` has a day for each patient; `last_claim_day` is the fallback for a patient with no claim.
    `active_claims` has the patient and the day of each claim row that is not cancelled.
    """
    rows = _NO_ROWS if rows is None else rows
    patient_count = len(first_claim)
    latest = _compute_latest_births(first_claim, patient, rows["coverage_start"].to_numpy())[patient]
    birth = rows["birth"].to_numpy()
    is_too_late = birth > np.where(latest == OPEN_END, last_claim_day, latest)
    birth = np.where(arrays.to_mask(rows["birth_lacks_century"]) & is_too_late, add_years(birth, -100), birth)

    may_be_masked = np.array([column.has_masked_births for column in columns], np.bool_)[rows["table"].to_numpy()]
    earliest = np.where(latest == OPEN_END, _FIRST_REAL_DAY, latest - MAX_AGE * _DAYS_IN_A_YEAR)
    is_too_early = (birth < earliest) & ~may_be_masked
    is_impossible = (birth != NO_DAY) & (is_too_early | (birth > latest + _DAYS_IN_A_YEAR))
    birth = np.where(is_impossible, NO_DAY, birth).astype(np.int32)
    death = rows["death"].to_numpy()
    death_reasons = find_impossible_deaths(patient, birth, death, *active_claims, patient_count)
    records = PatientRecords(
        patient=patient,
        day=rows["day"].to_numpy(),
        available_day=rows["available_day"].to_numpy(),
        birth=birth,
        age=rows["age"].to_numpy(),
        sex=rows["sex"].to_numpy(),
        death=np.where(death_reasons > 0, NO_DAY, death).astype(np.int32),
    )
    earliest_births = compute_group_min(patient[birth != NO_DAY], birth[birth != NO_DAY], patient_count, NO_DAY)
    coverage = _build_coverage(rows, patient, earliest_births)
    in_patient_table = np.bincount(patient, minlength=patient_count) > 0
    attributes = PatientAttributes(in_patient_table, records, coverage, custom_attributes)
    rejected_births = _reject_dates(rows.filter(is_impossible), "birth", IMPOSSIBLE_BIRTH, columns)
    return attributes, pa.concat_tables([rejected_births, _reject_deaths(rows, patient, death_reasons, columns)])
