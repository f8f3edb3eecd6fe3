"""Check for a negated condition that also removes the rows in which its column is NULL."""

from sqlglot import exp

from dbmcp.analysis.clauses import iter_nodes_outside_subqueries, list_columns_outside_subqueries
from dbmcp.analysis.column_semantics.placeholders import is_placeholder_candidate
from dbmcp.analysis.hints.comparisons import format_condition, list_comparisons
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import Probing, read_counts, run_together
from dbmcp.analysis.hints.row_samples import find_measured_rows
from dbmcp.analysis.hints.selects import ResolvedSelect

MAX_CHECKED_COLUMNS = 5
MAX_FIX_LENGTH = 200
_NEGATABLE_TYPES = (exp.EQ, exp.In, exp.Like, exp.ILike, exp.GT, exp.GTE, exp.LT, exp.LTE)


def check_dropped_nulls(context: HintContext) -> Probing[list[Note]]:
    """Return notes for `status <> 'void'`, NOT LIKE and NOT IN, which are not true where `status` is NULL."""
    tasks = []
    for select in context.selects:
        negations_by_column: dict[exp.Column, list[exp.Expr]] = {}
        for node, _ in select.conjuncts:
            for column in _list_negated_columns(node):
                if _may_drop_nulls(context, select, column):
                    negations_by_column.setdefault(column, []).append(node)
        tasks += [_build_note(context, column, nodes) for column, nodes in negations_by_column.items()]
    return (yield from run_together(tasks[:MAX_CHECKED_COLUMNS]))


def _list_negated_columns(condition: exp.Expr) -> list[exp.Column]:
    """Return `a` for `a <> 1`, `NOT (a = 1)`, `LOWER(a) NOT LIKE 'x%'` or `a NOT IN (...)`."""
    if isinstance(condition, exp.Not) and isinstance(condition.this.unnest(), _NEGATABLE_TYPES):
        predicate = condition.this.unnest()
    elif isinstance(condition, exp.NEQ) or (
        isinstance(condition, exp.Like | exp.ILike) and condition.args.get("negate")
    ):
        predicate = condition
    else:
        return []
    operands = [predicate.this] if predicate.args.get("query") else []
    for _, operand, values in list_comparisons(predicate):
        # `a <> ''` and `a <> 0` are meant to remove missing values.
        if not any(isinstance(value, exp.Null) or _is_missing_value(value) for value in values):
            operands.append(operand)
    operands = [node.this if isinstance(node, exp.Lower | exp.Upper | exp.Trim) else node for node in operands]
    return [node for node in operands if isinstance(node, exp.Column)]


def _is_missing_value(node: exp.Expr) -> bool:
    return isinstance(node, exp.Literal) and (is_placeholder_candidate(node.name) or node.name == "0")


def _may_drop_nulls(context: HintContext, select: ResolvedSelect, column: exp.Column) -> bool:
    scopes = context.get_scopes()
    source = scopes.find_column_source(column)
    origin = scopes.resolve_column_origin(column)
    if source not in select.sources or (origin and origin.source is source and not origin.column.is_nullable):
        return False
    # `SELECT AVG(a) ... WHERE a <> 1` ignores NULLs anyway.
    outputs = [node for output in select.node.expressions for node in iter_nodes_outside_subqueries(output)]
    aggregates = [node for node in outputs if isinstance(node, exp.AggFunc)]
    return not aggregates or any(list_columns_outside_subqueries(call) != [column] for call in aggregates)


def _build_note(context: HintContext, column: exp.Column, negations: list[exp.Expr]) -> Probing[Note | None]:
    if not (rows := find_measured_rows(context, negations)):
        return None
    name = context.generate_sql(column)
    # In `a <> b`, two NULLs do not differ.
    other_columns = [other for other in list_columns_outside_subqueries(negations[0]) if other != column]
    other_columns = list(filter(context.get_scopes().find_column_source, other_columns))  # SQLite's "x" may be text.
    is_null_sql = " AND ".join(
        [f"{name} IS NULL", *(f"{context.generate_sql(other)} IS NOT NULL" for other in other_columns)]
    )
    counts = yield from read_counts(rows.source.count_rows(is_null_sql), rows.source.count_rows())
    if not counts or not counts[0]:
        return None
    condition_sql = " AND ".join(format_condition(context, node, MAX_FIX_LENGTH) for node in negations)
    return Note(
        f"{format_condition(context, negations[0])} also drops {rows.describe_share(*counts)} because {name} is NULL. "
        f"To keep them, use ({condition_sql} OR {is_null_sql}).",
        tuple(map(id, negations)),
    )
