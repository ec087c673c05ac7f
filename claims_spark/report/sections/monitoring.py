"""The state of the feed and of each target's model on every date that was scored or validated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from claims_spark.prediction.monitoring.differences import Status
from claims_spark.privacy.cell_suppression import is_small_count
from claims_spark.report.charts import Axis, Chart, Series
from claims_spark.report.redaction import is_shareable
from claims_spark.report.rows import Row
from claims_spark.report.sections.metrics import ShareableMetrics

_MAX_DAYS_PER_MONTH = 31
_MEMBER_COUNT = "number eligible"
_VISIT_RATE = ("all visits", "months with a visit per member")
_NEW_SUBJECT = "a source or setting that is new"


@dataclass(frozen=True)
class FeedDifference:
    """A subject's largest difference from the training claims. `ratio` is None if it is infinite or not shareable."""

    subject: str
    statistic: str
    first_date: date | None
    last_date: date | None
    ratio: float | None
    is_fault: bool


def _get_shareable_ratio(row: Row, member_count: float) -> float | None:
    """Return the rounded ratio of a row of `monitoring`, unless it implies a count of 1 to 10 members."""
    if row["ratio"] is None or not is_shareable(round(member_count)):
        return None
    rates = [row["observed"], 1 - row["observed"]] if row["observed"] <= 1 else [row["observed"]]
    return None if any(is_small_count(rate * member_count) for rate in rates) else round(row["ratio"], 2)


def _is_monthly(row: Row) -> bool:
    return bool(row["first_date"]) and (row["last_date"] - row["first_date"]).days < _MAX_DAYS_PER_MONTH


def _get_priority(row: Row) -> tuple[bool, bool, float]:
    """Return a sort key: accepted faults first, then the whole look-back before a month, then the largest ratio."""
    return row["status"] == Status.DRIFT, _is_monthly(row), -abs(math.log(row["ratio"] or 1e-9))


@dataclass(frozen=True)
class FeedState:
    """One batch's `differences` by priority, and the ratio of visits in each month of its look-back."""

    differences: list[FeedDifference]
    visit_ratios: list[tuple[date, float]]

    @classmethod
    def from_rows(cls, rows: Sequence[Row]) -> "FeedState":
        """Summarize one batch's `rows` of `monitoring`."""
        member_count = next((row["observed"] for row in rows if row["statistic"] == _MEMBER_COUNT), 0)
        differences: dict[str, FeedDifference] = {}
        for row in sorted((row for row in rows if row["status"] != Status.OK), key=_get_priority):
            # A name that the training claims lack may be a single patient's value.
            subject = row["subject"] if row["expected"] else _NEW_SUBJECT
            dates = row["first_date"], row["last_date"]
            ratio, is_fault = _get_shareable_ratio(row, member_count), row["status"] != Status.DRIFT
            differences.setdefault(subject, FeedDifference(subject, row["statistic"], *dates, ratio, is_fault))
        visit_ratios = {
            row["last_date"]: ratio
            for row in rows
            if (row["subject"], row["statistic"]) == _VISIT_RATE and _is_monthly(row)
            if (ratio := _get_shareable_ratio(row, member_count)) is not None
        }
        return cls(list(differences.values()), sorted(visit_ratios.items()))


@dataclass(frozen=True)
class ScoreState:
    """One batch of `score`. `mean` is the ranked members' rounded mean forecast for the longest horizon."""

    as_of: date
    model_id: str
    horizon_days: int | None
    is_amount: bool
    ranked_count: int
    mean: float | None
    feed: FeedState | None


@dataclass(frozen=True)
class ValidationState:
    """One batch of `validate`. A batch of an earlier release has None for the two conclusions."""

    as_of: date
    model_id: str
    accuracy: ShareableMetrics
    is_calibrated: bool | None
    beats_baselines: bool | None


@dataclass(frozen=True)
class TargetHistory:
    """The batches of one target, in ascending order of date."""

    name: str
    scores: list[ScoreState]
    validations: list[ValidationState]

    @property
    def charts(self) -> list[Chart]:
        """The mean forecast by date, and the latest feed's visits by month, if they have at least two points."""
        if not self.scores:
            return []
        latest = self.scores[-1]
        means = [
            (state.as_of, state.mean)
            for state in self.scores
            if state.mean is not None
            and (state.is_amount, state.horizon_days) == (latest.is_amount, latest.horizon_days)
        ]
        visit_ratios = latest.feed.visit_ratios if latest.feed else []
        charts = [
            Chart(
                title="The mean forecast",
                x=Axis("Scored as of", "date"),
                y=Axis("Mean forecast cost", "amount") if latest.is_amount else Axis("Mean risk", "percent"),
                series=[Series.from_points("Ranked members", "model", means, digits=3)],
            ),
            Chart(
                title="Visits in the latest feed",
                x=Axis("Month ending", "date"),
                y=Axis("Members with a visit, observed ÷ expected", "ratio"),
                series=[Series.from_points("All visits", "model", visit_ratios, digits=3)],
                reference="one",
                reference_label="As in training",
            ),
        ]
        return [chart for chart in charts if len(chart.series[0].x) > 1]
