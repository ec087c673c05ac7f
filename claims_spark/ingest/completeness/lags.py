"""Chain-ladder completion factors, from the months in which claims were incurred and received."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from claims_spark.common.arrays import Array, get_month_starts, to_epoch_months
from claims_spark.ingest.completeness.activity import MAX_LAG_MONTHS

# An extract whose last receipts are this close to a month's end has all of that month's.
_WEEKEND_DAYS = 3


@dataclass(frozen=True)
class LagTriangle:
    """`cumulative[m, k]` counts the claims of service month `months[m]` that were on record `k` months later.

    Claims were received at a normal volume from `first_day` to `valuation_day`.
    """

    months: Array
    cumulative: Array
    first_day: int
    valuation_day: int

    @classmethod
    def from_histogram(cls, counts: Mapping[int, int], first_day: int, valuation_day: int) -> "LagTriangle":
        """Build the triangle from the `counts` of `CounterName.VISITS_BY_LAG`, received from `first_day` on."""
        month, lag = np.divmod(np.array(list(counts)), MAX_LAG_MONTHS + 1)
        months, row = np.unique(month, return_inverse=True)
        incremental = np.zeros((len(months), MAX_LAG_MONTHS + 1))
        incremental[row, lag] = list(counts.values())
        return cls(months, incremental.cumsum(axis=1), first_day, valuation_day)

    @property
    def last_full_month(self) -> int:
        """The last month whose receipts are all in the extract."""
        return int(to_epoch_months(np.array([self.valuation_day + 1 + _WEEKEND_DAYS]))[0]) - 1

    def _estimate_lag_distribution(self) -> Array:
        """Return the fraction of a month's claims that is on record after each lag."""
        # F(k) = F(k + 1) * sum(C[m, k]) / sum(C[m, k + 1]), over the months m that have reached lag k + 1.
        is_observed = self.months[:, None] + np.arange(1, MAX_LAG_MONTHS + 1) <= self.last_full_month
        # An extract that is cut by paid date has only the late claims of the months before its first receipts.
        is_observed &= (get_month_starts(self.months + 1) > self.first_day)[:, None]
        before = (self.cumulative[:, :-1] * is_observed).sum(axis=0)
        after = (self.cumulative[:, 1:] * is_observed).sum(axis=0)
        steps = np.divide(before, after, out=np.ones(MAX_LAG_MONTHS), where=after > 0)
        return np.asarray(np.clip(np.append(np.cumprod(steps[::-1])[::-1], 1), 0, 1))

    def estimate_completeness(self, months: Array) -> Array:
        """Return the fraction of the final claims of each of the service `months` that is in the extract."""
        distribution = self._estimate_lag_distribution()
        age_days = self.valuation_day + 1 - get_month_starts(months + 1)
        by_age = np.interp(age_days / 30.4, np.arange(MAX_LAG_MONTHS + 1), distribution)
        # Claims received after the last full month are in the extract too, even if their volume is declining.
        row = np.searchsorted(self.months, months).clip(max=len(self.months) - 1)
        lag = np.clip(self.last_full_month - months, 0, MAX_LAG_MONTHS)
        developed = self.cumulative[row, lag]
        growth = np.divide(self.cumulative[row, -1], developed, out=np.zeros(len(months)), where=developed > 0)
        return np.asarray(np.clip(distribution[lag] * growth, by_age, 1))
