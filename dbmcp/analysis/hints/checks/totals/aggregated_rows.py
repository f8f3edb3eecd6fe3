"""Finds the tables whose rows a SUM, AVG or COUNT reads, and lets probes read any column of those rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import iter_nodes_outside_subqueries, list_aggregate_group_terms
from dbmcp.analysis.column_semantics.lookup import TableSemantics, get_cached_semantics
from dbmcp.analysis.column_semantics.measures import is_document_or_account
from dbmcp.analysis.hints.checks.fan_out.join_graph import JoinGraph, JoinTooComplexError
from dbmcp.analysis.hints.context import INDEXED_QUERY_SECONDS, HintContext
from dbmcp.analysis.hints.probe_samples import build_item_sample_source
from dbmcp.analysis.hints.probes import Probe, ProbeSource, Probing, read_counts
from dbmcp.analysis.hints.selects import Conjunct, ResolvedSelect
from dbmcp.analysis.scopes import ColumnOrigin, FromItem
from dbmcp.analysis.table_samples import read_table_samples
from dbmcp.database import CATALOG_MAX_AGE_SECONDS
from dbmcp.model.catalog import Table
from dbmcp.worker import call_on_event_loop


class Total(NamedTuple):
    """A call of SUM, AVG or COUNT."""

    call: exp.Expr
    select: ResolvedSelect
    graph: JoinGraph

    def list_aggregated_sources(self) -> list[FromItem]:
        """Return the sources whose columns the call reads. For COUNT(*), return those whose rows it counts."""
        sources = self.graph.sources
        if read_sources := {column.source for column in self.graph.get_source_columns(self.call)}:
            return [source for source in sources if source in read_sources]
        counted = [source for source in sources if self.graph.compute_dependency_closure([source])[0] >= set(sources)]
        return counted or sources

    def list_owner_sources(self, source: FromItem) -> list[FromItem]:
        """Return the orders, invoices or accounts joined to `source`, whose currency and deletion apply to its rows."""
        joined_sources = self.graph.get_equijoined_sources(source)
        return [
            owner
            for owner in self.graph.sources
            if owner in joined_sources and owner.table and is_document_or_account(owner.table)
        ]

    def build_group_by_sql(self, context: HintContext) -> str:
        """Return the GROUP BY clause for the groups or partitions of the call, or an empty string."""
        terms = list_aggregate_group_terms(self.call)
        return f"GROUP BY {', '.join(map(context.generate_sql, terms))}" if terms else ""


class ProbedCounts(NamedTuple):
    """The values of the probes on the rows of a total."""

    counts: list[int]
    is_sampled: bool

    @property
    def rows_text(self) -> str:
        """The noun for the probed rows in a note."""
        return "sampled rows" if self.is_sampled else "rows"


def iter_totals(context: HintContext) -> Iterator[Total]:
    """Yield the totals of each SELECT that can run alone, outermost first. `SUM(COUNT(*)) OVER ()` has one: COUNT."""
    for select in context.selects:
        nodes = iter_nodes_outside_subqueries(select.node)
        calls = [node for node in nodes if isinstance(node, exp.Sum | exp.Avg | exp.Count)]
        calls = [call for call in calls if not (call.this and call.this.find(exp.AggFunc))]
        if calls and not select.is_correlated:
            try:
                graph = JoinGraph(context.get_scopes(), select.node, {})
            except JoinTooComplexError:
                continue
            yield from (Total(call, select, graph) for call in calls)


def list_aggregated_tables(
    totals: Iterable[Total], includes_owners: bool = False
) -> list[tuple[Total, FromItem, Table]]:
    """Return each reference to a table whose rows are aggregated, with the first of `totals` that does so.

    `includes_owners` adds the tables of `Total.list_owner_sources`.
    """
    totals_by_source: dict[FromItem, Total] = {}
    for total in totals:
        for source in total.list_aggregated_sources():
            for included in (source, *(total.list_owner_sources(source) if includes_owners else ())):
                totals_by_source.setdefault(included, total)
    return [(total, source, source.table) for source, total in totals_by_source.items() if source.table]


def is_grouped_by_tool(context: HintContext, origin: ColumnOrigin) -> bool:
    """Return whether a tool such as `trend` groups the statement's rows by the column."""
    scopes, grouping = context.get_scopes(), context.grouping
    names = [*grouping.by_columns, grouping.time_column] if grouping else []
    sources = scopes.get_from_items(context.tree) if names else []
    return any(scopes.resolve_origin_in_source(source, name) == origin for source in sources for name in names)


def read_table_semantics(context: HintContext, table: Table) -> TableSemantics:
    """Return the semantics of the columns of `table`, from its cached sample unless that is missing or outdated."""
    call_on_event_loop(lambda: read_table_samples(context.database, [table], max_age=CATALOG_MAX_AGE_SECONDS))
    return get_cached_semantics(context.database, table)


def probe_column(
    context: HintContext,
    total: Total,
    origin: ColumnOrigin,
    build_probes: Callable[[ProbeSource, str], Sequence[Probe]],
) -> Probing[ProbedCounts | None]:
    """Return the counts of `build_probes(rows, column_sql)`, where `rows` are those that `total` aggregates.

    A large table is sampled, unless the query's conditions make reading all of those rows cheap.
    """
    rows, column_sql = _build_rows_with_column(context, total, origin, None)
    sample = build_item_sample_source(context, origin.source) if rows.is_large else None
    is_indexed = total.select.conjuncts and context.result.duration_seconds <= INDEXED_QUERY_SECONDS
    if (not sample or is_indexed) and (counts := (yield from read_counts(*build_probes(rows, column_sql)))):
        return ProbedCounts(counts, is_sampled=False)
    if sample:
        rows, column_sql = _build_rows_with_column(context, total, origin, sample)
        if counts := (yield from read_counts(*build_probes(rows, column_sql))):
            return ProbedCounts(counts, is_sampled=True)
    return None


def _build_rows_with_column(
    context: HintContext, total: Total, origin: ColumnOrigin, sample: ProbeSource | None
) -> tuple[ProbeSource, str]:
    """Return the rows of `total`, and the SQL that reads `origin` in them. `sample` replaces `origin.source`.

    `FROM (SELECT total FROM orders) o` becomes `FROM (SELECT total, orders.currency AS dbmcp_column0 FROM orders) o`.
    """
    root = context.tree.root()
    copies_by_id = dict(zip(map(id, root.walk()), root.copy().walk(), strict=True))
    column_sql = context.qualify_column(origin.source, origin.column.name)
    source = origin.source
    while subquery := total.graph.enclosing_subqueries.get(source):
        name = f"dbmcp_column{total.graph.inlined_subqueries.index(subquery)}"
        copies_by_id[id(subquery.query)].append("expressions", exp.Var(this=f"{column_sql} AS {name}"))
        if alias := _find_column_list(copies_by_id[id(subquery.query)]):
            alias.append("columns", exp.to_identifier(name))
        column_sql, source = name, subquery
    if sample:
        copies_by_id[id(origin.source.node)].replace(exp.Var(this=sample.from_sql))
    select = replace(total.select, node=copies_by_id[id(total.select.node)].assert_is(exp.Select))
    conjuncts = list(select.conjuncts)
    if isinstance(total.call.parent, exp.Filter):
        conjuncts.append(Conjunct(total.call.parent.expression.this, frozenset()))
    return context.build_probe_source(select, conjuncts), column_sql


def _find_column_list(query: exp.Expr) -> exp.Expr | None:
    """Return the alias `q(a, b)` of a CTE or a derived table, which must name every output of `query`."""
    return query.parent.args["alias"] if query.parent and query.parent.alias_column_names else None
