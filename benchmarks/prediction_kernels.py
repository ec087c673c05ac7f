"""The hand-written pieces of prediction, each against the library call that it replaces.

Every benchmark also checks that both sides return the same result.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import Tensor, nn

from benchmarks.harness import Bench
from claims_spark.prediction.features.sparse_matrices import build_indicator_matrix
from claims_spark.prediction.metrics.classification import Ranking
from claims_spark.prediction.models.neural.losses import compute_reconstruction_gradient, get_flat_indices
from claims_spark.prediction.models.neural.sparse_rows import SparseInputs, SparseLayer, SparseRows

# With a standard deviation of one, this makes about 3% of the patients cases.
_MEAN_LOG_ODDS = -4.0


def _iter_resample_weights(patient_count: int, resample_count: int, seed: int) -> Iterator[NDArray[np.float64]]:
    """Yield how often each patient is drawn in each resample."""
    rng = np.random.default_rng(seed)
    for _ in range(resample_count):
        indices = rng.integers(patient_count, size=patient_count)
        yield np.bincount(indices, minlength=patient_count).astype(np.float64)


def _generate_multi_hot(patient_count: int, column_count: int, codes_per_patient: int, seed: int) -> sparse.csr_array:
    """Return a multi-hot matrix whose rows have `codes_per_patient` ones on average."""
    rng = np.random.default_rng(seed)
    has_code = sparse.csr_array(rng.random((patient_count, column_count)) < codes_per_patient / column_count)
    return build_indicator_matrix(has_code.indptr, has_code.indices, column_count)


def _repeat_step(step: Callable[[], Tensor], repeat_count: int) -> Tensor:
    """Run a step that is too short to time alone, and return its last result."""
    for _ in range(repeat_count - 1):
        step()
    return step()


def run_bootstrap(bench: Bench, patient_count: int = 100_000, resample_count: int = 200) -> None:
    """Compare `Ranking`, which sorts once, with scikit-learn, on ROC-AUC and average precision in each resample."""
    rng = np.random.default_rng(bench.seed)
    risks = expit(rng.normal(_MEAN_LOG_ODDS, 1, patient_count))
    labels = (rng.random(patient_count) < risks).astype(np.float64)

    def compute_with_ranking() -> NDArray[np.float64]:
        weights = np.column_stack(list(_iter_resample_weights(patient_count, resample_count, bench.seed)))
        return np.column_stack(Ranking(risks, labels).compute_areas(weights))

    def compute_with_scikit_learn() -> list[tuple[float, float]]:
        areas = []
        for weights in _iter_resample_weights(patient_count, resample_count, bench.seed):
            roc_auc = roc_auc_score(labels, risks, sample_weight=weights)
            average_precision = average_precision_score(labels, risks, sample_weight=weights)
            areas.append((roc_auc, average_precision))
        return areas

    ours = bench.time_call(compute_with_ranking)
    theirs = bench.time_call(compute_with_scikit_learn)
    np.testing.assert_allclose(ours.value, theirs.value, rtol=1e-9)
    bench.print_comparison(f"{resample_count} resamples of {patient_count:,} patients", ours, "scikit-learn", theirs)


def run_first_layer(
    bench: Bench,
    batch_size: int = 512,
    feature_count: int = 3000,
    width: int = 512,
    codes_per_patient: int = 20,
    step_count: int = 200,
) -> None:
    """Compare `SparseLayer` with torch's `embedding_bag`, forwards and backwards."""
    matrix = _generate_multi_hot(batch_size, feature_count, codes_per_patient, bench.seed)
    generator = torch.Generator().manual_seed(bench.seed)
    table = torch.randn(feature_count, width, generator=generator, requires_grad=True)
    layer_gradient = torch.randn(batch_size, width, generator=generator)
    means = SparseRows.from_matrix(matrix[:1] * 0, table.device)

    def compute_with_sparse_product() -> Tensor:
        layer = SparseLayer.apply(table, torch.zeros(width), SparseInputs.from_matrix(matrix, means))
        return torch.autograd.grad(layer, table, layer_gradient)[0]

    def compute_with_embedding_bag() -> Tensor:
        indices = torch.from_numpy(matrix.indices)
        offsets = torch.from_numpy(matrix.indptr)
        layer = nn.functional.embedding_bag(indices, table, offsets, mode="sum", include_last_offset=True)
        return torch.autograd.grad(layer, table, layer_gradient)[0]

    ours = bench.time_call(partial(_repeat_step, compute_with_sparse_product, step_count), warm_up=True)
    theirs = bench.time_call(partial(_repeat_step, compute_with_embedding_bag, step_count), warm_up=True)
    torch.testing.assert_close(ours.value, theirs.value)
    workload = f"First layer, {step_count} batches of {batch_size} x {feature_count:,}, {width} wide"
    bench.print_comparison(workload, ours, "torch's embedding_bag backward", theirs)


def run_loss_gradients(
    bench: Bench,
    row_count: int = 128,
    category_count: int = 2000,
    decoder_width: int = 64,
    codes_per_patient: int = 20,
    step_count: int = 1000,
) -> None:
    """Compare `compute_reconstruction_gradient` with torch's cross-entropy and autograd, in the last layer.

    End-to-end training reconstructs 128 rows of a batch of 512. Autoencoder pretraining reconstructs all of them.
    """
    matrix = _generate_multi_hot(row_count, category_count, codes_per_patient, bench.seed)
    generator = torch.Generator().manual_seed(bench.seed)
    hidden = torch.randn(row_count, decoder_width, generator=generator) / decoder_width**0.5
    weights = torch.randn(category_count, decoder_width, generator=generator, requires_grad=True)

    def compute_analytically() -> Tensor:
        logits = nn.functional.linear(hidden, weights)
        present = torch.from_numpy(get_flat_indices(matrix, *logits.shape))
        gradient = compute_reconstruction_gradient(logits, present, ignored=present[:0], scale=1 / logits.numel())
        return torch.autograd.grad(logits, weights, gradient)[0]

    def compute_with_autograd() -> Tensor:
        logits = nn.functional.linear(hidden, weights)
        targets = torch.from_numpy(matrix.toarray())
        loss = nn.functional.binary_cross_entropy_with_logits(logits, targets)
        return torch.autograd.grad(loss, weights)[0]

    ours = bench.time_call(partial(_repeat_step, compute_analytically, step_count), warm_up=True)
    theirs = bench.time_call(partial(_repeat_step, compute_with_autograd, step_count), warm_up=True)
    # The gradients of a mean are so small that any two would pass the default tolerance, so the sums' are compared.
    element_count = row_count * category_count
    torch.testing.assert_close(ours.value * element_count, theirs.value * element_count)
    workload = f"Reconstruction gradient, {step_count:,} batches of {row_count} x {category_count:,}"
    bench.print_comparison(workload, ours, "torch's cross-entropy and autograd", theirs)
