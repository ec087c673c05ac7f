"""Task progress of Spark's running jobs: polled on classic Spark, and pushed on Spark Connect."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from pyspark.sql import SparkSession

from claims_spark.engine.base import ProgressCallback

_POLL_INTERVAL_SECONDS = 1.0


@contextlib.contextmanager
def poll_progress(spark: SparkSession, callback: ProgressCallback) -> Iterator[None]:
    tracker = spark.sparkContext.statusTracker()
    stopped = threading.Event()

    def poll() -> None:
        while not stopped.wait(_POLL_INTERVAL_SECONDS):
            stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
            callback(sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages))

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


@contextlib.contextmanager
def subscribe_to_progress(spark: SparkSession, callback: ProgressCallback) -> Iterator[None]:
    def handle(stages: Any, inflight_tasks: int, operation_id: str | None, done: bool) -> None:
        total = sum(stage.num_tasks for stage in stages or ())
        callback(total if done else sum(stage.num_completed_tasks for stage in stages or ()), total)

    # Spark's own examples pass a plain function, though its types ask for a class that needs Connect's libraries.
    handler: Any = handle
    spark.registerProgressHandler(handler)
    try:
        yield
    finally:
        spark.removeProgressHandler(handler)
