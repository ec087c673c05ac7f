import copy
import itertools
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import xgboost
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import BernoulliNB
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from claims_spark.config.network import NetworkConfig
from claims_spark.config.prediction import PredictionConfig
from claims_spark.config.targets import Target
from claims_spark.errors import ConfigError, DataError
from claims_spark.prediction.datasets.shard_reader import ShardDataset, TargetDataset
from claims_spark.prediction.evaluation.ablation import compute_auc_drops, score_ablations
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.models import base as base_module
from claims_spark.prediction.models.base import TrainingData, TrainingRun
from claims_spark.prediction.models.boosting.predictor import TreePredictor
from claims_spark.prediction.models.fitted_model import FittedModel, ModelMetadata
from claims_spark.prediction.models.neural import trainer
from claims_spark.prediction.models.neural.ensemble import build_network, fit_network
from claims_spark.prediction.models.neural.layers import Dropout
from claims_spark.prediction.models.neural.losses import HeadRows, MultiHeadLoss
from claims_spark.prediction.models.neural.network import build_predictor, load_members
from claims_spark.prediction.models.neural.trainer import Trainer
from claims_spark.prediction.models.neural.training_spec import HeadSpec, TrainingPhase, TrainingSpec
from claims_spark.prediction.models.registry import ESTIMATORS
from claims_spark.prediction.models.serialization import read_model, write_model
from claims_spark.prediction.training.logit_cache import LogitCache
from claims_spark.storage.path import StoragePath
from tests.helpers.stored_cohorts import write_shard

NETWORK = NetworkConfig(hidden=[32], bottleneck=16, ensemble=1, batch_size=64, max_epochs=12, learning_rate=0.005)
FEATURES = FeatureEncoder.from_categories(
    tuple(f"icd9cm:{400 + n}" for n in range(25)), tuple(f"icd9cm:{400 + n}1" for n in range(5))
)
MODELS = [name for name, estimator in ESTIMATORS.items() if not estimator.is_baseline]
# Random weights on the 3 predictive codes shift one model's ROC-AUC by about 0.08, so several are averaged.
SHUFFLE_COUNT = 12
CHANCE = pytest.approx(0.5, abs=0.07)


def fit_model(name, train, validation, network=NETWORK, seed=0, **xgboost_settings):
    estimator = ESTIMATORS[name]
    settings = estimator.get_params(
        PredictionConfig(network=network, xgboost={"learning_rate": 0.2} | xgboost_settings)
    )
    data = TrainingData(FEATURES, train, validation)
    metadata = ModelMetadata(name, name, Target(name="585", codes=["585"]), FEATURES, settings)
    return FittedModel(metadata, estimator.fit(data, settings, TrainingRun(seed)).arrays).calibrate(
        [data.validation_sample]
    )


@pytest.mark.parametrize("name", MODELS)
def test_reloaded_model_is_accurate_and_calibrated(make_shards, tmp_path, name):
    model = fit_model(
        name, make_shards("t", [3000]), make_shards("v", [3000], 1), NETWORK.model_copy(update={"class_weights": True})
    )
    matrix, labels, _ = make_shards("test", [5000], 2).sample_rows(10**6)
    write_model(model, StoragePath.parse(tmp_path / "m"))
    loaded = read_model(StoragePath.parse(tmp_path / "m"))
    probabilities = loaded.apply_calibration(loaded.predict_logits(matrix))
    assert probabilities == pytest.approx(model.apply_calibration(model.predict_logits(matrix)))
    best_possible = roc_auc_score(labels, matrix[:, :3].sum(axis=1))
    assert roc_auc_score(labels, probabilities) > best_possible - (0.08 if name == "ae_mlp" else 0.03)
    assert probabilities.mean() == pytest.approx(labels.mean(), abs=0.02)


def test_cached_blend_matches_loaded_blend_and_predicts_each_sample_once(make_shards, monkeypatch):
    train, validation = make_shards("t", [600]), make_shards("v", [600], 1)
    network, trees, blend = (fit_model(name, train, validation) for name in ("eesae", "xgboost", "blend"))
    matrices = [dataset.sample_rows(10**6).matrix for dataset in (train, validation)]
    expected = [blend.predict_logits(matrix) for matrix in matrices]
    predicted_rows = []
    predict_rows = TreePredictor._predict_rows
    monkeypatch.setattr(
        TreePredictor, "_predict_rows", lambda self, rows: predicted_rows.append(rows) or predict_rows(self, rows)
    )
    cache = LogitCache()

    for model in (network, trees, blend):
        actual = [cache.attach_to(model).predict_logits(matrix) for matrix in matrices]

    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert len(predicted_rows) == len(matrices)


@pytest.mark.parametrize(
    ("patient_count", "is_forecast", "dropout", "expected"),
    [(50_000, False, None, 0.5), (50_001, False, None, 0.3), (50_001, True, None, 0.5), (50_001, False, 0, 0)],
)
def test_dropout_rate_follows_study_unless_configured(patient_count, is_forecast, dropout, expected):
    shards = SimpleNamespace(patient_count=patient_count)
    spec = TrainingSpec(shards, shards, 30, 25, [], NetworkConfig(dropout=dropout), is_forecast=is_forecast)

    mask = Dropout(spec, [0], torch.device("cpu")).sample_mask(1000)

    assert float((mask == 0).float().mean()) == pytest.approx(expected, abs=0.01)


def compute_shuffled_roc_auc(make_shards, fit_predictor):
    """Return the mean ROC-AUC on true test labels of `fit_predictor` trained on shuffled labels."""
    test = make_shards("test", [1500], seed=2 * SHUFFLE_COUNT)
    matrix, labels, _ = test.sample_rows(10**6)
    roc_aucs = []
    for shuffle in range(SHUFFLE_COUNT):
        train = make_shards("train", [500], 2 * shuffle, shuffled=True)
        validation = make_shards("validation", [300], 2 * shuffle + 1, shuffled=True)
        roc_aucs.append(roc_auc_score(labels, fit_predictor(train, validation, test)(matrix)))
    return np.mean(roc_aucs)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_shuffled_labels_yield_chance_roc_auc(make_shards, name):
    # Weight initialization adds to the variance, so each shuffle uses a different seed.
    seeds = itertools.count()

    def fit_predictor(train, validation, test):
        return fit_model(
            name, train, validation, NETWORK.model_copy(update={"max_epochs": 3}), next(seeds)
        ).predict_logits

    assert compute_shuffled_roc_auc(make_shards, fit_predictor) == CHANCE


def fit_with_test_patients(train, validation, test):
    return fit_model(
        "naive_bayes", TargetDataset(ShardDataset([*train.shards.files, *test.shards.files])), validation
    ).predict_logits


def get_oracle_predictor(train, validation, test):
    return lambda matrix: matrix[:, :3].sum(axis=1)


@pytest.mark.parametrize("leak", [fit_with_test_patients, get_oracle_predictor])
def test_shuffled_label_check_detects_injected_leak(make_shards, leak):
    roc_auc = compute_shuffled_roc_auc(make_shards, leak)
    assert roc_auc != CHANCE
    assert roc_auc > 0.75


def build_task(train, validation, settings):
    return TrainingSpec(train.shards, validation.shards, 30, 25, [HeadSpec(0, np.arange(30))], settings)


def test_step_gradient_matches_reference_loss(make_shards):
    shards = make_shards("t", [64])
    settings = NETWORK.model_copy(update={"activation": "selu", "class_weights": True, "l1": 0.064})
    task = build_task(shards, shards, settings)
    fast, (matrix, labels, _) = build_network(task, 0, "cpu"), shards.sample_rows(64)
    reference, x, y = copy.deepcopy(fast), torch.tensor(matrix.toarray()), torch.tensor(labels)
    hidden = torch.selu(x @ reference.table + reference.bias)
    code = reference.encoder(hidden)
    classification = cross_entropy(
        (reference.head(code) + reference.shortcut(hidden))[:, 0], y, pos_weight=(1 - y).sum() / y.sum()
    )
    reconstruction = cross_entropy(reference.decoder(code[:16]), x[:16, :25])
    (0.8 * reconstruction + 0.2 * classification + 1e-3 * reference.table.abs().sum()).backward()
    fast_trainer = Trainer(fast, task, TrainingPhase(predict=True, reconstruct=True), [0])
    fast_trainer.run_step(fast_trainer.batch_builder.build(shards.shards.sample_rows(64)))
    for actual, expected in zip(fast.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad)


@pytest.mark.parametrize("is_hidden", [True, False], ids=["hidden", "leaked"])
def test_head_excludes_target_column_used_by_another_head(tmp_path, monkeypatch, is_hidden):
    """Column 0 is the first target, which depends on column 1. The second target depends on column 0."""

    def generate_shards(name, seed):
        rng = np.random.default_rng(seed)
        dense = rng.random((3000, 30)) < 0.2
        dense[:, 0] = rng.random(3000) < np.where(dense[:, 1], 0.6, 0.1)
        labels = np.column_stack([dense[:, 0], rng.random(3000) < np.where(dense[:, 0], 0.6, 0.1)])
        return ShardDataset([write_shard(tmp_path / name, dense, labels)])

    if not is_hidden:
        monkeypatch.setattr(MultiHeadLoss, "build_rows", lambda _, batch: HeadRows(batch.matrix, batch.labels))
    heads = [HeadSpec(0, np.arange(1, 30)), HeadSpec(1, np.arange(30))]
    fitted = fit_network(TrainingSpec(generate_shards("t", 0), generate_shards("v", 1), 30, 25, heads, NETWORK))
    test = generate_shards("x", 2).sample_rows(10**6)

    matches_true_risk = []
    for head, fitted_head, cause in zip(heads, fitted, (1, 0), strict=True):
        risks = expit(
            build_predictor(load_members(fitted_head.arrays, len(head.columns), NETWORK))(test.matrix[:, head.columns])
        )
        has_cause = test.matrix[:, [cause]].toarray()[:, 0] > 0
        matches_true_risk.append(
            [risks[has_cause].mean(), risks[~has_cause].mean()] == pytest.approx([0.6, 0.1], abs=0.08)
        )
    assert matches_true_risk == [is_hidden, True]


def test_resumed_training_matches_uninterrupted_weights(make_shards, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    task = build_task(make_shards("t", [600]), make_shards("v", [300], 1), NETWORK.model_copy(update={"max_epochs": 5}))
    resumable, epochs = replace(task, checkpoint_directory=StoragePath.parse(tmp_path / "c")), []

    def interrupt_second_epoch(fraction):
        epochs.append(1)
        if len(epochs) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_network(resumable, report_progress=interrupt_second_epoch)
    resumed, uninterrupted = (
        fit_network(resumable, report_progress=interrupt_second_epoch)[0].arrays,
        fit_network(task)[0].arrays,
    )
    assert len(epochs) == 5
    assert all(np.array_equal(resumed[name], uninterrupted[name]) for name in uninterrupted)


def test_naive_bayes_matches_scikit_learn(make_shards, monkeypatch):
    monkeypatch.setattr(base_module, "MAX_SAMPLE_ROWS", 300)
    shards = make_shards("t", [500])
    matrix, labels, weights = shards.sample_rows(300)
    expected = np.diff(BernoulliNB().fit(matrix, labels, weights).predict_log_proba(matrix))[:, 0]
    assert fit_model("naive_bayes", shards, shards).predict_logits(matrix) == pytest.approx(expected, abs=1e-4)


def test_xgboost_treats_absent_codes_as_missing(make_shards):
    train = make_shards("t", [1000])
    matrix = train.sample_rows(10**6).matrix
    model = fit_model("xgboost", train, make_shards("v", [300], 1))
    booster = xgboost.Booster(model_file=bytearray(model.arrays["booster"]))
    actual = model.predict_logits(matrix)
    assert actual == pytest.approx(booster.inplace_predict(matrix.toarray(), predict_type="margin", missing=0.0))
    assert actual != pytest.approx(booster.inplace_predict(matrix.toarray(), predict_type="margin"))


def test_xgboost_rejects_unknown_parameter():
    with pytest.raises(ConfigError, match="max_dept"):
        ESTIMATORS["xgboost"].validate_params({"max_dept": 3}, FEATURES)


@pytest.mark.parametrize("name", ["eesae", "xgboost", "logistic"])
def test_ablation_and_reasons_match_brute_force(make_shards, name):
    model = fit_model(name, make_shards("t", [1000]), make_shards("v", [300], 1))
    matrix, labels, _ = make_shards("x", [400], 2).sample_rows(10**6)
    dense = matrix.toarray()
    dense[:, 25:] *= dense[:, :5]
    matrix = sparse.csr_array(dense)
    logits = model.predict_logits(matrix)
    ablated_logits = np.array(
        [
            model.predict_logits(sparse.csr_array(dense * (FEATURES.reason_indices != category)))
            for category in range(25)
        ]
    )
    expected = [roc_auc_score(labels, logits) - roc_auc_score(labels, row) for row in ablated_logits]
    assert compute_auc_drops(model.predict_logits, matrix, labels, FEATURES) == pytest.approx(expected, abs=1e-4)
    rows, reasons, scored = score_ablations(model.predict_logits, matrix, matrix, FEATURES, 25)
    assert scored == pytest.approx(ablated_logits[reasons, rows], abs=1e-4)
    assert set(np.flatnonzero(logits - ablated_logits.min(axis=0) > 1e-4)) <= set(rows)


def edit_model_json(directory, **changes):
    (directory / "model.json").write_text(json.dumps(json.loads((directory / "model.json").read_text()) | changes))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda directory: (directory / "weights.safetensors").write_bytes(b"cos\nsystem\n(S'false'\ntR."), "damaged"),
        (lambda directory: (directory / "weights.safetensors").unlink(), "damaged"),
        (lambda directory: (directory / "model.json").write_text("{"), "damaged"),
        (lambda directory: (directory / "model.json").unlink(), "is not a model"),
        (lambda directory: edit_model_json(directory, calibration=[1, 0]), "damaged or was edited"),
        (lambda directory: edit_model_json(directory, format=99), "newer than this release"),
    ],
)
def test_read_model_rejects_corrupt_or_newer_model(make_shards, tmp_path, corrupt, message):
    write_model(
        fit_model("naive_bayes", make_shards("t", [200]), make_shards("v", [200])), StoragePath.parse(tmp_path / "m")
    )
    corrupt(tmp_path / "m")
    with pytest.raises(DataError, match=message):
        read_model(StoragePath.parse(tmp_path / "m"))


def test_weight_updates_per_epoch_are_bounded_for_wide_vocabulary(make_shards):
    shards = make_shards("t", [40_000]).shards

    def count_steps(feature_count):
        task = TrainingSpec(shards, shards, feature_count, 25, [HeadSpec(0, np.arange(feature_count))], NETWORK)
        return Trainer(
            build_network(task, 0, "cpu"), task, TrainingPhase(predict=True, reconstruct=True), [0]
        ).steps_per_epoch

    assert count_steps(30) == count_steps(8000) == 40_000 / NETWORK.batch_size
    assert 10_000 * count_steps(10_000) == pytest.approx(50_000 * count_steps(50_000), rel=0.02)
