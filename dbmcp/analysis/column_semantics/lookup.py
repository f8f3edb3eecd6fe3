"""Gets the semantics of a table's or a query's columns from a sample of its rows, and caches them with the sample."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from weakref import WeakKeyDictionary

from dbmcp.analysis.column_semantics.inference import infer_column_semantics
from dbmcp.analysis.sampling import TABLE_SAMPLE_CELLS, TABLE_SAMPLE_ROWS, build_sample_sql
from dbmcp.analysis.table_samples import SAMPLE_TIMEOUT_SECONDS, TableSample, get_cached_sample, read_table_samples
from dbmcp.analysis.table_samples.queries import build_sampled_value_sql
from dbmcp.analysis.table_samples.sample import truncate_value
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.errors import DbmcpError
from dbmcp.model.catalog import Column, Table, TableName
from dbmcp.model.rows import Cell
from dbmcp.model.semantics import ColumnSemantics
from dbmcp.model.statistics import ColumnStatistics

type TableSemantics = Mapping[str, ColumnSemantics]  # by column name

STATISTICS_TIMEOUT_SECONDS = 3.0

_semantics_by_sample: WeakKeyDictionary[TableSample, dict[str, ColumnSemantics]] = WeakKeyDictionary()


class _LazyTableSemantics(Mapping[str, ColumnSemantics]):
    """Infers a column's semantics on first access, because most callers need few columns of a table."""

    def __init__(
        self,
        table: Table,
        sample: TableSample | None,
        statistics: Mapping[str, ColumnStatistics],
        has_static_types: bool,
    ) -> None:
        self._has_static_types = has_static_types
        self._table = table
        self._columns = {column.name: column for column in table.columns}
        self._sample = sample
        self._statistics = statistics
        self._semantics = _semantics_by_sample.setdefault(sample, {}) if sample else {}

    @cached_property
    def _values(self) -> Mapping[str, Sequence[Cell]]:
        return self._sample.decode_columns() if self._sample else {}

    def __getitem__(self, name: str) -> ColumnSemantics:
        if name not in self._semantics:
            self._semantics[name] = infer_column_semantics(
                self._table,
                self._columns[name],
                self._values.get(name, ()),
                self._statistics.get(name),
                self._has_static_types,
            )
        return self._semantics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def get_cached_semantics(
    database: Database, table: Table, statistics: Mapping[str, ColumnStatistics] | None = None
) -> TableSemantics:
    """Return the semantics of every column of `table`, with no read.

    They come from its cached sample, or else from types, names and `statistics`.
    """
    sample = get_cached_sample(database, table)
    has_static_types = database.dialect.expressions.has_static_types
    return _LazyTableSemantics(table, sample, {} if sample else statistics or {}, has_static_types)


async def get_column_semantics(
    database: Database, tables: Sequence[Table], timeout_seconds: float = SAMPLE_TIMEOUT_SECONDS
) -> dict[TableName, TableSemantics]:
    """Return the semantics of every column of `tables`. Never raises DbmcpError.

    A table that may not be sampled, or is not sampled before the timeout, gets them from types, names and statistics.
    """
    await read_table_samples(database, tables, timeout_seconds)
    statistics: Mapping[TableName, Mapping[str, ColumnStatistics]] = {}
    if database.settings.sample_values and not database.dialect.has_cheap_reads:
        with suppress(DbmcpError):
            async with enforce_timeout(min(STATISTICS_TIMEOUT_SECONDS, get_remaining_seconds() / 2)):
                statistics = await database.get_statistics([table for table in tables if table.is_stored])
    return {table.name: get_cached_semantics(database, table, statistics.get(table.name)) for table in tables}


async def read_expression_semantics(
    database: Database, table: Table, from_sql: str, columns_by_sql: Mapping[str, Column]
) -> TableSemantics:
    """Return the semantics of SQL expressions, by column name, from the first rows of `from_sql`. It is not cached.

    `from_sql` is a table, a view or `(SELECT …) alias`, and `table` describes it. Each expression's Column gives its
    name and type. The caller decides whether rows may be read. Raises as `Database.run_internal_query` does.
    """
    values = await read_expression_values(database, from_sql, columns_by_sql)
    has_static_types = database.dialect.expressions.has_static_types
    return {
        column.name: infer_column_semantics(table, column, values[column.name], has_static_types=has_static_types)
        for column in columns_by_sql.values()
    }


async def read_expression_values(
    database: Database, from_sql: str, columns_by_sql: Mapping[str, Column]
) -> dict[str, list[Cell]]:
    """Return the values, by column name, from which `read_expression_semantics` infers."""
    values_sql = ", ".join(
        build_sampled_value_sql(database.dialect, sql, column) for sql, column in columns_by_sql.items()
    )
    max_rows = min(TABLE_SAMPLE_ROWS, TABLE_SAMPLE_CELLS // len(columns_by_sql))
    result = await database.run_internal_query(build_sample_sql(values_sql, from_sql, max_rows))
    return {
        column.name: [truncate_value(row[index]) for row in result.rows]
        for index, column in enumerate(columns_by_sql.values())
    }
