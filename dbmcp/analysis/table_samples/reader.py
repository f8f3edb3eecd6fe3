"""Reads the row counts and samples of several tables in few round trips. A table or column that fails is omitted."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from dbmcp.analysis.failure_isolation import BisectingReader
from dbmcp.analysis.sampling import TABLE_SAMPLE_CELLS, iter_spread_samples
from dbmcp.analysis.table_samples import queries
from dbmcp.analysis.table_samples.queries import SampleQuery
from dbmcp.analysis.table_samples.sample import TableSample
from dbmcp.database import Database
from dbmcp.errors import PolicyError, RequestError
from dbmcp.model.catalog import Column, Table, TableName
from dbmcp.model.rows import Row

MAX_CELLS_PER_STATEMENT = 2 * TABLE_SAMPLE_CELLS
_MAX_RESULT_BYTES = 16_000_000  # never reached: the number and the length of the cells are bounded


async def count_table_rows(database: Database, tables: Sequence[Table]) -> dict[TableName, int]:
    """Return the row count of each readable table, capped at `get_count_limit`."""
    row_counts = {}

    async def read_counts(batch: Sequence[Table]) -> None:
        result = await database.run_internal_query(queries.build_row_counts_sql(database.dialect, batch))
        for table, row_count in zip(batch, result.rows[0], strict=True):
            row_counts[table.name] = int(row_count or 0)

    await BisectingReader(read_counts, lambda table, error: None).read_batch(tables)
    return row_counts


@dataclass(frozen=True, slots=True)
class SampleReader:
    """Passes each sample to `store_sample` as soon as it is read, so that a timeout loses only one statement."""

    database: Database
    store_sample: Callable[[SampleQuery, TableSample], None]

    async def read_samples(self, sample_queries: Sequence[SampleQuery]) -> None:
        """Read and store a sample for each of `sample_queries`."""
        batched_queries = []
        for query in sample_queries:
            if not (query.columns and query.row_count):
                self._store_rows(query, [])
            elif not await self._read_spread_sample(query):
                batched_queries.append(query)
        failed_queries: list[SampleQuery] = []
        reader = BisectingReader(self._read_batch, lambda query, error: failed_queries.append(query))
        for batch in _iter_batches(batched_queries):
            await reader.read_batch(batch)
        for query in failed_queries:
            await self._read_readable_columns(query)

    async def _read_batch(self, batch: Sequence[SampleQuery]) -> None:
        for query, rows in zip(batch, await self._fetch_rows(batch), strict=True):
            self._store_rows(query, rows)

    async def _read_spread_sample(self, query: SampleQuery) -> bool:
        """Sample a large table that has no key by the dialect's method. Return whether a sample was stored."""
        table = query.table
        if not queries.is_large_table(table) or queries.has_sortable_key(table) or query.row_count <= query.max_rows:
            return False
        table_sql = queries.build_table_sql(self.database.dialect, table)
        fraction = 2 * query.max_rows / (table.row_estimate or 1)
        with suppress(RequestError, PolicyError):
            async for from_sql in iter_spread_samples(self.database, table, table_sql, fraction):
                query = query._replace(spread_from_sql=from_sql)
                [rows] = await self._fetch_rows([query])
                if len(rows) >= query.max_rows // 3:
                    self._store_rows(query, rows[:: (len(rows) - 1) // query.max_rows + 1])
                    return True
                break  # A later method may scan the table.
        return False

    async def _read_readable_columns(self, query: SampleQuery) -> None:
        unreadable_columns: list[Column] = []

        async def read_columns(columns: Sequence[Column]) -> None:
            await self._fetch_rows([query._replace(columns=columns)])

        reader = BisectingReader(read_columns, lambda column, error: unreadable_columns.append(column))
        await reader.read_halves(query.columns)
        query = query._replace(columns=[column for column in query.columns if column not in unreadable_columns])
        with suppress(RequestError, PolicyError):
            if query.columns:
                await self._read_batch([query])
                return
        self._store_rows(query._replace(columns=[]), [])

    async def _fetch_rows(self, batch: Sequence[SampleQuery]) -> list[list[Row]]:
        statement = await self.database.validate_single_statement(
            queries.build_samples_sql(self.database.dialect, batch)
        )
        result = await self.database.run_statement(statement, MAX_CELLS_PER_STATEMENT, _MAX_RESULT_BYTES)
        rows_by_query: dict[int, list[Row]] = defaultdict(list)
        for row in result.rows:
            index = int(row[0] or 0)
            rows_by_query[index].append(row[1 : len(batch[index].columns) + 1])
        return [rows_by_query[index] for index in range(len(batch))]

    def _store_rows(self, query: SampleQuery, rows: Sequence[Row]) -> None:
        has_all_rows = bool(query.columns) and len(rows) == query.row_count <= query.max_rows
        names = [column.name for column in query.columns]
        self.store_sample(query, TableSample.from_rows(names, rows, has_all_rows, bool(query.spread_from_sql)))


def _iter_batches(sample_queries: Sequence[SampleQuery]) -> Iterator[list[SampleQuery]]:
    """Yield batches of at most MAX_CELLS_PER_STATEMENT cells. Tables of similar width need the least padding."""
    batch: list[SampleQuery] = []
    row_count = 0
    for query in sorted(sample_queries, key=lambda query: len(query.columns)):
        query_row_count = min(query.row_count, query.max_rows)
        if batch and (row_count + query_row_count) * len(query.columns) > MAX_CELLS_PER_STATEMENT:
            yield batch
            batch = []
            row_count = 0
        batch.append(query)
        row_count += query_row_count
    if batch:
        yield batch
