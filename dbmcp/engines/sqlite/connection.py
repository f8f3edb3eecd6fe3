"""The pooled connection, which restarts, times out and cancels the jobs that its Session runs."""

import asyncio
import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

from dbmcp.deadline import get_remaining_seconds
from dbmcp.engines.sqlite.database_file import DatabaseFile
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.engines.sqlite.errors import HeapExhaustedError, build_file_locked_error
from dbmcp.engines.sqlite.session import BUSY_TIMEOUT_SECONDS, POLL_INTERVAL_SECONDS, Job, Session, running_jobs
from dbmcp.errors import CallTimeoutError, ConnectionLostError, DatabaseUnavailableError, DbmcpError, RequestError

YIELD_TO_WRITER_AFTER_SECONDS = 0.2  # a shorter read only delays a writer
WRITER_POLL_INTERVAL_SECONDS = POLL_INTERVAL_SECONDS * 5
MAX_READ_ATTEMPTS = 4
INTERRUPT_TIMEOUT_SECONDS = 1  # SQLite checks for an interrupt only between function calls

_UNINTERRUPTIBLE_MESSAGE = (
    "SQLite could not interrupt the statement, as within instr, replace or LIKE on a very large value. It continues in "
    "the background until that function returns, and its result is discarded. Use smaller values."
)
_heap_retry_locks = WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock]()


class Connection:
    """Implements the pool's Connection protocol. It is read-only unless `is_writable`."""

    def __init__(self, file: DatabaseFile, is_writable: bool = False) -> None:
        self._file = file
        self._is_writable = is_writable
        self._session: Session | None = None

    @property
    def is_open(self) -> bool:
        return self._session is not None

    async def open(self) -> None:
        self._session = Session(self._file, self._is_writable)

    async def run_on_thread[T](self, work: Callable[[RestrictedConnection], T]) -> T:
        """Run `work` on the session's thread and return its result. A read may be restarted.

        SQLite's errors are raised as subclasses of DbmcpError.
        """
        if self._is_writable:
            return await self._get_open_session().submit_job(work, Job())
        try:
            return await self._run_read_with_memory_retries(work)
        except asyncio.CancelledError:
            # The default message for a timed-out read says that the statement was stopped.
            if get_remaining_seconds() < POLL_INTERVAL_SECONDS and not await self._interrupt_job():
                self.close()
                raise CallTimeoutError(f"Timed out. {_UNINTERRUPTIBLE_MESSAGE}") from None
            raise

    async def stop_query(self) -> None:
        if not await self._interrupt_job() or self._is_writable:
            self.close()

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()

    def _get_open_session(self) -> Session:
        if not self._session:
            raise ConnectionLostError("The connection was closed. Try again.")
        return self._session

    async def _run_read_with_memory_retries[T](self, work: Callable[[RestrictedConnection], T]) -> T:
        """Run a read. If it exhausts the heap while other jobs run, retry it after they end."""
        job = Job()
        try:
            return await self._run_yielding_to_writer(work, job)
        except HeapExhaustedError as error:
            if not job.has_shared_heap:
                raise _add_abandoned_job_to_error(error) from None
        async with _heap_retry_locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            attempt = 0
            while True:
                attempt += 1
                earlier_jobs = list(running_jobs)
                while any(earlier_job.is_running and not earlier_job.is_abandoned for earlier_job in earlier_jobs):
                    await asyncio.sleep(POLL_INTERVAL_SECONDS)
                job = Job()
                try:
                    return await self._run_yielding_to_writer(work, job)
                except HeapExhaustedError as error:
                    if not job.has_shared_heap or attempt == MAX_READ_ATTEMPTS:
                        raise _add_abandoned_job_to_error(error) from None

    async def _run_yielding_to_writer[T](self, work: Callable[[RestrictedConnection], T], job: Job) -> T:
        """Run a read, and restart it whenever it was interrupted to release its lock to a writer."""
        for _ in range(MAX_READ_ATTEMPTS):
            await self._wait_for_writer()
            job.is_running = True
            job.must_restart = False
            try:
                result = await self._run_interruptible_by_writer(work, job)
                if not job.must_restart:
                    return result
            except DbmcpError:
                if not job.must_restart or job.is_abandoned:
                    raise
        raise DatabaseUnavailableError(
            f"Another program keeps writing to {self._file.path.name}, and this read was stopped so as not to block "
            "it. Use a faster query, or have the administrator set PRAGMA journal_mode = WAL."
        )

    async def _run_interruptible_by_writer[T](self, work: Callable[[RestrictedConnection], T], job: Job) -> T:
        """Interrupt the job if a writer waits for it, and abandon it if the interrupt has no effect."""
        session = self._get_open_session()
        loop = asyncio.get_running_loop()
        interrupt_timeout = asyncio.timeout(None)
        timer: asyncio.TimerHandle

        def check_for_writer() -> None:
            nonlocal timer
            if not job.must_restart and not session.is_wal and self._file.is_writer_waiting():
                job.must_restart = True
            if job.must_restart:
                session.interrupt_statement()
                # A job that waits for the writer's exclusive lock also ignores interrupts, but holds no lock.
                if interrupt_timeout.when() is None and not self._file.is_exclusively_locked():
                    interrupt_timeout.reschedule(loop.time() + INTERRUPT_TIMEOUT_SECONDS)
            timer = loop.call_later(WRITER_POLL_INTERVAL_SECONDS, check_for_writer)

        timer = loop.call_later(YIELD_TO_WRITER_AFTER_SECONDS, check_for_writer)
        try:
            async with interrupt_timeout:
                return await session.submit_job(work, job)
        except TimeoutError:
            job.is_abandoned = True
            self.close()
            raise RequestError(f"Another program needed to write. {_UNINTERRUPTIBLE_MESSAGE}") from None
        finally:
            timer.cancel()

    async def _wait_for_writer(self) -> None:
        # SQLite would admit this read while another read of this process holds the lock, which starves the writer.
        for _ in range(int(BUSY_TIMEOUT_SECONDS / POLL_INTERVAL_SECONDS)):
            if not self._file.is_writer_waiting():
                return
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        raise build_file_locked_error(self._file.path)

    async def _interrupt_job(self) -> bool:
        """Interrupt the running job, and return whether the session became idle within the timeout."""
        # A write may be waiting for a lock, and an interrupt does not end that wait.
        timeout_seconds = BUSY_TIMEOUT_SECONDS + 0.5 if self._is_writable else INTERRUPT_TIMEOUT_SECONDS
        deadline = time.monotonic() + timeout_seconds
        # Repeat the interrupt, because one that arrives between two statements is lost.
        while self._session and self._session.is_busy:
            if time.monotonic() > deadline:
                return False
            self._session.interrupt_statement()
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        return True


def _add_abandoned_job_to_error(error: HeapExhaustedError) -> RequestError:
    if not any(job.is_abandoned for job in list(running_jobs)):
        return error
    return RequestError(f"{error} An earlier statement that could not be interrupted still holds part of that memory.")
