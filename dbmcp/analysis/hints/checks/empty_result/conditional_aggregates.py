"""Check for a condition inside an aggregate that matches no row, as in `SUM(CASE WHEN kind = 'x' THEN 1 END)`."""

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp

from dbmcp.analysis.clauses import iter_nodes_outside_subqueries
from dbmcp.analysis.hints.checks.empty_result.contents import describe_contents
from dbmcp.analysis.hints.comparisons import format_condition, list_comparisons
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import Probing, read_counts, run_together
from dbmcp.analysis.hints.row_samples import format_large_count
from dbmcp.analysis.hints.selects import ResolvedSelect

MAX_CHECKED_CONDITIONS = 12


def check_conditional_aggregates(context: HintContext) -> Probing[list[Note]]:
    """Return a note for each operand that an aggregate compares with a string that no row of its table has."""
    tasks = [
        _check_condition(context, select, condition)
        for select in context.selects
        if not select.is_correlated
        for condition in dict.fromkeys(_iter_string_conditions(select))
    ]
    return (yield from run_together(tasks[:MAX_CHECKED_CONDITIONS]))


def _iter_string_conditions(select: ResolvedSelect) -> Iterator[exp.Expr]:
    for output in select.node.expressions:
        for node in iter_nodes_outside_subqueries(output):
            is_match = isinstance(node, exp.EQ | exp.In | exp.Like | exp.ILike) and not node.args.get("negate")
            if not is_match or node.find(exp.AggFunc, exp.Query) or not node.find(exp.Column):
                continue
            ancestor = node.find_ancestor(exp.AggFunc, exp.Filter, exp.Not, exp.Or, exp.Select)
            comparisons = list_comparisons(node) if isinstance(ancestor, exp.AggFunc | exp.Filter) else []
            # `= ''` counts missing values, of which there may well be none.
            if any(all(value.is_string and value.name for value in values) for _, _, values in comparisons):
                yield node


def _check_condition(context: HintContext, select: ResolvedSelect, condition: exp.Expr) -> Probing[Note | None]:
    item, *other_items = {context.get_scopes().find_column_source(column) for column in condition.find_all(exp.Column)}
    if other_items or not item:
        return None
    # A value that only the joins or WHERE exclude, such as a status that did not occur this week, is a true zero.
    source = context.build_item_probe_source(item)
    counts = yield from read_counts(source.count_rows(context.generate_sql(condition)), source.count_rows())
    if not counts or counts[0] or not counts[1]:
        return None
    contents = yield from describe_contents(context, replace(select, sources=[item]), condition, source)
    finding = f"{format_condition(context, condition)} matches 0 of {format_large_count(counts[1], 'row')}"
    operand = list_comparisons(condition)[0].operand
    return Note(f"{finding}; {contents}" if contents else finding, (id(condition), ("unmatched", operand)))
