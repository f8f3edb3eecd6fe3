"""Checks for a subquery that supplies one value from an arbitrary one of several rows."""

from sqlglot import exp

from dbmcp.analysis.clauses import has_aggregate
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.probes import Probing, read_counts, run_together
from dbmcp.analysis.hints.ranking import RowRange, get_limit_range
from dbmcp.analysis.hints.selects import ResolvedSelect
from dbmcp.analysis.hints.variants import build_variant

_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE)


def check_arbitrary_rows(context: HintContext) -> Probing[list[str]]:
    """Return a note for each `x = (SELECT y ...)` that has no ORDER BY and several values of `y`."""
    selects = [select for select in context.selects if _compares_with_first_row(context, select)]
    return (yield from run_together(_check_subquery(context, select) for select in selects))


def _compares_with_first_row(context: HintContext, select: ResolvedSelect) -> bool:
    node = select.node
    if not (isinstance(node.parent, exp.Subquery) and isinstance(node.parent.parent, _COMPARISONS)):
        return False
    if select.is_correlated or node.args.get("order") or len(node.expressions) > 1 or node.is_star:
        return False
    if has_aggregate(node.expressions[0]) and not node.args.get("group"):
        return False
    return context.differences.scalar_subquery_takes_first_row or get_limit_range(node) == RowRange(0, 1)


def _check_subquery(context: HintContext, select: ResolvedSelect) -> Probing[str]:
    output = select.node.expressions[0].unalias()
    if not (variant := build_variant(context.get_scopes(), select.node, {"dbmcp_value": output})):
        return ""
    variant.set("limit", None)
    variant.set("offset", None)
    rows = context.build_variant_probe_source(variant, select.node)
    counts = yield from read_counts(rows.aggregate("COUNT(DISTINCT dbmcp_value)"))
    if not counts or counts[0] <= 1:
        return ""
    return (
        f"a subquery finds {counts[0]:,} different values of {context.format_sql_excerpt(output)}, and the comparison "
        "uses an arbitrary one. Use IN, or narrow the subquery."
    )
