"""Checks for an average or a minimum of a positive quantity, in which 0 or a negative number stands for unknown."""

from collections.abc import Iterator

from sqlglot import exp

from dbmcp.analysis.clauses import iter_nodes_outside_subqueries
from dbmcp.analysis.column_semantics.measures import is_positive_measure
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import Probing, run_together
from dbmcp.analysis.hints.selects import ResolvedSelect
from dbmcp.analysis.hints.variants import list_sort_keys
from dbmcp.model.rows import NUMERIC_CATEGORIES

MAX_PLACEHOLDER_VALUES = 2  # 0, and one such as -99
MIN_POSITIVE_VALUES = 5  # With fewer, the column holds levels or factors, of which 0 is one.
# Placeholders are a spike: they outnumber, by this factor, the values between 0 and a tenth of the mean.
MIN_SPIKE_FACTOR = 3


def check_placeholder_zeros(context: HintContext) -> Probing[list[Note]]:
    """Return a note for each column such as `height` that is averaged or ranked although some values are 0 or less."""
    return (
        yield from run_together(
            _check_column(context, select, column)
            for select in context.selects
            if not select.is_correlated
            for column in dict.fromkeys(_iter_affected_columns(context, select))
        )
    )


def _iter_affected_columns(context: HintContext, select: ResolvedSelect) -> Iterator[exp.Expr]:
    """Yield `x` of AVG(x), MIN(x), `SUM(x) / ...` and `ORDER BY x`, except for the top of a descending ranking."""
    for node in iter_nodes_outside_subqueries(select.node):
        division = node.find_ancestor(exp.Div, exp.Select) if isinstance(node, exp.Sum) else None
        is_mean = isinstance(division, exp.Div) and division.expression.find(exp.Count)
        if isinstance(node, exp.Avg | exp.Min) or is_mean:
            yield node.this
    order = select.node.args.get("order")
    if order and not (order.expressions[0].args.get("desc") and select.node.args.get("limit")):
        yield list_sort_keys(context.get_scopes(), select.node)[0]


def _check_column(context: HintContext, select: ResolvedSelect, column: exp.Expr) -> Probing[Note | None]:
    origin = context.get_scopes().resolve_column_origin(column)
    if (
        not origin
        or origin.column.is_masked
        or origin.column.category not in NUMERIC_CATEGORIES
        or not is_positive_measure(origin.column.name)
    ):
        return None
    sql = context.generate_sql(column)
    source = context.build_probe_source(select, select.conjuncts)
    values = yield [
        source.count_rows(f"{sql} <= 0"),
        source.count_rows(f"{sql} > 0"),
        source.aggregate(f"COUNT(DISTINCT CASE WHEN {sql} <= 0 THEN {sql} END)"),
        source.count_rows(f"{sql} = 0"),
        source.aggregate(f"AVG(CASE WHEN {sql} > 0 THEN {sql} END)"),
        source.aggregate(f"COUNT(DISTINCT CASE WHEN {sql} > 0 THEN {sql} END)"),
    ]
    if not values:
        return None
    placeholder_count, positive_count, distinct_count, zero_count, mean, positive_value_count = (
        float(value or 0) for value in values
    )
    if not 0 < distinct_count <= MAX_PLACEHOLDER_VALUES or positive_value_count < MIN_POSITIVE_VALUES:
        return None
    values = yield [source.count_rows(f"{sql} > 0", f"{sql} < {mean / 10!r}")]
    if not values or placeholder_count < MIN_SPIKE_FACTOR * float(values[0] or 0):
        return None
    text = (
        f"{sql} is {'0' if zero_count == placeholder_count else '0 or negative'} in {placeholder_count:,.0f} of "
        f"{placeholder_count + positive_count:,.0f} rows, which probably means unknown but counts as a value. "
        f"Add {sql} > 0 to leave them out."
    )
    return Note(text, ((origin.table.name, origin.column.name),))
