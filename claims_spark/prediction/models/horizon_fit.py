"""The calibration, thresholds and validation scores of each of a model's horizons."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.metrics import hazards
from claims_spark.prediction.metrics.calibration import Calibration, estimate_amount_level
from claims_spark.prediction.metrics.chance import is_better_than_chance
from claims_spark.prediction.metrics.classification import Ranking
from claims_spark.prediction.metrics.folds import FoldCorrections
from claims_spark.prediction.metrics.hazards import LogitSample
from claims_spark.prediction.metrics.regression import compute_r_squared

# A threshold lies just below its score, so that a rounding difference between machines moves no tied patients across.
_THRESHOLD_MARGIN = 1e-5


@dataclass(frozen=True)
class ValidationScores:
    """Classification has `roc_auc` and `average_precision`. Regression has `r2`, with outlying amounts capped."""

    roc_auc: float | None = None
    average_precision: float | None = None
    r2: float | None = None
    beats_chance: bool = False

    @property
    def selection_score(self) -> float:
        """The metric by which models are compared."""
        return (self.average_precision if self.r2 is None else self.r2) or 0.0


@dataclass(frozen=True)
class HorizonFit:
    """One horizon's `thresholds` and scores, and the corrections of its last interval. The field names are stored."""

    calibration: Calibration
    thresholds: dict[str, float]
    validation: ValidationScores
    fold_corrections: FoldCorrections


def _evaluate_horizon(
    predicted: Array, sample: TargetSample, fold_count: int, is_amount: bool
) -> tuple[dict[str, float], ValidationScores]:
    """Return the thresholds and the scores of `predicted`. A short horizon may have no case in `sample`."""
    _, labels, weights = sample
    if not len(labels) or np.ptp(labels) == 0:
        return {} if is_amount else {"real": 1.0, "balanced": 1.0}, ValidationScores()
    is_above_chance = is_better_than_chance(predicted, labels, weights, sample.patient_groups, fold_count)
    if is_amount:
        r2 = float(compute_r_squared(predicted, labels, weights))
        return {}, ValidationScores(r2=r2, beats_chance=is_above_chance and r2 > 0)
    ranking = Ranking(predicted, labels)
    thresholds = {
        name: ranking.find_best_threshold(weights, name == "balanced") * (1 - _THRESHOLD_MARGIN)
        for name in ("real", "balanced")
    }
    roc_auc, average_precision = map(float, ranking.compute_areas(weights))
    return thresholds, ValidationScores(roc_auc, average_precision, beats_chance=is_above_chance)


def _estimate_amount_totals(
    scores: Sequence[ValidationScores], validation: Sequence[LogitSample], training: Sequence[LogitSample]
) -> Array:
    """Return the total amount of each horizon that the predictions for `validation` should add up to."""
    totals = []
    for index, horizon_scores in enumerate(scores):
        samples = ([sample.select_horizon(index) for sample in split] for split in (validation, training))
        totals.append(estimate_amount_level(horizon_scores.r2 or 0, *samples))
    return np.array(totals)


def fit_horizons(
    validation: Sequence[LogitSample],
    training: Sequence[LogitSample],
    corrections: Sequence[FoldCorrections],
    is_amount: bool,
) -> list[HorizonFit]:
    """Fit each horizon to the `validation` sample of each fold. The `training` samples, if any, inform the level."""
    if is_amount:
        validation = [sample.cap_outliers() for sample in validation]
    held_out = LogitSample.concatenate(validation)
    calibrations = hazards.fit_interval_calibrations(held_out, is_amount)
    if training and not is_amount:
        # Validation rows with 50 cases would give the total an error of 14%.
        all_rows = LogitSample.concatenate([*validation, *training])
        calibrations = hazards.match_totals(calibrations, all_rows, all_rows.compute_totals(), is_amount)

    predicted = hazards.predict_cumulative(held_out.logits, calibrations, is_amount)
    results = [
        _evaluate_horizon(column[held_out.find_labeled_rows(i)], held_out.select_horizon(i), len(validation), is_amount)
        for i, column in enumerate(predicted.T)
    ]
    thresholds, scores = zip(*results, strict=True)
    if training and is_amount:
        totals = _estimate_amount_totals(scores, validation, training)
        calibrations = hazards.match_totals(calibrations, held_out, totals, is_amount)
    return [HorizonFit(*fields) for fields in zip(calibrations, thresholds, scores, corrections, strict=True)]
