"""A read-write transaction that counts the rows changed by each statement."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable
from functools import cache

from dbmcp.deadline import get_remaining_seconds
from dbmcp.engines.common.pool import Pool
from dbmcp.engines.postgres.connection import RELEASE_ADVISORY_LOCKS_SQL, Connection, Query, TextRows, build_bound_query
from dbmcp.engines.postgres.protocol import ListSink, build_statement_messages
from dbmcp.engines.postgres.values import FIRST_USER_OID
from dbmcp.engines.postgres.writes import effects
from dbmcp.engines.postgres.writes.change_counter import (
    READ_TABLE_STATES,
    TableStates,
    build_foreign_table_refusal,
    count_changed_rows,
    parse_table_states,
    refuse_uncounted_changes,
)
from dbmcp.engines.protocols import Transaction
from dbmcp.errors import CallTimeoutError, ConnectionLostError, DbmcpError, RequestError
from dbmcp.guard import Statement, StatementEffect
from dbmcp.model.changes import IrreversibleChange, RowChanges, UnsafeChangeError
from dbmcp.model.rows import RowSink

CLEANUP_TIMEOUT_SECONDS = 1
MAX_DEFERRED_ROUNDS = 10

# If this process hangs between statements, the server ends the session and releases its locks.
_BEGIN = build_statement_messages("BEGIN") + build_statement_messages(
    "SET LOCAL idle_in_transaction_session_timeout = '30s'"
)
_ENABLE_STATISTICS = build_statement_messages(
    """SELECT CASE WHEN current_setting('is_superuser') = 'on' THEN pg_catalog.set_config('track_counts', 'on', true)
        ELSE current_setting('track_counts') END""",
    describe=True,
)
# While DDL waits for a lock, the application's reads queue behind it. A configured lock_timeout is left unchanged.
_LIMIT_LOCK_WAIT = """SELECT pg_catalog.set_config('lock_timeout', '2s', true)
    WHERE current_setting('lock_timeout') = '0'"""
# In a new subtransaction TRUNCATE always gives the table a new file, which is how it is detected.
_BEGIN_SUBTRANSACTION = build_statement_messages("SAVEPOINT statement")
# Read-only, because the statistics would count the writes of a function even after their rollback.
_BEGIN_READ = build_statement_messages("SAVEPOINT preview") + build_statement_messages(
    "SET LOCAL transaction_read_only = on"
)
_END_READ_SQL = "ROLLBACK TO preview; RELEASE preview"
# A cursor WITH HOLD would run its query, and that query's functions, during the commit.
_RUN_DEFERRED = (
    _BEGIN_SUBTRANSACTION
    + build_statement_messages("SET CONSTRAINTS ALL IMMEDIATE")
    + build_statement_messages("CLOSE ALL")
)
# Outside a transaction, the local settings must become session settings. 'role' is not in pg_settings.
_PROMOTE_LOCAL_SETTINGS = build_statement_messages(
    """SELECT pg_catalog.set_config(name, current_setting(name), false) FROM (
        SELECT name FROM pg_catalog.pg_settings WHERE source = 'session' AND context = 'user'
            AND name NOT LIKE 'transaction%' UNION ALL SELECT 'role') AS local"""
)
_RESET_SETTINGS = "RESET ALL; RESET ROLE"
# Whether anything but the statement itself could have written to the one table that it locked.
_HAS_INDIRECT_WRITES_SQL = f"""
    SELECT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = ANY ($1::oid[]) AND NOT tgisinternal)
        OR EXISTS (SELECT FROM pg_catalog.pg_rewrite WHERE ev_class = ANY ($1::oid[]))
        OR EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE confrelid = ANY ($1::oid[]) AND conrelid = confrelid
            AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')))
        OR EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid >= {FIRST_USER_OID} AND relkind = 'v' AND oid IN (
            SELECT relation FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock'))
"""
_COUNTED_COMMANDS = ("INSERT", "UPDATE", "DELETE", "MERGE")
_SETVAL_CALL = re.compile(r"\b(setval)\"?\s*\(", re.IGNORECASE)


async def run_in_transaction[T](
    pool: Pool[Connection], work: Callable[[Transaction], Awaitable[T]], needs_redaction: bool
) -> T:
    """Return the result of `work`, run in a new transaction that is rolled back unless `work` commits it."""

    async def run_on_connection(connection: Connection) -> T:
        transaction = _Transaction(connection)
        try:
            await transaction.begin()
            with connection.redact_values(needs_redaction):
                result = await work(transaction)
        except DbmcpError:
            await _roll_back_and_unlock(connection)
            raise
        await _roll_back_and_unlock(connection)
        return result

    return await pool.run_with_connection(run_on_connection, retry=False)


async def _roll_back_and_unlock(connection: Connection) -> None:
    """Roll back and release advisory locks. On failure, close the connection, which has the same effect."""
    try:
        async with asyncio.timeout(min(CLEANUP_TIMEOUT_SECONDS, get_remaining_seconds() / 2)):
            if connection.is_open and not connection.pipeline.is_busy:
                cleanup_sql = RELEASE_ADVISORY_LOCKS_SQL
                if connection.pipeline.is_in_transaction:
                    cleanup_sql = f"ROLLBACK; {cleanup_sql}"
                await connection.pipeline.execute_commands(b"", [], cleanup_sql=cleanup_sql)
            await connection.stop_query()
    except TimeoutError, DbmcpError:
        connection.close()


class _Transaction:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._has_statistics = True
        self._table_states: TableStates = {}
        self._target_oids: set[str] = set()  # the OIDs of the tables that the statements name
        # `inspect_statement` and `execute_statement` both parse each statement.
        self._parse_head = cache(effects.parse_statement_head)

    async def begin(self) -> None:
        """Start the transaction, and record the initial table states."""
        track_counts_sink, states_sink = ListSink(), ListSink()
        commands = _BEGIN + self._connection.build_local_settings_commands() + _ENABLE_STATISTICS + READ_TABLE_STATES
        self._connection.get_warnings_or_raise(
            await self._connection.pipeline.execute_commands(commands, [track_counts_sink, states_sink])
        )
        self._has_statistics = track_counts_sink.rows == [("on",)]
        self._table_states = parse_table_states(states_sink.rows)

    async def inspect_statement(self, statement: Statement, dry_run: bool) -> IrreversibleChange | None:
        head = self._parse_head(statement.text)
        if head.is_non_transactional:
            if await self._search_reachable_functions(
                statement, effects.WRITE_STATEMENT, follow_table_dependencies=False
            ):
                raise UnsafeChangeError(
                    "this calls a function that may write, outside a transaction. Omit CONCURRENTLY."
                )
            return IrreversibleChange("CONCURRENTLY cannot run in a transaction")
        pattern = effects.UNCOUNTED_EFFECT_OR_SETVAL if dry_run else effects.UNCOUNTED_EFFECT
        follow_table_dependencies = statement.effect is not StatementEffect.DDL or head.verb in ("CREATE", "TRUNCATE")
        function = await self._search_reachable_functions(statement, pattern, follow_table_dependencies)
        if dry_run and (function == "setval" or _SETVAL_CALL.search(statement.text)):
            raise UnsafeChangeError("a dry run needs a rollback, and this may call setval(), which no rollback undoes.")
        if function == "track_counts":
            raise UnsafeChangeError("a function or trigger may turn track_counts off, so its rows cannot be counted.")
        if function:
            raise UnsafeChangeError(
                f"a function or trigger may call {function}(), whose changes on another connection cannot be counted."
            )
        if not self._has_statistics and await self._search_reachable_functions(
            statement, effects.WRITE_STATEMENT, follow_table_dependencies=True
        ):
            raise _build_statistics_refusal()
        return None

    async def execute_statement(self, statement: Statement, sink: RowSink) -> RowChanges:
        head = self._parse_head(statement.text)
        if head.is_non_transactional:
            return await self._execute_without_transaction(statement, sink)
        targets: TextRows = []
        if head.targets:
            targets = await self._fetch_rows(
                effects.build_affected_tables_query(head.targets, head.is_truncate_cascade)
            )
        if statement.effect is StatementEffect.DDL:
            await self._fetch_rows(Query(_LIMIT_LOCK_WAIT))
        truncated_count = 0
        for _, sql_name, name, relkind, is_named in targets:
            # Refuse before execution, because not every foreign data wrapper can roll back.
            if relkind == "f" and (
                head.verb == "TRUNCATE" or (statement.effect is StatementEffect.WRITE and len(targets) == 1)
            ):
                raise build_foreign_table_refusal(name)
            if relkind == "r" and is_named == "f":
                truncated_count += await self._count_cascade_truncated_rows(sql_name, name)

        connection = self._connection
        query = build_bound_query(statement)
        states_sink = ListSink()
        commands = (
            connection.build_local_settings_commands()
            + _BEGIN_SUBTRANSACTION
            + build_statement_messages(*query, describe=True)
        )
        result = await connection.pipeline.execute_commands(commands + READ_TABLE_STATES, [sink, states_sink])
        warnings = connection.get_warnings_or_raise(result, query.sql)
        previous_states, self._table_states = self._table_states, parse_table_states(states_sink.rows)

        if statement.effect is StatementEffect.DDL:
            dropped_oids = {
                oid for oid, state in self._table_states.items() if head.verb == "DROP" and state.name is None
            }
            refuse_uncounted_changes(previous_states, self._table_states, dropped_oids | {row[0] for row in targets})
            return RowChanges(
                0,
                truncated_count + count_changed_rows(previous_states, self._table_states, include_new_tables=False),
                warnings,
            )
        refuse_uncounted_changes(previous_states, self._table_states)
        command_tag = result.command_tags[0]
        direct_count = int(command_tag.split()[-1]) if command_tag.startswith(_COUNTED_COMMANDS) else 0
        if not self._has_statistics:
            await self._require_only_direct_changes({row[0] for row in targets})
            return RowChanges(direct_count, 0, warnings)
        max_moves = direct_count if command_tag.startswith(("UPDATE", "MERGE")) else 0
        row_count = count_changed_rows(previous_states, self._table_states, max_partition_moves=max_moves)
        if any(relkind == "v" for _, _, _, relkind, _ in targets):  # Its INSTEAD OF trigger may have changed nothing.
            direct_count = min(direct_count, row_count)
        # The tag also covers a table access method that keeps no statistics.
        return RowChanges(direct_count, max(0, row_count - direct_count), warnings)

    async def read_rows(self, statement: Statement, sink: RowSink, timeout_seconds: float) -> None:
        connection = self._connection
        commands = (
            _BEGIN_READ
            + connection.build_local_settings_commands()
            + build_statement_messages(f"SET LOCAL statement_timeout = {math.ceil(timeout_seconds * 1000)}")
            + build_statement_messages(*build_bound_query(statement), describe=True)
        )
        try:
            connection.get_warnings_or_raise(
                await connection.pipeline.execute_commands(commands, [sink], cleanup_sql=_END_READ_SQL)
            )
        except (RequestError, CallTimeoutError) as error:
            if not connection.is_open:  # A row was too large to read.
                raise ConnectionLostError(str(error)) from None
            raise RequestError(str(error)) from None

    async def run_deferred_constraints(self, dry_run: bool) -> int:
        connection = self._connection
        total_row_count = 0
        if not connection.pipeline.is_in_transaction:
            return 0
        # A deferred trigger can defer further triggers.
        for _ in range(MAX_DEFERRED_ROUNDS):
            states_sink = ListSink()
            commands = connection.build_local_settings_commands() + _RUN_DEFERRED + READ_TABLE_STATES
            connection.get_warnings_or_raise(await connection.pipeline.execute_commands(commands, [states_sink]))
            previous_states, self._table_states = self._table_states, parse_table_states(states_sink.rows)
            refuse_uncounted_changes(previous_states, self._table_states)
            row_count = count_changed_rows(previous_states, self._table_states)
            if not row_count:
                return total_row_count
            total_row_count += row_count
        raise UnsafeChangeError("deferred triggers keep deferring more changes, so their rows cannot be counted.")

    async def commit(self) -> None:
        if not self._connection.pipeline.is_in_transaction:  # CONCURRENTLY has committed by itself.
            return
        result = await self._connection.pipeline.execute_commands(
            build_statement_messages("COMMIT", describe=True), [ListSink()]
        )
        self._connection.get_warnings_or_raise(result)
        if result.command_tags != ["COMMIT"]:
            raise RequestError("The transaction had failed, so it was rolled back and nothing changed.")

    async def _execute_without_transaction(self, statement: Statement, sink: RowSink) -> RowChanges:
        connection = self._connection
        query = build_bound_query(statement)
        # In one request, so that a pooler sends all of it to one backend.
        commands = (
            connection.build_local_settings_commands()
            + _PROMOTE_LOCAL_SETTINGS
            + build_statement_messages("COMMIT")
            + build_statement_messages(*query, describe=True)
        )
        result = await connection.pipeline.execute_commands(commands, [sink], cleanup_sql=_RESET_SETTINGS)
        return RowChanges(notes=connection.get_warnings_or_raise(result, query.sql))

    async def _require_only_direct_changes(self, target_oids: set[str]) -> None:
        """Raise UnsafeChangeError if a trigger, rule, cascade or view may have changed rows.

        Without statistics the only count is the command tag, which excludes those rows.
        """
        self._target_oids |= target_oids
        written_oids = {oid for oid, state in self._table_states.items() if state.is_written}
        if written_oids - self._target_oids:
            raise _build_statistics_refusal()
        if await self._fetch_rows(Query(_HAS_INDIRECT_WRITES_SQL, [list(written_oids)])) == [("t",)]:
            raise _build_statistics_refusal()

    async def _count_cascade_truncated_rows(self, sql_name: str, name: str) -> int:
        """Lock a table that TRUNCATE … CASCADE empties without naming it, and return its row count."""
        await self._fetch_rows(Query(f"LOCK TABLE ONLY {sql_name}"))
        try:
            sql = f"SELECT count(*), pg_catalog.row_security_active($1::text) FROM ONLY {sql_name}"
            ((row_count, has_row_security),) = await self._fetch_rows(Query(sql, [sql_name]))
        except RequestError:
            has_row_security = "t"
        if has_row_security == "t":
            raise UnsafeChangeError("CASCADE empties {table}, whose rows this account cannot count. Name it too.", name)
        return int(row_count)

    async def _search_reachable_functions(
        self, statement: Statement, pattern: str, follow_table_dependencies: bool
    ) -> str | None:
        rows = await self._fetch_rows(
            effects.build_function_body_search_query(statement, pattern, follow_table_dependencies)
        )
        return str(rows[0][0]).lower() if rows else None

    async def _fetch_rows(self, query: Query) -> TextRows:
        sink = ListSink()
        self._connection.get_warnings_or_raise(
            await self._connection.pipeline.execute_commands(build_statement_messages(*query, describe=True), [sink])
        )
        return sink.rows


def _build_statistics_refusal() -> UnsafeChangeError:
    return UnsafeChangeError(
        "track_counts is off, so the rows that cascades, triggers and functions change cannot be counted. "
        "Ask the administrator to turn it on for this role."
    )
