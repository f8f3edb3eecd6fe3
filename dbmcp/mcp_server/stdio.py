"""The stdio transport."""

import asyncio
import os
import socket
import stat
import sys
from typing import Any, Self, cast

from mcp.server.stdio import stdio_server

from dbmcp.deadline import set_exit_deadline
from dbmcp.mcp_server.app import build_server
from dbmcp.service.service import Service

MAX_LINE_BYTES = 64_000_000


async def serve_stdio(service: Service) -> None:
    """Serve `service` until the host closes stdin, then cancel the calls that are still running."""
    server = build_server(service)
    # The SDK's default streams switch threads three times per call, and their read cannot be cancelled.
    # They are therefore used only for what asyncio cannot poll: regular files, and everything on Windows.
    stdin = stdout = cast(Any, None)
    if sys.platform != "win32" and (_is_pipe(0) or os.isatty(0)):
        stdin = await StdioPipes.open_stdin()
        if _is_pipe(1):
            await stdin.connect_stdout()
            stdout = stdin
    async with stdio_server(stdin, stdout) as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


class StdioPipes(asyncio.Protocol):
    """Stdin and stdout, with the few methods of a file that the SDK uses."""

    def __init__(self) -> None:
        self._input = asyncio.StreamReader(MAX_LINE_BYTES)
        self._stdin: asyncio.ReadTransport
        self._output: asyncio.WriteTransport
        self._writable_event = asyncio.Event()
        self._writable_event.set()

    @classmethod
    async def open_stdin(cls) -> Self:
        """Return an instance that reads stdin through the event loop."""
        self = cls()
        loop = asyncio.get_running_loop()
        stdin = os.fdopen(os.dup(0), "rb", 0)
        self._stdin, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(self._input), stdin)
        if stdin.isatty():
            os.set_blocking(0, True)  # the shell shares this flag, and a read follows a poll anyway
        return self

    async def connect_stdout(self) -> None:
        """Connect `write` to stdout, and redirect file descriptor 1 to stderr."""
        loop = asyncio.get_running_loop()
        descriptor = os.dup(1)
        os.dup2(2, 1)  # so that a library's stray print cannot break the protocol
        if os.path.sameopenfile(0, descriptor):
            # Stdin and stdout are one socket. A pipe transport would treat an incoming request as a disconnect.
            self._output, _ = await loop.connect_accepted_socket(lambda: self, socket.socket(fileno=descriptor))
        else:
            self._output, _ = await loop.connect_write_pipe(lambda: self, os.fdopen(descriptor, "wb", 0))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if transport.get_extra_info("socket"):
            cast(asyncio.Transport, transport).pause_reading()  # the stdin transport reads this socket

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        while True:
            try:
                line = await self._input.readline()
            except ValueError:
                continue  # the line exceeds MAX_LINE_BYTES; its remainder is answered as malformed
            except ConnectionError:
                line = b""
            if not line:
                self._writable_event.set()  # a disconnected host will never drain the write buffer
                set_exit_deadline()
                raise StopAsyncIteration
            return line.decode(errors="replace")

    async def write(self, text: str) -> None:
        """Append `text` to the stdout buffer without blocking."""
        self._output.write(text.encode())

    async def flush(self) -> None:
        """Wait until the stdout buffer is below its high-water mark, or the host has disconnected."""
        await self._writable_event.wait()

    def pause_writing(self) -> None:
        if not self._stdin.is_closing():
            self._writable_event.clear()

    def resume_writing(self) -> None:
        self._writable_event.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._writable_event.set()
        self._stdin.close()
