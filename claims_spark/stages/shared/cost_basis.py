"""Measuring the price level and the trend of a cost target's training period."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import from_epoch_day, to_epoch_day, to_epoch_months
from claims_spark.config.prediction import PredictionConfig
from claims_spark.outputs.schemas import FEATURE_ROWS
from claims_spark.pipeline.context import StageContext
from claims_spark.prediction.cohort.splits import TRAIN, Splits
from claims_spark.prediction.datasets.cohorts import Cohorts
from claims_spark.prediction.datasets.shard_writer import compute_horizon_labels
from claims_spark.prediction.features.extraction import FeatureRows, get_labels, get_target_values
from claims_spark.prediction.features.families.utilization import ANY_CARE_SETTING, Quantity, UtilizationFeature
from claims_spark.prediction.metrics import trend
from claims_spark.prediction.metrics.cost_basis import CostBasis
from claims_spark.prediction.metrics.trend import Trend, TrendPlan
from claims_spark.records.history import EventsAndVisits
from claims_spark.stages.ingest import HISTORIES

# The price trend is that of at most this many days, which end with the training period.
_TREND_DAYS = 6 * 365
_AGE_EDGES = (0, 18, 45, 65)
_VISIT_EDGES = (1, 2, 4, 8, 16, 32)
_MEMBER_SUMS = pa.schema([*trend.SUMS, ("days", pa.float64()), ("cost_below_cap", pa.float64())])


@dataclass(frozen=True)
class _MemberPlan:
    """The training rows of one cost target, in bands of age and of the feature rows' column `visits_column`."""

    splits: Splits
    target_index: int
    cap: float
    visits_column: str

    def sum_costs(self, block: FeatureRows) -> Iterator[pa.Table]:
        """Yield a block's weighted _MEMBER_SUMS by `trend.KEYS`."""
        rows = block.to_record_batch()
        weights = get_target_values(rows, "weights")[:, self.target_index]
        indices = np.flatnonzero(self.splits.is_in_split(TRAIN, rows) & (weights > 0))
        rows, weights = rows.take(indices), weights[indices]
        costs = compute_horizon_labels(rows)[:, self.target_index]
        is_below_cap = get_labels(rows)[:, self.target_index] < self.cap
        days = rows["index_date"].cast(pa.int32()).to_numpy()
        age_bands = np.searchsorted(_AGE_EDGES, rows["age"].fill_null(-1).to_numpy(), "right")
        visit_bands = np.searchsorted(_VISIT_EDGES, rows[self.visits_column].to_numpy(), "right")
        strata = pa.array(age_bands * (len(_VISIT_EDGES) + 1) + visit_bands).cast(pa.string())
        values = (1, costs, costs**2, days, costs * is_below_cap)
        schema = pa.schema([*trend.KEYS, *_MEMBER_SUMS])
        table = pa.table([strata, to_epoch_months(days), *(weights * column for column in values)], schema=schema)
        sums = table.group_by(trend.KEYS.names).aggregate([(name, "sum") for name in _MEMBER_SUMS.names])
        yield pa.table(
            [sums[name] for name in (*trend.KEYS.names, *(f"{name}_sum" for name in _MEMBER_SUMS.names))], schema=schema
        )


def measure_cost_basis(
    context: StageContext[Any], config: PredictionConfig, cohorts: Cohorts, seed: int, target_index: int
) -> CostBasis | None:
    """Return the basis of the target at `target_index`, without its variance, or None if it is not an amount."""
    target = config.targets[target_index]
    if not target.is_amount:
        return None
    assert config.forecast and cohorts.trained_until
    visits = UtilizationFeature(Quantity.VISITS, ANY_CARE_SETTING, config.forecast.lookback_days)
    members = _MemberPlan(cohorts.splits, target_index, target.cap or np.inf, visits.name)
    sums = context.read_blocks(FEATURE_ROWS, FeatureRows).map(members.sum_costs).sum_by_key(trend.KEYS, _MEMBER_SUMS)
    totals = {name: float(sums[name].to_numpy().sum()) for name in _MEMBER_SUMS.names}
    if target.trend is None:
        last_day = to_epoch_day(cohorts.trained_until)
        plan = TrendPlan(last_day + 1 - _TREND_DAYS, last_day, target.setting, cohorts.splits.get_buckets(TRAIN), seed)
        encounters = context.read_blocks(HISTORIES, EventsAndVisits).map(plan.sum_costs)
        prices = trend.estimate_price_trend(encounters.sum_by_key(trend.KEYS, trend.SUMS))
    else:
        prices = Trend(target.trend)
    # The cost of a member at the cap does not rise with prices.
    growth = Trend.from_log_rate(np.log1p(prices.rate) * totals["cost_below_cap"] / totals["cost"], prices.error)
    if target.trend is None:
        growth = trend.estimate_member_trend(sums, growth)
    return CostBasis(from_epoch_day(round(totals["days"] / totals["count"])), growth.rate, growth.error, prices.rate)
