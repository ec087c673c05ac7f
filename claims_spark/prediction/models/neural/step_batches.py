"""The conversion of a batch to the tensors of one training step. The step itself reads no NumPy or SciPy array."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from claims_spark.prediction.datasets.batches import TrainingBatch
from claims_spark.prediction.models.neural.input_scaling import InputScaling
from claims_spark.prediction.models.neural.layers import Dropout
from claims_spark.prediction.models.neural.losses import HeadLabels, HeadRows, MultiHeadLoss, get_flat_indices
from claims_spark.prediction.models.neural.sparse_rows import SparseInputs, to_tensor
from claims_spark.prediction.models.neural.training_spec import TrainingPhase, TrainingSpec

_NO_INDICES = np.zeros(0, np.int64)


@dataclass(frozen=True)
class DecoderTargets:
    """The targets of a batch's first `row_count` rows.

    `present` and `ignored` are flat indices of the decoder's outputs. The `censored_rows` add nothing to the loss.
    """

    row_count: int
    present: Tensor
    ignored: Tensor
    censored_rows: Tensor


@dataclass(frozen=True)
class StepBatch:
    """`patient_count` patients on the training device. A loss that the phase does not use has no targets."""

    patient_count: int
    inputs: SparseInputs
    dropout_mask: Tensor | None
    labels: HeadLabels | None
    decoder_targets: DecoderTargets | None


@dataclass(frozen=True)
class StepBatchBuilder:
    spec: TrainingSpec
    phase: TrainingPhase
    heads: MultiHeadLoss
    scaling: InputScaling
    device: torch.device

    def build(self, batch: TrainingBatch, dropout: Dropout | None = None) -> StepBatch:
        decoder_targets = self._build_decoder_targets(batch) if self.phase.reconstruct else None
        if dropout and self.spec.decodes_horizon:
            batch = dropout.drop_codes(batch)
        rows = self.heads.build_rows(batch) if self.phase.predict else HeadRows(batch.matrix, batch.labels)
        mask = dropout.sample_mask(len(rows.labels)) if dropout else None
        inputs = self.scaling.transform(rows.matrix, self.device)
        labels = HeadLabels.from_rows(rows, self.device) if self.phase.predict else None
        return StepBatch(len(batch), inputs, mask, labels, decoder_targets)

    def _build_decoder_targets(self, batch: TrainingBatch) -> DecoderTargets:
        """For the horizon, the categories that are already in a patient's history are ignored."""
        row_count = math.ceil(len(batch) * (self.spec.decoded_fraction if self.phase.predict else 1))
        present = get_flat_indices(batch.matrix, row_count, self.spec.category_count)
        ignored = censored_rows = _NO_INDICES
        if self.spec.decodes_horizon and batch.upcoming is not None:
            ignored = present
            present = get_flat_indices(batch.upcoming, row_count, self.spec.category_count)
        if self.spec.decodes_horizon and batch.is_censored is not None:
            # A category that is absent from a censored patient's horizon is unknown, not a negative.
            censored_rows = np.flatnonzero(batch.is_censored[:row_count])
        return DecoderTargets(row_count, *(to_tensor(item, self.device) for item in (present, ignored, censored_rows)))


def prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """Yield `items` in order, while another thread produces the next one."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(list, islice(items, 1))
        while fetched := pending.result():
            pending = pool.submit(list, islice(items, 1))
            yield fetched[0]
