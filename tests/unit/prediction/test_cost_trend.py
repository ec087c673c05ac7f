"""The estimate of a cost trend, and the interval of a total, against simulations with a known truth."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from claims_spark.common.arrays import to_epoch_day
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families.codes import CodePresenceFamily
from claims_spark.prediction.features.families.utilization import Quantity, UtilizationFamily, UtilizationFeature
from claims_spark.prediction.metrics.cost_basis import CostBasis
from claims_spark.prediction.metrics.trend import Trend, estimate_member_trend, estimate_price_trend

REFERENCE_DATE = date(2020, 1, 1)
REFERENCE_DAY = to_epoch_day(REFERENCE_DATE)


def simulate_encounters(count, rate, seed=0, month_count=24):
    rng = np.random.default_rng(seed)
    month = rng.integers(0, month_count, count)
    cost = rng.lognormal(5, 1, count) * (1 + rate) ** (month / 12)
    return pd.DataFrame({"stratum": "office", "month": month, "cost": cost})


def sum_costs(rows):
    return pa.table(rows.assign(count=1.0, squared_cost=rows.cost**2).groupby(["stratum", "month"]).sum().reset_index())


def estimate(encounters):
    return estimate_price_trend(sum_costs(encounters))


@pytest.mark.parametrize("rate", [-0.05, 0, 0.08])
def test_trend_recovers_rate_within_its_error(rate):
    trends = [estimate(simulate_encounters(20_000, rate, seed)) for seed in range(20)]
    rates = np.array([trend.rate for trend in trends])
    assert rates.mean() == pytest.approx(rate, abs=0.012)
    assert np.mean([trend.error for trend in trends]) == pytest.approx(rates.std(), rel=0.4)


def test_trend_ignores_yearly_deductible_cycle():
    encounters = simulate_encounters(100_000, 0)
    encounters["cost"] *= 0.5 + encounters.month % 12 / 12
    assert estimate(encounters).rate == pytest.approx(0, abs=0.025)


def test_trend_ignores_new_cheap_setting():
    fills = simulate_encounters(50_000, 0, seed=1).query("month >= 15").assign(stratum="pharmacy", cost=10.0)
    assert estimate(pd.concat([simulate_encounters(100_000, 0.08), fills])).rate == pytest.approx(0.08, abs=0.025)


def test_trend_is_shrunk_when_one_claim_dominates():
    encounters = simulate_encounters(5000, 0)
    encounters.loc[encounters.month.idxmax(), "cost"] = 0.25 * encounters.cost.sum()
    assert encounters.groupby(encounters.month // 12).cost.mean().pct_change()[1] > 0.4
    assert abs(estimate(encounters).rate) < 0.06


def test_trend_is_zero_without_second_year():
    assert estimate(simulate_encounters(5000, 0.5, month_count=12)).rate == 0


@pytest.mark.parametrize(
    ("member_count", "month_count", "expected"), [(200_000, 48, 0.1), (150, 48, 0.05), (9000, 12, 0.05)]
)
def test_member_trend_departs_from_prices_only_with_evidence(member_count, month_count, expected):
    members = simulate_encounters(member_count, 0.1, month_count=month_count)
    assert estimate_member_trend(sum_costs(members), Trend(0.05)).rate == pytest.approx(expected, abs=0.012)


def test_member_trend_ignores_sicker_population():
    healthy = simulate_encounters(100_000, 0, month_count=36)
    sick = simulate_encounters(30_000, 0, 1, 36).query("month >= 12").assign(stratum="sick").eval("cost = 5 * cost")
    assert estimate_member_trend(sum_costs(pd.concat([healthy, sick])), Trend(0)).rate == pytest.approx(0, abs=0.015)


def test_deflated_inputs_equal_those_at_reference_prices():
    measures = (UtilizationFeature(Quantity.VISITS, "", 365), UtilizationFeature(Quantity.COST, "", 365))
    features = FeatureEncoder((CodePresenceFamily(), UtilizationFamily(365, measures)))
    days = REFERENCE_DAY + np.array([-1461, 0, 1461, 1461])
    visits = np.array([1, 2, 3, 0])
    costs = np.array([50.0, 900, 40_000, 0])

    def encode(values):
        return np.column_stack([measures[0].scale_values(visits), measures[1].scale_values(values)])

    inflated = sparse.csr_array(encode(costs * 1.08 ** np.array([-4, 0, 4, 4])))
    deflated = CostBasis(REFERENCE_DATE, 0.1, 0, price_trend=0.08).deflate_inputs(inflated, features, days)
    assert deflated.toarray() == pytest.approx(encode(costs))


@pytest.mark.parametrize("group_size", [30, 1000])
def test_interval_covers_group_total(group_size):
    rng = np.random.default_rng(group_size)

    def simulate_members(count):
        expected = 2000 * rng.lognormal(0, 0.8, count)
        return expected, rng.gamma(expected**0.6 / 600, 600 * expected**0.4)

    covered = []
    for _ in range(300):
        expected, costs = simulate_members(3000)
        training = TargetSample(sparse.csr_array((len(costs), 0)), costs, np.ones(len(costs)))
        basis = CostBasis(REFERENCE_DATE, 0, 0, 0).fit_variance(training, expected, expected.var() / costs.var())
        level = costs.mean() / expected.mean()
        expected, costs = simulate_members(group_size)
        variance = basis.compute_variances(level * expected[:, None], np.full(group_size, REFERENCE_DAY)).sum()
        lower, upper = basis.compute_interval(level * expected.sum(), variance, REFERENCE_DAY)
        covered.append(lower <= costs.sum() <= upper)
    assert 0.88 <= np.mean(covered) <= 0.985
