"""The intervals between consecutive horizons, and their label columns in the shards.

An interval's label is the outcome in it, among the rows that are still at risk when it starts. A patient who died
remains a control, so the hazards multiply to the cumulative incidence, as in Fine and Gray's model.
"""

from dataclasses import dataclass

import numpy as np

from claims_spark.common.arrays import Array

#: A row with a cost has at least this exposure, which bounds the factor by which its cost is scaled up.
MIN_EXPOSURE = 1 / 12
# A smaller difference between two exposures, in days, is rounding error.
_MIN_OBSERVED_DAYS = 1e-6


@dataclass(frozen=True)
class LabelLayout:
    """The label columns of the shards, in groups of one column for each target.

    The longest horizon is first, so its column is the target's index. The shorter horizons follow, and then the
    intervals after the first, which equals the shortest horizon.
    """

    target_count: int = 1
    horizon_count: int = 1

    def get_horizon_columns(self, target_index: int) -> tuple[int, ...]:
        """Return a target's column for each horizon, in ascending order of days."""
        groups = [*range(1, self.horizon_count), 0]
        return tuple(group * self.target_count + target_index for group in groups)

    def get_interval_columns(self, target_index: int) -> tuple[int, ...]:
        groups = range(self.horizon_count, 2 * self.horizon_count - 1)
        later_columns = (group * self.target_count + target_index for group in groups)
        return (self.get_horizon_columns(target_index)[0], *later_columns)

    def merge_columns(self, by_horizon: Array, by_interval: Array) -> Array:
        """Return all columns, from two arrays that are indexed by row, target, and horizon or interval."""
        merged = np.zeros((len(by_horizon), self.target_count * (2 * self.horizon_count - 1)))
        for index in range(self.target_count):
            merged[:, self.get_interval_columns(index)] = by_interval[:, index]
            merged[:, self.get_horizon_columns(index)] = by_horizon[:, index]
        return merged


def compute_interval_labels(labels: Array, is_amount: bool) -> Array:
    """Return the label of each interval, from `labels`, which has a column for each horizon and NaN if censored."""
    previous = np.zeros_like(labels)
    previous[:, 1:] = np.nan_to_num(labels[:, :-1])
    # A refund in a later interval can lower the cumulative amount.
    return np.maximum(labels - previous, 0) if is_amount else np.where(previous > 0, np.nan, labels)


def compute_interval_rates(labels: Array, weights: Array, exposures: Array, horizon_days: Array) -> tuple[Array, Array]:
    """Return each interval's amount at full exposure, and its weight, from the same matrices by horizon.

    An interval in which the row was never observed has a label of NaN and a weight of 0.
    """
    amounts = compute_interval_labels(labels * exposures, is_amount=True)
    observed_days = np.diff(exposures * horizon_days, prepend=0)
    interval_exposures = np.clip(observed_days / np.diff(horizon_days, prepend=0), MIN_EXPOSURE * (amounts > 0), 1)
    is_observed = (observed_days > _MIN_OBSERVED_DAYS) & ~np.isnan(labels)
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = np.where(is_observed, amounts / interval_exposures, np.nan)
        return rates, np.where(is_observed, weights * interval_exposures / exposures, 0)
