"""The asynchronous interface to a Session, which runs on a dedicated thread."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from dbmcp.config.settings import Settings
from dbmcp.deadline import get_remaining_seconds
from dbmcp.engines.common.connection_thread import ConnectionThread
from dbmcp.engines.common.pool import STOP_TIMEOUT_SECONDS
from dbmcp.engines.common.watchdog import ACKNOWLEDGEMENT_TIMEOUT_SECONDS, MonitorConnection, SessionStatus
from dbmcp.engines.mysql.connection_config import ConnectionConfig
from dbmcp.engines.mysql.errors import ServerUnreachableError
from dbmcp.engines.mysql.lock_probe import ThreadState, get_thread_state, is_blocking_new_readers
from dbmcp.engines.mysql.server_info import ServerInfo
from dbmcp.engines.mysql.session import Session
from dbmcp.errors import ConnectionLostError, DbmcpError
from dbmcp.guard import Statement
from dbmcp.model.rows import Row


class Connection:
    """A pooled connection that runs each blocking Session call on its own thread."""

    def __init__(self, config: ConnectionConfig, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._session = Session(config, settings)
        self._thread: ConnectionThread | None = None
        self._unreachable_at = 0.0  # when the monitor connection last failed to reach the server

    @property
    def is_open(self) -> bool:
        return self._thread is not None and self._session.is_open

    @property
    def server_info(self) -> ServerInfo:
        """The variant and version of the connected server."""
        return self._session.server

    async def fetch_rows(self, sql: str, *values: object) -> list[Row]:
        """Return all rows of the engine's own `sql` as text. Each `%s` is replaced by one of `values`, escaped."""
        return await self.run_on_thread(lambda session: session.fetch_rows(sql, *values))

    async def fetch_with_prefix(self, prefix: str, statement: Statement) -> list[Row]:
        """Return all rows of the validated `statement`, run after a `prefix` such as `EXPLAIN FORMAT=JSON`."""
        return await self.run_on_thread(lambda session: session.fetch_with_prefix(prefix, statement))

    async def run_on_thread[T](self, work: Callable[[Session], T]) -> T:
        """Run the blocking `work` on the session's thread and return its result.

        Raise ConnectionLostError if the connection is closed.
        """
        if self._thread is None:
            raise ConnectionLostError("The connection to the database was closed. Try again.")
        return await self._thread.run_job(partial(_run_on_session, self._session, work, get_remaining_seconds()))

    async def open(self) -> None:
        """Start the thread and log in. Raise DatabaseUnavailableError if the login fails or times out."""
        self._session = session = Session(self._config, self._settings)
        self._thread = ConnectionThread("mysql", after_job=session.reset_after_job, on_stop=session.close)
        try:
            # The socket timeouts do not cover DNS resolution, and restart for each resolved address.
            async with asyncio.timeout(self._config.connect_timeout + 1 + self._config.access.max_wait_seconds):
                await self.run_on_thread(Session.open)
        except BaseException as error:
            self.close()
            if isinstance(error, TimeoutError):
                raise ServerUnreachableError(self._config.format_unreachable_message("connection timed out")) from None
            raise

    async def ping(self) -> None:
        """Raise ConnectionLostError if the server has closed the connection."""
        await self.run_on_thread(Session.ping)

    async def get_status(self, monitor: MonitorConnection[Connection]) -> SessionStatus:
        """Return whether this session is running, blocking others or unresponsive, as seen from `monitor`."""
        monitored_session = self._session
        if not monitored_session.is_open or not (monitored_session.running_sql or self._is_reply_overdue):
            return SessionStatus.RUNNING
        if self._is_reply_overdue and self._unreachable_at > (
            monitored_session.client.awaiting_reply_since or math.inf
        ):
            return SessionStatus.UNRESPONSIVE  # This avoids a second wait for `connect_timeout`.

        def inspect_monitored_session(session: Session) -> SessionStatus:
            state = get_thread_state(session, monitored_session)
            if state is ThreadState.IDLE and self._is_reply_overdue:
                return SessionStatus.UNRESPONSIVE
            sql = monitored_session.running_sql
            # If the read is itself waiting for a lock, the probe would wait too.
            if state is not ThreadState.WORKING or not sql or not is_blocking_new_readers(session, sql):
                return SessionStatus.RUNNING
            holds_lock = get_thread_state(session, monitored_session) is ThreadState.WORKING
            return SessionStatus.BLOCKING if holds_lock else SessionStatus.RUNNING

        try:
            return await monitor.run_with_connection(
                lambda connection: connection.run_on_thread(inspect_monitored_session)
            )
        except ServerUnreachableError:
            self._unreachable_at = time.monotonic()
            return SessionStatus.UNRESPONSIVE if self._is_reply_overdue else SessionStatus.RUNNING

    @property
    def _is_reply_overdue(self) -> bool:
        sent_at = self._session.client.awaiting_reply_since if self._session.is_open else None
        return sent_at is not None and time.monotonic() - sent_at > ACKNOWLEDGEMENT_TIMEOUT_SECONDS

    async def stop_query(self) -> None:
        """Interrupt the running statement, and kill it on the server from a new login."""
        if self.is_open:
            self._session.interrupt()
            await self.run_on_thread(Session.reconnect_and_kill_previous)

    async def wait_for_abandoned_statement(self) -> None:
        """Wait up to STOP_TIMEOUT_SECONDS for an abandoned statement to be killed on the server."""
        if self.is_open and self._session.has_abandoned_statement:
            with suppress(DbmcpError, TimeoutError):
                await asyncio.wait_for(self.run_on_thread(Session.reset_after_job), STOP_TIMEOUT_SECONDS)

    def close(self) -> None:
        """Stop the thread, which closes the session. Does not block."""
        if self._thread is not None:
            self._thread.stop()
            self._thread = None
            # Even when no job is running, the thread may be blocked in `reset_after_job`.
            if self._session.is_busy or self._is_reply_overdue:
                self._session.interrupt()


def _run_on_session[T](session: Session, work: Callable[[Session], T], remaining_seconds: float) -> T:
    session.remaining_seconds = remaining_seconds
    session.is_busy = True
    try:
        return work(session)
    finally:
        session.is_busy = False
