"""The rows to profile: a table or a SELECT, its filter, and the samples that may stand for them."""

from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dbmcp.analysis import sampling
from dbmcp.analysis.row_source import RowSource, resolve_row_source, run_with_error_help
from dbmcp.analysis.timeseries.sql_arguments import parse_where_argument
from dbmcp.database import Database
from dbmcp.errors import PolicyError, RequestError
from dbmcp.escaping import escape_control_characters
from dbmcp.model.catalog import Catalog, Table
from dbmcp.worker import run_in_worker
lazy from dbmcp.analysis.column_lineage import ColumnLineage, trace_result_columns


class SpreadSample(NamedTuple):
    """A sample that is distributed over the whole table."""

    from_sql: str
    row_estimate: int  # of all the rows that it stands for


@dataclass(frozen=True, slots=True)
class ProfileSource:
    """A table or a SELECT with an optional filter."""

    database: Database
    catalog: Catalog
    rows: RowSource
    where_sql: str = ""  # the caller's condition, parenthesized
    lineages: Mapping[str, ColumnLineage] = field(default_factory=dict)  # by column name; only for a SELECT

    @property
    def table(self) -> Table:
        return self.rows.table

    @property
    def from_sql(self) -> str:
        """The body of a FROM clause for all the rows that match the filter."""
        return self._add_filter(self.rows.from_sql)

    async def iter_samples(self, sample_rows: int, max_full_scan_rows: int) -> AsyncIterator[SpreadSample]:
        """Yield samples of about `sample_rows` matching rows, cheapest first, or none if a full scan is possible."""
        table_rows = self.table.row_estimate or 0
        if table_rows <= max_full_scan_rows:
            return
        with suppress(RequestError, PolicyError):  # The key may be unreadable.
            row_estimate = table_rows
            if self.where_sql:
                if await self._count_rows(self.from_sql, max_full_scan_rows + 1) <= max_full_scan_rows:
                    return
                row_estimate = max(await self._estimate_matching_rows(table_rows, sample_rows), max_full_scan_rows + 1)
            async for from_sql in self._iter_filtered_samples(sample_rows / row_estimate):
                yield SpreadSample(from_sql, row_estimate)

    async def _estimate_matching_rows(self, table_rows: int, sample_rows: int) -> int:
        """Return `table_rows` times the fraction of a sample that matches the filter."""
        max_rows = 2 * sample_rows
        async for from_sql in self._iter_table_samples(sample_rows / table_rows):
            row_count = await self._count_rows(from_sql, max_rows)
            if sample_rows / 10 < row_count < max_rows:
                return table_rows * await self._count_rows(self._add_filter(from_sql), row_count) // row_count
        return table_rows

    async def _iter_filtered_samples(self, fraction: float) -> AsyncIterator[str]:
        async for from_sql in self._iter_table_samples(fraction):
            yield self._add_filter(from_sql)

    def _iter_table_samples(self, fraction: float) -> AsyncIterator[str]:
        return sampling.iter_spread_samples(self.database, self.table, self.rows.from_sql, fraction)

    async def _count_rows(self, from_sql: str, max_rows: int) -> int:
        return await sampling.count_rows_up_to(self.database, from_sql, max_rows, "sample_rows")

    def _add_filter(self, from_sql: str) -> str:
        """`t WHERE a OR b` becomes `t WHERE (a OR b) AND (filter)`."""
        if not self.where_sql:
            return from_sql
        prefix = f"{self.rows.from_sql} WHERE "
        if from_sql.startswith(prefix):
            return f"{prefix}({from_sql.removeprefix(prefix)}) AND {self.where_sql}"
        return f"{from_sql} WHERE {self.where_sql}"


async def resolve_profile_source(
    database: Database, catalog: Catalog, table_or_select: str, where: str | None
) -> ProfileSource:
    """Return the source for the `table` and `where` arguments. Raises RequestError or PolicyError if one is invalid."""
    rows = await resolve_row_source(database, catalog, table_or_select)
    if not rows.table.columns:
        label = escape_control_characters(rows.label)
        raise RequestError(f"{label} has no columns that can be read. {rows.table.read_error}".strip())
    if rows.is_select:
        source = await _build_select_source(database, catalog, rows)
    else:
        table = replace(rows.table, row_estimate=await database.estimate_row_count(rows.table))
        source = ProfileSource(database, catalog, rows._replace(table=table))
    if where and where.strip():
        rules = database.dialect.guard_rules
        condition = await run_in_worker(
            lambda: parse_where_argument(where, rows.table, catalog.identifier_rules, rules)
        )
        source = replace(source, where_sql=f"({condition.text})")
        # An invalid condition fails here, with a suggested fix.
        await run_with_error_help(database, sampling.build_sample_sql("1", source.from_sql, 0), 1)
    return source


async def _build_select_source(database: Database, catalog: Catalog, rows: RowSource) -> ProfileSource:
    """Return the source for a SELECT. A result column that copies a catalog column gets its type and its mask."""
    names = [column.name for column in rows.table.columns]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        name = escape_control_characters(duplicates[0])
        raise RequestError(f"The SELECT has several columns named {name}. Give each its own alias.")
    query = (await database.parse_sql(f"SELECT * FROM {rows.from_sql}")).statements[0].tree
    lineages = await run_in_worker(lambda: trace_result_columns(catalog, query, names))
    columns = []
    for column, lineage in zip(rows.table.columns, lineages, strict=True):
        if lineage.is_copy:
            ((_, origin),) = lineage.origins
            columns.append(origin._replace(name=column.name, is_nullable=True))
        else:
            columns.append(column)
    table = replace(rows.table, columns=columns)
    return ProfileSource(
        database, catalog, rows._replace(table=table), lineages=dict(zip(names, lineages, strict=True))
    )
