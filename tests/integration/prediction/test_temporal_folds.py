"""Folds under `test_from`, where every training patient is also held out once."""

from datetime import timedelta

import numpy as np
import pytest

from benchmarks.churning_plan import INDEX_DATE, ChurningPlan
from benchmarks.studies import StoredCohorts
from claims_spark.prediction.models.base import TrainingData, TrainingRun
from claims_spark.prediction.models.boosting import estimator
from claims_spark.prediction.models.serialization import read_model
from claims_spark.storage.output_store import MODELS_DIRECTORY
from tests.helpers.support import run_pipeline

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("temporal")
    test_from = INDEX_DATE + timedelta(100)
    forecast = {"index_date": [INDEX_DATE, test_from], "test_from": test_from, "horizon_days": [30, 90]}
    prediction = {
        "targets": [{"name": "admission", "setting": "inpatient"}],
        "forecast": forecast | {"run_out_days": 0},
        "models": ["xgboost"],
        "cross_validate": True,
    }
    files = ChurningPlan.simulate(0, 3000, joiner_fraction=0, leaver_fraction=0.2).write_files(directory / "in")
    return run_pipeline(files | {"output": {"path": str(directory / "out")}, "prediction": prediction}, "train")


def test_held_out_predictions_add_up_to_cases(results):
    stored = StoredCohorts.from_results(results)
    (directory,) = (results.root / MODELS_DIRECTORY).list_entries()
    model = read_model(directory)
    expected = observed = 0.0
    for index, fold in enumerate(stored.cohorts.splits.folds):
        dataset = stored.get_target_shards(stored.cohorts.targets[0], fold.validation)
        matrix, labels, weights = dataset.sample_rows(dataset.patient_count)
        expected += weights @ model.predict_horizons(matrix, np.full(len(labels), index))[:, -1]
        observed += weights @ labels

    assert expected == pytest.approx(observed, rel=1e-5)


def test_folds_keep_all_cases_and_draw_different_weighted_controls(results, monkeypatch):
    monkeypatch.setattr(estimator, "_MIN_FOLD_ROWS", 100)
    stored = StoredCohorts.from_results(results)
    target, fold = stored.cohorts.targets[0], stored.cohorts.splits.folds[0]
    data = TrainingData(target.features, *(stored.get_target_shards(target, b) for b in (fold.train, fold.validation)))
    all_rows = data.train_sample

    first, second = (estimator.sample_training_rows(data, TrainingRun(seed, fold_count=5)) for seed in (1, 2))

    assert len(first.labels) < 0.7 * len(all_rows.labels)
    assert first.labels.sum() == all_rows.labels.sum()
    assert first.weights.sum() == pytest.approx(all_rows.weights.sum(), rel=0.1)
    assert set(first.patient_keys) != set(second.patient_keys)
