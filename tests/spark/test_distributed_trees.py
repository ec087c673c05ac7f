"""XGBoost on several of Spark's tasks, against XGBoost on all the rows in one process."""

from types import SimpleNamespace

import numpy as np
import pytest
import xgboost
from scipy.special import expit
from threadpoolctl import threadpool_info, threadpool_limits

from claims_spark.engine.spark.engine import SparkEngine
from claims_spark.prediction.datasets.shard_reader import ShardDataset, TargetDataset
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.models.base import TrainingData, TrainingRun, WorkerPool
from claims_spark.prediction.models.boosting import distributed
from claims_spark.prediction.models.registry import ESTIMATORS
from tests.helpers.stored_cohorts import write_shard

FEATURES = FeatureEncoder.from_categories(tuple(f"icd9cm:{400 + n}" for n in range(12)))
# No subsampling, so the workers' histogram sums equal those of one process.
SETTINGS = {"max_depth": 2, "learning_rate": 0.5}


def write_random_shards(directory, sizes, is_amount):
    files = []
    for size in sizes:
        rng = np.random.default_rng(size)
        dense = rng.random((size, len(FEATURES.names))) < 0.3
        labels = rng.random(size) < expit(-2 + dense[:, :4] @ [2, 1.5, 1, -1])
        files.append(write_shard(directory / f"{size}.parquet", dense, labels * (100 if is_amount else 1)))
    return TargetDataset(ShardDataset(files))


@pytest.mark.parametrize(
    ("workers", "train_sizes", "validation_sizes", "is_amount"),
    [(2, [30_000, 3, 12_000], [900, 500], False), (2, [2000], [700], True), (1, [2000], [700], False)],
    ids=["uneven shards, larger than Spark's batches", "a worker with no shard", "one worker"],
)
def test_distributed_trees_match_single_process(spark, tmp_path, workers, train_sizes, validation_sizes, is_amount):
    train, validation = (write_random_shards(tmp_path, sizes, is_amount) for sizes in (train_sizes, validation_sizes))
    data = TrainingData(FEATURES, train, validation, is_amount)

    distributed_model = ESTIMATORS["xgboost"].fit(
        data, SETTINGS, TrainingRun(seed=0, worker_pool=WorkerPool(SparkEngine(spark, str(tmp_path)), workers))
    )

    objective = (
        {"objective": "reg:tweedie", "tweedie_variance_power": 1.4} if is_amount else {"objective": "binary:logistic"}
    )
    rows, validation_matrix = (
        xgboost.DMatrix(sample.matrix, sample.labels) for sample in (data.train_sample, data.validation_sample)
    )
    stopping = {"evals": [(validation_matrix, "v")], "early_stopping_rounds": 30, "verbose_eval": False}
    local_booster = xgboost.train(SETTINGS | objective, rows, 500, **stopping)
    best = local_booster[: local_booster.best_iteration + 1]
    logits = ESTIMATORS["xgboost"].load_predictor(distributed_model.arrays, FEATURES, SETTINGS)(
        data.validation_sample.matrix
    )
    assert distributed_model.summary == {"trees": best.num_boosted_rounds(), "workers": workers}
    np.testing.assert_allclose(logits, best.predict(validation_matrix, output_margin=True), atol=1e-4)


def test_worker_failure_does_not_deadlock(spark, tmp_path):
    data = TrainingData(
        FEATURES, write_random_shards(tmp_path, [300, 200], False), write_random_shards(tmp_path, [100], False)
    )
    (tmp_path / "200.parquet").unlink()
    with pytest.raises(Exception, match="missing or damaged"):
        ESTIMATORS["xgboost"].fit(
            data, SETTINGS, TrainingRun(seed=0, worker_pool=WorkerPool(SparkEngine(spark, str(tmp_path)), 2))
        )


def test_worker_overrides_spark_task_thread_limit(tmp_path, monkeypatch):
    def get_openmp_thread_counts(*arguments):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"}

    monkeypatch.setattr(distributed, "train_booster", get_openmp_thread_counts)
    shards = write_random_shards(tmp_path, [100], False)
    engine = SimpleNamespace(driver_host="127.0.0.1", run_workers=lambda function, count: function(0, 2))
    with threadpool_limits(1, "openmp"):
        assert distributed.fit_booster_on_workers(engine, 1, TrainingData(FEATURES, shards, shards), SETTINGS) == {2}
        assert get_openmp_thread_counts() == {1}
