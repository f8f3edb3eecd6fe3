"""Copies a SELECT with extra outputs, so that a probe can read what the query computes but does not return."""

from collections.abc import Mapping

from sqlglot import exp

from dbmcp.analysis.clauses import list_columns_outside_subqueries, resolve_ordinal_or_alias
from dbmcp.analysis.scopes import ScopeResolver

SORT_KEY_PREFIX = "dbmcp_sort_key"


def list_sort_keys(scopes: ScopeResolver, select: exp.Select) -> list[exp.Expr]:
    """Return the ORDER BY expressions of `select`, with ordinals and output names resolved."""
    keys = []
    for ordered in select.args["order"].expressions if select.args.get("order") else ():
        key = resolve_ordinal_or_alias(ordered.this, select)
        if key is ordered.this and isinstance(key, exp.Column) and not key.table:
            key = next((output for output in select.expressions if output.output_name.lower() == key.name.lower()), key)
        keys.append(expand_aliases(scopes, key, select) if key is ordered.this else key)
    return keys


def build_variant(
    scopes: ScopeResolver, select: exp.Select, extra_outputs: Mapping[str, exp.Expr] | None = None
) -> exp.Select | None:
    """Return a copy of `select` that is valid as a derived table, or None if its rows depend on what `*` expands to.

    `SELECT a, b AS c FROM t ORDER BY d` becomes
    `SELECT a AS dbmcp_output0, b AS c, d AS dbmcp_sort_key0, extra_outputs FROM t ORDER BY dbmcp_sort_key0`.
    """
    distinct = select.args.get("distinct")
    terms = [
        term for clause in ("group", "order") if select.args.get(clause) for term in select.args[clause].expressions
    ]
    has_ordinal = any((term.this if isinstance(term, exp.Ordered) else term).is_int for term in terms)
    if (distinct and distinct.args.get("on")) or (select.is_star and (distinct or has_ordinal)):
        return None
    outputs: dict[str, exp.Expr] = {}
    for index, output in enumerate(select.expressions):
        if output.alias and output.alias.lower() not in outputs:  # GROUP BY and HAVING may reference the alias.
            outputs[output.alias.lower()] = output.copy()
        elif not output.is_star:
            outputs[f"dbmcp_output{index}"] = exp.alias_(output.unalias(), f"dbmcp_output{index}")
    sort_keys = {f"{SORT_KEY_PREFIX}{index}": key for index, key in enumerate(list_sort_keys(scopes, select))}
    outputs |= {name: exp.alias_(node, name) for name, node in {**sort_keys, **(extra_outputs or {})}.items()}
    variant = select.copy()
    variant.set("expressions", list(outputs.values()))
    variant.set("locks", None)
    for ordered, name in zip(variant.args["order"].expressions if sort_keys else (), sort_keys, strict=True):
        ordered.set("this", exp.column(name))
    return variant


def expand_aliases(scopes: ScopeResolver, key: exp.Expr, select: exp.Select) -> exp.Expr:
    """Return `key` with `total / n` as `(SUM(x)) / (COUNT(*))`. Some dialects allow output aliases in expressions."""
    columns = list_columns_outside_subqueries(key)
    outputs = [
        column if scopes.find_column_source(column) else resolve_ordinal_or_alias(column, select) for column in columns
    ]
    if outputs == columns:
        return key
    expanded = exp.paren(key)  # a copy, with a parent in which even its root can be replaced
    for copied_column, output in zip(list_columns_outside_subqueries(expanded), outputs, strict=True):
        copied_column.replace(exp.paren(output))
    root: exp.Expr = expanded.this
    root.parent = key.parent  # so that its columns resolve in the scope of `select`
    return root
