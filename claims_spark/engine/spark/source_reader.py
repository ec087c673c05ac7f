"""Reading an input on Spark (files, tables, a query or a DataFrame), with its derived columns, filter and reversals."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, NumericType, TimestampType

from claims_spark.common.arrays import group_indices_by_key, to_mask
from claims_spark.config.sources import InputConfig, SourceConfig
from claims_spark.engine.base import Engine, SourceRows
from claims_spark.engine.spark import delta
from claims_spark.engine.spark.dataset import Batches, SparkDataset, coalesce_batches, quote_column, union_frames
from claims_spark.engine.spark.file_reader import FileReader
from claims_spark.errors import ConfigError
from claims_spark.sources import column_matching
from claims_spark.sources.discovery import SkippedFile
from claims_spark.sources.file_set import QUERY_SOURCE_NAME, FileSet, SourceFile, inspect_files
from claims_spark.sources.path_types import detect_path_type, resolve_query_tables
from claims_spark.sources.raw_batch import RawBatch, RowError

# Columns that carry each row's provenance through SQL.
_FILE_INDEX, _ROW, _ERROR = "_claims_spark_origin", "_claims_spark_row", "_claims_spark_fault"
_PROVENANCE = pa.schema({_FILE_INDEX: pa.int32(), _ROW: pa.int32(), _ERROR: pa.int8()})
_SECONDS_PER_DAY = 86_400


@contextlib.contextmanager
def _attribute_errors_to(key: str) -> Iterator[None]:
    try:
        yield
    except AnalysisException as error:
        raise ConfigError(f"{key}: {str(error).strip().splitlines()[0]}") from None


def _analyze(frame: DataFrame) -> DataFrame:
    """Return `frame` after forcing its analysis, which Spark Connect would defer."""
    _ = frame.schema
    return frame


def _to_sql_rows(rows: RawBatch) -> Iterator[pa.Table]:
    """Yield `rows` as a table with provenance columns, in which empty strings are null."""
    table = {}
    for name in rows.table.column_names:
        column = rows.get_column(name)
        table[name] = pc.if_else(pc.equal(column.dictionary, ""), None, column.dictionary).take(column.indices)
    provenance = {_FILE_INDEX: np.full(len(rows), rows.file_index), _ROW: rows.row_numbers, _ERROR: rows.errors}
    yield pa.table(table | provenance)


def _from_sql_rows(header: Sequence[str], batches: Batches) -> Iterator[RawBatch]:
    for table in coalesce_batches(batches):
        for file_index, indices in group_indices_by_key(table[_FILE_INDEX].to_numpy()):
            file_rows = table.take(indices).combine_chunks()
            columns = {name: file_rows[f"column{index}"].chunk(0) for index, name in enumerate(header)}
            errors = file_rows[_ERROR].to_numpy().astype(np.int8)
            # A malformed row is rejected whatever the filter returns for its empty values.
            kept = to_mask(file_rows["kept"].chunk(0)) | (errors != RowError.NONE)
            rows = RawBatch.from_columns(file_index, columns, file_rows[_ROW].to_numpy())
            is_reversal = to_mask(file_rows["reversal"].chunk(0))
            yield replace(rows, errors=errors, is_kept=kept, is_reversal=is_reversal).drop_blank_rows()


def _is_numeric(dtype: DataType) -> bool:
    return _is_numeric(dtype.elementType) if isinstance(dtype, ArrayType) else isinstance(dtype, NumericType)


def _convert_timestamp(name: str, data_type: DataType) -> Column:
    """Return the column `name`, with a timestamp converted to its UTC date whatever the session's time zone."""
    if not isinstance(data_type, TimestampType):
        return quote_column(name)
    return F.date_from_unix_date(F.floor(F.unix_seconds(quote_column(name)) / _SECONDS_PER_DAY).cast("int"))


def _parse_condition(frame: DataFrame, key: str, sql: str) -> Column:
    with _attribute_errors_to(key):
        _analyze(frame.where(sql))
    return F.expr(sql)


@dataclass
class SourceReader:
    """The reader of one input. Delta tables are read at the `versions` that were fingerprinted."""

    engine: Engine
    spark: SparkSession
    silence_log: Callable[[], contextlib.AbstractContextManager[None]]
    spec: InputConfig
    versions: Mapping[str, int]
    source_files: list[SourceFile] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)

    def _inspect_files(self, paths: Sequence[str]) -> FileSet:
        file_set = inspect_files(self.engine.list_files(paths), self.spec)
        self.skipped += file_set.skipped
        return file_set

    def _read_files(self, file_set: FileSet, header: Sequence[str]) -> SparkDataset[RawBatch]:
        reader = FileReader(self.spark, self.engine, self.engine.allocate_scratch(), header)
        tables = dict(enumerate(file_set.tables, len(self.source_files)))
        self.source_files += file_set.source_files
        return reader.read(tables)

    def _read_files_as_frame(self, file_set: FileSet, header: Sequence[str]) -> DataFrame:
        schema = pa.schema([*pa.schema(dict.fromkeys(header, pa.string())), *_PROVENANCE])
        return self._read_files(file_set, header).map(_to_sql_rows).to_frame(schema)

    def _add_provenance(self, frame: DataFrame, source_file: SourceFile) -> DataFrame:
        """Return `frame`, which was not read from files, with canonical column names and provenance columns."""
        self.source_files.append(source_file)
        renamed = frame.toDF(*column_matching.apply_aliases(frame.columns, self.spec.aliases))
        return renamed.withColumns({_FILE_INDEX: F.lit(len(self.source_files) - 1), _ROW: F.lit(0), _ERROR: F.lit(0)})

    def _read_table(self, path: str) -> DataFrame:
        table = self.engine.resolve_path(path) if detect_path_type(path, self.engine.resolve_path) == "delta" else path
        try:
            frame = _analyze(delta.read(self.spark, table, self.versions.get(path)))
        except AnalysisException as error:
            raise delta.translate_read_error(path, error) from None
        return self._add_provenance(frame, SourceFile(path, path))

    def _are_files(self, paths: Sequence[str]) -> bool:
        are_files = {detect_path_type(path, self.engine.resolve_path) == "files" for path in paths}
        if len(are_files) > 1:
            raise ConfigError(f"path: {', '.join(paths)} are not all files; check the names, or make each a source")
        return are_files.pop()

    def _read_query(self, query: str, views: contextlib.ExitStack) -> SourceRows:
        malformed = []
        for name, paths in resolve_query_tables(self.spec, self.engine.resolve_path).items():
            if self._are_files(paths):
                file_set = self._inspect_files(paths)
                frame = self._read_files_as_frame(file_set, file_set.header)
                malformed.append(frame.where(F.col(_ERROR) != 0).select(*_PROVENANCE.names))
            else:
                frame = union_frames([self._read_table(path) for path in paths])
            view = f"claims_spark_{uuid.uuid4().hex}"
            frame.where(F.col(_ERROR) == 0).drop(*_PROVENANCE.names).createTempView(view)
            views.callback(self.spark.catalog.dropTempView, view)
            query = query.replace(f"{{{name}}}", view)
        numeric = frozenset(name for source_file in self.source_files for name in source_file.numeric_keys)
        query_source = SourceFile(QUERY_SOURCE_NAME, QUERY_SOURCE_NAME, numeric)
        with _attribute_errors_to("query"):
            result = self._add_provenance(self.spark.sql(query), query_source)
        column_matching.validate_header(self.spec, result.columns, QUERY_SOURCE_NAME)
        selected = [*column_matching.select_used_columns(self.spec, result.columns), *_PROVENANCE.names]
        return self._read_frame(union_frames([result.select(*map(quote_column, selected)), *malformed]), result.columns)

    def _add_derived_columns(self, frame: DataFrame) -> tuple[DataFrame, list[str]]:
        """Return the frame that the filter sees, where absent optional columns are null, and its actual columns."""
        names = [name for name in self.spec.optional if not column_matching.is_pattern(name)]
        absent = [name for name in dict.fromkeys(names) if not column_matching.match_columns([name], frame.columns)]
        frame = frame.select("*", *(F.lit(None).cast("string").alias(name) for name in absent))
        for name, expression in self.spec.derive.items():
            with _attribute_errors_to(f"derive.{name}"):
                frame = _analyze(frame.withColumn(name, F.expr(expression)))
        synthetic = {*absent, *_PROVENANCE.names} - self.spec.derive.keys()
        return frame, [name for name in frame.columns if name not in synthetic]

    def _read_frame(self, frame: DataFrame, all_columns: Sequence[str]) -> SourceRows:
        frame, present_columns = self._add_derived_columns(frame)
        reversal_sql = self.spec.reversal_sql if isinstance(self.spec, SourceConfig) else None
        kept = _parse_condition(frame, "filter", self.spec.filter or "true")
        is_reversal = _parse_condition(frame, "reversal.when", reversal_sql or "false")
        header = column_matching.match_columns(column_matching.get_all_patterns(self.spec), present_columns)
        types = {column.name: column.dataType for column in frame.schema}
        values = [_convert_timestamp(name, types[name]).alias(f"column{index}") for index, name in enumerate(header)]
        projected = frame.select(*values, *_PROVENANCE.names, kept.alias("kept"), is_reversal.alias("reversal"))

        batches = SparkDataset(projected, partial(_from_sql_rows, header), self.engine)
        directory = self.engine.allocate_scratch()
        # Spark logs a value that SQL fails to convert, and that value may be a patient's id.
        with self.silence_log() if self.spec.uses_sql else contextlib.nullcontext():
            batches.write_blocks(directory, RawBatch)
        numeric = {column_matching.normalize_name(name) for name in header if _is_numeric(types[name])}
        source_files = [replace(file, numeric_keys=file.numeric_keys | numeric) for file in self.source_files]
        blocks = self.engine.read_blocks(directory, RawBatch)
        return SourceRows(blocks, header, [*all_columns, *self.spec.derive], source_files, self.skipped)

    def read(self, override: DataFrame | None = None) -> SourceRows:
        """Read the input, or the `override` frame instead."""
        if override is not None:
            frame = self._add_provenance(override, SourceFile("the DataFrame", "the DataFrame"))
            column_matching.validate_header(self.spec, frame.columns, "the DataFrame")
            return self._read_frame(frame, frame.columns)
        if self.spec.query:
            with contextlib.ExitStack() as views:
                return self._read_query(self.spec.query, views)
        if not self.spec.path:
            raise ConfigError("path: say where the table is, or give a query")
        if not self._are_files(self.spec.path):
            frames = {path: self._read_table(path) for path in self.spec.path}
            for path, frame in frames.items():
                column_matching.validate_header(self.spec, frame.columns, path)
            frame = union_frames(list(frames.values()))
            return self._read_frame(frame, frame.columns)

        file_set = self._inspect_files(self.spec.path)
        file_set.require_columns(self.spec)
        header = column_matching.select_used_columns(self.spec, file_set.header)
        if self.spec.uses_sql:
            return self._read_frame(self._read_files_as_frame(file_set, header), file_set.header)
        return SourceRows(self._read_files(file_set, header), header, file_set.header, self.source_files, self.skipped)
