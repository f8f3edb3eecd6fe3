"""Values, limits and plans."""

import json

import pytest

from dbmcp.analysis import sampling
from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.engines.registry import create_engine
from dbmcp.shared_engine import SharedEngine
from support import async_wait_until
from support.client import serve
from support.local_trino import LocalTrino

pytestmark = pytest.mark.trino

EXPECTED_VALUE_BY_SQL = {
    "DECIMAL '12345678901234567890.123456789012345670'": "12345678901234567890.123456789012345670",
    "9223372036854775807": "9223372036854775807",
    "REAL '1.1'": 1.1,
    "nan()": "NaN",
    "true": True,
    "TIMESTAMP '2020-01-01 00:00:00.123456789012'": "2020-01-01 00:00:00.123456789012",
    "TIMESTAMP '2020-01-01 00:00:00.123456789 Asia/Tokyo'": "2020-01-01 00:00:00.123456789 Asia/Tokyo",
    "TIME '01:02:03.123456789+05:30'": "01:02:03.123456789+05:30",
    "DATE '0001-01-01'": "0001-01-01",
    "INTERVAL '36' HOUR": "1 12:00:00.000",
    "X'00ff'": "0x00ff",
    "JSON '{\"a\": 1}'": '{"a":1}',
    "ARRAY['a, b', 'null', NULL, '東京']": '["a, b","null",null,"東京"]',
    "ARRAY[ARRAY[1.50], ARRAY[]]": "[[1.50],[]]",
    "ARRAY[1e20, infinity()]": '[1.0E20,"Infinity"]',
    "MAP(ARRAY[X'00'], ARRAY[ARRAY[X'ff']])": '{"0x00":["0xff"]}',
    "CAST(ROW(1, '2', false) AS ROW(n int, s varchar, b boolean))": '{"n":1,"s":"2","b":false}',
    "ROW(1, DATE '2020-01-01')": '[1,"2020-01-01"]',
}


async def test_values_are_exact(tpch_url):
    async with serve(tpch_url) as agent:
        reply = json.loads(await agent.query(f"SELECT {', '.join(EXPECTED_VALUE_BY_SQL)}", format="json"))
    assert reply["rows"] == [list(EXPECTED_VALUE_BY_SQL.values())]


async def test_parameters_are_bound(tpch_url):
    values = {"text": "it's ? \\' --", "n": -3, "x": 0.1, "yes": True, "nothing": None, "rows": 1}
    database = Database("default", SharedEngine(create_engine(tpch_url, Settings())), Settings())
    sql = "SELECT :text, '?:n', 1 -:n, :x, :yes, :nothing FROM region LIMIT :rows"
    (statement,) = await database.validate_sql(sql, values)
    assert (await database.run_statement(statement, 9)).rows == [[values["text"], "?:n", "4", "0.1", "true", None]]
    await database.close()


async def assert_row_limit_cancels_query(server):
    # No LIMIT can be added to the parenthesized query, so only cancellation ends its scan of six billion rows.
    async with serve(server.build_url("analyst"), timeout=120) as agent:
        for sql in ("SELECT * FROM tpch.sf1000.lineitem", "(SELECT * FROM tpch.sf1000.lineitem)"):
            assert "first 5 rows; more exist" in await agent.query(sql, max_rows=5)
            await async_wait_until(lambda: not server.count_running_statements("sf1000"), timeout=5)


async def test_row_limit_cancels_query(trino):
    await assert_row_limit_cancels_query(trino)


@pytest.mark.timeout(600)
async def test_row_limit_cancels_query_on_separate_worker():
    with LocalTrino(schedules_on_coordinator=False) as coordinator, LocalTrino(worker_of=coordinator) as worker:
        await assert_row_limit_cancels_query(coordinator)
        tasks_sql = """SELECT DISTINCT n.http_uri, t.state IN ('PLANNED', 'RUNNING', 'FLUSHING')
            FROM system.runtime.tasks t JOIN system.runtime.nodes n USING (node_id)
            JOIN system.runtime.queries q USING (query_id) WHERE q.source = 'dbmcp' AND q.query LIKE '%sf1000%'"""
        await async_wait_until(
            lambda: coordinator.fetch_rows(tasks_sql) == [(f"http://127.0.0.1:{worker.port}", False)]
        )


async def test_profile_counts_nulls_of_non_comparable_column(trino_db):
    trino_db.run("CREATE TABLE t AS SELECT * FROM (VALUES ROW(ARRAY[x'00']), ROW(NULL)) v (parts)")
    async with serve(trino_db) as agent:
        assert "parts array(varbinary): 1 NULL\n" in await agent.call("profile", table="t")


async def test_profile_of_wide_table_returns_columns_completed_before_timeout(trino_db):
    trino_db.run(f"CREATE TABLE t AS SELECT {', '.join(f'{n} AS c{n}' for n in range(1000))} FROM (VALUES 1, 2)")
    async with serve(trino_db, max_bytes=100_000) as agent:
        text = await agent.call("profile", table="t")
    assert "\nc39 int: 0 NULL, ~1 distinct; top 39 ×2\n" in text
    assert "\nc999 int" in text or "left out" in text


async def test_explain_reports_joins_scans_and_row_counts(tpch_url):
    build_sql = "SELECT c.name FROM {0}.orders o JOIN {0}.customer c USING (custkey) WHERE o.totalprice > 400000".format
    async with serve(tpch_url) as agent:
        estimated_plan = await agent.call("explain", sql=build_sql("sf1"))
        analyzed_plan = await agent.call("explain", sql=build_sql("tiny"), analyze=True)
        unestimated_plan = await agent.call("explain", sql="SELECT max(tax) FROM sf1000.lineitem")
        limited_plan = await agent.call("explain", sql="SELECT * FROM sf1.customer LIMIT 3")
    assert "inner join on" in estimated_plan and " scan orders where (totalprice > 4E5)" in estimated_plan
    assert "full scan of sf1.orders (~1.5M rows)" in estimated_plan and "INDEX" not in estimated_plan
    assert "got 16," in analyzed_plan and "ran in" in analyzed_plan
    assert "no estimate for lineitem" in unestimated_plan
    assert "no costly step" in limited_plan


async def test_plan_lists_partition_values_unless_column_is_hidden(tpch_url):
    sql = "SELECT count(*) FROM orders WHERE custkey = 3 AND comment LIKE '%x%y'"
    async with serve(tpch_url) as agent:
        plan = await agent.call("explain", sql=sql)
    assert "(custkey = 3) AND like(comment, …)) AND tpch:orderstatus in [[F], [O], [P]]" in plan
    async with serve(tpch_url, hide=["orders.orderstatus"]) as agent:
        plan = await agent.call("explain", sql=sql)
    assert "custkey = 3" in plan and "[F]" not in plan


async def test_plan_notes_unnamed_tables(trino_db):
    trino_db.run("CREATE TABLE a AS SELECT 1 AS n", "CREATE TABLE b AS SELECT 1 AS n")
    async with serve(trino_db) as agent:
        assert "scan a" in await agent.call("explain", sql="WITH c AS (SELECT n FROM a) SELECT * FROM c")
        assert "does not name its tables" in await agent.call("explain", sql="SELECT * FROM a, b")


async def test_plan_shows_filter_and_aggregate_pushdown(trino, remote_postgres):
    remote_postgres.run("CREATE TABLE t AS SELECT n, n % 7 AS m FROM generate_series(1, 99) n")
    async with serve(trino.build_url("federated", "/remote/public")) as agent:
        assert "scan t where n (filtered at" in await agent.call("explain", sql="SELECT m FROM t WHERE n = 5")
        grouped_plan = await agent.call("explain", sql="SELECT m, count(*) FROM t GROUP BY m")
        assert "remote query on remote: SELECT m, count(*)" in grouped_plan
        assert await agent.query_value("SELECT sum(n) FROM t") == "4950"


async def test_cluster_limit_error_suggests_fix(tpch_url):
    for limit in ("query_max_run_time:1s", "query_max_memory_per_node:1kB"):
        async with serve(f"{tpch_url}?sessionProperties={limit}") as agent:
            text = await agent.call_for_error("query", sql="SELECT count(DISTINCT comment) FROM sf1000.orders")
        assert text.startswith("Trino stopped the query: Query exceeded") and text.endswith("or read less.")


async def test_profile_of_large_table_reports_sampling(tpch_url, monkeypatch):
    monkeypatch.setattr(sampling, "PROFILE_MAX_FULL_SCAN_ROWS", 4000)
    async with serve(tpch_url) as agent:
        sampled_profile = await agent.call("profile", table="orders", columns=["orderstatus"])
        first_rows_profile = await agent.call("profile", table="sf1000.lineitem", columns=["tax"])
    assert "rows from all over, of about 15000" in sampled_profile and "~3 distinct" in sampled_profile
    assert (
        "only the first 4001 rows" in first_rows_profile
        and "approximate" in first_rows_profile
        and "; top 0.0" in first_rows_profile
    )
