"""`Study` without Spark, `Results.features`, `load_model` and MLflow's pyfunc flavor."""

import numpy as np
import pandas as pd
import pytest

from claims_spark import ClaimsError, Study, load_model
from claims_spark.outputs.mlflow import require_mlflow
from tests.helpers.generated_claims import SOURCE, TARGET
from tests.helpers.simulated_plan import build_config, simulate_claims, simulate_members

INDEX_DATE = pd.Timestamp("2019-12-31")


@pytest.fixture(scope="module")
def claims():
    return simulate_claims(3000)


@pytest.fixture(scope="module")
def config(claims, tmp_path_factory):
    config = build_config(tmp_path_factory.mktemp("python_api"), claims, simulate_members(3000))
    config["prediction"] |= {
        "models": ["logistic", "xgboost"],
        "bootstrap": 20,
        "cross_validate": False,
        "xgboost": {"max_depth": 2},
    }
    config["prediction"]["forecast"]["horizon_days"] = [180, 365]
    return config


@pytest.fixture(scope="module")
def study(config):
    return Study(None, config, quiet=True)


@pytest.fixture(scope="module")
def prediction(study):
    return study.predict("N18")


def test_study_without_spark_returns_pandas_frames(study, prediction):
    scores = study.score(prediction.models["logistic"])

    assert set(prediction.metrics.target) == {"N18"}
    assert isinstance(scores, pd.DataFrame)
    assert scores.patient_id.nunique() == 3000


def test_study_without_spark_reads_a_pandas_frame(claims, tmp_path):
    rows = claims.assign(date=claims.date.dt.date)

    events = Study(None, {"source": SOURCE}, rows, output=tmp_path / "out", quiet=True).table("events")

    assert set(zip(events.patient_id, events.date, strict=True)) == set(zip(rows.id, rows.date, strict=True))


def test_study_without_spark_rejects_sql(config):
    with pytest.raises(ClaimsError, match="needs Spark, because the config has SQL"):
        Study(None, config, overrides=["source.0.filter=dx is not null"])


@pytest.mark.parametrize("horizon_days", [180, 365])
def test_feature_labels_equal_pandas_reading(study, prediction, claims, horizon_days):
    _, _, labels, ids = study.results.features("N18", horizon_days)

    in_horizon = (claims.date - INDEX_DATE).dt.days.between(1, horizon_days)
    assert len(ids) == 3000
    assert set(ids[labels == 1]) == set(claims.id[in_horizon & (claims.dx == TARGET)])


def test_feature_column_marks_the_patients_with_its_code(study, prediction, claims):
    matrix, columns, _, ids = study.results.features("N18")

    in_lookback = (INDEX_DATE - claims.date).dt.days.between(0, 364)
    expected = set(claims.id[in_lookback & (claims.dx == TARGET)])
    assert set(ids[matrix[:, columns.index("icd10cm:N18")].nonzero()[0]]) == expected


@pytest.mark.parametrize("horizon_days", [180, 365])
@pytest.mark.parametrize("name", ["logistic", "xgboost"])
def test_loaded_model_reproduces_test_predictions(study, prediction, name, horizon_days):
    features = study.results.features("N18")

    predicted = pd.Series(load_model(prediction.models[name]).predict(features.matrix, horizon_days), features.ids)

    expected = prediction.predictions.query("model == @name and horizon_days == @horizon_days")
    assert set(expected.patient_id) == set(features.ids[features.splits == "test"])
    np.testing.assert_allclose(predicted[expected.patient_id], expected.probability, rtol=1e-5)


def test_loaded_model_matches_frame_columns_by_name(study, prediction):
    matrix, columns, _, _ = study.results.features("N18")
    model = load_model(prediction.models["xgboost"])
    frame = pd.DataFrame(matrix.toarray(), columns=columns)

    np.testing.assert_array_equal(model.predict(frame[columns[::-1]]), model.predict(matrix))


def test_loaded_model_rejects_matrix_of_another_width(study, prediction):
    matrix, columns, _, _ = study.results.features("N18")

    with pytest.raises(ClaimsError, match=f"the model takes {len(columns)} columns"):
        load_model(prediction.models["logistic"]).predict(matrix[:, 1:])


def test_features_rejects_unknown_horizon(study, prediction):
    with pytest.raises(ClaimsError, match=r"horizon_days is 30, but the study's horizons are \[180, 365\]"):
        study.results.features("N18", 30)


@pytest.mark.slow
def test_mlflow_pyfunc_model_reproduces_test_predictions(config, study, prediction, tmp_path, monkeypatch):
    # A local store keeps its artifacts under the working directory.
    monkeypatch.chdir(tmp_path)
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    Study(None, config | {"mlflow": {"experiment": "kidney", "tracking_uri": uri}}, quiet=True).run("evaluate")
    require_mlflow()
    import mlflow

    client = mlflow.MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name("kidney").experiment_id])
    model_id = prediction.models["xgboost"].rpartition("/")[2]
    features = study.results.features("N18")

    model = mlflow.pyfunc.load_model(f"{run.info.artifact_uri}/models/{model_id}")
    predicted = pd.Series(model.predict(features.matrix, params={"horizon_days": 180}), features.ids)

    expected = prediction.predictions.query("model == 'xgboost' and horizon_days == 180")
    np.testing.assert_allclose(predicted[expected.patient_id], expected.probability, rtol=1e-5)
