"""Writing the `cost_totals` of a batch of scores."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from claims_spark.outputs.schemas import COST_TOTALS
from claims_spark.pipeline.context import StageContext, StoredBlocks
from claims_spark.prediction.evaluation.subgroups import fit_dimensions, get_grouping_columns
from claims_spark.prediction.features.attributes import resolve_subgroups
from claims_spark.prediction.inference import cost_totals
from claims_spark.prediction.inference.cost_totals import CostForecasts
from claims_spark.prediction.models.fitted_model import FittedModel
from claims_spark.stages.inference.base import BatchSettings
from claims_spark.stages.shared.ingest_outputs import read_population

# The groups are chosen from a sample of at most about this many members, or of this many values.
_MAX_SAMPLE_ROWS = 500_000
_MAX_SAMPLE_VALUES = 10_000_000


def write_cost_totals(
    context: StageContext[BatchSettings], model: FittedModel, scored: StoredBlocks, constants: Mapping[str, Any]
) -> dict[int | None, float]:
    """Write the totals by each attribute and subgroup, and return the mean cost by horizon. Other models have none."""
    population = read_population(context)
    attributes = dict.fromkeys(
        [*resolve_subgroups(context.settings.subgroups, population), *population.attribute_columns]
    )
    columns = get_grouping_columns(attributes)
    max_hash = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES / len(columns)) / max(population.patient_count, 1)
    forecasts = scored.to_dataset(CostForecasts)
    sample = partial(cost_totals.sample_forecasts, columns, max_hash)
    samples = forecasts.map(sample).collect() if model.metadata.target.is_amount else []
    if not samples:
        context.write_small_table(COST_TOTALS, [])
        return {}
    dimensions = fit_dimensions(pa.concat_tables(samples))
    sum_block = partial(cost_totals.sum_forecasts, dimensions, model.metadata.cost_basis)
    sums = forecasts.map(sum_block).sum_by_key(cost_totals.KEYS, cost_totals.SUMS)
    rows = cost_totals.build_total_rows(model, dimensions, sums)
    context.write_small_table(COST_TOTALS, [{**row, **constants} for row in rows])
    return cost_totals.compute_mean_costs(model, sums)
