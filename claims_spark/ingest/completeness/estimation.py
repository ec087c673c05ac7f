"""Estimation of each source's completeness: the days on which its claims record all the care that was given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from claims_spark.common import arrays
from claims_spark.common.arrays import Array, from_epoch_day, to_epoch_day, to_epoch_months
from claims_spark.ingest.completeness.date_range import compute_typical_volume, find_date_range
from claims_spark.ingest.completeness.date_resolution import find_date_intervals
from claims_spark.ingest.completeness.lags import LagTriangle
from claims_spark.ingest.completeness.volume import COMPLETE_FRACTION, DailyVolume
from claims_spark.ingest.counters import CounterName, Counters
from claims_spark.records.date_range import Completeness, DateRange, Gap, IncompleteMonth

# A source has paid dates if this fraction of its claims was received after the care ended.
_MIN_FRACTION_RECEIVED_LATER = 0.25
# A source's first or last days may lack claims by chance: if at most this many were expected, or over a long weekend.
_MAX_CHANCE_MISSING_COUNT = 10
_LONG_WEEKEND_DAYS = 4
# A source succeeds another if it starts within this many days of the other's end and has this fraction of its patients.
# The fraction is low enough for hospital stays, where most patients never return.
_MAX_SUCCESSION_DAYS = 92
_MIN_SHARED_FRACTION = 0.05
# A source begins or ends with its members' coverage if under this fraction of them is covered a month beyond it.
_MAX_FRACTION_COVERED_BEYOND = 0.1
_MONTH_DAYS = 31


@dataclass(frozen=True)
class _SourceActivity:
    """The counts that `count_activity` recorded for one source, under `key`."""

    key: str
    date_range: DateRange
    counters: Counters

    def read_histogram(self, counter_name: CounterName) -> tuple[Array, Array]:
        """Return the sorted keys of `counter_name`, and their counts."""
        pairs = np.array(sorted(self.counters.get_histogram(counter_name, self.key).items()), np.int64).reshape(-1, 2)
        return pairs[:, 0], pairs[:, 1]

    @cached_property
    def visit_count(self) -> int:
        return int(self.read_histogram(CounterName.VISITS_BY_DAY)[1].sum())

    @cached_property
    def has_coverage(self) -> bool:
        return bool(self.read_histogram(CounterName.COVERED_VISITS_BY_DAY)[1].any())

    @cached_property
    def intervals(self) -> tuple[Array, Array, Array]:
        """The dates within the date range, with the first and last day that each represents."""
        rows = self.counters.get_histogram(CounterName.ROWS_BY_DAY, self.date_range.source)
        first, last = to_epoch_day(self.date_range.first), to_epoch_day(self.date_range.last)
        days = np.array(sorted(day for day in rows if first <= day <= last))
        return days, *find_date_intervals(days, np.array([rows[day] for day in days.tolist()]))

    @property
    def first_day(self) -> int:
        return int(self.intervals[1].min())

    @property
    def last_day(self) -> int:
        return int(self.intervals[2].max())

    def count_visits(self, counter_name: CounterName, days: Array) -> Array:
        """Return the count of `counter_name` on each of the consecutive `days`, spreading coarse dates evenly."""
        dates, first, last = self.intervals
        histogram = self.counters.get_histogram(counter_name, self.key)
        density = np.array([histogram.get(day, 0) for day in dates.tolist()]) / (last + 1 - first)
        counts = np.bincount(first[first == last] - days[0], density[first == last], len(days)).astype(np.float64)
        for index in np.flatnonzero(first < last).tolist():
            counts[first[index] - days[0] : last[index] + 1 - days[0]] += density[index]
        return counts

    def count_members(self, days: Array) -> Array:
        """Return the number of the source's claimants who are covered on each of `days`."""
        change_days, changes = self.read_histogram(CounterName.COVERAGE_CHANGES)
        return np.asarray(np.append(0, np.cumsum(changes))[np.searchsorted(change_days, days, side="right")])

    def has_members_beyond(self, edge_day: int, direction: int) -> bool:
        """Return True if coverage continues past `edge_day`, before it for `direction=-1` and after it for 1."""
        inside, beyond = self.count_members(edge_day + np.array([-direction, direction]) * _MONTH_DAYS)
        return bool(beyond > _MAX_FRACTION_COVERED_BEYOND * inside)

    def has_shared_patients(self, other: "_SourceActivity") -> bool:
        """Return True if enough of this source's patients have claims in `other`."""
        shared, total = (self.counters.get(CounterName.SHARED_PATIENTS, self.key, key) for key in (other.key, self.key))
        return shared > _MIN_SHARED_FRACTION * total

    def is_replaced_by(self, later: "_SourceActivity") -> bool:
        """Return True if `later` replaces this source, as when a plan changes its claims system."""
        follows = self.first_day < later.first_day and self.last_day < later.last_day
        is_adjacent = abs(later.first_day - self.last_day) <= _MAX_SUCCESSION_DAYS
        return follows and is_adjacent and self.has_shared_patients(later)

    def estimate_lag_completeness(self, months: Array) -> tuple[Array, int | None]:
        """Return the completeness of `months` by chain ladder, and the last full month of receipts, if it has any."""
        later_count = self.counters.get(CounterName.VISITS_RECEIVED_LATER, self.key)
        if later_count <= _MIN_FRACTION_RECEIVED_LATER * self.visit_count:
            return np.ones(len(months)), None
        received_counts = self.counters.get_histogram(CounterName.VISITS_BY_RECEIVED_DAY, self.key)
        receipts = find_date_range(self.date_range.source, received_counts)
        valuation_day = max(to_epoch_day(receipts.last), to_epoch_day(self.date_range.last))
        lags = self.counters.get_histogram(CounterName.VISITS_BY_LAG, self.key)
        triangle = LagTriangle.from_histogram(lags, to_epoch_day(receipts.first), valuation_day)
        return triangle.estimate_completeness(months), triangle.last_full_month


def _find_chain(
    source: _SourceActivity, sources: Sequence[_SourceActivity], is_next: Callable[..., bool]
) -> list[_SourceActivity]:
    """Return the chain of sources that `is_next` leads to from `source`, each the closest to it in volume."""
    candidates = [other for other in sources if is_next(source, other)]
    if not candidates:
        return []
    volume = source.date_range.rows_per_day
    closest = min(candidates, key=lambda other: abs(np.log(other.date_range.rows_per_day / volume)))
    return [closest, *_find_chain(closest, sources, is_next)]


def _build_volume(chain: Sequence[_SourceActivity], days: Array) -> DailyVolume:
    """Sum the daily volumes on `days` of a `chain` of successive sources."""
    has_coverage = all(source.has_coverage for source in chain)
    counter_name = CounterName.COVERED_VISITS_BY_DAY if has_coverage else CounterName.VISITS_BY_DAY
    counts = np.sum([source.count_visits(counter_name, days) for source in chain], axis=0)
    members = np.max([source.count_members(days) for source in chain], axis=0) if has_coverage else np.ones(len(days))
    # Claims come in clusters: those of one patient in a month, and in a source with few dates those of one date.
    squares = sum(source.counters.get(CounterName.SQUARED_VISITS, source.key) for source in chain)
    dispersion = max(1, squares / max(1, sum(source.visit_count for source in chain)))
    if 2 * np.count_nonzero(counts) < np.count_nonzero(members):
        dispersion = max(dispersion, compute_typical_volume(counts))
    return DailyVolume(int(days[0]), counts, members.astype(np.float64), has_coverage, dispersion)


def _list_gaps(days: Array, in_gap: Array) -> list[Gap]:
    edges = np.flatnonzero(np.diff(in_gap, prepend=False, append=False)).reshape(-1, 2)
    return [Gap(from_epoch_day(days[start]), from_epoch_day(days[stop - 1])) for start, stop in edges]


def _list_incomplete_months(days: Array, daily_fractions: Array) -> list[IncompleteMonth]:
    months = to_epoch_months(days)
    starts = np.flatnonzero(arrays.mark_run_starts(months))
    fractions = np.add.reduceat(daily_fractions, starts) / np.diff(starts, append=len(days))
    return [
        IncompleteMonth(from_epoch_day(first_day), round(float(fraction), 2))
        for first_day, fraction in zip(arrays.get_month_starts(months[starts]), fractions, strict=True)
        if fraction < COMPLETE_FRACTION
    ]


def _divide_by_month(days: Array, is_selected: Array, counts: Array, expected: Array) -> Array:
    """Return `counts` over `expected`, pooled over the selected days of each month, and 1 on the other days."""
    month = to_epoch_months(days) - to_epoch_months(days[:1])
    observed_sums, expected_sums = (np.bincount(month, values * is_selected)[month] for values in (counts, expected))
    fractions = np.divide(observed_sums, expected_sums, out=np.ones(len(days)), where=is_selected & (expected_sums > 0))
    return np.asarray(np.minimum(fractions, 1))


def _estimate_chain(chain: Sequence[_SourceActivity]) -> tuple[Completeness, int]:
    """Return the completeness of a `chain` of successive sources, and how many days may lack claims by chance."""
    days = np.arange(chain[0].first_day, chain[-1].last_day + 1)
    months = to_epoch_months(days)
    by_month, last_full_month = chain[-1].estimate_lag_completeness(np.arange(months[0], months[-1] + 1))
    by_lag = by_month[months - months[0]]
    volume = _build_volume(chain, days)
    chance_days = _MAX_CHANCE_MISSING_COUNT * volume.dispersion / max(volume.counts.mean(), 1e-9)
    volume = replace(volume, exposure=volume.exposure * by_lag)

    # Each `*_end` is a number of days from the first. The volume is tested where the lag does not explain it.
    lag_end = int(np.flatnonzero(by_lag >= COMPLETE_FRACTION).max(initial=-1)) + 1
    mature = replace(volume, counts=volume.counts[:lag_end], exposure=volume.exposure[:lag_end])
    decline = mature.find_decline() if lag_end else None
    search_end = len(days) if last_full_month is None else int(np.searchsorted(months, last_full_month, side="right"))
    in_gap = volume.find_gaps(decline.start if decline else search_end)
    fractions = by_lag * _divide_by_month(days, in_gap, volume.counts, volume.expected)
    volume_end = len(days)
    if decline:
        in_decline = np.arange(lag_end) >= decline.start
        fractions[:lag_end] *= _divide_by_month(days[:lag_end], in_decline, mature.counts, decline.expected)
        in_gap[decline.start :] = decline.is_plateau
        volume_end = len(days) if decline.is_plateau else decline.start
    completeness = Completeness(
        first=from_epoch_day(days[0]),
        last=from_epoch_day(days[-1]),
        complete_until=from_epoch_day(days[0] + min(lag_end, volume_end) - 1),
        inputs_complete_until=from_epoch_day(days[0] + volume_end - 1),
        gaps=_list_gaps(days, in_gap),
        incomplete_months=_list_incomplete_months(days, fractions),
    )
    return completeness, int(min(chance_days, 10 * 365))


def _estimate_source(source: _SourceActivity, sources: Sequence[_SourceActivity]) -> Completeness:
    predecessors = _find_chain(source, sources, lambda one, other: other.is_replaced_by(one))
    chain = [*predecessors[::-1], source, *_find_chain(source, sources, _SourceActivity.is_replaced_by)]
    completeness, chance_days = _estimate_chain(chain)
    head, tail = chain[0], chain[-1]

    first_day = head.first_day - chance_days
    if head.has_coverage:
        has_earlier_patients = head.has_members_beyond(head.first_day, -1)
        if not has_earlier_patients:
            first_day = min(first_day, *(other.first_day for other in sources))
    else:
        has_earlier_patients = any(other.first_day < first_day and head.has_shared_patients(other) for other in sources)
    completeness = replace(completeness, first=from_epoch_day(first_day), has_earlier_patients=has_earlier_patients)

    end_day = max(other.last_day for other in sources)
    is_chance_gap = end_day - tail.last_day <= max(_LONG_WEEKEND_DAYS, chance_days)
    if not is_chance_gap and (not tail.has_coverage or tail.has_members_beyond(tail.last_day, 1)):
        return completeness
    ends = ("last", "complete_until", "inputs_complete_until")
    extended = {name: from_epoch_day(end_day) for name in ends if getattr(completeness, name) == completeness.last}
    return replace(completeness, **extended)  # type: ignore[arg-type]


def estimate_completeness(counters: Counters, date_ranges: Mapping[int, DateRange]) -> dict[int, DateRange]:
    """Return `date_ranges`, which are keyed by the source's index in the config, each with its `completeness`."""
    unshifted = {index: date_range for index, date_range in date_ranges.items() if not date_range.is_shifted}
    sources = [_SourceActivity(str(index), date_range, counters) for index, date_range in unshifted.items()]
    return dict(date_ranges) | {
        index: replace(source.date_range, completeness=_estimate_source(source, sources))
        for index, source in zip(unshifted, sources, strict=True)
    }
