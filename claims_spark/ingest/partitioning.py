"""Hash partitioning by patient, so that one task gets all of a patient's rows from every source."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import group_indices_by_key
from claims_spark.common.strings import compact_dictionary, contains_any, hash_string_bytes, to_dictionary
from claims_spark.ingest.counters import Counters


@dataclass(frozen=True)
class ParsedRows:
    """Usable `claims`, or `patients` and `custom_values`, of one batch, with its `rejected` values and `counters`.

    In `claims`, `patient_id` and the items of `codes` are dictionary-encoded, so that the shuffle moves integers.
    """

    claims: pa.Table | None = None
    patients: pa.Table | None = None
    custom_values: pa.Table | None = None
    rejected: pa.Table | None = None
    counters: Counters = field(default_factory=Counters)


def normalize_ids(ids: pa.Array) -> pa.Array:
    """Return `ids` without the usual differences between two systems: leading zeros and letter case."""
    if contains_any(ids, ":"):
        ids = pc.replace_substring_regex(ids, ":0+", ":")
    return pc.ascii_upper(pc.ascii_ltrim(ids, "0"))


def compact_dictionaries(rows: pa.Table) -> pa.Table:
    """Return `rows`, just copied by `take` or `filter`, without the patient ids and codes that they do not use."""
    for index, name in enumerate(rows.column_names):
        if name in ("patient_id", "codes"):
            chunks = [compact_dictionary(chunk) for chunk in rows[name].chunks]
            rows = rows.set_column(index, name, pa.chunked_array(chunks, rows[name].type))
    return rows


def _split_by_patient(rows: pa.Table | None, partition_count: int) -> Iterator[tuple[int, pa.Table]]:
    if rows is not None:
        ids = to_dictionary(rows["patient_id"])
        # Ids that nearly match go to one partition, so that the reconciliation can report them.
        partitions = (hash_string_bytes(normalize_ids(ids.dictionary)) % np.uint64(partition_count)).astype(np.int64)
        for key, indices in group_indices_by_key(partitions[ids.indices.to_numpy()]):
            yield key, compact_dictionaries(rows.take(indices))


def partition_rows(partition_count: int, rows: ParsedRows) -> Iterator[tuple[int, ParsedRows]]:
    """Yield each partition's index with its rows. Rejected values go round-robin, and counters to partition 0."""
    yield from ((key, ParsedRows(claims=table)) for key, table in _split_by_patient(rows.claims, partition_count))
    yield from ((key, ParsedRows(patients=table)) for key, table in _split_by_patient(rows.patients, partition_count))
    for key, table in _split_by_patient(rows.custom_values, partition_count):
        yield key, ParsedRows(custom_values=table)
    if rows.rejected is not None:
        for key, indices in group_indices_by_key(np.arange(len(rows.rejected)) % partition_count):
            yield key, ParsedRows(rejected=rows.rejected.take(indices))
    yield 0, ParsedRows(counters=rows.counters)
