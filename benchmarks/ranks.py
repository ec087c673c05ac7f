"""Training on two ranks of one core each, against one rank of one core."""

import gc
import json
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Bench
from benchmarks.prediction import build_paper_cohort, build_trainer, get_target_shards
from benchmarks.studies import StoredCohorts
from claims_spark.config.network import NetworkConfig
from claims_spark.prediction.cohort.splits import SINGLE_FOLD

_ALL_ROWS = 10**9


@dataclass(frozen=True)
class _TrainingCurve:
    """The cumulative `seconds` and the best validation loss after each epoch, and the final test `roc_auc`."""

    seconds: list[float]
    losses: list[float]
    roc_auc: float

    def get_seconds_to_loss(self, loss: float) -> float:
        return next(
            seconds for seconds, epoch_loss in zip(self.seconds, self.losses, strict=True) if epoch_loss <= loss
        )


def _train_rank(rank: int, world_size: int, cohort: StoredCohorts, seed: int, result_file: Path) -> None:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{result_file}.rendezvous", rank=rank, world_size=world_size)
    trainer = build_trainer(cohort, SINGLE_FOLD.train, NetworkConfig(), seed)
    dist.barrier()
    started = time.perf_counter()
    seconds: list[float] = []
    validation = trainer.spec.validation.sample_rows(_ALL_ROWS)
    (network,) = trainer.fit(validation, lambda _: seconds.append(time.perf_counter() - started))
    if rank == 0:
        test = get_target_shards(cohort, SINGLE_FOLD.test).sample_rows(_ALL_ROWS)
        roc_auc = roc_auc_score(test.labels, network.predict_logits(test.matrix))
        result_file.write_text(json.dumps(asdict(_TrainingCurve(seconds, trainer.progress.mean_losses, roc_auc))))
    gc.collect()
    dist.destroy_process_group()


def _measure_curve(bench: Bench, world_size: int, cohort: StoredCohorts, seed: int) -> _TrainingCurve:
    result_file = bench.directory / f"curve-{time.time_ns()}.json"
    torch.multiprocessing.spawn(_train_rank, (world_size, cohort, seed, result_file), nprocs=world_size)
    return _TrainingCurve(**json.loads(result_file.read_text()))


def run_ranks(bench: Bench) -> None:
    """Time the default network on each side until it reaches the lowest validation loss that both sides reach."""
    cohort = build_paper_cohort(bench)
    size = f"{get_target_shards(cohort, SINGLE_FOLD.train).patient_count:,} x {len(cohort.cohorts.features.names)}"
    bench.print_row(f"Training on {size}: seed", "Two ranks", "One rank", "Ratio", "Per epoch", "Test ROC-AUC")
    for seed in range(bench.repeats):
        two_ranks, one_rank = (_measure_curve(bench, world_size, cohort, seed) for world_size in (2, 1))
        loss = max(two_ranks.losses[-1], one_rank.losses[-1])
        times = [curve.get_seconds_to_loss(loss) for curve in (two_ranks, one_rank)]
        per_epoch = " / ".join(f"{curve.seconds[-1] / len(curve.seconds):.2f} s" for curve in (two_ranks, one_rank))
        roc_aucs = f"{two_ranks.roc_auc:.4f} / {one_rank.roc_auc:.4f}"
        bench.print_row(
            seed, *(f"{seconds:.1f} s" for seconds in times), f"{times[1] / times[0]:.2f}x", per_epoch, roc_aucs
        )
