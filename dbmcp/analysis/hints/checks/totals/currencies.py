"""Check for a SUM or AVG of amounts that are in different currencies."""

from collections.abc import Iterator

from sqlglot import exp

from dbmcp.analysis.column_semantics import measures
from dbmcp.analysis.column_semantics.currencies import is_amount_column, may_be_currency_column
from dbmcp.analysis.hints.checks.totals.aggregated_rows import (
    Total,
    is_grouped_by_tool,
    iter_totals,
    probe_column,
    read_table_semantics,
)
from dbmcp.analysis.hints.column_usage import is_column_mentioned, is_constant_per_group
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import Probe, ProbeSource, Probing, run_together
from dbmcp.analysis.scopes import ColumnOrigin, FromItem
from dbmcp.model.semantics import ColumnRole


def check_currencies(context: HintContext) -> Probing[list[Note]]:
    """Return a note for each table whose amounts are added across currencies without conversion."""
    totals_by_source: dict[FromItem, tuple[Total, ColumnOrigin]] = {}
    for total in iter_totals(context):
        if amount := _find_unconverted_amount(total):
            totals_by_source.setdefault(amount.source, (total, amount))
    return (yield from run_together(_check_total(context, *arguments) for arguments in totals_by_source.values()))


def _find_unconverted_amount(total: Total) -> ColumnOrigin | None:
    """Return the amount that a SUM or AVG adds, or None if there is none or an exchange rate converts it."""
    if isinstance(total.call, exp.Count) or isinstance(total.call.this, exp.Distinct):
        return None
    columns = sorted(total.graph.get_value_columns(total.call), key=lambda column: column.column)
    if any(measures.is_exchange_rate(column.stored_name) for column in columns):
        return None
    for source, name in columns:
        if source.table and (column := source.table.get_column(name)) and is_amount_column(column):
            return ColumnOrigin(source, source.table, column)
    return None


def _check_total(context: HintContext, total: Total, amount: ColumnOrigin) -> Probing[Note | None]:
    currency = _find_unhandled_currency(context, total, amount)
    if not currency or is_constant_per_group(context.get_scopes(), total.call, currency):
        return None
    group_by_sql = total.build_group_by_sql(context)

    def build_probes(rows: ProbeSource, currency_sql: str) -> list[Probe]:
        text_sql = context.database.dialect.expressions.build_text_cast_sql(currency_sql)
        code_sql = f"NULLIF(UPPER(TRIM({text_sql})), '')"
        has_value_sql = f"({context.generate_sql(total.call.this)}) IS NOT NULL"
        count_sql = f"COUNT(DISTINCT CASE WHEN {has_value_sql} THEN {code_sql} END)"
        if not group_by_sql:  # This can share a query with the probes of other checks.
            return [rows.aggregate(count_sql)]
        groups = rows.derive_source(f"{count_sql} AS n", group_by_sql)
        return [groups.aggregate("MAX(n)"), groups.count_rows("n > 1"), groups.count_rows()]

    probed = yield from probe_column(context, total, currency, build_probes)
    if not probed or probed.counts[0] <= 1:
        return None
    extent = f"{probed.counts[0]} currencies"
    if group_by_sql:
        _, mixed_group_count, group_count = probed.counts
        extent = f"up to {extent}, in {mixed_group_count:,} of {group_count:,} groups"
    return Note(
        f"{context.format_sql_excerpt(total.call)} mixes amounts in {extent}{' (sampled)' * probed.is_sampled}. "
        f"Group by {context.format_column_reference(currency.source, currency.column.name)}, or filter on it.",
        ((currency.table.name, currency.column.name),),
    )


def _find_unhandled_currency(context: HintContext, total: Total, amount: ColumnOrigin) -> ColumnOrigin | None:
    """Return the column that holds the currency of `amount`, or None if the statement handles a currency column."""
    candidates = list(_iter_currency_candidates(total, amount))
    handled = [origin for origin in candidates if _is_currency_handled(context, total, amount, origin)]
    if len(handled) == len(candidates) or not context.can_read_rows():
        return None
    tables = {origin.source: origin.table for origin in candidates}
    semantics = {source: read_table_semantics(context, table) for source, table in tables.items()}
    currencies = [
        origin for origin in candidates if semantics[origin.source][origin.column.name].role is ColumnRole.CURRENCY
    ]
    if not currencies or any(origin in handled for origin in currencies):
        return None
    # Of `price_currency` and `fee_currency`, the first belongs to `price`.
    prefix = amount.column.name.lower().partition("_")[0]
    return min(currencies, key=lambda origin: not origin.column.name.lower().startswith(prefix))


def _is_currency_handled(context: HintContext, total: Total, amount: ColumnOrigin, currency: ColumnOrigin) -> bool:
    """Return whether each group has one currency, or the call may convert the amount by looking at the currency."""
    scopes = context.get_scopes()
    if is_grouped_by_tool(context, currency):
        return True
    if not is_column_mentioned(scopes, currency):
        return False
    read_columns = total.graph.get_source_columns(total.call)
    reads_currency = (currency.source, currency.column.name.lower()) in read_columns
    reads_other_table = any(column.source is not amount.source for column in read_columns)
    has_subquery = any(output.find(exp.Query) for select in context.selects for output in select.node.expressions)
    return reads_currency or reads_other_table or has_subquery or is_constant_per_group(scopes, total.call, currency)


def _iter_currency_candidates(total: Total, amount: ColumnOrigin) -> Iterator[ColumnOrigin]:
    """Yield the possible currency columns of the amount's table, and then of the order or account joined to it."""
    for source in (amount.source, *total.list_owner_sources(amount.source)):
        if source.table:
            for column in filter(may_be_currency_column, source.table.columns):
                yield ColumnOrigin(source, source.table, column)
