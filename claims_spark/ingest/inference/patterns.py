"""The keys under which the first pass counts the values of a column."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from claims_spark.common.arrays import Array


class Pattern(NamedTuple):
    """A property that a value can have. `argument` parameterizes it, such as the year of a date."""

    name: str
    argument: str = ""

    def bind(self, argument: str | int) -> "Pattern":
        return Pattern(self.name, str(argument))


type PatternCounts = Counter[Pattern]


@dataclass(frozen=True, eq=False)
class PatternList:
    """The patterns that one value matches, in order. It is a cheap key, because it hashes by identity."""

    patterns: tuple[Pattern, ...]


@lru_cache(maxsize=2**14)
def intern_patterns(patterns: tuple[Pattern, ...]) -> PatternList:
    return PatternList(patterns)


def sum_pattern_counts(matches: Iterable[PatternList], value_counts: Array) -> PatternCounts:
    """Count the rows that match each pattern, given the `matches` and the row count of each distinct value."""
    combinations: dict[PatternList, int] = defaultdict(int)
    for combination, count in zip(matches, value_counts.tolist(), strict=False):
        combinations[combination] += count
    counts = Counter[Pattern]()
    for combination, count in combinations.items():
        for pattern in combination.patterns:
            counts[pattern] += count
    return +counts


def count_by_argument(counts: PatternCounts, *patterns: Pattern) -> Counter[str]:
    """Return the `counts` of `patterns` by their argument, which no two of `patterns` may have in common."""
    names = {pattern.name for pattern in patterns}
    return Counter({pattern.argument: count for pattern, count in counts.items() if pattern.name in names})
