"""Validation of a patient table's ids, birth dates and values against the claims."""

import json
from datetime import date

import pytest

from tests.helpers.support import build_input_config, get_error_message, run_pipeline, run_with_config, write_input_file


def build_config(directory, patient_csv, ids="a", day="2010-06-01", max_rejected=0.01, **patients):
    """Write one claim for each of `ids` and the patient table `patient_csv`, and return their config."""
    write_input_file(directory, "a.csv", "id,day,dx\n" + "".join(f"{patient},{day},486\n" for patient in ids))
    (directory / "p.csv").write_text(patient_csv)
    spec = {} if "layout" in patients else {"patient": "id"}
    spec |= {"path": str(directory / "p.csv"), **patients}
    return build_input_config(directory, {"date": "day", "max_rejected": max_rejected}, patients=spec)


def get_patient_column(results, name):
    return results.table("patients").sort_by("patient_id")[name].to_pylist()


def get_rejected_values(results):
    return sorted((row["column"], row["value"]) for row in results.table("rejected").to_pylist())


def test_patient_table_parses_birth_date_sex_and_coverage(tmp_path):
    patient_csv = "id,born,sex,from,to\na,1950,female,2010-01-01,2010-06-30\na,1950,F,2011-01-01,9999-12-31\nb,,U,,\n"
    config = build_config(tmp_path, patient_csv, birth_date="born", sex="sex", coverage_start="from", coverage_end="to")
    a, b = run_pipeline(config, "ingest").table("patients").sort_by("patient_id").to_pylist()
    assert a["birth_date"].year == 1950
    assert a["sex"] == "F"
    assert b["sex"] is None
    assert b["coverage"] == []
    assert [span["end"] for span in a["coverage"]] == [date(2010, 6, 30), date(2999, 12, 31)]


@pytest.mark.parametrize(
    ("birth_string", "date_format", "expected"),
    [
        ("14-FEB-42", "%d-%b-%y", date(1942, 2, 14)),
        ("14-FEB-42", "DD-MON-YY", date(1942, 2, 14)),
        ("14-FEB-12", None, date(1912, 2, 14)),
        ("03/14/25", None, date(1925, 3, 14)),
        ("03/04/25", "%m/%d/%y", date(1925, 3, 4)),
        ("250314", "%y%m%d", date(1925, 3, 14)),
        ("03/14/05", None, date(2005, 3, 14)),
        ("05/31/10", None, date(2010, 5, 31)),
    ],
)
def test_two_digit_birth_year_precedes_claims(tmp_path, birth_string, date_format, expected):
    patient_csv = f"id,born\na,{birth_string}\nwithout claims,{birth_string}\n"
    results = run_pipeline(build_config(tmp_path, patient_csv, birth_date="born", date_format=date_format), "ingest")
    assert get_patient_column(results, "birth_date") == [expected, expected]


@pytest.mark.parametrize("births", [("03/04/1951", "05/06/1962"), ("03/04/11", "05/06/12"), ("03041951", "05061962")])
def test_ambiguous_birth_date_error_omits_values(tmp_path, births):
    config = build_config(tmp_path, "id,born\na,{}\nb,{}\n".format(*births), birth_date="born")
    outcome = run_with_config("check", config, "--json")
    assert outcome.code == 3
    assert "date_format" in outcome.err
    records = "".join(record.read_text() for record in (tmp_path / "out").rglob("*.json"))
    assert not [birth for birth in births if birth in outcome.out + outcome.err + records]


@pytest.mark.parametrize(
    ("day", "birth_string"),
    [
        ("2150-06-01", "1850-06-01"),
        ("2010-06-01", "1710-06-01"),
        ("2010-06-01", "1860-06-01"),
        ("2010-06-01", "2042-02-14"),
    ],
)
def test_birth_date_inconsistent_with_claims_is_rejected(tmp_path, day, birth_string):
    patient_csv = f"id,born\na,{birth_string}\n"
    assert "birth date that does not fit" in get_error_message(
        build_config(tmp_path, patient_csv, day=day, birth_date="born")
    )
    results = run_pipeline(build_config(tmp_path, patient_csv, day=day, max_rejected=1, birth_date="born"), "ingest")
    assert get_patient_column(results, "birth_date") == [None]
    assert get_rejected_values(results) == [("born", birth_string)]


@pytest.mark.parametrize(
    "birth_string", ["0001-01-01", "1753-01-01", "1900-01-01", "9999-12-31", "0000-00-00", "99999999"]
)
def test_placeholder_birth_date_is_null(tmp_path, birth_string):
    results = run_pipeline(build_config(tmp_path, f"id,born\na,{birth_string}\n", birth_date="born"), "ingest")
    assert get_patient_column(results, "birth_date") == [None]
    assert get_rejected_values(results) == []


@pytest.mark.parametrize("placeholder", ["9999-12-31", "12/31/9999", "31DEC9999", "00000000", "0"])
def test_placeholder_death_and_coverage_end_dates_are_accepted(tmp_path, placeholder):
    patient_csv = f"id,died,from,to\na,2011-02-03,2010-01-01,2011-02-03\nb,{placeholder},2010-01-01,{placeholder}\n"
    patient_csv += f"c,{placeholder},2010-01-01,{placeholder}\n"
    results = run_pipeline(
        build_config(tmp_path, patient_csv, death_date="died", coverage_start="from", coverage_end="to"), "ingest"
    )
    assert get_patient_column(results, "death_date") == [date(2011, 2, 3), None, None]
    assert [spans[0]["end"].year for spans in get_patient_column(results, "coverage")] == [2011, 2999, 2999]


@pytest.mark.parametrize("year", [2150, 2010])
def test_mimic3_keeps_masked_birth_dates(tmp_path, year):
    patient_csv = f"SUBJECT_ID,GENDER,DOB,DOD\na,F,{year - 300}-06-01 00:00:00,\n"
    results = run_pipeline(build_config(tmp_path, patient_csv, day=f"{year}-06-01", layout="mimic3"), "ingest")
    assert get_patient_column(results, "birth_date") == [date(year - 300, 6, 1)]
    assert get_rejected_values(results) == []


@pytest.mark.parametrize(
    ("claim_patient_ids", "table_patient_ids", "cause"),
    [
        (["7", "8"], ["00000007", "00000008"], "leading zeros"),
        (["w7", "w8"], ["W7", "W8"], "letter case"),
        (["7", "18", "19", "20"], ["07", "18", "19", "20"], "leading zeros"),
        (["7", "8"], ["M7", "M8"], "only 0.0% of the claims' patients"),
        (["7", "8", "9"], ["7"], "only 33.3% of the claims' patients"),
        (["7", "8"], [], "has no rows"),
    ],
)
def test_patient_table_with_mismatched_ids_is_rejected(tmp_path, claim_patient_ids, table_patient_ids, cause):
    patient_csv = "id,sex\n" + "".join(f"{patient},F\n" for patient in table_patient_ids)
    outcome = run_with_config("check", build_config(tmp_path, patient_csv, claim_patient_ids, sex="sex"), "--json")
    assert outcome.code == 3
    assert cause in outcome.err
    expected_fraction = len(set(claim_patient_ids) & set(table_patient_ids)) / len(claim_patient_ids)
    assert json.loads(outcome.out)["patient_match"]["share_of_claims"] == expected_fraction


@pytest.mark.parametrize(
    ("claim_patient_ids", "table_patient_ids", "patient_options"),
    [
        (["7"], ["7", "8", "9", "10"], {}),
        (["7", "8"], ["7.0", "8.0"], {}),
        (["7", "8", "9"], ["7"], {"min_matched": 0.3}),
    ],
    ids=["most have no claims", "ids as floats", "a sample"],
)
def test_patient_table_with_matching_ids_is_accepted(tmp_path, claim_patient_ids, table_patient_ids, patient_options):
    patient_csv = "id,sex\n" + "".join(f"{patient},F\n" for patient in table_patient_ids)
    results = run_pipeline(
        build_config(tmp_path, patient_csv, claim_patient_ids, sex="sex", **patient_options), "ingest"
    )
    assert "7" in get_patient_column(results, "patient_id")


def test_unknown_sex_value_is_rejected_and_counted(tmp_path):
    patient_csv = "id,sex\na,W\nb,Frau\nc,3\nd,female\ne,1\nf,U\ng,\n"
    assert "unknown spelling of sex" in get_error_message(build_config(tmp_path, patient_csv, sex="sex"))
    results = run_pipeline(build_config(tmp_path, patient_csv, max_rejected=0.5, sex="sex"), "ingest")
    assert get_patient_column(results, "sex") == [None, None, None, "F", "M", None, None]
    assert get_rejected_values(results) == [("sex", "3"), ("sex", "Frau"), ("sex", "W")]


def test_sex_coded_as_0_and_1_is_rejected(tmp_path):
    assert "either may be female" in get_error_message(build_config(tmp_path, "id,sex\na,0\nb,1\n", sex="sex"))


def test_impossible_age_is_rejected_and_counted(tmp_path):
    results = run_pipeline(
        build_config(tmp_path, "id,age\na,999\nb,-1\nc,90+\nd,41.0\n", max_rejected=0.5, age="age"), "ingest"
    )
    assert get_patient_column(results, "age") == [None, None, 90, 41]
    assert get_rejected_values(results) == [("age", "-1"), ("age", "999")]
