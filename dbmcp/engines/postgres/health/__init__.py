"""PostgreSQL's health checks. None waits for a table lock, because they are most needed during lock contention."""

from collections.abc import Awaitable, Callable, Sequence

from dbmcp.engines.common.health.indexes import (
    MISSING_PRIMARY_KEYS_TOPIC,
    REDUNDANT_INDEXES_TOPIC,
    UNINDEXED_FOREIGN_KEYS_TOPIC,
    UNUSED_INDEXES_TOPIC,
)
from dbmcp.engines.common.health.runner import Probe, run_probes
from dbmcp.engines.common.health.sessions import LOCK_WAITS_TOPIC, LONG_TRANSACTIONS_TOPIC
from dbmcp.engines.common.health.statements import SLOW_STATEMENTS_TOPIC
from dbmcp.engines.common.health.tables import KEY_OVERFLOW_TOPIC, STATISTICS_TOPIC, TABLE_SIZES_TOPIC
from dbmcp.engines.common.pool import Pool
from dbmcp.engines.postgres.connection import Connection
from dbmcp.engines.postgres.health import activity, indexes, sequences, server, tables
from dbmcp.engines.postgres.health.context import HealthContext, read_health_context
from dbmcp.model.catalog import Catalog
from dbmcp.model.health import HealthCheckResult


async def run_health_checks(
    pool: Pool[Connection], catalog: Catalog, schemas: Sequence[str]
) -> list[HealthCheckResult]:
    """Return the results of all checks. A check that cannot run has a skip reason."""
    context = await pool.run_with_connection(lambda connection: read_health_context(connection, catalog, schemas))

    def build_probe(
        check: Callable[[Connection, HealthContext], Awaitable[list[HealthCheckResult]]], *topics: str
    ) -> Probe:
        return Probe(topics, lambda: pool.run_with_connection(lambda connection: check(connection, context)))

    return await run_probes(
        [
            build_probe(activity.check_sessions, LOCK_WAITS_TOPIC, LONG_TRANSACTIONS_TOPIC),
            build_probe(server.check_wraparound_connections_and_cache, *server.RESOURCE_TOPICS),
            build_probe(server.check_replication, server.REPLICATION_LAG_TOPIC),
            build_probe(sequences.check_sequence_overflow, KEY_OVERFLOW_TOPIC),
            build_probe(activity.check_slow_statements, SLOW_STATEMENTS_TOPIC),
            build_probe(
                indexes.check_indexes,
                indexes.INVALID_INDEXES_TOPIC,
                UNINDEXED_FOREIGN_KEYS_TOPIC,
                MISSING_PRIMARY_KEYS_TOPIC,
                REDUNDANT_INDEXES_TOPIC,
                UNUSED_INDEXES_TOPIC,
            ),
            build_probe(tables.check_tables, STATISTICS_TOPIC, tables.DEAD_ROWS_TOPIC, TABLE_SIZES_TOPIC),
        ]
    )
