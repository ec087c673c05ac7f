"""Standardization of the numeric inputs in training. It is folded into the first layer of a saved network."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from claims_spark.common.arrays import Array
from claims_spark.prediction.features.sparse_matrices import build_csr_matrix
from claims_spark.prediction.models.neural.sparse_rows import SparseInputs, SparseRows

# That of a code which a tenth of the patients have. At 1, numeric inputs overfit a small cohort.
_STANDARD_DEVIATION = 0.3
# Limits the scale of a rare or constant column, whose few values would otherwise dominate their rows.
_MIN_STANDARD_DEVIATION = 0.2


@dataclass(frozen=True)
class InputScaling:
    """Maps the value `x` of each column to `(x - mean) * scale`. A code's column has mean 0 and scale 1."""

    means: Array
    scales: Array

    @classmethod
    def fit(cls, sample: sparse.csr_array, numeric_columns: Array) -> Self:
        """Estimate the mean and the scale of each of `numeric_columns` from a `sample` of the training rows."""
        means = np.zeros(sample.shape[1], np.float32)
        scales = np.ones(sample.shape[1], np.float32)
        values = sample[:, numeric_columns].astype(np.float64)
        means[numeric_columns] = values.mean(axis=0)
        variances = values.power(2).mean(axis=0) - values.mean(axis=0) ** 2
        scales[numeric_columns] = _STANDARD_DEVIATION / np.sqrt(np.maximum(variances, _MIN_STANDARD_DEVIATION**2))
        return cls(means, scales)

    @cached_property
    def _scaled_means(self) -> sparse.csr_array:
        return sparse.csr_array((self.means * self.scales)[None, :])

    def transform(self, matrix: sparse.csr_array, device: torch.device) -> SparseInputs:
        """Return the scaled rows of `matrix` on `device`, with the scaled means that the first layer subtracts."""
        if (self.scales != 1).any():
            values = matrix.data * self.scales.take(matrix.indices)
            matrix = build_csr_matrix(values, matrix.indices, matrix.indptr, matrix.shape[1])
        return SparseInputs.from_matrix(matrix, SparseRows.from_matrix(self._scaled_means, device))

    def fold(self, table: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Return the `table` and the `bias` that give the same first layer from unscaled inputs."""
        folded = table * torch.as_tensor(self.scales, device=table.device)[:, None]
        return folded, bias - torch.as_tensor(self.means, device=table.device) @ folded
