"""Barrier execution: one function in several tasks that Spark starts together."""

import logging
import os
from collections.abc import Callable
from typing import Any

from pyspark.sql import SparkSession


def count_executors(spark: SparkSession) -> int:
    context: Any = spark.sparkContext
    # The status map includes the driver.
    return max(1, int(context._jsc.sc().getExecutorMemoryStatus().size()) - 1)


def _count_cores_per_worker(spark: SparkSession, worker_count: int) -> int:
    """Return the cores of all the task slots that are available to one worker."""
    context: Any = spark.sparkContext
    scheduler = context._jsc.sc()
    slot_count = int(scheduler.maxNumConcurrentTasks(scheduler.resourceProfileManager().defaultResourceProfile()))
    slots_per_worker = max(1, slot_count // max(worker_count, count_executors(spark)))
    return slots_per_worker * int(context.getConf().get("spark.task.cpus") or 1)


def run_workers[R](spark: SparkSession, function: Callable[[int, int], R], count: int, torchrun: bool) -> R:
    thread_count = _count_cores_per_worker(spark, count)
    if not torchrun:
        ranks = spark.sparkContext.parallelize(range(count), count).barrier()

        def run_rank(rank: int, _: object) -> list[R]:
            result = function(rank, thread_count)
            return [result] if rank == 0 else []

        return ranks.mapPartitionsWithIndex(run_rank).collect()[0]

    from pyspark.ml.torch.distributor import TorchDistributor

    use_gpu = float(spark.sparkContext.getConf().get("spark.task.resource.gpu.amount") or 0) >= 1
    # TorchDistributor's default is to run every rank on the driver.
    distributor: Any = TorchDistributor(count, local_mode=False, use_gpu=use_gpu)
    distributor.logger.setLevel(logging.WARNING)
    result: R = distributor.run(lambda: function(int(os.environ["RANK"]), thread_count))
    return result
