"""The data of the page's interactive charts, and the plotly.js library with which charts.js draws them."""

import base64
import gzip
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Literal, Self

from claims_spark.privacy.cell_suppression import round_significant

#: The points of each model's line.
Lines = dict[str, list[tuple[float, float]]]
_COMPRESSION_LEVEL = 6


@dataclass(frozen=True)
class Axis:
    label: str
    format: Literal["percent", "amount", "ratio", "integer", "date"]


@dataclass(frozen=True)
class Series:
    """One line or set of bars. `role` selects its color, and a date is an ISO 8601 string."""

    name: str
    role: Literal["model", "baseline", "actual"]
    x: list[float | str]
    y: list[float]

    @classmethod
    def from_points(
        cls,
        name: str,
        role: Literal["model", "baseline", "actual"],
        points: Iterable[tuple[float | date, float]],
        digits: int = 2,
    ) -> Self:
        """Round `points` to `digits` significant digits, so that the file holds no more than the page displays."""
        rounded = [
            (x.isoformat() if isinstance(x, date) else round_significant(x, digits), round_significant(y, digits))
            for x, y in points
        ]
        return cls(name, role, [x for x, _ in rounded], [y for _, y in rounded])


@dataclass(frozen=True)
class Chart:
    """A chart whose values must already be shareable. `reference` is a dotted line that `reference_label` names."""

    title: str
    x: Axis
    y: Axis
    series: list[Series]
    type: Literal["scatter", "bar"] = "scatter"
    reference: Literal["diagonal", "one"] | None = None
    reference_label: str = ""


def _declare_chart(title: str, x_label: str, y_label: str, diagonal_label: str = "") -> Chart:
    axes = Axis(x_label, "percent"), Axis(y_label, "percent")
    return Chart(title, *axes, [], reference="diagonal" if diagonal_label else None, reference_label=diagonal_label)


#: The chart of each type of curve, without its series.
CURVE_CHARTS = {
    "gains": _declare_chart("What contacts reach", "Contacted, from the top", "Share reached", "At random"),
    "roc": _declare_chart("ROC curve", "Non-cases flagged", "Cases flagged (recall)", "At random"),
    "precision_recall": _declare_chart("Precision and recall", "Cases flagged (recall)", "Flagged who are cases"),
    "calibration": _declare_chart("Calibration", "Predicted risk", "Share who had the outcome", "Ideal"),
    "cost_by_decile": Chart(
        title="Cost, by decile of the forecast",
        x=Axis("Mean forecast", "amount"),
        y=Axis("Mean actual cost", "amount"),
        series=[],
        reference="diagonal",
    ),
}


@cache
def encode_chart_library() -> str:
    """Return the installed plotly package's plotly.js as a gzip data URI, which is 40% of its size."""
    from plotly.offline import get_plotlyjs

    compressed = gzip.compress(get_plotlyjs().encode(), _COMPRESSION_LEVEL, mtime=0)
    return f"data:application/gzip;base64,{base64.b64encode(compressed).decode()}"
