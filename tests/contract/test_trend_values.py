"""`trend` with values that are not plain numbers: money, durations and quotients."""

from decimal import Decimal

import pytest

from support.client import serve
from support.trends import call_trend


@pytest.mark.engines("postgres")
async def test_money_aggregates_are_parsed_as_numbers(db):
    db.run("CREATE TABLE events (ts date, shop text, total money)")
    db.insert("events", [("2025-01-01", "a", "1200.50"), ("2025-01-01", "b", "-3"), ("2025-01-02", "a", "1")])
    async with serve(db) as agent:
        sums = await call_trend(agent, value="sum(total)", by="shop")
        maximums = await call_trend(agent, value="max(total)")
    assert "total: 1198.50 (a: 1201.50; b: -3.00)" in sums.summary
    assert maximums.values == {"2025-01-01": Decimal("1200.50"), "2025-01-02": 1}


@pytest.mark.engines("postgres", "mysql", "mariadb", "trino")
@pytest.mark.parametrize(("function", "expected"), [("sum", 8100), ("avg", 4050), ("max", 5400)])
async def test_durations_are_converted_to_seconds(db, function, expected):
    time_type = db.select_for_engine(mysql="DATETIME", default="TIMESTAMP")
    db.run(f"CREATE TABLE events (ts {time_type}, ended_at {time_type}, shop VARCHAR(9))")
    db.insert("events", [("2025-01-01 10:00:00", f"2025-01-01 {end}:00", "a") for end in ("10:45", "11:30")])
    duration = db.select_for_engine(mysql="timediff(ended_at, ts)", default="ended_at - ts")
    async with serve(db) as agent:
        reply = await call_trend(agent, time_column="ts", value=f"{function}({duration})", by="shop", period="day")
    assert reply.values == {"2025-01-01": expected}
    assert f": {expected} (a: {expected})\n" in reply.summary
    assert "note: durations are converted to seconds" in reply.summary


async def test_decimal_quotient_is_not_rounded_to_column_scale(db):
    db.run("CREATE TABLE events (ts DATE, amount DECIMAL(9, 1))")
    db.insert("events", [("2025-01-01", amount) for amount in ("0.5", "0.5", "0.6")])
    expected = {"avg(amount)": "0.5333", "sum(amount) / count(*)": "0.5333", "round(avg(amount), 2)": "0.53"}
    async with serve(db) as agent:
        for value, digits in expected.items():
            assert round((await call_trend(agent, value=value)).values["2025-01-01"], 4) == Decimal(digits), value


async def test_numbers_stored_as_text_are_converted(db):
    db.run("CREATE TABLE events (ts date, amount varchar(20), kind varchar(5))")
    amounts = ["1,200", "99.5", "N/A", "2,000.25"]
    db.insert("events", [("2024-01-05", amount, "a") for amount in amounts])
    expected_values = {
        "sum(amount)": "3299.75",
        "max(events.amount)": "2000.25",
        "sum(CASE WHEN kind = 'a' THEN amount END) * 2": "6599.5",
        "count(amount)": "4",
    }
    async with serve(db) as agent:
        for value, expected in expected_values.items():
            reply = await call_trend(agent, value=value)
            assert reply.header[1] == value
            assert reply.text.splitlines()[1] == f"2024-01-05,{expected}"
            assert ("left out 1 value " in reply.summary) == (value != "count(amount)")


async def test_text_after_the_sampled_numbers_is_converted(sqlite_db):
    sqlite_db.run("CREATE TABLE events (ts date, amount real)")
    sqlite_db.insert("events", [("2024-01-05", amount) for amount in [2.5] * 600 + ["1,200.50", ""]])
    async with serve(sqlite_db) as agent:
        assert (await call_trend(agent, value="sum(amount)")).values == {"2024-01-05": 2700.5}


async def test_ambiguous_separator_is_refused_with_a_fix(db):
    db.run("CREATE TABLE events (ts date, amount varchar(20))")
    db.insert("events", [("2024-01-05", "1,200"), ("2024-01-05", "3,400")])
    async with serve(db) as agent:
        error = await agent.call_for_error("trend", table="events", value="sum(amount)")
        reply = await call_trend(agent, value=error.partition("as in ")[2].removesuffix("."))
    assert reply.values == {"2024-01-05": 4600}
