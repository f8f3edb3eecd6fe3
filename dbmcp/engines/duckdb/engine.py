"""DuckDB's implementation of the engine interface."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from sqlglot import exp
lazy import duckdb

from dbmcp.config.settings import Settings
from dbmcp.deadline import get_remaining_seconds
from dbmcp.engines.common.pool import Pool
from dbmcp.engines.duckdb.catalog import read_catalog, read_macro_names
from dbmcp.engines.duckdb.connection import Connection, Cursor
from dbmcp.engines.duckdb.dialect import DIALECT
from dbmcp.engines.duckdb.errors import FileLockedError, translate_error, translate_open_error
from dbmcp.engines.duckdb.instance import Contents, InstanceManager
from dbmcp.engines.duckdb.queries import BoundQuery, bind_statement, stream_rows
from dbmcp.engines.duckdb.target import Target
from dbmcp.guard import FunctionTrust, Statement
from dbmcp.model.catalog import Catalog
from dbmcp.model.health import Account, HealthCheckResult
from dbmcp.model.rows import RowSink
lazy from dbmcp.engines.common.health.runner import Probe, run_probes
lazy from dbmcp.engines.common.health.tables import rank_largest_tables
lazy from dbmcp.engines.duckdb import health
lazy from dbmcp.engines.duckdb.plans import read_plan
lazy from dbmcp.model.plans import Plan

LOCK_TIMEOUT_SECONDS = 2  # for a writer to close the database file
_LOCK_RETRY_SECONDS = 0.05


class DuckDBEngine:
    """The read-only engine for one DuckDB database file, data file or directory."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.dialect = DIALECT
        self._target = Target(path)
        self._instances = InstanceManager(settings.timezone)
        self._pool = Pool(Connection, settings.pool_size)
        self._catalog: Catalog | None = None  # the latest one
        self._macro_names: tuple[Contents, frozenset[str]] | None = None

    def start_preload(self) -> None:
        self._target.start_preload()

    async def stream_query(self, statement: Statement, sink: RowSink, limit: int | None) -> list[str]:
        await self.run_with_query(statement, lambda query: stream_rows(query, sink, limit))
        return []

    async def consume_arrow_stream[T](self, statement: Statement, consume: Callable[[object], T]) -> T:
        def consume_result(query: BoundQuery) -> T:
            rows = query.cursor.sql(f"{query.explain_prefix} FROM {query.subquery_sql}", params=query.parameters)
            return consume(rows.__arrow_c_stream__())

        return await self.run_with_query(statement, consume_result)

    async def read_catalog(self, previous_catalog: Catalog | None) -> Catalog:
        contents = await self._target.read_contents()
        if previous_catalog and previous_catalog.version == contents:
            return previous_catalog
        catalog = self._catalog = await self._run_with_cursor(contents, partial(read_catalog, contents=contents))
        return catalog

    async def explain_query(self, statement: Statement, analyze: bool) -> Plan:
        catalog = await self.read_catalog(self._catalog)
        tables = [
            table for reference in statement.tree.find_all(exp.Table) if (table := catalog.resolve_table(reference))
        ]
        return await self.run_with_query(statement, lambda query: read_plan(query, analyze, tables))

    async def classify_functions(
        self, names: frozenset[str], include_user_defined: bool
    ) -> Mapping[str, FunctionTrust]:
        if not include_user_defined:  # The guard rules list the built-in functions, and no extension can add one.
            return {}
        contents = await self._target.read_contents()
        if contents.database_path is None:
            return {}
        cached = self._macro_names
        if cached is None or cached[0] != contents:
            cached = self._macro_names = (contents, await self._run_with_cursor(contents, read_macro_names))
        return dict.fromkeys(names & cached[1], FunctionTrust.USER_DEFINED)

    async def check_health(self, catalog: Catalog) -> list[HealthCheckResult]:
        contents = await self._target.read_contents()
        topic = "broken views" if contents.database_path else "unreadable files"
        results = [health.check_unreadable_tables(topic, catalog, await self.read_catalog(self._catalog))]
        if contents.database_path:
            probe = Probe([health.FREE_BLOCKS_TOPIC], lambda: self._run_with_cursor(contents, health.check_free_blocks))
            results += [health.check_wal_size(contents), *await run_probes([probe])]
        else:
            results.append(health.check_unconverted_columns(catalog))
        return [*results, rank_largest_tables(catalog, {})]

    async def get_account(self) -> Account:
        return Account("", "none (local file)", "", "")

    async def close(self) -> None:
        await self._pool.close()
        self._instances.close()
        await self._target.close()

    async def run_with_query[T](self, statement: Statement, work: Callable[[BoundQuery], T]) -> T:
        """Return the result of `work`, which executes `statement` on a worker thread.

        Cancellation interrupts the query's cursor, which is closed when `work` returns. DuckDB's errors are translated.
        """
        contents = await self._target.read_contents()
        return await self._run_with_cursor(
            contents, lambda cursor: work(bind_statement(cursor, statement)), statement.needs_redaction
        )

    async def _run_with_cursor[T](self, contents: Contents, work: Callable[[Cursor], T], redact: bool = False) -> T:
        directory = self._target.temporary_directory
        retry_until = time.monotonic() + min(LOCK_TIMEOUT_SECONDS, get_remaining_seconds() / 2)
        while True:
            try:
                return await self._pool.run_with_connection(
                    lambda connection: connection.run_on_thread(self._open_cursor(contents, directory, redact), work)
                )
            except FileLockedError:
                if time.monotonic() > retry_until:
                    raise
            await asyncio.sleep(_LOCK_RETRY_SECONDS)

    @contextmanager
    def _open_cursor(self, contents: Contents, directory: Path, redact: bool) -> Iterator[Cursor]:
        with ExitStack() as stack:
            try:
                cursor = stack.enter_context(self._instances.open_cursor(contents, directory))
            except duckdb.Error as error:
                raise translate_open_error(error, self._target.path) from None
            try:
                yield cursor
            except duckdb.Error as error:
                if isinstance(error, duckdb.FatalException | duckdb.InternalException):
                    self._instances.close()  # DuckDB refuses all further queries on this instance.
                raise translate_error(error, contents, redact) from None
            except UnicodeDecodeError as error:  # DuckDB's error message has cut a character in two.
                decoded_error = duckdb.Error(error.object.decode(errors="replace"))
                raise translate_error(decoded_error, contents, redact) from None
