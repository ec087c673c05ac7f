"""Constructors of CSR matrices with the dtypes that torch and scikit-learn expect."""

import numpy as np
from scipy import sparse

from claims_spark.common.arrays import Array, mark_run_starts


def build_csr_matrix(values: Array, columns: Array, indptr: Array, width: int) -> sparse.csr_array:
    """Return a CSR matrix with float32 values and int32 indices."""
    columns, indptr = columns.astype(np.int32, copy=False), indptr.astype(np.int32, copy=False)
    return sparse.csr_array((values.astype(np.float32, copy=False), columns, indptr), shape=(len(indptr) - 1, width))


def build_indicator_matrix(indptr: Array, columns: Array, width: int) -> sparse.csr_array:
    """Return a CSR matrix in which row `i` has a one in each of `columns[indptr[i]:indptr[i + 1]]`."""
    return build_csr_matrix(np.ones(len(columns), np.float32), columns, indptr, width)


def build_from_flat_indices(flat_indices: Array, values: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """Return the non-zero `values` at the sorted, distinct `flat_indices`, each of which is `row * width + column`."""
    is_stored = values != 0
    rows, columns = np.divmod(flat_indices[is_stored], max(shape[1], 1))
    return build_csr_matrix(values[is_stored], columns, np.searchsorted(rows, np.arange(shape[0] + 1)), shape[1])


def build_multi_hot(rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a one at each distinct `(row, column)`. Negative `columns` are ignored."""
    flat_indices = np.sort((rows * shape[1] + columns)[columns >= 0])
    flat_indices = flat_indices[mark_run_starts(flat_indices)]
    return build_from_flat_indices(flat_indices, np.ones(len(flat_indices), np.float32), shape)
