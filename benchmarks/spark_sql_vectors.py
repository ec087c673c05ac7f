"""A peer: from a CSV file of claims to vectors with Spark SQL, positive PMI and MLlib's ALS."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

_COLUMNS = "claim_id STRING, patient_id STRING, date DATE, dx1 STRING, paid STRING, age STRING, sex STRING"
_DIMENSIONS = 25
_SMOOTHING = 0.75
_ITERATIONS = 6
_REGULARIZATION = 0.1
_CONFIDENCE = 1.0
_PARTITIONS_PER_CORE = 4


def count_closest_pairs(spark: SparkSession, file: Path) -> tuple[list[str], DataFrame]:
    """Return the codes, and the `weight` and `patients` of each pair of code indices `a` and `b`.

    The events are shuffled once, by patient. The join and the closest-pair aggregation reuse that partitioning.
    """
    claims = spark.read.csv(str(file), _COLUMNS, header=True)
    rows = claims.select(F.xxhash64("patient_id").alias("patient"), F.unix_date("date").alias("day"), "dx1")
    distinct = rows.repartition(_PARTITIONS_PER_CORE * (os.cpu_count() or 1), "patient").distinct().cache()
    codes = sorted(row.dx1 for row in distinct.groupBy("dx1").count().where("count >= 5").collect())
    code_indices = spark.createDataFrame(pd.DataFrame({"dx1": codes, "n": np.arange(len(codes), dtype=np.int32)}))

    factor = F.greatest(F.size(F.collect_set("n").over(Window.partitionBy("patient"))) - 1, F.lit(1)) ** -0.5
    events = distinct.join(F.broadcast(code_indices), "dx1", "inner")
    first = events.select("patient", F.col("n").alias("a"), F.col("day").alias("day_a"), factor.alias("factor"))
    second = events.select("patient", F.col("n").alias("b"), F.col("day").alias("day_b"))
    days = F.abs(F.col("day_a") - F.col("day_b"))
    joined = first.join(second.hint("merge"), "patient", "inner").where((F.col("a") < F.col("b")) & (days <= 365))
    closest = joined.groupBy("patient", "a", "b", "factor").agg(F.min(days).alias("days"))
    weight = (0.2 + 0.8 / (1 + F.col("days"))) * F.col("factor")
    return codes, closest.groupBy("a", "b").agg(F.sum(weight).alias("weight"), F.count("*").alias("patients"))


def _compute_positive_pmi(pairs: DataFrame) -> DataFrame:
    symmetric_pairs = F.array(F.struct("a", "b"), F.struct(F.col("b").alias("a"), F.col("a").alias("b")))
    matrix = pairs.select(F.inline(symmetric_pairs), "weight")
    totals = matrix.groupBy("a").agg(F.sum("weight").alias("total")).toPandas()
    totals["marginal"] = totals.total**_SMOOTHING / (totals.total**_SMOOTHING).sum()
    for side in ("a", "b"):
        marginals = pairs.sparkSession.createDataFrame(totals[["a", "marginal"]], [side, f"marginal_{side}"])
        matrix = matrix.join(F.broadcast(marginals), side, "inner")
    pmi = F.log(F.col("weight") / float(totals.total.sum()) / (F.col("marginal_a") * F.col("marginal_b")))
    return matrix.select("a", "b", pmi.alias("pmi")).where("pmi > 0")


def fit_vectors(spark: SparkSession, file: Path) -> pd.DataFrame:
    """Return one vector per code. Implicit feedback makes ALS fit the unobserved pairs too, as an SVD does."""
    codes, pairs = count_closest_pairs(spark, file)
    block_count = os.cpu_count() or 1
    als = ALS(userCol="a", itemCol="b", ratingCol="pmi", numUserBlocks=block_count, numItemBlocks=block_count, seed=0)
    als.setParams(
        rank=_DIMENSIONS, maxIter=_ITERATIONS, regParam=_REGULARIZATION, implicitPrefs=True, alpha=_CONFIDENCE
    )
    factors = als.fit(_compute_positive_pmi(pairs.cache())).itemFactors.toPandas()
    spark.catalog.clearCache()
    return pd.DataFrame(np.stack(factors.features), np.array(codes)[factors.id])
