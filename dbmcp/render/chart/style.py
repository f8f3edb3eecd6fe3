"""The palette, number formats, labels and axes that all charts share."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from dbmcp.model.chart import ChartSeries, SeriesChart
from dbmcp.render.chart_labels import is_sequence
from dbmcp.render.text import get_display_width

# The Okabe-Ito palette, which color-blind readers can distinguish, with gray in place of its yellow.
BLUE, VERMILION, GRAY = "#0072b2", "#d55e00", "#666666"
SERIES_COLORS = (BLUE, "#e69f00", "#009e73", "#cc79a7", VERMILION, GRAY, "#56b4e9", "#000000")
CAPTION_COLOR = "#555555"
STYLE = {
    "text.parse_math": False,  # Otherwise `$` would start a formula.
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e3e3e3",
    "legend.frameon": False,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.1,
}

AXIS_WIDTH = 96  # how many characters of tick labels fit along the x axis
MAX_SCALE_RATIO = 20  # a series this many times smaller than another would be flat on a common axis
MAX_PANELS = 4
MAX_ROTATED_LABELS = 45


def format_number(value: float) -> str:
    """Return `value` with thousands separators and three or four significant digits, keeping its whole part."""
    if math.isnan(value):
        return ""
    if 100 <= abs(value) < 1e15:
        return f"{value:,.{0 if abs(value) >= 1000 else 1}f}".removesuffix(".0")
    return f"{value + 0.0:.{4 if abs(value) >= 10 else 3}g}"  # Adding zero removes the sign of -0.0.


def wrap_label(text: str, width: int, max_lines: int = 1) -> str:
    """Return `text` on at most `max_lines` lines of about `width` Latin characters.

    Longer text loses its middle, since labels with a common start differ at their end.
    """
    if get_display_width(text) <= width:
        return text
    line_length = max(2, width * len(text) // get_display_width(text))
    lines = textwrap.wrap(text[: 2 * width * max_lines], line_length)
    if len(lines) > max_lines:
        tail_length = line_length // 3
        last_line = " ".join(lines[max_lines - 1 :])[: line_length - tail_length]
        lines[max_lines - 1 :] = [f"{last_line}…{text[len(text) - tail_length :]}"]
    return "\n".join(lines)


def format_value_axis(axis: Axis, label: str, is_integer: bool = False) -> None:
    """Give `axis` its label, grid lines, and ticks with thousands separators."""
    axis.set_label_text(wrap_label(label, 40, max_lines=2))
    axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=is_integer))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.15g}"))
    axis.grid(True)


def set_category_ticks(axes: Axes, labels: Sequence[str]) -> None:
    """Label the x positions 0, 1, ... with `labels`. If they would overlap, rotate names and thin out a sequence."""
    labels = [wrap_label(label, 20) for label in labels]
    step = math.ceil(len(labels) * (max(map(get_display_width, labels)) + 2) / AXIS_WIDTH)
    if step > 1 and not is_sequence(labels):
        step = math.ceil(len(labels) / MAX_ROTATED_LABELS)
        axes.set_xticks(range(0, len(labels), step), labels[::step], fontsize=8, rotation=45, rotation_mode="xtick")
    else:
        axes.set_xticks(range(0, len(labels), step), labels[::step], fontsize=9)


def add_legend(axes: Axes, handles: Sequence[Artist], names: Sequence[str], title: str) -> None:
    """Add a legend to the right of `axes`."""
    labels = [wrap_label(name, 24, max_lines=2) for name in names]
    axes.legend(handles, labels, title=wrap_label(title, 24), loc="upper left", bbox_to_anchor=(1, 1))


def split_into_panels(chart: SeriesChart) -> list[tuple[str, Sequence[ChartSeries]]]:
    """Return the value label and the series of each panel. Columns of very different scale get a panel each."""
    scales = [max((abs(y) for _, y in series.points if not math.isnan(y)), default=0) for series in chart.series]
    if not chart.legend_title and len(scales) <= MAX_PANELS and max(scales) > MAX_SCALE_RATIO * min(scales):
        return [(series.name, [series]) for series in chart.series]
    return [(chart.value_label, chart.series)]


def has_only_integers(all_series: Sequence[ChartSeries]) -> bool:
    """Return whether no y value has a fraction."""
    return all(math.isnan(y) or y.is_integer() for series in all_series for _, y in series.points)
