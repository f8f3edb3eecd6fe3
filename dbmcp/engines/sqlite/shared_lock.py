"""Releases the file lock of a read that SQLite cannot interrupt, so that other programs can commit.

POSIX locks belong to the process. SQLite counts the process's readers and locks the file only for the first, so while
an abandoned read is counted, the lock must be taken here for every later read.
"""

import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from dbmcp.engines.sqlite.database_file import SHARED_RANGE_LENGTH, SHARED_RANGE_START

if sys.platform != "win32":
    import fcntl


class SharedLock:
    """Tracks the sessions that use one file, and manages its POSIX read lock while one of them is abandoned."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._mutex = threading.Lock()
        self._active_holders: set[object] = set()
        self._abandoned_holders: set[object] = set()
        self._descriptor: int | None = None

    @property
    def has_abandoned_holder(self) -> bool:
        return bool(self._abandoned_holders)

    def try_acquire(self, holder: object) -> bool:
        """Register `holder` before it uses the file. Return False if another program holds the exclusive lock."""
        with self._mutex:
            if sys.platform != "win32" and self._abandoned_holders and not self._active_holders:
                try:
                    fcntl.lockf(
                        self._open_descriptor(), fcntl.LOCK_SH | fcntl.LOCK_NB, SHARED_RANGE_LENGTH, SHARED_RANGE_START
                    )
                except OSError:
                    self._close_descriptor()
                    return False
            self._active_holders.add(holder)
            return True

    def release(self, holder: object) -> None:
        """Unregister `holder`, whether it is active or abandoned."""
        with self._mutex:
            self._active_holders.discard(holder)
            self._abandoned_holders.discard(holder)
            if not self._active_holders:
                self._close_descriptor()

    def abandon_holder(self, holder: object) -> None:
        """Unlock the file once no other holder is active. The result of `holder` must be discarded."""
        with self._mutex:
            if sys.platform == "win32" or holder not in self._active_holders:
                return
            self._active_holders.remove(holder)
            self._abandoned_holders.add(holder)
            with suppress(OSError):  # A lock on a deleted file blocks no writer.
                self._open_descriptor()
            if not self._active_holders:
                self._close_descriptor()

    def _open_descriptor(self) -> int:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        return self._descriptor

    def _close_descriptor(self) -> None:
        # Closing any descriptor of a file releases all of the process's locks on it.
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


@cache
def get_shared_lock(path: Path) -> SharedLock:
    """Return the one instance for a real `path`, which several configured databases may share."""
    return SharedLock(path)
