"""The `trend` tool on every engine, compared with results computed in Python."""

import base64
import random
import re
import struct
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

import pytest

from support.client import serve, serve_over_stdio
from support.trends import call_trend


class Event(NamedTuple):
    at: datetime
    shop: str | None
    buyer: int
    amount: Decimal


_generator = random.Random(4)
SHOPS = ["north"] * 9 + ["o'neil"] * 7 + [None] * 6 + ["a\\b"] * 5 + ["东京"] * 4 + ["x", "y", "z"]
EVENTS = [
    Event(at, _generator.choice(SHOPS), _generator.randrange(40), Decimal(_generator.randrange(1, 99_999)) / 100)
    for at in (datetime(2023, 11, 1) + timedelta(seconds=_generator.randrange(488 * 86_400)) for _ in range(3000))
    if at.date() != date(2024, 3, 10)
]
MARCH_EVENTS = [event for event in EVENTS if f"{event.at:%Y-%m}" == "2024-03"]
LABEL_FORMATTERS = {
    "day": lambda at: f"{at:%Y-%m-%d}",
    "week": lambda at: str(at.date() - timedelta(days=at.weekday())),
    "month": lambda at: f"{at:%Y-%m}",
    "quarter": lambda at: f"{at.year}-Q{(at.month - 1) // 3 + 1}",
    "year": lambda at: str(at.year),
}


def create_events_table(db, rows):
    time_type = db.select_for_engine(mysql="DATETIME(6)", default="TIMESTAMP")
    columns = f"ts {time_type}, shop VARCHAR(9), buyer INT, amount DECIMAL(30, 2), updated_at {time_type}"
    db.run(f"CREATE TABLE events ({columns})")
    rows = [(at and str(at), shop, buyer, str(amount)) for at, shop, buyer, amount in rows]
    db.insert("events (ts, shop, buyer, amount)", rows)


def build_events_at(*times):
    return [(at, "north", 1, 1) for at in times]


@pytest.fixture(scope="module")
def events_db(module_db):
    create_events_table(module_db, EVENTS + build_events_at(None, None))
    return module_db


@pytest.fixture
async def agent(events_db):
    async with serve(events_db) as agent:
        yield agent


@pytest.mark.parametrize("period", LABEL_FORMATTERS)
async def test_rows_are_counted_per_period(agent, period):
    reply = await call_trend(agent, period=period)
    assert reply.nonzero_values == Counter(LABEL_FORMATTERS[period](event.at) for event in EVENTS)
    assert f"total: {len(EVENTS)}\n" in reply.summary
    assert "left out 2 rows whose ts is NULL" in reply.summary


async def test_month_summary_has_average_peak_low_weekend_and_change(agent):
    reply = await call_trend(agent, start="2024-03", end="2024-03")
    counts_by_day = Counter(event.at.date() for event in MARCH_EVENTS)
    weekend_count = sum(count for day, count in counts_by_day.items() if day.weekday() >= 5)
    previous_count = sum(datetime(2024, 1, 30) <= event.at < datetime(2024, 3, 1) for event in EVENTS)
    assert len(reply.rows) == 31
    assert reply.values["2024-03-10"] == 0
    assert (
        f"daily average: {round(len(MARCH_EVENTS) / 31, 2):g}; peak: {max(counts_by_day.values())} (" in reply.summary
    )
    assert "low: 0 (2024-03-10 Sun)" in reply.summary
    assert (
        f"weekends {weekend_count / 10:g} against weekdays {round((len(MARCH_EVENTS) - weekend_count) / 21, 2):g}"
        in reply.summary
    )
    change = f"{len(MARCH_EVENTS)} against {previous_count} in the 31 days before (2024-01-30 to 2024-02-29)"
    assert f"{change}: {len(MARCH_EVENTS) / previous_count - 1:+.1%}" in reply.summary


async def test_displayed_sql_reproduces_series(agent, events_db):
    reply = await call_trend(agent, start="2024-03", end="2024-03", where="buyer < 5 OR buyer > 30 -- a comment")
    expected = Counter(str(event.at.date()) for event in MARCH_EVENTS if not 5 <= event.buyer <= 30)
    assert reply.nonzero_values == expected == {str(day): count for day, count in events_db.fetch_rows(reply.sql)}


async def test_sums_are_exact(agent):
    reply = await call_trend(agent, value="sum(amount)", period="quarter")
    assert f"total: {sum(event.amount for event in EVENTS).normalize():f}" in reply.summary
    assert reply.nonzero_values["2024-Q1"] == sum(
        event.amount for event in EVENTS if LABEL_FORMATTERS["quarter"](event.at) == "2024-Q1"
    )


@pytest.mark.engines("postgres", "mysql", "mariadb", "trino")
async def test_total_keeps_full_decimal_precision(db):
    create_events_table(db, [(f"2024-01-0{day}", "a", 1, "1234567890123456789012345678.91") for day in (1, 5)])
    async with serve(db) as agent:
        assert "total: 2469135780246913578024691357.82\n" in (await call_trend(agent, value="sum(amount)")).summary


async def test_averages_and_distinct_counts_are_not_summed_across_periods(agent):
    averages = await call_trend(agent, value="avg(amount)", start="2024-03", end="2024-03")
    assert averages.values["2024-03-10"] is None
    assert "total" not in averages.summary
    overall = Decimal(re.search(r"over the whole window: ([\d.]+)", averages.summary)[1])
    assert overall == pytest.approx(sum(event.amount for event in MARCH_EVENTS) / len(MARCH_EVENTS))

    buyers = await call_trend(agent, value="count(DISTINCT buyer)", start="2024-03", end="2024-03", period="week")
    assert f"over the whole window: {len({event.buyer for event in MARCH_EVENTS})}\n" in buyers.summary
    assert f"change: {len({event.buyer for event in MARCH_EVENTS if event.at.day >= 4})} against" in buyers.summary


@pytest.mark.parametrize(
    ("value", "compute_expected"),
    [
        ("count(*)", len),
        ("count(DISTINCT buyer)", lambda events: len({event.buyer for event in events})),
        ("avg(amount)", lambda events: sum(event.amount for event in events) / len(events)),
    ],
)
async def test_by_returns_top_five_series_and_others(agent, value, compute_expected):
    reply = await call_trend(agent, value=value, by="shop", start="2024-03", end="2024-03", period="month")
    *top_names, others_name = reply.header[1:]
    assert (len(top_names), others_name) == (5, "(all others)")
    assert {"north", "o'neil", "(NULL)", "a\\b"} < set(top_names)
    groups = [[event for event in MARCH_EVENTS if (event.shop or "(NULL)") == name] for name in top_names]
    groups.append([event for event in MARCH_EVENTS if (event.shop or "(NULL)") not in top_names])
    assert reply.rows["2024-03"] == pytest.approx([Decimal(compute_expected(group)) for group in groups])


async def test_by_accepts_expression(agent):
    reply = await call_trend(agent, by="buyer > 9", start="2024-03", end="2024-03", period="month")
    assert reply.rows["2024-03"] == [
        count for _, count in Counter(event.buyer > 9 for event in MARCH_EVENTS).most_common()
    ]


async def test_partial_periods_are_marked_and_excluded_from_comparison(agent):
    reply = await call_trend(agent, start="2024-01-30", end="2024-04-02 11:59", period="month")
    assert list(reply.rows) == ["2024-01 (partial)", "2024-02", "2024-03", "2024-04 (partial)"]
    assert reply.nonzero_values["2024-04"] == sum(
        datetime(2024, 4, 1) <= event.at < datetime(2024, 4, 2, 12) for event in EVENTS
    )
    assert f"low: {min(reply.values['2024-02'], reply.values['2024-03'])} (" in reply.summary
    assert "in the 2 months before (2023-12-01 to 2024-01-31)" in reply.summary


async def test_period_in_which_data_ends_is_partial(agent):
    assert [label for label in (await call_trend(agent)).rows if "(" in label] == ["2025-03 (partial)"]


async def test_window_before_first_row_is_not_used_as_baseline(agent):
    assert "change" not in (await call_trend(agent, start="2023-11", end="2023-11")).summary
    assert "not fully covered" in (await call_trend(agent, start="2023-11-10", end="2023-12-09")).summary


async def test_today_is_marked_unfinished_and_future_days_are_omitted(db):
    now = datetime.now(UTC).replace(tzinfo=None)
    create_events_table(db, build_events_at(*(now - timedelta(days=days_ago) for days_ago in (0, 1, 1, 2, 2, 2, 9))))
    async with serve(db, timezone="UTC") as agent:
        reply = await call_trend(agent, start=str(now.date() - timedelta(2)), end=str(now.date() + timedelta(9)))
    assert list(reply.values.items())[2:] == [(f"{now.date()} (unfinished)", 1)]
    assert "daily average: 2.5;" in reply.summary
    assert "low: 2 (" in reply.summary
    assert "change: 5 against 0 in the 2 days before" in reply.summary


async def test_last_microsecond_of_period_belongs_to_that_period(db):
    create_events_table(db, build_events_at("2023-12-31 23:59:59.999999", "2024-01-01 00:00:00"))
    async with serve(db) as agent:
        for period in ("hour", *LABEL_FORMATTERS):
            assert list((await call_trend(agent, period=period)).values.values()) == [1, 1]


async def test_table_accepts_select_with_date_column(agent):
    select = "SELECT date(ts) AS d, amount FROM events WHERE shop = 'north'; -- north"
    reply = await call_trend(agent, select, start="March 2024", end="2024/3/31")
    assert reply.nonzero_values == Counter(str(event.at.date()) for event in MARCH_EVENTS if event.shop == "north")
    assert "period=day" in await agent.call_for_error("trend", table=select, period="hour")


@pytest.mark.requires("cheap_reads")
async def test_empty_window_reports_data_extent(agent):
    text = await agent.call("trend", table="events", start="2020", end="2020")
    assert f"from {min(event.at for event in EVENTS)} to {max(event.at for event in EVENTS)}" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"where": "1 = 1) OR (1 = 1"}, "Refused: where must be one"),
        ({"where": "1 = 1; SELECT 1"}, "Refused: where must be one"),
        ({"where": "1 = 1 /*"}, "Refused: where must be one"),
        ({"where": "1 = 1 UNION SELECT 1, 2"}, "Refused: where must be one"),
        ({"by": "shop, buyer"}, "Refused: by must be one"),
        ({"value": "count(*) FROM events --"}, "Refused: value must be one"),
        ({"value": "sum(amount) AS revenue"}, "no alias"),
        ({"value": "amount"}, "sum(amount)"),
        ({"value": "sum(amount) / buyer"}, "must be an aggregate"),
        ({"value": "max(shop)"}, "must return a number"),
        ({"table": "SELECT 1) t, (SELECT 2"}, "Refused"),
        ({"table": "WITH d AS (DELETE FROM events RETURNING ts) SELECT * FROM d"}, "Refused"),
        ({"table": "SELECT ts AS a, ts AS b FROM events WHERE ts IS NOT NULL"}, "time_column: a, b"),
        ({"table": "evnts"}, "Nearest: events"),
        ({"start": "03/04/2024"}, "2026-03-14"),
        ({"start": "2024-04", "end": "2024-03"}, "start is after end"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
        ({"period": "hour"}, "Use period=day"),
    ],
)
async def test_invalid_arguments_return_specific_errors(agent, arguments, message):
    assert message in await agent.call_for_error("trend", **{"table": "events"} | arguments)


async def test_hidden_columns_are_rejected_in_every_argument(events_db):
    async with serve(events_db, hide=["events.buyer"]) as agent:
        assert f"total: {len(EVENTS)}" in (await call_trend(agent, by="shop")).summary
        assert (await call_trend(agent, "SELECT ts FROM events WHERE ts IS NOT NULL")).nonzero_values
        for arguments in ({"by": "buyer"}, {"where": "buyer = 1"}, {"value": "max(buyer)"}, {"time_column": "buyer"}):
            await agent.call_for_error("trend", table="events", **arguments)


@pytest.mark.parametrize("max_bytes", [700, 2000])
async def test_summary_is_kept_under_small_byte_limit(events_db, max_bytes):
    async with serve(events_db, max_bytes=max_bytes, pool_size=1) as agent:
        text = await agent.call("trend", table="events", period="day")
    assert f"total: {len(EVENTS)}" in text
    assert "peak" in text
    assert "periods fit" in text
    assert "cut at the reply limit" not in text


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("arguments", [{}, {"by": "shop || '$_{'"}, {"value": "avg(amount)", "period": "day"}])
async def test_chart_is_png_of_expected_size(agent, arguments):
    _, image = (await agent.call_for_result("trend", table="events", chart=True, **arguments)).content
    png = base64.b64decode(image.data)
    assert (png[1:4], struct.unpack(">II", png[16:24])) == (b"PNG", (1920, 1080))


async def test_text_is_returned_when_matplotlib_is_missing(sqlite_db, tmp_path):
    create_events_table(sqlite_db, MARCH_EVENTS)
    (tmp_path / "matplotlib.py").write_text("raise ModuleNotFoundError")
    async with serve_over_stdio("dbmcp", "serve", sqlite_db.path, env={"PYTHONPATH": str(tmp_path)}) as agent:
        (text,) = (await agent.call_for_result("trend", table="events", chart=True)).content
    assert "total: " in text.text
    assert "chart extra" in text.text


@pytest.mark.engines("sqlite")
async def test_chart_reports_labels_without_font(agent):
    result = await agent.call_for_result("trend", table="events", by="shop || '\U0010fffd'", chart=True)
    assert "no installed font" in result.content[0].text
    assert result.content[1].mime_type == "image/png"


async def test_caller_sql_gets_query_hints(sakila):
    join_sql = "SELECT p.payment_date, p.amount FROM payment p JOIN rental r ON r.customer_id = p.customer_id"
    async with serve(sakila) as agent:
        inflated = await call_trend(agent, f"{join_sql} WHERE p.customer_id < 9", value="sum(amount)")
        correct = await call_trend(agent, "payment", value="sum(amount)", where="customer_id < 9")
    assert "note: sum(amount)" in inflated.summary.lower()
    assert "note" not in correct.summary


async def test_days_before_first_row_are_excluded_from_average(db):
    create_events_table(db, build_events_at(*(f"2024-03-{day} 12:00:00" for day in range(20, 32))))
    async with serve(db) as agent:
        reply = await call_trend(agent, start="2024-03", end="2024-03")
        filtered = await call_trend(agent, start="2024-03", end="2024-03", where="date(ts) > date('2024-03-25')")
    assert reply.values["2024-03-01"] == 0
    assert "of the 12 complete days since the first row:\ndaily average: 1;" in reply.summary
    assert "weekends 1 against weekdays 1 " in reply.summary
    assert "of the 12 complete days since the first row:\ndaily average: 0.5;" in filtered.summary


async def test_note_is_added_when_data_ends_inside_window(agent):
    assert (
        "note: no rows after 2025-03-0"
        in (await call_trend(agent, start="2025-03", end="2025-03", period="month")).text
    )
    assert "no rows after" not in (await call_trend(agent, start="2025-02", end="2025-02", period="month")).text


async def test_this_month_and_last_month_select_calendar_months(db):
    now = datetime.now(UTC).replace(tzinfo=None)
    previous_month_end = now.replace(day=1) - timedelta(days=1)
    create_events_table(db, build_events_at(now, previous_month_end, previous_month_end))
    async with serve(db, timezone="UTC") as agent:
        assert (await call_trend(agent, start="this month", period="month")).nonzero_values == {f"{now:%Y-%m}": 1}
        last = await call_trend(agent, start="last month", end="Last month", period="month")
    assert last.nonzero_values == {f"{previous_month_end:%Y-%m}": 2}


async def test_average_is_rounded_to_seven_significant_digits(agent):
    reply = await call_trend(agent, value="avg(amount)", period="year")
    assert max(len(value.as_tuple().digits) for value in reply.values.values()) == 7


async def test_month_with_few_days_of_data_defaults_to_day_period(agent):
    assert (await call_trend(agent, start="2025-03")).header[0] == "day"


async def test_window_with_only_end_notes_early_end_of_data(agent):
    assert "note: no rows after 2025-03-0" in (await call_trend(agent, end="2025", period="year")).text
    assert "no rows after" not in (await call_trend(agent, end="2025-02", period="month")).text


async def test_bare_join_error_suggests_complete_select(agent):
    assert "a complete SELECT" in await agent.call_for_error("trend", table="events e JOIN buyers b USING (id)")
