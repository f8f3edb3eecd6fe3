"""What the guard refuses, and what the read-only transaction stops without it."""

from contextlib import closing

import pytest
from sqlglot import exp

from dbmcp.config.settings import Settings
from dbmcp.engines.registry import create_engine
from dbmcp.errors import PolicyError, RequestError
from dbmcp.guard import Statement
from dbmcp.result_collector import ResultCollector
from support.client import serve

pytestmark = pytest.mark.trino

WRITE_STATEMENTS = [
    "INSERT INTO t VALUES (2)",
    "EXPLAIN ANALYZE INSERT INTO t VALUES (2)",
    "EXECUTE IMMEDIATE 'INSERT INTO t VALUES (2)'",
    "CREATE TABLE u AS SELECT 1 AS n",
    "CREATE VIEW u AS SELECT 1 AS n",
    "CREATE SCHEMA another",
    "ALTER TABLE t RENAME TO u",
    "COMMENT ON TABLE t IS 'x'",
    "DROP TABLE t",
]


@pytest.fixture
async def run_without_guard():
    engines = {}

    async def run_sql(url, sql):
        engine = engines.setdefault(url, create_engine(url, Settings(pool_size=1)))
        collector = ResultCollector(10, 1000)
        await engine.stream_query(Statement(sql, exp.Command(this="")), collector, None)
        return collector.result.rows

    yield run_sql
    for engine in engines.values():
        await engine.close()


async def test_writes_fail_and_session_state_is_discarded_when_guard_is_bypassed(trino_db, run_without_guard):
    trino_db.run("CREATE TABLE t AS SELECT 1 AS n")
    for sql in ("COMMIT", "USE memory.default", "SET TIME ZONE 'Asia/Tokyo'", "SET SESSION query_priority = 3"):
        await run_without_guard(trino_db.url, sql)
    for sql in WRITE_STATEMENTS:
        with pytest.raises(PolicyError, match="read-only transaction"):
            await run_without_guard(trino_db.url, sql)
    with pytest.raises(RequestError, match="Procedures cannot be called"):
        await run_without_guard(trino_db.url, "CALL system.runtime.kill_query('20200101_000000_00000_aaaaa', 'x')")
    assert await run_without_guard(trino_db.url, "SELECT n, current_timezone() FROM t") == [["1", "UTC"]]
    assert trino_db.fetch_rows("SHOW TABLES") == [("t",)]


async def test_passthrough_query_is_stopped_only_by_guard(trino, remote_postgres, run_without_guard):
    url = trino.build_url("federated")
    build_sql = (
        "SELECT * FROM TABLE(remote.system.query(query => 'SELECT pg_terminate_backend({}, 5000) AS ended'))".format
    )
    with closing(remote_postgres.connect(True)) as other_session:
        async with serve(url) as agent:
            assert (await agent.call_for_error("query", sql=build_sql(other_session.info.backend_pid))).startswith(
                "Refused:"
            )
        other_session.execute("SELECT 1")
        assert await run_without_guard(url, build_sql(other_session.info.backend_pid)) == [["true"]]


async def test_no_transaction_is_left_open(trino, tpch_url):
    initial_count = trino.fetch_rows("SELECT count(*) FROM system.runtime.transactions WHERE read_only")
    async with serve(tpch_url) as agent:
        await agent.query("(SELECT * FROM lineitem)", max_rows=1)
        await agent.call_for_error("query", sql="SELECT 1 / 0")
    assert trino.fetch_rows("SELECT count(*) FROM system.runtime.transactions WHERE read_only") <= initial_count


async def test_writes_and_health_are_not_offered(tpch_url):
    async with serve(tpch_url, allow_writes=True, allow_ddl=True) as agent:
        names = {tool.name for tool in (await agent.client.list_tools()).tools}
        assert "none is offered" in await agent.call_for_error("query", sql="DELETE FROM nation WHERE nationkey = 1")
    assert names == {"query", "schema", "profile", "trend", "compare", "explain"}
