"""The PostgreSQL implementation of the engine interface."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from dbmcp.engines.common.watchdog import WatchedPool
from dbmcp.engines.postgres.connection import Connection
from dbmcp.engines.postgres.dialect import DIALECT
from dbmcp.engines.postgres.functions import FunctionClassifier
from dbmcp.engines.postgres.transaction_settings import TransactionSettings
lazy from dbmcp.config.settings import Settings
lazy from dbmcp.dialect.index_capabilities import ProposedIndex
lazy from dbmcp.engines.postgres import account, health, plans, statement_statistics, statistics
lazy from dbmcp.engines.postgres.catalog.cache import refresh_catalog
lazy from dbmcp.engines.postgres.connection_config import ConnectionConfig
lazy from dbmcp.engines.postgres.writes.transaction import run_in_transaction
lazy from dbmcp.engines.protocols import Transaction
lazy from dbmcp.guard import FunctionTrust, Statement
lazy from dbmcp.model.catalog import Catalog, Table, TableName
lazy from dbmcp.model.health import Account, HealthCheckResult
lazy from dbmcp.model.plans import Plan
lazy from dbmcp.model.rows import RowSink
lazy from dbmcp.model.statistics import ColumnStatistics


class PostgresEngine:
    """Owns the connection pool, and delegates each operation to the module that implements it."""

    dialect = DIALECT

    def __init__(self, config: ConnectionConfig, settings: Settings) -> None:
        transaction_settings = TransactionSettings(config.transaction_settings, settings.timezone)
        self._pool = WatchedPool(lambda: Connection(config, transaction_settings), settings.pool_size)
        self._function_classifier = FunctionClassifier()
        self._schemas = settings.schemas
        self.access = config.access

    async def stream_query(self, statement: Statement, sink: RowSink, limit: int | None) -> list[str]:
        async def read_rows(connection: Connection) -> list[str]:
            with connection.redact_values(statement.needs_redaction):
                return await connection.stream_rows(statement, sink, limit)

        notes: list[str] = []
        warnings = await self._pool.run_with_connection(read_rows, notes=notes)
        return warnings + notes

    async def classify_functions(
        self, names: frozenset[str], include_user_defined: bool
    ) -> Mapping[str, FunctionTrust]:
        return await self._pool.run_with_connection(
            lambda connection: self._function_classifier.fetch_trust_levels(connection, names)
        )

    async def read_catalog(self, previous_catalog: Catalog | None) -> Catalog:
        return await self._pool.run_with_connection(lambda connection: refresh_catalog(connection, previous_catalog))

    async def read_column_statistics(
        self, tables: Sequence[Table]
    ) -> Mapping[TableName, Mapping[str, ColumnStatistics]]:
        return await self._pool.run_with_connection(
            lambda connection: statistics.fetch_column_statistics(connection, tables)
        )

    async def read_frequent_joins(self) -> Sequence[str]:
        return await self._pool.run_with_connection(statement_statistics.fetch_frequent_joins)

    async def explain_query(self, statement: Statement, analyze: bool) -> Plan:
        return await plans.explain_statement(self._pool, statement, analyze)

    async def explain_with_indexes(self, statement: Statement, indexes: Sequence[ProposedIndex]) -> Plan | None:
        return await plans.explain_with_hypothetical_indexes(self._pool, statement, indexes)

    async def check_health(self, catalog: Catalog) -> list[HealthCheckResult]:
        return await health.run_health_checks(self._pool, catalog, self._schemas)

    async def run_in_transaction[T](self, work: Callable[[Transaction], Awaitable[T]], needs_redaction: bool) -> T:
        return await run_in_transaction(self._pool, work, needs_redaction)

    async def get_account(self) -> Account:
        return await self._pool.run_with_connection(account.fetch_account)

    async def close(self) -> None:
        await self._pool.close()
        self.access.close()
