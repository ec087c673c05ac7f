"""The time windows of a study, validated against the completeness of the claims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from enum import IntEnum

from claims_spark.common.arrays import from_epoch_day, to_epoch_day
from claims_spark.config.forecast import ForecastConfig
from claims_spark.config.targets import CaseRule
from claims_spark.prediction.cohort.source_completeness import SourceCompleteness

NO_HISTORY = "no claim in the look-back"
SHORT_ENROLLMENT = "not enrolled on the index date"
DIED = "died before the horizon opened"
DISENROLLED = "disenrolled before the horizon opened"
_MAX_SAMPLE_DATES = 12


class EventRule(IntEnum):
    """The index of each rule in `CohortWindow.event_rules`."""

    NO_EVENT = 0
    UNUSABLE_DAY = 1
    SHORT_HISTORY = 2


@dataclass(frozen=True)
class CohortWindow:
    """The time frame of a cohort. Ages are computed on `as_of`: a forecast's index date, or None for undated claims.

    Codes after `as_of` are not inputs, unless `uses_every_claim` is set. `is_observed` is False in scoring, where the
    outcome is not known. With `has_enrollment`, coverage spans determine eligibility.

    Under `forecast.index_event` a study has one window. An event must end on one of the ascending epoch days
    `event_days`, and its history is shifted so that it ends on `as_of`, which in scoring is the scoring date. If the
    claims lack part of a day's look-back, its entry in `history_starts` is the day from which they are complete.
    """

    as_of: date | None
    forecast: ForecastConfig | None = None
    case_rule: CaseRule = CaseRule()  # noqa: RUF009
    has_enrollment: bool = False
    is_observed: bool = True
    uses_every_claim: bool = False
    event_days: tuple[int, ...] = ()
    history_starts: Mapping[int, int] = field(default_factory=dict)

    @property
    def sample_dates(self) -> list[date]:
        """A forecast's index date, or a few evenly spaced days of `event_days`."""
        if not self.event_days:
            return [self.as_of] if self.forecast and self.as_of else []
        step = len(self.event_days) // _MAX_SAMPLE_DATES + 1
        return [from_epoch_day(day) for day in self.event_days[::-step]]

    @property
    def last_training_date(self) -> date | None:
        """The latest index date of this window that is not tested on."""
        test_from = self.forecast.test_from if self.forecast else None
        days = [day for day in self.event_days if not test_from or day < to_epoch_day(test_from)]
        return from_epoch_day(days[-1]) if days else self.as_of

    @property
    def event_rules(self) -> list[str]:
        """The exclusion rules of an index event, which precede `exclusion_rules`."""
        if not self.forecast or not (event := self.forecast.index_event):
            return []
        period = f"from {from_epoch_day(self.event_days[0])} to {from_epoch_day(self.event_days[-1])}"
        when = "" if self.is_observed else f" in the {self.forecast.follow_up_days} days to {self.as_of}"
        split = " on one side of test_from" if self.forecast.test_from else ""
        rules = [
            f"no {event.description}{when} (forecast.index_event)",
            f"no index event {period} with a complete look-back and horizon{split}",
        ]
        return rules if event.setting else [*rules, "not observed throughout the look-back before the first record"]

    @property
    def is_tested(self) -> bool:
        """Whether this is one of the later index dates on which a forecast is tested."""
        return self.forecast is not None and self.as_of in self.forecast.test_dates

    @property
    def exclusion_rules(self) -> list[str]:
        """The exclusion rules that apply, in the order in which they are evaluated."""
        if not self.forecast:
            return []
        if not self.has_enrollment:
            return [NO_HISTORY, DIED]
        return [SHORT_ENROLLMENT, DIED, DISENROLLED] if self.is_observed else [SHORT_ENROLLMENT, DIED]


def choose_default_day(completeness: SourceCompleteness, forecast: ForecastConfig | None, observed: bool) -> date:
    """Return the latest day on which the claims allow a window, with an `observed` outcome or for scoring."""
    if not forecast:
        return max(date_range.last for date_range in completeness.date_ranges)
    return completeness.find_latest_index_date(forecast) if observed else completeness.find_scoring_date()


def choose_windows(
    completeness: SourceCompleteness, days: Sequence[date | None], template: CohortWindow
) -> list[CohortWindow]:
    """Return `template` at each of `days`, where None is the default day. Raise if the claims are incomplete."""
    forecast = template.forecast
    dates = [day or choose_default_day(completeness, forecast, template.is_observed) for day in days]
    if forecast:
        completeness.require_calendar_dates()
    # The last day comes first, so that the fix in an error message holds for all of them.
    for as_of in sorted(dates, reverse=True):
        if forecast and template.is_observed:
            completeness.require_horizon(forecast, as_of, study_end=forecast.get_horizon_end(max(dates)))
        elif forecast:
            completeness.require_recent_claims(forecast, as_of)
        completeness.require_history(as_of)
        if forecast:
            completeness.require_lookback(forecast, as_of)
    return [
        replace(template, as_of=as_of, uses_every_claim=day is None and forecast is None)
        for day, as_of in zip(days, dates, strict=True)
    ]
