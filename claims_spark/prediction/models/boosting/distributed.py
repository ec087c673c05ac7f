"""XGBoost's collective training, in barrier tasks that each read their own shards.

`xgboost.spark` would shuffle every patient as a row. It also fails on sparse rows unless each Arrow batch holds both
training and validation patients, which is not so in a large cohort.
"""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import xgboost
from threadpoolctl import threadpool_limits
from xgboost.collective import CommunicatorContext
from xgboost.tracker import RabitTracker

from claims_spark.prediction.datasets.shard_reader import TargetDataset, TargetSample, WorkerRank
from claims_spark.prediction.models.base import Hyperparameters, TrainingData
from claims_spark.prediction.models.boosting.external_memory import build_external_matrix, supports_external_memory
from claims_spark.prediction.models.boosting.training import build_matrix, train_booster

if TYPE_CHECKING:
    from claims_spark.engine.base import Engine

# With more training rows per worker, which take gigabytes, the workers use external memory.
_MAX_IN_MEMORY_ROWS = 1_000_000
# A worker with more validation rows samples them.
_MAX_VALIDATION_ROWS = 500_000


@contextlib.contextmanager
def _run_tracker(host: str | None, worker_count: int) -> Iterator[Mapping[str, str | int]]:
    """Run the workers' rendezvous server, and yield the arguments of their `CommunicatorContext`."""
    tracker = RabitTracker(worker_count, host, sortby="task")
    tracker.start()
    try:
        yield tracker.worker_args()
        tracker.wait_for()
    finally:
        # After a failure the tracker raises about its lost workers, which would mask the cause.
        with contextlib.suppress(xgboost.core.XGBoostError):
            tracker.free()


def _sample_rows(dataset: TargetDataset, limit: int, feature_count: int) -> TargetSample:
    return dataset.sample_rows(limit) if dataset.patient_count else TargetSample.create_empty(feature_count)


def fit_booster_on_workers(
    engine: "Engine", worker_count: int, data: TrainingData, parameters: Hyperparameters
) -> xgboost.Booster:
    """Train on all the training shards of `data`. Every worker ends with the same trees."""
    # `data` caches samples, so the closure must not capture it.
    splits, feature_count = (data.train, data.validation), len(data.features.names)
    # The two matrix types communicate at different times, so every worker must use the same one.
    is_external = data.train.patient_count > worker_count * _MAX_IN_MEMORY_ROWS and supports_external_memory(parameters)

    with _run_tracker(engine.driver_host, worker_count) as tracker_arguments:

        def fit_rank(rank: int, thread_count: int) -> xgboost.Booster:
            train, validation = (split.shard_for_rank(WorkerRank(rank, worker_count)) for split in splits)
            sample = _sample_rows(validation, _MAX_VALIDATION_ROWS, feature_count)
            # Reading precedes the rendezvous, so that a peer's lost connection cannot mask a read error.
            train_rows = None if is_external else _sample_rows(train, train.patient_count, feature_count)
            communicator = CommunicatorContext(**tracker_arguments, dmlc_task_id=str(rank))
            # Spark sets OMP_NUM_THREADS to the cores of one task, which caps XGBoost's `nthread`.
            with threadpool_limits(thread_count, "openmp"), TemporaryDirectory() as directory, communicator:
                # The matrix is a temporary, so that it deletes its cache files before their directory is removed.
                return train_booster(
                    build_external_matrix(train, feature_count, parameters, thread_count, Path(directory))
                    if train_rows is None
                    else build_matrix(train_rows, thread_count),
                    sample,
                    parameters,
                    thread_count,
                )

        return engine.run_workers(fit_rank, worker_count)
