"""Alternating least squares (ALS) over blocks of rows. X is symmetric, so both half-iterations use the same blocks."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise, starmap

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from claims_spark.common.arrays import Array
from claims_spark.common.resources import count_cores
from claims_spark.embedding.cooccurrence.matrix import CountBlock
from claims_spark.embedding.embeddings import Float32Array
from claims_spark.embedding.factorization.objectives import Objective, RowProblems, SharedRegression

# From this dimensionality on, a few conjugate-gradient steps are faster than forming each normal matrix.
_MIN_CONJUGATE_GRADIENT_DIMENSIONS = 48
_CHUNKS_PER_CORE = 4
# With fewer entries, dispatching a chunk to a thread costs more than a better balance saves.
_MIN_ENTRIES_PER_CHUNK = 2**18

# Over-relaxation factors. Any value under 2 lowers the objective; a larger one converges better in a long fit, and a
# smaller one in a short fit.
_RELAXATION = 1.7
_SHORT_FIT_RELAXATION = 1.4
_SHORT_FIT_ITERATIONS = 10
# Convergence threshold on `Factors.relative_change`.
_TOLERANCE = 2e-5

# By default, iterations = _PAIR_VISIT_BUDGET / pair_count, clipped to these limits.
_PAIR_VISIT_BUDGET = 15_000_000
_MIN_ITERATIONS = 6
_MAX_ITERATIONS = 100
_GLOVE_ITERATIONS = 8
_GRAM_FLOOR = 1e-6


@dataclass(frozen=True)
class SolvedRows:
    """The updated `factors` of `rows` and, if the loss was computed, their weighted squared `error` and `weight`."""

    rows: Array
    factors: Float32Array
    error: float
    weight: float


@dataclass(frozen=True)
class HalfIteration:
    """The inputs for solving one factor matrix. `warm_start` selects conjugate gradients, and None Cholesky."""

    regression: SharedRegression
    warm_start: Float32Array | None
    computes_loss: bool

    def solve(self, block: RowProblems) -> Iterator[SolvedRows]:
        from claims_spark.embedding.factorization import kernels

        design, offset = self.regression.design, self.regression.offset
        problem = (block.indptr, block.columns, block.weights, block.targets, design, offset)
        if self.warm_start is None:
            factors = np.empty((len(block.rows), design.shape[1]), np.float32)
            kernels.solve_cholesky(*problem, self.regression.penalty, factors)
        else:
            factors = self.warm_start[block.rows]
            kernels.solve_conjugate_gradient(*problem, self.regression.penalty, factors)
        error = kernels.compute_squared_error(*problem, factors) if self.computes_loss else 0.0
        weight = float(block.weights.sum(dtype=np.float64)) if self.computes_loss else 0.0
        yield SolvedRows(block.rows, factors, error, weight)


#: Solves every block, on the driver or on executors.
Solver = Callable[[HalfIteration], Iterable[SolvedRows]]


@dataclass(frozen=True)
class Factors:
    """The `words` and `contexts` factor matrices after some `iterations`.

    `loss` is the weighted mean squared error over the observed pairs, or 0 if it was not computed. `relative_change` is
    the norm of the last iteration's update divided by the norm of the vectors.
    """

    words: Float32Array
    contexts: Float32Array
    loss: float = 0.0
    iterations: int = 0
    relative_change: float = math.inf


def get_max_iterations(objective: Objective, pair_count: int) -> int:
    affordable = min(max(_PAIR_VISIT_BUDGET // max(pair_count, 1), _MIN_ITERATIONS), _MAX_ITERATIONS)
    return objective.config.sweeps or (_GLOVE_ITERATIONS if objective.has_biases else affordable)


def _update_factors(
    objective: Objective, solve: Solver, fixed: Float32Array, free: Float32Array, relaxation: float, computes_loss: bool
) -> tuple[Float32Array, float]:
    """Return the update of the `free` factors given the `fixed` ones, and the loss before over-relaxation."""
    uses_gradients = objective.config.dimensions >= _MIN_CONJUGATE_GRADIENT_DIMENSIONS
    half_iteration = HalfIteration(objective.build_regression(fixed), free if uses_gradients else None, computes_loss)
    solved = list(solve(half_iteration))
    factors = np.zeros_like(fixed)
    for block in solved:
        factors[block.rows] = block.factors
    loss = sum(block.error for block in solved) / sum(block.weight for block in solved) if computes_loss else 0.0
    return factors + np.float32(relaxation - 1) * (factors - free), loss


def _raise_to_power(symmetric: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(symmetric)
    return np.asarray((vectors * np.abs(values) ** exponent) @ vectors.T)


def _rebalance_factors(words: Float32Array, contexts: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Return the factors with the same dot products and the minimum L2 penalty, which ALS alone approaches slowly."""
    grams = np.array([side.T @ side for side in (words.astype(np.float64), contexts.astype(np.float64))])
    if not np.isfinite(grams).all() or not grams.any():
        return words, contexts
    # The floor avoids division by zero in a collapsed dimension.
    word_gram, context_gram = grams + _GRAM_FLOOR * grams.max() * np.eye(words.shape[1])
    # W M and C M^-1 have the same Gram matrix where  M^2 = A^-1/2 (A^1/2 B A^1/2)^1/2 A^-1/2,  A = W'W,  B = C'C.
    root = _raise_to_power(word_gram, 0.5)
    inverse_root = _raise_to_power(word_gram, -0.5)
    square = inverse_root @ _raise_to_power(root @ context_gram @ root, 0.5) @ inverse_root
    transform, inverse = (_raise_to_power(square, exponent).astype(np.float32) for exponent in (0.5, -0.5))
    return words @ transform, contexts @ inverse


def iterate_als(
    objective: Objective, solve: Solver, factors: Factors, max_iterations: int, always_compute_loss: bool = False
) -> Iterator[Factors]:
    """Yield the factors after each iteration, until convergence or `max_iterations`.

    Under `pmi`, the factors are rebalanced after each iteration, and all but the first and last are over-relaxed.
    """
    is_accelerated = not objective.has_biases
    over_relaxation = _RELAXATION if max_iterations > _SHORT_FIT_ITERATIONS else _SHORT_FIT_RELAXATION
    # W <- W + r (argmin_W L(W, C) - W), then C <- C + r (argmin_C L(W, C) - C), with relaxation factor r and
    # L = sum_ij f(X_ij) (w_i . c_j - t_ij)^2 + regularization (|W|^2 + |C|^2), plus the terms of the objective.
    for iteration in range(1, max_iterations + 1):
        is_last = iteration == max_iterations or factors.relative_change < _TOLERANCE
        relaxation = over_relaxation if is_accelerated and iteration > 1 and not is_last else 1.0
        words, _ = _update_factors(objective, solve, factors.contexts, factors.words, relaxation, computes_loss=False)
        computes_loss = always_compute_loss or is_last
        contexts, loss = _update_factors(objective, solve, words, factors.contexts, relaxation, computes_loss)
        if is_accelerated:
            words, contexts = _rebalance_factors(words, contexts)
        previous = factors.words + factors.contexts
        change = float(np.linalg.norm(words + contexts - previous)) / (float(np.linalg.norm(previous)) or 1.0)
        factors = Factors(words, contexts, loss, iteration, change)
        yield factors
        if is_last:
            return


def fit_factors(
    objective: Objective,
    solve: Solver,
    initial_factors: Factors,
    max_iterations: int,
    on_iteration: Callable[[int], None] = lambda iteration: None,
) -> Factors:
    # BLAS threads would busy-wait on the cores that the solver needs.
    with threadpool_limits(1, "blas"):
        for factors in iterate_als(objective, solve, initial_factors, max_iterations):
            on_iteration(factors.iterations)
    return factors


def build_symmetric_matrix(blocks: Iterable[CountBlock], objective: Objective) -> sparse.csr_array:
    """Return X, given the `blocks` of its lower triangle."""
    rows, triangles = [], []
    for block in blocks:
        rows.append(block.totals.rows)
        triangles.append(objective.build_lower_triangle(block))
    lower = sparse.vstack(triangles, "csr")[np.argsort(np.concatenate(rows))]
    triangles.clear()
    return lower.maximum(lower.T.tocsr())


def split_rows_by_cost(matrix: sparse.csr_array, dimensions: int, range_count: int) -> Iterator[slice]:
    """Return at most `range_count` row ranges of `matrix` with equal solver cost."""
    # Solving a row costs about as much as two of its entries for each dimension.
    costs = matrix.indptr + np.arange(len(matrix.indptr)) * 2 * dimensions
    quantiles = np.linspace(0, costs[-1], range_count + 1).astype(np.int64)
    boundaries = np.unique(np.searchsorted(costs, quantiles))
    return starmap(slice, pairwise(boundaries.tolist()))


def build_threaded_solver(blocks: Iterable[CountBlock], objective: Objective) -> Solver:
    """Return a solver that holds all of X in this process."""
    return build_matrix_solver(build_symmetric_matrix(blocks, objective), objective)


def build_matrix_solver(matrix: sparse.csr_array, objective: Objective) -> Solver:
    """Return a solver for `matrix`, X or a leading submatrix of it, that solves ranges of equal cost on threads."""
    rows = np.arange(matrix.shape[0])
    range_count = min(_CHUNKS_PER_CORE, 1 + matrix.nnz // _MIN_ENTRIES_PER_CHUNK) * count_cores()
    ranges = split_rows_by_cost(matrix, objective.config.dimensions, range_count)
    with ThreadPoolExecutor(count_cores()) as pool:
        problems = list(pool.map(lambda chunk: objective.build_row_problems(rows[chunk], matrix[chunk]), ranges))

    def solve(half_iteration: HalfIteration) -> list[SolvedRows]:
        with ThreadPoolExecutor(count_cores()) as pool:
            return list(chain.from_iterable(pool.map(lambda chunk: list(half_iteration.solve(chunk)), problems)))

    return solve
