"""Decides which columns of a query's result become the axes and series of a chart."""

import math

from dbmcp.analysis.result_chart.columns import ChartColumn, is_unique, read_column
from dbmcp.analysis.result_chart.series import build_bars_or_lines, limit_categories
from dbmcp.errors import RequestError
from dbmcp.model.chart import MAX_SERIES, AxisValue, Chart, ChartSeries, Heatmap, ScatterPlot
from dbmcp.model.rows import QueryResult
from dbmcp.render.chart_labels import capitalize_first, format_name
from dbmcp.render.text import format_count

MAX_LABELED_POINTS = 30


def build_result_chart(kind: str, result: QueryResult, title: str | None) -> Chart:
    """Return a chart of `result`. Raise RequestError, with the columns to select, if its shape does not suit `kind`."""
    if not result.rows:
        raise RequestError("the result has no rows")
    columns = [read_column(column, [row[index] for row in result.rows]) for index, column in enumerate(result.columns)]
    if not any(column.numbers for column in columns):
        raise RequestError("no column is numeric. Select a label and a number, and cast numbers stored as text")
    omissions = [f"first {format_count(len(result.rows), 'row')} only; more exist"] if result.is_truncated else []
    if kind == "heatmap":
        return _build_heatmap(columns, title, omissions)
    if kind == "scatter":
        return _build_scatter_plot(columns, title, omissions)
    return build_bars_or_lines(kind == "line", columns, title, omissions)


def _build_scatter_plot(columns: list[ChartColumn], title: str | None, omissions: list[str]) -> Chart:
    axis_columns = [column for column in columns if column.is_ordered]
    axis_columns.sort(key=lambda column: column.is_identifier)
    if len(axis_columns) < 2 or not any(column.numbers for column in axis_columns[:2]):
        raise RequestError("a scatter plot needs two numeric columns, x and y, and optionally a label")
    x_column, y_column = sorted(axis_columns[:2], key=lambda column: bool(column.numbers))  # A time is x.
    row_count = len(x_column.labels)
    text_columns = [column for column in columns if not column.is_ordered]
    group_column = next((c for c in text_columns if len(set(c.labels)) <= min(MAX_SERIES, row_count - 1)), None)
    label_column = next((c for c in text_columns if c is not group_column and row_count <= MAX_LABELED_POINTS), None)

    x_values, y_values = x_column.axis_values, y_column.numbers
    points_by_name: dict[str, list[tuple[AxisValue, float]]] = {}
    labels_by_name: dict[str, list[str]] = {}
    for index, (x, y) in enumerate(zip(x_values, y_values, strict=True)):
        if x is not None and not math.isnan(y):
            name = group_column.labels[index] if group_column else y_column.name
            points_by_name.setdefault(name, []).append((x, y))
            labels_by_name.setdefault(name, []).extend([label_column.labels[index]] if label_column else [])
    if not points_by_name:
        raise RequestError(f"no row has both {x_column.name} and {y_column.name}")
    if null_count := row_count - sum(map(len, points_by_name.values())):
        omissions.append(f"{null_count:,} of {row_count:,} rows have a NULL and are left out")
    return ScatterPlot(
        title=title or capitalize_first(f"{format_name(y_column.name)} against {format_name(x_column.name)}"),
        value_label=format_name(y_column.name),
        caption="; ".join(omissions),
        x_label=format_name(x_column.name),
        series=[ChartSeries(name, points, labels_by_name[name]) for name, points in points_by_name.items()],
        legend_title=format_name(group_column.name) if group_column else "",
    )


def _build_heatmap(columns: list[ChartColumn], title: str | None, omissions: list[str]) -> Chart:
    if len(columns) != 3 or not columns[2].numbers:
        raise RequestError("a heatmap needs three columns: the row, the column and a number")
    y_column, x_column, value_column = columns
    if not is_unique([y_column, x_column]):
        raise RequestError(f"a pair of {y_column.name} and {x_column.name} repeats. GROUP BY both")
    row_labels = limit_categories(y_column, y_column.list_categories(), omissions)
    column_labels = limit_categories(x_column, x_column.list_categories(), omissions)
    y_label, x_label, value_label = (format_name(column.name) for column in columns)
    values = dict(zip(zip(y_column.labels, x_column.labels, strict=True), value_column.numbers, strict=True))
    return Heatmap(
        title=title or capitalize_first(f"{value_label} by {y_label} and {x_label}"),
        value_label=value_label,
        caption="; ".join(omissions),
        x_label=x_label,
        y_label=y_label,
        column_labels=column_labels,
        row_labels=row_labels,
        values=[[values.get((row, column), math.nan) for column in column_labels] for row in row_labels],
    )
