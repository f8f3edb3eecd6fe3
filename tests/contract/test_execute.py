import asyncio
from contextlib import closing

import pytest

from support import async_wait_until
from support.client import serve
from support.latency_proxy import LatencyProxy

pytestmark = pytest.mark.requires("writes")


@pytest.fixture
def shop(db):
    db.run(
        "CREATE TABLE items (id int PRIMARY KEY, price int NOT NULL)",
        f"INSERT INTO items SELECT n, 10 FROM {db.build_series_sql(20)}",
    )
    return db


def get_total_price(db):
    return db.fetch_rows("SELECT sum(price) FROM items")[0][0]


async def test_execute_is_listed_only_when_enabled_and_is_marked_destructive(shop):
    async with serve(shop) as agent:
        assert "execute" not in [tool.name for tool in (await agent.client.list_tools()).tools]
        assert "No tool execute" in await agent.call_for_error("execute", sql="DELETE FROM items WHERE id = 1")
    async with serve(shop, allow_writes=True) as agent:
        tools = {tool.name: tool.annotations for tool in (await agent.client.list_tools()).tools}
        assert tools["execute"].destructive_hint and not tools["execute"].read_only_hint
        assert (await agent.call_for_error("query", sql="DELETE FROM items WHERE id = 1")).startswith("Refused:")
    assert get_total_price(shop) == 200


async def test_write_is_committed_and_reports_row_count(shop):
    async with serve(shop, allow_writes=True) as agent:
        assert (
            await agent.call("execute", sql="UPDATE items SET price = 11 WHERE id <= 3")
            == "Committed.\n3 rows affected"
        )
        assert await agent.query_value("SELECT sum(price) FROM items") == "203"
    assert get_total_price(shop) == 203


async def test_batch_is_atomic(shop):
    async with serve(shop, allow_writes=True) as agent:
        error = await agent.call_for_error(
            "execute", sql="DELETE FROM items WHERE id = 1; INSERT INTO items VALUES (2, 5)"
        )
        assert error.startswith("Statement 2:") and error.endswith("Nothing was changed.")
        assert get_total_price(shop) == 200
        reply = await agent.call("execute", sql="DELETE FROM items WHERE id = 1; INSERT INTO items VALUES (21, 5)")
    assert "statement 2: 1 row affected" in reply
    assert get_total_price(shop) == 195


async def test_dry_run_reports_effect_and_rolls_back(shop):
    async with serve(shop, allow_writes=True) as agent:
        sql = "DELETE FROM items WHERE id > 5; SELECT count(*) AS n FROM items"
        reply = await agent.call("execute", sql=sql, dry_run=True)
    assert reply.startswith("Dry run") and "15 rows affected" in reply and "n\n5\n" in reply
    assert get_total_price(shop) == 200


async def test_max_affected_rows_applies_to_whole_batch(shop):
    async with serve(shop, allow_writes=True, max_affected_rows=5) as agent:
        for sql in (
            "DELETE FROM items WHERE id <= 6",
            "DELETE FROM items WHERE id <= 3; DELETE FROM items WHERE id > 17",
        ):
            error = await agent.call_for_error("execute", sql=sql)
            assert error.startswith("Refused:") and "6 rows" in error
        assert get_total_price(shop) == 200
        assert "5 rows" in await agent.call("execute", sql="DELETE FROM items WHERE id <= 5")


@pytest.mark.parametrize("sql", ["DELETE FROM items", "UPDATE items SET price = 0", "DROP TABLE items", "SELECT 1"])
async def test_allow_writes_refuses_unfiltered_writes_ddl_and_plain_reads(shop, sql):
    async with serve(shop, allow_writes=True) as agent:
        assert (await agent.call_for_error("execute", sql=sql)).startswith("Refused:")
    assert get_total_price(shop) == 200


async def test_allow_ddl_permits_schema_change_and_refuses_delete(shop):
    async with serve(shop, allow_ddl=True, max_affected_rows=1) as agent:
        assert "allow_writes" in await agent.call_for_error("execute", sql="DELETE FROM items WHERE id = 1")
        await agent.call("execute", sql="ALTER TABLE items ADD COLUMN colour varchar(9)")
        assert "colour" in await agent.call("schema")


@pytest.mark.engines("sqlite", "postgres", "mariadb")
async def test_truncated_returning_rows_do_not_stop_statement(shop):
    async with serve(shop, allow_writes=True, max_rows=2) as agent:
        reply = await agent.call("execute", sql="DELETE FROM items WHERE id <= 10 RETURNING price")
    assert "10 rows affected\n\nprice\n10\n10\n\nfirst 2 rows" in reply
    assert get_total_price(shop) == 100


async def test_cascaded_deletes_count_toward_max_affected_rows(shop):
    shop.run(
        "CREATE TABLE sales (item_id int, FOREIGN KEY (item_id) REFERENCES items (id) ON DELETE CASCADE)",
        f"INSERT INTO sales SELECT 1 FROM {shop.build_series_sql(50)}",
    )
    async with serve(shop, allow_writes=True, max_affected_rows=10) as agent:
        assert "51 rows (1 directly, 50 through" in await agent.call_for_error(
            "execute", sql="DELETE FROM items WHERE id = 1"
        )
    assert shop.fetch_rows("SELECT count(*) FROM sales") == [(50,)]


async def test_timed_out_write_is_rolled_back(shop):
    with closing(shop.connect()) as lock_holder:
        lock_holder.cursor().execute("UPDATE items SET price = price + 1 WHERE id = 20")
        async with serve(shop, allow_writes=True, timeout=1) as agent:
            error = await agent.call_for_error(
                "execute", sql="DELETE FROM items WHERE id = 1; DELETE FROM items WHERE id = 20"
            )
        lock_holder.rollback()
    assert "Nothing was changed" in error
    assert get_total_price(shop) == 200


@pytest.mark.engines("mysql", "mariadb")
async def test_non_transactional_table_never_reports_false_rollback(shop):
    shop.run("ALTER TABLE items ENGINE = MyISAM")
    async with serve(shop, allow_writes=True, allow_ddl=True, max_affected_rows=5) as agent:
        for arguments in (
            {"sql": "DELETE FROM items WHERE id = 1", "dry_run": True},
            {"sql": "DELETE FROM items WHERE id = 1; DELETE FROM items WHERE id = 2"},
            {"sql": "DROP TABLE items", "dry_run": True},
            {"sql": "DELETE FROM items WHERE id <= 6"},
            {"sql": "UPDATE items a JOIN items b ON a.id = b.id SET a.price = 0 WHERE b.id <= 6"},
            {"sql": "INSERT INTO items SELECT id + 100, 1 FROM items"},
        ):
            assert (await agent.call_for_error("execute", **arguments)).startswith("Refused:"), arguments
        assert get_total_price(shop) == 200
        assert "5 rows" in await agent.call("execute", sql="DELETE FROM items WHERE id <= 5")
        error = await agent.call_for_error("execute", sql="INSERT INTO items VALUES (1, 1), (6, 1)")
        assert "Part of the change was kept" in error and "Nothing was changed" not in error


@pytest.mark.engines("postgres")
async def test_disconnect_in_deferred_trigger_reports_no_change(shop):
    shop.run(
        "CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(20); RETURN NULL; END'",
        "CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON items INITIALLY DEFERRED "
        "FOR EACH ROW EXECUTE FUNCTION linger()",
    )
    terminate_sql = (
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE datname = current_database() AND wait_event = 'PgSleep'"
    )
    async with serve(shop, allow_writes=True) as agent:
        call = asyncio.create_task(agent.call_for_error("execute", sql="INSERT INTO items VALUES (21, 1)"))
        await async_wait_until(lambda: shop.fetch_rows(terminate_sql))
        assert (await call).endswith("dropped. Nothing was changed.")
    assert get_total_price(shop) == 200


class DisconnectAtCommit(LatencyProxy):
    def intercept(self, request, to_client):
        if is_commit := b"COMMIT\0" in request:
            to_client.close()
        return is_commit


@pytest.mark.engines("postgres")
async def test_disconnect_at_commit_reports_unknown_outcome(shop):
    with DisconnectAtCommit(shop.url) as proxy:
        async with serve(f"{proxy.url}?sslmode=disable", allow_writes=True) as agent:
            assert "outcome is unknown" in await agent.call_for_error("execute", sql="INSERT INTO items VALUES (21, 1)")


@pytest.mark.engines("postgres")
async def test_dry_run_checks_deferred_constraints(shop):
    shop.run("CREATE TABLE sales (item_id int REFERENCES items (id) INITIALLY DEFERRED)")
    async with serve(shop, allow_writes=True) as agent:
        assert "foreign key" in await agent.call_for_error("execute", sql="INSERT INTO sales VALUES (99)", dry_run=True)


@pytest.mark.engines("sqlite")
async def test_table_rebuild_that_would_delete_child_rows_is_refused(shop):
    shop.run(
        "CREATE TABLE sales (item_id REFERENCES Items ON DELETE CASCADE); INSERT INTO sales VALUES (1)",
        "CREATE TABLE tree (id int PRIMARY KEY, up REFERENCES tree ON DELETE CASCADE)",
        "INSERT INTO tree VALUES (1, NULL), (2, 1)",
    )
    rebuild_sql = "CREATE TABLE new AS SELECT * FROM items; DROP TABLE items; ALTER TABLE new RENAME TO items"
    async with serve(shop, allow_ddl=True) as agent:
        assert "rows of sales" in await agent.call_for_error("execute", sql=rebuild_sql)
        assert shop.fetch_rows("SELECT * FROM sales") == [(1,)]
        await agent.call("execute", sql="DROP TABLE tree; DROP TABLE sales; DROP TABLE items")


@pytest.mark.engines("sqlite")
async def test_full_text_shadow_table_rows_are_not_counted(db):
    db.run("CREATE VIRTUAL TABLE pages USING fts5(body)")
    async with serve(db, allow_writes=True, max_affected_rows=2) as agent:
        reply = await agent.call("execute", sql="INSERT INTO pages (body) VALUES ('a b'), ('c')")
    assert reply == "Committed.\n2 rows affected"


@pytest.mark.engines("mariadb")
@pytest.mark.parametrize("sql", ["DROP TABLE items, missing", "CREATE OR REPLACE TABLE items (a int, a int)"])
async def test_partly_failed_schema_change_reports_possible_drop(shop, sql):
    async with serve(shop, allow_ddl=True) as agent:
        assert "Nothing was changed" in await agent.call_for_error("execute", sql="DROP TABLE missing")
        assert "may have been dropped" in await agent.call_for_error("execute", sql=sql)
    assert shop.fetch_rows("SHOW TABLES") == []
