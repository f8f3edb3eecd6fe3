"""Inspects the database file and its locks, so that reads do not disturb the application that writes to it."""

import os
import re
import sqlite3
import stat
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from dbmcp.errors import DatabaseUnavailableError

PENDING_BYTE_OFFSET = 0x4000_0000  # a writer locks this byte while it waits for readers to finish
SHARED_RANGE_START = PENDING_BYTE_OFFSET + 2  # the first byte of the range that readers lock
SHARED_RANGE_LENGTH = 510


class FileSignature(NamedTuple):
    """File metadata that changes when the file is written or replaced."""

    inode: int
    size: int
    changed_at_ns: int


class DatabaseFile:
    """The path of a database, with checks of its permissions, WAL files and locks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock_probe: tuple[int, int] | None = None  # an inode, and a descriptor open on it

    def build_uri(self, options: str) -> str:
        """Return the file's `file:` URI, with `options` such as `mode=ro` as its query string."""
        # SQLite takes no host in a URI, so a Windows share becomes the start of the path.
        return re.sub("^file://(?!/)", "file:////", f"{self.path.as_uri()}?{options}")

    def read_signature(self, suffix: str = "") -> FileSignature | None:
        """Return the signature of the file, or of the one with `suffix` (`-wal`), or None if it is missing."""
        try:
            file_stat = (self._get_path_with_suffix(suffix) if suffix else self.path).stat()
        except OSError:
            return None
        return FileSignature(file_stat.st_ino, file_stat.st_size, max(file_stat.st_mtime_ns, file_stat.st_ctime_ns))

    def check_readable(self) -> None:
        """Raise DatabaseUnavailableError if the path is missing, is a directory or is not readable."""
        try:
            is_directory = stat.S_ISDIR(self.path.stat().st_mode)
        except FileNotFoundError, NotADirectoryError:
            raise DatabaseUnavailableError(
                f"There is no file at {self.path}. Give the database's absolute path."
            ) from None
        except OSError as error:
            raise DatabaseUnavailableError(
                f"Cannot open {self.path}: {error.strerror}. Check the path and its directory."
            ) from None
        if is_directory:
            raise DatabaseUnavailableError(f"{self.path} is a directory. Give the path of the database file in it.")
        if not os.access(self.path, os.R_OK):
            raise DatabaseUnavailableError(f"This user may not read {self.path}. Change its permissions.")

    def must_open_immutable(self) -> bool:
        """Return whether this is a closed WAL database whose -wal and -shm files this process must not create.

        Either it cannot create them, or their owner or mode would lock the application out. Raise
        DatabaseUnavailableError if such a database has a non-empty -wal file.
        """
        if (
            self._can_create_wal_files()
            or (self.read_signature("-wal") and self.read_signature("-shm"))
            or not self._is_in_wal_mode()
        ):
            return False
        if (wal_signature := self.read_signature("-wal")) and wal_signature.size:
            raise DatabaseUnavailableError(
                f"{self.path.name}-wal holds rows that cannot be read without write access to the file and its "
                "directory. Open the database once in its own program, or copy both files to a writable directory."
            )
        return True

    def is_writer_waiting(self) -> bool:
        """Return whether another process waits for readers to finish so that it can commit (never in WAL mode)."""
        if sys.platform == "win32":
            try:
                with closing(sqlite3.connect(self.build_uri("mode=ro"), uri=True, timeout=0)) as probe:
                    probe.execute("PRAGMA schema_version")
            except sqlite3.Error as error:
                return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            return False
        try:
            os.lockf(self._get_lock_probe_descriptor(), os.F_TEST, 1)
        except OSError as error:
            return isinstance(error, BlockingIOError | PermissionError) and os.access(self.path, os.R_OK)
        return False

    def is_exclusively_locked(self) -> bool:
        """Return whether another process holds the exclusive lock, which means that no reader holds a lock."""
        if sys.platform == "win32":
            return False
        try:
            descriptor = self._get_lock_probe_descriptor()
            os.lseek(descriptor, SHARED_RANGE_START, os.SEEK_SET)
            try:
                os.lockf(descriptor, os.F_TEST, 1)
            finally:
                os.lseek(descriptor, PENDING_BYTE_OFFSET, os.SEEK_SET)
        except OSError as error:
            return isinstance(error, BlockingIOError | PermissionError)
        return False

    def close(self) -> None:
        """Close the descriptor that is used to test locks."""
        if self._lock_probe:
            os.close(self._lock_probe[1])
            self._lock_probe = None

    def _get_lock_probe_descriptor(self) -> int:
        # The descriptor stays open, because closing any descriptor of a file releases all of this process's locks on
        # it.
        inode = self.path.stat().st_ino
        if not self._lock_probe or self._lock_probe[0] != inode:
            self.close()
            self._lock_probe = (inode, os.open(self.path, os.O_RDONLY | os.O_NONBLOCK))
            os.lseek(self._lock_probe[1], PENDING_BYTE_OFFSET, os.SEEK_SET)
        return self._lock_probe[1]

    def _can_create_wal_files(self) -> bool:
        # The files get the database's mode and this process's user, and are not deleted afterwards. Under root, SQLite
        # gives them to the database file's owner.
        file_stat = self.path.stat()
        is_owner_or_root = sys.platform == "win32" or os.geteuid() in (0, file_stat.st_uid)
        return (
            is_owner_or_root
            and bool(file_stat.st_mode & stat.S_IWUSR)
            and os.access(self.path.resolve().parent, os.W_OK)
        )

    def _is_in_wal_mode(self) -> bool:
        # SQLite cannot open a WAL database with nolock=1. Reading the header directly would release this process's
        # locks when the descriptor is closed.
        try:
            with closing(sqlite3.connect(self.build_uri("mode=ro&nolock=1"), uri=True)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_CANTOPEN
        return False

    def _get_path_with_suffix(self, suffix: str) -> Path:
        return Path(f"{self.path.resolve()}{suffix}")
