"""The ingest stage: layouts, several files and sources, claims, patients and reconciliation."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from dateutil.relativedelta import relativedelta
from hypothesis import example, given
from hypothesis import strategies as st

from claims_spark import Study
from claims_spark.common.arrays import NO_DAY, to_epoch_day
from claims_spark.ingest.completeness.date_range import find_date_range
from claims_spark.records import demographics, limits
from claims_spark.records.history import NO_SEX, PatientAttributes, PatientRecords
from tests.helpers.support import (
    build_input_config,
    get_error_message,
    read_event_tuples,
    run_cli,
    run_ingest_stage,
    run_with_config,
    write_input_file,
)

DAY = "2019-03-04"
NHIS_KOREAN_CSV = (
    "기준년도,가입자 일련번호,진료내역일련번호,요양개시일자,주상병코드,부상병코드\n2019,1,1,20190304,C169,F_\n"
)
LAYOUTS = {
    "desynpuf": (
        {
            "inpatient.csv": "DESYNPUF_ID,CLM_ID,SEGMENT,CLM_FROM_DT,CLM_ADMSN_DT,CLM_PMT_AMT,ICD9_DGNS_CD_1,ICD9_PRCDR_CD_1,ICD9_PRCDR_CD_2\nA,1,2,,20190304,5,5856,3995,4019\n",
            "carrier.csv": "DESYNPUF_ID,CLM_ID,CLM_FROM_DT,ICD9_DGNS_CD_1,LINE_NCH_PMT_AMT_1,LINE_ICD9_DGNS_CD_1\nB,2,20190304,486,7,0389\n",
        },
        [("A", "icd9cm", "5856"), ("A", "icd9proc", "3995"), ("B", "icd9cm", "0389"), ("B", "icd9cm", "486")],
    ),
    "cms_rif": (
        {
            "carrier.csv": "BENE_ID|CLM_ID|CLM_FROM_DT|CLM_PMT_AMT|CARR_CLM_PMT_DNL_CD|PRNCPAL_DGNS_CD|"
            "PRNCPAL_DGNS_VRSN_CD|ICD_DGNS_CD1|ICD_DGNS_VRSN_CD1\n"
            "-1|1|04-Mar-2019|5|1|E8809|9|E8809|0\n-1|2|04-Mar-2019|0|0|I10|0||\n"
        },
        [("-1", "icd10cm", "E8809"), ("-1", "icd9cm", "E8809")],
    ),
    "nhis": (
        {
            "2019.CSV": NHIS_KOREAN_CSV.encode("cp949"),
            "2018.csv": "STND_Y,IDV_ID,RECU_FR_DT,MAIN_SICK,SUB_SICK\n2018,1,2019-03-04,I10,\n",
        },
        [("2018:1", "icd10", "I10"), ("2019:1", "icd10", "C169")],
    ),
    "omop": (
        {"c.csv": f"person_id,condition_concept_id,condition_start_date\n1,4112343,{DAY}\n1,0,{DAY}\n"},
        [("1", "omop", "4112343")],
    ),
    "meds": (
        {
            "m.csv": f"subject_id,time,code\n1,,GENDER//F\n1,{DAY},DIAGNOSIS//ICD//9//E8809\n1,{DAY},ICD10CM/E11.9\n"
            f"1,{DAY},PROCEDURE//ICD//9//3995\n1,{DAY},LAB//50912//mg/dL\n"
        },
        [("1", "icd10cm", "E119"), ("1", "icd9cm", "E8809"), ("1", "icd9proc", "3995")],
    ),
    "tuva": (
        {
            "t.csv": "claim_id,claim_line_number,person_id,claim_start_date,paid_date,paid_amount,diagnosis_code_type,diagnosis_code_1\n"
            f"1,1,p,{DAY},2019-04-01,5,icd-10-cm,N18.6\n"
        },
        [("p", "icd10cm", "N186")],
    ),
    "mimic3": (
        {
            "DIAGNOSES_ICD.csv": "SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE\n1,5,1,E8809\n",
            "ADMISSIONS.csv": f"SUBJECT_ID,HADM_ID,ADMITTIME\n1,5,{DAY} 21:09:00\n",
        },
        [("1", "icd9cm", "E8809")],
    ),
    "mimic4": (
        {
            "diagnoses_icd.csv": "subject_id,hadm_id,seq_num,icd_code,icd_version\n1,5,1,E8809,9\n1,5,2,I10,10\n",
            "admissions.csv": f"subject_id,hadm_id,admittime\n1,5,{DAY} 21:09:00\n",
        },
        [("1", "icd10cm", "I10"), ("1", "icd9cm", "E8809")],
    ),
}
LAYOUTS_WITH_SQL = ("meds", "mimic3", "mimic4")


@pytest.mark.parametrize(
    "layout", [pytest.param(name, marks=[pytest.mark.spark] if name in LAYOUTS_WITH_SQL else []) for name in LAYOUTS]
)
def test_init_detects_layout_and_proposes_working_config(request, tmp_path, layout):
    files, expected = LAYOUTS[layout]
    for name, content in files.items():
        write_input_file(tmp_path, name, content)
    source = yaml.safe_load(run_cli("init", tmp_path / "in").out)["source"]
    assert source["layout"] == layout
    engine = "spark" if layout in LAYOUTS_WITH_SQL else "embedded"
    if engine == "spark":
        request.getfixturevalue("spark")
    assert read_event_tuples(run_ingest_stage(tmp_path, source, engine)) == [
        (patient, DAY, *code) for patient, *code in expected
    ]


def test_init_proposes_columns(tmp_path):
    file = write_input_file(
        tmp_path,
        "a.csv",
        "Extract\nClaim No;Member ID;Birth Date;Service Date;Diag 1;Diag 2;POA 1;Paid Amt\n"
        "1;m;1950-01-01;2020-01-01;I10;E11.9;Y;5\n",
    )
    source = yaml.safe_load(run_cli("init", file).out)["source"]
    assert [source[key] for key in ("patient", "date", "diagnoses", "amount")] == [
        "Member ID",
        "Service Date",
        ["Diag 1", "Diag 2"],
        "Paid Amt",
    ]


def test_ingest_reconciles_all_values_and_amounts(spark, tmp_path):
    header = "id,claim,line,day,dx1,dx2,paid,status,reverses\n"
    rows = [
        "a,1,1,2014-01-01,486,4019,10.10,paid,",
        "a,1,1,2014-01-01,486,4019,10.10,paid,",
        "a,1,2,2014-01-01,,4019,5,paid,",
    ]
    rows += [
        "a,2,1,2014-01-02,5856,,7,denied,",
        "b,3,1,2014-01-03,25000,,9,paid,",
        "b,4,1,2014-01-09,25000,,-9,reversal,3",
    ]
    write_input_file(tmp_path, "a.csv", header + "\n".join(rows))
    write_input_file(
        tmp_path,
        "b.csv",
        "STATUS;dx2;dx1;paid;day;line;claim;reverses;ID\npaid;junk;428;1;2014-01-04;1;5;;c\npaid;;486;2;never;1;6;;c\n",
    )
    source = {
        "date": "day",
        "claim": "claim",
        "line": "line",
        "amount": "paid",
        "filter": "status <> 'denied'",
        "max_rejected": 0.5,
    }
    source["reversal"] = {"when": "status = 'reversal'", "reverses": "reverses"}
    results = run_ingest_stage(tmp_path, source, "spark")
    summary = results.facts("ingest")
    assert [(event[0], event[3]) for event in read_event_tuples(results)] == [("a", "4019"), ("a", "486"), ("c", "428")]
    assert summary["values"] == {"values": 16, "used": 3, "repeated": 3, "empty": 5, "filtered": 3, "rejected": 2}
    assert summary["systems"]["icd9cm"]["shortened"] == 1
    claims = sorted(
        (row["claim_id"], row["line"], row["code"] or "", row["amount"]) for row in results.table("claims").to_pylist()
    )
    assert claims == [
        ("1", "1", "486", Decimal("10.1")),
        ("1", "2", "4019", 5),
        ("5", "1", "428", 1),
    ]
    amounts = {category: Decimal(amount) for category, amount in summary["money"].items()}
    excluded_amounts = {"merged": Decimal("10.1"), "reversed": 0, "rejected": 2, "filtered": 7}
    assert amounts == {"read": Decimal("35.2"), "kept": Decimal("16.1"), **excluded_amounts}
    rejected = sorted(
        (row["file"][-5:], row["row"], row["column"], row["value"]) for row in results.table("rejected").to_pylist()
    )
    assert rejected == [("b.csv", 2, "dx2", "junk"), ("b.csv", 3, "day", "never")]


@pytest.mark.parametrize(("shared", "patients"), [(True, ["1", "1"]), (False, ["x:1", "y:1"])])
def test_shared_patient_ids_controls_id_prefix(tmp_path, shared, patients):
    pq.write_table(pa.table({"who": [1], "codes": [["I10"]]}), tmp_path / "y.parquet")
    first = {
        "name": "x",
        "path": str(write_input_file(tmp_path, "x.csv", "id,dx\n1,486\n")),
        "patient": "id",
        "diagnoses": "dx",
    }
    second = {"name": "y", "path": str(tmp_path / "y.parquet"), "patient": "who", "diagnoses": "codes"}
    assert [
        event[0] for event in read_event_tuples(run_ingest_stage(tmp_path, [first, second], shared_patient_ids=shared))
    ] == patients


def test_dataframe_timestamps_ignore_session_time_zone(spark, tmp_path):
    frame = spark.createDataFrame(pa.table({"id": [7], "at": [datetime(2014, 1, 1, 23, tzinfo=UTC)], "dx": [38.9]}))
    config = {"source": {"patient": "id", "date": "at", "diagnoses": "dx"}, "output": {"path": str(tmp_path / "out")}}
    study = Study(spark, config, frame)
    study.run("ingest")
    assert read_event_tuples(study.results) == [("7", "2014-01-01", "icd9cm", "0389")]


@pytest.mark.parametrize(
    ("content", "source", "code", "message"),
    [
        ("id,dx\n", {}, 3, "is empty: source1 has no rows"),
        ("id,dx\n" + "a,486\n" * 90 + "a,no\n" * 10, {}, 3, '10.0% .* "not a code of its system" in dx, 10 times'),
        ("id,dx\na,486\n", {"filter": "staus = 1"}, 2, "filter: .*staus"),
        ("id,dx\na,486\n", {"path": "no_such.table"}, 3, "no file, folder or table named"),
    ],
    ids=range(4),
)
def test_ingest_rejects_unusable_input(spark, tmp_path, content, source, code, message):
    write_input_file(tmp_path, "a.csv", content)
    outcome = run_with_config(
        "run", build_input_config(tmp_path, source), "ingest", engine="spark" if source else "embedded"
    )
    assert outcome.code == code
    assert re.search(message, outcome.err)


def test_ingest_rejects_patient_over_code_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CODES_PER_PATIENT", 3)
    write_input_file(tmp_path, "a.csv", "id,dx\n" + "a,486\n" * 4)
    assert "one patient has over 3 codes" in get_error_message(build_input_config(tmp_path), "ingest")


def test_outlier_future_date_does_not_extend_date_range():
    rows_by_day = {to_epoch_day(date(2020, 1, day)): 1000 for day in range(1, 20)} | {to_epoch_day(date(2099, 1, 1)): 1}
    assert find_date_range("source", rows_by_day).last == date(2020, 1, 19)


def test_patient_id_in_malformed_row_is_never_printed(spark, tmp_path, capfd):
    marker = "MARKER4711"
    rows = [f"{marker},2014-01-01", f"2014-01-01,{marker},486", f"a,2014-01-01,{marker}", f'{marker},"2014-01-01,486']
    file = write_input_file(
        tmp_path,
        "a.csv",
        "patient_id,date,dx\n" + "".join(f"p,2014-01-{day:02},486\n" for day in range(1, 20)) + "\n".join(rows),
    )
    code, config, _ = run_cli("init", file)
    (tmp_path / "c.yaml").write_text(config)
    options = ["-c", tmp_path / "c.yaml", "--output", tmp_path / "out"]
    outcomes = [run_cli("check", *options), run_cli("run", *options, "--json")]
    outcomes.append(run_cli("check", *options, "--set", "source.filter=patient_id > 0"))
    outcomes.append(run_cli("init", write_input_file(tmp_path, "headless.csv", f"{marker},2014-01-01,486\n" * 3)))
    assert [code] + [outcome[0] for outcome in outcomes] == [0, 3, 3, 3, 3]
    assert "more or fewer fields" in outcomes[0][1]
    assert "try_cast" in outcomes[2][2]
    logs = "".join(log.read_text() for log in (tmp_path / "out").rglob("*.json"))
    assert marker not in config + str(outcomes) + str(capfd.readouterr()) + logs


def test_events_digest_depends_only_on_content(tmp_path):
    rows = ["a,2014-01-01,486", "b,2014-01-02,486", "b,2014-01-02,4280"]
    cases = [rows, [*rows[::-1], rows[0]], ["a,2014-01-02,486", "b,2014-01-01,486", rows[2]]]
    digests = []
    for case in cases:
        write_input_file(tmp_path, "a.csv", "\n".join(["id,day,dx", *case]))
        results = run_ingest_stage(tmp_path, {"date": "day"})
        assert results.facts("ingest")["patients"] == 2
        assert results.facts("ingest")["events"] == 3
        digests.append(results.manifest.stages["ingest"].get_fingerprint("events"))
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.slow
def test_claims_and_patients_digests_cover_every_column(tmp_path):
    """Delta tables are rewritten only when these digests change."""
    header = ["id", "dx", "day", "claim", "line", "paid", "age", "sex", "born", "died", "from", "to"]
    row = ["a", "486", DAY, "c", "1", "5", "40", "F", DAY, DAY, DAY, "2019-03-06"]
    changed_row = ["b", "4019", "2019-03-05", "d", "2", "6", "41", "M", *["2019-03-05"] * 4]
    source = {"date": "day", "claim": "claim", "line": "line", "amount": "paid", "system": "icd9cm"}
    patients = {"patient": "id", "age": "age", "sex": "sex", "birth_date": "born", "death_date": "died"}
    patients |= {"path": str(tmp_path / "in"), "coverage_start": "from", "coverage_end": "to"}

    def compute_digests(values):
        write_input_file(tmp_path, "a.csv", f"{','.join(header)}\n{','.join(values)}\n")
        return run_ingest_stage(tmp_path, source, patients=patients).manifest.stages["ingest"].digests

    before = compute_digests(row)
    after = {
        name: compute_digests([*row[:index], changed_row[index], *row[index + 1 :]])
        for index, name in enumerate(header)
    }
    assert [name for name in header if after[name]["claims"] != before["claims"]] == header[:6]
    # An age that is read from a claim is valid on that claim's date.
    assert [name for name in header if after[name]["patients"] != before["patients"]] == ["id", "day", *header[6:]]


@given(st.dates(date(1890, 1, 1), date(2030, 1, 1)), st.dates(date(2000, 1, 1), date(2030, 1, 1)))
@example(date(2000, 2, 29), date(2001, 2, 28))
@example(date(1850, 6, 1), date(2150, 6, 1))
@example(date(2000, 3, 1), date(2004, 2, 29))
def test_age_is_completed_years_since_birth(birth_date, reference_date):
    missing_days = np.full(2, NO_DAY)
    births = np.array([to_epoch_day(birth_date), NO_DAY])
    records = PatientRecords(
        np.arange(2), missing_days, missing_days, births, np.array([7, 8]), np.full(2, NO_SEX), missing_days
    )
    attributes = PatientAttributes(np.ones(2, bool), records, coverage=None, custom_attributes=None)
    expected = min(relativedelta(reference_date, birth_date).years, 110) if birth_date <= reference_date else 7
    assert demographics.resolve_demographics(attributes, reference_date).age.tolist() == [expected, 8]
