"""A minimal engine that reads the tables of a SQLite file. docs/adding-an-engine.md explains it."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from dbmcp.config.settings import Settings
from dbmcp.dialect import Dialect
from dbmcp.dialect.differences import DialectDifferences
from dbmcp.dialect.expressions import ExpressionBuilder
from dbmcp.dialect.guard_rules import (
    BACKTICKED_PATTERN,
    DOUBLE_QUOTED_PATTERN,
    STRING_PATTERN,
    GuardRules,
    LexicalRules,
)
from dbmcp.engines.protocols import Engine
from dbmcp.errors import DatabaseUnavailableError, PolicyError, RequestError
from dbmcp.guard import Statement
from dbmcp.model.catalog import Catalog, Column, Table, TableName
from dbmcp.model.health import Account
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.plans import Plan, PlanOperation, PlanStep
from dbmcp.model.rows import MAX_VALUE_BYTES, ResultColumn, RowSink, TypeCategory

DIALECT = Dialect(
    "SQLite",
    IdentifierRules("sqlite", frozenset({"from", "group", "order", "select", "table", "where"})),
    GuardRules(
        "sqlite",
        # The guard must split the text exactly as the database does, so it needs every quoting style.
        LexicalRules(
            quoted_pattern=rf"[xX]?{STRING_PATTERN}|{DOUBLE_QUOTED_PATTERN}|{BACKTICKED_PATTERN}|\[[^\]]*+\]?",
            line_comment_pattern=r"--[^\n]*",
        ),
        supports_in_table_syntax=True,
    ),
    ExpressionBuilder(),
    DialectDifferences(),
)
TYPE_CATEGORIES = {
    "integer": TypeCategory.INTEGER,
    "int": TypeCategory.INTEGER,
    "real": TypeCategory.FLOAT,
    "text": TypeCategory.TEXT,
}
READ_ACTIONS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
COLUMNS_SQL = """
SELECT t.name, c.name, lower(c.type), c."notnull" FROM sqlite_schema AS t, pragma_table_xinfo(t.name) AS c
WHERE t.type = 'table' AND t.rootpage > 0 AND t.name NOT GLOB 'sqlite_*' ORDER BY t.name, c.cid"""


def create(target: str, settings: Settings) -> Engine:
    """Return the engine for `minimal://PATH`, without connecting. The registry calls this function."""
    return MinimalEngine(Path(target.partition("://")[2]).absolute())


class MinimalEngine:
    dialect = DIALECT

    def __init__(self, path: Path) -> None:
        self._path = path

    async def stream_query(self, statement: Statement, sink: RowSink, limit: int | None) -> list[str]:
        def stream_rows(connection: sqlite3.Connection) -> None:
            cursor = _execute_read_only(connection, "?".join(statement.build_sql_fragments(limit)), statement)
            sink.start_result([ResultColumn(name) for name, *_ in cursor.description or ()])
            sink.add_rows(cursor)  # The sink stops iterating when it has enough rows.

        await self._run_in_thread(stream_rows, statement.needs_redaction)
        return []  # SQLite has no warnings.

    async def read_catalog(self, previous_catalog: Catalog | None) -> Catalog:
        rows = await self._run_in_thread(lambda connection: connection.execute(COLUMNS_SQL).fetchall())
        tables: dict[TableName, Table] = {}
        for table_name, column_name, type_name, is_not_null in rows:
            name = TableName("", "main", table_name)
            column = Column(column_name, type_name, TYPE_CATEGORIES.get(type_name, TypeCategory.OTHER), not is_not_null)
            tables.setdefault(name, Table(name)).columns.append(column)
        if previous_catalog and previous_catalog.tables == tables:
            return previous_catalog
        return Catalog(DIALECT.identifier_rules, tables, [("", "main")], f"SQLite {sqlite3.sqlite_version}")

    async def explain_query(self, statement: Statement, analyze: bool) -> Plan:
        def read_steps(connection: sqlite3.Connection) -> list[PlanStep]:
            sql = "EXPLAIN QUERY PLAN " + "?".join(statement.build_sql_fragments())
            cursor = _execute_read_only(connection, sql, statement)
            return [PlanStep(0, PlanOperation.OTHER, detail.lower()) for *_, detail in cursor]

        steps = await self._run_in_thread(read_steps, statement.needs_redaction)
        return Plan(steps, notes=["this engine does not measure a plan"] if analyze else [])

    async def get_account(self) -> Account:
        return Account(user="", encryption="none (local file)", write_access="", read_only_instructions="")

    async def close(self) -> None:
        """Do nothing, because each call closes its own connection."""

    async def _run_in_thread[T](self, work: Callable[[sqlite3.Connection], T], needs_redaction: bool = False) -> T:
        """Run `work` on a new connection. Cancelling the call interrupts its query."""
        cancellation = threading.Event()

        def connect_and_run() -> T:
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", uri=True)) as connection:
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
                connection.set_progress_handler(cancellation.is_set, 10_000)
                return work(connection)

        try:
            return await asyncio.to_thread(connect_and_run)
        except sqlite3.Error as error:
            error_code = getattr(error, "sqlite_errorcode", None)
            if error_code == sqlite3.SQLITE_AUTH:
                raise PolicyError("the database is read-only. Use SELECT.") from None
            if error_code == sqlite3.SQLITE_CANTOPEN:
                raise DatabaseUnavailableError(f"Cannot open {self._path}. Check the path.") from None
            # SQLite's message can quote a column's value.
            raise RequestError(f"SQLite error {error_code}." if needs_redaction else str(error)) from None
        finally:
            cancellation.set()


def _execute_read_only(connection: sqlite3.Connection, sql: str, statement: Statement) -> sqlite3.Cursor:
    """Execute `sql` with the bound values of `statement`. SQLite itself denies all but reads, such as ATTACH."""
    connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READ_ACTIONS else sqlite3.SQLITE_DENY)
    return connection.execute(sql, statement.bound_values)
