"""The report of `validate`."""

import re

import pytest

from claims_spark import Results
from tests.helpers.report_parser import format_expected_percent, format_rounded_count, parse_report, read_html
from tests.helpers.report_studies import copy_output, make_plan_config
from tests.helpers.support import run_with_config

pytestmark = pytest.mark.slow


def run_validate(plan, plan_folder, output, target="admission", as_of="2013-12-31"):
    model = plan.root / "models" / plan.facts("train")["targets"][target]["models"]["xgboost"]
    outcome = run_with_config("validate", make_plan_config(plan_folder, output), "--model", model, "--as-of", as_of)
    assert outcome.code == 0, outcome.err
    return outcome


def test_validation_only_output_reports_all_validations(plan, plan_folder, tmp_path):
    outcome = run_validate(plan, plan_folder, tmp_path / "out")
    gains = Results(tmp_path / "out").table("validation_gains").sort_by("percent").to_pylist()
    first_gains = [row for row in gains if row["model"] == "xgboost"]
    run_validate(plan, plan_folder, tmp_path / "out", "cost")
    results = Results(tmp_path / "out")
    rows = results.table("validation").to_pandas().query("model == 'xgboost'").set_index(["target", "metric"])
    page = parse_report(results)

    top = rows.loc["admission", "precision_top_10"]
    card = page.one("section", data_target="admission")
    assert card.figures["tested"] == format_rounded_count(top.patients)
    # The first validation's gains end with all of its rows, weighted for censoring.
    rate = first_gains[-1]["cases"] / first_gains[-1]["contacted"]
    assert rate == pytest.approx(top.cases / top.patients, rel=0.05)
    assert card.figures["rate"] == format_expected_percent(rate)
    assert card.figures["model"] == format_expected_percent(top.value / 10 / rate)
    assert "as of 31 December 2013" in card.text
    accuracy, *_ = page.one(id="target-2").one("table", "accuracy").rows
    assert accuracy["R²"].startswith(f"{rows.value['cost', 'r2']:.3f}")
    assert f"Report: {tmp_path}/out/validation.html" in outcome.out
    assert read_html(results, "validation.html") == read_html(results)
    assert str(plan_folder) not in read_html(results)


def test_validation_report_shows_conclusion_and_baselines(plan, plan_folder, tmp_path):
    run_validate(plan, plan_folder, tmp_path / "out")
    results = Results(tmp_path / "out")
    (batch,) = results.manifest.batches.values()
    scores = results.table("validation").to_pandas().query("metric == 'average_precision'").set_index("model").value
    page = parse_report(results, "validation.html")
    conclusion = page.one("section", data_target="admission").figures["conclusion"]
    rows = page.one("table", "accuracy").rows

    assert conclusion.startswith("Still calibrated" if batch.summary["is_calibrated"] else "No longer calibrated")
    assert ("better than every baseline" in conclusion) == (scores.idxmax() == "xgboost")
    assert sorted(row["Average precision"][:5] for row in rows) == sorted(f"{score:.3f}" for score in scores)
    assert sum("baseline" in row["Method"] for row in rows) == 2
    assert page.one("table", "validation-history").rows[0]["Conclusion"] == conclusion


def test_validate_preserves_study_report(plan, plan_folder, tmp_path):
    results = Results(copy_output(plan, tmp_path))
    run_validate(plan, plan_folder, tmp_path / "out")
    assert re.sub(r"(?s)(<!--slot \w+-->).*?(<!--end slot-->)", r"\1\2", read_html(results)) == read_html(plan)
    assert "A saved model" in read_html(results, "validation.html")


@pytest.mark.parametrize("name", ["report.html", "validation.html"])
def test_validate_does_not_overwrite_user_file(plan, plan_folder, tmp_path, name):
    user_file = tmp_path / "out" / name
    user_file.parent.mkdir()
    user_file.write_text("mine")
    outcome = run_validate(plan, plan_folder, tmp_path / "out")
    assert user_file.read_text() == "mine"
    assert f"Report: {user_file}" not in outcome.out
