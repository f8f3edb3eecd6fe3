"""The schema across catalogs, from metadata and statistics alone."""

import socket

import pytest

from dbmcp.analysis.schema import table_summary
from dbmcp.engines.trino import catalog
from support import async_wait_until
from support.client import serve

pytestmark = pytest.mark.trino


@pytest.fixture(autouse=True)
def extend_statistics_timeout(monkeypatch):
    monkeypatch.setattr(table_summary, "EXTRA_STATISTICS_SECONDS", 10)


async def test_schema_lists_tables_views_and_comments_of_every_catalog(trino_db, tpch_url):
    trino_db.run(
        """CREATE TABLE "my table" (n integer COMMENT 'Cents', "数量" array(row(a date))) COMMENT 'Refunds'""",
        'CREATE VIEW v AS SELECT n FROM "my table"',
    )
    async with serve(tpch_url) as agent:
        search_reply = await agent.call("schema", search="refunds")
        tables_reply = await agent.call("schema", tables=["orders", "sf1.orders", "v"])
    schema_name = f"memory.{trino_db.name}"
    assert (
        f'{schema_name}."my table" ~0 rows /* Refunds */: n int? /* Cents */, "数量" array(row(a date))?'
        in search_reply
    )
    assert "\norders ~15k rows" in tables_reply and "\nsf1.orders ~1.5M rows" in tables_reply
    assert "~1992-01-01..1998-08-02" in tables_reply
    assert f"{schema_name}.v view" in tables_reply and "definition: SELECT n" in tables_reply


async def test_schema_output_has_usable_quoted_names(trino_db):
    trino_db.run('CREATE TABLE "订单明细" ("select" int, "Unit-Price" int, "MixedCase" int, "数量" int)')
    async with serve(trino_db) as agent:
        line = (await agent.call("schema", search="上个月有多少订单？")).splitlines()[1]
        table, columns = line.split(" ~0 rows: ")
        reply = await agent.query(f"SELECT {columns.replace(' int?', '')} FROM {table}")
    assert reply.startswith("select,unit-price,mixedcase,数量\n")


async def test_schema_change_is_visible_immediately(trino_db, monkeypatch):
    monkeypatch.setattr(catalog, "SLOW_LISTING_SECONDS", 60)
    trino_db.run("CREATE TABLE t AS SELECT 1 AS n")
    async with serve(trino_db) as agent:
        assert ": n int?" in await agent.call("schema", tables=["t"])
        trino_db.run("DROP TABLE t", "CREATE TABLE t AS SELECT true AS paid")
        assert ": paid boolean?" in await agent.call("schema", tables=["t"])


async def test_statistics_omit_hidden_or_disabled_sample_values(tpch_url):
    for settings in ({"sample_values": False}, {"hide": ["orders.orderdate"]}):
        async with serve(tpch_url, **settings) as agent:
            text = await agent.call("schema", tables=["orders"])
        assert "totalprice double" in text and "1992" not in text


async def test_schema_hints_and_plans_read_only_metadata(tpch_url, list_sent_queries, trino):
    join_sql = "SELECT sum(o.totalprice) / 2 FROM orders o JOIN lineitem l USING (orderkey) WHERE l.shipmode = 'air'"
    async with serve(tpch_url) as agent:
        await agent.call("schema")
        await agent.call("schema", tables=["sf1000.lineitem"])
        await agent.get_prompt("quality", table="sf1000.lineitem")
        assert "Nearest: name" in await agent.call_for_error("query", sql="SELECT nme FROM sf1000.customer")
        await agent.query(join_sql)
        await agent.call("explain", sql="SELECT * FROM sf1.orders WHERE custkey = 3")
    internal_queries = [
        query for query in list_sent_queries() if not query["query"].startswith((join_sql, "EXPLAIN SELECT"))
    ]
    input_tables = [
        table for query in internal_queries for table in trino.fetch_json(f"/v1/query/{query['queryId']}")["inputs"]
    ]
    assert {(table["catalogName"], table["schema"]) for table in input_tables} == {
        ("system", "metadata"),
        ("tpch", "information_schema"),
        ("memory", "information_schema"),
    }
    assert len([query for query in internal_queries if "SHOW STATS" in query["query"]]) < 20


async def test_failing_catalog_does_not_affect_other_catalogs(trino):
    async with serve(trino.build_url("federated"), sample_values=False) as agent:
        text = await agent.call("schema")
        assert "the system behind a catalog" in await agent.call_for_error("query", sql="SELECT * FROM remote.public.t")
    assert "\ntpch.tiny.region: regionkey bigint" in text
    assert "note: catalog remote is left out: Connection to" in text and trino.password not in text


async def test_slow_catalog_times_out_once_and_does_not_affect_other_catalogs(trino, list_sent_queries):
    with socket.create_server(("127.0.0.1", trino.remote_port)):  # accepts connections, but never responds
        async with serve(trino.build_url("federated"), sample_values=False, pool_size=1) as agent:
            texts = [await agent.call("schema"), await agent.call("schema", search="region")]
            await async_wait_until(lambda: not trino.count_running_statements("remote.information_schema"), timeout=5)
    assert all("tpch.tiny.region" in text and "remote is left out: not listed in 10 s" in text for text in texts)
    assert sum("remote.information_schema" in query["query"] for query in list_sent_queries()) == 1


async def test_schemas_setting_skips_other_catalogs(trino, list_sent_queries):
    async with serve(trino.build_url("federated", "/typo"), schemas="tpch.tiny", sample_values=False) as agent:
        text = await agent.call("schema")
    assert "8 tables" in text and "the URL names the catalog typo" in text
    assert not [query for query in list_sent_queries() if "remote" in query["query"]]


async def test_view_with_ambiguous_table_name_is_hidden(trino_db):
    """In the view, `users` is the hidden table. In the default schema, it is a visible one."""
    with type(trino_db)() as other_db:
        other_db.run("CREATE TABLE users AS SELECT 'secret' AS pin", "CREATE VIEW pins AS SELECT pin FROM users")
        trino_db.run("CREATE TABLE users AS SELECT 'open' AS pin")
        async with serve(trino_db, hide=[f"{other_db.name}.users"]) as agent:
            assert await agent.query_value("SELECT pin FROM users") == "open"
            assert (await agent.call_for_error("query", sql=f"SELECT * FROM {other_db.name}.pins")).startswith(
                "Refused:"
            )
