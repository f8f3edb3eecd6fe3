"""Times stored as text or numbers: their conversion through `query`, and `trend` over them."""

from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from dbmcp.analysis.column_semantics.times import (
    build_short_time_conversion_sql,
    build_time_conversion_sql,
    infer_time_format,
)
from dbmcp.config.settings import Settings
from dbmcp.engines.registry import create_engine
from dbmcp.model.catalog import Column
from dbmcp.model.rows import TypeCategory
from support.client import serve
from support.trends import call_trend

ZONE = "America/New_York"
# They include 29 February, midnight, noon, and 02:30 on 10 March, which does not exist in ZONE.
TIMES = [
    *(datetime(2024, 2, 25, 0, 30, 15, tzinfo=UTC) + timedelta(hours=12 * step) for step in range(40)),
    datetime(2024, 3, 10, 2, 30, 15, tzinfo=UTC),
]
INDIA, CHILE = timezone(timedelta(hours=5.5)), timezone(timedelta(hours=-3))
TEXT, INTEGER, FLOAT = "varchar(80)", "bigint", "double precision"
# Each entry is (column type, function that gives the stored value).
DATES = {
    "iso_date": (TEXT, lambda at: f"{at:%F}"),
    "us_date": (TEXT, lambda at: f"{at.month}/{at.day}/{at.year}"),
    "dotted": (TEXT, lambda at: f"{at:%d.%m.%Y}"),
    "year_first": (TEXT, lambda at: f"{at.year}/{at.month}/{at.day}"),
    "short_year": (TEXT, lambda at: f"{at:%d/%m/%y}"),
    "oracle": (TEXT, lambda at: f"{at:%d-%b-%y}".upper()),
    "month_name": (TEXT, lambda at: f"{at:%B} {at.day}, {at.year}"),
    "spaces": (TEXT, lambda at: f" {at.day} {at:%b %Y} "),
    "digits": (INTEGER, lambda at: int(f"{at:%Y%m%d}")),
    "float_digits": (FLOAT, lambda at: float(f"{at:%Y%m%d}")),
    "digit_text": (TEXT, lambda at: f"{at:%Y%m%d}"),
}
LOCAL_TIMES = {
    "iso_time": (TEXT, lambda at: f"{at:%FT%T}"),
    "twelve_hour": (TEXT, lambda at: f"{at.month}/{at.day}/{at.year} {at.hour % 12 or 12}:{at:%M:%S %p}"),
    "dotted_time": (TEXT, lambda at: f"{at:%d.%m.%Y %T}.250"),
    "long_digits": (INTEGER, lambda at: int(f"{at:%Y%m%d%H%M%S}")),
}
INSTANTS = {
    "zulu": (TEXT, lambda at: f"{at:%FT%T}.250Z"),
    "named_utc": (TEXT, lambda at: f"{at:%F %T} UTC"),
    "colon_offset": (TEXT, lambda at: at.astimezone(INDIA).isoformat()),
    "hour_offset": (TEXT, lambda at: at.astimezone(CHILE).isoformat(" ")[:-3]),
    "go_time": (TEXT, lambda at: f"{at.astimezone(CHILE):%F %T}.25 -0300 -03 m=+0.001"),
    "rfc_2822": (TEXT, lambda at: f"{at.astimezone(INDIA):%a, %d %b %Y %T %z}"),
    "http_date": (TEXT, lambda at: f"{at:%a, %d %b %Y %T} GMT"),
    "epoch_s": (INTEGER, lambda at: int(at.timestamp())),
    "epoch_ms": (INTEGER, lambda at: int(at.timestamp()) * 10**3),
    "epoch_us": (INTEGER, lambda at: int(at.timestamp()) * 10**6),
    "epoch_ns": (INTEGER, lambda at: int(at.timestamp()) * 10**9),
    "epoch_text": (TEXT, lambda at: str(int(at.timestamp()) * 10**6)),
    "julian": (FLOAT, lambda at: at.timestamp() / 86_400 + 2_440_587.5),
    "ticks": (INTEGER, lambda at: (int(at.timestamp()) + 62_135_596_800) * 10**7),
    "chrome": (INTEGER, lambda at: (int(at.timestamp()) + 11_644_473_600) * 10**6),
    "apple": (FLOAT, lambda at: at.timestamp() - 978_307_200 + 0.25),
    "apple_ns": (INTEGER, lambda at: (int(at.timestamp()) - 978_307_200) * 10**9),
    "mixed_units": (INTEGER, lambda at: int(at.timestamp()) * (10**6 if at.day % 2 else 1)),
    "mixed_zones": (TEXT, lambda at: f"{at:%F %T} +0000 UTC" if at.day % 2 else f"{at:%FT%T}Z"),
}
FORMATS = DATES | LOCAL_TIMES | INSTANTS


def build_invalid_value(name):
    """Return 30 February in the format `name`, or a number that is out of range."""
    column_type, convert = FORMATS[name]
    value = convert(datetime(2024, 2, 27, 12, 1, 1, tzinfo=UTC))
    if name in INSTANTS and (column_type != TEXT or name == "epoch_text"):
        return "12x" if column_type == TEXT else 77
    return type(value)(str(value).replace("27", "30"))


@pytest.fixture(scope="module")
def stored_times(module_db):
    columns = ", ".join(f"{name} {column_type}" for name, (column_type, _) in FORMATS.items())
    rows = [(index, *(convert(at) for _, convert in FORMATS.values())) for index, at in enumerate(TIMES)]
    placeholders = (100, *("N/A" if column_type == TEXT else 0 for column_type, _ in FORMATS.values()))
    invalid_values = (101, *map(build_invalid_value, FORMATS))
    for table, extra_rows in {"clean": [], "sparse": [placeholders], "dirty": [placeholders, invalid_values]}.items():
        module_db.run(f"CREATE TABLE {table} (id int, {columns})")
        module_db.insert(table, rows + extra_rows)
    return module_db


@pytest.mark.parametrize("name", FORMATS)
async def test_trend_reads_the_format_and_counts_unreadable_rows(stored_times, name):
    zone = ZoneInfo(ZONE) if name in INSTANTS else UTC
    expected = Counter(str(at.astimezone(zone).date()) for at in TIMES)
    notes_by_table = {"clean": "", "sparse": "left out 1 row ", "dirty": "left out 2 rows"}
    # Each call takes seconds on Trino, and "dirty" has every row of the other tables.
    tables = stored_times.select_for_engine(trino=["dirty"], default=notes_by_table)
    async with serve(stored_times, timezone=ZONE) as agent:
        for table in tables:
            note = notes_by_table[table]
            reply = await call_trend(agent, table, time_column=name, period="day")
            assert reply.nonzero_values == expected, table
            assert reply.summary.count("note:") == bool(note), reply.summary
            assert note in reply.summary
        march = await call_trend(agent, "SELECT * FROM dirty", time_column=name, start="2024-03", end="2024-03")
    assert march.nonzero_values == {day: count for day, count in expected.items() if day >= "2024-03"}


@pytest.mark.parametrize("name", FORMATS)
async def test_conversion_runs_through_query(stored_times, name):
    column_type, convert = FORMATS[name]
    column = Column("ts", column_type, TypeCategory.TEXT if column_type == TEXT else TypeCategory.DECIMAL)
    time_format = infer_time_format(column, [*map(convert, TIMES), "N/A" if column_type == TEXT else 0])
    dialect = create_engine(stored_times.url, Settings()).dialect
    expected = [at.replace(hour=0, minute=0, second=0) if name in DATES else at for at in TIMES]
    async with serve(stored_times) as agent:
        for table, build_sql in {"sparse": build_short_time_conversion_sql, "dirty": build_time_conversion_sql}.items():
            sql = f"SELECT {build_sql(dialect, name, time_format)} AS t FROM {table} ORDER BY id"
            text = await agent.call("query", sql=sql)
            _, *cells = text.split("\n\n")[0].splitlines()
            assert list(map(parse_utc_time, cells[: len(TIMES)])) == expected
            assert cells[len(TIMES)] == "NULL"
            assert table == "sparse" or cells[len(TIMES) + 1] == "NULL"
            assert "note:" not in text


def parse_utc_time(cell):
    timestamp = datetime.fromisoformat(cell.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-"))
    return timestamp.replace(microsecond=0, tzinfo=timestamp.tzinfo or UTC)


async def test_ambiguous_dates_give_two_expressions_that_work(db):
    db.run("CREATE TABLE events (sold_on varchar(20))")
    db.insert("events", [("01/02/2018",), ("03/04/2018",), ("",)])
    async with serve(db) as agent:
        error = await agent.call_for_error("trend", table="events")
        month_first, day_first = [
            await call_trend(agent, time_column=line.partition(" first: ")[2], period="month")
            for line in error.splitlines()[1:]
        ]
    assert "ambiguous" in error
    assert month_first.nonzero_values == {"2018-01": 1, "2018-03": 1}
    assert day_first.nonzero_values == {"2018-02": 1, "2018-04": 1}


@pytest.mark.parametrize(
    ("last_value", "expected"),
    [("25/02/2018", {"2018-02": 601}), ("01/25/2018", {"2018-01": 601}), ("2018-01-05", None)],
)
async def test_the_whole_column_settles_the_order_of_day_and_month(db, last_value, expected):
    db.run("CREATE TABLE events (sold_on varchar(20))")
    db.insert("events", [("01/02/2018",)] * 600 + [(last_value,)])
    async with serve(db) as agent:
        if expected:
            assert (await call_trend(agent, period="month")).nonzero_values == expected
        else:
            assert "ambiguous" in await agent.call_for_error("trend", table="events")


async def test_dates_that_read_the_same_in_both_orders_are_not_ambiguous(db):
    db.run("CREATE TABLE events (sold_on varchar(20))", "INSERT INTO events VALUES ('01/01/2018'), ('01/01/2019')")
    async with serve(db) as agent:
        assert (await call_trend(agent, period="year")).nonzero_values == {"2018": 1, "2019": 1}


async def test_time_column_is_chosen_by_value(db):
    db.run(
        "CREATE TABLE events (user_id bigint, phone bigint, amount bigint, dep_time int, lap_time varchar(20), "
        "seen bigint, shipped varchar(20))"
    )
    numbers = [1_741_608_000 + step * 86_413 for step in range(3)]
    db.insert("events", [(n, n, n, 517, "1:27.452", n, "3/25/2025") for n in numbers])
    async with serve(db, timezone="UTC") as agent:
        several = await agent.call_for_error("trend", table="events")
        wrong = await agent.call_for_error("trend", table="events", time_column="lap_time")
        none = await agent.call_for_error("trend", table="SELECT phone, dep_time, lap_time FROM events")
        one = await call_trend(agent, "SELECT user_id, amount, dep_time, seen FROM events", period="month")
    assert several.endswith("time_column: seen, shipped")
    assert "one of seen, shipped" in wrong
    assert "phone" not in none
    assert one.nonzero_values == {"2025-03": 3}


@pytest.mark.requires("cheap_reads")
async def test_placeholders_in_the_first_rows_do_not_hide_a_time_column(db):
    db.run("CREATE TABLE events (timecompleted bigint)")
    db.insert("events", [(0,)] * 600 + [(1_741_608_000,), (2_147_483_647,)])
    async with serve(db, timezone="UTC") as agent:
        reply = await call_trend(agent, period="month")
    assert reply.nonzero_values == {"2025-03": 1}
    assert "left out 601 rows" in reply.summary


async def test_negative_epochs_are_times_before_1970(db):
    db.run("CREATE TABLE events (born_on bigint)")
    db.insert("events", [(-300_000_000,), (40_000_000,), (500_000_000,), (0,)])
    async with serve(db, timezone="UTC") as agent:
        reply = await call_trend(agent, period="year")
    assert reply.nonzero_values == {"1960": 1, "1971": 1, "1985": 1}
    assert "left out 1 row " in reply.summary


async def test_a_long_fraction_is_not_rounded_to_the_next_day(db):
    db.run("CREATE TABLE events (ts varchar(40))", "INSERT INTO events VALUES ('2024-03-14 23:59:59.9999999')")
    async with serve(db) as agent:
        assert (await call_trend(agent, period="day")).nonzero_values == {"2024-03-14": 1}


async def test_months_and_years_are_not_divided(db):
    year_type = db.select_for_engine(mysql="year", default="int")
    db.run(f"CREATE TABLE events (billed varchar(10), period_key int, release_year {year_type})")
    db.insert("events", [("2024-01", 202401, 2019), ("2024-02", 202402, 2020), ("2024-02", 202402, 2020)])
    async with serve(db) as agent:
        for name in ("billed", "period_key"):
            assert (await call_trend(agent, time_column=name)).values == {"2024-01": 1, "2024-02": 2}
        assert (await call_trend(agent, time_column="release_year")).values == {"2019": 1, "2020": 2}
        assert "period=year" in await agent.call_for_error(
            "trend", table="events", time_column="release_year", period="month"
        )


@pytest.mark.requires("indexes")
@pytest.mark.parametrize("name", ["epoch_us", "digits"])
async def test_the_window_can_use_an_index_on_numbers(db, name):
    db.run("CREATE TABLE events (ts bigint, n int)", "CREATE INDEX events_at ON events (ts)")
    db.insert("events", [(FORMATS[name][1](TIMES[0] + timedelta(hours=hour)), 1) for hour in range(8000)])
    db.analyze()
    async with serve(db) as agent:
        reply = await call_trend(agent, start="2024-05-01", end="2024-05-04", timezone="Asia/Tokyo")
    plan = str(db.fetch_rows(f"{db.select_for_engine(sqlite='EXPLAIN QUERY PLAN', default='EXPLAIN')} {reply.sql}"))
    assert db.select_for_engine(sqlite="SEARCH", postgres="Index Cond", mysql="range") in plan
    assert set(reply.values.values()) == {24}


@pytest.mark.requires("cheap_reads")
@pytest.mark.parametrize(("first_name", "last_name"), [("iso_date", "us_date"), ("epoch_ms", "epoch_us")])
async def test_a_format_that_starts_after_the_sample_is_read(db, first_name, last_name):
    (column_type, convert_first), (_, convert_last) = FORMATS[first_name], FORMATS[last_name]
    db.run(f"CREATE TABLE events (created {column_type})")
    db.insert("events", [(convert_first(at),) for at in TIMES * 15] + [(convert_last(at),) for at in TIMES])
    async with serve(db, timezone="UTC") as agent:
        for window in ({}, {"start": "2024", "end": "2024"}):
            assert (await call_trend(agent, period="year", **window)).nonzero_values == {"2024": 16 * len(TIMES)}


@pytest.mark.requires("cheap_reads")
@pytest.mark.parametrize("name", ["us_date", "dotted", "digits"])
async def test_a_sentinel_after_the_sample_is_left_out(db, name):
    column_type, convert = FORMATS[name]
    db.run(f"CREATE TABLE events (created {column_type})")
    db.insert("events", [(convert(at),) for at in [*TIMES * 15, datetime(1900, 1, 1)]])
    async with serve(db) as agent:
        reply = await call_trend(agent, period="year")
    assert reply.nonzero_values == {"2024": 15 * len(TIMES)}
    assert "left out 1 row " in reply.summary


@pytest.mark.requires("cheap_reads")
async def test_the_conversion_in_schema_handles_a_placeholder_outside_the_sample(db):
    db.run("CREATE TABLE events (id int PRIMARY KEY, created varchar(20))")
    db.insert("events", [(index, "00/00/0000" if index == 1300 else "03/25/2024") for index in range(1500)])
    async with serve(db) as agent:
        conversion_sql = (await agent.call("schema", tables=["events"])).partition(" via ")[2].splitlines()[0]
        text = await agent.call("query", sql=f"SELECT count({conversion_sql}) AS n FROM events")
    assert text.splitlines()[1] == "1499"


async def test_a_two_digit_year_may_come_first(db):
    db.run("CREATE TABLE events (created varchar(20))")
    db.insert("events", [(f"{at:%y-%m-%d}",) for at in TIMES])
    async with serve(db) as agent:
        reply = await call_trend(agent, period="day")
    assert reply.nonzero_values == Counter(str(at.date()) for at in TIMES)


async def test_the_maximum_dotnet_time_does_not_change_the_epoch(db):
    db.run("CREATE TABLE events (created bigint)")
    db.insert("events", [*((FORMATS["ticks"][1](at),) for at in TIMES), (3_155_378_975_999_999_999,)])
    async with serve(db, timezone="UTC") as agent:
        assert (await call_trend(agent, period="year")).nonzero_values == {"2024": len(TIMES)}


async def test_a_long_conversion_is_not_shown(db):
    db.run("CREATE TABLE events (created varchar(20))")
    db.insert("events", [(DATES[name][1](at),) for name in ("us_date", "oracle", "month_name") for at in TIMES])
    async with serve(db) as agent:
        reply = await call_trend(agent, period="year")
    assert reply.nonzero_values == {"2024": 3 * len(TIMES)}
    assert reply.sql == "too long to show"


@pytest.mark.parametrize("name", ["time_ms", "milliseconds", "followers", "caller", "end_pos"])
def test_a_quantity_in_the_range_of_unix_seconds_is_not_a_time(name):
    values = [int(at.timestamp()) for at in TIMES]
    assert infer_time_format(Column(name, "bigint", TypeCategory.DECIMAL), values) is None
