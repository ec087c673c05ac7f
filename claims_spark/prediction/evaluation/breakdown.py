"""The `calibration` table: each model's predicted total over the observed one, by decile and by group."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from claims_spark.common.arrays import Array
from claims_spark.prediction.evaluation.outcomes import Outcomes
from claims_spark.prediction.evaluation.subgroups import ALL, Grouping
from claims_spark.prediction.metrics.bootstrap import estimate_degrees_of_freedom
from claims_spark.prediction.metrics.regression import DECILES, assign_deciles
from claims_spark.prediction.models.fitted_model import ModelMetadata
from claims_spark.records.enrollment import DAYS_PER_MONTH

DECILE, FOLLOW_UP = "decile", "follow_up"
_UPPER_QUANTILE = 0.975
_DECILE_NAMES = tuple(str(decile + 1) for decile in range(DECILES))


@dataclass(frozen=True)
class GroupCalibration:
    """One group's weighted totals, and `expected / observed` with its 95% interval, which need a case."""

    patients: int
    cases: int
    expected: float
    observed: float
    ratio: float | None = None
    lower: float | None = None
    upper: float | None = None


class GroupedRows:
    """The outcomes of some rows, by the index in `groups` of each. A cluster is one patient's rows in one group."""

    def __init__(self, labels: Array, weights: Array, patient_indices: Array, groups: Array) -> None:
        self._labels = labels
        self._weights = weights
        self._groups = groups.astype(np.intp)
        self._row_counts = np.bincount(self._groups)
        self._case_counts = np.bincount(self._groups, labels > 0).astype(np.int64)
        self._observed = np.bincount(self._groups, weights * labels)
        group_count = len(self._row_counts)
        keys, self._clusters = np.unique(patient_indices * group_count + self._groups, return_inverse=True)
        self._cluster_groups = keys % group_count
        self.total_weights = np.bincount(self._groups, weights)

    def compare_totals(self, predicted: Array, is_amount: bool) -> dict[int, GroupCalibration]:
        """Compare the weighted totals of each non-empty group. The interval is on the log scale, and clustered."""
        expected = np.bincount(self._groups, self._weights * predicted)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ratios = np.where(self._observed != 0, expected / self._observed, np.nan)
            residuals = np.bincount(self._clusters, self._weights * (self._labels - predicted / ratios[self._groups]))
            # The variance of a count follows from the count, but that of an amount rests on a few costly patients.
            degrees_of_freedom = estimate_degrees_of_freedom(residuals, self._cluster_groups) if is_amount else np.inf
            standard_errors = np.sqrt(np.bincount(self._cluster_groups, residuals**2)) / self._observed
            spreads = np.exp(stdtrit(degrees_of_freedom, _UPPER_QUANTILE) * standard_errors)
            spreads[(np.bincount(self._cluster_groups) < 2) | (expected == 0)] = np.nan
            estimates = [ratios, ratios / spreads, ratios * spreads]
        totals = (self._row_counts, self._case_counts, expected, self._observed)
        rows = zip(*(column.tolist() for column in (*totals, *estimates)), strict=True)
        return {
            index: GroupCalibration(*(None if math.isnan(value) else value for value in row))  # type: ignore[arg-type]
            for index, row in enumerate(rows)
            if self._row_counts[index]
        }


def _list_shared_groupings(outcomes: Outcomes) -> Iterator[Grouping]:
    """Yield the groupings that do not depend on the model, beginning with all rows."""
    yield Grouping(ALL, (ALL,), np.zeros(len(outcomes.labels), np.int16))
    yield from outcomes.groupings
    if outcomes.exposures is not None and (outcomes.exposures < 1).any():
        yield Grouping(FOLLOW_UP, ("stayed", "left"), (outcomes.exposures < 1).astype(np.int16))


def build_calibration_rows(outcomes: Outcomes, models: Sequence[ModelMetadata]) -> list[dict[str, Any]]:
    """Return the rows of `calibration`, without `target` and `horizon_days`, for the models of one horizon."""
    _, patient_indices = np.unique(outcomes.patients, return_inverse=True)

    def group_rows(grouping: Grouping) -> tuple[Grouping, GroupedRows]:
        return grouping, GroupedRows(outcomes.labels, outcomes.weights, patient_indices, grouping.indices)

    overall, *subgroups = map(group_rows, _list_shared_groupings(outcomes))
    rows = []
    for metadata in models:
        predicted = outcomes.predicted[metadata.model]
        is_amount = metadata.target.is_amount
        months = metadata.forecast.max_horizon_days / DAYS_PER_MONTH if metadata.forecast and is_amount else None
        deciles = group_rows(Grouping(DECILE, _DECILE_NAMES, assign_deciles(predicted, outcomes.weights)))
        for grouping, grouped in (overall, deciles, *subgroups):
            for index, totals in grouped.compare_totals(predicted, is_amount).items():
                key = {"model": metadata.model, "dimension": grouping.dimension, "group": grouping.groups[index]}
                member_months = months and months * float(grouped.total_weights[index])
                rows.append(key | vars(totals) | {"member_months": member_months})
    return rows
