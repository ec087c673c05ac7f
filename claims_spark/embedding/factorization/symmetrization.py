"""Distributed symmetrization: from lower-triangle blocks to full rows, for a matrix too large for one process."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.embedding.cooccurrence.matrix import CountBlock
from claims_spark.embedding.factorization.als import split_rows_by_cost
from claims_spark.embedding.factorization.objectives import Objective, RowProblems

#: Every half-iteration rereads the rows, and Spark reads chunks of this size twice as fast as whole blocks.
ENTRIES_PER_CHUNK = 2**20


@dataclass(frozen=True)
class RowFragment:
    """A subset of the entries in the rows of block `block_index`, in CSR form."""

    block_index: int
    indptr: Array
    columns: Array
    counts: Array
    is_lower: bool


def partition_transpose(objective: Objective, block_count: int, block: CountBlock) -> Iterator[tuple[int, RowFragment]]:
    """Yield the entries of `block`, and their transpose partitioned by destination block, keyed by block index."""
    lower = objective.build_lower_triangle(block)
    yield block.number, RowFragment(block.number, lower.indptr, lower.indices, lower.data, is_lower=True)
    transposed = lower.T.tocsr()
    codes = block.totals.rows.astype(np.int32)
    for index in range(block_count):
        fragment = transposed[index::block_count]
        yield index, RowFragment(index, fragment.indptr, codes[fragment.indices], fragment.data, is_lower=False)


def assemble_symmetric_rows(
    objective: Objective, block_count: int, fragments: list[RowFragment]
) -> Iterator[RowProblems]:
    """Merge the `fragments` of one block into full rows, and yield them in chunks."""
    rows = np.arange(fragments[0].block_index, objective.code_count, block_count)
    shape = (len(rows), objective.code_count)
    lower_fragment = next(fragment for fragment in fragments if fragment.is_lower)
    lower = sparse.csr_array((lower_fragment.counts, lower_fragment.columns, lower_fragment.indptr), shape)

    transposed = [fragment for fragment in fragments if not fragment.is_lower]
    row_indices = np.arange(len(rows), dtype=np.int32)
    entry_rows = np.concatenate([np.repeat(row_indices, np.diff(fragment.indptr)) for fragment in transposed])
    entry_columns = np.concatenate([fragment.columns for fragment in transposed])
    counts = np.concatenate([fragment.counts for fragment in transposed])
    # Converting from CSC orders each row without a sort.
    upper = sparse.csc_array((counts, (entry_rows, entry_columns)), shape).tocsr()
    symmetric = lower.maximum(upper)
    for chunk in split_rows_by_cost(symmetric, objective.config.dimensions, 1 + symmetric.nnz // ENTRIES_PER_CHUNK):
        yield objective.build_row_problems(rows[chunk], symmetric[chunk])
