"""The care setting comes from a source column, from rules, or from a layout."""

import pytest
import yaml

from tests.helpers.support import build_input_config, get_error_message, run_cli, run_ingest_stage, write_input_file

SOURCE = {"date": "day", "claim": "claim"}


def write_claims(directory, column, values):
    rows = "".join(f'p{index},{index},2014-01-01,486,"{value}"\n' for index, value in enumerate(values))
    return write_input_file(directory, "a.csv", f"id,claim,day,dx,{column}\n{rows}")


def get_care_settings(results):
    claims = results.table("claims").to_pylist()
    return [claim["setting"] for claim in sorted(claims, key=lambda claim: int(claim["claim_id"]))]


SETTING_COLUMN_CASES = {
    "spellings": (
        "kind",
        {" IP ": "inpatient", "In-Patient": "inpatient", "ED": "emergency", "Emergency Room": "emergency"}
        | {"OP": "outpatient", "Office Visit": "office", "RX": "pharmacy", "Home  Health": "home health"}
        | {"": None, "N/A": None, "-9": None, "ＥＲ": "emergency"},
    ),
    "places of service": (
        "kind",
        {"21": "inpatient", "23.0": "emergency", "22": "outpatient", "11": "office", "11 - Office": "office"}
        | {"01": "pharmacy", "1": "pharmacy", "3": "03"},
    ),
    "places of service by column name": ("POS", {"11": "office", "81": "laboratory", "99": "99"}),
    "sender-specific codes": ("kind", {str(index): str(index) for index in range(1, 25)}),
}


@pytest.mark.parametrize("case", SETTING_COLUMN_CASES)
def test_setting_column_values_are_normalized(tmp_path, case):
    column, expected = SETTING_COLUMN_CASES[case]
    write_claims(tmp_path, column, expected)
    results = run_ingest_stage(tmp_path, SOURCE | {"setting": column, "missing": "-9"})
    assert get_care_settings(results) == list(expected.values())


def test_first_matching_rule_or_column_takes_precedence(tmp_path):
    rows = ["0450,office", "450,", "0981,", "0510,IP", "4500,"]
    write_input_file(
        tmp_path,
        "a.csv",
        "id,claim,day,dx,rev,kind\n" + "".join(f"a,{index},2014-01-01,486,{row}\n" for index, row in enumerate(rows)),
    )
    rules = [{"name": "ER", "when": {"rev": ["045?", 981]}}, "kind", {"name": "Other"}]
    actual = get_care_settings(run_ingest_stage(tmp_path, SOURCE | {"setting": rules}))
    assert actual == ["emergency", "emergency", "emergency", "inpatient", "other"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("kind", "source.setting: kind has over 150 different values"),
        ("kimd", "source.setting: no column kimd"),
        ("inpatient", "setting: {name: inpatient}"),
        ({"name": "emergency", "when": {"rev": "0450"}}, "source.setting.when: no column rev"),
        ({"nmae": "office"}, "unknown key nmae"),
    ],
)
def test_invalid_setting_error_omits_values(tmp_path, setting, expected):
    write_claims(tmp_path, "kind", [f"secret{index}" for index in range(400)])
    message = get_error_message(build_input_config(tmp_path, SOURCE | {"setting": setting}))
    assert expected in message
    assert "secret" not in message


@pytest.mark.parametrize(
    ("column", "values", "is_proposed"),
    [
        ("setting", ["office", "inpatient", "dental"], True),
        ("PlaceOfService", ["11", "21", "81"], True),
        ("claim_type", ["IP", "OP", "RX"], True),
        ("claim_type", ["professional", "institutional"], False),
        ("admission_type", ["EMERGENCY", "EMERGENCY", "ELECTIVE"], False),
    ],
)
def test_init_proposes_setting_column(tmp_path, column, values, is_proposed):
    source = yaml.safe_load(run_cli("init", write_claims(tmp_path, column, values * 10)).out)["source"]
    assert source.get("setting") == (column if is_proposed else None)


def test_desynpuf_setting_is_inferred_from_columns(tmp_path):
    files = {"PRVDR_NUM,CLM_ADMSN_DT": "26GD,20090101", "PRVDR_NUM": "26GD", "LINE_NCH_PMT_AMT_1": "0.00"}
    for index, (columns, values) in enumerate(files.items()):
        content = f"DESYNPUF_ID,CLM_ID,CLM_FROM_DT,ICD9_DGNS_CD_1,{columns}\na,{index},20090101,486,{values}\n"
        write_input_file(tmp_path, f"{index}.csv", content)
    assert get_care_settings(run_ingest_stage(tmp_path, {"layout": "desynpuf"})) == [
        "inpatient",
        "outpatient",
        "office",
    ]


def test_tuva_setting_uses_bill_type_revenue_center_and_pos(tmp_path):
    expected = {"111,0450,": "inpatient", "0131,450,": "emergency", "131,0456,": "outpatient", ",,11": "office"}
    expected |= {"211,,": "skilled nursing", ",,": None}
    header = "claim_id,claim_line_number,person_id,claim_start_date,paid_amount,diagnosis_code_type,diagnosis_code_1"
    rows = "".join(f"{index},1,a,2019-03-04,50,icd-10-cm,I10,{fields}\n" for index, fields in enumerate(expected))
    write_input_file(tmp_path, "a.csv", f"{header},bill_type_code,revenue_center_code,place_of_service_code\n{rows}")
    assert get_care_settings(run_ingest_stage(tmp_path, {"layout": "tuva"})) == list(expected.values())


def test_nhis_setting_uses_form_code(tmp_path):
    rows = "".join(f"2016,1,2016010{day},I10,,{form_code}\n" for day, form_code in enumerate(["2", "03", "3", "9"], 1))
    write_input_file(
        tmp_path,
        "a.csv",
        f"기준년도,가입자일련번호,요양개시일자,주상병코드,부상병코드,서식코드\n{rows}".encode("cp949"),
    )
    summaries = run_ingest_stage(tmp_path, {"layout": "nhis"}).facts("ingest")["settings"]
    assert [(summary["name"], summary["claims"]) for summary in summaries] == [
        ("inpatient", 1),
        ("outpatient", 2),
        (None, 1),
    ]
