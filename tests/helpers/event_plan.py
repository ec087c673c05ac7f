"""A small plan with stays and readmissions, and a pandas reading of its discharges."""

import numpy as np
import pandas as pd

from tests.helpers.support import write_input_file

FIRST_DAY = pd.Timestamp("2019-01-01")
DAY_COUNT = 900
HEART_FAILURE = "428.0"
COMMON_CODES = ["250.00", "401.9", "272.4", "486", "715.90", "530.81"]
_CLAIM_COLUMNS = ["id", "day", "last_day", "setting", "dx1", "lag"]


def to_date(day):
    return (FIRST_DAY + pd.Timedelta(days=int(day))).date()


def generate_claims(seed, member_count, max_lag=0):
    """Generate claims with day numbers. A stay for HEART_FAILURE is mostly followed by another within 30 days."""
    rng = np.random.default_rng(seed)
    rows = []
    for member in (f"m{index}" for index in range(member_count)):
        codes = rng.choice(COMMON_CODES, 3)
        for day in rng.integers(DAY_COUNT, size=14):
            rows.append((member, day, day, rng.choice(["office"] * 6 + ["emergency"]), rng.choice(codes)))
        day = rng.integers(DAY_COUNT) - 150
        while day < DAY_COUNT:
            code = HEART_FAILURE if rng.random() < 0.3 else rng.choice(codes)
            last_day = day + rng.integers(1, 9)
            if day >= 0 and last_day < DAY_COUNT:
                rows.append((member, day, last_day, "inpatient", code))
            is_readmitted = rng.random() < (0.7 if code == HEART_FAILURE else 0.1)
            day = last_day + (rng.integers(0, 31) if is_readmitted else rng.integers(31, 700))
    claims = pd.DataFrame(rows, columns=_CLAIM_COLUMNS[:-1])
    return claims.assign(lag=rng.integers(max_lag + 1, size=len(claims)))


def add_claims(claims, rows):
    """Return `claims` and `rows` of `(id, day, last day, setting, code, days from the last day to receipt)`."""
    return pd.concat([claims, pd.DataFrame(rows, columns=_CLAIM_COLUMNS)], ignore_index=True)


def build_members(claims):
    """Return a continuously covered member for each id. Every third is in the `plan` Medicare."""
    ids = claims.id.unique()
    indices = np.arange(len(ids))
    births = [to_date(-365 * 40 - 137 * (index % 120)) for index in indices]
    columns = {"id": ids, "birth": births, "sex": np.where(indices % 2, "M", "F"), "died": None}
    plans = np.where(indices % 3, "Commercial", " Medicare")
    return pd.DataFrame(columns | {"start": to_date(0), "end": to_date(DAY_COUNT - 1), "plan": plans})


def write_plan(directory, claims, members=None, **prediction):
    """Write `claims` and `members` under `directory`, and return the config of a cheap study of them."""
    days = {"date": claims.day, "discharge": claims.last_day, "received": claims.last_day + claims.lag}
    rows = claims.assign(paid=100, **{name: FIRST_DAY + pd.to_timedelta(day, "D") for name, day in days.items()})
    members = build_members(claims) if members is None else members
    source = {name: name for name in ("date", "discharge", "received", "setting")}
    source |= {"patient": "id", "diagnoses": "dx*", "system": "icd9cm", "amount": "paid"}
    patients = {"patient": "id", "birth_date": "birth", "sex": "sex", "death_date": "died", "attributes": ["plan"]}
    patients |= {"coverage_start": "start", "coverage_end": "end"}
    return {
        "source": source | {"path": str(write_input_file(directory, "claims.csv", rows.to_csv(index=False)))},
        "patients": patients | {"path": str(write_input_file(directory, "members.csv", members.to_csv(index=False)))},
        "output": {"path": str(directory / "out")},
        "prediction": {"models": ["logistic"], "min_patients": 10, "bootstrap": 20, "cross_validate": False}
        | prediction,
    }


def list_discharges(stays, horizon_days):
    """Return each stay's `id`, `admitted` and `discharged` day, and whether the member was `readmitted` in time.

    `stays` has the inpatient claims' `id`, `day` and `last_day`. Claims that overlap or touch are one stay.
    """
    stays = stays.sort_values(["id", "day"])
    previous_end = stays.groupby("id").last_day.cummax().groupby(stays.id).shift()
    stay_index = (~(stays.day <= previous_end + 1)).cumsum()
    merged = stays.groupby(stay_index).agg(id=("id", "first"), admitted=("day", "min"), discharged=("last_day", "max"))
    days_to_next = merged.groupby("id").admitted.shift(-1) - merged.discharged
    return merged.assign(readmitted=days_to_next <= horizon_days).reset_index(drop=True)
