"""The summary of a claims feed. A saved model stores a rounded one, to which new claims are compared."""

from dataclasses import dataclass
from datetime import date
from enum import StrEnum


class Dimension(StrEnum):
    """The attribute by which a series is selected."""

    #: The series `visits` covers all claims, and `members` counts the members with any.
    ALL = "all"
    SOURCE = "source"
    SETTING = "setting"
    #: A family of code systems, such as the diagnoses of both ICD revisions.
    CODES = "codes"
    #: The age, the sex, or one of `patients.inputs`.
    COLUMN = "column"
    #: A lab test whose results the model uses.
    LAB = "lab"


@dataclass(frozen=True)
class Rate:
    """A count per member. If `is_fraction`, each member counts at most once, as in a fill rate."""

    #: The rate in each month of the look-back, latest first, or one value if it has no time axis.
    values: tuple[float, ...]
    #: The rate in each age band, relative to that of all members.
    age_factors: tuple[float, ...] = ()
    #: The variance-to-mean ratio of a member's count in one month, and in the whole look-back.
    dispersion: tuple[float, float] = (1.0, 1.0)
    is_fraction: bool = False


@dataclass(frozen=True)
class Series:
    """The statistics of one source, setting, family of codes or column."""

    dimension: Dimension
    name: str
    #: Months with a visit, distinct codes or filled values per member.
    rate: Rate
    #: Months with a nonzero amount per member, if the claims have amounts.
    paid_rate: Rate | None = None
    #: Over members, of the nonzero absolute amount per visit or value of the column.
    quartiles: tuple[float, float, float] | None = None


@dataclass(frozen=True)
class FeedProfile:
    """The `series` of `member_count` members in the look-back that ends on `as_of`."""

    as_of: date | None
    member_count: int
    series: tuple[Series, ...]
