"""Refuses statements that a read-only session would still allow, from the SQL text and independently of the guard."""

import re
from collections.abc import Collection

from dbmcp.errors import PolicyError, RequestError

# String literals, quoted identifiers, and comments other than executable ones (`/*! ... */`, `/*M! ... */`).
_QUOTED_OR_COMMENT = re.compile(
    r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|`[^`]*+`|/\*(?!M?!).*?\*/|(?:\#|--(?=[\x00-\x20\x7f]|$))[^\n]*+""",
    re.DOTALL,
)
# Any other statement could override the session's limits, as MariaDB's SET STATEMENT does, or change the server.
_READ_STATEMENT = re.compile(
    r"[\s(]*+(SELECT|WITH|VALUES?|TABLE|SHOW|DESC|DESCRIBE|EXPLAIN|ANALYZE(?=\s*+(FORMAT|SELECT|WITH|\()))\b",
    re.IGNORECASE,
)
_WRITE_STATEMENT = re.compile(r"\s*+(INSERT|REPLACE|UPDATE|DELETE|CREATE|ALTER|DROP|RENAME|TRUNCATE)\b", re.IGNORECASE)
_FORBIDDEN_SYNTAX_PREFILTER = re.compile(r"OUTFILE|DUMPFILE|LOAD_FILE|/\*M?!", re.IGNORECASE)
# `SELECT ... INTO OUTFILE 'path'`, `LOAD_FILE('path')`, or `/*! ... */`.
_FORBIDDEN_SYNTAX = re.compile(r"INTO\s*(OUT|DUMP)FILE\b|LOAD_FILE`?\s*\(|/\*M?!", re.IGNORECASE)
# `SHOW WARNINGS`, `SHOW COUNT(*) ERRORS`, or `@@session.warning_count`.
_PREVIOUS_DIAGNOSTICS = re.compile(
    r"^\s*SHOW\s+(COUNT\s*\(\s*\*\s*\)\s*)?(WARNINGS|ERRORS)\b|@@(\w+\.)?(warning|error)_count\b", re.IGNORECASE
)
_PREVIOUS_PROFILE = re.compile(r"^\s*SHOW\s+PROFILES?\b", re.IGNORECASE)
_PREVIOUS_ROW_COUNT = re.compile(r"(?<![\w.$])(FOUND_ROWS|ROW_COUNT)\s*\(\s*\)", re.IGNORECASE)
_PREVIOUS_STATEMENT_ADVICE = {
    _PREVIOUS_DIAGNOSTICS: "A statement's warnings come as notes with its own result.",
    _PREVIOUS_PROFILE: "Use the explain tool with analyze.",
    _PREVIOUS_ROW_COUNT: "Use SELECT count(*) with the same FROM and WHERE.",
}
_PREVIOUS_STATEMENT_PREFILTER = re.compile(r"SHOW|_count|FOUND_ROWS", re.IGNORECASE)


def reject_previous_statement_references(sql: str) -> None:
    """Raise RequestError if `sql` reads the previous statement's state, which the session reset has cleared."""
    if not _PREVIOUS_STATEMENT_PREFILTER.search(sql):
        return
    unquoted_sql = strip_quoted_text_and_comments(sql)
    for pattern, advice in _PREVIOUS_STATEMENT_ADVICE.items():
        if match := pattern.search(unquoted_sql):
            matched_sql = " ".join(match[0].split()).upper()
            raise RequestError(
                f"{matched_sql} cannot see an earlier statement, since each runs in a reset session. {advice}"
            )


def validate_read_sql(sql: str) -> None:
    """Raise PolicyError unless `sql` is a read statement without file access or executable comments."""
    if not (_READ_STATEMENT.match(sql) or _READ_STATEMENT.match(strip_quoted_text_and_comments(sql))):
        raise PolicyError("this connection is read-only. Send a SELECT, SHOW, DESCRIBE or EXPLAIN.")
    _reject_file_access_and_executable_comments(sql)


def validate_write_sql(sql: str) -> None:
    """Raise PolicyError unless `sql` is a read, DML or DDL statement without file access or executable comments."""
    if _WRITE_STATEMENT.match(strip_quoted_text_and_comments(sql)):
        _reject_file_access_and_executable_comments(sql)
    else:
        validate_read_sql(sql)


def _reject_file_access_and_executable_comments(sql: str) -> None:
    if _FORBIDDEN_SYNTAX_PREFILTER.search(sql) and _FORBIDDEN_SYNTAX.search(strip_quoted_text_and_comments(sql)):
        raise PolicyError("server file access and /*! comments are not allowed. Remove them.")


def check_quoting_modes(sql: str, sql_modes: Collection[str]) -> list[str]:
    """Return notes on `sql` that the server's `sql_modes` would parse differently from this session.

    The session disables ANSI_QUOTES and NO_BACKSLASH_ESCAPES. Raise RequestError if the server has ANSI_QUOTES and
    `sql` uses double quotes.
    """
    if "ANSI_QUOTES" in sql_modes and any(part[0] == '"' for part in _QUOTED_OR_COMMENT.findall(sql)):
        raise RequestError("This server has ANSI_QUOTES, so \"…\" could be a name or text. Write `name` or 'text'.")
    if "NO_BACKSLASH_ESCAPES" in sql_modes and "\\" in sql:
        return ["a backslash in a string is an escape here, despite the server's sql_mode; write \\\\ for one"]
    return []


def strip_quoted_text_and_comments(sql: str) -> str:
    """Return `sql` with one space for each quoted token or comment. A backticked load_file is preserved."""
    return _QUOTED_OR_COMMENT.sub(lambda part: part[0] if part[0].lower() == "`load_file`" else " ", sql)


def blank_quoted_text_and_comments(sql: str) -> str:
    """Return `sql` with quoted tokens and comments overwritten by spaces, so that offsets are unchanged."""
    return _QUOTED_OR_COMMENT.sub(lambda part: " " * len(part[0]), sql)
