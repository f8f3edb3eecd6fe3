"""MySQLEngine, the implementation of the engine protocols."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence

from dbmcp.engines.common.watchdog import WatchedPool
from dbmcp.engines.mysql.catalog import read_catalog, read_table_version
from dbmcp.engines.mysql.connection import Connection
from dbmcp.engines.mysql.dialect import build_dialect
from dbmcp.engines.mysql.functions import FunctionLookup
from dbmcp.engines.mysql.results import execute_read
lazy from dbmcp.config.settings import Settings
lazy from dbmcp.engines.mysql import health, plans
lazy from dbmcp.engines.mysql.account import read_account
lazy from dbmcp.engines.mysql.connection_config import ConnectionConfig
lazy from dbmcp.engines.mysql.session import Session
lazy from dbmcp.engines.mysql.statement_statistics import read_frequent_joins
lazy from dbmcp.engines.mysql.statistics import read_statistics
lazy from dbmcp.engines.mysql.writes.transaction import run_transaction
lazy from dbmcp.engines.protocols import Transaction
lazy from dbmcp.guard import FunctionTrust, Statement
lazy from dbmcp.model.catalog import Catalog, Table, TableName
lazy from dbmcp.model.health import Account, HealthCheckResult
lazy from dbmcp.model.plans import Plan
lazy from dbmcp.model.rows import RowSink
lazy from dbmcp.model.statistics import ColumnStatistics


class MySQLEngine:
    """Implements the protocols of `dbmcp.engines.protocols` on a pool of MySQL or MariaDB connections."""

    def __init__(self, config: ConnectionConfig, settings: Settings) -> None:
        title = "MariaDB" if config.has_mariadb_scheme else "MySQL"
        self.dialect = build_dialect(title, config.database)
        self.access = config.access
        self._config = config
        self._settings = settings
        self._connections: list[Connection] = []
        self._pool = WatchedPool(self._create_connection, settings.pool_size)
        self._function_lookup = FunctionLookup(self._pool)

    async def stream_query(self, statement: Statement, sink: RowSink, limit: int | None) -> list[str]:
        notes: list[str] = []
        warnings = await self._pool.run_with_connection(
            lambda connection: connection.run_on_thread(lambda session: execute_read(session, statement, sink, limit)),
            notes=notes,
        )
        return warnings + notes

    async def read_catalog(self, previous_catalog: Catalog | None) -> Catalog:
        return await self._run_in_session(
            lambda session: read_catalog(session, self._settings.schemas, previous_catalog)
        )

    async def read_table_version(self, name: TableName) -> Hashable:
        return await self._run_in_session(lambda session: read_table_version(session, name))

    async def classify_functions(
        self, names: frozenset[str], include_user_defined: bool
    ) -> Mapping[str, FunctionTrust]:
        return await self._function_lookup.get_trust_levels(names, include_user_defined)

    async def read_column_statistics(
        self, tables: Sequence[Table]
    ) -> Mapping[TableName, Mapping[str, ColumnStatistics]]:
        return await self._run_in_session(lambda session: read_statistics(session, tables)) if tables else {}

    async def read_frequent_joins(self) -> Sequence[str]:
        return await self._run_in_session(read_frequent_joins)

    async def explain_query(self, statement: Statement, analyze: bool) -> Plan:
        return await plans.explain_statement(self._pool, statement, analyze)

    async def check_health(self, catalog: Catalog) -> list[HealthCheckResult]:
        return await health.run_health_checks(self._pool, catalog)

    async def run_in_transaction[T](self, work: Callable[[Transaction], Awaitable[T]], needs_redaction: bool) -> T:
        return await self._pool.run_with_connection(
            lambda connection: run_transaction(connection, work, needs_redaction), retry=False
        )

    async def get_account(self) -> Account:
        return await self._run_in_session(lambda session: read_account(session, self._settings.schemas))

    async def close(self) -> None:
        await asyncio.gather(*(connection.wait_for_abandoned_statement() for connection in self._connections))
        await self._pool.close()
        self.access.close()

    def _create_connection(self) -> Connection:
        self._connections.append(Connection(self._config, self._settings))
        return self._connections[-1]

    async def _run_in_session[T](self, work: Callable[[Session], T]) -> T:
        return await self._pool.run_with_connection(lambda connection: connection.run_on_thread(work))
