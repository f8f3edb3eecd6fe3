"""The input of a check: the query, its result, the catalog, and database reads within a time budget."""

import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.hints.catalog_cache import read_catalog_for_query, resolve_tables
from dbmcp.analysis.hints.prefilter import has_only_zeros
from dbmcp.analysis.hints.probes import ProbeSource
from dbmcp.analysis.hints.selects import Conjunct, ResolvedSelect, resolve_selects
from dbmcp.analysis.sampling import HINT_FULL_SCAN_ROWS, HINT_PROBE_ROWS, HINT_SAMPLE_ROWS
from dbmcp.analysis.scopes import ColumnOrigin, FromItem, ScopeResolver, find_referenced_cte
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.errors import CallTimeoutError, DbmcpError, PolicyError
from dbmcp.model.catalog import Catalog, Column, Table, TableKind, TableName
from dbmcp.model.health import SAMPLE_ALIAS
from dbmcp.model.rows import QueryResult, Row
from dbmcp.model.statistics import ColumnStatistics
from dbmcp.render.text import collapse_whitespace, truncate_to_length
from dbmcp.worker import call_on_event_loop

READ_BUDGET_SECONDS = 1.0  # total for all reads about one statement
STATISTICS_BUDGET_SECONDS = 2.0  # replaces READ_BUDGET_SECONDS if only statistics can be read
MIN_READ_SECONDS = 0.002
SLOW_READ_BUDGET_FRACTION = 1 / 3
MAX_EXCERPT_LENGTH = 70
READ_FAILED = "a read failed"
IS_GENERATED = "is_generated"  # the key in a node's `meta` that marks a condition which a tool wrote
# A query of a large table that took less than this used an index, so a probe with its conditions may be fast too.
INDEXED_QUERY_SECONDS = 0.01
INDEXED_PROBE_BUDGET_FRACTION = 0.05


@dataclass(slots=True)
class _TimeBudget:
    remaining_seconds: float

    async def run_within_budget[T](self, read: Callable[[], Awaitable[T]], budget_fraction: float = 1) -> T:
        """Return the result of `read`, and subtract its duration from the budget.

        Raise CallTimeoutError after `budget_fraction` of the remaining budget, or before the analysis itself times out.
        """
        timeout_seconds = min(self.remaining_seconds * budget_fraction, get_remaining_seconds() / 2)
        if timeout_seconds <= MIN_READ_SECONDS:
            raise CallTimeoutError("The time budget for reads by hints is exhausted.")
        start_time = time.monotonic()
        try:
            async with enforce_timeout(timeout_seconds):
                return await read()
        finally:
            self.remaining_seconds -= time.monotonic() - start_time


class ToolGrouping(NamedTuple):
    """The columns by which a tool such as `trend` groups the rows of the checked statement."""

    by_columns: Collection[str]
    time_column: str  # by periods, so that a group may have several of its values


class HintContext:
    """The state shared by the checks of one query. Use it on a worker thread: its methods block on the event loop."""

    def __init__(self, database: Database, text: str, tree: exp.Expr, result: QueryResult) -> None:
        self.database = database
        self.text = text
        self.tree = tree.unnest()
        self.result = result
        self.differences = database.dialect.differences
        self.identifier_rules = database.dialect.identifier_rules
        self.grouping: ToolGrouping | None = None
        self.selects_write_targets = False  # the query stands for an UPDATE or DELETE, whose joins are filters
        self.skip_reasons: list[str] = []  # why a part of the current check could not run
        self.sample_sql_by_table: dict[TableName, str] = {}  # the cache of `probe_samples`
        self._scopes: ScopeResolver | DbmcpError | None = None
        self._budget = _TimeBudget(
            READ_BUDGET_SECONDS if database.dialect.has_cheap_reads else STATISTICS_BUDGET_SECONDS
        )
        self._rows_by_sql: dict[str, list[Row]] = {}
        self._skip_reasons_by_sql: dict[str, list[str]] = {}  # of the reads that failed, which are not tried again

    @cached_property
    def selects(self) -> list[ResolvedSelect]:
        """The SELECTs of the query with their sources, joins and conjuncts, outermost first."""
        return resolve_selects(self.get_scopes(), self.tree)

    def parse_view(self, view: Table) -> HintContext | None:
        """Return a context for the definition of `view` with the same time budget, or None if the guard refuses it."""
        try:
            if self.database.has_hide_policy:  # A note must not quote a definition that reads something hidden.
                call_on_event_loop(lambda: self.database.validate_single_statement(view.definition))
            parsed = call_on_event_loop(lambda: self.database.parse_sql(view.definition))
        except PolicyError:
            self.skip_reasons.append("a view's definition cannot be read")
            return None
        view_context = HintContext(self.database, view.definition, parsed.statements[0].tree, self.result)
        view_context._budget = self._budget
        view_context.skip_reasons = self.skip_reasons
        view_context._scopes = ScopeResolver(self.get_scopes().catalog)
        return view_context

    def get_scopes(self) -> ScopeResolver:
        """Return the resolver, reading the catalog on the first call. Raise DbmcpError if that read failed."""
        if self._scopes is None:
            try:
                self._scopes = ScopeResolver(read_catalog_for_query(self.database, self.tree))
            except DbmcpError as error:
                self._scopes = error  # cached, so that the next check does not wait for the catalog again
        if isinstance(self._scopes, DbmcpError):
            raise self._scopes
        return self._scopes

    def refresh_scopes(self) -> ScopeResolver:
        """Return a new resolver over a fresh catalog. Raise DbmcpError if the read fails."""
        self._scopes = ScopeResolver(call_on_event_loop(lambda: self.database.get_catalog_with_short_timeout(0)))
        return self._scopes

    def can_read_rows(self) -> bool:
        """Return whether reads are cheap and the budget is not exhausted. Record a skip reason if it is exhausted."""
        if self._budget.remaining_seconds <= MIN_READ_SECONDS:
            self.skip_reasons.append("timed out")
            return False
        return self.database.dialect.has_cheap_reads

    def try_read_rows(self, sql: str, may_be_slow: bool = False) -> list[Row] | None:
        """Return the rows of `sql`, or None if reads are expensive or this one fails or times out.

        `may_be_slow` marks a read that may scan a large table. It is made only to explain an empty result, or with a
        short timeout if the query itself was fast. Otherwise it would multiply the query's cost, and is omitted.
        """
        is_optional = may_be_slow and not has_only_zeros(self.result)
        if is_optional and self.result.duration_seconds > INDEXED_QUERY_SECONDS:
            return None
        budget_fraction = SLOW_READ_BUDGET_FRACTION if may_be_slow else 1

        async def read_rows() -> list[Row]:
            statement = await self.database.validate_single_statement(f"SELECT * FROM ({sql}) AS {SAMPLE_ALIAS}")
            result = await self._budget.run_within_budget(
                lambda: self.database.run_statement(statement, HINT_SAMPLE_ROWS),
                INDEXED_PROBE_BUDGET_FRACTION if is_optional else budget_fraction,
            )
            return result.rows

        if sql not in self._rows_by_sql and sql not in self._skip_reasons_by_sql and self.can_read_rows():
            try:
                self._rows_by_sql[sql] = call_on_event_loop(read_rows)
            except CallTimeoutError:
                self._skip_reasons_by_sql[sql] = [] if is_optional else ["timed out"]
            except DbmcpError:
                self._skip_reasons_by_sql[sql] = [READ_FAILED]
        self.skip_reasons.extend(self._skip_reasons_by_sql.get(sql, ()))
        return self._rows_by_sql.get(sql)

    def build_probe_source(
        self, select: ResolvedSelect, conjuncts: Iterable[Conjunct] = (), join_count: int | None = None
    ) -> ProbeSource:
        """Return the rows of the FROM clause of `select` that satisfy `conjuncts`. Probes can use its aliases.

        With `join_count`, only that many of its joins are included. `select` must not be correlated.
        """
        parts = [select.node.args["from_"].this, *(select.node.args.get("joins") or ())[:join_count]]
        from_sql = " ".join(map(self.generate_sql, parts))
        if conditions_sql := " AND ".join(f"({self.generate_sql(conjunct.node)})" for conjunct in conjuncts):
            from_sql += f" WHERE {conditions_sql}"
        return ProbeSource(from_sql, self.reads_large_table(select.node), self.list_visible_with_clauses(select.node))

    def build_item_probe_source(self, item: FromItem) -> ProbeSource:
        """Return all rows of one FROM item, without its joins. Probes can use its alias."""
        node = item.node.copy()
        node.set("joins", None)
        with_clauses = () if item.table else self.list_visible_with_clauses(item.node)
        return ProbeSource(self.generate_sql(node), self.reads_large_table(item.node), with_clauses)

    def build_variant_probe_source(self, variant: exp.Query, original: exp.Expr) -> ProbeSource:
        """Return the rows of `variant`, which is a modified copy of the query `original`."""
        return ProbeSource(self.build_derived_table_sql(variant, original), self.reads_large_table(original))

    def reads_large_table(self, node: exp.Expr) -> bool:
        """Return whether `node`, or a CTE that it references, reads a table that is too large to probe."""
        catalog = self.get_scopes().catalog
        pending, visited_ids = [node], set()
        while pending:
            for reference in pending.pop().find_all(exp.Table):
                if cte := find_referenced_cte(reference):
                    if id(cte) not in visited_ids:
                        visited_ids.add(id(cte))
                        pending.append(cte)
                elif reference.name and _is_large_table(catalog, catalog.resolve_table(reference)):
                    return True
        return False

    def has_matching_row(self, from_sql: str, condition_sql: str) -> bool | None:
        """Return whether a row of `from_sql` satisfies `condition_sql`, or None if it cannot be read."""
        rows = self.try_read_rows(f"SELECT 1 FROM {from_sql} WHERE {condition_sql} LIMIT 1")
        return None if rows is None else bool(rows)

    def get_column_statistics(self, table: Table, column: Column) -> ColumnStatistics:
        """Return the statistics of `column`, which are empty if there are none or the read fails."""
        with suppress(DbmcpError):
            statistics = call_on_event_loop(
                lambda: self._budget.run_within_budget(lambda: self.database.get_statistics([table]))
            )
            return statistics.get(table.name, {}).get(column.name, ColumnStatistics())
        self.skip_reasons.append(READ_FAILED)
        return ColumnStatistics()

    def quote_table_and_column(self, origin: ColumnOrigin) -> tuple[str, str]:
        """Return the table name and the column name of `origin`, quoted for use in SQL."""
        table_sql = self.get_scopes().catalog.format_table_name(origin.table.name)
        return table_sql, self.identifier_rules.quote_name(origin.column.name)

    def are_all_tables_small(self) -> bool:
        """Return whether every table of the query is small, so that running a variant of the query is cheap."""
        return all(table and is_small_table(table) for table in self.resolve_query_tables(self.get_scopes().catalog))

    def resolve_query_tables(self, catalog: Catalog) -> list[Table | None]:
        """Return the tables that the query references, with None for each that `catalog` lacks."""
        return list(resolve_tables(catalog, self.tree).values())

    def qualify_column(self, source: FromItem, name: str) -> str:
        """Return the SQL for the column `name` of `source`, such as `o.total`."""
        return f"{self.generate_sql(source.identifier)}.{self.identifier_rules.quote_name(name)}"

    def format_column_reference(self, source: FromItem, name: str) -> str:
        """Return the column `name` of `source` for a note. It is qualified only if the statement has a join."""
        return self.qualify_column(source, name) if self.tree.find(exp.Join) else self.identifier_rules.quote_name(name)

    def generate_sql(self, node: exp.Expr) -> str:
        """Return the SQL for `node` in the database's dialect, without comments."""
        return self.database.dialect.generate_sql(node)

    def format_sql_excerpt(self, node: exp.Expr) -> str:
        """Return the SQL for `node` on one line, truncated for use in a note."""
        return truncate_to_length(collapse_whitespace(self.generate_sql(node)), MAX_EXCERPT_LENGTH)

    def build_derived_table_sql(self, variant: exp.Query, original: exp.Expr) -> str:
        """Return `variant`, a modified copy of `original`, as a FROM item with the CTEs visible to `original`.

        For example: `(WITH c AS (...) SELECT * FROM (SELECT ... FROM c) AS variant) AS variant`.
        """
        sql = f"({self.generate_sql(variant)}) AS variant"
        for with_sql in self.list_visible_with_clauses(original.parent, original):
            sql = f"({with_sql} SELECT * FROM {sql}) AS variant"
        return sql

    def list_visible_with_clauses(self, ancestor: exp.Expr | None, node: exp.Expr | None = None) -> tuple[str, ...]:
        """Return the SQL of the WITH clauses from `ancestor` outwards, with only the CTEs that `node` can reference."""
        node = node or ancestor
        clauses = []
        while ancestor is not None and node is not None:
            with_clause = ancestor.args.get("with_")
            if with_clause and (ctes := _list_preceding_ctes(with_clause, node)):
                visible_ctes = exp.With(
                    expressions=[cte.copy() for cte in ctes], recursive=with_clause.args.get("recursive")
                )
                clauses.append(self.generate_sql(visible_ctes))
            ancestor = ancestor.parent
        return tuple(clauses)


def _is_large_table(catalog: Catalog, table: Table | None) -> bool:
    if table and table.kind is TableKind.VIEW:  # It may read any table, also through other views.
        return any((other.row_estimate or 0) > HINT_PROBE_ROWS for other in catalog.tables.values())
    if table and table.row_estimate is not None:
        return table.row_estimate > HINT_PROBE_ROWS
    return not (table and is_small_table(table))


def is_small_table(table: Table) -> bool:
    """Return whether `table` is small enough for a hint to scan all of it."""
    if table.row_estimate is None:  # A table that was never analyzed is probably new, and therefore small.
        return table.kind is TableKind.TABLE
    return table.row_estimate <= HINT_FULL_SCAN_ROWS


def is_cheap_to_search(origin: ColumnOrigin) -> bool:
    """Return whether a search for a value of the column is cheap, because it is indexed or its table is small."""
    return is_small_table(origin.table) or origin.table.has_index_starting_with(origin.column.name)


def _list_preceding_ctes(with_clause: exp.With, node: exp.Expr) -> list[exp.Expr]:
    """Return the CTEs of `clause` before the one that contains `node`, or all of them if none contains it."""
    while node.parent is not None and node.parent is not with_clause:
        node = node.parent
    return with_clause.expressions[: node.index] if node.parent is with_clause else with_clause.expressions
