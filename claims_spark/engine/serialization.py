"""The serialization of values between tasks, which both engines share."""

import pickle
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from claims_spark.storage.block_codec import to_binary_array

#: A pickled value in a shuffle. These rows do not outlive their stage, and are never part of an output.
KEYED_VALUE_SCHEMA = pa.schema({"key": pa.int32(), "value": pa.binary()})


def to_keyed_row(key: int, value: Any) -> pa.Table:
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "lz4") as stream:
        pickle.dump(value, stream, protocol=5)
    return pa.table([pa.array([key], pa.int32()), to_binary_array(sink.getvalue())], schema=KEYED_VALUE_SCHEMA)


def from_keyed_rows(rows: pa.Table | pa.RecordBatch) -> Iterator[tuple[int, Any]]:
    for key, value in zip(rows["key"], rows["value"], strict=True):
        with pa.CompressedInputStream(pa.BufferReader(value.as_buffer()), "lz4") as stream:
            yield key.as_py(), pickle.load(stream)


def conform_to_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    return table.select(schema.names).cast(schema)
