"""Blocks: dataclasses of Arrow tables and NumPy arrays, each stored as one Parquet row.

Spark's JVM is slow on many small rows and fast on a few large ones, so a block of millions of events is one row with
a binary column for each field. A reader may pass a dataclass with a subset of those fields, and the other columns are
never read. A nested dataclass is stored with its field names, which must equal the reader's.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_type_hints

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from claims_spark.errors import DataError
from claims_spark.storage import parquet
from claims_spark.storage.array_packing import pack_array, unpack_array
from claims_spark.storage.path import StoragePath

_TABLE_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
# A nested dataclass starts with this marker, a 2-byte length, and its comma-separated field names.
_HEADER_MARKER = b"FIELDS"


@cache
def _get_field_types(block_type: Any) -> dict[str, Any]:
    hints = get_type_hints(block_type)
    return {field.name: hints[field.name] for field in fields(block_type)}


def get_block_schema(block_type: Any) -> pa.Schema:
    return pa.schema(dict.fromkeys(_get_field_types(block_type), pa.binary()))


def _build_mismatch_error(block_type: Any, stored_names: list[str]) -> DataError:
    return DataError(
        f"a stored {block_type.__name__} block has the fields {stored_names}, but this release expects "
        f"{list(_get_field_types(block_type))}; recompute it with `claims-spark run --force`"
    )


def _write_value(value: Any, sink: pa.NativeFile) -> None:
    """Write a table, a 1-D array or an integer as one Arrow stream, and a dataclass as a header and its fields."""
    if is_dataclass(value):
        names = [field.name for field in fields(value)]
        header = ",".join(names).encode()
        # Padding keeps the Arrow buffers that follow aligned to 8 bytes.
        header += b" " * (-len(header) % 8)
        sink.write(_HEADER_MARKER + len(header).to_bytes(2) + header)
        for name in names:
            _write_value(getattr(value, name), sink)
        return
    is_table = isinstance(value, pa.Table)
    table = value if is_table else pack_array(np.atleast_1d(value))
    with pa.ipc.new_stream(sink, table.schema, options=_TABLE_OPTIONS if is_table else None) as writer:
        writer.write_table(table)


def _read_value(value_type: Any, source: pa.NativeFile) -> Any:
    if isinstance(value_type, type) and is_dataclass(value_type):
        has_header = source.read(len(_HEADER_MARKER)) == _HEADER_MARKER
        names = source.read(int.from_bytes(source.read(2))).decode().strip().split(",") if has_header else []
        field_types = _get_field_types(value_type)
        if field_types.keys() != set(names):
            raise _build_mismatch_error(value_type, names)
        return value_type(**{name: _read_value(field_types[name], source) for name in names})
    table = pa.ipc.open_stream(source, options=_READ_OPTIONS).read_all()
    if value_type is pa.Table:
        return table
    values = unpack_array(table)
    return value_type(values[0]) if value_type in (int, bool) else values


def to_binary_array(data: pa.Buffer) -> pa.Array:
    """Return an array of one binary value that shares the memory of `data`."""
    offsets = pa.py_buffer(np.array([0, data.size], np.int32))
    return pa.Array.from_buffers(pa.binary(), 1, [None, offsets, data])


def to_row(block: Any) -> pa.Table:
    columns = {}
    for field in fields(block):
        sink = pa.BufferOutputStream()
        _write_value(getattr(block, field.name), sink)
        columns[field.name] = to_binary_array(sink.getvalue())
    return pa.table(columns)


def from_rows[Block](block_type: Callable[..., Block], rows: pa.Table | pa.RecordBatch) -> Iterator[Block]:
    """Yield the block in each of `rows`. Its arrays are read-only."""
    field_types = _get_field_types(block_type)
    # Arrow omits a requested column that the file lacks, and Spark fills it with nulls.
    stored_names = [name for name in rows.schema.names if not rows[name].null_count]
    if field_types.keys() - stored_names:
        raise _build_mismatch_error(block_type, stored_names)
    for row in range(len(rows)):
        sources = {name: pa.BufferReader(rows[name][row].as_buffer()) for name in field_types}
        yield block_type(**{name: _read_value(field_types[name], source) for name, source in sources.items()})


def write_rows(rows: Iterable[pa.Table], schema: pa.Schema, file: StoragePath) -> None:
    """Stream large binary `rows` to `file`, each as one row group."""
    small_columns = [field.name for field in schema if field.type != pa.binary()]
    options = {"compression": "none", "use_dictionary": False, "write_statistics": small_columns}
    with file.open_atomic() as stream, pq.ParquetWriter(stream, schema, **options) as writer:
        for row in rows:
            writer.write_table(row)


def iter_row_groups(directory: StoragePath) -> Iterator[tuple[StoragePath, int]]:
    """Yield `(file, row_group_index)` for each row group under `directory`."""
    for file in parquet.list_data_files(directory):
        with parquet.open_file(file) as reader:
            count = reader.num_row_groups
        yield from ((file, index) for index in range(count))


def read_row_group[Block](block_type: Callable[..., Block], file: StoragePath, index: int) -> Iterator[Block]:
    with parquet.open_file(file) as reader:
        rows = reader.read_row_group(index, list(_get_field_types(block_type)), use_threads=False)
    return from_rows(block_type, rows)


def read_blocks[Block](directory: StoragePath, block_type: type[Block]) -> Iterator[Block]:
    """Yield the blocks under `directory` one at a time, in this process."""
    for file, index in iter_row_groups(directory):
        yield from read_row_group(block_type, file, index)
