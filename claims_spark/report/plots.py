"""The report's static plots, as PNG images."""

import io
import itertools
import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from claims_spark.common.arrays import Array
from claims_spark.report import GENERATOR_MARKER
from claims_spark.report.charts import CURVE_CHARTS, Lines

# Okabe and Ito's palette, which is safe for color-blind readers.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_DIAGONAL_COLOR = "#bbbbbb"
_SIZE_INCHES = (4.2, 4.4)
_DOTS_PER_INCH = 140
_PALETTE_SIZE = 32
_MAX_CAPTION_CHARACTERS = 58
# A curve with more points than this is drawn without markers.
_MAX_MARKED_POINTS = 12
# The axes run a little past the highest value, so that a line along it is not clipped.
_AXIS_HEADROOM = 1.03


def _create_figure(title: str) -> tuple[Figure, Axes]:
    figure = Figure(_SIZE_INCHES, _DOTS_PER_INCH, layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _render_png(figure: Figure, legend_columns: int) -> bytes:
    """Add a legend below `figure` and return it as a PNG image, with a palette that cuts its size to a third."""
    legend = figure.legend(loc="outside lower left", frameon=False, fontsize=8, ncols=legend_columns)
    # Captions come from the user's data, where a dollar sign does not start a formula.
    for text in legend.get_texts():
        text.set_parse_math(False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    metadata = PngInfo()
    metadata.add_text("Software", GENERATOR_MARKER)
    image = io.BytesIO()
    pixels.quantize(_PALETTE_SIZE, Image.Quantize.MAXCOVERAGE).save(image, "png", pnginfo=metadata)
    return image.getvalue()


def plot_clusters(title: str, coordinates: Array, labels: Array, captions: Mapping[int, str]) -> bytes:
    """Return a PNG scatter plot of `coordinates`, colored by cluster label, of only the clusters in `captions`."""
    figure, axes = _create_figure(title)
    colors = itertools.cycle(_COLORS)
    for cluster, name in captions.items():
        x, y = coordinates[labels == cluster].T
        caption = textwrap.shorten(name, _MAX_CAPTION_CHARACTERS, placeholder="…")
        axes.scatter(x, y, s=20, alpha=0.8, color=next(colors), linewidths=0, label=caption)
    axes.set(xticks=[], yticks=[])
    return _render_png(figure, legend_columns=1)


def plot_curve(curve_type: str, lines: Lines, display_names: Mapping[str, str]) -> bytes:
    """Return a PNG plot of `lines`. A model's index in `display_names` sets its color, which all plots share."""
    chart = CURVE_CHARTS[curve_type]
    figure, axes = _create_figure(chart.title)
    for index, (model, color) in enumerate(zip(display_names, itertools.cycle(_COLORS))):
        if model in lines:
            x, y = zip(*lines[model], strict=True)
            marker = "o" if len(x) <= _MAX_MARKED_POINTS else ""
            width, z_order = (2.4, 3) if index == 0 else (1.2, 2)
            caption = textwrap.shorten(display_names[model], _MAX_CAPTION_CHARACTERS // 2, placeholder="…")
            axes.plot(x, y, color=color, label=caption, linewidth=width, zorder=z_order, marker=marker, markersize=3)

    # With axis limits of 1, the risks of a rare disease would all lie in one corner.
    max_value = max(max(point) for points in lines.values() for point in points)
    if chart.reference == "diagonal":
        axes.plot([0, max_value], [0, max_value], color=_DIAGONAL_COLOR, linestyle=":", zorder=0)
    limits = (0, max_value * _AXIS_HEADROOM)
    axes.set(xlabel=chart.x.label, ylabel=chart.y.label, xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter("{x:,.0f}" if chart.x.format == "amount" else PercentFormatter(1))
    return _render_png(figure, legend_columns=2)
