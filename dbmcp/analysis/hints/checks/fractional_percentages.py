"""Checks for a column that is named as a percentage but holds fractions of 1."""

from sqlglot import exp

from dbmcp.analysis.column_semantics.measures import has_percentage_name
from dbmcp.analysis.hints.comparisons import iter_row_comparisons, parse_number_literal
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import ProbeSource, Probing, read_counts, run_together
from dbmcp.analysis.sampling import HINT_SAMPLE_ROWS, build_sample_subquery
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.model.rows import TypeCategory

MIN_FRACTION_ROWS = 10
# Small percentages, such as error rates, are below 1 too. Values that approach 1 but never exceed it are fractions.
NEAR_ONE = 0.9


def check_fractional_percentages(context: HintContext) -> Probing[list[Note]]:
    """Return a note for each such column that the query reads, unless the query has 100 or a fraction."""
    numbers = [float(literal.to_py()) for literal in context.tree.find_all(exp.Literal) if literal.is_number]
    if any(number == 100 or 0 < number < 1 for number in numbers):  # The author knows the scale.
        return []
    scopes = context.get_scopes()
    origins = {
        (origin.table.name, origin.column.name): origin
        for column in context.tree.find_all(exp.Column)
        if has_percentage_name(column.name) and not isinstance(column.parent, exp.Ordered | exp.Is)
        if (origin := scopes.resolve_column_origin(column))
        and origin.column.category in (TypeCategory.FLOAT, TypeCategory.DECIMAL)
        and origin.table.is_stored
    }
    return (yield from run_together(_check_column(context, origin) for origin in origins.values()))


def _is_compared_with_percentage(context: HintContext, origin: ColumnOrigin) -> bool:
    return any(
        (parse_number_literal(value) or 0) > 1
        for _, operand, values in iter_row_comparisons(context.tree)
        if operand.name.lower() == origin.column.name.lower()
        for value in values
    )


def _check_column(context: HintContext, origin: ColumnOrigin) -> Probing[Note | None]:
    table_sql, column_sql = context.quote_table_and_column(origin)
    sample = ProbeSource(build_sample_subquery(f"{column_sql} AS x", table_sql, HINT_SAMPLE_ROWS, "sampled"))
    counts = yield from read_counts(
        sample.count_rows("x > 0", "x < 1"),
        sample.count_rows("x < 0 OR x > 1"),
        sample.count_rows(),
        sample.count_rows(f"x > {NEAR_ONE}"),
    )
    if not counts or counts[0] < MIN_FRACTION_ROWS or counts[1]:
        return None
    if not (counts[3] or _is_compared_with_percentage(context, origin)):
        return None
    text = (
        f"{column_sql} is between 0 and 1 in all {counts[2]:,} {'sampled ' if counts[2] == HINT_SAMPLE_ROWS else ''}"
        "rows, so it is probably a fraction: 0.5 is 50%. Multiply it by 100 for a percentage."
    )
    return Note(text, ((origin.table.name, origin.column.name),))
