"""A target's shareable curves, as charts for the page and as lines for the PNG plots."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from claims_spark.report.charts import CURVE_CHARTS, Chart, Lines, Series
from claims_spark.report.rows import Row
from claims_spark.report.sections.metrics import ShareableMetrics

# With few cases a curve has few points, and would understate the model's ROC-AUC.
_MAX_ROC_AREA_ERROR = 0.015
_MIN_CURVE_POINTS = 3


def build_lines(accuracy_by_model: Mapping[str, ShareableMetrics], curves: Sequence[Row]) -> dict[str, Lines]:
    """Return the lines of each type of curve, from the shareable gains and from the rows of `curves`."""
    lines: dict[str, Lines] = defaultdict(dict)
    for name, accuracy in accuracy_by_model.items():
        if len(accuracy.gains) >= _MIN_CURVE_POINTS:
            lines["gains"][name] = [(0, 0), *((gain.percent / 100, gain.reached) for gain in accuracy.gains)]
        area = accuracy.metrics["roc_auc"].value if accuracy.gains and "roc_auc" in accuracy.metrics else None
        if area is not None and abs(accuracy.compute_roc_area() - area) <= _MAX_ROC_AREA_ERROR:
            lines["roc"][name] = accuracy.get_roc_points()
            lines["precision_recall"][name] = [(gain.reached, gain.cases / gain.contacted) for gain in accuracy.gains]
    for point in curves:
        if point["curve"] in ("calibration", "cost_by_decile") and accuracy_by_model[point["model"]].overall:
            lines[point["curve"]].setdefault(point["model"], []).append((point["x"], point["y"]))
    return lines


def build_curve_chart(curve_type: str, lines: Lines, display_names: Mapping[str, str]) -> Chart:
    """Return the chart of the models in `display_names`, which are the best model and optionally one baseline."""
    series = [
        Series.from_points(name, "baseline" if index else "model", lines[model])
        for index, (model, name) in enumerate(display_names.items())
        if model in lines
    ]
    return replace(CURVE_CHARTS[curve_type], series=series)
