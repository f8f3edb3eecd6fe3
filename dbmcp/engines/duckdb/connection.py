"""The pooled connection: a thread that runs one job at a time on a cursor, which cancellation interrupts."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

lazy import duckdb

from dbmcp.engines.common.connection_thread import ConnectionThread
from dbmcp.errors import ConnectionLostError

# DuckDB forgets an interrupt that arrives between two statements, so it is repeated.
_INTERRUPT_INTERVAL_SECONDS = 0.01

type Cursor = duckdb.DuckDBPyConnection


class Connection:
    """Implements the pool's Connection protocol."""

    def __init__(self) -> None:
        self._thread: ConnectionThread | None = None
        self._cursor: Cursor | None = None
        self._cursor_lock = threading.Lock()  # keeps a cursor open while it is interrupted

    @property
    def is_open(self) -> bool:
        return self._thread is not None

    async def open(self) -> None:
        # Joined at exit, because the interpreter must not shut down under a running query.
        self._thread = ConnectionThread("duckdb", join_at_exit=True)

    async def run_on_thread[T](self, cursor_context: AbstractContextManager[Cursor], work: Callable[[Cursor], T]) -> T:
        """On the thread, enter `cursor_context` and return the result of `work` on its cursor."""
        if not self._thread:
            raise ConnectionLostError("The connection to the database was closed. Try again.")

        def run_work() -> T:
            with cursor_context as cursor:
                self._cursor = cursor
                try:
                    return work(cursor)
                finally:
                    with self._cursor_lock:
                        self._cursor = None

        return await self._thread.run_job(run_work)

    async def stop_query(self) -> None:
        if not self._thread:
            return
        idle_task = asyncio.create_task(self._thread.wait_until_idle())
        try:
            while not idle_task.done():
                self._interrupt_query()
                await asyncio.wait([idle_task], timeout=_INTERRUPT_INTERVAL_SECONDS)
        finally:
            idle_task.cancel()

    def close(self) -> None:
        self._interrupt_query()
        if self._thread:
            self._thread.stop()
            self._thread = None

    def _interrupt_query(self) -> None:
        with self._cursor_lock:
            if self._cursor:
                self._cursor.interrupt()
