"""The health checks of MySQL and MariaDB."""

from collections.abc import Callable

from dbmcp.engines.common.health.indexes import (
    MISSING_PRIMARY_KEYS_TOPIC,
    REDUNDANT_INDEXES_TOPIC,
    UNINDEXED_FOREIGN_KEYS_TOPIC,
    UNUSED_INDEXES_TOPIC,
)
from dbmcp.engines.common.health.runner import Probe, run_probes
from dbmcp.engines.common.health.sessions import CONNECTIONS_TOPIC, LOCK_WAITS_TOPIC, LONG_TRANSACTIONS_TOPIC
from dbmcp.engines.common.health.statements import SLOW_STATEMENTS_TOPIC
from dbmcp.engines.common.health.tables import KEY_OVERFLOW_TOPIC, STATISTICS_TOPIC, TABLE_SIZES_TOPIC
from dbmcp.engines.common.pool import Pool
from dbmcp.engines.mysql.connection import Connection
from dbmcp.engines.mysql.health import activity, indexes, tables
from dbmcp.engines.mysql.health.context import HealthContext
from dbmcp.engines.mysql.session import Session
from dbmcp.model.catalog import Catalog
from dbmcp.model.health import HealthCheckResult


async def run_health_checks(pool: Pool[Connection], catalog: Catalog) -> list[HealthCheckResult]:
    """Run all health checks on the tables in `catalog`, and return their results."""
    context = await pool.run_with_connection(
        lambda connection: connection.run_on_thread(lambda session: HealthContext(session, catalog))
    )

    def build_probe(check: Callable[[Session, HealthContext], list[HealthCheckResult]], *topics: str) -> Probe:
        return Probe(
            topics,
            lambda: pool.run_with_connection(
                lambda connection: connection.run_on_thread(lambda session: check(session, context))
            ),
        )

    return await run_probes(
        [
            build_probe(activity.check_locks_and_transactions, LOCK_WAITS_TOPIC, LONG_TRANSACTIONS_TOPIC),
            build_probe(activity.check_connections, CONNECTIONS_TOPIC),
            build_probe(activity.check_slowest_statements, SLOW_STATEMENTS_TOPIC),
            build_probe(
                tables.check_tables,
                KEY_OVERFLOW_TOPIC,
                tables.NON_TRANSACTIONAL_TABLES,
                tables.BUFFER_POOL,
                TABLE_SIZES_TOPIC,
            ),
            build_probe(tables.check_stale_statistics, STATISTICS_TOPIC),
            build_probe(
                indexes.check_indexes,
                UNINDEXED_FOREIGN_KEYS_TOPIC,
                MISSING_PRIMARY_KEYS_TOPIC,
                REDUNDANT_INDEXES_TOPIC,
                UNUSED_INDEXES_TOPIC,
            ),
        ]
    )
