"""Calendar periods and time intervals. Every datetime here is naive and holds a local time."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

Period = Literal["hour", "day", "week", "month", "quarter", "year"]

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
DAY = timedelta(days=1)
_PERIOD_DURATIONS = {"hour": timedelta(hours=1), "day": DAY, "week": 7 * DAY}
MONTHS_PER_PERIOD = {"month": 1, "quarter": 3, "year": 12}
_ISO_LABEL_LENGTHS = {"year": 4, "month": 7, "week": 10, "day": 10, "hour": 16}  # prefixes of `2026-03-01 14:00`


class TimeInterval(NamedTuple):
    """A half-open interval of local time."""

    start: datetime
    end: datetime  # exclusive

    @property
    def length(self) -> timedelta:
        return self.end - self.start

    def is_aligned_to(self, period: Period) -> bool:
        """Return whether this interval consists of whole periods."""
        return all(bound == truncate_to_period(bound, period) for bound in self)

    def expand_to_whole_days(self, margin_days: int = 0) -> TimeInterval:
        """Return the whole days that overlap this interval, plus `margin_days` on each side."""
        first_day = truncate_to_period(self.start, "day")
        last_day = truncate_to_period(self.end - timedelta.resolution, "day")
        return TimeInterval(first_day - margin_days * DAY, last_day + (margin_days + 1) * DAY)


# Timestamps outside this range, such as 0001-01-01 and 9999-12-31, are sentinels for "unknown" or "never".
VALID_TIME_RANGE = TimeInterval(datetime(1000, 1, 2), datetime(9000, 1, 1))


def truncate_to_period(timestamp: datetime, period: Period) -> datetime:
    """Return the start of the `period` that contains `timestamp`. Weeks start on Monday."""
    if months := MONTHS_PER_PERIOD.get(period):
        return datetime(timestamp.year, timestamp.month - (timestamp.month - 1) % months, 1)
    start = datetime(timestamp.year, timestamp.month, timestamp.day, timestamp.hour if period == "hour" else 0)
    return start - start.weekday() * DAY if period == "week" else start


def add_periods(start: datetime, period: Period, period_count: int = 1) -> datetime:
    """Return the start of the period that is `period_count` periods after the one starting at `start`."""
    if months := MONTHS_PER_PERIOD.get(period):
        year, month = divmod(start.year * 12 + start.month - 1 + months * period_count, 12)
        return datetime(max(year, 1), month + 1, 1)
    return start + _PERIOD_DURATIONS[period] * period_count


def add_months(timestamp: datetime, month_count: int) -> datetime:
    """Return the same day and time `month_count` months later. A day that the month lacks becomes its last."""
    month = get_period_interval(add_periods(truncate_to_period(timestamp, "month"), "month", month_count), "month")
    return timestamp.replace(month.start.year, month.start.month, min(timestamp.day, month.length.days))


def get_period_interval(timestamp: datetime, period: Period) -> TimeInterval:
    """Return the `period` that contains `timestamp`."""
    start = truncate_to_period(timestamp, period)
    return TimeInterval(start, add_periods(start, period))


def truncate_to_minute(timestamp: datetime) -> datetime:
    """Return the start of the minute that contains `timestamp`."""
    return timestamp.replace(second=0, microsecond=0)


def get_minute_interval(timestamp: datetime) -> TimeInterval:
    """Return the minute that contains `timestamp`."""
    start = truncate_to_minute(timestamp)
    return TimeInterval(start, start + timedelta(minutes=1))


def count_periods(interval: TimeInterval, period: Period) -> int:
    """Return the number of periods that overlap `interval`."""
    first = truncate_to_period(interval.start, period)
    last = truncate_to_period(interval.end - timedelta.resolution, period)
    if months := MONTHS_PER_PERIOD.get(period):
        return ((last.year - first.year) * 12 + last.month - first.month) // months + 1
    return (last - first) // _PERIOD_DURATIONS[period] + 1


def split_into_periods(interval: TimeInterval, period: Period) -> Iterator[TimeInterval]:
    """Yield the full extent of each period that overlaps `interval`."""
    start = truncate_to_period(interval.start, period)
    while start < interval.end:
        end = add_periods(start, period)
        yield TimeInterval(start, end)
        start = end


def format_period_label(start: datetime, period: Period) -> str:
    """Return the label of the period that begins at `start`, such as `2026-03` or `2026-Q1`."""
    if period == "quarter":
        return f"{start.year}-Q{(start.month + 2) // 3}"
    return start.isoformat(" ")[: _ISO_LABEL_LENGTHS[period]]


def format_timestamp(timestamp: datetime) -> str:
    """Return ISO text without trailing zero fields, which sorts no later than other formats of `timestamp`."""
    return timestamp.isoformat(" ").removesuffix(":00").removesuffix(" 00:00")


def format_time_window(interval: TimeInterval) -> str:
    """Return `interval` as text with an inclusive end, such as `2026-03-01 to 2026-03-31`."""
    first, last = format_inclusive_bounds(interval)
    return first if first == last else f"{first} to {last}"


def format_inclusive_bounds(interval: TimeInterval) -> tuple[str, str]:
    """Return the `start` and `end` arguments that denote `interval`."""
    if interval.is_aligned_to("day"):
        return str(interval.start.date()), str((interval.end - DAY).date())
    return str(interval.start), str(interval.end - timedelta(seconds=1))
