"""The pass over a forecast's feature rows that writes `admission_types`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.config.prediction import PredictionConfig
from claims_spark.config.targets import Target
from claims_spark.outputs.schemas import ADMISSION_TYPES
from claims_spark.pipeline.context import StageContext, StoredBlocks
from claims_spark.prediction.cohort import admission_mix
from claims_spark.prediction.features.extraction import FeatureRows


def _count_block(targets: Sequence[Target], block: FeatureRows) -> Iterator[Array]:
    yield admission_mix.count_admission_types(targets, block.rows)


def write_admission_types(context: StageContext[Any], config: PredictionConfig, feature_rows: StoredBlocks) -> None:
    """Write the table for the longest horizon, unless no target is an admission."""
    targets = list(filter(admission_mix.is_admission_target, config.targets))
    if not targets or not config.forecast:
        return
    totals = np.sum(feature_rows.to_dataset(FeatureRows).map(partial(_count_block, targets)).collect(), axis=0)
    shares = [
        share
        for target, counts in zip(targets, totals.tolist(), strict=True)
        for share in admission_mix.compute_admission_shares(target, config.forecast.max_horizon_days, counts)
    ]
    context.write_small_table(ADMISSION_TYPES, list(map(asdict, shares)))
