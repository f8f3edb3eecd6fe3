"""Translates sqlite3's exceptions to subclasses of DbmcpError."""

import re
import sqlite3
from pathlib import Path

from dbmcp.engines.sqlite.driver import MAX_HEAP_BYTES
from dbmcp.errors import DatabaseUnavailableError, DbmcpError, PolicyError, RequestError, SqlErrorKind
from dbmcp.escaping import escape_database_message
from dbmcp.model.rows import build_value_too_large_error

_ERROR_KIND_PATTERNS = {
    SqlErrorKind.UNKNOWN_TABLE: re.compile(r"no such table: (.*)", re.DOTALL),
    SqlErrorKind.UNKNOWN_COLUMN: re.compile(r"(?:no such column:|table .* has no column named) (.*)", re.DOTALL),
    SqlErrorKind.AMBIGUOUS_COLUMN: re.compile(r"ambiguous column name: (.*)", re.DOTALL),
    SqlErrorKind.UNKNOWN_FUNCTION: re.compile(r"no such function: (.*)|wrong number of arguments to function (.*)\(\)"),
    SqlErrorKind.SYNTAX: re.compile(
        r'near "(.*)": syntax error|unrecognized token: "(.*)"|incomplete input()', re.DOTALL
    ),
}
_QUOTED_VALUE = re.compile(r"""(?:(?<=near )|(?<=: ))['"].*""", re.DOTALL)
MAX_MESSAGE_LENGTH = 1000  # an error can quote a whole value


class HeapExhaustedError(RequestError):
    """SQLite reached MAX_HEAP_BYTES, which all connections of the process share."""


def translate_error(error: sqlite3.Error | MemoryError | UnicodeDecodeError, path: Path) -> DbmcpError:
    """Return the DbmcpError for `error`, which occurred on the database file at `path`."""
    if isinstance(error, MemoryError):
        return HeapExhaustedError(
            f"The values are too large to fetch within the {MAX_HEAP_BYTES // 1_000_000} MB that SQLite may use. "
            "Select fewer, or parts such as substr(column, 1, 1000)."
        )
    if isinstance(error, UnicodeDecodeError):
        return RequestError(
            "This statement uses a name, or compares text, that is not valid UTF-8. "
            "List the other columns by name, or add COLLATE BINARY to the text."
        )
    message = escape_database_message(str(error)[:MAX_MESSAGE_LENGTH])
    # Errors of the sqlite3 module itself have no code. The low byte of an extended code is the primary result code.
    error_code = getattr(error, "sqlite_errorcode", 0)
    match error_code & 0xFF:
        case sqlite3.SQLITE_READONLY if error_code == sqlite3.SQLITE_READONLY_DBMOVED:
            return RequestError(f"{path.name} was replaced during the write. Try again.")
        case sqlite3.SQLITE_READONLY if error_code == sqlite3.SQLITE_READONLY_ROLLBACK:
            return DatabaseUnavailableError(
                f"{path.name}-journal holds an interrupted write, which a reader cannot roll back. "
                "Try again; if this persists, open the database once in its own program."
            )
        case sqlite3.SQLITE_TOOBIG:
            return build_value_too_large_error()
        case sqlite3.SQLITE_NOTADB:
            return DatabaseUnavailableError(f"{path} is not a SQLite database, or is encrypted. Check the path.")
        case sqlite3.SQLITE_CORRUPT:
            return DatabaseUnavailableError(
                f"{path} is damaged ({message}). Restore it, or try .recover in the sqlite3 shell."
            )
        case sqlite3.SQLITE_BUSY:
            return build_file_locked_error(path)
        case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_IOERR:
            return DatabaseUnavailableError(
                f"Cannot use {path}: {message}. Check the permissions of the file and its directory."
            )
        case sqlite3.SQLITE_AUTH:
            return PolicyError(f"SQLite may not run this here ({message}). Use a SELECT.")
    for error_kind, pattern in _ERROR_KIND_PATTERNS.items():
        if message_match := pattern.match(message):
            return RequestError(message, error_kind, message_match[message_match.lastindex or 0])
    if message.startswith("no such module"):
        return RequestError(f"{message}. This virtual table needs an extension that is not loaded; query other tables.")
    if message.startswith("no such collation sequence"):
        return RequestError(
            f"{message}. SQLite has only BINARY, NOCASE and RTRIM. "
            "A write that needs an application's collation must be made in that application."
        )
    if message.startswith("unknown function"):
        return RequestError(
            f"{message}. A generated column, index or constraint calls this function, which only the database's "
            "application defines. In a read, list the other columns by name."
        )
    return RequestError(message)


def is_single_object_error(error: sqlite3.Error) -> bool:
    """Return whether `error` concerns only the object being read, such as a missing module or a corrupt page."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT)


def redact_error_values(error: RequestError) -> RequestError:
    """Return `error` without the values that it quotes, as in `JSON path error near '…'`.

    A view can fail on a hidden value that the statement does not name.
    """
    return RequestError(_QUOTED_VALUE.sub("…", str(error))) if error.kind is SqlErrorKind.OTHER else error


def build_file_locked_error(path: Path) -> DatabaseUnavailableError:
    """Return the error for a database at `path` that another process has locked."""
    return DatabaseUnavailableError(
        f"Another program holds a lock on {path.name}. Try again when it has finished writing."
    )
