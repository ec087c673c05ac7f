"""The pass of `cohort` that extracts the training rows of simulated joiners."""

from functools import partial
from typing import Any

from claims_spark.engine.base import Dataset
from claims_spark.pipeline.context import StageContext
from claims_spark.prediction.cohort.counts import CohortCounts
from claims_spark.prediction.datasets.simulated_joiners import build_joiner_rows
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import ExtractionPlan, FeatureRows
from claims_spark.prediction.features.families.coverage import CoverageFamily
from claims_spark.records.history import ForecastHistory
from claims_spark.stages.ingest import HISTORIES
from claims_spark.stages.shared.censoring import fit_censoring_model


def extract_joiner_rows(
    context: StageContext[Any], plan: ExtractionPlan, counts: CohortCounts, features: FeatureEncoder
) -> Dataset[FeatureRows] | None:
    """Return the rows that `features` asks for, or None. They have weights if the cohort with `counts` has."""
    family = features.get_family(CoverageFamily)
    if not family or not family.simulated_fraction:
        return None
    context.set_status("simulating new members")
    histories = context.read_blocks(HISTORIES, ForecastHistory)
    blocks = histories.map(partial(build_joiner_rows, plan, family.simulated_fraction))
    if (counts.followed == counts.rows).all():
        return blocks
    blocks = context.checkpoint(blocks, FeatureRows).to_dataset(FeatureRows)
    return blocks.map(fit_censoring_model(plan, blocks, family.simulated_fraction * counts.rows.sum(), features).apply)
