"""Every value in the report's summary section, compared with the input files and the patient-level tables."""

import re

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, r2_score, roc_auc_score

from claims_spark.report.sections import targets
from tests.helpers.report_parser import format_expected_percent, format_rounded_count, parse_first_number, parse_report
from tests.helpers.report_studies import (
    WIDER_TARGETS,
    compute_captured_fraction,
    compute_prevalence,
    copy_output,
    get_test_predictions,
    make_hospital_config,
    make_plan_config,
)
from tests.helpers.support import run_pipeline

pytestmark = pytest.mark.slow

DEFINITIONS = {
    "428": "A record of 428",
    "admission": "Any claim in the inpatient setting",
    "cost": "The total cost of care",
    "high_cost": "A cost above 5,000",
}


def parse_summary_section(results):
    return parse_report(results).one(id="summary")


def test_summary_source_and_period_match_input_files(plan, plan_folder):
    claims = pd.read_parquet(plan_folder / "claims").dropna(subset="dx1")
    values = parse_summary_section(plan).figures

    assert values["source"] == "claims"
    assert values["patients"] == f"{format_rounded_count(claims.patient_id.nunique())} patients"
    assert values["events"] == format_rounded_count(len(claims.drop_duplicates(["patient_id", "date", "dx1"])))
    assert values["period"] == f"from {claims.date.min():%B %Y} to {claims.date.max():%B %Y}"


def test_summary_amounts_match_claims_and_episodes(plan, plan_folder):
    paid = float(pd.read_parquet(plan_folder / "claims").paid.sum())
    episodes = plan.table("episodes").to_pandas().astype({"cost": float})
    by_condition = episodes.groupby("code").cost.sum()
    values = parse_summary_section(plan).figures

    assert parse_first_number(values["paid"]) == float(f"{paid:.3g}")
    assert values["costliest"].endswith(f"({by_condition.idxmax()})")
    assert values["costliest-share"] == format_expected_percent(by_condition.max() / paid)
    unassigned = round(paid - by_condition.sum(), 2)
    assert values.get("unassigned-share") == (format_expected_percent(unassigned / paid) if unassigned else None)


def test_summary_counts_only_codes_with_at_least_11_patients(hospital):
    patients = hospital.table("events").to_pandas().groupby("code").patient_id.nunique()
    clusters = hospital.table("clusters").to_pandas().set_index("code").cluster
    visible_codes = patients.index[patients >= 11]
    values = parse_summary_section(hospital).figures

    assert len(visible_codes) < len(clusters)
    assert int(values["codes"]) == len(visible_codes)
    assert int(values["clusters"]) == clusters[visible_codes].nunique()
    assert values["source"] == "discharges.csv"
    assert values["period"] == "without dates"


def find_best_baseline(results, target):
    """Return the baseline with the highest scikit-learn metric on the test patients."""

    def compute_metric(estimator):
        rows = get_test_predictions(results, target, estimator)
        return (r2_score if target == "cost" else average_precision_score)(
            rows.outcome, rows.score, sample_weight=rows.weight
        )

    estimators = results.facts("train")["targets"][target]["models"]
    return max({"age_sex", "charlson", "elixhauser", "prior_cost"} & set(estimators), key=compute_metric)


def format_expected_bias(predictions):
    ratio = (predictions.weight @ predictions.score) / (predictions.weight @ predictions.outcome)
    percent = round(100 * abs(ratio - 1))
    return f"{percent}% too {'high' if ratio > 1 else 'low'}" if percent else "right to within 1%"


@pytest.mark.parametrize(
    ("target", "title"), [("428", "Heart failure (428)"), ("admission", "Admission"), ("cost", "Cost")]
)
def test_forecast_card_compares_model_with_best_baseline(plan, plan_folder, target, title):
    card = parse_summary_section(plan).one(data_target=target)
    trained = plan.facts("train")["targets"][target]
    model, baseline = (
        get_test_predictions(plan, target, estimator)
        for estimator in (trained["best"], find_best_baseline(plan, target))
    )
    patient_count = pd.read_parquet(plan_folder / "members").patient_id.nunique()
    # Under cross-validation every eligible patient is tested.
    eligible = model.patient_id.nunique()
    steps = plan.table("attrition").to_pandas().query("target == @target").set_index("rule").patients
    assert (-steps.diff()).filter(like="less those").idxmax() == "less those: not enrolled on the index date"

    assert card.one("h2").text == title
    values = card.figures
    assert ("bias" in values) or target != "cost"
    if bias := values.pop("bias", None):
        assert bias == format_expected_bias(model)
    assert values == {
        "everyone": format_rounded_count(patient_count),
        "eligible": format_rounded_count(eligible),
        "left-out": format(
            parse_first_number(format_rounded_count(patient_count))
            - parse_first_number(format_rounded_count(eligible)),
            ",.0f",
        ),
        "reason": "not enrolled on the day of the forecast",
        "tested": format_rounded_count(len(model)),
        **({} if target == "cost" else {"rate": format_expected_percent(compute_prevalence(model))}),
        "contacted": "10%",
        "model": format_expected_percent(compute_captured_fraction(model, 0.1)),
        "baseline": format_expected_percent(compute_captured_fraction(baseline, 0.1)),
        "chance": "10%",
    }
    assert ("No model is recommended" in card.text) == (trained["recommended"] is None)


def test_case_rate_uses_eligible_patients_as_denominator(hospital):
    events = hospital.table("events").to_pandas()
    steps = hospital.table("attrition").to_pandas().set_index("rule").patients
    card = parse_summary_section(hospital).one(data_target="585")
    predictions = get_test_predictions(hospital, "585", hospital.facts("train")["targets"]["585"]["best"])
    patient_count = events.patient_id.nunique()
    overall_prevalence = events[events.code.str.startswith("585")].patient_id.nunique() / patient_count
    values = card.figures

    assert (
        format_expected_percent(overall_prevalence)
        != values["rate"]
        == format_expected_percent(predictions.outcome.mean())
    )
    assert (
        f"Tested on {format_rounded_count(len(predictions))} of them; {values['rate']} of those had the outcome"
        in card.text
    )
    assert values["everyone"] == format_rounded_count(patient_count)
    assert values["eligible"] == format_rounded_count(steps["less those: fewer than 2 other codes"])
    assert parse_first_number(values["left-out"]) == parse_first_number(values["everyone"]) - parse_first_number(
        values["eligible"]
    )
    assert values["reason"] == "fewer than 2 other codes"
    assert values["model"] == format_expected_percent(
        compute_captured_fraction(predictions, parse_first_number(values["contacted"]) / 100)
    )
    assert card.one("h2").text == "Chronic kidney disease (CKD) (585)"
    assert "they do not forecast" in parse_summary_section(hospital).text


def test_card_falls_back_to_roc_auc_when_gains_are_suppressed(tmp_path):
    config = make_hospital_config(tmp_path)
    config["embedding"] = {"enabled": False}
    config["prediction"] |= {"models": ["logistic"], "cross_validate": False}
    results = run_pipeline(config)
    predictions = get_test_predictions(results, "585", "logistic")
    card = parse_summary_section(results).one(data_target="585")

    assert "model" not in card.figures
    assert parse_first_number(card.figures["overall"]) == round(
        roc_auc_score(predictions.outcome, predictions.score), 2
    )
    assert predictions.outcome.sum() < 100
    assert "Few cases" in card.text
    assert parse_first_number(card.figures["cases"]) == pytest.approx(predictions.outcome.sum(), abs=5)


def test_overview_table_summarizes_and_links_each_target(wider_plan):
    page = parse_report(wider_plan)
    overview = page.one(id="overview")
    trained = wider_plan.facts("train")["targets"]
    comparisons = wider_plan.table("comparisons").to_pandas().query("metric in ('average_precision', 'r2')")
    assert len(trained) == 4

    for (target, target_summary), row, link in zip(trained.items(), overview.rows, overview.all("a"), strict=True):
        baseline_name = find_best_baseline(wider_plan, target)
        model, baseline = (
            get_test_predictions(wider_plan, target, estimator) for estimator in (target_summary["best"], baseline_name)
        )
        difference = comparisons.set_index(["target", "model", "baseline"]).loc[
            target, target_summary["best"], baseline_name
        ]
        expected_verdict = (
            "Clearly better"
            if difference.lower > 0
            else "Clearly worse"
            if difference.upper < 0
            else "Not clearly different"
        )
        assert page.one(id=link.attributes["href"][1:]).one("h3").text == link.text
        assert row["Outcome"] == f"{link.text} {DEFINITIONS[target]} in the next 365 days"
        assert row["Predicted total"].startswith(format_expected_bias(model))
        assert row["Eligible patients"] == row["Tested patients"] == format_rounded_count(len(model))
        assert row["Had the outcome"] == (
            "–" if target == "cost" else format_expected_percent(compute_prevalence(model))
        )
        assert row["Contacted"] == "10%"
        assert row["Model reaches"] == format_expected_percent(compute_captured_fraction(model, 0.1))
        assert row["Best baseline reaches"].split()[0] == format_expected_percent(
            compute_captured_fraction(baseline, 0.1)
        )
        assert row["Over the whole ranking"].startswith(
            expected_verdict if target_summary["recommended"] else "Not recommended"
        )


@pytest.mark.parametrize("study_name", ["plan", "wider_plan"])
def test_better_overall_verdict_is_qualified_when_gains_are_equal(
    study_name, plan_folder, tmp_path, monkeypatch, request
):
    results = request.getfixturevalue(study_name)
    finding = targets.HeadlineGain
    monkeypatch.setattr(targets, "HeadlineGain", lambda percent, model, baseline: finding(percent, model, model))
    config = make_plan_config(plan_folder, copy_output(results, tmp_path)) | {"report": {"title": "Level at the top"}}
    if study_name == "wider_plan":
        config["prediction"]["targets"] = WIDER_TARGETS

    text = parse_summary_section(run_pipeline(config)).text.lower()

    assert text.count("this many contacts") == text.count("clearly better") > 0
    assert parse_summary_section(results).text.count("this many contacts") < text.count("this many contacts")


def test_summary_contains_no_unlabeled_numbers(plan):
    """Require a `data-figure` name on every number, so that the tests above cover new values."""
    screen = parse_summary_section(plan)
    names = {name for element in screen.all() for name in element.figures}
    assert names <= {
        *("source", "patients", "events", "period", "paid", "costliest", "costliest-share", "unassigned-share"),
        *("codes", "clusters", "everyone", "eligible", "left-out", "reason", "tested", "rate", "contacted"),
        *("model", "baseline", "chance", "bias"),
    }
    for value_element in [element for element in screen.all() if "data-figure" in element.attributes]:
        value_element.children.clear()
    allowed_pattern = r"ICD-9-CM|428|next 365 days|as of 31 December 2012|(at least|fewer than) 11 patients"
    assert not re.search(r"\d", re.sub(allowed_pattern, "", screen.text))
