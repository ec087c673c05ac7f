"""Choose the column of amounts, and distinguish a line amount from a claim total that every line repeats."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from claims_spark.autoconfig.sampling import TableSample

#: In order of preference: paid amounts first, and billed charges last.
_NAME_HINTS = (
    r"paid|pmt|payment|\bpay\b|\bpd\b",
    r"allow",
    r"^(?!.*(bill|charge|chrg)).*(amount|amt|cost)",
    r"amount|amt",
)
# Attributes of a payment, and amounts that parties other than the insurer pay.
_EXCLUDED_NAMES = (
    r"date|\b(dt|flag|ind|cd|code|id|year|month|days|units|num|number|method|cob)\b|status|type|member|patient|copay"
    r"|\b(mbr|pt|ptnt|bene)\b|coins|deduct|other|premium|capitation"
)
_CLAIM_LEVEL_NAME = r"claim|clm|total|\btot\b|header|hdr"
_LINE_LEVEL_NAME = r"line|\bln\b|detail"
#: An amount that this many further lines of the same day repeat, with no exception, is their claim's total.
_MIN_REPEATED_LINES = 10


@dataclass(frozen=True)
class AmountGuess:
    """`is_claim_total` is True if every line of a claim repeats the amount in `column`."""

    column: str
    is_claim_total: bool


def _varies_within(sample: TableSample, key_columns: Sequence[str], amount: str) -> bool:
    """Return True if some rows that agree in `key_columns` have different positive values of `amount`."""
    is_positive = sample.read_amounts(amount) > 0
    return sample.count_distinct([*key_columns, amount], is_positive) > sample.count_distinct(key_columns, is_positive)


def _is_claim_total(
    sample: TableSample, amount: str, others: list[str], claim_key: Sequence[str], line: str | None, date: str | None
) -> bool:
    words = sample.words[amount]
    if re.search(_LINE_LEVEL_NAME, words) or _varies_within(sample, claim_key, amount):
        return False
    is_positive = sample.read_amounts(amount) > 0
    has_lines = sample.count_distinct(claim_key, is_positive) < int(is_positive.sum())
    if re.search(_CLAIM_LEVEL_NAME, words):
        return has_lines or line is not None
    if has_lines and any(_varies_within(sample, claim_key, other) for other in others):
        return True
    # Equal amounts on different days may be a rental or a course of treatment, so only lines of one day are evidence.
    day_key = [*claim_key, *filter(None, [date])]
    line_count = sample.count_distinct([*day_key, *filter(None, [line])], is_positive)
    repeated_count = line_count - sample.count_distinct(day_key, is_positive)
    return repeated_count >= _MIN_REPEATED_LINES and sample.count_distinct([amount], is_positive) > 1


def guess_amount(
    sample: TableSample, claim_key: Sequence[str], line: str | None, date: str | None
) -> AmountGuess | None:
    """Return the column of paid amounts, preferring a line amount to a claim total.

    `claim_key` has the columns that identify a claim, and is empty if the table has no claim id.
    """
    tiers = [list(filter(sample.has_amounts, sample.find_columns(hint, _EXCLUDED_NAMES))) for hint in _NAME_HINTS]
    candidates = list(dict.fromkeys(name for tier in tiers for name in tier))
    guesses = [
        AmountGuess(name, bool(claim_key) and _is_claim_total(sample, name, candidates, claim_key, line, date))
        for name in next(filter(None, tiers), [])
    ]

    def rank_guess(guess: AmountGuess) -> tuple[bool, bool]:
        return guess.is_claim_total, not re.search(_LINE_LEVEL_NAME, sample.words[guess.column])

    return min(guesses, key=rank_guess, default=None)


def has_conflicting_amounts(sample: TableSample, payment_key: Sequence[str], amount: AmountGuess | None) -> bool:
    """Return True if rows that agree in `payment_key` have different amounts, which ingest would reject."""
    return amount is not None and _varies_within(sample, payment_key, amount.column)
