"""`trend` against a baseline, its relative windows, and the summary lines on slope, empty periods and `compare`."""

import shlex
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from support.client import serve
from support.markers import ONLY_SQLITE
from support.trends import call_trend

FIRST_DAY, LAST_DAY = date(2023, 1, 1), date(2024, 6, 12)
DAYS = [FIRST_DAY + timedelta(days=offset) for offset in range((LAST_DAY - FIRST_DAY).days + 1)]
# Each day has the shops a and b; c closes after 2023, and d opens in 2024.
SALES = [
    (day, shop, index % 7 + day.day + day.year % 10)
    for day in DAYS
    for index, shop in enumerate("abc" if day.year == 2023 else "abdd")
]


def list_amounts(first, last, shops="abcd"):
    return [amount for day, shop, amount in SALES if first <= str(day) <= last and shop in shops]


@pytest.fixture(scope="module")
def sales_db(module_db):
    module_db.run("CREATE TABLE events (sold_on DATE, shop VARCHAR(5), amount INT)")
    module_db.insert("events", [(str(day), shop, amount) for day, shop, amount in SALES])
    return module_db


@pytest.fixture
async def agent(sales_db):
    async with serve(sales_db) as agent:
        yield agent


async def test_last_year_gives_baseline_and_change_and_clips_partial_month(agent):
    reply = await call_trend(agent, value="sum(amount)", start="2024", against="last year", period="month")
    current, baseline = sum(list_amounts("2024-02-01", "2024-02-29")), sum(list_amounts("2023-02-01", "2023-02-28"))
    assert reply.header == ["month", "sum(amount)", "last year", "change"]
    assert reply.rows["2024-02"] == [current, baseline, round(Decimal(current - baseline) / baseline * 100, 1)]
    assert reply.rows["2024-06 (partial)"][1] == sum(list_amounts("2023-06-01", "2023-06-12"))
    current, baseline = sum(list_amounts("2024-01-01", "2024-05-31")), sum(list_amounts("2023-01-01", "2023-05-31"))
    assert f"change: {current} in 2024-01-01 to 2024-05-31 against {baseline} in 2023-01-01 to 2023-05-31" in reply.text


async def test_by_gives_baseline_of_each_top_value(agent):
    arguments = {"start": "2024-03", "end": "2024-04", "period": "month", "against": "last year", "by": "shop"}
    counts = await call_trend(agent, **arguments)
    cells = dict(zip(counts.header[1:], counts.rows["2024-03"], strict=True))
    assert [cells[name] for name in ("d", "d last year", "d change", "a last year")] == [62, 0, None, 31]
    assert "largest changes: d: 122 against 0; c: 0 against 61" in counts.summary

    averages = await call_trend(agent, value="avg(amount)", **arguments)
    cells = dict(zip(averages.header[1:], averages.rows["2024-04"], strict=True))
    assert [cells[name] for name in ("b", "b last year", "d last year")] == [Decimal("20.5"), Decimal("19.5"), None]
    amounts = list_amounts("2024-03-01", "2024-04-30")
    overall_average = averages.summary.partition("over the whole window: ")[2].split()[0]
    assert float(overall_average) == pytest.approx(sum(amounts) / len(amounts), abs=1e-4)


@ONLY_SQLITE
async def test_last_year_aligns_weeks_by_weekday_and_skips_leap_day(agent):
    weeks = await call_trend(
        agent, value="sum(amount)", start="2024-03-04", end="2024-03-17", period="week", against="last year"
    )
    assert weeks.rows["2024-03-04"][1] == sum(list_amounts("2023-03-06", "2023-03-12"))
    days = await call_trend(agent, start="2024-02-27", end="2024-03-01", against="last year")
    assert [cells[1] for cells in days.rows.values()] == [3, 3, None, 3]
    assert "the windows differ in length: 4 days against 3" in days.summary


@ONLY_SQLITE
async def test_baseline_before_first_row_is_null_not_zero(agent):
    reply = await call_trend(agent, against="last year")
    assert reply.rows["2023-12"] == [93, None, None]
    assert reply.rows["2024-01"][:2] == [124, 93]
    uncovered = await call_trend(agent, start="2023-05", end="2023-08", against="last year")
    assert len(uncovered.header) == 2
    assert "note: not compared" in uncovered.summary


@ONLY_SQLITE
@pytest.mark.parametrize("against", ["previous", "2023-02", "2023-02-01..2023-02-28"])
async def test_month_against_shorter_month_compares_whole_months_and_names_lengths(agent, against):
    reply = await call_trend(agent, start="2023-03", end="2023-03", against=against)
    assert "change: 93 in 2023-03-01 to 2023-03-31 against 84 in 2023-02-01 to 2023-02-28" in reply.summary
    assert "31 days against 28" in reply.summary
    assert "compare table" not in reply.summary


@ONLY_SQLITE
async def test_month_to_date_is_compared_with_same_days_of_month_before(agent):
    reply = await call_trend(agent, value="sum(amount)", start="2024-06", against="previous")
    assert "in 2024-06-01 to 2024-06-12 against 576 in 2024-05-01 to 2024-05-12: +0.0%" in reply.summary


@ONLY_SQLITE
@pytest.mark.parametrize(
    ("arguments", "current", "baseline"),
    [
        ({"start": "last 12 days of data"}, "2024-06-01 to 2024-06-12", "2024-05-20 to 2024-05-31"),
        ({"start": "2024-06-10", "end": "2024-06-16"}, "2024-06-10 to 2024-06-12", "2024-06-03 to 2024-06-05"),
        ({"start": "2024", "period": "month"}, "2024-01-01 to 2024-05-31", "2023-01-01 to 2023-05-31"),
        (
            {"start": "2024-02", "end": "2024-04", "period": "week", "against": "2023-Q3"},
            "2024-02-01 to 2024-04-30",
            "2023-07-01 to 2023-09-30",
        ),
    ],
)
async def test_change_compares_expected_windows(agent, arguments, current, baseline):
    reply = await call_trend(agent, **{"against": "previous", **arguments})
    current_count, baseline_count = (len(list_amounts(*window.split(" to "))) for window in (current, baseline))
    assert f"change: {current_count} in {current} against {baseline_count} in {baseline}" in reply.summary


@ONLY_SQLITE
async def test_previous_without_start_compares_each_period_with_one_before(agent):
    reply = await call_trend(agent, against="previous")
    assert [reply.rows[month][:2] for month in ("2023-01", "2023-02")] == [[93, None], [84, 93]]


@ONLY_SQLITE
@pytest.mark.parametrize(
    ("start", "window"),
    [
        ("last 12 full weeks", "12 weeks from Monday, 2024-03-18 to 2024-06-09"),
        ("last 12 full weeks of data", "12 weeks from Monday, 2024-03-18 to 2024-06-09"),
        ("last 30 days of data", "30 days, 2024-05-14 to 2024-06-12"),
        ("last 3 full months", "3 months, 2024-03-01 to 2024-05-31"),
        ("last month of data", "31 days, 2024-05-01 to 2024-05-31"),
    ],
)
async def test_relative_window_on_old_data_is_counted_from_last_row(agent, start, window):
    assert f"{window}, counted from the last row (2024-06-12)" in (await call_trend(agent, start=start)).summary


@ONLY_SQLITE
async def test_window_through_today_is_empty_on_old_data(agent):
    reply = await agent.call("trend", table="events", start="last 30 days")
    assert reply.startswith("0 rows in that window")
    assert 'use start="last 30 days of data"' in reply


async def test_relative_window_on_recent_data_is_counted_from_today(sqlite_db):
    today = datetime.now(UTC).date()
    sqlite_db.run("CREATE TABLE events (day DATE)")
    sqlite_db.insert("events", [(str(today - timedelta(days=offset)),) for offset in range(30, 200)])
    async with serve(sqlite_db) as agent:
        reply = await call_trend(agent, start="last 12 full weeks")
    assert len(reply.rows) == 12
    assert "counted from today" in reply.summary
    assert 'use start="last 12 full weeks of data"' in reply.summary


@ONLY_SQLITE
async def test_summary_has_slope_empty_runs_and_compare_call(agent):
    rising = await call_trend(agent, value="max(amount)", start="2023-03", end="2023-03")
    assert "slope: +1 per day (+4.8% of the mean), stands out from noise" in rising.summary
    cyclic = await call_trend(agent, value="sum(amount)", start="2023", end="2023", period="week")
    assert "within noise" in cyclic.summary

    gaps = await call_trend(agent, where="amount BETWEEN 10 AND 30", start="2023-03", end="2023-03")
    assert "\nno rows: 2023-03-01 to 2023-03-04 (4 days); 2023-03-28 to 2023-03-31 (4 days)\n" in gaps.summary
    assert "to explain the last 7 complete days (-71.4%): compare table=events" in gaps.summary

    grown = await call_trend(agent, where="shop <> 'b'", start="2024-01", end="2024-03", period="month")
    assert """: compare table=events where="shop <> 'b'" start=2024-01-01 end=2024-03-31\n""" in grown.summary


async def test_suggested_compare_call_keeps_metric_and_timezone(sqlite_db, tmp_path):
    notes_path = tmp_path / "notes.md"
    notes_path.write_text("## revenue\n- table: `events`\n- value: `sum(amount)`\n- filter: `amount > 0`\n")
    sqlite_db.run("CREATE TABLE events (created_at DATETIME, amount INT)")
    times = [datetime(2024, 1, 1) + timedelta(hours=offset) for offset in range(24 * 30)]
    sqlite_db.insert("events", [(f"{time}Z", time.day) for time in times])
    async with serve(sqlite_db, notes=str(notes_path)) as agent:
        trend = await agent.call("trend", metric="revenue", start="2024-01-15", end="2024-01-21", timezone="Asia/Tokyo")
        call = shlex.split(trend.partition(": compare ")[2].splitlines()[0])
        comparison = await agent.call("compare", **dict(argument.split("=", 1) for argument in call))
    assert "metric=revenue" in call
    assert "change: 2961 against 1785" in trend
    assert "total: 2961 against 1785" in comparison
