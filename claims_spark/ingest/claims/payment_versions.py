"""Conversion of final-action claim rows to payment versions, each with the interval in which it was active."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from claims_spark.common import arrays
from claims_spark.common.arrays import NO_DAY, Array, mark_run_starts
from claims_spark.common.hashing import hash_rows
from claims_spark.ingest.claims.final_action import FinalActionClaims, encode_strings
from claims_spark.ingest.parsing.amounts import NO_AMOUNT
from claims_spark.ingest.parsing.care_settings import get_acuity_key
from claims_spark.records.admission_types import combine_roles
from claims_spark.records.history import NO_CLAIM, NO_SETTING, OPEN_END, Visits
from claims_spark.records.payments import Payments


def encode_care_settings(rows: pa.Table) -> tuple[pa.Array, Array]:
    """Return the care setting names, most acute first, and each row's index into them."""
    if "setting" not in rows.column_names:
        return pa.array([], pa.string()), np.full(len(rows), NO_SETTING, np.int16)
    column = rows["setting"].combine_chunks()
    unsorted_names = column.dictionary.to_pylist()
    names = sorted(unsorted_names, key=get_acuity_key)
    indices = np.array([*map(names.index, unsorted_names), NO_SETTING], np.int16)
    return pa.array(names, pa.string()), indices[column.indices.fill_null(NO_SETTING).to_numpy()]


def encode_claims(rows: pa.Table, patient: Array, claim_id: Array) -> Array:
    """Return an index for each distinct patient, source, `claim_source` and `claim_id`, which is negative if null."""
    if not (claim_id >= 0).any():
        return np.full(len(rows), NO_CLAIM, np.int32)
    scope = hash_rows(
        np.zeros(len(rows), np.uint64), patient, rows["source"].to_numpy(), encode_strings(rows["claim_source"])
    )
    any_scope = np.empty(claim_id.max() + 2, np.uint64)
    any_scope[claim_id] = scope
    # Usually no two patients or sources have a claim id in common.
    if ((any_scope[claim_id] == scope) | (claim_id < 0)).all():
        return claim_id
    keys = hash_rows(scope, claim_id)
    indices = pa.array(keys, mask=claim_id < 0).dictionary_encode().indices
    return np.asarray(indices.fill_null(NO_CLAIM).to_numpy())


def get_most_acute(group_indices: Array, care_setting: Array, group_count: int) -> Array:
    """Return the most acute `care_setting` of each group, or NO_SETTING."""
    has_value = care_setting != NO_SETTING
    return arrays.compute_group_min(group_indices[has_value], care_setting[has_value], group_count, NO_SETTING)


def _merge_duplicates(rows: Payments, payment: Array) -> Payments:
    """Return one entry for each `payment` and interval in which the merged values of its active rows are constant.

    `rows` are sorted by payment and then by preference. An entry depends only on the rows that were active in its
    interval, so no later row can change it.
    """
    first_day = int(rows.received.min())
    length = OPEN_END - first_day + 1
    starts, stops = (payment * length + (days - first_day) for days in (rows.received, rows.until))
    changes = np.unique(np.concatenate([starts, stops]))
    row, interval = arrays.expand_ranges(np.searchsorted(changes, starts), np.searchsorted(changes, stops))

    preferred = arrays.compute_group_min(interval, row, len(changes), -1)
    active = np.flatnonzero(preferred >= 0)
    day = rows.day[preferred[active]]
    end = arrays.compute_group_max(interval, rows.end[row], len(changes), NO_DAY)[active]
    care_setting = get_most_acute(interval, rows.setting[row], len(changes))[active]
    amount = arrays.compute_group_max(interval, rows.amount[row], len(changes), NO_AMOUNT)[active]
    roles = combine_roles(interval, rows.roles[row], row == preferred[interval], len(changes))[active]

    is_start = mark_run_starts(active - np.arange(len(active)))  # The first interval after a gap.
    for values in (day, end, care_setting, amount, roles):
        is_start |= mark_run_starts(values)
    is_end = np.append(is_start[1:], True)
    days = (changes % length + first_day).astype(np.int32)
    return replace(
        rows[preferred[active[is_start]]],
        end=end[is_start],
        setting=care_setting[is_start],
        amount=amount[is_start],
        roles=roles[is_start],
        received=days[active[is_start]],
        until=days[active[is_end] + 1],
    )


def build_payment_versions(rows: Payments, final_action: FinalActionClaims) -> Payments:
    """Return an entry for each interval in which a payment was active. `rows` has an open-ended entry for each row."""
    duplicates, withdrawn, is_active = final_action.duplicates, final_action.withdrawn, ~final_action.cancelled
    if is_active.all() and not duplicates.count and not len(withdrawn.rows):
        return rows
    versions = rows[is_active] + replace(rows[withdrawn.rows], received=withdrawn.valid_from, until=withdrawn.valid_to)
    if not duplicates.count:
        return versions
    duplicate_indices = np.full(len(is_active), -1)
    duplicate_indices[duplicates.rows] = np.arange(len(duplicates.rows))
    duplicate_index = np.concatenate([duplicate_indices[is_active], duplicate_indices[withdrawn.rows]])
    duplicated = np.flatnonzero(duplicate_index >= 0)
    if not len(duplicated):
        return versions
    duplicated = duplicated[np.argsort(duplicate_index[duplicated])]
    merged = _merge_duplicates(versions[duplicated], duplicates.payment[duplicate_index[duplicated]])
    return versions[duplicate_index < 0] + merged


def to_visits(entries: Payments, care_setting_names: pa.Array) -> Visits:
    is_missing = entries.amount == NO_AMOUNT
    amount = np.where(is_missing, 0, entries.amount) if is_missing.any() else entries.amount
    return Visits(**vars(replace(entries, amount=amount)), care_settings=pa.table({"setting": care_setting_names}))
