"""Dropout of a network's codes and of its first hidden layer."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from claims_spark.prediction.datasets.batches import TrainingBatch
from claims_spark.prediction.features.sparse_matrices import build_csr_matrix
from claims_spark.prediction.models.neural.training_spec import TrainingSpec

_POOL_BATCHES = 4


class Dropout:
    """One epoch's dropout. Sampling a mask costs as much as a layer, so each is a random slice of one buffer."""

    def __init__(self, spec: TrainingSpec, seed: list[int], device: torch.device) -> None:
        config = spec.config
        self._random = np.random.default_rng(seed)
        self._width = config.hidden[0]
        self._input_keep_rates = np.full(spec.feature_count, 1 - config.input_dropout, np.float32)
        # A code may well be missing from a patient's claims, but a cost or an age of 0 is a different patient.
        self._input_keep_rates[spec.numeric_columns] = 1
        keep_rate = 1 - spec.dropout
        pool_size = _POOL_BATCHES * spec.batch_size * self._width
        is_kept = self._random.random(pool_size, np.float32) < keep_rate
        # The kept units are scaled up, so that the layer's mean is the same as in scoring.
        self._pool = torch.from_numpy(is_kept / np.float32(keep_rate)).to(device)

    def sample_mask(self, row_count: int) -> Tensor:
        """Return a mask for the first hidden layer, with `row_count` rows."""
        size = row_count * self._width
        if size >= len(self._pool):
            # A batch has a further row for each target that a patient has.
            self._pool = self._pool.repeat(size // len(self._pool) + 1)
        start = self._random.integers(len(self._pool) - size)
        return self._pool[start : start + size].view(row_count, self._width)

    def drop_codes(self, batch: TrainingBatch) -> TrainingBatch:
        """Return `batch` with input dropout of every column that is not numeric."""
        matrix = batch.matrix
        keep_rates = self._input_keep_rates[matrix.indices]
        values = matrix.data * (self._random.random(matrix.nnz, np.float32) < keep_rates) / keep_rates
        return replace(batch, matrix=build_csr_matrix(values, matrix.indices, matrix.indptr, matrix.shape[1]))
