"""Draws a trend, with its weekends, average, peak, baseline and incomplete periods."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dbmcp.model import periods
from dbmcp.model.chart import TrendChart
from dbmcp.model.trend import SeriesValue, Trend
from dbmcp.render.chart.style import GRAY, SERIES_COLORS, add_legend, format_number, format_value_axis
from dbmcp.render.trend import compute_rounded_mean

MAX_BARS = 120
MAX_TICKS = 8
WEEKEND_COLOR = "#8ec6e8"


def draw_trend(figure: Figure, chart: TrendChart) -> None:
    """Draw bars for one count or sum, and lines otherwise."""
    trend = chart.trend
    axes = figure.subplots()
    if trend.group_series or not trend.is_zero_when_empty or len(trend.points) > MAX_BARS:
        _draw_lines(axes, trend)
    else:
        _draw_bars(axes, trend)
    values = [value for series in trend.displayed_series for value in series.values if value is not None]
    format_value_axis(axes.yaxis, chart.value_label, all(value == int(value) for value in values))
    _label_time_axis(axes, trend)


def _draw_bars(axes: Axes, trend: Trend) -> None:
    heights = _convert_to_floats(trend.overall_series.values)
    is_weekend = [trend.period == "day" and point.start.weekday() >= 5 for point in trend.points]
    bars = axes.bar(
        range(len(heights)), heights, color=[WEEKEND_COLOR if weekend else SERIES_COLORS[0] for weekend in is_weekend]
    )
    for bar, point in zip(bars, trend.points, strict=True):
        if point.exclusion_reason:
            bar.set(facecolor="white", edgecolor=SERIES_COLORS[0], hatch="////")
    legend_patches = []
    if any(is_weekend):
        legend_patches += [Patch(color=SERIES_COLORS[0], label="weekday"), Patch(color=WEEKEND_COLOR, label="weekend")]
    if exclusion_label := _format_exclusion_legend(trend):
        legend_patches.append(Patch(facecolor="white", edgecolor=SERIES_COLORS[0], hatch="////", label=exclusion_label))
    axes.margins(y=0.1)  # space for the peak's label
    lines = []
    complete_values = trend.complete_period_values
    if len(complete_values) > 1:
        average = compute_rounded_mean([value for _, value in complete_values])
        lines = [axes.axhline(float(average), color=SERIES_COLORS[4], ls="--", lw=1, label=f"average {average:,f}")]
        start, peak = max(complete_values, key=lambda pair: pair[1])
        peak_position = ([point.start for point in trend.points].index(start), float(peak))
        axes.annotate(format_number(float(peak)), peak_position, (0, 3), textcoords="offset points", ha="center")
    if trend.baseline_name:
        baseline_values = _convert_to_floats(trend.overall_series.baseline_values)
        lines += axes.plot(
            baseline_values, color="black", marker="o", lw=1.2, ms=3.5, label=_format_baseline_legend(trend)
        )
    if handles := [*legend_patches, *lines]:
        axes.legend(handles=handles, loc="lower right", bbox_to_anchor=(1, 1), ncols=len(handles), borderaxespad=0)


def _draw_lines(axes: Axes, trend: Trend) -> None:
    names = [series.name for series in trend.displayed_series]
    handles = []
    for series, color in zip(trend.displayed_series, SERIES_COLORS, strict=False):
        values = _convert_to_floats(series.values)
        complete_values = [
            math.nan if point.exclusion_reason else value for point, value in zip(trend.points, values, strict=True)
        ]
        excluded_indexes = [index for index, point in enumerate(trend.points) if point.exclusion_reason]
        axes.plot(values, color=color, ls=":", lw=1)
        handles += axes.plot(complete_values, color=color, marker="o", lw=1.5, ms=3.5 if len(values) <= MAX_BARS else 1)
        axes.plot(excluded_indexes, [values[index] for index in excluded_indexes], "o", color=color, mfc="white", ms=5)
        if trend.baseline_name:
            axes.plot(_convert_to_floats(series.baseline_values), color=color, ls="--", lw=1.2, alpha=0.6)
    if trend.baseline_name:
        handles += axes.plot([], [], color=GRAY if trend.group_series else SERIES_COLORS[0], ls="--", lw=1.2)
        names = [*names, _format_baseline_legend(trend)]
    elif not trend.group_series:
        handles = []
        names = []
    if exclusion_label := _format_exclusion_legend(trend):
        handles += axes.plot([], [], "o", color="black", mfc="white", ms=5)
        names = [*names, exclusion_label]
    if handles:
        add_legend(axes, handles, names, trend.group_by)
    if trend.is_zero_when_empty:
        axes.set_ylim(bottom=min(0, axes.dataLim.ymin * 1.05))


def _label_time_axis(axes: Axes, trend: Trend) -> None:
    step = math.ceil(len(trend.points) / (5 if trend.period == "hour" else MAX_TICKS))
    if trend.period == "day" and step > 2:
        step = math.ceil(step / 7) * 7  # Every tick falls on the same weekday.
    tick_indexes = range(0, len(trend.points), step)
    axes.set_xticks(
        tick_indexes,
        [periods.format_period_label(trend.points[index].start, trend.period) for index in tick_indexes],
        fontsize=9,
    )
    axes.set_xlim(-1, len(trend.points))
    zone_suffix = "" if " " in trend.timezone_label else f", {trend.timezone_label}"  # only the name of a zone
    axes.set_xlabel(periods.format_time_window(trend.window) + zone_suffix)


def _format_baseline_legend(trend: Trend) -> str:
    if trend.baseline_name == "last year" or not trend.comparison:
        return trend.baseline_name
    return periods.format_time_window(trend.comparison.previous_interval)


def _format_exclusion_legend(trend: Trend) -> str:
    return " or ".join(dict.fromkeys(point.exclusion_reason for point in trend.points if point.exclusion_reason))


def _convert_to_floats(values: list[SeriesValue]) -> list[float]:
    return [math.nan if value is None else float(value) for value in values]
