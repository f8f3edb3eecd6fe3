"""A pool that watches slow reads: it restarts one that blocks another session, or whose packets are being dropped.

A read holds a shared lock on its tables. An ALTER TABLE waits for that lock, and every later statement of the
application waits behind the ALTER TABLE. A read that ends within POLL_INTERVAL_SECONDS costs only a timer.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Protocol, Self, override

from dbmcp.deadline import get_remaining_seconds
from dbmcp.engines.common.pool import Connection, Pool
from dbmcp.errors import CallTimeoutError, ConnectionLostError, DatabaseUnavailableError, DbmcpError

POLL_INTERVAL_SECONDS = 0.25
ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 1.5  # a request that the server has not received by then is presumed dropped
MAX_RESTARTS = 3
_MONITOR_QUERY_TIMEOUT_SECONDS = 3
_FAILURE_BACKOFF_SECONDS = 2
_STOP_RESERVE_SECONDS = 1  # reserved for stopping a restarted read before the call times out
_RESTART_REASON = "to release a table lock that another session was waiting for"

log = logging.getLogger(__name__)


class SessionStatus(Enum):
    """The state of a slow read's session on the server."""

    RUNNING = auto()  # also where the status is unknown
    BLOCKING = auto()  # another session waits for a lock that this one holds
    # no reply for ACKNOWLEDGEMENT_TIMEOUT_SECONDS, and the server is not known to be running the request
    UNRESPONSIVE = auto()


class WatchedConnection(Connection, Protocol):
    """A pooled connection whose session can be inspected while it runs a query."""

    async def ping(self) -> None:
        """Make one round trip to the server. Raise ConnectionLostError if the connection is broken."""

    async def get_status(self, monitor: MonitorConnection[Self]) -> SessionStatus:
        """Return the status of this busy connection's session, using `monitor` for any query.

        The pool treats a DbmcpError, such as a missing privilege, as RUNNING.
        """


class MonitorConnection[C: Connection]:
    """One connection beyond `pool_size`, shared by all slow reads and open only while there is one."""

    def __init__(self, create_connection: Callable[[], C]) -> None:
        self._create_connection = create_connection
        self._connection: C | None = None
        self._lock = asyncio.Lock()

    async def run_with_connection[T](self, work: Callable[[C], Awaitable[T]]) -> T:
        """Return the result of `work` on the monitor connection. Raise ConnectionLostError if it times out."""
        async with self._lock:
            connection = self._connection = self._connection or self._create_connection()
            try:
                if not connection.is_open:
                    connection.close()
                    await connection.open()
                async with asyncio.timeout(_MONITOR_QUERY_TIMEOUT_SECONDS):
                    return await work(connection)
            except TimeoutError:
                connection.close()
                raise ConnectionLostError("The monitor connection did not answer.") from None
            except BaseException:
                connection.close()
                raise

    @property
    def is_open(self) -> bool:
        return self._connection is not None and self._connection.is_open

    def close(self) -> None:
        """Close the connection. The next use reopens it."""
        if self._connection:
            self._connection.close()


class WatchedPool[C: WatchedConnection](Pool[C]):
    """A pool that polls the status of slow reads, and restarts those that are blocking or unresponsive."""

    def __init__(self, create_connection: Callable[[], C], size: int) -> None:
        super().__init__(create_connection, size)
        self._monitor = MonitorConnection(create_connection)
        self._watchers: set[asyncio.Task[SessionStatus]] = set()

    @override
    async def run_with_connection[T](
        self, work: Callable[[C], Awaitable[T]], *, retry: bool = True, notes: list[str] | None = None
    ) -> T:
        """Return the result of `work` on a pooled connection.

        With `retry`, `work` must be a read: it may be cancelled and called again, and `notes` then gets the reason.
        """
        if retry:
            return await super().run_with_connection(
                lambda connection: self._run_read_with_restarts(connection, work, notes)
            )
        return await super().run_with_connection(
            lambda connection: self._ping_and_run_write(connection, work), retry=False
        )

    @override
    async def close(self) -> None:
        await asyncio.gather(*self._watchers, return_exceptions=True)
        await super().close()

    @override
    async def _open_connection(self, connection: C) -> None:
        try:
            await connection.open()
        except DatabaseUnavailableError:
            if not self._monitor.is_open:
                raise
            # The monitor may have taken the last connection that the account is allowed.
            await self._monitor.run_with_connection(_close_connection)
            await connection.open()

    async def _ping_and_run_write[T](self, connection: C, work: Callable[[C], Awaitable[T]]) -> T:
        """Ping before running `work`, because a write cannot be retried after it was sent on a dead connection."""
        try:
            async with asyncio.timeout(ACKNOWLEDGEMENT_TIMEOUT_SECONDS):
                await connection.ping()
        except TimeoutError, ConnectionLostError:
            await self._reopen_connection(connection)
        return await work(connection)

    async def _run_read_with_restarts[T](
        self, connection: C, work: Callable[[C], Awaitable[T]], notes: list[str] | None
    ) -> T:
        restart_count = 0
        has_reconnected = False
        while True:
            timeout_seconds = None
            if restart_count:
                # Expire just before the call's own timeout, whose message would blame the query.
                remaining_seconds = get_remaining_seconds()
                timeout_seconds = remaining_seconds - min(_STOP_RESERVE_SECONDS, remaining_seconds / 3)
            timeout = asyncio.timeout(timeout_seconds)
            watchers: list[asyncio.Task[SessionStatus]] = []
            timer = asyncio.get_running_loop().call_later(
                POLL_INTERVAL_SECONDS, self._start_watcher, watchers, connection, timeout, has_reconnected
            )
            try:
                async with timeout:
                    result = await work(connection)
                if restart_count and notes is not None:
                    notes.append(f"the read was restarted {_RESTART_REASON}")
                return result
            except TimeoutError:
                if not timeout.expired():
                    raise
                status = watchers[0].result() if watchers and watchers[0].done() else SessionStatus.RUNNING
            finally:
                timer.cancel()
                for watcher in watchers:
                    watcher.cancel()

            if status is SessionStatus.UNRESPONSIVE:
                has_reconnected = True
                await self._reopen_connection(connection)
                continue
            await self._stop_query(connection)
            if status is SessionStatus.RUNNING:
                raise CallTimeoutError(
                    f"Timed out: the read was restarted {_RESTART_REASON}, and did not finish in time. Try again."
                )
            if restart_count == MAX_RESTARTS:
                raise DatabaseUnavailableError(
                    f"The read was stopped {MAX_RESTARTS + 1} times {_RESTART_REASON}. "
                    "Use a faster query, or try again later."
                )
            restart_count += 1
            if not connection.is_open:
                await self._reopen_connection(connection)

    async def _reopen_connection(self, connection: C) -> None:
        connection.close()
        await self._open_connection(connection)

    def _start_watcher(
        self,
        watchers: list[asyncio.Task[SessionStatus]],
        connection: C,
        timeout: asyncio.Timeout,
        has_reconnected: bool,
    ) -> None:
        watcher = asyncio.create_task(self._poll_until_interrupt_needed(connection, timeout, has_reconnected))
        watchers.append(watcher)
        self._watchers.add(watcher)
        watcher.add_done_callback(self._remove_watcher)

    def _remove_watcher(self, watcher: asyncio.Task[SessionStatus]) -> None:
        self._watchers.discard(watcher)
        if not self._watchers:
            self._monitor.close()

    async def _poll_until_interrupt_needed(
        self, connection: C, timeout: asyncio.Timeout, has_reconnected: bool
    ) -> SessionStatus:
        """Poll until the read has to be interrupted, then expire `timeout` and return the reason."""
        previous_status = SessionStatus.RUNNING
        while True:
            started_at = time.monotonic()
            try:
                status = await connection.get_status(self._monitor)
            except DbmcpError as error:
                log.debug("The status of a slow read is unknown (%s).", type(error).__name__)
                await asyncio.sleep(_FAILURE_BACKOFF_SECONDS)
                continue
            # Require two consecutive polls, because the reply may be in the socket after an event loop stall.
            # If a new connection is also unresponsive, it is queued in a proxy, and reconnecting would not help.
            is_dead = status is previous_status is SessionStatus.UNRESPONSIVE and not has_reconnected
            if status is SessionStatus.BLOCKING or is_dead:
                with suppress(RuntimeError):  # `timeout` has just expired by itself.
                    timeout.reschedule(0)
                return status
            previous_status = status
            # On a server where polling is slow, poll less.
            await asyncio.sleep(max(POLL_INTERVAL_SECONDS, min(time.monotonic() - started_at, 1)))


async def _close_connection(connection: Connection) -> None:
    connection.close()
