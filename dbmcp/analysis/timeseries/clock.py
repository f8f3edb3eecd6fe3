"""The current time and time zone of a call, and the conversion of stored times to that zone."""

from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dbmcp.config.settings import validate_timezone_name
from dbmcp.database import Database
from dbmcp.dialect.time_column import from_epoch_seconds
from dbmcp.errors import RequestError
from dbmcp.model.rows import Row


class TimeExtent(NamedTuple):
    """The times of the first and the last row."""

    first: datetime
    last: datetime


class Clock(NamedTuple):
    """The current local time, as a naive datetime, and its time zone."""

    now: datetime
    zone_name: str
    zone: ZoneInfo | None  # None if the session's zone name does not identify an IANA zone
    is_session_zone: bool

    def format_zone_label(self, is_instant: bool) -> str:
        """Return how the reply names the zone of a time column, which is converted only if `is_instant`."""
        return self.zone_name if is_instant else f"times as stored, today in {self.zone_name}"


async def read_clock(database: Database, zone_name: str | None) -> Clock:
    """Return the clock of `zone_name`, or else of the session. Raises RequestError if `zone_name` is unknown."""
    sql = database.dialect.expressions.session_time_sql
    if zone_name or not sql:
        try:
            zone = ZoneInfo(validate_timezone_name(zone_name or "UTC"))
        except ValueError as error:
            raise RequestError(f"timezone: {error}.") from None
        return Clock(datetime.now(zone).replace(tzinfo=None), zone.key, zone, is_session_zone=False)
    now, session_zone_name = map(str, (await database.run_internal_query(sql)).rows[0])
    label, session_zone = await database.dialect.expressions.resolve_session_timezone(
        session_zone_name, database.run_internal_query
    )
    return Clock(datetime.fromisoformat(now), label, session_zone, is_session_zone=True)


def parse_time_extent(min_max_row: Row, clock: Clock) -> TimeExtent | None:
    """Return the extent of the times in `min_max_row`, or None if all are NULL."""
    timestamps = [_parse_stored_time(cell, clock) for cell in min_max_row if cell is not None]
    return TimeExtent(min(timestamps), max(timestamps)) if timestamps else None


def _parse_stored_time(cell: object, clock: Clock) -> datetime:
    """Return the local time for `cell`, which holds ISO text or epoch seconds."""
    try:
        timestamp = from_epoch_seconds(float(str(cell)), clock.zone or ZoneInfo("UTC"))
    except ValueError:
        timestamp = datetime.fromisoformat(str(cell).strip())
    return convert_to_local_time(timestamp, None if clock.is_session_zone else clock.zone)


def convert_to_local_time(timestamp: datetime, zone: ZoneInfo | None) -> datetime:
    """Return `timestamp` as a naive datetime. If it is aware, it is first converted to `zone`."""
    if timestamp.tzinfo and zone:
        timestamp = timestamp.astimezone(zone)
    return timestamp.replace(tzinfo=None, fold=0)
