"""The report's horizons, deciles, subgroups, drivers and monthly batches, compared with the patient-level tables."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from claims_spark.prediction.models.serialization import read_model
from claims_spark.prediction.training.model_selection import ModelSelection
from claims_spark.report.sections.targets import TargetRows, TargetSection
from tests.helpers.monitored_report import HORIZON_DAYS, SCORE_DATES, run_monitored_study
from tests.helpers.report_parser import (
    format_expected_percent,
    format_rounded_count,
    parse_first_number,
    parse_report,
    read_html,
)
from tests.helpers.report_studies import (
    XSS_PAYLOAD,
    compute_captured_fraction,
    compute_prevalence,
    get_test_predictions,
    make_plan_config,
)
from tests.helpers.support import run_pipeline

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def monitored_study(plan_folder, tmp_path_factory):
    return run_monitored_study(plan_folder, tmp_path_factory.mktemp("monitored"))


@pytest.fixture(scope="module")
def results(monitored_study):
    return monitored_study[1]


@pytest.fixture(scope="module")
def page(results):
    return parse_report(results)


def select_predictions(results, target, horizon_days=365):
    rows = get_test_predictions(results, target, "xgboost")
    return rows[rows.horizon_days == horizon_days]


def compute_ratio(rows):
    return (rows.weight @ rows.score) / (rows.weight @ rows.outcome)


def test_summary_names_population_and_counts_member_dates(results, page):
    rows = select_predictions(results, "admission")
    values = page.one(id="summary").one(data_target="admission").figures

    assert rows.patient_id.nunique() < len(rows)
    assert values["tested"] == format_rounded_count(len(rows))
    assert values["unit"] == "member-dates"
    assert page.one(id="summary").figures["population"] == "are aged 18 or over"


def test_horizon_table_matches_predictions(results, page):
    table = page.one(id="target-1").one("table", "horizons")
    for days, row in zip(HORIZON_DAYS, table.rows, strict=True):
        rows = select_predictions(results, "admission", days)
        assert row["Horizon"] == f"{days} days"
        assert row["Had the outcome"] == format_expected_percent(compute_prevalence(rows))
        assert row["Model's top 10% reaches"] == format_expected_percent(compute_captured_fraction(rows, 0.1))
        assert row["ROC-AUC"].startswith(f"{roc_auc_score(rows.outcome, rows.score, sample_weight=rows.weight):.2f}")
        assert row["Predicted ÷ actual"].startswith(f"{compute_ratio(rows):.2f}")


def test_decile_table_matches_predictions(results, page):
    rows = select_predictions(results, "cost").sort_values("score")
    top_decile = rows[rows.weight.cumsum() > 0.9 * rows.weight.sum()]
    *_, row = page.one(id="target-2").one("table", "deciles").rows

    assert row["Decile"] == "Decile 10"
    assert parse_first_number(row["Predicted ÷ actual"]) == pytest.approx(compute_ratio(top_decile), abs=0.02)
    monthly_cost = np.average(top_decile.outcome, weights=top_decile.weight) / 12
    assert parse_first_number(row["Actual cost"]) == pytest.approx(monthly_cost, rel=0.02)
    assert page.one(id="target-2").figures["trend"] == "7.0% a year"


@pytest.mark.parametrize(("target", "section"), [("admission", "target-1"), ("cost", "target-2")])
def test_subgroup_table_matches_predictions_and_escapes_values(monitored_study, page, target, section):
    config, results = monitored_study
    members = pd.read_parquet(config["patients"]["path"]).query("region == @XSS_PAYLOAD")
    rows = select_predictions(results, target)
    rows = rows[rows.patient_id.isin(members.patient_id.astype(str))]
    by_group = {row["Group"]: row for row in page.one(id=section).one("table", "subgroups").rows}

    assert by_group[f"Region: {XSS_PAYLOAD}"]["Member-dates"] == format_rounded_count(len(rows))
    assert by_group[f"Region: {XSS_PAYLOAD}"]["Predicted ÷ actual"].startswith(f"{compute_ratio(rows):.2f}")
    assert XSS_PAYLOAD not in read_html(results)


@pytest.mark.parametrize("section", ["target-1", "target-2"])
def test_drivers_list_every_family_of_inputs(page, section):
    shares = {row["Family of inputs"]: row["Share"] for row in page.one(id=section).one("table", "families").rows}
    assert shares.keys() >= {"Diagnoses", "Age and sex", "Visits and stays", "Past cost"}
    assert sum(map(parse_first_number, shares.values())) == pytest.approx(100, abs=3)


def test_gains_chart_has_only_thresholds_of_calculator(page):
    """The calculator's thresholds are checked for small cells, so the chart must add none."""
    section = page.one(id="target-1")
    charts = [json.loads(figure.attributes["data-chart"]) for figure in section.all("figure")]
    (gains,) = [chart for chart in charts if chart["title"] == "What contacts reach"]
    percents = {method["title"]: method["percents"] for method in section.one("script").json["methods"]}

    assert len(gains["series"]) == 2
    for series in gains["series"]:
        assert [100 * x for x in series["x"]] == pytest.approx(percents[series["name"]])


def test_score_adds_each_month_to_report(results, page):
    scores = results.table("scores").to_pandas().query("horizon_days == 365")
    ranked = scores[["not_eligible" not in flags for flags in scores["flags"]]]
    rows = page.one(id="monitoring").one("table", "score-history").rows

    assert len(ranked) < len(scores)
    for as_of, row in zip(reversed(SCORE_DATES), rows, strict=True):
        batch = ranked[ranked.as_of.astype(str) == as_of]
        assert pd.Timestamp(row["As of"]) == pd.Timestamp(as_of)
        assert row["Members ranked"] == format_rounded_count(len(batch))
        assert parse_first_number(row["Mean forecast"]) == float(f"{batch.expected_cost.mean():.3g}")
    assert "The latest list is as of 28 February 2014" in page.one(id="summary").text


def test_feed_chart_matches_monitoring_table(results, page):
    rows = results.table("monitoring").to_pandas().astype({"as_of": str, "last_date": str})
    visits = rows.query("as_of == @SCORE_DATES[-1] and subject == 'all visits'")
    visits = visits[visits.statistic == "months with a visit per member"]
    monthly = visits[visits.first_date.astype(str).str[:7] == visits.last_date.str[:7]].sort_values("last_date")
    *_, figure = page.one(id="monitoring").all("figure")
    (series,) = json.loads(figure.attributes["data-chart"])["series"]

    assert len(series["x"]) == 12
    assert series["y"][-len(monthly) :] == pytest.approx(list(monthly.ratio), abs=0.0051)


def test_rerun_keeps_monthly_section(monitored_study, page):
    config, _ = monitored_study
    rerun = parse_report(run_pipeline(config))
    assert rerun.one(id="monitoring").text == page.one(id="monitoring").text


def test_readmission_report_counts_discharges_and_states_empty_year(plan_folder, tmp_path):
    claims = pd.read_parquet(plan_folder / "claims")
    claims[pd.to_datetime(claims.date).dt.year != 2011].to_parquet(tmp_path / "claims.parquet")
    config = make_plan_config(plan_folder, tmp_path / "out")
    config["source"]["path"] = str(tmp_path / "claims.parquet")
    config["prediction"] |= {
        "forecast": {"index_event": {"setting": "inpatient"}, "horizon_days": 180},
        "targets": [{"name": "readmission", "setting": "inpatient"}],
        "models": ["logistic", "lace"],
    }
    results = run_pipeline(config | {name: {"enabled": False} for name in ("embedding", "comorbidity", "episodes")})
    page = parse_report(results)
    values = page.one(id="summary").figures

    assert values["gaps"] == "in 2011"
    assert values["tested"] == format_rounded_count(len(get_test_predictions(results, "readmission", "logistic")))
    assert values["unit"] == "discharges"
    assert values["reason"] == "no discharge"
    assert "Discharges to contact" in page.one(css_class="outreach").text


@pytest.mark.parametrize(("target", "expected"), [("admission", True), ("cost", False)])
def test_summary_warns_of_proxies_only_for_class_targets(results, target, expected):
    model_id = results.facts("train")["targets"][target]["models"]["xgboost"]
    metadata = read_model(results.root / "models" / model_id).metadata
    proxy = {"system": "ingredient", "code": "losartan", "description": "losartan", "patients": 500, "excluded": False}

    section = TargetSection(
        target, {"xgboost": metadata}, ModelSelection("xgboost", None, None), TargetRows([], [], proxies=[proxy])
    )

    assert section.has_proxy_warning == expected
