"""Check for a total that includes rows which a column such as `deleted_at` marks as deleted."""

from dbmcp.analysis.column_semantics.soft_deletes import build_not_deleted_condition_sql, has_soft_delete_name
from dbmcp.analysis.hints.checks.totals.aggregated_rows import (
    Total,
    is_grouped_by_tool,
    iter_totals,
    list_aggregated_tables,
    probe_column,
    read_table_semantics,
)
from dbmcp.analysis.hints.column_usage import is_column_mentioned
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import Probe, ProbeSource, Probing, run_together
from dbmcp.analysis.scopes import ColumnOrigin, FromItem
from dbmcp.model.catalog import Table
from dbmcp.model.semantics import ColumnRole


def check_soft_deletes(context: HintContext) -> Probing[list[Note]]:
    """Return a note for each table whose soft-deleted rows are in a total, unless the query mentions the column."""
    tables = list_aggregated_tables(iter_totals(context), includes_owners=True)
    return (yield from run_together(_check_table(context, *arguments) for arguments in tables))


def _check_table(context: HintContext, total: Total, source: FromItem, table: Table) -> Probing[Note | None]:
    origins = [ColumnOrigin(source, table, column) for column in table.columns if has_soft_delete_name(column.name)]
    if any(
        is_column_mentioned(context.get_scopes(), origin) or is_grouped_by_tool(context, origin) for origin in origins
    ):
        return None
    if not origins or not context.can_read_rows():
        return None
    semantics = read_table_semantics(context, table)
    origin = next((origin for origin in origins if semantics[origin.column.name].role is ColumnRole.SOFT_DELETE), None)
    if not origin:
        return None
    column = origin.column

    def build_not_deleted_sql(column_sql: str) -> str:
        return build_not_deleted_condition_sql(context.database.dialect, column_sql, column, semantics[column.name])

    def build_probes(rows: ProbeSource, column_sql: str) -> list[Probe]:
        return [rows.count_rows(), rows.count_rows(f"NOT ({build_not_deleted_sql(column_sql)})")]

    probed = yield from probe_column(context, total, origin, build_probes)
    if not probed or not probed.counts[1]:
        return None
    row_count, deleted_count = probed.counts
    return Note(
        f"{context.format_sql_excerpt(total.call)} includes soft-deleted {table.name.name} rows: "
        f"{deleted_count:,} of its {row_count:,} {probed.rows_text}. "
        f"Filter on {build_not_deleted_sql(context.format_column_reference(source, column.name))}.",
        tuple((table.name, origin.column.name) for origin in origins),
    )
