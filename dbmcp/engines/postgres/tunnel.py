"""Routes asyncpg's connections through the SSH tunnel. asyncpg takes an event loop, but not a socket."""

import asyncio
from collections.abc import Callable
from ssl import SSLContext
from typing import Any

type ProtocolFactory = Callable[[], asyncio.Protocol]


class TunnelEventLoop:
    """A proxy for the running event loop that opens every connection to the Unix socket `socket_path`.

    asyncpg still has the database's own host name, so TLS sends and verifies that name.
    """

    def __init__(self, socket_path: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._socket_path = socket_path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    async def create_connection(
        self, protocol_factory: ProtocolFactory, host: str, port: int, *, ssl: SSLContext | None = None
    ) -> tuple[asyncio.Transport, asyncio.Protocol]:
        return await self._loop.create_unix_connection(
            protocol_factory, self._socket_path, ssl=ssl, server_hostname=host if ssl else None
        )

    async def create_unix_connection(
        self, protocol_factory: ProtocolFactory, path: str
    ) -> tuple[asyncio.Transport, asyncio.Protocol]:
        return await self._loop.create_unix_connection(protocol_factory, self._socket_path)
