"""Interval labels, and the calibration of several horizons from one logit or from one for each interval."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from claims_spark.config.forecast import ForecastConfig
from claims_spark.config.targets import Target
from claims_spark.errors import ConfigError
from claims_spark.prediction.datasets.intervals import LabelLayout, compute_interval_labels, compute_interval_rates
from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.models.fitted_model import FittedModel, ModelMetadata
from claims_spark.prediction.models.serialization import read_model, write_model
from claims_spark.storage.path import StoragePath

HORIZONS = [30, 90, 365]
TARGETS = {"class": Target(name="death", death=True), "amount": Target(name="cost", cost="total")}
NAN = np.nan


def simulate_sample(kind, row_count, seed=0, level=1.0):
    """Return a sample with one feature, and its true expectations. The feature matters most in the first interval."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(row_count, 1))
    logits = values * [1.4, 1.0, 0.6] + np.log(level * np.array([0.02, 0.04, 0.2]))
    if kind == "amount":
        labels = rng.gamma(2, 500 * np.exp(logits)).cumsum(axis=1)
        expected = 1000 * np.exp(logits).cumsum(axis=1)
    else:
        labels = np.maximum.accumulate(rng.random(logits.shape) < expit(logits), axis=1).astype(float)
        expected = 1 - np.cumprod(expit(-logits), axis=1)
    return TargetSample(sparse.csr_array(values), labels, np.ones_like(labels)), expected


def calibrate_model(kind, sample):
    forecast = ForecastConfig(index_date=date(2020, 1, 1), horizon_days=HORIZONS)
    features = FeatureEncoder.from_categories(["icd9cm:401"])
    metadata = ModelMetadata("id", "logistic", TARGETS[kind], features, {}, forecast=forecast)
    model = FittedModel(metadata, {"coefficients": np.array([0.5]), "intercept": np.array([3.0])})
    return model.calibrate([sample], [sample])


def test_interval_label_is_masked_after_case_or_loss():
    labels = np.array([[0, 1, 1], [0, 0, NAN], [0, NAN, 1], [NAN, NAN, NAN]])

    expected = [[0, 1, NAN], [0, 0, NAN], [0, NAN, 1], [NAN, NAN, NAN]]
    np.testing.assert_array_equal(compute_interval_labels(labels, is_amount=False), expected)


def test_interval_amount_is_rate_over_covered_days():
    days = np.array(HORIZONS)
    # The member pays 100 in the first 30 days and 300 in the next 30, and then leaves.
    exposures = np.minimum(60 / days, 1)[None]

    rates, weights = compute_interval_rates([100, 400, 400] / exposures, exposures, exposures, days)

    np.testing.assert_allclose(rates, [[100, 600, NAN]])
    np.testing.assert_allclose(weights, [[1, 0.5, 0]])


@pytest.mark.parametrize("horizon_count", [1, 2, 4])
def test_layout_gives_each_label_its_own_column(horizon_count):
    layout = LabelLayout(3, horizon_count)

    columns = [[*layout.get_horizon_columns(index), *layout.get_interval_columns(index)[1:]] for index in range(3)]

    assert sorted(np.ravel(columns)) == list(range(3 * (2 * horizon_count - 1)))
    assert [layout.get_horizon_columns(index)[-1] for index in range(3)] == [0, 1, 2]


@pytest.mark.parametrize("kind", TARGETS)
def test_single_logit_recovers_each_horizon(kind):
    sample, expected = simulate_sample(kind, 30_000)

    predicted = calibrate_model(kind, sample).predict_horizons(sample.matrix)

    assert (np.abs(predicted - expected).sum(axis=0) / expected.sum(axis=0)).max() < 0.08


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("seed", range(5))
def test_prediction_never_falls_with_horizon(kind, seed):
    sample, _ = simulate_sample(kind, 60, seed)
    extreme_rows = sparse.csr_array(np.linspace(-30, 30, 101)[:, None])

    predicted = calibrate_model(kind, sample).predict_horizons(extreme_rows)

    assert np.isfinite(predicted).all()
    assert (np.diff(predicted, axis=1) >= 0).all()


@pytest.mark.parametrize("kind", TARGETS)
def test_horizon_without_case_gets_small_positive_prediction(kind):
    sample, _ = simulate_sample(kind, 500)
    sample = replace(sample, labels=sample.labels * [0, 1, 1])

    totals = calibrate_model(kind, sample).predict_horizons(sample.matrix).sum(axis=0)

    assert 0 < totals[0] < 1
    assert totals[1:] == pytest.approx(sample.labels.sum(axis=0)[1:], rel=0.01)


@pytest.mark.parametrize("kind", TARGETS)
def test_views_of_saved_model_match_all_horizons(tmp_path, kind):
    sample, _ = simulate_sample(kind, 1000)
    model = calibrate_model(kind, sample)
    write_model(model, StoragePath.parse(tmp_path))

    views = map(read_model(StoragePath.parse(tmp_path)).select_horizon, HORIZONS)

    predicted = [view.apply_calibration(view.predict_logits(sample.matrix)) for view in views]
    np.testing.assert_allclose(np.transpose(predicted), model.predict_horizons(sample.matrix))


def test_select_horizon_rejects_unknown_days():
    model = calibrate_model("class", simulate_sample("class", 200)[0])

    with pytest.raises(ConfigError, match=r"horizon_days \[30, 90, 365\], not 60"):
        model.select_horizon(60)


@pytest.mark.parametrize("kind", TARGETS)
def test_recalibrate_matches_totals_of_new_sample(kind):
    model = calibrate_model(kind, simulate_sample(kind, 2000)[0])
    (matrix, labels, weights), _ = simulate_sample(kind, 2000, seed=1, level=2)
    labels[::3, -1] = NAN

    recalibrated = model.recalibrate(model.predict_interval_logits(matrix), labels, weights)

    totals = (recalibrated.predict_horizons(matrix) * ~np.isnan(labels)).sum(axis=0)
    assert totals == pytest.approx(np.nansum(labels, axis=0), rel=0.02)
