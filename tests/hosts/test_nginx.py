"""Two replicas behind a real nginx, configured as in docs/http.md."""

import asyncio
from pathlib import Path

import pytest

from support import async_wait_until, find_free_port
from support.http_server import HttpServer, connect
from support.nginx import run_nginx

pytestmark = pytest.mark.hosts

DOCS_PAGE = Path(__file__).parents[2] / "docs/http.md"
HEADERS = {"Authorization": "Bearer t0ken-for-tests", "Host": "mcp.example.com"}


async def test_no_call_is_lost_when_replica_stops_under_load(postgres_db, tmp_path):
    log_paths = [tmp_path / "first", tmp_path / "second"]
    reply_count = 0
    stop_event = asyncio.Event()

    def create_replica(log_path):
        arguments = (postgres_db.url, "--allowed-hosts", HEADERS["Host"], "--audit-log", log_path)
        return HttpServer(*arguments, env={"DBMCP_TOKEN": HEADERS["Authorization"].split()[1]})

    def count_logged_calls(log_path):
        return log_path.read_text().count("\n")

    async def run_client(url, mode):
        nonlocal reply_count
        async with connect(url, mode, HEADERS) as agent:
            while not stop_event.is_set():
                number = reply_count
                assert await agent.query_value(f"SELECT {number} FROM pg_sleep(0.03)") == str(number)
                reply_count += 1

    port = find_free_port()
    with (
        create_replica(log_paths[0]) as first,
        create_replica(log_paths[1]) as second,
        run_nginx(DOCS_PAGE, port, [first, second]),
    ):
        async with asyncio.TaskGroup() as clients:
            for mode in ("auto", "legacy") * 4:
                clients.create_task(run_client(f"http://127.0.0.1:{port}/mcp", mode))
            await async_wait_until(lambda: min(map(count_logged_calls, log_paths)) >= 30)
            first.terminate()
            await async_wait_until(lambda: first.process.poll() is not None)
            target_count = reply_count + 50
            await async_wait_until(lambda: reply_count >= target_count)
            stop_event.set()
        assert first.process.returncode == 0
    assert sum(map(count_logged_calls, log_paths)) == reply_count  # no call ran twice
