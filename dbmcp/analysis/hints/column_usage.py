"""Tests whether a statement mentions or groups by one column of a table that it reads."""

from collections.abc import Iterator

from sqlglot import exp

from dbmcp.analysis.clauses import list_aggregate_group_terms
from dbmcp.analysis.hints.checks.fan_out.join_graph import JoinGraph, JoinTooComplexError, SourceColumn
from dbmcp.analysis.scopes import ColumnOrigin, ScopeResolver


def is_column_mentioned(scopes: ScopeResolver, origin: ColumnOrigin) -> bool:
    """Return whether any clause of the statement names the column of `origin.source`, also through a subquery."""
    return any(_iter_references(scopes, origin))


def is_constant_per_group(scopes: ScopeResolver, aggregate: exp.Expr, origin: ColumnOrigin) -> bool:
    """Return whether the SQL and the keys give the column one value in each group or partition of `aggregate`.

    For `orders.currency`, that holds under `GROUP BY currency`, `GROUP BY orders.id` and `WHERE currency = 'EUR'`.
    It is also True if the join is too complex to analyze.
    """
    if not (select := aggregate.parent_select):
        return True
    try:
        graph = JoinGraph(scopes, select, {})
        terms = list_aggregate_group_terms(aggregate)
        grouped_columns = {column for term in terms for column in graph.get_source_columns(term)}
        sources, columns = graph.compute_dependency_closure((), grouped_columns)
    except JoinTooComplexError:
        return True
    if origin.source in graph.sources:
        return origin.source in sources or SourceColumn(origin.source, origin.column.name.lower()) in columns
    # The table is inside a subquery that is not inlined, such as one with DISTINCT or GROUP BY.
    return any(scopes.resolve_origin_in_source(*column) == origin for column in columns)


def _iter_references(scopes: ScopeResolver, origin: ColumnOrigin) -> Iterator[exp.Expr]:
    """Yield each column reference that resolves to `origin`, and each join whose USING list has its name."""
    for node in origin.source.node.root().find_all(exp.Column, exp.Join):
        if isinstance(node, exp.Column):
            if scopes.resolve_column_origin(node) == origin:
                yield node
        elif origin.column.name.lower() in (name.name.lower() for name in node.args.get("using") or ()):
            yield node
