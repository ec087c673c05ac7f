"""Session lookup and launch. A session that the user started is never stopped or reconfigured."""

import contextlib
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from pyspark.sql import SparkSession

from claims_spark.common.resources import count_cores, get_memory_mb
from claims_spark.engine.environment import DELTA_HELP, MANAGED_SESSIONS, SPARK_SUBMIT
from claims_spark.errors import SetupError

_JAVA_HELP = (
    "claims-spark needs Java 17, 21 or 25: install it with `apt install default-jre` or `brew install openjdk@25`"
)
_MIN_JAVA_VERSION = 17
_LOCAL_MASTER = re.compile(r"local(\[.*\])?")
DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}

# This package exchanges only Arrow data with Spark, so the warning does not apply to it.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)


def has_rdds(spark: SparkSession) -> bool:
    """Return False on Spark Connect."""
    return not type(spark).__module__.startswith("pyspark.sql.connect")


def is_local(spark: SparkSession) -> bool:
    """Return True if the executors are threads of the driver's JVM."""
    return has_rdds(spark) and bool(_LOCAL_MASTER.fullmatch(str(spark.sparkContext.master)))


@contextlib.contextmanager
def silence_log(spark: SparkSession) -> Iterator[None]:
    jvm: Any = spark._jvm
    level = jvm.org.apache.logging.log4j.LogManager.getRootLogger().getLevel().toString()
    spark.sparkContext.setLogLevel("OFF")
    try:
        yield
    finally:
        spark.sparkContext.setLogLevel(level)


def _get_local_settings() -> dict[str, str]:
    return {
        "spark.master": "local[*]",
        "spark.driver.memory": f"{max(1024, get_memory_mb() // 4)}m",
        "spark.driver.maxResultSize": "0",
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC -Xmn512m",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": str(4 * count_cores()),
        "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.python.daemon.module": "claims_spark.engine.spark.daemon",
        "spark.databricks.delta.snapshotPartitions": str(count_cores()),
    }


def restrict_shuffle_files(spark: SparkSession) -> None:
    """Close this user's shuffle directories to other users. A local session creates them world-readable."""
    context: Any = spark.sparkContext
    for parent in context._jvm.org.apache.spark.util.Utils.getConfiguredLocalDirs(context._jsc.sc().conf()):
        for directory in Path(parent).glob("blockmgr-*"):
            with contextlib.suppress(OSError):
                if directory.stat().st_uid == os.getuid():
                    directory.chmod(0o700)


def _get_delta_settings() -> dict[str, str]:
    if directory := os.environ.get("CLAIMS_SPARK_JARS"):
        return DELTA_SETTINGS | {"spark.jars": ",".join(map(str, sorted(Path(directory).resolve().glob("*.jar"))))}
    try:
        from delta import configure_spark_with_delta_pip
    except ImportError:
        raise SetupError(DELTA_HELP) from None
    return DELTA_SETTINGS | configure_spark_with_delta_pip(SparkSession.Builder())._options


@contextlib.contextmanager
def _redirect_output(file: IO[bytes]) -> Iterator[None]:
    """Redirect file descriptors 1 and 2 to `file`, so that a JVM launched in the context inherits it."""
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        for stream in saved:
            os.dup2(file.fileno(), stream)
        yield
    finally:
        for stream, original in saved.items():
            os.dup2(original, stream)
            os.close(original)


def _find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    if java is None:
        raise SetupError(_JAVA_HELP + (f" (JAVA_HOME is {home}, which has no bin/java)" if home else ""))
    return java


def _diagnose_launch_failure(java: str, log: str) -> str:
    version_output = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', version_output)
    if not version or int(version[1]) < _MIN_JAVA_VERSION:
        return _JAVA_HELP
    if "unresolved dependency" in log or "download failed" in log:
        return DELTA_HELP
    return "Spark did not start: " + next((line for line in log.splitlines() if "Exception" in line), log[-300:])


def _launch_jvm(builder: SparkSession.Builder, settings: Mapping[str, str], delta: bool, verbose: bool) -> SparkSession:
    """Start a JVM. Its log would drown the command's output, so it is shown only if `verbose`."""
    java = _find_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    defaults = _get_local_settings() if _LOCAL_MASTER.fullmatch(settings.get("spark.master", "local")) else {}
    defaults |= _get_delta_settings() if delta else {}
    defaults |= {} if verbose else {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"}
    builder.config(map={**defaults, **settings})
    with tempfile.TemporaryFile() as log:
        try:
            with contextlib.nullcontext() if verbose else _redirect_output(log):
                return builder.getOrCreate()
        except Exception as error:
            log.seek(0)
            raise SetupError(_diagnose_launch_failure(java, log.read().decode(errors="replace") + str(error))) from None


def start_session(settings: Mapping[str, str], delta: bool = False, verbose: bool = False) -> SparkSession:
    """Return the active session, or else that of spark-submit or SPARK_REMOTE, or else a new one."""
    if active := SparkSession.getActiveSession():
        return active
    builder = SparkSession.Builder().appName("claims-spark")
    if os.environ.keys() & MANAGED_SESSIONS:
        return builder.getOrCreate()
    if SPARK_SUBMIT in os.environ:
        spark = builder.config(map=dict(settings)).getOrCreate()
    else:
        spark = _launch_jvm(builder, settings, delta, verbose)
    if not verbose:
        # These print failed queries, and a failed cast quotes the row's value.
        from pyspark.logger import PySparkLogger

        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            PySparkLogger.getLogger(name).setLevel(logging.CRITICAL)
    return spark
