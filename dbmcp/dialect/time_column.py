"""Builds the SQL that reads a timestamp column as local time."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from dbmcp.model.periods import TimeInterval, format_timestamp

_SECONDS_PER_WEEK = 7 * 86_400  # no time zone has changed its offset and changed it back within a week
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class TimeColumn:
    """A column that needs no conversion: a timestamp without a time zone, or an instant in the session's zone."""

    sql: str
    is_instant: bool = False
    is_date: bool = False

    def build_local_time_sql(self, interval: TimeInterval) -> str:
        """Return an expression for the local time. It only has to be correct within `interval`."""
        return self.sql

    def build_range_condition_sql(self, interval: TimeInterval) -> str:
        """Return an exact, sargable condition that is true for the times within `interval`."""
        return build_time_range_sql(self.sql, interval)

    def build_either_condition_sql(self, *intervals: TimeInterval) -> str:
        """Return a sargable condition that is true for the times within either of two disjoint `intervals`."""
        earlier, later = sorted(intervals)
        if earlier.end == later.start:
            return self.build_range_condition_sql(TimeInterval(earlier.start, later.end))
        return f"(({self.build_range_condition_sql(earlier)}) OR ({self.build_range_condition_sql(later)}))"

    def build_extent_condition_sql(self) -> str:
        """Return the condition, if any, that `build_min_max_sql` needs to ignore the values that it cannot convert."""
        return ""

    def build_min_max_sql(self) -> list[str]:
        """Return aggregates that include the earliest and the latest time, as ISO text or seconds since 1970."""
        return [f"min({self.sql})", f"max({self.sql})"]


@dataclass(frozen=True, kw_only=True)
class TimestampTzColumn(TimeColumn):
    """A column of instants, on an engine that can convert one to the local time of a named zone."""

    zone: ZoneInfo
    build_zone_conversion_sql: Callable[[str, ZoneInfo], str]  # from an instant to the local time, or the reverse

    def build_local_time_sql(self, interval: TimeInterval) -> str:
        return self.build_zone_conversion_sql(self.sql, self.zone)

    def build_range_condition_sql(self, interval: TimeInterval) -> str:
        start, end = (bound.replace(tzinfo=self.zone).isoformat(" ") for bound in interval)
        return f"{self.sql} >= '{start}' AND {self.sql} < '{end}'"


class UtcTimestampColumn(TimestampTzColumn):
    """A timestamp without a time zone that stores UTC times, on such an engine."""

    def build_local_time_sql(self, interval: TimeInterval) -> str:
        return self.build_zone_conversion_sql(self.build_zone_conversion_sql(self.sql, ZoneInfo("UTC")), self.zone)

    def build_range_condition_sql(self, interval: TimeInterval) -> str:
        return build_time_range_sql(self.sql, convert_to_utc(interval, self.zone))

    def build_min_max_sql(self) -> list[str]:
        return [f"extract(epoch FROM {aggregate_sql})" for aggregate_sql in super().build_min_max_sql()]


def build_time_range_sql(sql: str, interval: TimeInterval) -> str:
    """Return the condition `sql >= start AND sql < end` for `interval`."""
    return f"{sql} >= '{format_timestamp(interval.start)}' AND {sql} < '{format_timestamp(interval.end)}'"


def convert_to_utc(interval: TimeInterval, zone: ZoneInfo) -> TimeInterval:
    """Return `interval`, which is in the local time of `zone`, as naive UTC datetimes."""
    return TimeInterval(*(bound.replace(tzinfo=zone).astimezone(UTC).replace(tzinfo=None) for bound in interval))


def to_epoch_seconds(local_time: datetime, zone: ZoneInfo) -> int:
    """Return the seconds since 1970 of the naive `local_time` in `zone`."""
    return (local_time.replace(tzinfo=zone) - _EPOCH) // timedelta(seconds=1)


def from_epoch_seconds(seconds: float, zone: ZoneInfo) -> datetime:
    """Return the aware datetime in `zone` that is `seconds` after 1970."""
    return (_EPOCH + timedelta(seconds=seconds)).astimezone(zone)


def build_local_epoch_sql(epoch_sql: str, zone: ZoneInfo, interval: TimeInterval) -> str:
    """Return SQL that adds the UTC offset of `zone` to `epoch_sql`, for a database that lacks that zone.

    If the offset changes within `interval`: `x + CASE WHEN x < 1774746000 THEN 3600 ELSE 7200 END`.
    """

    def get_utc_offset_seconds(instant: int) -> int:
        return (from_epoch_seconds(instant, zone).utcoffset() or timedelta()) // timedelta(seconds=1)

    start = to_epoch_seconds(interval.start, zone)
    end = to_epoch_seconds(interval.end, zone)
    offset = get_utc_offset_seconds(start)
    branches = []
    for week_start in range(start, end, _SECONDS_PER_WEEK):
        week = range(week_start, min(week_start + _SECONDS_PER_WEEK, end - 1) + 1)
        if get_utc_offset_seconds(week[-1]) != offset:
            # Binary search for the first second that has the new offset.
            transition = week[bisect_left(week, True, key=lambda instant: get_utc_offset_seconds(instant) != offset)]
            branches.append(f"WHEN {epoch_sql} < {transition} THEN {offset}")
            offset = get_utc_offset_seconds(week[-1])
    if branches:
        return f"{epoch_sql} + CASE {' '.join(branches)} ELSE {offset} END"
    if not offset:
        return epoch_sql
    sign = "-" if offset < 0 else "+"
    return f"{epoch_sql} {sign} {abs(offset)}"
