from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from claims_spark.common.arrays import NO_DAY, from_epoch_day
from claims_spark.records.enrollment import Enrollment
from claims_spark.records.history import Coverage, PatientAttributes, PatientRecords
from tests.helpers.support import build_study_config, run_on_rows, run_pipeline, write_input_file

SOURCE = {"system": "auto", "version": "icd", "claim": "claim", "amount": "paid"}


def to_date(day_index):
    return date(2014, 1, 1) + timedelta(day_index)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Patient p, among 40 who have diabetes, hypertension and pneumonia on one day, at no cost."""
    visits = [
        ("p", 0, 9, "25000", "4019", 1),
        ("p", 300, 9, "25002", None, 2),
        ("p", 370, 9, "4019", "25000", 4),
        ("p", 700, 10, "E119", None, 8),
        ("p", 10, 9, "486", None, 16),
        ("p", 100, 9, "486", None, 32),
        ("p", 191, 9, "486", None, 64),
        ("p", 200, 9, "0539", None, 128),
        ("p", 201, 9, None, None, 256),
    ]
    others = [("25000", "4019"), ("486", "4019")]
    visits += [(f"q{n}", 18 * n, 9, *codes, None) for n in range(40) for codes in others]
    rows = pd.DataFrame(visits, columns=["id", "day", "icd", "dx", "dx2", "paid"]).reset_index(names="claim")
    directory = tmp_path_factory.mktemp("episodes")
    # Two spans of p overlap, and miss the claim on day 700. The member z has no claims.
    spans = [("p", 0, 199), ("p", 100, 399), ("z", -500, 99)]
    members = write_input_file(
        directory / "members", "m.csv", "id,a,b\n" + "".join(f"{p},{to_date(a)},{to_date(b)}\n" for p, a, b in spans)
    )
    patients = {"path": str(members), "patient": "id", "coverage_start": "a", "coverage_end": "b", "min_matched": 0}
    rows["dx"] = rows.dx.fillna("")
    return run_on_rows(directory, rows, "episodes", source=SOURCE, patients=patients)


def test_episodes_split_yearly_if_chronic_and_at_gaps_if_acute(planted):
    patient_rows = [row for row in planted.table("episodes").to_pylist() if row["patient_id"] == "p"]
    assert sorted((row["code"], row["start"], row["end"], row["codes"], row["cost"]) for row in patient_rows) == [
        ("250", to_date(0), to_date(300), ["icd9cm:25000", "icd9cm:25002"], 3),
        ("250", to_date(370), to_date(700), ["icd10cm:E119", "icd9cm:25000"], 8),
        ("401", to_date(0), to_date(0), ["icd9cm:4019"], None),
        ("401", to_date(370), to_date(370), ["icd9cm:4019"], 4),
        ("486", to_date(10), to_date(100), ["icd9cm:486"], 48),
        ("486", to_date(191), to_date(191), ["icd9cm:486"], 64),
    ]


def test_episode_costs_are_reported_per_condition_and_unit(planted):
    diabetes, hypertension, pneumonia, unassigned = planted.table("episode_costs").to_pylist()
    assert diabetes["cluster"] == hypertension["cluster"]
    assert diabetes["description"] == "Diabetes mellitus"
    assert diabetes["chronic"] is True
    assert pneumonia["chronic"] is False
    assert diabetes["cost"] == 11
    assert hypertension["cost"] == 4
    assert unassigned["cost"] == 384
    assert unassigned["cluster"] is None
    months = (400 + 100) / 365.25 * 12
    assert planted.facts("episodes")["member_months"] == pytest.approx(months)
    rates = [diabetes[f"cost_per_{unit}"] for unit in ("episode", "patient", "member_month")]
    assert rates == pytest.approx([11 / 42, 11 / 41, 3 / months])


DAYS = st.integers(0, 40)


@given(st.lists(st.tuples(st.integers(0, 2), DAYS, DAYS)), st.lists(DAYS | st.just(NO_DAY), min_size=3, max_size=3))
def test_enrollment_is_clipped_to_period_and_death(spans, deaths):
    spans = sorted({(patient, min(ends), max(ends)) for patient, *ends in spans})
    unknown = np.full(3, NO_DAY, np.int32)
    records = PatientRecords(np.arange(3), *[unknown] * 3, *[np.full(3, -1)] * 2, np.array(deaths, np.int32))
    coverage = Coverage(*np.array(spans, np.int32).reshape(-1, 3).T)
    enrollment = Enrollment.from_attributes(
        PatientAttributes(np.ones(3, bool), records, coverage, custom_attributes=None),
        from_epoch_day(5),
        from_epoch_day(35),
    )
    expected = {
        (patient, day_index)
        for patient, start, end in spans
        for day_index in range(start, end + 1)
        if 5 <= day_index <= 35 and not 0 <= deaths[patient] < day_index
    }
    patient, day_index = np.divmod(np.arange(3 * 41), 41)
    covered = enrollment.is_enrolled(patient, day_index)
    assert set(zip(patient[covered], day_index[covered], strict=True)) == expected
    assert enrollment.day_count == len(expected)


@pytest.mark.slow
def test_cluster_episodes_match_pandas_reference(claims_folder, tmp_path):
    study = run_pipeline(
        build_study_config(claims_folder, tmp_path / "out") | {"episodes": {"by": "cluster"}}, "episodes"
    )
    events, clusters = (study.table(name).to_pandas(date_as_object=False) for name in ("events", "clusters"))
    rows = events.merge(clusters).sort_values(["patient_id", "cluster", "date"])
    gaps = rows.groupby(["patient_id", "cluster"]).date.diff().dt.days
    expected = rows.groupby((~(gaps <= 90)).cumsum()).agg(
        patient_id=("patient_id", "first"), start=("date", "min"), end=("date", "max"), codes=("code", "nunique")
    )
    actual = study.table("episodes").to_pandas(date_as_object=False)
    actual = actual.assign(codes=actual.codes.str.len())[list(expected)]
    assert sorted(actual.itertuples(index=False)) == sorted(expected.itertuples(index=False))


def test_episode_and_unassigned_costs_sum_to_total_paid(study, claims_folder):
    total = sum(Decimal(str(paid)) for paid in pq.read_table(claims_folder)["paid"].to_pylist())
    costs = study.table("episode_costs").to_pylist()
    assert sum(row["cost"] or 0 for row in costs) == total
    assert sum(cost or 0 for cost in study.table("episodes")["cost"].to_pylist()) + costs[-1]["cost"] == total


def test_episode_costs_match_pandas_reference(study):
    episodes = study.table("episodes").to_pandas(date_as_object=False)
    expected = episodes.assign(days=(episodes.end - episodes.start).dt.days + 1).groupby("code")
    actual = study.table("episode_costs").to_pandas()[:-1]
    assert actual.episodes.tolist() == expected.size().tolist()
    assert actual.patients.tolist() == expected.patient_id.nunique().tolist()
    assert actual.mean_days.tolist() == pytest.approx(expected.days.mean().tolist())


def test_edited_custom_descriptions_propagate_to_all_tables(tmp_path):
    visits = [
        (patient, 10 * patient, code) for patient in range(30) for code in ("25000", "4019", "486")[patient % 2 :]
    ]
    rows = pd.DataFrame(visits, columns=["id", "day", "dx"])
    for description in ("Sugar", "Honey"):
        file = write_input_file(
            tmp_path / "own", "titles.csv", f"code,title\n250,{description}\n250.00,{description} as usual\n"
        )
        results = run_on_rows(tmp_path, rows, "episodes", source={"system": "icd9cm"}, titles=[{"path": str(file)}])
        for table in ("embeddings", "clusters"):
            descriptions = results.table(table).to_pandas().set_index("code").description
            assert descriptions["25000"] == f"{description} as usual"
            assert descriptions["4019"] == "Unspecified essential hypertension"
        assert results.table("episode_costs").to_pandas().set_index("code").description["250"] == description
