"""Construction of the `History` of one partition of patients from all of their parsed rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common import arrays
from claims_spark.common.arrays import NO_DAY, Array, DayArray, mark_run_starts, pack_keys, to_mask, unpack_keys
from claims_spark.common.strings import to_dictionary
from claims_spark.ingest.claims import payment_versions
from claims_spark.ingest.claims.admission_roles import compute_row_roles
from claims_spark.ingest.claims.final_action import FinalActionClaims, Withdrawals, resolve_claims
from claims_spark.ingest.claims.line_files import join_line_rows
from claims_spark.ingest.claims.measurements import MeasurementBuilder
from claims_spark.ingest.counters import Counters
from claims_spark.ingest.parsing.care_settings import build_care_setting_column
from claims_spark.ingest.partitioning import ParsedRows
from claims_spark.ingest.patients.builder import VitalDateColumns, build_patient_attributes
from claims_spark.ingest.patients.custom_attributes import build_custom_attributes
from claims_spark.ingest.reconciliation.partition_statistics import (
    compute_partition_statistics,
    count_care_settings,
    count_measurements,
)
from claims_spark.ingest.rejected_values import REJECT_SCHEMA
from claims_spark.records import limits
from claims_spark.records.demographics import resolve_demographics
from claims_spark.records.encounters import unify_claim_lines
from claims_spark.records.history import NO_CODE, OPEN_END, ClaimLines, Events, History, Visits, WithdrawnEvents
from claims_spark.records.payments import Payments
from claims_spark.sources.raw_batch import STRING_DICTIONARY

_NO_CLAIM_ROWS = pa.schema(
    {"patient_id": STRING_DICTIONARY, "source": pa.int16(), "day": pa.int32(), "available_day": pa.int32()}
    | {"codes": pa.list_(STRING_DICTIONARY)}
).empty_table()
_CLAIM_NAMES = pa.schema(dict.fromkeys(("source", "claim_id", "line", "setting"), pa.string()))


@dataclass(frozen=True)
class HistoryPlan:
    """The parameters common to all partitions. `has_received_dates` is True if any source dates its claims' arrival."""

    sources: Sequence[str]
    vital_date_columns: Sequence[VitalDateColumns]
    last_claim_day: int
    has_received_dates: bool


@dataclass(frozen=True)
class _CodedRows:
    """A partition's claim rows, with their patients, codes and care settings dictionary-encoded."""

    table: pa.Table
    patient: Array
    tokens: pa.Array
    code_rows: Array
    code: Array
    care_setting_names: pa.Array
    setting: Array

    @classmethod
    def from_table(cls, table: pa.Table, patient: Array) -> "_CodedRows":
        lists = table["codes"].chunk(0)
        encoded = lists.flatten()
        code_rows = pc.list_parent_indices(lists).to_numpy()
        if np.bincount(patient[code_rows]).max(initial=0) > limits.MAX_CODES_PER_PATIENT:
            raise limits.build_code_limit_error()
        care_settings = payment_versions.encode_care_settings(table)
        return cls(table, patient, encoded.dictionary, code_rows, encoded.indices.to_numpy(), *care_settings)

    @property
    def day(self) -> DayArray:
        return np.asarray(self.table["day"].to_numpy())


def _build_withdrawn_events(rows: _CodedRows, withdrawn: Withdrawals) -> WithdrawnEvents:
    first_codes, stops = (np.searchsorted(rows.code_rows, withdrawn.rows, side) for side in ("left", "right"))
    interval, code_indices = arrays.expand_ranges(first_codes, stops)
    row = withdrawn.rows[interval]
    valid_from, valid_to = withdrawn.valid_from[interval], withdrawn.valid_to[interval]
    return WithdrawnEvents(rows.patient[row], rows.day[row], rows.code[code_indices], valid_from, valid_to)


def _build_events(ids: pa.Array, rows: _CodedRows, final_action: FinalActionClaims, has_received_dates: bool) -> Events:
    """Sort by patient, day and code as one integer key, which is several times faster than a three-key sort."""
    is_active = ~final_action.cancelled[rows.code_rows] if final_action.cancelled.any() else slice(None)
    row = rows.code_rows[is_active]
    first_day = int(rows.day.min(initial=0))
    day_count = int(rows.day.max(initial=0)) - first_day + 1
    code_count = max(len(rows.tokens), 1)
    if len(ids) * day_count * code_count >= 2**63:
        raise OverflowError("patients, days and codes do not fit in one 64-bit sort key")
    keys = pack_keys(pack_keys(rows.patient, rows.day - first_day, day_count)[row], rows.code[is_active], code_count)
    if has_received_dates:
        order = np.argsort(keys)
        keys = keys[order]
        first_indices = np.flatnonzero(mark_run_starts(keys))
        keys = keys[first_indices]
        received = np.minimum.reduceat(final_action.valid_from[row[order]], first_indices)
    else:
        keys.sort()
        keys = keys[mark_run_starts(keys)]
        received = np.full(len(keys), NO_DAY, np.int32)
    keys, code = unpack_keys(keys, code_count)
    patient, day = unpack_keys(keys, day_count)
    fields = pc.split_pattern(rows.tokens, ":", max_splits=1)
    codes = {"token": rows.tokens, "system": pc.list_element(fields, 0), "code": pc.list_element(fields, 1)}
    return Events(
        ids=pa.table({"patient_id": ids}),
        codes=pa.table(codes),
        patient=patient.astype(np.int32),
        day=day.astype(np.int32) + first_day,
        code=code.astype(np.int32),
        received=received,
        withdrawn=_build_withdrawn_events(rows, final_action.withdrawn),
    )


def _build_entries(rows: _CodedRows, final_action: FinalActionClaims, birth: DayArray) -> Payments:
    """Return an entry for each row, as if no row were reversed or duplicated. `birth` is by patient."""
    table = rows.table
    roles = np.zeros(len(table), np.uint8)
    if "setting" in table.column_names:
        roles = compute_row_roles(rows.tokens, rows.code, rows.code_rows, rows.day, birth[rows.patient])
    return Payments(
        patient=rows.patient,
        source=table["source"].to_numpy(),
        claim=payment_versions.encode_claims(table, rows.patient, final_action.claim),
        day=rows.day,
        end=table["end"].to_numpy() if "end" in table.column_names else rows.day,
        setting=rows.setting,
        amount=table["amount"].to_numpy() if "amount" in table.column_names else np.zeros(len(table), np.int64),
        received=final_action.valid_from,
        until=np.full(len(table), OPEN_END, np.int32),
        roles=roles,
    )


def _build_claim_care_settings(rows: _CodedRows, lines: Payments, final_action: FinalActionClaims) -> pa.Array:
    """Return the care setting of each claim line: the most acute if its rows differ, as revenue centers do."""
    duplicates = final_action.duplicates.select(~final_action.cancelled)
    merged = payment_versions.get_most_acute(duplicates.payment, rows.setting[duplicates.rows], duplicates.count)
    lines = replace(lines, setting=np.concatenate([lines.setting[: len(lines.setting) - duplicates.count], merged]))
    names = rows.care_setting_names
    return build_care_setting_column(unify_claim_lines(lines, names.to_pylist()).setting, names)


def _build_claims(
    rows: _CodedRows, entries: Payments, final_action: FinalActionClaims, sources: Sequence[str]
) -> ClaimLines:
    indices = final_action.claim_rows
    # Without reversals and duplicates, every row is a claim line, and nothing needs to be copied.
    is_every_row = len(indices) == len(rows.table) and not final_action.duplicates.count
    lines = entries if is_every_row else entries[indices]
    names = _CLAIM_NAMES.empty_table()
    first_code = np.full(len(rows.table), NO_CODE, np.int32)
    if len(indices):
        names = rows.table.select(["claim_id", "line"])
        names = names if is_every_row else names.take(indices)
        names = names.add_column(0, "source", pa.array(sources).dictionary_encode().take(lines.source))
        names = names.append_column("setting", _build_claim_care_settings(rows, lines, final_action))
        is_first = mark_run_starts(rows.code_rows) & to_mask(rows.table["has_diagnosis"])[rows.code_rows]
        first_code[rows.code_rows[is_first]] = rows.code[is_first]
    return ClaimLines(names, lines.patient, lines.day, first_code[indices], final_action.amounts)


def _build_visits(rows: _CodedRows, entries: Payments, final_action: FinalActionClaims, counters: Counters) -> Visits:
    """Return the payment versions of the dated claims. Undated claims are only counted by care setting."""
    entries = payment_versions.build_payment_versions(entries, final_action)
    count_care_settings(counters, entries, rows.care_setting_names.to_pylist())
    is_dated = entries.day != NO_DAY
    return payment_versions.to_visits(entries if is_dated.all() else entries[is_dated], rows.care_setting_names)


def _concatenate_tables(tables: Sequence[pa.Table | None]) -> pa.Table | None:
    present = [table for table in tables if table is not None]
    return pa.concat_tables(present).combine_chunks() if present else None


def _encode_patients(*tables: pa.Table | None) -> tuple[pa.Array, list[Array]]:
    """Return the distinct patient ids of `tables`, and for each table its rows' indices into them."""
    columns = [to_dictionary((table or _NO_CLAIM_ROWS)["patient_id"]) for table in tables]
    ids = pa.concat_arrays([column.dictionary for column in columns]).dictionary_encode()
    mappings = np.split(ids.indices.to_numpy(), np.cumsum([len(column.dictionary) for column in columns])[:-1])
    return ids.dictionary, [
        mapping[column.indices.to_numpy()] for mapping, column in zip(mappings, columns, strict=True)
    ]


def build_history(plan: HistoryPlan, batches: list[ParsedRows]) -> Iterator[History]:
    """Yield the history of the patients whose rows are in `batches`, and clear that list."""
    claim_rows = _concatenate_tables([batch.claims for batch in batches]) or _NO_CLAIM_ROWS
    patient_rows = _concatenate_tables([batch.patients for batch in batches])
    custom_rows = _concatenate_tables([batch.custom_values for batch in batches])
    rejected_tables = [batch.rejected for batch in batches if batch.rejected is not None]
    counters = Counters()
    for batch in batches:
        counters.update(batch.counters)
    # Free the batches, which are as large as the partition.
    batches.clear()
    claim_rows = join_line_rows(claim_rows, plan.sources, counters) or _NO_CLAIM_ROWS

    ids, (claim_patient, table_patient, custom_patient) = _encode_patients(claim_rows, patient_rows, custom_rows)
    claim_rows = claim_rows.drop_columns(["patient_id"])
    rows = _CodedRows.from_table(claim_rows, claim_patient)
    final_action = resolve_claims(claim_rows, claim_patient, plan.sources, counters)

    first_claim = arrays.compute_group_min(claim_patient, rows.day, len(ids), NO_DAY)
    custom = build_custom_attributes(custom_rows, custom_patient)
    active_claims = (claim_patient[~final_action.cancelled], rows.day[~final_action.cancelled])
    attributes, rejected_dates = build_patient_attributes(
        patient_rows, table_patient, custom, first_claim, active_claims, plan.last_claim_day, plan.vital_date_columns
    )
    events = _build_events(ids, rows, final_action, plan.has_received_dates)
    entries = _build_entries(rows, final_action, resolve_demographics(attributes, on=None).birth)
    claims = _build_claims(rows, entries, final_action, plan.sources)
    visits = _build_visits(rows, entries, final_action, counters)
    measurements = MeasurementBuilder(claim_rows, claim_patient, rows.code, final_action)
    fills = measurements.build_fills()
    labs = measurements.build_lab_results(rows.tokens)
    count_measurements(counters, events, fills, labs)
    rejected = pa.concat_tables([REJECT_SCHEMA.empty_table(), *rejected_tables, rejected_dates]).combine_chunks()
    has_claims = np.bincount(claim_patient, minlength=len(ids)) > 0
    # Free the rows, which are larger than the history and would stay in memory while it is written.
    del claim_rows, patient_rows, custom_rows, rows, final_action, entries, measurements
    statistics = compute_partition_statistics(events, claims, visits, attributes, has_claims, rejected, counters)
    yield History(events, claims, visits, fills, labs, attributes, rejected, statistics)
