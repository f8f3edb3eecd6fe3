"""Executes a validated statement on a cursor, after DuckDB's own parser has confirmed that it only reads."""

import re
from collections.abc import Sequence
from typing import NamedTuple

lazy import duckdb

from dbmcp.engines.duckdb.connection import Cursor
from dbmcp.engines.duckdb.dialect.guard_rules import MASK_KEY_VARIABLE
from dbmcp.engines.duckdb.private_directory import redact_private_paths
from dbmcp.engines.duckdb.values import build_text_query_sql, get_result_category
from dbmcp.errors import PolicyError
from dbmcp.guard import ParameterValue, Statement
from dbmcp.model.pseudonyms import MASK_KEY, MaskKey
from dbmcp.model.rows import ResultColumn, RowSink, TypeCategory

_EXPLAIN_PREFIX = re.compile(r"explain(?: analy[sz]e)?(?: \( (?:(?:analy[sz]e|format|json|text|true|false|,) )+\))? ")
_COPY_IN_CTE = re.compile(r"\b(?:as|materialized) \( copy\b")
_UNICODE_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")
_TOKEN_TEXT = re.compile(r"\w+|.", re.DOTALL)
# The names in a query that can return a view's definition or a setting, and so the path of a private file.
_CATALOG_NAME = re.compile(r"\b(?:duckdb_|pragma_|pg_|sqlite_|information_schema|current_setting)", re.IGNORECASE)
_NOT_A_READ = "DuckDB does not parse this as one query, and it may run nothing else. Use SELECT."


class BoundQuery(NamedTuple):
    """A read that DuckDB has parsed, with the cursor on which to execute it."""

    cursor: Cursor
    # The query in parentheses. Execute it only as a subquery: at the top level, a CTE can be a COPY that writes a file.
    subquery_sql: str
    parameters: Sequence[ParameterValue]
    explain_prefix: str = ""  # if the statement is the EXPLAIN of that query

    def describe_columns(self) -> list[tuple[str, str]]:
        """Return the name and the type of each column of the query. Names can repeat."""
        rows = self.cursor.execute(f"DESCRIBE {self.subquery_sql}", self.parameters).fetchall()
        return [(name, type_name) for name, type_name, *_ in rows]


def bind_statement(cursor: Cursor, statement: Statement) -> BoundQuery:
    """Prepare `cursor` for `statement`, without executing it. Raise PolicyError unless it is one read."""
    # A dynamic PIVOT takes no parameters, and a literal key would appear in the names of result columns.
    key_sql = f"getvariable('{MASK_KEY_VARIABLE}')"
    markers = [key_sql if isinstance(value, MaskKey) else "?" for value in statement.bound_values]
    if key_sql in markers:
        cursor.execute(f"SET VARIABLE {MASK_KEY_VARIABLE} = ?", [str(MASK_KEY)])
    sql = statement.build_sql_with_literals(markers)
    _refuse_ambiguous_spaces(sql)
    explain_prefix = ""
    statement_types = _get_statement_types(cursor, sql)
    if statement_types == ["EXPLAIN"]:
        explain_prefix, sql = _split_explain_prefix(sql)
        statement_types = _get_statement_types(cursor, sql)
    # A dynamic PIVOT expands to several statements, which first collect its values. Those are not subqueries.
    is_pivot = statement_types == ["MULTI"] and not _COPY_IN_CTE.search(" ".join(word for _, word in _list_words(sql)))
    if statement_types != ["SELECT"] and not is_pivot:
        raise PolicyError(_NOT_A_READ)
    parameters = [value for value in statement.bound_values if not isinstance(value, MaskKey)]
    return BoundQuery(cursor, f"({sql}\n)", parameters, explain_prefix)


def stream_rows(query: BoundQuery, sink: RowSink, limit: int | None) -> None:
    """Execute `query`, and pass at most `limit` rows to `sink`, with every value but a BLOB as DuckDB's text."""
    cursor = query.cursor
    if query.explain_prefix:
        cursor.execute(f"{query.explain_prefix} FROM {query.subquery_sql}", query.parameters)
        sink.start_result([ResultColumn(name, TypeCategory.TEXT) for name, *_ in cursor.description])
    else:
        columns = query.describe_columns()
        result_columns = [ResultColumn(name, get_result_category(type_name)) for name, type_name in columns]
        categories = [column.category for column in result_columns]
        cursor.execute(build_text_query_sql(query.subquery_sql, categories, limit), query.parameters)
        sink.start_result(result_columns)
    # One row at a time, because each may be as large as MAX_VALUE_BYTES.
    rows = iter(cursor.fetchone, None)
    if query.explain_prefix or _CATALOG_NAME.search(query.subquery_sql):
        rows = (tuple(redact_private_paths(cell) if isinstance(cell, str) else cell for cell in row) for row in rows)
    sink.add_rows(rows)


def _refuse_ambiguous_spaces(sql: str) -> None:
    """Raise PolicyError if DuckDB could change a quoted name or string, and so run other SQL than was validated.

    It replaces Unicode spaces outside quotes before parsing, but miscounts quotes in block comments and E'…' strings.
    """
    if ("/*" in sql or "\\'" in sql) and _UNICODE_SPACE.search(sql):
        raise PolicyError(
            "DuckDB can alter a non-ASCII space if the SQL also has a /* comment */ or \\'. "
            "Remove the comment, and write a quote as ''."
        )


def _get_statement_types(cursor: Cursor, sql: str) -> list[str]:
    return [statement.type.name for statement in cursor.extract_statements(sql)]


def _list_words(sql: str) -> list[tuple[int, str]]:
    """Return the byte offset and the first word or character, in lower case, of each of DuckDB's tokens."""
    encoded_sql = sql.encode()
    offsets = [offset for offset, _ in duckdb.tokenize(sql)]
    words = []
    for start, end in zip(offsets, [*offsets[1:], len(encoded_sql)], strict=True):
        if word := _TOKEN_TEXT.match(encoded_sql[start:end].decode(errors="replace")):
            words.append((start, word[0].lower()))
    return [(offset, word) for offset, word in words if not _is_comment_start(encoded_sql, offset)]


def _is_comment_start(encoded_sql: bytes, offset: int) -> bool:
    return encoded_sql.startswith((b"--", b"/*"), offset)


def _split_explain_prefix(sql: str) -> tuple[str, str]:
    """Return `EXPLAIN` with its options, and the statement that it explains."""
    words = _list_words(sql)
    prefix = _EXPLAIN_PREFIX.match(" ".join(word for _, word in words))
    if not prefix:
        raise PolicyError(_NOT_A_READ)
    offset, _ = words[prefix[0].count(" ")]
    return prefix[0], sql.encode()[offset:].decode()
