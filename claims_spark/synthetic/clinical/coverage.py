"""The clinical plan's enrollment, with the attributes that no model needs to see."""

import numpy as np

from claims_spark.records.history import SEX_NAMES
from claims_spark.synthetic.chunks import Columns
from claims_spark.synthetic.clinical.care import Care
from claims_spark.synthetic.clinical.members import MONTH_STARTS, NEVER

_MEDICARE_AGE = 65
_PLAN_TYPES = ("HMO", "PPO")
_REGIONS = ("north", "east", "south", "west")
# The vendor's score is a noisy function of the baseline risk.
_SCORE_SIGMA = 0.5
_SCORE_EXPONENT = 0.7


def sample_coverage_spans(rng: np.random.Generator, care: Care) -> Columns:
    """Return the columns of one row per member and calendar year. An attribute uses nothing after the row's start."""
    members = care.members
    member_count = len(members.sex)
    year_starts = MONTH_STARTS[::12]
    starts = np.maximum(members.coverage.start[:, None], year_starts[:-1])
    ends = np.minimum(members.coverage.end[:, None], year_starts[1:])
    patient, year = np.nonzero(starts < ends)
    start = starts[patient, year]

    has_medicare = members.compute_ages(patient, start) >= _MEDICARE_AGE
    other_line = np.where(members.has_medicaid[patient], "medicaid", "commercial")
    noise = rng.lognormal(0, _SCORE_SIGMA, member_count)[patient]
    return {
        "patient": patient,
        "birth_date": members.birth[patient],
        "sex": np.array(SEX_NAMES)[members.sex[patient]],
        "coverage_start": start,
        "coverage_end": ends[patient, year] - 1,
        "death_date": np.where(members.died, members.coverage.end - 1, NEVER)[patient],
        "line_of_business": np.where(has_medicare, "medicare", other_line),
        "region": rng.choice(_REGIONS, member_count)[patient],
        "plan_type": rng.choice(_PLAN_TYPES, member_count)[patient],
        "risk_score": np.round(members.compute_baseline_risk(patient, start) ** _SCORE_EXPONENT * noise, 2),
    }
