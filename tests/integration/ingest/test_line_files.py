"""`cms_rif` joins CCW's revenue center and line files to the base claims."""

import pytest
import yaml

from tests.helpers.support import (
    build_input_config,
    get_error_message,
    read_event_tuples,
    run_cli,
    run_ingest_stage,
    write_input_file,
)

BASE_COLUMNS = "BENE_ID,CLM_ID,NCH_CLM_TYPE_CD,CLM_FROM_DT,CLM_THRU_DT,CLM_PMT_AMT,PRNCPAL_DGNS_CD,ICD_DGNS_CD1"
LINE_COLUMNS = "BENE_ID,CLM_ID,NCH_CLM_TYPE_CD,CLM_THRU_DT"
FILES = {
    "outpatient_base_claims.csv": f"""{BASE_COLUMNS},CLM_MDCR_NON_PMT_RSN_CD
a,1,40,01MAR2019,02MAR2019,1200,R0789,R0789,
a,2,40,10MAR2019,10MAR2019,90,I10,I10,
b,3,40,10MAR2019,10MAR2019,0,I10,I10,N
""",
    "outpatient_revenue_center.csv": f"""{LINE_COLUMNS},CLM_LINE_NUM,REV_CNTR,REV_CNTR_PMT_AMT_AMT
a,1,40,02MAR2019,1,0320,1200
a,1,40,02MAR2019,2,0450,0
a,2,40,10MAR2019,1,0510,90
b,3,40,10MAR2019,1,0450,0
""",
    "outpatient_condition_codes.csv": f"{LINE_COLUMNS},RLT_COND_CD_SEQ,CLM_RLT_COND_CD\na,1,40,02MAR2019,01,G0\n",
    "inpatient_base_claims.csv": f"{BASE_COLUMNS}\nc,4,60,01APR2019,05APR2019,9000,J189,J189\n",
    "inpatient_revenue_center.csv": f"{LINE_COLUMNS},CLM_LINE_NUM,REV_CNTR\nc,4,60,05APR2019,1,0450\n",
    "carrier_claims.csv": f"""{BASE_COLUMNS},CARR_CLM_PMT_DNL_CD
d,5,71,01MAY2019,03MAY2019,70,E119,E119,1
d,6,71,09MAY2019,09MAY2019,0,I10,I10,0
""",
    "bcarrier_line.csv": f"""{LINE_COLUMNS},LINE_NUM,LINE_PLACE_OF_SRVC_CD,LINE_ICD_DGNS_CD,LINE_NCH_PMT_AMT
d,5,71,03MAY2019,1,11,N186,70
d,6,71,09MAY2019,1,23,I509,0
""",
}


def write_files(directory, omit=()):
    for name in FILES.keys() - set(omit):
        write_input_file(directory, name, FILES[name])


@pytest.fixture(scope="module", params=["embedded", pytest.param("spark", marks=pytest.mark.spark)])
def results(request, tmp_path_factory):
    if request.param == "spark":
        request.getfixturevalue("spark")
    directory = tmp_path_factory.mktemp("ccw")
    write_files(directory)
    return run_ingest_stage(directory, {"layout": "cms_rif"}, engine=request.param)


def test_claim_setting_comes_from_line_files(results):
    claims = results.table("claims").sort_by("claim_id").to_pylist()
    assert [(row["claim_id"], str(row["date"]), row["code"], row["amount"], row["setting"]) for row in claims] == [
        ("1", "2019-03-01", "R0789", 1200, "emergency"),
        ("2", "2019-03-10", "I10", 90, "outpatient"),
        ("4", "2019-04-01", "J189", 9000, "inpatient"),
        ("5", "2019-05-01", "E119", 70, "office"),
    ]


def test_line_diagnosis_inherits_claim_date(results):
    assert [(day, code) for patient, day, _, code in read_event_tuples(results) if patient == "d"] == [
        ("2019-05-01", "E119"),
        ("2019-05-01", "N186"),
    ]


def test_lines_of_denied_claims_are_counted_as_filtered(results):
    assert results.facts("ingest")["sources"]["source1"]["filtered_rows"] == 4


@pytest.mark.parametrize(
    "omit", [["outpatient_revenue_center.csv"], [name for name in FILES if not name.endswith("claims.csv")]]
)
def test_outpatient_claims_without_revenue_centers_are_rejected(tmp_path, omit):
    write_files(tmp_path, omit)
    assert "have no REV_CNTR" in get_error_message(build_input_config(tmp_path, {"layout": "cms_rif"}))


def test_base_files_are_read_without_settings(tmp_path):
    write_files(tmp_path, [name for name in FILES if not name.endswith("claims.csv")])
    assert run_ingest_stage(tmp_path, {"layout": "cms_rif", "setting": []}).count_rows("claims") == 4


def test_line_files_without_base_files_are_rejected(tmp_path):
    write_files(tmp_path, [name for name in FILES if name.endswith("claims.csv")])
    assert "only line files" in get_error_message(build_input_config(tmp_path, {"layout": "cms_rif"}))


def test_init_separates_beneficiary_file_from_base_and_line_files(tmp_path):
    write_files(tmp_path)
    rows = "".join(f"{patient},05MAY1940,,2,48601\n" for patient in "abcd")
    write_input_file(tmp_path, "mbsf.csv", "BENE_ID,BENE_BIRTH_DT,BENE_DEATH_DT,SEX_IDENT_CD,ZIP_CD\n" + rows)
    config = yaml.safe_load(run_cli("init", tmp_path / "in").out)
    assert len(config["source"]["path"]) == len(FILES)
    assert config["patients"] == {"path": str(tmp_path / "in/mbsf.csv"), "layout": "cms_rif"}
