"""Detection of partial periods in `trend`, where the data begins or ends inside a period."""

import random
from datetime import date, datetime, timedelta

import pytest

from support.client import serve
from support.trends import call_trend


def list_days(first, last, step=1):
    first, last = date.fromisoformat(first), date.fromisoformat(last)
    return [first + timedelta(days=offset) for offset in range(0, (last - first).days + 1, step)]


def list_hours(first, count):
    return [datetime.fromisoformat(first) + timedelta(hours=offset) for offset in range(count)]


DAYS_OF_2024 = list_days("2024-01-01", "2024-12-31")
MONTH_STARTS = [day for day in DAYS_OF_2024 if day.day == 1]
MONTH_ENDS = [day for day in DAYS_OF_2024 if (day + timedelta(days=1)).day == 1]
TIMES_BY_DATASET = {
    "one_day_into_april": list_days("2024-01-01", "2024-04-01"),
    "ends_in_march": list_days("2023-09-30", "2024-03-04"),
    "starts_in_february": list_days("2024-02-01", "2024-10-31"),
    "weekdays": [day for day in list_days("2024-01-01", "2024-06-30") if day.weekday() < 5],
    "weekly": list_days("2024-01-07", "2024-06-30", step=7),
    "month_starts": MONTH_STARTS * 20,
    "month_ends": MONTH_ENDS * 20,
    "first_mondays": [day for day in DAYS_OF_2024 if day.weekday() == 0 and day.day <= 7] * 20,
    "quarterly": MONTH_ENDS[2::3] * 20,
    "monthly_to_august": MONTH_ENDS[:8],
    "sparse": random.Random(1).sample(DAYS_OF_2024, 15),
    "sparse_batches": random.Random(2).sample(DAYS_OF_2024, 25) * 10,
    "hourly": list_hours("2024-01-01 18:00", 100),
    "office_hours": [time for time in list_hours("2024-01-01 00:00", 5 * 24) if 9 <= time.hour < 17],
}


@pytest.fixture(scope="module")
def events_db(module_db):
    time_type = module_db.select_for_engine(mysql="DATETIME", default="TIMESTAMP")
    module_db.run(f"CREATE TABLE events (name VARCHAR(30), ts {time_type})")
    module_db.insert("events", [(name, f"{time:%F %T}") for name, times in TIMES_BY_DATASET.items() for time in times])
    return module_db


@pytest.fixture
async def agent(events_db):
    async with serve(events_db) as agent:
        yield agent


def build_events_sql(name):
    return f"SELECT ts FROM events WHERE name = '{name}'"


def list_partial_periods(reply):
    return [label.removesuffix(" (partial)") for label in reply.rows if label.endswith(" (partial)")]


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")  # On Trino, this many calls take a minute.
@pytest.mark.parametrize(
    ("name", "period", "expected"),
    [
        ("one_day_into_april", "week", ["2024-04-01"]),
        ("one_day_into_april", "month", ["2024-04"]),
        ("one_day_into_april", "day", []),
        ("ends_in_march", "quarter", ["2023-Q3", "2024-Q1"]),
        ("starts_in_february", "quarter", ["2024-Q1", "2024-Q4"]),
        ("monthly_to_august", "quarter", ["2024-Q3"]),
        ("monthly_to_august", "month", []),
        ("hourly", "day", ["2024-01-01", "2024-01-05"]),
        ("office_hours", "day", []),
        ("weekdays", "week", []),
        ("weekly", "month", []),
        ("month_starts", "month", []),
        ("month_ends", "quarter", []),
        ("first_mondays", "month", []),
        ("quarterly", "year", []),
        ("sparse", "month", []),
        ("sparse_batches", "month", []),
    ],
)
async def test_partial_periods_match_for_open_and_explicit_windows(agent, name, period, expected):
    open_reply = await call_trend(agent, build_events_sql(name), period=period)
    labels = [label.removesuffix(" (partial)") for label in open_reply.rows]
    first, last = labels[0], labels[-1]
    if period == "week":
        last = str(date.fromisoformat(last) + timedelta(days=6))
    requested_reply = await call_trend(agent, build_events_sql(name), period=period, start=first, end=last)
    assert list_partial_periods(open_reply) == expected
    assert list_partial_periods(requested_reply) == expected


async def test_periods_after_last_row_are_not_compared(agent):
    reply = await call_trend(agent, build_events_sql("ends_in_march"), period="month", start="2024", end="2024")
    assert list_partial_periods(reply) == ["2024-03"]
    assert "of the 2 complete months up to the last row:\nmonthly average: 30;" in reply.summary
    assert "change: 60 against 61 in the 2 months before" in reply.summary
    assert "note: no rows after 2024-03-04" in reply.summary


async def test_incomplete_previous_period_is_not_used_as_baseline(agent):
    arguments = {"period": "quarter", "start": "2024-Q2", "end": "2024-Q2"}
    daily = await call_trend(agent, build_events_sql("starts_in_february"), **arguments)
    monthly = await call_trend(agent, build_events_sql("month_ends"), **arguments)
    assert "change" not in daily.summary
    assert "the first row is on 2024-02-01" in daily.summary
    assert "change: 60 against 60" in monthly.summary
    assert "note" not in monthly.summary


async def test_period_is_complete_when_only_filtered_rows_end(agent):
    arguments = {"period": "quarter", "start": "2024-Q1", "end": "2024-Q1"}
    table_continues = await call_trend(agent, where="name = 'ends_in_march'", **arguments)
    table_ends = await call_trend(agent, build_events_sql("ends_in_march"), where="ts IS NOT NULL", **arguments)
    assert "change: 64 against 92" in table_continues.summary
    assert "note: no rows after 2024-03-04" in table_continues.summary
    assert list_partial_periods(table_ends) == ["2024-Q1"]
