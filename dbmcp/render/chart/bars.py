"""Draws bar charts and waterfalls."""

import math
from collections.abc import Sequence
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dbmcp.model.chart import BarChart, ChartSeries, Waterfall
from dbmcp.render.chart import style
from dbmcp.render.chart_labels import is_sequence
from dbmcp.render.text import get_display_width

GROUP_WIDTH = 0.8  # of the distance between two categories
MAX_LABELED_ROWS = 40  # horizontal bars
MIN_CHANGE_FRACTION = 0.1
MIN_CATEGORY_SLOTS = 4  # With fewer, a single bar would fill the chart.
MAX_LABEL_LINES = 26  # of all rows together


def draw_bars(figure: Figure, chart: BarChart) -> None:
    """Draw vertical bars, or horizontal ones if the category labels need the space."""
    labels = [str(x) for x, _ in chart.series[0].points]
    label_width = max(map(get_display_width, labels)) + 2
    are_labels_crowded = len(labels) * label_width > style.AXIS_WIDTH
    is_horizontal = are_labels_crowded and len(labels) <= MAX_LABELED_ROWS and not is_sequence(labels)
    panels = style.split_into_panels(chart)
    shape = (1, len(panels)) if is_horizontal else (len(panels), 1)
    all_axes = figure.subplots(*shape, sharex=not is_horizontal, sharey=is_horizontal, squeeze=False).ravel()
    for axes, (value_label, all_series) in zip(all_axes, panels, strict=True):
        _draw_bar_groups(axes, all_series, is_horizontal)
        value_axis = axes.xaxis if is_horizontal else axes.yaxis
        style.format_value_axis(value_axis, value_label, style.has_only_integers(all_series))
        if len(all_series) > 1:
            style.add_legend(axes, axes.containers, [series.name for series in all_series], chart.legend_title)
    if is_horizontal:
        _set_row_labels(all_axes[0], labels)
        all_axes[0].set_ylabel(style.wrap_label(chart.x_label, 50))
    else:
        style.set_category_ticks(all_axes[-1], labels)
        padding = 0.6 + max(0, MIN_CATEGORY_SLOTS - len(labels)) / 2
        all_axes[-1].set_xlim(-padding, len(labels) - 1 + padding)
        all_axes[-1].set_xlabel(style.wrap_label(chart.x_label, 80))


def draw_waterfall(figure: Figure, chart: Waterfall) -> None:
    """Draw one horizontal bar for each total, and between them a floating bar for each change."""
    axes = figure.subplots()
    bars = [chart.start, *chart.changes, chart.end]
    running_totals = list(accumulate(bar.value for bar in bars[:-1]))
    change_colors = [style.BLUE if change.value >= 0 else style.VERMILION for change in chart.changes]
    # Changes that are small next to the totals are visible only on an axis that omits zero. A bar would then
    # misrepresent a total, so a marker shows it.
    is_zoomed = 0 < max(running_totals) - min(running_totals) < MIN_CHANGE_FRACTION * abs(chart.start.value)
    totals = [chart.start.value, chart.end.value]
    if is_zoomed:
        axes.plot(totals, [0, len(bars) - 1], "|", color=style.GRAY, ms=30, mew=4)
    origins = totals if is_zoomed else [0, 0]
    starts = [origins[0], *running_totals[:-1], origins[1]]
    ends = [*running_totals, chart.end.value]
    axes.barh(
        range(len(bars)),
        [end - start for start, end in zip(starts, ends, strict=True)],
        height=0.6,
        left=starts,
        color=[style.GRAY, *change_colors, style.GRAY],
    )
    for index, total in enumerate(running_totals):
        axes.plot([total, total], [index + 0.3, index + 0.7], color=style.GRAY, lw=0.8)
    for index, text in enumerate(format_waterfall_values(chart)):
        position = (max(starts[index], ends[index]), index)
        axes.annotate(text, position, (5, 0), textcoords="offset points", va="center")
    axes.use_sticky_edges = False
    axes.margins(x=0.12)
    if min(running_totals) >= 0 and not is_zoomed:
        axes.set_xlim(left=0)
    style.format_value_axis(axes.xaxis, chart.value_label)
    if is_zoomed:
        axes.set_xlabel(f"{axes.get_xlabel()} (the axis omits zero)")
    _set_row_labels(axes, [bar.label for bar in bars])


def format_waterfall_values(chart: Waterfall) -> list[str]:
    """Return the value of each bar, with the decimal places that give the largest change three significant digits."""
    values = [bar.value for bar in (chart.start, *chart.changes, chart.end)]
    largest_change = max(map(abs, values[1:-1]), default=0)
    # A change below a billionth of the total is floating-point error.
    magnitude = largest_change if largest_change > 1e-9 * abs(values[0]) else abs(values[0]) or 1
    decimal_places = max(0, 2 - math.floor(math.log10(magnitude)))
    if all(value == round(value) for value in values):
        decimal_places = 0
    signs = ["", *["+"] * len(chart.changes), ""]
    return [f"{value:{sign}z,.{decimal_places}f}" for value, sign in zip(values, signs, strict=True)]


def _draw_bar_groups(axes: Axes, all_series: Sequence[ChartSeries], is_horizontal: bool) -> None:
    bar_width = GROUP_WIDTH / len(all_series)
    value_texts = [[style.format_number(y) for _, y in series.points] for series in all_series]
    bar_count = sum(map(len, value_texts))
    text_width = max(len(text) for texts in value_texts for text in texts) + 1
    has_room_for_values = bar_count <= MAX_LABELED_ROWS if is_horizontal else bar_count * text_width <= style.AXIS_WIDTH
    draw = axes.barh if is_horizontal else axes.bar
    for number, series in enumerate(all_series):
        offset = (number + 0.5) * bar_width - GROUP_WIDTH / 2
        positions = [index + offset for index in range(len(series.points))]
        bars = draw(positions, [y for _, y in series.points], bar_width, color=style.SERIES_COLORS[number])
        if has_room_for_values:
            axes.bar_label(bars, value_texts[number], padding=2, fontsize=_get_font_size(bar_count) - 1)
    axes.margins(*((0.16 * len(axes.figure.axes), 0.01) if is_horizontal else (0.01, 0.1 * len(axes.figure.axes))))
    draw_zero_line = axes.axvline if is_horizontal else axes.axhline
    draw_zero_line(0, color="black", lw=0.8)


def _set_row_labels(axes: Axes, labels: Sequence[str]) -> None:
    """Label horizontal bars from top to bottom."""
    max_lines = min(4, max(1, MAX_LABEL_LINES // len(labels)))
    wrapped = [style.wrap_label(label, 44, max_lines) for label in labels]
    axes.set_yticks(range(len(labels)), wrapped, fontsize=_get_font_size(len(wrapped)))
    axes.set_ylim(len(labels) - 0.4, -0.6)


def _get_font_size(row_count: int) -> float:
    return min(10, 280 / row_count)
