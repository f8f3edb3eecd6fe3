import asyncio
import json
import re
import shutil
import stat
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbmcp.audit.masking import MAX_LOGGED_CHARACTERS, format_sql_for_log
from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.errors import ConfigurationError
from dbmcp.service.service import Service
from support import async_wait_until, find_free_port
from support.client import serve

INFINITE_QUERY = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT count(*) FROM r, t"


@pytest.fixture
def log_path(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs/audit.jsonl"


@pytest.fixture
def populated_db(sqlite_db):
    sqlite_db.run("CREATE TABLE t (v TEXT)", "INSERT INTO t VALUES ('planted'), ('planted')")
    return sqlite_db


def read_records(log_path):
    return [json.loads(line) for line in log_path.read_text().splitlines()]


async def test_each_call_logs_one_record_without_result_values(populated_db, log_path):
    start_time = datetime.now(UTC).replace(microsecond=0)
    sql = "SELECT v, 'み\u2028\n\"}' FROM t"
    async with serve(populated_db, audit_log=log_path) as agent:
        assert "planted" in await agent.query(sql)
        assert "planted" in await agent.call_for_error("query", sql="SELECT json_extract('{}', v) FROM t")
        await agent.read_resource("schema")
        await agent.get_prompt("analyze")
    first, *other_records = read_records(log_path)
    assert start_time <= datetime.fromisoformat(first.pop("time")) <= datetime.now(UTC)
    assert first.pop("duration_ms") >= 0
    assert first == {"tool": "query", "database": "default", "sql": sql, "outcome": "ok", "rows": 2}
    assert [record["tool"] for record in other_records] == ["query", "schema", "prompt analyze"]
    assert "planted" not in log_path.read_text()
    assert stat.S_IMODE(log_path.stat().st_mode) == 0o600


async def test_generated_sql_is_logged_without_stored_values(db, log_path):
    db.run("CREATE TABLE sales (kind VARCHAR(20), shop INT, day DATE)")
    db.insert("sales", [(f"planted{n % 20}", 987600 + n % 20, f"1987-03-{n % 28 + 1:02}") for n in range(200)])
    async with serve(db, audit_log=log_path) as agent:
        assert "planted" in await agent.call("trend", table="sales", by="kind")
        assert "9876" in await agent.call("trend", table="sales", by="shop")
        await agent.call("profile", table="sales")
        await agent.call("schema")
        await agent.query(sql := "SELECT shop FROM sales WHERE kind = 'PLANTED1 '")
    logged = [json.dumps([record["sql"], record.get("further_sql")]) for record in read_records(log_path)]
    assert not re.search("planted|9876|1987", "".join(logged))
    assert all("sales" in entry for entry in logged[:3])
    assert read_records(log_path)[-1]["sql"] == sql


async def test_each_outcome_is_logged(populated_db, log_path, load_config_text):
    text = f"""
        audit_log = "{log_path}"
        [databases.a]
        url = "{populated_db.url}"
        [databases.short_timeout]
        url = "{populated_db.url}"
        timeout = 0.2
        [databases.down]
        url = "mysql://u:hunter2@127.0.0.1:{find_free_port()}/a"
        [databases.typo]
        url = "{populated_db.url}"
        hide = ["nothing"]
    """
    calls = [
        ("a", "DELETE FROM t", "refused"),
        ("a", "SELECT absent FROM t", "failed"),
        ("short_timeout", INFINITE_QUERY, "timed_out"),
        ("down", "SELECT 1", "unavailable"),
        ("typo", "SELECT 1", "misconfigured"),
    ]
    async with serve(load_config_text(text)) as agent:
        for database, sql, _ in calls:
            await agent.call_for_error("query", database=database, sql=sql)
        await agent.call_for_error("absent")
        query_task = asyncio.create_task(agent.query(INFINITE_QUERY, database="a"))
        await async_wait_until(lambda: populated_db.count_running_statements(""))
        query_task.cancel()
        await async_wait_until(lambda: "cancelled" in log_path.read_text())
    expected = [*calls, (None, None, "failed"), ("a", INFINITE_QUERY, "cancelled")]
    assert [(record["database"], record["sql"], record["outcome"]) for record in read_records(log_path)] == expected
    assert "hunter2" not in log_path.read_text()


async def test_concurrent_calls_log_their_own_sql(populated_db, log_path):
    async with serve(populated_db, audit_log=log_path) as agent:
        await asyncio.gather(*(agent.query(f"SELECT {n} FROM t LIMIT {n % 3}") for n in range(30)))
    logged = sorted((record["sql"], record["rows"]) for record in read_records(log_path))
    assert logged == sorted((f"SELECT {n} FROM t LIMIT {n % 3}", n % 3) for n in range(30))


async def test_refused_sql_is_masked_and_long_sql_is_truncated(populated_db, log_path):
    async with serve(populated_db, audit_log=log_path) as agent:
        await agent.call_for_error("query", sql="CREATE USER bob PASSWORD 'hunter2'")
        await agent.call_for_error("query", sql="SELECT " + "1," * 20_000)
    masked, truncated = (record["sql"] for record in read_records(log_path))
    assert masked == "CREATE USER bob PASSWORD '***'"
    assert truncated.endswith("[cut from 40007 characters]") and len(truncated) < MAX_LOGGED_CHARACTERS + 50


@pytest.mark.parametrize(
    "sql",
    [
        "ALTER ROLE a WITH ENCRYPTED PASSWORD E'it\\'s hunter2'",
        "ALTER ROLE a PASSWORD $x$it's hunter2$x$",
        "ALTER ROLE a PASSWORD $$a hunter2$$",
        "ALTER ROLE a PASSWORD /* it's */ 'hunter2'",
        "ALTER ROLE a PASSWORD 'never closed hunter2",
        "CREATE USER a WITH LOGIN PASSWORD hunter2",
        "CREATE USER 'a'@'%' IDENTIFIED WITH caching_sha2_password BY \"hunter2\"",
        "CREATE USER `o'neil` IDENTIFIED BY 'hunter2'",
        "CREATE USER a IDENTIFIED BY hunter2",
        "ALTER USER a IDENTIFIED BY 'a\\' REPLACE 'hunter2'",
        "SET PASSWORD FOR a = PASSWORD('hunter2')",
        "CHANGE MASTER TO MASTER_PASSWORD='hunter2'",
        "SELECT dblink('host=h password=hunter2', 'SELECT 1')",
        "SELECT dblink('postgresql://u:hunter2@h/db', 'SELECT 1')",
        "SELECT 'mysql://u:a b/c?hunter2@h/db'",
        "SELECT 'https://h/file?sig=hunter2'",
        "SELECT 1 -- postgresql://u:hunter2@h/db",
        "postgresql://u:hunter2@h/db",
        "host=h password=hunter2",
        "INSERT INTO users (name, api_key) VALUES ('a', 'hunter2')",
        "SELECT 1 FROM users WHERE 'hunter2' = password",
        "PRAGMA key = 'hunter2'",
        pytest.param(
            "SELECT 'hunter2'" + " " * MAX_LOGGED_CHARACTERS + "AS password", id="indicator after the truncation point"
        ),
    ],
)
def test_credentials_are_masked(sql):
    assert "hunter2" not in format_sql_for_log(sql)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("'\"`\\$-#/*; \na", max_size=6), st.text("'\"`\\$-#/*; \na", max_size=6), st.booleans())
def test_password_is_masked_with_any_quoting(user, prefix, backslash_escapes):
    def quote_literal(text):
        escaped = text.replace("\\", "\\\\").replace("'", "\\'") if backslash_escapes else text.replace("'", "''")
        return f"'{escaped}'"

    assert "hunter2" not in format_sql_for_log(
        f"CREATE USER {quote_literal(user)} IDENTIFIED BY {quote_literal(prefix + 'hunter2')}"
    )


def test_masking_preserves_structure_and_skips_sql_without_credentials():
    sql = """UPDATE "app"."users" SET password = 'x' WHERE id = 7"""
    assert format_sql_for_log(sql) == sql.replace("'x'", "'***'")
    sql_without_credentials = (
        "SELECT tokens FROM passengers WHERE site = 'https://example.com/a' AND mail = 'a@b.c' -- why"
    )
    assert format_sql_for_log(sql_without_credentials) == sql_without_credentials


def test_unwritable_log_fails_startup(populated_db, tmp_path):
    with pytest.raises(ConfigurationError, match="audit_log: cannot write"):
        Service(Config.for_single_database(populated_db.url, Settings(audit_log=tmp_path / "absent/log")))


@pytest.mark.parametrize("fault", ["directory removed", "disk full"])
async def test_write_is_not_committed_if_logging_fails(populated_db, log_path, caplog, fault):
    insert = "INSERT INTO t VALUES ('new')"
    async with serve(populated_db, audit_log=log_path, allow_writes=True) as agent:
        log_path.unlink()
        if fault == "directory removed":
            log_path.parent.rmdir()
        elif Path("/dev/full").exists():
            log_path.symlink_to("/dev/full")
        else:
            pytest.skip("This system has no /dev/full.")
        assert (await agent.call_for_error("execute", sql=insert)).endswith("Nothing was changed.")
        assert insert in caplog.text
        assert "audit_log: cannot write" in await agent.call_for_error("query", sql="SELECT 1")
        assert populated_db.fetch_rows("SELECT count(*) FROM t WHERE v = 'new'") == [(0,)]
        shutil.rmtree(log_path.parent, ignore_errors=True)
        log_path.parent.mkdir()
        await agent.query("SELECT 1")
    assert [(record["tool"], record["outcome"]) for record in read_records(log_path)] == [
        ("execute", "misconfigured"),
        ("query", "ok"),
    ]


@pytest.mark.engines("mysql", "postgres")
async def test_autocommit_statement_does_not_run_if_logging_fails(db, log_path):
    db.run("CREATE TABLE t (v int)", "CREATE INDEX t_v ON t (v)")
    sql = db.select_for_engine(mysql="DROP INDEX t_v ON t", postgres="DROP INDEX CONCURRENTLY t_v")
    async with serve(db, audit_log=log_path, allow_ddl=True) as agent:
        shutil.rmtree(log_path.parent)
        assert "audit_log: cannot write" in await agent.call_for_error("execute", sql=sql)
        log_path.parent.mkdir()
        await agent.call("execute", sql=sql)  # The index is still there.


async def test_records_distinguish_dry_run_from_commit(populated_db, log_path):
    async with serve(populated_db, audit_log=log_path, allow_writes=True) as agent:
        for dry_run in (True, False):
            await agent.call("execute", sql="DELETE FROM t WHERE v > ''", dry_run=dry_run)
    logged = read_records(log_path)
    expected = [(True, "ok", 2), (False, "committing", 2), (False, "ok", 2)]
    assert [(record["dry_run"], record["outcome"], record["rows"]) for record in logged] == expected
    assert "commit_id" not in logged[0] and logged[1]["commit_id"] == logged[2]["commit_id"]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (" " * MAX_LOGGED_CHARACTERS + "DELETE FROM t WHERE v = 'a'", "DELETE FROM t WHERE v = 'a'"),
        ("-- a\n" * MAX_LOGGED_CHARACTERS + "DELETE/**/FROM t WHERE v = 'a'", "DELETE FROM t WHERE v = 'a'"),
        (f"SELECT '{'a' * MAX_LOGGED_CHARACTERS}'; DELETE FROM t WHERE v = 'a'", None),
        ('/* password \' */ DELETE FROM "t" WHERE v = "hunter2"', "DELETE FROM \"t\" WHERE v = '***'"),
        ("\n" * MAX_LOGGED_CHARACTERS + "VACUUM", "\nVACUUM"),
    ],
    ids=["spaces", "comments", "long value", "masked", "refused"],
)
async def test_write_is_logged_with_every_clause(populated_db, log_path, sql, expected):
    async with serve(populated_db, audit_log=log_path, allow_writes=True) as agent:
        await agent.call_for_result("execute", sql=sql)
    assert {record["sql"] for record in read_records(log_path)} == {expected or sql}


async def test_partial_line_of_killed_process_becomes_valid_record(populated_db, log_path):
    fragment = '{"time": "2026-03-14", "sql": "' + "a" * 70_000
    log_path.write_text('{"outcome": "ok"}\n' + fragment)
    async with serve(populated_db, audit_log=log_path) as agent:
        await agent.query("SELECT 1")
    first, repaired, last = read_records(log_path)
    assert (first["outcome"], repaired, last["sql"]) == (
        "ok",
        {"outcome": "truncated", "fragment": fragment},
        "SELECT 1",
    )


def test_partially_written_line_is_removed(log_path):
    pytest.importorskip("resource")
    script = """if True:
        import pathlib, resource, sys
        from dbmcp.audit.log_file import append_lines
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
        for line in (b"[1]\\n", b"[1, 2, 3, 4]\\n"):
            append_lines(pathlib.Path(sys.argv[1]), line)
    """
    process = subprocess.run(
        [sys.executable, "-B", "-c", script, log_path], capture_output=True, text=True, check=False
    )
    assert "File too large" in process.stderr
    assert read_records(log_path) == [[1]]


async def test_log_file_can_be_rotated(populated_db, log_path):
    async with serve(populated_db, audit_log=log_path) as agent:
        await agent.query("SELECT 1")
        rotated_path = log_path.rename(log_path.with_suffix(".1"))
        await agent.query("SELECT 2")
    assert [record["sql"] for file in (rotated_path, log_path) for record in read_records(file)] == [
        "SELECT 1",
        "SELECT 2",
    ]
