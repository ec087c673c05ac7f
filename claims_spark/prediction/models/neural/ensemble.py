"""Training of one network ensemble for all of a study's targets."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from claims_spark.common.resources import count_cores
from claims_spark.common.thread_pool import CancellablePool
from claims_spark.prediction.datasets.batches import TrainingBatch
from claims_spark.prediction.datasets.shard_reader import SINGLE_PROCESS
from claims_spark.prediction.models.base import FitResult
from claims_spark.prediction.models.neural.distributed import get_rank
from claims_spark.prediction.models.neural.input_scaling import InputScaling
from claims_spark.prediction.models.neural.losses import MultiHeadLoss
from claims_spark.prediction.models.neural.network import Autoencoder
from claims_spark.prediction.models.neural.sparse_rows import validate_device
from claims_spark.prediction.models.neural.trainer import Trainer
from claims_spark.prediction.models.neural.training_spec import TrainingPhase, TrainingSpec
from claims_spark.storage.tensors import merge_components

#: For each head, an ensemble member's best network and its epoch.
_Member = list[tuple[Autoencoder, int]]
_MAX_SAMPLE_PATIENTS = 200_000
# More members than threads run at once, so that they take the cores of other fits as those finish.
_MEMBERS_PER_THREAD = 3
# The number of member seeds reserved for each seed, which exceeds the maximum ensemble size.
_MEMBER_SEEDS = 100
# torch has one random generator for all threads.
_SEED_LOCK = threading.Lock()
# torch counts the host's cores, and ignores a container's CPU quota.
_DEFAULT_THREAD_COUNT = min(torch.get_num_threads(), count_cores())


@contextlib.contextmanager
def limit_threads(thread_count: int | None) -> Iterator[None]:
    """Limit torch in the calling thread to `thread_count` threads, or to the available cores if it is None."""
    torch.set_num_threads(thread_count or _DEFAULT_THREAD_COUNT)
    try:
        yield
    finally:
        torch.set_num_threads(_DEFAULT_THREAD_COUNT)


def _estimate_category_logits(spec: TrainingSpec, sample: TrainingBatch) -> Tensor:
    """Return the log odds of each of the decoder's categories, estimated from a `sample` of the training rows."""
    if spec.decodes_horizon and sample.is_censored is not None:
        sample = sample.take(np.flatnonzero(~sample.is_censored))
    present = sample.matrix[:, : spec.category_count]
    if spec.decodes_horizon and sample.upcoming is not None:
        present = sample.upcoming - sample.upcoming.multiply(present)
    # A pseudocount of 0.5 keeps every logit finite.
    return torch.as_tensor((np.asarray(present.sum(axis=0)) + 0.5) / (len(sample) + 1)).logit()


def build_network(spec: TrainingSpec, member: int, device: str) -> Autoencoder:
    """Return the untrained network of one member of the ensemble. It is the same on every rank."""
    sample = replace(spec.train, files=spec.train.files[:1]).sample_rows(_MAX_SAMPLE_PATIENTS)
    scaling = InputScaling.fit(sample.matrix, spec.numeric_columns)
    with _SEED_LOCK, torch.random.fork_rng(devices=[]):
        torch.manual_seed(spec.seed * _MEMBER_SEEDS + member)
        network = Autoencoder(spec, scaling)
    network.initialize_outputs(MultiHeadLoss(spec).base_logits, _estimate_category_logits(spec, sample))
    return network.to(device)


def fit_network(
    spec: TrainingSpec, device: str = "cpu", report_progress: Callable[[float], None] = lambda fraction: None
) -> list[FitResult]:
    """Return the trained ensemble's weights for each head, with the `best_epochs` of its members.

    `report_progress` gets the fraction completed after every epoch.
    """
    validate_device(device)
    members = _fit_members(spec, device, report_progress)
    fitted = []
    for index, (head, offsets) in enumerate(zip(spec.heads, MultiHeadLoss(spec).offsets, strict=True)):
        networks, epochs = zip(*(member[index] for member in members), strict=True)
        arrays = [network.export_weights(index, head.columns, offsets) for network in networks]
        fitted.append(FitResult(merge_components(arrays), {"best_epochs": list(epochs)}))
    return fitted


def _fit_member(
    spec: TrainingSpec, member: int, device: str, validation: TrainingBatch, report_progress: Callable[[float], None]
) -> _Member:
    if spec.end_to_end:
        phases = [TrainingPhase(predict=True, reconstruct=spec.config.reconstruction_weight > 0)]
    else:
        phases = [TrainingPhase(predict=False, reconstruct=True), TrainingPhase(predict=True, reconstruct=False)]

    def report_phase_progress(phase_index: int, fraction: float) -> None:
        report_progress((phase_index + fraction) / len(phases))

    best = [build_network(spec, member, device)]
    for phase_index, phase in enumerate(phases):
        trainer = Trainer(best[0], spec, phase, seed=[spec.seed, member, phase_index])
        best = trainer.fit(validation, partial(report_phase_progress, phase_index))
    return list(zip(best, trainer.progress.best_epochs, strict=True))


def _fit_members(spec: TrainingSpec, device: str, report_progress: Callable[[float], None]) -> list[_Member]:
    """Train the members, concurrently if there are several cores, since one step is too small to saturate them."""
    validation = spec.validation.sample_rows(_MAX_SAMPLE_PATIENTS)
    member_count = spec.config.ensemble
    thread_count = torch.get_num_threads()
    pool = CancellablePool(max_workers=min(member_count, _MEMBERS_PER_THREAD * thread_count))
    fractions = [0.0] * member_count

    def report_member_progress(member: int, fraction: float) -> None:
        pool.raise_if_cancelled()
        fractions[member] = fraction
        report_progress(sum(fractions) / member_count)

    def fit_member(member: int, member_threads: int | None = None) -> _Member:
        with limit_threads(member_threads) if member_threads else contextlib.nullcontext():
            return _fit_member(spec, member, device, validation, partial(report_member_progress, member))

    if member_count == 1 or count_cores() == 1 or device != "cpu" or get_rank() != SINGLE_PROCESS:
        return [fit_member(member) for member in range(member_count)]
    member_threads = max(1, thread_count // member_count)
    return pool.run_concurrently(partial(fit_member, member, member_threads) for member in range(member_count))
