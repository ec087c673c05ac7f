"""The network's intervals, numeric inputs and rare codes, on simulated rows whose true risks are known."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit

from claims_spark.config.network import NetworkConfig
from claims_spark.prediction.datasets.batches import TrainingBatch
from claims_spark.prediction.datasets.shard_reader import ShardDataset
from claims_spark.prediction.models.neural.ensemble import build_network, fit_network
from claims_spark.prediction.models.neural.input_scaling import InputScaling
from claims_spark.prediction.models.neural.layers import Dropout
from claims_spark.prediction.models.neural.network import build_predictor, load_members
from claims_spark.prediction.models.neural.sparse_rows import SparseLayer
from claims_spark.prediction.models.neural.step_batches import prefetch_items
from claims_spark.prediction.models.neural.training_spec import HeadSpec, TrainingSpec
from claims_spark.storage.tensors import merge_components
from tests.helpers.stored_cohorts import write_shard

NETWORK = NetworkConfig(hidden=[32], bottleneck=16, ensemble=1, dropout=0.1, input_dropout=0, max_epochs=8)
FEATURE_COUNT = 6
ALL_COLUMNS = np.arange(FEATURE_COUNT)
NUMERIC_COLUMNS = np.array([4, 5])
CPU = torch.device("cpu")


def build_spec(directory, dense, labels, heads, config=NETWORK, **options):
    """Return a spec that trains on three quarters of the rows, and validates on the others."""
    split = 3 * len(dense) // 4
    train = ShardDataset([write_shard(directory / "train", dense[:split], labels[:split])])
    validation = ShardDataset([write_shard(directory / "validation", dense[split:], labels[split:])])
    return TrainingSpec(train, validation, dense.shape[1], 4, heads, config, **options)


def predict_dense(arrays, dense, config=NETWORK):
    return build_predictor(load_members(arrays, dense.shape[1], config))(sparse.csr_array(dense.astype(np.float32)))


def generate_rows(rng, row_count):
    dense = (rng.random((row_count, FEATURE_COUNT)) < 0.4).astype(np.float32)
    dense[:, NUMERIC_COLUMNS] *= rng.uniform(0, 5, (row_count, 2))
    return dense


@pytest.mark.slow
def test_intervals_have_their_own_hazards_and_amounts(tmp_path):
    """Column 0 raises the first hazard and lowers the second. The third has no case. Column 1 doubles the amounts."""
    rng = np.random.default_rng(0)
    dense = generate_rows(rng, 8000)
    hazards = np.where(dense[:, :1] > 0, [0.5, 0.1, 0], [0.1, 0.3, 0])
    events = (rng.random(hazards.shape) < hazards).astype(float)
    events[events[:, 0] > 0, 1:] = np.nan
    means = (1 + dense[:, 1:2]) * [100, 300, 2000]
    heads = [HeadSpec(0, ALL_COLUMNS, False, (0, 1, 2)), HeadSpec(3, ALL_COLUMNS, True, (3, 4, 5))]

    event_fit, amount_fit = fit_network(build_spec(tmp_path, dense, np.c_[events, rng.exponential(means)], heads))

    assert np.abs(expit(predict_dense(event_fit.arrays, dense)) - hazards).mean(axis=0).max() < 0.04
    assert np.abs(predict_dense(amount_fit.arrays, dense) - np.log(means)).mean(axis=0).max() < 0.1


def test_saved_network_gives_the_training_logits_from_unscaled_inputs(tmp_path):
    dense = generate_rows(np.random.default_rng(0), 200)
    spec = build_spec(tmp_path, dense, dense[:, 0], [HeadSpec(0, ALL_COLUMNS)], numeric_columns=NUMERIC_COLUMNS)
    network = build_network(spec, 0, "cpu")
    inputs = network.scaling.transform(sparse.csr_array(dense), CPU)

    actual = predict_dense(merge_components([network.export_weights(0, ALL_COLUMNS)]), dense)

    np.testing.assert_allclose(actual, network(inputs).target_logits.detach()[:, 0], atol=1e-6)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), unit=st.floats(1, 100), origin=st.floats(-50, 50))
def test_scaled_inputs_are_independent_of_a_numeric_unit_and_origin(seed, unit, origin):
    dense = generate_rows(np.random.default_rng(seed), 50)
    converted = dense.copy()
    converted[:, NUMERIC_COLUMNS] = origin + unit * dense[:, NUMERIC_COLUMNS]
    centered = []
    for matrix in map(sparse.csr_array, (dense, converted)):
        inputs = InputScaling.fit(matrix, NUMERIC_COLUMNS).transform(matrix, CPU)
        centered.append(SparseLayer.apply(torch.eye(matrix.shape[1]), torch.zeros(1), inputs).numpy())

    np.testing.assert_allclose(*centered, atol=1e-4)
    np.testing.assert_array_equal(centered[0][:, :4], dense[:, :4])


def test_first_layer_gradients_match_dense_layer_on_standardized_inputs():
    dense = generate_rows(np.random.default_rng(0), 50)
    scaling = InputScaling.fit(sparse.csr_array(dense), NUMERIC_COLUMNS)
    generator = torch.Generator().manual_seed(0)
    shapes = [(dense.shape[1], 3), (3,)]
    table, bias = (torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes)
    standardized = torch.tensor((dense - scaling.means) * scaling.scales, dtype=torch.float32)

    layer = SparseLayer.apply(table, bias, scaling.transform(sparse.csr_array(dense), CPU))

    actual = torch.autograd.grad(layer.square().sum(), (table, bias))
    expected = torch.autograd.grad((standardized @ table + bias).square().sum(), (table, bias))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


def test_input_dropout_leaves_numeric_columns_unchanged(tmp_path):
    dense = generate_rows(np.random.default_rng(0), 4000)
    heads = [HeadSpec(0, ALL_COLUMNS)]
    spec = build_spec(tmp_path, dense, dense[:, 0], heads, NetworkConfig(), numeric_columns=NUMERIC_COLUMNS)

    dropped = Dropout(spec, [0], CPU).drop_codes(TrainingBatch(sparse.csr_array(dense), dense[:, :1])).matrix.toarray()

    np.testing.assert_array_equal(dropped[:, NUMERIC_COLUMNS], dense[:, NUMERIC_COLUMNS])
    assert (dropped[:, :4] > 0).sum() / dense[:, :4].sum() == pytest.approx(0.85, abs=0.02)


def test_prefetch_keeps_the_order_and_raises_the_error_of_its_source():
    def generate_items():
        yield from (1, None, 3)
        raise OSError("shard")

    items = prefetch_items(generate_items())

    assert [next(items) for _ in range(3)] == [1, None, 3]
    with pytest.raises(OSError, match="shard"):
        next(items)
