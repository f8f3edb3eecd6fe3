"""Helpers that inspect the clauses of one SELECT's syntax tree."""

from collections.abc import Iterator

from sqlglot import exp


def iter_nodes_outside_subqueries(node: exp.Expr) -> Iterator[exp.Expr]:
    """Yield `node` and its descendants, without descending into subqueries."""
    return node.walk(prune=lambda inner: inner is not node and isinstance(inner, exp.Query))


def list_columns_outside_subqueries(node: exp.Expr) -> list[exp.Column]:
    """Return the column references in `node`: only `a` for `a + (SELECT b FROM t)`."""
    return [inner for inner in iter_nodes_outside_subqueries(node) if isinstance(inner, exp.Column)]


def split_conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    """Return the operands of AND in a condition or WHERE clause: `a AND (b AND c)` gives `[a, b, c]`."""
    conjuncts = []
    pending = [condition] if condition else []
    while pending:
        node = pending.pop()
        if isinstance(node, exp.Where | exp.Paren):
            pending.append(node.this)
        elif isinstance(node, exp.And):
            pending += [node.expression, node.this]
        else:
            conjuncts.append(node)
    return conjuncts


def is_windowed(aggregate: exp.Expr) -> bool:
    """Return whether `aggregate` is a window function call: `sum(x) OVER (...)`, with or without FILTER."""
    call = aggregate.parent if isinstance(aggregate.parent, exp.Filter) else aggregate
    return isinstance(call.parent, exp.Window) and call.arg_key == "this"


def has_aggregate(node: exp.Expr) -> bool:
    """Return whether `node` has an aggregate call that is neither a window function nor in a subquery."""
    return any(
        isinstance(inner, exp.AggFunc) and not is_windowed(inner) for inner in iter_nodes_outside_subqueries(node)
    )


def resolve_ordinal_or_alias(term: exp.Expr, select: exp.Select) -> exp.Expr:
    """Return the output expression that a GROUP BY or ORDER BY term references, or else `term` itself.

    In `SELECT a + b AS total`, both `ORDER BY 1` and `ORDER BY total` resolve to `a + b`.
    """
    outputs: list[exp.Expr] = select.expressions
    if isinstance(term, exp.Literal) and term.is_int and 0 < int(term.name) <= len(outputs):
        return outputs[int(term.name) - 1].unalias()
    if isinstance(term, exp.Column) and not term.table:
        return next((item.unalias() for item in outputs if item.alias.lower() == term.name.lower()), term)
    return term


def list_group_by_terms(select: exp.Select) -> list[exp.Expr]:
    """Return the GROUP BY expressions, with ordinals and aliases resolved and `ROLLUP (a, b)` etc. flattened."""
    if not (group := select.args.get("group")):
        return []
    terms = []
    for part in group.iter_expressions():
        terms += part.expressions if isinstance(part, exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple) else [part]
    return [resolve_ordinal_or_alias(term, select) for term in terms]


def list_aggregate_group_terms(aggregate: exp.Expr) -> list[exp.Expr]:
    """Return the expressions that group the rows of `aggregate`: its PARTITION BY, or else its SELECT's GROUP BY."""
    if is_windowed(aggregate) and (window := aggregate.find_ancestor(exp.Window)):
        return window.args.get("partition_by") or []
    return list_group_by_terms(aggregate.parent_select) if aggregate.parent_select else []


def get_string_literal(node: exp.Expr | None) -> str | None:
    """Return the value of a string literal (`'a'` or `N'a'`), or None for any other node."""
    return node.name if isinstance(node, exp.Literal | exp.National) and not node.is_number else None


def copy_without_clauses(select: exp.Select, *clauses: str) -> exp.Select:
    """Return a copy of `select` without `clauses`, which are sqlglot argument names such as "order"."""
    select_copy = select.copy()
    for clause in clauses:
        select_copy.set(clause, None)
    return select_copy
