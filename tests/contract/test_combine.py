"""An input of `combine` arrives whole and exact from every engine, under its database's own policy."""

import pytest

from dbmcp.config.model import Config, DatabaseConfig
from dbmcp.config.settings import Settings
from support.client import serve


@pytest.fixture
def serve_with_sheet(db, tmp_path):
    """A function that serves `db` with the given settings, beside a file `sheet` of ids and labels."""
    (tmp_path / "sheet.csv").write_text("id,label\n1,one\n2,two\n3,three\n")

    def serve_databases(**settings):
        files = DatabaseConfig("files", str(tmp_path / "sheet.csv"), Settings())
        return serve(Config(Settings(), (DatabaseConfig("default", db.url, Settings(**settings)), files)))

    return serve_databases


async def combine(agent, sql, input_sql="SELECT * FROM t"):
    return await agent.call("combine", sql=sql, inputs=[{"name": "a", "database": "default", "sql": input_sql}])


def get_rows(reply):
    return reply.split("\n\n")[0].splitlines()[1:]


async def test_numbers_text_and_nulls_arrive_exact(db, serve_with_sheet):
    db.run(
        "CREATE TABLE t (id INT, big BIGINT, amount DECIMAL(12, 2), code VARCHAR(20))",
        "INSERT INTO t VALUES (1, 9223372036854775807, 10.10, '01037'), (2, -9007199254740993, 0.20, ''), "
        "(3, NULL, NULL, NULL), (4, 0, 0, 'null'), (5, 0, 0, ' a,\"b\"\n日本 ')",
    )
    async with serve_with_sheet() as agent:
        totals = await combine(agent, "SELECT sum(amount) = 10.30, max(big), min(big), count(big), count(code) FROM a")
        codes = await combine(agent, "SELECT hex(code) FROM a WHERE id IN (1, 4, 5) OR code = '' ORDER BY id")
    assert get_rows(totals) == ["true,9223372036854775807,-9007199254740993,4,4"]
    assert get_rows(codes) == [text.encode().hex().upper() or '""' for text in ("01037", "", "null", ' a,"b"\n日本 ')]


async def test_dates_times_and_bytes_keep_their_types(db, serve_with_sheet):
    time_type = db.select_for_engine(default="TIMESTAMP(6)", mysql="DATETIME(6)")
    bytes_type = db.select_for_engine(default="BLOB", postgres="BYTEA", trino="VARBINARY")
    bytes_sql = db.select_for_engine(default="X'00FF'", postgres=r"'\x00ff'", duckdb="unhex('00FF')")
    date_prefix, time_prefix = db.select_for_engine(default=("DATE", "TIMESTAMP"), sqlite=("", ""))
    db.run(
        f"CREATE TABLE t (d DATE, ts {time_type}, b {bytes_type})",
        f"INSERT INTO t VALUES ({date_prefix} '2024-02-29', {time_prefix} '2024-02-29 23:59:59.123456', {bytes_sql})",
    )
    async with serve_with_sheet() as agent:
        reply = await combine(agent, "SELECT d + 1, ts + INTERVAL 1 SECOND, b, typeof(b) FROM a")
    assert get_rows(reply) == ["2024-03-01,2024-03-01 00:00:00.123456,0x00ff,BLOB"]


@pytest.mark.engines("postgres", "mysql", "mariadb", "trino")
@pytest.mark.parametrize("timezone", [None, "America/New_York", "Asia/Kolkata"])
async def test_instants_arrive_exact_in_any_session_zone(db, serve_with_sheet, timezone):
    type_name = db.select_for_engine(default="TIMESTAMP WITH TIME ZONE", mysql="TIMESTAMP NULL")
    function = db.select_for_engine(default="to_timestamp", mysql="from_unixtime", trino="from_unixtime")
    db.run(
        f"CREATE TABLE t (ts {type_name})", f"INSERT INTO t VALUES ({function}(1705320000)), ({function}(1721044800))"
    )
    async with serve_with_sheet(timezone=timezone) as agent:
        reply = await combine(agent, "SELECT epoch(ts)::BIGINT FROM a ORDER BY 1")
    assert get_rows(reply) == ["1705320000", "1721044800"]


@pytest.mark.engines("postgres", "mysql", "mariadb", "trino")
async def test_durations_compare_by_value(db, serve_with_sheet):
    template = db.select_for_engine(default="INTERVAL '{}' HOUR", mysql="CAST('{}:00:00' AS TIME)")
    input_sql = " UNION ALL ".join(f"SELECT {template.format(hours)} AS d" for hours in (99, 300, -49))
    async with serve_with_sheet() as agent:
        reply = await combine(agent, "SELECT (epoch(d) / 3600)::INT FROM a ORDER BY d", input_sql)
    assert get_rows(reply) == ["-49", "99", "300"]


async def test_input_is_not_truncated_by_max_rows(db, serve_with_sheet):
    async with serve_with_sheet(max_rows=2, max_bytes=500) as agent:
        input_sql = f"SELECT * FROM {db.build_series_sql(5000)}"
        assert get_rows(await combine(agent, "SELECT count(*), sum(#1) FROM a", input_sql)) == ["5000,12502500"]
        assert "first 2 rows; more exist" in await combine(agent, "FROM a", input_sql)


async def test_empty_input_joins_and_aggregates(db, serve_with_sheet):
    db.run("CREATE TABLE t (id INT, amount DECIMAL(12, 2))")
    async with serve_with_sheet() as agent:
        sql = "SELECT count(*), sum(amount), sum(twice) FROM sheet LEFT JOIN a USING (id)"
        reply = await combine(agent, sql, "SELECT id, amount, amount * 2 AS twice FROM t")
    assert get_rows(reply) == ["3,NULL,NULL"]


async def test_guard_hide_and_mask_of_the_database_apply(db, serve_with_sheet):
    db.run(
        "CREATE TABLE t (id INT, pin VARCHAR(9), email VARCHAR(30))",
        "INSERT INTO t VALUES (1, 'pin-4711', 'a@b.example')",
    )
    async with serve_with_sheet(hide=["t.pin"], mask=["t.email"]) as agent:
        pseudonym = get_rows(await agent.query("SELECT email FROM t"))[0]
        reply = await combine(agent, "SELECT * FROM a JOIN sheet USING (id)")
        assert reply.splitlines()[:2] == ["id,email,label", f"1,{pseudonym},one"]
        assert "@" not in reply
        assert "note: input a: these are masked, and match only other masked columns: email" in reply
        for input_sql in ("SELECT pin FROM t", "DELETE FROM t WHERE id = 1", "SELECT 1; SELECT 2"):
            inputs = [{"name": "a", "database": "default", "sql": input_sql}]
            error = await agent.call_for_error("combine", sql="FROM a", inputs=inputs)
            assert error.startswith("Refused: Input a: ")
    assert db.fetch_rows("SELECT count(*) FROM t") == [(1,)]


async def test_join_notes_report_mismatched_keys(db, serve_with_sheet):
    db.run("CREATE TABLE t (name VARCHAR(9), amount INT)")
    db.insert("t", [(name, 5) for name in ("one", "TWO", "Three") * 10])
    async with serve_with_sheet() as agent:
        reply = await combine(agent, "SELECT sum(a.amount) FROM a JOIN sheet s ON s.label = a.name")
    assert get_rows(reply) == ["50"]
    assert "misses 20 of 30 a rows, whose keys differ only in letter case" in reply
