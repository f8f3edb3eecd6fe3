"""The `against` argument, and the baseline window that it gives for a window."""

import re
from datetime import UTC, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from dbmcp.analysis.timeseries.clock import Clock, convert_to_local_time
from dbmcp.analysis.timeseries.date_parsing import parse_date_argument
from dbmcp.dialect.time_column import convert_to_utc
from dbmcp.errors import RequestError
from dbmcp.model import periods
from dbmcp.model.periods import DAY, Period, TimeInterval, format_time_window

type Against = Literal["previous", "last year"] | TimeInterval

YEAR_OF_WEEKS = 364 * DAY  # 52 weeks, which keeps the weekday
_PREVIOUS = re.compile(r"(previous|prior)( period)?")
_LAST_YEAR = re.compile(r"(last|previous|prior) year|yoy")


def parse_against(text: str | None, clock: Clock) -> Against:
    """Return `previous` (also for None), `last year`, or the interval of `START..END` or of one date such as 2026-03.

    Raises RequestError if `text` is none of these.
    """
    words = " ".join((text or "").lower().replace("_", " ").split())
    if not words or _PREVIOUS.fullmatch(words):
        return "previous"
    if _LAST_YEAR.fullmatch(words):
        return "last year"
    start, separator, end = words.partition("..")
    try:
        interval = TimeInterval(
            parse_date_argument("against", start, clock).start,
            parse_date_argument("against", end if separator else start, clock).end,
        )
    except RequestError as error:
        raise RequestError(f"{error} against also takes previous, last year and START..END.") from None
    if interval.start >= interval.end:
        raise RequestError("against: START is after END. Swap them.")
    return interval


def get_calendar_period(window: TimeInterval) -> Period | None:
    """Return the longest of month, week and day to which `window` is aligned, or None."""
    candidates: tuple[Period, ...] = ("month", "week", "day")
    return next((period for period in candidates if window.is_aligned_to(period)), None)


def get_baseline_window(
    window: TimeInterval, against: Against, period: Period | None, zone: ZoneInfo | None
) -> TimeInterval:
    """Return the interval that `window` is compared with.

    `period` is the unit in which `window` is counted; None means elapsed time. Pass `zone` if the column holds
    instants, because local time may then skip or repeat an hour.
    """
    if isinstance(against, TimeInterval):
        return against
    if against == "last year":
        if period == "week":
            return TimeInterval(window.start - YEAR_OF_WEEKS, window.end - YEAR_OF_WEEKS)
        start = periods.add_months(window.start, -12)
        if period in periods.MONTHS_PER_PERIOD and window.is_aligned_to("month"):
            return TimeInterval(start, periods.add_months(window.end, -12))
        # The inclusive end is shifted, so that a window through 28 February never gains or loses a day.
        return TimeInterval(start, periods.add_months(window.end - timedelta.resolution, -12) + timedelta.resolution)
    length = min(window.length, window.start - datetime(2, 1, 1))
    if period and period != "hour":
        available_count = periods.count_periods(TimeInterval(datetime(2, 1, 1), window.start), period)
        period_count = min(periods.count_periods(window, period), available_count)
        return TimeInterval(periods.add_periods(window.start, period, -period_count), window.start)
    if zone and length == window.length:
        instants = convert_to_utc(window, zone)
        start = convert_to_local_time((instants.start - instants.length).replace(tzinfo=UTC), zone)
        return TimeInterval(start, window.start)
    return TimeInterval(window.start - length, window.start)


def reject_overlap(window: TimeInterval, baseline: TimeInterval) -> None:
    """Raise RequestError if `window` and `baseline` overlap."""
    if baseline.start < window.end and window.start < baseline.end:
        raise RequestError(
            f"The window ({format_time_window(window)}) overlaps its baseline ({format_time_window(baseline)}). "
            "Change start, end or against."
        )


def translate_time(timestamp: datetime, origin: TimeInterval, target: TimeInterval) -> datetime:
    """Return the time in `target` that corresponds to `timestamp` in `origin`: by date, if both are whole months."""
    if origin.is_aligned_to("month") and target.is_aligned_to("month"):
        month = periods.truncate_to_period(timestamp, "month")
        month_offset = (month.year - origin.start.year) * 12 + month.month - origin.start.month
        target_month = periods.get_period_interval(periods.add_periods(target.start, "month", month_offset), "month")
        return min(target_month.start + (timestamp - month), target_month.end)
    return target.start + (timestamp - origin.start)
