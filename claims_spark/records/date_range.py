"""The date range of a source's claims, and its completeness within that range."""

from dataclasses import dataclass, field
from datetime import date


@dataclass(frozen=True)
class Gap:
    """The days from `first` to `last`, inclusive, on which much of a source's expected volume is missing."""

    first: date
    last: date


@dataclass(frozen=True)
class IncompleteMonth:
    """The estimated fraction of its claims that a month has. `month` is its first day."""

    month: date
    completeness: float


@dataclass(frozen=True)
class Completeness:
    """The days on which a source's patients are observed, including by its predecessor and successor sources.

    Attributes:
        first: The first observed day. It precedes the first claim if chance or coverage explains the lack of claims.
        last: The last observed day. A date with month or year resolution is observed to the end of its interval.
        complete_until: The day before the run-out, which is the latest day on which a horizon may end.
        inputs_complete_until: The last day on which features are as complete as on a past index date. A lag that
            `source.received` records does not affect it, because past features are filtered by that date too.
        has_earlier_patients: Whether the source's patients were in the plan before `first`.
    """

    first: date
    last: date
    complete_until: date
    inputs_complete_until: date
    gaps: list[Gap] = field(default_factory=list)
    incomplete_months: list[IncompleteMonth] = field(default_factory=list)
    has_earlier_patients: bool = False


@dataclass(frozen=True)
class DateRange:
    """A source's `first` and `last` day with a normal volume, and the counts of rows outside that range.

    `earliest` and `latest` are the extreme dates, and `rows_per_day` is the typical volume. If `is_shifted`, dates are
    shifted per patient and `completeness` is None.
    """

    source: str
    first: date
    last: date
    earliest: date
    latest: date
    rows_before: int
    rows_after: int
    rows_per_day: float
    is_shifted: bool = False
    completeness: Completeness | None = None

    def get_completeness(self) -> Completeness:
        """Return `completeness`, or if there is no estimate, one that covers the whole range."""
        return self.completeness or Completeness(self.first, self.last, self.last, self.last)
