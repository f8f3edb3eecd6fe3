"""The process exits on a signal or at the end of stdin, whatever its threads are doing."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from support import wait_until
from support.client import get_command_path
from support.jsonrpc_client import JsonRpcClient
from support.platforms import posix_only

pytestmark = posix_only

# The real command, except that `query` blocks a worker thread forever.
BLOCKED_SERVER = """
import asyncio, pathlib, sys, threading
from dbmcp.cli.main import main
from dbmcp.tools import query

async def block_forever(context, arguments):
    pathlib.Path(arguments.sql).touch()
    await asyncio.to_thread(threading.Event().wait)

object.__setattr__(query.TOOL, "run", block_forever)
main()
"""
PING = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}).encode() + b"\n"


@pytest.mark.parametrize("trigger", ["SIGTERM", "end of stdin"])
def test_blocked_thread_does_not_prevent_exit(sqlite_db, tmp_path, trigger):
    marker_file = tmp_path / "blocked"
    with JsonRpcClient([sys.executable, "-c", BLOCKED_SERVER, "serve", sqlite_db.url]) as client:
        client.send("tools/call", {"name": "query", "arguments": {"sql": str(marker_file)}})
        wait_until(marker_file.exists)
        if trigger == "SIGTERM":
            client.process.terminate()
        else:
            client.process.stdin.close()
        assert client.process.wait(30) == 0


def test_single_sigint_stops_server_on_terminal(sqlite_db):
    controller, terminal = os.openpty()
    process = subprocess.Popen(
        [get_command_path("dbmcp"), "serve", sqlite_db.url], stdin=terminal, stdout=subprocess.PIPE
    )
    try:
        os.write(controller, PING)
        assert json.loads(process.stdout.readline())["id"] == 1
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
        assert os.get_blocking(terminal)
    finally:
        process.kill()
        process.stdout.close()
        os.close(controller)
        os.close(terminal)


def test_stdin_and_stdout_can_share_one_socket(sqlite_db):
    client, server = socket.socketpair()
    with server:
        process = subprocess.Popen([get_command_path("dbmcp"), "serve", sqlite_db.url], stdin=server, stdout=server)
    try:
        with client, client.makefile("rb") as replies:
            client.settimeout(60)
            for _ in range(3):
                client.sendall(PING)
                assert json.loads(replies.readline())["id"] == 1
        assert process.wait(30) == 0
    finally:
        process.kill()
