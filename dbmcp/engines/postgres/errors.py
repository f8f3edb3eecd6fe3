"""Converts the server's errors and notices to exceptions and warning messages."""

import re
from collections.abc import Iterable

from dbmcp.engines.postgres.protocol import ErrorFields
from dbmcp.errors import CallTimeoutError, ConnectionLostError, DbmcpError, RequestError, SqlErrorKind
from dbmcp.escaping import escape_control_characters, escape_database_message

_MAX_FIELD_CHARACTERS = 400
_MAX_WARNINGS = 5
_MAX_SHORT_SQL_CHARACTERS = 80  # an error in longer SQL includes an excerpt
_EXCERPT_RADIUS_CHARACTERS = 30
_QUERY_CANCELED = "57014"
_INSUFFICIENT_PRIVILEGE = "42501"
_UNDEFINED_COLUMN = "42703"

_ERROR_KINDS_BY_SQLSTATE = {
    "42P01": SqlErrorKind.UNKNOWN_TABLE,
    "42703": SqlErrorKind.UNKNOWN_COLUMN,
    "42702": SqlErrorKind.AMBIGUOUS_COLUMN,
    "42883": SqlErrorKind.UNKNOWN_FUNCTION,
    "42601": SqlErrorKind.SYNTAX,
}
_SUGGESTED_FIXES_BY_SQLSTATE = {
    "22P05": (
        "If the character is in the SQL, this database's encoding lacks it: remove it. If it is stored, "
        "select the bytes: convert_to(column, getdatabaseencoding())."
    ),
    "25006": "This connection only reads.",
    "40001": "Try again.",
    "53400": "Sort, join or generate fewer rows, or ask the administrator to raise temp_file_limit for this role.",
    "55P03": "Another session holds a lock. Try again later.",
}
_USER_CODE_ERROR_CLASSES = ("P0", "38", "XX")  # SQLSTATE classes: PL/pgSQL, external routine, internal
_VALUE_FREE_ERROR_CLASSES = ("0A", "23", "25", "2B", "40", "42", "55")  # these put values only in the detail field
_QUOTED_VALUE = re.compile(r'".*|(?<=: ).*', re.DOTALL)
_REDUNDANT_HINT_PREFIX = "No function matches the given name and argument types. "
# `function f(integer) does not exist`, `column u.nmae does not exist`, or the first name in quotes.
_OFFENDING_NAME = re.compile(r'^function ([^(]+)\(|^column ([^" ].*?) does not exist|"(.+?)"(?= |$)')


class StatementError(RequestError):
    """An error that the server reported for a statement, with its SQLSTATE."""

    def __init__(self, message: str, sqlstate: str, kind: SqlErrorKind, object_name: str) -> None:
        super().__init__(message, kind, object_name)
        self.sqlstate = sqlstate

    @property
    def is_lock_timeout(self) -> bool:
        return self.sqlstate == "55P03"


def convert_server_error(error_fields: ErrorFields, sql: str, should_redact: bool) -> DbmcpError:
    """Return the exception for a server error in `sql`. If `should_redact`, omit values that may be hidden."""
    sqlstate = error_fields.get("C", "")
    message = _truncate_field(error_fields.get("M", ""))
    if error_fields.get("V", error_fields.get("S")) in ("FATAL", "PANIC"):
        return ConnectionLostError(f"The connection to PostgreSQL was lost ({message}). Try again.")
    if sqlstate == _QUERY_CANCELED and "timeout" in message:
        return CallTimeoutError(
            "Timed out on the database and stopped. Filter on an indexed column or read less; see explain."
        )
    # An error with a context field (W) comes from a function or a trigger, not from the user's SQL.
    kind = SqlErrorKind.OTHER if "W" in error_fields else _ERROR_KINDS_BY_SQLSTATE.get(sqlstate, SqlErrorKind.OTHER)
    if kind is SqlErrorKind.UNKNOWN_FUNCTION and error_fields.get("R") == "op_error":
        kind = SqlErrorKind.OTHER
    if should_redact:
        message = _redact_error_message(message, error_fields)
    name_match = _OFFENDING_NAME.search(message) if kind is not SqlErrorKind.OTHER else None
    lines = [escape_database_message(message)]
    if (
        "P" in error_fields
        and kind in (SqlErrorKind.SYNTAX, SqlErrorKind.OTHER)
        and len(sql) > _MAX_SHORT_SQL_CHARACTERS
    ):
        position = int(error_fields["P"]) - 1
        excerpt = sql[max(0, position - _EXCERPT_RADIUS_CHARACTERS) : position + _EXCERPT_RADIUS_CHARACTERS]
        lines.append(f"near: {' '.join(excerpt.split())}")
    # A detail can quote a whole row, and a hint can name a column that the statement does not.
    if "D" in error_fields and not should_redact:
        lines.append(f"detail: {escape_control_characters(_truncate_field(error_fields['D']))}")
    if "H" in error_fields and not (should_redact and (sqlstate == _UNDEFINED_COLUMN or "W" in error_fields)):
        hint = _truncate_field(error_fields["H"]).removeprefix(_REDUNDANT_HINT_PREFIX)
        lines.append(f"hint: {escape_control_characters(hint)}")
    if sqlstate == _INSUFFICIENT_PRIVILEGE and message.startswith(
        ("permission denied for table", "permission denied for view")
    ):
        lines.append("If only some columns are granted, name them: schema lists those that this role may read.")
    if sqlstate in _SUGGESTED_FIXES_BY_SQLSTATE:
        lines.append(_SUGGESTED_FIXES_BY_SQLSTATE[sqlstate])
    object_name = name_match[name_match.lastindex or 0] if name_match else ""
    return StatementError("\n".join(lines), sqlstate, kind, object_name)


def format_warnings(notices: Iterable[ErrorFields], should_redact: bool) -> list[str]:
    """Return up to _MAX_WARNINGS distinct messages from `notices`.

    They include the server's own notices, such as a truncated identifier, and unless `should_redact`, the warnings of
    user-defined functions.
    """
    messages = (
        _truncate_field(notice["M"])
        for notice in notices
        if notice.get("V") in ("WARNING", "NOTICE")
        and ("W" not in notice or (notice["V"] == "WARNING" and not should_redact))
    )
    return list(dict.fromkeys(messages))[:_MAX_WARNINGS]


def _redact_error_message(message: str, error_fields: ErrorFields) -> str:
    """Return `message` without values: a view or trigger can fail on a hidden value that the SQL does not name."""
    sqlstate = error_fields.get("C", "")
    is_in_function = "W" in error_fields
    if is_in_function and (error_fields.get("R") == "exec_stmt_raise" or sqlstate.startswith(_USER_CODE_ERROR_CLASSES)):
        return "A trigger or function raised an error, whose text is withheld since some data is hidden."
    # An error with a position field (P) is in the statement's own text.
    if "P" in error_fields or (
        sqlstate.startswith(_VALUE_FREE_ERROR_CLASSES) and not (is_in_function and sqlstate.startswith("42"))
    ):
        return message
    return _QUOTED_VALUE.sub("…", message)


def _truncate_field(text: str) -> str:
    return text if len(text) <= _MAX_FIELD_CHARACTERS else text[:_MAX_FIELD_CHARACTERS] + "…"
