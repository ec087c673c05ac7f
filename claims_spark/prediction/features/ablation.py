"""Feature ablation: removing one reason's columns from a row, to measure their effect on the prediction."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from claims_spark.common.arrays import Array, mark_run_starts
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.sparse_matrices import build_csr_matrix


@dataclass(frozen=True)
class FeatureAblations:
    """Ablations of one reason from one row each. Every field has one row for each ablation."""

    row_indices: Array
    #: The index in `FeatureEncoder.reasons`. For a category, that is also its column.
    reason_indices: Array
    #: What is subtracted from the row: the entries of the reason, less any reference values that replace them.
    removed_entries: sparse.csr_array

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array, features: FeatureEncoder, reason_count: int) -> "FeatureAblations":
        """Return an ablation for each row and each of its first `reason_count` reasons, ordered by row and reason."""
        entry_rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        entry_reasons = features.reason_indices[matrix.indices]
        entries = np.flatnonzero((entry_reasons >= 0) & (entry_reasons < reason_count))

        # Entries of the same row and reason have the same key, and are removed together.
        keys = (entry_rows * reason_count + entry_reasons)[entries]
        order = np.argsort(keys, kind="stable")
        entries = entries[order]
        starts = np.flatnonzero(mark_run_starts(keys[order]))
        rows, reasons = np.divmod(keys[order][starts], max(reason_count, 1))
        indptr = np.append(starts, len(keys))
        removed_entries = build_csr_matrix(matrix.data[entries], matrix.indices[entries], indptr, matrix.shape[1])
        return cls(rows, reasons, features.add_code_vectors(removed_entries))

    def apply(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """Return the row of `matrix` after each ablation. Removed entries are absent, and not stored zeros."""
        return matrix[self.row_indices] - self.removed_entries


class Predictor(Protocol):
    """A fitted model, as a function of encoded rows. A logit is the log odds, or the logarithm of an amount."""

    def __call__(self, matrix: sparse.csr_array, ablations: FeatureAblations | None = None) -> NDArray[Any]:
        """Return each row's logit or, if `ablations` are given, the logit after each of them."""
