"""Compares a trend's complete periods with as many periods before them, or with the baseline of `against`."""

from datetime import timedelta

from dbmcp.analysis.background_tasks import run_in_background
from dbmcp.analysis.timeseries import window
from dbmcp.analysis.timeseries.baseline import get_baseline_window
from dbmcp.analysis.timeseries.clock import Clock
from dbmcp.analysis.timeseries.coverage import DataCoverage
from dbmcp.analysis.timeseries.sql_arguments import SqlFragment
from dbmcp.analysis.timeseries.window_pair import WindowPair
from dbmcp.analysis.trend.baseline_series import BaselineIntervals
from dbmcp.analysis.trend.series import PeriodValues, SeriesReader, sum_non_null
from dbmcp.model import periods
from dbmcp.model.periods import DAY, TimeInterval
from dbmcp.model.trend import PeriodComparison, SeriesChange, Trend
from dbmcp.render.text import format_count


async def add_previous_window_comparison(
    trend: Trend, series_reader: SeriesReader, by: SqlFragment | None, clock: Clock, coverage: DataCoverage
) -> None:
    """Set `trend.comparison`, or add a note on why the previous window cannot serve as a baseline."""
    complete_values = _get_complete_values(trend)
    if not complete_values:
        return
    interval = TimeInterval(min(complete_values), periods.add_periods(max(complete_values), trend.period))
    zone = clock.zone if series_reader.time_column.is_instant else None
    previous_window = get_baseline_window(interval, "previous", trend.period, zone)

    extent, first = coverage.extent, coverage.first
    if extent and extent.first >= trend.window.start:
        trend.notes.append(f"no rows before {extent.first.date()}, so no window before to compare with")
        return
    if first and first.starts_inside(previous_window):
        first_day = first.row_time.date()
        trend.notes.append(f"the window before is not fully covered, so not compared: the first row is on {first_day}")
        return
    if (
        extent
        and not (first and first.next_expected_time)
        and extent.first >= previous_window.start + _get_empty_margin(previous_window)
    ):
        trend.notes.append(f"the window before is not fully covered: the first row is on {extent.first.date()}")

    await _read_comparison(trend, series_reader, by, interval, previous_window)


async def add_baseline_comparison(
    trend: Trend, series_reader: SeriesReader, by: SqlFragment | None, intervals: BaselineIntervals
) -> None:
    """Set `trend.comparison` from the complete periods that have a baseline in `intervals`."""
    complete_starts = list(_get_complete_values(trend))
    starts = [start for start in complete_starts if start in intervals]
    if not starts:
        if complete_starts or not intervals:
            label = series_reader.source.label
            trend.notes.append(f"not compared: the rows of {label} cover the baseline of no complete {trend.period}")
        return
    end = periods.add_periods(starts[-1], trend.period)
    baseline_end = intervals[starts[-1]].end
    if intervals[starts[0]].start < end:
        # Of five years against last year, only the last is compared, so that no row is on both sides.
        starts = [start for start in starts if start >= baseline_end or intervals[start].start >= end]
    if not starts:
        return
    current, baseline = TimeInterval(starts[0], end), TimeInterval(intervals[starts[0]].start, baseline_end)
    lengths = [periods.count_periods(interval, trend.period) for interval in (current, baseline)]
    if lengths[0] != lengths[1]:
        trend.notes.append(
            f"the windows differ in length: {format_count(lengths[0], trend.period)} against {lengths[1]}"
        )
    await _read_comparison(trend, series_reader, by, current, baseline)


async def add_range_comparison(
    trend: Trend, series_reader: SeriesReader, by: SqlFragment | None, pair: WindowPair
) -> None:
    """Set `trend.comparison` from two whole windows, which need not consist of whole periods."""
    if pair.length_note:
        trend.notes.append(pair.length_note)
    await _read_comparison(trend, series_reader, by, pair.current, pair.baseline)


def count_complete_periods(trend: Trend) -> int:
    """Return the length, in periods, of the window that `add_previous_window_comparison` compares."""
    return len(_get_complete_values(trend))


def add_early_end_note(trend: Trend, clock: Clock, coverage: DataCoverage) -> None:
    """Add a note if the rows end before the requested window does, which would otherwise look like a decline."""
    extent, last = coverage.extent, coverage.last
    if extent is None:
        return
    elapsed = TimeInterval(trend.window.start, min(trend.window.end, clock.now))
    ends_early = extent.last < elapsed.end - _get_empty_margin(elapsed)
    if last and last.next_expected_time:
        ends_early = last.next_expected_time < elapsed.end
    if ends_early:
        trend.notes.append(f"no rows after {extent.last.date()}")


def _get_complete_values(trend: Trend) -> PeriodValues:
    complete_values = {}
    for point, value in zip(trend.points, trend.overall_series.values, strict=True):
        is_after_last_row = trend.last_row_time and point.start > trend.last_row_time
        if point.exclusion_reason in ("", window.CLOCK_CHANGE) and not is_after_last_row:
            complete_values[point.start] = value
    return complete_values


async def _read_comparison(
    trend: Trend, series_reader: SeriesReader, by: SqlFragment | None, current: TimeInterval, baseline: TimeInterval
) -> None:
    async def read_series_changes() -> list[SeriesChange]:
        return await series_reader.read_largest_changes(by, baseline, current) if by else []

    async with run_in_background(read_series_changes()) as changes_task:
        if current == trend.window:
            current_value = trend.overall_series.overall_value
        elif trend.is_additive and current.is_aligned_to(trend.period):
            pairs = zip(trend.points, trend.overall_series.values, strict=True)
            current_value = sum_non_null(value for point, value in pairs if current.start <= point.start < current.end)
        else:
            current_value = await series_reader.read_overall_value(current)
        baseline_value = await series_reader.read_overall_value(baseline)
        trend.comparison = PeriodComparison(current_value, baseline_value, current, baseline, await changes_task)


def _get_empty_margin(interval: TimeInterval) -> timedelta:
    """Return how much of `interval` may be empty by chance when the spacing of the rows is unknown."""
    return max(DAY, (interval.end - interval.start) / 10)
