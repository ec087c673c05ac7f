"""What changed since the last run, in the report and in the command's summary."""

import pandas as pd
import pytest

from claims_spark import Results
from claims_spark.report.sections.changes import StudySnapshot, describe_changes
from tests.helpers.report_parser import format_rounded_count, parse_report
from tests.helpers.support import build_study_config, run_with_config

pytestmark = pytest.mark.slow


def parse_changes(results):
    section = next(parse_report(results).all(id="changes"), None)
    return section and {topic.text: text.text for topic, text in zip(section.all("dt"), section.all("dd"), strict=True)}


def get_best_roc_auc(results):
    best = results.facts("train")["targets"]["151"]["best"]
    return results.table("metrics").to_pandas().set_index(["model", "metric"]).value[best, "roc_auc"]


def test_refit_reports_changes_and_title_change_preserves_them(claims_folder, tmp_path):
    claims = pd.read_parquet(claims_folder)
    is_new_patient = claims.patient_id.isin(claims.patient_id.unique()[:1503])
    previous_claims = claims[~is_new_patient & (claims.dx1 != "486")]
    # A code of three patients is new too, and must not be named.
    rare = claims[claims.patient_id.isin(claims.patient_id.value_counts().index[:3])].groupby("patient_id").head(4)
    claims.loc[rare.index, "dx1"] = "E9793"
    config = build_study_config(tmp_path / "claims.parquet", tmp_path / "out")
    config["prediction"] |= {"models": ["logistic"], "cross_validate": True}

    previous_claims.to_parquet(tmp_path / "claims.parquet")
    first = run_with_config("run", config)
    before = Results(tmp_path / "out")
    assert "Since the last run" not in first.out
    assert parse_changes(before) is None
    previous_roc_auc = get_best_roc_auc(before)
    clusters_before = before.table("clusters").to_pandas().query("patients >= 11").set_index("code").cluster

    claims.to_parquet(tmp_path / "claims.parquet")
    second = run_with_config("run", config)
    current = Results(tmp_path / "out")
    reported = parse_changes(current)
    patients = previous_claims.patient_id.nunique(), claims.patient_id.nunique()
    common_codes = clusters_before.index.intersection(
        current.table("clusters").to_pandas().query("patients >= 11").code
    )
    accuracy = f"ROC-AUC went from {previous_roc_auc:.3f} to {get_best_roc_auc(current):.3f}."
    assert reported["Data"].startswith("Patients went from {} to {}.".format(*map(format_rounded_count, patients)))
    assert "joined the map: 486" in reported["Code vectors"]
    assert f"Of the {len(common_codes)} codes in both runs" in reported["Clusters"]
    assert reported["Accuracy for 151"].startswith(accuracy)
    assert "E9793" in current.table("drift")["code"].to_pylist()
    assert "E979" not in parse_report(current).text
    for line in (
        "Patients went from {:,} to {:,}.".format(*patients),
        reported["Code vectors"],
        reported["Clusters"],
        accuracy,
    ):
        assert line in second.out

    third = run_with_config("run", config | {"report": {"title": "Another"}})
    assert "Since the last run" not in third.out
    assert parse_changes(Results(tmp_path / "out")) == reported


def test_added_target_is_only_reported_change(wider_plan):
    reported = parse_changes(wider_plan)
    assert reported["Accuracy for high_cost"] == "It has figures now, and had none."
    assert reported["Clusters"] == "They are the same."
    assert reported["Code vectors"] == "They were not fitted again."


@pytest.mark.parametrize(
    ("current", "moved_count"), [([7, 7, 7, 3, 3, 3], 0), ([7, 7, 3, 3, 3, 3], 1), ([1, 1, 1, 1, 1, 1], 3)]
)
def test_cluster_comparison_is_invariant_to_relabeling(current, moved_count):
    before, after = (
        StudySnapshot(clusters=dict(zip("abcdef", labels, strict=True))) for labels in ([0, 0, 0, 1, 1, 1], current)
    )
    (change,) = describe_changes(before, after)
    assert change.text.endswith(f"Of the 6 codes in both runs, {moved_count} changed cluster.")
