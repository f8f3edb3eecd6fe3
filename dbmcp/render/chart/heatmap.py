"""Draws a heatmap, such as a cohort table."""

import math

from matplotlib import colors, ticker
from matplotlib.figure import Figure

from dbmcp.model.chart import Heatmap
from dbmcp.render.chart import style

MAX_ROW_LABELS = 40
DARK_LUMINANCE = 0.5
MISSING_VALUE_COLOR = "#c8c8c8"


def draw_heatmap(figure: Figure, chart: Heatmap) -> None:
    """Draw the matrix, with the values in its cells if they fit. Values of both signs get two hues."""
    axes = figure.subplots()
    cells = [
        (column_index, row_index, value)
        for row_index, row in enumerate(chart.values)
        for column_index, value in enumerate(row)
        if not math.isnan(value)
    ]
    values = [value for _, _, value in cells]
    has_both_signs = min(values, default=0) < 0 < max(values, default=0)
    if has_both_signs:
        axes.set_facecolor(MISSING_VALUE_COLOR)  # White is zero on this color scale.
    image = axes.imshow(
        chart.values,
        aspect="auto",
        interpolation="nearest",
        cmap="RdBu" if has_both_signs else "YlGnBu",
        norm=colors.CenteredNorm() if has_both_signs else None,
    )
    color_bar = figure.colorbar(image, format=ticker.StrMethodFormatter("{x:,.15g}"), pad=0.02, aspect=30)
    color_bar.set_label(style.wrap_label(chart.value_label, 50))

    text_width = max((len(style.format_number(value)) for value in values), default=0) + 1
    font_size = min(10, 260 / len(chart.row_labels), 800 / (len(chart.column_labels) * text_width))
    if font_size >= 6:
        for column_index, row_index, value in cells:
            red, green, blue, _ = image.to_rgba(value)  # type: ignore[arg-type]
            color = "white" if 0.3 * red + 0.59 * green + 0.11 * blue < DARK_LUMINANCE else "black"
            text = style.format_number(value)
            axes.text(column_index, row_index, text, ha="center", va="center", fontsize=font_size, color=color)

    row_step = math.ceil(len(chart.row_labels) / MAX_ROW_LABELS)
    row_labels = [style.wrap_label(label, 30) for label in chart.row_labels[::row_step]]
    axes.set_yticks(range(0, len(chart.row_labels), row_step), row_labels, fontsize=min(9, 240 / len(row_labels)))
    style.set_category_ticks(axes, chart.column_labels)
    axes.set_xlabel(style.wrap_label(chart.x_label, 80))
    axes.set_ylabel(style.wrap_label(chart.y_label, 50))
    axes.spines[:].set_visible(False)
