"""Forecasts use no data after the index date, and unobserved patients are not controls."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest

from tests.helpers.generated_claims import (
    CODES,
    INDEX,
    PREVALENCE,
    SOURCE,
    TARGET,
    build_forecast_config,
    generate_noise_claims,
    generate_visits,
    get_model_directory,
    offset_to_date,
    write_csv,
)
from tests.helpers.support import get_error_message, run_pipeline, run_with_config

# About three standard errors of ROC-AUC, on a tenth of 6,000 patients.
CHANCE = pytest.approx(0.5, abs=0.1)


def read_metrics(results):
    return results.table("metrics").to_pandas().set_index("metric")


def count_in_splits(results, unit):
    """Return the total over all splits of `unit`, which is `patients` or `cases`."""
    remaining = results.table("attrition").to_pandas().set_index("rule").patients
    return sum(remaining[f"{split} {unit}"] for split in ("train", "validation", "test"))


def test_claim_row_age_is_taken_at_index_date(tmp_path):
    """Everyone turns 45 half a year into the horizon, and only the cases have claims after that."""
    claims = generate_noise_claims(6000)
    is_case = claims.id.isin(claims.id[claims.dx == TARGET])
    claims = claims[is_case | (claims.date < offset_to_date(180))]
    claims["age"] = [45 + (claim_date - offset_to_date(180)).days // 365 for claim_date in claims.date]
    patients = {"path": write_csv(tmp_path, "claims.csv", claims), "patient": "id", "age": "age"}

    metrics = read_metrics(run_pipeline(build_forecast_config(tmp_path, patients=patients), "evaluate"))

    assert metrics.value["roc_auc"] == CHANCE
    assert metrics.patients["roc_auc[age 18-44]"] == metrics.patients["roc_auc"]


def build_multi_source_config(directory, claims_by_name, shared_patient_ids):
    sources = [
        SOURCE | {"name": name, "path": write_csv(directory, f"{name}.csv", claims)}
        for name, claims in claims_by_name.items()
    ]
    return build_forecast_config(directory, sources, shared_patient_ids=shared_patient_ids)


@pytest.mark.parametrize("shared_patient_ids", [False, True])
def test_cohort_rejects_source_ending_on_index_date(tmp_path, shared_patient_ids):
    ended = generate_noise_claims(1000, "a", seed=1, codes=CODES[:6])
    claims = {"ended": ended[ended.date <= INDEX], "running": generate_noise_claims(1000, "b", seed=2, codes=CODES[6:])}

    message = get_error_message(build_multi_source_config(tmp_path, claims, shared_patient_ids), "cohort")

    assert "the claims of ended end on 2019-12-31" in message
    assert "the latest possible index date is 2018-12-31" in message


def test_follow_up_continues_in_successor_source(tmp_path):
    claims = generate_noise_claims(1000)
    halves = {"earlier": claims[claims.date <= INDEX], "later": claims[claims.date > INDEX]}
    with_history = claims.id[claims.date.between(offset_to_date(-364), INDEX)]

    results = run_pipeline(build_multi_source_config(tmp_path, halves, shared_patient_ids=True), "cohort")

    assert count_in_splits(results, "cases") == claims.id[claims.dx == TARGET].isin(with_history).sum()


def test_source_with_disjoint_patients_is_not_a_successor(tmp_path):
    ended = generate_noise_claims(1000, "a", seed=1, codes=CODES[:6])
    started = generate_noise_claims(3000, "b", seed=2, codes=CODES[6:])
    claims = {"ended": ended[ended.date <= INDEX], "begun": started[started.date > offset_to_date(-60)]}

    message = get_error_message(build_multi_source_config(tmp_path, claims, shared_patient_ids=True), "cohort")

    assert "the claims of ended end on 2019-12-31" in message


@pytest.mark.parametrize("outlier_dates", [["2100-01-01"], ["2021-06-01"], pd.date_range("2020-05-01", "2024-01-01")])
def test_outlier_dates_do_not_extend_claims_period(tmp_path, outlier_dates):
    claims = generate_noise_claims(3000)
    claims = claims[claims.date <= offset_to_date(90)].reset_index(drop=True)
    mistyped = claims.sample(frac=0.002, random_state=0).index
    claims.loc[mistyped, "date"] = np.random.default_rng(0).choice(pd.to_datetime(outlier_dates).date, len(mistyped))
    write_csv(tmp_path, "claims.csv", claims)

    assert f"the claims end on {offset_to_date(90)}" in get_error_message(build_forecast_config(tmp_path), "cohort")


@pytest.mark.slow
def test_index_date_suggested_by_error_is_accepted(tmp_path):
    claims = generate_noise_claims(6000)
    write_csv(tmp_path, "claims.csv", claims[claims.date <= offset_to_date(365)])
    message = get_error_message(build_forecast_config(tmp_path, index_date=offset_to_date(40)), "cohort")
    (suggested_date,) = re.findall(r"latest possible index date is (\S+)", message)

    metrics = read_metrics(run_pipeline(build_forecast_config(tmp_path, index_date=suggested_date), "evaluate"))

    assert suggested_date == str(INDEX)
    assert metrics.value["roc_auc"] == CHANCE
    assert metrics.cases["roc_auc"] / metrics.patients["roc_auc"] == pytest.approx(PREVALENCE, abs=0.04)


def write_mimic(directory, stays, layout):
    admissions = {"subject_id": stays.id, "hadm_id": stays.claim, "admittime": stays.date, "dischtime": stays.end}
    diagnoses = {"subject_id": stays.id, "hadm_id": stays.claim, "seq_num": 1}
    if layout == "mimic3":
        write_csv(directory, "ADMISSIONS.csv", pd.DataFrame(admissions))
        write_csv(directory, "DIAGNOSES_ICD.csv", pd.DataFrame(diagnoses | {"icd9_code": stays.dx}))
    else:
        write_csv(directory, "admissions.csv", pd.DataFrame(admissions))
        write_csv(directory, "diagnoses_icd.csv", pd.DataFrame(diagnoses | {"icd_code": stays.dx, "icd_version": 9}))


def write_cms_rif(directory, stays):
    columns = {"BENE_ID": stays.id, "CLM_ID": stays.claim, "CLM_FROM_DT": stays.date, "CLM_THRU_DT": stays.end}
    codes = {"PRNCPAL_DGNS_CD": stays.dx, "PRNCPAL_DGNS_VRSN_CD": 9, "ICD_DGNS_CD1": stays.dx, "ICD_DGNS_VRSN_CD1": 9}
    write_csv(directory, "inpatient.csv", pd.DataFrame(columns | codes | {"CLM_PMT_AMT": 100}))


def write_desynpuf(directory, stays):
    columns = {"DESYNPUF_ID": stays.id, "CLM_ID": stays.claim, "CLM_FROM_DT": stays.date, "CLM_THRU_DT": stays.end}
    write_csv(directory, "inpatient.csv", pd.DataFrame(columns | {"ICD9_DGNS_CD_1": stays.dx}))


def write_tuva(directory, stays):
    header = {"person_id": stays.id, "claim_id": stays.claim, "claim_start_date": stays.date}
    header |= {"claim_end_date": stays.end, "diagnosis_code_type": "icd-9-cm", "diagnosis_code_1": stays.dx}
    line = {"claim_line_number": stays.get("line", 1), "claim_line_start_date": stays.get("line_date", stays.date)}
    write_csv(directory, "medical_claim.csv", pd.DataFrame(header | line | {"paid_date": None, "paid_amount": 100}))


ICD9_CODES = ["4019", "25000", "0389", "53081", "2724"]
WRITERS = {
    "mimic3": partial(write_mimic, layout="mimic3"),
    "mimic4": partial(write_mimic, layout="mimic4"),
    "cms_rif": write_cms_rif,
    "desynpuf": write_desynpuf,
    "tuva": write_tuva,
}


SQL_LAYOUTS = ("mimic3", "mimic4")


@pytest.mark.parametrize(
    "layout", [pytest.param(name, marks=[pytest.mark.spark] if name in SQL_LAYOUTS else []) for name in WRITERS]
)
def test_stay_codes_are_available_only_from_discharge(tmp_path, request, layout):
    """Only cases have 584.9, on a stay that ends on the index date, and 276.7, on one that ends a day later."""
    ids = np.arange(1000, 2000)
    cases = ids[::4]
    background = pd.concat(
        [generate_visits(ids, 8, -364, 400, codes=ICD9_CODES), generate_visits(cases, 1, 30, 300, codes=["5856"])]
    )
    ended = pd.DataFrame({"id": cases, "date": offset_to_date(-9), "end": INDEX, "dx": "5849"})
    spanning = pd.DataFrame({"id": cases, "date": offset_to_date(-3), "end": offset_to_date(1), "dx": "2767"})
    stays = pd.concat([background.assign(end=background.date), ended, spanning], ignore_index=True)
    WRITERS[layout](tmp_path, stays.assign(claim=stays.index + 1))
    config = build_forecast_config(tmp_path, {"layout": layout})
    config["prediction"]["targets"] = ["585"]
    uses_sql = layout in SQL_LAYOUTS
    if uses_sql:
        request.getfixturevalue("spark")

    results = run_pipeline(config, "cohort", engine="spark" if uses_sql else "embedded")

    assert results.table("proxies")["code"].drop_null().to_pylist() == ["584"]


def test_tuva_claim_lines_count_as_one_diagnosis_day(tmp_path):
    ids = np.arange(1000, 1900)
    background = generate_visits(ids, 4, -364, 0, codes=ICD9_CODES)
    repeated = [pd.DataFrame({"id": ids[:200], "date": offset_to_date(offset), "dx": "5856"}) for offset in (-100, -65)]
    claims = pd.concat([background, *repeated], ignore_index=True)
    claims = claims.assign(claim=claims.index + 1, end=claims.date, line=1, line_date=claims.date)
    long_claim = pd.DataFrame(
        {
            "id": ids[200:500],
            "claim": ids[200:500] + 10**6,
            "date": offset_to_date(-100),
            "end": offset_to_date(-65),
            "dx": "5856",
        }
    )
    lines = [
        long_claim.assign(line=line, line_date=offset_to_date(offset))
        for line, offset in enumerate((-100, -80, -65), 1)
    ]
    write_tuva(tmp_path, pd.concat([claims, *lines], ignore_index=True))
    config = build_forecast_config(tmp_path, {"layout": "tuva"})
    config["prediction"] |= {"targets": ["585"], "forecast": None, "case_rule": {"min_days": 2, "days_apart": 30}}

    assert count_in_splits(run_pipeline(config, "cohort"), "cases") == 200


@pytest.mark.parametrize(
    ("offset", "reason"),
    [(730 + 730, f"the claims end on {offset_to_date(730)}"), (-800, f"the claims begin on {offset_to_date(-729)}")],
)
def test_score_rejects_date_far_outside_claims_period(tmp_path, offset, reason):
    write_csv(tmp_path, "claims.csv", generate_noise_claims(1500))
    config = build_forecast_config(tmp_path)
    model = get_model_directory(run_pipeline(config, "train"))

    assert reason in get_error_message(config, "--model", model, "--as-of", offset_to_date(offset), name="score")
    assert run_with_config("score", config, "--model", model, "--as-of", offset_to_date(730 + 14)).code == 0


@pytest.mark.slow
def test_target_with_too_few_cases_does_not_block_other_targets(tmp_path):
    rare = pd.DataFrame({"id": ["p1", "p2"], "date": offset_to_date(50), "dx": "C16.9"})
    write_csv(tmp_path, "claims.csv", pd.concat([generate_noise_claims(1500), rare]))
    config = build_forecast_config(tmp_path)
    config["prediction"]["targets"] = ["C16", "N18"]

    first = run_with_config("run", config)
    second = run_with_config("run", config)
    combined = run_pipeline(config)
    single_target = run_pipeline(
        build_forecast_config(tmp_path) | {"output": {"path": str(tmp_path / "alone")}}, "evaluate"
    )

    for outcome in (first, second):
        assert outcome.code == 0, outcome.err
        assert "the target C16 has too few cases" in " ".join((outcome.out + outcome.err).split())
    assert "(C16) had too few patients to learn from" in (tmp_path / "out/report.html").read_text()
    assert combined.table("metrics").equals(single_target.table("metrics"))
