"""The pooled connection, which runs a Session on its own thread."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from dbmcp.deadline import get_remaining_seconds
from dbmcp.engines.common.connection_thread import ConnectionThread
from dbmcp.engines.trino.connection_config import ConnectionConfig
from dbmcp.engines.trino.session import Session
from dbmcp.errors import ConnectionLostError


class Connection:
    """Implements the pool's Connection protocol."""

    def __init__(self, config: ConnectionConfig, timezone: str | None) -> None:
        self._create_session = partial(Session, config, timezone)
        self._session = self._create_session()
        self._thread: ConnectionThread | None = None

    @property
    def is_open(self) -> bool:
        return self._thread is not None

    async def open(self) -> None:
        """Create a session and its thread. This sends no request, because each request is authenticated separately."""
        self._session = self._create_session()
        # Joined at exit, so that a cancelled job can still end its query on the cluster.
        self._thread = ConnectionThread("trino", on_stop=self._session.close, join_at_exit=True)

    async def run_on_thread[T](self, work: Callable[[Session], T]) -> T:
        """Return the result of `work`, run on the session's thread. Raise ConnectionLostError if closed."""
        if not self._thread:
            raise ConnectionLostError("The connection to the database was closed. Try again.")
        self._session.deadline = time.monotonic() + get_remaining_seconds()
        self._session.cancellation.clear()
        return await self._thread.run_job(partial(work, self._session))

    async def stop_query(self) -> None:
        await asyncio.to_thread(self._session.cancel)
        if self._thread:
            await self._thread.wait_until_idle()

    def close(self) -> None:
        self._session.cancellation.set()
        if self._thread:
            self._thread.stop()
            self._thread = None
