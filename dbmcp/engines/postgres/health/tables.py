"""Table checks: stale statistics, dead rows and sizes."""

from collections import Counter
from dataclasses import replace

from dbmcp import number_format
from dbmcp.engines.common.health import tables
from dbmcp.engines.postgres.connection import Connection
from dbmcp.engines.postgres.health.context import RELATION_SIZE_SQL, HealthContext, fetch_with_lock_timeout
from dbmcp.engines.postgres.values import FIRST_USER_OID
from dbmcp.model.catalog import TableName
from dbmcp.model.health import MIN_LARGE_TABLE_ROWS, CheckSubject, Finding, HealthCheckResult, Severity

DEAD_ROWS_TOPIC = "dead rows"

# Twice the default autovacuum scale factors, so autovacuum is falling behind at these fractions.
MAX_CHANGED_ROW_FRACTION = 0.2
MAX_DEAD_ROW_FRACTION = 0.4

# A session reports its changes with a delay, so after a load and ANALYZE all rows may count as changed since then.
_ANALYZED_BEFORE_COUNTED = """pg_stat_get_last_analyze_time(c.oid) IS NOT NULL AND pg_stat_get_mod_since_analyze(c.oid)
    = pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid)"""
# pg_stats has no rows for a table that this role may not read, or may read only in part.
_LARGE_TABLES_SQL = f"""
SELECT c.oid, greatest(c.reltuples::bigint, 0), pg_stat_get_live_tuples(c.oid), pg_stat_get_dead_tuples(c.oid),
    pg_stat_get_mod_since_analyze(c.oid) - CASE WHEN {_ANALYZED_BEFORE_COUNTED} THEN c.reltuples::bigint ELSE 0 END,
    CASE WHEN has_any_column_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid)
        THEN EXISTS (SELECT FROM pg_stats WHERE schemaname = n.nspname AND tablename = c.relname OFFSET 0)
        ELSE c.reltuples > 0 END,
    greatest(pg_stat_get_last_vacuum_time(c.oid), pg_stat_get_last_autovacuum_time(c.oid))::date,
    (SELECT NOT option_value::bool FROM pg_options_to_table(c.reloptions) WHERE option_name = 'autovacuum_enabled')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid >= {FIRST_USER_OID} AND c.relkind IN ('r', 'm')
    AND greatest(c.reltuples, pg_stat_get_live_tuples(c.oid), pg_stat_get_dead_tuples(c.oid)) >= {MIN_LARGE_TABLE_ROWS}
"""
_TABLE_SIZES_SQL = f"""
SELECT parts.owner, sum({RELATION_SIZE_SQL}) FROM (
    SELECT oid, oid FROM pg_class WHERE relkind IN ('r', 'm')
    UNION ALL SELECT oid, reltoastrelid FROM pg_class WHERE reltoastrelid <> 0
    UNION ALL SELECT indrelid, indexrelid FROM pg_index
) parts (owner, part) JOIN pg_class c ON c.oid = parts.part
WHERE parts.owner >= {FIRST_USER_OID} AND c.relpersistence <> 't'
GROUP BY 1
"""
_AUTOVACUUM_SETTING_SQL = "SELECT current_setting('autovacuum')"
_AUTOVACUUM_OFF_FINDING = Finding(
    Severity.MEDIUM, "autovacuum is off", "ALTER SYSTEM SET autovacuum = on; SELECT pg_reload_conf()"
)


async def check_tables(connection: Connection, context: HealthContext) -> list[HealthCheckResult]:
    """Return the results for stale statistics, dead rows and the largest tables."""
    large_table_rows, size_rows, [(autovacuum,)] = await fetch_with_lock_timeout(
        connection, _LARGE_TABLES_SQL, _TABLE_SIZES_SQL, _AUTOVACUUM_SETTING_SQL
    )
    stale_findings = []
    dead_row_findings = []
    if autovacuum == "off" and not context.is_standby:
        dead_row_findings.append(_AUTOVACUUM_OFF_FINDING)
    for oid, *counts, is_analyzed, last_vacuum_date, is_autovacuum_disabled in large_table_rows:
        if oid not in context.relations:
            continue
        relation, table = context.relations[oid]
        name = context.catalog.format_table_name(relation)
        estimated_count, live_count, dead_count, changed_count = map(int, counts)
        row_count = max(estimated_count, live_count)
        if row_count >= MIN_LARGE_TABLE_ROWS and (
            is_analyzed == "f" or changed_count > MAX_CHANGED_ROW_FRACTION * row_count
        ):
            if is_analyzed == "f":
                problem = "never analyzed"
            else:
                problem = f"{number_format.format_compact_count(changed_count)} changes since analyzed"
            evidence = f"{name}: ~{number_format.format_compact_count(live_count or row_count)} rows, {problem}"
            stale_findings.append(Finding(Severity.MEDIUM, evidence, f"ANALYZE {name}", [table.name], row_count))
        if dead_count >= MIN_LARGE_TABLE_ROWS and dead_count > MAX_DEAD_ROW_FRACTION * row_count:
            vacuum_text = f"last vacuum {last_vacuum_date}" if last_vacuum_date else "no vacuum on record"
            dead_text = number_format.format_compact_count(dead_count)
            live_text = number_format.format_compact_count(live_count)
            evidence = f"{name}: {dead_text} dead, {live_text} live, {vacuum_text}"
            finding = Finding(Severity.MEDIUM, evidence, f"VACUUM (ANALYZE) {name}", [table.name], dead_count)
            if is_autovacuum_disabled == "t":
                fix_sql = f"ALTER TABLE {name} RESET (autovacuum_enabled); {finding.fix_sql}"
                finding = replace(finding, evidence=f"{evidence}, autovacuum disabled", fix_sql=fix_sql)
            dead_row_findings.append(finding)
    sizes = Counter[TableName]()
    for oid, size in size_rows:
        if oid in context.relations:
            sizes[context.relations[oid][1].name] += int(size)
    return [
        tables.build_stale_statistics_result(stale_findings, context.counters_skip_reason),
        HealthCheckResult(
            DEAD_ROWS_TOPIC,
            dead_row_findings,
            "scans read them too. A long transaction keeps vacuum from them",
            context.counters_skip_reason,
            subject=CheckSubject.LARGE_TABLE,
        ),
        tables.rank_largest_tables(context.catalog, sizes),
    ]
