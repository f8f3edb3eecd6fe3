"""Settings of the server, the database or the role, and functions that the server refuses."""

import asyncio

import pytest

from dbmcp.engines.postgres import connection
from dbmcp.engines.postgres.protocol import build_statement_messages
from dbmcp.errors import DatabaseUnavailableError, RequestError
from support.client import serve
from support.latency_proxy import LatencyProxy


class RewritingProxy(LatencyProxy):
    """Makes a real server reject a name. Both names must have the same length."""

    def __init__(self, url, name, unknown_name):
        super().__init__(url)
        self._names = name.encode(), unknown_name.encode()

    def rewrite_request(self, request):
        return request.replace(*self._names)


async def test_database_settings_do_not_change_results(postgres_db, connect):
    settings = "extra_float_digits=-5 intervalstyle=sql_standard gin_fuzzy_search_limit=1 quote_all_identifiers=on"
    postgres_db.run(
        "CREATE TABLE t AS SELECT ARRAY[1] AS tags FROM generate_series(1, 5000); CREATE INDEX ON t USING gin (tags)",
        *(f"ALTER DATABASE {postgres_db.name} SET {setting}" for setting in (*settings.split(), "enable_seqscan=off")),
    )
    sql = """SELECT 0.1::float8 + 0.2::float8, interval '1 year 2 mons', quote_ident('a'), count(*)
        FROM t WHERE tags @> '{1}'"""
    assert (await connect(postgres_db).run_internal_query(sql)).rows == [
        ("0.30000000000000004", "1 year 2 mons", "a", "5000")
    ]


async def test_all_connections_use_initial_search_path(postgres_db, connect, fetch_value):
    postgres_db.run(
        "CREATE SCHEMA other; CREATE TABLE other.t AS SELECT 'other' AS s; CREATE TABLE t AS SELECT 'public' AS s"
    )
    database = connect(postgres_db, pool_size=3)
    await database.get_catalog()
    postgres_db.run(f"ALTER DATABASE {postgres_db.name} SET search_path = other")
    reads = [fetch_value(database, "SELECT s || pg_backend_pid() FROM t, pg_sleep(0.2)") for _ in range(3)]
    values = set(await asyncio.gather(*reads))
    assert len(values) > 1
    assert {text.rstrip("0123456789") for text in values} == {"public"}
    assert (await database.get_catalog()).search_path == [("", "public")]


async def test_temp_file_limit_is_set_if_role_has_privilege(
    postgres_db, connect, fetch_value, unprivileged_role, monkeypatch
):
    show_sql = "SHOW temp_file_limit"
    assert await fetch_value(connect(postgres_db), show_sql) == "1GB"
    assert await fetch_value(connect(f"{postgres_db.url}?options=-c temp_file_limit=5GB"), show_sql) == "5GB"
    assert await fetch_value(connect(unprivileged_role[1]), show_sql) == "-1"
    monkeypatch.setattr(connection, "_LIMIT_TEMP_FILES", build_statement_messages("SET LOCAL temp_file_limit = '1MB'"))
    with pytest.raises(RequestError, match="raise temp_file_limit"):
        await fetch_value(connect(postgres_db), "SELECT count(*) FROM generate_series(1, 1000000)")


@pytest.mark.parametrize(("zone", "expected"), [("US/Eastern", "08:00:00-04"), ("Europe/Kyiv", "15:00:00+03")])
async def test_unknown_timezone_falls_back_to_alias(postgres_db, connect, fetch_value, zone, expected):
    with RewritingProxy(postgres_db.url, zone, zone[:-1] + "_") as proxy:
        database = connect(f"{proxy.url}?sslmode=disable", timezone=zone)
        assert await fetch_value(database, "SELECT timestamptz '2025-07-01 12:00Z'") == f"2025-07-01 {expected}"


async def test_unsupported_version_runs_queries_and_other_tools_report_minimum_version(postgres_db, monkeypatch):
    monkeypatch.setattr(connection, "MIN_SERVER_VERSION", 99)
    postgres_db.run("CREATE TABLE t AS SELECT 1 AS n")
    async with serve(postgres_db) as agent:
        assert await agent.query_value("SELECT sum(n) FROM t") == "1"
        for tool in ("schema", "health"):
            assert "needs PostgreSQL 12 or later" in await agent.call_for_error(tool)


async def test_redshift_is_reported_as_unsupported(postgres_db, connect, fetch_value):
    class RedshiftProxy(LatencyProxy):
        def rewrite_request(self, request):
            return request.replace(b"conforming_strings\0\0\0\2on", b"conforming_strings\0\0\0\2??")

    with (
        RedshiftProxy(postgres_db.url) as proxy,
        pytest.raises(DatabaseUnavailableError, match="Redshift is not supported"),
    ):
        await fetch_value(connect(proxy.url))


@pytest.mark.parametrize(
    "privilege",
    [
        "EXECUTE ON FUNCTION pg_last_wal_replay_lsn, pg_backend_pid, pg_stat_get_db_stat_reset_time",
        "EXECUTE ON FUNCTION version, pg_stat_get_live_tuples, pg_get_viewdef(oid, boolean), txid_current_snapshot",
        "SELECT ON pg_settings, pg_stats, pg_description, pg_locks, pg_stat_activity, pg_roles, pg_database",
    ],
)
async def test_tools_work_when_optional_queries_are_denied(postgres_db, unprivileged_role, privilege):
    name, url = unprivileged_role
    postgres_db.run(
        "CREATE TABLE t AS SELECT 1 AS n, date '2025-01-01' AS day; CREATE VIEW v AS SELECT n FROM t",
        f"GRANT SELECT ON t, v TO {name}; REVOKE {privilege} FROM PUBLIC",
    )
    async with serve(url) as agent:
        assert "day date" in await agent.call("schema")
        assert "2025-01-01" in await agent.call("profile", table="t")
        assert "2025-01-01" in await agent.call("trend", table="t", period="day")
        assert "scan t" in await agent.call("explain", sql="SELECT * FROM v")
        assert "not checked" in await agent.call("health")
        postgres_db.run("ALTER TABLE t ADD added int")
        assert "added int" in await agent.call("schema")
