"""Connections that send no valid request."""

import socket
from contextlib import ExitStack

from support.http_server import HttpServer, create_http_client, parse_reply_text, post_query
from support.platforms import posix_only

pytestmark = posix_only


async def test_idle_connections_neither_block_calls_nor_flood_the_log(sqlite_db):
    with HttpServer(sqlite_db.url, descriptor_limit=256) as server, ExitStack() as stack:
        connections = [
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60)) for _ in range(300)
        ]
        connections[-1].sendall(b"POST /mcp HTTP/1.1\r\nHo")
        async with create_http_client() as http_client:
            assert parse_reply_text((await post_query(http_client, server.url, "SELECT 42 AS n")).text).startswith(
                "n\n42\n"
            )
        assert server.stderr.splitlines()[1:] == []
        for connection in connections[-60:-10]:
            connection.sendall(b"\0\r\n\r\n")
            assert connection.recv(100).startswith(b"HTTP/1.1 400")
        assert len(server.stderr.splitlines()) < 25
        assert [connection.recv(1) for connection in connections[-2:]] == [b"", b""]  # the header timeout
