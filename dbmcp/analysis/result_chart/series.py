"""Builds a bar or line chart from the columns of a result."""

import math

from dbmcp.analysis.result_chart.columns import ChartColumn, is_unique, join_columns, read_column
from dbmcp.errors import RequestError
from dbmcp.model.chart import MAX_SERIES, AxisValue, BarChart, Chart, ChartSeries, LineChart
from dbmcp.model.rows import ResultColumn
from dbmcp.render.chart_labels import capitalize_first, format_name, is_sequence

MAX_BARS = 400
MAX_NAMED_CATEGORIES = 40  # more bars leave no room for their names


def build_bars_or_lines(is_line: bool, columns: list[ChartColumn], title: str | None, omissions: list[str]) -> Chart:
    """Return a bar or line chart, and append to `omissions` what it leaves out."""
    key_columns, value_columns = _split_keys_and_values(columns)
    if not key_columns:
        if len(columns[0].labels) > 1:
            raise RequestError("the result has one column. Select a label or a time before the number")
        # One row of totals: each column is a category.
        key_columns = [read_column(ResultColumn(""), [format_name(column.name) for column in columns])]
        value_columns = [read_column(ResultColumn("value"), [column.numbers[0] for column in columns])]
    group_column = _find_group_column(key_columns, is_line) if len(value_columns) == 1 else None
    x_column = join_columns([column for column in key_columns if column is not group_column])
    x_values = x_column.axis_values if is_line else x_column.labels
    if None in x_values:
        omissions.append(f"rows with a NULL {x_column.name} are left out")

    points_by_name: dict[str, list[tuple[AxisValue, float]]] = {}
    for column in value_columns:
        column_name = format_name(column.name)
        if column_name in points_by_name:  # Two columns can have one name, such as `count`.
            column_name += f" ({len(points_by_name) + 1})"
        names = group_column.labels if group_column else [column_name] * len(x_values)
        for name, x, y in zip(names, x_values, column.numbers, strict=True):
            if x is not None:
                points_by_name.setdefault(name, []).append((x, y))
    all_series = _keep_largest_series([ChartSeries(*item) for item in points_by_name.items()], omissions)
    if not (is_line and x_column.is_ordered):
        categories = x_column.list_categories() if group_column else x_column.labels
        if not is_line:
            categories = limit_categories(x_column, categories, omissions, len(all_series))
        all_series = [_align_points(series, categories, bool(group_column)) for series in all_series]

    value_label = ", ".join(format_name(column.name) for column in value_columns)
    keys_label = " and ".join(format_name(column.name) for column in (x_column, group_column) if column)
    return (LineChart if is_line else BarChart)(
        title=title or capitalize_first(f"{value_label} by {keys_label}" if keys_label else ", ".join(x_column.labels)),
        value_label=value_label,
        caption="; ".join(omissions),
        x_label=format_name(x_column.name),
        series=all_series,
        legend_title=format_name(group_column.name) if group_column else "",
    )


def limit_categories(
    column: ChartColumn, categories: list[str], omissions: list[str], series_count: int = 1
) -> list[str]:
    """Return as many of the `categories` of `column` as can be read, and append to `omissions` if there are more."""
    limit = MAX_BARS // series_count if is_sequence(categories) else MAX_NAMED_CATEGORIES
    if len(categories) > limit:
        omissions.append(f"first {limit} of {len(categories):,} values of {format_name(column.name) or 'the row'}")
    return categories[:limit]


def _split_keys_and_values(columns: list[ChartColumn]) -> tuple[list[ChartColumn], list[ChartColumn]]:
    """Return the columns that identify a row, and the numeric columns to draw.

    `year, month, count(*)` has two keys if `year` alone repeats. `id, name, total` has the key `name`.
    """
    is_row_of_totals = len(columns[0].labels) == 1 and all(column.numbers for column in columns)
    if is_row_of_totals or len(columns) == 1:
        return [], columns
    values = [column for column in columns[1:] if column.numbers and not column.is_identifier]
    values = values or [[column for column in columns if column.numbers][-1]]
    keys = [column for column in columns if column not in values]
    while len(values) > 1 and not is_unique(keys):
        keys.append(values.pop(0))
    named_keys = [key for key in keys if not key.is_identifier]
    return (named_keys if named_keys and is_unique(named_keys) else keys), values


def _find_group_column(key_columns: list[ChartColumn], is_line: bool) -> ChartColumn | None:
    """Return the key whose values name the series, or None if the keys together name one category."""
    if len(key_columns) < 2 or not is_unique(key_columns):
        return None
    # Text before numbers and times, then the fewest values, then the last column.
    candidates = sorted(key_columns, key=lambda c: (c.is_ordered, len(set(c.labels)), -key_columns.index(c)))
    group_column = candidates[0]
    row_count, group_count = len(group_column.labels), len(set(group_column.labels))
    category_count = len(set(join_columns(candidates[1:]).labels))
    is_cross_table = category_count < row_count and 3 * row_count >= category_count * group_count
    if is_line:
        return group_column if group_count < row_count else None
    return group_column if is_cross_table and group_count <= MAX_SERIES else None


def _keep_largest_series(all_series: list[ChartSeries], omissions: list[str]) -> list[ChartSeries]:
    if len(all_series) <= MAX_SERIES:
        return all_series
    omissions.append(f"the {MAX_SERIES} largest of {len(all_series):,} series")
    by_size = sorted(all_series, key=lambda series: -sum(abs(y) for _, y in series.points if not math.isnan(y)))
    return by_size[:MAX_SERIES]


def _align_points(series: ChartSeries, categories: list[str], is_grouped: bool) -> ChartSeries:
    """Return `series` with one point for each of `categories`, in their order."""
    if not is_grouped:  # It has a point for each row, and a label may repeat.
        return ChartSeries(series.name, series.points[: len(categories)])
    values = dict(series.points)
    return ChartSeries(series.name, [(category, values.get(category, math.nan)) for category in categories])
