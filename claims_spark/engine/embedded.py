"""The embedded engine: Arrow on this machine's threads, with no JVM.

Only a few items are in memory at once and shuffles spill to disk, so the data need not fit in memory.
"""

import atexit
import contextlib
import itertools
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain

import pyarrow as pa

from claims_spark.common.resources import count_cores
from claims_spark.config.sources import InputConfig
from claims_spark.engine import part_files
from claims_spark.engine.base import Dataset, Engine, Fingerprints, ProgressCallback, SourceRows
from claims_spark.engine.error_translation import redact_errors
from claims_spark.engine.serialization import conform_to_schema
from claims_spark.engine.spill import SpilledValue
from claims_spark.errors import ConfigError
from claims_spark.sources.column_matching import select_used_columns
from claims_spark.sources.file_set import inspect_files
from claims_spark.sources.raw_batch import RawBatch
from claims_spark.sources.small_blocks import group_small_splits, read_splits
from claims_spark.storage import block_codec, parquet
from claims_spark.storage.path import StoragePath

type Task[Item] = Callable[[], Iterable[Item]]
_MAX_PENDING_ROWS = 2**20


def _sum_by_key(tables: Sequence[pa.Table], keys: pa.Schema, sums: pa.Schema) -> pa.Table:
    grouped = pa.concat_tables(tables).group_by(keys.names, use_threads=False)
    totals = grouped.aggregate([(name, "sum") for name in sums.names])
    ordered = totals.select([*keys.names, *(f"{name}_sum" for name in sums.names)])
    return ordered.rename_columns([*keys.names, *sums.names]).cast(tables[0].schema)


@dataclass(frozen=True)
class ThreadedDataset[Item](Dataset[Item]):
    """A dataset whose tasks are functions that yield their items."""

    engine: "EmbeddedEngine"
    get_tasks: Callable[[], Iterable[Task[Item]]]

    def _run_tasks[R](self, consume: Callable[[int, Iterable[Item]], R]) -> Iterator[R]:
        """Yield `consume(task_index, items)` for each task, with at most two tasks queued for each thread."""

        def run_task(index: int, task: Task[Item]) -> R:
            with redact_errors(self.engine.verbose):
                return consume(index, task())

        running: deque[Future[R]] = deque()
        finished = itertools.count(1)

        def wait_for_oldest() -> R:
            result = running.popleft().result()
            if callback := self.engine.progress_callback:
                # The total is unknown, and reported as 0, while a file is being read.
                callback(next(finished), len(tasks) if isinstance(tasks, Sized) else 0)
            return result

        with ThreadPoolExecutor(self.engine.parallelism) as pool, redact_errors(self.engine.verbose):
            tasks = self.get_tasks()
            for index, task in enumerate(tasks):
                running.append(pool.submit(run_task, index, task))
                if len(running) > 2 * self.engine.parallelism:
                    yield wait_for_oldest()
            while running:
                yield wait_for_oldest()

    def map[R](self, function: Callable[[Item], Iterable[R]]) -> Dataset[R]:
        def map_task(task: Task[Item]) -> Iterator[R]:
            return chain.from_iterable(map(function, task()))

        def get_tasks() -> Iterable[Task[R]]:
            upstream = self.get_tasks()
            downstream = (partial(map_task, task) for task in upstream)
            return list(downstream) if isinstance(upstream, Sized) else downstream

        return ThreadedDataset(self.engine, get_tasks)

    def _spill[R](self: "ThreadedDataset[tuple[int, R]]") -> Iterator[tuple[int, SpilledValue]]:
        """Write the values of the `(key, value)` pairs to temporary files, and yield each key with its address."""
        directory = self.engine._allocate_spill_directory()

        def write(index: int, pairs: Iterable[tuple[int, R]]) -> list[tuple[int, SpilledValue]]:
            file = directory / f"part-{index:05}"
            with file.open_atomic() as stream:
                return [(key, SpilledValue.write(value, file, stream)) for key, value in pairs]

        return chain.from_iterable(self._run_tasks(write))

    def _shuffle[R](
        self: "ThreadedDataset[tuple[int, R]]", partition_count: int, others: Sequence[Dataset[tuple[int, R]]]
    ) -> Dataset[list[R]]:
        addresses = defaultdict(list)
        for pairs in [self, *others]:
            assert isinstance(pairs, ThreadedDataset)
            for key, address in pairs._spill():
                addresses[key].append(address)

        def read(key: int) -> Iterator[list[R]]:
            if key in addresses:
                yield [value for address in addresses[key] for value in address.read()]

        return ThreadedDataset(self.engine, lambda: [partial(read, key) for key in range(partition_count)])

    def collect(self) -> list[Item]:
        return list(chain.from_iterable(self._run_tasks(lambda _, items: list(items))))

    def sum_by_key(self: "ThreadedDataset[pa.Table]", keys: pa.Schema, sums: pa.Schema) -> pa.Table:
        schema = pa.schema([*keys, *sums])
        pending = [schema.empty_table()]
        for tables in self._run_tasks(lambda _, items: [conform_to_schema(table, schema) for table in items]):
            pending += tables
            if sum(map(len, pending[1:])) > _MAX_PENDING_ROWS:
                pending = [_sum_by_key(pending, keys, sums)]
        return _sum_by_key(pending, keys, sums)

    def write_table(
        self: "ThreadedDataset[pa.Table]", directory: StoragePath, schema: pa.Schema, partition_by: Sequence[str] = ()
    ) -> int:
        directory.mkdir()
        deque(self._run_tasks(partial(part_files.write_table_part, schema, partition_by, directory)), maxlen=0)
        part_files.write_schema_if_empty(schema, partition_by, directory)
        return parquet.count_rows(directory)

    def write_blocks(self, directory: StoragePath, block_type: type) -> int:
        directory.mkdir()
        deque(self._run_tasks(partial(part_files.write_block_part, block_type, directory)), maxlen=0)
        return parquet.count_rows(directory)


class EmbeddedEngine(Engine):
    name = "embedded"
    progress_callback: ProgressCallback | None = None

    @contextlib.contextmanager
    def track_progress(self, callback: ProgressCallback) -> Iterator[None]:
        self.progress_callback = callback
        try:
            yield
        finally:
            self.progress_callback = None

    @property
    def parallelism(self) -> int:
        return count_cores()

    def resolve_path(self, path: str) -> StoragePath:
        return StoragePath.parse(path)

    def _allocate_spill_directory(self) -> StoragePath:
        """Return a local directory: under the output if that is local, and otherwise a temporary one."""
        if not self.output.scheme:
            return self.allocate_scratch()
        directory = tempfile.TemporaryDirectory(prefix="claims-spark-")
        atexit.register(directory.cleanup)
        return StoragePath(directory.name)

    def range(self, count: int) -> Dataset[int]:
        return ThreadedDataset(self, lambda: [partial(range, index, index + 1) for index in range(count)])

    def read_blocks[R](self, directory: StoragePath, block_type: type[R]) -> Dataset[R]:
        read = partial(block_codec.read_row_group, block_type)
        return ThreadedDataset(self, lambda: [partial(read, *args) for args in block_codec.iter_row_groups(directory)])

    def read_source(self, spec: InputConfig) -> SourceRows:
        if not spec.path:
            raise ConfigError("path: say where the table is, or give a query")
        file_set = inspect_files(self.list_files(spec.path), spec)
        file_set.require_columns(spec)
        header = select_used_columns(spec, file_set.header)

        def get_tasks() -> Iterator[Task[RawBatch]]:
            splits = (table.iter_splits(index, header) for index, table in enumerate(file_set.tables))
            return (partial(read_splits, group) for group in group_small_splits(chain.from_iterable(splits)))

        keyed = ThreadedDataset(self, get_tasks).map(lambda batch: [(0, batch)])
        assert isinstance(keyed, ThreadedDataset)
        tasks = [address.read for _, address in keyed._spill()]
        blocks: Dataset[RawBatch] = ThreadedDataset(self, lambda: tasks)
        return SourceRows(blocks, header, file_set.header, file_set.source_files, file_set.skipped)

    def compute_fingerprints(self, spec: InputConfig) -> Fingerprints:
        return {self.resolve_path(path).uri: self.fingerprint_files(path) for path in spec.path}
