"""A query stops on the database server when its call times out or is cancelled."""

import asyncio
import signal

import pytest

from support import async_wait_until, wait_until
from support.client import get_command_path, serve
from support.jsonrpc_client import JsonRpcClient


@pytest.fixture(scope="module")
def slow_sql(module_db):
    module_db.run("CREATE TABLE t (n int)", f"INSERT INTO t SELECT n FROM {module_db.build_series_sql(3000)}")
    return f"SELECT max(a.n + b.n + c.n) AS {module_db.name} FROM t a, t b, t c"


def count_running_queries(db):
    return db.count_running_statements(f"AS {db.name}")


async def test_timeout_stops_query(module_db, slow_sql):
    async with serve(module_db, timeout=module_db.select_for_engine(trino=4, default=1), pool_size=1) as agent:
        assert "Timed out" in await agent.call_for_error("query", sql=slow_sql)
        await async_wait_until(lambda: not count_running_queries(module_db), timeout=5)
        assert await agent.query_value("SELECT 1") == "1"


async def test_slow_call_does_not_block_other_calls(module_db, slow_sql):
    async with serve(module_db) as agent:
        slow_call = asyncio.create_task(agent.call_for_result("query", sql=slow_sql))
        await async_wait_until(lambda: count_running_queries(module_db))
        assert await agent.query_value("SELECT count(*) FROM t") == "3000"
        assert not slow_call.done()
        slow_call.cancel()


def test_cancellation_stops_query(module_db, slow_sql):
    with JsonRpcClient(
        [get_command_path("dbmcp"), "serve", module_db.url, "--pool-size", "1", "--timeout", "60"]
    ) as client:
        request_id = client.send("tools/call", {"name": "query", "arguments": {"sql": slow_sql}})
        wait_until(lambda: count_running_queries(module_db))
        client.notify("notifications/cancelled", {"requestId": request_id})
        wait_until(lambda: not count_running_queries(module_db), timeout=10)
        assert client.call_for_text("query", sql="SELECT 1 AS n") == "n\n1\n\n1 row"


@pytest.mark.parametrize(
    "stop_server",
    [lambda process: process.stdin.close(), lambda process: process.send_signal(signal.SIGTERM)],
    ids=["eof", "term"],
)
def test_stdin_eof_or_sigterm_stops_process_and_query(module_db, slow_sql, stop_server, tmp_path):
    with (
        (tmp_path / "stderr").open("w") as stderr,
        JsonRpcClient([get_command_path("dbmcp"), "serve", module_db.url, "--timeout", "60"], stderr=stderr) as client,
    ):
        client.send("tools/call", {"name": "query", "arguments": {"sql": slow_sql}})
        wait_until(lambda: count_running_queries(module_db))
        stop_server(client.process)
        assert client.process.wait(10) == 0
    wait_until(lambda: not count_running_queries(module_db), timeout=5)
    assert (tmp_path / "stderr").read_text() == ""
