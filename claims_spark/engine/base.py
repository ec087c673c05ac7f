"""The engine interface. A stage is written once against `Engine` and `Dataset`, and runs on either adapter."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.common.hashing import compute_digest
from claims_spark.config.sources import InputConfig
from claims_spark.sources.discovery import FileListing, SkippedFile, find_files
from claims_spark.sources.file_set import SourceFile
from claims_spark.sources.raw_batch import RawBatch
from claims_spark.storage.path import StoragePath

#: Maps a URI to a string that changes whenever its data does, or to None if the data must be read to tell.
Fingerprints = dict[str, str | None]
#: Progress callback, called with `(completed, total)`.
ProgressCallback = Callable[[float, float], None]
#: Splits an item into `(partition_index, value)` pairs.
type Partitioner[Item, Value] = Callable[[Item], Iterable[tuple[int, Value]]]


class Dataset[Item](ABC):
    """An unordered collection of large items, such as blocks or Arrow tables, partitioned across tasks.

    `map` is lazy: it runs again each time that the items are shuffled, written or collected.
    """

    @abstractmethod
    def map[R](self, function: Callable[[Item], Iterable[R]]) -> "Dataset[R]":
        """Flat-map `function` over the items. A task may be retried, so `function` must have no side effects."""

    def partition_by[Value](
        self,
        partitioner: Partitioner[Item, Value],
        partition_count: int,
        others: Sequence[tuple["Dataset[Any]", Partitioner[Any, Value]]] = (),
    ) -> "Dataset[list[Value]]":
        """Shuffle what `partitioner` yields, and return one list of values for each non-empty partition.

        Each of `others` is another dataset with its partitioner, whose values go to the same partitions.
        """
        return self.map(partitioner)._shuffle(partition_count, [other.map(function) for other, function in others])

    @abstractmethod
    def _shuffle[Value](
        self: "Dataset[tuple[int, Value]]", partition_count: int, others: Sequence["Dataset[tuple[int, Value]]"]
    ) -> "Dataset[list[Value]]":
        """Group the `(partition_index, value)` pairs of this dataset and `others` by partition."""

    @abstractmethod
    def collect(self) -> list[Item]:
        """Return every item to this process."""

    @abstractmethod
    def sum_by_key(self: "Dataset[pa.Table]", keys: pa.Schema, sums: pa.Schema) -> pa.Table:
        """Sum the `sums` columns for each combination of `keys`, which must not be null."""

    @abstractmethod
    def write_table(
        self: "Dataset[pa.Table]", directory: StoragePath, schema: pa.Schema, partition_by: Sequence[str] = ()
    ) -> int:
        """Write Parquet, Hive-partitioned by any `partition_by` columns, and return the row count."""

    @abstractmethod
    def write_blocks(self, directory: StoragePath, block_type: type) -> int:
        """Write items of the dataclass `block_type` with `storage.block_codec`, and return their count."""


@dataclass(frozen=True)
class SourceRows:
    """An input's rows, stored so that they are cheap to read twice and the same both times.

    `header` has the columns that the config names, and `all_columns` every column that the input has.
    """

    blocks: Dataset[RawBatch]
    header: list[str]
    all_columns: list[str]
    source_files: list[SourceFile]
    skipped: list[SkippedFile]


class Engine(ABC):
    """The reader, shuffler and writer of one study. With `verbose`, a failed task's original error is chained."""

    name: str
    #: The approximate maximum number of events that one task holds in memory.
    events_per_task = 5_000_000

    def __init__(self, output: str, verbose: bool = False) -> None:
        self.output = self.resolve_path(output)
        self.verbose = verbose
        self._scratch = self.output / "store/scratch"
        self._scratch_count = 0

    @property
    @abstractmethod
    def parallelism(self) -> int:
        """The number of concurrent tasks."""

    @abstractmethod
    def resolve_path(self, path: str) -> StoragePath:
        """Parse a user's `path`, and bind it to a file system that this process can read."""

    @abstractmethod
    def range(self, count: int) -> Dataset[int]:
        """Return a dataset of the integers from 0 to `count - 1`."""

    @abstractmethod
    def read_blocks[R](self, directory: StoragePath, block_type: type[R]) -> Dataset[R]:
        """Read the fields of `block_type` from the blocks under `directory`."""

    @abstractmethod
    def read_source(self, spec: InputConfig) -> SourceRows:
        """Read a source or a patient table, applying its query, derived columns and filter."""

    @abstractmethod
    def compute_fingerprints(self, spec: InputConfig) -> Fingerprints:
        """Return the fingerprints that detect a change in the input `spec`."""

    def get_lloyd(self, iterations: int) -> Callable[[Array, Array], Array] | None:
        """Return the engine's k-means, which maps points and initial centroids to final ones, if it has one."""
        return None

    @property
    def no_executors_reason(self) -> str | None:
        """The reason that `run_workers` is unavailable, or None if it is available."""
        return "the embedded engine has no executors"

    @property
    def driver_host(self) -> str | None:
        """The host name at which workers reach this process."""
        raise NotImplementedError(self.no_executors_reason)

    def count_executors(self) -> int:
        raise NotImplementedError(self.no_executors_reason)

    def run_workers[R](self, function: Callable[[int, int], R], count: int, torchrun: bool = False) -> R:
        """Call `function(rank, thread_count)` in `count` tasks that start together, and return rank 0's result.

        With `torchrun`, each rank is a new process that has `torch.distributed`'s environment variables.
        """
        raise NotImplementedError(self.no_executors_reason)

    def validate_shared_output(self) -> None:  # noqa: B027
        """Raise `SetupError` unless the tasks and this process share the output directory."""

    def can_tasks_open(self, path: StoragePath) -> bool:
        """Return True if tasks can open `path` with pyarrow."""
        return True

    def set_job_description(self, description: str | None) -> None:  # noqa: B027
        """Label subsequent jobs in the engine's UI. None clears the label."""

    @abstractmethod
    def track_progress(self, callback: ProgressCallback) -> contextlib.AbstractContextManager[None]:
        """Report the running job's task counts to `callback` within the context."""

    @contextlib.contextmanager
    def describe_jobs(self, description: str) -> Iterator[None]:
        self.set_job_description(description)
        try:
            yield
        finally:
            self.set_job_description(None)

    @contextlib.contextmanager
    def run_with_scratch(self, description: str, scratch: StoragePath) -> Iterator[None]:
        """Label the jobs in the context, and keep their temporary files under `scratch`, which is deleted on exit."""
        self._scratch = scratch
        try:
            with self.describe_jobs(description):
                yield
        finally:
            with contextlib.suppress(OSError):
                scratch.delete()

    def allocate_scratch(self) -> StoragePath:
        """Return a new directory path that is deleted when the enclosing `run_with_scratch` exits."""
        self._scratch_count += 1
        return self._scratch / str(self._scratch_count)

    def compute_partition_count(self, event_count: int) -> int:
        """Return the smallest multiple of `parallelism` that keeps each task within `events_per_task`."""
        rounds = max(1, math.ceil(event_count / (self.events_per_task * self.parallelism)))
        return rounds * self.parallelism

    def list_files(self, paths: Sequence[str]) -> FileListing:
        return find_files([self.resolve_path(path) for path in paths], self.output)

    def fingerprint_files(self, path: str) -> str:
        """Hash the files' names, sizes and times, and the skipped files' names, which the reconciliation lists."""
        listing = self.list_files([path])
        files = [[file.path.uri, file.size, file.modified_ns] for file in listing.files]
        return compute_digest([files, [file.name for file in listing.skipped if not file.is_output_directory]])
