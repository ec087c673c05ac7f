"""Each preset reads its layout as the publisher's data dictionary defines it."""

from datetime import datetime

import pytest

from claims_spark import Results
from tests.helpers.input_forms import build_parquet
from tests.helpers.stored_histories import read_visits
from tests.helpers.support import (
    build_input_config,
    build_study_config,
    read_event_tuples,
    run_ingest_stage,
    run_pipeline,
    run_with_config,
    write_input_file,
)

TUVA_HEADER = (
    "claim_id,claim_line_number,person_id,claim_start_date,claim_end_date,claim_line_start_date,admission_date,"
    "diagnosis_code_type,diagnosis_code_1,procedure_code_type,procedure_code_1,paid_amount,paid_date\n"
)


def test_cms_rif_drops_unpaid_claims(tmp_path):
    header = "BENE_ID|CLM_ID|CLM_FROM_DT|PRNCPAL_DGNS_CD|ICD_DGNS_CD1|CLM_PMT_AMT"

    def build_claims_csv(column, values):
        rows = (f"{column[:3]}-{value}|{column}{value}|30-May-2016|I10||10|{value}\n" for value in values)
        return f"{header}|{column}\n" + "".join(rows)

    write_input_file(
        tmp_path,
        "carrier.csv",
        build_claims_csv("CARR_CLM_PMT_DNL_CD", ["0", "1", "9", "A", "B", "D", "P", "00", "12"]),
    )
    write_input_file(tmp_path, "inpatient.csv", build_claims_csv("CLM_MDCR_NON_PMT_RSN_CD", ["", "N", "B"]))
    results = run_ingest_stage(tmp_path, {"layout": "cms_rif"})
    assert [patient for patient, *_ in read_event_tuples(results)] == ["CAR-1", "CAR-9", "CAR-A", "CAR-B", "CLM-"]
    assert sum(results.table("claims")["amount"].to_pylist()) == 50


def test_tuva_claim_date_falls_back_to_end_date(tmp_path):
    rows = "1,1,a,,2016-03-04,,,icd-10-cm,I10,,,10,\n2,1,b,2016-01-02,2016-01-09,,,icd-10-cm,E119,,,10,\n"
    write_input_file(tmp_path, "medical_claim.csv", TUVA_HEADER + rows)
    assert read_event_tuples(run_ingest_stage(tmp_path, {"layout": "tuva"})) == [
        ("a", "2016-03-04", "icd10cm", "I10"),
        ("b", "2016-01-02", "icd10cm", "E119"),
    ]


@pytest.mark.usefixtures("spark")
def test_meds_yields_only_icd_codes(tmp_path):
    codes = ["DIAGNOSIS//ICD//9//4019", "ICD10CM/E11.9", "PROCEDURE//ICD//9//3995", "LAB//50912", "MEDS_BIRTH"]
    write_input_file(
        tmp_path, "0.parquet", build_parquet(subject_id=[1] * 5, time=[datetime(2150, 1, 2, 23)] * 5, code=codes)
    )
    assert read_event_tuples(run_ingest_stage(tmp_path, {"layout": "meds"}, engine="spark")) == [
        ("1", "2150-01-02", "icd10cm", "E119"),
        ("1", "2150-01-02", "icd9cm", "4019"),
        ("1", "2150-01-02", "icd9proc", "3995"),
    ]


@pytest.mark.usefixtures("spark")
def test_meds_root_excludes_metadata_directory(tmp_path):
    events = build_parquet(subject_id=[1], time=[datetime(2150, 1, 2)], code=["ICD10CM/E11.9"])
    write_input_file(tmp_path, "data/train/0.parquet", events)
    write_input_file(tmp_path, "metadata/dataset.json", "{}")
    write_input_file(
        tmp_path, "metadata/codes.parquet", build_parquet(code=["ICD10CM/E11.9"], description=["Diabetes"])
    )
    write_input_file(tmp_path, "metadata/subject_splits.parquet", build_parquet(subject_id=[1], split=["train"]))
    assert read_event_tuples(run_ingest_stage(tmp_path, {"layout": "meds"}, engine="spark")) == [
        ("1", "2150-01-02", "icd10cm", "E119")
    ]


@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize(
    ("layout", "names", "code_columns", "code"),
    [
        ("mimic3", ("DIAGNOSES_ICD.csv", "ADMISSIONS.csv"), "icd9_code", "486"),
        ("mimic4", ("diagnoses_icd.csv", "admissions.csv"), "icd_code,icd_version", "486,9"),
    ],
)
def test_mimic_admission_without_diagnosis_is_visit(tmp_path, layout, names, code_columns, code):
    write_input_file(tmp_path, names[0], f"subject_id,hadm_id,seq_num,{code_columns}\n1,5,1,{code}\n")
    write_input_file(
        tmp_path, names[1], "subject_id,hadm_id,admittime\n1,5,2150-01-02 10:00:00\n2,6,2150-03-04 10:00:00\n"
    )
    visits = read_visits(run_ingest_stage(tmp_path, {"layout": layout}, engine="spark"))
    assert sorted(zip(visits.patient, visits.day, visits.setting, strict=True)) == [
        ("1", "2150-01-02", "inpatient"),
        ("2", "2150-03-04", "inpatient"),
    ]


@pytest.mark.parametrize(("column", "overrides"), [("gender", {}), ("sex", {}), ("sex", {"sex": "sex"})])
def test_tuva_eligibility_accepts_either_name_for_sex(tmp_path, column, overrides):
    write_input_file(tmp_path, "medical_claim.csv", TUVA_HEADER + "1,1,a,2016-03-04,,,,icd-10-cm,I10,,,10,\n")
    header = f"person_id,{column},birth_date,death_date,enrollment_start_date,enrollment_end_date"
    (tmp_path / "eligibility.csv").write_text(f"{header}\na,female,1950-01-01,,2016-01-01,2016-12-31\n")
    patients = {"path": str(tmp_path / "eligibility.csv"), "layout": "tuva"} | overrides
    assert run_ingest_stage(tmp_path, {"layout": "tuva"}, patients=patients).table("patients")["sex"].to_pylist() == [
        "F"
    ]


def test_procedure_ccsr_file_maps_codes_to_groups(tmp_path):
    procedures = {"5A1D70Z": "ESA001", "0DTJ4ZZ": "GIS008", "0DTJ0ZZ": "GIS008"}
    descriptions = {"ESA001": "Hemodialysis", "GIS008": "Appendectomy"}
    (tmp_path / "ccsr.csv").write_text(
        "'ICD-10-PCS','ICD-10-PCS DESCRIPTION','PRCCSR','PRCCSR DESCRIPTION','CLINICAL DOMAIN'\n"
        + "".join(
            f"'{code}',\"About {code}\",'{group}',{descriptions[group]},Any\n" for code, group in procedures.items()
        )
    )
    rows = (
        f"{patient},{code},{dx}\n" for patient in range(40) for code, dx in get_procedure_pairs(procedures, patient)
    )
    write_input_file(tmp_path, "claims.csv", "id,pr,dx\n" + "".join(rows))
    config = build_input_config(tmp_path, {"procedures": "pr", "system": "icd10cm"}, embedding={"dimensions": 2})
    results = run_pipeline(config | {"groupings": [{"path": str(tmp_path / "ccsr.csv")}]}, "embed")
    groups = {row["code"]: row["group"] for row in results.table("embeddings").to_pylist()}
    assert {code: groups[code] for code in procedures} == {
        code: f"{group} {descriptions[group]}" for code, group in procedures.items()
    }


def get_procedure_pairs(procedures, patient):
    """Return two `(procedure, diagnosis)` pairs, selected by the index `patient`."""
    code_pairs = list(zip(procedures, ["N186", "K3580", "K352"], strict=True))
    return [code_pairs[patient % 3], code_pairs[(patient + 1) % 3]]


@pytest.mark.slow
def test_target_with_too_few_cases_does_not_block_other_targets(claims_folder, tmp_path):
    config = build_study_config(claims_folder, tmp_path / "out")
    config["prediction"] |= {"targets": ["151", "020"], "models": ["logistic"]}
    outcome = run_with_config("run", config, "evaluate")
    assert outcome.code == 0, outcome.err
    assert "020" in (outcome.out + outcome.err).replace(str(tmp_path), "")
    assert set(Results(tmp_path / "out").table("metrics")["target"].to_pylist()) == {"151"}
