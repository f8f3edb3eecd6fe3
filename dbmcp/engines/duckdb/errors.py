"""Translates the driver's exceptions to subclasses of DbmcpError."""

import re
from pathlib import Path

lazy import duckdb

from dbmcp.engines.duckdb.instance import Contents
from dbmcp.engines.duckdb.limits import MEMORY_LIMIT, SPILL_LIMIT
from dbmcp.engines.duckdb.private_directory import redact_private_paths
from dbmcp.engines.duckdb.values import VALUE_TOO_LARGE_MARKER
from dbmcp.errors import DatabaseUnavailableError, DbmcpError, PolicyError, RequestError, SqlErrorKind
from dbmcp.escaping import escape_database_message
from dbmcp.model.rows import build_value_too_large_error

MAX_MESSAGE_LENGTH = 600  # an error can quote a whole value, or list every signature of a function

_ERROR_KIND_PATTERNS = {
    SqlErrorKind.UNKNOWN_TABLE: re.compile(
        r'Table with name "?(.*?)"? does not exist|Referenced table "(.*?)" not found'
    ),
    SqlErrorKind.UNKNOWN_COLUMN: re.compile(
        r'Referenced column "?(.*?)"? (?:was )?not found'
        r'|(?:Table|Values list) "(.*?)" does not have a column named "(.*?)"'
    ),
    SqlErrorKind.AMBIGUOUS_COLUMN: re.compile(r'Ambiguous reference to column name "(.*?)"'),
    SqlErrorKind.UNKNOWN_FUNCTION: re.compile(
        r"""(?:\w+ )?Function with name "?(.*?)"? (?:does not exist|is not in the catalog)"""
        r"|No function matches the given name and argument types '\"?(\w+)"
    ),
    SqlErrorKind.SYNTAX: re.compile(r'syntax error at (?:or near "(.*)"|end of input())'),
}
_ERROR_CLASS_PREFIX = re.compile(r"^[A-Z][\w ]* Error: ")
# The excerpt is of the wrapped query. The suggestions can name hidden objects, and the hints make their own.
# SET is refused.
_EXCERPT_OR_SUGGESTION = re.compile(
    r"\s*(?:\n\nLINE \d+:|Did you mean|Candidate bindings|Candidate tables|\nPlease try installing|Stack Trace:"
    r"|(?:Use|, or) \"?SET \w+ ?=).*",
    re.DOTALL,
)


class FileLockedError(DatabaseUnavailableError):
    """A writer has the database file open."""


def translate_error(error: duckdb.Error, contents: Contents, redact: bool) -> DbmcpError:
    """Return the DbmcpError for `error`, which a query on `contents` raised. With `redact`, it quotes no value."""
    full_message = redact_private_paths(_EXCERPT_OR_SUGGESTION.sub("", str(error)))
    message = _ERROR_CLASS_PREFIX.sub("", full_message)
    if message == VALUE_TOO_LARGE_MARKER:
        return build_value_too_large_error()
    if isinstance(error, duckdb.OutOfMemoryException):
        return RequestError(
            f"The query needs more than DuckDB's {MEMORY_LIMIT} of memory and {SPILL_LIMIT} of temporary disk space. "
            "Filter or aggregate earlier. For data that outgrows one machine, use Trino."
        )
    if isinstance(error, duckdb.PermissionException):
        return PolicyError(
            "DuckDB may not open other files or URLs, also through a view or macro. Use the tables that schema lists."
        )
    is_about_sql = isinstance(error, duckdb.BinderException | duckdb.CatalogException | duckdb.ParserException)
    if not is_about_sql and "read-only mode" in message:
        return PolicyError("DuckDB stopped a write, since the database is opened read-only. Use SELECT.")
    if redact and not is_about_sql:
        # A view can fail on a hidden value that the statement does not name, and DuckDB does not always quote values.
        error_class = full_message.partition(":")[0]
        return RequestError(
            f"{error_class}. Its details are withheld while data is hidden. For a failing cast, use TRY_CAST."
        )
    line = escape_database_message(re.sub(r"\s*\n\s*", " ", message)[:MAX_MESSAGE_LENGTH])
    for error_kind, pattern in _ERROR_KIND_PATTERNS.items():
        if is_about_sql and (match := pattern.match(message)):
            name = ".".join(filter(None, match.groups()))
            if error_kind is SqlErrorKind.UNKNOWN_TABLE and (cause := _find_read_error(contents, name)):
                return RequestError(f"{name} cannot be read: {escape_database_message(cause)}")
            return RequestError(line, error_kind, name)
    return RequestError(line)


def translate_open_error(error: duckdb.Error, path: Path) -> DatabaseUnavailableError:
    """Return the error for a failure to open the target at `path`."""
    message = redact_private_paths(_ERROR_CLASS_PREFIX.sub("", str(error)))
    if re.search("Could not set lock|used by another process|already attached", message):
        return FileLockedError(
            f"Another program has {path.name} open for writing, and DuckDB then allows no reader. "
            "Close it there, or open it there read-only, and try again."
        )
    if "not a valid DuckDB database" in message:
        return DatabaseUnavailableError(f"{path} is not a DuckDB database. Check the path.")
    return DatabaseUnavailableError(f"Cannot open {path}: {escape_database_message(message[:MAX_MESSAGE_LENGTH])}")


def _find_read_error(contents: Contents, table_name: str) -> str:
    tables = contents.snapshot.tables
    return next((table.read_error for table in tables if table.name.lower() == table_name.lower()), "")
