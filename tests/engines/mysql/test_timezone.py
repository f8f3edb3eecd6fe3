import pytest

from support import LocalMySQL, open_temporary_database
from support.client import serve

EVENTS_SQL = """SET time_zone = '+00:00'; CREATE TABLE t (at timestamp(3) NULL, wall datetime);
    INSERT INTO t VALUES ('2024-01-15 12:00:00.250', '2024-01-15 12:00'), ('2024-07-15 04:30', '2024-07-15 04:30')"""
EXPECTED_NEW_YORK_ROWS = [
    ["2024-01-15 07:00:00.250", "2024-01-15 12:00:00"],
    ["2024-07-15 00:30:00.000", "2024-07-15 04:30:00"],
]


@pytest.fixture
def db_without_zone_tables(dedicated_db):
    dedicated_db.run(EVENTS_SQL)
    return dedicated_db


async def test_server_converts_timestamps_when_zone_tables_exist(dedicated_db, connect):
    dedicated_db.run(
        EVENTS_SQL,
        """INSERT INTO mysql.time_zone VALUES (1, 'N');
        INSERT INTO mysql.time_zone_name VALUES ('America/Toronto', 1);
        INSERT INTO mysql.time_zone_transition_type VALUES (1, 0, -18000, 0, 'EST'), (1, 1, -14400, 1, 'EDT');
        INSERT INTO mysql.time_zone_transition VALUES (1, 1699164000, 0), (1, 1710054000, 1), (1, 1730613600, 0)""",
    )
    database = connect(dedicated_db.url, timezone="America/Toronto")
    result = await database.run_query("SELECT * FROM t")
    assert (result.rows, result.notes) == (EXPECTED_NEW_YORK_ROWS, [])
    assert (await database.run_query("SELECT hour(at) FROM t")).rows == [["7"], ["0"]]


async def test_timestamps_follow_daylight_saving_without_zone_tables(db_without_zone_tables, connect):
    database = connect(db_without_zone_tables.url, timezone="America/New_York")
    result = await database.run_query("SELECT * FROM t")
    assert result.rows == EXPECTED_NEW_YORK_ROWS
    assert "no time zone tables" in result.notes[0]
    now = await database.run_query("SELECT timestampdiff(HOUR, now(), utc_timestamp())")
    assert now.rows[0][0] in ("4", "5")
    assert now.notes == []


async def test_fixed_offset_zone_needs_no_zone_tables(db_without_zone_tables, connect):
    result = await connect(db_without_zone_tables.url, timezone="Asia/Kolkata").run_query("SELECT at, hour(at) FROM t")
    assert (result.rows[0], result.notes) == (["2024-01-15 17:30:00.250", "17"], [])


async def test_server_zone_is_default(db_without_zone_tables, connect, set_global_variable):
    set_global_variable("time_zone", "'+08:00'")
    assert await connect(db_without_zone_tables.url).fetch_value("SELECT at FROM t") == "2024-01-15 20:00:00.250"


async def test_offset_above_server_maximum_is_corrected_with_note(db_without_zone_tables, dedicated_server, connect):
    result = await connect(db_without_zone_tables.url, timezone="Pacific/Kiritimati").run_query("SELECT at FROM t")
    assert result.rows[0] == ["2024-01-16 02:00:00.250"]
    assert ["+13:00" in note for note in result.notes] == ([] if dedicated_server.flavor == "mysql" else [True])


@pytest.fixture(scope="module", params=["mysql", "mariadb"])
def new_york_db(request):
    with (
        LocalMySQL(request.param, system_zone="America/New_York") as server,
        open_temporary_database(request.param, server=server.url) as db,
    ):
        db.run(EVENTS_SQL)
        yield db


@pytest.mark.parametrize(
    ("hour", "local_hour"), [("2024-07-15T04", "2024-07-15 00"), ("2024-01-15T12", "2024-01-15 07")]
)
async def test_utc_trend_window_follows_daylight_saving_of_system_zone(new_york_db, hour, local_hour):
    async with serve(new_york_db) as agent:
        window = {"start": f"{hour}:00Z", "end": f"{hour}:59Z"}
        reply = await agent.call("trend", table="t", time_column="at", period="hour", **window)
    assert f"{local_hour}:00,1\n" in reply
    assert "EST/EDT" in reply


async def test_timezone_setting_equal_to_system_zone_needs_no_zone_tables(new_york_db, connect):
    result = await connect(new_york_db.url, timezone="America/New_York").run_query("SELECT hour(at) FROM t")
    assert (result.rows, result.notes) == ([["7"], ["0"]], [])
