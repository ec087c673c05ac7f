"""`init` assigns a role to each table and column, and lists those that it excludes."""

import re

import pandas as pd
import pytest
import yaml

from tests.helpers.input_forms import build_workbook
from tests.helpers.support import read_event_tuples, run_pipeline, write_input_file
from tests.integration.ingest.test_init import build_csv, propose_config

pytestmark = pytest.mark.slow

MEDICAL_CSV = build_csv("member_id,claim_id,service_date,dx1,paid_amount", "{n},c{n},2023-03-15,{code},100")


def ingest_proposal(directory):
    config = yaml.safe_load((directory / "study.yaml").read_text())
    return run_pipeline(config | {"output": {"path": str(directory / "out")}}, "ingest")


def sum_amounts(directory):
    return float(sum(filter(None, ingest_proposal(directory).table("claims")["amount"].to_pylist())))


def read_comments(directory):
    return " ".join(re.findall(r"(?m)^\s*# (.*)", (directory / "study.yaml").read_text()))


@pytest.mark.parametrize("column", ["paid_date", "ClaimPaidDt", "adjudication_date", "date_received", "process_date"])
def test_init_proposes_paid_date_as_received(tmp_path, column):
    write_input_file(tmp_path, "a.csv", build_csv(f"member,{column},date,dx", "{n},2023-04-20,2023-03-15,{code}"))
    source = propose_config(tmp_path)["source"]
    assert source["date"] == "date"
    assert source["received"] == column


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("coverage_start,coverage_end", ["2023-01,2023-03"]),
        ("pcp_start,term_reason,eff_date,term_date", ["2020-05-05,moved,2023-01-01,2023-03-31"]),
        ("member_month", ["202301", "202302", "202303"]),
        ("year_month,premium_amount", ["2023-01,400", "2023-02,400", "2023-03,400"]),
        ("eligibility_month", ["2023-01-01", "2023-02-01", "2023-03-01"]),
    ],
)
def test_init_proposes_coverage_columns(tmp_path, header, rows):
    write_input_file(tmp_path, "medical.csv", MEDICAL_CSV)
    write_input_file(
        tmp_path, "members.csv", build_csv(f"member_id,{header}", "\n".join(f"{{n}},{row}" for row in rows))
    )
    propose_config(tmp_path)
    spans = ingest_proposal(tmp_path).table("patients")["coverage"][0].as_py()
    covered_days = {day for span in spans for day in pd.date_range(span["start"], span["end"])}
    assert covered_days == set(pd.date_range("2023-01-01", "2023-03-31"))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (
            "claim_id,person_id,claim_from_date,claim_thru_date,hcpcs,paid_amount",
            "d{n},{n},2023-03-01,2023-03-31,E0601,38.9",
        ),
        ("member_id,start_date,end_date,paid", "{n},2023-03-01,2023-03-31,38.9"),
        ("member_id,sex,fill_date,ndc,plan_paid", "{n},F,2023-03-01,00002143380,38.9"),
        ("BENE_ID,DOB_DT,SRVC_DT,PTNT_PAY_AMT,CVRD_D_PLAN_PD_AMT", "{n},1940-05-05,2023-03-01,5,38.9"),
    ],
    ids=["equipment", "rental", "pharmacy", "part d"],
)
def test_init_proposes_services_without_diagnoses_as_cost(tmp_path, header, row):
    write_input_file(tmp_path, "medical.csv", MEDICAL_CSV)
    write_input_file(tmp_path, "equipment.csv", build_csv(header, row, count=30))
    assert "patients" not in propose_config(tmp_path)
    assert sum_amounts(tmp_path) == pytest.approx(6000 + 30 * 38.9)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("auth_id,member_id,start_date,end_date", "a{n},{n},2023-03-01,2023-03-31"),
        ("member_id,care_manager,start_date,end_date", "{n},Lee,2023-03-01,2023-03-31"),
        ("member_id,year_month,risk_score", "{n},2023-03,1.5"),
    ],
)
def test_init_does_not_propose_other_spans_as_coverage(tmp_path, header, row):
    write_input_file(tmp_path, "medical.csv", MEDICAL_CSV)
    write_input_file(tmp_path, "other.csv", build_csv(header, row))
    assert "patients" not in propose_config(tmp_path)
    assert "other.csv" in read_comments(tmp_path)


def test_init_excludes_line_file_that_duplicates_claim_totals(tmp_path):
    write_input_file(tmp_path, "medical.csv", MEDICAL_CSV)
    write_input_file(
        tmp_path,
        "lines.csv",
        build_csv("member_id,claim_id,service_date,cpt,line_paid", "{n},c{n},2023-03-15,99213,100"),
    )
    propose_config(tmp_path)
    assert sum_amounts(tmp_path) == 6000
    assert "lines.csv" in read_comments(tmp_path)


@pytest.mark.parametrize(
    ("columns", "values"),
    [
        ("claim_paid_amount,line_paid_amount", ["1200,700", "1200,450", "1200,50", "250.50,250.50"]),
        ("paid,net_paid", ["1200,700", "1200,450", "1200,50", "250.50,250.50"]),
        ("paid_amount,billed_amount", ["1200,900", "1200,800", "1200,70", "250.50,300"]),
        ("total_paid", ["1200", "1200", "1200", "250.50"]),
        ("total_paid", ["700", "450", "50", "250.50"]),
        ("billed_amount,allowed_amount", ["900,700", "800,450", "70,50", "300,250.50"]),
    ],
)
@pytest.mark.parametrize("line_column", ["line_number", "note"])
def test_init_counts_claim_total_once(tmp_path, columns, values, line_column):
    keys = ["A,K1,1,2023-03-01", "A,K1,2,2023-03-01", "A,K1,3,2023-03-02", "B,K2,1,2023-03-09"]
    rows = "".join(f"{key},R0789,{amounts}\n" for key, amounts in zip(keys, values, strict=True))
    write_input_file(tmp_path, "a.csv", f"member_id,claim_id,{line_column},service_date,dx1,{columns}\n{rows}")
    propose_config(tmp_path)
    assert sum_amounts(tmp_path) == 1450.50


def test_init_detects_unnamed_claim_total_from_repeats(tmp_path):
    lines = "\n".join(f"{{n}},c{{n}},{line},2023-03-01,{{code}},{{n}}" for line in (1, 2))
    write_input_file(tmp_path, "a.csv", build_csv("member,claim,line,date,dx,paid", lines))
    propose_config(tmp_path)
    assert sum_amounts(tmp_path) == sum(range(1000, 1060))


def test_init_proposes_amount_without_claim_id(tmp_path):
    write_input_file(tmp_path, "a.csv", build_csv("member,date,dx,paid_amount", "{n},2023-03-15,{code},10"))
    propose_config(tmp_path)
    assert sum_amounts(tmp_path) == 600


@pytest.mark.parametrize(
    ("column", "paid", "other_rows"),
    [
        ("claim_status", "PAID", ["b,2,I10,70,DENIED"]),
        ("status", "Approved", ["b,2,I10,70,Denied - secret reason", "b,3,I10,70,rejected"]),
        ("ClaimStatusCd", "P", ["b,2,I10,70,D"]),
        ("denied_flag", "N", ["b,2,I10,70,Y"]),
        ("status", "PAID", ["b,2,I10,70,VOID"]),
        ("status", "PAID", ["b,2,I10,70,PAID", "b,2,I10,70,REVERSED"]),
        ("status", "PAID", ["b,2,I10,70,PAID", "b,3,I10,-70,REVERSED"]),
    ],
)
def test_init_proposes_rule_for_status_column(tmp_path, column, paid, other_rows):
    rows = "".join(f"2023-03-15,{row}\n" for row in [f"a,1,E119,5,{paid}", *other_rows])
    write_input_file(tmp_path, "a.csv", f"date,member,claim,dx,paid_amount,{column}\n{rows}")
    propose_config(tmp_path)
    assert read_event_tuples(ingest_proposal(tmp_path)) == [("a", "2023-03-15", "icd10cm", "E119")]
    assert "secret" not in (tmp_path / "study.yaml").read_text()


def test_init_proposes_status_column_with_layout(tmp_path):
    header = "claim_id,claim_line_number,person_id,claim_start_date,paid_amount,diagnosis_code_type,diagnosis_code_1"
    rows = "1,1,a,2019-03-04,50,icd-10-cm,I10,PAID\n2,1,a,2019-03-05,70,icd-10-cm,I10,DENIED\n"
    write_input_file(tmp_path, "a.csv", f"{header},claim_status\n{rows}")
    assert propose_config(tmp_path)["source"]["layout"] == "tuva"
    assert sum_amounts(tmp_path) == 50


def test_init_proposes_type_of_bill(tmp_path):
    rows = ["a,1,111,0120,9000", "a,2,117,0120,9500", "b,3,131,0450,700"]
    content = "".join(f"{row},2023-03-15,I10\n" for row in rows)
    write_input_file(tmp_path, "a.csv", f"member,claim,type_of_bill,rev_code,paid,date,dx\n{content}")
    propose_config(tmp_path)
    claims = ingest_proposal(tmp_path).table("claims").sort_by("claim_id").to_pylist()
    assert [(row["amount"], row["setting"]) for row in claims] == [(9500, "inpatient"), (700, "emergency")]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("BENE_ID,BENE_BIRTH_DT,BENE_SEX_IDENT_CD,BENE_ZIP_CD", "{n},1940-05-05,1,25000"),
        ("member,dob,gender,area,condition_program", "{n},1940-05-05,M,25000,DIABETES"),
        ("member,dob,gender,primary_dx,coverage_start,coverage_end", "{n},1940-05-05,M,{code},2023-01-01,2023-12-31"),
    ],
)
def test_init_proposes_beneficiary_file_as_patient_table(tmp_path, header, row):
    write_input_file(tmp_path, "medical.csv", MEDICAL_CSV)
    write_input_file(tmp_path, "beneficiary.csv", build_csv(header, row))
    config = propose_config(tmp_path)
    assert config["source"]["path"].endswith("medical.csv")
    assert set(ingest_proposal(tmp_path).table("patients")["sex"].to_pylist()) == {"M"}


def test_init_lists_unused_columns_and_files(tmp_path):
    write_input_file(
        tmp_path, "medical.csv", build_csv("member,date,dx,copay,specialty", "{n},2023-03-15,{code},5,renal")
    )
    write_input_file(tmp_path, "members.csv", build_csv("member,sex,race", "{n},F,white"))
    write_input_file(tmp_path, "README.md", "About the extract")
    propose_config(tmp_path)
    comments = read_comments(tmp_path)
    assert 'Columns left out: ["copay", "specialty"]' in comments
    assert 'Columns left out: ["race"]' in comments
    assert "README.md" in comments


def test_init_lists_unused_sheets(tmp_path):
    claims = [["member", "date", "dx"], ["a", "2023-03-15", "I10"]]
    write_input_file(tmp_path, "a.xlsx", build_workbook(claims=claims, doctors=[["npi", "specialty"], ["x", "renal"]]))
    propose_config(tmp_path)
    assert re.search("Sheets left out.*doctors", read_comments(tmp_path))
