"""The window and the baseline that `start`, `end` and `against` give, under a fixed clock."""

# ruff: noqa: E501
import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from dbmcp.analysis.timeseries.clock import Clock
from dbmcp.analysis.timeseries.source import resolve_source
from dbmcp.analysis.timeseries.window_pair import resolve_window_pair
from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.engines.registry import create_engine
from dbmcp.errors import RequestError
from dbmcp.model.periods import format_inclusive_bounds
from dbmcp.shared_engine import SharedEngine

pytestmark = pytest.mark.engines("sqlite")

NOW = datetime(2025, 3, 13, 10, 30)  # a Thursday


def list_times(first, last, **step):
    first, last, step = datetime.fromisoformat(first), datetime.fromisoformat(last), timedelta(**step)
    return [str(first + index * step) for index in range((last - first) // step + 1)]


TIMES_BY_TABLE = {
    "live": list_times("2023-01-01", "2025-03-13 10:00", hours=1),
    "dates": [time[:10] for time in list_times("2024-01-01", "2025-03-13", days=1)],
    "stale": list_times("2024-01-11 15:00", "2024-06-20 09:00", hours=1),
    "weekdays": [
        time for time in list_times("2024-01-01", "2024-06-30", days=1) if datetime.fromisoformat(time).weekday() < 5
    ],
    "monthly": [f"2024-{month:02}-01" for month in range(1, 9)] * 5,
    "sparse": random.Random(1).sample(list_times("2024-01-01", "2024-06-30", hours=1), 40),
    "new_month": list_times("2024-04-01", "2024-06-01 09:00", hours=1),
    "short": list_times("2024-05-01", "2024-05-22 12:00", hours=1),
    "minutes": list_times("2024-05-01 09:00", "2024-05-01 10:09", minutes=1),
    "instants": [f"{time}Z" for time in list_times("2024-03-20", "2024-04-10", hours=1)],
}


@pytest.fixture(scope="module")
def events_db(module_db):
    for table, times in TIMES_BY_TABLE.items():
        module_db.run(f"CREATE TABLE {table} (ts TIMESTAMP)")
        module_db.insert(table, [(time,) for time in times])
    return module_db


@pytest.fixture
async def resolve_pair(events_db):
    shared_engine = SharedEngine(create_engine(events_db.url, Settings()))
    clock = Clock(NOW, "Europe/Berlin", ZoneInfo("Europe/Berlin"), is_session_zone=False)

    async def resolve(table, window, against):
        source = await resolve_source(Database("test", shared_engine, Settings()), table, "ts", clock)
        start, _, end = window.partition("..")
        return await resolve_window_pair(source, await source.refine_time_format(clock), start, end, against)

    yield resolve
    await shared_engine.engine.close()


# fmt: off
CASES = [
    ("live", "", None, "2025-02-01..2025-02-28", "2025-01-01..2025-01-31", "complete month with rows; the windows differ in length: 28 days against 31"),
    ("live", "2024-Q3", None, "2024-07-01..2024-09-30", "2024-04-01..2024-06-30", "92 days against 91"),
    ("live", "..2024-08", None, "2024-08-01..2024-08-31", "2024-07-01..2024-07-31", ""),
    ("live", "2024-02", "last year", "2024-02-01..2024-02-29", "2023-02-01..2023-02-28", "29 days against 28"),
    ("live", "2024-02-29..2024-02-29", "last year", "2024-02-29..2024-02-29", "2023-02-28..2023-02-28", ""),
    ("live", "2025-02-20..2025-02-28", "last year", "2025-02-20..2025-02-28", "2024-02-20..2024-02-28", ""),
    ("live", "last week", "last year", "2025-03-03..2025-03-09", "2024-03-04..2024-03-10", ""),
    ("live", "last 2 full weeks", None, "2025-02-24..2025-03-09", "2025-02-10..2025-02-23", "counted from today"),
    ("live", "this month", None, "2025-03-01..2025-03-12", "2025-02-01..2025-02-12", "unfinished, so both"),
    ("live", "this year", None, "2025-01-01..2025-03-12", "2024-01-01..2024-03-12", "71 days against 72"),
    ("live", "this week", None, "2025-03-10..2025-03-12", "2025-03-03..2025-03-05", "unfinished, so both"),
    ("live", "last 7 days", None, "2025-03-06..2025-03-12", "2025-02-27..2025-03-05", "unfinished, so both"),
    ("live", "last 6 days", None, "2025-03-07..2025-03-12", "2025-02-28..2025-03-05", "unfinished, so both"),
    ("live", "last 1 day", None, "2025-03-12 00:00:00..2025-03-13 09:59:59", "2025-03-10 00:00:00..2025-03-11 09:59:59", "unfinished"),
    ("live", "last 24 hours", None, "2025-03-12 10:00:00..2025-03-13 09:59:59", "2025-03-11 10:00:00..2025-03-12 09:59:59", "unfinished"),
    ("live", "today", None, "2025-03-13 00:00:00..2025-03-13 09:59:59", "2025-03-12 00:00:00..2025-03-12 09:59:59", "unfinished"),
    ("live", "this month", "2024-12", "2025-03-01..2025-03-12", "2024-12-01..2024-12-12", "unfinished, so both"),
    ("live", "this week", "2025-02", "2025-03-10..2025-03-12", "2025-02-01..2025-02-28", "3 days against 28"),
    ("live", "2024-01", "2024-03", "2024-01-01..2024-01-31", "2024-03-01..2024-03-31", ""),
    ("dates", "this month", None, "2025-03-01..2025-03-12", "2025-02-01..2025-02-12", "unfinished, so both"),
    ("dates", "2025-02-10 09:00..2025-02-10 10:00", None, "2025-02-10..2025-02-10", "2025-02-09..2025-02-09", ""),
    ("dates", "today", None, "2025-03-13..2025-03-13", "2025-03-12..2025-03-12", "the period is unfinished"),
    ("stale", "", None, "2024-05-01..2024-05-31", "2024-04-01..2024-04-30", "the last complete month"),
    ("stale", "2024-06", None, "2024-06-01..2024-06-19", "2024-05-01..2024-05-19", "last row is at 2024-06-20 09:00"),
    ("stale", "2024-02", None, "2024-02-12..2024-02-29", "2024-01-12..2024-01-31", "first row is at 2024-01-11 15:00"),
    ("stale", "last 7 full days", None, "2024-06-13..2024-06-19", "2024-06-06..2024-06-12", "from the last row (2024-06-20)"),
    ("stale", "2024-06-11", None, "2024-06-11..2024-06-19", "2024-06-02..2024-06-10", "last row is at"),
    ("weekdays", "", None, "2024-06-01..2024-06-30", "2024-05-01..2024-05-31", "the last complete month"),
    ("monthly", "", None, "2024-08-01..2024-08-31", "2024-07-01..2024-07-31", "the last complete month"),
    ("monthly", "2024-Q3", None, "2024-07-01..2024-08-31", "2024-04-01..2024-05-31", "last row is at 2024-08-01"),
    ("monthly", "2024-03", None, "2024-03-01..2024-03-31", "2024-02-01..2024-02-29", ""),
    ("monthly", "2024-04", "2024-Q1", "2024-04-01..2024-04-30", "2024-01-01..2024-03-31", "1 month against 3"),
    ("sparse", "2024-Q2", None, "2024-04-01..2024-06-30", "2024-01-01..2024-03-31", ""),
    ("new_month", "2024-06", None, "2024-06-01 00:00:00..2024-06-01 09:00:59", "2024-05-01 00:00:00..2024-05-01 09:00:59", "last row is at"),
    ("short", "", None, "2024-05-13..2024-05-19", "2024-05-06..2024-05-12", "the last complete week"),
    ("minutes", "2024-05-01 10:09..2024-05-01 10:09", "2024-05-01 09:00..2024-05-01 09:59", "2024-05-01 10:09:00..2024-05-01 10:09:59", "2024-05-01 09:00:00..2024-05-01 09:59:59", "1 minute against 60"),
    ("minutes", "2024-05-01 10:00..2024-05-01 10:29", None, "2024-05-01 10:00:00..2024-05-01 10:09:59", "2024-05-01 09:30:00..2024-05-01 09:39:59", "last row is at"),
    ("instants", "2024-03-31..2024-03-31", None, "2024-03-31..2024-03-31", "2024-03-30..2024-03-30", "23 hours against 24"),
    ("instants", "2024-03-31 03:00..2024-03-31 03:59", None, "2024-03-31 03:00:00..2024-03-31 03:59:59", "2024-03-31 01:00:00..2024-03-31 02:59:59", ""),
]
# fmt: on


@pytest.mark.parametrize(("table", "window", "against", "current", "baseline", "note"), CASES)
async def test_windows_are_comparable_or_difference_is_named(
    resolve_pair, table, window, against, current, baseline, note
):
    pair = await resolve_pair(table, window, against)
    assert ["..".join(format_inclusive_bounds(bounds)) for bounds in (pair.current, pair.baseline)] == [
        current,
        baseline,
    ]
    assert note in pair.note if note else not pair.note


@pytest.mark.parametrize(
    ("table", "window", "against", "message"),
    [
        ("live", "2024", "2024-06", "overlaps its baseline"),
        ("live", "2024-02", "2024-01-31..2024-01-01", "START is after END"),
        ("live", "2024-02", "yesteryear", "last year and START..END"),
        ("stale", "2024-03", "last year", "no rows in 2023-03-01 to 2023-03-31 by ts: they run from 2024-01-11 15:00"),
        ("stale", "this month", None, "no rows in 2025-03-01 to 2025-03-31"),
    ],
)
async def test_unusable_windows_raise_error_with_cause(resolve_pair, table, window, against, message):
    with pytest.raises(RequestError, match=message):
        await resolve_pair(table, window, against)
