"""A connection pool for asyncio on top of SQLAlchemy's QueuePool, with fair waiting and safe cancellation."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, cast

from sqlalchemy.pool import PoolProxiedConnection, QueuePool

from dbmcp.deadline import get_remaining_seconds
from dbmcp.engines.common.fair_semaphore import FairSemaphore, Holder, get_current_holder
from dbmcp.errors import CallTimeoutError, ConnectionLostError, DatabaseUnavailableError, DbmcpError

STOP_TIMEOUT_SECONDS = 3
# Time out in the queue just before the call does, because the call's timeout message would blame the query.
_QUEUE_TIMEOUT_FRACTION = 0.98

log = logging.getLogger(__name__)


class Connection(Protocol):
    """A driver's connection. It starts closed, and may be opened again after it was closed."""

    @property
    def is_open(self) -> bool:
        """Whether the connection is open and not known to be broken or stale. This must not block on I/O."""

    async def open(self) -> None:
        """Connect to the database. Raise DatabaseUnavailableError if that fails."""

    async def stop_query(self) -> None:
        """Stop the query that a cancelled call left running, and leave the connection either reusable or closed."""

    def close(self) -> None:
        """Close the connection without blocking the event loop. Do nothing if it is already closed."""


class _ConnectFailure(NamedTuple):
    failed_at: float  # a time.monotonic() value
    message: str
    max_remaining_seconds: float  # it does not apply to a call that has more time than this


class Pool[C: Connection]:
    """A fixed number of connections, each of which is opened on first use."""

    def __init__(self, create_connection: Callable[[], C], size: int) -> None:
        # Callers wait on this semaphore, because QueuePool would not wake them when a connection fails to open.
        self._semaphore = FairSemaphore(size)
        self._queue_pool = QueuePool(
            cast(Any, create_connection), pool_size=size, max_overflow=0, reset_on_return=None, use_lifo=True
        )
        self._stop_tasks: set[asyncio.Task[None]] = set()
        self._last_connect_failure = _ConnectFailure(0, "", 0)

    async def run_with_connection[T](self, work: Callable[[C], Awaitable[T]], *, retry: bool = True) -> T:
        """Check out an open connection, and return the result of `work` on it.

        With `retry`, if a pooled connection raises ConnectionLostError, reopen it and call `work` once more. Raise
        CallTimeoutError if no connection becomes free in time.
        """
        requested_at = time.monotonic()
        holder = get_current_holder()
        if not self._semaphore.try_acquire(holder):
            await self._wait_for_free_connection(holder)
        pooled_connection = self._queue_pool.connect()
        connection = cast(C, pooled_connection.dbapi_connection)
        try:
            if connection.is_open:
                try:
                    result = await work(connection)
                except ConnectionLostError:
                    if not retry:
                        raise
                    result = await self._reopen_and_run(connection, work, requested_at)
            else:
                result = await self._reopen_and_run(connection, work, requested_at)
        except DbmcpError as error:
            if isinstance(error, ConnectionLostError):
                connection.close()
            self._release_connection(pooled_connection, holder)
            raise
        except BaseException:
            # Stop the query in a new task, because a cancelled task cannot await. The semaphore permit is released
            # after `connection.stop_query()` returns.
            task = asyncio.create_task(self._stop_query_and_release(connection, pooled_connection, holder))
            self._stop_tasks.add(task)
            task.add_done_callback(self._stop_tasks.discard)
            raise
        self._release_connection(pooled_connection, holder)
        return result

    async def close(self) -> None:
        """Wait for cancelled queries to stop, and close every connection."""
        await asyncio.gather(*self._stop_tasks)
        self._queue_pool.dispose()

    async def _wait_for_free_connection(self, holder: Holder | None) -> None:
        try:
            async with asyncio.timeout(get_remaining_seconds() * _QUEUE_TIMEOUT_FRACTION):
                await self._semaphore.acquire(holder)
        except TimeoutError:
            cause = f"all {self._queue_pool.size()} connections stayed busy"
            if self._semaphore.is_at_limit(holder):
                cause = "this caller's other calls kept every connection that one caller may use"
            raise CallTimeoutError(
                f"Timed out in the queue: {cause}. Try again, or have the administrator raise pool_size."
            ) from None

    async def _reopen_and_run[T](self, connection: C, work: Callable[[C], Awaitable[T]], requested_at: float) -> T:
        connection.close()
        failure = self._last_connect_failure
        available_seconds = get_remaining_seconds()
        if failure.failed_at > requested_at and available_seconds <= failure.max_remaining_seconds:
            # Callers that queued during a failed attempt get its error, instead of each waiting for another attempt.
            raise DatabaseUnavailableError(failure.message)
        try:
            await self._open_connection(connection)
        except DatabaseUnavailableError as error:
            # An attempt that one call's short deadline ended, such as a hint's, must not fail the other calls.
            is_deadline_failure = get_remaining_seconds() < available_seconds / 2
            self._last_connect_failure = _ConnectFailure(
                time.monotonic(), str(error), available_seconds if is_deadline_failure else math.inf
            )
            raise
        return await work(connection)

    async def _open_connection(self, connection: C) -> None:
        await connection.open()

    async def _stop_query_and_release(
        self, connection: C, pooled_connection: PoolProxiedConnection, holder: Holder | None
    ) -> None:
        try:
            await self._stop_query(connection)
        finally:
            self._release_connection(pooled_connection, holder)

    async def _stop_query(self, connection: C) -> None:
        try:
            async with asyncio.timeout(STOP_TIMEOUT_SECONDS):
                await connection.stop_query()
        except Exception as error:
            log.warning("A query could not be stopped cleanly (%s); dropping its connection.", type(error).__name__)
            connection.close()

    def _release_connection(self, pooled_connection: PoolProxiedConnection, holder: Holder | None) -> None:
        pooled_connection.close()
        self._semaphore.release(holder)
