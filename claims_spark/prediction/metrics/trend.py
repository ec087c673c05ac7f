"""The annual trend of cost that a model's inputs do not show, from the training period alone.

More visits or more disease raise a model's inputs and so its forecasts, and must not be counted again. The trend is
therefore that of prices: the cost of an encounter within each care setting. Where the index dates span several years,
the cost of members with the same age and prior use adjusts it. Both compare a calendar month with the same month of
other years, so that a deductible's yearly cycle does not pass for a trend.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array, group_indices_by_key, to_epoch_months
from claims_spark.prediction.cohort.splits import compute_split_buckets
from claims_spark.records.encounter_view import EncounterView
from claims_spark.records.history import EventsAndVisits

#: A stratum is a care setting, whose `count` is of encounters, or a band of members. Months count from January 1970.
KEYS = pa.schema({"stratum": pa.string(), "month": pa.int64()})
SUMS = pa.schema(dict.fromkeys(("count", "cost", "squared_cost"), pa.float64()))
# The standard deviation of the trend between plans, toward whose mean of 0 a noisy estimate is shrunk.
_PRIOR_DEVIATION = 0.08
# The standard deviation of the trend between the settings of one plan. A noisier setting has less than its weight.
_SETTING_DEVIATION = 0.03
# The standard deviation of the difference between the trend of like members' cost and that of prices.
_RESIDUAL_DEVIATION = 0.02
# Fewer encounters or members than this have no reliable variance.
_MIN_COUNT = 100
# Sums depend on the order of the blocks in their last digits, and a saved model must not.
_DECIMALS = 4


@dataclass(frozen=True)
class Trend:
    """An annual `rate`, such as 0.08, and its standard `error`."""

    rate: float
    error: float = 0.0

    @classmethod
    def from_log_rate(cls, log_rate: float, error: float) -> "Trend":
        return cls(round(float(np.expm1(log_rate)), _DECIMALS), round(float(error), _DECIMALS))


@dataclass(frozen=True)
class TrendPlan:
    """The encounters from which a trend is estimated: those of the patients in `buckets`, in `settings` if any."""

    first_day: int
    last_day: int
    settings: Sequence[str]
    buckets: Sequence[int]
    seed: int

    def sum_costs(self, history: EventsAndVisits) -> Iterator[pa.Table]:
        """Yield a block's SUMS over its paid encounters, by KEYS."""
        ids = history.events.patient_ids
        view = EncounterView.from_final_visits(history.visits, len(ids))
        view = view.select_between(self.first_day, self.last_day).select_care_settings(self.settings)
        is_training = np.isin(compute_split_buckets(ids, self.seed), self.buckets)
        rows = np.flatnonzero((view.amount > 0) & is_training[view.patient])
        cost = view.amount[rows].astype(np.float64)
        columns = {"stratum": view.encounters.setting[rows], "month": to_epoch_months(view.day[rows])}
        columns |= {"count": np.ones(len(rows)), "cost": cost, "squared_cost": cost**2}
        sums = pa.table(columns).group_by(KEYS.names).aggregate([(name, "sum") for name in SUMS.names])
        # NO_SETTING, which is -1, selects the last name.
        settings = np.array([*view.setting_names, ""], object)[sums["stratum"].to_numpy()]
        totals = [sums[f"{name}_sum"] for name in SUMS.names]
        yield pa.table([settings, sums["month"].cast(pa.int64()), *totals], schema=pa.schema([*KEYS, *SUMS]))


def _encode_strata(sums: pa.Table) -> Array:
    return np.asarray(sums["stratum"].combine_chunks().dictionary_encode().indices.to_numpy())


def _sort_sums(sums: pa.Table) -> pa.Table:
    return sums.sort_by([(name, "ascending") for name in KEYS.names])


def _fit_slope(sums: pa.Table) -> tuple[float, float]:
    """Return the annual slope of the log mean cost within strata, and its variance, by quasi-Poisson regression."""
    from scipy.optimize import brentq

    month, counts, costs, squared_costs = (sums[name].to_numpy() for name in ("month", *SUMS.names))
    _, strata = np.unique(_encode_strata(sums) * 12 + month % 12, return_inverse=True)
    if counts.sum() < _MIN_COUNT or len(month) == strata.max() + 1:
        return 0.0, np.inf
    years = (month - month.min()) / 12

    def predict_costs(slope: float) -> Array:
        relative = counts * np.exp(slope * years)
        return np.asarray(relative * (np.bincount(strata, costs) / np.bincount(strata, relative))[strata])

    def compute_score(slope: float) -> float:
        return float(years @ (costs - predict_costs(slope)))

    # No price doubles or halves each year. Such a slope comes from a change of unit or from one outlying claim.
    limit = float(np.log(2))
    if compute_score(-limit) * compute_score(limit) >= 0:
        return 0.0, np.inf
    slope = float(brentq(compute_score, -limit, limit))
    fitted = predict_costs(slope)
    relative = counts * np.exp(slope * years)
    centered = years - (np.bincount(strata, relative * years) / np.bincount(strata, relative))[strata]
    squared_residuals = np.maximum(squared_costs - (2 * costs - fitted) * fitted / counts, 0)
    return slope, float(centered**2 @ squared_residuals / (centered**2 @ fitted) ** 2)


def estimate_price_trend(sums: pa.Table) -> Trend:
    """Return the cost-weighted mean trend of the care settings in `sums`, shrunk toward 0 by its variance."""
    sums = _sort_sums(sums)
    settings = [sums.take(rows) for _, rows in group_indices_by_key(_encode_strata(sums))]
    fits = [(*_fit_slope(setting), setting["cost"].to_numpy().sum()) for setting in settings]
    usable = [fit for fit in fits if np.isfinite(fit[1])]
    if not usable:
        return Trend(0.0, _PRIOR_DEVIATION)
    slopes, variances, costs = np.transpose(usable)
    weights = costs / (variances + _SETTING_DEVIATION**2)
    weights /= weights.sum()
    credibility = _PRIOR_DEVIATION**2 / (_PRIOR_DEVIATION**2 + weights**2 @ variances)
    return Trend.from_log_rate(credibility * (weights @ slopes), _PRIOR_DEVIATION * np.sqrt(1 - credibility))


def estimate_member_trend(sums: pa.Table, prices: Trend) -> Trend:
    """Return the trend of the bands of members in `sums`, shrunk toward `prices`, which it is within a single year."""
    slope, variance = _fit_slope(_sort_sums(sums))
    if not np.isfinite(variance):
        return prices
    prior_variance = _RESIDUAL_DEVIATION**2 + prices.error**2
    credibility = prior_variance / (prior_variance + variance)
    log_rate = credibility * slope + (1 - credibility) * np.log1p(prices.rate)
    return Trend.from_log_rate(log_rate, np.sqrt(credibility * variance))
