"""Lloyd's algorithm in MLlib."""

import numpy as np
from pyspark.sql import SparkSession

from claims_spark.common.arrays import Array

_POINTS_PER_TASK = 4_000


def run_mllib_kmeans(spark: SparkSession, iterations: int, points: Array, centroids: Array) -> Array:
    """Return the centroids after at most `iterations` of Lloyd's algorithm, starting from `centroids`."""
    # `pyspark.ml` cannot start from given centroids.
    from pyspark.mllib.clustering import KMeans, KMeansModel

    task_count = min(spark.sparkContext.defaultParallelism, 1 + len(points) // _POINTS_PER_TASK)
    rdd = spark.sparkContext.parallelize(list(points), task_count)
    model = KMeans.train(rdd, len(centroids), iterations, epsilon=0.0, initialModel=KMeansModel(list(centroids)))
    return np.array(model.clusterCenters)
