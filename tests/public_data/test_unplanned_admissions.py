"""The labels of unplanned admission on MEPS, compared with an independent pandas reading."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import meps
from tests.helpers.pandas_reference import assign_encounters
from tests.helpers.stored_cohorts import read_stored_feature_rows
from tests.helpers.support import run_pipeline

DATA_DIRECTORY = Path(os.environ.get("CLAIMS_SPARK_DATA", "public-data")).resolve()
pytestmark = [
    pytest.mark.public_data,
    pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="CLAIMS_SPARK_DATA is not a directory"),
]
DIAGNOSES = ["dx1", "dx2", "dx3", "dx4"]


def has_code(claims, pattern):
    return claims[DIAGNOSES].fillna("").apply(lambda codes: codes.str.fullmatch(pattern)).any(axis=1)


def find_unplanned_members(claims):
    """Return the members with an unplanned stay in days 1 to 365. MEPS has no procedures, so only rehab is planned."""
    claims = claims.assign(
        is_maternity=has_code(claims, r"6[3-6]\d|67[0-689]|V2[23478]"), is_birth=has_code(claims, "V3.")
    )
    maternity_days = claims[claims.is_maternity].groupby("id").claim_day.agg(list)
    members = set()
    admissions = claims[claims.claim_setting.eq("inpatient") & claims.admitted.between(1, 365)]
    during_stays = claims.merge(admissions[["id", "admitted"]].drop_duplicates())
    for (member, admitted), stay in during_stays.groupby(["id", "admitted"]):
        coded = stay.assign(is_visit=stay.claim_setting != "inpatient").dropna(subset=DIAGNOSES, how="all")
        coded = coded.sort_values(["is_visit", "claim_day", "last_day", "paid"], ascending=[True, True, False, False])
        if coded.empty:
            is_excluded = any(admitted - 180 <= day < admitted for day in maternity_days.get(member, []))
        else:
            principal = coded[DIAGNOSES].iloc[0].dropna().iloc[0]
            is_excluded = (
                stay.is_maternity.any() or stay.is_birth.any() or principal.startswith(("V57", "V52", "76", "77"))
            )
        if not is_excluded:
            members.add(member)
    return members


@pytest.mark.parametrize(("panel", "index_date"), [(16, "2011-12-31")])
def test_meps_unplanned_labels_match_pandas_reference(tmp_path, panel, index_date):
    claims = meps.read_claims(DATA_DIRECTORY, [panel])
    members = pd.read_csv(DATA_DIRECTORY / "meps_plan/members.csv.gz", dtype=str)
    claims.to_csv(tmp_path / "claims.csv", index=False)
    members[members.member.str.startswith(f"{panel}-")].to_csv(tmp_path / "members.csv", index=False)
    targets = [
        {"name": name, "setting": "inpatient", "unplanned": name == "unplanned"} for name in ("any", "unplanned")
    ]
    config = {
        "source": meps.FORECAST_SOURCE | {"path": str(tmp_path / "claims.csv")},
        "patients": meps.PATIENTS | {"path": str(tmp_path / "members.csv")},
        "output": {"path": str(tmp_path / "out")},
        "prediction": {"forecast": {"index_date": index_date}, "targets": targets},
    }

    rows = read_stored_feature_rows(run_pipeline(config, "cohort")).set_index("patient_id")

    claims = assign_encounters(claims.rename(columns={"member": "id"}).astype({"paid": float}), index_date)
    claims["claim_day"] = (pd.to_datetime(claims.date) - pd.Timestamp(index_date)).dt.days
    is_admitted, is_unplanned = (np.stack(rows.labels) == 1).T
    assert set(rows.index[is_unplanned]) == find_unplanned_members(claims) & set(rows.index)
    assert is_unplanned.sum() > 400
    assert (is_admitted & ~is_unplanned).sum() > 100


def test_nhds_types_agree_with_recorded_drg_and_admission_type(tmp_path):
    records = pd.read_csv(DATA_DIRECTORY / "nhds2010/nhds2010.csv.gz", dtype=str, nrows=30_000)
    days = pd.Timestamp("2010-01-01") + pd.to_timedelta(records.index % 365, "D")
    records.assign(date=days).to_csv(tmp_path / "stays.csv", index=False)
    source = {"path": str(tmp_path / "stays.csv"), "patient": "record_id", "date": "date", "system": "icd9cm"}
    source |= {"diagnoses": "dx[0-9]*", "procedures": "pc*", "setting": {"name": "inpatient"}}

    results = run_pipeline({"source": source, "output": {"path": str(tmp_path / "out")}}, "ingest")

    stays = results.table("encounters").to_pandas().merge(records, left_on="patient_id", right_on="record_id")
    drg = stays.drg.astype(float)
    assert len(stays) == len(records)
    assert (stays.admission_type.eq("maternity") == drg.between(765, 782)).mean() > 0.999
    assert (stays.admission_type.eq("newborn") == drg.between(789, 795)).mean() > 0.999
    elective_fractions = stays.adm_type.eq("3").groupby(stays.admission_type).mean()
    assert elective_fractions["planned"] > 0.6
    assert elective_fractions["unplanned"] < 0.2
