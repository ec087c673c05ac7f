"""The second pass over a source, which parses raw batches into claim rows, rejected values and counters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray, to_mask
from claims_spark.ingest.claims.adjustments import parse_version_columns
from claims_spark.ingest.claims.bill_types import parse_bill_columns
from claims_spark.ingest.claims.codes import RowCodes
from claims_spark.ingest.claims.line_files import IS_LINE_ROW, find_line_rows
from claims_spark.ingest.claims.measurements import MEASURED_CODE, parse_days_supply, parse_lab_columns
from claims_spark.ingest.counters import CounterName, Counters
from claims_spark.ingest.inference.care_setting_rules import parse_care_settings
from claims_spark.ingest.inference.parse_plan import SourcePlan
from claims_spark.ingest.parsing import amounts
from claims_spark.ingest.parsing.amounts import NO_AMOUNT
from claims_spark.ingest.parsing.dates import find_invalid, parse_days
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, find_total_labels, parse_identifiers
from claims_spark.ingest.partitioning import ParsedRows
from claims_spark.ingest.rejected_values import ROW_OF_TOTALS, RejectedValues
from claims_spark.ingest.row_keys import PATIENT_ID_REASONS, RowDates, count_rows, parse_patient_ids
from claims_spark.sources.raw_batch import RawBatch, RowError

_LAST_POSITION = 2**62
#: A claim that lasts longer has a placeholder or a mistyped year as its end. A longer stay is billed in parts.
_MAX_CLAIM_DAYS = 365
#: A discharge this long after the claim's day is a placeholder such as 2099-12-31, and does not delay the claim.
_MAX_DISCHARGE_DELAY_DAYS = 3650


@dataclass(frozen=True)
class OptionalColumns:
    """The optional column groups that any source has. The parsed rows of every source get all of them."""

    claims: bool
    care_settings: bool
    ends: bool
    bill_types: bool
    line_files: bool
    adjustments: bool
    fills: bool
    labs: bool


def _parse_row_amounts(batch: RawBatch, plan: SourcePlan, rejected: RejectedValues) -> Array:
    """Return the sum of each row's amount columns, or NO_AMOUNT."""
    total = np.full(len(batch), NO_AMOUNT)
    for name, mark in plan.files[batch.file_index].decimal_marks.items():
        parsed = amounts.parse_amounts(DictionaryColumn.from_arrow(batch.get_column(name)), mark, plan.placeholders)
        rejected.add(np.flatnonzero(parsed.is_unreadable & batch.is_kept), name, amounts.UNREADABLE)
        has_amount = parsed.units != NO_AMOUNT
        total[has_amount] = np.where(total == NO_AMOUNT, 0, total)[has_amount] + parsed.units[has_amount]
    return total


def _find_total_rows(
    batch: RawBatch, plan: SourcePlan, patients: pa.Array, claims: pa.Array, days: DayArray, has_code: BoolArray
) -> BoolArray:
    """Return a mask of the total rows that a report appends to its claims, whose amounts repeat other rows'."""
    no_patient = to_mask(patients.is_null())
    no_claim = to_mask(claims.is_null())
    is_undated = days == NO_DAY
    has_total_label = find_total_labels(patients, is_undated | ~has_code) | find_total_labels(claims, ~has_code)
    for column in plan.columns.codes if plan.columns.amount else ():
        # On a claim, a value such as `Total knee replacement` is only an invalid code.
        has_total_label |= find_total_labels(batch.get_column(column.name), ~has_code & no_claim)
    # A visit with no code is still a claim if it has a date, or both a patient and an id.
    is_missing_id = no_patient | (no_claim & bool(plan.columns.date or plan.columns.claim))
    return has_total_label | (~has_code & is_undated & is_missing_id)


def _parse_optional_days(
    batch: RawBatch, plan: SourcePlan, names: list[str], usable: BoolArray, rejected: RejectedValues
) -> DayArray:
    """Return each row's day from the first filled column of `names`, or NO_DAY. Unreadable dates go to `rejected`."""
    parsed = RowDates.from_batch(batch, names, plan.files[batch.file_index].date_formats)
    parsed.reject_undated(usable & find_invalid(parsed.reasons), rejected)
    return parsed.days


def _parse_available_days(
    batch: RawBatch, plan: SourcePlan, days: DayArray, usable: BoolArray, rejected: RejectedValues
) -> DayArray:
    """Return the day from which each row was available: the later of its received date and its discharge date."""
    available = _parse_optional_days(batch, plan, plan.columns.received, usable, rejected)
    if plan.columns.discharge:
        discharge = _parse_optional_days(batch, plan, plan.columns.discharge, usable, rejected)
        is_placeholder = (days != NO_DAY) & (discharge > days + _MAX_DISCHARGE_DELAY_DAYS)
        available = np.maximum(available, np.where(is_placeholder, NO_DAY, discharge))
    return available


def _parse_end_days(batch: RawBatch, plan: SourcePlan, days: DayArray) -> DayArray:
    """Return each row's last day: the first plausible date in the `discharge` columns, or else its day in `days`."""
    ends = days
    for name in reversed(plan.columns.discharge):
        parsed = parse_days(batch.get_column(name), plan.files[batch.file_index].date_formats[name]).days
        ends = np.where((parsed >= days) & (parsed < days + _MAX_CLAIM_DAYS), parsed, ends)
    return ends


def _parse_positions(batch: RawBatch, plan: SourcePlan, file_positions: Array) -> Array:
    """Return the sort key of the rows within a claim, which determines its first diagnosis."""
    if not plan.columns.position:
        return file_positions
    strings = parse_identifiers(batch, plan.columns.position)
    positions = pc.if_else(pc.match_substring_regex(strings, r"^\d{1,9}$"), strings, None).cast(pa.int64())
    return np.asarray(positions.fill_null(_LAST_POSITION).to_numpy())


def _parse_claim_columns(batch: RawBatch, plan: SourcePlan, claims: pa.Array) -> dict[str, pa.Array | Array]:
    """Return the columns that identify claims and lines, and that link a reversal to its original."""
    file_positions = batch.file_indices.astype(np.int64) * 2**32 + batch.row_numbers
    return {
        "claim_id": claims,
        "claim_source": parse_identifiers(batch, plan.columns.claim_source),
        "line": parse_identifiers(batch, plan.columns.line),
        "file_position": file_positions,
        "position": _parse_positions(batch, plan, file_positions),
        "is_one_code": np.full(len(batch), bool(plan.columns.position)),
        "is_reversal": batch.is_reversal,
        "reverses": parse_identifiers(batch, plan.columns.reverses),
    }


def _count_amounts(
    counters: Counters, source: str, units: Array, kept: BoolArray, usable: BoolArray, is_total: BoolArray
) -> None:
    counters.add(CounterName.AMOUNT_READ, amounts.sum_amounts(units), source)
    counters.add(CounterName.AMOUNT_FILTERED, amounts.sum_amounts(units[~kept]), source)
    counters.add(CounterName.AMOUNT_REJECTED, amounts.sum_amounts(units[kept & ~usable]), source)
    magnitudes = np.abs(np.where(units == NO_AMOUNT, 0, units))
    counters.add(CounterName.ABSOLUTE_AMOUNT, amounts.sum_amounts(magnitudes[kept & ~is_total]), source)
    rejected_amount = amounts.sum_amounts(magnitudes[kept & ~is_total & ~usable])
    counters.add(CounterName.ABSOLUTE_AMOUNT_REJECTED, rejected_amount, source)


def parse_claim_rows(
    plan: SourcePlan, source_index: int, optional: OptionalColumns, batch: RawBatch
) -> Iterator[ParsedRows]:
    """Yield the usable rows of `batch`, with its rejected values and counters."""
    rejected = RejectedValues(plan.name, batch)
    patient_ids, id_reasons = parse_patient_ids(batch, plan.columns.patient, plan.prefix)
    dates = RowDates.from_batch(batch, plan.columns.date, plan.files[batch.file_index].date_formats)
    codes = RowCodes(batch, plan, dates.days)
    claims = parse_identifiers(batch, plan.columns.claim)

    is_malformed = batch.errors != RowError.NONE
    is_total = _find_total_rows(batch, plan, patient_ids, claims, dates.days, codes.has_code)
    is_total &= batch.is_kept & ~is_malformed
    candidates = batch.is_kept & ~is_total
    has_patient = id_reasons == 0
    is_line_row = find_line_rows(batch, plan, claims)
    has_date = (dates.days != NO_DAY) | is_line_row | (not plan.columns.date)
    usable = candidates & has_patient & has_date

    rejected.add(np.flatnonzero(is_total), "", ROW_OF_TOTALS, codes.filled_counts[is_total])
    rejected.add_by_reason(id_reasons * is_malformed, PATIENT_ID_REASONS, "")
    missing_id_reasons = id_reasons * (candidates & ~is_malformed)
    rejected.add_by_reason(missing_id_reasons, PATIENT_ID_REASONS, plan.columns.patient[-1], codes.filled_counts)
    dates.reject_undated(candidates & has_patient & ~is_line_row, rejected, codes.filled_counts)
    codes.reject_invalid(usable, rejected)

    counters = count_rows(plan.name, batch, is_total, usable)
    columns = {
        "patient_id": patient_ids,
        "source": np.full(len(batch), source_index, np.int16),
        "day": dates.days,
        "available_day": _parse_available_days(batch, plan, dates.days, usable, rejected),
        "codes": codes.build_token_lists(),
    }
    if optional.ends:
        columns["end"] = _parse_end_days(batch, plan, dates.days)
        columns["available_day"] = np.maximum(columns["available_day"], columns["end"])
    if optional.bill_types:
        columns |= parse_bill_columns(batch, plan)
    if optional.adjustments:
        columns |= parse_version_columns(batch, plan, dates.days)
    if optional.line_files:
        columns[IS_LINE_ROW] = is_line_row
    if optional.care_settings:
        columns["setting"] = parse_care_settings(batch, plan.care_settings)
    if optional.fills:
        columns["days_supply"] = parse_days_supply(batch, plan, usable, rejected)
    if optional.labs:
        columns |= parse_lab_columns(batch, plan, usable, rejected, counters)
    if optional.fills or optional.labs:
        columns[MEASURED_CODE] = codes.count_leading_codes()
    if optional.claims:
        units = _parse_row_amounts(batch, plan, rejected)
        columns |= _parse_claim_columns(batch, plan, claims) | {"has_diagnosis": codes.has_diagnosis, "amount": units}
        _count_amounts(counters, plan.name, units, batch.is_kept, usable, is_total)
    rows = pa.table(columns) if usable.all() else pa.table(columns).filter(usable)

    counters.add(CounterName.KEPT_VALUES, pc.sum(pc.list_value_length(rows["codes"])).as_py() or 0, plan.name)
    counters.add(CounterName.VALUES, codes.value_counts[~is_malformed].sum(), plan.name)
    counters.add(CounterName.EMPTY_VALUES, (codes.value_counts - codes.filled_counts)[~is_malformed].sum(), plan.name)
    counters.add(CounterName.FILTERED_VALUES, codes.filled_counts[~batch.is_kept].sum(), plan.name)
    counters.add_histogram(CounterName.ROWS_BY_DAY, plan.name, dates.days[usable & (dates.days != NO_DAY)])
    yield ParsedRows(claims=rows, rejected=rejected.to_table(), counters=counters)
