"""Reads the connectors' statistics with SHOW STATS, which takes one table and reads none of its rows."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.engines.trino.catalog import RowFetcher
from dbmcp.engines.trino.dialect import IDENTIFIER_RULES
from dbmcp.errors import CallTimeoutError, RequestError
from dbmcp.model.catalog import Table, TableKind, TableName
from dbmcp.model.statistics import ColumnStatistics

MAX_TABLE_COUNT = 12
MAX_STATISTICS_SECONDS = 5
_TIMEOUT_FRACTION = 0.8  # of the call's remaining time
_ROW_COUNT_INDEX = 4  # in the last row of SHOW STATS, which summarizes the table


async def read_statistics(
    fetch_rows: RowFetcher, tables: Sequence[Table]
) -> dict[TableName, dict[str, ColumnStatistics]]:
    """Return the column statistics of the first MAX_TABLE_COUNT tables, except any that fail or time out."""
    statistics_by_table = {}

    async def read_table_statistics(name: TableName) -> None:
        table_sql = ".".join(map(IDENTIFIER_RULES.quote_name, name))
        with suppress(RequestError, CallTimeoutError):
            async with enforce_timeout(min(MAX_STATISTICS_SECONDS, get_remaining_seconds() * _TIMEOUT_FRACTION)):
                *column_rows, summary_row = await fetch_rows(f"SHOW STATS FOR {table_sql}")
            row_count = _parse_optional_float(summary_row[_ROW_COUNT_INDEX])
            statistics_by_table[name] = {
                column: ColumnStatistics(
                    _parse_optional_float(distinct_count),
                    _parse_optional_float(null_fraction),
                    (),
                    low or None,
                    high or None,
                    row_count,
                )
                for column, _, distinct_count, null_fraction, _, low, high in column_rows
            }

    table_names = [table.name for table in tables if table.kind is not TableKind.VIEW]
    await asyncio.gather(*map(read_table_statistics, table_names[:MAX_TABLE_COUNT]))
    return statistics_by_table


def _parse_optional_float(text: str) -> float | None:
    return float(text) if text[-1:].isdigit() else None
