"""The `train` stage: fit every estimator for every target, and select the model to recommend."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

from claims_spark.config.prediction import PredictionConfig
from claims_spark.config.root import Config
from claims_spark.engine.base import Engine
from claims_spark.errors import ConfigError
from claims_spark.outputs.schemas import COHORTS, FEATURE_ROWS
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage
from claims_spark.prediction.cohort.time_windows import CohortWindow
from claims_spark.prediction.datasets import training_ids
from claims_spark.prediction.datasets.cohorts import Cohorts
from claims_spark.prediction.datasets.score_cohorts import SCORE_SHARDS, add_scores
from claims_spark.prediction.datasets.training_ids import TRAINING_IDS_FILE, TrainingPatientIds
from claims_spark.prediction.models.fitted_model import ModelMetadata, ValidationScores
from claims_spark.prediction.models.registry import get_estimator, select_estimators
from claims_spark.prediction.monitoring.counting import CountingPlan
from claims_spark.prediction.monitoring.feed_counts import build_profile
from claims_spark.prediction.monitoring.feed_profile import FeedProfile
from claims_spark.prediction.training.model_selection import select_model
from claims_spark.prediction.training.scheduler import SchedulerContext, TrainingScheduler
from claims_spark.stages.cohort import SHARDS, TRAINING_IDS, read_cohorts, read_shards
from claims_spark.stages.shared.cost_basis import measure_cost_basis
from claims_spark.stages.shared.feature_rows import FEATURE_READS
from claims_spark.stages.shared.monitoring import count_feed


@dataclass(frozen=True)
class TrainSettings:
    prediction: PredictionConfig
    seed: int
    sources: list[str]
    has_enrollment: bool

    @classmethod
    def from_config(cls, config: Config) -> Self:
        prediction = config.prediction.reset_keys("bootstrap", "recommendations", "explained_fraction")
        return cls(prediction, config.seed, list(config.sources), config.has_enrollment)

    def validate_engine(self, engine: Engine) -> None:
        for name in self.prediction.models:
            get_estimator(name)
        if self.prediction.engine == "cluster" and (reason := engine.no_executors_reason):
            raise ConfigError(f"prediction.engine: cluster cannot be used, because {reason}; use auto")


@dataclass(frozen=True)
class TrainedTarget:
    """Each estimator's model id and validation scores. The `best` is `recommended` unless there is an `objection`."""

    models: dict[str, str]
    validation: dict[str, ValidationScores]
    best: str
    best_baseline: str | None
    recommended: str | None
    objection: str | None


@dataclass(frozen=True)
class TrainSummary:
    targets: dict[str, TrainedTarget]


def _summarize_target(models: Sequence[ModelMetadata]) -> TrainedTarget:
    scores = {metadata.model: metadata.validation for metadata in models}
    selection = select_model(scores)
    model_ids = {metadata.model: metadata.model_id for metadata in models}
    recommended = None if selection.rejection_reason else selection.best
    return TrainedTarget(model_ids, scores, selection.best, selection.baseline, recommended, selection.rejection_reason)


def _compute_feed_profile(context: StageContext[TrainSettings], cohorts: Cohorts) -> FeedProfile | None:
    """Return the profile of the claims at the last training index date, or after the last training event."""
    settings, forecast = context.settings, context.settings.prediction.forecast
    as_of = forecast.learning_dates[-1] if forecast and not forecast.index_event else cohorts.trained_until
    window = CohortWindow(as_of, forecast, has_enrollment=settings.has_enrollment, uses_every_claim=forecast is None)
    return build_profile(count_feed(context, CountingPlan(window, cohorts.features, settings.sources)))


def _save_training_ids(context: StageContext[TrainSettings], name: str) -> None:
    """Copy the training patients' ids next to the models, which outlive the cohort's tables."""
    directory = training_ids.get_training_ids_directory(context.engine.output, name)
    context.require_file(directory / TRAINING_IDS_FILE)
    if not (directory / TRAINING_IDS_FILE).exists():
        training_ids.write_training_ids(context.read_blocks_on_driver(TRAINING_IDS, TrainingPatientIds), directory)


def run_train(context: StageContext[TrainSettings]) -> TrainSummary:
    config, cohorts = context.settings.prediction, read_cohorts(context)
    scheduler_context = SchedulerContext(
        engine=context.engine,
        seed=context.settings.seed,
        version=context.stage.version,
        rerun_key=context.is_forced and context.result.directory,
        set_status=context.set_status,
        report_progress=context.report_progress,
        require_file=context.require_file,
        get_feed_profile=cache(partial(_compute_feed_profile, context, cohorts)),
        get_cost_basis=cache(partial(measure_cost_basis, context, config, cohorts, context.settings.seed)),
    )
    shards = read_shards(context.get_table_directory(SHARDS.name), config.reader)
    estimators = select_estimators(config, add_scores(cohorts).features)
    score_estimators = [item for item in estimators if item.get_missing_requirement(cohorts.features)]
    _save_training_ids(context, cohorts.training_ids_name)
    scheduler = TrainingScheduler(config, cohorts, shards, scheduler_context)
    models = scheduler.train_all([item for item in estimators if item not in score_estimators])
    if score_estimators:
        shards = read_shards(context.get_table_directory(SCORE_SHARDS), config.reader)
        scheduler = TrainingScheduler(config, add_scores(cohorts), shards, scheduler_context)
        for name, baselines in scheduler.train_all(score_estimators).items():
            models[name] += baselines
    return TrainSummary({name: _summarize_target(trained) for name, trained in models.items()})


TRAIN = Stage(
    name="train",
    version=7,
    get_settings=TrainSettings.from_config,
    run=run_train,
    summary=TrainSummary,
    reads=(COHORTS, FEATURE_ROWS, SHARDS.name, SCORE_SHARDS, TRAINING_IDS, *FEATURE_READS),
    is_enabled=lambda config: bool(config.prediction.targets),
    validate_engine=TrainSettings.validate_engine,
)
