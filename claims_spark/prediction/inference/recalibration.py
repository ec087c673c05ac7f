"""Refitting a saved model's calibration to the outcomes of another period or plan. Its weights do not change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from claims_spark.common.arrays import Array, from_epoch_day
from claims_spark.errors import DataError
from claims_spark.prediction.datasets.shard_writer import mask_ineligible_labels, read_horizon_labels
from claims_spark.prediction.datasets.training_ids import MarkedFeatureRows
from claims_spark.prediction.evaluation.exclusions import select_unseen_rows
from claims_spark.prediction.features.extraction import get_index_days
from claims_spark.prediction.metrics.hazards import LogitSample
from claims_spark.prediction.models.fitted_model import FittedModel

#: The keys of a recalibrated model's `training` that give the model it came from, and the day it was calibrated on.
SOURCE_MODEL_KEY = "recalibrated_from"
AS_OF_KEY = "recalibrated_as_of"
# With fewer cases, the new level has a sampling error over 20%, which is more than the bias that it would correct.
_MIN_CASES = 25


@dataclass(frozen=True)
class RecalibrationSample:
    """Rows with their logits at their own prices, their `index_days`, and the longest horizon's `predicted` so far."""

    rows: LogitSample
    index_days: Array
    predicted: Array


def sample_predictions(model: FittedModel, max_hash: float, block: MarkedFeatureRows) -> Iterator[RecalibrationSample]:
    """Yield the rows of `block` that `model` did not train on, and whose uniform hash is below `max_hash`."""
    metadata = model.metadata
    rows, folds = select_unseen_rows(metadata.splits, block)
    indices = np.flatnonzero(rows["draw"].to_numpy() < max_hash)
    rows, folds = rows.take(indices), folds[indices]
    encoded = metadata.features.encode(rows)
    labels, weights = read_horizon_labels(rows, model.horizons, 0)
    labels = mask_ineligible_labels(labels, encoded.category_counts[:, None], metadata.min_codes)
    index_days = get_index_days(rows)
    logits = model.predict_interval_logits(encoded.matrix, folds)
    predicted = model.predict_horizons(encoded.matrix, folds, index_days)[:, -1]
    yield RecalibrationSample(LogitSample(logits, labels, weights, rows["draw"].to_numpy()), index_days, predicted)


def _require_cases(model: FittedModel, labels: Array) -> None:
    target, case_count = model.metadata.target, int((labels > 0).sum())
    if case_count < _MIN_CASES or (not target.is_amount and (labels == 0).sum() < _MIN_CASES):
        raise DataError(
            f"recalibrating {target.name} needs {_MIN_CASES} cases and {_MIN_CASES} controls that the model did not "
            "train on, and these claims have fewer: use a later --as-of, or more members"
        )


def recalibrate_model(model: FittedModel, samples: Sequence[RecalibrationSample]) -> tuple[FittedModel, float]:
    """Return `model` with the calibration of `samples`, and the ratio of its mean prediction to the previous one."""
    _require_cases(model, np.concatenate([np.zeros(0), *(sample.rows.labels[:, -1] for sample in samples)]))
    rows = LogitSample.concatenate([sample.rows for sample in samples])
    result = model.recalibrate(rows.logits, rows.labels, rows.weights, rows.patients)
    predicted = result.accumulate_intervals(rows.logits)[:, -1]
    if basis := result.metadata.cost_basis:
        mean_day = np.concatenate([sample.index_days for sample in samples]).mean()
        basis = replace(basis, reference_date=from_epoch_day(round(mean_day)))
        basis = basis.fit_variance(rows.select_horizon(-1), predicted, result.metadata.validation.r2 or 0)
        result = FittedModel(replace(result.metadata, cost_basis=basis), result.arrays)
    return result, float(predicted.sum() / sum(sample.predicted.sum() for sample in samples))
