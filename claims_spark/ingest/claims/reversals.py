"""Matching of one patient's offsets (marked reversals and negative rows) to the originals that they cancel."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from claims_spark.records.history import OPEN_END

#: A claim's source, the system that issued its id, and its id.
ClaimKey = tuple[int, str | None, str]


@dataclass(frozen=True, eq=False)
class ClaimRow:
    """One claim row. `order` is its sort key: the day on which it became available, then its file position.

    `amount` is 0 if missing. `reverses` is the claim that a marked reversal refers to. `has_full_claim` is True if the
    claim's other rows are present too, so that its total is known.
    """

    index: int
    source: int
    claim: ClaimKey | None
    line: str | None
    day: int
    order: tuple[int, int]
    codes: frozenset[str]
    amount: int
    is_reversal: bool
    reverses: ClaimKey | None
    has_full_claim: bool

    @property
    def available_day(self) -> int:
        return self.order[0]

    @property
    def is_offset(self) -> bool:
        return self.is_reversal or self.amount < 0

    @property
    def payment_key(self) -> tuple[object, ...]:
        """The key that duplicates of one payment have in common. A row with no claim id has no duplicate."""
        return (self.claim, self.line, self.day, self.amount, self.is_reversal) if self.claim else (self.index,)


@dataclass
class Cancellations:
    """The indices of the rows that are finally `cancelled`, and of the reversals that are `unmatched` by any claim.

    `withdrawn` has a row index, a first day and a day of withdrawal for each closed interval in which a row was active.
    `active_from` has the start of a row's open interval, where that may be later than its available day.
    """

    cancelled: set[int] = field(default_factory=set)
    withdrawn: list[tuple[int, int, int]] = field(default_factory=list)
    active_from: dict[int, int] = field(default_factory=dict)
    unmatched: set[int] = field(default_factory=set)


def _can_cancel(offset: ClaimRow, original: ClaimRow) -> bool:
    """Return True if `original`, which has the opposite amount, could be the row that `offset` cancels."""
    if offset.reverses:
        return original.claim == offset.reverses
    if offset.claim and original.claim == offset.claim:
        return True
    if original.day == offset.day:
        return offset.codes in (original.codes, frozenset())
    return original.day < offset.day and bool(offset.codes) and offset.codes == original.codes


def _score_match(offset: ClaimRow, original: ClaimRow) -> tuple[bool | int, ...]:
    """Return a key that is highest for the best match. The earliest pair wins, so no later row changes a match."""
    return (
        -max(original.available_day, offset.available_day),
        original.claim == offset.claim,
        original.line == offset.line,
        original.codes == offset.codes,
        -abs(offset.day - original.day),
    )


def _is_cancelled_with_original(duplicate: ClaimRow, offset: ClaimRow) -> bool:
    """Return True if `offset` also cancels `duplicate`, a copy of its original, as opposed to a later rebill."""
    if duplicate.claim != offset.claim:
        return True
    # If the order is tied, a negative amount shows that the sender counts every row.
    return duplicate.order < offset.order or (duplicate.order == offset.order and offset.amount >= 0)


def _pair_equal_amounts(rows: Sequence[ClaimRow]) -> dict[int, int]:
    """Pair each offset with the best original of its amount, and extend each pair to the duplicates of both.

    Return the day of cancellation by row index. No later row changes a pair or its day.
    """
    originals = [row for row in rows if not row.is_offset]
    by_amount = defaultdict(list)
    for row in originals:
        by_amount[row.source, row.amount].append(row)
    paired: dict[int, int] = {}
    pairs_by_payment = defaultdict(list)
    day_by_payment: dict[tuple[object, ...], int] = {}
    for offset in (row for row in rows if row.is_offset):
        equal = by_amount[offset.source, abs(offset.amount)] if offset.amount else []
        candidates = [row for row in equal if row.index not in paired and _can_cancel(offset, row)]
        if candidates:
            original = max(candidates, key=lambda row: _score_match(offset, row))
            # A negative row that arrives first is an active adjustment until its original arrives.
            day = paired[original.index] = max(original.available_day, offset.available_day)
            pairs_by_payment[original.payment_key].append((day, offset))
            day_by_payment[offset.payment_key] = min(day, day_by_payment.get(offset.payment_key, day))
        if offset.payment_key in day_by_payment:
            paired[offset.index] = day_by_payment[offset.payment_key]
    for row in originals:
        days = [day for day, offset in pairs_by_payment[row.payment_key] if _is_cancelled_with_original(row, offset)]
        if days:
            paired[row.index] = min(paired.get(row.index, OPEN_END), *days)
    return paired


def _group_by_claim(rows: Iterable[ClaimRow]) -> dict[ClaimKey, list[ClaimRow]]:
    """Group `rows` by claim, without the marked reversals."""
    claims = defaultdict(list)
    for row in rows:
        if row.claim and not row.is_reversal:
            claims[row.claim].append(row)
    return claims


def _cancel_full_claims(rows: Sequence[ClaimRow], cancelled: set[int]) -> set[int]:
    """Add each unpaired reversal's claim, except a later rebill, to `cancelled`. Return the unmatched indices."""
    claims = _group_by_claim(row for row in rows if not row.is_offset)
    unmatched = set()
    for reversal in [row for row in rows if row.is_reversal and row.index not in cancelled]:
        named = claims.get(reversal.reverses, []) if reversal.reverses else []
        previous = [row for row in named if row.order < reversal.order] if reversal.reverses == reversal.claim else []
        cancelled.update(row.index for row in previous or named)
        if not named:
            unmatched.add(reversal.index)
    return unmatched


def _compute_running_totals(rows: Iterable[ClaimRow]) -> list[int]:
    """Return the cumulative amount after each payment, counting duplicates once."""
    return list(accumulate({row.payment_key: row.amount for row in rows}.values(), initial=0))


def _compute_total(rows: Iterable[ClaimRow]) -> int:
    return _compute_running_totals(rows)[-1]


def _is_negative_copy(copy: Sequence[ClaimRow], original: Sequence[ClaimRow]) -> bool:
    """Return True if `original`, which has the opposite total, could be the claim that `copy` negates."""
    copied_codes = {code for row in copy for code in row.codes}
    codes = {code for row in original for code in row.codes}
    if copy[0].day in {row.day for row in original}:
        return copied_codes <= codes
    return original[0].day < copy[0].day and bool(codes) and copied_codes == codes


def _cancel_equal_totals(rows: Sequence[ClaimRow], cancelled: set[int]) -> None:
    """Cancel the remaining rows of a claim and its negative copy, where their lines differ or some were unpaid."""
    rows_by_claim = _group_by_claim(row for row in rows if row.has_full_claim)
    claims = [(_compute_total(claim), claim) for claim in rows_by_claim.values()]
    by_total = defaultdict(list)
    for total, claim in claims:
        by_total[claim[0].source, total].append(claim)
    for total, copy in claims:
        if total >= 0 or all(row.index in cancelled for row in copy):
            continue
        for original in by_total[copy[0].source, -total]:
            remaining = [row for row in [*original, *copy] if row.index not in cancelled]
            if _is_negative_copy(copy, original) and _compute_total(remaining) == 0:
                cancelled.update(row.index for row in remaining)
                break


def _select_unresolved(rows: Sequence[ClaimRow], paired: Mapping[int, int]) -> list[ClaimRow]:
    """Return the rows that may at some time cancel as whole claims, since pairing does not resolve them at once."""
    pending = {row.index for row in rows if paired.get(row.index, OPEN_END) > row.available_day}
    reversals = [row for row in rows if row.is_reversal and row.index in pending]
    claims = _group_by_claim(row for row in rows if row.has_full_claim)
    totals = {key: _compute_running_totals(claim) for key, claim in claims.items()}
    open_claims = [key for key, claim in claims.items() if any(row.index in pending for row in claim)]
    negated_totals = {-total for key in open_claims for total in totals[key] if total < 0}
    keys = {key for key in claims if negated_totals.intersection(map(abs, totals[key]))}
    keys.update(row.reverses for row in reversals if row.reverses)
    return [row for row in rows if (row.index in pending if row.is_reversal else row.claim and row.claim in keys)]


def _replay_by_day(rows: Sequence[ClaimRow], paired: Mapping[int, int], result: Cancellations) -> None:
    """Resolve `rows` as of each day on which a row became available, using only the rows available by then.

    A later line can make two totals unequal, so a cancelled row may become active again.
    """
    days = {day for row in rows for day in (row.available_day, paired.get(row.index, row.available_day))}
    active_from: dict[int, int] = {}
    unmatched: set[int] = set()
    for day in sorted(days):
        available = [row for row in rows if row.available_day <= day]
        cancelled = {row.index for row in available if paired.get(row.index, OPEN_END) <= day}
        unmatched = _cancel_full_claims(available, cancelled)
        _cancel_equal_totals(available, cancelled)
        for row in available:
            if row.index not in cancelled and not row.is_reversal:
                active_from.setdefault(row.index, day)
            elif row.index in active_from:
                result.withdrawn.append((row.index, active_from.pop(row.index), day))
    result.cancelled.update(row.index for row in rows if row.index not in active_from)
    result.active_from.update(active_from)
    result.unmatched.update(unmatched)


def apply_reversals(rows: Iterable[ClaimRow], result: Cancellations) -> None:
    """Add one patient's cancellations to `result`. A negative row with no original is an adjustment, and is kept."""
    ordered = sorted(rows, key=lambda row: row.order)
    paired = _pair_equal_amounts(ordered)
    unresolved = _select_unresolved(ordered, paired)
    _replay_by_day(unresolved, paired, result)
    for row in set(ordered).difference(unresolved):
        if row.index in paired:
            result.cancelled.add(row.index)
            if paired[row.index] > row.available_day:
                result.withdrawn.append((row.index, row.available_day, paired[row.index]))
