"""The specification of a network's training. It does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.config.network import NetworkConfig
from claims_spark.prediction.datasets.shard_reader import ShardDataset
from claims_spark.storage.path import StoragePath

# A step updates the weights of every feature. Above this feature count, that update would dominate the step.
_BATCH_SCALING_FEATURE_COUNT = 8192

# In a forecast with more training rows, the default L1 penalty and batch size grow, and the decoder's weight falls.
_SMALL_COHORT_ROWS = 50_000
_SMALL_COHORT_L1 = 0.2
_SMALL_COHORT_BATCH_SIZE = 1024
_MAX_SIZE_RATIO = 6
# In a small cohort, at the default reconstruction weight, each of the horizon's categories weighs as much as a target.
_HORIZON_CATEGORY_WEIGHT = 1 / 4
# The decoder dominates the cost of a step. In joint training, this fraction of a batch estimates its loss well enough.
_DECODED_FRACTION = 1 / 4
_DROPOUT = 0.5
# A diagnosis on record is less noisy than a future outcome, so above a small cohort it needs less regularization.
_LARGE_IDENTIFICATION_DROPOUT = 0.3


class TrainingPhase(NamedTuple):
    """Which of the two losses a phase of training uses."""

    predict: bool
    reconstruct: bool


@dataclass(frozen=True)
class HeadSpec:
    """A target: its index in the shards' labels, and the feature `columns` that it may use.

    With `interval_columns`, it is trained on those columns of the labels instead, and has a logit for each.
    """

    target_index: int
    columns: Array
    is_amount: bool = False
    interval_columns: tuple[int, ...] = ()

    @property
    def label_columns(self) -> tuple[int, ...]:
        return self.interval_columns or (self.target_index,)


@dataclass(frozen=True)
class TrainingSpec:
    """The data and the config of one ensemble for all of a study's targets.

    Attributes:
        category_count: The number of leading feature columns that are categories, which the decoder outputs.
        end_to_end: Whether to train on both losses jointly (EEsAE), or the autoencoder first and then the heads.
        is_forecast: Whether the shards hold the categories of the horizon.
        seed: Seeds the initial weights, the shuffling and the dropout.
        numeric_columns: The feature columns that describe no code. They are standardized, and never dropped out.
    """

    train: ShardDataset
    validation: ShardDataset
    feature_count: int
    category_count: int
    heads: Sequence[HeadSpec]
    config: NetworkConfig
    end_to_end: bool = True
    is_forecast: bool = False
    seed: int = 0
    checkpoint_directory: StoragePath | None = None
    numeric_columns: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def interval_count(self) -> int:
        """The number of logits of each head."""
        return len(self.heads[0].label_columns)

    @property
    def batch_size(self) -> int:
        """`config.batch_size` or its default, scaled so that epoch time is independent of the feature count."""
        batch_size = self.config.batch_size or _SMALL_COHORT_BATCH_SIZE * self._size_ratio
        return round(batch_size * max(1, self.feature_count / _BATCH_SCALING_FEATURE_COUNT))

    @property
    def decodes_horizon(self) -> bool:
        """Whether the decoder predicts the horizon's new categories instead of reconstructing the history's."""
        return self.is_forecast and self.end_to_end

    @cached_property
    def _size_ratio(self) -> float:
        """The factor by which a forecast exceeds a small cohort, between 1 and _MAX_SIZE_RATIO."""
        if not self.decodes_horizon:
            return 1
        return min(max(1, self.train.patient_count / _SMALL_COHORT_ROWS), _MAX_SIZE_RATIO)

    @property
    def l1(self) -> float:
        """`config.l1`, or its default for this number of training rows."""
        return _SMALL_COHORT_L1 * self._size_ratio if self.config.l1 is None else self.config.l1

    @property
    def dropout(self) -> float:
        """`config.dropout`, or its default for this kind of study and number of training rows."""
        is_large_identification = not self.is_forecast and self.train.patient_count > _SMALL_COHORT_ROWS
        default = _LARGE_IDENTIFICATION_DROPOUT if is_large_identification else _DROPOUT
        return default if self.config.dropout is None else self.config.dropout

    @property
    def category_weight(self) -> float:
        """The weight of a category in the decoder's loss: a mean over the history's, or a sum over the horizon's."""
        if self.decodes_horizon:
            return _HORIZON_CATEGORY_WEIGHT / self._size_ratio**2
        return 1 / max(self.category_count, 1)

    @property
    def decoded_fraction(self) -> float:
        """The fraction of each batch that goes through the decoder in joint training."""
        return 1 / self._size_ratio if self.decodes_horizon else _DECODED_FRACTION
