"""The comparison of new claims with a model's training profile.

Every series is compared in the same way. A different population moves all months of a rate together, and a season
raises a few; neither is a fault. A fault is a rate that has nearly vanished, a run of months that is far below both
the training and the other months, or a median that has changed its order of magnitude.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.prediction.monitoring import differences
from claims_spark.prediction.monitoring.counting import ALL_MONTHS, DIAGNOSES, MEMBERS, Statistic
from claims_spark.prediction.monitoring.differences import Difference, Ratio, Status, compare_rates
from claims_spark.prediction.monitoring.feed_counts import FeedCounts
from claims_spark.prediction.monitoring.feed_profile import Dimension, FeedProfile, Rate, Series

# Each tolerance is the lowest ratio of observed to expected that is not a fault.
# Over the look-back: populations differ more in one setting or source than in all their visits or diagnoses.
_TOTAL_TOLERANCE, _SUBSET_TOLERANCE = 0.25, 0.1
# For a fraction, times its expected value: a column that is always filled varies less than a rare flag does.
_FRACTION_TOLERANCE = 0.65
# Over a run of months. Without enrollment, growth lowers the early months; deductibles do so for paid visits.
_WINDOW_TOLERANCE, _OPEN_WINDOW_TOLERANCE = 0.6, 1 / 3
# One month may be incomplete, or the claims' run-out.
_MONTH_TOLERANCE = 0.25
_KNOWN_CODES_TOLERANCE = 0.5
_KNOWN_FRACTION_IF_NOT_RECORDED = 0.6
# A median may change by this factor; that of a narrow column by less, down to the first value.
_MIN_UNIT_FACTOR, _UNIT_FACTOR = 2.0, 5.0
_MAX_SEASONAL_FACTOR = 2.5
# A series with a lower rate per member over the look-back changes too few scores to be a fault.
_MIN_MATERIAL_RATE = 0.02
# A source whose rate exceeds its training rate by this factor is assumed to contain another source's claims.
_HANDOVER_FACTOR = 1.25
_MONTHLY_DRIFT_RATIO = 1.2
_MIN_COVERAGE_SAMPLE = 30

_RATE_ADVICE = {
    Dimension.ALL: "claims are missing: bring the whole look-back for every member, or use an earlier --as-of",
    Dimension.SOURCE: "the source has stopped, has a gap or is not in the config: restore its files",
    Dimension.SETTING: "its claims are missing or were relabeled: restore them, or map the new label to this setting",
    Dimension.CODES: "a source or a column of codes is missing: restore it",
    Dimension.COLUMN: "its values are blank, not yet known on that day, or unlike those of training: check `patients`",
    Dimension.LAB: "its results are missing, unreadable or under another code: check the source that has source.value",
}
_PAID_ADVICE = "amounts are blank or zero: check source.amount"
_UNIT_ADVICE = (
    "the unit has changed, as from dollars to cents or from mg/dL to mmol/L: convert the values to the unit of training"
)


def _get_subject(dimension: str, name: str) -> str:
    return f"{dimension} {name}"


def _describe_rate(dimension: Dimension, statistic: Statistic) -> str:
    if statistic == Statistic.FRACTION:
        return "fill rate" if dimension in (Dimension.COLUMN, Dimension.LAB) else "fraction with a visit"
    if statistic == Statistic.PAID_RATE:
        return "months with a payment per member"
    return "codes per member" if dimension == Dimension.CODES else "months with a visit per member"


@dataclass(frozen=True)
class _RateComparison:
    """One rate's `counts` in each month of `feed`, and its `expected` rate per member among `training_size` members."""

    feed: FeedCounts
    counts: Array
    expected: Array
    #: The lowest rate that the training claims make plausible in each month.
    floor: Array
    #: The counts in each month that other sources have taken over.
    transferred: Array
    dispersion: tuple[float, float]
    training_size: float

    def compare(self, start: int, stop: int, counts: Array, expected: Array, level: float = 1.0) -> Ratio:
        """Return the ratio of `counts` to `level * expected` over the months from `start` to `stop`, exclusive."""
        dispersion = float(np.interp(stop - start, (1, max(len(counts), 2)), self.dispersion))
        dispersion = self.dispersion[1] if len(counts) == 1 else dispersion
        rate = float(expected[start:stop].sum())
        count, training_count = float(counts[start:stop].sum()), rate * self.training_size
        return compare_rates(count, self.feed.member_count, level * rate, training_count, dispersion)

    def find_missing_months(self, tolerance: float, max_level: float) -> tuple[int, int, Ratio] | None:
        """Return the run of months whose shortfall is most certain among those below `tolerance`, if any is.

        The reference level is that of the median month or, if most months are missing, of the other months less a
        seasonal peak. It is at most `max_level` times the training's, so a peak never makes normal months look low.
        """
        counts, floor = self.counts + self.transferred, self.floor * self.feed.member_count
        # The cohort window allows a look-back to begin shortly before the claims, which may empty its earliest month.
        floor[-1] = 0
        if not floor.any():
            return None
        median_level = float(np.median(counts[floor > 0] / floor[floor > 0]))
        worst, worst_shortfall = None, 0.0
        for start, stop in combinations(range(len(counts) + 1), 2):
            inside, floor_inside = counts[start:stop].sum(), floor[start:stop].sum()
            if not 0 < floor_inside < floor.sum() * (1 - 1e-9):
                continue
            other_level = (counts.sum() - inside) / (floor.sum() - floor_inside)
            level = min(max_level, max(median_level, other_level / _MAX_SEASONAL_FACTOR))
            limit = tolerance if stop - start > 1 else min(tolerance, _MONTH_TOLERANCE)
            shortfall = limit * level * floor_inside - inside
            if shortfall > worst_shortfall:
                ratio = self.compare(start, stop, counts, floor / self.feed.member_count, level)
                if ratio.is_below(limit):
                    worst, worst_shortfall = (start, stop, ratio), shortfall
        return worst


@dataclass(frozen=True)
class _ProfileComparison:
    """A comparison of `feed` with `profile`. `source_names` maps training sources to their names in `feed`."""

    feed: FeedCounts
    profile: FeedProfile
    source_names: dict[str, str]

    def _get_feed_name(self, series: Series) -> str:
        return self.source_names.get(series.name, "") if series.dimension == Dimension.SOURCE else series.name

    def _compute_expected(self, rate: Rate) -> Array:
        """Return the training rates, standardized to the ages of the new members."""
        factor = np.average(rate.age_factors, weights=self.feed.members_by_age) if rate.age_factors else 1.0
        return np.asarray(np.minimum(np.array(rate.values) * factor, 1 if rate.is_fraction else np.inf))

    def _compute_floor(self, expected: Array) -> Array:
        """Return each month's lowest of: the rate at its lag, that in its calendar month, and the median rate."""
        as_of, training_as_of = self.feed.plan.window.as_of, self.profile.as_of
        shift = as_of.month - training_as_of.month if as_of and training_as_of else 0
        indices = np.arange(len(expected))
        same_month = indices // 12 * 12 + (indices - shift) % 12
        seasonal = expected[np.where(same_month < len(expected), same_month, indices)]
        return np.asarray(np.minimum(np.minimum(expected, seasonal), np.median(expected)))

    def _count_transferred(self, series: Series, statistic: Statistic) -> Array:
        """Return the surplus of the other sources in each month, as after a handover or a merge of files."""
        surplus = np.zeros(len(series.rate.values))
        if series.dimension != Dimension.SOURCE:
            return surplus
        rates = {
            self._get_feed_name(other): other.paid_rate if statistic == Statistic.PAID_RATE else other.rate
            for other in self.profile.series
            if other.dimension == Dimension.SOURCE
        }
        # A source that left the config may have been merged into a much larger one. If not, its settings show that.
        has_settings = any(other.dimension == Dimension.SETTING for other in self.profile.series)
        factor = 1 if has_settings and not self._get_feed_name(series) else _HANDOVER_FACTOR
        for name in sorted(set(self.feed.list_names(statistic, Dimension.SOURCE)) - {self._get_feed_name(series)}):
            rate = rates.get(name)
            baseline_counts = factor * self._compute_expected(rate) * self.feed.member_count if rate else 0
            surplus += np.maximum(self.feed.get_rate(statistic, Dimension.SOURCE, name).totals - baseline_counts, 0)
        return surplus

    def _compare_rate(self, series: Series, statistic: Statistic, rate: Rate) -> Iterator[Difference]:
        feed, name = self.feed, self._get_feed_name(series)
        observed, expected = feed.get_rate(statistic, series.dimension, name), self._compute_expected(rate)
        monthly, overall = map(max, rate.dispersion, observed.compute_dispersion(feed.member_count))
        floor, transferred = self._compute_floor(expected), self._count_transferred(series, statistic)
        comparison = _RateComparison(
            feed, observed.totals, expected, floor, transferred, (monthly, overall), self.profile.member_count
        )
        is_paid, month_count = statistic == Statistic.PAID_RATE, len(expected)
        subject = _get_subject(series.dimension, name or series.name)
        description = _describe_rate(series.dimension, statistic)
        advice = _PAID_ADVICE if is_paid else _RATE_ADVICE[series.dimension]

        is_total = series.dimension == Dimension.ALL or series.name == DIAGNOSES
        tolerance = _TOTAL_TOLERANCE if is_total else _SUBSET_TOLERANCE
        if rate.is_fraction:
            tolerance = max(tolerance, _FRACTION_TOLERANCE * expected[0])
        is_material = expected.sum() >= _MIN_MATERIAL_RATE
        with_transferred = comparison.compare(0, month_count, observed.totals + comparison.transferred, expected)
        ratio = comparison.compare(0, month_count, observed.totals, expected)
        is_fault = is_material and ratio.is_below(tolerance)
        is_fault &= with_transferred.is_below(max(tolerance, _WINDOW_TOLERANCE))
        is_closed = feed.plan.window.has_enrollment and not is_paid
        window_tolerance = _WINDOW_TOLERANCE if is_closed else _OPEN_WINDOW_TOLERANCE
        if is_material and (missing := comparison.find_missing_months(window_tolerance, max_level=1)):
            start, stop, window_ratio = missing
            yield Difference(subject, description, feed.get_dates(start, stop), window_ratio, Status.FAULT, advice)
        yield Difference(subject, description, feed.lookback_dates, ratio, ratio.get_status(is_fault), advice)
        for month in range(month_count if month_count > 1 and not is_paid else 0):
            ratio = comparison.compare(month, month + 1, observed.totals, expected)
            status = ratio.get_status(drift_ratio=_MONTHLY_DRIFT_RATIO)
            yield Difference(subject, description, feed.get_dates(month, month + 1), ratio, status)

    def _compare_medians(self, series: Series, quartiles: tuple[float, float, float]) -> Iterator[Difference]:
        """Yield the difference of the median over the look-back and, unless that is a fault, each faulty month's."""
        feed, name = self.feed, self._get_feed_name(series)
        lower_quartile, median, upper_quartile = quartiles
        is_column = series.dimension in (Dimension.COLUMN, Dimension.LAB)
        factor = _UNIT_FACTOR
        if is_column:
            factor = float(np.clip((upper_quartile / lower_quartile) ** 2.5, _MIN_UNIT_FACTOR, _UNIT_FACTOR))
        subject = _get_subject(series.dimension, name)
        description = "median value" if is_column else "median amount per visit"
        for month in (ALL_MONTHS, *range(0 if series.dimension == Dimension.COLUMN else len(feed.month_starts[1:]))):
            histogram = feed.get_histogram(series.dimension, name, month)
            if not len(histogram.bins):
                continue
            is_overall = month == ALL_MONTHS
            size = feed.count_members_with_values(series.dimension, name) if is_overall else histogram.counts.sum()
            margin = differences.compute_median_margin(size)
            lower, upper = (histogram.compute_quantile(0.5 + sign * margin) / median for sign in (-1, 1))
            ratio = Ratio(histogram.compute_quantile(0.5), median, *((lower, upper) if margin < 0.5 else (0, math.inf)))
            # The median of a bimodal distribution can jump between the modes, but stays between the quartiles.
            is_outside = not lower_quartile / _MIN_UNIT_FACTOR <= ratio.observed <= upper_quartile * _MIN_UNIT_FACTOR
            is_fault = is_outside and (ratio.is_above(factor) or ratio.is_below(1 / factor))
            if is_overall or is_fault:
                dates = feed.lookback_dates if is_overall else feed.get_dates(month, month + 1)
                yield Difference(subject, description, dates, ratio, ratio.get_status(is_fault), _UNIT_ADVICE)
            if is_overall and is_fault:
                return

    def _list_new_series(self) -> Iterator[Difference]:
        """Yield a row for each source or setting that the training claims did not have."""
        known = {(series.dimension, self._get_feed_name(series)) for series in self.profile.series}
        known |= {(Dimension.SETTING, feature.setting) for feature in self.feed.plan.features.measures}
        for dimension in (Dimension.SOURCE, Dimension.SETTING):
            for name in self.feed.list_names(Statistic.RATE, dimension):
                if (dimension, name) not in known:
                    count = self.feed.get_rate(Statistic.RATE, dimension, name).totals.sum()
                    ratio = compare_rates(float(count), self.feed.member_count, 0, 0, 1)
                    subject, description = _get_subject(dimension, name), _describe_rate(dimension, Statistic.RATE)
                    yield Difference(subject, description, self.feed.lookback_dates, ratio, Status.DRIFT)

    def compare(self) -> Iterator[Difference]:
        # Once files are merged or split, a source contains other types of claim, whose amounts cannot be compared.
        source_count = sum(series.dimension == Dimension.SOURCE for series in self.profile.series)
        has_same_sources = source_count == len(self.feed.list_names(Statistic.RATE, Dimension.SOURCE))
        for series in self.profile.series:
            if series.dimension == Dimension.SOURCE and source_count == 1:
                continue
            statistic = Statistic.FRACTION if series.rate.is_fraction else Statistic.RATE
            yield from self._compare_rate(series, statistic, series.rate)
            if series.paid_rate:
                yield from self._compare_rate(series, Statistic.PAID_RATE, series.paid_rate)
            if series.quartiles and (has_same_sources or series.dimension != Dimension.SOURCE):
                yield from self._compare_medians(series, series.quartiles)
        yield from self._list_new_series()


def _match_sources(feed: FeedCounts, profile: FeedProfile) -> dict[str, str]:
    """Return the name in `feed` of each training source: the same name if the user gave it, else the most similar."""
    from scipy.optimize import linear_sum_assignment

    sources = [series for series in profile.series if series.dimension == Dimension.SOURCE]
    configured = feed.plan.sources

    def compute_distance(series: Series, name: str) -> float:
        if name == series.name and not re.fullmatch(r"source\d+", name):
            return -1e6
        count = feed.get_rate(Statistic.RATE, Dimension.SOURCE, name).totals.sum()
        distance = abs(math.log((count + 1) / (sum(series.rate.values) * feed.member_count + 1)))
        histogram = feed.get_histogram(Dimension.SOURCE, name)
        if series.quartiles and len(histogram.bins):
            distance += min(abs(math.log(histogram.compute_quantile(0.5) / series.quartiles[1])), 1.5)
        return distance + 0.1 * (name != series.name)

    distances = np.array([[compute_distance(series, name) for name in configured] for series in sources])
    pairs = zip(*linear_sum_assignment(distances.reshape(len(sources), len(configured))), strict=True)
    return {sources[row].name: configured[column] for row, column in pairs}


def _compare_months_without_profile(feed: FeedCounts) -> Iterator[Difference]:
    """Yield the nearly empty runs of months in each setting and family of codes, judged by its other months."""
    used = {feature.setting for feature in feed.plan.features.measures}
    keys = [(Dimension.SETTING, name) for name in feed.list_names(Statistic.RATE, Dimension.SETTING) if name in used]
    keys += [(Dimension.CODES, name) for name in feed.list_names(Statistic.RATE, Dimension.CODES)]
    for dimension, name in keys:
        observed = feed.get_rate(Statistic.RATE, dimension, name)
        counts = observed.totals
        # Claims that are dated by year fall in one month. A source with only its last month is rejected by its window.
        is_annual = np.count_nonzero(counts) <= math.ceil(len(counts) / 12)
        if is_annual or counts.sum() < _MIN_MATERIAL_RATE * feed.member_count:
            continue
        flat = np.full(len(counts), counts.mean() / feed.member_count)
        # The latest month may be in the run-out, so it is never a fault by itself.
        floor = np.append(0, flat[1:])
        dispersion = observed.compute_dispersion(feed.member_count)
        comparison = _RateComparison(feed, counts, flat, floor, 0 * flat, dispersion, feed.member_count)
        if missing := comparison.find_missing_months(_SUBSET_TOLERANCE, max_level=math.inf):
            start, stop, ratio = missing
            description = _describe_rate(dimension, Statistic.RATE)
            subject, dates = _get_subject(dimension, name), feed.get_dates(start, stop)
            yield Difference(subject, description, dates, ratio, Status.FAULT, _RATE_ADVICE[dimension])


def _compare_known_codes(feed: FeedCounts, known_fraction: float | None) -> Iterator[Difference]:
    systems = feed.list_names(Statistic.KNOWN_CODES, Dimension.CODES)
    if not systems:
        return
    rows = np.concatenate([feed.get_rows(Statistic.KNOWN_CODES, Dimension.CODES, system) for system in systems])
    size, expected = int(rows["members"].sum()), known_fraction or _KNOWN_FRACTION_IF_NOT_RECORDED
    ratio = compare_rates(float(rows["total"].sum()), size, expected, 1e9, 1)
    trained_systems = sorted(feed.plan.features.code_systems)
    advice = (
        f"the model knows only {ratio.observed:.0%} of these patients' codes: it learnt from "
        f"{', '.join(trained_systems)} codes, and these are {', '.join(systems)}. Check source.system"
    )
    status = ratio.get_status(ratio.is_below(_KNOWN_CODES_TOLERANCE))
    if known_fraction or status == Status.FAULT:
        yield Difference("codes known", "fraction known to the model", (None, None), ratio, status, advice)


def _compare_coverage(feed: FeedCounts) -> Iterator[Difference]:
    """Yield the fraction of the latest visits whose member's coverage had not ended, which is expected to be 1."""
    rows, as_of = feed.get_rows(Statistic.COVERAGE, Dimension.ALL, MEMBERS), feed.plan.window.as_of
    if not len(rows) or not as_of:
        return
    latest = rows[: np.searchsorted(np.cumsum(rows["members"]), _MIN_COVERAGE_SAMPLE) + 1]
    ratio = compare_rates(float(latest["total"].sum()), int(latest["members"].sum()), 1, 1e9, 1)
    covered_days_ago = rows["bin"][rows["total"] >= _FRACTION_TOLERANCE * rows["members"]]
    advice = "the coverage in `patients` ends before the claims do: bring a members file that is as recent"
    if len(covered_days_ago):
        advice += f", or use --as-of {as_of - int(covered_days_ago[0]) * as_of.resolution}"
    dates = (as_of - int(latest["bin"][-1]) * as_of.resolution, as_of)
    status = ratio.get_status(ratio.is_below(_FRACTION_TOLERANCE))
    yield Difference("all coverage", "fraction of visits covered", dates, ratio, status, advice)


def _compare_member_counts(feed: FeedCounts, profile: FeedProfile | None) -> Iterator[Difference]:
    """Yield the number of eligible members, which is a fault only if it is 0, so that nobody could be ranked."""
    if feed.member_count and not profile:
        return
    expected = profile.member_count if profile else 1
    ratio = Ratio(feed.member_count, expected, feed.member_count / expected, feed.member_count / expected)
    window = feed.plan.window
    rule = "covered throughout the look-back: check the spans in `patients`"
    advice = f"nobody is alive and {rule if window.has_enrollment else 'has a claim in the look-back: check --as-of'}"
    status = ratio.get_status(window.forecast is not None and not feed.member_count, _MONTHLY_DRIFT_RATIO)
    subject = _get_subject(Dimension.ALL, MEMBERS)
    yield Difference(subject, "number eligible", feed.lookback_dates, ratio, status, advice)


def compare_feed(
    feed: FeedCounts, profile: FeedProfile | None, known_fraction: float | None, accepted: Sequence[str] = ()
) -> list[Difference]:
    """Return the differences of `feed` from a model's `profile`, or those within `feed` if the model has none.

    `known_fraction` is the fraction of the training patients' codes in the model's vocabulary. `accepted` lists the
    subjects whose faults are intended.
    """
    rows = [*_compare_known_codes(feed, known_fraction), *_compare_coverage(feed)]
    rows += _compare_member_counts(feed, profile)
    if feed.member_count and profile:
        rows += _ProfileComparison(feed, profile, _match_sources(feed, profile)).compare()
    elif feed.member_count:
        rows += _compare_months_without_profile(feed)
    return [
        replace(row, status=Status.ACCEPTED) if row.status == Status.FAULT and row.subject in accepted else row
        for row in rows
    ]
