"""Builds a Trend from the arguments of the `trend` tool, with as few queries as possible."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.background_tasks import run_in_background
from dbmcp.analysis.clauses import list_columns_outside_subqueries
from dbmcp.analysis.timeseries import sql_arguments, window
from dbmcp.analysis.timeseries.baseline import Against, get_baseline_window, parse_against, reject_overlap
from dbmcp.analysis.timeseries.clock import Clock, TimeExtent, read_clock
from dbmcp.analysis.timeseries.coverage import CoverageReader, get_probe_interval, wait_for_coverage
from dbmcp.analysis.timeseries.date_parsing import parse_date_argument, parse_relative_window, parse_requested_interval
from dbmcp.analysis.timeseries.measure import Measure, resolve_measure
from dbmcp.analysis.timeseries.requested_window import FROM_TODAY, resolve_requested_window
from dbmcp.analysis.timeseries.source import TimeSeriesSource, resolve_source
from dbmcp.analysis.timeseries.sql_arguments import AggregateValue, SqlFragment
from dbmcp.analysis.timeseries.text_numbers import list_conversion_notes
from dbmcp.analysis.timeseries.window_pair import resolve_window_pair
from dbmcp.analysis.trend import comparison
from dbmcp.analysis.trend.baseline_series import (
    add_baseline_series,
    get_calendar_baseline,
    get_observed_interval,
    match_baseline_periods,
)
from dbmcp.analysis.trend.findings import build_compare_suggestion, find_empty_runs
from dbmcp.analysis.trend.series import SeriesReader
from dbmcp.analysis.trend.slope import fit_slope
from dbmcp.database import Database
from dbmcp.deadline import get_remaining_seconds
from dbmcp.errors import RequestError
from dbmcp.model import periods
from dbmcp.model.periods import VALID_TIME_RANGE, Period, TimeInterval
from dbmcp.model.trend import Trend
from dbmcp.render.chart_labels import capitalize_first, format_name
from dbmcp.render.text import format_count
from dbmcp.worker import run_in_worker

# How long a finished trend waits for the count of rows without a time, a query that the window cannot restrict.
COUNT_TIMEOUT_SECONDS = 3
MAX_CONVERSION_SQL_LENGTH = 1200  # A longer statement consists mostly of repeated validity checks.
# The unit of `last N full weeks` is the default period if N is in this range.
MIN_UNIT_COUNT, MAX_UNIT_COUNT = 3, 100
_PERIODS: tuple[Period, ...] = ("hour", "day", "week", "month", "quarter", "year")


class TrendRequest(NamedTuple):
    """The arguments of the `trend` tool."""

    table: str
    time_column: str | None
    value: str
    where: str | None
    by: str | None
    period: Period | None
    start: str | None
    end: str | None
    timezone: str | None
    against: str | None


class EmptyTrend(NamedTuple):
    """The reply when no row is in the window."""

    text: str
    notes: list[str]


async def build_trend(
    database: Database, request: TrendRequest, caller_arguments: Mapping[str, str]
) -> Trend | EmptyTrend:
    """Return the trend for `request`, or an EmptyTrend if no row matches.

    The suggested call of `compare` repeats `caller_arguments`, in which a metric is not expanded.
    Raises RequestError or PolicyError if an argument is invalid or a query fails.
    """
    clock = await read_clock(database, request.timezone or database.settings.timezone)
    requested = parse_requested_interval(request.start, request.end, clock)
    against = parse_against(request.against, clock) if request.against else None
    if request.start and request.end:  # Too many points are refused before any scan.
        window.choose_period(requested, request.period, is_date=False, max_points=database.settings.max_rows)
    source = await resolve_source(database, request.table, request.time_column, clock)
    value, by, source.where = await run_in_worker(lambda: _parse_sql_arguments(request, source))
    clock = await source.refine_time_format(clock)
    requested, origin = await resolve_requested_window(source, clock, request.start, request.end)

    if window.is_open_ended(requested):
        # Read the formats first: if all are valid, `count_rows_without_time` need not validate every value.
        await source.read_time_formats(None)

    measure = await resolve_measure(source, value)

    async def count_rows_without_time() -> tuple[int, int]:
        if database.dialect.has_cheap_reads or requested == VALID_TIME_RANGE:
            return await source.count_rows_without_time()
        return 0, 0

    async with run_in_background(count_rows_without_time()) as count_task:
        trend = await _read_trend(source, measure, by, requested, request, against, clock)
        if origin == FROM_TODAY and not request.end and (not isinstance(trend, Trend) or trend.last_row_time):
            trend.notes.append(f'to count from the last row, use start="{request.start} of data"')
        if isinstance(trend, Trend):
            trend.window_origin = origin
            is_count = isinstance(value.fragment.tree, exp.Count)
            trend.compare_suggestion = build_compare_suggestion(trend, caller_arguments, is_count)
        window_sql = trend.window_sql if isinstance(trend, Trend) else ""
        result_text = str(trend.overall_series.overall_value) if isinstance(trend, Trend) else None
        by_columns = [column.name for column in list_columns_outside_subqueries(by.tree)] if by else []
        source.notes += await source.collect_hint_notes(measure.converted, result_text, by_columns, window_sql)
        await asyncio.wait([count_task], timeout=min(COUNT_TIMEOUT_SECONDS, get_remaining_seconds() / 2))
        trend.notes.extend(_format_missing_time_notes(source, count_task.result() if count_task.done() else None))
    # The engine's time zone note is dropped, unless the query contains the caller's SQL, to which it still applies.
    has_caller_sql = source.where or by or source.is_select or source.time.is_expression
    dropped_prefix = None if has_caller_sql else database.dialect.expressions.timezone_note_prefix
    for note in dict.fromkeys(source.notes):
        if not (dropped_prefix and note.startswith(dropped_prefix)):
            trend.notes.append(note)
    return trend


def _get_requested_period(request: TrendRequest) -> Period | None:
    """Return `period`, or else the unit of a window such as `last 12 full weeks`."""
    relative = parse_relative_window(request.start)
    if not request.period and relative and relative.is_full and MIN_UNIT_COUNT <= relative.unit_count <= MAX_UNIT_COUNT:
        return relative.step
    return request.period


def _parse_sql_arguments(
    request: TrendRequest, source: TimeSeriesSource
) -> tuple[AggregateValue, SqlFragment | None, SqlFragment | None]:
    """Return the parsed `value`, `by` and `where` arguments."""
    table = source.table
    identifier_rules = source.database.dialect.identifier_rules
    rules = source.database.dialect.guard_rules
    return (
        sql_arguments.parse_value_argument(request.value or "count(*)", table, identifier_rules, rules),
        sql_arguments.parse_by_argument(request.by, table, identifier_rules, rules) if request.by else None,
        sql_arguments.parse_where_argument(request.where, table, identifier_rules, rules) if request.where else None,
    )


async def _read_trend(
    source: TimeSeriesSource,
    measure: Measure,
    by: SqlFragment | None,
    requested: TimeInterval,
    request: TrendRequest,
    against: Against | None,
    clock: Clock,
) -> Trend | EmptyTrend:
    extent = None
    if window.is_open_ended(requested):
        time_column = await source.build_time_column(clock)
        extent = await source.read_time_extent(time_column, clock)
        if not extent or extent.first >= requested.end or extent.last < requested.start:
            return _build_empty_trend(source, extent)
    else:
        probe = get_probe_interval(requested.expand_to_whole_days())
        baseline = get_baseline_window(requested, against or "previous", None, None).expand_to_whole_days(7)
        probe = TimeInterval(min(probe.start, baseline.start), max(probe.end, baseline.end))
        time_column = await source.build_time_column(clock, probe)
    requested_period = _get_requested_period(request)
    interval, period = _choose_window_and_period(source, requested, extent, requested_period, time_column.is_date)
    # With only a start, the window ends at the last row, and may run into the range: `start=2025 against=2024..2025`.
    if isinstance(against, TimeInterval) and (request.end or not request.start):
        reject_overlap(interval, against)
    series_reader = SeriesReader(source, time_column, measure)

    coverage_reader = CoverageReader(source, time_column, clock, requested, interval, period)
    async with run_in_background(coverage_reader.read_coverage(extent)) as coverage_task:
        if by:
            buckets = await series_reader.read_grouped_buckets(by, interval, period)
        else:
            buckets = await series_reader.read_buckets(interval, period)
        if not buckets.period_starts:
            return _build_empty_trend(source, extent or await _read_extent_if_cheap(source, clock))
        coverage = await wait_for_coverage(coverage_task, source)

    points = window.list_points(interval, period, clock.now, clock.zone if time_column.is_instant else None, coverage)
    # Drop future periods without rows, which would otherwise be reported as zero.
    latest_start = max(clock.now, *buckets.period_starts)
    points = [point for point in points if point.start <= latest_start]
    overall_series, group_series = await series_reader.build_series(interval, period, points, buckets)
    displayed_window = window.fill_open_bounds(
        requested, window.trim_window_to_data(interval, period, coverage), interval
    )
    time_format_name = source.time.time_format.name
    rows_label = "" if source.is_select else source.label
    has_conversion = source.needs_conversion or bool(measure.conversions)
    trend = Trend(
        subject=f"{source.label} by {source.time_sql}" + (f" ({time_format_name})" if time_format_name else ""),
        value_label=capitalize_first(format_name(measure.value.fragment.text, rows_label)),
        window=TimeInterval(
            displayed_window.start, min(displayed_window.end, periods.add_periods(points[-1].start, period))
        ),
        period=period,
        timezone_label=clock.format_zone_label(time_column.is_instant),
        points=points,
        overall_series=overall_series,
        is_additive=measure.value.is_additive,
        is_zero_when_empty=measure.value.is_zero_when_empty,
        sql=None if has_conversion and len(buckets.sql) > MAX_CONVERSION_SQL_LENGTH else buckets.sql,
        window_sql=time_column.build_range_condition_sql(interval),
        group_by=by.text if by else "",
        group_series=group_series,
        notes=["durations are converted to seconds"] if measure.numeric_value.is_duration else [],
    )
    trend.notes += await list_conversion_notes(source, measure.conversions, trend.window_sql)
    first, last = coverage.first, coverage.last
    if first and first.row_time >= periods.add_periods(points[0].start, period):
        trend.first_row_time = first.row_time
    if (
        last
        and last.next_expected_time
        and last.next_expected_time < min(interval.end, clock.now)
        and last.row_time < points[-1].start
    ):
        trend.last_row_time = last.row_time
    trend.empty_runs = find_empty_runs(trend, buckets.period_starts)
    trend.slope = fit_slope(trend.complete_period_values, period)
    relative = parse_relative_window(request.start)
    if against:
        baseline_name = against if isinstance(against, str) else "baseline"
        # `last 7 days` is no month to date, even on the 8th.
        if against == "previous" and request.start and (not relative or relative.is_full):
            named_end = parse_date_argument("start", request.start, clock).end
            named_window = TimeInterval(requested.start, named_end) if window.is_open_ended(requested) else requested
            against = get_calendar_baseline(named_window, trend) or against
        # Without a start there is no window before, so `previous` is the period before.
        previous_offset = max(1, comparison.count_complete_periods(trend)) if request.start else 1
        matches = match_baseline_periods(trend, against, previous_offset)
        observed = get_observed_interval(trend, clock, coverage, has_filter=source.where is not None)
        intervals = await add_baseline_series(trend, series_reader, buckets, matches, against, observed, clock)
        trend.baseline_name = baseline_name if intervals else ""
        if intervals and isinstance(against, TimeInterval) and not window.is_open_ended(requested):
            start, end = periods.format_inclusive_bounds(requested)
            pair = await resolve_window_pair(source, clock, start, end, request.against)
            await comparison.add_range_comparison(trend, series_reader, by, pair)
        else:
            await comparison.add_baseline_comparison(trend, series_reader, by, intervals)
    elif request.start:
        await comparison.add_previous_window_comparison(trend, series_reader, by, clock, coverage)
    if request.end or (relative and relative.is_full):
        comparison.add_early_end_note(trend, clock, coverage)
    return trend


def _choose_window_and_period(
    source: TimeSeriesSource,
    requested: TimeInterval,
    extent: TimeExtent | None,
    requested_period: Period | None,
    is_date: bool,
) -> tuple[TimeInterval, Period]:
    """As `window.choose_window_and_period`, but never a period shorter than the months or years that are stored."""
    max_points = source.database.settings.max_rows
    resolution = min((variant.resolution for variant in source.time.time_format.variants), key=_PERIODS.index)
    allowed_periods = _PERIODS[_PERIODS.index(resolution) :]
    if resolution in ("month", "year") and requested_period and requested_period not in allowed_periods:
        raise RequestError(f"{source.time_sql} holds whole {resolution}s. Use period={' or '.join(allowed_periods)}.")
    interval, period = window.choose_window_and_period(requested, extent, requested_period, is_date, max_points)
    if period in allowed_periods:
        return interval, period
    return window.choose_window_and_period(requested, extent, resolution, is_date, max_points)


async def _read_extent_if_cheap(source: TimeSeriesSource, clock: Clock) -> TimeExtent | None:
    if not source.database.dialect.has_cheap_reads:
        return None
    return await source.read_time_extent(await source.build_time_column(clock), clock)


def _build_empty_trend(source: TimeSeriesSource, extent: TimeExtent | None) -> EmptyTrend:
    rows_description = f"rows of {source.label}" + (" that meet the where" if source.where else "")
    if extent:
        first, last = (str(timestamp.replace(microsecond=0)).removesuffix(" 00:00:00") for timestamp in extent)
        return EmptyTrend(
            f"0 rows in that window. The {rows_description} run from {first} to {last} by {source.time_sql}.", []
        )
    return EmptyTrend(f"0 {rows_description} have a time in {source.time_sql} within the window.", [])


def _format_missing_time_notes(source: TimeSeriesSource, counts: tuple[int, int] | None) -> list[str]:
    if counts is None:
        return [f"rows whose {source.time_sql} is NULL or unreadable are left out; counting them took too long"]
    reasons = ("is NULL", "cannot be read as a time")
    return [
        f"left out {format_count(count, 'row')} whose {source.time_sql} {reason}"
        for count, reason in zip(counts, reasons, strict=True)
        if count
    ]
