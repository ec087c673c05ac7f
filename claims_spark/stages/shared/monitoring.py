"""Counting a claims feed for drift monitoring, and writing the `monitoring` table."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from claims_spark.outputs.schemas import MONITORING
from claims_spark.pipeline.context import StageContext
from claims_spark.prediction.monitoring import counting
from claims_spark.prediction.monitoring.counting import CountingPlan
from claims_spark.prediction.monitoring.differences import Difference
from claims_spark.prediction.monitoring.feed_counts import FeedCounts
from claims_spark.records.history import ForecastHistory
from claims_spark.stages.ingest import HISTORIES


def count_feed(context: StageContext[Any], plan: CountingPlan) -> FeedCounts:
    """Return the counts of the histories under `plan`. The driver receives only sums."""
    context.set_status("counting the claims of the look-back")
    tables = context.read_blocks(HISTORIES, ForecastHistory).map(partial(counting.count_feed, plan))
    return FeedCounts(plan, tables.sum_by_key(counting.KEYS, counting.SUMS))


def write_monitoring(context: StageContext[Any], differences: Sequence[Difference], batch: Mapping[str, Any]) -> None:
    """Write `differences` to the `monitoring` table, with the constant columns `batch`. An infinite ratio is null."""
    rows = []
    for row in differences:
        values = vars(row.ratio) | {"ratio": row.ratio.value}
        rows.append(
            {**batch, "subject": row.subject, "statistic": row.statistic, "status": str(row.status)}
            | {"first_date": row.dates[0], "last_date": row.dates[1]}
            | {name: float(value) if math.isfinite(value) else None for name, value in values.items()}
        )
    context.write_small_table(MONITORING, rows)
