"""One sqlite3 connection, and the blocking jobs that run on its thread."""

import os
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dbmcp.engines.common.connection_thread import ConnectionThread
from dbmcp.engines.sqlite.collations import FallbackCollations, is_missing_collation_error
from dbmcp.engines.sqlite.database_file import DatabaseFile, FileSignature
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.engines.sqlite.errors import build_file_locked_error, translate_error
from dbmcp.engines.sqlite.shared_lock import get_shared_lock
from dbmcp.errors import DatabaseUnavailableError

BUSY_TIMEOUT_SECONDS = 2  # an interrupt does not end this wait, so it is below the pool's STOP_TIMEOUT_SECONDS
POLL_INTERVAL_SECONDS = 0.01


@dataclass(eq=False)
class Job:
    """One call on a session's thread. It continues even if its caller is cancelled."""

    is_running: bool = True
    is_abandoned: bool = False
    must_restart: bool = False  # a writer interrupted it, or changed the file during a read without locks
    has_shared_heap: bool = False  # another job, not abandoned, ran at the same time


running_jobs: set[Job] = set()  # process-wide, like SQLite's heap limit


class Session:
    """A thread and its sqlite3 connection, which is opened on demand and reopened if the file changes."""

    def __init__(self, file: DatabaseFile, is_writable: bool) -> None:
        self.is_wal = False
        self._file = file
        self._is_writable = is_writable
        self._shared_lock = get_shared_lock(Path(os.path.realpath(file.path)))
        self._driver: RestrictedConnection | None = None
        self._signature_at_open: FileSignature | None = None
        self._is_immutable = False  # opened without locks
        self._is_closed = False
        self._job: Job | None = None
        self._close_mutex = threading.Lock()
        self._thread = ConnectionThread("sqlite")

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    async def submit_job[T](self, work: Callable[[RestrictedConnection], T], job: Job) -> T:
        """Run `work` on the thread and return its result, tracking its state in `job`. Raise DbmcpError on failure."""
        self._job = job
        for other_job in list(running_jobs):
            if not other_job.is_abandoned:
                job.has_shared_heap = other_job.has_shared_heap = True
        running_jobs.add(job)
        # Never skipped, because `_run_job` also unregisters the job and closes an abandoned connection.
        return await self._thread.run_job(partial(self._run_job, work, job), skip_if_cancelled=False)

    def interrupt_statement(self) -> None:
        """Ask SQLite to abort the running statement, if there is one. Does not block."""
        if driver := self._driver:
            with suppress(sqlite3.ProgrammingError):  # its thread has just closed it
                driver.interrupt()

    def close(self) -> None:
        """Close without blocking. A running job is abandoned, and closes the sqlite3 connection when it ends."""
        with self._close_mutex:
            self._is_closed = True
            if job := self._job:
                job.is_abandoned = True
                self.interrupt_statement()
                # A writer needs its lock to roll back. In WAL mode the lock blocks no commit and protects the log.
                if not self._is_writable and not self.is_wal:
                    self._shared_lock.abandon_holder(self)
            else:
                self._close_driver()
                self._shared_lock.release(self)
        self._thread.stop()

    def _run_job[T](self, work: Callable[[RestrictedConnection], T], job: Job) -> T:
        try:
            self._acquire_shared_lock()
            return self._run_with_collation_fallback(work)
        except (sqlite3.Error, MemoryError, UnicodeDecodeError) as error:
            raise translate_error(error, self._file.path) from None
        finally:
            self._finish_job(job)

    def _run_with_collation_fallback[T](self, work: Callable[[RestrictedConnection], T]) -> T:
        try:
            return work(self._get_or_open_driver())
        except sqlite3.OperationalError as error:
            # A write never uses a fallback, which would store index entries in the wrong order.
            if self._is_writable or not is_missing_collation_error(error):
                raise
        self._close_driver()  # The failure may have disabled a primary key in its cached schema.
        driver = self._get_or_open_driver()
        driver.is_reusable = False
        with driver.suspend_authorizer():
            driver.fallback_collations = FallbackCollations(driver)
        return work(driver)

    def _finish_job(self, job: Job) -> None:
        if self._is_immutable and self._file.read_signature() != self._signature_at_open:
            job.must_restart = True
        with self._close_mutex:
            if self._is_closed or not self._is_writable:
                # An open connection prevents the removal of the -wal file and, on Windows, replacing the file.
                is_reusable = self._driver and self._driver.is_reusable and not self.is_wal and sys.platform != "win32"
                if self._is_closed or not is_reusable:
                    self._close_driver()
                self._shared_lock.release(self)
            running_jobs.discard(job)
            job.is_running = False
            self._job = None

    def _acquire_shared_lock(self) -> None:
        if self._is_writable and self._shared_lock.has_abandoned_holder:
            raise DatabaseUnavailableError(
                "An earlier read that SQLite could not interrupt is still running, and blocks writes from this "
                "server. Try again later, or restart the server."
            )
        deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
        while not self._shared_lock.try_acquire(self):
            self._file.check_readable()
            if time.monotonic() > deadline:
                raise build_file_locked_error(self._file.path)
            time.sleep(POLL_INTERVAL_SECONDS)

    def _get_or_open_driver(self) -> RestrictedConnection:
        signature = self._file.read_signature()
        # Reopen after a change, because an open connection keeps reading a file that has been replaced.
        if self._driver and (self._is_writable or signature == self._signature_at_open):
            return self._driver
        self._close_driver()
        self._file.check_readable()
        self._signature_at_open = signature
        self._is_immutable = not self._is_writable and self._file.must_open_immutable()
        if self._is_writable:
            options = "mode=rw"
        elif self._is_immutable:
            options = "mode=ro&immutable=1"
        else:
            options = "mode=ro"
        uri = self._file.build_uri(options)
        driver = RestrictedConnection(
            uri, uri=True, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            self.is_wal = driver.execute("PRAGMA journal_mode").fetchone()[0] == "wal" or self._is_immutable
            if not self._is_writable:
                driver.enforce_read_only()
        except sqlite3.Error, MemoryError:
            driver.close()
            raise
        self._driver = driver
        return driver

    def _close_driver(self) -> None:
        driver, self._driver = self._driver, None
        if driver:
            driver.close()
