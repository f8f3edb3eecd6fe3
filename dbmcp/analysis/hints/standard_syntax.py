"""Reduces a query to the standard SQL that the checks understand, so that other syntax causes no false note."""

from sqlglot import exp

# The checks would treat these as inner joins.
_UNSUPPORTED_JOINS = frozenset({"SEMI", "ANTI", "ASOF", "POSITIONAL"})


def convert_to_standard_syntax(tree: exp.Expr) -> exp.Expr | None:
    """Return `tree`, or a copy with `GROUP BY 1, 2` for `GROUP BY ALL`, or None if it has no standard form."""
    has_group_by_all = False
    for node in tree.find_all(exp.Join, exp.Pivot, exp.Summarize, exp.Group):
        if _is_unsupported(node):
            return None
        has_group_by_all |= _is_group_by_all(node)
    if not has_group_by_all:
        return tree
    tree = tree.copy()
    for select in list(tree.find_all(exp.Select)):
        if _is_group_by_all(select.args.get("group")):
            keys = [
                exp.Literal.number(position)
                for position, output in enumerate(select.expressions, 1)
                if output.find(exp.Column) and not output.find(exp.AggFunc, exp.Window)
            ]
            select.set("group", exp.Group(expressions=keys) if keys else None)
    return tree


def _is_group_by_all(node: exp.Expr | None) -> bool:
    return isinstance(node, exp.Group) and bool(node.args.get("all")) and not node.expressions


def _is_unsupported(node: exp.Expr) -> bool:
    if isinstance(node, exp.Join):
        return not _UNSUPPORTED_JOINS.isdisjoint((node.kind, node.method))
    if isinstance(node, exp.Pivot):
        return node.arg_key == "pivots"  # `t PIVOT (…)` has other rows and columns than `t`.
    if isinstance(node, exp.Group):
        select = node.parent_select
        return _is_group_by_all(node) and bool(select and (select.is_star or select.find(exp.Columns)))
    return True
