"""A bounded sample of each table's rows, cached for each Database until the table changes.

A sample holds private values too. Check the sensitivity of a value before showing it.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from dbmcp.analysis.failure_isolation import iter_shrinking_batches, run_concurrent_readers
from dbmcp.analysis.table_samples.cache import SampleCache
from dbmcp.analysis.table_samples.queries import SampleQuery, is_large_table, list_sampled_columns
from dbmcp.analysis.table_samples.reader import SampleReader, count_table_rows
from dbmcp.analysis.table_samples.sample import TableSample
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout, get_call_start_time, get_remaining_seconds
from dbmcp.errors import DbmcpError
from dbmcp.model.catalog import Table, TableName

__all__ = [
    "SAMPLE_TIMEOUT_SECONDS",
    "TableSample",
    "can_sample_table",
    "get_cached_sample",
    "get_current_row_count",
    "read_table_samples",
]

SAMPLE_TIMEOUT_SECONDS = 0.5
TABLES_PER_BATCH = 16

_caches: WeakKeyDictionary[Database, SampleCache] = WeakKeyDictionary()


def can_sample_table(database: Database, table: Table) -> bool:
    """Return whether the settings, the engine and the kind of `table` allow reading a sample of it."""
    is_readable = table.is_stored and bool(table.columns) and not table.read_error
    return is_readable and database.settings.sample_values and database.dialect.has_cheap_reads


def get_cached_sample(database: Database, table: Table) -> TableSample | None:
    """Return the latest sample of `table`, or None. It reads nothing, and is the same object until the rows change."""
    cache = _caches.get(database)
    entry = cache.get_entry(table) if cache else None
    return entry.sample if entry else None


def get_current_row_count(database: Database, table: Table) -> int | None:
    """Return the row count that `read_table_samples` found during the current call, or None if it found none.

    For a table with more than SCHEMA_FULL_SCAN_ROWS rows, it is that number plus one.
    """
    cache = _caches.get(database)
    entry = cache.get_entry(table) if cache else None
    if entry is None or entry.validated_at < get_call_start_time() or is_large_table(table):
        return None
    return entry.row_count


async def read_table_samples(
    database: Database,
    tables: Sequence[Table],
    timeout_seconds: float = SAMPLE_TIMEOUT_SECONDS,
    max_age: float = 0,
    refreshed_cells: int = 0,
) -> dict[TableName, TableSample]:
    """Return the samples of `tables`, after reading those that are missing or outdated. Never raises DbmcpError.

    A table is absent if `can_sample_table` is false, or if the timeout came first; a later call then continues.
    A sample that was validated at most `max_age` seconds before the current call costs no query. Validation
    does not detect an UPDATE, so the oldest samples are read again, up to `refreshed_cells` cells.
    """
    cache = _caches.setdefault(database, SampleCache(database.is_per_caller))
    tables = [table for table in tables if can_sample_table(database, table)]
    cache.expire_oldest_entries(tables, refreshed_cells)
    batches = _iter_pending_batches(cache, tables, get_call_start_time() - max_age)
    with suppress(DbmcpError):
        async with enforce_timeout(min(timeout_seconds, get_remaining_seconds() / 2)):
            read_batches = partial(_refresh_batches, database, cache, batches)
            await run_concurrent_readers(read_batches, database.settings.pool_size)
    return {table.name: entry.sample for table in tables if (entry := cache.get_entry(table))}


def _iter_pending_batches(
    cache: SampleCache, tables: Sequence[Table], min_validated_at: float
) -> Iterator[Sequence[Table]]:
    """Yield batches of the tables to read or validate, those without a sample first.

    After a timeout, a batch is divided and read last, so that one slow or locked table does not block the others.
    """

    def get_validation_time(table: Table) -> float:
        entry = cache.get_entry(table)
        return entry.validated_at if entry else float("-inf")

    def get_failure_count(table: Table) -> int:
        return cache.unfinished_reads[table.name]

    pending_tables = [table for table in tables if get_validation_time(table) < min_validated_at]
    pending_tables.sort(key=lambda table: (get_failure_count(table), get_validation_time(table)))
    yield from iter_shrinking_batches(pending_tables, get_failure_count, TABLES_PER_BATCH)


async def _refresh_batches(database: Database, cache: SampleCache, batches: Iterator[Sequence[Table]]) -> None:
    reader = SampleReader(database, lambda query, sample: cache.store_sample(query.table, sample, query.row_count))
    with suppress(DbmcpError):
        for batch in batches:
            cache.unfinished_reads.update(table.name for table in batch)
            row_counts = await count_table_rows(database, batch)
            sample_queries = []
            for table in batch:
                row_count = row_counts.get(table.name)
                entry = cache.get_entry(table)
                if entry and entry.is_current(table, row_count):
                    entry.validated_at = time.monotonic()
                    del cache.unfinished_reads[table.name]
                elif row_count is None:
                    cache.store_sample(table, TableSample.from_rows([], [], has_all_rows=False), row_count)
                else:
                    sample_queries.append(SampleQuery(table, list_sampled_columns(table), row_count))
            await reader.read_samples(sample_queries)
