"""Collection of the values that cannot be used, each with its file, row and reason."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array
from claims_spark.sources.raw_batch import RawBatch

NO_PATIENT = "no patient id"
ROUNDED_PATIENT = "patient id rounded by a spreadsheet"
ROW_OF_TOTALS = "row of totals or notes"

_MAX_VALUE_LENGTH = 200
#: `file_index` indexes the source's files. `row` is 0 if unknown, and `column` is empty for a whole row.
REJECT_SCHEMA = pa.schema(
    {"source": pa.string(), "file_index": pa.int32(), "row": pa.int64()}
    | {"column": pa.string(), "value": pa.string(), "reason": pa.string(), "codes_lost": pa.int32()}
)


def build_reject_table(
    source: str, file_indices: Array, rows: Array, column: str, values: pa.Array, reason: str, codes_lost: Array | int
) -> pa.Table:
    sources, columns, reasons = (pa.repeat(constant, len(rows)) for constant in (source, column, reason))
    truncated = pc.utf8_slice_codeunits(values, 0, _MAX_VALUE_LENGTH)
    lost_counts = np.broadcast_to(codes_lost, len(rows)).astype(np.int32)
    arrays = [sources, file_indices, rows, columns, truncated, reasons, lost_counts]
    return pa.table(arrays, names=REJECT_SCHEMA.names).cast(REJECT_SCHEMA)


class RejectedValues:
    """Collector of the rejected values of one batch."""

    def __init__(self, source: str, batch: RawBatch) -> None:
        self._source = source
        self._batch = batch
        self._tables = [REJECT_SCHEMA.empty_table()]

    def add(
        self, rows: Array, column: str, reason: str, codes_lost: Array | int = 0, values: pa.Array | None = None
    ) -> None:
        """Reject the values of `column` at the batch indices `rows`. `values` replaces the values that are recorded."""
        if not len(rows):
            return
        if values is None and column:
            values = self._batch.get_column(column).take(rows).dictionary_decode()
        elif values is None:
            values = pa.nulls(len(rows), pa.string())
        file_indices, row_numbers = self._batch.file_indices[rows], self._batch.row_numbers[rows]
        table = build_reject_table(self._source, file_indices, row_numbers, column, values, reason, codes_lost)
        self._tables.append(table)

    def add_by_reason(
        self, reasons: Array, descriptions: Sequence[str], column: str, codes_lost: Array | None = None
    ) -> None:
        """Reject each row whose entry in `reasons`, an index into `descriptions`, is not 0."""
        for reason in np.unique(reasons[reasons > 0]).tolist():
            rows = np.flatnonzero(reasons == reason)
            self.add(rows, column, descriptions[reason], 0 if codes_lost is None else codes_lost[rows])

    def to_table(self) -> pa.Table:
        return pa.concat_tables(self._tables)
