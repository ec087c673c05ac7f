"""Detection of dates with month, quarter or year resolution, as in de-identified extracts and surveys."""

import numpy as np

from claims_spark.common.arrays import Array, from_epoch_day, get_month_starts, to_epoch_months

# A year's dates are coarse if this fraction of its rows is on one day of the month.
_MIN_FRACTION_ON_ONE_DAY = 0.98
_MONTH_END = -1
# The (month, day) that a year's only date must have to represent that year.
_YEAR_MARKERS = ((1, 1), (6, 30), (7, 1), (12, 31))


def _find_coarse_days(days: Array, counts: Array) -> Array:
    """Return those of one year's `days` that share a day of the month, if they have nearly all of `counts`."""
    months = to_epoch_months(days)
    day_of_month = days - get_month_starts(months)
    for keys in (day_of_month, np.where(days + 1 == get_month_starts(months + 1), _MONTH_END, day_of_month)):
        is_common = keys == keys[counts.argmax()]
        if counts[is_common].sum() >= _MIN_FRACTION_ON_ONE_DAY * counts.sum():
            return np.asarray(days[is_common])
    return days[:0]


def _infer_months_per_date(year: int, coarse_days: dict[int, Array]) -> int:
    """Return the number of months that each date of `year` represents, or 0 if its dates are exact."""
    days = coarse_days[year]
    if len(days) > 1:
        return 3 if len(days) > 2 and np.gcd.reduce(np.diff(to_epoch_months(days))) == 3 else 1
    if not len(days):
        return 0
    # A year's only date could be the first day of a year of exact dates, so the nearest other year decides.
    single_date = from_epoch_day(days[0])
    nearest = min(coarse_days.keys() - {year}, key=lambda other: abs(other - year), default=None)
    if nearest is None:
        return 12 if (single_date.month, single_date.day) in _YEAR_MARKERS else 0
    if len(coarse_days[nearest]) != 1:
        return _infer_months_per_date(nearest, coarse_days)
    other = from_epoch_day(coarse_days[nearest][0])
    return 12 if (other.month, other.day) == (single_date.month, single_date.day) else 0


def find_date_intervals(days: Array, counts: Array) -> tuple[Array, Array]:
    """Return the first and last day that each of the sorted, distinct `days` represents, inferred per year."""
    months = to_epoch_months(days)
    years = months // 12
    coarse_days = {year: _find_coarse_days(days[years == year], counts[years == year]) for year in set(years.tolist())}
    first, last = days.copy(), days.copy()
    for year in coarse_days:
        if step := _infer_months_per_date(year, coarse_days):
            first_month = months[years == year] // step * step
            first[years == year] = get_month_starts(first_month)
            last[years == year] = get_month_starts(first_month + step) - 1
    return first, last
