"""Several processes train one network, each on its own shards."""

import gc

import numpy as np
import pytest
import torch.distributed as dist
import torch.multiprocessing
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from claims_spark.config.network import NetworkConfig
from claims_spark.prediction.datasets.shard_reader import ShardDataset
from claims_spark.prediction.models.neural.ensemble import fit_network
from claims_spark.prediction.models.neural.network import build_predictor, load_members
from claims_spark.prediction.models.neural.training_spec import HeadSpec, TrainingSpec
from tests.helpers.stored_cohorts import write_shard

pytestmark = pytest.mark.deployment
NETWORK = NetworkConfig(hidden=[32], ensemble=1, batch_size=64)
FEATURE_COUNT = 20


def train_rank(rank, task, directory):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{directory}/rendezvous", rank=rank, world_size=3)
    np.savez(directory / f"{rank}.npz", **fit_network(task, "cpu")[0].arrays)
    gc.collect()
    dist.destroy_process_group()


def generate_patients(size, seed):
    rng = np.random.default_rng(seed)
    dense = rng.random((size, FEATURE_COUNT)) < 0.3
    return dense, rng.random(size) < expit(-2 + dense[:, :4] @ [2, 1.5, 1, -1])


@pytest.mark.parametrize(
    ("sizes", "end_to_end"),
    [([9000, 3], True), ([4000, 3000, 2000, 900], True), ([4000, 3000, 2000, 900], False)],
    ids=["fewer shards than ranks", "uneven shards", "in two phases"],
)
def test_three_ranks_converge_to_single_process_quality(tmp_path, sizes, end_to_end):
    shards = ShardDataset([write_shard(tmp_path / f"{size}.parquet", *generate_patients(size, size)) for size in sizes])
    validation = ShardDataset([write_shard(tmp_path / "validation.parquet", *generate_patients(2000, 0))])
    task = TrainingSpec(
        shards, validation, FEATURE_COUNT, FEATURE_COUNT, [HeadSpec(0, np.arange(FEATURE_COUNT))], NETWORK, end_to_end
    )
    dense, labels = generate_patients(20_000, 1)

    def compute_roc_auc(arrays):
        predict = build_predictor(load_members(arrays, FEATURE_COUNT, NETWORK))
        return roc_auc_score(labels, predict(sparse.csr_array(dense.astype(np.float32))))

    torch.multiprocessing.spawn(train_rank, (task, tmp_path), nprocs=3)

    first, *others = (dict(np.load(tmp_path / f"{rank}.npz")) for rank in range(3))
    assert all(np.array_equal(first[name], other[name]) for other in others for name in first)
    assert compute_roc_auc(first) > compute_roc_auc(fit_network(task, "cpu")[0].arrays) - 0.005 > 0.75
