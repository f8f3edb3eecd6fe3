"""Probe sources that read a sample of a large table, for checks that estimate a fraction of its rows."""

from contextlib import suppress

from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.probes import ProbeSource
from dbmcp.analysis.sampling import (
    HINT_FRACTION_SAMPLE_ROWS,
    HINT_FULL_SCAN_ROWS,
    build_sample_sql,
    iter_spread_samples,
)
from dbmcp.analysis.scopes import FromItem
from dbmcp.database import Database
from dbmcp.errors import DbmcpError
from dbmcp.model.catalog import Table
from dbmcp.worker import call_on_event_loop

KEY_RANGE_COUNT = 10


def needs_sample(table: Table, max_rows: int = HINT_FULL_SCAN_ROWS) -> bool:
    """Return whether `table` has more than `max_rows`. A view is never sampled, because that may be slow too."""
    return table.is_stored and (table.row_estimate or 0) > max_rows


def build_item_sample_source(
    context: HintContext, item: FromItem, max_rows: int = HINT_FULL_SCAN_ROWS
) -> ProbeSource | None:
    """Return a sample that can replace `item` in a FROM clause, or None if `item` needs none."""
    table = item.table
    if not table or not needs_sample(table, max_rows) or not context.can_read_rows():
        return None
    if table.name not in context.sample_sql_by_table:
        context.sample_sql_by_table[table.name] = _build_sample_sql(context, table)
    return ProbeSource(f"({context.sample_sql_by_table[table.name]}) {context.generate_sql(item.identifier)}")


def _build_sample_sql(context: HintContext, table: Table) -> str:
    """Return a SELECT of rows from all over `table`, or of its first rows if there is no cheap way to spread them."""
    table_sql = context.get_scopes().catalog.format_table_name(table.name)
    if not context.database.has_hide_policy:  # `hide` and `mask` replace the table with a subquery.
        with suppress(DbmcpError):
            if from_sql := call_on_event_loop(lambda: _find_spread_sample(context.database, table, table_sql)):
                return build_sample_sql(
                    "*", from_sql, 2 * HINT_FRACTION_SAMPLE_ROWS
                )  # The size of a spread sample varies.
    return build_sample_sql("*", table_sql, HINT_FRACTION_SAMPLE_ROWS)


async def _find_spread_sample(database: Database, table: Table, table_sql: str) -> str | None:
    fraction = HINT_FRACTION_SAMPLE_ROWS / (table.row_estimate or HINT_FRACTION_SAMPLE_ROWS)
    return await anext(iter_spread_samples(database, table, table_sql, fraction, KEY_RANGE_COUNT), None)
