"""Enrollment of a synthetic health plan: its members' coverage periods and deaths."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array, BoolArray
from claims_spark.records.history import SEX_NAMES
from claims_spark.synthetic.claims import PatientChunk
from claims_spark.synthetic.disease_model import DiseaseModel
from claims_spark.synthetic.trajectories import MONTHS, HealthTrajectories, sample_trajectories

ENROLLMENT_SCHEMA = pa.schema(
    {"patient_id": pa.string(), "birth_date": pa.date32(), "sex": pa.string()}
    | dict.fromkeys(("coverage_start", "coverage_end", "death_date"), pa.date32())
    | {"plan_type": pa.string(), "risk_score": pa.float64()}
)
_PLAN_TYPES = ("HDHP", "HMO", "PPO")
_LATE_ENROLLMENT_FRACTION = 0.15
_MONTHLY_DISENROLLMENT_RATE = 0.003
# The fraction of members without claims, in the limit of zero risk. It decays exponentially with risk.
_NO_CLAIMS_FRACTION = 0.15
_DAYS_PER_YEAR = 365.25
# The vendor's score is a noisy function of the baseline risk and of last year's admissions.
_SCORE_SIGMA = 0.5
_SCORE_PER_ADMISSION = 0.4


@dataclass(frozen=True)
class PlanMembers:
    """Members' `health` and coverage, in days from `start_date`. Coverage ends on `last_day`, by death if `died`.

    `month_starts` has the first day of each month, and then the day after the last month.
    """

    health: HealthTrajectories
    start_date: date
    month_starts: Array
    birth: Array
    first_day: Array
    last_day: Array
    died: BoolArray
    never_claims: BoolArray

    def compute_ages(self, patient: Array, day: Array) -> Array:
        return ((day - self.birth[patient]) // _DAYS_PER_YEAR).astype(np.int32)

    def sample_days(self, rng: np.random.Generator, month: Array) -> Array:
        return rng.integers(self.month_starts[month], self.month_starts[month + 1])

    def can_claim(self, patient: Array, day: Array) -> BoolArray:
        is_covered = (self.first_day[patient] <= day) & (day <= self.last_day[patient])
        return np.asarray(is_covered & ~self.never_claims[patient])


def sample_members(model: DiseaseModel, rng: np.random.Generator, chunk: PatientChunk, start_date: date) -> PlanMembers:
    health = sample_trajectories(model, rng, chunk)
    member_count = len(chunk.ages)
    months = np.datetime64(start_date, "M") + np.arange(MONTHS + 1)
    month_starts = (months.astype("datetime64[D]") - np.datetime64(start_date)).astype(np.int64)
    enrolls_late = rng.random(member_count) < _LATE_ENROLLMENT_FRACTION
    first_month = np.where(enrolls_late, rng.integers(1, MONTHS - 6, member_count), 0)
    last_month = np.minimum(first_month + rng.geometric(_MONTHLY_DISENROLLMENT_RATE, member_count), MONTHS - 1)

    month = np.arange(MONTHS)[:, None]
    dies_while_enrolled = health.dies & (first_month <= month) & (month <= last_month)
    died = np.asarray(dies_while_enrolled.any(axis=0))
    death_month = dies_while_enrolled.argmax(axis=0)
    death_day = rng.integers(month_starts[death_month], month_starts[death_month + 1])
    return PlanMembers(
        health=health,
        start_date=start_date,
        month_starts=month_starts,
        birth=-np.ceil((chunk.ages + rng.uniform(0.01, 0.99, member_count)) * _DAYS_PER_YEAR).astype(np.int64),
        first_day=month_starts[first_month],
        last_day=np.where(died, death_day, month_starts[last_month + 1] - 1),
        died=died,
        never_claims=rng.random(member_count) < _NO_CLAIMS_FRACTION * np.exp(-health.risk),
    )


def build_enrollment_table(rng: np.random.Generator, ids: pa.Array, sexes: Array, members: PlanMembers) -> pa.Table:
    """Return one row per member and calendar year of coverage. `risk_score` uses nothing after the row's start."""
    year_starts = members.month_starts[::12]
    first_days = np.maximum(members.first_day[:, None], year_starts[:-1])
    last_days = np.minimum(members.last_day[:, None], year_starts[1:] - 1)
    patient, year = np.nonzero(first_days <= last_days)

    admissions = members.health.admitted.reshape(-1, 12, len(ids)).sum(axis=1) * ~members.never_claims
    prior_admissions = np.where(year > 0, admissions[year - 1, patient], 0)
    noise = rng.lognormal(0, _SCORE_SIGMA, len(ids))[patient]
    score = np.sqrt(members.health.risk[patient]) * noise * (1 + _SCORE_PER_ADMISSION * prior_admissions)
    # Adverse selection: members at higher risk prefer the plan with the lowest cost sharing.
    plan_type = np.digitize(np.log(members.health.risk) + rng.normal(0, 2, len(ids)), (-2, 0.5))

    first_date = np.datetime64(members.start_date)
    columns = {
        "patient_id": ids.take(patient),
        "birth_date": first_date + members.birth[patient],
        "sex": pa.array(SEX_NAMES).take(sexes[patient]),
        "coverage_start": first_date + first_days[patient, year],
        "coverage_end": first_date + last_days[patient, year],
        "death_date": pa.array(first_date + members.last_day[patient], mask=~members.died[patient]),
        "plan_type": pa.array(_PLAN_TYPES).take(plan_type[patient]),
        "risk_score": np.round(score, 2),
    }
    return pa.table(columns, schema=ENROLLMENT_SCHEMA)
