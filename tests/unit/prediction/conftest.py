import numpy as np
import pytest
from scipy.special import expit

from claims_spark.prediction.datasets.shard_reader import ShardDataset, TargetDataset
from tests.helpers.stored_cohorts import write_shard


@pytest.fixture
def make_shards(tmp_path):
    """Factory of shards with 30 codes, of which the first 3 raise the risk unless `shuffled` is True."""

    def make(name, sizes, seed=0, shuffled=False):
        rng = np.random.default_rng(seed)
        files = []
        for index, size in enumerate(sizes):
            dense = rng.random((size, 30)) < 0.2
            labels = rng.random(size) < expit(-3 + 2 * dense[:, :3].sum(axis=1))
            if shuffled:
                labels = rng.permutation(labels)
            files.append(write_shard(tmp_path / name / f"{index}.parquet", dense, labels))
        return TargetDataset(ShardDataset(files))

    return make
