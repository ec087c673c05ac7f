"""Formatting of numbers, dates and lists for the report."""

from collections.abc import Iterable
from datetime import date
from typing import Protocol

from claims_spark.privacy.cell_suppression import round_significant

_MISSING = "–"
_DIMENSION_NAMES = {"enrollment": "Earlier enrolment", "follow_up": "Later enrolment"}


class Estimate(Protocol):
    """A value with its 95% interval."""

    value: float | None
    lower: float | None
    upper: float | None


def format_number(value: float | None, digits: int = 2) -> str:
    return _MISSING if value is None else f"{value:z,.{digits}f}"


def format_estimate(estimate: Estimate | None, digits: int = 2) -> str:
    """Format `estimate` with its interval, or return a dash if it is missing."""
    if not estimate or estimate.value is None:
        return _MISSING
    value = format_number(estimate.value, digits)
    if estimate.lower is None or estimate.upper is None:
        return value
    return f"{value} ({format_number(estimate.lower, digits)} to {format_number(estimate.upper, digits)})"


def format_percent(fraction: float | None) -> str:
    """Format `fraction` to two significant digits. Only 1 is formatted as 100%."""
    if fraction is None:
        return _MISSING
    if 0 < fraction < 0.0001:
        return "under 0.01%"
    return "over 99%" if 0.995 <= fraction < 1 else f"{round_significant(100 * fraction):z,.12g}%"


def format_amount(amount: float | None) -> str:
    """Format an already rounded `amount`, without a currency symbol."""
    if amount is None:
        return _MISSING
    return format_number(amount) if 0 < abs(amount) < 1 else f"{amount:,.15g}"


def format_month(day: date) -> str:
    return f"{day:%B %Y}"


def format_months(months: tuple[date, date]) -> str:
    """Format the first and the last of a run of `months` as a phrase, such as `in 2009`."""
    first, last = months
    if (first.year, first.month, last.month) == (last.year, 1, 12):
        return f"in {first.year}"
    return f"from {format_month(first)} to {format_month(last)}"


def format_date(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def format_list(items: Iterable[str], conjunction: str = "and") -> str:
    """Join `items` as in `a, b and c`."""
    *others, last = list(items) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def format_name(identifier: str) -> str:
    """Format a user's `identifier`, such as `high_cost`, as a heading."""
    name = identifier.replace("_", " ")
    return name[:1].upper() + name[1:]


def format_dimension(dimension: str) -> str:
    """Format a `dimension` of the `calibration` table as a heading."""
    return _DIMENSION_NAMES.get(dimension) or format_name(dimension)
