"""The sections below the report's summary."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from claims_spark.prediction.cohort.attrition import AttritionStep
from claims_spark.prediction.metrics.gains import compute_gains
from claims_spark.report import formatting, plots
from claims_spark.report.sections import comorbidities
from claims_spark.report.sections.attrition import CohortFlow
from claims_spark.storage import parquet
from tests.helpers.report_parser import (
    format_expected_percent,
    format_rounded_count,
    parse_first_number,
    parse_report,
    read_html,
)
from tests.helpers.report_studies import (
    compute_captured_fraction,
    copy_output,
    get_test_predictions,
    make_hospital_config,
    make_plan_config,
)
from tests.helpers.support import build_full_config, build_input_config, run_pipeline, write_input_file

pytestmark = pytest.mark.slow


@given(st.integers(0, 10_000), st.integers(2, 200), st.booleans())
def test_gains_match_reference_with_prorated_ties(seed, distinct_scores, is_amount):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"score": rng.integers(distinct_scores, size=333) / 200})
    rows["outcome"] = (rng.random(333) < 0.2 + rows.score / 2) * (rng.lognormal(size=333) if is_amount else 1)
    for gain in compute_gains(rows.score.to_numpy(), rows.outcome.to_numpy())[::5]:
        assert gain.reached == pytest.approx(compute_captured_fraction(rows, gain.percent / 100))
        with_any = rows.assign(outcome=rows.outcome > 0)
        assert gain.cases == pytest.approx(
            compute_captured_fraction(with_any, gain.percent / 100) * with_any.outcome.sum()
        )


def test_full_report_has_all_sections_and_saves_plots(study):
    page = parse_report(study)
    sections = [link.attributes["href"][1:] for link in page.one("nav").all("a")]
    assert sections == ["summary", "decide", "money", "explore", "clusters", "comorbidities", "data", "methods"]
    assert all(page.one(id=section).text for section in sections)
    assert "TRIPOD+AI" in page.one(id="target-1").text
    saved = {file.name.removesuffix(".png") for file in (study.root / "figures").list_entries()}
    assert saved >= {"clusters-tsne", "clusters-pca", "clusters-lda", "calibration-151"}


@pytest.mark.parametrize(
    ("changes", "present", "absent"),
    [({"embedding": {"enabled": False}}, "decide", "explore"), ({"prediction": {}}, "explore", "decide")],
)
def test_report_omits_sections_of_disabled_stages(study, claims_folder, tmp_path, changes, present, absent):
    page = parse_report(run_pipeline(build_full_config(claims_folder, copy_output(study, tmp_path)) | changes))
    assert [len(list(page.all(id=section))) for section in (present, absent)] == [1, 0]


def test_report_uses_display_names_defined_in_glossary(study):
    page = parse_report(study)
    methods = page.one(id="methods")
    glossary = " ".join(term.text for term in methods.all("dt"))
    for name in ("Supervised autoencoder", "Boosted trees", "t-SNE", "ROC-AUC", "Stability"):
        assert name in glossary
    methods.children.clear()
    for code in page.all("code"):
        code.children.clear()
    assert not re.search(r"eesae|ae_mlp|xgboost|naive_bayes|\bpmi\b", page.one("main").text)


def test_attrition_table_separates_excluded_and_remaining(hospital):
    patient_count, kept = hospital.table("attrition").sort_by("step")["patients"].to_pylist()[:2]
    first, second = parse_report(hospital).one("table", "flow").rows
    assert first["Left out"] == ""
    assert first["Remaining"] == format_rounded_count(patient_count)
    assert second["Remaining"] == format_rounded_count(kept)
    assert parse_first_number(second["Left out"]) == pytest.approx(patient_count - kept, abs=10)


def test_attrition_omits_rule_without_exclusions():
    steps = [("everyone", 500), ("less those: died before the horizon opened", 500), ("less those: too young", 497)]
    flow = CohortFlow.from_steps([AttritionStep(*step) for step in steps])
    assert [exclusion.reason for exclusion in flow.exclusions] == ["too young"]
    assert flow.eligible_count == 497


def test_order_in_time_appears_only_for_dated_claims(study, hospital):
    dated, undated = (parse_report(results).one(id="comorbidities").text for results in (study, hospital))
    assert ["Order in time" in text for text in (dated, undated)] == [True, False]
    assert ["coding rules" in text for text in (dated, undated)] == [False, True]


def test_precision_and_recall_match_reported_threshold(hospital):
    visible_rows = [row for row in parse_report(hospital).one("table", "threshold").rows if row["F1"] != "–"]
    assert visible_rows
    for row in visible_rows:
        predictions = get_test_predictions(hospital, "585", {"L": "logistic", "N": "naive_bayes"}[row["Method"][0]])
        threshold = parse_first_number(row["Flags a risk of at least"]) / 100
        for heading, metric_function in (
            ("Cases flagged (recall)", recall_score),
            ("Flagged who are cases (precision)", precision_score),
        ):
            nearby_values = [
                metric_function(predictions.outcome, predictions.score >= threshold + step)
                for step in np.linspace(-0.005, 0.005, 21)
            ]
            assert min(nearby_values) - 0.005 <= parse_first_number(row[heading]) <= max(nearby_values) + 0.005


def test_plotted_roc_curve_area_matches_roc_auc(study, claims_folder, plan, plan_folder, tmp_path, monkeypatch):
    plotted = []
    monkeypatch.setattr(
        plots, "plot_curve", lambda curve_type, lines, titles: plotted.append((curve_type, lines)) or b""
    )
    for results, config, targets in (
        (study, build_full_config(claims_folder, copy_output(study, tmp_path / "a")), ["151"]),
        (plan, make_plan_config(plan_folder, copy_output(plan, tmp_path / "b")), ["428", "admission"]),
    ):
        plotted.clear()
        run_pipeline(config, "report", "--force")
        with_curve = [target for target in targets if (results.root / f"figures/roc-{target}.png").exists()]
        for target, lines in zip(
            with_curve, [lines for curve_type, lines in plotted if curve_type == "roc"], strict=True
        ):
            for model, points in lines.items():
                x, y = np.array(points).T
                predictions = get_test_predictions(results, target, model)
                area = np.diff(x) @ (y[1:] + y[:-1]) / 2
                assert area == pytest.approx(
                    roc_auc_score(predictions.outcome, predictions.score, sample_weight=predictions.weight), abs=0.015
                )
        assert read_html(results).count("There is no ROC curve") == len(targets) - len(with_curve)
    assert with_curve


def test_formatting_handles_rounding_boundaries():
    assert formatting.format_number(-0.0001, 3) == "0.000"
    assert formatting.format_percent(0.996) == "over 99%"
    assert formatting.format_percent(1.0) == "100%"


def test_cost_totals_and_averages_match_episodes(plan, plan_folder):
    page = parse_report(plan)
    paid = float(pd.read_parquet(plan_folder / "claims").paid.sum())
    episodes = plan.table("episodes").to_pandas().astype({"cost": float})
    *components, total = page.one(id="money-totals").rows
    assert parse_first_number(total["Paid"]) == float(f"{paid:.3g}")
    assert sum(parse_first_number(row["Paid"]) for row in components) == pytest.approx(paid, rel=0.005)
    assert parse_first_number(components[-1]["Paid"]) == pytest.approx(paid - episodes.cost.sum(), rel=0.005, abs=0.01)
    months = plan.facts("episodes")["member_months"]
    assert parse_first_number(total["Per member-month"]) == pytest.approx(paid / months, rel=0.02)

    rows = {row["Condition"].split()[0]: row for row in page.one(id="episodes").rows}
    conditions = {
        code: condition_episodes
        for code, condition_episodes in episodes.groupby("code")
        if condition_episodes.patient_id.nunique() >= 11
    }
    assert set(rows) == set(conditions)
    for code, condition_episodes in conditions.items():
        if condition_episodes.patient_id.nunique() >= 100 and condition_episodes.cost.sum():
            row = rows[code]
            assert row["Episodes"] == format_rounded_count(len(condition_episodes))
            assert row["Patients"] == format_rounded_count(condition_episodes.patient_id.nunique())
            assert row["Share of all paid"] == format_expected_percent(condition_episodes.cost.sum() / paid)
            assert parse_first_number(row["Per episode"]) == pytest.approx(
                condition_episodes.cost.sum() / len(condition_episodes), rel=0.06
            )


def test_rejected_entries_and_lost_codes_are_counted_separately(tmp_path):
    valid_rows = "".join(f"p{index},2020-01-01,486,4019\n" for index in range(3000))
    invalid_rows = "".join(f"p{index},soon,486,4019\n" for index in range(90))
    write_input_file(tmp_path, "claims.csv", "id,day,dx1,dx2\n" + valid_rows + invalid_rows)
    source = {"date": "day", "system": "icd9cm", "max_rejected": 1}
    page = parse_report(run_pipeline(build_input_config(tmp_path, source, embedding={"enabled": False})))
    (reason,) = page.one(id="rejects").rows
    assert reason["Faulty entries"] == "90"
    assert reason["Codes lost"] == "180"
    assert page.one(id="fates").rows[-1]["Fields"] == "180"


def test_pair_limit_keeps_strongest_pairs_per_code(hospital, tmp_path, monkeypatch):
    def get_strongest_pairs(results, count):
        data = parse_report(results).one(id="pairs").json
        pairs = list(zip(data["a"], data["b"], strict=True))
        return data, [[pair for pair in pairs if row in pair][:count] for row in range(len(data["totals"]))]

    monkeypatch.setattr(comorbidities, "_MAX_PAIRS", 600)
    truncated = run_pipeline(make_hospital_config(tmp_path))
    per_code = parse_report(truncated).one(id="pairs").json["perCode"]
    (truncated_data, truncated_pairs), (full_data, full_pairs) = (
        get_strongest_pairs(truncated, per_code),
        get_strongest_pairs(hospital, per_code),
    )
    assert len(truncated_data["a"]) <= 600 < len(full_data["a"])
    assert truncated_pairs == full_pairs
    assert truncated_data["totals"] == full_data["totals"]
    assert sum(full_data["totals"]) == 2 * len(full_data["a"])


def test_pairs_are_independent_of_read_batch_size(tmp_path, monkeypatch):
    monkeypatch.setattr(comorbidities, "_MAX_CANDIDATE_PAIRS", 1000)
    config = make_hospital_config(tmp_path)
    expected = parse_report(run_pipeline(config)).one(id="pairs").json
    monkeypatch.setattr(parquet, "_ROWS_PER_BATCH", 100)
    assert parse_report(run_pipeline(config, "report", "--force")).one(id="pairs").json == expected
    assert sum(expected["totals"]) > 2 * len(expected["a"]) > 200


def test_infinite_risk_is_serialized_as_json_null(hospital):
    page = parse_report(hospital)
    labels, data = page.one(id="codes").json["label"], page.one(id="pairs").json
    pair_index = list(zip(data["a"], data["b"], strict=True)).index((labels.index("428.0"), labels.index("425.7")))
    assert data["risk"][pair_index] is None
    assert data["lower"][pair_index] > 1
    assert not re.search(r"Infinity|NaN", page.one(id="pairs").text)
