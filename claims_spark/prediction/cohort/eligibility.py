"""The eligibility rules of a forecast. No rule depends on the outcome."""

from enum import IntEnum

import numpy as np

from claims_spark.common import arrays
from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray, to_epoch_day
from claims_spark.config.forecast import ForecastConfig
from claims_spark.prediction.cohort.time_windows import DIED, DISENROLLED, NO_HISTORY, SHORT_ENROLLMENT, CohortWindow
from claims_spark.records.history import OPEN_END, Coverage

ELIGIBLE = -1
_PATIENT_STRIDE_DAYS = 2**20
# A death that is known only to the month is dated up to this many days after the coverage that it ended.
_DEATH_IMPUTATION_DAYS = 31


class MemberStatus(IntEnum):
    """A patient's status on the index date. Only ELIGIBLE and NEW_MEMBER can be eligible."""

    ELIGIBLE = 0
    #: Died on or before the index date.
    DEAD = 1
    #: Had coverage before the index date, but none on it.
    FORMER_MEMBER = 2
    #: Covered on the index date, but not throughout the look-back. Not eligible under a model before format 4.
    NEW_MEMBER = 3
    #: Has no span of coverage that begins by the index date.
    NOT_ENROLLED = 4
    #: Has no claim in the look-back, in a study without spans of coverage.
    NO_HISTORY = 5


def find_coverage_end(coverage: Coverage, first_day: int, allowed_gap_days: int, patient_count: int) -> Array:
    """Return each patient's last day of continuous coverage from `first_day`, ignoring gaps of `allowed_gap_days`."""
    ends = np.maximum(coverage.end, first_day - 1).astype(np.int64)
    # Offsetting each patient's days above the previous patient's turns one running maximum into a per-patient one.
    offsets = coverage.patient.astype(np.int64) * _PATIENT_STRIDE_DAYS
    end_after = np.maximum.accumulate(ends + offsets) - offsets
    is_first_span = np.diff(coverage.patient, prepend=-1) != 0
    end_before = np.where(is_first_span, first_day - 1, np.roll(end_after, 1))
    is_break = coverage.start - end_before > allowed_gap_days + 1
    until_break = arrays.compute_group_min(coverage.patient[is_break], end_before[is_break], patient_count, OPEN_END)
    return np.minimum(until_break, arrays.compute_group_max(coverage.patient, end_after, patient_count, first_day - 1))


def count_observed_days(forecast: ForecastConfig, index_day: int, coverage: Coverage, death: DayArray) -> Array:
    """Return the days of the horizon that precede each patient's disenrollment.

    A patient whose coverage ended with their death has a known outcome, and so gets all `forecast.max_horizon_days`.
    """
    last_covered = find_coverage_end(coverage, index_day, forecast.allowed_gap_days, len(death))
    tolerance_days = max(forecast.allowed_gap_days, _DEATH_IMPUTATION_DAYS)
    is_covered_until_death = (death != NO_DAY) & (death <= last_covered + tolerance_days)
    days = np.clip(last_covered - index_day - forecast.gap_days, 0, forecast.max_horizon_days)
    return np.where(is_covered_until_death, forecast.max_horizon_days, days).astype(np.int32)


def find_followed_patients(observed_days: Array, coverage: Coverage, first_day: int, last_day: int) -> BoolArray:
    """Return a mask of the patients who are observed on any day of the horizon from `first_day` to `last_day`."""
    is_followed = np.asarray(observed_days > 0)
    is_followed[coverage.patient[(coverage.start <= last_day) & (coverage.end >= first_day)]] = True
    return is_followed


def _select_started_spans(coverage: Coverage, day: int) -> Coverage:
    has_started = coverage.start <= day
    return Coverage(coverage.patient[has_started], coverage.start[has_started], coverage.end[has_started])


def _find_continuous_members(forecast: ForecastConfig, index_day: int, coverage: Coverage, count: int) -> BoolArray:
    """Return a mask of the patients who are covered throughout the look-back, but for allowed gaps."""
    spans = _select_started_spans(coverage, index_day)
    lookback_start = index_day + 1 - forecast.lookback_days
    return np.asarray(find_coverage_end(spans, lookback_start, forecast.allowed_gap_days, count) >= index_day)


def count_enrolled_days(forecast: ForecastConfig, index_day: int, coverage: Coverage, patient_count: int) -> Array:
    """Return each patient's covered days in the look-back. A continuous member has all, in spite of allowed gaps."""
    lookback_start = index_day + 1 - forecast.lookback_days
    offsets = coverage.patient.astype(np.int64) * _PATIENT_STRIDE_DAYS
    stops = np.clip(coverage.end, lookback_start - 1, index_day) + 1 + offsets
    starts = np.clip(coverage.start, lookback_start, index_day + 1) + offsets
    # A day that two spans cover counts once.
    starts[1:] = np.maximum(starts[1:], np.maximum.accumulate(stops)[:-1])
    days = np.bincount(coverage.patient, np.maximum(stops - starts, 0), patient_count)
    is_continuous = _find_continuous_members(forecast, index_day, coverage, patient_count)
    return np.where(is_continuous, forecast.lookback_days, days).astype(np.int32)


def compute_member_status(window: CohortWindow, is_eligible: BoolArray, coverage: Coverage, death: DayArray) -> Array:
    """Return each patient's MemberStatus on the index date of `window`."""
    status = np.where(is_eligible, MemberStatus.ELIGIBLE, MemberStatus.NO_HISTORY).astype(np.int8)
    if window.forecast and window.as_of:
        index_day = to_epoch_day(window.as_of)
        if window.has_enrollment:
            spans = _select_started_spans(coverage, index_day)
            status[:] = MemberStatus.NOT_ENROLLED
            status[spans.patient] = MemberStatus.FORMER_MEMBER
            status[spans.patient[spans.end >= index_day]] = MemberStatus.NEW_MEMBER
            status[_find_continuous_members(window.forecast, index_day, coverage, len(status))] = MemberStatus.ELIGIBLE
        status[(death != NO_DAY) & (death <= index_day)] = MemberStatus.DEAD
    return status


def find_failed_rules(
    window: CohortWindow, has_history: BoolArray, coverage: Coverage, death: DayArray, admits_new_members: bool = False
) -> Array:
    """Return each patient's first failed rule, as an index in `window.exclusion_rules`, or ELIGIBLE.

    Unless `admits_new_members`, a patient must be enrolled throughout the look-back, and not only on the index date.
    """
    failed_rules = np.full(len(has_history), ELIGIBLE)
    if not window.forecast or not window.as_of:
        return failed_rules
    forecast, index_day = window.forecast, to_epoch_day(window.as_of)
    observed_days = count_observed_days(forecast, index_day, coverage, death)
    horizon_days = index_day + forecast.gap_days + 1, to_epoch_day(forecast.get_horizon_end(window.as_of))
    is_enrolled = _find_continuous_members(forecast, index_day, coverage, len(has_history))
    if admits_new_members:
        is_enrolled[coverage.patient[(coverage.start <= index_day) & (coverage.end >= index_day)]] = True
    fails_rule = {
        NO_HISTORY: ~has_history,
        SHORT_ENROLLMENT: ~is_enrolled,
        DIED: (death != NO_DAY) & (death <= index_day + (forecast.gap_days if window.is_observed else 0)),
        # A patient who is observed on any day of the horizon is eligible, and censored if no outcome is seen.
        DISENROLLED: ~find_followed_patients(observed_days, coverage, *horizon_days),
    }
    for index, rule in reversed(list(enumerate(window.exclusion_rules))):
        failed_rules[fails_rule[rule]] = index
    return failed_rules
