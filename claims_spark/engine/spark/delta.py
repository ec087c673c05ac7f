"""Delta Lake tables and catalog views, through SQL and the DataFrame API alone, so that Spark Connect works."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, from_arrow_type

from claims_spark.engine.spark.errors import is_not_found
from claims_spark.errors import DataError
from claims_spark.storage.path import StoragePath

#: A path, or a name in the catalog.
TableIdentifier = StoragePath | str
_OWNER_MARKER = "written by claims-spark"
_DATA_PRESERVING_OPERATIONS = (
    *("OPTIMIZE", "VACUUM", "REORG", "CLUSTER BY"),
    *("SET TBLPROPERTIES", "UNSET TBLPROPERTIES", "UPGRADE PROTOCOL"),
)


@dataclass(frozen=True)
class TableVersion:
    """A Delta table's newest `version`, and the last one that changed its data."""

    table_id: str
    version: int
    data_version: int


def _quote_path(source_format: str, path: str) -> str:
    return f"{source_format}.`{path.replace('`', '``')}`"


def _to_sql_name(table: TableIdentifier) -> str:
    return table if isinstance(table, str) else _quote_path("delta", table.spark_uri)


def _read_history(spark: SparkSession, table: TableIdentifier) -> list[Row]:
    """Return the commits, newest first, or none if `table` is not Delta or its history is unreadable.

    Unity Catalog blocks the history of a table with a row filter or a column mask.
    """
    try:
        history = spark.sql(f"DESCRIBE HISTORY {_to_sql_name(table)}")
        return history.select("version", "operation", "userMetadata").collect()
    except PySparkException as error:
        # Without Delta's jars the statement is not understood, which matters only if the table is one of Delta's.
        is_not_delta = isinstance(error, AnalysisException) and (isinstance(table, str) or "DELTA_" in str(error))
        if not is_not_delta and "FEATURE_NOT_SUPPORTED" not in str(error):
            raise
        return []


def get_table_version(spark: SparkSession, table: TableIdentifier) -> TableVersion | None:
    if not (history := _read_history(spark, table)):
        return None
    changes = [commit.version for commit in history if not commit.operation.startswith(_DATA_PRESERVING_OPERATIONS)]
    detail = spark.sql(f"DESCRIBE DETAIL {_to_sql_name(table)}").select("id").collect()[0]
    return TableVersion(detail.id, history[0].version, changes[0] if changes else history[-1].version)


def read(spark: SparkSession, table: TableIdentifier, version: int | None = None) -> DataFrame:
    """Read a catalog table in any format, or a Delta table at a path."""
    reader = spark.read if version is None else spark.read.option("versionAsOf", version)
    return reader.table(table) if isinstance(table, str) else reader.format("delta").load(table.spark_uri)


def translate_read_error(path: str, error: AnalysisException) -> DataError:
    """Return the error for a table that Spark cannot resolve, which may be missing or may lack a privilege."""
    if is_not_found(error):
        return DataError(f"no file, folder or table named {path}")
    return DataError(f"cannot read the table {path}: {str(error).strip().splitlines()[0]}")


def read_parquet(spark: SparkSession, directories: Sequence[StoragePath], schema: pa.Schema) -> DataFrame:
    """Read an output table. A column that an older directory lacks is null."""
    uris = [directory.escaped_spark_uri for directory in directories]
    return spark.read.schema(from_arrow_schema(schema)).parquet(*uris)


def _table_exists(spark: SparkSession, table: TableIdentifier) -> bool:
    if isinstance(table, str):
        return spark.catalog.tableExists(table)
    return any(file.name.endswith(".json") for file in (table / "_delta_log").list_entries())


def validate_ownership(spark: SparkSession, table: TableIdentifier) -> None:
    """Raise `DataError` if `table` exists and this package did not write it."""
    if not _table_exists(spark, table):
        # A killed first write leaves a directory with a log but no commit.
        if isinstance(table, str) or not table.list_entries() or (table / "_delta_log").exists():
            return
    elif isinstance(table, str) and spark.catalog.getTable(table).description == _OWNER_MARKER:  # noqa: SIM114
        return
    elif any(_OWNER_MARKER in (commit.userMetadata or "") for commit in _read_history(spark, table)):
        return
    raise DataError(f"{table} exists and was not {_OWNER_MARKER}, so it is left alone; choose another output")


def _add_new_columns(frame: DataFrame, table: TableIdentifier) -> None:
    """Add the columns of `frame` that `table` lacks because a previous release wrote it."""
    spark = frame.sparkSession
    stored_columns = read(spark, table).columns
    for name, data_type in frame.dtypes:
        if name not in stored_columns:
            spark.sql(f"ALTER TABLE {_to_sql_name(table)} ADD COLUMNS (`{name}` {data_type})")


def write(frame: DataFrame, table: TableIdentifier, lineage: Mapping[str, Any], where: str | None = None) -> int | None:
    """Replace the table, or its rows that satisfy `where`, in one commit that carries `lineage`.

    Return the new version, or None if the table's history cannot be read.
    """
    metadata = json.dumps({"note": _OWNER_MARKER, **lineage})
    writer = frame.write.format("delta").mode("overwrite").option("userMetadata", metadata)
    writer = writer.option("replaceWhere", where) if where else writer.option("overwriteSchema", "true")
    if where and _table_exists(frame.sparkSession, table):
        _add_new_columns(frame, table)
    if isinstance(table, str):
        writer.saveAsTable(table)
    else:
        writer.save(table.spark_uri)
    # Replacing an empty table by an empty one makes no commit, so the version is looked up.
    return next((int(commit.version) for commit in _read_history(frame.sparkSession, table)), None)


def ensure_schema(spark: SparkSession, name: str) -> None:
    """Create the schema `name` if it is missing. Unity Catalog requires CREATE SCHEMA even with IF NOT EXISTS."""
    if not spark.catalog.databaseExists(name):
        spark.sql(f"CREATE SCHEMA IF NOT EXISTS {name}")


def write_view(spark: SparkSession, name: str, directories: Sequence[StoragePath], schema: pa.Schema) -> None:
    """Create or replace the catalog view `name` over the Parquet `directories`."""
    nulls = {field.name: f"CAST(NULL AS {from_arrow_type(field.type).simpleString()}) " for field in schema}
    selects = []
    for directory in directories:
        stored_columns = spark.read.parquet(directory.escaped_spark_uri).columns
        columns = ", ".join(f"{'' if key in stored_columns else null}`{key}`" for key, null in nulls.items())
        selects.append(f"SELECT {columns} FROM {_quote_path('parquet', directory.escaped_spark_uri)}")
    spark.sql(f"CREATE OR REPLACE VIEW {name} COMMENT '{_OWNER_MARKER}' AS {' UNION ALL '.join(selects)}")
