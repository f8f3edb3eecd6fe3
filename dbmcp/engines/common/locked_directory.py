"""A private temporary directory that outlasts its process only after SIGKILL, and then only until the next run.

A lock on one of its files distinguishes it from a directory that a killed process left behind.
"""

import shutil
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from dbmcp.deadline import forced_exit_callbacks

LOCK_FILE_NAME = "dbmcp.lock"

if sys.platform == "win32":
    import msvcrt

    def _lock_file(file: BinaryIO) -> None:
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except PermissionError:
            raise BlockingIOError from None

else:
    import fcntl

    def _lock_file(file: BinaryIO) -> None:
        """Raise BlockingIOError if another open file holds the lock, even in this process."""
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


class LockedDirectory:
    """A new directory in `parent` that only this user can access. It is removed by `remove`, or at exit."""

    def __init__(self, parent: Path, prefix: str) -> None:
        self.path, lock_file = _create_locked_directory(parent, prefix)
        self._finalizer = weakref.finalize(self, _remove_directory, self.path, lock_file)
        forced_exit_callbacks.add(self._finalizer)

    def remove(self) -> None:
        """Delete the directory, ignoring errors. A second call deletes what an open file kept on Windows."""
        self._finalizer()
        shutil.rmtree(self.path, ignore_errors=True)
        forced_exit_callbacks.discard(self._finalizer)

    def remove_stale_directories(self, parent: Path, prefix: str) -> None:
        """Delete the directories named `prefix`… in `parent` that a killed process of the same user left behind."""
        user_id = self.path.stat().st_uid
        for directory in parent.glob(f"{prefix}*/"):
            with suppress(OSError):  # It is locked, or has no lock file.
                if not directory.is_symlink() and directory.stat().st_uid == user_id:
                    with (directory / LOCK_FILE_NAME).open("r+b") as lock_file:
                        _lock_file(lock_file)
                        _remove_directory(directory, lock_file)


def _create_locked_directory(parent: Path, prefix: str) -> tuple[Path, BinaryIO]:
    """Return a new directory and its lock file. Retry if another process removes it as stale first."""
    while True:
        directory = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        lock_path = directory / LOCK_FILE_NAME
        lock_file = lock_path.open("w+b")
        try:
            _lock_file(lock_file)
        except BlockingIOError:
            lock_file.close()
            continue
        except OSError:
            pass  # The file system has no locks, so no directory on it is ever removed as stale.
        if lock_path.exists():
            return directory, lock_file
        lock_file.close()


def _remove_directory(directory: Path, lock_file: BinaryIO) -> None:
    # The lock file goes last, so that a later run can finish an interrupted removal.
    with suppress(OSError):
        for path in directory.iterdir():
            if path.is_dir(follow_symlinks=False):
                shutil.rmtree(path, ignore_errors=True)
            elif path.name != LOCK_FILE_NAME:
                path.unlink(missing_ok=True)
    shutil.rmtree(directory, ignore_errors=True)
    lock_file.close()
    shutil.rmtree(directory, ignore_errors=True)  # Windows cannot remove an open file.
