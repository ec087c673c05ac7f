"""The two hand-written numeric routines, each against the plain code that would replace it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks.harness import Bench
from claims_spark.analysis.comorbidity.statistics import compute_fisher_p_values
from claims_spark.common.jit import jit_kernel
from claims_spark.embedding.factorization.kernels import Float32Array, solve_cholesky

# Both solvers work in single precision, and add their terms in different orders.
_SOLVER_TOLERANCE = 1e-4
_P_VALUE_RELATIVE_TOLERANCE = 1e-6
# Near the smallest float, p-values lose digits and then become zero.
_NEGLIGIBLE_P_VALUE = 1e-200

_MIN_PREVALENCE = 0.001
_MAX_PREVALENCE = 0.3
_LOG_LIFT_SIGMA = 0.3


class _Regressions(NamedTuple):
    """The inputs of `solve_cholesky`, in the order of its arguments."""

    indptr: NDArray[np.int64]
    columns: NDArray[np.int32]
    weights: Float32Array
    targets: Float32Array
    design: Float32Array
    offset: Float32Array
    penalty: Float32Array


def _generate_regressions(code_count: int, entry_count: int, dimensions: int, seed: int) -> _Regressions:
    """Return the regressions of one ALS half-step: a square matrix of about `entry_count` entries, in uneven rows."""
    rng = np.random.default_rng(seed)
    mean_density = entry_count / code_count**2
    # Beta(1, b) has the mean 1 / (1 + b). It gives many sparse rows and a few nearly full ones, as claims do.
    row_densities = rng.beta(1, 1 / mean_density - 1, code_count)
    row_columns = [np.flatnonzero(rng.random(code_count) < density).astype(np.int32) for density in row_densities]
    columns = np.concatenate(row_columns)
    row_lengths = [len(row) for row in row_columns]
    return _Regressions(
        indptr=np.cumsum([0, *row_lengths], dtype=np.int64),
        columns=columns,
        weights=rng.random(len(columns), np.float32),
        targets=rng.standard_normal(len(columns), np.float32),
        design=rng.standard_normal((code_count, dimensions), np.float32),
        offset=rng.standard_normal(code_count, np.float32),
        penalty=np.eye(dimensions, dtype=np.float32),
    )


@jit_kernel
def _solve_with_lapack(
    indptr: NDArray[np.int64],
    columns: NDArray[np.int32],
    weights: Float32Array,
    targets: Float32Array,
    design: Float32Array,
    offset: Float32Array,
    penalty: Float32Array,
    rows: Float32Array,
) -> None:
    """Do the work of `solve_cholesky` with BLAS and LAPACK, in single precision and with buffers that are reused."""
    dimensions = design.shape[1]
    max_row_length = np.diff(indptr).max()
    design_buffer = np.empty((max_row_length, dimensions), np.float32)
    target_buffer = np.empty(max_row_length, np.float32)

    # With X = sqrt(w) D and y = sqrt(w) (t - offset), the factors u solve (X'X + S) u = X'y.
    for i in range(len(rows)):
        count = indptr[i + 1] - indptr[i]
        if count == 0:
            rows[i] = 0
            continue
        x = design_buffer[:count]
        y = target_buffer[:count]
        for n in range(count):
            entry = indptr[i] + n
            j = np.uint32(columns[entry])
            root_weight = np.sqrt(weights[entry])
            for dimension in range(dimensions):
                x[n, dimension] = root_weight * design[j, dimension]
            y[n] = root_weight * (targets[entry] - offset[j])
        rows[i] = np.linalg.solve(np.dot(x.T, x) + penalty, np.dot(y, x))


def run_solver(bench: Bench, code_count: int = 8_500, entry_count: int = 25_000_000, dimensions: int = 25) -> None:
    """Time one ALS half-step of `solve_cholesky` against a Numba loop over BLAS and LAPACK, on one thread."""
    regressions = _generate_regressions(code_count, entry_count, dimensions, bench.seed)

    def compute_factors(solve: Callable[..., None]) -> Float32Array:
        factors = np.empty((code_count, dimensions), np.float32)
        solve(*regressions, factors)
        return factors

    # A fit partitions the rows across cores, so BLAS has one thread there too.
    with threadpool_limits(1, "blas"):
        ours = bench.time_call(lambda: compute_factors(solve_cholesky), warm_up=True)
        theirs = bench.time_call(lambda: compute_factors(_solve_with_lapack), warm_up=True)

    np.testing.assert_allclose(ours.value, theirs.value, rtol=_SOLVER_TOLERANCE, atol=_SOLVER_TOLERANCE)
    max_difference = np.abs(ours.value - theirs.value).max()
    bench.print_comparison(
        f"half a sweep: {code_count:,} codes, {len(regressions.columns):,} entries, {dimensions} dimensions",
        ours,
        "Numba with `np.dot` and `np.linalg.solve`",
        theirs,
        f"factors differ by at most {max_difference:.0e}",
    )


class _Tables(NamedTuple):
    """The inputs of `compute_fisher_p_values`, in the order of its arguments."""

    both: NDArray[np.float64]
    with_a: NDArray[np.float64]
    with_b: NDArray[np.float64]
    total: NDArray[np.float64]


def _generate_tables(table_count: int, patient_count: int, seed: int) -> _Tables:
    """Return contingency tables of code pairs with log-uniform prevalences and log-normal lifts."""
    rng = np.random.default_rng(seed)
    prevalences = stats.loguniform.rvs(_MIN_PREVALENCE, _MAX_PREVALENCE, size=(2, table_count), random_state=rng)
    with_a, with_b = np.ceil(prevalences * patient_count)
    expected = with_a * with_b / patient_count
    lift = rng.lognormal(0, _LOG_LIFT_SIGMA, table_count)
    max_both = np.minimum(with_a, with_b)
    both = np.minimum(rng.poisson(expected * lift), max_both)
    return _Tables(both, with_a, with_b, total=np.full(table_count, float(patient_count)))


def run_fisher(bench: Bench, table_count: int = 200_000, patient_count: int = 2_000_000) -> None:
    """Time `compute_fisher_p_values` against `scipy.stats.hypergeom.sf`."""
    both, with_a, with_b, total = _generate_tables(table_count, patient_count, bench.seed)
    ours = bench.time_call(lambda: compute_fisher_p_values(both, with_a, with_b, total))
    theirs = bench.time_call(lambda: stats.hypergeom.sf(both - 1, total, with_a, with_b))

    np.testing.assert_allclose(ours.value, theirs.value, rtol=_P_VALUE_RELATIVE_TOLERANCE, atol=_NEGLIGIBLE_P_VALUE)
    bench.print_comparison(
        f"Fisher's exact test: {table_count:,} tables of {patient_count:,} patients",
        ours,
        "`scipy.stats.hypergeom.sf`",
        theirs,
        f"p-values agree to a relative {_P_VALUE_RELATIVE_TOLERANCE:.0e}",
    )
