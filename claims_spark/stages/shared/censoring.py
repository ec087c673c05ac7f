"""The passes over an observed forecast's feature rows that add censoring weights, in `cohort` and `validate`."""

from functools import partial, reduce
from operator import add
from typing import Any

from claims_spark.engine.base import Dataset
from claims_spark.errors import DataError
from claims_spark.pipeline.context import StageContext, StoredBlocks
from claims_spark.prediction.cohort.attrition import CENSORED_BY_COVERAGE
from claims_spark.prediction.cohort.counts import CohortCounts
from claims_spark.prediction.datasets.censoring import MAX_SAMPLE_ROWS, CensoringModel, merge_samples, sample_follow_up
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import CohortCountsOnly, ExtractionPlan, FeatureRows


def read_cohort_counts(feature_rows: StoredBlocks) -> CohortCounts:
    return reduce(add, (block.counts for block in feature_rows.read_on_driver(CohortCountsOnly)))


def require_followed_patients(plan: ExtractionPlan, counts: CohortCounts) -> None:
    """Raise DataError if at any index date no eligible patient is observed to the end of the horizon."""
    for window, followed_count in zip(plan.windows, counts.followed.tolist(), strict=True):
        if window.forecast and not followed_count:
            groups = [*plan.exclusion_rules, *([CENSORED_BY_COVERAGE] if window.has_enrollment else [])]
            raise DataError(
                f"prediction.forecast: nobody is eligible on {window.as_of}, since every patient is in one of these "
                f"groups: {'; '.join(groups)}. Choose another index date, or a shorter look-back or horizon"
            )


def fit_censoring_model(
    plan: ExtractionPlan, blocks: Dataset[FeatureRows], row_count: float, features: FeatureEncoder
) -> CensoringModel:
    """Fit to a sample of `blocks`, which have about `row_count` rows."""
    samples = blocks.map(partial(sample_follow_up, features, MAX_SAMPLE_ROWS / row_count))
    # Merging in a task keeps the bytes that reach the driver independent of the number of blocks.
    (sample,) = samples.partition_by(lambda block_sample: [(0, block_sample)], 1).map(merge_samples).collect()
    return CensoringModel.fit(plan, features, sample)


def add_censoring_weights(
    context: StageContext[Any], plan: ExtractionPlan, feature_rows: StoredBlocks, features: FeatureEncoder
) -> Dataset[FeatureRows]:
    """Return `feature_rows` with censoring weights conditional on `features`, or unchanged without censoring."""
    blocks, counts, window = feature_rows.to_dataset(FeatureRows), read_cohort_counts(feature_rows), plan.windows[0]
    require_followed_patients(plan, counts)
    if not window.forecast or (window.has_enrollment and (counts.followed == counts.rows).all()):
        return blocks
    context.set_status("estimating censoring")
    model = fit_censoring_model(plan, blocks, counts.rows.sum(), features)
    return blocks if model.has_no_censoring else blocks.map(model.apply)
