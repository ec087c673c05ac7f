"""Detection of gaps and of a final decline, where a source has fewer claims than its volume predicts.

Every test is a quasi-Poisson likelihood ratio, so noise in a small source is not flagged. The expected volume depends
on the covered members, the level on both sides of a month, and the same month of other years.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from claims_spark.common.arrays import Array, mark_run_starts, to_epoch_months

#: A month is complete once it has this fraction of its claims, which the customary three months of run-out give.
COMPLETE_FRACTION = 0.92
# A gap lasts at least these days, with under this fraction of the expected volume. The spring of 2020, with about half
# of the usual care for ten weeks, is not a gap.
_GAP_LIMITS = ((14, 0.2), (55, 0.35), (110, 0.6))
# Deviances of 5 standard deviations for gaps, which are tested everywhere, and 3.5 for the one test of the last month.
_GAP_DEVIANCE, _DECLINE_DEVIANCE = 25, 12
# The volume declines if the last month is below this fraction of the lower quartile of the year before. The decline
# then includes the months before it that are below `COMPLETE_FRACTION` of the recent level.
_DECLINE_FRACTION = 0.75
_MAX_DECLINE_MONTHS = 6
# The last months are excluded from the baseline that they are compared with.
_BASELINE_EXCLUDED_MONTHS = 3
# A month sets the level only if it has this fraction of the typical rate, and enough independent claims are expected.
_MIN_LEVEL_FRACTION = 0.25
_MIN_LEVEL_COUNT = 8
# A shorter first or last month is joined to its neighbor, because weekends and holidays dominate it.
_MIN_MONTH_DAYS = 15
# A lasting drop below this fraction is missing data. The limit is lower without coverage, because a plan may halve.
_PLATEAU_WITH_COVERAGE, _PLATEAU_WITHOUT_COVERAGE = 0.6, 0.4


@dataclass(frozen=True)
class Decline:
    """A deficit from the day index `start` to the end. `is_plateau` indicates a partly stopped feed rather than lag."""

    start: int
    is_plateau: bool
    expected: Array


def _find_deficits(surplus: Array, min_days: int) -> Iterator[slice]:
    """Yield the locally maximal runs of at least `min_days` in which `surplus` has a negative sum, by Page's CUSUM."""
    pending = [(0, len(surplus))]
    while pending:
        offset, stop = pending.pop()
        total = np.concatenate([[0], np.cumsum(-surplus[offset:stop])])
        cusum = total - np.minimum.accumulate(total)
        resets = np.append(np.flatnonzero(cusum == 0), len(cusum))
        for index in np.flatnonzero(np.diff(resets) > min_days).tolist():
            start, end = resets[index : index + 2].tolist()
            peak = start + int(cusum[start:end].argmax())
            if peak - start >= min_days:
                yield slice(offset + start, offset + peak)
            pending.append((offset + peak, offset + end - 1))


@dataclass(frozen=True)
class DailyVolume:
    """The `counts` of claims on consecutive days from `first_day`, and the `exposure` that they are proportional to.

    The exposure is the number of covered members if the source `has_coverage`, and otherwise constant; either is
    multiplied by the completeness that the lag predicts. `dispersion` is the variance of a count divided by its mean.
    """

    first_day: int
    counts: Array
    exposure: Array
    has_coverage: bool
    dispersion: float

    @cached_property
    def _month_starts(self) -> Array:
        """The index of the first day of each month."""
        starts = np.flatnonzero(mark_run_starts(to_epoch_months(self.first_day + np.arange(len(self.counts)))))
        return starts[(starts == 0) | ((starts >= _MIN_MONTH_DAYS) & (starts <= len(self.counts) - _MIN_MONTH_DAYS))]

    def _sum_by_month(self, values: Array) -> Array:
        return np.asarray(np.add.reduceat(values, self._month_starts))

    def _repeat_by_day(self, values: Array) -> Array:
        return np.repeat(values, np.diff(self._month_starts, append=len(self.counts)))

    @property
    def _mean_rate(self) -> float:
        return float(self.counts.sum() / max(self.exposure.sum(), 1e-9))

    @cached_property
    def _rates(self) -> Array:
        """Each month's claims per unit of exposure, or NaN if too few were expected to estimate it."""
        exposure = self._sum_by_month(self.exposure)
        is_measurable = exposure * self._mean_rate >= _MIN_LEVEL_COUNT * self.dispersion
        rates = np.full(len(exposure), np.nan)
        return np.asarray(np.divide(self._sum_by_month(self.counts), exposure, out=rates, where=is_measurable))

    @cached_property
    def _normal_months(self) -> Array:
        """The indices of the months that may set a level."""
        counts = self._sum_by_month(self.counts)
        typical_rate = np.nansum(self._rates * counts) / max(counts[np.isfinite(self._rates)].sum(), 1e-9)
        return np.flatnonzero(self._rates > _MIN_LEVEL_FRACTION * typical_rate)

    @cached_property
    def _levels(self) -> Array:
        """Each month's expected rate: the lower median of the years before and after it, so a step is not a gap."""
        rates, normal = self._rates, self._normal_months
        levels = np.full(len(rates), self._mean_rate)
        for month in range(len(rates) if len(normal) else 0):
            sides = [normal[normal <= month][-12:], normal[normal >= month][:12]]
            medians = [np.median(rates[side]) for side in sides if len(side)]
            # Without coverage, a thin beginning or end may be a small plan.
            levels[month] = min(medians) if len(medians) == 2 or self.has_coverage else np.nan_to_num(rates[month])
        return levels

    @cached_property
    def _seasonal_factors(self) -> Array:
        """The fraction of its level that each calendar month has in the other years, at most 1."""
        ratios = np.divide(self._rates, self._levels, out=np.full(len(self._rates), np.nan), where=self._levels > 0)
        factors = np.ones(len(ratios))
        for month in range(len(ratios)):
            others = np.delete(ratios[month % 12 :: 12], month // 12)
            if np.isfinite(others).any():
                factors[month] = min(1, np.nanmedian(others))
        return factors

    @cached_property
    def expected(self) -> Array:
        """The expected count on each day."""
        return np.asarray(self.exposure * self._repeat_by_day(self._levels * self._seasonal_factors))

    def _is_deficit(self, observed: float, expected: float, max_fraction: float, min_deviance: float) -> bool:
        if observed >= max_fraction * expected:
            return False
        deviance = 2 * (expected - observed + (observed * np.log(observed / expected) if observed > 0 else 0))
        return bool(deviance > min_deviance * self.dispersion)

    def find_gaps(self, day_count: int) -> Array:
        """Return a mask of the days in a gap, searching only the first `day_count` days."""
        in_gap = np.zeros(len(self.counts), np.bool_)
        for min_days, max_fraction in _GAP_LIMITS:
            # The days of a deeper gap are left out, so that a shallower one does not extend it over normal days.
            counts, expected = (np.where(in_gap, 0, values)[:day_count] for values in (self.counts, self.expected))
            for days in _find_deficits(counts - 1.25 * max_fraction * expected, min_days):
                is_long = np.count_nonzero(expected[days]) >= min_days
                if is_long and self._is_deficit(counts[days].sum(), expected[days].sum(), max_fraction, _GAP_DEVIANCE):
                    in_gap[days] |= self.exposure[days] > 0
        return in_gap

    def find_decline(self) -> Decline | None:
        """Return the decline at the end of the volume, or None if the last month is within the usual range."""
        month_count, normal = len(self._rates), self._normal_months
        mature = normal[normal < month_count - _BASELINE_EXCLUDED_MONTHS]
        baseline = (mature if len(mature) else normal[normal < month_count - 1])[-12:]
        seasonal = self._seasonal_factors
        rates = self._rates[baseline] if len(baseline) else np.array([self._mean_rate])
        counts, exposure = self._sum_by_month(self.counts), self._sum_by_month(self.exposure)
        # A month that was low last year too is expected to be low again, but the two allowances do not multiply.
        level = np.median(rates[-6:])
        low_rate = min(np.quantile(rates, 0.25), np.median(rates) * seasonal[-1])
        if not self._is_deficit(counts[-1], low_rate * exposure[-1], _DECLINE_FRACTION, _DECLINE_DEVIANCE):
            return None
        expected = level * seasonal * exposure
        fractions = np.divide(counts, expected, out=np.ones(month_count), where=expected > 0)
        start = month_count - 1
        while start > max(1, month_count - _MAX_DECLINE_MONTHS) and fractions[start - 1] < COMPLETE_FRACTION:
            start -= 1
        inner = fractions[start + 1 : -1]
        is_plateau = len(inner) > 0 and fractions[-1] >= _DECLINE_FRACTION * inner[-2:].min()
        if is_plateau and fractions[-1] >= (_PLATEAU_WITH_COVERAGE if self.has_coverage else _PLATEAU_WITHOUT_COVERAGE):
            return None
        daily_expected = self.exposure * self._repeat_by_day(level * seasonal)
        return Decline(int(self._month_starts[start]), bool(is_plateau), daily_expected)
