"""Checks for a filter on ROW_NUMBER() that keeps some of the rows with equal sort keys and drops the others."""

from sqlglot import exp

from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.probes import Probing, read_counts, run_together
from dbmcp.analysis.hints.variants import build_variant


def check_row_number_ties(context: HintContext) -> Probing[list[str]]:
    """Return a note for each `rn = 1` or `rn <= 3` on a ROW_NUMBER() that cuts a tie in some partition."""
    return (
        yield from run_together(
            _check_filter(context, conjunct.node) for select in context.selects for conjunct in select.conjuncts
        )
    )


def _check_filter(context: HintContext, condition: exp.Expr) -> Probing[str]:
    if not (window := _find_filtered_window(context, condition)) or not (select := window.parent_select):
        return ""
    if any(resolved.node is select and resolved.is_correlated for resolved in context.selects):
        return ""
    last_kept = int(condition.expression.name) - isinstance(condition, exp.LT)
    keys = [ordered.this for ordered in window.args["order"].expressions]
    rank = window.copy()
    rank.set("this", exp.Rank())
    partition = [node.copy() for node in (*window.args.get("partition_by", ()), *keys)]
    outputs = {
        "dbmcp_number": window,
        "dbmcp_rank": rank,
        "dbmcp_tied": exp.Window(this=exp.Count(this=exp.Star()), partition_by=partition, over="OVER"),
    }
    if not (variant := build_variant(context.get_scopes(), select, outputs)):
        return ""
    rows = context.build_variant_probe_source(variant, select)
    counts = yield from read_counts(
        rows.count_rows(f"dbmcp_number = {last_kept}", f"dbmcp_rank + dbmcp_tied > {last_kept + 1}"),
        rows.count_rows("dbmcp_number = 1"),
    )
    if not counts or not counts[0]:
        return ""
    return (
        f"{context.format_sql_excerpt(condition)} cuts a tie on {', '.join(map(context.format_sql_excerpt, keys))} in "
        f"{counts[0]:,} of {counts[1]:,} partitions, where ROW_NUMBER() keeps arbitrary rows. "
        "Use RANK() to keep all, or add a tie-breaker."
    )


def _find_filtered_window(context: HintContext, condition: exp.Expr) -> exp.Window | None:
    """Return `ROW_NUMBER() OVER (... ORDER BY ...)` if `condition` compares a subquery's output of it with a number."""
    if not isinstance(condition, exp.EQ | exp.LTE | exp.LT) or not isinstance(column := condition.this, exp.Column):
        return None
    if not (isinstance(condition.expression, exp.Literal) and condition.expression.is_int):
        return None
    scopes = context.get_scopes()
    source = scopes.find_column_source(column)
    window = source and scopes.get_subquery_outputs(source).get(column.name.lower())
    if not isinstance(window, exp.Window) or not isinstance(window.this, exp.RowNumber) or window.args.get("alias"):
        return None
    order = window.args.get("order")
    if not order or not order.find(exp.Column, exp.Star):
        return None
    # Ordering by the partition's own columns removes duplicates on purpose.
    is_deduplication = all(ordered.this in window.args.get("partition_by", ()) for ordered in order.expressions)
    return None if is_deduplication else window
