"""Input files on Spark.

Tasks open the files that they can. For the others, Spark's text reader splits delimited files into lines, which Arrow
parses as in the embedded engine. A file that Spark has no reader for, such as a workbook, is read on the driver.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from claims_spark.common.arrays import mark_run_starts
from claims_spark.engine.base import Engine
from claims_spark.engine.error_translation import redact_errors
from claims_spark.engine.spark import splits, task_reads
from claims_spark.engine.spark.dataset import (
    Batches,
    SparkDataset,
    coalesce_batches,
    quote_column,
    read_blocks,
    read_in_tasks,
)
from claims_spark.engine.spark.splits import FILE_CHANGED_MESSAGE, UNSPLIT_FILE, Split, SplitOnly, SplitRows
from claims_spark.errors import DataError
from claims_spark.sources.formats.base import FileTable
from claims_spark.sources.formats.delimited import DelimitedTable
from claims_spark.sources.formats.parquet import ParquetTable
from claims_spark.sources.raw_batch import RawBatch
from claims_spark.storage import block_codec
from claims_spark.storage.path import StoragePath

_SCHEME_AND_HOST = r"^[^:/]+:(//[^/]*)?"
# Spark decompresses .gz and .bz2 as Arrow does. For these extensions, that depends on its version and libraries.
_OTHER_CODEC_EXTENSION = re.compile(r"\.(?!(gz|bz2)$)(?i:gz|gzip|bz2|zst|zstd|deflate|lz4|lzo|snappy)$")
_NATIVE_TYPE_PREDICATES = (
    *(pa.types.is_string, pa.types.is_binary, pa.types.is_boolean, pa.types.is_signed_integer),
    *(pa.types.is_float32, pa.types.is_float64, pa.types.is_decimal128, pa.types.is_date32),
)


class _FileResolver:
    """A lookup of each row's file by its size. The path, which is copied for every row, only separates equal sizes."""

    def __init__(self, tables: Mapping[int, FileTable]) -> None:
        self.tables = tables
        sizes = Counter(table.file.size for table in tables.values())
        self._shared_sizes = {size for size, files in sizes.items() if files > 1}
        self._file_indices = {self._get_key(table): file_index for file_index, table in tables.items()}

    def _get_key(self, table: FileTable) -> tuple[int, str | None]:
        is_shared = table.file.size in self._shared_sizes
        return table.file.size, re.sub(_SCHEME_AND_HOST, "", table.file.path.spark_uri) if is_shared else None

    @property
    def uris(self) -> list[str]:
        return [table.file.path.escaped_spark_uri for table in self.tables.values()]

    def select_keys(self) -> list[Column]:
        size = F.col("_metadata.file_size")
        path = F.when(size.isin(sorted(self._shared_sizes)), F.col("_metadata.file_path"))
        return [size.alias("size"), path.alias("path")]

    def _iter_runs(self, batches: Batches) -> Iterator[tuple[int, int, pa.RecordBatch]]:
        """Yield `(file_index, start, rows)` for each run of rows from one split."""
        for batch in filter(len, batches):
            paths = pc.dictionary_encode(batch["path"], null_encoding="encode").indices
            keys = (batch["size"], paths, batch["start"])
            starts = np.flatnonzero(np.logical_or.reduce([mark_run_starts(key.to_numpy()) for key in keys])).tolist()
            for first, last in pairwise([*starts, len(batch)]):
                path = batch["path"][first].as_py()
                key = batch["size"][first].as_py(), path and unquote(re.sub(_SCHEME_AND_HOST, "", path))
                if key not in self._file_indices:
                    raise DataError(FILE_CHANGED_MESSAGE)
                yield self._file_indices[key], batch["start"][first].as_py(), batch.slice(first, last - first)

    def iter_splits(self, batches: Batches) -> Iterator[tuple[int, int, Batches]]:
        for (file_index, start), runs in groupby(self._iter_runs(batches), key=lambda run: run[:2]):
            yield file_index, start, (rows for _, _, rows in runs)


def _join_lines(batch: pa.RecordBatch) -> pa.Buffer:
    lines = pa.concat_arrays([batch["line"], pa.array([b""])])
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), b"\n")[0].as_buffer()


def _parse_lines(files: _FileResolver, columns: Sequence[str], batches: Batches) -> Iterator[SplitRows]:
    for file_index, start, split_batches in files.iter_splits(batches):
        table = files.tables[file_index]
        assert isinstance(table, DelimitedTable)
        yield from splits.parse_split(table, file_index, columns, start, map(_join_lines, split_batches))


def _read_lines(spark: SparkSession, files: _FileResolver) -> DataFrame:
    lines = spark.read.option("recursiveFileLookup", "true").text(files.uris)
    # As bytes, a line may be in any encoding.
    line = F.col("value").cast("binary").alias("line")
    return lines.select(line, F.col("_metadata.file_block_start").alias("start"), *files.select_keys())


def _repartition_by_file(lines: DataFrame) -> DataFrame:
    """Move each file's lines to one task, in order, for files whose quoted fields contain line breaks."""
    numbered = lines.withColumn("number", F.monotonically_increasing_id())
    ordered = numbered.repartition("size", "path").sortWithinPartitions("size", "path", "start", "number")
    return ordered.select("line", F.lit(UNSPLIT_FILE).cast("bigint").alias("start"), "size", "path")


def _get_spark_type(data_type: pa.DataType, is_int96: bool = False) -> pa.DataType | None:
    """Return the type with which Spark reads a Parquet column losslessly, or None if there is none."""
    if pa.types.is_dictionary(data_type):
        return _get_spark_type(data_type.value_type)
    if pa.types.is_large_string(data_type):
        return pa.string()
    if pa.types.is_timestamp(data_type):
        # Spark rejects nanoseconds and ignores a column's time zone, so it reads the raw integers.
        return pa.timestamp("us", "UTC") if is_int96 else pa.int64()
    if pa.types.is_list(data_type) and not pa.types.is_timestamp(data_type.value_type):
        item = _get_spark_type(data_type.value_type)
        return item and pa.list_(item)
    return data_type if any(has_type(data_type) for has_type in _NATIVE_TYPE_PREDICATES) else None


def _get_spark_schema(table: ParquetTable, columns: Sequence[str]) -> pa.Schema | None:
    """Return the read schema of `columns` without the null-typed ones, or None if Spark cannot read one."""
    types = {}
    for position in table.get_stored_positions(columns):
        name = table.stored_names[position]
        if not pa.types.is_null(table.types[position]):
            types[name] = _get_spark_type(table.types[position], name in table.int96_names)
    return pa.schema(types) if types and None not in types.values() else None


def _decode_parquet(
    files: _FileResolver, names: Sequence[str], columns: Sequence[str], batches: Batches
) -> Iterator[SplitRows]:
    for file_index, start, split_batches in files.iter_splits(batches):
        table = files.tables[file_index]
        assert isinstance(table, ParquetTable)
        for rows in coalesce_batches(split_batches):
            stored = {}
            for index, name in enumerate(names):
                position = table.stored_names.index(name)
                values, data_type = rows[f"column{index}"].chunk(0), table.types[position]
                stored[position] = values.cast(data_type) if pa.types.is_timestamp(data_type) else values
            row_numbers = rows["row"].to_numpy() + 1
            yield SplitRows(Split(file_index, start, 0), table.build_batch(file_index, columns, stored, row_numbers))


def _read_parquet(spark: SparkSession, files: _FileResolver, schema: pa.Schema) -> DataFrame:
    options = {"recursiveFileLookup": "true", "datetimeRebaseMode": "CORRECTED", "int96RebaseMode": "CORRECTED"}
    reader = spark.read.schema(from_arrow_schema(schema)).options(**options)
    values = [quote_column(name).alias(f"column{index}") for index, name in enumerate(schema.names)]
    position_columns = [F.col("_metadata.row_index").alias("row"), F.lit(0).cast("bigint").alias("start")]
    return reader.parquet(*files.uris).select(*values, *position_columns, *files.select_keys())


def _is_visible_to_spark(table: FileTable) -> bool:
    """Return False for a file that Spark's readers skip or misparse, even when it is named explicitly.

    They skip names that start with `_` or `.`, and read a colon as the end of a scheme and a backslash as an escape.
    """
    path = table.file.path
    is_skipped = path.name.startswith(("_", ".")) or path.name.endswith("._COPYING_")
    return not is_skipped and ":" not in path.name and "\\" not in path.uri


def _can_split_lines(table: FileTable) -> bool:
    if not isinstance(table, DelimitedTable) or _OTHER_CODEC_EXTENSION.search(table.file.path.name):
        return False
    return splits.has_ascii_line_ends(table)


@dataclass(frozen=True)
class FileReader:
    """A reader that stores the `columns` of files as blocks under `directory`."""

    spark: SparkSession
    engine: Engine
    directory: StoragePath
    columns: Sequence[str]

    def _store_splits(self, name: str, rows: SparkDataset[SplitRows]) -> list[Split]:
        rows.write_blocks(self.directory / name, SplitRows)
        return [stored.split for stored in block_codec.read_blocks(self.directory / name, SplitOnly)]

    def _store_in_tasks(self, tables: Mapping[int, FileTable]) -> list[Split]:
        reads = [read for index, table in tables.items() for read in task_reads.plan_reads(table, index, self.columns)]
        stored = self._store_splits("ranges", read_in_tasks(self.spark, self.engine, reads))
        if unsafe_files := sorted(splits.find_unsafe_files(stored)):
            reads = [task_reads.plan_whole_read(tables[index], index, self.columns) for index in unsafe_files]
            read_in_tasks(self.spark, self.engine, reads).write_blocks(self.directory / "files", SplitRows)
        return [*stored, *(Split(index, UNSPLIT_FILE, 0) for index in unsafe_files)]

    def _store_lines(self, name: str, files: _FileResolver, lines: DataFrame) -> list[Split]:
        stored = self._store_splits(name, SparkDataset(lines, partial(_parse_lines, files, self.columns), self.engine))
        if {split.file_index for split in stored} != set(files.tables):
            raise DataError(FILE_CHANGED_MESSAGE)
        return stored

    def _store_delimited(self, tables: Mapping[int, FileTable]) -> list[Split]:
        files = _FileResolver(tables)
        stored = self._store_lines("text", files, _read_lines(self.spark, files))
        unsafe = _FileResolver({index: tables[index] for index in splits.find_unsafe_files(stored)})
        if unsafe.tables:
            stored += self._store_lines("whole", unsafe, _repartition_by_file(_read_lines(self.spark, unsafe)))
        return stored

    def _store_parquet(self, name: str, tables: Mapping[int, FileTable], schema: pa.Schema) -> None:
        files = _FileResolver(tables)
        decode = partial(_decode_parquet, files, schema.names, self.columns)
        rows = SparkDataset(_read_parquet(self.spark, files, schema), decode, self.engine)
        rows.write_blocks(self.directory / name, SplitRows)

    def _store_on_driver(self, file_index: int, table: FileTable) -> None:
        with redact_errors(self.engine.verbose):
            stored = splits.wrap_numbered_rows(file_index, table.read_batches(file_index, self.columns))
            file = self.directory / f"driver/{file_index}.parquet"
            block_codec.write_rows(map(block_codec.to_row, stored), block_codec.get_block_schema(SplitRows), file)

    def read(self, tables: Mapping[int, FileTable]) -> SparkDataset[RawBatch]:
        """Read `tables`, which are keyed by file index."""
        in_tasks: dict[int, FileTable] = {}
        delimited: dict[int, FileTable] = {}
        parquet_by_schema: dict[pa.Schema, dict[int, FileTable]] = defaultdict(dict)
        for file_index, table in tables.items():
            schema = _get_spark_schema(table, self.columns) if isinstance(table, ParquetTable) else None
            if task_reads.is_supported(table) and self.engine.can_tasks_open(table.file.path):
                in_tasks[file_index] = table
            elif _is_visible_to_spark(table) and schema is not None:
                parquet_by_schema[schema][file_index] = table
            elif _is_visible_to_spark(table) and _can_split_lines(table):
                delimited[file_index] = table
            else:
                self._store_on_driver(file_index, table)
        for index, (schema, schema_tables) in enumerate(parquet_by_schema.items()):
            self._store_parquet(f"parquet{index}", schema_tables, schema)
        stored = self._store_in_tasks(in_tasks) if in_tasks else []
        stored += self._store_delimited(delimited) if delimited else []
        blocks = read_blocks(self.spark, self.engine, self.directory, SplitRows)
        return blocks.map(partial(splits.renumber_rows, splits.compute_row_offsets(stored)))
