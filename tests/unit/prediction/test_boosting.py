"""Early stopping and predictions of the boosting estimator, compared with plain XGBoost."""

import numpy as np
import pytest
import xgboost
from scipy import sparse
from scipy.special import expit

from claims_spark.prediction.datasets.shard_reader import TargetSample
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.models.base import TrainingData, TrainingRun
from claims_spark.prediction.models.registry import ESTIMATORS

CODE_COUNT = 20
SETTINGS = {"max_depth": 2, "learning_rate": 0.1, "nthread": 1}


def generate_sample(size, feature_count, seed):
    """Return a sample in which only CODE_COUNT evenly spaced columns of `feature_count` are nonzero."""
    rng = np.random.default_rng(seed)
    dense = rng.random((size, CODE_COUNT)) < 0.3
    labels = rng.random(size) < expit(-2 + dense[:, :4] @ [2, 1.5, 1, -1])
    rows, codes = np.nonzero(dense)
    columns = (codes + 1) * (feature_count // CODE_COUNT) - 1
    matrix = sparse.csr_array((rng.uniform(1, 2, len(rows)).astype(np.float32), (rows, columns)), (size, feature_count))
    return TargetSample(matrix, labels.astype(np.float32), np.ones(size, np.float32))


def fit_estimator(train, validation, settings, advance=lambda fraction: None):
    data = TrainingData(None, None, None)
    vars(data).update(train_sample=train, validation_sample=validation)
    return ESTIMATORS["xgboost"].fit(data, settings, TrainingRun(seed=0, report_progress=advance))


def fit_reference(train, validation, settings, **stopping):
    """Return a plain XGBoost booster and its last evaluation metric after each round."""
    log = {}
    train, validation = (xgboost.DMatrix(sample.matrix, sample.labels) for sample in (train, validation))
    eval_options = {"evals": [(validation, "v")], "evals_result": log, "verbose_eval": False}
    booster = xgboost.train({"objective": "binary:logistic", **settings}, train, 300, **eval_options, **stopping)
    return booster, np.array(list(log["v"].values())[-1])


@pytest.mark.parametrize("metric", ["logloss", "auc", "error@0.3"])
def test_early_stopping_matches_xgboost_on_narrow_matrix(metric):
    samples, settings = (
        (generate_sample(1500, CODE_COUNT, 0), generate_sample(800, CODE_COUNT, 1)),
        SETTINGS | {"eval_metric": metric},
    )
    reference, _ = fit_reference(*samples, settings, early_stopping_rounds=30)
    assert fit_estimator(*samples, settings).summary["trees"] == reference.best_iteration + 1


@pytest.mark.slow
def test_wide_matrix_is_validated_every_ten_trees(monkeypatch):
    samples = generate_sample(1500, 20_000, 0), generate_sample(800, 20_000, 1)
    _, losses = fit_reference(*samples, SETTINGS)
    evaluated_rounds, evaluate = [], xgboost.Booster.eval_set

    def record_eval_set(booster, evals, *arguments, **options):
        evaluated_rounds.extend(booster.num_boosted_rounds() for _ in evals)
        return evaluate(booster, evals, *arguments, **options)

    monkeypatch.setattr(xgboost.Booster, "eval_set", record_eval_set)
    tree_count = fit_estimator(*samples, SETTINGS).summary["trees"]
    assert tree_count == 10 * (1 + losses[9::10].argmin())
    assert evaluated_rounds == list(range(10, tree_count + 31, 10))


def test_fit_reports_increasing_progress():
    fractions = []
    fitted = fit_estimator(
        generate_sample(1500, CODE_COUNT, 0), generate_sample(800, CODE_COUNT, 1), SETTINGS, fractions.append
    )
    assert len(fractions) == (fitted.summary["trees"] + 30) // 10
    assert (np.diff([0, *fractions, 1]) > 0).all()


@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.parametrize(
    "settings", [{}, {"booster": "dart"}, {"tree_method": "exact", "gamma": 3, "max_depth": 4}, {"gamma": 1e9}], ids=str
)
def test_pruning_unused_features_preserves_predictions(settings, monkeypatch):
    train, test = generate_sample(400, 5000, 0), generate_sample(200, 5000, 1)
    arrays = fit_estimator(train, test, SETTINGS | {"learning_rate": 0.4} | settings).arrays
    booster = xgboost.Booster(model_file=bytearray(arrays["booster"]))
    expected = booster.predict(xgboost.DMatrix(test.matrix), output_margin=True)
    widths, predict = [], xgboost.Booster.inplace_predict

    def record_predict(booster, rows, **options):
        widths.append(rows.shape[1])
        return predict(booster, rows, **options)

    monkeypatch.setattr(xgboost.Booster, "inplace_predict", record_predict)
    np.testing.assert_allclose(ESTIMATORS["xgboost"].load_predictor(arrays, None, {})(test.matrix), expected, atol=1e-6)
    assert max(widths) <= CODE_COUNT + 1


@pytest.mark.parametrize(
    ("fold_count", "settings", "expected_rate"), [(1, {}, 0.06), (5, {}, 0.12), (5, {"learning_rate": 0.06}, 0.06)]
)
def test_folds_double_only_the_default_learning_rate(fold_count, settings, expected_rate):
    train, validation = generate_sample(300, CODE_COUNT, 0), generate_sample(100, CODE_COUNT, 1)
    data = TrainingData(FeatureEncoder.from_categories([]), None, None)
    vars(data).update(train_sample=train, validation_sample=validation)
    params = {"max_depth": 2, "nthread": 1}
    estimator = ESTIMATORS["xgboost"]

    arrays = estimator.fit(data, params | settings, TrainingRun(seed=0, fold_count=fold_count)).arrays

    reference, _ = fit_reference(train, validation, params | {"learning_rate": expected_rate}, early_stopping_rounds=30)
    expected = reference[: reference.best_iteration + 1].inplace_predict(validation.matrix, predict_type="margin")
    np.testing.assert_allclose(estimator.load_predictor(arrays, None, params)(validation.matrix), expected, atol=1e-5)
