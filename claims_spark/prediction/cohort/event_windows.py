"""The days on which an index event can be used, given the completeness of the claims."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date, timedelta
from functools import partial

from claims_spark.common.arrays import to_epoch_day
from claims_spark.config.forecast import ForecastConfig
from claims_spark.errors import ConfigError, DataError
from claims_spark.prediction.cohort.source_completeness import SourceCompleteness
from claims_spark.prediction.cohort.time_windows import CohortWindow, choose_windows


def _passes_check(require_complete: Callable[[date], None], day: date) -> bool:
    """Return True if `require_complete`, one of the checks of a fixed index date, accepts `day`."""
    try:
        require_complete(day)
    except (ConfigError, DataError):
        return False
    return True


def _remove_days_across_split(forecast: ForecastConfig, dates: list[date]) -> list[date]:
    """Return `dates` without those before `test_from` whose horizon ends after it. Raise if a side has none."""
    if not forecast.test_from:
        return dates
    training_dates = [day for day in dates if forecast.get_horizon_end(day) <= forecast.test_from]
    test_dates = [day for day in dates if day >= forecast.test_from]
    if not training_dates or not test_dates:
        raise ConfigError(
            f"prediction.forecast.test_from is {forecast.test_from}, which leaves no index event to "
            f"{'test' if training_dates else 'train'} on: only those from {dates[0]} to {dates[-1]} have a complete "
            f"look-back and horizon, and a training event's {forecast.follow_up_days} days must end by test_from"
        )
    return training_dates + test_dates


def choose_event_window(
    completeness: SourceCompleteness, template: CohortWindow, day: date | None, first_date: date | None = None
) -> CohortWindow:
    """Return `template` for the events from `first_date` to `day` whose look-back and horizon the claims cover.

    In scoring, those are the events whose horizon is open on `day`. With enrollment spans, an incomplete look-back is
    left to `history_starts`, because a member who joined since lacks no claim. Raise if no day is complete.
    """
    forecast = template.forecast
    assert forecast
    completeness.require_calendar_dates()
    if template.is_observed:
        last_date = completeness.find_latest_index_date(forecast, day or date.max)
        first_date = first_date or min(date_range.first for date_range in completeness.date_ranges)
    else:
        last_date = day or completeness.find_scoring_date()
        first_date = last_date - timedelta(forecast.follow_up_days - 1)
    first_date = min(first_date, last_date)
    dates = [first_date + timedelta(offset) for offset in range((last_date - first_date).days + 1)]
    if template.is_observed:
        require_horizon = partial(completeness.require_horizon, forecast, study_end=date.max)
        dates = list(filter(partial(_passes_check, require_horizon), dates))
    require_lookback = partial(completeness.require_lookback, forecast)
    incomplete = {candidate for candidate in dates if not _passes_check(require_lookback, candidate)}
    if len(incomplete) == len(dates) or not template.is_observed:
        # Its error says what the claims lack.
        choose_windows(completeness, [last_date], template)
    starts = {candidate: completeness.find_history_start(forecast, candidate) for candidate in incomplete}
    starts = {candidate: start for candidate, start in starts.items() if template.has_enrollment and start <= candidate}
    dates = [candidate for candidate in dates if candidate in starts or candidate not in incomplete]
    dates = _remove_days_across_split(forecast, dates or [last_date])
    history_starts = {to_epoch_day(candidate): to_epoch_day(start) for candidate, start in starts.items()}
    return replace(template, as_of=dates[-1], event_days=tuple(map(to_epoch_day, dates)), history_starts=history_starts)
