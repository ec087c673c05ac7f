"""Cumulative gains: the cases or cost that outreach to the highest-ranked patients would reach."""

from dataclasses import dataclass

import numpy as np

from claims_spark.common.arrays import Array

#: The percentages of the patients at which gains are measured. Outreach is mostly to the top 10%.
PERCENTS = (0.1, 0.2, 0.5, *range(1, 10), *range(10, 30, 2), *range(30, 101, 5))


@dataclass(frozen=True)
class Gain:
    """The top `percent` of the patients: their number (`contacted`) and their `cases`.

    `reached` is their fraction of all cases, or of all cost. For a cost, a case is a patient with a positive amount.
    """

    percent: float
    contacted: float
    cases: float
    reached: float


def compute_gains(predicted: Array, labels: Array, weights: Array | None = None) -> list[Gain]:
    """Return one model's gains. Tied patients are included fractionally, so counts may not be integers.

    `weights` are scaled to a mean of 1, so that the counts are out of the same number of rows as the metrics' are.
    """
    weights = np.ones(len(labels)) if weights is None else weights / weights.mean()
    _, tie_group = np.unique(-predicted, return_inverse=True)
    sizes = np.bincount(tie_group, weights)
    contacted = np.array(PERCENTS) * len(labels) / 100

    def sum_over_contacted(values: Array) -> Array:
        sums = np.bincount(tie_group, weights * values)
        return np.interp(contacted, np.r_[0, sizes.cumsum()], np.r_[0, sums.cumsum()])

    cases = sum_over_contacted(labels > 0)
    totals = sum_over_contacted(labels)
    columns = np.column_stack([PERCENTS, contacted, cases, totals / totals[-1]])
    return [Gain(*row) for row in columns.tolist()]
