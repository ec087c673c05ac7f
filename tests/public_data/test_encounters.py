"""Stays and their labels on MEPS, compared with an independent pandas implementation."""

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
TARGETS = [
    {"name": "admission", "setting": "inpatient"},
    {"name": "emergency", "setting": "emergency"},
    {"name": "cost", "cost": "total"},
]


def test_meps_stays_match_pandas_reference(tmp_path):
    source = meps.FORECAST_SOURCE | {"path": str(DATA_DIRECTORY / "meps_plan/claims.csv.gz")}
    results = run_pipeline({"source": source, "output": {"path": str(tmp_path / "out")}}, "ingest")
    encounters = results.table("encounters").to_pandas()

    claims = meps.read_claims(DATA_DIRECTORY).rename(columns={"member": "id"}).astype({"paid": float})
    inpatient = assign_encounters(claims, "1970-01-01").query("setting == 'inpatient'")
    expected = inpatient.groupby(["id", "day"]).agg(
        end=("last_day", "max"), cost=("paid", "sum"), claims=("claim", "size")
    )
    stays = encounters.query("setting == 'inpatient'").sort_values(["patient_id", "start"])
    start, end = (stays[name].to_numpy("datetime64[D]").astype(int) for name in ("start", "end"))
    assert list(zip(stays.patient_id, start, strict=True)) == expected.index.tolist()
    np.testing.assert_allclose(np.column_stack([end, stays.cost.astype(float), stays.claims]), expected, atol=1e-6)
    assert float(encounters.cost.sum()) == pytest.approx(claims.paid.sum(), abs=0.01)


# Panel 21 has only the month of each claim, so its horizon ends on 1 December.
@pytest.mark.parametrize(("panel", "year", "horizon_days"), [(15, 2010, 365), (21, 2016, 335)])
def test_meps_labels_match_pandas_reference(tmp_path, panel, year, horizon_days):
    claims = meps.read_claims(DATA_DIRECTORY, [panel])
    members = pd.read_csv(DATA_DIRECTORY / "meps_plan/members.csv.gz", dtype=str).query(
        f"member.str.startswith('{panel}-')"
    )
    claims.to_csv(tmp_path / "claims.csv", index=False)
    members.to_csv(tmp_path / "members.csv", index=False)
    index_date = f"{year}-12-31"
    config = {
        "source": meps.FORECAST_SOURCE | {"path": str(tmp_path / "claims.csv")},
        "patients": meps.PATIENTS | {"path": str(tmp_path / "members.csv")},
        "output": {"path": str(tmp_path / "out")},
        "prediction": {"forecast": {"index_date": index_date, "horizon_days": horizon_days}, "targets": TARGETS},
    }

    feature_rows = read_stored_feature_rows(run_pipeline(config, "cohort")).set_index("patient_id")

    full_years = members[members.start.str.endswith("01-01") & members.end.str.endswith("12-31") & members.death.isna()]
    observed = full_years.member[full_years.member.duplicated()]
    claims = assign_encounters(claims.rename(columns={"member": "id"}).astype({"paid": float}), index_date)
    in_horizon = claims[claims.day.between(1, horizon_days)]
    expected = [
        observed.isin(in_horizon.query("setting == 'inpatient'").id),
        observed.isin(in_horizon.query("claim_setting == 'emergency'").id),
        in_horizon.groupby("id").paid.sum().reindex(observed, fill_value=0),
    ]
    assert len(observed) > 10_000
    np.testing.assert_allclose(np.stack(feature_rows.labels[observed]), np.column_stack(expected), atol=1e-6)
