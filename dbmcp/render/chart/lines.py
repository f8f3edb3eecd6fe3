"""Draws line charts and scatter plots."""

from datetime import datetime
from itertools import pairwise
from typing import Any

from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dbmcp.model.chart import LineChart, ScatterPlot, SeriesChart
from dbmcp.render.chart import style
from dbmcp.render.chart_labels import format_times

MAX_MARKED_POINTS = 60
MARKERS = "os^Dv<>P"  # The shape repeats what the color says, for readers who cannot tell the colors apart.
YEARS = range(1900, 2101)


def draw_lines(figure: Figure, chart: LineChart) -> None:
    """Draw one line for each series. A NULL is a gap."""
    categories = list(dict.fromkeys(x for x, _ in chart.series[0].points if isinstance(x, str)))
    positions: dict[Any, int] = {category: index for index, category in enumerate(categories)}
    panels = style.split_into_panels(chart)
    all_axes = figure.subplots(len(panels), sharex=True, squeeze=False).ravel()
    for axes, (value_label, all_series) in zip(all_axes, panels, strict=True):
        for series, color, marker in zip(all_series, style.SERIES_COLORS, MARKERS, strict=False):
            points = sorted(((positions.get(x, x), y) for x, y in series.points), key=lambda point: point[0])
            marker_size = 4 if len(points) <= MAX_MARKED_POINTS else 1
            axes.plot(*zip(*points, strict=True), color=color, marker=marker, ms=marker_size, lw=1.6)
        style.format_value_axis(axes.yaxis, value_label, style.has_only_integers(all_series))
        if len(all_series) > 1:
            style.add_legend(axes, axes.get_lines(), [series.name for series in all_series], chart.legend_title)
    if categories:
        style.set_category_ticks(all_axes[-1], categories)
    else:
        _format_continuous_x_axis(all_axes[-1], chart)
    all_axes[-1].set_xlabel(style.wrap_label(chart.x_label, 80))


def draw_scatter_plot(figure: Figure, chart: ScatterPlot) -> None:
    """Draw the points of each series, with their labels if they have any."""
    axes = figure.subplots()
    for series, color, marker in zip(chart.series, style.SERIES_COLORS, MARKERS, strict=False):
        axes.plot(*zip(*series.points, strict=True), ls="", color=color, marker=marker, ms=5, alpha=0.7, mew=0)
        point: Any  # matplotlib's annotations omit times
        for label, point in zip(series.point_labels, series.points, strict=False):
            axes.annotate(style.wrap_label(label, 20), point, (4, 3), textcoords="offset points", fontsize=8)
    style.format_value_axis(axes.yaxis, chart.value_label, style.has_only_integers(chart.series))
    _format_continuous_x_axis(axes, chart)
    axes.set_xlabel(style.wrap_label(chart.x_label, 80))
    if len(chart.series) > 1:
        style.add_legend(axes, axes.get_lines(), [series.name for series in chart.series], chart.legend_title)


def _format_continuous_x_axis(axes: Axes, chart: SeriesChart) -> None:
    x_values = [x for series in chart.series for x, _ in series.points]
    if isinstance(x_values[0], datetime):
        _format_time_axis(axes, sorted({x for x in x_values if isinstance(x, datetime)}))
        return
    style.format_value_axis(axes.xaxis, chart.x_label, all(isinstance(x, float) and x.is_integer() for x in x_values))
    if all(x in YEARS for x in x_values):
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))  # 2024, not 2,024


def _format_time_axis(axes: Axes, times: list[datetime]) -> None:
    """Label each of the sorted `times` if the labels fit, and else let matplotlib choose round times."""
    labels = format_times(times)
    label_fraction = (len(labels[0]) + 2) / style.AXIS_WIDTH
    if all(later - earlier >= label_fraction * (times[-1] - times[0]) for earlier, later in pairwise(times)):
        axes.set_xticks(dates.date2num(times), labels, fontsize=9)  # type: ignore[no-untyped-call]
        return
    locator = dates.AutoDateLocator(minticks=3, maxticks=12)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
