"""Small-cell suppression for a model's metrics.

A precision, a recall or a point of a curve is a threshold on the model's ranking, and reveals the cases and controls
above it. The page uses one set of thresholds per ranking, no two of which have 1 to 10 cases or controls between them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from claims_spark.prediction.metrics.gains import Gain
from claims_spark.privacy.cell_suppression import is_small_count
from claims_spark.report.redaction import is_shareable

#: The percentages of patients at which the headline gain may be quoted, in order of preference.
HEADLINE_PERCENTS = (10, 5, 20, 1, 2, 30, 50)
_BALANCED_PREFIX = "balanced_"
_THRESHOLD_METRICS = ("precision", "recall", "f1")
_RANKING_METRICS = (
    *("roc_auc", "average_precision", "balanced_average_precision", "brier", "calibration_slope"),
    *("observed_over_expected", "r2", "mean_absolute_error", "predicted_over_actual"),
)


@dataclass(frozen=True)
class Metric:
    """A row of `metrics`, also stored in `compared.json`. For a cost target, `cases` counts patients with a cost."""

    model: str
    metric: str
    subgroup: str
    patients: int
    cases: int
    value: float | None
    lower: float | None
    upper: float | None

    @property
    def is_regression(self) -> bool:
        return self.metric.startswith(("r2", "mean_absolute_error", "predicted_over_actual"))


@dataclass(frozen=True)
class PredictedOverActual:
    """A predicted total over the observed one, with its 95% interval."""

    value: float | None
    lower: float | None
    upper: float | None

    @property
    def is_biased(self) -> bool:
        """Whether the interval, as it is displayed, excludes 1."""
        return (
            self.lower is not None and self.upper is not None and not round(self.lower, 2) <= 1 <= round(self.upper, 2)
        )


@dataclass(frozen=True)
class _OperatingPoint:
    """The number of cases and of controls above one threshold of a ranking."""

    cases: float
    controls: float

    def is_close_to(self, other: "_OperatingPoint") -> bool:
        differences = (self.cases - other.cases, self.controls - other.controls)
        return any(is_small_count(round(abs(count))) for count in differences)


@dataclass(frozen=True)
class ShareableMetrics:
    """One model's shareable `metrics` by name, and its shareable `gains` in ascending order of `percent`."""

    metrics: dict[str, Metric]
    gains: list[Gain]

    @property
    def overall(self) -> Metric | None:
        """ROC-AUC, or R² for a cost."""
        return self.metrics.get("roc_auc") or self.metrics.get("r2")

    @property
    def prevalence(self) -> float:
        """The fraction of the test rows that are cases, weighted for censoring. It requires an `overall` metric."""
        if total := self.gain_at(100):
            return total.cases / total.contacted
        assert self.overall
        return self.overall.cases / self.overall.patients

    @property
    def predicted_over_actual(self) -> PredictedOverActual | None:
        """The ratio of the totals, in the same direction for a risk as for a cost."""
        if metric := self.metrics.get("predicted_over_actual"):
            return PredictedOverActual(metric.value, metric.lower, metric.upper)
        if metric := self.metrics.get("observed_over_expected"):
            inverses = (1 / value if value else None for value in (metric.value, metric.upper, metric.lower))
            return PredictedOverActual(*inverses)
        return None

    def gain_at(self, percent: float) -> Gain | None:
        return next((gain for gain in self.gains if gain.percent == percent), None)

    def get_roc_points(self) -> list[tuple[float, float]]:
        controls = self.gains[-1].contacted - self.gains[-1].cases
        return [(0, 0), *(((gain.contacted - gain.cases) / controls, gain.reached) for gain in self.gains)]

    def compute_roc_area(self) -> float:
        x, y = np.array(self.get_roc_points()).T
        return float(np.diff(x) @ (y[1:] + y[:-1]) / 2)


def _compute_operating_point(metrics: Mapping[str, Metric], total: _OperatingPoint, prefix: str) -> _OperatingPoint:
    precision = metrics[f"{prefix}precision"].value
    cases = (metrics[f"{prefix}recall"].value or 0) * total.cases
    controls = cases * (1 / precision - 1) if precision else 0
    if prefix == _BALANCED_PREFIX:
        controls *= total.controls / total.cases
    return _OperatingPoint(cases, controls)


def select_shareable_metrics(
    metrics: Sequence[Metric], gains: Sequence[Gain], with_thresholds: bool
) -> ShareableMetrics:
    """Return the `metrics` and `gains` of one model that reveal no cell of 1 to 10 patients, alone or together."""
    is_amount = any(metric.is_regression for metric in metrics)
    metrics = [metric for metric in metrics if is_shareable(metric.cases)]
    by_name = {metric.metric: metric for metric in metrics if is_amount or is_shareable(metric.patients - metric.cases)}
    visible = {name: metric for name, metric in by_name.items() if name.partition("[")[0] in _RANKING_METRICS}
    overall = ShareableMetrics(visible, []).overall
    if overall is None:
        return ShareableMetrics({}, [])
    # The gains are weighted for censoring, and the metrics' counts are not.
    case_count = gains[-1].cases if gains else overall.cases
    total = _OperatingPoint(case_count, 0 if is_amount else overall.patients - case_count)
    points = [_OperatingPoint(0, 0), total]

    def try_add(point: _OperatingPoint) -> bool:
        if is_separated := not any(map(point.is_close_to, points)):
            points.append(point)
        return is_separated

    def select_gains(percents: Sequence[float]) -> list[Gain]:
        ordered = [gain for percent in percents for gain in gains if gain.percent == percent]
        return [g for g in ordered if try_add(_OperatingPoint(g.cases, 0 if is_amount else g.contacted - g.cases))]

    selected = select_gains(HEADLINE_PERCENTS[:1])
    for prefix in ("", _BALANCED_PREFIX) if with_thresholds and not is_amount else ():
        if try_add(_compute_operating_point(by_name, total, prefix)):
            visible |= {prefix + name: by_name[prefix + name] for name in _THRESHOLD_METRICS}
    selected += select_gains(HEADLINE_PERCENTS[1:])
    selected += select_gains([gain.percent for gain in gains if gain.percent not in HEADLINE_PERCENTS])
    return ShareableMetrics(visible, sorted(selected, key=lambda gain: gain.percent))
