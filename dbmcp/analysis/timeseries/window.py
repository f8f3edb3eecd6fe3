"""Divides a time window into periods, and marks those that are incomplete."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from dbmcp.analysis.timeseries.clock import TimeExtent
from dbmcp.analysis.timeseries.coverage import DataCoverage
from dbmcp.dialect.time_column import convert_to_utc
from dbmcp.errors import RequestError
from dbmcp.model import periods
from dbmcp.model.periods import VALID_TIME_RANGE, Period, TimeInterval
from dbmcp.model.trend import TrendPoint

UNFINISHED, PARTIAL, FUTURE, CLOCK_CHANGE = "unfinished", "partial", "future", "clock change"

_MAX_READABLE_POINTS: dict[Period, int] = {
    "hour": 72,
    "day": 100,
    "week": 30,
    "month": 72,
    "quarter": 60,
    "year": 10_000,
}


def is_open_ended(requested: TimeInterval) -> bool:
    """Return whether the caller omitted `start` or `end`."""
    return requested.start == VALID_TIME_RANGE.start or requested.end == VALID_TIME_RANGE.end


def choose_window_and_period(
    requested: TimeInterval, extent: TimeExtent | None, requested_period: Period | None, is_date: bool, max_points: int
) -> tuple[TimeInterval, Period]:
    """Return the interval to read and its period. Raises as `choose_period` does.

    An omitted bound becomes the boundary of the period that contains the first or the last row.
    """
    requested_window = requested.expand_to_whole_days() if is_date else requested
    if not extent:
        return requested_window, choose_period(requested_window, requested_period, is_date, max_points)
    first, last = extent
    # A window that starts with a month is divided into days, not hours, even on the month's second day.
    starts_with_month = requested.start == periods.truncate_to_period(requested.start, "month")
    exclude_hours = is_date or (not requested_period and starts_with_month)
    data_window = fill_open_bounds(requested, TimeInterval(first, last + timedelta.resolution), requested)
    period = choose_period(data_window, requested_period, exclude_hours, max_points)
    data_bounds = TimeInterval(
        periods.truncate_to_period(first, period), periods.add_periods(periods.truncate_to_period(last, period), period)
    )
    return fill_open_bounds(requested, data_bounds, requested_window), period


def fill_open_bounds(requested: TimeInterval, open_bounds: TimeInterval, closed_bounds: TimeInterval) -> TimeInterval:
    """Return an interval with each bound from `open_bounds` if `requested` omits it, else from `closed_bounds`."""
    start = open_bounds.start if requested.start == VALID_TIME_RANGE.start else closed_bounds.start
    end = open_bounds.end if requested.end == VALID_TIME_RANGE.end else closed_bounds.end
    return TimeInterval(start, end)


def choose_period(window: TimeInterval, requested_period: Period | None, is_date: bool, max_points: int) -> Period:
    """Return `requested_period`, or else the shortest period that gives a readable number of points.

    Raises RequestError if there would be more than `max_points`, or if hours are requested for a date column.
    """
    if requested_period == "hour" and is_date:
        raise RequestError("The time column holds dates without a time of day. Use period=day or longer.")
    point_counts = {
        period: periods.count_periods(window, period)
        for period in _MAX_READABLE_POINTS
        if not (is_date and period == "hour")
    }
    allowed_periods = [period for period, count in point_counts.items() if count <= max_points]
    if requested_period in allowed_periods:
        return requested_period
    if allowed_periods and not requested_period:
        return next(period for period in allowed_periods if point_counts[period] <= _MAX_READABLE_POINTS[period])
    requested_period = requested_period or "year"
    last_day = (window.end - timedelta.resolution).date()
    advice = f"Use period={allowed_periods[0]}, or narrow" if allowed_periods else "Narrow"
    raise RequestError(
        f"{window.start.date()} to {last_day} is {point_counts[requested_period]} {requested_period}s; "
        f"the limit is {max_points} points. {advice} start and end."
    )


def list_points(
    window: TimeInterval, period: Period, now: datetime, zone: ZoneInfo | None, coverage: DataCoverage
) -> list[TrendPoint]:
    """Return a point for each period of `window`, with an exclusion reason if the period is not comparable.

    Pass `zone` if the column holds instants, because local time may then skip or repeat an hour.
    """
    points = []
    for start, end in periods.split_into_periods(window, period):
        exclusion_reason = ""
        if zone and period == "hour":
            if not (length := _compute_elapsed_time(TimeInterval(start, end), zone)):
                continue
            exclusion_reason = CLOCK_CHANGE if length != end - start else ""
        if end > now:
            exclusion_reason = FUTURE if start > now else UNFINISHED
        elif start < window.start or end > window.end or coverage.is_period_partial(TimeInterval(start, end)):
            exclusion_reason = PARTIAL
        points.append(TrendPoint(start, exclusion_reason))
    return points


def trim_window_to_data(window: TimeInterval, period: Period, coverage: DataCoverage) -> TimeInterval:
    """Return `window` without the days before the first row and after the last, where those make a period partial."""
    start, end = window
    if coverage.first and coverage.first.starts_inside(TimeInterval(start, periods.add_periods(start, period))):
        start = coverage.first.bucket.expand_to_whole_days().start
    if coverage.last and coverage.last.ends_inside(TimeInterval(periods.add_periods(end, period, -1), end)):
        end = coverage.last.bucket.expand_to_whole_days().end
    return TimeInterval(start, end)


def _compute_elapsed_time(interval: TimeInterval, zone: ZoneInfo) -> timedelta:
    start, end = convert_to_utc(interval, zone)
    return end - start
