"""A PostgreSQL connection. It runs each read in a READ ONLY transaction and then rolls it back."""

import json
import math
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any, NamedTuple

from dbmcp import deadline
from dbmcp.caller import get_current_caller
from dbmcp.engines.common.watchdog import ACKNOWLEDGEMENT_TIMEOUT_SECONDS, MonitorConnection, SessionStatus
from dbmcp.engines.postgres import errors
from dbmcp.engines.postgres.protocol import (
    FLUSH,
    BindValue,
    ListSink,
    Pipeline,
    PipelineResult,
    build_statement_messages,
)
from dbmcp.engines.postgres.transaction_settings import TEMP_FILE_LIMIT, SessionInfo, TransactionSettings
from dbmcp.errors import DatabaseUnavailableError, UnsupportedFeatureError
lazy from dbmcp.engines.postgres.connect import (
    connect_to_first_available,  # Importing asyncpg would delay the MCP handshake.
)
lazy from dbmcp.engines.postgres.connection_config import Address, ConnectionConfig
lazy from dbmcp.guard import ParameterValue, Statement
lazy from dbmcp.model.rows import RowSink

type TextRows = list[tuple[Any, ...]]  # each cell is the server's text (`t` or `f` for a boolean), or None

MIN_SERVER_VERSION = 12
_MIN_VERSION_MESSAGE = f"dbmcp needs PostgreSQL {MIN_SERVER_VERSION} or later"
_REDSHIFT_VERSION = "8.0.2"

# A rollback does not release a session's advisory locks.
RELEASE_ADVISORY_LOCKS_SQL = "SELECT pg_catalog.pg_advisory_unlock_all()"

_BEGIN_READ_ONLY = build_statement_messages("BEGIN READ ONLY")
_BEGIN_REPEATABLE_READ = build_statement_messages("BEGIN READ ONLY, ISOLATION LEVEL REPEATABLE READ")
_LIMIT_TEMP_FILES = build_statement_messages(f"SET LOCAL temp_file_limit = '{TEMP_FILE_LIMIT}'")
# Added to statement_timeout so that the client's timeout fires first. The server's applies if this process dies.
_TIMEOUT_GRACE_MS = 200
_UNTYPED_PARAMETER_SQLSTATE = "42P18"
# Behind a pooler, each transaction can have a different backend. Flush sends its PID before the statement starts.
_IDENTIFY_BACKEND = build_statement_messages("SELECT pg_catalog.pg_backend_pid()", describe=True) + FLUSH
_UNKNOWN_BACKEND = build_statement_messages("SELECT 0", describe=True) + FLUSH
# Every role may run this, and sees the locks of all roles. It covers parallel workers, and recovery on a standby.
# A backend holds at least one lock until its transaction ends.
_LOCK_STATUS_SQL = """
SELECT bool_or(CASE WHEN NOT granted THEN $1::int = ANY (pg_catalog.pg_blocking_pids(pid)) END), bool_or(pid = $1::int)
FROM pg_catalog.pg_locks
"""
_PING = build_statement_messages("")
# PostgREST's name for the setting. It is local, so the end of the transaction removes it from the connection.
_SET_CLAIMS_SQL = "SELECT pg_catalog.set_config('request.jwt.claims', $1, true)"


class Query(NamedTuple):
    """SQL text and its bind values."""

    sql: str
    values: Sequence[BindValue] = ()  # for $1, $2 and so on; a list of strings is sent as an array


def build_bound_query(
    statement: Statement, limit: int | None = None, *, prefix: str = "", text_parameter_numbers: Collection[int] = ()
) -> Query:
    """Return `statement` as a Query with `$n` placeholders: `id = :id` becomes `id = ($1::int)`.

    `prefix` is for EXPLAIN. The placeholders numbered in `text_parameter_numbers` are cast to text.
    """
    first_fragment, *other_fragments = statement.build_sql_fragments(limit)
    sql = prefix + first_fragment
    values: list[BindValue] = []
    for value, fragment in zip(statement.bound_values, other_fragments, strict=True):
        if value is None:
            sql += f" NULL {fragment}"
            continue
        values.append(value)
        type_name = "text" if len(values) in text_parameter_numbers else _infer_parameter_type(value)
        sql += f"(${len(values)}::{type_name}){fragment}" if type_name else f" ${len(values)} {fragment}"
    return Query(sql, values)


def _infer_parameter_type(value: ParameterValue) -> str:
    """Return the type that `value` would have as a literal, or "" for a string, whose type the server infers."""
    if isinstance(value, date):
        return "date"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int) and abs(value) < 2**63:
        return "int" if abs(value) < 2**31 else "bigint"
    return "" if isinstance(value, str | bytes) else "numeric"


class Connection:
    """One pooled connection, which is unusable until `open` is called."""

    def __init__(self, config: ConnectionConfig, settings: TransactionSettings) -> None:
        self._config = config
        self._settings = settings
        self._is_redacting = False
        self.session_info = SessionInfo()
        self._pipeline: Pipeline | None = None
        self._address: Address | None = None
        self._backend_pid_sink = ListSink()  # receives the backend's PID when the current read starts
        # Whether the monitor connection has seen this backend. A load balancer may route it to another server.
        self._is_backend_visible = False
        self.encryption = ""
        self.server_version = ""
        self._major_version = 0

    @property
    def is_open(self) -> bool:
        return self._pipeline is not None and self._pipeline.is_open

    async def open(self, address: Address | None = None) -> None:
        """Connect to `address`, or to the first available one. Raise DatabaseUnavailableError on failure."""
        addresses = [address] if address else self._config.addresses
        driver_connection, self._address, self.encryption = await connect_to_first_available(self._config, addresses)
        self.server_version = driver_connection.get_settings().server_version.split()[0]
        self._major_version = driver_connection.get_server_version().major
        self._pipeline = Pipeline(driver_connection)
        try:
            self.session_info = await self._settings.inspect_session(self._pipeline, self._major_version)
            self._pipeline.decoder.geometry_oids = self.session_info.geometry_oids
        except DatabaseUnavailableError as error:
            self.close()
            if self.server_version == _REDSHIFT_VERSION or "standard_conforming_strings" in str(error):
                raise DatabaseUnavailableError(f"Amazon Redshift is not supported. {_MIN_VERSION_MESSAGE}.") from None
            if self._major_version < MIN_SERVER_VERSION:
                raise DatabaseUnavailableError(
                    f"{error}. {_MIN_VERSION_MESSAGE}; this is {self.server_version}."
                ) from None
            raise
        except BaseException:
            self.close()
            raise

    def require_supported_version(self) -> None:
        """Raise UnsupportedFeatureError if the server is older than MIN_SERVER_VERSION.

        Only code that reads system catalogs calls this, so user queries still run on an older server.
        """
        if self._major_version < MIN_SERVER_VERSION:
            raise UnsupportedFeatureError(
                f"{_MIN_VERSION_MESSAGE}; this is {self.server_version}. Upgrade the server, or use only query."
            )

    async def stop_query(self) -> None:
        """Cancel the running query, and close the connection if a transaction is still open."""
        if self._pipeline:
            await self._pipeline.cancel_and_drain()
        self._close_if_in_transaction()

    def close(self) -> None:
        if self._pipeline:
            self._pipeline.close()
            self._pipeline = None

    async def ping(self) -> None:
        """Send an empty statement. Raise ConnectionLostError if the connection is closed."""
        self.get_warnings_or_raise(await self.pipeline.execute_commands(_PING, []))

    async def get_status(self, monitor: MonitorConnection[Connection]) -> SessionStatus:
        """Return whether the current read is running, blocking another session, or unresponsive."""
        if not self._pipeline or not self._pipeline.is_busy:
            return SessionStatus.RUNNING
        sent_at = self._pipeline.unanswered_since
        if sent_at is not None and time.monotonic() - sent_at > ACKNOWLEDGEMENT_TIMEOUT_SECONDS:
            return SessionStatus.UNRESPONSIVE
        if not self._backend_pid_sink.rows:
            return SessionStatus.RUNNING
        [(process_id,)] = self._backend_pid_sink.rows

        async def read_locks(connection: Connection) -> TextRows:
            if connection._address != self._address:  # The configuration lists several hosts.
                connection.close()
                await connection.open(self._address)
            return await connection.fetch_without_transaction(_LOCK_STATUS_SQL, process_id)

        is_silent = time.monotonic() - self._pipeline.last_received_at > ACKNOWLEDGEMENT_TIMEOUT_SECONDS
        [(is_blocking, is_in_transaction)] = await monitor.run_with_connection(read_locks)
        if is_blocking == "t":
            return SessionStatus.BLOCKING
        if is_in_transaction == "t":
            self._is_backend_visible = True
        elif self._is_backend_visible and is_silent:
            return SessionStatus.UNRESPONSIVE  # The read has ended on the server, and its reply was dropped.
        return SessionStatus.RUNNING

    async def stream_rows(self, statement: Statement, sink: RowSink, limit: int | None) -> list[str]:
        """Stream up to `limit` rows to `sink`, and return the server's warnings. Raise StatementError on failure."""
        # The protocol's row limit disables parallel query, so it is used only if the statement cannot take a LIMIT.
        max_rows = 0 if limit is None or statement.supports_limit else limit
        text_parameter_numbers: set[int] = set()
        while True:
            query = build_bound_query(statement, limit, text_parameter_numbers=text_parameter_numbers)
            result = await self._run_in_read_only_transaction(
                build_statement_messages(*query, describe=True, max_rows=max_rows), [sink]
            )
            # In `:name IS NULL` the server cannot infer the type of a string, so retry with it cast to text.
            untyped_parameter_number = _parse_untyped_parameter_number(result)
            if untyped_parameter_number in text_parameter_numbers or not 0 < untyped_parameter_number <= len(
                query.values
            ):
                # An error quotes the SQL around its position, which must not include the LIMIT that was added.
                user_sql = (
                    build_bound_query(statement, text_parameter_numbers=text_parameter_numbers).sql
                    if result.error
                    else ""
                )
                return self.get_warnings_or_raise(result, user_sql)
            text_parameter_numbers.add(untyped_parameter_number)

    async def fetch_rows(self, sql: str, *values: BindValue) -> TextRows:
        """Return the rows of internal `sql`, run in a read-only transaction under the call's deadline."""
        return (await self.fetch_batch([Query(sql, values)]))[0]

    async def fetch_batch(
        self, queries: Sequence[Query], *, cleanup_sql: str = "", use_single_snapshot: bool = False
    ) -> list[TextRows]:
        """Return the rows of each query, run in one read-only transaction and one round trip. Raise the first error.

        `cleanup_sql` undoes what a rollback does not. It runs in the same session, even after an error.
        """
        sinks = [ListSink() for _ in queries]
        commands = b"".join(build_statement_messages(*query, describe=True) for query in queries)
        self.get_warnings_or_raise(
            await self._run_in_read_only_transaction(commands, sinks, cleanup_sql, use_single_snapshot)
        )
        return [sink.rows for sink in sinks]

    async def fetch_batch_skipping_failures(
        self, queries: Sequence[Query], optional_sql: Collection[str], *, use_single_snapshot: bool = False
    ) -> tuple[dict[str, TextRows], dict[str, errors.StatementError]]:
        """Like `fetch_batch`, but retry without a failing query whose SQL is in `optional_sql`.

        Return each query's rows (empty if it failed) and the errors, both keyed by SQL. A lock timeout is always
        raised.
        """
        errors_by_sql: dict[str, errors.StatementError] = {}
        while True:
            remaining_queries = [query for query in queries if query.sql not in errors_by_sql]
            sinks = {query.sql: ListSink() for query in queries}
            commands = b"".join(build_statement_messages(*query, describe=True) for query in remaining_queries)
            result = await self._run_in_read_only_transaction(
                commands, [sinks[query.sql] for query in remaining_queries], "", use_single_snapshot
            )
            try:
                self.get_warnings_or_raise(result)
            except errors.StatementError as error:
                index = len(result.command_tags) - 1  # The first tag is for the backend's process ID.
                if (
                    not 0 <= index < len(remaining_queries)
                    or remaining_queries[index].sql not in optional_sql
                    or error.is_lock_timeout
                ):
                    raise
                errors_by_sql[remaining_queries[index].sql] = error
            else:
                return {sql: sink.rows for sql, sink in sinks.items()}, errors_by_sql

    async def fetch_without_transaction(self, sql: str, *values: BindValue) -> TextRows:
        """Return the rows of a short system catalog query, without the cost of a transaction block."""
        sink = ListSink()
        commands = self.session_info.settings_command + build_statement_messages(sql, values, describe=True)
        self.get_warnings_or_raise(await self.pipeline.execute_commands(commands, [sink]))
        return sink.rows

    @property
    def pipeline(self) -> Pipeline:
        assert self._pipeline, "the pool opens a connection before checkout"
        return self._pipeline

    def build_local_settings_commands(self) -> bytes:
        """Return the commands that apply the settings and the caller's claims to the current transaction.

        They are sent in each transaction, because a pooler does not keep session settings.
        """
        timeout_ms = min(
            math.ceil(deadline.get_remaining_seconds() * 1000) + _TIMEOUT_GRACE_MS,
            self.session_info.statement_timeout_ms,
        )
        commands = build_statement_messages(f"SET LOCAL statement_timeout = {timeout_ms}")
        commands += self.session_info.settings_command
        if (caller := get_current_caller()) and caller.claims is not None:
            commands += build_statement_messages(_SET_CLAIMS_SQL, [json.dumps(dict(caller.claims))])
        return commands

    @contextmanager
    def redact_values(self, is_enabled: bool) -> Iterator[None]:
        """Keep values out of the errors and warnings of the statements in this block."""
        self._is_redacting = is_enabled
        try:
            yield
        finally:
            self._is_redacting = False

    def get_warnings_or_raise(self, result: PipelineResult, sql: str = "") -> list[str]:
        """Return the warnings in `result`, or raise its error as a DbmcpError that may quote part of `sql`."""
        if result.error:
            raise errors.convert_server_error(result.error, sql, self._is_redacting)
        return errors.format_warnings(result.notices, self._is_redacting) if result.notices else []

    async def _run_in_read_only_transaction(
        self, commands: bytes, sinks: Sequence[RowSink], cleanup_sql: str = "", use_single_snapshot: bool = False
    ) -> PipelineResult:
        begin_commands = (
            _BEGIN_REPEATABLE_READ if use_single_snapshot else _BEGIN_READ_ONLY
        ) + self.build_local_settings_commands()
        if self.session_info.should_limit_temp_files:
            begin_commands += _LIMIT_TEMP_FILES
        begin_commands += _IDENTIFY_BACKEND if self.session_info.may_get_backend_pid else _UNKNOWN_BACKEND
        try:
            return await self.pipeline.execute_commands(
                begin_commands + commands,
                [self._backend_pid_sink, *sinks],
                cleanup_sql=f"ROLLBACK; {cleanup_sql}; {RELEASE_ADVISORY_LOCKS_SQL}",
                must_complete=False,
            )
        finally:
            self._backend_pid_sink.rows = []
            self._is_backend_visible = False
            if self._pipeline and not self._pipeline.is_busy:
                self._close_if_in_transaction()

    def _close_if_in_transaction(self) -> None:
        if self._pipeline and self._pipeline.is_in_transaction:
            self.close()


def _parse_untyped_parameter_number(result: PipelineResult) -> int:
    """Return n if the error is "could not determine data type of parameter $n", and otherwise 0."""
    if result.error and result.error["C"] == _UNTYPED_PARAMETER_SQLSTATE:
        match = re.search(r"\$(\d+)", result.error["M"])
        return int(match[1]) if match else 0
    return 0
