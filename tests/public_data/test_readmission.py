"""The cohort and labels of 30-day readmission on MEPS, compared with an independent pandas reading."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import meps
from benchmarks.readmission import HORIZON_DAYS, PANELS, PREDICTION, write_panels
from tests.helpers.event_plan import list_discharges
from tests.helpers.stored_cohorts import read_stored_feature_rows
from tests.helpers.support import run_pipeline

DATA_DIRECTORY = Path(os.environ.get("CLAIMS_SPARK_DATA", "public-data")).resolve()
pytestmark = [
    pytest.mark.public_data,
    pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="CLAIMS_SPARK_DATA is not a directory"),
]
ALLOWED_GAP_DAYS = 45


def to_days(dates):
    return (pd.to_datetime(dates) - pd.Timestamp(0)).dt.days


def read_expected_labels(members):
    """Return the label by member and day of each discharge alive and covered. It is NaN if the member is censored."""
    claims = meps.read_claims(DATA_DIRECTORY, PANELS)
    stays = claims[claims.setting == "inpatient"]
    days = {"day": to_days(stays.date), "last_day": to_days(stays.discharge.fillna(stays.date))}
    discharges = list_discharges(pd.DataFrame({"id": stays.member, **days}), HORIZON_DAYS)
    discharges = discharges[discharges.discharged + HORIZON_DAYS <= to_days(claims.date).max()]

    spans = members.assign(**{name: to_days(members[name]) for name in ("start", "end", "death")})
    spans = spans.sort_values(["member", "start"])
    period = (~(spans.start - spans.groupby("member").end.shift() <= ALLOWED_GAP_DAYS + 1)).cumsum()
    periods = spans.groupby(period).agg(id=("member", "first"), start=("start", "min"), end=("end", "max"))
    rows = discharges.merge(periods, on="id").query("start <= discharged <= end")
    rows["death"] = rows.id.map(spans.groupby("member").death.min())
    is_covered_until_death = rows.death <= rows.end + ALLOWED_GAP_DAYS
    is_followed = is_covered_until_death | (rows.end >= rows.discharged + HORIZON_DAYS)
    rows["label"] = rows.readmitted.astype(float).where(rows.readmitted | is_followed)
    rows = rows[~(rows.death <= rows.discharged) & (is_covered_until_death | (rows.end > rows.discharged))]
    return rows.set_index(["id", "discharged"]).label.sort_index()


def test_meps_readmissions_match_pandas_reference(tmp_path):
    source, patients = write_panels(DATA_DIRECTORY, tmp_path)
    config = {"source": source, "patients": patients, "output": {"path": str(tmp_path / "out")}}

    rows = read_stored_feature_rows(run_pipeline(config | {"prediction": PREDICTION}, "cohort"))

    expected = read_expected_labels(pd.read_csv(patients["path"], dtype=str))
    actual = pd.Series(np.stack(rows.labels)[:, 0], [rows.patient_id, to_days(rows.index_date)]).sort_index()
    assert len(expected) > 7000
    assert actual.index.tolist() == expected.index.tolist()
    np.testing.assert_array_equal(actual, expected)
