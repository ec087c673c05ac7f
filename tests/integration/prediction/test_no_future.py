"""Forecast features are invariant to changing or deleting rows dated after the index date."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from claims_spark.config.forecast import ForecastConfig
from claims_spark.prediction.cohort.time_windows import CohortWindow
from tests.helpers.generated_claims import CODES, INDEX, SOURCE, offset_to_date, write_csv
from tests.helpers.stored_cohorts import build_rows_by_patient
from tests.helpers.support import run_ingest_stage

FORECAST = ForecastConfig(index_date=INDEX, lookback_days=100, horizon_days=100)
PATIENTS = [f"p{index}" for index in range(3)]
PAST_OFFSETS = st.sampled_from([0, -1, -30, -99, -100, -400])
FUTURE_OFFSETS = st.sampled_from([1, 2, 100, 400])
CODE_COLUMNS = ("codes", "code_days", "code_days_ago", "code_in_hospital")
# "number plan" is excluded because plan names are not numeric.
NON_FEATURE_COLUMNS = (
    "labels",
    "outcome_days",
    "observed_days",
    "has_follow_up",
    "activity_mask",
    "upcoming",
    "eligible",
    "number plan",
)
PERSON = {
    "id": st.sampled_from(PATIENTS),
    "age": st.sampled_from([None, 44, 45, 80]),
    "sex": st.sampled_from([None, "F", "M"]),
    "born": st.sampled_from([None, None, "1940-05-01", "1975-01-01"]),
    "plan": st.sampled_from([None, "gold", "silver"]),
}
CLAIM = PERSON | {
    "dx": st.sampled_from([*CODES[:3], "N18.6"]),
    "claim": st.sampled_from(["c1", "c2", "c3"]),
    # A later row may reverse an earlier claim, or bill it again.
    "paid": st.sampled_from([40, 40, -40]),
    "setting": st.sampled_from([None, "office", "emergency", "inpatient", "inpatient"]),
}


def build_row_strategy(columns, **days):
    return st.fixed_dictionaries(columns | {name: offsets.map(offset_to_date) for name, offsets in days.items()})


def build_list_strategy(row):
    return st.lists(row, min_size=4, max_size=14)


class Records(NamedTuple):
    claims: list[dict]
    people: list[dict]


def add_reversals(claims):
    """Give each claim a unique ID, and replace each negative claim with a payment and its reversal."""
    paid = [claim | {"claim": f"c{index}", "paid": 40} for index, claim in enumerate(claims, 1)]
    reversed_bills = [bill for bill, claim in zip(paid, claims, strict=True) if claim["paid"] < 0]
    return paid + [bill | {"paid": -40, "received": INDEX} for bill in reversed_bills]


PAST_CLAIM = build_row_strategy(CLAIM, date=PAST_OFFSETS, received=PAST_OFFSETS, discharged=PAST_OFFSETS)
PAST = st.builds(
    Records,
    build_list_strategy(PAST_CLAIM).map(add_reversals),
    build_list_strategy(build_row_strategy(PERSON, start=PAST_OFFSETS, end=st.sampled_from([0, 1]))),
)
FUTURE = st.builds(
    Records,
    build_list_strategy(
        build_row_strategy(CLAIM, date=FUTURE_OFFSETS, received=FUTURE_OFFSETS, discharged=FUTURE_OFFSETS)
        | build_row_strategy(CLAIM, date=PAST_OFFSETS, received=FUTURE_OFFSETS, discharged=PAST_OFFSETS)
        | build_row_strategy(CLAIM, date=PAST_OFFSETS, received=PAST_OFFSETS, discharged=FUTURE_OFFSETS)
    ),
    build_list_strategy(
        build_row_strategy(
            PERSON | {"died": FUTURE_OFFSETS.map(offset_to_date)}, start=FUTURE_OFFSETS, end=st.just(500)
        )
    ),
)
#: For each patient table layout: the file name, and the config keys of its date columns.
PATIENT_TABLES = {
    "claim rows": ("claims.csv", {}),
    "dated rows": ("people.csv", {"date": "start", "death_date": "died"}),
    "enrollment spans": ("people.csv", {"coverage_start": "start", "coverage_end": "end", "death_date": "died"}),
}


def extract_features(records, patient_table):
    """Return the features keyed by `(patient, observed)`; `observed` is True in training and False in scoring."""
    file, dates = PATIENT_TABLES[patient_table]
    # Everyone has one old claim and one old row, so that each table fits the other.
    claims = [
        {"id": name, "date": offset_to_date(-500), "dx": "Z00.00", "claim": "c0", "paid": 10} for name in PATIENTS
    ]
    claims = [claim | {"setting": "office", "plan": None} for claim in claims]
    people = [
        {"id": name, "start": offset_to_date(-500), "end": offset_to_date(-450), "died": None, "plan": None}
        for name in PATIENTS
    ]
    with TemporaryDirectory() as name:
        directory = Path(name)
        paths = {
            "claims.csv": write_csv(directory, "claims.csv", pd.DataFrame(claims + records.claims)),
            "people.csv": write_csv(directory, "people.csv", pd.DataFrame(people + records.people)),
        }
        source = SOURCE | {"path": paths["claims.csv"], "received": "received", "discharge": "discharged"}
        source |= {"claim": "claim", "amount": "paid", "setting": "setting"}
        patients = {"path": paths[file], "patient": "id", "age": "age", "sex": "sex", "birth_date": "born"} | dates
        # Generated deaths often conflict with each other or later claims. Rejecting them must change no feature.
        results = run_ingest_stage(directory, source, patients=patients | {"inputs": "plan", "max_rejected": 1})
        features = {}
        for observed in (True, False):
            window = CohortWindow(INDEX, FORECAST, has_enrollment="coverage_start" in dates, is_observed=observed)
            for patient, profile in build_rows_by_patient(results, window, inputs=["plan"]).items():
                codes = sorted(zip(*(profile.pop(name) for name in CODE_COLUMNS), strict=True))
                others = {name: value for name, value in profile.items() if name not in NON_FEATURE_COLUMNS}
                if observed:
                    # In training, the status follows `eligible`, which needs coverage in the horizon.
                    del others["member_status"]
                features[patient, observed] = others | {"codes": codes}
    return features


@pytest.mark.parametrize("patient_table", PATIENT_TABLES)
# Each example ingests two sets of files, which makes shrinking a failure too slow.
@settings(max_examples=20, phases=[Phase.generate])
@given(past=PAST, future=FUTURE)
@pytest.mark.slow
def test_future_rows_do_not_change_features(patient_table, past, future):
    """Any future rows yield the same features as none, so any two futures agree."""
    extended = [
        row | {"end": offset_to_date(300), "died": offset_to_date(300)} if row["end"] > INDEX else row
        for row in past.people
    ]
    all_records = Records(future.claims + past.claims, future.people + extended)

    assert extract_features(all_records, patient_table) == extract_features(past, patient_table)


@pytest.mark.parametrize("patient_table", PATIENT_TABLES)
def test_row_on_index_date_is_included_in_features(patient_table):
    person = {"id": "p0", "age": 44, "sex": "F", "born": None, "plan": "gold"}
    claim = {"date": INDEX, "received": INDEX, "discharged": INDEX, "dx": "I10", "claim": "c1", "paid": 40}
    records = Records([person | claim], [person | {"start": INDEX, "end": INDEX}])

    features = extract_features(records, patient_table)

    expected = {"codes": [("icd10cm:I10", 1, 0, False)], "age": 44, "sex": "F", "text plan": "gold"}
    expected |= {"visits anywhere 30": 1, "cost anywhere 30": 40}
    del features["p0", False]["member_status"]
    assert features["p0", True] == features["p0", False]
    assert {name: features["p0", True][name] for name in expected} == expected


@pytest.mark.parametrize("original", [[], [{"claim": "c2", "paid": 40}]], ids=["no original", "another claim's id"])
def test_future_bill_does_not_change_past_reversal(original):
    claim = {
        "id": "p0",
        "age": 44,
        "sex": "F",
        "born": None,
        "date": offset_to_date(-9),
        "discharged": None,
        "dx": "I10",
    }
    negative = claim | {"claim": "c1", "paid": -40, "received": offset_to_date(-2)}
    past = [*(claim | row | {"received": offset_to_date(-5)} for row in original), negative]
    later_bill = claim | {"claim": "c1", "paid": 40, "received": offset_to_date(5)}

    assert extract_features(Records([*past, later_bill], []), "claim rows") == extract_features(
        Records(past, []), "claim rows"
    )


@pytest.mark.parametrize(
    ("past", "later"),
    [
        ([("c1", 40, "E11.9", -5), ("c2", -40, "I10", -2)], ("c1", 40, "I10", 5)),
        ([("c1", 40, "I10", -5), ("c1", 40, "I10", -5), ("c2", -40, "I10", -2)], ("c3", -40, "I10", 5)),
        ([("c1", 40, "I10", -5), ("c2", -40, "I10", -2), ("c2", -40, "I10", -2)], ("c3", 40, "I10", 5)),
    ],
    ids=["the original of a negative row", "a second negative row", "an original for a repeated negative row"],
)
def test_future_row_does_not_change_past_deduplication(past, later):
    def build_row(claim, paid, code, received):
        person = {"id": "p0", "age": 44, "sex": "F", "born": None, "date": offset_to_date(-9), "discharged": None}
        return person | {"claim": claim, "paid": paid, "dx": code, "received": offset_to_date(received)}

    past_rows = [build_row(*values) for values in past]

    assert extract_features(Records([*past_rows, build_row(*later)], []), "claim rows") == extract_features(
        Records(past_rows, []), "claim rows"
    )
