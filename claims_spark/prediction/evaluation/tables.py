"""One target's rows of the `metrics`, `comparisons`, `curves`, `gains`, `calibration` and `ablation` tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import permutations
from typing import Any

import numpy as np

from claims_spark.errors import DataError
from claims_spark.prediction.cohort.attrition import MIN_CASES
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.evaluation.ablation import compute_auc_drops
from claims_spark.prediction.evaluation.breakdown import build_calibration_rows
from claims_spark.prediction.evaluation.outcomes import Outcomes, PredictionBlock
from claims_spark.prediction.features.ablation import Predictor
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.metrics import bootstrap, classification
from claims_spark.prediction.metrics.folds import FoldCorrections
from claims_spark.prediction.metrics.gains import compute_gains
from claims_spark.prediction.metrics.regression import RegressionMetrics
from claims_spark.prediction.models.fitted_model import FittedModel, ModelMetadata
from claims_spark.privacy.cell_suppression import MIN_SHARED_PATIENTS
from claims_spark.terminology.descriptions import Descriptions
from claims_spark.terminology.systems.registry import parse_code_token

Row = dict[str, Any]
ALL_PATIENTS = "all"
_NO_MODEL = ""
_COMPARED_METRICS = ("roc_auc", "average_precision", "brier", "r2", "mean_absolute_error")
_SUBGROUP_METRICS = (*_COMPARED_METRICS, "observed_over_expected", "predicted_over_actual")


@dataclass(frozen=True)
class EvaluationTables:
    """The rows of five tables, without the `target` column."""

    metrics: list[Row] = field(default_factory=list)
    comparisons: list[Row] = field(default_factory=list)
    curves: list[Row] = field(default_factory=list)
    gains: list[Row] = field(default_factory=list)
    calibration: list[Row] = field(default_factory=list)


def _build_metric_row(
    model: str, metric: str, subgroup: str, outcomes: Outcomes, estimate: Mapping[str, float | None]
) -> Row:
    size = {"subgroup": subgroup, "patients": len(outcomes.labels), "cases": outcomes.cases}
    return {"model": model, "metric": metric, **size, **estimate}


def _build_calculator(metadata: ModelMetadata, outcomes: Outcomes) -> bootstrap.MetricCalculator:
    predicted = outcomes.predicted[metadata.model]
    if metadata.target.is_amount:
        return RegressionMetrics(predicted, outcomes.labels, outcomes.weights)
    return classification.ClassificationMetrics(predicted, outcomes.labels, metadata.thresholds)


def _get_bounds(metric: str) -> tuple[float, float]:
    """Return the lowest and the highest value that `metric` can take."""
    if metric in ("r2", "calibration_slope"):
        return -np.inf, 1 if metric == "r2" else np.inf
    return 0, np.inf if "_over_" in metric or metric == "mean_absolute_error" else 1


def _compute_samples(
    outcomes: Outcomes, models: Sequence[ModelMetadata], resample_count: int, seed: int
) -> bootstrap.BootstrapSamples:
    """Return the bootstrap samples of each model, widened for cross-validation and for few degrees of freedom."""
    calculators = {metadata.model: _build_calculator(metadata, outcomes) for metadata in models}
    calculators[_NO_MODEL] = bootstrap.MeanOutcome(outcomes.labels)
    samples = bootstrap.run_bootstrap(calculators, outcomes.patients, resample_count, seed, outcomes.weights)
    mean_outcomes = samples.pop(_NO_MODEL)["mean"]
    student_factor = bootstrap.compute_student_factor(outcomes.labels, outcomes.weights, outcomes.patients)
    for metadata in models:
        model_samples = samples[metadata.model]
        excess_variance = metadata.fold_corrections.excess_variance
        for metric, values in model_samples.items():
            if np.isfinite(values[0]):
                deviations = bootstrap.add_excess_variance(values, mean_outcomes, excess_variance) - values[0]
                model_samples[metric] = np.clip(values[0] + student_factor * deviations, *_get_bounds(metric))
        with np.errstate(divide="ignore"):
            model_samples |= classification.compute_needed_to_screen(model_samples)
    return samples


def _build_subgroup_rows(
    name: str, members: Outcomes, models: Sequence[ModelMetadata], resample_count: int, seed: int
) -> list[Row]:
    """Return a subgroup's metrics, named like `roc_auc[female]`, or none if it has too few cases or controls."""
    if not members.has_enough_cases(models[0].target):
        return []
    return [
        _build_metric_row(model, f"{metric}[{name}]", name, members, bootstrap.compute_interval(samples[metric]))
        for model, samples in _compute_samples(members, models, resample_count, seed).items()
        for metric in _SUBGROUP_METRICS
        if metric in samples
    ]


def _build_comparison_rows(samples: bootstrap.BootstrapSamples) -> list[Row]:
    return [
        {"model": name, "baseline": baseline, "metric": metric}
        | bootstrap.compute_interval(samples[name][metric] - samples[baseline][metric])
        for name, baseline in permutations(samples, 2)
        for metric in _COMPARED_METRICS
        if metric in samples[name]
    ]


def _compute_curves(metadata: ModelMetadata, outcomes: Outcomes) -> Iterator[tuple[str, float, float]]:
    predicted = outcomes.predicted[metadata.model]
    if not metadata.target.is_amount:
        return classification.compute_curves(predicted, outcomes.labels, outcomes.weights, MIN_SHARED_PATIENTS)
    regression = RegressionMetrics(predicted, outcomes.labels, outcomes.weights)
    deciles = regression.compute_calibration_curve(MIN_SHARED_PATIENTS)
    return (("cost_by_decile", expected, actual) for expected, actual in deciles)


def evaluate_models(
    outcomes: Outcomes, models: Sequence[ModelMetadata], resample_count: int, seed: int, with_subgroups: bool = True
) -> EvaluationTables:
    """Return the tables of one horizon for `models`, with intervals from `resample_count` resamples."""
    calibration_rows = build_calibration_rows(outcomes, models)
    if not outcomes.has_enough_cases(models[0].target):
        return EvaluationTables(calibration=calibration_rows)
    samples = _compute_samples(outcomes, models, resample_count, seed)
    metric_rows = [
        _build_metric_row(model, metric, ALL_PATIENTS, outcomes, bootstrap.compute_interval(values))
        for model in samples
        for metric, values in samples[model].items()
    ]
    curve_rows, gain_rows = [], []
    for metadata in models:
        model, labels, weights = metadata.model, outcomes.labels, outcomes.weights
        predicted, excess = outcomes.predicted[model], metadata.fold_corrections.excess_variance
        if not metadata.target.is_amount:
            slope = classification.compute_calibration_slope(predicted, labels, weights, outcomes.patients, excess)
            metric_rows.append(_build_metric_row(model, "calibration_slope", ALL_PATIENTS, outcomes, slope))
        points = _compute_curves(metadata, outcomes)
        curve_rows += [{"model": model, "curve": curve, "x": x, "y": y} for curve, x, y in points]
        gain_rows += [{"model": model, **asdict(gain)} for gain in compute_gains(predicted, labels, weights)]
    for name, members in outcomes.iter_subgroups() if with_subgroups else ():
        metric_rows += _build_subgroup_rows(name, members, models, resample_count, seed)
    return EvaluationTables(metric_rows, _build_comparison_rows(samples), curve_rows, gain_rows, calibration_rows)


def evaluate_horizons(
    blocks: Sequence[PredictionBlock],
    models: Sequence[FittedModel],
    resample_count: int,
    seed: int,
    is_external: bool = False,
    among: str = "here",
) -> EvaluationTables:
    """Return the tables of every horizon, with `horizon_days`, from the sampled `blocks` of one target.

    Only the longest horizon has metrics by subgroup, which take most of the time. A shorter one with too few cases
    has only `calibration`. `is_external` says that no fold trained on these rows, so that they have no excess
    variance. `among` describes the rows in the DataError for too few cases at the longest horizon.
    """
    tables = EvaluationTables()
    target = models[0].metadata.target
    for index, days in enumerate(models[0].horizons):
        is_longest = days == models[0].horizon_days
        matches = [block for block in blocks if block.horizon_index == index and len(block.patients)]
        outcomes = Outcomes.from_blocks(matches) if matches else None
        if not outcomes or (is_longest and not outcomes.has_enough_cases(target)):
            raise DataError(
                f"the target {target.name} has fewer than {MIN_CASES} cases or controls {among}, too few to evaluate"
            )
        metadata = [model.select_horizon(days).metadata for model in models]
        if is_external:
            metadata = [replace(item, fold_corrections=FoldCorrections()) for item in metadata]
        for name, rows in vars(evaluate_models(outcomes, metadata, resample_count, seed, is_longest)).items():
            getattr(tables, name).extend(row | {"horizon_days": days} for row in rows)
    return tables


def build_ablation_rows(
    tests: Sequence[tuple[Predictor, TargetSample]], features: FeatureEncoder, descriptions: Descriptions
) -> list[Row]:
    """Return the categories in descending order of ROC-AUC drop, averaged over the folds in `tests`."""
    count = len(features.categories)
    usable = [(predict, test) for predict, test in tests if 0 < test.labels.sum() < len(test.labels)]
    by_fold = [compute_auc_drops(predict, test.matrix, test.labels, features, test.weights) for predict, test in usable]
    drops = np.mean(by_fold, axis=0)
    patients = sum(np.bincount(test.matrix.indices, minlength=count)[:count] for _, test in usable)
    rows = []
    for rank, column in enumerate(np.argsort(-drops, kind="stable"), 1):
        system, code = parse_code_token(features.categories[column])
        row = {"system": system, "code": code, "description": descriptions.get_description(system, code)}
        rows.append({**row, "patients": np.take(patients, column), "roc_auc_drop": drops[column], "rank": rank})
    return rows
