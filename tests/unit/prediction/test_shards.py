from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from claims_spark.errors import DataError
from claims_spark.prediction.datasets import shard_reader
from claims_spark.prediction.datasets.shard_reader import WorkerRank


def to_row_tuples(batches):
    nonempty = [batch for batch in batches if batch is not None]
    return [tuple(row) for batch in nonempty for row in np.c_[batch.matrix.toarray(), batch.labels]]


@given(st.lists(st.integers(1, 90), min_size=1, max_size=5), st.integers(1, 40), st.integers(1, 6))
def test_epoch_yields_each_row_once_in_requested_steps(make_shards, monkeypatch, sizes, step_count, rank_count):
    monkeypatch.setattr(shard_reader, "_SHUFFLE_BUFFER_ROWS", 64)
    shards = make_shards("s", sizes).shards
    epochs = [list(shards.iter_epoch(step_count, [0], WorkerRank(index, rank_count))) for index in range(rank_count)]
    for batches in epochs:
        assert len(batches) == step_count
        assert np.ptp([0 if batch is None else len(batch) for batch in batches]) <= 1
    assert sorted(row for batches in epochs for row in to_row_tuples(batches)) == sorted(
        to_row_tuples([shards.sample_rows(10**6)])
    )


def test_rank_lazily_opens_only_assigned_shards(make_shards, monkeypatch):
    monkeypatch.setattr(shard_reader, "_SHUFFLE_BUFFER_ROWS", 100)
    shards = make_shards("s", [50] * 12).shards
    opened = []
    read = shard_reader._read_chunks
    monkeypatch.setattr(shard_reader, "_read_chunks", lambda file: opened.append(file) or read(file))

    first = shards.iter_epoch(30, [0], WorkerRank(0, 2))
    next(first)
    opened_after_first_step = len(opened)
    list(first)
    opened_by_first_rank = len(opened)
    list(shards.iter_epoch(30, [0], WorkerRank(1, 2)))

    assert opened_after_first_step == 2
    assert opened_by_first_rank == 6
    assert len(opened) == 12
    assert len(set(opened)) == 12


def test_epoch_shuffle_is_determined_by_seed(make_shards):
    shards = make_shards("s", [5000, 5000]).shards
    first, repeated, second = (to_row_tuples([next(shards.iter_epoch(20, [epoch]))]) for epoch in (0, 0, 1))
    assert first == repeated
    assert len(set(first) & set(second)) < 0.2 * len(first)


def test_epoch_raises_on_missing_rows(make_shards):
    shards = make_shards("s", [50]).shards
    with pytest.raises(DataError, match="read 50 of the 60 patients"):
        list(replace(shards, files=[replace(shards.files[0], patient_count=60)]).iter_epoch(2, [0]))


def test_bounded_sample_preserves_cases_and_prevalence(make_shards):
    shards = make_shards("s", [20_000])
    _, labels, weights = shards.sample_rows(10_000)
    assert len(labels) == pytest.approx(10_000, rel=0.03)
    assert labels.sum() == shards.case_count
    assert np.average(labels, weights=weights) == pytest.approx(shards.case_count / shards.patient_count, rel=0.03)


@pytest.mark.petastorm
@pytest.mark.parametrize(
    "rank", [WorkerRank(0, 1), WorkerRank(0, 2), WorkerRank(1, 2), WorkerRank(2, 5), WorkerRank(4, 5)]
)
def test_petastorm_batches_match_pyarrow_for_each_rank(make_shards, rank):
    pytest.importorskip("petastorm", reason="petastorm has its own environment: `make test-petastorm`")
    shards = make_shards("s", [9000, 1, 700]).shards
    petastorm_shards = replace(shards, reader="petastorm")
    for epoch in range(3):
        assert to_row_tuples(petastorm_shards.iter_epoch(9, [epoch], rank)) == to_row_tuples(
            shards.iter_epoch(9, [epoch], rank)
        )
