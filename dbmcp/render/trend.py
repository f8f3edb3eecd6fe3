"""Renders a trend as text: the series as CSV, then a summary and the SQL."""

import json
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from dbmcp.escaping import escape_control_characters, resembles_reply_line
from dbmcp.model import periods
from dbmcp.model.periods import Period, TimeInterval, format_time_window
from dbmcp.model.rows import ResultColumn
from dbmcp.model.trend import PeriodComparison, Series, SeriesValue, Slope, Trend
from dbmcp.render.formats import CsvFormat
from dbmcp.render.text import (
    collapse_whitespace,
    count_fitting_texts,
    format_count,
    format_notes,
    get_utf8_length,
    truncate_to_length,
)

MAX_SERIES_NAME_LENGTH = 80
MAX_LISTED_RUNS = 3
_OMITTED_SQL_LINE = "SQL: too long to show"
_RESERVED_NOTE_BYTES = 110  # for the note on omitted periods


def render_trend(trend: Trend, max_bytes: int) -> str:
    """Return the trend as text. If it exceeds `max_bytes`, the earliest periods are omitted and the summary is kept."""
    names = [name for series in trend.displayed_series for name in _list_column_names(trend, series)]
    columns = [ResultColumn(name) for name in (trend.period, *names)]
    rows = []
    for index, point in enumerate(trend.points):
        label = periods.format_period_label(point.start, trend.period)
        if point.exclusion_reason:
            label += f" ({point.exclusion_reason})"
        rows.append([label, *(cell for series in trend.displayed_series for cell in _list_cells(series, index))])
    header = CsvFormat().format_header(columns)
    lines = CsvFormat().format_rows(columns, rows)
    summary_lines = [*map(escape_control_characters, _build_summary_lines(trend)), *format_notes(trend.notes)]
    sql = f"SQL: {_escape_sql(trend.sql)}" if trend.sql else _OMITTED_SQL_LINE
    full_text = "\n".join([*header, *lines, "", *summary_lines, sql])
    if get_utf8_length(full_text) <= max_bytes:
        return full_text
    if get_utf8_length(sql) > max_bytes // 4:
        sql = _OMITTED_SQL_LINE
    byte_budget = max_bytes - get_utf8_length("\n".join([*header, "", *summary_lines, sql])) - _RESERVED_NOTE_BYTES
    fitting_count = count_fitting_texts(reversed(lines), byte_budget)
    if fitting_count < len(lines):
        summary_lines += format_notes(
            [f"only the last {fitting_count} periods fit; the summary covers all. Use a longer period"]
        )
    table_lines = [*header, *lines[-fitting_count:], ""] if fitting_count else []
    return "\n".join([*table_lines, *summary_lines, sql])


def compute_rounded_mean(numbers: Sequence[Decimal]) -> Decimal:
    """Return the mean, rounded to two decimal places or three significant digits, whichever is more precise."""
    exact_mean = sum(numbers, Decimal(0)) / len(numbers)
    return Decimal(f"{exact_mean:.{max(2, 2 - exact_mean.adjusted())}f}").normalize()


def _list_column_names(trend: Trend, series: Series) -> list[str]:
    name = truncate_to_length(series.name, MAX_SERIES_NAME_LENGTH)
    if not trend.baseline_name:
        return [name]
    prefix = f"{name} " if trend.group_series else ""
    return [name, f"{prefix}{trend.baseline_name}", f"{prefix}change"]


def _list_cells(series: Series, index: int) -> list[str | None]:
    """Return the value of the period at `index`, and with `against` its baseline and its change."""
    values = [series.values[index], *series.baseline_values[index : index + 1]]
    cells = [None if value is None else _format_number(value) for value in values]
    if series.baseline_values:
        cells.append(_format_percent_change(*values).removeprefix(": ") or None)
    return cells


def _escape_sql(sql: str) -> str:
    """Return `sql` with its line breaks, so that it can be run, unless one of its lines resembles a reply line."""
    return escape_control_characters(sql) if any(map(resembles_reply_line, sql.splitlines())) else sql


def _build_summary_lines(trend: Trend) -> list[str]:
    period = trend.period
    complete_values = trend.complete_period_values
    overall_label = "total" if trend.is_additive else "over the whole window"
    length = format_count(len(trend.points), period) + (" from Monday" if period == "week" else "")
    details = [length, format_time_window(trend.window), trend.window_origin, trend.timezone_label]
    heading = f"{trend.subject}: {', '.join(filter(None, details))}"
    lines = [
        f"table {heading}" if resembles_reply_line(heading) else heading,
        f"{overall_label}: {_format_number(trend.overall_series.overall_value)}",
    ]
    group_totals = [
        f"{_format_series_name(series.name)}: {_format_number(series.overall_value)}"
        for series in trend.group_series
        if series.overall_value is not None
    ]
    if group_totals:
        lines[-1] += f" ({'; '.join(group_totals)})"
    if trend.empty_runs:
        lines.append(_format_empty_runs(trend.empty_runs, period))
    complete_count = len(trend.comparable_period_starts)
    if not complete_count:
        lines.append(f"no complete {period} to compare")
    elif complete_count < len(trend.points) and (complete_count > 1 or trend.comparison):
        since = " since the first row" if trend.first_row_time else ""
        until = " up to the last row" if trend.last_row_time else ""
        lines.append(f"of the {format_count(complete_count, f'complete {period}')}{since}{until}:")
    if len(complete_values) > 1:
        values = [value for _, value in complete_values]
        mean = _format_number(compute_rounded_mean(values))
        peak = _format_peak_or_low(complete_values, max(values), period)
        low = _format_peak_or_low(complete_values, min(values), period)
        line = f"peak: {peak}; low: {low}"
        # Only counts and sums get an average, because a mean of averages is not the overall average.
        if trend.is_zero_when_empty:
            adjective = "daily" if period == "day" else f"{period}ly"
            line = f"{adjective} average: {mean}; {line}"
        lines.append(line)
    if period == "day":
        lines += _format_weekend_comparison(
            complete_values, "per day" if trend.is_zero_when_empty else "(means of the daily values)"
        )
    if trend.slope:
        lines.append(_format_slope(trend.slope, [value for _, value in complete_values], period))
    if trend.comparison:
        lines.append(_format_period_change(trend.comparison, period, is_labelled=bool(trend.baseline_name)))
        changes = [
            f"{_format_series_name(name)}: {_format_number(current)} against {_format_number(previous)}"
            for name, current, previous in trend.comparison.largest_changes
        ]
        if changes:
            lines.append(f"largest changes: {'; '.join(changes)}")
    if trend.compare_suggestion:
        lines.append(trend.compare_suggestion)
    return lines


def _format_empty_runs(runs: list[TimeInterval], period: Period) -> str:
    """Return the line that lists the longest of `runs`, in order of time."""
    longest = sorted(runs, key=lambda run: periods.count_periods(run, period), reverse=True)[:MAX_LISTED_RUNS]
    descriptions = []
    for run in sorted(longest):
        first = periods.format_period_label(run.start, period)
        last = periods.format_period_label(periods.add_periods(run.end, period, -1), period)
        descriptions.append(f"{first} to {last} ({format_count(periods.count_periods(run, period), period)})")
    if len(runs) > len(longest):
        descriptions.append(f"and {format_count(len(runs) - len(longest), 'more run')}")
    return f"no rows: {'; '.join(descriptions)}"


def _format_slope(slope: Slope, values: Sequence[Decimal], period: Period) -> str:
    change = Decimal(f"{slope.change_per_period:.3g}").normalize()
    mean = compute_rounded_mean(values)
    share = f" ({change / mean:+.1%} of the mean)" if mean > 0 and min(values) >= 0 else ""
    significance = "stands out from noise" if slope.is_significant else "within noise"
    return f"slope: {change:+f} per {period}{share}, {significance}"


def _format_series_name(name: str) -> str:
    """Quote a name with irregular whitespace, so that `web` and `web ` stay distinct."""
    return name if name == collapse_whitespace(name) else json.dumps(name, ensure_ascii=False)


def _format_peak_or_low(complete_values: list[tuple[datetime, Decimal]], extreme: Decimal, period: Period) -> str:
    first, *others = (start for start, value in complete_values if value == extreme)
    weekday = f" {first:%a}" if period == "day" else ""
    ties = f" and {len(others)} more" if others else ""
    return f"{_format_number(extreme)} ({periods.format_period_label(first, period)}{weekday}{ties})"


def _format_weekend_comparison(complete_values: list[tuple[datetime, Decimal]], unit: str) -> list[str]:
    weekends = [value for start, value in complete_values if start.weekday() >= 5]
    weekdays = [value for start, value in complete_values if start.weekday() < 5]
    if not (weekends and weekdays):
        return []
    weekend_mean = compute_rounded_mean(weekends)
    weekday_mean = compute_rounded_mean(weekdays)
    change = _format_percent_change(weekend_mean, weekday_mean)
    return [f"weekends {_format_number(weekend_mean)} against weekdays {_format_number(weekday_mean)} {unit}{change}"]


def _format_period_change(change: PeriodComparison, period: Period, is_labelled: bool) -> str:
    """Return the `change` line. If `is_labelled`, it gives the dates of both windows."""
    current, previous = _format_number(change.current), _format_number(change.previous)
    previous_label = format_time_window(change.previous_interval)
    if is_labelled:
        current += f" in {format_time_window(change.current_interval)}"
    else:
        length = format_count(periods.count_periods(change.previous_interval, period), period)
        previous_label = f"the {length} before ({previous_label})"
    percent = _format_percent_change(change.current, change.previous)
    return f"change: {current} against {previous} in {previous_label}{percent}"


def _format_percent_change(number: SeriesValue, base: SeriesValue) -> str:
    if number is None or base is None or base <= 0:
        return ""
    return f": {(number - base) / base:+.1%}"


def _format_number(number: SeriesValue) -> str:
    return "NULL" if number is None else f"{number:f}"
