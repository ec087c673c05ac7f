"""The exact counts of a feed, and the rounded profile of them that a saved model stores."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from itertools import product

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.prediction.monitoring import counting
from claims_spark.prediction.monitoring.counting import ALL_MONTHS, MEMBERS, SUMS, CountingPlan, Statistic
from claims_spark.prediction.monitoring.feed_profile import Dimension, FeedProfile, Rate, Series
from claims_spark.privacy.cell_suppression import MIN_SHARED_PATIENTS, is_small_count, round_significant

# Replaces a count of 1 to 10 in a stored rate.
_SMALL_COUNT_MIDPOINT = 5
# Each quartile then has MIN_SHARED_PATIENTS members on either side.
_MIN_MEMBERS_FOR_QUARTILES = 4 * MIN_SHARED_PATIENTS
_ROW_TYPE = np.dtype([(name, np.int64) for name in ("month", "bin", *SUMS.names)])


@dataclass(frozen=True)
class Histogram:
    """The `counts` of values in ascending logarithmic `bins`."""

    bins: Array
    counts: Array

    def compute_quantile(self, probability: float) -> float:
        cumulative = np.cumsum(self.counts)
        index = np.searchsorted(cumulative, np.clip(probability, 0, 1) * cumulative[-1])
        return float(10 ** (self.bins[index] / counting.BINS_PER_DECADE))


@dataclass(frozen=True)
class RateCounts:
    """The sums of one rate `by_month`, latest first, and `by_age` band. Each has a field for each name of SUMS."""

    by_month: Array
    by_age: Array

    @property
    def totals(self) -> Array:
        """The count in each month, or the one count of a rate that has no time axis."""
        return self.by_month["total"] if len(self.by_month) else self.by_age["total"].sum(keepdims=True)

    @property
    def active_member_count(self) -> int:
        return int(self.by_age["members"].sum())

    def compute_dispersion(self, member_count: int) -> tuple[float, float]:
        """Return the variance-to-mean ratio of a member's count in one month and in the look-back, each at least 1."""

        def compute_ratio(sums: Array, row_count: int) -> float:
            total = int(sums["total"].sum())
            return max(1.0, float(sums["squares"].sum() / total - total / row_count)) if total else 1.0

        monthly = compute_ratio(self.by_month, member_count * len(self.by_month))
        return monthly, compute_ratio(self.by_age, member_count)


class FeedCounts:
    """The sums of `counting.count_feed` over all blocks."""

    def __init__(self, plan: CountingPlan, sums: pa.Table) -> None:
        self.plan = plan
        self.month_starts = plan.month_starts
        rows = defaultdict(list)
        for statistic, dimension, name, *values in zip(*sums.to_pydict().values(), strict=True):
            rows[statistic, dimension, name].append(tuple(values))
        self._rows = {key: np.array(sorted(rows[key]), _ROW_TYPE) for key in sorted(rows)}
        self.members_by_age = self.get_rate(Statistic.POPULATION, Dimension.ALL, MEMBERS).by_age["members"]
        self.member_count = int(self.members_by_age.sum())
        self.lookback_dates = self.get_dates(0, len(self.month_starts) - 1)

    def get_rows(self, statistic: str, dimension: str, name: str) -> Array:
        """Return the sums of one series, sorted by `month` and `bin`."""
        return self._rows.get((statistic, dimension, name), np.zeros(0, _ROW_TYPE))

    def list_names(self, statistic: str, dimension: str) -> list[str]:
        return [key[2] for key in self._rows if key[:2] == (statistic, dimension)]

    def get_rate(self, statistic: str, dimension: str, name: str) -> RateCounts:
        rows = self.get_rows(statistic, dimension, name)
        has_months = statistic in (Statistic.RATE, Statistic.PAID_RATE)
        by_month = np.zeros(len(self.month_starts[1:]) if has_months else 0, _ROW_TYPE)
        by_age = np.zeros(counting.AGE_BAND_COUNT, _ROW_TYPE)
        is_total = rows["month"] == ALL_MONTHS
        by_month[rows["month"][~is_total]] = rows[~is_total]
        by_age[rows["bin"][is_total]] = rows[is_total]
        return RateCounts(by_month, by_age)

    def get_histogram(self, dimension: str, name: str, month: int = ALL_MONTHS) -> Histogram:
        rows = self.get_rows(Statistic.MAGNITUDE, dimension, name)
        rows = rows if month == ALL_MONTHS else rows[rows["month"] == month]
        bins, indices = np.unique(rows["bin"], return_inverse=True)
        return Histogram(bins, np.bincount(indices, rows["members"], len(bins)))

    def count_members_with_values(self, dimension: str, name: str) -> int:
        """Return the number of distinct members in the histogram of a series."""
        if dimension == Dimension.COLUMN:
            return int(self.get_histogram(dimension, name).counts.sum())
        statistic = Statistic.NUMERIC_RESULTS if dimension == Dimension.LAB else Statistic.PAID_RATE
        return self.get_rate(statistic, dimension, name).active_member_count

    def get_dates(self, start: int, stop: int) -> tuple[date | None, date | None]:
        """Return the first and the last day of the months from index `start` to `stop`, exclusive."""
        if not self.month_starts:
            return None, self.plan.window.as_of
        return self.month_starts[stop], self.month_starts[start] - date.resolution


def _build_age_factors(counts: RateCounts, members_by_age: Array) -> tuple[float, ...]:
    """Return each age band's relative rate. It is 1 for unknown ages, and for a band with too few members."""
    is_small_band = counts.by_age["members"] < MIN_SHARED_PATIENTS
    relative_size = members_by_age.sum() / np.maximum(members_by_age, 1)
    factors = counts.by_age["total"] / counts.by_age["total"].sum() * relative_size
    small_fraction = _SMALL_COUNT_MIDPOINT / counts.active_member_count
    factors[is_small_band] = np.minimum(1, small_fraction * relative_size[is_small_band])
    factors[members_by_age < MIN_SHARED_PATIENTS] = 1
    return (1.0, *map(round_significant, factors[1:]))


def _build_rate(feed: FeedCounts, statistic: str, dimension: str, name: str) -> Rate | None:
    """Return a rounded rate, or None if fewer than MIN_SHARED_PATIENTS members contribute to it."""
    counts = feed.get_rate(statistic, dimension, name)
    if counts.active_member_count < MIN_SHARED_PATIENTS:
        return None
    totals = counts.totals.astype(float)
    if len(counts.by_month):
        totals[is_small_count(counts.by_month["members"])] = min(totals.mean(), _SMALL_COUNT_MIDPOINT)
    age_factors = _build_age_factors(counts, feed.members_by_age)
    is_fraction = statistic == Statistic.FRACTION
    if is_fraction and is_small_count(feed.member_count - totals[0]):
        totals[0], age_factors = feed.member_count, ()
    monthly, overall = map(round_significant, counts.compute_dispersion(feed.member_count))
    values = tuple(map(round_significant, totals / feed.member_count))
    return Rate(values, age_factors, (monthly, overall), is_fraction)


def _build_quartiles(feed: FeedCounts, dimension: str, name: str) -> tuple[float, float, float] | None:
    if feed.count_members_with_values(dimension, name) < _MIN_MEMBERS_FOR_QUARTILES:
        return None
    histogram = feed.get_histogram(dimension, name)
    lower, median, upper = (round_significant(histogram.compute_quantile(p), 3) for p in (0.25, 0.5, 0.75))
    return lower, median, upper


def build_profile(feed: FeedCounts) -> FeedProfile | None:
    """Return the profile of `feed`, which has no count of 1 to 10 and no member's value; None if it is too small."""
    if feed.member_count < MIN_SHARED_PATIENTS:
        return None
    series = []
    for statistic, dimension in product((Statistic.RATE, Statistic.FRACTION), Dimension):
        for name in feed.list_names(statistic, dimension):
            if rate := _build_rate(feed, statistic, dimension, name):
                paid_rate = _build_rate(feed, Statistic.PAID_RATE, dimension, name)
                series.append(Series(dimension, name, rate, paid_rate, _build_quartiles(feed, dimension, name)))
    member_count = max(20, int(round_significant(feed.member_count)) // 10 * 10)
    return FeedProfile(feed.plan.window.as_of, member_count, tuple(series))
