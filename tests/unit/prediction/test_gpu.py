"""`prediction.device`: training, resuming and scoring on a GPU match the CPU."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from claims_spark import Results
from claims_spark.config.network import NetworkConfig
from claims_spark.errors import ConfigError
from claims_spark.prediction.datasets.batches import TrainingBatch
from claims_spark.prediction.datasets.shard_reader import ShardDataset
from claims_spark.prediction.features.ablation import FeatureAblations
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.models.neural import trainer as trainer_module
from claims_spark.prediction.models.neural.ensemble import build_network, fit_network
from claims_spark.prediction.models.neural.layers import Dropout
from claims_spark.prediction.models.neural.network import build_predictor, load_members
from claims_spark.prediction.models.neural.trainer import Trainer
from claims_spark.prediction.models.neural.training_spec import HeadSpec, TrainingPhase, TrainingSpec
from claims_spark.storage.path import StoragePath
from tests.helpers.stored_cohorts import write_shard
from tests.helpers.support import build_input_config, run_on_rows, run_with_config

FEATURE_COUNT, CATEGORY_COUNT, WIDTH = 30, 25, 16
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
#: Values are `(end_to_end, forecasts, phase)`.
TRAINING_MODES = {
    "identification": (True, False, TrainingPhase(predict=True, reconstruct=True)),
    "forecast": (True, True, TrainingPhase(predict=True, reconstruct=True)),
    "autoencoder": (False, False, TrainingPhase(predict=False, reconstruct=True)),
    "frozen": (False, False, TrainingPhase(predict=True, reconstruct=False)),
}


def generate_batch(rng, patient_count, density):
    """Return a batch with a binary target and an amount target; 20% of the labels are NaN (not in the cohort)."""

    def generate_matrix(column_count, values):
        return sparse.csr_array(((rng.random((patient_count, column_count)) < density) * values).astype(np.float32))

    labels = np.column_stack([rng.random(patient_count) < 0.3, rng.exponential(100, patient_count)])
    labels[rng.random(labels.shape) < 0.2] = np.nan
    return TrainingBatch(
        generate_matrix(FEATURE_COUNT, rng.uniform(0.5, 2, FEATURE_COUNT)),
        labels.astype(np.float32),
        generate_matrix(CATEGORY_COUNT, 1),
        is_censored=rng.random(patient_count) < 0.1,
    )


def run_step(trainer, batch, seed):
    trainer.run_step(trainer.batch_builder.build(batch, Dropout(trainer.spec, [seed], trainer.device)))


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """Task whose first head excludes column 0."""
    batch = generate_batch(np.random.default_rng(0), 200, 0.2)
    shards = ShardDataset([write_shard(tmp_path_factory.mktemp("gpu") / "shard", batch.matrix.toarray(), batch.labels)])
    heads = [HeadSpec(0, np.arange(1, FEATURE_COUNT)), HeadSpec(1, np.arange(FEATURE_COUNT), is_amount=True)]
    config = NetworkConfig(hidden=[WIDTH], bottleneck=8, ensemble=1, max_epochs=4)
    numeric_columns = np.arange(CATEGORY_COUNT, FEATURE_COUNT)
    return TrainingSpec(shards, shards, FEATURE_COUNT, CATEGORY_COUNT, heads, config, numeric_columns=numeric_columns)


def build_trainer_pair(task, mode, second_device):
    end_to_end, forecasts, phase = TRAINING_MODES[mode]
    task = replace(task, end_to_end=end_to_end, is_forecast=forecasts)
    network = build_network(task, 0, "cpu")
    return [Trainer(copy.deepcopy(network).to(device), task, phase, [0]) for device in ("cpu", second_device)]


@pytest.mark.parametrize("mode", TRAINING_MODES)
def test_step_keeps_all_tensors_on_one_device(task, mode, monkeypatch):
    """torch's `meta` device holds no values, but like a GPU it raises on arithmetic with a CPU tensor."""
    monkeypatch.setattr(trainer_module.Adam, "step", lambda optimizer: None)
    rng = np.random.default_rng(0)
    _, meta_trainer = build_trainer_pair(task, mode, "meta")

    run_step(meta_trainer, generate_batch(rng, 64, 0.3), seed=0)

    trained = [parameter for parameter in meta_trainer.network.parameters() if parameter.requires_grad]
    assert {parameter.grad.device.type for parameter in trained} == {"meta"}


@needs_gpu
@pytest.mark.parametrize("mode", TRAINING_MODES)
def test_gpu_weights_match_cpu_weights(task, mode):
    rng = np.random.default_rng(0)
    on_cpu, on_gpu = build_trainer_pair(task, mode, "cuda")
    for seed in range(60):
        batch = generate_batch(rng, rng.choice([63, 64]), rng.choice([0, 0.1, 0.3]))
        run_step(on_cpu, batch, seed)
        run_step(on_gpu, batch, seed)
    for actual, expected in zip(on_gpu.network.parameters(), on_cpu.network.parameters(), strict=True):
        torch.testing.assert_close(actual.cpu(), expected, atol=1e-3, rtol=1e-3)


def assert_close_weights(actual, expected):
    for actual_head, expected_head in zip(actual, expected, strict=True):
        for name, array in expected_head.arrays.items():
            np.testing.assert_allclose(actual_head.arrays[name], array, atol=2e-3, err_msg=name)


@needs_gpu
@pytest.mark.parametrize("interval_columns", [(), (0, 0, 0)], ids=["one horizon", "three horizons"])
def test_gpu_fit_matches_cpu_fit(task, interval_columns):
    task = replace(task, heads=[replace(task.heads[0], interval_columns=interval_columns)], is_forecast=True)

    assert_close_weights(fit_network(task, "cuda"), fit_network(task, "cpu"))


@needs_gpu
@pytest.mark.parametrize(("first_device", "second_device"), [("cuda", "cuda"), ("cpu", "cuda"), ("cuda", "cpu")])
def test_training_resumes_on_either_device(task, first_device, second_device, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer_module, "CHECKPOINT_SECONDS", 0)
    resumable = replace(task, checkpoint_directory=StoragePath.parse(tmp_path))
    fit_network(replace(resumable, config=task.config.model_copy(update={"max_epochs": 2})), first_device)
    fractions = []

    resumed = fit_network(resumable, second_device, fractions.append)

    assert len(fractions) == 2
    assert_close_weights(resumed, fit_network(task, "cpu"))


@needs_gpu
def test_gpu_logits_and_ablations_match_cpu(task):
    arrays = fit_network(task)[1].arrays
    matrix = generate_batch(np.random.default_rng(1), 500, 0.2).matrix
    features = FeatureEncoder.from_categories(f"made_up:{index}" for index in range(FEATURE_COUNT))
    on_cpu, on_gpu = (
        build_predictor(load_members(arrays, FEATURE_COUNT, task.config, device)) for device in ("cpu", "cuda")
    )

    for ablations in (None, FeatureAblations.from_matrix(matrix, features, FEATURE_COUNT)):
        np.testing.assert_allclose(on_gpu(matrix, ablations), on_cpu(matrix, ablations), atol=1e-4)


@needs_gpu
def test_study_trains_and_scores_on_gpu(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": rng.integers(2000, size=12_000), "dx": rng.integers(100, 130, size=12_000)})
    prediction = {"targets": ["100"], "models": ["blend"], "min_codes": 0, "cross_validate": False}
    results = run_on_rows(tmp_path, rows, "train", prediction=prediction | {"device": "cuda"})
    model = results.root / "models" / results.facts("train")["targets"]["100"]["models"]["blend"]
    probabilities, allocation_counts = [], []
    for device in ("cpu", "cuda"):
        config = build_input_config(tmp_path, {"system": "made_up"}, prediction=prediction | {"device": device})
        config["output"]["path"] += device
        previous_count = torch.cuda.memory_stats()["allocation.all.allocated"]
        result = run_with_config("score", config, "--model", model)
        assert result.code == 0, result.err
        allocation_counts.append(torch.cuda.memory_stats()["allocation.all.allocated"] - previous_count)
        scores = Results(config["output"]["path"]).table("scores").sort_by("patient_id")
        probabilities.append(scores["probability"].to_pandas())

    np.testing.assert_allclose(*probabilities, atol=1e-4)
    assert allocation_counts[0] == 0 < allocation_counts[1]


def test_cuda_without_a_gpu_names_the_config_key(task, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    with pytest.raises(ConfigError, match=r"prediction\.device is cuda"):
        fit_network(task, "cuda")
