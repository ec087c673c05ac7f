import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from claims_spark.config.analysis import EmbeddingConfig
from claims_spark.embedding.cooccurrence.matrix import CountBlock, PairCounts, RowTotals
from claims_spark.embedding.factorization import als, symmetrization
from claims_spark.embedding.factorization.initialization import initialize_randomly
from claims_spark.embedding.factorization.kernels import solve_cholesky
from claims_spark.embedding.factorization.objectives import Objective
from tests.helpers.support import build_input_config, generate_random_events, run_pipeline, write_input_file


def generate_planted_counts(codes=300, rank=4, density=0.3):
    """Return counts whose logarithm is exactly low-rank plus biases, and their observed subset."""
    rng = np.random.default_rng(0)
    factors, biases = rng.normal(0, 0.6, (codes, rank)), rng.normal(2, 0.5, codes)
    full_counts = np.exp(factors @ factors.T + biases[:, None] + biases)
    observed = np.tril(rng.random((codes, codes)) < density)
    return full_counts, full_counts * (observed | observed.T)


def fit_als(counts, seed=0, sweeps=8, **settings):
    """Return the objective and the factors after each iteration from a random initialization."""
    settings = EmbeddingConfig(**settings)
    marginals = None if settings.objective == "glove" else counts.sum(axis=1)
    objective = Objective(settings, "sequence", len(counts), scale=1.0, marginals=marginals)
    lower = sparse.csr_array(np.tril(counts))
    pairs = PairCounts(lower.indptr, lower.indices, lower.data, patients=None)
    totals = RowTotals(np.arange(len(counts)), weights=None, patients=None, patient_pair_count=0)
    solve = als.build_threaded_solver([CountBlock(0, pairs, totals)], objective)
    return objective, list(
        als.iterate_als(
            objective, solve, initialize_randomly(objective, seed).factors, sweeps, always_compute_loss=True
        )
    )


def predict_log_counts(factors):
    words, contexts = factors.words.astype(float), factors.contexts.astype(float)
    return words[:, :-1] @ contexts[:, :-1].T + words[:, -1:] + contexts[:, -1]


def compute_objective(counts, objective, factors):
    """Compute the regularized objective and the mean loss densely, from their definitions."""
    weights = np.minimum(counts / objective.get_hyperparameter("x_max"), 1) ** objective.get_hyperparameter("alpha")
    target, size = np.log(np.where(counts > 0, counts, 1)), objective.config.dimensions
    words, contexts = factors.words[:, :size].astype(float), factors.contexts[:, :size].astype(float)
    penalty = objective.get_hyperparameter("ridge") * ((words**2).sum() + (contexts**2).sum())
    if objective.has_biases:
        error = predict_log_counts(factors) - target
    else:
        q = counts.sum(axis=1) ** objective.get_hyperparameter("smoothing")
        error = words @ contexts.T - (
            target - np.log(counts.sum() * np.outer(q, q) / q.sum() ** 2) + objective.get_hyperparameter("shift")
        )
        penalty += objective.get_hyperparameter("unseen_weight") * ((words @ contexts.T) ** 2).sum()
    return (weights * error**2).sum() + penalty, (weights * error**2).sum() / weights.sum()


def test_als_recovers_unobserved_entries():
    full_counts, observed = generate_planted_counts()
    _, history = fit_als(observed, objective="glove", dimensions=4, ridge=1e-3, sweeps=30)
    assert np.abs(predict_log_counts(history[-1]) - np.log(full_counts))[observed == 0].mean() < 0.01


@pytest.mark.parametrize("objective", ["glove", "pmi"])
@pytest.mark.parametrize("dimensions", [3, 64])
def test_objective_is_monotone_and_loss_matches_definition(objective, dimensions):
    _, observed = generate_planted_counts()
    fitted, history = fit_als(observed, objective=objective, dimensions=dimensions)
    values, losses = np.transpose([compute_objective(observed, fitted, factors) for factors in history])
    assert (np.diff(values) <= 1e-6 * values[0]).all()
    assert values[-1] < values[0]
    # An over-relaxed sweep goes beyond the solution at which the loss is measured.
    exact = slice(None) if objective == "glove" else slice(None, None, len(history) - 1)
    assert [factors.loss for factors in history][exact] == pytest.approx(losses[exact], rel=1e-3)


def test_random_initializations_converge_to_same_cosines():
    _, observed = generate_planted_counts(codes=120, density=0.6)
    fits = [fit_als(observed, seed, sweeps=300, dimensions=8, ridge=1.0) for seed in (0, 1)]
    first, second = (objective.combine_factors(history[-1].words, history[-1].contexts) for objective, history in fits)
    assert first != pytest.approx(second, abs=0.1)
    assert first @ first.T == pytest.approx(second @ second.T, abs=0.01)
    assert max(len(history) for _, history in fits) < 150


def test_row_update_matches_weighted_ridge_regression():
    _, observed = generate_planted_counts(codes=600, density=0.9)
    objective, history = fit_als(observed, objective="glove", dimensions=3, sweeps=1)
    fixed, row = history[0].words.astype(float), observed[5]
    roots = np.sqrt(np.minimum(row / 100, 1) ** 0.75)[row > 0]
    design = np.vstack(
        [
            np.c_[fixed[:, :3], np.ones(len(row))][row > 0] * roots[:, None],
            np.sqrt(objective.get_hyperparameter("ridge")) * np.eye(3, 4),
        ]
    )
    target = np.r_[(np.log(row[row > 0]) - fixed[row > 0, 3]) * roots, np.zeros(3)]
    assert history[0].contexts[5] == pytest.approx(np.linalg.lstsq(design, target, rcond=None)[0], abs=1e-3)


@given(st.integers(4, 40), st.integers(1, 4), st.floats(0.01, 1), st.integers(1, 200))
def test_symmetrization_emits_each_row_once(codes, blocks, density, piece_size):
    _, counts = generate_planted_counts(codes, density=density)
    objective = Objective(EmbeddingConfig(objective="glove"), "sequence", codes, scale=1.0, marginals=None)
    partitions = [[] for _ in range(blocks)]
    for block_index in range(blocks):
        lower = sparse.csr_array(np.tril(counts)[block_index::blocks])
        totals = RowTotals(np.arange(block_index, codes, blocks), weights=None, patients=None, patient_pair_count=0)
        block = CountBlock(block_index, PairCounts(lower.indptr, lower.indices, lower.data, patients=None), totals)
        for key, chunk in symmetrization.partition_transpose(objective, blocks, block):
            partitions[key].append(chunk)

    with mock.patch.object(symmetrization, "ENTRIES_PER_CHUNK", piece_size):
        pieces = [
            piece
            for partition in partitions
            for piece in symmetrization.assemble_symmetric_rows(objective, blocks, partition)
        ]

    rows = np.concatenate([piece.rows for piece in pieces])
    assert sorted(rows) == list(range(codes))
    matrices = [
        sparse.csr_array((np.exp(partition.targets), partition.columns, partition.indptr), (len(partition.rows), codes))
        for partition in pieces
    ]
    assert sparse.vstack(matrices).toarray() == pytest.approx(counts[rows], rel=1e-4)
    assert len(pieces) >= min(codes, np.count_nonzero(counts) // piece_size) // 2


@pytest.mark.parametrize(("objective", "dimensions"), [("glove", 4), ("pmi", 50)])
def test_driver_and_executor_fits_match(spark, tmp_path, objective, dimensions):
    events = generate_random_events(3, patients=300, codes=80)
    write_input_file(tmp_path, "claims.csv", "id,day,dx\n" + "".join("{},{},{}\n".format(*event) for event in events))
    counting = {
        "window": "sequence" if objective == "glove" else "auto",
        "width": 5,
        "self_pairs": True,
        "min_count": 1,
    }
    config = build_input_config(
        tmp_path, {"system": "made_up", "date": "day"}, cooccurrence=counting, events_per_task=3000
    )
    config["embedding"] = {"objective": objective, "dimensions": dimensions, "sweeps": 2, "engine": "driver"}
    local = run_pipeline(config, "embed")
    local_vectors = local.embeddings()
    config["embedding"]["engine"] = "cluster"
    remote = run_pipeline(config, "embed", engine="spark")
    assert local.facts("embed")["engine"] == "driver"
    assert remote.facts("embed")["engine"] == "cluster"
    assert not remote.facts("embed")["aligned"]
    assert remote.embeddings().codes == local_vectors.codes
    assert remote.embeddings().vectors == pytest.approx(local_vectors.vectors, abs=1e-4)
    assert remote.facts("embed")["loss"] == pytest.approx(local.facts("embed")["loss"], rel=1e-4)


@given(st.integers(1, 50), st.lists(st.integers(0, 300), min_size=1, max_size=4), st.integers(0, 2**16))
def test_solver_matches_lapack_for_any_shape(width, lengths, seed):
    rng, indptr = np.random.default_rng(seed), np.cumsum([0, *lengths])
    design, offset = rng.standard_normal((40, width), np.float32), rng.standard_normal(40, np.float32)
    columns, (weights, targets) = (
        rng.integers(40, size=indptr[-1], dtype=np.int32),
        rng.random((2, indptr[-1]), "f"),
    )
    shared, actual = np.eye(width, dtype=np.float32) + 0.01 * design.T @ design, np.empty((len(lengths), width), "f")
    solve_cholesky(indptr, columns, weights, targets, design, offset, shared, actual)
    for row, span in zip(actual, itertools.starmap(slice, itertools.pairwise(indptr)), strict=True):
        x, y = design[columns[span]].astype(float), targets[span] - offset[columns[span]]
        weighted = x.T * weights[span]
        assert row == pytest.approx(np.linalg.solve(weighted @ x + shared, weighted @ y), abs=1e-4)
