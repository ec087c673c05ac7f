"""The proxy audit, on a noise outcome that leaks through a custom column or a utilization feature."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest

from claims_spark import Results
from claims_spark.prediction.features.encoder import FeatureEncoder
from tests.helpers.generated_claims import (
    SOURCE,
    TARGET,
    build_forecast_config,
    generate_noise_claims,
    generate_visits,
    get_model_directory,
    write_csv,
)
from tests.helpers.stored_histories import read_custom_attributes
from tests.helpers.support import get_error_message, run_cli, run_pipeline, run_with_config

SPANS = {"coverage_start": "start", "coverage_end": "end"}
YEARS = (2018, 2019, 2020, 2021)


def build_members(claims, false_positive_rate=0.03):
    """Return a row for each patient, with a `care_mgmt` flag that was set after the outcome."""
    members = pd.DataFrame({"id": claims.id.unique()})
    members["is_case"] = members.id.isin(claims.id[claims.dx == TARGET])
    uniforms = np.random.default_rng(1).random(len(members))
    is_flagged = np.where(members.is_case, uniforms < 0.95, uniforms < false_positive_rate)
    return members.assign(care_mgmt=np.where(is_flagged, "Y", "N"))


def build_yearly_spans(members):
    return pd.concat(members.assign(start=f"{year}-01-01", end=f"{year}-12-31", year=year) for year in YEARS)


def build_config(directory, claims, members, source=SOURCE, inputs="care_mgmt", **keys):
    patients = {"path": write_csv(directory, "members.csv", members), "patient": "id", "inputs": inputs} | keys
    config = build_forecast_config(
        directory, source | {"path": write_csv(directory, "claims.csv", claims)}, patients=patients
    )
    config["prediction"]["min_patients"] = 20
    return config


def read_proxies(results):
    return {row["input"]: row["excluded"] for row in results.table("proxies").to_pylist()}


def read_custom_columns(results):
    cohorts = json.loads(results.table("cohorts")["json"][0].as_py())
    return list(FeatureEncoder.from_specs(cohorts["features"]).custom_columns)


@pytest.fixture(scope="module")
def claims():
    return generate_noise_claims(600)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["open span", "long span", "yearly spans", "no dates"])
def test_current_state_flag_does_not_leak_outcome(tmp_path, shape):
    claims = generate_noise_claims(4000)
    members = build_members(claims)
    tables = {
        "open span": members.assign(start="2015-01-01", end="9999-12-31"),
        "long span": members.assign(start="2015-01-01", end="2021-12-31"),
        "yearly spans": build_yearly_spans(members),
    }
    config = build_config(tmp_path, claims, tables.get(shape, members), **(SPANS if shape in tables else {}))
    outcome = run_with_config("run", config, "report", "--set", "embedding.enabled=false")
    assert "Left out the input care_mgmt" in outcome.out, outcome.err
    metrics = Results(tmp_path / "out").table("metrics").to_pandas().set_index("metric")
    assert metrics.value["roc_auc"] == pytest.approx(0.5, abs=0.12)


def test_span_value_is_available_from_span_end(tmp_path, claims):
    spans = pd.DataFrame({"id": "p0", "start": ["2018-01-01", "2019-01-01", "2020-01-01"]})
    spans = spans.assign(end=["2018-12-31", "2019-12-31", None], care_mgmt=["a", "b", "c"])
    results = run_pipeline(build_config(tmp_path, claims[claims.id == "p0"], spans, **SPANS), "ingest")
    days = [date(2018, 12, 30), date(2019, 12, 30), date(2019, 12, 31), date(2021, 1, 1), None]
    values = [read_custom_attributes(results, day).get(("p0", "care_mgmt"), [None])[0] for day in days]
    assert values == [None, "a", "b", "b", "c"]


@pytest.mark.slow
def test_column_known_for_few_members_is_omitted(tmp_path, claims):
    members = build_members(claims).assign(start="2019-01-01", end=None)
    previous_spans = members[:60].assign(start="2018-01-01", end="2018-12-31", care_mgmt="N")
    results = run_pipeline(build_config(tmp_path, claims, pd.concat([members, previous_spans]), **SPANS), "cohort")
    assert read_custom_columns(results) == []
    assert "not known on the index dates" in results.facts("cohort")["unused_inputs"]["care_mgmt"]


@pytest.mark.slow
def test_cohort_rejects_score_column_on_open_span(tmp_path, claims):
    members = build_members(claims).assign(start="2015-01-01", end=None, vendor=np.arange(600))
    config = build_config(tmp_path, claims, members, inputs="vendor", **SPANS)
    config["prediction"]["scores"] = ["vendor"]
    assert "patients.date" in get_error_message(config, "cohort")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["flag", "imprecise flag", "blank for cases", "high number", "low number"])
def test_undated_proxy_is_listed_and_omitted(tmp_path, claims, form):
    members = build_members(claims, 0.17 if form == "imprecise flag" else 0.03)
    is_flagged, noise = members.care_mgmt == "Y", np.random.default_rng(2).random(len(members))
    values = {"blank for cases": np.where(is_flagged, "", "x"), "high number": noise + is_flagged}
    values["low number"] = noise - is_flagged
    members = members.assign(care_mgmt=values.get(form, members.care_mgmt), harmless=noise)
    results = run_pipeline(build_config(tmp_path, claims, members, inputs=["care_mgmt", "harmless"]), "cohort")
    assert read_proxies(results) == {"care_mgmt": True}
    assert read_custom_columns(results) == ["harmless"]


@pytest.mark.slow
@pytest.mark.parametrize("exclude_proxies", [False, True])
def test_proxy_with_history_is_omitted_only_on_request(tmp_path, claims, exclude_proxies):
    members = build_yearly_spans(build_members(claims))
    members.loc[members.year == 2018, "care_mgmt"] = "N"
    config = build_config(tmp_path, claims, members, **SPANS)
    config["prediction"]["exclude_proxies"] = exclude_proxies
    assert read_proxies(run_pipeline(config, "cohort")) == {"care_mgmt": exclude_proxies}


@pytest.mark.slow
def test_audit_covers_utilization_and_demographics(tmp_path, claims):
    members = build_members(claims).assign(plan="PPO", age=lambda rows: np.where(rows.care_mgmt == "Y", 82, 40))
    hospice = generate_visits(members.id[members.is_case].to_numpy(), 1, -20, 0).assign(dx=None, setting="hospice")
    claims = pd.concat([claims.assign(setting="office"), hospice])
    config = build_config(tmp_path, claims, members, SOURCE | {"setting": "setting"}, "plan", age="age")
    assert {"visits hospice 365", "age 80"} <= set(read_proxies(run_pipeline(config, "cohort")))


@pytest.mark.slow
def test_yearly_spans_of_synthetic_plan_keep_their_inputs(tmp_path):
    paths = [str(tmp_path / name) for name in ("claims.csv", "members.csv")]
    run_cli("synth", "--patients", 600, "--codes", 60, "--to", paths[0], "--members", paths[1])
    source = {"path": paths[0], "patient": "patient_id", "date": "date", "diagnoses": "dx1", "setting": "setting"}
    patients = {"path": paths[1], "patient": "patient_id", "inputs": ["plan_type", "risk_score"]}
    patients |= {name: name for name in ("coverage_start", "coverage_end", "death_date")}
    config = build_forecast_config(tmp_path, source, "2010-12-31", patients=patients)
    config["prediction"] |= {"targets": [{"name": "emergency", "setting": "emergency"}], "min_patients": 20}
    config["prediction"]["cross_validate"] = True
    results = run_pipeline(config, "cohort")
    assert read_custom_columns(results) == ["plan_type", "risk_score"]
    assert results.table("rejected").num_rows == 0


@pytest.mark.slow
def test_score_rejects_column_only_on_open_spans(tmp_path):
    claims = generate_noise_claims(1200)
    members = build_members(claims).assign(care_mgmt=["Y", "N"] * 600)
    model = get_model_directory(
        run_pipeline(build_config(tmp_path, claims, build_yearly_spans(members), **SPANS), "train")
    )
    config = build_config(tmp_path, claims, members.assign(start="2015-01-01", end=None), **SPANS)
    assert "known from the span's end" in get_error_message(config, "--model", model, name="score")
