"""The Parquet files that one task writes for a table or for blocks, on either engine."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from claims_spark.engine.serialization import conform_to_schema
from claims_spark.sources.raw_batch import STRING_DICTIONARY
from claims_spark.storage import block_codec, parquet
from claims_spark.storage.path import StoragePath

_VALUES_PER_WRITE = 2**14


def _choose_encodings(schema: pa.Schema) -> dict[str, Any]:
    """Return the options of a Parquet writer. It would build a dictionary of every column, which is slow on numbers."""
    integers = [field.name for field in schema if pa.types.is_integer(field.type) or pa.types.is_date(field.type)]
    others = [field for field in schema if field.name not in integers and not pa.types.is_floating(field.type)]
    return {
        "column_encoding": dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        "use_dictionary": [field.name + (".list.element" if pa.types.is_list(field.type) else "") for field in others],
        # Rows are not sorted by any string column, so row-group statistics on strings would help no reader.
        "write_statistics": [field.name for field in schema if field.type != pa.string()],
        "write_batch_size": _VALUES_PER_WRITE,
    }


def _write_parquet(tables: Iterator[pa.Table], schema: pa.Schema, file: StoragePath) -> None:
    if (first := next(tables, None)) is None:
        return
    encoded = {name for name in schema.names if first[name].type == STRING_DICTIONARY}
    file_schema = pa.schema(field.with_type(STRING_DICTIONARY) if field.name in encoded else field for field in schema)
    # A stored schema would make Arrow read the dictionaries back as dictionaries.
    options = _choose_encodings(schema) | {"store_schema": file_schema == schema}
    with file.open_atomic() as stream, pq.ParquetWriter(stream, file_schema, **options) as writer:
        for table in chain([first], tables):
            writer.write_table(conform_to_schema(table, file_schema))


def _write_partitions(table: pa.Table, partition_by: Sequence[str], directory: StoragePath, name: str) -> None:
    """Write one file for each Hive partition. Only shards are partitioned, and they have few, large rows."""
    rows_by_directory: dict[str, list[int]] = {}
    for row, values in enumerate(table.select(partition_by).to_pylist()):
        rows_by_directory.setdefault("/".join(f"{key}={value}" for key, value in values.items()), []).append(row)
    for path, rows in rows_by_directory.items():
        partition = table.drop_columns(list(partition_by)).take(rows)
        block_codec.write_rows([partition], partition.schema, directory / path / name)


def write_table_part(
    schema: pa.Schema, partition_by: Sequence[str], directory: StoragePath, task_index: int, items: Iterable[pa.Table]
) -> None:
    """Write the tables of one task under `directory`. A task without rows writes no file."""
    tables = (table for table in items if len(table))
    if not partition_by:
        _write_parquet(tables, schema, directory / f"part-{task_index:05}.parquet")
        return
    for table_index, table in enumerate(tables):
        file_name = f"part-{task_index:05}-{table_index}.parquet"
        _write_partitions(conform_to_schema(table, schema), partition_by, directory, file_name)


def write_schema_if_empty(schema: pa.Schema, partition_by: Sequence[str], directory: StoragePath) -> None:
    """Write a file without rows if no task wrote one, so that readers find the columns of an unpartitioned table."""
    if not partition_by and not parquet.list_data_files(directory):
        parquet.write_file(schema.empty_table(), directory / "part-00000.parquet")


def write_block_part(block_type: type, directory: StoragePath, task_index: int, blocks: Iterable[Any]) -> None:
    """Write the `blocks` of one task under `directory`."""
    schema = block_codec.get_block_schema(block_type)
    block_codec.write_rows(map(block_codec.to_row, blocks), schema, directory / f"part-{task_index:05}.parquet")
