"""Check for a total over a table without a unique key whose rows are stored more than once, as after a second load."""

from sqlglot import exp

from dbmcp.analysis.column_semantics.identifiers import is_key_column
from dbmcp.analysis.hints.checks.totals.aggregated_rows import (
    Total,
    iter_totals,
    list_aggregated_tables,
)
from dbmcp.analysis.hints.column_usage import is_constant_per_group
from dbmcp.analysis.hints.context import HintContext, is_small_table
from dbmcp.analysis.hints.notes import Note, RepeatingSource
from dbmcp.analysis.hints.probes import ProbeSource, Probing, read_counts, run_together
from dbmcp.analysis.hints.row_ids import find_row_id_column
from dbmcp.analysis.scopes import ColumnOrigin, FromItem
from dbmcp.model.catalog import Table
from dbmcp.model.rows import TEMPORAL_CATEGORIES

MAX_COMPARED_CELLS = 200_000  # of a table without an id column, all of whose columns must be compared
# Without an id column, equal rows may be different events. A second load is assumed only if every row has a copy.
MIN_DISTINCT_ROWS = 3
MIN_COLUMNS = 3


def check_duplicate_rows(context: HintContext) -> Probing[list[Note]]:
    """Return a note for each table whose duplicate rows pass the query's filters and are in a SUM or COUNT."""
    totals = (
        total
        for total in iter_totals(context)
        if not isinstance(total.call, exp.Avg) and not total.select.node.find(exp.Distinct)
    )
    return (yield from run_together(_check_table(context, *arguments) for arguments in list_aggregated_tables(totals)))


def _check_table(context: HintContext, total: Total, source: FromItem, table: Table) -> Probing[Note | None]:
    if table.unique_keys or not is_small_table(table) or any(column.is_masked for column in table.columns):
        return None
    id_column = find_row_id_column(table)
    if id_column:
        is_per_id = is_constant_per_group(context.get_scopes(), total.call, ColumnOrigin(source, table, id_column))
        if is_per_id and isinstance(total.call, exp.Count):  # The query may be a search for the duplicates.
            return None
        id_sql = context.qualify_column(source, id_column.name)
        all_rows = context.build_item_probe_source(source)
        counts = yield from read_counts(*map(all_rows.aggregate, (f"COUNT({id_sql})", f"COUNT(DISTINCT {id_sql})")))
        if not counts or counts[0] == counts[1]:
            return None
    elif not _can_compare_whole_rows(table):
        return None

    copies = _group_equal_rows(context, source, table)
    counts = yield from read_counts(copies.aggregate("SUM(n)"), copies.count_rows(), copies.aggregate("MIN(n)"))
    if not counts:
        return None
    row_count, distinct_count, min_copy_count = counts
    is_loaded_twice = min_copy_count == 2 and distinct_count >= MIN_DISTINCT_ROWS
    if row_count == distinct_count or not (id_column or is_loaded_twice):
        return None
    finding = "are exact copies of another. Read"
    if context.database.settings.hide:  # The rows may differ in a hidden column.
        finding = "equal another in all visible columns. If they are copies, read"
    return Note(
        f"{context.format_sql_excerpt(total.call)} reads duplicates: {row_count - distinct_count:,} of "
        f"{row_count:,} {table.name.name} rows {finding} "
        f"(SELECT DISTINCT * FROM {context.get_scopes().catalog.format_table_name(table.name)}) instead.",
        (RepeatingSource(source),),
    )


def _can_compare_whole_rows(table: Table) -> bool:
    """Return whether `table` is small, and has a column that makes equal rows unlikely."""
    if len(table.columns) < MIN_COLUMNS or len(table.columns) * (table.row_estimate or 0) > MAX_COMPARED_CELLS:
        return False
    return any(column.category in TEMPORAL_CATEGORIES or is_key_column(table, column) for column in table.columns)


def _group_equal_rows(context: HintContext, source: FromItem, table: Table) -> ProbeSource:
    """Return a row for each distinct row of `source` that passes its own filters, with the number of copies as `n`."""
    rows = context.build_item_probe_source(source)
    for select in context.selects:
        conjuncts = [node for node, sources in select.conjuncts if sources == {source} and not node.find(exp.Query)]
        if conjuncts and not select.is_correlated:
            rows = ProbeSource(f"{rows.from_sql} WHERE {context.generate_sql(exp.and_(*conjuncts))}")
    expressions = context.database.dialect.expressions
    columns_sql = ", ".join(
        expressions.build_groupable_value_sql(context.qualify_column(source, column.name), column)
        for column in filter(expressions.can_group_by, table.columns)
    )
    return rows.derive_source("COUNT(*) AS n", f"GROUP BY {columns_sql}")
