"""A simulated plan whose claims can be delayed, subsampled and truncated, for the tests of observed time."""

import numpy as np
import pandas as pd

from tests.helpers.generated_claims import CODES, SOURCE, TARGET, build_forecast_config
from tests.helpers.support import write_input_file

START, END = pd.Timestamp("2018-01-01"), pd.Timestamp("2020-12-31")
COVERAGE = {"patient": "id", "coverage_start": "start", "coverage_end": "end"}


def simulate_claims(member_count=1500, annual_rate=6.0, shape=1.5, seed=0, prefix="p"):
    """Return three years of claims. Members' rates are gamma with this `shape`, and 2% of claims have the target."""
    rng = np.random.default_rng(seed)
    counts = rng.poisson(3 * annual_rate * rng.gamma(shape, 1 / shape, member_count))
    member = np.repeat(np.arange(member_count), counts)
    dates = START + pd.to_timedelta(rng.integers(0, (END - START).days + 1, len(member)), "D")
    codes = np.where(rng.random(len(member)) < 0.02, TARGET, rng.choice(CODES, len(member)))
    return pd.DataFrame({"id": np.char.add(prefix, member.astype(str)), "member": member, "date": dates, "dx": codes})


def simulate_members(member_count=1500, **columns):
    """Return members who are covered for the three years."""
    ids = [f"p{member}" for member in range(member_count)]
    return pd.DataFrame({"id": ids, "start": START, "end": END} | columns)


def add_paid_dates(claims, mean_lag_days=35, seed=0):
    """Return `claims` with a `paid` date after a gamma-distributed lag."""
    lags = np.random.default_rng(seed).gamma(2, mean_lag_days / 2, len(claims)).round()
    return claims.assign(paid=claims.date + pd.to_timedelta(lags, "D"))


def subsample_claims(claims, fractions, seed=0):
    """Keep each claim with the probability in `fractions`."""
    return claims[np.random.default_rng(seed).random(len(claims)) < fractions]


def drop_dates(claims, first, last, kept_fraction=0.0):
    """Keep only `kept_fraction` of the claims dated from `first` to `last`."""
    return subsample_claims(claims, np.where(claims.date.between(first, last), kept_fraction, 1))


def write_rows(directory, name, rows):
    """Write `rows` as Parquet with date columns, and return the path."""
    dates = {column: rows[column].dt.date for column in rows.select_dtypes("datetime")}
    return str(write_input_file(directory, f"{name}.parquet", rows.assign(**dates).to_parquet(index=False)))


def build_config(directory, claims, members=None, index_date="2019-12-31", source=None, patients=None):
    """Write the files and return a forecast's config. `claims` is one frame, or a frame for each source's name."""
    frames = claims if isinstance(claims, dict) else {"claims": claims}
    sources = [
        SOURCE | {"name": name, "path": write_rows(directory, name, rows)} | (source or {})
        for name, rows in frames.items()
    ]
    config = build_forecast_config(directory, sources, index_date, shared_patient_ids=True)
    config["prediction"]["targets"] = [{"name": "N18", "codes": ["N18"], "recurrent": True}]
    config["prediction"]["min_codes"] = 0
    if members is not None:
        config["patients"] = COVERAGE | {"path": write_rows(directory, "members", members)} | (patients or {})
    return config
