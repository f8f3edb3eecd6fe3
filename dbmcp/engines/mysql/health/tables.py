"""Table checks: storage engines, AUTO_INCREMENT overflow, stale statistics, table sizes and buffer pool size."""

import re
from collections.abc import Iterator

from dbmcp import number_format
from dbmcp.engines.common.health import tables
from dbmcp.engines.mysql.catalog import INTEGER_BITS, get_max_integer
from dbmcp.engines.mysql.dialect.index_capabilities import INDEX_CAPABILITIES
from dbmcp.engines.mysql.health.context import HealthContext, format_privilege_skip_reason
from dbmcp.engines.mysql.session import Session
from dbmcp.errors import RequestError
from dbmcp.model.catalog import Catalog, Table, TableName
from dbmcp.model.health import Finding, HealthCheckResult, Severity

NON_TRANSACTIONAL_TABLES = "non-transactional tables"

# Engines that store rows locally and cannot roll back. Others, such as FEDERATED, have no InnoDB equivalent.
_NON_TRANSACTIONAL_ENGINES = {"myisam", "aria", "memory", "csv", "archive"}
_TABLES_SQL = """SELECT table_schema, table_name, engine, data_length + index_length, auto_increment
    FROM information_schema.tables WHERE table_schema IN %s AND engine IS NOT NULL"""
# A partition is listed as `table#p#name`.
_ANALYZED_ROW_COUNTS_SQL = """SELECT database_name, SUBSTRING_INDEX(table_name, '#', 1), SUM(n_rows)
    FROM mysql.innodb_table_stats WHERE database_name IN %s GROUP BY 1, 2"""

BUFFER_POOL = "buffer pool"

MIN_HIT_RATE = 0.99  # Requests are counted per row, not per page, so a healthy rate is far above this.
MIN_MISS_TO_POOL_RATIO = 10  # bytes missed / pool size; a lower ratio may be a cold start or a backup
POOL_CHUNK_BYTES = 128 * 2**20  # the pool grows in chunks of this size


def check_tables(session: Session, context: HealthContext) -> list[HealthCheckResult]:
    """Return the results for key overflow, non-transactional tables, the buffer pool and table sizes."""
    catalog = context.catalog
    sizes = {}
    engine_findings = []
    overflow_findings: list[Finding] = []
    innodb_bytes = 0
    for schema, name, engine, size, next_auto_increment in session.fetch_text_rows(_TABLES_SQL, context.schemas):
        if table := catalog.tables.get(TableName("", schema, name)):
            size_bytes = int(size or 0)
            sizes[table.name] = size_bytes
            if engine == "InnoDB":
                innodb_bytes += size_bytes
            if next_auto_increment:
                overflow_findings += _find_auto_increment_overflows(catalog, table, int(next_auto_increment) - 1)
            if engine.lower() in _NON_TRANSACTIONAL_ENGINES:
                table_sql = catalog.format_table_name(table.name)
                fix_sql = f"ALTER TABLE {table_sql} ENGINE = InnoDB"
                finding = Finding(Severity.MEDIUM, f"{table_sql} is {engine}", fix_sql, [table.name], size_bytes)
                engine_findings.append(finding)
    return [
        tables.build_key_overflow_result(
            overflow_findings, "Changing a column's type copies the table, and blocks writes meanwhile"
        ),
        HealthCheckResult(
            NON_TRANSACTIONAL_TABLES,
            engine_findings,
            "no rollback, and a write locks the whole table. The fix copies it",
        ),
        _check_buffer_pool(context, innodb_bytes),
        tables.rank_largest_tables(catalog, sizes),
    ]


def check_stale_statistics(session: Session, context: HealthContext) -> list[HealthCheckResult]:
    """Return the result of comparing InnoDB's current row estimates with those of its last index sampling."""
    try:
        rows = session.fetch_text_rows(_ANALYZED_ROW_COUNTS_SQL, context.schemas)
    except RequestError as error:
        return [
            tables.build_stale_statistics_result(
                [], format_privilege_skip_reason(error, "SELECT ON mysql.innodb_table_stats")
            )
        ]
    findings: list[Finding] = []
    for schema, name, analyzed_row_count in rows:
        if table := context.catalog.tables.get(TableName("", schema, name)):
            findings += tables.find_stale_statistics(
                context.catalog, table, int(analyzed_row_count) or None, INDEX_CAPABILITIES.refresh_statistics_sql
            )
    return [tables.build_stale_statistics_result(findings)]


def _find_auto_increment_overflows(catalog: Catalog, table: Table, last_value: int) -> Iterator[Finding]:
    for column in table.columns:
        if column.default != "auto":
            continue
        bit_count = INTEGER_BITS.get(re.split(r"\W", column.type)[0])
        if not bit_count:
            continue
        is_unsigned = "unsigned" in column.type
        max_value = get_max_integer(bit_count, is_unsigned)
        if last_value < tables.OVERFLOW_WARNING_RATIO * max_value:
            continue
        table_sql = catalog.format_table_name(table.name)
        column_sql = catalog.identifier_rules.quote_name(column.name)
        wider_type = "bigint unsigned" if is_unsigned or bit_count == 64 else "bigint"
        fix_sql = ""
        if wider_type != column.type:
            fix_sql = f"ALTER TABLE {table_sql} MODIFY {column_sql} {wider_type} NOT NULL AUTO_INCREMENT"
            if column.comment:
                fix_sql += f" COMMENT {catalog.identifier_rules.quote_literal(column.comment)}"
        remark = ""
        if referencing_columns := tables.format_referencing_columns(catalog, table, column.name):
            remark = f"; first drop the foreign keys of {referencing_columns}, then widen those too and add them back"
        yield tables.build_key_overflow_finding(
            table, f"{table_sql}.{column_sql}", last_value, max_value, fix_sql, remark
        )


def _check_buffer_pool(context: HealthContext, innodb_bytes: int) -> HealthCheckResult:
    """Report a low hit rate, unless the `innodb_bytes` of the exposed tables fit in the buffer pool.

    If they fit, other schemas cause the misses.
    """
    try:
        miss_count, request_count = map(
            context.get_integer_variable, ("innodb_buffer_pool_reads", "innodb_buffer_pool_read_requests")
        )
        pool_bytes, page_bytes = map(context.get_integer_variable, ("innodb_buffer_pool_size", "innodb_page_size"))
    except RequestError as error:
        return HealthCheckResult(BUFFER_POOL, skip_reason=str(error))
    hit_rate = 1 - miss_count / max(request_count, miss_count, 1)
    if (
        innodb_bytes <= pool_bytes
        or miss_count * page_bytes < MIN_MISS_TO_POOL_RATIO * pool_bytes
        or hit_rate >= MIN_HIT_RATE
    ):
        return HealthCheckResult(BUFFER_POOL)
    pool_size, data_size = number_format.format_byte_size(pool_bytes), number_format.format_byte_size(innodb_bytes)
    evidence = f"{hit_rate:.1%} hits since {context.server_start_description}, with {pool_size} for {data_size} of data"
    chunk_count = (2 * pool_bytes + POOL_CHUNK_BYTES - 1) // POOL_CHUNK_BYTES  # twice the current size, rounded up
    fix_sql = f"SET GLOBAL innodb_buffer_pool_size = {chunk_count * POOL_CHUNK_BYTES}"
    advice = "reads go to disk. Fix full scans first; keep the pool within 3/4 of the memory, and set it in my.cnf too"
    return HealthCheckResult(BUFFER_POOL, [Finding(Severity.MEDIUM, evidence, fix_sql)], advice)
