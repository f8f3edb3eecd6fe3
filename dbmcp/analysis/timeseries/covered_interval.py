"""Finds the part of a time span that has elapsed and for which a table has data."""

from datetime import datetime, timedelta
from typing import NamedTuple

from dbmcp.analysis.timeseries.boundaries import (
    MIN_REGULAR_INTERVALS,
    RANDOM_GAP_FACTOR,
    BoundaryReader,
    DataBoundary,
    Direction,
)
from dbmcp.analysis.timeseries.clock import Clock, TimeExtent
from dbmcp.analysis.timeseries.coverage import PROBE_MARGIN
from dbmcp.analysis.timeseries.source import TimeSeriesSource
from dbmcp.dialect.time_column import TimeColumn
from dbmcp.errors import RequestError
from dbmcp.model import periods
from dbmcp.model.periods import DAY, VALID_TIME_RANGE, Period, TimeInterval, format_time_window, format_timestamp

_MINUTE = timedelta(minutes=1)
# Windows are clipped to whole days, hours or minutes: the longest of which they hold this many.
_MIN_STEPS = 3


class CoveredInterval(NamedTuple):
    """The part of a span in which rows are complete. A bound that does not limit the span is open."""

    start: datetime
    end: datetime
    extent: TimeExtent | None  # exact only where it lies inside the span
    is_unfinished: bool = False  # `end` is set by the clock, and not by the last row

    def require_overlap(self, window: TimeInterval, source: TimeSeriesSource) -> None:
        """Raise RequestError if all rows of `source` are on one side of `window`."""
        if self.extent and self.extent.first < window.end and window.start <= self.extent.last:
            return
        problem = f"{source.label} has no rows in {format_time_window(window)} by {source.time_sql}"
        if self.extent:
            first, last = map(_format_row_time, self.extent)
            problem += f": they run from {first} to {last}"
        raise RequestError(f"{problem}. Change start, end or against.")

    def get_row_interval(self, is_date: bool) -> TimeInterval:
        """Return the interval from the first row through the minute of the last, or through its day if `is_date`."""
        first, last = self.extent or (self.start, self.end)
        interval = TimeInterval(periods.truncate_to_minute(first), periods.get_minute_interval(last).end)
        return interval.expand_to_whole_days() if is_date else interval

    def list_gap_reasons(self, span: TimeInterval) -> list[str]:
        """Return a clause for each end of `span` that is not covered."""
        reasons = []
        if self.extent and self.start > span.start:
            reasons.append(f"the first row is at {_format_row_time(self.extent.first)}")
        if self.extent and self.end < span.end:
            last_row = f"the last row is at {_format_row_time(self.extent.last)}"
            reasons.append("the period is unfinished" if self.is_unfinished else last_row)
        return reasons


async def read_covered_interval(
    source: TimeSeriesSource, clock: Clock, span: TimeInterval, window_length: timedelta
) -> tuple[TimeColumn, CoveredInterval]:
    """Return the time column for `span`, and the part of `span` that is covered, whose last window has `window_length`.

    Takes one query if the rows reach both ends of `span`.
    """
    probe = span.expand_to_whole_days(PROBE_MARGIN.days)
    time_column = await source.build_time_column(clock, probe)
    extent = await source.read_time_extent(time_column, clock, probe)
    elapsed_end = min(span.end, _truncate_now(clock.now, span.end - window_length, time_column.is_date))
    # Rows in the first and last day or hour of a long window cover it, so that the table need not be read again.
    start_margin = timedelta(minutes=59 if window_length >= DAY else 0)
    end_margin = DAY if time_column.is_date else start_margin
    is_inside = extent is None or extent.first > span.start + start_margin or extent.last + end_margin < elapsed_end
    if is_inside and source.database.dialect.has_cheap_reads:  # The rows may continue after a longer gap.
        extent = await source.read_time_extent(await source.build_time_column(clock), clock)
    if extent is None:
        return time_column, CoveredInterval(*span, None)

    if extent.first <= span.start and extent.last >= elapsed_end:
        start, end = span
    elif window_length < _MIN_STEPS * 60 * _MINUTE and not time_column.is_date:
        start, end = await _read_covered_minutes(source, time_column, span, extent)
    else:
        step: Period = "day" if time_column.is_date or window_length >= _MIN_STEPS * DAY else "hour"
        start, end = await _read_covered_steps(source, clock, time_column, span, extent, step)
    if extent.last >= clock.now + DAY:  # Rows dated in the future, such as bookings, do not wait for the clock.
        elapsed_end = span.end if span.end - window_length > clock.now else elapsed_end
    is_unfinished = elapsed_end <= end
    end = min(end, elapsed_end)
    start = VALID_TIME_RANGE.start if start == span.start else start
    end = VALID_TIME_RANGE.end if end == span.end else end
    return time_column, CoveredInterval(start, end, extent, is_unfinished)


def _truncate_now(now: datetime, window_start: datetime, is_date: bool) -> datetime:
    """Return the start of the current day, hour or minute, whichever is in proportion to the elapsed time."""
    if is_date or now - window_start >= _MIN_STEPS * DAY:
        return periods.truncate_to_period(now, "day")
    if now - window_start >= _MIN_STEPS * 60 * _MINUTE:
        return periods.truncate_to_period(now, "hour")
    return periods.truncate_to_minute(now)


async def _read_covered_steps(
    source: TimeSeriesSource,
    clock: Clock,
    time_column: TimeColumn,
    span: TimeInterval,
    extent: TimeExtent,
    step: Period,
) -> TimeInterval:
    """Return `span` without the days or hours at its ends in which rows were expected but are missing."""
    start, end = span
    readers = [BoundaryReader(clock, "month", is_date=True)]  # It samples more days, so it also suits sparse rows.
    if not time_column.is_date:
        readers.insert(0, BoundaryReader(clock, "day", is_date=False))

    async def read_boundary(direction: Direction) -> DataBoundary:
        for reader in readers:
            boundary = await reader.read_boundary(source, extent, direction)
            if boundary.next_expected_time:
                break
        return boundary

    if readers[0].get_bucket(extent.first).start > span.start:
        first = await read_boundary(-1)
        first_step = periods.get_period_interval(extent.first, step)
        if first.next_expected_time and first.next_expected_time >= span.start:
            start = first_step.end if first.starts_inside(first_step) else first_step.start
    if readers[0].get_bucket(extent.last).end < span.end:
        last = await read_boundary(1)
        last_step = periods.get_period_interval(extent.last, step)
        if last.next_expected_time and last.next_expected_time < span.end:
            end = last_step.start if last.ends_inside(last_step) else last_step.end
            if last.next_expected_time == periods.get_period_interval(extent.last, "month").end:
                end = last.next_expected_time  # A monthly row covers its month.
    return TimeInterval(start, end)


async def _read_covered_minutes(
    source: TimeSeriesSource, time_column: TimeColumn, span: TimeInterval, extent: TimeExtent
) -> TimeInterval:
    """Return `span` without the minutes at its ends, if they are many times the mean interval between its times."""
    sql = source.build_select_sql(f"count(DISTINCT {source.time_sql})", time_column.build_range_condition_sql(span))
    interval_count = int(str((await source.run_query(sql)).rows[0][0])) - 1
    if interval_count < MIN_REGULAR_INTERVALS:
        return span
    first, last = max(extent.first, span.start), min(extent.last, span.end)
    max_gap = max(_MINUTE, RANDOM_GAP_FACTOR * (last - first) / interval_count)
    return TimeInterval(
        periods.truncate_to_minute(first) if first - span.start > max_gap else span.start,
        periods.get_minute_interval(last).end if span.end - last > max_gap else span.end,
    )


def _format_row_time(timestamp: datetime) -> str:
    return format_timestamp(periods.truncate_to_minute(timestamp))
