"""Prediction from claims to scores."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from claims_spark import Results, Study
from claims_spark.errors import DataError
from claims_spark.prediction.models.serialization import read_model
from claims_spark.storage.path import StoragePath
from tests.helpers.generated_claims import get_model_directory
from tests.helpers.stored_cohorts import read_patient_splits
from tests.helpers.support import build_study_config, run_pipeline, run_with_config

pytestmark = pytest.mark.slow

PRECURSORS = {"280", "531", "535"}


def read_table(results, name):
    return results.table(name).to_pandas()


def load_model(results, estimator):
    return read_model(StoragePath.parse(get_model_directory(results, estimator)))


def get_top_ablation_codes(results, estimator):
    return set(read_table(results, "ablation").query(f"model == '{estimator}' and rank <= 3").code)


def make_config_with_claims(claims, claims_folder, directory):
    """Return the shared study's config, with `claims` and the same patients."""
    config = build_study_config(claims_folder, directory / "out")
    directory.mkdir(exist_ok=True)
    claims.to_parquet(directory / "claims.parquet", index=False)
    config["source"]["path"] = str(directory / "claims.parquet")
    return config


def run_command(name, config, *arguments):
    outcome = run_with_config(name, config, *arguments)
    assert outcome.code == 0, outcome.err
    return Results(config["output"]["path"])


def test_metrics_match_predictions(study):
    metrics = read_table(study, "metrics").set_index(["model", "metric"])
    recommended = study.facts("train")["targets"]["151"]["recommended"]
    for model, rows in read_table(study, "predictions").groupby("model"):
        roc_auc = metrics.loc[model, "roc_auc"]
        assert roc_auc.lower < roc_auc.value == pytest.approx(roc_auc_score(rows.label, rows.probability))
        assert metrics.patients[model, "roc_auc[female]"] + metrics.patients[model, "roc_auc[male]"] == len(rows)
    assert metrics.value[recommended, "roc_auc"] > 0.75
    assert study.facts("cohort")["kind"] == "identification"
    assert get_top_ablation_codes(study, recommended) == PRECURSORS


def test_attrition_and_vocabulary_match_pandas_counts(study):
    events = read_table(study, "events")
    events["split"] = events.patient_id.map(read_patient_splits(study))
    events["category"] = np.where(events.code.str[0] == "E", events.code.str[:4], events.code.str[:3])
    patients = events[events.split == "train"].groupby("category").patient_id.nunique()
    vocabulary = set(patients.index[patients >= 50]) - {"151"}
    kept = (events[events.category.isin(vocabulary)].groupby("patient_id").category.nunique() >= 6).sum()

    features = load_model(study, "eesae").metadata.features

    assert read_table(study, "attrition").patients[:2].tolist() == [8000, kept]
    assert {token.removeprefix("icd9cm:") for token in features.categories} == vocabulary
    assert not any(name.startswith("icd9cm:151") for name in features.names)


def test_recommendations_are_absent_codes_and_beat_frequency(study):
    summary = study.facts("recommend")
    events = read_table(study, "events")
    categories = events.assign(code=events.code.str[:3])
    assert summary["recommender"]["micro"] > 1.2 * summary["most_frequent"]["micro"]
    assert read_table(study, "recommendations").merge(categories, on=["patient_id", "code"]).empty


def test_scores_match_predictions_with_one_batch_per_model(study, claims_folder, tmp_path):
    config = build_study_config(claims_folder, tmp_path / "out")
    for estimator, model_id in study.facts("train")["targets"]["151"]["models"].items():
        results = run_command("score", config, "--model", get_model_directory(study, estimator))
        scores = read_table(results, "scores").query(f"model_id == '{model_id}'")
        merged = read_table(study, "predictions").query(f"model == '{estimator}'").merge(scores, on="patient_id")
        assert len(scores) == 8000
        assert merged.probability_y.tolist() == pytest.approx(merged.probability_x.tolist(), abs=1e-5)
        at_risk = scores.probability.where(~scores["flags"].map(lambda flags: "has_target" in flags))
        np.testing.assert_array_equal(scores["rank"], at_risk.rank(method="min", ascending=False, na_option="bottom"))
        assert [("has_target" in flags) for flags in merged["flags"]] == merged.label.astype(bool).tolist()
    assert set(scores.nsmallest(20, "rank").reasons.str[0].str.extract(r"\((\d{3})[.\d]*\)$")[0]) <= PRECURSORS
    assert len(pd.read_parquet(tmp_path / "out/tables/scores")) == 6 * 8000


def test_new_patient_dataframe_is_scored_with_flags(spark, study, claims_folder, tmp_path):
    config = build_study_config(claims_folder, tmp_path / "out")
    model = get_model_directory(study, "logistic")
    as_of = read_table(run_command("score", config, "--model", model), "scores").as_of[0]
    rows = [("new", "2014-12-31", code, None, None) for code in ("2809", "V9999")]
    new_patient = spark.createDataFrame(
        rows, "patient_id string, date string, dx1 string, claim_id string, paid string"
    )
    del config["patients"]
    scorer = Study(spark, config, new_patient, quiet=True)

    (row,) = scorer.score(model, as_of).collect()

    assert row.reasons == ["Iron deficiency anemia, unspecified (280.9)"]
    assert row.flags == ["unknown_codes", "few_codes", "no_demographics"]
    assert sorted(read_table(scorer.results, "scores").data.value_counts()) == [1, 8000]


def test_test_set_does_not_leak_into_model(study, claims_folder, tmp_path):
    claims = pd.read_parquet(claims_folder)
    is_test = claims.patient_id.map(read_patient_splits(study)) == "test"
    assert is_test.mean() == pytest.approx(0.1, abs=0.02)
    claims.loc[is_test, "dx1"] = np.where(claims.index[is_test] % 3, claims.dx1[is_test].to_numpy()[::-1], "0010")
    config = make_config_with_claims(claims, claims_folder, tmp_path)
    config["prediction"]["models"] = ["eesae", "logistic"]

    other = run_pipeline(config, "train")

    for estimator in config["prediction"]["models"]:
        changed = load_model(other, estimator)
        original = load_model(study, estimator)
        for field_name in ("features", "calibration", "thresholds"):
            assert getattr(changed.metadata, field_name) == getattr(original.metadata, field_name)
        assert all(np.array_equal(changed.arrays[key], array) for key, array in original.arrays.items())


def test_forecast_ignores_claims_after_index_date(claims_folder, tmp_path):
    claims = pd.read_parquet(claims_folder)
    claims["received"] = claims.date
    cases = claims[claims.dx1 == "1519"].drop_duplicates("patient_id").assign(dx1="0010", claim_id=-1)
    next_day = cases.assign(date=date(2013, 1, 1), received=date(2013, 1, 1))
    received_late = cases.assign(date=date(2012, 12, 1), claim_id=-2, received=date(2013, 1, 1))
    # Any later claim shows that its patient was still observed, so both runs have it and only its code differs.
    additions = {"plain": [next_day.assign(dx1=None)], "planted": [next_day, received_late]}
    forecast = {"index_date": "2012-12-31", "horizon_days": 730}
    predictions = []
    for name, added_claims in additions.items():
        config = make_config_with_claims(pd.concat([claims, *added_claims]), claims_folder, tmp_path / name)
        config["source"]["received"] = "received"
        config["prediction"] |= {"models": ["eesae", "logistic"], "min_codes": 1, "forecast": forecast}
        results = run_pipeline(config, "evaluate")
        predictions.append(read_table(results, "predictions").sort_values(["model", "patient_id"], ignore_index=True))

    pd.testing.assert_frame_equal(*predictions)
    assert get_top_ablation_codes(results, "eesae") == PRECURSORS
    assert results.facts("cohort")["eligibility"] == "claims before the index date alone"
    validated = run_command(
        "validate", config, "--model", get_model_directory(results, "logistic"), "--as-of", "2012-11-30"
    )
    backtest = read_table(validated, "validation").set_index("metric").loc["roc_auc"]
    assert backtest.as_of == date(2012, 11, 30)
    assert backtest.lower > 0.7
    # The backtest covers the test patients, and patients who were no longer eligible on the training index date.
    coded = claims.dropna(subset="dx1")
    seen_a_month_earlier = set(coded.patient_id[coded.date.between(date(2011, 12, 2), date(2012, 1, 1))])
    seen_in_lookback = set(coded.patient_id[coded.date.between(date(2012, 1, 2), date(2012, 12, 31))])
    untrained = predictions[0].patient_id.nunique() + len(seen_a_month_earlier - seen_in_lookback)
    assert backtest.patients == pytest.approx(untrained, rel=0.05)


def test_predict_excludes_proxies_and_rejects_rare_target(spark, claims_folder, tmp_path):
    claims = pd.read_parquet(claims_folder)
    proxy = claims[claims.dx1 == "1519"].assign(dx1="0010", claim_id=lambda rows: -1 - rows.claim_id)
    config = make_config_with_claims(pd.concat([claims, proxy]), claims_folder, tmp_path)
    config["prediction"] |= {
        "targets": ["151", "ccs:158"],
        "models": ["naive_bayes"],
        "exclude_proxies": True,
        "full_codes": False,
    }
    run_pipeline(config, "evaluate")
    study = Study(spark, config, quiet=True)

    outcome = study.predict("151")

    (proxy_row,) = outcome.proxies.collect()
    assert proxy_row.code[:3] == "001"
    assert proxy_row.precision > 0.9
    assert proxy_row.excluded is True
    assert outcome.metrics.where("metric = 'roc_auc'").collect()[0].value < 0.95
    before = study.results.manifest
    with pytest.raises(DataError, match="the target 042 has too few cases"):
        study.predict("042")
    assert study.results.manifest == before
    assert set(read_table(study.results, "metrics").target) == {"151", "ccs:158"}
