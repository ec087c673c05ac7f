"""The `evaluate` stage: every model on the test patients."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from claims_spark.common.thread_pool import CancellablePool
from claims_spark.config.root import ReferenceFile
from claims_spark.engine.base import Dataset
from claims_spark.outputs.schemas import (
    ABLATION,
    CALIBRATION,
    COHORTS,
    COMPARISONS,
    CURVES,
    FAMILY_IMPORTANCE,
    FEATURE_ROWS,
    GAINS,
    METRICS,
    PREDICTIONS,
)
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage, compute_file_fingerprints
from claims_spark.prediction.cohort.splits import TEST
from claims_spark.prediction.datasets.cohorts import Cohorts
from claims_spark.prediction.datasets.shard_reader import ShardIndex, TargetDataset, TargetSample
from claims_spark.prediction.evaluation import predictions, tables
from claims_spark.prediction.evaluation.importance import build_importance_rows
from claims_spark.prediction.evaluation.outcomes import MAX_PATIENTS, PredictionBlock, sample_for_driver
from claims_spark.prediction.evaluation.predictions import PredictionWriter, TargetModels
from claims_spark.prediction.evaluation.tables import Row
from claims_spark.prediction.features.ablation import Predictor
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import FeatureRows
from claims_spark.prediction.models.fitted_model import FittedModel
from claims_spark.prediction.models.neural.estimator import SupervisedAutoencoderEstimator
from claims_spark.prediction.models.registry import get_estimator
from claims_spark.prediction.models.serialization import read_model
from claims_spark.privacy.cell_suppression import round_significant
from claims_spark.stages.cohort import SHARDS, read_cohorts, read_shards
from claims_spark.stages.ingest import POPULATION
from claims_spark.stages.shared.ingest_outputs import read_descriptions
from claims_spark.stages.train import TRAIN, TrainedTarget
from claims_spark.storage.output_store import MODELS_DIRECTORY
from claims_spark.terminology.descriptions import Descriptions

_TARGET_TABLES = (METRICS, COMPARISONS, CURVES, GAINS, CALIBRATION, ABLATION, FAMILY_IMPORTANCE)
_MAX_ABLATION_PATIENTS = 100_000
_MAX_IMPORTANCE_PATIENTS = 10_000


@dataclass(frozen=True)
class EvaluateSettings:
    bootstrap: int
    seed: int
    titles: list[ReferenceFile]


@dataclass(frozen=True)
class EvaluateSummary:
    test_patients: dict[str, int]


def _read_models(context: StageContext[EvaluateSettings], index: int, trained: TrainedTarget) -> TargetModels:
    directory = context.engine.output / MODELS_DIRECTORY
    return TargetModels(index, [read_model(directory / model_id) for model_id in trained.models.values()])


def _sample_test_sets(
    target: TargetModels, features: FeatureEncoder, cohorts: Cohorts, shards: ShardIndex, max_rows: int
) -> list[TargetSample]:
    """Return a sample of each distinct test set, with the columns of `features`.

    The folds' models predict about `max_rows` in all, whether each has its own test set or all share one.
    """
    test_sets = dict.fromkeys(fold.test for fold in cohorts.splits.folds)
    columns = features.find_columns_in(cohorts.features)
    datasets = [TargetDataset(shards.select_buckets(buckets), target.target_index, columns) for buckets in test_sets]
    return [dataset.sample_rows(max_rows // len(cohorts.splits.folds)) for dataset in datasets]


def _pair_folds(model: FittedModel, samples: Sequence[TargetSample]) -> list[tuple[Predictor, TargetSample]]:
    """Return each fold's predictor with its test set, or the whole model's if there is one test set."""
    return list(zip(model.fold_predictors if len(samples) > 1 else [model.predict_logits], samples, strict=True))


def _compute_ablation(
    target: TargetModels, best: str, cohorts: Cohorts, shards: ShardIndex, descriptions: Descriptions
) -> list[Row]:
    """Ablate each category in the network and in the `best` model."""
    models = [model for model in target.models if model.metadata.model in (SupervisedAutoencoderEstimator.name, best)]
    features = models[0].metadata.features
    samples = _sample_test_sets(target, features, cohorts, shards, _MAX_ABLATION_PATIENTS)
    return [
        row | {"model": model.metadata.model}
        for model in models
        for row in tables.build_ablation_rows(_pair_folds(model, samples), features, descriptions)
    ]


def _compute_importance(target: TargetModels, best: str, cohorts: Cohorts, shards: ShardIndex, seed: int) -> list[Row]:
    """Permute each family of inputs in the `best` model, unless that is a baseline."""
    if get_estimator(best).is_baseline:
        return []
    model = next(model for model in target.models if model.metadata.model == best)
    samples = _sample_test_sets(target, model.metadata.features, cohorts, shards, _MAX_IMPORTANCE_PATIENTS)
    return build_importance_rows(model, _pair_folds(model, samples), seed)


def _write_predictions(
    context: StageContext[EvaluateSettings], targets: Sequence[TargetModels], predicted: Dataset[PredictionBlock]
) -> None:
    by_index = {models.target_index: models.target for models in targets}
    mean_costs = {}
    if any(target.is_amount for target in by_index.values()):
        sums = predicted.map(predictions.sum_predictions).sum_by_key(predictions.MEAN_KEYS, predictions.MEAN_SUMS)
        # The last digits of a sum depend on the engine's order of the blocks.
        mean_costs = {
            (row["target_index"], row["horizon_index"], row["model"]): round_significant(
                row["total"] / row["weight"], 9
            )
            for row in sums.to_pylist()
            if row["weight"] and by_index[row["target_index"]].is_amount
        }
    context.write_table(
        PREDICTIONS, predicted.map(PredictionWriter(by_index, targets[0].horizons, mean_costs).build_rows)
    )


def run_evaluate(context: StageContext[EvaluateSettings]) -> EvaluateSummary:
    settings, trained, cohorts = context.settings, context.get_summary(TRAIN).targets, read_cohorts(context)
    targets = [_read_models(context, cohort.target_index, trained[cohort.name]) for cohort in cohorts.targets]
    context.set_status("predicting")
    predict = partial(predictions.predict_test_patients, targets, cohorts.splits)
    blocks = context.read_blocks(FEATURE_ROWS, FeatureRows).map(predict)
    predicted = context.checkpoint(blocks, PredictionBlock).to_dataset(PredictionBlock)
    _write_predictions(context, targets, predicted)

    shards = read_shards(context.get_table_directory(SHARDS.name))
    test_shards = shards.select_buckets(cohorts.splits.get_buckets(TEST))
    sizes = {item.target_index: TargetDataset(test_shards, item.target_index).patient_count for item in targets}
    descriptions = read_descriptions(context, settings.titles)

    def evaluate_target(samples: Sequence[PredictionBlock], models: TargetModels) -> dict[str, list[Row]]:
        matches = [sample for sample in samples if sample.target_index == models.target_index]
        results = tables.evaluate_horizons(matches, models.models, settings.bootstrap, settings.seed)
        best = trained[models.target.name].best
        ablation = [] if models.target.is_amount else _compute_ablation(models, best, cohorts, shards, descriptions)
        importance = _compute_importance(models, best, cohorts, shards, settings.seed)
        return vars(results) | {ABLATION.name: ablation, FAMILY_IMPORTANCE.name: importance}

    # The targets that are evaluated concurrently have at most MAX_PATIENTS in total, which bounds the driver's memory.
    max_rows = MAX_PATIENTS // len(targets[0].horizons)
    sample_size = cohorts.splits.tested_share * max_rows
    completed_counts = itertools.count(1)
    results: list[dict[str, list[Row]]] = []
    for group in itertools.batched(targets, max(1, max_rows // max(sizes.values()))):
        context.set_status("intervals and ablation")
        limits = {models.target_index: sample_size / sizes[models.target_index] for models in group}
        samples = predicted.map(partial(sample_for_driver, limits)).collect()
        tasks = [partial(evaluate_target, samples, models) for models in group]
        results += CancellablePool().run_concurrently(
            tasks, after_each=lambda: context.report_progress(next(completed_counts), len(targets))
        )
    by_target = {models.target.name: result for models, result in zip(targets, results, strict=True)}
    for table in _TARGET_TABLES:
        rows = [row | {"target": name} for name, result in by_target.items() for row in result[table.name]]
        context.write_small_table(table, rows)
    return EvaluateSummary({models.target.name: sizes[models.target_index] for models in targets})


EVALUATE = Stage(
    name="evaluate",
    version=8,
    get_settings=lambda config: EvaluateSettings(config.prediction.bootstrap, config.seed, config.titles),
    run=run_evaluate,
    summary=EvaluateSummary,
    tables=(PREDICTIONS, *_TARGET_TABLES),
    reads=(COHORTS, FEATURE_ROWS, SHARDS.name, POPULATION),
    summaries=(TRAIN.name,),
    is_enabled=lambda config: bool(config.prediction.targets),
    get_external_inputs=lambda settings, engine: compute_file_fingerprints(settings.titles, engine),
)
