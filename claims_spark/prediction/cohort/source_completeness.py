"""Whether every source is complete over a look-back and a horizon, and the latest dates on which they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Self

from claims_spark.config.forecast import ForecastConfig
from claims_spark.errors import ConfigError, DataError
from claims_spark.records.date_range import Completeness, DateRange, Gap

# The fractions of a window's days that may lack claims. A missing day costs labels more than inputs.
_MAX_MISSING_LOOKBACK = 0.1
_MAX_MISSING_HORIZON = 0.04
# The latest claims weigh most in a score, so its date may be at most this many days after the complete ones.
_MAX_STALE_DAYS = 14
# A source is active if it ends within this many days of the last one. Feeds are delivered on different days.
_MAX_FEED_LAG_DAYS = 45
_ONE_DAY = timedelta(1)


def _count_gap_days(gap: Gap, first: date, last: date) -> int:
    return max(0, (min(gap.last, last) - max(gap.first, first)).days + 1)


def _override_run_out(completeness: Completeness, run_out_days: int | None) -> Completeness:
    """Replace the estimated run-out by `run_out_days`, which may shorten but not lengthen that of the inputs."""
    if run_out_days is None:
        return completeness
    until = completeness.last - timedelta(run_out_days)
    inputs_until = max(until, completeness.inputs_complete_until)
    return replace(completeness, complete_until=until, inputs_complete_until=inputs_until)


@dataclass(frozen=True)
class SourceCompleteness:
    """The `date_ranges` of the dated sources, and the completeness of each of `sources` by name."""

    date_ranges: Sequence[DateRange]
    sources: dict[str, Completeness]

    @classmethod
    def from_date_ranges(cls, date_ranges: Sequence[DateRange], run_out_days: int | None = None) -> Self:
        """Combine `date_ranges`, which must not be empty. `run_out_days` overrides the estimated run-out."""
        sources = {dates.source: _override_run_out(dates.get_completeness(), run_out_days) for dates in date_ranges}
        return cls(date_ranges, sources)

    def _format_name(self, name: str) -> str:
        return f"the claims of {name}" if len(self.date_ranges) > 1 else "the claims"

    @property
    def _exclusion_advice(self) -> str:
        return ", or leave that source out" if len(self.date_ranges) > 1 else ""

    def _select_sources(self, forecast: ForecastConfig, index_date: date) -> dict[str, Completeness]:
        """Return the sources that had not ended when the look-back from `index_date` began."""
        start = index_date - timedelta(forecast.lookback_days)
        return {name: source for name, source in self.sources.items() if source.last > start} or self.sources

    def find_scoring_date(self) -> date:
        """Return the last day on which the active sources' inputs are as complete as on a past index date."""
        end = max(source.last for source in self.sources.values())
        active = [source for source in self.sources.values() if (end - source.last).days <= _MAX_FEED_LAG_DAYS]
        return min(source.inputs_complete_until for source in active)

    def find_latest_index_date(self, forecast: ForecastConfig, limit: date = date.max) -> date:
        """Return the latest index date up to `limit` whose horizon ends before the run-out of each of its sources."""
        span = timedelta(forecast.gap_days + forecast.max_horizon_days)
        index_date = min(limit, max(source.complete_until for source in self.sources.values()) - span)
        while True:
            end = min(source.complete_until for source in self._select_sources(forecast, index_date).values())
            if end - span >= index_date:
                return index_date
            index_date = end - span

    def require_calendar_dates(self) -> None:
        """Raise DataError if a source's dates are shifted for each patient."""
        for dates in self.date_ranges:
            if dates.is_shifted:
                raise DataError(
                    f"prediction.forecast needs calendar dates, but {self._format_name(dates.source)} run from "
                    f"{dates.earliest.year} to {dates.latest.year}, so their dates are shifted for each patient and "
                    "no index date is common to them: remove prediction.forecast to identify a disease instead"
                )

    def require_history(self, as_of: date) -> None:
        """Raise ConfigError if `as_of` precedes every claim."""
        first = min(date_range.earliest for date_range in self.date_ranges)
        if as_of < first:
            raise ConfigError(f"the claims begin on {first}, so nothing is known on {as_of}: choose a later day")

    def _require_no_gap(self, name: str, window: str, first: date, last: date, max_fraction: float) -> None:
        """Raise DataError if the source `name` lacks over `max_fraction` of the days from `first` to `last`."""
        source = self.sources[name]
        days_before = _count_gap_days(Gap(date.min, source.first - _ONE_DAY), first, last)
        gaps = [gap for gap in source.gaps if _count_gap_days(gap, first, last)]
        gap_days = sum(_count_gap_days(gap, first, last) for gap in gaps)
        if days_before + gap_days <= max_fraction * ((last - first).days + 1):
            return
        problem = f"the {window} runs from {first} to {last}, but {self._format_name(name)}"
        if days_before > gap_days:
            begin = next(date_range.first for date_range in self.date_ranges if date_range.source == name)
            raise DataError(
                f"{problem} begin on {max(begin, source.first)}, so earlier care would seem not to have happened: "
                f"supply earlier claims, choose a later date or a shorter prediction.forecast.lookback_days"
                f"{self._exclusion_advice}"
            )
        spans = " and ".join(f"from {gap.first} to {gap.last}" for gap in gaps)
        raise DataError(
            f"{problem} have a gap {spans}, where much of their usual volume is missing: supply the missing claims, "
            f"choose a date whose look-back and horizon avoid the gap{self._exclusion_advice}"
        )

    def require_lookback(self, forecast: ForecastConfig, index_date: date) -> None:
        """Raise DataError if a source lacks claims in the look-back from `index_date`."""
        first = index_date - timedelta(forecast.lookback_days - 1)
        for name, source in self._select_sources(forecast, index_date).items():
            if source.first <= index_date:
                self._require_no_gap(name, "look-back", first, index_date, _MAX_MISSING_LOOKBACK)

    def find_history_start(self, forecast: ForecastConfig, index_date: date) -> date:
        """Return the day after the last one that a source lacks, of those up to `index_date` or in a gap around it."""
        sources = self._select_sources(forecast, index_date).values()
        starts = [source.first for source in sources if source.first <= index_date]
        starts += [gap.last + _ONE_DAY for source in sources for gap in source.gaps if gap.first <= index_date]
        return max(starts, default=date.max)

    def require_recent_claims(self, forecast: ForecastConfig, as_of: date) -> None:
        """Raise if a source of the look-back has stopped, or is incomplete, on the scoring date `as_of`."""
        sources = self._select_sources(forecast, as_of)
        for name, source in sources.items():
            until = source.inputs_complete_until
            for gap in source.gaps:
                if gap.first <= as_of <= gap.last + timedelta(_MAX_STALE_DAYS):
                    until = min(until, gap.first - _ONE_DAY)
            if (as_of - until).days <= _MAX_STALE_DAYS:
                continue
            is_past_all = all(as_of > other.last for other in sources.values())
            state = f"end on {until}" if until == source.last else f"are incomplete after {until}"
            raise (ConfigError if is_past_all else DataError)(
                f"{self._format_name(name)} {state}, so scores as of {as_of} would lack the latest care: supply newer "
                f"claims, or use --as-of {until}"
            )

    def require_horizon(self, forecast: ForecastConfig, index_date: date, study_end: date) -> None:
        """Raise if a source lacks claims in the horizon. Sources that begin after `study_end` are no part of it."""
        sources = self._select_sources(forecast, index_date)
        first, last = index_date + timedelta(forecast.gap_days + 1), forecast.get_horizon_end(index_date)
        name = min(sources, key=lambda name: sources[name].complete_until)
        source = sources[name]
        if last > source.complete_until:
            run_out = ""
            if source.complete_until < source.last:
                run_out = f", and are complete only to {source.complete_until} (prediction.forecast.run_out_days)"
            last_dates = {other.last for other in sources.values()}
            other_fix = ", unless that source is left out" if len(last_dates) > 1 else ""
            latest = self.find_latest_index_date(forecast, limit=index_date)
            history_days = (latest - source.first).days + 1
            if 0 < history_days < (1 - _MAX_MISSING_LOOKBACK) * forecast.lookback_days:
                other_fix = f" with lookback_days of at most {history_days}{other_fix}"
            raise ConfigError(
                f"prediction.forecast: the horizon ends on {last}, but {self._format_name(name)} end on {source.last}"
                f"{run_out}; the latest possible index date is {latest}{other_fix}"
            )
        for name, source in sources.items():
            if source.first <= index_date or (source.has_earlier_patients and source.first <= study_end):
                self._require_no_gap(name, "horizon", first, last, _MAX_MISSING_HORIZON)
