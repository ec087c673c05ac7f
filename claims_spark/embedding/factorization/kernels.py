"""An ALS half-iteration: one weighted ridge regression for each row of a sparse matrix.

With the design D fixed, the factors u of row i minimize

    sum_j w_ij (u . D_j + offset_j - t_ij)^2  +  u' S u

where the penalty S is shared by all rows. The minimizer solves the normal equations A u = b, with

    A = S + sum_j w_ij D_j D_j'        b = sum_j w_ij (t_ij - offset_j) D_j

The public functions have these parameters:

    indptr, columns     the entries (i, j) of the sparse matrix, in CSR form
    weights, targets    w_ij and t_ij, for each entry
    design, offset      D_j and offset_j, for each column
    penalty             the matrix S
    rows                the factors u, for each row
"""

import numpy as np
from numpy.typing import NDArray

from claims_spark.common.jit import jit_kernel
from claims_spark.embedding.embeddings import Float32Array
from claims_spark.embedding.factorization.simd import (
    SIMD_WIDTH,
    allocate_aligned,
    load,
    make_zero_vector,
    multiply_add,
    store,
)

# This many entries are gathered at a time, so that they stay in the L1 cache.
_CHUNK_ENTRIES = 128
# This many rows of a normal matrix are summed at a time, so that they stay in registers. AVX2 has no room for more.
# `_add_outer_products` has one variable for each, and must change with this number.
_TILE_ROWS = 6
# Lower bound on a pivot, so that a singular system does not divide by zero.
_MIN_PIVOT = 1e-12

_CONJUGATE_GRADIENT_STEPS = 3
# Convergence threshold on a row's squared residual norm.
_RESIDUAL_TOLERANCE = 1e-12


@jit_kernel
def _augment_design(design: Float32Array, offset: Float32Array) -> Float32Array:
    """Return the matrix whose row j is (-offset_j, D_j), padded to a multiple of SIMD_WIDTH."""
    column_count, dimensions = design.shape
    augmented = allocate_aligned(column_count, dimensions + 1)
    for j in range(column_count):
        augmented[j, 0] = -offset[j]
        for dimension in range(dimensions):
            augmented[j, dimension + 1] = design[j, dimension]
    return augmented


@jit_kernel
def _augment_penalty(penalty: Float32Array) -> Float32Array:
    """Return S in the layout of a normal matrix: from row 1 and column 1, with padding rows for the last tile."""
    dimensions = len(penalty)
    size = dimensions + 1
    augmented = allocate_aligned(size + _TILE_ROWS, size)
    for row in range(dimensions):
        for column in range(dimensions):
            augmented[row + 1, column + 1] = penalty[row, column]
    return augmented


@jit_kernel
def _add_outer_products(chunk: Float32Array, count: int, size: int, normal: Float32Array) -> None:
    """Add the outer products of the first `count` rows of `chunk` to the lower triangle of `normal`.

    A row of `chunk` has `size` values. The last tile overhangs, so `chunk` needs one padding row after those used,
    and `normal` needs _TILE_ROWS padding rows.
    """
    # normal[r, c] += sum_n chunk[n, r] * chunk[n, c], in tiles of _TILE_ROWS rows by SIMD_WIDTH columns
    for column in range(0, size, SIMD_WIDTH):
        for first_row in range(column, size, _TILE_ROWS):
            # Separate variables stay in registers, which the elements of an array would not.
            sum0 = make_zero_vector()
            sum1 = make_zero_vector()
            sum2 = make_zero_vector()
            sum3 = make_zero_vector()
            sum4 = make_zero_vector()
            sum5 = make_zero_vector()
            for n in range(count):
                values = load(chunk, n, column)
                # An unsigned index spares Numba its check for a negative one.
                top = np.uint32(first_row)
                sum0 = multiply_add(sum0, chunk[n, top], values)
                sum1 = multiply_add(sum1, chunk[n, top + 1], values)
                sum2 = multiply_add(sum2, chunk[n, top + 2], values)
                sum3 = multiply_add(sum3, chunk[n, top + 3], values)
                sum4 = multiply_add(sum4, chunk[n, top + 4], values)
                sum5 = multiply_add(sum5, chunk[n, top + 5], values)
            for row, total in enumerate((sum0, sum1, sum2, sum3, sum4, sum5), first_row):
                updated = multiply_add(load(normal, row, column), 1, total)
                store(normal, row, column, updated)


@jit_kernel
def _solve_normal_equations(normal: Float32Array, solution: Float32Array) -> None:
    """Overwrite `solution` with the u for which A u = b, using `normal` as working space.

    From row 1 on, `normal` holds b in column 0 and the lower triangle of A in the columns after it.
    The method is square-root-free Cholesky (LDL') elimination, from the last row up.
    """
    dimensions = len(solution)

    # Elimination, for each row i above j:  normal[i, :] -= normal[j, i] / normal[j, j] * normal[j, :]
    for j in range(dimensions, 0, -1):
        inverse_pivot = np.float32(1) / max(normal[j, j], np.float32(_MIN_PIVOT))
        # The diagonal keeps the inverse, so that the substitution need not divide again.
        normal[j, j] = inverse_pivot
        for column in range(0, j, SIMD_WIDTH):
            pivot_row = load(normal, j, column)
            for i in range(max(column, 1), j):
                multiplier = -inverse_pivot * normal[j, i]
                updated = multiply_add(load(normal, i, column), multiplier, pivot_row)
                store(normal, i, column, updated)

    # Substitution:  u_j = (b_j - sum_{m < j} A_jm u_m) / A_jj
    for j in range(1, dimensions + 1):
        remainder = normal[j, 0]
        for m in range(1, j):
            remainder -= normal[j, m] * solution[m - 1]
        solution[j - 1] = remainder * normal[j, j]


@jit_kernel
def solve_cholesky(
    indptr: NDArray[np.int64],
    columns: NDArray[np.int32],
    weights: Float32Array,
    targets: Float32Array,
    design: Float32Array,
    offset: Float32Array,
    penalty: Float32Array,
    rows: Float32Array,
) -> None:
    """Overwrite `rows` with the factors that minimize each row's objective, from its normal equations."""
    size = design.shape[1] + 1
    augmented_design = _augment_design(design, offset)
    augmented_penalty = _augment_penalty(penalty)
    # The last tile of `_add_outer_products` overhangs into the padding rows of these two.
    chunk = allocate_aligned(_CHUNK_ENTRIES + 1, size)
    normal = allocate_aligned(size + _TILE_ROWS, size)

    # With x_j = sqrt(w_ij) * (t_ij - offset_j, D_j), one sum of outer products gives both sides of the equations:
    #
    #     | 0  0 |                       | .  b' |
    #     | 0  S |  +  sum_j x_j x_j'  = | b  A  |
    for i in range(len(rows)):
        for column in range(0, size, SIMD_WIDTH):
            for row in range(len(normal)):
                store(normal, row, column, load(augmented_penalty, row, column))

        for start in range(indptr[i], indptr[i + 1], _CHUNK_ENTRIES):
            count = min(_CHUNK_ENTRIES, indptr[i + 1] - start)
            for n in range(count):
                entry = start + n
                j = columns[entry]
                root_weight = np.sqrt(weights[entry])
                for column in range(0, size, SIMD_WIDTH):
                    scaled = multiply_add(make_zero_vector(), root_weight, load(augmented_design, j, column))
                    store(chunk, n, column, scaled)
                chunk[n, 0] = root_weight * (augmented_design[j, 0] + targets[entry])
            _add_outer_products(chunk, count, size, normal)

        _solve_normal_equations(normal, rows[i])


@jit_kernel
def _dot(left: Float32Array, right: Float32Array) -> np.float32:
    """Return the dot product, in a loop that the compiler can inline where it could not a call to BLAS."""
    total = np.float32(0.0)
    for n in range(len(left)):
        total += left[n] * right[n]
    return total


@jit_kernel
def _add_scaled(total: Float32Array, scale: np.float32, vector: Float32Array) -> None:
    """Add `scale * vector` to `total` in place, without a temporary array."""
    for n in range(len(total)):
        total[n] += scale * vector[n]


@jit_kernel
def solve_conjugate_gradient(
    indptr: NDArray[np.int64],
    columns: NDArray[np.int32],
    weights: Float32Array,
    targets: Float32Array,
    design: Float32Array,
    offset: Float32Array,
    penalty: Float32Array,
    rows: Float32Array,
) -> None:
    """Improve `rows` in place by a few conjugate-gradient steps, each of which can only lower the objective.

    The matrix A is never formed, so an entry costs time in proportion to the dimensions and not to their square.
    """
    dimensions = design.shape[1]
    residual = np.empty(dimensions, np.float32)
    direction = np.empty(dimensions, np.float32)
    product = np.empty(dimensions, np.float32)

    for i in range(len(rows)):
        factors = rows[i]

        # residual = b - A u = -S u + sum_j w_ij (t_ij - offset_j - D_j . u) D_j
        for dimension in range(dimensions):
            residual[dimension] = -_dot(penalty[dimension], factors)
        for entry in range(indptr[i], indptr[i + 1]):
            j = columns[entry]
            design_row = design[j]
            error = targets[entry] - offset[j] - _dot(design_row, factors)
            _add_scaled(residual, weights[entry] * error, design_row)

        direction[:] = residual
        squared_norm = _dot(residual, residual)
        for _ in range(_CONJUGATE_GRADIENT_STEPS):
            if squared_norm < _RESIDUAL_TOLERANCE:
                break

            # With p the direction:  product = A p = S p + sum_j w_ij (D_j . p) D_j
            for dimension in range(dimensions):
                product[dimension] = _dot(penalty[dimension], direction)
            for entry in range(indptr[i], indptr[i + 1]):
                design_row = design[columns[entry]]
                _add_scaled(product, weights[entry] * _dot(design_row, direction), design_row)

            step = squared_norm / _dot(direction, product)
            _add_scaled(factors, step, direction)
            _add_scaled(residual, -step, product)

            # p = residual + |residual|^2 / |previous residual|^2 * p
            previous_squared_norm = squared_norm
            squared_norm = _dot(residual, residual)
            for dimension in range(dimensions):
                direction[dimension] = residual[dimension] + squared_norm / previous_squared_norm * direction[dimension]


@jit_kernel
def compute_squared_error(
    indptr: NDArray[np.int64],
    columns: NDArray[np.int32],
    weights: Float32Array,
    targets: Float32Array,
    design: Float32Array,
    offset: Float32Array,
    rows: Float32Array,
) -> float:
    """Return the weighted squared error of the factors in `rows`, over all entries and without the penalty."""
    # total = sum_i sum_j w_ij (u_i . D_j + offset_j - t_ij)^2
    total = 0.0
    for i in range(len(rows)):
        for entry in range(indptr[i], indptr[i + 1]):
            j = columns[entry]
            error = _dot(design[j], rows[i]) + offset[j] - targets[entry]
            total += weights[entry] * error * error
    return total
