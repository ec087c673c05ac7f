"""`check` reconciles the input, with the same values in its text output, in `--json` and in the run record."""

import json
import re
from decimal import Decimal

import pytest

from tests.helpers.support import build_input_config, run_with_config, write_input_file

HEADER = "id,claim,day,dx1,dx2,dx_count,paid"
# 40 patients have a claim of 10 in each month of 2014.
REGULAR_ROWS = [
    f"p{index},{index}-{month},2014-{month:02}-15,486,,1,10.00" for index in range(40) for month in range(1, 13)
]
IRREGULAR_ROWS = [
    REGULAR_ROWS[0],
    "p1,cancelled,2014-03-01,5856,,1,70.00",
    "p1,copy,2014-03-01,5856,,1,-70.00",
    "p2,early,1999-01-01,486,4019,2,1.00",
    "p2,late,2021-07-01,486,4019,2,2.00",
    "p3,unlisted,2014-03-15,486,4869,2,4.00",
    "p4,undated,never,486,,1,8.00",
    "Total,,,,,,4825.00",
]
EXPECTED_AMOUNTS = {"read": 9650, "merged": 10, "reversed": 0, "rejected": 4833, "filtered": 0, "kept": 4807}


@pytest.fixture
def config(tmp_path):
    write_input_file(tmp_path, "a.csv", "\n".join([HEADER, *REGULAR_ROWS]))
    write_input_file(tmp_path, "b.csv", "\n".join([HEADER, *IRREGULAR_ROWS]))
    write_input_file(tmp_path, "README.md", "About these files")
    (tmp_path / "p.csv").write_text("id,sex\n" + "".join(f"p{index},F\n" for index in range(10, 60)))
    patients = {"path": str(tmp_path / "p.csv"), "patient": "id", "sex": "sex"}
    return build_input_config(
        tmp_path, {"name": "plan", "date": "day", "claim": "claim", "amount": "paid"}, patients=patients
    )


def parse_printed_table(heading, stdout):
    """Return the body rows of the table in `stdout` that starts with `heading`."""
    [table] = [section for section in stdout.split("\n\n") if section.startswith(heading)]
    return [re.split(r"\s{2,}", line.strip()) for line in table.splitlines()[3:]]


def read_run_records(directory):
    return [json.loads(file.read_text()) for file in sorted((directory / "out/runs").glob("*.json"))]


def test_check_json_matches_input_files(config):
    reconciliation = json.loads(run_with_config("check", config, "--json").out)
    plan = reconciliation["sources"]["plan"]
    assert plan["files"]["found"] == 3
    assert plan["files"]["read"] == ["a.csv", "b.csv"]
    assert [file["name"] for file in plan["files"]["skipped"]] == ["README.md"]
    assert [plan[key] for key in ("rows", "unusable_rows", "rows_of_totals", "reversed_rows")] == [488, 1, 1, 2]
    period = [plan["period"][key] for key in ("first", "last", "rows_before", "rows_after")]
    assert period == ["2014-01-15", "2014-12-15", 1, 1]
    assert {category: Decimal(amount) for category, amount in reconciliation["money"].items()} == EXPECTED_AMOUNTS
    columns = [(column["name"], column["values"], column["listed_share"]) for column in plan["columns"]]
    assert columns == [("dx1", 487, 1), ("dx2", 3, pytest.approx(2 / 3))]
    match = reconciliation["patient_match"]
    assert match["share_of_claims"] == 30 / 40
    assert match["share_of_table"] == 30 / 50
    values = reconciliation["values"]
    assert values.pop("values") == sum(values.values()) == 2 * 488


def test_check_text_matches_input_files(config):
    outcome = run_with_config("check", config)
    stdout = outcome.out
    assert outcome.code == 0
    assert parse_printed_table("Files", stdout)[0] == ["plan", "3", "2", "1"]
    [(_, skipped, reason)] = parse_printed_table("Skipped files", stdout)
    assert skipped == "README.md"
    assert reason
    assert parse_printed_table("Rows", stdout)[0] == ["plan", "488", "0", "1", "1", "2", "484"]
    assert parse_printed_table("Months", stdout) == [
        ["plan", "2014-01", "2014-12", "1 row, from 1999-01", "1 row, to 2021-07"]
    ]
    assert parse_printed_table("Money", stdout) == [
        ["plan", *(f"{amount:,.2f}" for amount in EXPECTED_AMOUNTS.values())]
    ]
    dx1, dx2, [excluded_column] = parse_printed_table("Columns of codes", stdout)
    assert dx1 == ["plan", "dx1", "icd9cm", "487", "100.0%"]
    assert dx2 == ["plan", "dx2", "icd9cm", "3", "66.7%"]
    assert "dx_count" in excluded_column
    match = [["the claims", "40", "30", "75.0%"], ["the patient table", "50", "30", "60.0%"]]
    assert parse_printed_table("Patients", stdout) == match
    assert ["plan", "unreadable date", "day", "1", "b.csv, row 8"] in parse_printed_table("Rejected", stdout)


@pytest.mark.parametrize(("max_rejected", "outcome"), [(0.01, "succeeded"), (0, "failed")])
def test_run_record_has_reconciliation_on_success_and_failure(config, tmp_path, max_rejected, outcome):
    config["source"]["max_rejected"] = max_rejected
    reconciliation = json.loads(run_with_config("check", config, "--json").out)
    run_with_config("run", config, "ingest")
    check_record, run_record = read_run_records(tmp_path)
    assert check_record["outcome"] == outcome
    assert run_record["outcome"] == outcome
    assert check_record["reconciliation"] == run_record["reconciliation"]
    assert check_record["reconciliation"].items() <= reconciliation.items()
    assert Decimal(run_record["reconciliation"]["money"]["read"]) == EXPECTED_AMOUNTS["read"]


def test_months_and_amounts_are_reported_per_source(tmp_path):
    sources = []
    for name, year, amount in (("old", 2012, 5), ("new", 2014, 7)):
        file = write_input_file(tmp_path, f"{name}.csv", f"id,claim,day,dx,paid\na,1,{year}-02-01,486,{amount}\n")
        columns = {"patient": "id", "date": "day", "diagnoses": "dx", "claim": "claim", "amount": "paid"}
        sources.append({"name": name, "path": str(file), **columns})
    stdout = run_with_config("check", build_input_config(tmp_path, sources, shared_patient_ids=True)).out
    months = [row[:3] for row in parse_printed_table("Months", stdout)]
    assert months == [["old", "2012-02", "2012-02"], ["new", "2014-02", "2014-02"]]
    amounts = [(row[0], row[1], row[-1]) for row in parse_printed_table("Money", stdout)]
    assert amounts == [("old", "5.00", "5.00"), ("new", "7.00", "7.00"), ("all", "12.00", "12.00")]
