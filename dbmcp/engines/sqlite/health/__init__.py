"""SQLite's health checks."""

from collections.abc import Awaitable, Callable

from dbmcp.engines.common.health.indexes import (
    MISSING_PRIMARY_KEYS_TOPIC,
    REDUNDANT_INDEXES_TOPIC,
    UNINDEXED_FOREIGN_KEYS_TOPIC,
)
from dbmcp.engines.common.health.runner import Probe, run_probes
from dbmcp.engines.common.health.tables import KEY_OVERFLOW_TOPIC, STATISTICS_TOPIC, TABLE_SIZES_TOPIC
from dbmcp.engines.sqlite.database_file import DatabaseFile
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.engines.sqlite.health import indexes, integrity, storage, tables
from dbmcp.model.catalog import Catalog
from dbmcp.model.health import HealthCheckResult

type CheckFunction = Callable[[RestrictedConnection], list[HealthCheckResult]]


async def run_health_checks(
    run_on_connection: Callable[[CheckFunction], Awaitable[list[HealthCheckResult]]],
    file: DatabaseFile,
    catalog: Catalog,
) -> list[HealthCheckResult]:
    """Return the result of every check. `run_on_connection` runs a function on a read connection."""

    def build_probe(work: CheckFunction, *topics: str) -> Probe:
        return Probe(topics, lambda: run_on_connection(work))

    def run_checks_needing_row_counts(driver: RestrictedConnection) -> list[HealthCheckResult]:
        counted_catalog = tables.fill_missing_row_counts(driver, catalog)
        return [
            tables.check_stale_statistics(driver, counted_catalog),
            indexes.check_missing_primary_keys(driver, counted_catalog),
            storage.check_journal_mode(driver, file, counted_catalog),
            tables.report_largest_tables(driver, counted_catalog),
        ]

    return await run_probes(
        [
            build_probe(lambda driver: [tables.check_autoincrement_overflow(driver, catalog)], KEY_OVERFLOW_TOPIC),
            build_probe(
                lambda driver: indexes.check_missing_and_redundant_indexes(driver, catalog),
                UNINDEXED_FOREIGN_KEYS_TOPIC,
                REDUNDANT_INDEXES_TOPIC,
            ),
            build_probe(
                lambda driver: [storage.check_free_pages(driver), storage.check_wal_size(file)],
                storage.FREE_PAGES_TOPIC,
                storage.WAL_SIZE_TOPIC,
            ),
            build_probe(
                run_checks_needing_row_counts,
                STATISTICS_TOPIC,
                MISSING_PRIMARY_KEYS_TOPIC,
                storage.JOURNAL_MODE_TOPIC,
                TABLE_SIZES_TOPIC,
            ),
            build_probe(lambda driver: [integrity.check_orphan_rows(driver, catalog)], integrity.ORPHAN_ROWS_TOPIC),
            build_probe(lambda driver: [integrity.check_file_integrity(driver)], integrity.INTEGRITY_TOPIC),
        ]
    )
