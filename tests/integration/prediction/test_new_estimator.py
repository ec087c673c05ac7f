"""A new estimator takes one class and one entry in the registry."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from claims_spark import Results
from claims_spark.prediction.models.base import Estimator, FitResult
from claims_spark.prediction.models.registry import ESTIMATORS
from claims_spark.prediction.models.serialization import read_model
from claims_spark.storage.path import StoragePath
from tests.helpers.generated_claims import (
    INDEX,
    TARGET,
    build_forecast_config,
    generate_noise_claims,
    generate_visits,
    get_model_directory,
    write_csv,
)
from tests.helpers.support import get_error_message, run_pipeline, run_with_config


class Stump(Estimator):
    """Decision stump on the feature with the highest covariance with the label."""

    name = "stump"

    def fit(self, data, settings, run):
        matrix, labels, weights = data.train_sample
        column = np.argmax(((labels - np.average(labels, weights=weights)) * weights) @ matrix)
        has_feature = matrix[:, [column]].toarray()[:, 0] > 0
        risks = [np.average(labels[group], weights=weights[group]) for group in (~has_feature, has_feature)]
        arrays = {"column": np.array([column]), "log_odds": logit(risks)}
        return FitResult(arrays, {"input": data.features.names[column]})

    def load_predictor(self, arrays, features, settings):
        def predict(matrix, removals=None):
            rows = matrix if removals is None else removals.apply(matrix)
            return arrays["log_odds"][(rows[:, arrays["column"]].toarray()[:, 0] > 0).astype(int)]

        return predict


@pytest.mark.slow
def test_registered_estimator_is_trained_evaluated_and_scored(tmp_path, monkeypatch):
    claims = generate_noise_claims(3000)
    cases = claims.id[claims.dx == TARGET].to_numpy()
    exposed_ids = sorted({*cases[: len(cases) * 3 // 4], *claims.id.unique()[::10]})
    write_csv(tmp_path, "claims.csv", pd.concat([claims, generate_visits(exposed_ids, 1, -300, 0, codes=["R80.9"])]))
    config = build_forecast_config(tmp_path)
    config["prediction"]["models"] = ["stump", "naive_bayes"]
    assert "no model stump" in get_error_message(config)
    monkeypatch.setitem(ESTIMATORS, Stump.name, Stump())

    results = run_pipeline(config)
    directory = get_model_directory(results, "stump")
    scoring = run_with_config("score", config, "--model", directory, "--as-of", INDEX)

    predictions = results.table("predictions").to_pandas().query("model == 'stump'")
    exposed_fraction = predictions.patient_id.isin(exposed_ids).groupby(predictions.label).mean()
    roc_auc = results.table("metrics").to_pandas().set_index(["model", "metric"]).value["stump", "roc_auc"]
    assert roc_auc == pytest.approx((1 + exposed_fraction[1] - exposed_fraction[0]) / 2)
    assert set(results.table("comparisons")["baseline"].to_pylist()) == {"stump", "naive_bayes"}
    assert "stump" in (tmp_path / "out/report.html").read_text()
    assert read_model(StoragePath.parse(directory)).metadata.training["input"] == "icd10cm:R80"

    assert scoring.code == 0, scoring.err
    scores = Results(tmp_path / "out").table("scores").to_pandas().set_index("patient_id")
    assert scores.probability[predictions.patient_id].tolist() == pytest.approx(predictions.probability.tolist())
    assert sorted(scores.index[scores["rank"] == 1]) == exposed_ids
    assert {reasons[0].split(", last seen")[0] for reasons in scores.reasons[exposed_ids]} == {
        "Proteinuria, unspecified (R80.9)"
    }
