"""One phase of one network's training, on one process or as one rank of several."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from claims_spark.prediction.datasets.batches import TrainingBatch
from claims_spark.prediction.models.neural import losses
from claims_spark.prediction.models.neural.checkpoints import TrainingProgress, read_checkpoint, write_checkpoint
from claims_spark.prediction.models.neural.distributed import all_reduce_mean, all_reduce_sum, get_rank
from claims_spark.prediction.models.neural.layers import Dropout
from claims_spark.prediction.models.neural.network import Autoencoder
from claims_spark.prediction.models.neural.optimizer import Adam
from claims_spark.prediction.models.neural.sparse_rows import to_tensor
from claims_spark.prediction.models.neural.step_batches import StepBatch, StepBatchBuilder, prefetch_items
from claims_spark.prediction.models.neural.training_spec import TrainingPhase, TrainingSpec

# The minimum interval between checkpoints.
CHECKPOINT_SECONDS = 30.0

_DECODED_VALIDATION_ROWS = 4096

# A small cohort uses smaller batches, or its training would end within a few dozen steps.
_MIN_STEPS_PER_EPOCH = 32
_MIN_BATCH_SIZE = 32

# Local SGD: all-reduce the weights every 32 steps, because one all-reduce costs 1-2 steps.
_SYNC_INTERVAL_STEPS = 32
_MAX_SCALING_RANKS = 8

_EMA_INTERVAL_STEPS = 4
# The exponential moving average (EMA) of the weights spans this fraction of the steps so far, up to a limit, so that it
# soon forgets the initialization.
_EMA_SPAN_FRACTION = 1 / 8
_MAX_EMA_SPAN_STEPS = 100

# An epoch of a small cohort is too noisy for early stopping, so `patience` covers at least this many steps.
_MIN_PATIENCE_STEPS = 100
# Training stops when the heads' mean relative loss falls by less than this within `patience` epochs.
_MIN_PREDICTION_GAIN = 4e-4
# The reconstruction loss keeps falling long after it stops mattering, so it must fall by about 2%.
_MIN_RECONSTRUCTION_GAIN = 0.02
# Keeps the logarithm of the loss finite.
_MIN_RECONSTRUCTION_LOSS = 1e-9


class Trainer:
    """Trains `network` in place. The EMA of the weights is validated, and each head keeps that of its best epoch.

    With several ranks, each trains a replica on its shards, and the replicas are averaged every few steps. `seed`
    identifies the phase: it seeds shuffling and dropout, and names the checkpoint.
    """

    def __init__(self, network: Autoencoder, spec: TrainingSpec, phase: TrainingPhase, seed: list[int]) -> None:
        self.network = network
        self.spec = spec
        self.phase = phase
        self.seed = seed
        self.device = network.table.device
        self.heads = losses.MultiHeadLoss(spec, self.device)
        self.batch_builder = StepBatchBuilder(spec, phase, self.heads, network.scaling, self.device)
        self.patients = spec.train.patient_count
        self.rank = get_rank()
        min_steps = min(_MIN_STEPS_PER_EPOCH, self.patients // _MIN_BATCH_SIZE)
        self.steps_per_epoch = max(math.ceil(self.patients / spec.batch_size / self.rank.world_size), min_steps)

        for name, parameter in network.named_parameters():
            parameter.requires_grad_(self._is_trained(name))
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        # Square-root scaling: ranks take fewer steps than one process, and their mean is less noisy.
        learning_rate = spec.config.learning_rate * math.sqrt(min(self.rank.world_size, _MAX_SCALING_RANKS))
        self.optimizer = Adam(trained, learning_rate)
        # A reusable buffer: allocating one of the table's size costs more than the arithmetic in it.
        self._sign_buffer = torch.empty_like(network.table, requires_grad=False)
        self.average = copy.deepcopy(network)
        self._current_weights = list(network.parameters())
        self._averaged_weights = list(self.average.parameters())
        self.best = [copy.deepcopy(network) for _ in range(len(spec.heads) if phase.predict else 1)]
        self.progress = TrainingProgress(0, [0] * len(self.best), [math.inf] * len(self.best), [])

    @property
    def _reconstruction_weight(self) -> float:
        """The weight of the reconstruction loss. The prediction loss has the remainder."""
        return self.spec.config.reconstruction_weight if self.spec.end_to_end else float(self.phase.reconstruct)

    def _is_trained(self, parameter_name: str) -> bool:
        if parameter_name.startswith(("head", "shortcut", "intervals")):
            return self.phase.predict
        if parameter_name.startswith("decoder"):
            return self.phase.reconstruct
        # The encoder is frozen only while heads are fitted to an autoencoder that was trained before them.
        return self.phase.reconstruct or self.spec.end_to_end

    def fit(self, validation: TrainingBatch, report_progress: Callable[[float], None]) -> list[Autoencoder]:
        """Train with early stopping, and return the best network for each head, or one if the phase trains no head.

        Training resumes from the phase's checkpoint, if any. `report_progress` gets the fraction of `max_epochs` done.
        """
        directory = self.spec.checkpoint_directory
        checkpoint = None if directory is None else directory / f"{'-'.join(map(str, self.seed))}.safetensors"
        state = nn.ModuleList([self.optimizer, self.network, self.average, *self.best])
        last_written = time.monotonic()
        if checkpoint is not None and checkpoint.exists():
            self.progress = read_checkpoint(checkpoint, state)

        validation_rows = self.heads.build_rows(validation.take(self.rank.stride))
        while not self._should_stop():
            self.run_epoch()
            self._update_best(self._compute_validation_losses(validation_rows))
            is_due = time.monotonic() - last_written >= CHECKPOINT_SECONDS
            if checkpoint is not None and is_due and self.rank.worker_index == 0:
                write_checkpoint(checkpoint, state, self.progress)
                last_written = time.monotonic()
            report_progress(self.progress.epoch_count / self.spec.config.max_epochs)
        return self.best

    def run_epoch(self) -> None:
        """Train on every row once, and update the EMA. All ranks end with the same weights."""
        epoch_seed = [*self.seed, self.progress.epoch_count]
        rank_weight = self.spec.train.count_epoch_rows(epoch_seed, self.rank) / self.patients
        previous_steps = self.progress.epoch_count * self.steps_per_epoch
        batches = self._iter_step_batches(epoch_seed)
        # On the CPU, a second thread would only compete with the step for its cores.
        for step, batch in enumerate(batches if self.device.type == "cpu" else prefetch_items(batches), start=1):
            if batch is not None:
                self.run_step(batch)
            is_last = step == self.steps_per_epoch
            if step % _SYNC_INTERVAL_STEPS == 0 or is_last:
                all_reduce_mean(self._current_weights, rank_weight)
            if step % _EMA_INTERVAL_STEPS == 0 or is_last:
                self._update_average(previous_steps + step)
        all_reduce_mean(self._averaged_weights, rank_weight)
        self.progress.epoch_count += 1

    def _iter_step_batches(self, epoch_seed: list[int]) -> Iterator[StepBatch | None]:
        dropout_seed = [*epoch_seed, self.rank.worker_index]
        dropout = Dropout(self.spec, dropout_seed, self.device) if self.spec.end_to_end else None
        for batch in self.spec.train.iter_epoch(self.steps_per_epoch, epoch_seed, self.rank):
            yield None if batch is None else self.batch_builder.build(batch, dropout)

    def run_step(self, batch: StepBatch) -> None:
        """Update the weights once. With w for the reconstruction weight, the loss is a mean over patients of:

        (1 - w) * the sum of the heads' losses + w * the categories' cross-entropy + L1 penalty
        """
        decoded = batch.decoder_targets
        decoded_count = decoded.row_count if decoded else None
        outputs = self.network(batch.inputs, batch.dropout_mask, self.phase.predict, decoded_count)

        # One backward pass for both losses, which share the encoder. A scalar loss needs no initial gradient.
        roots: list[Tensor] = []
        root_gradients: list[Any] = []
        if batch.labels:
            scale = (1 - self._reconstruction_weight) / batch.patient_count
            roots.append(scale * self.heads.compute_losses(outputs.target_logits, batch.labels).sum())
            root_gradients.append(None)
        if decoded:
            scale = self._reconstruction_weight * self.spec.category_weight / decoded.row_count
            logits = outputs.category_logits
            gradient = losses.compute_reconstruction_gradient(logits, decoded.present, decoded.ignored, scale)
            roots.append(logits)
            root_gradients.append(gradient.index_fill_(0, decoded.censored_rows, 0))
        self.network.zero_grad()
        torch.autograd.backward(roots, root_gradients)
        if self.spec.end_to_end:
            self._add_l1_gradient()
        self.optimizer.step()

    def _add_l1_gradient(self) -> None:
        """Add the first layer's L1 gradient, scaled like the noise in the heads' summed gradients."""
        table = self.network.table
        strength = self.spec.l1 * math.sqrt(len(self.spec.heads)) / self.patients
        if strength > 0 and table.grad is not None:
            table.grad.add_(torch.sign(table.detach(), out=self._sign_buffer), alpha=strength)

    def _update_average(self, step_count: int) -> None:
        averaged_steps = min(_MAX_EMA_SPAN_STEPS, step_count * _EMA_SPAN_FRACTION)
        update_rate = min(1, _EMA_INTERVAL_STEPS / averaged_steps)
        get_ema_multi_avg_fn(decay=1 - update_rate)(self._averaged_weights, self._current_weights, None)

    @torch.inference_mode()
    def _compute_validation_losses(self, rows: losses.HeadRows) -> list[float]:
        """Return the EMA's loss for each of `best`. The result is the same on every rank."""
        if self.phase.predict:
            sums = self.heads.compute_validation_sums(self.average.predict_logits(rows.matrix), rows)
            return self.heads.compute_relative_losses(all_reduce_sum(sums))
        matrix = rows.matrix[:_DECODED_VALIDATION_ROWS]
        inputs = self.average.scaling.transform(matrix, self.device)
        logits = self.average(inputs, predict=False, reconstruct_count=matrix.shape[0]).category_logits
        present = to_tensor(losses.get_flat_indices(matrix, *logits.shape), self.device)
        loss = all_reduce_sum(losses.compute_reconstruction_loss(logits, present))
        return [float(loss.clamp(min=_MIN_RECONSTRUCTION_LOSS).log())]

    def _update_best(self, head_losses: list[float]) -> None:
        """Store the EMA for each head whose loss is the lowest so far."""
        for head, loss in enumerate(head_losses):
            if loss < self.progress.best_losses[head]:
                self.progress.best_losses[head] = loss
                self.progress.best_epochs[head] = self.progress.epoch_count
                self.best[head].load_state_dict(self.average.state_dict())
        self.progress.mean_losses.append(float(np.mean(self.progress.best_losses)))

    def _should_stop(self) -> bool:
        config = self.spec.config
        patience = max(config.patience, math.ceil(_MIN_PATIENCE_STEPS / self.steps_per_epoch))
        min_gain = _MIN_PREDICTION_GAIN if self.phase.predict else _MIN_RECONSTRUCTION_GAIN
        history = self.progress.mean_losses
        has_stalled = len(history) > patience and history[-1 - patience] - history[-1] < min_gain
        return has_stalled or self.progress.epoch_count >= config.max_epochs
