"""Resolution of claim rows to final-action claims: reversals cancel their originals, and duplicates are merged."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray, compute_group_max, mark_run_starts, to_mask
from claims_spark.common.hashing import hash_rows
from claims_spark.common.strings import to_dictionary
from claims_spark.errors import DataError
from claims_spark.ingest.claims import reversals
from claims_spark.ingest.claims.adjustments import VERSION_TYPE, VersionType, find_adjustments
from claims_spark.ingest.claims.corrections import BillAction, Corrections, find_corrections
from claims_spark.ingest.claims.key_lookup import find_members, find_repeated
from claims_spark.ingest.claims.reversals import Cancellations, ClaimRow
from claims_spark.ingest.counters import CounterName, Counters
from claims_spark.ingest.parsing import amounts
from claims_spark.ingest.parsing.amounts import NO_AMOUNT


@dataclass(frozen=True)
class DuplicateRows:
    """The indices of the `rows` that duplicate a `payment`, sorted by payment and then by preference."""

    rows: Array
    payment: Array

    @property
    def count(self) -> int:
        return int(self.payment.max(initial=-1)) + 1

    def select(self, mask: BoolArray) -> "DuplicateRows":
        """Return the rows under `mask`, with their payments renumbered."""
        selected = mask[self.rows]
        return DuplicateRows(self.rows[selected], np.cumsum(mark_run_starts(self.payment[selected])) - 1)


@dataclass(frozen=True)
class Withdrawals:
    """The closed intervals in which `rows` were active, from `valid_from` to the day before `valid_to`."""

    rows: Array
    valid_from: DayArray
    valid_to: DayArray


@dataclass(frozen=True)
class FinalActionClaims:
    """The `cancelled` rows, the day from which each other row is active, and the `withdrawn` intervals.

    `claim_rows` has the representative row of each claim line, and `amounts` its amount. The representatives of
    `duplicates` come last, in payment order. `claim` has an index for each row's claim id, or -1 if it has none.
    """

    cancelled: BoolArray
    valid_from: DayArray
    withdrawn: Withdrawals
    claim_rows: Array
    amounts: Array
    duplicates: DuplicateRows
    claim: Array


def encode_strings(strings: pa.ChunkedArray) -> Array:
    """Return an index for each distinct string, and -1 for null."""
    if strings.null_count == len(strings):
        return np.full(len(strings), -1, np.int32)
    return np.asarray(to_dictionary(strings).indices.fill_null(-1).to_numpy())


def _match_negative_totals(rows: pa.Table, patient: Array, units: Array, available_day: DayArray) -> BoolArray:
    """Return a mask of the claims whose absolute running total ever equals that of a negative claim of the patient."""
    seed = np.zeros(len(rows), np.uint64)
    names = (rows["source"].to_numpy(), encode_strings(rows["claim_source"]), encode_strings(rows["claim_id"]))
    claim = hash_rows(seed, patient, *names)
    order = np.lexsort((available_day, claim))
    payment = hash_rows(claim, encode_strings(rows["line"]), rows["day"].to_numpy(), units)[order]
    _, first_indices = np.unique(payment, return_index=True)
    counted = np.zeros(len(rows), np.int64)
    counted[first_indices] = units[order[first_indices]]

    is_start = mark_run_starts(claim[order])
    sums = np.cumsum(counted)
    totals = sums - (sums - counted)[is_start][np.cumsum(is_start) - 1]
    keys = hash_rows(seed, patient[order], np.abs(totals))
    return find_members(claim, claim[order][find_members(keys, keys[totals < 0])])


def _find_reversal_candidates(rows: pa.Table, patient: Array, available_day: DayArray) -> tuple[Array, BoolArray]:
    """Return the indices of the reversals and of the rows that they may cancel, by amount, claim total or claim id.

    Also return a mask of those selected by claim total, whose claims are therefore selected whole.
    """
    units = np.where(rows["amount"].to_numpy() == NO_AMOUNT, 0, rows["amount"].to_numpy())
    is_reversal = to_mask(rows["is_reversal"])
    is_offset = is_reversal | (units < 0)
    if not is_offset.any():
        return np.flatnonzero(is_offset), is_offset[:0]
    amount_keys = hash_rows(np.zeros(len(rows), np.uint64), patient, np.abs(units))
    matches_amount = find_members(amount_keys, amount_keys[is_offset & (units != 0)])
    is_named = np.zeros(len(rows), np.bool_)
    if is_reversal.any():
        named = pc.coalesce(rows["reverses"].filter(is_reversal), rows["claim_id"].filter(is_reversal)).drop_null()
        is_named = to_mask(pc.is_in(rows["claim_id"], named.combine_chunks())) & np.isin(patient, patient[is_reversal])

    has_total = ~is_reversal & to_mask(rows["claim_id"].is_valid())
    candidates = np.flatnonzero(has_total & np.isin(patient, patient[has_total & (units < 0)]))
    matches_total = np.zeros(len(rows), np.bool_)
    matches_total[candidates] = _match_negative_totals(
        rows.select(["source", "claim_source", "claim_id", "line", "day"]).take(candidates),
        patient[candidates],
        units[candidates],
        available_day[candidates],
    )
    indices = np.flatnonzero(is_offset | matches_amount | matches_total | is_named)
    return indices, matches_total[indices]


def _build_claim_row(index: int, row: dict[str, Any], has_full_claim: bool) -> ClaimRow:
    named = (row["reverses"] or row["claim_id"]) if row["is_reversal"] else None
    return ClaimRow(
        index=index,
        source=row["source"],
        claim=row["claim_id"] and (row["source"], row["claim_source"], row["claim_id"]),
        line=row["line"],
        day=row["day"],
        order=(max(row["day"], row["available_day"]), row["file_position"]),
        codes=frozenset(row["codes"]),
        amount=0 if row["amount"] == NO_AMOUNT else row["amount"],
        is_reversal=row["is_reversal"],
        reverses=(row["source"], row["claim_source"], named) if named else None,
        has_full_claim=has_full_claim,
    )


def _find_cancellations(rows: pa.Table, patient: Array, available_day: DayArray) -> Cancellations:
    indices, has_full_claims = _find_reversal_candidates(rows, patient, available_day)
    by_patient = defaultdict(list)
    records = rows.take(indices).to_pylist()
    for index, row, has_full_claim in zip(indices.tolist(), records, has_full_claims.tolist(), strict=True):
        by_patient[patient[index]].append(_build_claim_row(index, row, has_full_claim))
    result = Cancellations()
    for patient_rows in by_patient.values():
        reversals.apply_reversals(patient_rows, result)
    return result


def _clear_void_amounts(rows: pa.Table) -> pa.Table:
    """Return `rows` with no amount on voids and cancellations, so that a negative one is not also paired as a copy."""
    is_void = np.zeros(len(rows), np.bool_)
    if "bill_action" in rows.column_names:
        is_bill = to_mask(rows["claim_id"].is_valid()) & ~to_mask(rows["is_reversal"])
        is_void |= is_bill & (rows["bill_action"].to_numpy() == BillAction.VOID)
    if VERSION_TYPE in rows.column_names:
        is_void |= rows[VERSION_TYPE].to_numpy() == VersionType.CANCELLATION
    if not is_void.any():
        return rows
    return rows.set_column(rows.column_names.index("amount"), "amount", pc.if_else(is_void, NO_AMOUNT, rows["amount"]))


def _add_corrections(result: Cancellations, corrections: Corrections, available_day: DayArray) -> None:
    """Update `result` so that each superseded row is cancelled, and is active only until its correction."""
    superseded_on = corrections.superseded_on
    intervals = result.withdrawn + [
        (row, result.active_from.get(row, int(available_day[row])), day)
        for row, day in superseded_on.items()
        if row not in result.cancelled
    ]
    clipped = ((row, start, min(stop, superseded_on.get(row, stop))) for row, start, stop in intervals)
    result.withdrawn = [(row, start, stop) for row, start, stop in clipped if start < stop or row not in superseded_on]
    result.cancelled.update(superseded_on)
    result.unmatched.update(corrections.unmatched)


def _build_payment_keys(rows: pa.Table, patient: Array, claim: Array) -> list[Array]:
    """Return the columns in which the duplicates of one payment are equal."""
    units = rows["amount"].to_numpy()
    claim_keys = [patient, claim, rows["source"].to_numpy(), encode_strings(rows["claim_source"])]
    line_day = np.where(to_mask(rows["is_one_code"]), NO_DAY, rows["day"].to_numpy())
    return [*claim_keys, encode_strings(rows["line"]), line_day, (units < 0) & (units != NO_AMOUNT)]


def _find_duplicates(rows: pa.Table, patient: Array, claim: Array) -> DuplicateRows:
    """Find the duplicates: rows of one claim line that have the same day, or that each carry one of its codes."""
    has_id = claim >= 0
    indices = np.flatnonzero(has_id & (np.bincount(claim[has_id], minlength=claim.max(initial=0) + 1)[claim] > 1))
    if not len(indices):
        return DuplicateRows(indices, indices)
    key_columns = rows.select(["amount", "day", "source", "claim_source", "line", "is_one_code"]).take(indices)
    keys = _build_payment_keys(key_columns, patient[indices], claim[indices])
    # Most claims with several rows have one for each line, and these need no sorting by all the keys.
    is_repeated = find_repeated(hash_rows(np.zeros(len(indices), np.uint64), *keys))
    indices = indices[is_repeated]
    if not len(indices):
        return DuplicateRows(indices, indices)
    keys = [key[is_repeated] for key in keys]
    rows = rows.take(indices)
    day = rows["day"].to_numpy()
    codes = rows["codes"].combine_chunks().cast(pa.list_(pa.string()))
    first_codes = pc.list_slice(codes, 0, 1, return_fixed_size_list=False)
    # A DataFrame's rows have no order, so there the code itself decides.
    tiebreaker = pc.rank(pc.binary_join(first_codes, ""), tiebreaker="dense").to_numpy()
    preference = [~to_mask(rows["has_diagnosis"]), rows["position"].to_numpy(), day, tiebreaker]
    order = np.lexsort([*keys, *preference][::-1])
    is_start = np.logical_or.reduce([mark_run_starts(key[order]) for key in keys])
    is_duplicate = ~(is_start & np.append(is_start[1:], True))
    return DuplicateRows(indices[order[is_duplicate]], np.cumsum(is_start[is_duplicate]) - 1)


def _select_representative_rows(
    units: Array, has_id: BoolArray, is_active: BoolArray, duplicates: DuplicateRows
) -> tuple[Array, Array]:
    """Return the index of the representative active row of each claim line, and its amount.

    A row with an amount but no claim id represents itself, so that the total is preserved.
    """
    is_single = is_active & (has_id | (units != NO_AMOUNT))
    is_single[duplicates.rows] = False
    single = np.flatnonzero(is_single)
    active = duplicates.select(is_active)
    duplicate_units = units[active.rows]
    paid = compute_group_max(active.payment, duplicate_units, active.count, NO_AMOUNT)
    if ((duplicate_units != paid[active.payment]) & (duplicate_units != NO_AMOUNT)).any():
        raise DataError(
            "some claims have different amounts on rows of the same claim, line and day, so their money cannot be "
            "counted once: name the column that tells the rows apart in source.line, or set source.reversal"
        )
    selected = active.rows[mark_run_starts(active.payment)]
    return np.concatenate([single, selected]), np.concatenate([units[single], paid])


def resolve_claims(rows: pa.Table, patient: Array, sources: Sequence[str], counters: Counters) -> FinalActionClaims:
    """Resolve `rows` and count each source's outcomes. Without a `claim_id` column, none is cancelled or merged."""
    available_day = np.maximum(rows["day"].to_numpy(), rows["available_day"].to_numpy())
    cancelled = np.zeros(len(rows), np.bool_)
    if "claim_id" not in rows.column_names:
        empty, claim = np.zeros(0, np.int32), np.full(len(rows), -1, np.int32)
        withdrawn, duplicates = Withdrawals(empty, empty, empty), DuplicateRows(empty, empty)
        return FinalActionClaims(cancelled, available_day, withdrawn, empty, empty.astype(np.int64), duplicates, claim)
    claim = encode_strings(rows["claim_id"])
    cancellations = _find_cancellations(_clear_void_amounts(rows), patient, available_day)
    _add_corrections(cancellations, find_corrections(rows, patient, claim, available_day), available_day)
    _add_corrections(cancellations, find_adjustments(rows, patient, available_day), available_day)
    cancelled[list(cancellations.cancelled)] = True
    available_day[list(cancellations.active_from)] = list(cancellations.active_from.values())
    withdrawn = Withdrawals(*np.array(sorted(cancellations.withdrawn), np.int32).reshape(-1, 3).T.copy())
    units = rows["amount"].to_numpy()
    duplicates = _find_duplicates(rows, patient, claim)
    claim_rows, paid = _select_representative_rows(units, claim >= 0, ~cancelled, duplicates)

    source = rows["source"].to_numpy()
    code_counts = pc.list_value_length(rows["codes"]).to_numpy()
    for index, name in enumerate(sources):
        is_cancelled = cancelled & (source == index)
        kept = amounts.sum_amounts(paid[source[claim_rows] == index])
        counters.add(CounterName.AMOUNT_KEPT, kept, name)
        counters.add(CounterName.AMOUNT_REVERSED, amounts.sum_amounts(units[is_cancelled]), name)
        is_active = ~cancelled & (source == index)
        counters.add(CounterName.AMOUNT_MERGED, amounts.sum_amounts(units[is_active]) - kept, name)
        counters.add(CounterName.REVERSED_ROWS, is_cancelled.sum(), name)
        counters.add(CounterName.UNMATCHED_REVERSALS, (source[list(cancellations.unmatched)] == index).sum(), name)
        counters.add(CounterName.KEPT_VALUES, -code_counts[is_cancelled].sum(), name)
        counters.add(CounterName.FILTERED_VALUES, code_counts[is_cancelled].sum(), name)
    return FinalActionClaims(cancelled, available_day, withdrawn, claim_rows, paid, duplicates, claim)
