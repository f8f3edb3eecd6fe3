"""Checks for an expression that is neither grouped nor aggregated, so that its value comes from an arbitrary row."""

from collections.abc import Iterator

from sqlglot import exp

from dbmcp.analysis.clauses import (
    is_windowed,
    iter_nodes_outside_subqueries,
    list_columns_outside_subqueries,
    list_group_by_terms,
    resolve_ordinal_or_alias,
)
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.probes import Probing, read_counts, run_together
from dbmcp.analysis.hints.selects import ResolvedSelect
from dbmcp.analysis.hints.variants import build_variant
from dbmcp.analysis.scopes import FromItem, ScopeResolver

MAX_CHECKED_EXPRESSIONS = 10
# An unknown function may be an aggregate.
_OPAQUE_NODES = (exp.AggFunc, exp.Anonymous, exp.Filter, exp.Window, exp.Query, exp.Star)


def check_ungrouped_columns(context: HintContext) -> Probing[list[str]]:
    """Return a note for each grouped SELECT with an ungrouped expression that has several values in a group."""
    return (yield from run_together(_check_select(context, select) for select in context.selects))


def _check_select(context: HintContext, select: ResolvedSelect) -> Probing[str]:
    expressions = _list_ungrouped_expressions(context, select)[:MAX_CHECKED_EXPRESSIONS]
    if expressions and (extreme := _find_row_selecting_extreme(context, select)):
        return (yield from _check_extreme_tie(context, select, extreme, expressions))
    value_counts = {f"dbmcp_values{index}": _build_value_count(node) for index, node in enumerate(expressions)}
    if not expressions or not (variant := build_variant(context.get_scopes(), select.node, value_counts)):
        return ""
    # An arbitrary value in these clauses also decides which groups are omitted.
    if any(_is_in_clause(node, exp.Order) for node in expressions):
        variant.set("limit", None)
        variant.set("offset", None)
    if any(_is_in_clause(node, exp.Having) for node in expressions):
        variant.set("having", None)
    groups = context.build_variant_probe_source(variant, select.node)
    counts = yield from read_counts(groups.count_rows(), *(groups.count_rows(f"{name} > 1") for name in value_counts))
    if not counts:
        return ""
    group_count, *mixed_counts = counts
    for node, mixed_count in zip(expressions, mixed_counts, strict=True):
        if mixed_count:
            location = f"in {mixed_count:,} of {group_count:,} groups" if group_count > 1 else "in its group"
            return (
                f"{context.format_sql_excerpt(node)} is neither grouped nor aggregated and differs {location}, "
                "so its value is from an arbitrary row. Add it to GROUP BY, or aggregate it."
            )
    return ""


def _is_in_clause(node: exp.Expr, clause_type: type[exp.Expr]) -> bool:
    return isinstance(node.find_ancestor(clause_type, exp.Select), clause_type)


def _find_row_selecting_extreme(context: HintContext, select: ResolvedSelect) -> exp.Expr | None:
    """Return the only MIN or MAX of `select`, if the dialect reads ungrouped columns from the row with that value."""
    extremes = [aggregate for aggregate in _find_aggregates(select.node) if isinstance(aggregate, exp.Min | exp.Max)]
    return extremes[0] if context.differences.reads_ungrouped_columns_from_extreme_row and len(extremes) == 1 else None


def _check_extreme_tie(
    context: HintContext, select: ResolvedSelect, extreme: exp.Expr, expressions: list[exp.Expr]
) -> Probing[str]:
    """Return the note on `SELECT name, MAX(points)` if rows with different names have the maximum."""
    expressions = [node for node in expressions if not _is_in_clause(node, exp.Order)]
    if not expressions or select.node.args.get("group") or isinstance(extreme.this, exp.Distinct):
        return ""
    rows = context.build_probe_source(select, select.conjuncts)
    is_extreme_sql = (
        f"({context.generate_sql(extreme.this)}) = ({rows.build_select_sql(context.generate_sql(extreme))})"
    )
    counts = yield from read_counts(
        rows.count_rows(is_extreme_sql),
        *(
            rows.aggregate(f"COUNT(DISTINCT CASE WHEN {is_extreme_sql} THEN {context.generate_sql(node)} END)")
            for node in expressions
        ),
    )
    if not counts or max(counts[1:]) <= 1:
        return ""
    return (
        f"{counts[0]:,} rows tie for {context.format_sql_excerpt(extreme)}, and the other columns are from an "
        "arbitrary one. To return all, compare with it in a subquery."
    )


def _build_value_count(node: exp.Expr) -> exp.Expr:
    """Return `COUNT(DISTINCT x) + MAX(x IS NULL)`, without MAX, which changes the row that SQLite reads."""
    has_null = exp.case().when(exp.Count(this=node.copy()) < exp.Count(this=exp.Star()), "1").else_("0")
    return exp.Add(this=exp.Count(this=exp.Distinct(expressions=[node.copy()])), expression=has_null)


def _list_group_expressions(select: exp.Select) -> list[exp.Expr]:
    """Return the expressions that are evaluated once for each group: the outputs, HAVING and ORDER BY."""
    roots = [output.unalias() for output in select.expressions]
    roots += [select.args["having"].this] if select.args.get("having") else []
    for ordered in select.args["order"].expressions if select.args.get("order") else ():
        roots.append(resolve_ordinal_or_alias(ordered.this, select))
    return roots


def _find_aggregates(select: exp.Select) -> set[exp.Expr]:
    return {
        inner
        for root in _list_group_expressions(select)
        for inner in iter_nodes_outside_subqueries(root)
        # With several arguments, MIN and MAX are scalar functions.
        if isinstance(inner, exp.AggFunc) and not inner.expressions and not inner.find_ancestor(exp.Window)
        if not is_windowed(inner)
    }


def _list_ungrouped_expressions(context: HintContext, select: ResolvedSelect) -> list[exp.Expr]:
    """Return the expressions of the outputs, HAVING and ORDER BY that the GROUP BY terms do not determine."""
    group_terms = list_group_by_terms(select.node)
    if select.is_correlated or not (group_terms or _find_aggregates(select.node)):
        return []
    scopes = context.get_scopes()
    fixed_columns = _find_fixed_columns(scopes, select, group_terms)

    def is_ungrouped(column: exp.Column) -> bool:
        source = scopes.find_column_source(column)
        return source is not None and (source, column.name.lower()) not in fixed_columns

    def iter_ungrouped(expression: exp.Expr) -> Iterator[exp.Expr]:
        if expression in group_terms or isinstance(expression, _OPAQUE_NODES):
            return
        columns = list_columns_outside_subqueries(expression)
        if expression.find(*_OPAQUE_NODES) or not all(map(scopes.find_column_source, columns)):
            for child in expression.iter_expressions():
                yield from iter_ungrouped(child)
        elif any(map(is_ungrouped, columns)):
            yield expression

    expressions = [node for root in _list_group_expressions(select.node) for node in iter_ungrouped(root)]
    expressions += [
        exp.column(
            exp.Identifier(this=context.identifier_rules.quote_name(name), quoted=False), source.identifier.copy()
        )
        for output in select.node.expressions
        for source in scopes.list_star_sources(output, select.node)
        if source.table
        for name in (column.name for column in source.table.columns)
        if (source, name.lower()) not in fixed_columns
    ]
    return list(dict.fromkeys(expressions))


def _find_fixed_columns(
    scopes: ScopeResolver, select: ResolvedSelect, group_terms: list[exp.Expr]
) -> set[tuple[FromItem | None, str]]:
    """Return the columns that have one value in a group, through GROUP BY, inner joins and unique keys."""
    fixed = {
        (scopes.find_column_source(term), term.name.lower()) for term in group_terms if isinstance(term, exp.Column)
    }
    equalities = [
        {(pair.earlier_source, pair.earlier_name.lower()), (join.source, pair.joined_name.lower())}
        for join in select.joins
        if not join.side
        for pair in join.column_pairs
    ]
    for _ in select.sources:  # Each pass can reach one more table.
        for equality in equalities:
            if equality & fixed:
                fixed |= equality
        for source in select.sources:
            keys = source.table.unique_keys if source.table else ()
            if any(all((source, name.lower()) in fixed for name in key) for key in keys):
                fixed |= {(source, name.lower()) for name in scopes.list_column_names(source)}
    return fixed
