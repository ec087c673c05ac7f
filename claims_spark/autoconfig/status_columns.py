"""Propose row conditions from the columns that hold a claim's status.

Only words of the vocabularies below are ever printed, so no other value of the file reaches the output.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from claims_spark.autoconfig.sampling import TableSample
from claims_spark.common.arrays import BoolArray
from claims_spark.config.sources import RowCondition
from claims_spark.ingest.parsing.row_conditions import match_rows

_STATUS_NAME = r"status|\bst(at|s)\b|disposition|adjud|outcome|decision"
_EXCLUDED_NAMES = r"disch|dschrg|patient|member|marital|enrol|elig|auth|appeal|date|\bdt\b|amount|amt"
_DENIED = r"denied|denial|deny|rejected|reject|declined"
_REVERSED = r"voided|void|reversed|reversal|cancell?ed|cancel"
_TRUE_VALUES = frozenset(("y", "yes", "t", "true", "1"))
_FLAG_VALUES = _TRUE_VALUES | {"n", "no", "f", "false", "0"}


@dataclass
class StatusGuess:
    """The conditions for `drop` and `reversal.when`.

    `offsets` marks negative rows that need no rule, since they cancel the rows that they copy.
    """

    drop: list[RowCondition] = field(default_factory=list)
    reversals: list[RowCondition] = field(default_factory=list)
    offsets: list[RowCondition] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        return [name for condition in [*self.drop, *self.reversals, *self.offsets] for name in condition]


def find_status_columns(sample: TableSample) -> list[str]:
    """Return the columns whose names indicate a claim status."""
    return sample.find_columns(f"{_STATUS_NAME}|{_DENIED}|{_REVERSED}", _EXCLUDED_NAMES)


def _find_patterns(sample: TableSample, name: str, vocabulary: str, initial: str) -> list[str]:
    """Return the patterns for the values of the column `name` that mean a word of `vocabulary`."""
    values = sorted(sample.get_all_values(name))
    lowercase = {value.lower() for value in values}
    if re.search(vocabulary, sample.words[name]) and lowercase <= _FLAG_VALUES:
        return [value for value in values if value.lower() in _TRUE_VALUES]
    # An initial is read only beside P, for paid: beside A, a D may equally mean deleted.
    if "p" in lowercase and all(len(value) == 1 for value in values):
        return [value for value in values if value.lower() == initial]
    matches = filter(None, (re.match(rf"(\d+\W+|claim\W+)?({vocabulary})(?![a-z])", value, re.I) for value in values))
    patterns = (f"{'*' if match[1] else ''}{match[2]}{'*' if match[0] != match.string else ''}" for match in matches)
    return list(dict.fromkeys(patterns))


def _repeats_other_rows(sample: TableSample, line_key: Sequence[str], is_marked: BoolArray) -> bool:
    """Return True if a marked row has the same `line_key` as a row that is not marked."""
    separate_count = sample.count_distinct(line_key, is_marked) + sample.count_distinct(line_key, ~is_marked)
    return sample.count_distinct(line_key, is_marked | ~is_marked) < separate_count


def guess_status(sample: TableSample, names: Sequence[str], line_key: Sequence[str], amount: str | None) -> StatusGuess:
    """Return the conditions that the status columns `names` imply.

    `line_key` has the columns that identify a claim line, and is empty if the table has no claim id.
    """
    guess = StatusGuess()
    for name in names:
        dropped = _find_patterns(sample, name, _DENIED, "d")
        if reversed_patterns := _find_patterns(sample, name, _REVERSED, "v"):
            condition = {name: reversed_patterns}
            is_marked = match_rows(condition, sample.block)
            if amount and (sample.read_amounts(amount)[is_marked] < 0).any():
                guess.offsets.append(condition)
            elif line_key and _repeats_other_rows(sample, line_key, is_marked):
                guess.reversals.append(condition)
            else:
                # The status was updated in place, so there is no other row to cancel.
                dropped += reversed_patterns
        if dropped:
            guess.drop.append({name: dropped})
    return guess
