"""SQLite's implementation of the engine interface."""

import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dbmcp.config.settings import Settings
from dbmcp.engines.common.pool import Pool
from dbmcp.engines.protocols import Transaction
from dbmcp.engines.sqlite.catalog import MAIN_SCHEMA, read_tables
from dbmcp.engines.sqlite.connection import Connection
from dbmcp.engines.sqlite.database_file import DatabaseFile, FileSignature
from dbmcp.engines.sqlite.dialect import DIALECT, IDENTIFIER_RULES
from dbmcp.engines.sqlite.double_quotes import check_double_quoted_strings
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.engines.sqlite.errors import redact_error_values, translate_error
from dbmcp.engines.sqlite.escaped_names import run_with_escaped_column_names
from dbmcp.engines.sqlite.statistics import estimate_row_counts
from dbmcp.engines.sqlite.writes.transaction import run_in_transaction
from dbmcp.errors import RequestError
from dbmcp.guard import Statement
from dbmcp.model.catalog import Catalog
from dbmcp.model.health import Account
from dbmcp.model.rows import RowSink
lazy from dbmcp.dialect.index_capabilities import ProposedIndex
lazy from dbmcp.engines.sqlite import health, plans
lazy from dbmcp.model.health import HealthCheckResult
lazy from dbmcp.model.plans import Plan

# If counting rows takes longer than this, a frequently written file is not recounted on every call.
MAX_UNTHROTTLED_RECOUNT_SECONDS = 0.02
RECOUNT_INTERVAL_FACTOR = 20  # the interval between such counts, as a multiple of their duration
# File systems round modification times, so only an older time is certain to differ after the next write.
MTIME_RESOLUTION_NANOSECONDS = 2_000_000_000


class CatalogVersion(NamedTuple):
    """The state from which a catalog was read. `recount_after` is a time.monotonic() value."""

    schema_sql: tuple[tuple[str | None], ...]
    file_signatures: tuple[FileSignature | None, FileSignature | None]
    recount_after: float


class SQLiteEngine:
    """The engine for one SQLite file, with a pool of read connections and one write connection."""

    dialect = DIALECT

    def __init__(self, path: Path, settings: Settings) -> None:
        self._file = DatabaseFile(path)
        # a catalog, and the file signatures that prove it current
        self._cached_catalog: tuple[Catalog, object] | None = None
        self._read_pool = Pool(lambda: Connection(self._file), settings.pool_size)
        self._write_pool = Pool(lambda: Connection(self._file, is_writable=True), 1)

    async def stream_query(self, statement: Statement, sink: RowSink, limit: int | None) -> list[str]:
        def stream_to_sink(driver: RestrictedConnection) -> list[str]:
            notes = check_double_quoted_strings(driver, statement)
            sql = "?".join(statement.build_sql_fragments(limit))
            with closing(driver.execute(sql, statement.bound_values)) as cursor:
                driver.stream_rows(cursor, sink)
            if driver.fallback_collations:
                with driver.suspend_authorizer():
                    notes += driver.fallback_collations.check_fallback_usage(sql, statement.bound_values)
            return notes

        return await self._run_user_statement(statement, stream_to_sink)

    async def read_catalog(self, previous_catalog: Catalog | None) -> Catalog:
        signatures = (self._file.read_signature(), self._file.read_signature("-wal"))
        if previous_catalog and self._cached_catalog == (previous_catalog, signatures):
            return previous_catalog
        are_signatures_reliable = all(
            signature is None or signature.changed_at_ns < time.time_ns() - MTIME_RESOLUTION_NANOSECONDS
            for signature in signatures
        )
        catalog = await self._run_on_read_connection(lambda driver: self._refresh_catalog(driver, previous_catalog))
        is_current = isinstance(catalog.version, CatalogVersion) and catalog.version.file_signatures == signatures
        self._cached_catalog = (catalog, signatures) if are_signatures_reliable and is_current else None
        return catalog

    async def explain_query(self, statement: Statement, analyze: bool) -> Plan:
        return await self._run_user_statement(statement, lambda driver: plans.explain_query(driver, statement, analyze))

    async def explain_with_indexes(self, statement: Statement, indexes: Sequence[ProposedIndex]) -> Plan | None:
        async def explain_on_copy(connection: Connection) -> Plan | None:
            schema = await connection.run_on_thread(plans.read_schema_snapshot)
            try:
                return await plans.explain_with_indexes(schema, statement, indexes)
            except (sqlite3.Error, MemoryError, UnicodeDecodeError) as error:
                raise translate_error(error, self._file.path) from None

        # The connection stays checked out, so that `pool_size` also limits the number of copies.
        return await self._read_pool.run_with_connection(explain_on_copy)

    async def check_health(self, catalog: Catalog) -> list[HealthCheckResult]:
        return await health.run_health_checks(self._run_without_authorizer, self._file, catalog)

    async def run_in_transaction[T](self, work: Callable[[Transaction], Awaitable[T]], needs_redaction: bool) -> T:
        try:
            return await self._write_pool.run_with_connection(
                lambda connection: run_in_transaction(connection, work), retry=False
            )
        except RequestError as error:
            raise (redact_error_values(error) if needs_redaction else error) from None

    async def get_account(self) -> Account:
        is_writable = os.access(self._file.path, os.W_OK)
        return Account(
            user="",
            encryption="none (a local file)",
            write_access="the file is writable" if is_writable else "",
            read_only_instructions="SQLite has no accounts. Run the server as a user who may only read the file.",
        )

    async def close(self) -> None:
        await self._read_pool.close()
        await self._write_pool.close()
        self._file.close()

    async def _run_on_read_connection[T](self, work: Callable[[RestrictedConnection], T]) -> T:
        return await self._read_pool.run_with_connection(lambda connection: connection.run_on_thread(work))

    async def _run_user_statement[T](self, statement: Statement, work: Callable[[RestrictedConnection], T]) -> T:
        def run_statement(driver: RestrictedConnection) -> T:
            if statement.is_readable:
                with driver.restrict_reads(statement.is_readable):
                    return work(driver)
            # Escaped names need the authorizer off, so they are not available under hide or mask.
            return run_with_escaped_column_names(driver, statement.text, work) if statement.is_query else work(driver)

        try:
            return await self._run_on_read_connection(run_statement)
        except RequestError as error:
            raise (redact_error_values(error) if statement.needs_redaction else error) from None

    async def _run_without_authorizer[T](self, work: Callable[[RestrictedConnection], T]) -> T:
        def suspend_authorizer_and_run(driver: RestrictedConnection) -> T:
            with driver.suspend_authorizer():
                return work(driver)

        return await self._run_on_read_connection(suspend_authorizer_and_run)

    def _refresh_catalog(self, driver: RestrictedConnection, previous_catalog: Catalog | None) -> Catalog:
        """Return `previous_catalog` if it is current, or else a catalog with new row estimates."""
        signatures = (self._file.read_signature(), self._file.read_signature("-wal"))
        # Compare the DDL text, because a file that replaced this one may have the same schema_version.
        schema_sql = tuple(driver.execute("SELECT sql FROM sqlite_master"))
        if (
            previous_catalog
            and isinstance(previous_catalog.version, CatalogVersion)
            and previous_catalog.version.schema_sql == schema_sql
        ):
            if (
                previous_catalog.version.file_signatures == signatures
                or time.monotonic() < previous_catalog.version.recount_after
            ):
                return previous_catalog
            tables = {name: replace(table) for name, table in previous_catalog.tables.items()}
        else:
            with driver.suspend_authorizer():
                tables = read_tables(driver)
        started_at = time.monotonic()
        for name, estimate in estimate_row_counts(driver, tables.values()).items():
            tables[name].row_estimate = estimate
        count_seconds = time.monotonic() - started_at
        recount_after = 0.0
        if count_seconds > MAX_UNTHROTTLED_RECOUNT_SECONDS:
            recount_after = started_at + RECOUNT_INTERVAL_FACTOR * count_seconds
        version = CatalogVersion(schema_sql, signatures, recount_after)
        return Catalog(IDENTIFIER_RULES, tables, [("", MAIN_SCHEMA)], f"SQLite {sqlite3.sqlite_version}", version)
