"""A subclass of sqlite3.Connection that restricts the allowed actions and the memory use."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

from dbmcp.engines.sqlite.collations import FallbackCollations
from dbmcp.engines.sqlite.dialect.guard_rules import PSEUDONYM_FUNCTION, compute_value_pseudonym
from dbmcp.errors import DatabaseUnavailableError
from dbmcp.model.rows import MAX_VALUE_BYTES, ResultColumn, Row, RowSink, build_value_too_large_error

MIN_SQLITE_VERSION = (3, 37)
# Lets substr() load a value much larger than MAX_VALUE_BYTES. The limit applies to the whole process.
MAX_HEAP_BYTES = 80_000_000
LARGE_TEXT_BYTES = 10_000

_READ_ONLY_PRAGMAS_WITH_ARGUMENT = frozenset(
    "table_info table_xinfo table_list index_list index_info index_xinfo foreign_key_list "
    "foreign_key_check integrity_check quick_check".split()
)
_PRAGMAS_WITH_SIDE_EFFECTS = frozenset({"optimize", "wal_checkpoint", "incremental_vacuum"})

type Authorizer = Callable[[int, str | None, str | None, str | None, str | None], int]

sqlite3.register_adapter(date, date.isoformat)  # replaces the default adapter, which is deprecated


class RestrictedConnection(sqlite3.Connection):
    """A connection that cannot attach databases, and whose heap and text values are limited in size."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
            raise DatabaseUnavailableError(
                f"This Python uses SQLite {sqlite3.sqlite_version}; the lowest supported version is "
                f"{'.'.join(map(str, MIN_SQLITE_VERSION))}. Use a Python with a newer SQLite library."
            )
        super().__init__(*args, **kwargs)
        self.is_reusable = True  # False once a job has changed state that must not reach the next job
        self.fallback_collations: FallbackCollations | None = None
        self._authorizer: Authorizer | None = None
        self._large_text_bytes_in_row = 0
        self.text_factory = self._decode_text_with_size_limit
        self.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # stops ATTACH and VACUUM INTO, which mode=ro allows
        self.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_HEAP_BYTES)
        self.execute(f"PRAGMA hard_heap_limit = {MAX_HEAP_BYTES}")
        self.create_function(PSEUDONYM_FUNCTION, 2, compute_value_pseudonym, deterministic=True)

    def enforce_read_only(self) -> None:
        """Forbid what mode=ro allows and could outlive a call: temporary tables, settings, open transactions."""
        self.execute("PRAGMA query_only = ON")
        self.set_authorizer(_authorize_read_only_action)

    def set_authorizer(self, authorizer_callback: Authorizer | None) -> None:
        self._authorizer = authorizer_callback
        super().set_authorizer(authorizer_callback)

    @contextmanager
    def suspend_authorizer(self) -> Iterator[None]:
        """Disable the authorizer for the engine's fixed SQL. With one, sqlite3 denies names that are not UTF-8."""
        authorizer = self._authorizer
        self.set_authorizer(None)
        try:
            yield
        finally:
            self.set_authorizer(authorizer)

    @contextmanager
    def restrict_reads(self, is_readable: Callable[[str, str], bool]) -> Iterator[None]:
        """Deny each read of a table and column that `is_readable` rejects, whatever SQL leads to it."""
        previous_authorizer = self._authorizer

        def authorize_column_read(
            action: int, table: str | None, column: str | None, schema: str | None, view: str | None
        ) -> int:
            if action == sqlite3.SQLITE_READ and not is_readable(table or "", column or ""):
                # A view's other columns stay usable, so within a view the value becomes NULL.
                return sqlite3.SQLITE_IGNORE if view and column else sqlite3.SQLITE_DENY
            return (
                previous_authorizer(action, table, column, schema, view) if previous_authorizer else sqlite3.SQLITE_OK
            )

        self.set_authorizer(authorize_column_read)
        try:
            yield
        finally:
            self.set_authorizer(previous_authorizer)

    def has_table(self, name: str) -> bool:
        """Return whether sqlite_master lists `name`, in exactly that letter case."""
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall())

    def stream_rows(self, cursor: sqlite3.Cursor, sink: RowSink) -> None:
        """Send the columns and rows of `cursor` to `sink`. Raise RequestError if a row's text is too large."""
        sink.start_result([ResultColumn(column[0]) for column in cursor.description or ()])
        sink.add_rows(self._iter_rows(cursor))

    def _iter_rows(self, cursor: sqlite3.Cursor) -> Iterator[Row]:
        self._large_text_bytes_in_row = 0
        for row in cursor:
            self._large_text_bytes_in_row = 0
            yield row

    def _decode_text_with_size_limit(self, encoded_text: bytes) -> str:
        if len(encoded_text) > LARGE_TEXT_BYTES:
            # Count the bytes before decoding, because the decoded string can take four times the memory.
            self._large_text_bytes_in_row += len(encoded_text)
            if self._large_text_bytes_in_row > MAX_VALUE_BYTES:
                self._large_text_bytes_in_row = 0
                raise build_value_too_large_error()
        return encoded_text.decode(errors="backslashreplace")


def _authorize_read_only_action(
    action: int, first_argument: str | None, second_argument: str | None, _schema: str | None, _view: str | None
) -> int:
    # This is a denylist, because FTS and R-tree prepare writes that they never execute.
    if action == sqlite3.SQLITE_PRAGMA:
        pragma = (first_argument or "").lower()
        if second_argument is None:  # PRAGMA journal_mode
            is_allowed = pragma not in _PRAGMAS_WITH_SIDE_EFFECTS
        else:  # PRAGMA table_info(t), or PRAGMA journal_mode = WAL
            is_allowed = pragma in _READ_ONLY_PRAGMAS_WITH_ARGUMENT
    elif action == sqlite3.SQLITE_FUNCTION:
        is_allowed = second_argument not in ("load_extension", "fts3_tokenizer")
    else:
        is_allowed = action not in (sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT, sqlite3.SQLITE_ATTACH)
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY
