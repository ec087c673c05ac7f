"""The statistics of one partition: its counts, and digests that change whenever its content does."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, mark_run_starts, to_mask
from claims_spark.common.hashing import Hashes, hash_rows, hash_strings
from claims_spark.common.strings import hash_string_bytes
from claims_spark.ingest.completeness.activity import count_activity
from claims_spark.ingest.counters import CounterName, Counters
from claims_spark.ingest.parsing import amounts
from claims_spark.ingest.partitioning import normalize_ids
from claims_spark.ingest.reconciliation.lab_tests import count_lab_results
from claims_spark.ingest.reconciliation.overlap import select_smallest_hashes
from claims_spark.records import history
from claims_spark.records.encounters import unify_claim_lines
from claims_spark.records.history import NO_CLAIM, NO_SETTING, OPEN_END, ClaimLines, Events, PatientAttributes, Visits
from claims_spark.records.measurements import Fills, LabResults
from claims_spark.records.payments import Payments

_REJECT_KEYS = ["source", "reason", "column", "file_index"]
_REJECT_AGGREGATES = [("row", "count"), ("row", "min"), ("codes_lost", "sum")]


def _hash_column(strings: pa.ChunkedArray) -> Hashes:
    column = strings.combine_chunks()
    if column.null_count == len(column):
        return np.zeros(len(column), np.uint64)
    if not pa.types.is_dictionary(column.type):
        return hash_string_bytes(column)
    # A null has the index -1, and so takes the last entry, which is also the hash of a null string.
    return np.append(hash_string_bytes(column.dictionary), np.uint64(0))[column.indices.fill_null(-1).to_numpy()]


def _hash_claims(claims: ClaimLines, patient_hashes: Hashes, code_hashes: Hashes) -> Hashes:
    # A claim with no diagnosis has the code -1, and so takes the last entry.
    first_code_hashes = np.append(code_hashes, np.uint64(0))[claims.code]
    names = map(_hash_column, claims.identifiers.columns)
    return hash_rows(patient_hashes[claims.patient], *names, claims.day, first_code_hashes, claims.amount)


def _hash_visits(visits: Visits, patient_hashes: Hashes) -> Hashes:
    care_setting_hashes = np.append(_hash_column(visits.care_settings["setting"]), np.uint64(0))
    days = (visits.day, visits.end, visits.received, visits.until)
    details = (care_setting_hashes[visits.setting], visits.source, visits.amount, visits.roles)
    hashes = hash_rows(patient_hashes[visits.patient], *days, *details)
    # Claim indices depend on the block, so a claim is identified by the sum of its entries' hashes.
    claim_count = visits.claim.max(initial=NO_CLAIM) + 1
    if not claim_count:
        return hashes
    claim_hashes = np.zeros(claim_count + 1, np.uint64)
    np.add.at(claim_hashes, visits.claim, hashes)
    return np.where(visits.claim == NO_CLAIM, hashes, hash_rows(hashes * np.uint64(3), claim_hashes[visits.claim]))


def count_care_settings(counters: Counters, entries: Payments, names: Sequence[str]) -> None:
    """Count the final claims and amounts by care setting, including a setting whose claims were all reversed."""
    if not names:
        return
    final = unify_claim_lines(entries.select(entries.until == OPEN_END), names)
    for index, name in [*enumerate(names), (NO_SETTING, "")]:
        if (entries.setting == index).any():
            units = final.amount.compress(final.setting == index)
            counters.add(CounterName.CLAIMS_BY_CARE_SETTING, len(units), key=name)
            counters.add(CounterName.AMOUNT_BY_CARE_SETTING, amounts.sum_amounts(units), key=name)


def _hash_attributes(attributes: PatientAttributes, patient_hashes: Hashes) -> Iterator[Hashes]:
    records, coverage, custom = attributes.records, attributes.coverage, attributes.custom_attributes
    # Each batch drops only its own duplicates, so hash the first row of each year, which no batching changes.
    value_hashes = hash_rows(patient_hashes[records.patient], records.birth, records.age, records.sex, records.death)
    years = records.available_day.astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64)
    year_hashes = hash_rows(value_hashes, years)
    order = np.lexsort((records.day, records.available_day, year_hashes))
    first_rows = order[mark_run_starts(year_hashes[order])]
    yield hash_rows(year_hashes[first_rows], records.available_day[first_rows], records.day[first_rows])
    yield hash_rows(patient_hashes[coverage.patient], coverage.start, coverage.end)
    strings = map(_hash_column, custom.values.columns)
    bits = np.nan_to_num(custom.numeric_value).view(np.int64)
    yield hash_rows(patient_hashes[custom.patient], *strings, custom.valid_from, custom.available_day, bits)


def _add_digest(counters: Counters, table: str, *row_hashes: Hashes) -> None:
    """Add `row_hashes` to the digest of `table`. A sum is independent of the row order and of the partitioning."""
    for hashes in row_hashes:
        counters.add(CounterName.DIGEST, (hashes >> np.uint64(32)).sum(), key=table)


def count_measurements(counters: Counters, events: Events, fills: Fills, labs: LabResults) -> None:
    """Count `labs` by test and unit, and add `fills` and `labs` to their digests."""
    if not (len(fills.code) or len(labs.code)):
        return
    count_lab_results(counters, labs, events.tokens)
    patient_hashes = hash_strings(events.patient_ids)
    code_hashes = hash_strings(events.tokens)
    lab_values = (labs.value.view(np.int64), labs.form, _hash_column(labs.units["unit"])[labs.unit])
    for table, entries, values in (("fills", fills, (fills.days_supply,)), ("labs", labs, lab_values)):
        keys = (code_hashes[entries.code], entries.day, entries.received, entries.until)
        _add_digest(counters, table, hash_rows(patient_hashes[entries.patient], *keys, *values))


def _count_matches(counters: Counters, ids: pa.Array, has_claims: BoolArray, in_patient_table: BoolArray) -> None:
    counters.add(CounterName.PATIENTS_WITH_CLAIMS, has_claims.sum())
    counters.add(CounterName.PATIENTS_IN_TABLE, in_patient_table.sum())
    counters.add(CounterName.PATIENTS_MATCHED, (has_claims & in_patient_table).sum())
    table_only = normalize_ids(pc.filter(ids, in_patient_table & ~has_claims))
    claims_only = normalize_ids(pc.filter(ids, has_claims & ~in_patient_table))
    counters.add(CounterName.PATIENTS_NEARLY_MATCHED, to_mask(pc.is_in(claims_only, table_only)).sum())


def _get_max_run_length(starts: BoolArray) -> int:
    return int(np.diff(np.flatnonzero(starts), append=len(starts)).max(initial=0))


def _count_codes(events: Events, patient_counts: Array) -> pa.Table:
    """Return the event and patient counts of the codes that have an active or a withdrawn event."""
    code_count = len(events.codes)
    event_counts = np.bincount(events.code, minlength=code_count)
    counts = {"token": events.tokens, "events": event_counts, "patients": patient_counts}
    return pa.table(counts).filter((event_counts > 0) | np.isin(np.arange(code_count), events.withdrawn.code))


def compute_partition_statistics(
    events: Events,
    claims: ClaimLines,
    visits: Visits,
    patients: PatientAttributes,
    has_claims: BoolArray,
    rejected_values: pa.Table,
    counters: Counters,
) -> history.PartitionStatistics:
    """Complete a partition's `counters`, and return its statistics."""
    from claims_spark.common.kernels import count_distinct_pairs

    patient_hashes, code_hashes = hash_strings(events.patient_ids), hash_strings(events.tokens)
    withdrawn, records = events.withdrawn, patients.records
    event_hashes = hash_rows(patient_hashes[events.patient], code_hashes[events.code] + events.day.astype(np.uint64))
    withdrawn_days = (withdrawn.day, withdrawn.received, withdrawn.until)
    withdrawn_hashes = hash_rows(patient_hashes[withdrawn.patient], code_hashes[withdrawn.code], *withdrawn_days)
    _add_digest(counters, "events", hash_rows(event_hashes, events.received), np.unique(withdrawn_hashes))
    _add_digest(counters, "visits", _hash_visits(visits, patient_hashes))
    _add_digest(counters, "claims", _hash_claims(claims, patient_hashes, code_hashes))
    _add_digest(counters, "people", *_hash_attributes(patients, patient_hashes))
    count_activity(counters, visits, patients)
    counters.add(CounterName.DECEASED_PATIENTS, len(np.unique(records.patient[records.death != NO_DAY])))

    is_patient_start = mark_run_starts(events.patient)
    counters.add(CounterName.PATIENTS_WITH_EVENTS, is_patient_start.sum())
    _count_matches(counters, events.patient_ids, has_claims, patients.in_patient_table)
    code_counts, patient_counts = count_distinct_pairs(events.patient, events.code, len(events.codes))
    return history.PartitionStatistics(
        counters=counters.to_table(),
        codes=_count_codes(events, patient_counts),
        rejection_counts=rejected_values.group_by(_REJECT_KEYS, use_threads=False).aggregate(_REJECT_AGGREGATES),
        sample_hashes=select_smallest_hashes(event_hashes),
        max_distinct_codes=int(code_counts.max(initial=0)),
        max_codes_per_day=_get_max_run_length(is_patient_start | mark_run_starts(events.day)),
    )
