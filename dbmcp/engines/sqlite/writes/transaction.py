"""A write transaction, on a connection that is closed when the transaction ends."""

import re
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import closing, nullcontext

from sqlglot import exp

from dbmcp.engines.protocols import Transaction
from dbmcp.engines.sqlite.connection import Connection
from dbmcp.engines.sqlite.double_quotes import check_double_quoted_strings
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.engines.sqlite.writes.change_counter import ChangeCounter
from dbmcp.errors import ConnectionLostError, DbmcpError, RequestError
from dbmcp.guard import Statement, StatementEffect
from dbmcp.model.changes import IrreversibleChange, RowChanges, UnsafeChangeError
from dbmcp.model.rows import RowSink

_DEPENDENTS_OF_MISSING_TABLES_SQL = """
    SELECT DISTINCT child.name FROM sqlite_master AS child, pragma_foreign_key_list(child.name) AS key
    WHERE child.type = 'table' AND child.rootpage > 0 AND key.on_delete NOT IN ('NO ACTION', 'RESTRICT')
        AND key."table" COLLATE NOCASE NOT IN (SELECT name FROM sqlite_master)"""
_IS_VIRTUAL_TABLE_SQL = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND rootpage = 0 AND name = ? COLLATE NOCASE"
_DEFERRED_FOREIGN_KEYS_SQL = """
    SELECT child.name, key."table" FROM sqlite_master AS child, pragma_foreign_key_list(child.name) AS key
    WHERE child.type = 'table' AND child.rootpage > 0 AND child.sql LIKE '%DEFERRED%'"""
_FOREIGN_KEY_VIOLATIONS_SQL = "SELECT * FROM pragma_foreign_key_check(?) LIMIT 200000"
_INSTRUCTIONS_PER_TIMEOUT_CHECK = 10_000
_PROTECTED_TABLE_ERROR = re.compile(r"table (.*) may not be (?:modified|dropped|altered)$")


async def run_in_transaction[T](connection: Connection, work: Callable[[Transaction], Awaitable[T]]) -> T:
    """Call `work` with a new transaction and return its result. Roll back unless `work` commits."""
    # Closing rolls back whatever was not committed. After a cancellation, the pool does that.
    try:
        await connection.run_on_thread(_begin_transaction)
        result = await work(SQLiteTransaction(connection))
    except DbmcpError:
        connection.close()
        raise
    connection.close()
    return result


def _begin_transaction(driver: RestrictedConnection) -> None:
    driver.execute("PRAGMA foreign_keys = ON")  # off by default, which lets a write orphan rows
    driver.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, True)  # makes shadow tables read-only
    driver.execute("BEGIN IMMEDIATE")
    driver.execute("SAVEPOINT call_start")


class SQLiteTransaction:
    """SQLite's implementation of the Transaction protocol."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._written_tables: set[str] = set()
        self._has_changed_schema = False

    async def inspect_statement(self, statement: Statement, dry_run: bool) -> IrreversibleChange | None:
        return None

    async def execute_statement(self, statement: Statement, sink: RowSink) -> RowChanges:
        try:
            return await self._connection.run_on_thread(
                lambda driver: self._execute_and_count_changes(driver, statement, sink)
            )
        except RequestError as error:
            if protected_match := _PROTECTED_TABLE_ERROR.match(str(error)):
                raise UnsafeChangeError(
                    "{table} is internal to SQLite or to a virtual table, which a direct change would corrupt. "
                    "Change the virtual table itself.",
                    protected_match[1],
                ) from None
            raise

    async def read_rows(self, statement: Statement, sink: RowSink, timeout_seconds: float) -> None:
        try:
            await self._connection.run_on_thread(lambda driver: _stream_query(driver, statement, sink, timeout_seconds))
        except RequestError:
            # SQLite may roll back when it runs out of memory, and would then commit each later statement.
            if not await self._connection.run_on_thread(lambda driver: driver.in_transaction):
                raise ConnectionLostError("A failed query ended the transaction.") from None
            raise

    async def run_deferred_constraints(self, dry_run: bool) -> int:
        if dry_run:
            await self._connection.run_on_thread(self._check_deferred_foreign_keys)
        return 0

    async def commit(self) -> None:
        await self._connection.run_on_thread(lambda driver: driver.execute("COMMIT").close())

    def _execute_and_count_changes(
        self, driver: RestrictedConnection, statement: Statement, sink: RowSink
    ) -> RowChanges:
        notes = check_double_quoted_strings(driver, statement)
        sql = "?".join(statement.build_sql_fragments())

        def run_statement() -> int:
            with closing(driver.execute(sql, statement.bound_values)) as cursor:
                driver.stream_rows(cursor, sink)
                deque(cursor, maxlen=0)  # Consume the remaining rows, so that the statement completes.
            return int(driver.execute("SELECT changes()").fetchone()[0])

        if statement.effect is not StatementEffect.WRITE:
            initial_total = driver.total_changes
            if run_statement() < driver.total_changes - initial_total:
                _refuse_if_dependents_lost_rows(driver, statement)
            self._has_changed_schema |= statement.effect is StatementEffect.DDL
            return RowChanges(notes=notes)
        counter = ChangeCounter(driver, sql, statement.bound_values, _check_full_text_command(driver, statement))
        self._written_tables |= {name.lower() for name in counter.written_tables}
        if counter.has_only_direct_changes:
            return RowChanges(run_statement(), notes=notes)
        with counter.track_changes():
            direct_count = run_statement()
        row_count = counter.count_changed_rows()
        direct_count = min(direct_count, row_count)
        return RowChanges(direct_count, row_count - direct_count, notes)

    def _check_deferred_foreign_keys(self, driver: RestrictedConnection) -> None:
        """Raise RequestError if COMMIT would fail on a deferred foreign key.

        Only COMMIT can read SQLite's own counter of violations, so this checks the tables.
        """
        tables = {
            child
            for child, parent in driver.execute(_DEFERRED_FOREIGN_KEYS_SQL)
            if self._has_changed_schema or self._written_tables & {child.lower(), parent.lower()}
        }
        if not (violations := _count_foreign_key_violations(driver, tables)):
            return
        # Violations that were there before the call do not fail a commit.
        driver.execute("ROLLBACK TO call_start")
        if violations - _count_foreign_key_violations(driver, tables):
            raise RequestError("FOREIGN KEY constraint failed (deferred until the commit)")


def _stream_query(driver: RestrictedConnection, statement: Statement, sink: RowSink, timeout_seconds: float) -> None:
    deadline = time.monotonic() + timeout_seconds
    sql = "?".join(statement.build_sql_fragments())
    driver.set_progress_handler(lambda: time.monotonic() > deadline, _INSTRUCTIONS_PER_TIMEOUT_CHECK)
    try:
        with (
            driver.restrict_reads(statement.is_readable) if statement.is_readable else nullcontext(),
            closing(driver.execute(sql, statement.bound_values)) as cursor,
        ):
            driver.stream_rows(cursor, sink)
    finally:
        driver.set_progress_handler(None, 0)


def _count_foreign_key_violations(driver: RestrictedConnection, tables: set[str]) -> Counter[tuple[object, ...]]:
    existing_tables = tables & {child for child, _ in driver.execute(_DEFERRED_FOREIGN_KEYS_SQL)}
    return Counter(row for table in existing_tables for row in driver.execute(_FOREIGN_KEY_VIOLATIONS_SQL, [table]))


def _check_full_text_command(driver: RestrictedConnection, statement: Statement) -> bool:
    """Return whether `statement` is `INSERT INTO docs (docs) VALUES ('command')` on a virtual table.

    Raise UnsafeChangeError if the command is 'delete-all', which empties the index, or is not a string literal.
    """
    target = statement.tree.this
    source = statement.tree.args.get("expression")
    if not isinstance(target, exp.Schema):
        return False
    table = target.this.name
    columns = [column.name.lower() for column in target.expressions]
    if table.lower() not in columns or not driver.execute(_IS_VIRTUAL_TABLE_SQL, [table]).fetchall():
        return False
    rows = source.expressions if isinstance(source, exp.Values) else []
    command_index = columns.index(table.lower())
    commands = [row.expressions[command_index] for row in rows if command_index < len(row.expressions)]
    if not commands or any(not command.is_string or command.name.lower() == "delete-all" for command in commands):
        raise UnsafeChangeError(
            "'delete-all' would empty the index of {table}, like a DELETE without WHERE, and any other command "
            "must be a string literal in VALUES.",
            table,
        )
    return True


def _refuse_if_dependents_lost_rows(driver: RestrictedConnection, statement: Statement) -> None:
    """Raise UnsafeChangeError if `statement` is a DROP TABLE that changed other tables through ON DELETE.

    DROP TABLE first deletes the table's rows, so the usual way to rebuild a table would empty its child tables.
    """
    keyword = statement.tree.name if isinstance(statement.tree, exp.Command) else statement.tree.key
    if keyword.upper() == "DROP" and (dependents := driver.execute(_DEPENDENTS_OF_MISSING_TABLES_SQL).fetchall()):
        raise UnsafeChangeError(
            "dropping this table would delete or change rows of {table}, through ON DELETE. Drop the tables that "
            "refer to it first, or have the administrator rebuild it with PRAGMA foreign_keys = OFF.",
            dependents[0][0],
        )
