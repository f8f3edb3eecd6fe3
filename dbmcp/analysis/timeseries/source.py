"""The rows of a time series: a table or a SELECT, its filter, and its time column."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from zoneinfo import ZoneInfo

from sqlglot import exp

from dbmcp.analysis import hints
from dbmcp.analysis.hints.context import IS_GENERATED, ToolGrouping
from dbmcp.analysis.row_source import RowSource, resolve_row_source, run_with_error_help
from dbmcp.analysis.sampling import CARDINALITY_SAMPLE_ROWS, build_sample_subquery
from dbmcp.analysis.scopes import ScopeResolver
from dbmcp.analysis.timeseries.clock import Clock, TimeExtent, parse_time_extent, read_clock
from dbmcp.analysis.timeseries.sql_arguments import AggregateValue, SqlFragment
from dbmcp.analysis.timeseries.time_selection import SelectedTime, is_small_table, refine_time_format, select_time
from dbmcp.database import Database
from dbmcp.dialect.converted_time_column import build_converted_time_column
from dbmcp.dialect.expressions import NumericValue
from dbmcp.dialect.time_column import TimeColumn
from dbmcp.errors import PolicyError, RequestError
from dbmcp.model.catalog import Table, TableKind
from dbmcp.model.periods import TimeInterval
from dbmcp.model.rows import QueryResult, ResultColumn
from dbmcp.model.time_format import TimeEncoding

MAX_VIEW_DEPTH = 8
MAX_LOW_CARDINALITY_VALUES = 100  # distinct values within CARDINALITY_SAMPLE_ROWS


@dataclass(slots=True)
class FilteredSource:
    """A table or subquery with its filter. Builds and runs the queries on it."""

    database: Database
    label: str
    from_sql: str  # the body of the FROM clause
    table: Table
    _: KW_ONLY
    where: SqlFragment | None = None
    notes: list[str] = field(default_factory=list)  # collected from the queries, for the reply

    @property
    def is_select(self) -> bool:
        return RowSource(self.label, self.from_sql, self.table).is_select

    def build_select_sql(self, columns: str, condition: str = "", trailing_clauses: str = "", join: str = "") -> str:
        """Return `SELECT columns FROM source join WHERE condition AND where trailing_clauses`, without empty parts."""
        filter_sql = self.where.sql if self.where else ""
        conditions = " AND ".join(filter(None, [condition, filter_sql]))
        where_clause = f"WHERE {conditions}" if conditions else ""
        clauses = [f"SELECT {columns} FROM {self.from_sql}", join, where_clause, trailing_clauses]
        return " ".join(filter(None, clauses))

    async def convert_to_number(self, value: AggregateValue) -> NumericValue:
        """Return the SQL that gives the aggregate `value` as a number. A duration is converted to seconds."""
        if isinstance(value.fragment.tree, exp.Count):
            return NumericValue(value.fragment.sql)

        async def read_aggregate_types(aggregates: list[str]) -> QueryResult:
            columns = ", ".join(f"{sql} AS c{index}" for index, sql in enumerate(aggregates))
            # Without the derived table, MySQL 5.7 reports a computed TIME as text.
            return await run_with_error_help(
                self.database, f"SELECT * FROM ({self.build_select_sql(columns, '1 = 0')}) s", 1
            )

        return await self.database.dialect.expressions.convert_aggregate_to_number(
            value.fragment.sql, read_aggregate_types
        )

    async def run_query(self, sql: str, max_rows: int = 100) -> QueryResult:
        """Return the result of `sql` and collect its notes. Raises RequestError if it fails or is truncated."""
        result = await run_with_error_help(self.database, sql, max_rows)
        if result.is_truncated:
            raise RequestError("The series is too large to read. Use a longer period, or a by with shorter values.")
        self.notes += [note for note in result.notes if note not in self.notes]
        return result

    async def collect_hint_notes(
        self, value: SqlFragment, result_text: str | None, by_columns: Sequence[str] = (), window_sql: str = ""
    ) -> list[str]:
        """Return the notes that `query` would add for the caller's SQL, such as one on a join that inflates a sum."""
        condition = window_sql and f"({window_sql})"
        statement = await self.database.validate_single_statement(self.build_select_sql(value.sql, condition))
        if window_sql:
            statement.tree.args["where"].find(exp.Paren, bfs=False).meta[IS_GENERATED] = True
        result = QueryResult([ResultColumn(value.text)], [] if result_text is None else [[result_text]])
        grouping = ToolGrouping(by_columns, self._get_time_column_name())
        return await hints.check_result(self.database, statement, result, grouping)

    def _get_time_column_name(self) -> str:
        return ""


@dataclass(slots=True)
class TimeSeriesSource(FilteredSource):
    """A FilteredSource with its time column."""

    time: SelectedTime
    stores_utc: bool = False  # times without a zone in `time` are read as UTC
    _all_time_formats: frozenset[str] | None = None
    _last_format_scan: tuple[str, frozenset[str]] | None = None  # a condition, and the formats of its rows

    @property
    def time_sql(self) -> str:
        return self.time.sql

    def _get_time_column_name(self) -> str:
        return self.time.column.name

    @property
    def needs_conversion(self) -> bool:
        """Whether the times are text or numbers that the engine's own TimeColumn does not read."""
        return self.time.time_format.encoding is not TimeEncoding.NATIVE

    async def refine_time_format(self, clock: Clock) -> Clock:
        """Correct the sampled format by the other values, and return the clock to use with it.

        Call it after setting `where`. Raises RequestError if the dates are ambiguous.
        """
        await self._refine_sampled_format()
        if clock.zone is None and any(variant.is_instant for variant in self.time.time_format.variants):
            return await read_clock(self.database, "UTC")  # A converted time needs the rules of its zone.
        return clock

    async def _refine_sampled_format(self) -> None:
        row_source = RowSource(self.label, self.from_sql, self.table)
        if not self.needs_conversion:
            # The engine's own TimeColumn reads the sampled values. Only an unreadable value may change the format.
            if not (self.time.sample and await is_small_table(self.database, row_source)):
                return
            if not self.database.dialect.expressions.has_unreadable_time_format(await self.read_time_formats(None)):
                return
        self.time = await refine_time_format(self.database, row_source, self.time, self.where)

    def copy_without_filter(self) -> TimeSeriesSource:
        """Return this source with no `where`. A copy shares `notes` with the original."""
        return replace(self, where=None, _all_time_formats=None, _last_format_scan=None) if self.where else self

    async def has_low_cardinality(self, expression: SqlFragment) -> bool:
        """Return whether `expression` has few distinct values in the first rows.

        Returns False without a query unless it is a column of a stored table that is cheap to read.
        """
        is_stored = not self.is_select and self.table.is_stored and self.database.dialect.has_cheap_reads
        if not (is_stored and isinstance(expression.tree, exp.Column)):
            return False
        sample = build_sample_subquery(f"{expression.sql} AS k", self.from_sql, CARDINALITY_SAMPLE_ROWS, alias="s")
        (row,) = (await run_with_error_help(self.database, f"SELECT count(DISTINCT k) FROM {sample}", 1)).rows
        return int(str(row[0])) <= MAX_LOW_CARDINALITY_VALUES

    async def read_time_formats(self, interval: TimeInterval | None) -> frozenset[str]:
        """Return the storage formats of an untyped time column, within `interval` or, if it is None, in all rows."""
        expressions = self.database.dialect.expressions
        if expressions.has_static_types or self.needs_conversion:
            return frozenset()
        if self._all_time_formats is not None:
            return self._all_time_formats
        condition = f"{self.time_sql} IS NOT NULL"
        known_formats: frozenset[str] = frozenset()
        if interval:
            condition += f" AND {expressions.build_time_range_prefilter_sql(self.time_sql, interval)}"
        elif self._last_format_scan:  # Detection costs more than a GROUP BY, so those rows are not examined again.
            scanned_condition, known_formats = self._last_format_scan
            condition += f" AND NOT ({scanned_condition})"
        result = await self.run_query(
            self.build_select_sql(f"DISTINCT {expressions.build_time_format_detection_sql(self.time_sql)}", condition)
        )
        time_formats = known_formats | {str(time_format) for (time_format,) in result.rows}
        self._last_format_scan = (condition, time_formats)
        self._all_time_formats = None if interval else time_formats
        return time_formats

    async def build_time_column(self, clock: Clock, interval: TimeInterval | None = None) -> TimeColumn:
        """Return the SQL builder for the time column. If `interval` is given, it is valid only for rows within it."""
        expressions = self.database.dialect.expressions
        if self.needs_conversion:
            return build_converted_time_column(
                expressions, self.time_sql, self.time.time_format, clock.zone or ZoneInfo("UTC"), self.time.is_verified
            )
        time_formats = await self.read_time_formats(interval)
        if clock.zone and self.stores_utc:
            return expressions.build_utc_time_column(self.time_sql, clock.zone, time_formats)
        zone = None if clock.is_session_zone else clock.zone
        return expressions.build_time_column(self.time_sql, self.time.column.category, zone, time_formats)

    async def read_time_extent(
        self, time_column: TimeColumn, clock: Clock, interval: TimeInterval | None = None
    ) -> TimeExtent | None:
        """Return the first and the last time within `interval` or of all rows, or None if there is no row."""
        expressions = self.database.dialect.expressions
        condition = time_column.build_extent_condition_sql()
        if expressions.has_static_types and not self.needs_conversion:
            condition = expressions.build_valid_time_condition_sql(self.time_sql)
        sql = self.build_select_sql(
            ", ".join(time_column.build_min_max_sql()),
            time_column.build_range_condition_sql(interval) if interval else condition,
        )
        (row,) = (await self.run_query(sql)).rows
        return parse_time_extent(row, clock)

    async def count_rows_without_time(self) -> tuple[int, int]:
        """Return the number of rows whose time is NULL, and the number whose time cannot be parsed."""
        time_sql = self.time_sql
        expressions = self.database.dialect.expressions
        condition = f"{time_sql} IS NULL"
        if self.needs_conversion:
            unreadable_sql = expressions.time_converter.build_unreadable_condition_sql(time_sql, self.time.time_format)
            if not self.time.is_verified or self.time.time_format.unreadable_values:
                condition = f"({condition} OR {unreadable_sql})"
        elif self._all_time_formats is None or expressions.has_unreadable_time_format(self._all_time_formats):
            condition = f"({condition} OR NOT ({expressions.build_valid_time_condition_sql(time_sql)}))"
        sql = self.build_select_sql(f"count(*), count({time_sql})", condition)
        (row,) = (await run_with_error_help(self.database, sql, 1)).rows
        row_count, unreadable_count = (int(str(cell)) for cell in row)
        return row_count - unreadable_count, unreadable_count


async def resolve_source(
    database: Database, table_or_select: str, time_column: str | None, clock: Clock
) -> TimeSeriesSource:
    """Return the source for a table name or a SELECT, with its time column.

    Raises RequestError or PolicyError if `table_or_select` or `time_column` is invalid.
    """
    catalog = await database.get_catalog()
    row_source = await resolve_row_source(database, catalog, table_or_select)
    source = TimeSeriesSource(database, *row_source, await select_time(database, catalog, row_source, time_column))
    if clock.zone and clock.zone.key != "UTC":
        source.stores_utc = await _is_utc_column(source)
    return source


async def _is_utc_column(source: TimeSeriesSource) -> bool:
    """Return whether the time column stores UTC without a zone, tracing it through views and subqueries."""
    database, column = source.database, source.time.column
    expressions = database.dialect.expressions
    if not source.is_select and source.table.kind is not TableKind.VIEW:
        return expressions.is_stored_in_utc(column)
    scopes = ScopeResolver(await database.get_catalog())
    sql = source.build_select_sql(source.time_sql)
    for _ in range(MAX_VIEW_DEPTH):
        try:
            select = (await database.parse_sql(sql)).statements[0].tree
        except PolicyError:  # a view definition that the parser cannot read
            return False
        origin = scopes.resolve_column_origin(select.expressions[0]) if isinstance(select, exp.Select) else None
        if origin is None:
            return False
        if origin.table.kind is not TableKind.VIEW:
            return expressions.is_stored_in_utc(origin.column)
        # Match by position, as in `SELECT b FROM (definition) AS v (a, b)`: CREATE VIEW may rename the columns.
        names = ", ".join(
            database.dialect.identifier_rules.quote_name(view_column.name) for view_column in origin.table.columns
        )
        name = database.dialect.identifier_rules.quote_name(origin.column.name)
        sql = f"SELECT {name} FROM ({origin.table.definition.rstrip('; \n')}\n) AS v ({names})"
    return False
