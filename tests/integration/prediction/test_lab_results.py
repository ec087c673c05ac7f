"""Lab results as inputs: a planted risk in a high HbA1c, from the files to the scores and their reasons."""

import re
from datetime import date

import numpy as np
import pandas as pd
import pytest

from claims_spark import Results
from tests.helpers.generated_claims import get_model_directory
from tests.helpers.support import get_error_message, run_pipeline, run_with_config

pytestmark = pytest.mark.slow

PATIENT_COUNT = 12_000
HIGH_RISK, LOW_RISK = 0.5, 0.05
INDEX_DATE = date(2020, 12, 31)


def to_dates(first, days):
    return pd.Timestamp(first) + pd.to_timedelta(days, "D")


def generate_plan():
    """Return the visits, the lab results and each patient's latest HbA1c, whose risk is high from 9 up."""
    rng = np.random.default_rng(0)
    ids = np.arange(PATIENT_COUNT)
    latest = np.where(rng.random(PATIENT_COUNT) < 0.8, np.round(5 + rng.gamma(2, 1.3, PATIENT_COUNT), 1), np.nan)
    cases = ids[rng.random(PATIENT_COUNT) < np.where(latest >= 9, HIGH_RISK, LOW_RISK)]
    visits = [
        pd.DataFrame({"id": patients, "day": to_dates(first, rng.integers(0, 365, len(patients))), "dx": codes})
        for patients, first, codes in (
            (ids, "2020-01-02", rng.choice(["I10", "E785", "M545"], PATIENT_COUNT)),
            (ids, "2021-01-01", rng.choice(["I10", "E785", "M545"], PATIENT_COUNT)),
            (cases, "2021-01-01", "N184"),
        )
    ]
    tested = ids[~np.isnan(latest)]
    labs = [
        pd.DataFrame({"id": tested, "day": to_dates(first, rng.integers(0, 183, len(tested))), "result": values})
        for first, values in (
            ("2020-01-01", rng.permutation(latest[tested])),
            ("2020-07-02", latest[tested]),
            ("2021-01-01", rng.permutation(latest[tested])),
            ("2021-07-02", rng.permutation(latest[tested])),
        )
    ]
    labs = pd.concat(labs, ignore_index=True).assign(test="4548-4", units="%")
    return pd.concat(visits), labs.assign(posted=labs.day), pd.Series(latest, ids.astype(str))


def build_config(directory, visits, labs, **lab_keys):
    directory.mkdir(exist_ok=True)
    visits.to_parquet(directory / "visits.parquet", index=False)
    labs.to_parquet(directory / "labs.parquet", index=False)
    medical = {"name": "medical", "path": str(directory / "visits.parquet"), "diagnoses": "dx"}
    results = {"name": "labs", "path": str(directory / "labs.parquet"), "other_codes": {"loinc": "test"}}
    results |= {"value": "result", "unit": "units", "received": "posted"} | lab_keys
    forecast = {"index_date": INDEX_DATE, "horizon_days": 365, "run_out_days": 0}
    return {
        "source": [{"patient": "id", "date": "day"} | source for source in (medical, results)],
        "shared_patient_ids": True,
        "output": {"path": str(directory / "out")},
        "prediction": {"targets": ["N18"], "forecast": forecast, "models": ["xgboost"], "cross_validate": False},
    }


@pytest.fixture(scope="module")
def plan():
    return generate_plan()


@pytest.fixture(scope="module")
def model_directory(plan, tmp_path_factory):
    config = build_config(tmp_path_factory.mktemp("labs"), *plan[:2])
    return get_model_directory(run_pipeline(config, "train"), "xgboost")


def score_patients(config, model_directory):
    result = run_with_config("score", config, "--model", model_directory, "--as-of", INDEX_DATE)
    assert result.code == 0, result.err
    return Results(config["output"]["path"]).table("scores").to_pandas().set_index("patient_id").sort_index()


def get_score_error(config, model_directory):
    return get_error_message(config, "--model", model_directory, "--as-of", INDEX_DATE, name="score")


@pytest.fixture(scope="module")
def scores(plan, model_directory, tmp_path_factory):
    return score_patients(build_config(tmp_path_factory.mktemp("scores"), *plan[:2]), model_directory)


def test_planted_risk_is_forecast_within_15_percent(plan, scores):
    latest = plan[2][scores.index]
    assert scores.probability[latest >= 9].mean() == pytest.approx(HIGH_RISK, rel=0.15)
    assert scores.probability[~(latest >= 9)].mean() == pytest.approx(LOW_RISK, rel=0.15)


def test_first_reason_gives_value_date_and_change(plan, scores):
    patient = scores.probability.idxmax()
    previous, latest = plan[1][plan[1].id == int(patient)].head(2).itertuples()
    direction = "up" if latest.result > previous.result else "down"
    expected = f"HbA1c {latest.result:g}% on {latest.day.day} {latest.day:%B %Y}, {direction} from {previous.result:g}"
    assert scores.reasons[patient][0] == expected


def test_result_received_after_index_date_changes_no_score(plan, scores, model_directory, tmp_path):
    visits, labs, _ = plan
    late = labs.head(500).assign(day=pd.Timestamp("2020-12-31"), posted=pd.Timestamp("2021-01-01"), result=14.0)
    actual = score_patients(build_config(tmp_path, visits, pd.concat([labs, late])), model_directory)
    pd.testing.assert_series_equal(actual.probability, scores.probability)


def test_score_refuses_feed_without_values(plan, model_directory, tmp_path):
    config = build_config(tmp_path, *plan[:2], value=None, unit=None)
    assert "needs a source with source.value" in get_score_error(config, model_directory)


def test_score_refuses_other_unit(plan, model_directory, tmp_path):
    config = build_config(tmp_path, plan[0], plan[1].assign(units="mmol/mol"))
    assert "loinc:4548-4 in %, but these results are in mmol/mol" in get_score_error(config, model_directory)


def test_score_refuses_values_whose_scale_changes_in_lookback(plan, model_directory, tmp_path):
    visits, labs, _ = plan
    converted = labs.assign(result=labs.result.where(labs.day < "2020-11-01", 10.93 * labs.result - 23.5))
    message = get_score_error(build_config(tmp_path, visits, converted, unit=None), model_directory)
    assert re.search("lab loinc:4548-4 has median value = .*unit has changed", message)


def test_score_refuses_test_whose_results_are_blank(plan, model_directory, tmp_path):
    visits, labs, _ = plan
    blank = pd.concat([labs.assign(result=np.nan), labs.head(100).assign(test="2345-7")])
    assert "lab loinc:4548-4 has fill rate = 0" in get_score_error(
        build_config(tmp_path, visits, blank), model_directory
    )


@pytest.mark.parametrize(("excluded", "is_used"), [([], True), (["loinc:4548-4"], False)])
def test_identification_uses_lab_unless_excluded(plan, tmp_path, excluded, is_used):
    visits, labs, _ = plan
    config = build_config(tmp_path, visits[visits.id < 3000], labs[(labs.id < 3000) & (labs.day < "2021")])
    config["prediction"] = {
        "targets": ["N18"],
        "models": ["logistic"],
        "exclude": excluded,
        "min_codes": 1,
        "cross_validate": False,
    }
    results = run_pipeline(config, "evaluate")
    metrics = results.table("metrics").to_pandas()
    assert (metrics.query("model == 'logistic' and metric == 'roc_auc'").value.iloc[0] > 0.7) == is_used
