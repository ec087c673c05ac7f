"""An epoch of the paper's network on a GPU, against the CPU and against dense torch whose data is on the GPU."""

from collections.abc import Callable
from functools import partial

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks.harness import Bench, Timing
from benchmarks.prediction import (
    PAPER_NETWORK,
    DenseAutoencoder,
    build_paper_cohort,
    build_trainer,
    get_target_shards,
    iter_memory_batches,
)
from benchmarks.studies import StoredCohorts
from claims_spark.prediction.cohort.splits import SINGLE_FOLD
from claims_spark.prediction.models.neural.trainer import Trainer

_ALL_ROWS = 10**9


def _time_epoch(bench: Bench, run_epoch: Callable[[], None]) -> Timing:
    def finish_epoch() -> None:
        run_epoch()
        torch.cuda.synchronize()

    return bench.time_call(finish_epoch, warm_up=True)


def _build_eager_epoch(dense: DenseAutoencoder, inputs: Tensor, labels: Tensor) -> Callable[[], None]:
    return partial(dense.run_epoch, partial(iter_memory_batches, inputs, labels))


def _build_graph_epoch(dense: DenseAutoencoder, inputs: Tensor, labels: Tensor) -> Callable[[], None]:
    """Return a function that runs an epoch by replaying a CUDA graph. It drops the last, short batch."""
    rows = torch.arange(PAPER_NETWORK.batch_size, device="cuda")
    dense.step(inputs[rows], labels[rows])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dense.step(inputs[rows], labels[rows])

    def run_epoch() -> None:
        for batch in torch.randperm(len(labels), device="cuda").split(PAPER_NETWORK.batch_size)[:-1]:
            rows.copy_(batch)
            graph.replay()

    return run_epoch


def _compare_with_cpu(bench: Bench, cohort: StoredCohorts, gpu_trainer: Trainer, gpu_epoch: Timing) -> None:
    """Time the same epoch on the CPU, and the logits of the training rows on both devices."""
    cpu_trainer = build_trainer(cohort, SINGLE_FOLD.train, PAPER_NETWORK)
    bench.print_comparison("EEsAE epoch on the GPU", gpu_epoch, "the CPU", _time_epoch(bench, cpu_trainer.run_epoch))
    matrix = get_target_shards(cohort, SINGLE_FOLD.train).sample_rows(_ALL_ROWS).matrix
    on_gpu, on_cpu = (
        bench.time_call(partial(trainer.average.predict_logits, matrix), warm_up=True)
        for trainer in (gpu_trainer, cpu_trainer)
    )
    bench.print_comparison(f"Logits of {matrix.shape[0]:,} patients on the GPU", on_gpu, "the CPU", on_cpu)


def run_gpu(bench: Bench) -> None:
    """Time an epoch on the GPU. Our time includes reading the shards from disk."""
    if not torch.cuda.is_available():
        bench.print_row("gpu", "skipped, since there is no GPU")
        return
    cohort = build_paper_cohort(bench)
    train = get_target_shards(cohort, SINGLE_FOLD.train)
    test = get_target_shards(cohort, SINGLE_FOLD.test).sample_rows(_ALL_ROWS)
    trainer = build_trainer(cohort, SINGLE_FOLD.train, PAPER_NETWORK, device="cuda")
    ours = _time_epoch(bench, trainer.run_epoch)
    our_roc_auc = roc_auc_score(test.labels, trainer.average.predict_logits(test.matrix))
    _compare_with_cpu(bench, cohort, trainer, ours)

    matrix, labels, _ = train.sample_rows(_ALL_ROWS)
    data = torch.from_numpy(matrix.toarray()).cuda(), torch.from_numpy(labels).cuda()
    workload = f"EEsAE epoch on {torch.cuda.get_device_name()}, {train.patient_count:,} x {matrix.shape[1]}"
    for name, build_epoch in {
        "dense torch": _build_eager_epoch,
        "dense torch, in a CUDA graph": _build_graph_epoch,
    }.items():
        dense = DenseAutoencoder(matrix.shape[1], train.patient_count, train.case_count, "cuda")
        theirs = _time_epoch(bench, build_epoch(dense, *data))
        their_roc_auc = roc_auc_score(test.labels, dense.predict_logits(test.matrix.toarray()))
        bench.print_comparison(workload, ours, name, theirs, f"ROC-AUC {our_roc_auc:.3f} against {their_roc_auc:.3f}")
