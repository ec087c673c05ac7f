"""Scheduling the fits of a study. A model's id contains a digest of its inputs, so a saved model is never retrained."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from claims_spark.common.hashing import compute_digest
from claims_spark.common.resources import count_cores
from claims_spark.common.thread_pool import CancellablePool
from claims_spark.common.versions import get_versions
from claims_spark.config.prediction import PredictionConfig
from claims_spark.engine.base import Engine, ProgressCallback
from claims_spark.prediction.cohort.splits import BUCKET_COUNT, TRAIN, Fold
from claims_spark.prediction.datasets.cohorts import Cohorts, TargetCohort
from claims_spark.prediction.datasets.intervals import LabelLayout
from claims_spark.prediction.datasets.shard_reader import (
    JOINER_BUCKET_OFFSET,
    ShardIndex,
    TargetDataset,
    TargetSample,
    cache_shards,
)
from claims_spark.prediction.metrics.cost_basis import CostBasis
from claims_spark.prediction.models import base, blend
from claims_spark.prediction.models.base import MAX_SAMPLE_ROWS, Estimator, FitResult, MultiTaskEstimator, TrainingData
from claims_spark.prediction.models.fitted_model import FittedModel, ModelMetadata
from claims_spark.prediction.models.serialization import METADATA_FILE, WEIGHTS_FILE, read_model, write_model
from claims_spark.prediction.monitoring.feed_profile import FeedProfile
from claims_spark.prediction.training.logit_cache import LogitCache
from claims_spark.storage.output_store import MODELS_DIRECTORY
from claims_spark.storage.path import StoragePath

_MAX_SLUG_LENGTH = 40
# Up to this many patients, the shards are cached in memory, and there is enough memory for one fit per core.
_MAX_IN_MEMORY_PATIENTS = 250_000


@dataclass(frozen=True)
class SchedulerContext:
    """What the scheduler takes from its caller.

    `version` and `rerun_key`, which is False unless retraining is forced, are hashed into every model id.
    `require_file` is called with each file of a returned model, and the two getters must cache their results.
    """

    engine: Engine
    seed: int
    version: int
    rerun_key: str | bool
    set_status: Callable[[str], None]
    report_progress: ProgressCallback
    require_file: Callable[[StoragePath], None]
    get_feed_profile: Callable[[], FeedProfile | None]
    #: Takes a target's index.
    get_cost_basis: Callable[[int], CostBasis | None]


@dataclass(frozen=True)
class _FitJob:
    """One fold of one estimator, for the target at `cohort_index`, or for all targets of a multi-task estimator."""

    estimator: Estimator
    cohort_index: int | None
    fold: int


def _to_slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "_", name).strip("._")[:_MAX_SLUG_LENGTH]


def _get_joiner_buckets(buckets: Sequence[int]) -> list[int]:
    """Return the buckets with the simulated joiners among the patients of `buckets`."""
    return [bucket + JOINER_BUCKET_OFFSET for bucket in buckets]


def _select_executors(config: PredictionConfig, engine: Engine, patient_count: int) -> base.WorkerPool | None:
    """Return None to train on the driver. `auto` distributes only a large cohort, and only over several executors."""
    is_requested = config.engine == "cluster" or (config.engine == "auto" and patient_count > MAX_SAMPLE_ROWS)
    if not is_requested or engine.no_executors_reason:
        return None
    # More ranks than executors would only add communication.
    worker_count = config.workers or engine.count_executors()
    return base.WorkerPool(engine, worker_count) if config.engine == "cluster" or worker_count > 1 else None


class TrainingScheduler:
    """The state of one training run: its shards, its pending fits and their progress."""

    def __init__(
        self, config: PredictionConfig, cohorts: Cohorts, shards: ShardIndex, context: SchedulerContext
    ) -> None:
        self._config, self._cohorts, self._context = config, cohorts, context
        self._folds = cohorts.splits.folds
        self._pool = CancellablePool()
        patient_count = shards.select_buckets(cohorts.splits.get_buckets(TRAIN)).patient_count
        self._executors = _select_executors(config, context.engine, patient_count)
        self._is_in_memory = patient_count <= _MAX_IN_MEMORY_PATIENTS and not self._executors
        buckets = [*range(BUCKET_COUNT), *_get_joiner_buckets(range(BUCKET_COUNT))]
        self._shards = cache_shards(shards, buckets) if self._is_in_memory else shards
        self._results: dict[_FitJob, list[FitResult]] = {}
        self._progress: dict[_FitJob, float] = {}

    def train_all(self, estimators: Sequence[Estimator]) -> dict[str, list[ModelMetadata]]:
        """Train and save each missing model. Return the metadata of each target's models, by target name."""
        unsaved = self._list_unsaved_models(estimators)
        jobs = self._plan_jobs(unsaved)
        tasks = [partial(self._complete_target, target, estimators) for target in self._cohorts.targets]
        if self._is_in_memory:
            self._run_jobs(jobs)
            self._prefetch_summaries(unsaved)
            results = self._pool.run_concurrently(tasks)
        else:
            results = [task() for task in tasks]
        components, targets = [*estimators, *blend.COMPONENTS], self._cohorts.targets
        for directory in {self._get_checkpoint_directory(item, target) for item in components for target in targets}:
            directory.delete()
        return {target.name: metadata for target, metadata in zip(targets, results, strict=True)}

    def _complete_target(self, target: TargetCohort, estimators: Sequence[Estimator]) -> list[ModelMetadata]:
        """Calibrate and save each missing model of `target`, after any of its fits that have not run."""
        data, cache = self._build_fold_data(target), LogitCache()
        supported = [estimator for estimator in estimators if self._is_supported(estimator, target)]
        return [self._load_or_train(estimator, target, data, cache).metadata for estimator in supported]

    def _prefetch_summaries(self, unsaved: Sequence[tuple[Estimator, TargetCohort]]) -> None:
        """Fill the caches of the context's functions, whose Spark jobs must start in this thread."""
        for _, target in unsaved:
            self._context.get_feed_profile()
            self._context.get_cost_basis(target.target_index)

    def _compute_digest(self, estimator: Estimator, target: TargetCohort) -> str:
        is_multi_task = isinstance(estimator, MultiTaskEstimator | blend.BlendEstimator)
        cache_key = [
            self._cohorts.fingerprint if is_multi_task else target.fingerprint,
            self._context.version,
            estimator.name,
            estimator.get_params(self._config),
            self._config.reader,
            self._executors.worker_count if self._executors else None,
            self._context.rerun_key,
        ]
        return compute_digest(cache_key)[:10]

    def _get_model_id(self, estimator: Estimator, target: TargetCohort) -> str:
        suffix = compute_digest([self._compute_digest(estimator, target), target.name])[:10]
        return f"{_to_slug(target.name)}-{_to_slug(estimator.name)}-{suffix}"

    def _get_model_directory(self, estimator: Estimator, target: TargetCohort) -> StoragePath:
        return self._context.engine.output / MODELS_DIRECTORY / self._get_model_id(estimator, target)

    def _get_checkpoint_directory(self, estimator: Estimator, target: TargetCohort) -> StoragePath:
        return self._context.engine.output / "checkpoints" / self._compute_digest(estimator, target)

    def _is_saved(self, estimator: Estimator, target: TargetCohort) -> bool:
        directory = self._get_model_directory(estimator, target)
        return all((directory / file).exists() for file in (METADATA_FILE, WEIGHTS_FILE))

    def _is_supported(self, estimator: Estimator, target: TargetCohort) -> bool:
        return estimator.supports_amounts or not self._config.targets[target.target_index].is_amount

    def _calibrates_on_training_rows(self, is_amount: bool) -> bool:
        """Return False if they would only repeat the validation rows. An amount's level is shrunk toward their mean."""
        return is_amount or not self._cohorts.splits.validates_every_row

    def _build_fold_data(self, target: TargetCohort, with_joiners: bool = False) -> list[TrainingData]:
        columns = target.features.find_columns_in(self._cohorts.features)
        is_amount = self._config.targets[target.target_index].is_amount
        forecast = self._config.forecast
        layout = LabelLayout(len(self._config.targets), len(forecast.horizon_days) if forecast else 1)

        def select_rows(buckets: Sequence[int]) -> TargetDataset:
            return TargetDataset(self._shards.select_buckets(buckets), target.target_index, columns)

        def build_data(fold: Fold) -> TrainingData:
            train = select_rows([*fold.train, *_get_joiner_buckets(fold.train if with_joiners else ())])
            calibrated_buckets = fold.train if self._calibrates_on_training_rows(is_amount) else ()
            joiners = select_rows(_get_joiner_buckets([*calibrated_buckets, *fold.validation]))
            return TrainingData(target.features, train, select_rows(fold.validation), is_amount, layout, joiners)

        return [build_data(fold) for fold in self._folds]

    def _list_jobs(self, estimator: Estimator, target: TargetCohort) -> list[_FitJob]:
        index = None if isinstance(estimator, MultiTaskEstimator) else self._cohorts.targets.index(target)
        return [_FitJob(estimator, index, fold) for fold in range(len(self._folds))]

    def _list_unsaved_models(self, estimators: Sequence[Estimator]) -> list[tuple[Estimator, TargetCohort]]:
        pairs = product(estimators, self._cohorts.targets)
        return [pair for pair in pairs if self._is_supported(*pair) and not self._is_saved(*pair)]

    def _plan_jobs(self, unsaved: Sequence[tuple[Estimator, TargetCohort]]) -> list[_FitJob]:
        """Validate the hyperparameters, and return the distinct jobs of the `unsaved` models, the longest first."""
        jobs: dict[_FitJob, None] = {}
        for estimator, target in unsaved:
            for component in blend.COMPONENTS if isinstance(estimator, blend.BlendEstimator) else [estimator]:
                component.validate_params(component.get_params(self._config), target.features)
                if not self._is_saved(component, target):
                    jobs |= dict.fromkeys(self._list_jobs(component, target))
        self._progress = {job: 0.0 for job in jobs if not job.estimator.is_baseline}
        return sorted(jobs, key=lambda job: job.cohort_index is not None)

    def _run_jobs(self, jobs: Sequence[_FitJob]) -> None:
        """Run the `jobs` that can share the cores concurrently, and then the others one at a time."""
        concurrent = [job for job in jobs if job.estimator.supports_concurrent_fits]
        job_counts = Counter(job.estimator for job in concurrent)
        cores_per_estimator = count_cores() // max(len(job_counts), 1)
        results = self._pool.run_concurrently(
            partial(self._run_job, job, max(1, cores_per_estimator // job_counts[job.estimator])) for job in concurrent
        )
        self._results = dict(zip(concurrent, results, strict=True))
        self._results |= {job: self._run_job(job) for job in jobs if job not in self._results}

    def _report_progress(self, job: _FitJob, fraction: float) -> None:
        """Update the progress, in which a multi-task job counts once per target. Executors report their own."""
        self._pool.raise_if_cancelled()
        if job in self._progress and not self._executors:
            self._progress[job] = fraction
            weights = {item: len(self._cohorts.targets) if item.cohort_index is None else 1 for item in self._progress}
            completed = sum(weight * self._progress[item] for item, weight in weights.items())
            self._context.report_progress(completed, sum(weights.values()))

    def _run_job(self, job: _FitJob, thread_count: int | None = None) -> list[FitResult]:
        """Return one result for each of the job's targets."""
        estimator, seed, fold_count = job.estimator, self._context.seed, len(self._folds)
        targets = self._cohorts.targets if job.cohort_index is None else [self._cohorts.targets[job.cohort_index]]
        status = estimator.name if job.cohort_index is None else f"{estimator.name} for {targets[0].name}"
        self._context.set_status(f"{status}, fold {job.fold + 1} of {fold_count}" if fold_count > 1 else status)
        run = base.TrainingRun(
            seed=(seed * BUCKET_COUNT + job.fold) % 2**31 if fold_count > 1 else seed,
            worker_pool=self._executors,
            checkpoint_directory=self._get_checkpoint_directory(estimator, targets[0]) / str(job.fold),
            report_progress=partial(self._report_progress, job),
            fold_count=fold_count,
            thread_count=thread_count,
            device=self._config.device,
        )
        data = [self._build_fold_data(target, with_joiners=not estimator.is_baseline)[job.fold] for target in targets]
        params = estimator.get_params(self._config)
        if isinstance(estimator, MultiTaskEstimator):
            results = estimator.fit_targets(self._cohorts.features, data, params, run)
        else:
            results = [estimator.fit(data[0], params, run)]
        self._report_progress(job, 1)
        return results

    def _get_result(self, job: _FitJob, target: TargetCohort) -> FitResult:
        """Run `job` unless it has run. A multi-task job's results stay cached for the other targets."""
        if job not in self._results:
            self._results[job] = self._run_job(job)
        if job.cohort_index is None:
            return self._results[job][self._cohorts.targets.index(target)]
        return self._results.pop(job)[0]

    def _fit_blend(self, target: TargetCohort, data: Sequence[TrainingData], cache: LogitCache) -> list[FitResult]:
        models = [cache.attach_to(self._load_or_train(item, target, data, cache)) for item in blend.COMPONENTS]
        validation = [fold.validation_sample for fold in data]
        logits = [np.concatenate(model.predict_fold_samples(validation)) for model in models]
        labels = np.concatenate([sample.labels for sample in validation], dtype=float)
        weights = np.concatenate([sample.weights for sample in validation], dtype=float)
        weight = blend.fit_network_weight(logits, labels, weights, data[0].is_amount)
        arrays_by_fold = zip(*(model.fold_arrays for model in models), strict=True)
        return [blend.build_blend(arrays, weight) for arrays in arrays_by_fold]

    def _calibrate_model(self, model: FittedModel, data: Sequence[TrainingData]) -> FittedModel:
        if not self._config.forecast:
            # An identification model overfits its training rows, so they cannot calibrate its intercept.
            training = []
        elif self._calibrates_on_training_rows(data[0].is_amount):
            training = [fold.train_horizon_sample for fold in data]
        else:
            training = [TargetSample.create_empty(len(fold.features.names)) for fold in data]
        joiners = [fold.joiner_horizon_sample for fold in data]
        return model.calibrate([fold.validation_horizon_sample for fold in data], training, joiners)

    def _load_or_train(
        self, estimator: Estimator, target: TargetCohort, data: Sequence[TrainingData], cache: LogitCache
    ) -> FittedModel:
        directory = self._get_model_directory(estimator, target)
        for file in (METADATA_FILE, WEIGHTS_FILE):
            self._context.require_file(directory / file)
        if self._is_saved(estimator, target):
            return read_model(directory)
        if isinstance(estimator, blend.BlendEstimator):
            results = self._fit_blend(target, data, cache)
        else:
            results = [self._get_result(job, target) for job in self._list_jobs(estimator, target)]
        summary = results[0].summary if len(results) == 1 else {"folds": [result.summary for result in results]}
        sizes = {"patients": data[0].train.patient_count, "cases": data[0].train.case_count}
        metadata = ModelMetadata(
            model_id=self._get_model_id(estimator, target),
            model=estimator.name,
            target=self._config.targets[target.target_index],
            features=target.features,
            settings=estimator.get_params(self._config),
            min_codes=self._config.effective_min_codes,
            forecast=self._config.forecast,
            population=self._config.population,
            case_rule=self._config.case_rule,
            splits=self._cohorts.splits,
            training=summary | sizes | {"seed": self._context.seed, "versions": get_versions()},
            known_code_fraction=self._cohorts.known_code_fraction,
            training_ids_name=self._cohorts.training_ids_name,
            trained_until=self._cohorts.trained_until,
            feed_profile=self._context.get_feed_profile(),
        )
        model = FittedModel.from_folds(metadata, [result.arrays for result in results])
        model = self._calibrate_model(cache.attach_to(model), data)
        if basis := self._context.get_cost_basis(target.target_index):
            predicted = cache.attach_to(model).predict_horizons(data[0].validation_sample.matrix)[:, -1]
            basis = basis.fit_variance(data[0].train_sample, predicted, model.metadata.validation.selection_score)
            model = FittedModel(replace(model.metadata, cost_basis=basis), model.arrays)
        write_model(model, directory)
        return model
