"""`init` proposes a config that works unedited, or fails with the cause. It never prints a data value."""

import json
import re

import pyarrow as pa
import pytest
import yaml

from claims_spark import Results
from tests.helpers.input_forms import build_parquet, build_workbook
from tests.helpers.support import read_event_tuples, run_cli, write_input_file

CODES = ["4019", "25000", "V5861", "0389", "486", "5856"]


def build_csv(header, row, count=60):
    """Return a CSV of `count` copies of `row`, where `{n}` is 1000 plus the row index and `{code}` is a diagnosis."""
    rows = (row.format(n=1000 + index, code=CODES[index % len(CODES)]) for index in range(count))
    return "\n".join([header, *rows]) + "\n"


def propose_config(directory):
    outcome = run_cli("init", directory / "in")
    assert outcome.code == 0, outcome.err
    (directory / "study.yaml").write_text(outcome.out)
    return yaml.safe_load(outcome.out)


def check_and_ingest(directory):
    """Run `check` and `ingest` with the unedited proposed config, and return the `Results`."""
    for arguments in (["check"], ["run", "ingest"]):
        outcome = run_cli(
            *arguments, "-c", directory / "study.yaml", "--output", directory / "out", "--set", "engine=embedded"
        )
        assert outcome.code == 0, outcome.err
    return Results(directory / "out")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "W123456789,2014-05-30,E119\nW223456789,2014-06-01,I10\n", "no header"),
        ("a.csv", "W123456789,E119\n", "no header"),
        ("a.txt", "W123456789|SMITH|F|E119|OFFICE|Y\nW223456789|JONES|M|I10|HOME|N\n", "no header"),
        (
            "a.csv",
            "patient123456789,Ann,Lee,F,York,home,north,gold,yes,E119\npatient2,Al,Ng,M,Rye,ward,east,tin,no,I10\n",
            "no header",
        ),
        ("a.xlsx", build_workbook(a=[["W123456789", "E119"], ["W223456789", "I10"]]), "no header"),
        ("a.ndjson", json.dumps({"subject": "Patient/W123456789", "code": "E119"}) + "\n", "JSON"),
        ("a.txt", json.dumps({"subject": "Patient/W123456789", "code": "E119"}) + "\n", "JSON"),
        ("a.txt", "ISA*00*W123456789~HI*ABK:E119~", "X12"),
    ],
    ids=range(8),
)
def test_init_rejects_non_tabular_input_without_printing_values(tmp_path, name, content, cause):
    write_input_file(tmp_path, name, content)
    outcome = run_cli("init", tmp_path / "in")
    assert outcome.code == 3
    assert cause in outcome.err.replace(str(tmp_path), "")
    assert not re.search("123456789|E119", outcome.out + outcome.err)


def test_init_detects_version_and_amount_columns(tmp_path):
    rows = build_csv("member,claim,date,setting,paid,icd,dx1,dx2", "12-{n},{n},2008-02-20,office,40.5,9,{code},")
    write_input_file(tmp_path, "claims.csv", rows + "21-1,1,2016-02-01,office,10.0,10,E11,I10\n")
    source = propose_config(tmp_path)["source"]
    assert source["diagnoses"] == ["dx1", "dx2"]
    assert source["version"] == "icd"
    assert sum(check_and_ingest(tmp_path).table("claims")["amount"].to_pylist()) == 60 * 40.5 + 10


@pytest.mark.parametrize(
    ("header", "row", "diagnoses"),
    [
        ("DUPERSID,CONDIDX,CONDN,ICD9CODX", "{n},{n}0011,1,{code}", ["ICD9CODX"]),
        (
            "diagnosisid,patientunitstayid,diagnosisoffset,diagnosisstring,icd9code,diagnosispriority",
            "4{n},{n},{n},renal|disorder of kidney|ESRD,{code},Primary",
            ["icd9code"],
        ),
        ("patient,dx1,dx_version,dx_count,dx1_poa", "{n},{code},9,1,Y", ["dx1"]),
        ("KEY,VisitLink,DX1,DXCCS1,NDX,E_CODE_1", "9{n},{n},{code},158,1,E8809", ["DX1", "E_CODE_1"]),
        ("KEY_NIS,HOSP_NIS,I10_DX1,I10_DX2,I10_NDX", "{n},1,{code},,1", ["I10_DX1", "I10_DX2"]),
        ("provider_id,path,mem_id,dx", "9,x,{n},{code}", ["dx"]),
        ("patient_account_number,patient_id,dx", "8{n},{n},{code}", ["dx"]),
    ],
    ids=["meps", "eicu", "facts about codes", "hcup", "nis", "provider first", "account first"],
)
def test_init_detects_diagnosis_columns_by_value(tmp_path, header, row, diagnoses):
    write_input_file(tmp_path, "claims.csv", build_csv(header, row))
    assert propose_config(tmp_path)["source"]["diagnoses"] == diagnoses
    events = read_event_tuples(check_and_ingest(tmp_path))
    assert {code for *_, code in events} - {"E8809"} == set(CODES)
    assert {patient for patient, *_ in events} == {str(1000 + index) for index in range(60)}


def test_init_proposes_meds_layout_for_dataset_root(tmp_path):
    times = pa.array([0], pa.timestamp("us"))
    write_input_file(
        tmp_path, "data/train/0.parquet", build_parquet(subject_id=[1], time=times, code=["DIAGNOSIS//ICD//10//E119"])
    )
    write_input_file(
        tmp_path, "metadata/codes.parquet", build_parquet(code=["DIAGNOSIS//ICD//10//E119"], description=["Diabetes"])
    )
    write_input_file(tmp_path, "metadata/dataset.json", "{}")
    assert propose_config(tmp_path)["source"] == {"path": f"{tmp_path}/in/data", "layout": "meds"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp949"])
def test_init_detects_nhis_header_in_each_encoding(tmp_path, encoding):
    content = "기준년도,가입자 일련번호,요양개시일자,주상병코드,부상병코드\n2016,1,20160304,I10,E119\n"
    write_input_file(tmp_path, "claims.CSV", content.encode(encoding))
    assert propose_config(tmp_path)["source"]["layout"] == "nhis"
    assert [event[1:] for event in read_event_tuples(check_and_ingest(tmp_path))] == [
        ("2016-03-04", "icd10", "E119"),
        ("2016-03-04", "icd10", "I10"),
    ]


def test_init_assigns_or_lists_each_table_in_directory(tmp_path):
    write_input_file(tmp_path, "inpatient.csv", build_csv("member,admit_date,dx1", "{n},2014-01-01,{code}"))
    write_input_file(tmp_path, "office.csv", build_csv("member,service_date,diagnosis", "{n},2014-02-02,{code}"))
    write_input_file(tmp_path, "members.csv", build_csv("member,birth_date,sex", "{n},1950-01-01,F"))
    write_input_file(tmp_path, "providers.csv", build_csv("npi,speciality", "9{n},renal"))
    write_input_file(tmp_path, "problems.csv", build_csv("member,dx", "{n},{code}"))
    propose_config(tmp_path)
    assert re.search(r"(?s)neither.*providers.csv.*without dates.*problems.csv", (tmp_path / "study.yaml").read_text())
    results = check_and_ingest(tmp_path)
    assert results.count_rows("events") == 120
    assert results.table("patients")["sex"].null_count == 0


def test_init_supports_struct_column_and_binary_ids(tmp_path):
    ids = [b"\xff\x00\x01", b"\xff\x00\x02"]
    write_input_file(
        tmp_path, "a.parquet", build_parquet(patient_id=ids, address=[{"zip": 1}, None], dx=["E11.9", "I10"])
    )
    propose_config(tmp_path)
    assert read_event_tuples(check_and_ingest(tmp_path)) == [
        ("ff0001", "", "icd10cm", "E119"),
        ("ff0002", "", "icd10cm", "I10"),
    ]


@pytest.mark.parametrize(
    ("days", "expected_date"),
    [(("2014-03", "2014-11"), "2014-03-01"), (("30-MAY-14", "01-JUN-14"), "2014-05-30")],
    ids=["months", "oracle"],
)
def test_init_config_parses_unambiguous_dates(tmp_path, days, expected_date):
    write_input_file(tmp_path, "a.csv", f"member,service_date,dx\na,{days[0]},E119\nb,{days[1]},I10\n")
    propose_config(tmp_path)
    assert read_event_tuples(check_and_ingest(tmp_path))[0][1] == expected_date


def test_init_leaves_ambiguous_date_format_unset(tmp_path):
    write_input_file(tmp_path, "a.csv", "member,service_date,dx\na,05/03/2014,E119\nb,06/03/2014,I10\n")
    assert "date_format" not in propose_config(tmp_path)["source"]
    assert 'set date_format: "%d/%m/%Y" or' in (tmp_path / "study.yaml").read_text()


def test_init_config_sums_all_claim_lines(tmp_path):
    rows = "a,1,1,2014-01-01,E119,1,2,10\na,1,2,2014-01-01,E119,1,2,10\nb,2,1,2014-01-01,I10,1,2,5\n"
    write_input_file(
        tmp_path, "a.csv", "member_id,claim_id,claim_line,service_date,dx,paid_flag,member_paid,paid_amount\n" + rows
    )
    propose_config(tmp_path)
    assert sum(check_and_ingest(tmp_path).table("claims")["amount"].to_pylist()) == 25
