"""The DuckDB instance that converts files. It runs no SQL from the model, and reads only private copies."""

import threading
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

from dbmcp.engines.duckdb.files.sql_text import quote_literal
from dbmcp.engines.duckdb.limits import connect_with_limits
from dbmcp.errors import DatabaseUnavailableError


@dataclass(frozen=True, slots=True)
class LoadedTable:
    """A private Parquet file, or the reason why there is none."""

    path: Path | None = None
    row_count: int | None = None
    has_one_column: bool = False  # only set for a CSV file
    notes: tuple[str, ...] = ()
    column_notes: Mapping[str, str] = field(default_factory=dict)
    read_error: str = ""


class Loader:
    """Runs statements for one thread at a time. Only `interrupt` may be called from another thread."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._connection_lock = threading.Lock()
        self._is_interrupted = False
        self._scratch_paths: list[Path] = []

    def fetch_rows(self, sql: str) -> list[tuple[Any, ...]]:
        self.check_interrupted()
        if self._connection is None:
            self._connection = self._open_connection()
        return self._connection.execute(sql).fetchall()

    def write_parquet(self, query: str) -> tuple[Path, int]:
        """Write the result of `query` to a new private file. Return its path and its row count."""
        path = self.create_path()
        options = "FORMAT parquet, WRITE_BLOOM_FILTER false"
        return path, self.fetch_rows(f"COPY ({query}) TO {quote_literal(path)} ({options})")[0][0]

    def create_path(self) -> Path:
        """Return the path for a new private file. Its name has no character that DuckDB would read as a glob."""
        self._scratch_paths.append(self._directory / uuid.uuid4().hex)
        return self._scratch_paths[-1]

    def delete_scratch_files(self, kept_paths: frozenset[Path] = frozenset()) -> None:
        """Delete the files from `create_path`. The caller becomes the owner of `kept_paths`."""
        for path in set(self._scratch_paths) - kept_paths:
            path.unlink(missing_ok=True)
        self._scratch_paths.clear()

    def check_interrupted(self) -> None:
        if self._is_interrupted:
            raise DatabaseUnavailableError("The database was closed while its files were loading.")

    def interrupt(self) -> None:
        """Stop the running statement, and refuse all later ones."""
        self._is_interrupted = True
        with self._connection_lock:
            if self._connection is not None:
                self._connection.interrupt()

    def release_memory(self) -> None:
        """Close the instance. The next statement opens a new one."""
        with self._connection_lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _open_connection(self) -> duckdb.DuckDBPyConnection:
        connection = connect_with_limits(self._directory / "spill")
        connection.execute(f"""
            SET TimeZone = 'UTC';
            SET enable_progress_bar = false;
            SET enable_external_file_cache = false;
            -- This optimizer moves a cast into read_csv, where it also applies to the rows that a CASE excludes.
            SET disabled_optimizers = 'type_pushdown';
            SET allowed_directories = [{quote_literal(self._directory)}];
            SET enable_external_access = false;
        """)
        return connection
