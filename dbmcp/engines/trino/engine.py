"""Trino's implementation of the engine interface."""

from collections.abc import Mapping, Sequence

from dbmcp.config.settings import Settings
from dbmcp.engines.common.pool import Pool
from dbmcp.engines.trino.catalog import CatalogReader
from dbmcp.engines.trino.connection import Connection
from dbmcp.engines.trino.connection_config import ConnectionConfig
from dbmcp.engines.trino.dialect import build_dialect
from dbmcp.engines.trino.plans import parse_plan
from dbmcp.engines.trino.statistics import read_statistics
from dbmcp.engines.trino.values import format_sql_literal
from dbmcp.guard import Statement
from dbmcp.model.catalog import Catalog, Table, TableName
from dbmcp.model.health import Account
from dbmcp.model.plans import Plan
from dbmcp.model.pseudonyms import MaskKey
from dbmcp.model.rows import MAX_VALUE_BYTES, RowSink
from dbmcp.model.statistics import ColumnStatistics
from dbmcp.result_collector import ResultCollector

# Metadata has its own pool, so that a few slow catalogs delay neither queries nor the other catalogs.
METADATA_POOL_SIZE = 8


class TrinoEngine:
    """The read-only engine for one Trino cluster."""

    def __init__(self, config: ConnectionConfig, settings: Settings) -> None:
        self.dialect = build_dialect(config.schema)
        self.access = config.access
        self._config = config
        self._query_pool = Pool(lambda: Connection(config, settings.timezone), settings.pool_size)
        self._metadata_pool = Pool(lambda: Connection(config, settings.timezone), METADATA_POOL_SIZE)
        self._catalog_reader = CatalogReader(self._fetch_metadata_rows, config, settings, is_exhaustive=False)
        self._exhaustive_catalog_reader = CatalogReader(self._fetch_metadata_rows, config, settings, is_exhaustive=True)

    async def stream_query(self, statement: Statement, sink: RowSink, limit: int | None) -> list[str]:
        return await self._stream_with_prefix("", statement, sink, limit)

    async def read_catalog(self, previous_catalog: Catalog | None) -> Catalog:
        return await self._catalog_reader.read_catalog(previous_catalog)

    async def read_exhaustive_catalog(self, previous_catalog: Catalog | None) -> Catalog:
        return await self._exhaustive_catalog_reader.read_catalog(previous_catalog)

    async def read_column_statistics(
        self, tables: Sequence[Table]
    ) -> Mapping[TableName, Mapping[str, ColumnStatistics]]:
        return await read_statistics(self._fetch_metadata_rows, tables)

    async def explain_query(self, statement: Statement, analyze: bool) -> Plan:
        collector = ResultCollector(1, MAX_VALUE_BYTES)
        await self._stream_with_prefix("EXPLAIN ANALYZE " if analyze else "EXPLAIN ", statement, collector, None)
        return parse_plan(str(collector.result.rows[0][0]), statement.tree, statement.needs_redaction)

    async def get_account(self) -> Account:
        ((user,),) = await self._fetch_metadata_rows("SELECT current_user")
        verification = "certificate and name verified" if self._config.tls_verification else "certificate not verified"
        return Account(
            user,
            f"HTTPS, {verification}" if self._config.uses_https else "none (HTTP)",
            "unless its access control forbids it, which Trino does not tell",
            f'First among the "catalogs" in the access control\'s rules: {{"user": "{user}", "allow": "read-only"}}',
        )

    async def close(self) -> None:
        await self._query_pool.close()
        await self._metadata_pool.close()
        self.access.close()

    async def _stream_with_prefix(
        self, prefix: str, statement: Statement, sink: RowSink, limit: int | None
    ) -> list[str]:
        # The mask key is a literal, because EXPLAIN ANALYZE takes no parameters.
        markers = [format_sql_literal(value) if isinstance(value, MaskKey) else "?" for value in statement.bound_values]
        sql = prefix + statement.build_sql_with_literals(markers, limit)
        if values := [value for value in statement.bound_values if not isinstance(value, MaskKey)]:
            sql = f"EXECUTE IMMEDIATE {format_sql_literal(sql)} USING {', '.join(map(format_sql_literal, values))}"
        return await self._query_pool.run_with_connection(
            lambda connection: connection.run_on_thread(lambda session: session.stream_query(sql, sink))
        )

    async def _fetch_metadata_rows(self, sql: str) -> list[list[str]]:
        return await self._metadata_pool.run_with_connection(
            lambda connection: connection.run_on_thread(lambda session: session.fetch_rows(sql))
        )
