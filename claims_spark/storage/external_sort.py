"""External sort, for tables that need not fit in memory."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, group_indices_by_key

_ROWS_PER_PART = 2**19


def _take_rows(batches: list[pa.RecordBatch], rows: Array) -> pa.Table:
    """Take `rows` from across `batches`. Arrow's `take` would first concatenate the batches in memory."""
    starts = np.cumsum([0, *map(len, batches)])
    indices_by_batch = dict(group_indices_by_key(np.searchsorted(starts, rows, side="right") - 1))
    taken = [batches[index].take(rows[indices] - starts[index]) for index, indices in indices_by_batch.items()]
    return pa.Table.from_batches(taken).take(np.argsort(np.concatenate(list(indices_by_batch.values()))))


def sort_on_disk(chunks: Iterable[pa.Table], schema: pa.Schema, order: Sequence[tuple[str, str]]) -> Iterator[pa.Table]:
    """Yield the rows in `order`, nulls last. They spill to an unnamed file, and only the permutation is in memory."""
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for chunk in chunks:
                writer.write_table(chunk.cast(schema))
        file.flush()
        buffer = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    batches = [batch for batch in pa.ipc.open_stream(buffer) if len(batch)]
    rows = pc.sort_indices(pa.Table.from_batches(batches, schema), sort_keys=list(order)).to_numpy()
    for start in range(0, len(rows), _ROWS_PER_PART):
        yield _take_rows(batches, rows[start : start + _ROWS_PER_PART].astype(np.int64))
