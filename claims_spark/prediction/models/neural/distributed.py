"""Data-parallel training: the process group and its collectives, which are no-ops in a single process."""

import gc
import os
import socket
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor

from claims_spark.prediction.datasets.shard_reader import SINGLE_PROCESS, WorkerRank
from claims_spark.prediction.models.base import FitResult
from claims_spark.prediction.models.neural.sparse_rows import validate_device

if TYPE_CHECKING:
    from claims_spark.engine.base import Engine


def _fit_rank(fit: Callable[[str], list[FitResult]], device: str, rank: int, thread_count: int) -> list[FitResult]:
    torch.set_num_threads(thread_count)
    validate_device(device)
    on_gpu = device == "cuda"
    if on_gpu:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo", rank=rank)
    try:
        results = fit(device)
        placement = {"host": socket.gethostname(), "folder": os.getcwd(), "device": device, "threads": thread_count}
        placements: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(placements, placement)
        dist.barrier()
        return [FitResult(result.arrays, result.summary | {"ranks": placements}) for result in results]
    finally:
        # The group's threads end only once no network refers to it. A thread that is still releasing a tensor as
        # Python exits aborts its rank, and the other ranks then wait five minutes.
        gc.collect()
        dist.destroy_process_group()


def fit_network_on_workers(
    engine: "Engine", worker_count: int, device: str, fit: Callable[[str], list[FitResult]]
) -> list[FitResult]:
    """Call `fit(device)` in each rank of a process group, and return rank 0's result with each rank's placement."""
    return engine.run_workers(partial(_fit_rank, fit, device), worker_count, torchrun=True)


def get_rank() -> WorkerRank:
    return WorkerRank(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else SINGLE_PROCESS


def all_reduce_sum(values: Tensor) -> Tensor:
    """Return the sum of `values` over all ranks. It is bit-identical in every rank, so all take the same branches."""
    if get_rank() == SINGLE_PROCESS:
        return values.cpu()
    total = values.clone()
    dist.all_reduce(total)
    return total.cpu()


@torch.no_grad()
def all_reduce_mean(weights: Iterable[Tensor], fraction: float) -> None:
    """Replace each tensor with its weighted mean over all ranks, in which this rank's weight is `fraction`."""
    if get_rank() == SINGLE_PROCESS:
        return
    tensors = list(weights)
    # One large all-reduce is much faster than one for each tensor.
    flattened = torch.cat([tensor.view(-1) for tensor in tensors]).mul_(fraction)
    dist.all_reduce(flattened)
    for tensor, mean in zip(tensors, flattened.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(mean.view_as(tensor))
