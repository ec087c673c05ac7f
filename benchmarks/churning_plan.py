"""A simulated plan whose members join in the look-back and leave in the horizon. All their outcomes are known."""

from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

INDEX_DATE = date(2022, 12, 31)
YEAR_DAYS = 365
#: For each chronic condition: its prevalence, its visits per year, and its log ratio of admissions.
_CONDITIONS = {"I509": (0.05, 4, 1.6), "N184": (0.05, 3, 1.2), "E119": (0.15, 3, 0.6), "J449": (0.08, 2, 1.0)}
_ACUTE_CODES = ("J069", "M545", "K219", "R079")


def _to_dates(days: Any) -> Any:
    return pd.Timestamp(INDEX_DATE) + pd.to_timedelta(days, "D")


@dataclass(frozen=True)
class ChurningPlan:
    """`claims` has two whole years of each member. `members` has the `start` and `end` of their coverage.

    Days count from INDEX_DATE, and the column `id` of `claims` is the row index in `members`.
    """

    claims: pd.DataFrame
    members: pd.DataFrame

    @classmethod
    def simulate(cls, seed: int, member_count: int, joiner_fraction: float, leaver_fraction: float) -> Self:
        rng = np.random.default_rng(seed)
        frailty = rng.gamma(2, 0.5, member_count)

        def sample_claims(yearly_rates: Any, code: str, setting: str, mean_paid: float) -> pd.DataFrame:
            ids = np.repeat(np.arange(member_count), rng.poisson(2 * yearly_rates))
            days = rng.integers(1 - YEAR_DAYS, YEAR_DAYS + 1, len(ids))
            paid = rng.gamma(3, mean_paid / 3, len(ids)).round(2)
            return pd.DataFrame({"id": ids, "day": days, "dx": code, "setting": setting, "paid": paid})

        claims = [sample_claims(frailty, code, "office", 200) for code in _ACUTE_CODES]
        admission_rates = 0.07 * frailty
        for code, (prevalence, visit_rate, log_ratio) in _CONDITIONS.items():
            has_condition = rng.random(member_count) < prevalence
            claims.append(sample_claims(has_condition * visit_rate * frailty, code, "office", 400))
            admission_rates = admission_rates * np.exp(log_ratio * has_condition)
        claims.append(sample_claims(admission_rates, "J189", "inpatient", 9000))
        is_joiner = rng.random(member_count) < joiner_fraction
        is_leaver = rng.random(member_count) < leaver_fraction
        members = {
            "start": np.where(is_joiner, rng.integers(-300, 1, member_count), 1 - YEAR_DAYS),
            "end": np.where(is_leaver, rng.integers(1, YEAR_DAYS, member_count), YEAR_DAYS),
        }
        return cls(pd.concat(claims, ignore_index=True), pd.DataFrame(members))

    def replace_future(self, other: Self, last_kept_day: int) -> Self:
        """Return this plan with the claims and the disenrollments of `other` after `last_kept_day`."""
        claims = [self.claims[self.claims.day <= last_kept_day], other.claims[other.claims.day > last_kept_day]]
        ends = self.members.end.where(self.members.end <= last_kept_day, other.members.end.clip(last_kept_day + 1))
        return replace(self, claims=pd.concat(claims, ignore_index=True), members=self.members.assign(end=ends))

    @property
    def covered_claims(self) -> pd.DataFrame:
        spans = self.members.iloc[self.claims.id]
        return self.claims[self.claims.day.between(spans.start.to_numpy(), spans.end.to_numpy())]

    def compute_outcomes(self, horizon_days: int) -> pd.DataFrame:
        """Return each member's `admission` and `cost` in a horizon, had they stayed for all of it."""
        claims = self.claims[self.claims.day.between(1, horizon_days)]
        outcomes = claims.assign(admission=claims.setting == "inpatient").groupby("id")
        totals = outcomes.agg(admission=("admission", "max"), cost=("paid", "sum"))
        return totals.astype(float).reindex(self.members.index, fill_value=0)

    def write_files(self, directory: Path) -> dict[str, Any]:
        """Write the members and their covered claims. Return the sections `source` and `patients` of a config."""
        directory.mkdir(parents=True, exist_ok=True)
        claims = self.covered_claims
        claims = claims.assign(id="m" + claims.id.astype(str), day=_to_dates(claims.day), claim=claims.index)
        claims.to_csv(directory / "claims.csv", index=False)
        members = self.members.apply(_to_dates).assign(id="m" + self.members.index.astype(str))
        members.to_csv(directory / "members.csv", index=False)
        source = {"path": str(directory / "claims.csv"), "patient": "id", "date": "day", "diagnoses": "dx"}
        source |= {"system": "icd10cm", "setting": "setting", "amount": "paid", "claim": "claim"}
        patients = {"path": str(directory / "members.csv"), "patient": "id"}
        return {"source": source, "patients": patients | {"coverage_start": "start", "coverage_end": "end"}}
