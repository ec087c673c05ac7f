"""The `cost_totals` table: the forecast cost of each group of scored members, with its prediction interval."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array, BoolArray
from claims_spark.prediction.evaluation.predictions import build_cost_columns
from claims_spark.prediction.evaluation.subgroups import ALL, Dimension, list_grouping_columns
from claims_spark.prediction.features.extraction import build_target_column, get_target_values
from claims_spark.prediction.metrics.cost_basis import CostBasis
from claims_spark.prediction.models.fitted_model import FittedModel
from claims_spark.privacy.cell_suppression import round_significant
from claims_spark.records.enrollment import DAYS_PER_MONTH

#: Indices into the horizons, into the dimensions, where -1 is ALL, and into a dimension's groups.
KEYS = pa.schema(dict.fromkeys(("horizon", "dimension", "group"), pa.int64()))
SUMS = pa.schema({"patients": pa.int64(), "cost": pa.float64(), "variance": pa.float64(), "days": pa.int64()})
# The last digits of a sum depend on the engine's order of the blocks.
_DIGITS = 9


@dataclass(frozen=True)
class CostForecasts:
    """The ranked members' grouping columns, `index_day`, and `predicted` for each horizon, or no column at all."""

    forecasts: pa.Table


def select_cost_forecasts(model: FittedModel, patients: pa.RecordBatch, predicted: Array, mask: BoolArray) -> pa.Table:
    """Return the `CostForecasts` of the `patients` in `mask`, which are empty unless `model` forecasts an amount."""
    if not model.metadata.target.is_amount:
        return pa.table({})
    columns = {name: patients[name] for name in list_grouping_columns(patients)}
    columns |= {"index_day": patients["index_date"].cast(pa.int32()), "predicted": build_target_column(predicted)}
    return pa.table(columns).filter(mask)


def sample_forecasts(columns: Sequence[str], max_hash: float, block: CostForecasts) -> Iterator[pa.Table]:
    """Yield those of `columns` that a block has, for its rows whose hash is below `max_hash`."""
    if len(block.forecasts):
        rows = block.forecasts.select([name for name in columns if name in block.forecasts.column_names])
        yield rows.filter(rows["draw"].to_numpy() < max_hash)


def sum_forecasts(dimensions: Sequence[Dimension], basis: CostBasis | None, block: CostForecasts) -> Iterator[pa.Table]:
    """Yield a block's SUMS by KEYS. Without a `basis`, each variance is 0."""
    rows = block.forecasts
    if not len(rows):
        return
    predicted = get_target_values(rows.select(["predicted"]).combine_chunks().to_batches()[0], "predicted")
    days = rows["index_day"].to_numpy().astype(np.int64)
    variances = basis.compute_variances(predicted, days) if basis else np.zeros_like(predicted)
    groupings = [np.zeros(len(rows), np.int16), *(dimension.assign_groups(rows).indices for dimension in dimensions)]
    for dimension_index, indices in enumerate(groupings, -1):
        counts = np.bincount(indices)
        groups = np.flatnonzero(counts)
        for horizon_index in range(predicted.shape[1]):
            keys = [np.full(len(groups), horizon_index), np.full(len(groups), dimension_index), groups]
            values = (predicted[:, horizon_index], variances[:, horizon_index], days)
            cost, variance, day_sum = (np.bincount(indices, column)[groups] for column in values)
            sums = [counts[groups], cost, variance, day_sum.astype(np.int64)]
            yield pa.table([*keys, *sums], schema=pa.schema([*KEYS, *SUMS]))


def compute_mean_costs(model: FittedModel, sums: pa.Table) -> dict[int | None, float]:
    """Return the members' mean forecast, which is a `risk_score` of 1, by the days of each horizon."""
    totals = [row for row in sums.to_pylist() if row["dimension"] < 0]
    return {model.horizons[row["horizon"]]: round_significant(row["cost"] / row["patients"], _DIGITS) for row in totals}


def build_total_rows(model: FittedModel, dimensions: Sequence[Dimension], sums: pa.Table) -> list[dict[str, Any]]:
    """Return the rows of `cost_totals`, without the batch's key. A model without a cost basis has no interval."""
    basis, mean_costs = model.metadata.cost_basis, compute_mean_costs(model, sums)
    rows = []
    for group in sums.sort_by([(name, "ascending") for name in KEYS.names]).to_pylist():
        horizon_days, count = model.horizons[group["horizon"]], group["patients"]
        assert horizon_days
        cost, variance = (round_significant(group[name], _DIGITS) for name in ("cost", "variance"))
        member_months = count * horizon_days / DAYS_PER_MONTH
        dimension = dimensions[group["dimension"]] if group["dimension"] >= 0 else None
        row = {
            "horizon_days": horizon_days,
            "dimension": dimension.name if dimension else ALL,
            "group": dimension.groups[group["group"]] if dimension else ALL,
            "patients": count,
            "member_months": member_months,
            "expected_cost": cost,
            "cost_per_member_month": cost / member_months,
            "risk_score": cost / count / mean_costs[horizon_days],
        }
        if basis:
            row["lower"], row["upper"] = basis.compute_interval(cost, variance, group["days"] / count)
        rows.append(row)
    return rows


def append_cost_columns(mean_costs: dict[int | None, float], rows: pa.Table) -> Iterator[pa.Table]:
    """Yield the `rows` of `scores` with `cost_per_member_month` and `risk_score`, which are null without a cost."""
    horizon_days = rows["horizon_days"].cast(pa.float64()).to_numpy()
    means = np.full(len(rows), np.nan)
    for days, mean_cost in mean_costs.items():
        means[horizon_days == days] = mean_cost
    for name, column in build_cost_columns(rows["expected_cost"].to_numpy(), horizon_days, means).items():
        rows = rows.append_column(name, column)
    yield rows
