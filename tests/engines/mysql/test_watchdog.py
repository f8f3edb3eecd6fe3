"""Reads that block lock_holder sessions, and connections whose packets are dropped."""

import asyncio
import signal
from contextlib import closing

import pytest

from dbmcp.errors import DatabaseUnavailableError
from support import async_wait_until, wait_until
from support.client import get_command_path
from support.jsonrpc_client import JsonRpcClient
from support.latency_proxy import LatencyProxy

# Queries sleep for delay.seconds, so setting it to 0 makes a restarted query finish immediately.
TABLES_SQL = """CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2); CREATE VIEW v AS SELECT id FROM t;
    CREATE TABLE myisam_table (id int) ENGINE = MyISAM; INSERT INTO myisam_table VALUES (1), (2);
    CREATE TABLE delay (seconds int); INSERT INTO delay VALUES (60)"""


def count_sleeping_sessions(db):
    return len(
        db.fetch_rows(f"SELECT 1 FROM information_schema.processlist WHERE db = '{db.name}' AND state = 'User sleep'")
    )


@pytest.mark.parametrize(
    ("source", "change"),
    [("v", "ALTER TABLE t ADD name text"), ("myisam_table", "UPDATE myisam_table SET id = id + 1")],
)
async def test_unprivileged_read_restarts_to_release_lock(mysql_db, connect, create_account, source, change):
    mysql_db.run(TABLES_SQL)
    database = connect(create_account("SELECT"))
    read_task = asyncio.create_task(database.run_query(f"SELECT sum(sleep(seconds)), count(*) FROM {source}, delay"))
    await async_wait_until(lambda: count_sleeping_sessions(mysql_db))
    await asyncio.to_thread(mysql_db.run, f"UPDATE delay SET seconds = 0; SET lock_wait_timeout = 20; {change}")
    result = await read_task
    assert result.rows == [["0", "2"]]
    assert "restarted to release a table lock" in result.notes[0]


async def test_slow_read_that_blocks_no_session_runs_once(mysql_db, connect):
    mysql_db.run(TABLES_SQL)
    database = connect(mysql_db.url, pool_size=1)
    connection_id = await database.fetch_value("SELECT connection_id()")
    with closing(mysql_db.connect()) as lock_holder:
        lock_holder.cursor().execute("LOCK TABLES myisam_table WRITE")
        result = await database.run_query("SELECT connection_id(), sleep(2.2) FROM t WHERE id = 1")
    assert (result.rows, result.notes) == ([[connection_id, "0"]], [])


async def test_connection_with_dropped_packets_is_replaced(mysql_db, connect):
    with LatencyProxy(mysql_db.url) as proxy:
        database = connect(proxy.url, pool_size=1)
        connection_id = await database.fetch_value("SELECT connection_id()")
        proxy.drop_packets()
        assert await database.fetch_value("SELECT connection_id()") != connection_id


@pytest.mark.engines("mysql")
async def test_unresponsive_server_is_reported_as_unreachable(mysql_db, connect):
    with LatencyProxy(mysql_db.url) as proxy:
        database = connect(f"{proxy.url}?connect_timeout=2")
        await database.run_query("SELECT 1")
        proxy.drop_packets(new_connections=True)
        with pytest.raises(DatabaseUnavailableError, match="Cannot reach"):
            await database.run_query("SELECT 1")


@pytest.mark.engines("mysql")
def test_process_exits_while_connection_threads_are_blocked(mysql_db):
    mysql_db.run(TABLES_SQL)
    with (
        LatencyProxy(mysql_db.url) as proxy,
        JsonRpcClient([get_command_path("dbmcp"), "serve", proxy.url, "--timeout", "120"]) as client,
    ):
        client.send("tools/call", {"name": "query", "arguments": {"sql": "SELECT sleep(seconds) FROM delay"}})
        wait_until(lambda: count_sleeping_sessions(mysql_db))
        proxy.drop_packets(new_connections=True)
        client.process.send_signal(signal.SIGTERM)
        assert client.process.wait(30) == 0
