"""A dataset on Spark. Spark schedules and shuffles.

Where `Engine.can_tasks_open` a path, Python reads and writes it. Elsewhere the JVM does, and Python sees Arrow batches.
"""

import gc
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Observation, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from claims_spark.common.arrays import group_indices_by_key
from claims_spark.engine import part_files
from claims_spark.engine.base import Dataset, Engine
from claims_spark.engine.error_translation import redact_errors
from claims_spark.engine.serialization import KEYED_VALUE_SCHEMA, conform_to_schema, from_keyed_rows, to_keyed_row
from claims_spark.engine.spark import commit
from claims_spark.engine.spark.closures import ship_function
from claims_spark.sources.formats.base import ROWS_PER_BLOCK
from claims_spark.storage import parquet
from claims_spark.storage.block_codec import from_rows, get_block_schema, read_row_group, to_row
from claims_spark.storage.path import StoragePath

Batches = Iterator[pa.RecordBatch]

_BYTES_PER_TASK = 2**25
# No reader of these tables uses Parquet's size histograms, which cost time for every value.
_SMALL_ROW_OPTIONS = {"parquet.size.statistics.enabled": "false"}
# A block is compressed already, and is far larger than the rows for which Parquet's defaults were chosen.
_LARGE_ROW_OPTIONS = _SMALL_ROW_OPTIONS | {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.column.statistics.enabled": "false",
    "parquet.page.write-checksum.enabled": "false",
    "parquet.block.size": str(2**23),
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "1",
}


def _flat_map(function: Callable[[Any], Iterable[Any]], decode: Callable[[Batches], Any], batches: Batches) -> Any:
    return chain.from_iterable(map(function, decode(batches)))


def _map_partition(function: Callable[[Iterable[Any]], Any], decode: Callable[[Batches], Any], batches: Batches) -> Any:
    return function(decode(batches))


@cache
def _freeze_imported_objects(module_count: int) -> None:
    """Exclude the imported modules from garbage collection, once for each `module_count`.

    PySpark's daemon runs a full collection after every task, which would traverse every object of every library.
    """
    gc.collect()
    gc.freeze()


def _encode_batches(decode: Callable[[Batches], Any], schema: pa.Schema, verbose: bool, batches: Batches) -> Batches:
    _freeze_imported_objects(len(sys.modules))
    with redact_errors(verbose):
        for table in decode(iter(batches)):
            yield from conform_to_schema(table, schema).to_batches()


def _group_values(batches: Batches) -> Iterator[list[Any]]:
    values_by_key = defaultdict(list)
    for batch in batches:
        for key, value in from_keyed_rows(batch):
            values_by_key[key].append(value)
    while values_by_key:
        yield values_by_key.popitem()[1]


def _repartition_by_key(rows: DataFrame, key_count: int) -> DataFrame:
    """Partition by key. Spark 4.0 can only hash the keys, which occasionally gives one task two of them.

    On Spark Connect, `version` is the server's, and the client may be older or newer.
    """
    if not hasattr(type(rows), "repartitionById") or rows.sparkSession.version.startswith("4.0."):
        return rows.repartition(2 * key_count, "key")
    return rows.repartitionById(key_count, "key")


def coalesce_batches(batches: Batches) -> Iterator[pa.Table]:
    """Concatenate Spark's small batches into tables of about `ROWS_PER_BLOCK` rows."""
    pending: list[pa.RecordBatch] = []
    for batch in batches:
        pending.append(batch)
        if sum(map(len, pending)) >= ROWS_PER_BLOCK:
            yield pa.Table.from_batches(pending).combine_chunks()
            pending = []
    if pending:
        yield pa.Table.from_batches(pending).combine_chunks()


def quote_column(name: str) -> Column:
    """Return the column `name`, which may contain dots or any other character."""
    return F.col("`" + name.replace("`", "``") + "`")


def union_frames(frames: Sequence[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)


def _write_in_jvm(
    rows: DataFrame, directory: StoragePath, has_large_rows: bool, partition_by: Sequence[str] = ()
) -> None:
    directory.parent.mkdir()
    options = _LARGE_ROW_OPTIONS if has_large_rows else _SMALL_ROW_OPTIONS
    rows.write.options(**options).parquet(directory.spark_uri, partitionBy=list(partition_by) or None)


@dataclass(frozen=True)
class SparkDataset[Item](Dataset[Item]):
    """A dataset whose tasks `decode` their items from the Arrow batches of a partition of `frame`."""

    frame: DataFrame
    decode: Callable[[Batches], Iterable[Item]]
    engine: Engine

    def map[R](self, function: Callable[[Item], Iterable[R]]) -> "SparkDataset[R]":
        return SparkDataset(self.frame, partial(_flat_map, function, self.decode), self.engine)

    def to_frame(self: "SparkDataset[pa.Table]", schema: pa.Schema) -> DataFrame:
        decode = ship_function(self.frame.sparkSession, self.decode)
        function: Any = partial(_encode_batches, decode, schema, self.engine.verbose)
        return self.frame.mapInArrow(function, from_arrow_schema(schema))

    def _shuffle[R](
        self: "SparkDataset[tuple[int, R]]", partition_count: int, others: Sequence[Dataset[tuple[int, R]]]
    ) -> Dataset[list[R]]:
        frames = []
        for pairs in [self, *others]:
            assert isinstance(pairs, SparkDataset)
            frames.append(pairs.map(lambda pair: [to_keyed_row(*pair)]).to_frame(KEYED_VALUE_SCHEMA))
        return SparkDataset(_repartition_by_key(union_frames(frames), partition_count), _group_values, self.engine)

    def collect(self) -> list[Item]:
        rows = self.map(lambda item: [to_keyed_row(0, item)]).to_frame(KEYED_VALUE_SCHEMA).toArrow()
        return [item for _, item in from_keyed_rows(rows)]

    def sum_by_key(self: "SparkDataset[pa.Table]", keys: pa.Schema, sums: pa.Schema) -> pa.Table:
        schema = pa.schema([*keys, *sums])
        totals = self.to_frame(schema).groupBy(*keys.names).agg(*(F.sum(name).alias(name) for name in sums.names))
        return conform_to_schema(totals.toArrow(), schema)

    def _write_in_tasks(self, write_part: commit.PartWriter, directory: StoragePath) -> int:
        """Write from Python, so that no row passes through the JVM, and return the row count."""
        commit.prepare_directory(directory)
        write = partial(_map_partition, partial(commit.write_attempt, write_part, directory), self.decode)
        attempts = SparkDataset(self.frame, write, self.engine).to_frame(commit.ATTEMPT_SCHEMA)
        return commit.commit_attempts(directory, attempts.toArrow())

    def write_table(
        self: "SparkDataset[pa.Table]", directory: StoragePath, schema: pa.Schema, partition_by: Sequence[str] = ()
    ) -> int:
        if self.engine.can_tasks_open(directory):
            row_count = self._write_in_tasks(partial(part_files.write_table_part, schema, partition_by), directory)
            part_files.write_schema_if_empty(schema, partition_by, directory)
            return row_count
        _write_in_jvm(self.to_frame(schema), directory, pa.binary() in schema.types, partition_by)
        return parquet.count_rows(directory)

    def write_blocks(self, directory: StoragePath, block_type: type) -> int:
        """Count the blocks as they are written, to detect an executor that commits to an unshared `directory`.

        `write_table` needs no such check: its input is stored blocks, which that executor could not have read.
        """
        if self.engine.can_tasks_open(directory):
            return self._write_in_tasks(partial(part_files.write_block_part, block_type), directory)
        observation = Observation()
        rows = self.map(lambda block: [to_row(block)]).to_frame(get_block_schema(block_type))
        _write_in_jvm(rows.observe(observation, F.count(F.lit(1)).alias("rows")), directory, has_large_rows=True)
        count = int(observation.get["rows"])
        if not parquet.is_complete(directory, count):
            raise commit.build_unshared_output_error(directory)
        return count


def decode_integers(batches: Batches) -> Iterator[int]:
    return (value for batch in batches for value in batch["id"].to_pylist())


@dataclass(frozen=True)
class FileRead[Item]:
    """A function with which a task reads items from a file, and the approximate number of bytes that it reads."""

    read: Callable[[], Iterable[Item]]
    byte_count: int


def _group_reads[R](reads: Sequence[FileRead[R]], parallelism: int) -> list[list[FileRead[R]]]:
    """Divide `reads` into runs of about equal size, one for each task."""
    sizes = np.array([read.byte_count + 1 for read in reads])
    task_count = parallelism * math.ceil(sizes.sum() / (parallelism * _BYTES_PER_TASK))
    task_indices = ((np.cumsum(sizes) - sizes / 2) / sizes.sum() * task_count).astype(np.int64)
    return [[reads[index] for index in indices] for _, indices in group_indices_by_key(task_indices)]


def _run_reads[R](groups: Sequence[Sequence[FileRead[R]]], task_index: int) -> Iterator[R]:
    return chain.from_iterable(read.read() for read in groups[task_index])


def read_in_tasks[R](spark: SparkSession, engine: Engine, reads: Sequence[FileRead[R]]) -> SparkDataset[R]:
    """Return the items of `reads`. Spark only schedules the tasks, so no byte passes through the JVM."""
    groups = _group_reads(reads, engine.parallelism) if reads else []
    task_indices = SparkDataset(spark.range(0, len(groups), 1, max(len(groups), 1)), decode_integers, engine)
    return task_indices.map(partial(_run_reads, groups))


def _list_block_reads[R](directory: StoragePath, block_type: type[R]) -> list[FileRead[R]]:
    reads = []
    for file in parquet.list_data_files(directory):
        with parquet.open_file(file) as reader:
            sizes = [reader.metadata.row_group(index).total_byte_size for index in range(reader.num_row_groups)]
        reads += [FileRead(partial(read_row_group, block_type, file, index), size) for index, size in enumerate(sizes)]
    return reads


def _decode_blocks[R](block_type: type[R], batches: Batches) -> Iterator[R]:
    return chain.from_iterable(from_rows(block_type, batch) for batch in batches)


def read_blocks[R](spark: SparkSession, engine: Engine, directory: StoragePath, block_type: type[R]) -> SparkDataset[R]:
    if engine.can_tasks_open(directory):
        return read_in_tasks(spark, engine, _list_block_reads(directory, block_type))
    reader = spark.read.schema(from_arrow_schema(get_block_schema(block_type))).option("recursiveFileLookup", "true")
    return SparkDataset(reader.parquet(directory.escaped_spark_uri), partial(_decode_blocks, block_type), engine)
