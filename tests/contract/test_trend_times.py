"""`trend` with time zones, daylight saving time, and the storage formats of times."""

from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from support.client import serve
from support.trends import call_trend

INSTANTS_PER_DAY = 32  # one every 45 minutes
INSTANTS = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=45 * step) for step in range(366 * INSTANTS_PER_DAY)]
STORAGE_FORMATS = {
    "seconds": lambda at: int(at.timestamp()),
    "fractional seconds": lambda at: at.timestamp() + 0.25,
    "milliseconds": lambda at: int(at.timestamp()) * 1000,
    "digits": lambda at: str(int(at.timestamp())),
    "julian": lambda at: at.timestamp() / 86_400 + 2440587.5,
    "Z": lambda at: f"{at:%Y-%m-%dT%H:%M:%S}.000Z",
    "offset": lambda at: at.astimezone(timezone(timedelta(hours=-at.hour // 2))).isoformat(" "),
    "short offset": lambda at: at.astimezone(timezone(timedelta(hours=8))).isoformat(" ")[:-3],
    "packed offset": lambda at: f"{at.astimezone(timezone(timedelta(hours=5.5))):%Y-%m-%dT%H:%M:%S%z}",
}
UNRECOGNIZED_TIMES = ["", "n/a", "14/03/2024", "2024/03/14", 0, 20240314]
MALFORMED_TIMES = ["2024-02-30", "2024-03-14 25:00", "2024-03-14 soon", "1710000000abc", "0000-00-00", b"\x00"]


def count_by_local_day(zone, instants=INSTANTS, prefix=""):
    days = Counter(str(at.astimezone(ZoneInfo(zone)).date()) for at in instants)
    return {day: count for day, count in days.items() if day.startswith(prefix)}


@pytest.fixture(scope="module")
def events_db(module_db):
    db = module_db
    aware_type = db.select_for_engine(
        postgres="timestamptz", mysql="TIMESTAMP NULL", sqlite="TEXT", trino="timestamp with time zone"
    )
    # Trino keeps each value's own zone, which must not determine its day.
    format_literal = db.select_for_engine(mysql="{:%F %T}", trino="{1:%F %T} +09:00", default="{:%F %T}Z").format
    rows = ", ".join(f"('{format_literal(at, at + timedelta(hours=9))}', '{at:%F %T}')" for at in INSTANTS)
    db.run(
        db.select_for_engine(mysql="SET time_zone = '+00:00'", default="SELECT 1"),
        f"CREATE TABLE events (ts {aware_type}, plain {db.select_for_engine(mysql='DATETIME', default='TIMESTAMP')})",
        f"INSERT INTO events VALUES {rows}",
        "CREATE INDEX events_at ON events (ts)",
    )
    db.analyze()
    return db


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "America/Santiago", "CET"])
async def test_days_are_grouped_in_requested_zone_instead_of_session_zone(events_db, zone):
    async with serve(events_db, timezone="Europe/London") as agent:
        reply = await call_trend(agent, time_column="ts", period="day", timezone=zone)
        november = await call_trend(agent, time_column="ts", start="2024-11", end="2024-11", timezone=zone)
        naive_reply = await call_trend(agent, time_column="plain", period="day", timezone=zone)
    assert reply.nonzero_values == count_by_local_day(zone)
    assert f", {zone}\n" in reply.summary
    assert "note" not in reply.summary
    assert november.nonzero_values == count_by_local_day(zone, prefix="2024-11")
    assert naive_reply.nonzero_values == count_by_local_day("UTC")


async def test_timezone_setting_is_default_zone(events_db):
    async with serve(events_db, timezone="Asia/Kathmandu") as agent:
        assert (await call_trend(agent, time_column="ts", period="day")).nonzero_values == count_by_local_day(
            "Asia/Kathmandu"
        )


@pytest.mark.engines("postgres")
async def test_database_time_zone_is_default_without_setting(db):
    db.run(
        f"ALTER DATABASE {db.name} SET timezone = 'America/New_York'",
        "CREATE TABLE events AS SELECT ts, 1 AS n FROM generate_series("
        "timestamptz '2024-11-03 04:00Z', '2024-11-03 07:00Z', '1 hour') ts",
    )
    async with serve(db) as agent:
        reply = await call_trend(agent)
    assert reply.values == {"2024-11-03 00:00": 1, "2024-11-03 01:00 (clock change)": 2, "2024-11-03 02:00": 1}
    assert "America/New_York" in reply.summary


async def test_hourly_periods_follow_daylight_saving_transitions(events_db):
    zone = "America/New_York"
    hours = Counter(f"{at.astimezone(ZoneInfo(zone)):%F %H}:00" for at in INSTANTS)
    async with serve(events_db) as agent:
        spring, autumn = [
            await call_trend(agent, time_column="ts", start=day, end=day, timezone=zone)
            for day in ("2024-03-10", "2024-11-03")
        ]
    assert len(spring.rows) == 23
    assert "in the 23 hours before" in spring.summary
    assert "2024-11-03 01:00 (clock change)" in autumn.rows
    assert spring.nonzero_values | autumn.nonzero_values == {
        hour: count for hour, count in hours.items() if hour[:10] in ("2024-03-10", "2024-11-03")
    }


@pytest.mark.requires("indexes")
async def test_window_condition_can_use_index(events_db):
    async with serve(events_db) as agent:
        reply = await call_trend(agent, time_column="ts", start="2024-05-01", end="2024-05-04", timezone="Asia/Tokyo")
    explain = events_db.select_for_engine(sqlite="EXPLAIN QUERY PLAN", default="EXPLAIN")
    plan = str(events_db.fetch_rows(f"{explain} {reply.sql}"))
    assert "events_at" in plan
    assert events_db.select_for_engine(sqlite="SEARCH", postgres="Index Cond", mysql="range") in plan


@pytest.mark.engines("postgres", "mysql", "mariadb")
async def test_sentinel_dates_are_excluded_and_counted(db):
    sentinel_dates = db.select_for_engine(postgres=["infinity", "0044-03-15 BC"], mysql=["0000-00-00", "2024-00-00"])
    values = ", ".join(f"('{text}')" for text in [*sentinel_dates, "9999-12-31", "2024-01-05", "2024-01-07"])
    db.run(
        db.select_for_engine(mysql="SET sql_mode = ''", default="SELECT 1"),
        "CREATE TABLE events (ts DATE NOT NULL)",
        f"INSERT INTO events VALUES {values}",
    )
    async with serve(db) as agent:
        reply = await call_trend(agent)
    assert reply.values == {"2024-01-05": 1, "2024-01-06": 0, "2024-01-07": 1}
    assert "left out 3 rows whose ts cannot be read" in reply.summary


@pytest.mark.parametrize(
    "unreadable",
    [[], UNRECOGNIZED_TIMES, UNRECOGNIZED_TIMES + MALFORMED_TIMES],
    ids=["clean", "unrecognized", "malformed"],
)
@pytest.mark.parametrize(
    "format_names", [*([name] for name in STORAGE_FORMATS), list(STORAGE_FORMATS)], ids=[*STORAGE_FORMATS, "mixed"]
)
async def test_sqlite_instants_are_parsed_in_every_storage_format(sqlite_db, format_names, unreadable):
    instants = INSTANTS[50 * INSTANTS_PER_DAY : 100 * INSTANTS_PER_DAY]
    zone = "America/New_York"
    sqlite_db.run("CREATE TABLE events (id, created_at)")
    stored_values = [STORAGE_FORMATS[format_names[index % len(format_names)]](at) for index, at in enumerate(instants)]
    sqlite_db.insert("events", list(enumerate(stored_values + unreadable)))
    async with serve(sqlite_db) as agent:
        all_rows = await call_trend(agent, timezone=zone)
        march = await call_trend(agent, timezone=zone, start="2024-03", end="2024-03", value="count(DISTINCT id)")
    assert all_rows.nonzero_values == count_by_local_day(zone, instants)
    assert march.nonzero_values == count_by_local_day(zone, instants, "2024-03")
    assert f"over the whole window: {sum(march.nonzero_values.values())}\n" in march.summary
    for reply in (all_rows, march):
        assert (f"left out {len(unreadable)} rows whose created_at cannot" in reply.summary) == bool(unreadable)


@pytest.mark.parametrize("declared_type", ["TEXT", "DATETIME", ""])
@pytest.mark.parametrize(
    "unreadable",
    [[], UNRECOGNIZED_TIMES, UNRECOGNIZED_TIMES + MALFORMED_TIMES],
    ids=["clean", "unrecognized", "malformed"],
)
@pytest.mark.parametrize("aware_values", [[], ["2024-03-14T01:00:00Z", 1710378000]], ids=["plain", "mixed"])
async def test_sqlite_naive_text_is_not_converted_to_time_zone(sqlite_db, declared_type, unreadable, aware_values):
    naive_values = [
        "2024-03-14T08:59:59",
        "2024-03-14 09:00",
        "2024-03-14T09:30:00.5",
        "2024-03-14 23:00:00",
        "2024-03-15",
    ]
    sqlite_db.run(f"CREATE TABLE events (id, ts {declared_type})")
    sqlite_db.insert("events", list(enumerate(naive_values + aware_values + unreadable)))
    async with serve(sqlite_db, timezone="Asia/Shanghai") as agent:
        days = await call_trend(agent, period="day")
        hour = await call_trend(agent, start="2024-03-14 09:00", end="2024-03-14 09:59")
        years = await call_trend(agent, start="2023", end="2025", value="count(DISTINCT id)")
    assert days.values == {"2024-03-14": 4 + len(aware_values), "2024-03-15": 1}
    assert hour.values == {"2024-03-14 09:00": 2 + len(aware_values)}
    assert f"over the whole window: {5 + len(aware_values)}\n" in years.summary


@pytest.mark.engines("mysql", "mariadb")
@pytest.mark.parametrize("period", ["day", "week", "month", "year"])
async def test_invalid_date_inside_window_is_excluded_and_counted(db, period):
    days = ["2024-01-05", "2024-02-00", "2024-02-30", "2025-00-10", "2025-01-05"]
    db.run(
        "SET sql_mode = 'ALLOW_INVALID_DATES'",
        "CREATE TABLE events (ts DATE)",
        f"INSERT INTO events VALUES {', '.join(f"('{day}')" for day in days)}",
    )
    async with serve(db, max_rows=400) as agent:
        reply = await call_trend(agent, period=period)
        distinct = await call_trend(agent, period=period, value="count(DISTINCT ts)", start="2024", end="2025-01")
    assert "total: 2\n" in reply.summary
    assert "over the whole window: 2\n" in distinct.summary
    assert [line for line in reply.summary.splitlines() if line.startswith("note")] == [
        "note: left out 3 rows whose ts cannot be read as a time"
    ]


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")
@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no expression defaults")
async def test_column_with_utc_default_is_read_as_utc(db):
    utc_defaults = db.select_for_engine(
        sqlite=["CURRENT_TIMESTAMP", "(datetime('now'))", "(strftime('%Y-%m-%d %H:%M:%f', 'now'))"],
        postgres=["(now() AT TIME ZONE 'utc')", "timezone('UTC', now())"],
        mysql=["(utc_timestamp())"],
    )
    local_default = db.select_for_engine(sqlite="(datetime('now', 'localtime'))", default="CURRENT_TIMESTAMP")
    time_type = db.select_for_engine(mysql="DATETIME", default="TIMESTAMP")
    defaults = [*utc_defaults, local_default]
    columns = [f"at_{index} {time_type} DEFAULT {default}" for index, default in enumerate(defaults)]
    db.run(f"CREATE TABLE events ({', '.join(columns)})", "CREATE VIEW events_view AS SELECT at_0 AS ts FROM events")
    instants = INSTANTS[65 * INSTANTS_PER_DAY : 75 * INSTANTS_PER_DAY]
    zone = "America/New_York"
    db.insert("events", [(f"{at:%F %T}",) * len(defaults) for at in instants])
    async with serve(db, timezone=zone) as agent:
        for index, default in enumerate(defaults):
            expected_zone = zone if default in utc_defaults else "UTC"
            all_rows = await call_trend(agent, time_column=f"at_{index}", period="day")
            one_day = await call_trend(
                agent, time_column=f"at_{index}", period="day", start="2024-03-10", end="2024-03-10"
            )
            assert all_rows.nonzero_values == count_by_local_day(expected_zone, instants), default
            assert one_day.nonzero_values == count_by_local_day(expected_zone, instants, "2024-03-10"), default
        through_view = await call_trend(agent, "SELECT v.ts AS t FROM events_view v", period="day")
    assert through_view.nonzero_values == count_by_local_day(zone, instants)
