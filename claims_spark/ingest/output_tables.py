"""Builders of the public tables `events`, `claims`, `encounters`, `patients` and `rejected` from a history block."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common import arrays
from claims_spark.common.arrays import Array, take_dictionary_encoded, to_date_column
from claims_spark.common.strings import take_encoded
from claims_spark.ingest.parsing.amounts import NO_AMOUNT, build_amount_column
from claims_spark.ingest.parsing.care_settings import build_care_setting_column
from claims_spark.records import demographics, history
from claims_spark.records.admission_types import ADMISSION_TYPE_NAMES, NO_ADMISSION
from claims_spark.records.encounters import group_encounters, select_care_payments
from claims_spark.records.history import NO_CLAIM, NO_CODE, OPEN_END

_CHUNK_SIZE = 2**19


def _split_into_chunks(row_count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK_SIZE) for start in range(0, row_count, _CHUNK_SIZE))


def _take_sorted_ids(ids: pa.Array, patient: Array) -> pa.DictionaryArray:
    """Return `ids[patient]`, for a sorted `patient`, as a dictionary array, which Parquet writes without hashing."""
    indices = (patient - patient[0]).astype(np.int32, copy=False)
    return pa.DictionaryArray.from_arrays(indices, ids[int(patient[0]) : int(patient[-1]) + 1], safe=False)


def build_event_rows(block: history.EventsOnly) -> Iterator[pa.Table]:
    events = block.events
    for chunk in _split_into_chunks(len(events.patient)):
        columns = {
            "patient_id": _take_sorted_ids(events.patient_ids, events.patient[chunk]),
            "date": to_date_column(events.day[chunk]),
            "system": take_dictionary_encoded(events.codes["system"], events.code[chunk]),
            "code": take_dictionary_encoded(events.codes["code"], events.code[chunk]),
            "received": to_date_column(events.received[chunk]),
        }
        yield pa.table(columns)


def build_claim_rows(block: history.EventsAndClaims) -> Iterator[pa.Table]:
    events, claims = block.events, block.claims
    for chunk in _split_into_chunks(len(claims.patient)):
        code = pa.array(claims.code[chunk], mask=claims.code[chunk] == NO_CODE)
        columns = {
            **{name: claims.identifiers[name][chunk] for name in claims.identifiers.column_names},
            "patient_id": take_encoded(events.patient_ids, claims.patient[chunk]),
            "date": to_date_column(claims.day[chunk]),
            "system": take_dictionary_encoded(events.codes["system"], code),
            "code": take_dictionary_encoded(events.codes["code"], code),
            "amount": build_amount_column(claims.amount[chunk]),
        }
        yield pa.table(columns)


def _count_claims(claim: Array, encounter_indices: Array) -> Array:
    """Return the number of distinct claims in each encounter. An entry with no claim id counts as one claim."""
    has_id = claim != NO_CLAIM
    counts = np.bincount(encounter_indices)
    # Only the entries of a claim that has several can be counted twice.
    repeated = np.flatnonzero(has_id & (np.bincount(claim + 1)[claim + 1] > 1)) if has_id.any() else slice(0)
    distinct, _ = arrays.find_distinct_pairs(encounter_indices[repeated], claim[repeated])
    np.subtract.at(counts, encounter_indices[repeated], 1)
    np.add.at(counts, distinct, 1)
    return counts.astype(np.int32)


def build_encounter_rows(has_amounts: bool, block: history.EventsAndVisits) -> Iterator[pa.Table]:
    """Yield the encounters of the final record. `cost` is null unless `has_amounts`."""
    visits = block.visits
    setting_names = visits.care_settings["setting"].combine_chunks()
    entries = select_care_payments(visits, visits.until == OPEN_END)
    encounters, encounter_indices = group_encounters(entries, setting_names.to_pylist())
    claim_counts = _count_claims(entries.claim, encounter_indices)
    amount = encounters.amount if has_amounts else np.full(len(claim_counts), NO_AMOUNT)
    for chunk in _split_into_chunks(len(claim_counts)):
        admission_type = encounters.admission_type[chunk]
        columns = {
            "patient_id": _take_sorted_ids(block.events.patient_ids, encounters.patient[chunk]),
            "start": to_date_column(encounters.start[chunk]),
            "end": to_date_column(encounters.end[chunk]),
            "setting": build_care_setting_column(encounters.setting[chunk].astype(np.int32), setting_names),
            "cost": build_amount_column(amount[chunk]),
            "claims": claim_counts[chunk],
            "emergency": encounters.has_emergency[chunk],
            "admission_type": pa.DictionaryArray.from_arrays(
                pa.array(admission_type.astype(np.int32), mask=admission_type == NO_ADMISSION),
                pa.array(ADMISSION_TYPE_NAMES),
            ),
        }
        yield pa.table(columns)


def build_patient_rows(block: history.EventsAndAttributes) -> Iterator[pa.Table]:
    """Yield the patients of the patient tables. Conflicting ages give the maximum, and conflicting sexes null."""
    attributes = block.people
    summary = demographics.resolve_demographics(attributes, on=None)
    spans = [to_date_column(attributes.coverage.start), to_date_column(attributes.coverage.end)]
    coverage = pa.StructArray.from_arrays(spans, ["start", "end"])
    columns = {
        "patient_id": block.events.patient_ids,
        "birth_date": to_date_column(summary.birth),
        "age": summary.to_age_column(),
        "sex": summary.to_sex_column(),
        "death_date": to_date_column(summary.death),
        "coverage": arrays.build_list_column(attributes.coverage.patient, coverage, len(attributes.in_patient_table)),
    }
    yield pa.table(columns).take(np.flatnonzero(attributes.in_patient_table))


def build_rejected_rows(uris: dict[str, list[str]], block: history.RejectedValuesOnly) -> Iterator[pa.Table]:
    """Yield the rows of the `rejected` table. `uris` lists each source's files."""
    rejected = block.rejects
    sources = list(uris)
    file_offsets = np.cumsum([0, *map(len, uris.values())])
    source_indices = pc.index_in(rejected["source"], pa.array(sources)).to_numpy()
    files = pa.array([uri for files in uris.values() for uri in files], pa.string())
    columns = {
        "source": rejected["source"],
        "file": files.take(file_offsets[source_indices] + rejected["file_index"].to_numpy()),
        "row": pc.if_else(pc.equal(rejected["row"], 0), None, rejected["row"]),
        "column": pc.if_else(pc.equal(rejected["column"], ""), None, rejected["column"]),
        "value": rejected["value"],
        "reason": rejected["reason"],
        "codes_lost": rejected["codes_lost"],
    }
    yield pa.table(columns)
