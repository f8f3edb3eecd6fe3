"""The session's time zone, on servers with and without time zone tables.

The server's own zone is identified by its UTC offsets, because `@@system_time_zone` is only an abbreviation: `EST` is
New York in winter, and `CST` is Chicago or Shanghai.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from dbmcp.engines.mysql.server_info import ServerInfo
from dbmcp.errors import RequestError
from dbmcp.model.rows import QueryResult, Row

NO_ZONE_TABLES_NOTE = "the server has no time zone tables"

# Only a table reference or a function such as FROM_UNIXTIME can produce an instant other than the current time.
_MAY_READ_TIMESTAMPS = re.compile(r"\b(FROM|TABLE)\b|UNIX", re.IGNORECASE)
_FIRST_CHECKED_YEAR = 2000

_SAMPLE_INTERVAL_SECONDS = 10 * 86_400  # 1,000 steps cover 27 years
_SAMPLES_PER_YEAR = 37
_DIGITS_SQL = " UNION ALL ".join(f"SELECT {digit} AS n" for digit in range(10))

type UtcOffsetSamples = tuple[tuple[int, int], ...]  # Unix times, each with the UTC offset in seconds


class SessionTimeZone:
    """The session's time_zone setting, and the correction of TIMESTAMP values if it is only approximate.

    Without time zone tables, a session accepts only a UTC offset. It gets the zone's current offset, and TIMESTAMP
    values are converted on the client.
    """

    def __init__(self, requested_zone: str | None, server: ServerInfo, fetch: Callable[..., list[Row]]) -> None:
        self._name = requested_zone or server.variables["time_zone"]
        self._max_offset = timedelta(hours=13 if server.is_mariadb or server.version < (8, 0, 19) else 14)
        self._is_offset_capped = False
        self._zone: ZoneInfo | None = None  # set only if the server lacks the rules of `requested_zone`
        if requested_zone and not _has_zone_table(requested_zone, fetch):
            self._zone = ZoneInfo(requested_zone)
        self._offset = timedelta()
        self._has_varying_offset = self._zone is not None and _has_varying_utc_offset(self._zone)
        if self._zone and self._has_varying_offset and _is_system_zone(self._zone, fetch):
            self._name = "SYSTEM"
            self._zone = None
            self._has_varying_offset = False

    @property
    def is_approximate(self) -> bool:
        return self._zone is not None

    def resolve_server_setting(self) -> str:
        """Return the value for @@time_zone: a zone name, or the current UTC offset, such as `-05:00`."""
        if self._zone is None:
            return self._name
        offset = datetime.now(self._zone).utcoffset() or timedelta()
        self._offset = min(offset, self._max_offset)
        self._is_offset_capped = offset > self._max_offset
        return datetime.now(timezone(self._offset)).isoformat()[-6:]

    def decode_timestamp(self, data: bytes) -> str:
        """Convert a TIMESTAMP that the server formatted at the session's fixed offset to local time in the zone."""
        text = data.decode()
        if text.startswith("0000"):
            return text
        # The first 19 characters are `YYYY-MM-DD hh:mm:ss`. Fractional seconds are copied unchanged.
        instant = datetime.fromisoformat(text[:19]).replace(tzinfo=UTC) - self._offset
        return instant.astimezone(self._zone).isoformat(" ")[:19] + text[19:]

    def get_accuracy_notes(self, sql: str) -> list[str]:
        """Return a note if the session's fixed offset may make the result of `sql` inexact."""
        if self._is_offset_capped:
            limitation = f"now(), filters and functions use {self.resolve_server_setting()}, the most that it takes"
        elif self._has_varying_offset and _MAY_READ_TIMESTAMPS.search(sql):
            limitation = f"filters and functions read them at {self.resolve_server_setting()} all year"
        else:
            return []
        return [f"{NO_ZONE_TABLES_NOTE}: TIMESTAMP columns are shown in {self._name}, but {limitation}"]


def _has_zone_table(name: str, fetch: Callable[..., list[Row]]) -> bool:
    with suppress(RequestError):
        return fetch("SELECT CONVERT_TZ('2020-01-01', '+00:00', %s)", name)[0][0] is not None
    return False


def _is_system_zone(zone: ZoneInfo, fetch: Callable[..., list[Row]]) -> bool:
    """Return whether `zone` matches the zone of the server's host, which needs no time zone tables."""
    with suppress(RequestError):
        return matches_utc_offsets(zone, parse_utc_offsets(fetch(build_utc_offsets_sql("'SYSTEM'"))))
    return False


def _has_varying_utc_offset(zone: ZoneInfo) -> bool:
    years = range(_FIRST_CHECKED_YEAR, datetime.now(UTC).year + 2)
    return len({zone.utcoffset(datetime(year, month, 1)) for year in years for month in range(1, 13)}) > 1


def build_utc_offsets_sql(zone_sql: str) -> str:
    """Return a query for 1,000 past Unix times, each with its UTC offset in the zone that `zone_sql` names."""
    latest_time = int(time.time()) // _SAMPLE_INTERVAL_SECONDS * _SAMPLE_INTERVAL_SECONDS
    utc_time_sql = "TIMESTAMP '1970-01-01 00:00:00' + INTERVAL t SECOND"
    return (
        f"SELECT t, timestampdiff(SECOND, {utc_time_sql}, convert_tz({utc_time_sql}, '+00:00', {zone_sql})) "
        f"FROM (SELECT {latest_time} - (a.n * 100 + b.n * 10 + c.n) * {_SAMPLE_INTERVAL_SECONDS} AS t "
        f"FROM ({_DIGITS_SQL}) AS a CROSS JOIN ({_DIGITS_SQL}) AS b CROSS JOIN ({_DIGITS_SQL}) AS c) AS instants"
    )


def parse_utc_offsets(rows: Iterable[Row]) -> UtcOffsetSamples:
    """Return the samples in the `rows` of `build_utc_offsets_sql`, newest first, without NULL offsets."""
    return tuple(sorted(((int(str(instant)), int(str(offset))) for instant, offset in rows if offset), reverse=True))


def matches_utc_offsets(zone: ZoneInfo, offsets: UtcOffsetSamples) -> bool:
    """Return whether `offsets` is not empty and `zone` has the sampled UTC offset at every instant."""
    return bool(offsets) and all(
        datetime.fromtimestamp(instant, zone).utcoffset() == timedelta(seconds=offset) for instant, offset in offsets
    )


async def find_session_zone(name: str, read: Callable[[str], Awaitable[QueryResult]]) -> tuple[str, ZoneInfo | None]:
    """Return a label and an equivalent IANA zone for the session's zone, which the server calls `name`."""
    if name == "UTC" or ("/" in name and name in await asyncio.to_thread(available_timezones)):
        return name, ZoneInfo(name)
    offsets = parse_utc_offsets((await read(build_utc_offsets_sql("@@time_zone"))).rows)
    return await asyncio.to_thread(_find_zone_by_offsets, name, offsets)


@lru_cache(maxsize=8)
def _find_zone_by_offsets(name: str, offsets: UtcOffsetSamples) -> tuple[str, ZoneInfo | None]:
    zones = [zone for key in sorted(available_timezones()) if matches_utc_offsets(zone := ZoneInfo(key), offsets)]
    for zone in zones:
        # Several zones may match, so the label is the abbreviations of one year and not the name of a city.
        abbreviations = dict.fromkeys(
            datetime.fromtimestamp(instant, zone).strftime("%Z") for instant, _ in offsets[:_SAMPLES_PER_YEAR]
        )
        if name in abbreviations:
            return "/".join(sorted(abbreviations, reverse=True)), zone
    return name, zones[0] if zones else None
