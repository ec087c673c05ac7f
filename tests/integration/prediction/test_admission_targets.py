"""`unplanned: true` labels only unplanned stays, and the results say what the admissions of a target are."""

import re

import numpy as np
import pandas as pd
import pytest

from claims_spark import Results
from tests.helpers.generated_claims import SOURCE, build_forecast_config, generate_visits, offset_to_date, write_csv
from tests.helpers.stored_cohorts import read_stored_feature_rows
from tests.helpers.support import get_error_message, run_cli, run_pipeline, run_with_config

pytestmark = pytest.mark.slow

#: The principal diagnoses of a member's stays in the horizon, and the number of such members.
MEMBER_COUNTS = {("I50.21",): 60, ("Z51.11", "J18.9"): 40, ("O80",): 93, ("Z51.11",): 7, (): 200}
STAYS = [diagnoses for diagnoses, count in MEMBER_COUNTS.items() for _ in range(count)]
IDS = [f"p{index}" for index in range(len(STAYS))]
TARGETS = [
    {"name": "any", "setting": "inpatient"},
    {"name": "unplanned", "setting": "inpatient", "unplanned": True},
    {"name": "pneumonia", "codes": ["J18"], "setting": "inpatient", "unplanned": True},
    {"name": "cost", "cost": "total", "setting": "inpatient", "unplanned": True},
]


def build_config(directory, **source):
    stays = [
        {"id": member, "date": offset_to_date(30 + 60 * index), "dx": dx, "setting": "inpatient"}
        for member, diagnoses in zip(IDS, STAYS, strict=True)
        for index, dx in enumerate(diagnoses)
    ]
    visits = generate_visits(IDS, 16, -729, 730).assign(setting="office")
    write_csv(directory, "claims.csv", pd.concat([visits, pd.DataFrame(stays)]).assign(paid=100))
    config = build_forecast_config(directory, SOURCE | {"setting": "setting", "amount": "paid"} | source)
    config["prediction"] |= {"targets": TARGETS, "models": ["prior_cost"]}
    return config | {"embedding": {"enabled": False}}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    config = build_config(tmp_path_factory.mktemp("admissions"))
    result = run_with_config("run", config, "cohort")
    assert result.code == 0, result.err
    return Results(config["output"]["path"]), result.out


def count_eligible(results, *groups):
    eligible = set(read_stored_feature_rows(results).patient_id)
    return sum(member in eligible and stays in groups for member, stays in zip(IDS, STAYS, strict=True))


def test_unplanned_targets_count_only_unplanned_stays(study):
    rows = read_stored_feature_rows(study[0]).set_index("patient_id")
    stays = pd.Series(STAYS, IDS)[rows.index]
    is_unplanned = stays.map(lambda diagnoses: bool({"I50.21", "J18.9"} & set(diagnoses)))
    expected = [stays.map(bool), is_unplanned, stays.map(lambda diagnoses: "J18.9" in diagnoses), 100 * is_unplanned]
    np.testing.assert_array_equal(np.nan_to_num(np.stack(rows.labels)), np.column_stack(expected))


def test_admission_types_count_each_admitted_patient_once(study):
    results, _ = study
    table = results.table("admission_types").to_pandas().set_index(["target", "admission_type"])
    expected = {
        "unplanned": count_eligible(results, ("I50.21",), ("Z51.11", "J18.9")),
        "planned": count_eligible(results, ("Z51.11",)),
        "maternity": count_eligible(results, ("O80",)),
        "newborn": 0,
    }
    assert table.patients["any"].to_dict() == expected
    assert table.patients["unplanned"].to_dict() == expected
    assert table.patients["pneumonia"].sum() == count_eligible(results, ("Z51.11", "J18.9"))
    assert table.is_case["any"].all()
    assert table.is_case["unplanned"].tolist() == [True, False, False, False]
    assert "cost" not in table.index


def test_run_prints_maternity_share(study):
    results, stdout = study
    share = count_eligible(results, ("O80",)) / count_eligible(results, *filter(None, MEMBER_COUNTS))
    assert f"{share:.0%} maternity" in next(line for line in stdout.splitlines() if "patients of any" in line)


def test_export_omits_small_group_from_counts_and_shares(study, tmp_path):
    result = run_cli("export", "admission_types", "--output", study[0].root, "--to", tmp_path / "types.csv")
    assert result.code == 0, result.err
    exported = pd.read_csv(tmp_path / "types.csv").query("target == 'any'")
    assert set(exported.admission_type) == {"unplanned", "maternity"}
    assert (exported.patients % 10 == 0).all()
    assert exported.share.sum() == pytest.approx(1, abs=0.011)


def test_unplanned_requires_icd_diagnoses(tmp_path):
    config = build_config(tmp_path, system="local")
    config["prediction"]["targets"] = TARGETS[1:2]
    assert "unplanned, which needs ICD-9 or ICD-10 codes" in get_error_message(config, "cohort")


def test_run_notes_missing_procedure_codes(study):
    assert "planned surgery counts as unplanned" in study[1]


def test_report_gives_rounded_types_of_stay(tmp_path):
    config = build_config(tmp_path)
    config["prediction"]["targets"] = TARGETS[1:2]
    page = (run_pipeline(config).root / "report.html").read_bytes().decode()
    assert re.search(r"unplanned, \d+0; planned, fewer than 11; maternity, \d+0;", page)
