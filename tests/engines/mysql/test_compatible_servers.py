"""TiDB, Vitess, ProxySQL and old versions, simulated by a proxy with their documented behaviour."""

import pytest

from dbmcp.errors import DatabaseUnavailableError, RequestError
from support.client import serve
from support.mysql_proxy import MySQLProxy

pytestmark = pytest.mark.engines("mysql")

VERSION_COMMENT_PATTERN = r"^select @@version_comment limit 1$"
READ_ONLY_ERRORS = {"read_only = 1": (1235, "function READ ONLY has only noop implementation in tidb now")}
OVERFLOW_ERRORS = {"18446744073709551615": (1105, "strconv.ParseInt: value out of range")}


@pytest.fixture
def url(mysql_db):
    mysql_db.run("CREATE TABLE t (id int PRIMARY KEY, x float); INSERT INTO t VALUES (1, 2)")
    return mysql_db.url


@pytest.mark.parametrize(
    ("errors", "comment", "expected_name"),
    [
        (READ_ONLY_ERRORS, "TiDB Server (Apache License 2.0) Community Edition, MySQL 8.0 compatible", "TiDB"),
        (OVERFLOW_ERRORS, "Version: 21.0.0 Vitess", "Vitess"),
        (READ_ONLY_ERRORS | OVERFLOW_ERRORS, "Something else", "this server"),
    ],
)
async def test_reads_succeed_and_account_warns_of_unenforced_read_only_mode(
    url, connect, errors, comment, expected_name
):
    with MySQLProxy(url, errors, {VERSION_COMMENT_PATTERN: [[comment]]}) as proxy:
        database = connect(proxy.url, pool_size=1)
        for _ in range(2):  # The settings are sent again after each read.
            assert await database.fetch_value("SELECT id FROM t") == "1"
        assert (await database.get_catalog()).find_tables_by_name("t")
        (note,) = (await database.get_account()).notes
        assert f"read-only sessions do nothing on {expected_name}" in note


async def test_proxysql_receives_no_setting_that_locks_host_group(url, connect):
    with MySQLProxy(url, results={VERSION_COMMENT_PATTERN: [["(ProxySQL)"]]}) as proxy:
        database = connect(proxy.url)
        assert await database.fetch_value("SELECT id FROM t") == "1"
        assert (await database.get_account()).notes == ()
    settings = " ".join(sql for sql in proxy.statements if sql.startswith("SET"))
    assert "read_only = 1" in settings
    assert "cte_max_recursion_depth" not in settings
    assert "information_schema_stats_expiry" not in settings


async def test_rejected_optional_setting_does_not_prevent_other_settings(url, connect):
    with MySQLProxy(url, {r"(?s)^SET.*(group_concat_max_len|lock_wait_timeout)": (1227, "Access denied")}) as proxy:
        database = connect(proxy.url)
        assert await database.fetch_value("SELECT @@transaction_read_only") == "1"
        assert (await database.get_account()).notes == ()


async def test_rejected_sql_mode_fails_login(url, connect):
    errors = {"^SET.*sql_mode": (1227, "Access denied")}
    with (
        MySQLProxy(url, errors) as proxy,
        pytest.raises(DatabaseUnavailableError, match="could not set up the session"),
    ):
        await connect(proxy.url).run_query("SELECT 1")


async def test_tools_work_when_optional_queries_fail(url):
    optional_query_pattern = "version_comment|CONVERT_TZ|SHOW GRANTS|GLOBAL STATUS|key_column_usage|_statistics"
    with MySQLProxy(url, {optional_query_pattern: (1235, "not supported")}) as proxy:
        async with serve(proxy.url, timezone="Asia/Kolkata") as agent:
            assert await agent.query_value("SELECT abs(id) FROM t") == "1"
            assert "foreign keys could not be read: not supported" in await agent.call("schema")
            assert "1 distinct" in await agent.call("profile", table="t")
            assert "does not report threads_connected" in await agent.call("health")


@pytest.mark.parametrize(("version", "product"), [("5.6.51", "MySQL 5.6.51"), ("10.1.48-MariaDB", "MariaDB 10.1.48")])
async def test_internal_sql_error_names_unsupported_version(url, connect, version, product):
    errors = {"generation_expression": (1054, "Unknown column 'generation_expression' in 'field list'")}
    variables = [["time_zone", "SYSTEM"], ["transaction_read_only", "OFF"], ["version", version]]
    with MySQLProxy(url, errors, {"^SHOW SESSION VARIABLES": variables}) as proxy:
        database = connect(proxy.url)
        assert await database.fetch_value("SELECT id FROM t") == "1"
        with pytest.raises(
            RequestError, match=f"supports MySQL 5.7, MariaDB 10.11 and later, and this server is {product}"
        ):
            await database.get_catalog()
        with pytest.raises(RequestError, match=r"'field list'$"):
            await database.run_query("SELECT nope FROM t")


async def test_rounded_float_has_note_when_prepared_statements_are_unavailable(
    dedicated_db, connect, set_global_variable
):
    dedicated_db.run("CREATE TABLE t (x float); INSERT INTO t VALUES (1234567)")
    set_global_variable("max_prepared_stmt_count", 0)
    result = await connect(dedicated_db.url).run_query("SELECT x FROM t")
    assert result.rows == [["1234570"]]
    assert "rounded FLOAT" in result.notes[0]
