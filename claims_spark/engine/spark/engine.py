"""The engine on a Spark session: local, on a cluster, or through Spark Connect."""

import contextlib
import re
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from claims_spark.common.arrays import Array
from claims_spark.common.hashing import compute_digest
from claims_spark.config.sources import InputConfig, SourceConfig
from claims_spark.engine.base import Engine, Fingerprints, ProgressCallback, SourceRows
from claims_spark.engine.spark import commit, dataset, delta, session, workers
from claims_spark.engine.spark.dataset import SparkDataset, decode_integers, union_frames
from claims_spark.engine.spark.filesystem import ConnectFileSystem, HadoopFileSystem
from claims_spark.engine.spark.kmeans import run_mllib_kmeans
from claims_spark.engine.spark.progress import poll_progress, subscribe_to_progress
from claims_spark.engine.spark.query_determinism import is_nondeterministic, reads_only_declared_tables
from claims_spark.engine.spark.source_reader import SourceReader
from claims_spark.errors import ConfigError
from claims_spark.sources.path_types import detect_path_type, list_input_paths, resolve_query_tables
from claims_spark.storage.filesystems import FileSystem
from claims_spark.storage.path import StoragePath

# Spark Connect does not expose its parallelism.
_ASSUMED_PARALLELISM = 8
_MAX_PROBE_COUNT = 64
_INTEGERS_PER_TASK = 40
_JOB_DESCRIPTION = "spark.job.description"


def _is_accessible_to_python(storage_path: StoragePath) -> bool:
    """Return True if this process can reach `storage_path` with its own credentials."""
    try:
        storage_path.get_info()
    except (ConfigError, OSError):
        return False
    return True


class SparkEngine(Engine):
    """The Spark adapter. `claims` overrides the study's only source. Only an owned session is reconfigured."""

    name = "spark"

    def __init__(
        self,
        spark: SparkSession,
        output: str,
        verbose: bool = False,
        claims: DataFrame | None = None,
        owns_session: bool = False,
    ) -> None:
        self.spark = spark
        self._claims = claims
        self._owns_session = owns_session
        self._delta_versions: dict[str, int] = {}
        self._description: str | None = None
        self._user_description: str | None = None
        self._is_output_validated = False
        super().__init__(output, verbose)

    @property
    def parallelism(self) -> int:
        if not session.has_rdds(self.spark):
            return _ASSUMED_PARALLELISM
        return max(2, self.spark.sparkContext.defaultParallelism)

    @cached_property
    def _hadoop_filesystem(self) -> FileSystem:
        return HadoopFileSystem(self.spark)

    def resolve_path(self, path: str) -> StoragePath:
        storage_path = StoragePath.parse(path)
        if not storage_path.scheme:
            return storage_path
        if session.has_rdds(self.spark):
            return replace(storage_path, filesystem=self._hadoop_filesystem)
        if _is_accessible_to_python(storage_path):
            return storage_path
        return replace(storage_path, filesystem=ConnectFileSystem(self.spark))

    def set_job_description(self, description: str | None) -> None:
        """Set the job description, or a job tag on Spark Connect, which has no descriptions."""
        previous, self._description = self._description, description and f"claims-spark {description}".replace(",", ";")
        if not session.has_rdds(self.spark):
            if previous:
                self.spark.removeTag(previous)
            if self._description:
                self.spark.addTag(self._description)
            return
        context: Any = self.spark.sparkContext
        if previous is None:
            self._user_description = context.getLocalProperty(_JOB_DESCRIPTION)
        context.setLocalProperty(_JOB_DESCRIPTION, self._description or self._user_description)

    def track_progress(self, callback: ProgressCallback) -> contextlib.AbstractContextManager[None]:
        return (poll_progress if session.has_rdds(self.spark) else subscribe_to_progress)(self.spark, callback)

    def _silence_log(self) -> contextlib.AbstractContextManager[None]:
        """Silence the driver's log within the context, if this engine owns the session."""
        may_silence = self._owns_session and not self.verbose and session.has_rdds(self.spark)
        return session.silence_log(self.spark) if may_silence else contextlib.nullcontext()

    def validate_shared_output(self) -> None:
        """Check that the executors can read a file that this process has just written."""
        if session.is_local(self.spark):
            session.restrict_shuffle_files(self.spark)
            return
        marker = self.output / f"store/probe-{uuid.uuid4().hex}"
        marker.write_bytes(b"claims-spark\n")
        self.set_job_description("checks that the executors reach the output")
        try:
            lines = self.spark.read.text(marker.escaped_spark_uri)
            probe_count = min(2 * self.parallelism, _MAX_PROBE_COUNT)
            is_shared = len(union_frames([lines] * probe_count).collect()) == probe_count
        except Exception as error:
            if not re.search("FileNotFound|FILE_NOT_EXIST|PATH_NOT_FOUND|ermission", str(error)):
                raise
            is_shared = False
        finally:
            self.set_job_description(None)
            marker.delete()
        if not is_shared:
            raise commit.build_unshared_output_error(self.output)
        self._is_output_validated = True

    @cached_property
    def _can_tasks_commit(self) -> bool:
        probe_count = min(self.parallelism, _MAX_PROBE_COUNT)
        directory = self.output / f"store/probe-{uuid.uuid4().hex}"
        return commit.probe_commit(self.range(probe_count), probe_count, directory)

    def can_tasks_open(self, path: StoragePath) -> bool:
        """Return True for a local disk, and for a mount if the executors' Python can write to the output.

        A URI is left to the JVM, because its credentials, endpoint and encryption settings are Spark's.
        """
        if not path.is_posix:
            return False
        if session.is_local(self.spark):
            return True
        return self.output.is_posix and self._is_output_validated and self._can_tasks_commit

    def range(self, count: int) -> SparkDataset[int]:
        task_count = min(count, max(self.parallelism, count // _INTEGERS_PER_TASK))
        return SparkDataset(self.spark.range(0, count, 1, task_count), decode_integers, self)

    def read_blocks[R](self, directory: StoragePath, block_type: type[R]) -> SparkDataset[R]:
        return dataset.read_blocks(self.spark, self, directory, block_type)

    def _get_override(self, spec: InputConfig) -> DataFrame | None:
        return self._claims if isinstance(spec, SourceConfig) else None

    def read_source(self, spec: InputConfig) -> SourceRows:
        reader = SourceReader(self, self.spark, self._silence_log, spec, self._delta_versions)
        return reader.read(self._get_override(spec))

    def _fingerprint_path(self, path: str) -> str | None:
        path_type = detect_path_type(path, self.resolve_path)
        if path_type == "files":
            return self.fingerprint_files(path)
        table = delta.get_table_version(self.spark, self.resolve_path(path) if path_type == "delta" else path)
        if table is None:
            return None
        self._delta_versions[path] = table.version
        return compute_digest([table.table_id, table.data_version])

    def _is_deterministic(self, spec: InputConfig) -> bool:
        table_exists = self.spark.catalog.tableExists
        return not is_nondeterministic(spec) and (
            not spec.query
            or reads_only_declared_tables(spec.query, resolve_query_tables(spec, self.resolve_path), table_exists)
        )

    def compute_fingerprints(self, spec: InputConfig) -> Fingerprints:
        """Return None for a DataFrame, which has no version, and for SQL that may be nondeterministic."""
        if self._get_override(spec) is not None:
            return {"the DataFrame": None}
        paths = list_input_paths(spec, self.resolve_path)
        by_uri = {self.resolve_path(path).uri: self._fingerprint_path(path) for path in paths}
        return by_uri if by_uri and self._is_deterministic(spec) else by_uri | {"the query": None}

    def get_lloyd(self, iterations: int) -> Callable[[Array, Array], Array] | None:
        return partial(run_mllib_kmeans, self.spark, iterations) if session.has_rdds(self.spark) else None

    @property
    def no_executors_reason(self) -> str | None:
        if not session.has_rdds(self.spark) or session.is_local(self.spark):
            return "local Spark and Spark Connect have no executors that can train"
        if self.spark.sparkContext.getConf().get("spark.dynamicAllocation.enabled", "false") in ("true", "True"):
            return "Spark cannot start all ranks together under spark.dynamicAllocation.enabled"
        if not _is_accessible_to_python(StoragePath(self.output.uri)):
            return f"the executors' Python cannot open the training shards under {self.output}"
        return None

    @property
    def driver_host(self) -> str | None:
        return self.spark.conf.get("spark.driver.host")

    def count_executors(self) -> int:
        return workers.count_executors(self.spark)

    def run_workers[R](self, function: Callable[[int, int], R], count: int, torchrun: bool = False) -> R:
        return workers.run_workers(self.spark, function, count, torchrun)
