"""Sending large closures, such as those that hold models, to the executors of a Spark Connect server."""

import hashlib
import pickle
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pyspark import cloudpickle
from pyspark.sql import SparkSession

from claims_spark.engine.spark.session import has_rdds

# Spark Connect accepts a plan of at most 128 MiB, and one plan can hold several closures.
_MAX_INLINE_BYTES = 16 * 2**20


def _call_artifact(artifact_name: str, *arguments: Any) -> Any:
    from pyspark import SparkFiles

    with open(SparkFiles.get(artifact_name), "rb") as file:
        function = pickle.load(file)
    return function(*arguments)


def ship_function[Result](spark: SparkSession, function: Callable[..., Result]) -> Callable[..., Result]:
    """Return an equivalent of `function` that fits in a query plan.

    On Spark Connect, a large closure is uploaded as a session artifact, which is sent in chunks and has no size
    limit. Classic Spark broadcasts large closures itself.
    """
    if has_rdds(spark):
        return function
    serialized = cloudpickle.dumps(function)
    if len(serialized) <= _MAX_INLINE_BYTES:
        return function
    artifact_name = f"claims-spark-{hashlib.sha256(serialized).hexdigest()}.pickle"
    with tempfile.TemporaryDirectory() as directory:
        artifact = Path(directory) / artifact_name
        artifact.write_bytes(serialized)
        spark.addArtifacts(str(artifact), file=True)
    return partial(_call_artifact, artifact_name)
