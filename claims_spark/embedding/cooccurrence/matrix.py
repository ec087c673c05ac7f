"""The co-occurrence counts: the lower triangle of a symmetric matrix, partitioned into blocks of rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.embedding.cooccurrence.vocabulary import Vocabulary

#: The fixed-point scale of weights, in which 1 / distance is exact up to a distance of 16.
WEIGHT_UNIT = 720_720 * 16
_PAIRS_PER_TABLE = 2**19


@dataclass(frozen=True)
class BlockLayout:
    """Round-robin partitioning, which balances the blocks: block b has the rows b, b + block_count, and so on."""

    code_count: int
    block_count: int

    def get_rows(self, block_index: int) -> Array:
        return np.arange(block_index, self.code_count, self.block_count, dtype=np.int64)


@dataclass(frozen=True)
class PairCounts:
    """Rows in CSR form. Each entry has a pair's summed weight and its number of distinct patients."""

    indptr: Array
    columns: Array
    weights: Array
    patients: Array


@dataclass(frozen=True)
class RowTotals:
    """For each of `rows`: its `weights` over all codes, in both triangles, and its number of `patients`.

    `patient_pair_count` is the sum of the patient counts of these rows' pairs in the lower triangle.
    """

    rows: Array
    weights: Array
    patients: Array
    patient_pair_count: int


@dataclass(frozen=True)
class CountBlock:
    """The rows of the block whose index is `number`. The field names are stored as column names."""

    number: int
    pairs: PairCounts
    totals: RowTotals

    @property
    def entry_rows(self) -> Array:
        return np.repeat(self.totals.rows.astype(np.int32), np.diff(self.pairs.indptr))


@dataclass(frozen=True)
class TotalsOnly:
    totals: RowTotals


def merge_row_totals(blocks: Iterable[TotalsOnly | CountBlock]) -> RowTotals:
    """Return the totals of all rows, in row order."""
    totals = [block.totals for block in blocks]
    rows = np.concatenate([each.rows for each in totals])
    order = np.argsort(rows)
    weights = np.concatenate([each.weights for each in totals])
    patients = np.concatenate([each.patients for each in totals])
    return RowTotals(rows[order], weights[order], patients[order], sum(each.patient_pair_count for each in totals))


def iter_pair_tables(vocabulary: Vocabulary, weight_is_patients: bool, block: CountBlock) -> Iterator[pa.Table]:
    """Yield the `cooccurrences` table: each unordered pair once, with the more frequent code first."""
    rows = block.entry_rows
    for start in range(0, len(rows), _PAIRS_PER_TABLE):
        batch = slice(start, start + _PAIRS_PER_TABLE)
        patients = block.pairs.patients[batch].astype(np.int64)
        weight = patients.astype(np.float64) if weight_is_patients else block.pairs.weights[batch] / WEIGHT_UNIT
        codes = vocabulary.build_pair_columns(block.pairs.columns[batch], rows[batch])
        yield pa.table(codes | {"weight": weight, "patients": patients})
