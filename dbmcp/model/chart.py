"""What a chart shows, independent of the library that draws it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from dbmcp.model.trend import Trend

MAX_SERIES = 8  # the number of colors in the palette

type AxisValue = str | float | datetime


class ChartSeries(NamedTuple):
    """One line, one color of bars, or one color of points."""

    name: str
    points: Sequence[tuple[AxisValue, float]]  # x and y; y is NaN for NULL
    point_labels: Sequence[str] = ()  # only in a scatter plot


class WaterfallBar(NamedTuple):
    """A total, or a signed change, in a waterfall."""

    label: str
    value: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Chart:
    """The text that every chart has."""

    title: str
    value_label: str  # names the measured value, on its axis or color bar
    caption: str = ""  # a qualification, such as that the result is truncated


@dataclass(frozen=True, slots=True, kw_only=True)
class SeriesChart(Chart):
    """One or several series over a common x axis."""

    x_label: str
    series: Sequence[ChartSeries]
    legend_title: str = ""  # the column whose values name the series; empty if each series is a column


class BarChart(SeriesChart):
    """Its x values are strings, and every series has the same ones in the same order."""


class LineChart(SeriesChart):
    """Its x values are all numbers, all times, or strings as in a BarChart."""


class ScatterPlot(SeriesChart):
    """Its x values are all numbers or all times."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Heatmap(Chart):
    """A matrix of values."""

    x_label: str
    y_label: str
    column_labels: Sequence[str]
    row_labels: Sequence[str]
    values: Sequence[Sequence[float]]  # by row; NaN where there is no value


@dataclass(frozen=True, slots=True, kw_only=True)
class Waterfall(Chart):
    """Two totals, and the changes that lead from `start` to `end`."""

    start: WaterfallBar
    changes: Sequence[WaterfallBar]
    end: WaterfallBar


@dataclass(frozen=True, slots=True, kw_only=True)
class TrendChart(Chart):
    """A time series, with its weekends and incomplete periods."""

    trend: Trend
