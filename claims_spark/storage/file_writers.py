"""Writing a table as one file for other programs: CSV, Parquet or word2vec text."""

import contextlib
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from claims_spark.errors import ConfigError
from claims_spark.storage.path import StoragePath
from claims_spark.storage.unnamed_files import write_unnamed

WORD2VEC_EXTENSIONS = (".txt", ".vec", ".w2v")
CSV_EXTENSIONS = (".csv", ".csv.gz")
_FORMULA_PREFIX = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_NUMBER_PATTERN = r"-?\d+(\.\d+)?(e[+-]?\d+)?"


def _join_lists(lists: pa.Array) -> pa.Array:
    """Join each list with semicolons. A date range is written `start/end`."""
    if not pa.types.is_struct(lists.type.value_type):
        return pc.binary_join(lists.cast(pa.list_(pa.string())), ";")
    strings = [";".join(f"{span['start']}/{span['end']}" for span in spans or ()) for spans in lists.to_pylist()]
    return pa.array(strings, pa.string())


def _escape_formulas(column: pa.Array) -> pa.Array:
    """Join any lists in `column`, and prefix an apostrophe to each string that a spreadsheet would evaluate."""
    if pa.types.is_list(column.type):
        column = _join_lists(column)
    if not pa.types.is_string(column.type):
        return column
    is_formula = pc.match_substring_regex(column, _FORMULA_PREFIX)
    is_numeric = pc.match_substring_regex(column, rf"^{_NUMBER_PATTERN}(;{_NUMBER_PATTERN})*$")
    return pc.if_else(pc.and_not(is_formula, is_numeric), pc.binary_join_element_wise("'", column, ""), column)


def write_tables(tables: Iterable[pa.Table], schema: pa.Schema, file: StoragePath) -> int:
    """Write CSV or Parquet, according to the extension of `file`, and return the row count."""
    name = file.name.lower()
    is_csv = name.endswith(CSV_EXTENSIONS)
    if not is_csv and not name.endswith(".parquet"):
        raise ConfigError(
            f"{file.name}: end the name in .csv, .csv.gz or .parquet, or in .txt for embeddings as word2vec"
        )
    flat = pa.schema({field.name: pa.string() if pa.types.is_list(field.type) else field.type for field in schema})
    row_count = 0
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(write_unnamed(file))
        if name.endswith(".gz"):
            stream = stack.enter_context(pa.CompressedOutputStream(stream, "gzip"))
        writer = stack.enter_context(csv.CSVWriter(stream, flat) if is_csv else pq.ParquetWriter(stream, schema))
        for table in tables:
            rows = table.cast(schema)
            if is_csv:
                rows = pa.table([_escape_formulas(column.combine_chunks()) for column in rows.columns], schema=flat)
            writer.write_table(rows)
            row_count += len(rows)
    return row_count


def write_word2vec(names: list[str], vectors: Any, file: StoragePath) -> None:
    with write_unnamed(file) as stream:
        stream.write(f"{len(names)} {vectors.shape[1]}\n".encode())
        for name, vector in zip(names, vectors, strict=True):
            word = "_".join(name.split())
            stream.write(f"{word} {' '.join(map(str, vector))}\n".encode())
