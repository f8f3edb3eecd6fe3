"""Notes and error help, from statistics and types alone."""

import re

import pytest

from support.client import serve

pytestmark = pytest.mark.trino


async def test_join_fan_out_is_detected_from_statistics(tpch_url):
    from_clause = "FROM orders o JOIN lineitem l ON l.orderkey = o.orderkey"
    async with serve(tpch_url) as agent:
        assert "note:" not in await agent.query(f"SELECT sum(l.quantity), count(*) {from_clause}")
        assert "inflated: each orders row counts once for every lineitem row" in await agent.query(
            f"SELECT sum(o.totalprice) {from_clause}"
        )
        assert "inflated across groups" in await agent.query(
            f"SELECT shipmode, sum(o.totalprice) {from_clause} GROUP BY 1"
        )
        assert "note:" not in await agent.query(
            "SELECT n.name, sum(totalprice) FROM orders JOIN customer c USING (custkey) "
            "JOIN nation n ON n.nationkey = c.nationkey GROUP BY 1"
        )


async def test_suggested_fixes_return_correct_results(trino_db):
    trino_db.run("CREATE TABLE t AS SELECT 3 AS n, 125 AS m, TIMESTAMP '2025-01-04 10:00:00' AS at")
    async with serve(trino_db) as agent:
        factor = re.search(r"Put (.*) before it", await agent.query("SELECT n / m FROM t"))[1]
        assert float(await agent.query_value(f"SELECT {factor} n / m FROM t")) == 0.024
        condition = re.search(r"Use (.*)\.", await agent.query("SELECT n FROM t WHERE at <= DATE '2025-01-04'"))[1]
        assert await agent.query_value(f"SELECT n FROM t WHERE {condition}") == "3"


async def test_misspelled_row_field_error_shows_row_type(trino_db):
    trino_db.run("CREATE TABLE t AS SELECT CAST(ROW('DE') AS row(country varchar)) AS geo")
    async with serve(trino_db) as agent:
        assert "geo is no table, but a column of type row(country varchar)" in await agent.call_for_error(
            "query", sql="SELECT geo.contry FROM t"
        )
