"""Engine selection, once and before any work. Spark is imported only if it is selected."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from claims_spark.config.root import Config
from claims_spark.engine.base import Engine
from claims_spark.engine.environment import MANAGED_SESSIONS, SPARK_CONNECT, SPARK_SUBMIT
from claims_spark.errors import ConfigError
from claims_spark.sources.path_types import PathType, detect_path_type, list_input_paths, validate_table_names
from claims_spark.storage.path import StoragePath

_ARROW_SCHEMES = (None, "s3", "s3a", "gs", "gcs", "abfs", "abfss")


@dataclass(frozen=True)
class EngineChoice:
    on_spark: bool
    reason: str

    def __str__(self) -> str:
        return f"{'Spark' if self.on_spark else 'embedded'}, because {self.reason}"


def _has_active_session() -> bool:
    return "pyspark.sql" in sys.modules and sys.modules["pyspark.sql"].SparkSession.getActiveSession() is not None


def detect_existing_session() -> str | None:
    """Return the reason that this process already has a Spark session, or None."""
    if SPARK_SUBMIT in os.environ:
        return "spark-submit started this job"
    if SPARK_CONNECT in os.environ:
        return "SPARK_REMOTE names a Spark Connect server"
    if os.environ.keys() & MANAGED_SESSIONS or _has_active_session():
        return "a session is running"
    return None


def _is_readable_by_arrow(path: str) -> bool:
    return StoragePath.parse(path).scheme in _ARROW_SCHEMES


def _get_path_types(config: Config) -> set[PathType | None]:
    """Return the types of the input paths, with None for a path that cannot be inspected without Spark."""
    path_types: set[PathType | None] = set()
    for spec in [*config.source, *config.patients]:
        try:
            if all(map(_is_readable_by_arrow, [*spec.path, *spec.tables.values()])):
                paths = list_input_paths(spec, StoragePath.parse)
                path_types.update(detect_path_type(path, StoragePath.parse) for path in paths)
            else:
                path_types.add(None)
        except (OSError, ConfigError):
            path_types.add(None)
    return path_types


def find_spark_requirement(config: Config) -> str | None:
    """Describe the first thing in `config` that requires Spark, or return None."""
    path_types = _get_path_types(config)
    is_on_cluster = "cluster" in (config.embedding.engine, config.clustering.engine, config.prediction.engine)
    requirements = {
        "the config has SQL": any(spec.uses_sql for spec in [*config.source, *config.patients]),
        "the config uses Delta": config.output.format == "delta" or "delta" in path_types,
        "the config names a catalog": bool(config.output.catalog_schema) or "catalog" in path_types,
        "only Spark can open a path": None in path_types or not _is_readable_by_arrow(config.output.path),
        "an engine is set to cluster": is_on_cluster,
    }
    return next((requirement for requirement, applies in requirements.items() if applies), None)


def choose_engine(config: Config) -> EngineChoice:
    """Choose the engine. spark-submit and Spark Connect force Spark; otherwise `config.engine` decides."""
    session_reason = detect_existing_session()
    if session_reason and (config.engine != "embedded" or os.environ.keys() & {SPARK_SUBMIT, SPARK_CONNECT}):
        return EngineChoice(True, session_reason)
    if config.engine == "spark":
        return EngineChoice(True, "engine is spark")
    if not config.spark and "catalog" in _get_path_types(config):
        for spec in [*config.source, *config.patients]:
            validate_table_names(spec, StoragePath.parse)
    reason = find_spark_requirement(config)
    if config.engine == "embedded":
        if reason:
            raise ConfigError(f"engine: embedded cannot run this study, because {reason}; set engine to auto or spark")
        return EngineChoice(False, "engine is embedded")
    if reason or config.spark:
        return EngineChoice(True, reason or "the config has a spark section")
    return EngineChoice(False, "nothing in the config needs Spark")


def _may_use_delta(config: Config) -> bool:
    """Return True if Delta is used, or if its jars are available and a path cannot be inspected yet."""
    path_types = _get_path_types(config)
    has_jars = "CLAIMS_SPARK_JARS" in os.environ
    return config.output.format == "delta" or "delta" in path_types or (None in path_types and has_jars)


def start_engine(on_spark: bool, output: str, settings: Mapping[str, str], delta: bool, verbose: bool) -> Engine:
    if not on_spark:
        from claims_spark.engine.embedded import EmbeddedEngine

        return EmbeddedEngine(output, verbose)
    from claims_spark.engine.spark.engine import SparkEngine
    from claims_spark.engine.spark.session import start_session

    owns_session = not _has_active_session() and not os.environ.keys() & MANAGED_SESSIONS
    return SparkEngine(start_session(settings, delta, verbose), output, verbose, owns_session=owns_session)


def create_engine(config: Config, choice: EngineChoice, verbose: bool) -> Engine:
    uses_delta = choice.on_spark and not detect_existing_session() and _may_use_delta(config)
    return start_engine(choice.on_spark, config.output.path, config.spark, uses_delta, verbose)
