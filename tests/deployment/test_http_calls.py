"""Long-running calls over HTTP: progress, client disconnects, overload and shutdown."""

import asyncio
from contextlib import closing

import pytest

from support import async_wait_until
from support.http_server import (
    LEGACY_PROTOCOL_VERSION,
    MODERN_PROTOCOL_VERSION,
    HttpServer,
    build_tool_request,
    connect,
    create_http_client,
    parse_reply_text,
    post_query,
)
from support.platforms import posix_only

CLIENTS = [("http", "auto"), ("http", "legacy"), ("sse", "legacy")]


def prepare_slow_query(db):
    db.run("CREATE TABLE t (n INT)", f"INSERT INTO t SELECT n FROM {db.build_series_sql(900)}")
    return f"SELECT sum(a.n + b.n + c.n + d.n) AS {db.name} FROM t a, t b, t c, t d"


@pytest.mark.parametrize(("transport", "mode"), CLIENTS)
async def test_progress_notifications_reach_client(sqlite_db, tmp_path, transport, mode):
    messages = []

    async def record_progress(done, total, message):
        messages.append(message)

    sqlite_db.run("CREATE TABLE t AS SELECT 1 AS n UNION SELECT 2")
    with HttpServer(sqlite_db.url, "--export-dir", tmp_path, transport=transport) as server:
        async with connect(server.url, mode) as agent:
            arguments = {"sql": "SELECT n FROM t", "file": "a.csv"}
            result = await agent.client.call_tool("export", arguments, progress_callback=record_progress)
            assert not result.is_error, result.content[0].text
            await async_wait_until(lambda: any("2 rows" in message for message in messages))


async def test_client_disconnect_stops_query(db):
    sql = prepare_slow_query(db)
    with HttpServer(db.url, "--timeout", 120) as server:
        for version in (MODERN_PROTOCOL_VERSION, LEGACY_PROTOCOL_VERSION):
            async with create_http_client() as http_client:
                call = asyncio.create_task(post_query(http_client, server.url, sql, version))
                await async_wait_until(lambda: db.count_running_statements(db.name))
                call.cancel()
            await async_wait_until(lambda: not db.count_running_statements(db.name))
        assert "Traceback" not in server.stderr


async def test_cancellation_rolls_back_only_that_clients_write(postgres_db, lock_connection):
    async def open_session():
        initialize_params = {
            "protocolVersion": LEGACY_PROTOCOL_VERSION,
            "capabilities": {},
            "clientInfo": {"name": "test", "version": "1"},
        }
        request = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": initialize_params}
        response = await http_client.post(
            server.url, json=request, headers={"Accept": "application/json, text/event-stream"}
        )
        return {"Mcp-Session-Id": response.headers["Mcp-Session-Id"]}

    async def insert_row(session, value):
        headers, body = build_tool_request(
            "execute", {"sql": f"INSERT INTO locked VALUES ({value})"}, LEGACY_PROTOCOL_VERSION
        )
        return (await http_client.post(server.url, content=body, headers=headers | session)).text

    async def cancel_request(session):
        notification = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        headers, _ = build_tool_request("execute", {}, LEGACY_PROTOCOL_VERSION)
        assert (await http_client.post(server.url, json=notification, headers=headers | session)).status_code == 202

    def count_waiting_writes():
        sql = f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{postgres_db.name}' AND wait_event = 'relation'"
        return postgres_db.fetch_rows(sql)[0][0]

    with HttpServer(postgres_db.url, "--allow-writes", "--timeout", 120) as server:
        async with create_http_client() as http_client:
            first, second, third = [await open_session() for _ in range(3)]
            cancelled_call, surviving_call = (
                asyncio.create_task(insert_row(first, 1)),
                asyncio.create_task(insert_row(second, 2)),
            )
            await async_wait_until(lambda: count_waiting_writes() == 2)
            await cancel_request({})
            await cancel_request(first)
            assert "cancelled the request" in await cancelled_call
            await cancel_request(third)  # before its request arrives
            assert "cancelled the request" in await insert_row(third, 3)
            lock_connection.rollback()
            assert parse_reply_text(await surviving_call).startswith("Committed")
        assert server.stderr.splitlines()[1:] == []
    assert postgres_db.fetch_rows("SELECT n FROM locked ORDER BY n") == [(2,), (7,)]


async def test_sse_client_disconnect_stops_query(sqlite_db):
    sql = prepare_slow_query(sqlite_db)
    with HttpServer(sqlite_db.url, "--timeout", 120, transport="sse") as server:
        async with create_http_client() as http_client, http_client.stream("GET", server.url) as stream:
            lines = stream.aiter_lines()
            await anext(lines)
            messages_url = server.base_url + (await anext(lines)).removeprefix("data: ")
            initialize_params = {
                "protocolVersion": LEGACY_PROTOCOL_VERSION,
                "capabilities": {},
                "clientInfo": {"name": "test", "version": "1"},
            }
            await http_client.post(
                messages_url, json={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": initialize_params}
            )
            await http_client.post(messages_url, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
            await post_query(http_client, messages_url, sql, LEGACY_PROTOCOL_VERSION)
            await async_wait_until(lambda: sqlite_db.count_running_statements(""))
        await async_wait_until(lambda: not sqlite_db.count_running_statements(""))


async def test_overload_queues_calls_then_times_out_within_pool_size(postgres_db):
    session_count_sql = f"""
        SELECT count(*) FROM pg_stat_activity
        WHERE datname = '{postgres_db.name}' AND pid <> pg_backend_pid() AND backend_type = 'client backend'
    """
    with (
        HttpServer(postgres_db.url, "--pool-size", 2, "--timeout", 3) as server,
        closing(postgres_db.connect(True)) as monitor_connection,
    ):
        async with create_http_client() as http_client:
            await post_query(http_client, server.url, "SELECT 1")
            queries = [f"SELECT {n} AS n FROM pg_sleep(0.3)" for n in range(60)]
            calls = asyncio.gather(*(post_query(http_client, server.url, sql) for sql in queries))
            max_sessions = max_running = 0
            while not calls.done():
                max_sessions = max(max_sessions, monitor_connection.execute(session_count_sql).fetchone()[0])
                running_count = monitor_connection.execute(
                    f"{session_count_sql} AND wait_event = 'PgSleep'"
                ).fetchone()[0]
                max_running = max(max_running, running_count)
                await asyncio.sleep(0.02)
            replies = [parse_reply_text(response.text) for response in await calls]
            failed = [reply for n, reply in enumerate(replies) if not reply.startswith(f"n\n{n}\n")]
            # One more connection checks whether a slow read blocks another session.
            assert max_running == 2 and max_sessions <= 3
            assert 2 < len(replies) - len(failed) < len(replies)
            assert all(reply.startswith("Timed out") for reply in failed), set(failed)
            assert any("all 2 connections stayed busy" in reply for reply in failed)
            assert parse_reply_text((await post_query(http_client, server.url, "SELECT 1 AS n")).text).startswith(
                "n\n1\n"
            )


@posix_only
@pytest.mark.parametrize(("transport", "mode"), CLIENTS)
async def test_sigterm_lets_calls_finish_and_exits_cleanly(postgres_db, lock_connection, transport, mode):
    with HttpServer(postgres_db.url, "--timeout", 120, transport=transport) as server:
        async with connect(server.url, mode) as agent:
            await agent.client.list_tools()  # otherwise the client lists them after the call
            call = asyncio.create_task(agent.query_value(f"SELECT n AS {postgres_db.name} FROM locked"))
            await async_wait_until(lambda: postgres_db.count_running_statements(postgres_db.name))
            server.terminate()
            await async_wait_until(lambda: not server.is_listening())
            await asyncio.sleep(1)  # long enough for a premature close of the stream to happen
            lock_connection.rollback()
            assert await call == "7"
            await async_wait_until(lambda: server.process.poll() is not None)
        assert server.process.returncode == 0
        assert server.stderr.splitlines()[1:] == []


@posix_only
@pytest.mark.parametrize("version", [MODERN_PROTOCOL_VERSION, LEGACY_PROTOCOL_VERSION])
async def test_second_signal_stops_queries_and_exits(postgres_db, version):
    sql = prepare_slow_query(postgres_db)
    with HttpServer(postgres_db.url, "--timeout", 120) as server:
        async with create_http_client() as http_client:
            call = asyncio.create_task(post_query(http_client, server.url, sql, version))
            await async_wait_until(lambda: postgres_db.count_running_statements(postgres_db.name))
            server.terminate()
            await async_wait_until(lambda: not server.is_listening())
            server.terminate()
            await async_wait_until(lambda: server.process.poll() is not None)
            await asyncio.gather(call, return_exceptions=True)
        await async_wait_until(lambda: not postgres_db.count_running_statements(postgres_db.name))
        assert server.process.returncode == 0
        assert "Traceback" not in server.stderr
