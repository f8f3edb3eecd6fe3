"""Renders a chart as a PNG. Importing this package loads matplotlib, which is slow and may not be installed."""

import io
import threading

from matplotlib import rc_context
from matplotlib.figure import Figure

from dbmcp.model.chart import BarChart, Chart, Heatmap, LineChart, ScatterPlot, TrendChart, Waterfall
from dbmcp.render.chart.bars import draw_bars, draw_waterfall
from dbmcp.render.chart.fonts import make_labels_drawable
from dbmcp.render.chart.heatmap import draw_heatmap
from dbmcp.render.chart.lines import draw_lines, draw_scatter_plot
from dbmcp.render.chart.style import CAPTION_COLOR, STYLE, wrap_label
from dbmcp.render.chart.trend import draw_trend

# 1920 by 1080 pixels, the size of a widescreen slide.
FIGURE_INCHES = (10, 5.625)
DOTS_PER_INCH = 192

_matplotlib_lock = threading.Lock()  # matplotlib's settings are global


def render_chart(chart: Chart) -> tuple[bytes, list[str]]:
    """Return the PNG image, and notes on labels that could not be drawn."""
    with _matplotlib_lock:
        chart, font_families, notes = make_labels_drawable(chart)
        with rc_context(STYLE | {"font.family": font_families}):  # type: ignore[arg-type]
            return _draw_png(chart), notes


def _draw_png(chart: Chart) -> bytes:
    figure = Figure(figsize=FIGURE_INCHES, dpi=DOTS_PER_INCH, layout="constrained")
    figure.suptitle(wrap_label(chart.title, 80, max_lines=2), x=0.01, ha="left", fontsize=15)
    if chart.caption:
        caption = wrap_label(chart.caption, 140, max_lines=2)
        figure.supxlabel(caption, x=0.01, ha="left", fontsize=9, color=CAPTION_COLOR)
    _draw_content(figure, chart)
    image = io.BytesIO()
    figure.savefig(image, format="png", metadata={"Title": chart.title, "Description": chart.caption})
    return image.getvalue()


def _draw_content(figure: Figure, chart: Chart) -> None:
    match chart:
        case BarChart():
            draw_bars(figure, chart)
        case LineChart():
            draw_lines(figure, chart)
        case ScatterPlot():
            draw_scatter_plot(figure, chart)
        case Heatmap():
            draw_heatmap(figure, chart)
        case Waterfall():
            draw_waterfall(figure, chart)
        case TrendChart():
            draw_trend(figure, chart)
