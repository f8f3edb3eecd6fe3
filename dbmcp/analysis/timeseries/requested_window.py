"""Resolves `start` and `end`, including windows that are counted back from the last row."""

from datetime import datetime, timedelta
from typing import NamedTuple

from dbmcp.analysis.timeseries.boundaries import BoundaryReader
from dbmcp.analysis.timeseries.clock import Clock, TimeExtent
from dbmcp.analysis.timeseries.date_parsing import parse_relative_window, parse_requested_interval
from dbmcp.analysis.timeseries.source import TimeSeriesSource
from dbmcp.model import periods
from dbmcp.model.periods import Period, TimeInterval

FROM_TODAY = "counted from today"


class RequestedWindow(NamedTuple):
    """The interval that the caller asked for."""

    interval: TimeInterval  # an omitted bound equals that of VALID_TIME_RANGE
    origin: str = ""  # for a relative window: `counted from today`, or from the last row


async def resolve_requested_window(
    source: TimeSeriesSource, clock: Clock, start: str | None, end: str | None
) -> RequestedWindow:
    """Return the window from `start` through `end`. Raises as `parse_requested_interval` does.

    A relative `start` is counted from the last row if it ends with `of data`, or if it asks for full periods and the
    table has no rows that recent. `last 3 days` always runs through today, so that an outage shows as one. `where` is
    ignored, since a filter that stops matching is a decline and not the end of the data.
    """
    requested = parse_requested_interval(start, end, clock)
    relative = parse_relative_window(start)
    if not relative or (relative.is_ago and not relative.is_from_last_row):
        return RequestedWindow(requested)
    from_today = RequestedWindow(requested, FROM_TODAY)
    source = source.copy_without_filter()
    is_fixed_to_today = bool(end) or not relative.is_full
    if not relative.is_from_last_row and (
        is_fixed_to_today or await _may_have_rows_since(source, clock, requested.start)
    ):
        return from_today
    extent = await read_past_extent(source, clock)
    if extent is None:
        return from_today

    if relative.unit == "minute":
        interval = relative.get_interval(extent.last + timedelta(minutes=1))
        data_end = periods.get_minute_interval(extent.last).end
    else:
        data_end = periods.get_period_interval(extent.last, relative.step).end
        interval = relative.get_interval(await read_complete_until(source, clock, extent, relative.step))
    interval = TimeInterval(interval.start, requested.end if end else min(interval.end, data_end))
    if interval.start >= interval.end:
        return from_today
    origin = f"counted from the last row ({extent.last.date()})"
    return RequestedWindow(interval, origin if relative.is_from_last_row else f"{origin} since the data ends there")


async def read_past_extent(source: TimeSeriesSource, clock: Clock) -> TimeExtent | None:
    """Return the extent of the rows of `source`, without those that are dated after today."""
    time_column = await source.build_time_column(clock)
    extent = await source.read_time_extent(time_column, clock)
    tomorrow = periods.get_period_interval(clock.now, "day").end
    if extent is None or extent.last < tomorrow:
        return extent
    if extent.first >= tomorrow:
        return None
    past = TimeInterval(periods.truncate_to_period(extent.first, "day"), tomorrow)
    return await source.read_time_extent(time_column, clock, past)


async def read_complete_until(source: TimeSeriesSource, clock: Clock, extent: TimeExtent, period: Period) -> datetime:
    """Return the end of the last `period` that has ended and that the rows of `extent` cover."""
    last_period = periods.get_period_interval(min(extent.last, clock.now), period)
    if last_period.end > clock.now:
        return last_period.start
    is_date = (await source.build_time_column(clock)).is_date
    boundary = await BoundaryReader(clock, period, is_date).read_boundary(source, extent, 1)
    return last_period.start if boundary.ends_inside(last_period) else last_period.end


async def _may_have_rows_since(source: TimeSeriesSource, clock: Clock, start: datetime) -> bool:
    if not source.database.dialect.has_cheap_reads:
        return True  # Finding the last row would scan the whole table.
    recent = TimeInterval(start, periods.get_period_interval(clock.now, "day").end)
    condition = (await source.build_time_column(clock, recent)).build_range_condition_sql(recent)
    return bool((await source.run_query(source.build_select_sql("1", condition, "LIMIT 1"))).rows)
