"""Reads that block another session, and connections whose packets are dropped."""

import asyncio
from contextlib import closing

import pytest

from dbmcp.deadline import enforce_timeout
from dbmcp.engines.common import watchdog
from dbmcp.errors import CallTimeoutError, DatabaseUnavailableError
from support import async_wait_until, open_temporary_database
from support.client import serve
from support.latency_proxy import LatencyProxy
from support.pgbouncer import run_pgbouncer

# SLOW_READ does not finish with the initial value of `iterations`, so only a restart after MIGRATION ends it.
CREATE_TABLE = "CREATE TABLE t AS SELECT 1e15::bigint AS iterations; GRANT SELECT ON t TO PUBLIC"
SLOW_READ = "SELECT count(*) AS slow_marker FROM (SELECT generate_series(1, iterations) FROM t) AS s"
MIGRATION = "SET lock_timeout = '15s'; ALTER TABLE t ALTER iterations TYPE int USING 7"
IDLE_MONITORS_SQL = """SELECT FROM pg_stat_activity
    WHERE datname = current_database() AND state = 'idle' AND query LIKE '%pg_blocking_pids%'"""


async def run_during_read(db, read, script=MIGRATION):
    task = asyncio.create_task(read)
    await async_wait_until(lambda: db.count_running_statements("slow_marker"))
    await asyncio.to_thread(db.run, script)
    return await task


async def test_blocking_read_releases_lock_and_restarts(postgres_db, unprivileged_role, tmp_path):
    _, url = unprivileged_role
    async with serve(url, export_dir=tmp_path) as agent:
        postgres_db.run(CREATE_TABLE)
        reply = await run_during_read(postgres_db, agent.query(SLOW_READ))
        assert reply.startswith("slow_marker\n7\n")
        assert "restarted to release a table lock" in reply

        postgres_db.run("DROP TABLE t", CREATE_TABLE)
        await run_during_read(postgres_db, agent.call("export", sql=SLOW_READ, file="out.csv"))
        assert (tmp_path / "out.csv").read_text(encoding="utf-8-sig").split() == ["slow_marker", "7"]

        postgres_db.run("DROP TABLE t", CREATE_TABLE)
        await run_during_read(postgres_db, agent.call("explain", sql=SLOW_READ, analyze=True))


async def test_blocking_read_releases_lock_behind_pgbouncer(plain_server, connect):
    with (
        open_temporary_database("postgres", server=plain_server.url) as db,
        run_pgbouncer(plain_server, db.name, 3) as url,
    ):
        db.run(CREATE_TABLE)
        assert (await run_during_read(db, connect(url).run_internal_query(SLOW_READ))).rows == [("7",)]


async def test_error_after_last_restart_reports_lock_conflict(postgres_db, connect, monkeypatch):
    monkeypatch.setattr(watchdog, "MAX_RESTARTS", 0)
    postgres_db.run(CREATE_TABLE)
    with pytest.raises(DatabaseUnavailableError, match="another session was waiting"):
        await run_during_read(postgres_db, connect(postgres_db).run_internal_query(SLOW_READ))


async def test_timeout_after_restart_reports_lock_conflict(postgres_db, connect):
    postgres_db.run(CREATE_TABLE)

    async def read_with_timeout():
        async with enforce_timeout(3):
            await connect(postgres_db).run_internal_query(SLOW_READ)

    with pytest.raises(CallTimeoutError, match="another session was waiting"):
        await run_during_read(postgres_db, read_with_timeout(), "ALTER TABLE t ADD note text")


@pytest.mark.parametrize(
    "restriction", ["REVOKE EXECUTE ON FUNCTION pg_blocking_pids FROM PUBLIC", "ALTER ROLE {} CONNECTION LIMIT 1"]
)
async def test_read_completes_when_lock_probe_is_denied(postgres_db, unprivileged_role, connect, restriction):
    name, url = unprivileged_role
    postgres_db.run("CREATE TABLE t AS SELECT 1 AS n; GRANT SELECT ON t TO PUBLIC", restriction.format(name))
    with closing(postgres_db.connect()) as lock_holder:
        lock_holder.execute("LOCK TABLE t")
        asyncio.get_running_loop().call_later(3 * watchdog.POLL_INTERVAL_SECONDS, lock_holder.rollback)
        result = await connect(url).run_internal_query("SELECT n FROM t")
    assert (result.rows, result.notes) == ([("1",)], [])


async def test_connection_with_dropped_packets_is_replaced(postgres_db):
    postgres_db.run("CREATE TABLE t (n int)")
    with LatencyProxy(postgres_db.url) as proxy:
        async with serve(f"{proxy.url}?connect_timeout=2", allow_writes=True, pool_size=1) as agent:
            assert await agent.query_value("SELECT 1") == "1"
            proxy.drop_packets()
            assert await agent.query_value("SELECT 2") == "2"
            proxy.drop_packets(new_connections=True)
            assert "is unreachable" in await agent.call_for_error("query", sql="SELECT 3")


async def test_read_with_dropped_reply_is_retried(postgres_db, connect):
    postgres_db.run("CREATE TABLE t AS SELECT 1 AS n")
    with LatencyProxy(postgres_db.url) as proxy, closing(postgres_db.connect()) as lock_holder:
        lock_holder.execute("LOCK TABLE t")
        database = connect(proxy.url)
        async with enforce_timeout(20):
            task = asyncio.create_task(database.run_internal_query("SELECT n FROM t"))
            # The monitor's first poll has been answered once the second is sent.
            await async_wait_until(lambda: postgres_db.fetch_rows(IDLE_MONITORS_SQL))
            round_trips = proxy.round_trips
            await async_wait_until(lambda: proxy.round_trips > round_trips)
            proxy.drop_packets()
            lock_holder.rollback()
            assert (await task).rows == [("1",)]


class SupabasePooler(LatencyProxy):
    """Between transactions, Supavisor answers a packet that starts with Sync and discards the rest of it."""

    def intercept(self, request, to_client):
        if is_sync := request.startswith(b"S\0\0\0\4"):
            to_client.write(b"Z\0\0\0\5I")
        return is_sync


async def test_write_succeeds_through_supabase_pooler(postgres_db):
    postgres_db.run("CREATE TABLE t (n int)")
    with SupabasePooler(postgres_db.url) as proxy:
        async with serve(proxy.url, allow_writes=True, timeout=10) as agent:
            await agent.call("execute", sql="INSERT INTO t VALUES (1)", dry_run=True)
            await agent.call("execute", sql="INSERT INTO t VALUES (2)")
            assert await agent.query_value("SELECT n FROM t") == "2"
