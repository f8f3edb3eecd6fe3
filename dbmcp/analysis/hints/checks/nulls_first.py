"""Checks for a ranking whose top rows are there only because their sort key is NULL."""

import re

from sqlglot import exp

from dbmcp.analysis.clauses import iter_nodes_outside_subqueries
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import Probing, read_counts, run_together
from dbmcp.analysis.hints.ranking import RowRange, get_limit_range, read_tie_groups
from dbmcp.analysis.hints.selects import ResolvedSelect
from dbmcp.analysis.hints.variants import list_sort_keys
from dbmcp.render.text import format_count

_EXPLICIT_NULL_ORDER = re.compile(r"\bnulls\s+first\b", re.IGNORECASE)
_RANKING_FUNCTIONS = (exp.Rank, exp.DenseRank, exp.RowNumber)


def check_nulls_first(context: HintContext) -> Probing[list[Note]]:
    """Return a note for each ORDER BY of a ranking, or of a ranking window function, that puts NULLs first."""
    if _EXPLICIT_NULL_ORDER.search(context.text):
        return []
    notes = [_check_order_by(context, select) for select in context.selects]
    notes += yield from run_together(
        _check_window(context, select, node)
        for select in context.selects
        for node in iter_nodes_outside_subqueries(select.node)
        if isinstance(node, exp.Window) and isinstance(node.this, _RANKING_FUNCTIONS) and node.args.get("order")
    )
    return [note for note in notes if note]


def _check_order_by(context: HintContext, select: ResolvedSelect) -> Note | None:
    if not (order := select.node.args.get("order")):
        return None
    ordered = order.expressions[0]
    key = list_sort_keys(context.get_scopes(), select.node)[0]
    kept_rows = get_limit_range(select.node)
    is_statement = select.node is context.tree
    # Without a LIMIT, an ascending order is a plain listing.
    is_ranking = kept_rows or (is_statement and ordered.args.get("desc"))
    if not is_ranking or not _may_sort_null_first(context, select, ordered, key):
        return None
    outputs = [output.unalias() for output in select.node.expressions]
    is_null_in_result = False
    if is_statement and key in outputs and not select.node.is_star and not select.node.args.get("offset"):
        rows = context.result.rows
        is_null_in_result = bool(rows) and rows[0][outputs.index(key)] is None
        if not is_null_in_result:
            return None
    groups = read_tie_groups(context, select, kept_rows or RowRange(0, 1))
    null_groups = [group for group in groups if group.has_null_first_key]
    if null_groups:
        is_exact = len(null_groups) < len(groups)
        if not is_exact and null_groups[-1].is_complete and len(groups) == 1:  # Every key is NULL.
            return None
        count_text = f"{'' if is_exact else 'at least '}{format_count(null_groups[-1].rows.end, 'row')}"
    elif is_null_in_result:
        count_text = "the first row"
    else:
        return None
    return _build_note(context, key if ordered.this.is_int else ordered.this, count_text, id(select.node))


def _check_window(context: HintContext, select: ResolvedSelect, window: exp.Window) -> Probing[Note | None]:
    ordered = window.args["order"].expressions[0]
    key = ordered.this
    if select.is_correlated or select.node.args.get("group") or key.find(exp.AggFunc) or not key.find(exp.Column):
        return None
    if not _may_sort_null_first(context, select, ordered, key):
        return None
    source = context.build_probe_source(select, select.conjuncts)
    counts = yield from read_counts(source.count_rows(f"({context.generate_sql(key)}) IS NULL"), source.count_rows())
    if not counts or not 0 < counts[0] < counts[1]:
        return None
    return _build_note(context, key, format_count(counts[0], "row"), id(window))


def _may_sort_null_first(context: HintContext, select: ResolvedSelect, ordered: exp.Expr, key: exp.Expr) -> bool:
    # The parser sets `nulls_first` to the dialect's default for the direction.
    if not ordered.args.get("nulls_first") or isinstance(key, exp.Count):
        return False
    origin = context.get_scopes().resolve_column_origin(key, through_subqueries=False)
    if not origin or any(join.side for join in select.joins):
        return True
    return origin.column.is_nullable and origin.column.name not in origin.table.primary_key


def _build_note(context: HintContext, key: exp.Expr, count_text: str, cause: int) -> Note:
    text = (
        f"NULLs sort to the top of this ranking: {context.format_sql_excerpt(key)} is NULL in {count_text}. "
        "Filter on IS NOT NULL."
    )
    return Note(text, (cause,))
