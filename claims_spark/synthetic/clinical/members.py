"""The members of the clinical plan: their coverage, their conditions and their risk on each day.

Days are counted from START_DATE. Risk depends on age, on each condition and its severity, on an unobserved frailty, on
a period of decline, and on a lapse, during which the member fills no drug.
"""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from claims_spark.common.arrays import Array, BoolArray, get_month_starts, to_epoch_day, to_epoch_months
from claims_spark.records.history import SEX_NAMES
from claims_spark.synthetic.clinical.catalog import Cause, Condition, load_catalog

START_DATE = date(2022, 1, 1)
END_DATE = date(2025, 12, 31)
DAYS = (END_DATE - START_DATE).days + 1
DAYS_PER_YEAR = 365.25
_MONTH_COUNT = 12 * (END_DATE.year - START_DATE.year + 1)
_FIRST_MONTH = to_epoch_months(np.array([to_epoch_day(START_DATE)]))
#: The first day of each month, and then the day after END_DATE.
MONTH_STARTS = get_month_starts(np.arange(_MONTH_COUNT + 1) + _FIRST_MONTH) - to_epoch_day(START_DATE)
NEVER = 10**6

# Ages on START_DATE are uniform between consecutive _AGES, which are the _AGE_QUANTILES.
_AGES = (0, 18, 65, 76, 88)
_AGE_QUANTILES = (0, 0.13, 0.66, 0.89, 1)
_REFERENCE_AGE = 50
_INCIDENT_FRACTION = 0.15
_MEDICAID_FRACTION = 0.22
_LATE_ENROLLMENT_FRACTION = 0.2
_MONTHLY_DISENROLLMENT_RATE = 0.004

# Terms of the log of the baseline risk.
_RISK_PER_DECADE = 0.02
_MEDICAID_RISK = 0.35
_FRAILTY_SIGMA = 0.5
# The conditions' summed log relative risk saturates at this value.
_MAX_CONDITION_RISK = 2.6
# The risk of a condition, relative to its mean, at severity 0 and 1.
_SEVERITY_WEIGHTS = (0.3, 1.7)

_DECLINE_HAZARD = 0.2
_DECLINE_RISK_RATIO = 4
_LAPSE_FRACTION = 0.25
_LAPSE_RISK_RATIO = 1.5
_MEAN_PERIOD_DAYS = 300
_ANNUAL_DEATH_RATE = 0.0018
_DEATH_RATE_PER_DECADE = 2
_ANNUAL_COST_TREND = 0.03


@dataclass(frozen=True)
class Periods:
    """One half-open range of days for each member. It is empty if `start` is NEVER."""

    start: Array
    end: Array

    def contains(self, patient: Array, day: Array | int) -> BoolArray:
        return np.asarray((self.start[patient] <= day) & (day < self.end[patient]))


@dataclass(frozen=True)
class Members:
    """The members of one chunk. `sex` indexes SEX_NAMES, and `frailty` is the log of the risk without conditions.

    `illnesses` and `severities` are keyed by condition. A member who has `died` did so on the last day of `coverage`.
    """

    sex: Array
    birth: Array
    has_medicaid: BoolArray
    frailty: Array
    illnesses: dict[str, Periods]
    severities: dict[str, Array]
    lapse: Periods
    decline: Periods
    coverage: Periods
    died: BoolArray

    @property
    def indices(self) -> Array:
        return np.arange(len(self.sex))

    def compute_ages(self, patient: Array, day: Array | int) -> Array:
        return np.asarray((day - self.birth[patient]) / DAYS_PER_YEAR)

    def compute_baseline_risk(self, patient: Array, day: Array | int) -> Array:
        """Return the relative risk from frailty and from the conditions whose onset is not after `day`."""
        log_risk = np.zeros(len(patient))
        for name, condition in load_catalog().conditions.items():
            if condition.risk:
                weight = np.interp(self.severities[name][patient], (0, 1), _SEVERITY_WEIGHTS)
                log_risk += condition.risk * weight * (self.illnesses[name].start[patient] <= day)
        return np.asarray(np.exp(self.frailty[patient] + _MAX_CONDITION_RISK * np.tanh(log_risk / _MAX_CONDITION_RISK)))

    def compute_risk(self, patient: Array, day: Array) -> Array:
        decline_ratio = np.where(self.decline.contains(patient, day), _DECLINE_RISK_RATIO, 1)
        lapse_ratio = np.where(self.lapse.contains(patient, day), _LAPSE_RISK_RATIO, 1)
        return np.asarray(self.compute_baseline_risk(patient, day) * decline_ratio * lapse_ratio)

    def compute_max_risk(self) -> Array:
        """Return an upper bound of each member's `compute_risk`."""
        return self.compute_baseline_risk(self.indices, NEVER - 1) * _DECLINE_RISK_RATIO * _LAPSE_RISK_RATIO

    def compute_rate(self, cause: Cause, patient: Array, day: Array | int) -> Array:
        """Return the rate of `cause` without its limit on age. The rate never falls as `day` grows."""
        decades = (self.compute_ages(patient, DAYS // 2) - _REFERENCE_AGE) / 10
        is_female = self.sex[patient] == SEX_NAMES.index("F")
        rate = cause.rate * cause.per_decade**decades * np.where(is_female, cause.female_ratio, 1)
        rate *= 2 / (1 + cause.female_ratio)
        for name, ratio in cause.risk_factors.items():
            rate *= np.where(self.illnesses[name].start[patient] <= day, ratio, 1)
        if cause.sex:
            rate *= self.sex[patient] == SEX_NAMES.index(cause.sex)
        if cause.requires:
            rate *= self.illnesses[cause.requires].start[patient] <= day
        return np.asarray(rate)

    def compute_age_range(self, cause: Cause) -> Periods:
        """Return the days on which each member has one of `cause.ages`, with a day's margin for leap years."""
        min_age, max_age = cause.ages
        start = self.birth + int(min_age * DAYS_PER_YEAR) + 2
        return Periods(start, self.birth + int((max_age + 1) * DAYS_PER_YEAR) - 1)


def sample_amounts(rng: np.random.Generator, median_prices: Array, day: Array, sigma: float) -> Array:
    """Return log-normal amounts in dollars, which rise from `median_prices` at the annual cost trend."""
    trend = (1 + _ANNUAL_COST_TREND) ** (day / DAYS_PER_YEAR)
    return np.asarray(np.round(median_prices * trend * rng.lognormal(0, sigma, len(day)), 2))


def _sample_illness(rng: np.random.Generator, members: Members, condition: Condition) -> Periods:
    member_count = len(members.sex)
    hazard = members.compute_rate(condition, members.indices, NEVER - 1)
    is_affected = rng.random(member_count) < -np.expm1(-hazard)
    is_incident = rng.random(member_count) < _INCIDENT_FRACTION
    age_range = members.compute_age_range(condition)
    onset = np.maximum(np.where(is_incident, rng.integers(0, DAYS, member_count), -DAYS), age_range.start)
    if condition.requires:
        onset = np.maximum(onset, members.illnesses[condition.requires].start)
    return Periods(np.where(is_affected, onset, NEVER), np.minimum(age_range.end, NEVER))


def _sample_periods(rng: np.random.Generator, probabilities: Array) -> Periods:
    member_count = len(probabilities)
    start = rng.integers(-2 * _MEAN_PERIOD_DAYS, DAYS, member_count)
    start = np.where(rng.random(member_count) < probabilities, start, NEVER)
    return Periods(start, start + rng.geometric(1 / _MEAN_PERIOD_DAYS, member_count))


def _sample_coverage(rng: np.random.Generator, member_count: int) -> Periods:
    enrolls_late = rng.random(member_count) < _LATE_ENROLLMENT_FRACTION
    first_month = np.where(enrolls_late, rng.integers(1, _MONTH_COUNT, member_count), 0)
    end_month = np.minimum(first_month + rng.geometric(_MONTHLY_DISENROLLMENT_RATE, member_count), _MONTH_COUNT)
    return Periods(MONTH_STARTS[first_month], MONTH_STARTS[end_month])


def _add_declines_and_deaths(rng: np.random.Generator, members: Members) -> Members:
    """Return `members` with their periods of decline. A death ends both the coverage and a decline."""
    root_risk = np.sqrt(members.compute_baseline_risk(members.indices, 0))
    decline = _sample_periods(rng, -np.expm1(-_DECLINE_HAZARD * root_risk))
    decades = (members.compute_ages(members.indices, 0) - _REFERENCE_AGE) / 10
    death_rate = _ANNUAL_DEATH_RATE * _DEATH_RATE_PER_DECADE**decades * root_risk
    death_end = members.coverage.start + rng.geometric(death_rate / DAYS_PER_YEAR)
    died = death_end <= members.coverage.end
    terminal_start = death_end - rng.geometric(1 / _MEAN_PERIOD_DAYS, len(died))
    return replace(
        members,
        decline=Periods(np.where(died, terminal_start, decline.start), np.where(died, death_end, decline.end)),
        coverage=Periods(members.coverage.start, np.minimum(members.coverage.end, death_end)),
        died=died,
    )


def sample_members(rng: np.random.Generator, member_count: int) -> Members:
    ages = np.interp(rng.random(member_count), _AGE_QUANTILES, _AGES)
    has_medicaid = rng.random(member_count) < _MEDICAID_FRACTION
    mean_frailty = _RISK_PER_DECADE * (ages - _REFERENCE_AGE) / 10 + _MEDICAID_RISK * has_medicaid
    never = np.full(member_count, NEVER)
    members = Members(
        sex=rng.integers(0, len(SEX_NAMES), member_count),
        birth=-np.ceil(ages * DAYS_PER_YEAR).astype(np.int64),
        has_medicaid=has_medicaid,
        frailty=rng.normal(mean_frailty, _FRAILTY_SIGMA),
        illnesses={},
        severities={},
        lapse=_sample_periods(rng, np.full(member_count, _LAPSE_FRACTION)),
        decline=Periods(never, never),
        coverage=_sample_coverage(rng, member_count),
        died=np.zeros(member_count, np.bool_),
    )
    for name, condition in load_catalog().conditions.items():
        illness = members.illnesses[name] = _sample_illness(rng, members, condition)
        members.severities[name] = rng.random(member_count)
        if condition.replaces:
            replaced = members.illnesses[condition.replaces]
            members.illnesses[condition.replaces] = replace(replaced, end=np.minimum(replaced.end, illness.start))
    return _add_declines_and_deaths(rng, members)
