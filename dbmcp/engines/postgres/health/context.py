"""The server state that several health checks share, and a helper that runs their queries."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from dbmcp import number_format
from dbmcp.engines.common.health.statements import StatementInspector
from dbmcp.engines.common.health.tables import map_relations_to_tables
from dbmcp.engines.postgres.connection import Connection, Query, TextRows
from dbmcp.engines.postgres.dialect.guard_rules import GUARD_RULES
from dbmcp.engines.postgres.values import FIRST_USER_OID
from dbmcp.model.catalog import Catalog, Table, TableName

PG_MONITOR_SKIP_REASON = "other roles' activity takes GRANT pg_monitor"

LOCKED_RELATIONS_SQL = "SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL"
# The size of relation `c`. pg_relation_size waits for a lock, so a locked relation gets its size at the last vacuum.
RELATION_SIZE_SQL = f"""CASE WHEN c.oid IN ({LOCKED_RELATIONS_SQL})
    THEN c.relpages * current_setting('block_size')::bigint ELSE coalesce(pg_relation_size(c.oid), 0) END"""

_HEALTH_CHECK_SETTINGS = [Query("SET LOCAL jit = off"), Query("SET LOCAL lock_timeout = '1s'")]
_RELATIONS_SQL = f"""
SELECT c.oid, n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid >= {FIRST_USER_OID} AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relpersistence <> 't'
"""
_STATISTICS_CONFIG_SQL = """
SELECT current_setting('track_counts')::bool, extnamespace::regnamespace, extversion
FROM (SELECT) server LEFT JOIN pg_extension ON extname = 'pg_stat_statements'
"""
_IS_STANDBY_SQL = "SELECT pg_is_in_recovery()"
# Few roles may read shared_preload_libraries, but all see the settings of a library that is loaded.
_IS_PRELOADED_SQL = "SELECT EXISTS (SELECT FROM pg_settings WHERE name = 'pg_stat_statements.max')"
# Counters that were never reset may be far younger than the server, as after a restore.
# They are at least as old as the oldest vacuum or analyze that they record.
_STATISTICS_WINDOW_SQL = """
SELECT to_char(since, 'YYYY-MM-DD HH24:MI TZ'), extract(epoch FROM now() - since)
FROM pg_database d, coalesce(pg_stat_get_db_stat_reset_time(d.oid), (
    SELECT min(least(pg_stat_get_last_analyze_time(c.oid), pg_stat_get_last_autoanalyze_time(c.oid),
        pg_stat_get_last_vacuum_time(c.oid), pg_stat_get_last_autovacuum_time(c.oid)))
    FROM pg_class c WHERE c.relkind = 'r' AND NOT c.relisshared), now()) since
WHERE d.datname = current_database()
"""


@dataclass(frozen=True, slots=True)
class HealthContext:
    """The server state that is read once, before the checks run."""

    catalog: Catalog
    relations: dict[str, tuple[TableName, Table]]  # by OID: each visible table or partition, and its root table
    statements: StatementInspector
    is_standby: bool
    counters_skip_reason: str  # why the read and write counters are unusable, or ""
    counters_start_label: str
    window_seconds: float  # how long the counters have been accumulating
    pg_stat_statements_schema: str | None  # quoted as an SQL identifier
    pg_stat_statements_version: tuple[int, ...]  # of the extension, which pg_upgrade does not update
    is_pg_stat_statements_preloaded: bool
    configured_schemas: frozenset[str]  # the `schemas` setting, in lower case

    def is_schema_visible(self, schema: str) -> bool:
        """Return whether the `schemas` setting is empty or includes `schema`."""
        return not self.configured_schemas or schema.lower() in self.configured_schemas


async def fetch_with_lock_timeout(connection: Connection, *queries: str | Query) -> list[TextRows]:
    """Return the rows of each query, run in one round trip. Raise StatementError if a lock wait times out."""
    check_queries = [Query(query) if isinstance(query, str) else query for query in queries]
    return (await connection.fetch_batch([*_HEALTH_CHECK_SETTINGS, *check_queries]))[len(_HEALTH_CHECK_SETTINGS) :]


async def read_health_context(connection: Connection, catalog: Catalog, schemas: Iterable[str]) -> HealthContext:
    """Return the context for the checks, with defaults for the optional values that the role cannot read."""
    optional_sql = (_IS_STANDBY_SQL, _IS_PRELOADED_SQL, _STATISTICS_WINDOW_SQL)
    queries = [*_HEALTH_CHECK_SETTINGS, *map(Query, (_RELATIONS_SQL, _STATISTICS_CONFIG_SQL, *optional_sql))]
    results, _ = await connection.fetch_batch_skipping_failures(queries, optional_sql)
    visible_tables = map_relations_to_tables(catalog)
    names_by_oid = {oid: TableName("", schema, name) for oid, schema, name in results[_RELATIONS_SQL]}
    [(is_tracking_counts, statements_schema, statements_version)] = results[_STATISTICS_CONFIG_SQL]
    [(start_time, window_seconds)] = results[_STATISTICS_WINDOW_SQL] or [("an unknown time", 0)]
    is_standby = results[_IS_STANDBY_SQL] == [("t",)]
    counters_skip_reason = "" if is_tracking_counts == "t" else "track_counts is off"
    return HealthContext(
        catalog,
        relations={oid: (name, visible_tables[name]) for oid, name in names_by_oid.items() if name in visible_tables},
        statements=StatementInspector(
            catalog,
            GUARD_RULES.lexical_rules,
            '"',
            [name[1:] for name in names_by_oid.values() if name not in visible_tables],
        ),
        is_standby=is_standby,
        counters_skip_reason="this is a standby: ask the primary" if is_standby else counters_skip_reason,
        counters_start_label=f"{start_time} ({number_format.format_duration(float(window_seconds))} ago)",
        window_seconds=float(window_seconds),
        pg_stat_statements_schema=statements_schema,
        pg_stat_statements_version=tuple(map(int, re.findall(r"\d+", statements_version or ""))),
        is_pg_stat_statements_preloaded=results[_IS_PRELOADED_SQL] != [("f",)],
        configured_schemas=frozenset(map(str.lower, schemas)),
    )
