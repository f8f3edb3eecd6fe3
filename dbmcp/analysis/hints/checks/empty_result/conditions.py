"""Check that finds the condition, join or table that leaves a query with no rows."""

from collections.abc import Sequence

from sqlglot import exp

from dbmcp.analysis.clauses import copy_without_clauses, split_conjuncts
from dbmcp.analysis.hints.checks.empty_result.contents import describe_contents
from dbmcp.analysis.hints.comparisons import format_condition, list_comparisons
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import EMPTY_RESULT_CAUSE, Note
from dbmcp.analysis.hints.prefilter import has_only_zeros
from dbmcp.analysis.hints.probes import Probe, Probing, read_counts
from dbmcp.analysis.hints.row_samples import format_large_count
from dbmcp.analysis.hints.selects import Conjunct, ResolvedSelect, is_descendant
from dbmcp.analysis.scopes import FromItem

MAX_CONDITIONS = 20
MAX_COUNTED_ROWS = 1_000  # on a large table, so that a condition that matches rows stops the scan early


def check_empty_result(context: HintContext) -> Probing[list[Note]]:
    """Return a note such as `paid_on > '2021-01-01' matches 0 of 2 rows; paid_on ranges from ... to ...`."""
    limit = context.tree.args.get("limit")
    if not context.database.dialect.has_cheap_reads or (limit and limit.text("expression") == "0"):
        return []
    if context.tree.find(exp.Except):  # An empty operand of EXCEPT removes no row.
        return []
    is_empty = has_only_zeros(context.result)
    for select in context.selects:
        is_outermost = not (select.node.find_ancestor(exp.CTE) or _has_resolved_ancestor(context, select))
        is_relevant = (is_empty and is_outermost) or _is_output_subquery(context, select)
        if is_relevant and (note := (yield from _explain_select(context, select))):
            return [note]
    return []


def _is_output_subquery(context: HintContext, select: ResolvedSelect) -> bool:
    """Return whether `select` is a term of an output, as in `SELECT (SELECT COUNT(*) ...) - (SELECT COUNT(*) ...)`."""
    is_scalar = isinstance(select.node.parent, exp.Subquery) and select.node.parent_select is context.tree
    return is_scalar and any(is_descendant(select.node, output) for output in context.tree.expressions)


def _has_resolved_ancestor(context: HintContext, select: ResolvedSelect) -> bool:
    return any(other.node is select.node.parent_select for other in context.selects)


def _explain_select(context: HintContext, select: ResolvedSelect) -> Probing[Note | None]:
    """Return the note on the first step of `select` that leaves no rows, or None if it has rows."""
    join_conditions = [conjunct for conjunct in select.conjuncts if conjunct.joins_sources]
    filters = [conjunct for conjunct in select.conjuncts if not conjunct.joins_sources]
    filters.sort(key=lambda conjunct: _find_compared_extreme(conjunct.node) is not None)  # Those comparisons go last.
    is_constant = not select.node.find(exp.Column, exp.Star)  # such as `SELECT 1 FROM dual WHERE 0`
    if select.is_correlated or is_constant or len(filters) > MAX_CONDITIONS:
        return None
    source = context.build_probe_source(select, join_conditions)

    def count_rows(conjuncts: Sequence[Conjunct]) -> Probe:
        if not source.is_large:
            return source.count_rows(*(context.generate_sql(node) for node, _ in conjuncts))
        matching_rows = context.build_probe_source(select, [*join_conditions, *conjuncts])
        return matching_rows.derive_source("1 AS one", f"LIMIT {MAX_COUNTED_ROWS}").count_rows()

    # The rows after each condition in turn, and those that each condition matches alone.
    steps = [filters[:length] for length in range(len(filters) + 1)]
    single_steps = [] if source.is_large else [[conjunct] for conjunct in filters]
    # Counting after the last condition would repeat the query.
    known_counts = [0] if source.is_large and filters and _has_no_rows_after_where(context, select) else []
    probed_steps = steps[:-1] if known_counts else steps + single_steps
    if not (counts := (yield from read_counts(*map(count_rows, probed_steps)))):
        return None
    counts += known_counts
    step_counts, single_counts = counts[: len(steps)], counts[len(steps) :]
    if not step_counts[0]:
        return (yield from _explain_from_clause(context, select, join_conditions))
    if step_counts[-1]:
        return (yield from _explain_having(context, select))
    index = single_counts.index(0) if 0 in single_counts else step_counts.index(0) - 1
    earlier = [] if 0 in single_counts else filters[:index]
    condition = filters[index].node
    if _tests_for_absence(condition) or not condition.find(exp.Column):  # `1 = 0` is deliberate.
        return None
    for inner in context.selects:
        is_operand = inner.node.parent_select is select.node and any(node is inner.node for node in condition.walk())
        if is_operand and (note := (yield from _explain_select(context, inner))):
            return note

    row_count = step_counts[len(earlier)]
    extreme = _find_compared_extreme(condition)
    if extreme and not _is_correlated(context, extreme) and (earlier or select.joins):
        rows_text = "rows" if source.is_large else format_large_count(row_count, "row")
        finding = (
            f"the subquery computes {context.format_sql_excerpt(extreme)} over other rows than the {rows_text} left by "
            "the outer query's joins and conditions, so none has that value. Repeat those in the subquery."
        )
        return _build_note(finding, "", condition)
    rows_text = "no row" if source.is_large else f"0 of {format_large_count(row_count, 'row')}"
    if earlier:
        rows_text += f" with {' AND '.join(format_condition(context, node) for node, _ in earlier)}"
    remaining_rows = context.build_probe_source(select, [*join_conditions, *earlier])
    contents = yield from describe_contents(context, select, condition, remaining_rows)
    if not contents and len(filters) == 1 and select.node is context.tree and not select.joins:
        return None  # The note would only repeat the result.
    return _build_note(f"{format_condition(context, condition)} matches {rows_text}", contents, condition)


def _is_correlated(context: HintContext, node: exp.Expr) -> bool:
    return any(select.node is node.parent_select and select.is_correlated for select in context.selects)


def _has_no_rows_after_where(context: HintContext, select: ResolvedSelect) -> bool:
    """Return whether the empty or zero result proves that no row of `select` satisfies its WHERE clause."""
    node = select.node
    if node is not context.tree or node.args.get("having") or node.args.get("offset"):
        return False
    outputs = (output.unalias() for output in node.expressions)
    return not context.result.rows or any(
        isinstance(call, exp.Count) and isinstance(call.this, exp.Star) for call in outputs
    )


def _build_note(finding: str, contents: str, condition: exp.Expr, *causes: FromItem) -> Note:
    text = f"{finding}; {contents}" if contents else finding
    return Note(text, (EMPTY_RESULT_CAUSE, *map(id, condition.walk()), *causes))


def _find_compared_extreme(condition: exp.Expr) -> exp.Expr | None:
    """Return `MAX(x)` for `x = (SELECT MAX(x) FROM ...)`, and likewise for MIN."""
    if not isinstance(condition, exp.EQ | exp.In):
        return None
    select = next((node.unnest() for node in condition.iter_expressions() if isinstance(node, exp.Subquery)), None)
    output = select.expressions[0].unalias() if isinstance(select, exp.Select) else None
    return output if isinstance(output, exp.Min | exp.Max) else None


def _tests_for_absence(condition: exp.Expr) -> bool:
    """Return whether `condition` looks for missing rows or values, so that an empty result is a plausible answer."""
    if isinstance(condition, exp.Not):
        return bool(condition.find(exp.Query))
    return (
        isinstance(condition, exp.Is)
        and isinstance(condition.expression, exp.Null)
        and not condition.args.get("negate")
    )


def _explain_from_clause(
    context: HintContext, select: ResolvedSelect, join_conditions: list[Conjunct]
) -> Probing[Note | None]:
    """Return the note on the first FROM item that has no rows, or whose join matches none."""
    join_count = len(select.node.args.get("joins") or ())
    if join_count != len(select.joins):  # parenthesized joins
        return None
    previous_count = 0
    for index, item in enumerate(select.sources):
        conditions = [conjunct for conjunct in join_conditions if conjunct.sources <= set(select.sources[: index + 1])]
        sources = [context.build_probe_source(select, conditions, index), context.build_item_probe_source(item)]
        if sources[0].is_large:
            sources = [source.derive_source("1 AS one", "LIMIT 1") for source in sources]
        if not (counts := (yield from read_counts(*(source.count_rows() for source in sources)))):
            return None
        joined_count, item_count = counts
        if joined_count:
            previous_count = joined_count
            continue
        name = item.node.name or item.alias
        if not item_count:
            inner = next((inner for inner in context.selects if inner.node is item.query), None)
            if inner:
                return (yield from _explain_select(context, inner))
            is_informative = name and (yield from _has_table_with_rows(context, select))
            return Note(f"{name} has no rows", (EMPTY_RESULT_CAUSE, item)) if is_informative else None
        join = select.joins[index - 1]
        conjuncts = [*join.conjuncts, *(conjunct for conjunct in conditions if item in conjunct.sources)]
        conditions_sql = [format_condition(context, node) for node, _ in conjuncts]
        conditions_sql = conditions_sql or [f"the same {pair.joined_name}" for pair in join.column_pairs]
        rows_text = "rows" if sources[0].is_large else format_large_count(previous_count, "row")
        finding = f"the join to {name} removes all {rows_text}: none has a match with {' AND '.join(conditions_sql)}"
        return _build_note(finding, "", item.join or item.node, item)
    return None


def _has_table_with_rows(context: HintContext, select: ResolvedSelect) -> Probing[bool]:
    sources = [context.build_item_probe_source(item) for item in select.sources if item.table]
    counts = yield from read_counts(*(source.derive_source("1 AS one", "LIMIT 1").count_rows() for source in sources))
    return any(counts or ())


def _explain_having(context: HintContext, select: ResolvedSelect) -> Probing[Note | None]:
    """Return the note on `HAVING count(*) > 100` if no group satisfies it."""
    having = select.node.args.get("having")
    conditions = split_conjuncts(having.this) if having and not context.result.rows else []
    comparisons = list_comparisons(conditions[0]) if len(conditions) == 1 else []
    if len(comparisons) != 1 or select.node is not context.tree or select.node.args.get("offset"):
        return None
    _, operand, values = comparisons[0]
    if values[0].name == "1" or not operand.find(exp.AggFunc):  # `count(*) > 1` looks for duplicates.
        return None
    groups = copy_without_clauses(select.node, "having", "order", "limit", "distinct")
    outputs = [
        exp.alias_(output, f"output{index}") if not output.alias else output
        for index, output in enumerate(groups.expressions)
    ]
    groups.set("expressions", [*outputs, exp.alias_(operand.copy(), "compared")])
    if any(output.is_star for output in select.node.expressions):
        return None
    source = context.build_probe_source(select)._replace(
        from_sql=f"({context.generate_sql(groups)}) AS probed", with_clauses=()
    )
    if not (counts := (yield from read_counts(source.count_rows()))):
        return None
    contents = yield from describe_contents(context, select, conditions[0], source, "compared")
    finding = f"HAVING {format_condition(context, conditions[0])} matches 0 of {format_large_count(counts[0], 'group')}"
    return _build_note(finding, contents, conditions[0])
