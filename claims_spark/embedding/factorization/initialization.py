"""Initial factors for `pmi`: a pre-fit of the most frequent codes, itself initialized from their eigenvectors.

This costs about one iteration of a large study, and makes the result almost independent of the seed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.embedding.cooccurrence.matrix import CountBlock, PairCounts
from claims_spark.embedding.embeddings import Float32Array
from claims_spark.embedding.factorization import als
from claims_spark.embedding.factorization.objectives import Objective, RowProblems

_SPECTRAL_CODE_COUNT = 500
_PREFIT_ITERATIONS = 25
# A study with at most this many pairs is pre-fitted in full, since an iteration takes milliseconds.
_SMALL_STUDY_PAIR_COUNT = 150_000
_SMALL_STUDY_ITERATIONS = 150
# Noise is added because a dimension, or codes that co-occur with no frequent code, would never leave exact zero.
_INITIAL_NOISE_SCALE = 1e-4
_MIN_RELATIVE_REGULARIZATION = 0.01


@dataclass(frozen=True)
class InitialState:
    """The `objective` with its final regularization, and the initial `factors`."""

    objective: Objective
    factors: als.Factors


def count_leading_codes(code_count: int, pair_count: int) -> int:
    """Return how many of the most frequent codes are pre-fitted."""
    return code_count if pair_count <= _SMALL_STUDY_PAIR_COUNT else min(code_count, _SPECTRAL_CODE_COUNT)


def select_leading_rows(code_count: int, block: CountBlock) -> Iterator[CountBlock]:
    """Yield the rows of `block` that belong to the `code_count` most frequent codes."""
    row_count = int(np.searchsorted(block.totals.rows, code_count))
    pairs = block.pairs
    entries = (values[: pairs.indptr[row_count]].copy() for values in (pairs.columns, pairs.weights, pairs.patients))
    totals = replace(block.totals, rows=block.totals.rows[:row_count])
    yield CountBlock(block.number, PairCounts(pairs.indptr[: row_count + 1], *entries), totals)


def _densify_leading_submatrix(problems: RowProblems, values: Float32Array) -> Array:
    matrix = sparse.csr_array((values, problems.columns, problems.indptr), (len(problems.rows),) * 2)
    return np.asarray(matrix[:_SPECTRAL_CODE_COUNT][:, :_SPECTRAL_CODE_COUNT].toarray(), np.float64)


def _limit_regularization(objective: Objective, weighted_targets: Array) -> Objective:
    """Lower the default regularization for sparse counts: it zeroes each dimension with a smaller eigenvalue."""
    config = objective.config
    eigenvalues = np.sort(np.abs(np.linalg.eigvalsh(weighted_targets)))[::-1]
    if config.ridge is not None or not eigenvalues[0]:
        return objective
    max_regularization = max(eigenvalues[: config.dimensions][-1], _MIN_RELATIVE_REGULARIZATION * eigenvalues[0])
    regularization = min(objective.get_hyperparameter("ridge"), float(max_regularization))
    return replace(objective, config=config.model_copy(update={"ridge": regularization}))


def _compute_spectral_factors(weighted_targets: Array, row_weights: Array, dimensions: int) -> tuple[Array, Array]:
    """Return the optimal word and context factors under a rank-one approximation of the pair weights."""
    scales = np.sqrt(np.sqrt(row_weights.sum()) / row_weights)
    values, vectors = np.linalg.eigh(weighted_targets * scales * scales[:, None])
    largest = np.argsort(-np.abs(values), kind="stable")[:dimensions]
    # The sign of an eigenvector is arbitrary, and differs between builds of LAPACK.
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))])
    contexts = (vectors * signs * scales[:, None] * np.sqrt(np.abs(values)))[:, largest]
    return contexts * np.sign(values[largest]), contexts


def initialize_randomly(objective: Objective, seed: int) -> InitialState:
    factors = objective.sample_factors(seed)
    return InitialState(objective, als.Factors(factors, factors))


def initialize_factors(objective: Objective, leading_blocks: Iterable[CountBlock], seed: int) -> InitialState:
    """Return a spectral initialization from `leading_blocks`, or for `glove` a random one, as its authors use."""
    if objective.has_biases:
        return initialize_randomly(objective, seed)
    blocks = list(leading_blocks)
    code_count = sum(len(block.totals.rows) for block in blocks)
    matrix = als.build_symmetric_matrix(blocks, replace(objective, code_count=code_count))
    problems = objective.build_row_problems(np.arange(code_count), matrix)
    weighted_targets = _densify_leading_submatrix(problems, problems.weights * problems.targets)
    if not weighted_targets.any():
        return initialize_randomly(objective, seed)
    objective = _limit_regularization(objective, weighted_targets)
    regularization = objective.get_hyperparameter("ridge")
    row_weights = _densify_leading_submatrix(problems, problems.weights).sum(axis=1) + regularization
    row_weights += objective.get_hyperparameter("unseen_weight") * len(row_weights)

    words = _INITIAL_NOISE_SCALE * objective.sample_factors(seed)
    contexts = words.copy()
    spectral = _compute_spectral_factors(weighted_targets, row_weights, objective.config.dimensions)
    for factors, values in zip((words, contexts), spectral, strict=True):
        factors[: len(values), : values.shape[1]] += values

    iterations = _SMALL_STUDY_ITERATIONS if code_count == objective.code_count else _PREFIT_ITERATIONS
    initial = als.Factors(words[:code_count], contexts[:code_count])
    fitted = als.fit_factors(objective, als.build_matrix_solver(matrix, objective), initial, iterations)
    words[:code_count] = fitted.words
    contexts[:code_count] = fitted.contexts
    return InitialState(objective, als.Factors(words, contexts))
