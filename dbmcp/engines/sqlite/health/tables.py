"""The health checks of tables: stale statistics, sizes and AUTOINCREMENT overflow."""

from collections import Counter
from dataclasses import replace

from dbmcp.engines.common.health import tables
from dbmcp.engines.sqlite.catalog import MAIN_SCHEMA
from dbmcp.engines.sqlite.dialect import IDENTIFIER_RULES
from dbmcp.engines.sqlite.dialect.index_capabilities import INDEX_CAPABILITIES
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.engines.sqlite.statistics import read_analyzed_row_counts, read_database_size_bytes
from dbmcp.model.catalog import Catalog, Table, TableKind, TableName
from dbmcp.model.health import HealthCheckResult

MAX_ROWID = 2**63 - 1
MAX_DBSTAT_FILE_BYTES = 256 * 2**20  # dbstat reads every page, so a larger file's tables are ranked by rows

_INDEXED_TABLES_SQL = "SELECT tbl_name FROM sqlite_master WHERE type = 'index'"
_OBJECT_SIZES_SQL = "SELECT name, pgsize FROM dbstat('main', 1)"
_TABLE_BY_OBJECT_SQL = "SELECT name, tbl_name FROM sqlite_master WHERE rootpage > 0"
_AUTOINCREMENT_COUNTERS_SQL = "SELECT name, seq FROM sqlite_sequence WHERE typeof(seq) = 'integer' AND seq >= ?"


def fill_missing_row_counts(driver: RestrictedConnection, catalog: Catalog) -> Catalog:
    """Return a copy of `catalog` with exact row counts for the tables that have no estimate.

    A table has none if its rowids are unevenly distributed or missing, or if the estimation timed out.
    """

    def fill_row_count(table: Table) -> Table:
        if table.kind is not TableKind.TABLE or table.row_estimate is not None or table.read_error:
            return table
        (row_count,) = driver.execute(f"SELECT count(*) FROM {IDENTIFIER_RULES.quote_name(table.name.name)}").fetchone()
        return replace(table, row_estimate=row_count)

    return replace(catalog, tables={name: fill_row_count(table) for name, table in catalog.tables.items()})


def check_stale_statistics(driver: RestrictedConnection, catalog: Catalog) -> HealthCheckResult:
    """Return a finding for each large indexed table whose ANALYZE statistics are missing or stale."""
    analyzed_row_counts = read_analyzed_row_counts(driver)
    # Without an index, the planner has only one plan, so statistics do not matter.
    indexed_tables = {name for (name,) in driver.execute(_INDEXED_TABLES_SQL)}
    findings = []
    for name, table in catalog.tables.items():
        if name.name in indexed_tables:
            findings += tables.find_stale_statistics(
                catalog, table, analyzed_row_counts.get(name.name), INDEX_CAPABILITIES.refresh_statistics_sql
            )
    return tables.build_stale_statistics_result(findings)


def report_largest_tables(driver: RestrictedConnection, catalog: Catalog) -> HealthCheckResult:
    """Return the largest tables, ranked by bytes if dbstat can be used and otherwise by rows."""
    sizes = Counter[TableName]()
    file_bytes = read_database_size_bytes(driver)
    has_dbstat = driver.execute("SELECT sqlite_compileoption_used('ENABLE_DBSTAT_VTAB')").fetchone()[0]
    if has_dbstat and file_bytes <= MAX_DBSTAT_FILE_BYTES:
        table_by_object = dict(driver.execute(_TABLE_BY_OBJECT_SQL).fetchall())
        for name, size in driver.execute(_OBJECT_SIZES_SQL):
            sizes[TableName("", MAIN_SCHEMA, table_by_object.get(name, name))] += size
    return tables.rank_largest_tables(catalog, sizes)


def check_autoincrement_overflow(driver: RestrictedConnection, catalog: Catalog) -> HealthCheckResult:
    """Return a finding for each AUTOINCREMENT counter that is close to MAX_ROWID.

    Other rowids cannot overflow, because SQLite then searches for an unused one.
    """
    findings = []
    threshold = int(tables.OVERFLOW_WARNING_RATIO * MAX_ROWID)
    has_counters = driver.has_table("sqlite_sequence")
    counters = driver.execute(_AUTOINCREMENT_COUNTERS_SQL, [threshold]).fetchall() if has_counters else []
    for name, current_value in counters:
        table = catalog.tables.get(TableName("", MAIN_SCHEMA, name))
        if not table or not table.primary_key:
            continue
        table_sql = IDENTIFIER_RULES.quote_name(name)
        key_sql = IDENTIFIER_RULES.quote_name(table.primary_key[0])
        max_key_sql = f"SELECT coalesce(max({key_sql}), 0) FROM {table_sql}"
        fix = f"UPDATE sqlite_sequence SET seq = ({max_key_sql}) WHERE name = {IDENTIFIER_RULES.quote_literal(name)}"
        (max_key,) = driver.execute(max_key_sql).fetchone()
        remark = "; first renumber the rows that high" if max_key >= threshold else ""
        findings.append(
            tables.build_key_overflow_finding(table, f"{table_sql}.{key_sql}", current_value, MAX_ROWID, fix, remark)
        )
    result = tables.build_key_overflow_result(
        findings, "Setting the counter back lets deleted rows' numbers be used again"
    )
    # The catalog does not mark AUTOINCREMENT columns, so only sqlite_sequence shows that there are counters.
    return replace(result, subject=None) if has_counters else result
