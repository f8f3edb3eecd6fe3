"""Finds what a target holds at the time of a call, and owns the private directory for what DuckDB writes."""

import asyncio
import math
import os
import threading
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from dbmcp.deadline import get_call_start_time, get_remaining_seconds
from dbmcp.engines.common.locked_directory import LockedDirectory
from dbmcp.engines.duckdb.connection_config import is_database_file
from dbmcp.engines.duckdb.instance import Contents, read_file_signature
from dbmcp.engines.duckdb.private_directory import create_private_directory
from dbmcp.errors import CallTimeoutError, DatabaseUnavailableError, DbmcpError
from dbmcp.worker import run_in_worker
lazy from dbmcp.engines.duckdb.files.discovery import list_sources
lazy from dbmcp.engines.duckdb.files.store import FileStore

MAX_PRELOAD_BYTES = 500_000_000  # a host starts its servers whether or not it calls them
# Stop waiting just before the call times out, because the call's timeout message would blame the query.
_LOAD_TIMEOUT_FRACTION = 0.95


class Target:
    """A database file, a data file or a directory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._directory: LockedDirectory | None = None
        self._store: FileStore | None = None
        self._file_contents = Contents()
        self._refreshed_at = -math.inf

    @property
    def temporary_directory(self) -> Path:
        """A directory that only this user can access. It is created on first use, and removed by `close` or at exit."""
        if self._directory is None:
            self._directory = create_private_directory("duckdb")
        return self._directory.path

    def start_preload(self) -> None:
        """Start converting the data files on a thread, unless they have more than MAX_PRELOAD_BYTES."""
        with suppress(OSError, DbmcpError):  # The first call reports it.
            if self.path.exists() and not self._is_database:
                threading.Thread(target=self._preload_files, args=[self._get_store()], daemon=True).start()

    async def read_contents(self) -> Contents:
        """Return the current contents. If a load outlasts the call, raise CallTimeoutError and let it continue."""
        if not os.path.exists(self.path):  # noqa: PTH110 (Path.exists can raise)
            raise DatabaseUnavailableError(f"There is no file or directory at {self.path}. Check the path.")
        if self._is_database:
            path = self.path.resolve()
            return Contents(path, read_file_signature(path), read_file_signature(Path(f"{path}.wal")))
        # The queries of one call share one check of the files.
        if self._refreshed_at <= get_call_start_time():
            await self._refresh_files()
        return self._file_contents

    async def close(self) -> None:
        """Interrupt a load, and remove the temporary directory."""
        store, self._store = self._store, None
        directory, self._directory = self._directory, None
        self._file_contents = Contents()
        self._refreshed_at = -math.inf
        if store:
            await run_in_worker(store.close)
        if directory:
            directory.remove()

    @cached_property
    def _is_database(self) -> bool:
        # Cached, because closing any descriptor of a file releases this process's POSIX lock on it.
        return is_database_file(self.path)

    def _get_store(self) -> FileStore:
        if self._store is None:
            self._store = FileStore(self.path, self.temporary_directory)
        return self._store

    def _preload_files(self, store: FileStore) -> None:
        with suppress(Exception):  # The first call repeats the work, and reports its failure.
            if sum(source.size for source in list_sources(self.path).sources) <= MAX_PRELOAD_BYTES:
                store.refresh()

    async def _refresh_files(self) -> None:
        # The operating system deletes old temporary files, also those of a running process.
        if not all(map(os.path.exists, self._file_contents.snapshot.readable_paths)):
            await self.close()
        store = self._get_store()
        start_time = time.monotonic()
        try:
            async with asyncio.timeout(get_remaining_seconds() * _LOAD_TIMEOUT_FRACTION):
                snapshot = await run_in_worker(store.refresh)
        except TimeoutError:
            raise CallTimeoutError("The files are still loading, which continues. Call again shortly.") from None
        self._file_contents = Contents(snapshot=snapshot)
        self._refreshed_at = start_time
