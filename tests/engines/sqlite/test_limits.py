"""Statements that SQLite cannot interrupt, and reads that compete for its heap."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from support import wait_until
from support.client import get_command_path, serve
from support.jsonrpc_client import JsonRpcClient

# One call of instr, which compares terabytes.
UNINTERRUPTIBLE_SQL = "SELECT instr(hex(zeroblob(4000000 * id)), hex(zeroblob(2000000)) || '1') FROM t"


def send_query(client, sql):
    client.send("tools/call", {"name": "query", "arguments": {"sql": sql}})


def receive_text(client):
    return client.receive()["result"]["content"][0]["text"]


@pytest.fixture
def database(sqlite_db):
    sqlite_db.run("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
    return sqlite_db


def test_timeout_of_uninterruptible_read_is_reported_and_releases_lock(database):
    with JsonRpcClient(
        [get_command_path("dbmcp-sqlite"), database.url, "--timeout", "1", "--pool-size", "1"]
    ) as client:
        send_query(client, UNINTERRUPTIBLE_SQL)
        assert "continues in the background" in receive_text(client)
        assert not database.count_running_statements("")
        database.run(f"INSERT INTO t SELECT n FROM {database.build_series_sql(3000)}")
        assert client.call_for_text("query", sql="SELECT count(*) AS n FROM t").startswith("n\n3001\n")
        # Later reads still lock the file, although SQLite counts the abandoned read as holding that lock.
        send_query(client, "SELECT max(a.id + b.id + c.id) FROM t a, t b, t c")
        wait_until(lambda: database.count_running_statements(""))
        assert "and stopped" in receive_text(client)
        assert not database.count_running_statements("")
        client.process.stdin.close()
        assert client.process.wait(20) == 0


def test_uninterruptible_read_yields_to_writer_and_does_not_block_sigterm(database):
    with JsonRpcClient([get_command_path("dbmcp-sqlite"), database.url, "--timeout", "120"]) as client:
        send_query(client, UNINTERRUPTIBLE_SQL)
        wait_until(lambda: database.count_running_statements(""))
        with closing(sqlite3.connect(database.path, timeout=20)) as application:
            application.executescript("INSERT INTO t VALUES (2)")
        assert "Another program needed to write" in receive_text(client)
        send_query(client, UNINTERRUPTIBLE_SQL)
        wait_until(lambda: database.count_running_statements(""))
        client.process.terminate()
        assert client.process.wait(20) == 0


async def test_concurrent_reads_of_large_value_are_queued(sqlite_db):
    sqlite_db.run("CREATE TABLE t AS SELECT zeroblob(30000000) AS b")
    async with serve(sqlite_db) as agent:
        values = await asyncio.gather(*(agent.query_value("SELECT substr(b, 1, 2) FROM t") for _ in range(4)))
        assert values == ["0x0000"] * 4
        assert "too large" in await agent.call_for_error("query", sql="SELECT length(b || b || b) FROM t")


def test_uninterruptible_write_commits_nothing_and_does_not_block_exit(database):
    with JsonRpcClient([get_command_path("dbmcp-sqlite"), database.url, "--timeout", "2", "--allow-writes"]) as client:
        arguments = {"sql": f"UPDATE t SET id = ({UNINTERRUPTIBLE_SQL}) WHERE id = 1"}
        client.send("tools/call", {"name": "execute", "arguments": arguments})
        assert "Nothing was changed" in receive_text(client)
        client.process.stdin.close()
        assert client.process.wait(20) == 0
    assert database.fetch_rows("SELECT id FROM t") == [(1,)]
