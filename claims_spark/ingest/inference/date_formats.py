"""Inference of a date column's format from the pattern counts of the first pass. An ambiguous format is an error."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa

from claims_spark.common.arrays import from_epoch_day
from claims_spark.errors import DataError
from claims_spark.ingest.inference.patterns import (
    Pattern,
    PatternCounts,
    PatternList,
    count_by_argument,
    intern_patterns,
    sum_pattern_counts,
)
from claims_spark.ingest.parsing import dates
from claims_spark.ingest.parsing.dates import DAY_FIRST, MONTH_FIRST

FILLED = Pattern("filled")
_UNREADABLE = Pattern("unreadable")
_YEAR_ONLY = Pattern("year_only")
_DAY_NUMBER = Pattern("day_number")
_EITHER_ORDER = Pattern("ambiguous_order")
_ENDS_IN_YEAR = Pattern("ends_in_short_year")
_ENDS_IN_FULL_YEAR = Pattern("ends_in_full_year")
# The argument is a year.
_YEAR = Pattern("year")
_YEAR_IF_FIRST = Pattern("year_if_first")
_YEAR_IF_LAST = Pattern("year_if_last")
# The argument is DAY_FIRST or MONTH_FIRST, whichever alone gives a date or a placeholder.
_ORDER = Pattern("order")
_PLACEHOLDER_ORDER = Pattern("placeholder_order")
# The argument is one of _SUGGESTED_FORMATS.
_MATCHES_FORMAT = Pattern("matches_format")

_SUGGESTED_FORMATS = (
    *("%Y-%m", "%Y%m", "%m/%Y", "%b-%Y", "%b %Y", "%b%Y", "%B %Y", "%b-%y"),
    *("%m%d%Y", "%d%m%Y", "%y%m%d", "%m%d%y", "%d%m%y"),
)
# The fields of Java, Spark and Oracle formats. Each precedes its own prefixes.
_FIELDS = {"yyyy": "%Y", "rrrr": "%Y", "yy": "%y", "rr": "%y", "dd": "%d", "d": "%d"}
_FIELDS |= {"month": "%B", "mon": "%b", "mmmm": "%B", "mmm": "%b", "mm": "%m", "m": "%m"}
# An order is accepted if it has this many times the other's count, which tolerates typos.
_DOMINANCE_RATIO = 100
# Days of the month that are misparsed as years span at least this many years.
_MIN_MISPARSED_YEAR_SPAN = 20


def _match_numeric_patterns(string: str, match: re.Match[str]) -> list[Pattern]:
    orders = [order for order in (DAY_FIRST, MONTH_FIRST) if dates.parse_day(string, order).reason == dates.VALID]
    matches = []
    if len(orders) == 1:
        matches.append(_ORDER.bind(orders[0]))
    elif orders and int(match[1]) != int(match[2]):
        matches.append(_EITHER_ORDER)

    could_start_with_year = len(match[1]) == len(match[3]) == 2
    year_first = could_start_with_year and dates.parse_declared_format("-".join(match.groups()), "%y-%m-%d")
    if year_first:
        matches.append(_YEAR_IF_FIRST.bind(year_first[0].year))
        matches.append(_YEAR_IF_LAST.bind(dates.expand_two_digit_year(int(match[3]))))
    elif orders:
        matches.append(_ENDS_IN_YEAR if len(match[3]) == 2 else _ENDS_IN_FULL_YEAR)
    return matches


def _match_patterns(string: str, declared: str | None, allow_periods: bool) -> tuple[Pattern, ...]:
    formats = [declared] if declared else [DAY_FIRST, MONTH_FIRST]
    results = {spec: dates.parse_day(string, spec, dates.REAL_YEARS, allow_periods) for spec in formats}
    # A column of death dates or coverage ends may contain little but placeholders. Those may be constants in another
    # format than the real dates, so the order of 12/31/9999 is counted separately.
    empty = [spec for spec, parsed in results.items() if parsed.reason in (dates.MISSING, dates.PLACEHOLDER)]
    if empty:
        return (_PLACEHOLDER_ORDER.bind(empty[0]),) if len(empty) < len(formats) else ()
    matches = [FILLED]
    valid = [parsed for parsed in results.values() if parsed.reason == dates.VALID]
    if valid:
        matches.append(_YEAR.bind(from_epoch_day(valid[0].day).year))

    if match := dates.EITHER_ORDER.fullmatch(string):
        matches += _match_numeric_patterns(string, match)
    elif valid and allow_periods:
        return tuple(matches)
    elif re.fullmatch(r"(18|19|20)\d\d(\.0)?", string):
        matches.append(_YEAR_ONLY)
    elif re.fullmatch(r"-?\d{4,5}(\.\d+)?", string):
        matches.append(_DAY_NUMBER)
    elif not valid:
        suggested = [spec for spec in _SUGGESTED_FORMATS if dates.parse_day(string, spec).reason == dates.VALID]
        matches += [_UNREADABLE, *map(_MATCHES_FORMAT.bind, suggested)]
    return tuple(matches)


@lru_cache(maxsize=2**17)
def _get_patterns(string: str, declared: str | None, allow_periods: bool) -> PatternList:
    return intern_patterns(_match_patterns(string, declared, allow_periods))


def count_date_patterns(column: pa.DictionaryArray, declared: str | None, allow_periods: bool = False) -> PatternCounts:
    """Count the values that match each pattern. No pattern has a whole date, since a birth date is identifying."""
    values = dates.strip_times(column)
    return sum_pattern_counts(
        (_get_patterns(string, declared, allow_periods) for string in values.strings), values.counts
    )


def to_strptime_format(date_format: str | None) -> str | None:
    """Convert the configured `date_format` to a `strptime` format, or to a key of DAY_NUMBER_EPOCHS."""
    if not date_format or "%" in date_format:
        return date_format
    if date_format.lower() in dates.DAY_NUMBER_EPOCHS:
        return date_format.lower()
    date_fields = re.split(r"[ T']+[Hh]", date_format)[0]
    return re.sub("|".join(_FIELDS), lambda field: _FIELDS[field[0].lower()], date_fields, flags=re.I)


def get_last_typical_year(counts: PatternCounts) -> int | None:
    """Return the year of the 95th percentile of the dates."""
    years = count_by_argument(counts, _YEAR)
    later_count = 0
    for year in sorted(years, reverse=True):
        later_count += years[year]
        if 20 * later_count > years.total():
            return int(year)
    return None


def _suggest_formats(*formats: str) -> str:
    return "set " + " or ".join(f'date_format: "{date_format}"' for date_format in formats)


def _validate_builtin_format(column: str, counts: PatternCounts) -> None:
    if 2 * (counts[_DAY_NUMBER] + counts[_YEAR_ONLY]) > counts[FILLED]:
        raise DataError(f"{column} holds day numbers or years, not dates: {_suggest_formats('sas', 'excel', '%Y')}")
    if 2 * counts[_UNREADABLE] > counts[FILLED]:
        format_counts = count_by_argument(counts, _MATCHES_FORMAT)
        formats = [spec for spec, count in format_counts.items() if count >= 0.95 * counts[_UNREADABLE]]
        suggestion = _suggest_formats(*formats) if formats else 'give its format, as in date_format: "%Y-%j"'
        raise DataError(f"{column} holds dates in a spelling that is not read unless it is declared: {suggestion}")


def _get_year_span(years: Counter[str]) -> int:
    return int(max(years)) - int(min(years))


def _is_year_last(counts: PatternCounts) -> bool:
    """Return True if some dates like 15/05/30 cannot start with the year, or the years would be implausible."""
    if_first = count_by_argument(counts, _YEAR_IF_FIRST)
    if not if_first or _DOMINANCE_RATIO * counts[_ENDS_IN_YEAR] >= if_first.total():
        return True
    if_last = count_by_argument(counts, _YEAR_IF_LAST)
    return _get_year_span(if_first) >= max(_MIN_MISPARSED_YEAR_SPAN, 3 * _get_year_span(if_last))


def _get_dominant_order(orders: Counter[str]) -> str | None:
    if orders[DAY_FIRST] > _DOMINANCE_RATIO * orders[MONTH_FIRST]:
        return DAY_FIRST
    return MONTH_FIRST if orders[MONTH_FIRST] > _DOMINANCE_RATIO * orders[DAY_FIRST] else None


def is_date_column(counts: PatternCounts, has_date_name: bool) -> bool:
    """Return True if most values are dates. With `has_date_name`, formats that must be declared count too."""
    date_count = count_by_argument(counts, _YEAR).total()
    if has_date_name:
        date_count += counts[_DAY_NUMBER] + max(count_by_argument(counts, _MATCHES_FORMAT).values(), default=0)
    return date_count > 0.8 * counts[FILLED]


def _has_both_orders(counts: PatternCounts) -> bool:
    return len(count_by_argument(counts, _ORDER)) > 1


def infer_date_format(
    column: str, file_counts: PatternCounts, total_counts: PatternCounts, pooled_counts: Sequence[PatternCounts] = ()
) -> str:
    """Return DAY_FIRST or MONTH_FIRST for one column of one file, from `file_counts` or else from other dates.

    `total_counts` pools this column over all files. `pooled_counts` pools all date columns, first over this file and
    then over all files. This file's columns take precedence, and placeholders come last. Raise `DataError` if the
    format is ambiguous.
    """
    _validate_builtin_format(column, total_counts)
    others = [*pooled_counts[:1], total_counts, *pooled_counts[1:]]
    if count_by_argument(file_counts, _YEAR_IF_FIRST).total() > _DOMINANCE_RATIO * file_counts[_ENDS_IN_FULL_YEAR]:
        # Other dates locate a two-digit year only if they have one too, and the same order of day and month.
        agreeing = [file_counts if _has_both_orders(total_counts) else total_counts]
        agreeing += [counts for counts in pooled_counts[:1] if not _has_both_orders(counts)]
        if not any(map(_is_year_last, agreeing)):
            fix = _suggest_formats("%y/%m/%d", "%d/%m/%y", "%m/%d/%y")
            raise DataError(f"{column} has dates of three short numbers, whose year could be first or last: {fix}")
    file_orders = count_by_argument(file_counts, _ORDER)
    evidence = [file_orders] if file_orders else [count_by_argument(counts, _ORDER) for counts in others]
    if not (file_orders or any(map(_has_both_orders, others))):
        evidence += [count_by_argument(counts, _PLACEHOLDER_ORDER) for counts in others]
    order = next(filter(None, map(_get_dominant_order, evidence)), None)
    if order is None and (file_orders or file_counts[_EITHER_ORDER]):
        problem = "mixes day-first and month-first dates" if file_orders else "could be day-first or month-first"
        raise DataError(f"{column} {problem}: {_suggest_formats('%d/%m/%Y', '%m/%d/%Y')}")
    return order or MONTH_FIRST
