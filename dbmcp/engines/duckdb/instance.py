"""A locked in-memory DuckDB instance, which can open no file except those that it serves."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

lazy import duckdb

from dbmcp.engines.duckdb.dialect import IDENTIFIER_RULES
from dbmcp.engines.duckdb.files.snapshot import FileSnapshot
from dbmcp.engines.duckdb.limits import connect_with_limits
from dbmcp.errors import DatabaseUnavailableError

_IN_MEMORY_CATALOG = "memory"
_RESERVED_CATALOGS = (_IN_MEMORY_CATALOG, "main", "system", "temp")
# DuckDB looks for these beside a database file.
_LOG_SUFFIXES = (".wal", ".wal.checkpoint", ".wal.recovery")


class FileSignature(NamedTuple):
    """What changes when a file is replaced or written to."""

    inode: int
    size: int
    modified_ns: int


def read_file_signature(path: Path) -> FileSignature | None:
    """Return the signature of the file at `path`, or None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return FileSignature(status.st_ino, status.st_size, status.st_mtime_ns)


@dataclass(frozen=True, slots=True)
class Contents:
    """One version of what a target holds: a database file, or a snapshot of data files."""

    database_path: Path | None = None
    # One of these changes whenever the database does.
    database_signature: FileSignature | None = None
    wal_signature: FileSignature | None = None
    snapshot: FileSnapshot = field(default=FileSnapshot((), ()))

    @property
    def catalog_name(self) -> str:
        """The name that DuckDB itself would give the database, by which its views may refer to its tables."""
        if self.database_path is None:
            return _IN_MEMORY_CATALOG
        name = self.database_path.name.lstrip(".").partition(".")[0]
        return f"{name}_db" if name.lower() in _RESERVED_CATALOGS else name


class Instance:
    """Serves one version of the contents. Its methods block, and are thread-safe.

    A database file is attached only while a cursor is open, because its lock keeps other processes from writing.
    """

    def __init__(self, contents: Contents, spill_directory: Path, timezone: str | None) -> None:
        self.contents = contents
        self._lock = threading.Lock()
        self._cursor_count = 0
        self._is_retired = False
        self._catalog_sql = IDENTIFIER_RULES.quote_name(contents.catalog_name)
        self._connection = connect_with_limits(spill_directory)
        try:
            self._set_up_and_lock(timezone)
        except BaseException:
            self._connection.close()
            raise

    def acquire_cursor(self) -> duckdb.DuckDBPyConnection:
        """Return a new session, which must be passed to `release_cursor`."""
        with self._lock:
            if self.contents.database_path and not self._cursor_count:
                path_sql = IDENTIFIER_RULES.quote_literal(str(self.contents.database_path))
                self._connection.execute(f"ATTACH {path_sql} AS {self._catalog_sql} (TYPE duckdb, READ_ONLY)")
            self._cursor_count += 1
            cursor = self._connection.cursor()
        if self.contents.database_path:
            cursor.execute(f"USE {self._catalog_sql}.main")
        return cursor

    def release_cursor(self, cursor: duckdb.DuckDBPyConnection) -> None:
        """Close `cursor`. After the last one, release the database file."""
        cursor.close()
        with self._lock:
            self._cursor_count -= 1
            if self._cursor_count:
                return
            if self._is_retired:
                self._connection.close()
            elif self.contents.database_path:
                self._connection.execute(f"DETACH {self._catalog_sql}")

    def retire(self) -> None:
        """Close the instance as soon as it has no cursor."""
        with self._lock:
            self._is_retired = True
            if not self._cursor_count:
                self._connection.close()

    def _set_up_and_lock(self, timezone: str | None) -> None:
        connection = self._connection
        connection.execute("SET GLOBAL parquet_metadata_cache = true")
        if timezone:
            connection.execute("SET GLOBAL TimeZone = ?", [timezone])
        for statement in self.contents.snapshot.setup_statements:
            connection.execute(statement)
        allowed_paths = list(map(str, self.contents.snapshot.readable_paths))
        if path := self.contents.database_path:
            allowed_paths += [f"{path}{suffix}" for suffix in ("", *_LOG_SUFFIXES)]
        if allowed_paths:
            connection.execute("SET allowed_paths = ?", [allowed_paths])
        connection.execute("SET enable_external_access = false")
        connection.execute("SET lock_configuration = true")


class InstanceManager:
    """Keeps one instance for the latest contents. Its methods block, and are thread-safe."""

    def __init__(self, timezone: str | None) -> None:
        self._timezone = timezone
        self._lock = threading.Lock()
        self._instance: Instance | None = None
        self._instance_count = 0

    @contextmanager
    def open_cursor(self, contents: Contents, temporary_directory: Path) -> Iterator[duckdb.DuckDBPyConnection]:
        """Yield a new session on `contents`. No setting, variable or temporary object outlives it."""
        with self._lock:
            if self._instance is None or self._instance.contents != contents:
                self._retire_instance()
                self._instance_count += 1
                spill_directory = temporary_directory / f"spill-{self._instance_count}"
                self._instance = Instance(contents, spill_directory, self._timezone)
            instance = self._instance
            cursor = instance.acquire_cursor()
        try:
            with _detect_overwrite(contents.database_path):
                yield cursor
        finally:
            instance.release_cursor(cursor)

    def close(self) -> None:
        """Close the instance when its queries have ended. A later `open_cursor` opens a new one."""
        with self._lock:
            self._retire_instance()

    def _retire_instance(self) -> None:
        if self._instance:
            self._instance.retire()
            self._instance = None


@contextmanager
def _detect_overwrite(path: Path | None) -> Iterator[None]:
    """Raise DatabaseUnavailableError if the file at `path` is written to in place during the block.

    DuckDB's lock does not stop `cp`, and a process loses it when it closes any descriptor of the file.
    """
    before = path and read_file_signature(path)
    yield
    after = path and read_file_signature(path)
    if before and after and before.inode == after.inode and before != after:
        raise DatabaseUnavailableError("The database file was overwritten during the query. Try again.")
