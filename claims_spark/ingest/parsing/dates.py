"""Parsing of dates in the formats of claims extracts. A time of day or a time zone is ignored."""

import calendar
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray, to_epoch_day
from claims_spark.common.strings import contains_any
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, is_missing

# The reject reason for each status code. A valid date has the code 0.
REASONS = ("", "no date", "unreadable date", "impossible date", "placeholder date")
VALID, MISSING, UNREADABLE, IMPOSSIBLE, PLACEHOLDER = range(len(REASONS))
DAY_FIRST, MONTH_FIRST = "day first", "month first"
DAY_NUMBER_EPOCHS = {"sas": date(1960, 1, 1), "excel": date(1899, 12, 30)}

#: MIMIC shifts its dates as far as 2210.
REAL_YEARS = range(1800, 2300)
#: The oldest patients' births may be set 300 years back, to hide their ages.
BIRTH_YEARS = range(1650, 2300)

_PLACEHOLDER_DATES = (date(1900, 1, 1), date(1899, 12, 30), date(1899, 12, 31), date(1800, 1, 1), date(1753, 1, 1))
_MONTHS = "january february march april may june july august september october november december".split()
_TIME = (
    r"(?i)(([T :_]\s*\d{1,2}:\d\d(:\d\d([.,]\d+)?)?|\s+\d\d\.\d\d\.\d\d([.,]\d+)?)"
    r"\s*([AP]M)?\s*(Z|UTC|[+-]\d\d(:?\d\d)?)?|T\d{6}Z?)$"
)
# One separator or spaces come between two fields. Two separators mean a missing field or a negative placeholder.
_SEPARATOR = r"(?: ?[/.] ?|- ?| - | +)"
_WEEKDAY = r"([a-z]{3,9},? )?"
_DAY = r"(?P<day>\d\d?)(st|nd|rd|th)?"
_NAMED_MONTH = r"(?P<month>[a-z]{3,9})"
_YEAR = r"(?P<year>\d{4}|\d\d)"
EITHER_ORDER = re.compile(rf"(\d\d?){_SEPARATOR}(\d\d?){_SEPARATOR}(\d{{4}}|\d\d)")
_UNAMBIGUOUS_PATTERNS = [
    re.compile(date_format, re.I)
    for date_format in (
        rf"(?P<year>\d{{4}}){_SEPARATOR}(?P<month>\d\d?|[a-z]{{3,9}}){_SEPARATOR}(?P<day>\d\d?)\.?",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(\d{4}|\d{6}|\.0)?",
        rf"{_WEEKDAY}{_DAY}{_SEPARATOR}?{_NAMED_MONTH},?{_SEPARATOR}?{_YEAR}",
        rf"{_WEEKDAY}{_NAMED_MONTH}{_SEPARATOR}?{_DAY}(,|,?{_SEPARATOR}){_YEAR}",
    )
]
# A month or a year with no day. A year of two digits follows only a named month, as a spreadsheet writes `Dec-23`.
_PERIOD_PATTERNS = [
    re.compile(date_format, re.I)
    for date_format in (
        rf"(?P<year>\d{{4}})({_SEPARATOR}|M)(?P<month>\d\d?)",
        rf"(?P<year>\d{{4}}){_SEPARATOR}?{_NAMED_MONTH}",
        rf"(?P<month>\d\d?){_SEPARATOR}(?P<year>\d{{4}})",
        rf"{_NAMED_MONTH},?{_SEPARATOR}?{_YEAR}",
        r"(?P<year>(18|19|2[01])\d\d|1753|2999|9999)(?P<month>0[1-9]|1[0-2])?(\.0)?",
    )
]
# The last instant of 9999 falls in the year 10000 in a zone further east.
_AFTER_9999 = re.compile(r"\+?10000-01-0\d")
_ZEROS_OR_NINES = re.compile(r"[0/.-]+|(9[/.-]?){8}0?")
_PACKED_FIELDS = re.compile(r"(%[dmyY]){3}")


@dataclass(frozen=True)
class ParsedDay:
    """A `day` since 1970, or NO_DAY with a `reason`. `short_year` is True if the century was omitted.

    A month or a year runs from `day` to `last_day`; otherwise the two are equal. `is_far_future` marks a placeholder
    such as 9999-12-31, as opposed to one such as 1900-01-01.
    """

    day: int = NO_DAY
    reason: int = VALID
    short_year: bool = False
    last_day: int = NO_DAY
    is_far_future: bool = False


@dataclass(frozen=True)
class ParsedDays:
    """The fields of `ParsedDay` for each row of a column, whose `indices` point into the `distinct` values."""

    distinct: Sequence[ParsedDay]
    indices: Array

    @cached_property
    def days(self) -> DayArray:
        return np.array([value.day for value in self.distinct], np.int32).take(self.indices)

    @cached_property
    def reasons(self) -> Array:
        return np.array([value.reason for value in self.distinct], np.int8).take(self.indices)

    @cached_property
    def short_years(self) -> BoolArray:
        return np.array([value.short_year for value in self.distinct], np.bool_).take(self.indices)

    @cached_property
    def last_days(self) -> DayArray:
        return np.array([value.last_day for value in self.distinct], np.int32).take(self.indices)

    @cached_property
    def are_far_future(self) -> BoolArray:
        return np.array([value.is_far_future for value in self.distinct], np.bool_).take(self.indices)


def find_invalid(reasons: Array) -> BoolArray:
    """Return a mask of the unreadable and impossible dates. A placeholder such as 9999-12-31 is not invalid."""
    return np.asarray((reasons == UNREADABLE) | (reasons == IMPOSSIBLE))


def strip_times(column: pa.DictionaryArray) -> DictionaryColumn:
    values = DictionaryColumn.from_arrow(column)
    if not contains_any(values.dictionary, ":.Tt"):
        return values
    return values.replace_dictionary(pc.replace_substring_regex(values.dictionary, _TIME, ""))


def expand_two_digit_year(two_digits: int) -> int:
    """Return the latest year up to next year that ends in `two_digits`."""
    latest = date.today().year + 1
    return latest - (latest - two_digits) % 100


def _build_date(year: str, month: str, day: str) -> tuple[date, bool]:
    """Return the date, and whether its century was omitted. Raise `ValueError` if there is no such day."""
    if month.isalpha():
        month_number = next((index for index, name in enumerate(_MONTHS, 1) if name.startswith(month.lower())), 0)
    else:
        month_number = int(month)
    is_short = len(year) == 2
    return date(expand_two_digit_year(int(year)) if is_short else int(year), month_number, int(day)), is_short


def parse_declared_format(string: str, date_format: str) -> tuple[date, bool] | None:
    """Parse a `strptime` format or a day number. Return the date and whether its century was omitted, or None."""
    if date_format in DAY_NUMBER_EPOCHS:
        is_number = re.fullmatch(r"-?\d{1,7}(\.\d*)?", string)
        return (DAY_NUMBER_EPOCHS[date_format] + timedelta(int(float(string) // 1)), False) if is_number else None
    if "%" not in date_format:
        return None
    # The separators `/`, `.` and `-` are interchangeable.
    day_format = re.sub("[/.]", "-", re.split("[ T:]%[HI]", date_format)[0])
    string = re.sub("[/.]", "-", string.removesuffix(".0"))
    if _PACKED_FIELDS.fullmatch(day_format) and string.isdecimal():
        # As a number, 01112014 has lost its leading zero, and could then be split in two ways.
        string = string.zfill(8 if "%Y" in day_format else 6)
    try:
        day = datetime.strptime(string, day_format).date()
    except (ValueError, re.error):
        return None
    if "%y" in day_format:
        return day.replace(year=expand_two_digit_year(day.year % 100)), True
    return day, False


def _parse_date(string: str, date_format: str) -> tuple[date, bool] | None:
    if declared := parse_declared_format(string, date_format):
        return declared
    for pattern in _UNAMBIGUOUS_PATTERNS:
        if match := pattern.fullmatch(string):
            return _build_date(match["year"], match["month"], match["day"])
    match = EITHER_ORDER.fullmatch(string)
    if match and (date_format == DAY_FIRST or date_format.startswith("%d")):
        return _build_date(year=match[3], month=match[2], day=match[1])
    if match and (date_format == MONTH_FIRST or date_format.startswith("%m")):
        return _build_date(year=match[3], month=match[1], day=match[2])
    return None


def _get_month_end(day: date) -> date:
    return day.replace(day=calendar.monthrange(day.year, day.month)[1])


def _parse_range(string: str, date_format: str, allow_periods: bool) -> tuple[date, date, bool] | None:
    """Return the first and last day that `string` denotes, and whether its century was omitted."""
    if parsed := _parse_date(string, date_format):
        first, short_year = parsed
        has_day = "%" not in date_format or re.search("%-?[djcxDFe]", date_format)
        if has_day or not parse_declared_format(string, date_format):
            return first, first, short_year
        return first, _get_month_end(first if re.search("%[mbB]", date_format) else first.replace(month=12)), short_year
    for pattern in _PERIOD_PATTERNS if allow_periods else ():
        if match := pattern.fullmatch(string):
            first, short_year = _build_date(match["year"], match["month"] or "1", "1")
            return first, _get_month_end(first if match["month"] else first.replace(month=12)), short_year
    return None


@lru_cache(maxsize=2**17)
def parse_day(string: str, date_format: str, years: range = REAL_YEARS, allow_periods: bool = False) -> ParsedDay:
    """Parse `string` in a declared `date_format`, or in any built-in format if that is DAY_FIRST or MONTH_FIRST.

    With `allow_periods`, a month or a year with no day is accepted even if `date_format` does not declare it.
    """
    if is_missing(string):
        return ParsedDay(reason=MISSING)
    is_filler = _ZEROS_OR_NINES.fullmatch(string) and date_format not in DAY_NUMBER_EPOCHS
    if is_filler or _AFTER_9999.fullmatch(string) or (allow_periods and string == "999999"):
        return ParsedDay(reason=PLACEHOLDER, is_far_future=bool(string.strip("0/.-")))
    try:
        parsed = _parse_range(string, date_format, allow_periods)
    except (ValueError, OverflowError):
        return ParsedDay(reason=IMPOSSIBLE)
    if parsed is None:
        return ParsedDay(reason=UNREADABLE)
    first, last, short_year = parsed
    if first.year not in years or first in _PLACEHOLDER_DATES:
        return ParsedDay(reason=PLACEHOLDER, is_far_future=first.year >= years.stop)
    return ParsedDay(to_epoch_day(first), VALID, short_year, to_epoch_day(last))


def parse_days(
    column: pa.DictionaryArray, date_format: str, years: range = REAL_YEARS, allow_periods: bool = False
) -> ParsedDays:
    """Parse each row of `column` with `parse_day`. A date outside `years` is a placeholder."""
    values = strip_times(column)
    parsed = [parse_day(string, date_format, years, allow_periods) for string in values.strings]
    return ParsedDays(parsed, values.indices.astype(np.intp))


def get_month_bounds(days: DayArray) -> tuple[DayArray, DayArray]:
    """Return the first and last day of the month of each of `days`. NO_DAY stays NO_DAY."""
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    first = months.astype("datetime64[D]").astype(np.int32)
    following = (months + np.timedelta64(1, "M")).astype("datetime64[D]").astype(np.int32)
    return np.where(days == NO_DAY, days, first), np.where(days == NO_DAY, days, following - 1)


def add_years(days: DayArray, years: int) -> DayArray:
    dates = days.astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    shifted = (months + np.timedelta64(12 * years, "M")).astype("datetime64[D]") + (dates - months)
    return np.asarray(shifted.astype(np.int32))
