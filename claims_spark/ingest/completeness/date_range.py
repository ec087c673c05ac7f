"""Outlier-robust estimation of the date range that a source's claims cover."""

from collections.abc import Mapping
from datetime import date

import numpy as np

from claims_spark.common.arrays import Array, from_epoch_day, to_epoch_day, to_epoch_months
from claims_spark.records.date_range import DateRange

# The minimum row count of a normal month or day, as a fraction of the typical one.
_NORMAL_MONTH_FRACTION = 0.1
_NORMAL_DAY_FRACTION = 0.1
# Months beyond a long gap are outliers if they have at most this fraction of the rows.
_MAX_OUTLIER_FRACTION = 0.02
_MAX_EMPTY_MONTHS = 2
# A month with this fraction of the typical row count, on this many days, is never an outlier.
_INLIER_MONTH_FRACTION = 0.25
_INLIER_MONTH_DAYS = 10
# Dates count as shifted per patient if most are in the future and they span more than this many years.
_MAX_FUTURE_YEARS = 20
_DAYS_PER_MONTH = 30


def compute_typical_volume(volumes: Array) -> float:
    """Return the volume-weighted median of `volumes`, which many small volumes do not lower."""
    ordered = np.sort(volumes)
    return float(ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)])


def _drop_outlier_months(months: Array, volumes: Array, is_inlier: Array) -> Array:
    """Return `months` without the low-volume ones beyond a long gap at either end, unless `is_inlier` marks them."""
    gaps = np.diff(months)
    if not len(gaps):
        return months
    # Sparse sources have gaps throughout, so a gap is compared with the lower quartile of all gaps.
    is_long_gap = gaps > max(_MAX_EMPTY_MONTHS + 1, 6 * np.quantile(gaps, 0.25, method="lower"))
    fraction_before = np.cumsum(volumes)[:-1] / volumes.sum()
    first = np.flatnonzero(is_long_gap & (fraction_before <= _MAX_OUTLIER_FRACTION)).max(initial=-1) + 1
    last = np.flatnonzero(is_long_gap & (fraction_before >= 1 - _MAX_OUTLIER_FRACTION)).min(initial=len(gaps))
    inliers = np.flatnonzero(is_inlier)
    return months[inliers.min(initial=first) : inliers.max(initial=last) + 1]


def find_date_range(source: str, rows_by_day: Mapping[int, int]) -> DateRange:
    days = np.array(sorted(rows_by_day))
    row_counts = np.array([rows_by_day[day] for day in days.tolist()])
    # No claim is dated after today, unless most are, as in a data set whose dates are shifted.
    is_past = days <= to_epoch_day(date.today())
    is_mostly_future = bool(2 * row_counts[is_past].sum() < row_counts.sum())
    is_plausible = is_past | is_mostly_future

    month_of_day = to_epoch_months(days)
    months, month_indices = np.unique(month_of_day[is_plausible], return_inverse=True)
    volumes = np.bincount(month_indices, row_counts[is_plausible])
    typical = compute_typical_volume(volumes)
    is_normal = volumes >= _NORMAL_MONTH_FRACTION * typical
    is_inlier = (volumes >= _INLIER_MONTH_FRACTION * typical) & (np.bincount(month_indices) >= _INLIER_MONTH_DAYS)
    normal_months = _drop_outlier_months(months[is_normal], volumes[is_normal], is_inlier[is_normal])

    # The data may begin or end a few days into a neighbouring month.
    is_near = (month_of_day >= normal_months[0] - 1) & (month_of_day <= normal_months[-1] + 1)
    normal_days = days[is_plausible & is_near & (row_counts >= _NORMAL_DAY_FRACTION * typical / _DAYS_PER_MONTH)]
    first, last = normal_days[0], normal_days[-1]
    return DateRange(
        source=source,
        first=from_epoch_day(first),
        last=from_epoch_day(last),
        earliest=from_epoch_day(days[0]),
        latest=from_epoch_day(days[-1]),
        rows_before=int(row_counts[days < first].sum()),
        rows_after=int(row_counts[days > last].sum()),
        rows_per_day=typical / _DAYS_PER_MONTH,
        is_shifted=is_mostly_future and bool(last - first > _MAX_FUTURE_YEARS * 365),
    )
