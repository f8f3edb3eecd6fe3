"""Resolves a tool's `table` argument, which is a table name or a SELECT, to a FROM item and its columns."""

import re
from typing import NamedTuple

from dbmcp.analysis import hints
from dbmcp.analysis.name_resolution import resolve_table
from dbmcp.analysis.timeseries.sql_arguments import extract_balanced_sql
from dbmcp.database import Database
from dbmcp.errors import PolicyError, RequestError
from dbmcp.model.catalog import Catalog, Column, Table, TableName
from dbmcp.model.periods import ISO_DATE
from dbmcp.model.rows import QueryResult, TypeCategory
from dbmcp.worker import run_in_worker

MAX_RESULT_BYTES = 64_000_000
_SUBQUERY_LABEL = "the SELECT"
# Matches the start of a query, as opposed to a table name: `SELECT * ...`, `WITH t AS ...`, `(`, or a comment.
_QUERY_PREFIX = re.compile(r"(?is)\s*(?:\(|--|/\*|(?:select|with|values)\b.*[\s(*])")
_FIRST_OF_SEVERAL_WORDS = re.compile(r"\s*(\w+)\s+\S")


class RowSource(NamedTuple):
    """A table or a SELECT. For a SELECT, `table` describes its result and is not in the catalog."""

    label: str  # for messages
    from_sql: str  # the table's name, or `(SELECT ...) t`
    table: Table

    @property
    def is_select(self) -> bool:
        return self.label != self.from_sql


async def resolve_row_source(database: Database, catalog: Catalog, table_or_select: str) -> RowSource:
    """Return the source for a table name or a SELECT. Raises RequestError or PolicyError if it is invalid."""
    if not catalog.find_tables_by_name(table_or_select):
        first_word = _FIRST_OF_SEVERAL_WORDS.match(table_or_select)
        has_query_keyword = first_word and first_word[1].upper() in database.dialect.guard_rules.query_keywords
        if has_query_keyword or _QUERY_PREFIX.match(table_or_select):
            from_sql = await _build_validated_subquery(database, table_or_select)
            return RowSource(_SUBQUERY_LABEL, from_sql, await _read_subquery_columns(database, from_sql))
        if " join " in table_or_select.lower():
            raise RequestError("For a join, set table to a complete SELECT with the columns that you need.")
    table = resolve_table(catalog, table_or_select)
    table_sql = catalog.format_table_name(table.name)
    return RowSource(table_sql, table_sql, table)


async def run_with_error_help(database: Database, sql: str, max_rows: int) -> QueryResult:
    """Return the result of `sql`, which contains the caller's SQL. A RequestError gets a suggested fix."""
    statement = await database.validate_single_statement(sql)
    try:
        return await database.run_statement(statement, max_rows, MAX_RESULT_BYTES)
    except RequestError as error:
        raise await hints.add_error_help(database, sql, statement, error) from None


async def _build_validated_subquery(database: Database, text: str) -> str:
    statement = await database.validate_single_statement(text)
    sql = await run_in_worker(lambda: extract_balanced_sql(statement.text, database.dialect.guard_rules))
    if not (statement.is_query and sql):
        raise PolicyError("table must be a table's name or one SELECT.")
    return f"({sql}) t"


async def _read_subquery_columns(database: Database, subquery: str) -> Table:
    # Without static types, one row is needed to detect which columns hold times.
    limit = 0 if database.dialect.expressions.has_static_types else 1
    result = await run_with_error_help(database, f"SELECT * FROM {subquery} LIMIT {limit}", 1)
    cells = result.rows[0] if result.rows else [None] * len(result.columns)
    columns = []
    for (name, category), cell in zip(result.columns, cells, strict=True):
        is_iso_date = isinstance(cell, str) and ISO_DATE.match(cell)
        columns.append(Column(name, "", TypeCategory.TIMESTAMP if is_iso_date else category))
    return Table(TableName("", "", "t"), columns=columns)
