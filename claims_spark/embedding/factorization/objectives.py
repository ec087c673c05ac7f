"""The ALS objectives: weighted least squares over the observed pairs, with weight f(X) = min(1, (X/x_max)^alpha).

glove:  w_i . c_j + b_i + b_j  ~  log X_ij
pmi:    w_i . c_j              ~  log(P_ij / (Q_i Q_j)) + shift, with a small L2 penalty on every dot product,
        where P is X over its sum, and Q is its marginal, raised to `smoothing` and normalized.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.config.analysis import EmbeddingConfig
from claims_spark.embedding.cooccurrence.counting import CooccurrenceWindow
from claims_spark.embedding.cooccurrence.matrix import WEIGHT_UNIT, CountBlock, RowTotals
from claims_spark.embedding.embeddings import Float32Array, normalize_rows

_INITIAL_STANDARD_DEVIATION = 0.1
_MIN_MARGINAL = 1e-12
# Absolute discounting under `closest`: every pair loses this many patients, which matters only for rare pairs.
_PATIENT_DISCOUNT = 0.5
# Among long histories, a short one can weigh as much as dozens of patients. So before discounting, a pair's weight is
# capped at this multiple of its squared patient count.
_WEIGHT_CAP_FACTOR = 2


@dataclass(frozen=True)
class RowProblems:
    """The least-squares problems of some full `rows` of X, in CSR form, with a weight and a target per entry."""

    rows: Array
    indptr: Array
    columns: Array
    weights: Float32Array
    targets: Float32Array


@dataclass(frozen=True)
class SharedRegression:
    """The terms common to all rows given the fixed factors: the `design` matrix, column `offset` and `penalty`."""

    design: Float32Array
    offset: Float32Array
    penalty: Float32Array


@dataclass(frozen=True)
class Objective:
    """X is the pair weights times `scale`, or the pairs' patient counts under `glove` with the `patient` window.

    `marginals` are the row sums of X. `glove` uses neither them nor `icd_version_fractions`.
    """

    config: EmbeddingConfig
    window_type: str
    code_count: int
    scale: float
    marginals: Array | None
    icd_version_fractions: Array | None = None

    @classmethod
    def from_totals(
        cls, config: EmbeddingConfig, window: CooccurrenceWindow, totals: RowTotals, icd_fractions: Array | None = None
    ) -> "Objective":
        weights = totals.weights.astype(np.float64)
        # Rescale to patients, the unit of x_max, so down-weighting long histories and distant pairs keeps the total.
        is_per_patient = window.window_type in ("patient", "closest")
        scale = 2 * totals.patient_pair_count / float(weights.sum()) if is_per_patient else 1 / WEIGHT_UNIT
        marginals = None if config.objective == "glove" else weights * scale
        return cls(config, window.window_type, len(weights), scale, marginals, icd_fractions)

    def get_hyperparameter(self, name: str) -> float:
        return self.config.resolve_value(name, self.window_type)

    @property
    def has_biases(self) -> bool:
        return self.marginals is None

    def build_lower_triangle(self, block: CountBlock) -> sparse.csr_array:
        """Return the rows of `block` in the lower triangle of X."""
        pairs = block.pairs
        if self.has_biases and self.window_type == "patient":
            entries = pairs.patients.astype(np.float32)
        else:
            entries = np.multiply(pairs.weights, self.scale, dtype=np.float32)
        if self.window_type == "closest":
            entries = np.minimum(entries, _WEIGHT_CAP_FACTOR * np.square(pairs.patients, dtype=np.float32))
            entries *= 1 - np.divide(_PATIENT_DISCOUNT, pairs.patients, dtype=np.float32)
        shape = (len(block.totals.rows), self.code_count)
        return sparse.csr_array((entries, pairs.columns, pairs.indptr.astype(np.int32)), shape)

    def build_row_problems(self, rows: Array, matrix: sparse.csr_array) -> RowProblems:
        """Return the least-squares problems of `rows`, whose full rows of X are in `matrix`."""
        targets = np.log(matrix.data)
        if self.marginals is not None:
            smoothed = np.maximum(self.marginals, _MIN_MARGINAL) ** self.get_hyperparameter("smoothing")
            log_q = np.log(smoothed / smoothed.sum()).astype(np.float32)
            targets -= np.repeat(log_q[rows], np.diff(matrix.indptr)) + log_q[matrix.indices]
            targets += np.float32(self.get_hyperparameter("shift") - np.log(self.marginals.sum()))
        # Two codes exclusive to one ICD version occur in only its fraction of the claims, which inflates their PMI.
        for fractions in () if self.icd_version_fractions is None else self.icd_version_fractions:
            log_fractions = np.log(fractions).astype(np.float32)
            targets += np.maximum(np.repeat(log_fractions[rows], np.diff(matrix.indptr)), log_fractions[matrix.indices])
        weights = np.minimum(matrix.data / self.get_hyperparameter("x_max"), 1) ** self.get_hyperparameter("alpha")
        columns = matrix.indices.astype(np.int32, copy=False)
        return RowProblems(rows, matrix.indptr.astype(np.int64), columns, weights, targets)

    def sample_factors(self, seed: int) -> Float32Array:
        """Return normally distributed vectors, each followed by a zero bias if the objective has biases."""
        dimensions = self.config.dimensions
        shape = (self.code_count, dimensions + self.has_biases)
        factors = np.random.default_rng(seed).normal(0, _INITIAL_STANDARD_DEVIATION, shape)
        factors[:, dimensions:] = 0
        return factors.astype(np.float32)

    def build_regression(self, fixed: Float32Array) -> SharedRegression:
        dimensions = self.config.dimensions
        design = fixed.copy()
        offset = np.zeros(len(fixed), np.float32)
        is_penalized = np.arange(fixed.shape[1]) < dimensions
        penalty = np.diag(is_penalized * self.get_hyperparameter("ridge"))
        if self.has_biases:
            # The fixed factors' bias is an offset, and the free factors' bias is the coefficient of a column of ones.
            offset[:] = fixed[:, dimensions]
            design[:, dimensions] = 1
        else:
            fixed_float64 = fixed.astype(np.float64)
            penalty += self.get_hyperparameter("unseen_weight") * (fixed_float64.T @ fixed_float64)
        return SharedRegression(design, offset, penalty.astype(np.float32))

    def combine_factors(self, words: Float32Array, contexts: Float32Array) -> Float32Array:
        """Return `words + contexts`. Under `pmi` the sums are normalized, mean-centered and normalized again."""
        vectors = (words + contexts)[:, : self.config.dimensions]
        if self.has_biases:
            return vectors
        vectors = normalize_rows(vectors)
        # With no more codes than dimensions, centering would remove a direction that distinguishes them.
        return normalize_rows(vectors - vectors.mean(axis=0)) if len(vectors) > self.config.dimensions else vectors
