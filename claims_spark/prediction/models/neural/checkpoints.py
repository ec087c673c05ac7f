"""Safetensors checkpoints, from which a training phase can resume."""

from dataclasses import dataclass

import torch
from safetensors.torch import load, save
from torch import nn

from claims_spark.storage.path import StoragePath

_PROGRESS_KEY = "progress"


@dataclass
class TrainingProgress:
    """The number of completed epochs, and each head's best epoch and validation loss.

    `mean_losses` is the mean of `best_losses` after each epoch.
    """

    epoch_count: int
    best_epochs: list[int]
    best_losses: list[float]
    mean_losses: list[float]


def write_checkpoint(file: StoragePath, state: nn.Module, progress: TrainingProgress) -> None:
    tensors = dict(state.state_dict())
    progress_values = [progress.epoch_count, *progress.mean_losses, *progress.best_epochs, *progress.best_losses]
    tensors[_PROGRESS_KEY] = torch.tensor(progress_values, dtype=torch.float64)
    file.write_bytes(save(tensors))


def read_checkpoint(file: StoragePath, state: nn.Module) -> TrainingProgress:
    """Restore the networks and the optimizer in `state` in place, and return the progress written with them."""
    tensors = load(file.read_bytes())
    stored = tensors.pop(_PROGRESS_KEY)
    epoch_count = int(stored[0])
    mean_losses = stored[1 : 1 + epoch_count]
    best_epochs, best_losses = stored[1 + epoch_count :].chunk(2)
    state.load_state_dict(tensors)
    return TrainingProgress(epoch_count, best_epochs.int().tolist(), best_losses.tolist(), mean_losses.tolist())
