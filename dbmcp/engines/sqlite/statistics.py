"""Estimates row counts. SQLite stores them only after ANALYZE, and those may be years old."""

import sqlite3
import time
from collections.abc import Iterable

from dbmcp.engines.sqlite.collations import is_missing_collation_error
from dbmcp.engines.sqlite.dialect import IDENTIFIER_RULES
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.engines.sqlite.errors import is_single_object_error
from dbmcp.model.catalog import Table, TableKind, TableName

ESTIMATE_TIMEOUT_SECONDS = 0.25  # the remaining tables get the row count from ANALYZE, or None
MAX_COUNTED_ROWS = 20_000
MIN_ROW_BYTES = 8
MAX_ROWID_DENSITY_RATIO = 1.5  # between the first and the last MAX_COUNTED_ROWS rows


def read_analyzed_row_counts(driver: RestrictedConnection) -> dict[str, int]:
    """Return the row count that the last ANALYZE recorded for each table."""
    if not driver.has_table("sqlite_stat1"):
        return {}
    return dict(driver.execute("SELECT tbl, max(CAST(stat AS int)) FROM sqlite_stat1 GROUP BY tbl").fetchall())


def read_database_size_bytes(driver: RestrictedConnection) -> int:
    """Return the total size of the database's pages, including free pages."""
    return int(driver.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0])


def estimate_row_counts(driver: RestrictedConnection, tables: Iterable[Table]) -> dict[TableName, int | None]:
    """Return a row estimate, or None if there is none, for each readable base table in `tables`."""
    analyzed_row_counts = read_analyzed_row_counts(driver)
    deadline = time.monotonic() + ESTIMATE_TIMEOUT_SECONDS
    estimates = {}
    for table in tables:
        if table.kind is not TableKind.TABLE or table.read_error:
            continue
        estimate = analyzed_row_counts.get(table.name.name)
        if time.monotonic() < deadline:
            estimate = _estimate_row_count(driver, IDENTIFIER_RULES.quote_name(table.name.name), estimate)
        estimates[table.name] = estimate
    return estimates


def _read_rowid(driver: RestrictedConnection, quoted_table: str, direction: str, offset: int) -> int:
    sql = f"SELECT _rowid_ FROM {quoted_table} ORDER BY 1 {direction} LIMIT 1 OFFSET {offset}"
    rowid: int = driver.execute(sql).fetchone()[0]
    return rowid


def _estimate_row_count(driver: RestrictedConnection, quoted_table: str, analyzed_row_count: int | None) -> int | None:
    try:
        row_count: int = driver.execute(
            f"SELECT count(*) FROM (SELECT 1 FROM {quoted_table} LIMIT {MAX_COUNTED_ROWS})"
        ).fetchone()[0]
        if row_count < MAX_COUNTED_ROWS:
            return row_count
        head_start = _read_rowid(driver, quoted_table, "ASC", 0)
        head_end = _read_rowid(driver, quoted_table, "ASC", MAX_COUNTED_ROWS - 1)
        tail_start = _read_rowid(driver, quoted_table, "DESC", MAX_COUNTED_ROWS - 1)
        tail_end = _read_rowid(driver, quoted_table, "DESC", 0)
    except sqlite3.DatabaseError as error:
        if not is_single_object_error(error):
            raise
        if is_missing_collation_error(error) and not driver.fallback_collations:
            raise  # The session runs the job again with fallback collations.
        return analyzed_row_count  # WITHOUT ROWID, or damaged
    # If the rowids are equally dense at both ends of the table, assume the same density in between.
    spans = (head_end - head_start + 1, tail_end - tail_start + 1)
    estimate = round((tail_end - head_start + 1) * 2 * MAX_COUNTED_ROWS / sum(spans))
    file_bytes = read_database_size_bytes(driver)
    if max(spans) < MAX_ROWID_DENSITY_RATIO * min(spans) and estimate * MIN_ROW_BYTES < file_bytes:
        return estimate
    return analyzed_row_count
