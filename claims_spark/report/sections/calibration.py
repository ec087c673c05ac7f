"""A model's predicted total over the observed one: overall, by decile and by subgroup."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from claims_spark.prediction.evaluation.breakdown import DECILE
from claims_spark.prediction.evaluation.subgroups import ALL, Grouping
from claims_spark.privacy.cell_suppression import is_small_count, round_significant
from claims_spark.report.charts import Axis, Chart, Series
from claims_spark.report.redaction import is_shareable
from claims_spark.report.rows import Row
from claims_spark.report.sections.metrics import Metric, PredictedOverActual, ShareableMetrics

_MAX_GROUPS_PER_DIMENSION = 15
_AMOUNT_DIGITS = 3


@dataclass(frozen=True)
class GroupResult:
    """One shareable row of `calibration`, with the group's ROC-AUC or R² as `metric`.

    For a cost, `predicted_cost` and `actual_cost` are rounded amounts per member-month.
    """

    dimension: str
    group: str
    patients: int
    cases: int
    ratio: PredictedOverActual
    metric: Metric | None
    predicted_cost: float | None
    actual_cost: float | None


def select_shareable_groups(rows: Sequence[Row], is_amount: bool, max_count: int) -> list[Row]:
    """Return up to `max_count` of one dimension's `rows`, in order, such that neither they nor the rest are small.

    The remainder is the total less the returned groups, so the smallest of those are dropped until it is not small.
    """

    def get_counts(row: Row) -> list[int]:
        return [row["patients"], row["cases"], *([] if is_amount else [row["patients"] - row["cases"]])]

    by_size = sorted(rows, key=lambda row: -row["patients"])
    selected = [row for row in by_size if all(map(is_shareable, get_counts(row)))][:max_count]
    totals = np.sum([get_counts(row) for row in rows], axis=0)
    while selected and is_small_count(totals - np.sum([get_counts(row) for row in selected], axis=0)).any():
        selected.pop()
    return [row for row in rows if row in selected]


def _build_group(row: Row, accuracy: ShareableMetrics) -> GroupResult:
    subgroup = Grouping(row["dimension"], (row["group"],), np.zeros(0)).format_subgroup(0)
    months = row["member_months"]
    return GroupResult(
        dimension=row["dimension"],
        group=row["group"],
        patients=row["patients"],
        cases=row["cases"],
        ratio=PredictedOverActual(row["ratio"], row["lower"], row["upper"]),
        metric=accuracy.metrics.get(f"roc_auc[{subgroup}]") or accuracy.metrics.get(f"r2[{subgroup}]"),
        predicted_cost=months and round_significant(row["expected"] / months, _AMOUNT_DIGITS),
        actual_cost=months and round_significant(row["observed"] / months, _AMOUNT_DIGITS),
    )


@dataclass(frozen=True)
class CalibrationBreakdown:
    """The shareable groups of one model at one horizon. `has_omitted_groups` refers to `subgroups`."""

    deciles: list[GroupResult]
    subgroups: list[GroupResult]
    has_omitted_groups: bool

    @classmethod
    def from_rows(cls, rows: Sequence[Row], accuracy: ShareableMetrics, is_amount: bool) -> "CalibrationBreakdown":
        by_dimension: dict[str, list[Row]] = defaultdict(list)
        for row in rows if accuracy.overall else ():
            by_dimension[row["dimension"]].append(row)

        def build_groups(groups: Sequence[Row]) -> list[GroupResult]:
            selected = select_shareable_groups(groups, is_amount, _MAX_GROUPS_PER_DIMENSION)
            return [_build_group(row, accuracy) for row in selected]

        # A decile's cases are a second set of thresholds on the ranking, and could differ from `gains` by a small cell.
        deciles = build_groups(by_dimension[DECILE]) if is_amount else []
        partitions = [groups for name, groups in by_dimension.items() if name not in (ALL, DECILE) and len(groups) > 1]
        subgroups = [group for groups in partitions for group in build_groups(groups)]
        return cls(deciles, subgroups, len(subgroups) < sum(map(len, partitions)))

    @property
    def decile_chart(self) -> Chart:
        predicted = [(int(row.group), row.predicted_cost or 0) for row in self.deciles]
        actual = [(int(row.group), row.actual_cost or 0) for row in self.deciles]
        series = [
            Series.from_points("Forecast", "model", predicted, _AMOUNT_DIGITS),
            Series.from_points("Actual", "actual", actual, _AMOUNT_DIGITS),
        ]
        x_axis = Axis("Decile of the forecast", "integer")
        return Chart("Forecast and actual cost", x_axis, Axis("Cost per member-month", "amount"), series, "bar")
