"""The prediction and reconstruction losses, and the masking of features that would leak a head's target."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn

from claims_spark.common.arrays import Array
from claims_spark.prediction.datasets.batches import TrainingBatch
from claims_spark.prediction.metrics.regression import TWEEDIE_POWER
from claims_spark.prediction.models.neural.sparse_rows import to_tensor
from claims_spark.prediction.models.neural.training_spec import TrainingSpec

# Tweedie deviance is large and noisy compared with cross-entropy, so regression heads are down-weighted.
_REGRESSION_WEIGHT = 0.1
_MAX_LOG_RATIO = 10
# An interval may have no case, or only cases. Its mean is kept this far from 0 and 1, so that its logit is finite.
_MIN_MEAN = 1e-6
# In validation an amount is capped at this multiple of the mean positive one, so that one claim cannot stop training.
_MAX_VALIDATION_RATIO = 40
# Shrinkage pseudocount: a head's own loss has weight `case_count / (case_count + 200)`.
_SHRINKAGE_PSEUDOCOUNT = 200


@dataclass(frozen=True)
class HeadRows:
    """Feature rows, with labels for each head that may train on the row and NaN for the others.

    The batch's rows come first. Each further row copies one of them, with one head's hidden columns zeroed.
    `weights` has the censoring weight of each label, or is None if all are 1.
    """

    matrix: sparse.csr_array
    labels: Array
    weights: Array | None = None


@dataclass(frozen=True)
class HeadLabels:
    """The labels of `HeadRows` on a device. A missing label has the value 0 and the weight 0."""

    values: Tensor
    weights: Tensor

    @classmethod
    def from_rows(cls, rows: HeadRows, device: torch.device) -> Self:
        is_labeled = ~np.isnan(rows.labels)
        weights = np.where(is_labeled, 1 if rows.weights is None else rows.weights, 0).astype(np.float32)
        return cls(to_tensor(np.where(is_labeled, rows.labels, 0), device), to_tensor(weights, device))


class MultiHeadLoss:
    """The prediction loss of each head, summed over its intervals.

    Labels and logits have a column for each interval of each head. A regression logit is the log of the amount over
    its training mean.
    """

    def __init__(self, spec: TrainingSpec, device: torch.device | str = "cpu") -> None:
        self._device = torch.device(device)
        self._shape = (len(spec.heads), spec.interval_count)
        self._label_columns = [column for head in spec.heads for column in head.label_columns]
        self._is_amount = np.repeat([head.is_amount for head in spec.heads], spec.interval_count)
        counts = spec.train.label_counts
        self._mean_weights = counts.mean_weights[self._label_columns].astype(np.float32)
        means = (counts.total / counts.mean_weights / np.maximum(counts.members, 1))[self._label_columns]
        self._means = np.clip(means, _MIN_MEAN, np.where(self._is_amount, np.inf, 1 - _MIN_MEAN))
        caps = _MAX_VALIDATION_RATIO * counts.members / np.maximum(counts.cases, 1)
        self._validation_caps = caps[self._label_columns]
        self._scales = np.where(self._is_amount, self._means, 1)
        self._case_weights = np.ones(len(means))
        if spec.config.class_weights:
            self._case_weights = np.where(self._is_amount, 1, 1 / self._means - 1)
        self._case_weights_on_device = torch.tensor(self._case_weights, dtype=torch.float32, device=device)
        self._is_amount_on_device = torch.tensor(self._is_amount, device=device)
        # An interval of an amount is weighted by its fraction of the mean total.
        interval_means = self._means.reshape(self._shape)
        fractions = (interval_means / interval_means.sum(axis=1, keepdims=True)).ravel()
        self._regression_weights = torch.tensor(_REGRESSION_WEIGHT * fractions, dtype=torch.float32, device=device)
        self._is_hidden = np.ones((spec.feature_count, len(spec.heads)), np.bool_)
        for index, head in enumerate(spec.heads):
            self._is_hidden[head.columns, index] = False
        self._hidden = sparse.csr_array(self._is_hidden.astype(np.float32))

    @property
    def offsets(self) -> Array:
        """The offset that a saved model adds to the logit of each interval, with a row for each head."""
        return np.log(self._scales).reshape(self._shape)

    @property
    def base_logits(self) -> Tensor:
        """The logits of the intercept-only model."""
        with np.errstate(divide="ignore", invalid="ignore"):
            log_odds = np.log(self._case_weights * self._means / (1 - self._means))
        return torch.tensor(np.where(self._is_amount, 0, log_odds), dtype=torch.float32, device=self._device)

    def build_rows(self, batch: TrainingBatch) -> HeadRows:
        """Return the rows of `batch`, and a masked copy of a row for each head whose hidden columns it has."""
        labels = (batch.labels[:, self._label_columns] / self._scales).astype(np.float32)
        weights = None if batch.weights is None else batch.weights[:, self._label_columns] / self._mean_weights
        if not self._hidden.nnz:
            return HeadRows(batch.matrix, labels, weights)
        by_head = labels.reshape(len(batch), *self._shape)
        is_labeled = ~np.isnan(by_head).all(axis=2)
        source_rows, heads = np.nonzero(((batch.matrix @ self._hidden).toarray() != 0) & is_labeled)
        copies = batch.matrix[source_rows]
        copies.data[self._is_hidden[copies.indices, np.repeat(heads, np.diff(copies.indptr))]] = 0
        copy_labels = np.full((len(source_rows), *self._shape), np.nan, np.float32)
        copy_labels[np.arange(len(source_rows)), heads] = by_head[source_rows, heads]
        by_head[source_rows, heads] = np.nan
        matrix = sparse.vstack([batch.matrix, copies], "csr")
        labels = np.concatenate([by_head, copy_labels]).reshape(matrix.shape[0], labels.shape[1])
        weights = None if weights is None else np.vstack([weights, weights[source_rows]])
        return HeadRows(matrix, labels, weights)

    def compute_losses(self, logits: Tensor, labels: HeadLabels) -> Tensor:
        """Return each head's weighted loss over its labeled rows: cross-entropy, or Tweedie loss for an amount."""
        losses = nn.functional.binary_cross_entropy_with_logits(
            logits, labels.values, pos_weight=self._case_weights_on_device, reduction="none"
        )
        if self._is_amount.any():
            log_ratios = logits.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
            mean_term = torch.exp((2 - TWEEDIE_POWER) * log_ratios) / (2 - TWEEDIE_POWER)
            label_term = labels.values * torch.exp((1 - TWEEDIE_POWER) * log_ratios) / (TWEEDIE_POWER - 1)
            losses = torch.where(self._is_amount_on_device, self._regression_weights * (mean_term + label_term), losses)
        return self._sum_by_head(losses * labels.weights)

    def _sum_by_head(self, values: Tensor) -> Tensor:
        return values.sum(dim=0).view(self._shape).sum(dim=1)

    def compute_validation_sums(self, logits: Array, rows: HeadRows) -> Tensor:
        """Return three rows that are additive over patients: each head's loss, null-model loss and case count."""
        rows = replace(rows, labels=np.minimum(rows.labels, self._validation_caps.astype(np.float32)))
        labels = HeadLabels.from_rows(rows, self._device)
        losses = self.compute_losses(to_tensor(logits, self._device), labels)
        null_losses = self.compute_losses(self.base_logits.expand_as(labels.values), labels)
        return torch.stack([losses, null_losses, self._sum_by_head(labels.values > 0)])

    @staticmethod
    def compute_relative_losses(sums: Tensor) -> list[float]:
        """Return each head's loss over its null-model loss, shrunk toward the mean of all heads if it has few cases."""
        losses, null_losses, cases = sums.numpy()
        ratios = losses / np.maximum(null_losses, 1e-9)
        credibility = cases / (cases + _SHRINKAGE_PSEUDOCOUNT)
        return (credibility * ratios + (1 - credibility) * np.average(ratios, weights=credibility + 1e-9)).tolist()


def get_flat_indices(matrix: sparse.csr_array, row_count: int, column_count: int) -> NDArray[np.int64]:
    """Return the flat indices of the stored entries of `matrix[:row_count, :column_count]`."""
    indptr = matrix.indptr[: row_count + 1]
    columns = matrix.indices[: indptr[-1]]
    flat_indices = np.repeat(np.arange(row_count) * column_count, np.diff(indptr)) + columns
    return flat_indices if column_count == matrix.shape[1] else flat_indices[columns < column_count]


def compute_reconstruction_loss(logits: Tensor, present: Tensor) -> Tensor:
    """Return the cross-entropy, summed over patients and categories."""
    # cross_entropy(logit, target) = softplus(logit) - target * logit
    return nn.functional.softplus(logits).sum() - logits.view(-1)[present].sum()


def compute_reconstruction_gradient(logits: Tensor, present: Tensor, ignored: Tensor, scale: float) -> Tensor:
    """Return the gradient of `scale * reconstruction_loss` with respect to `logits`, which it overwrites.

    The `ignored` entries add nothing to the loss. This takes two passes over the logits and no copy. torch's own loss
    would also fill in dense targets and compute the loss's value, which training never reads. `loss_gradients` in
    benchmarks/prediction_kernels.py compares them.
    """
    # d cross_entropy(logit, target) / d logit = sigmoid(logit) - target
    # Overwriting is safe because the backward pass of the linear layer that made the logits does not read them.
    gradient = logits.detach().sigmoid_()
    gradient.view(-1)[present] -= 1
    gradient.view(-1).index_fill_(0, ignored, 0)
    return gradient.mul_(scale)
