"""A simulated plan whose prices rise, and whose members join and leave."""

import numpy as np
import pandas as pd

from tests.helpers.generated_claims import CODES
from tests.helpers.simulated_plan import build_config

START, END = pd.Timestamp("2017-01-01"), pd.Timestamp("2020-12-31")
TRAINING_DATE, TEST_DATE = "2017-12-31", "2019-12-31"
_DAY_COUNT = (END - START).days + 1


def simulate_plan(member_count, inflation=0.08, seed=0):
    """Return the claims and the members. `rate` is each member's true number of visits in a year."""
    rng = np.random.default_rng(seed)
    # Spans are exponential and start at a constant rate, so that the plan is in a steady state.
    first = np.where(rng.random(member_count) < 0.45, 0, rng.integers(0, _DAY_COUNT, member_count))
    last = np.minimum(first + 30 + rng.exponential(1200, member_count).astype(int), _DAY_COUNT - 1)
    business = rng.choice(["commercial", "Medicare", ""], member_count, p=[0.6, 0.3, 0.1])
    rate = 8 * rng.gamma(3, 1 / 3, member_count)
    members = pd.DataFrame(
        {
            "id": [f"p{index}" for index in range(member_count)],
            "start": START + pd.to_timedelta(first, "D"),
            "end": START + pd.to_timedelta(last, "D"),
            "business": business,
            "rate": rate.round(3),
        }
    )
    member = np.repeat(np.arange(member_count), rng.poisson(rate * (last + 1 - first) / 365.25))
    day = rng.integers(first[member], last[member] + 1)
    # A member's visits have a price of their own, so that prior cost says more than the number of visits does.
    price = 200 * rng.lognormal(0, 0.4, member_count)[member] * rng.lognormal(0, 0.5, len(member))
    claims = pd.DataFrame(
        {
            "id": members.id.to_numpy()[member],
            "date": START + pd.to_timedelta(day, "D"),
            "dx": rng.choice(CODES, len(member)),
            "paid": (price * (1 + inflation) ** (day / 365.25)).round(2),
        }
    )
    return claims, members


def build_cost_config(directory, claims, members, target=None, attributes=("business", "rate"), **prediction):
    """Return a config that learns cost from TRAINING_DATE, and tests it two years later."""
    patients = {"attributes": list(attributes), "date": "start"}
    config = build_config(directory, claims, members, source={"amount": "paid"}, patients=patients)
    config["prediction"] |= {
        "targets": [{"name": "cost", "cost": "total"} | (target or {})],
        "models": ["xgboost"],
        "forecast": {"index_date": [TRAINING_DATE, TEST_DATE], "test_from": TEST_DATE},
    } | prediction
    return config
