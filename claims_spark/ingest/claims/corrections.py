"""Match each replacement or void bill to the earlier bill that it supersedes.

A correction usually has a claim id of its own, and most extracts omit the id of the bill that it corrects. So the
match is by claim id where that is shared, and otherwise by class of bill, provider and dates of service.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray, to_mask
from claims_spark.ingest.claims.key_lookup import find_members
from claims_spark.ingest.parsing.amounts import NO_AMOUNT

type _Row = dict[str, Any]
#: Exceeds the range of day numbers, so that `patient * _DAY_RANGE + day` sorts by patient and then by day.
_DAY_RANGE = 2**32


class BillAction(IntEnum):
    """The effect of a bill's frequency code on earlier bills."""

    ORIGINAL = 0
    REPLACEMENT = 1
    VOID = 2


@dataclass
class Corrections:
    """By row index, the first day on which each superseded row no longer counts, and the voids that match no bill."""

    superseded_on: dict[int, int] = field(default_factory=dict)
    unmatched: set[int] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class _Bill:
    """One submission of a claim.

    All but `row_indices` describes the rows that were received first, so that a late line changes no earlier match.
    `paid` and `refunded` are the sums of the positive and of the negative amounts, without sign.
    """

    row_indices: list[int]
    claim_id: str
    action: int
    bill_class: int
    provider: str | None
    start: int
    end: int
    codes: frozenset[str]
    paid: int
    refunded: int
    received: int
    available_day: int
    file_position: int

    @property
    def order(self) -> tuple[int, int]:
        return (self.available_day if self.received == NO_DAY else self.received), self.file_position

    @property
    def amount(self) -> int:
        return self.paid or self.refunded


def _build_bill(rows: Sequence[_Row]) -> _Bill:
    first = rows[0]
    earliest = [row for row in rows if row["bill_received"] == first["bill_received"]]
    payments = {(row["line"], row["day"], row["amount"]) for row in earliest}
    amounts = [amount for *_, amount in payments if amount != NO_AMOUNT]
    return _Bill(
        row_indices=[row["index"] for row in rows],
        claim_id=first["claim_id"],
        action=first["bill_action"],
        bill_class=first["bill_class"],
        provider=first["bill_provider"],
        start=min(row["day"] for row in earliest),
        end=max(row["end" if "end" in row else "day"] for row in earliest),
        codes=frozenset(code for row in earliest for code in row["codes"]),
        paid=sum(amount for amount in amounts if amount > 0),
        refunded=-sum(amount for amount in amounts if amount < 0),
        received=first["bill_received"],
        available_day=min(row["available_day"] for row in earliest),
        file_position=first["file_position"],
    )


def _split_submissions(rows: Sequence[_Row]) -> Iterator[_Bill]:
    """Yield the bills among `rows`, which share a claim id.

    A correction starts a new bill when one of its lines is received again. An original that is received again only
    repeats a payment, unless a void of this claim id came between the two.
    """
    get_order = itemgetter("bill_received", "file_position")
    void_orders = sorted(get_order(row) for row in rows if row["bill_action"] == BillAction.VOID)
    for action in BillAction:
        current: list[_Row] = []
        received_by_line: dict[str | None, int] = {}
        for row in sorted((row for row in rows if row["bill_action"] == action), key=get_order):
            if row["line"] in received_by_line:
                if action == BillAction.ORIGINAL:
                    is_new = bisect(void_orders, get_order(row)) > bisect(void_orders, get_order(current[0]))
                else:
                    is_new = row["bill_received"] > received_by_line[row["line"]]
                if is_new:
                    yield _build_bill(current)
                    current, received_by_line = [], {}
            current.append(row)
            received_by_line[row["line"]] = row["bill_received"]
        if current:
            yield _build_bill(current)


def _is_same_service(correction: _Bill, bill: _Bill) -> bool:
    if bill.claim_id == correction.claim_id:
        return True
    providers = {bill.provider, correction.provider} - {None}
    if bill.bill_class != correction.bill_class or len(providers) > 1:
        return False
    if bill.start == correction.start:
        return True
    # A negative void may carry its posting date in place of the date of service.
    if correction.refunded and (correction.refunded, correction.codes) == (bill.paid, bill.codes):
        return bill.start < correction.start
    # A stay that starts on the day on which another ends is a transfer or a readmission, so it is no overlap.
    overlaps = bill.end == correction.end or (bill.start < correction.end and correction.start < bill.end)
    return overlaps and bool(bill.codes & correction.codes)


def _can_supersede(correction: _Bill, bill: _Bill) -> bool:
    if bill.action == BillAction.VOID or (bill.refunded and not bill.paid):
        return False
    is_received_later = NO_DAY < correction.received < bill.received
    return not is_received_later and _is_same_service(correction, bill)


def _score_match(correction: _Bill, bill: _Bill, is_active: bool) -> tuple[int, ...]:
    """Return a key that is highest for the `bill` that `correction` most likely refers to."""
    same_amount = bill.amount == correction.amount
    return (
        bill.claim_id == correction.claim_id,
        bill.start == correction.start,
        correction.action == BillAction.VOID and same_amount,
        bill.end == correction.end,
        len(bill.codes & correction.codes) - len(bill.codes ^ correction.codes),
        same_amount,
        bill.order < correction.order,
        is_active,
        bill.action,
        -abs(bill.amount - correction.amount),
    )


def _apply_corrections(bills: Sequence[_Bill], result: Corrections) -> None:
    """Add to `result` the corrections among `bills`, which share a patient and a source."""
    superseded_by: dict[int, set[_Bill]] = {BillAction.REPLACEMENT: set(), BillAction.VOID: set()}
    superseded_on: dict[_Bill, int] = {}
    ordered = sorted(bills, key=lambda bill: (bill.order, bill.action, bill.claim_id))
    for index, correction in enumerate(ordered):
        # A replacement with a negative total is an offset, which `reversals` pairs with its original.
        is_offset = correction.action == BillAction.REPLACEMENT and correction.refunded > correction.paid
        if correction.action == BillAction.ORIGINAL or is_offset:
            continue
        # A bill may be both voided and replaced, as Medicare does for one adjustment, but neither happens twice.
        excluded = superseded_by[correction.action]
        # Files need not be in order of time, but a replacement never supersedes a later one.
        others = [*ordered[:index], *(bill for bill in ordered[index:] if bill.action != correction.action)]
        candidates = [bill for bill in others if bill not in excluded and _can_supersede(correction, bill)]
        if candidates:
            scores = [_score_match(correction, bill, bill not in superseded_on) for bill in candidates]
            match = candidates[scores.index(max(scores))]
            superseded_by[correction.action].add(match)
            superseded_on[match] = min(superseded_on.get(match, correction.available_day), correction.available_day)
        if correction.action == BillAction.VOID:
            superseded_on[correction] = NO_DAY
            result.unmatched.update(() if candidates else correction.row_indices)
    for bill, day in superseded_on.items():
        result.superseded_on.update(dict.fromkeys(bill.row_indices, day))


def _select_nearby_rows(rows: pa.Table, patient: Array, claim: Array, is_correction: BoolArray) -> BoolArray:
    """Return a mask of the claims that have a row whose dates overlap those of one of the patient's corrections."""
    offset = patient.astype(np.int64) * _DAY_RANGE
    starts = offset + rows["day"].to_numpy()
    ends = offset + rows["end"].to_numpy() if "end" in rows.column_names else starts
    amount = rows["amount"].to_numpy()
    window_starts = np.where((amount < 0) & (amount != NO_AMOUNT), offset + NO_DAY, starts)[is_correction]
    order = np.argsort(window_starts)
    latest_ends = np.maximum.accumulate(ends[is_correction][order])
    previous = np.searchsorted(window_starts[order], ends, "right") - 1
    bill_class = rows["bill_class"].to_numpy()
    overlaps = (previous >= 0) & (latest_ends[previous] >= starts) & np.isin(bill_class, bill_class[is_correction])
    keys = offset + claim
    return find_members(keys, keys[overlaps])


def find_corrections(rows: pa.Table, patient: Array, claim: Array, available_day: DayArray) -> Corrections:
    """Return the rows that replacements and voids supersede, and the voids' own rows.

    `patient` and `claim` are each row's indices, with -1 for no claim id.
    """
    result = Corrections()
    if "bill_action" not in rows.column_names:
        return result
    is_bill = (claim >= 0) & ~to_mask(rows["is_reversal"])
    is_correction = is_bill & (rows["bill_action"].to_numpy() != BillAction.ORIGINAL)
    if not is_correction.any():
        return result
    indices = np.flatnonzero(is_bill & _select_nearby_rows(rows, patient, claim, is_correction))
    rows_by_claim = defaultdict(list)
    for index, row in zip(indices.tolist(), rows.take(indices).to_pylist(), strict=True):
        scope = (patient[index], row["source"], row["claim_source"])
        rows_by_claim[scope, row["claim_id"]].append(row | {"index": index, "available_day": int(available_day[index])})
    bills_by_scope: dict[object, list[_Bill]] = defaultdict(list)
    for (scope, _), claim_rows in rows_by_claim.items():
        bills_by_scope[scope] += _split_submissions(claim_rows)
    for bills in bills_by_scope.values():
        _apply_corrections(bills, result)
    return result
