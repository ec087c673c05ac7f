"""XGBoost's workers with external memory, against the same workers in memory. Each worker is a thread."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import xgboost
from scipy import sparse
from scipy.special import expit

from claims_spark.prediction.datasets.batches import TrainingBatch, serialize_batch
from claims_spark.prediction.datasets.shard_reader import Shard, ShardDataset, TargetDataset
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.models.base import TrainingData
from claims_spark.prediction.models.boosting import distributed, external_memory, training
from claims_spark.storage import parquet
from claims_spark.storage.path import StoragePath
from tests.helpers.stored_cohorts import write_shard

FEATURES = FeatureEncoder.from_categories(tuple(f"icd9cm:{400 + n}" for n in range(12)))
PARAMETERS = {"objective": "binary:logistic", "max_depth": 3, "max_bin": 32, "subsample": 0.8, "colsample_bytree": 0.5}
WORKER_COUNT = 2


def run_workers(function, worker_count):
    with ThreadPoolExecutor(worker_count) as pool:
        return next(pool.map(function, range(worker_count), [1] * worker_count))


def write_dataset(directory, sizes):
    shards = []
    for size in sizes:
        rng = np.random.default_rng(size)
        shape = (size, len(FEATURES.names))
        dense = (rng.random(shape) < 0.3) * rng.integers(1, 4, shape)
        labels = rng.random(size) < expit(-2 + dense[:, :4] @ [1, 0.7, 0.5, -0.5])
        shards.append(write_shard(directory / f"{size}.parquet", dense, labels))
    return TargetDataset(ShardDataset(shards))


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[900, 3, 700, 400, 800], [900]], ids=["uneven pages", "worker without shards"])
def test_external_memory_grows_same_trees(tmp_path, monkeypatch, sizes):
    data = TrainingData(FEATURES, write_dataset(tmp_path, sizes), write_dataset(tmp_path, [300, 200]))
    engine = SimpleNamespace(driver_host="127.0.0.1", run_workers=run_workers)
    matrix_types = []

    def record_matrix_type(matrix, *arguments):
        matrix_types.append(type(matrix))
        return training.train_booster(matrix, *arguments)

    monkeypatch.setattr(distributed, "train_booster", record_matrix_type)
    monkeypatch.setattr(training, "_MAX_TREES", 8)
    expected = distributed.fit_booster_on_workers(engine, WORKER_COUNT, data, PARAMETERS)
    monkeypatch.setattr(distributed, "_MAX_IN_MEMORY_ROWS", 100)
    monkeypatch.setattr(external_memory, "_ROWS_PER_PAGE", 500)

    actual = distributed.fit_booster_on_workers(engine, WORKER_COUNT, data, PARAMETERS)

    assert matrix_types == [xgboost.DMatrix] * WORKER_COUNT + [xgboost.ExtMemQuantileDMatrix] * WORKER_COUNT
    assert actual.best_iteration == expected.best_iteration
    rows = sparse.csr_matrix(data.train_sample.matrix)
    np.testing.assert_allclose(actual.inplace_predict(rows), expected.inplace_predict(rows), atol=1e-6)


def test_pages_hold_same_rows_and_weights_as_sample(tmp_path):
    shards = []
    for value in range(1, 4):
        weights = np.full((4, 1), value, np.float32)
        batch = TrainingBatch(sparse.csr_array(np.diag(weights[:, 0])), np.float32([[0], [1]] * 2), weights=weights)
        file = StoragePath.parse(tmp_path / f"{value}.parquet")
        parquet.write_file(serialize_batch(batch), file)
        shards.append(Shard.from_file(file))
    dataset = TargetDataset(ShardDataset(shards))
    expected = dataset.sample_rows(dataset.patient_count)

    pages = list(dataset.iter_pages(8))

    assert [len(page.labels) for page in pages] == [8, 4]
    np.testing.assert_array_equal(sparse.vstack([page.matrix for page in pages]).toarray(), expected.matrix.toarray())
    np.testing.assert_allclose(np.concatenate([page.weights for page in pages]), expected.weights, rtol=1e-6)
