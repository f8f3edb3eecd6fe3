"""Refreshes the cached catalog.

The cheapest check runs first: has any transaction committed, then has the schema changed, and only then a full read.
"""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from dbmcp.engines.postgres.catalog import builder, sql
from dbmcp.engines.postgres.connection import Connection, Query, TextRows
from dbmcp.engines.postgres.dialect import IDENTIFIER_RULES
from dbmcp.engines.postgres.errors import StatementError
from dbmcp.engines.postgres.values import FIRST_USER_OID
from dbmcp.model.catalog import Catalog, Table, TableName

_ESTIMATE_TTL_SECONDS = 2  # row counts reach the statistics a little after their commit
_MAX_ESTIMATE_DRIFT_RATIO = 0.02  # a smaller change does not justify invalidating caches keyed by the catalog
_PERSISTENT_ERROR_CLASSES = ("0A", "22", "42")  # SQLSTATE classes: unsupported, invalid data, no privilege
_LOCKED_TABLE_NOTE = (
    "a table is locked, so its checks and expressions, and the definitions of its views, are left out for now"
)

# Changes with every commit that wrote. A standby's snapshot does not list the transactions that are running.
_COMMIT_MARKER_SQL = """
SELECT concat(pg_postmaster_start_time(), current_schemas(false),
    CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()::text END, txid_current_snapshot())
"""
# Any DDL, comment or grant adds, removes or rewrites a row of one of these, and a rewritten row has a new xmin.
_WATCHED_SYSTEM_CATALOGS = {
    "pg_class": "oid",
    "pg_attribute": "attnum > 0 AND attrelid",
    "pg_attrdef": "oid",
    "pg_constraint": "oid",
    "pg_index": "indexrelid",
    "pg_inherits": "inhrelid",
    "pg_rewrite": "oid",
    "pg_description": "objoid",
    "pg_type": "oid",
    "pg_enum": "oid",
    "pg_proc": "oid",
    "pg_trigger": "oid",
}
_CATALOG_CHECKSUM_TEMPLATE = "(SELECT count(*) || ':' || coalesce(sum(hashtext(xmin::text)), 0) FROM {})"
_EFFECTIVE_ROLES_SQL = """CASE WHEN (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN 'all'
    ELSE ARRAY(SELECT oid FROM pg_roles WHERE pg_has_role(oid, 'USAGE') ORDER BY oid)::text END"""
_SCHEMA_FINGERPRINT_SQL = "SELECT concat_ws(' ', {})".format(
    ", ".join(
        [
            *(
                _CATALOG_CHECKSUM_TEMPLATE.format(f"{table} WHERE {key} >= {FIRST_USER_OID}")
                for table, key in _WATCHED_SYSTEM_CATALOGS.items()
            ),
            _CATALOG_CHECKSUM_TEMPLATE.format("pg_namespace"),
            _EFFECTIVE_ROLES_SQL,
            "(SELECT rolbypassrls FROM pg_roles WHERE rolname = current_user)",
            "current_user, current_schemas(false), version()",
        ]
    )
)
_CATALOG_READ_SETTINGS = [
    Query("SET LOCAL jit = off"),
    Query("SET LOCAL lock_timeout = '1s'"),
    Query("SET LOCAL quote_all_identifiers = off"),
]


@dataclass(eq=False, slots=True)
class _CatalogVersion:
    schema_fingerprint: str
    root_table_by_oid: Mapping[str, TableName]
    commit_marker: str | None  # None after the server has rejected _COMMIT_MARKER_SQL
    estimated_at: float


async def refresh_catalog(connection: Connection, cached_catalog: Catalog | None) -> Catalog:
    """Return the current catalog, which is `cached_catalog` itself if nothing has changed.

    If a table is locked, return a partial catalog with a note. Raise UnsupportedFeatureError if the server is too old.
    """
    connection.require_supported_version()
    if cached_catalog and isinstance(version := cached_catalog.version, _CatalogVersion):
        now = time.monotonic()
        commit_marker = await _read_commit_marker(connection, version)
        has_new_commits = commit_marker is None or commit_marker != version.commit_marker
        if not has_new_commits and now - version.estimated_at < _ESTIMATE_TTL_SECONDS:
            return cached_catalog
        queries = [Query(sql.ROW_ESTIMATES)]
        if has_new_commits:
            queries.append(Query(_SCHEMA_FINGERPRINT_SQL))
        results, _ = await _fetch_in_one_snapshot(connection, queries)
        if not has_new_commits or results[_SCHEMA_FINGERPRINT_SQL] == [(version.schema_fingerprint,)]:
            version.commit_marker = commit_marker
            version.estimated_at = now
            estimates = _sum_row_estimates_by_table(results[sql.ROW_ESTIMATES], version.root_table_by_oid)
            return _update_row_estimates(cached_catalog, estimates)
    try:
        return await _read_full_catalog(connection, locked_oids=[])
    except StatementError as error:
        if not error.is_lock_timeout:
            raise
    try:
        locked_oids = [oid for (oid,) in await connection.fetch_without_transaction(sql.LOCKED_RELATIONS)]
        if not locked_oids:  # The lock was released just now.
            return await _read_full_catalog(connection, locked_oids)
        partial_catalog = await _read_full_catalog(connection, locked_oids)
    except StatementError:
        partial_catalog = await _read_full_catalog(connection, locked_oids=None)
    return replace(partial_catalog, version=None, notes=[*partial_catalog.notes, _LOCKED_TABLE_NOTE])


async def _read_commit_marker(connection: Connection, version: _CatalogVersion) -> str | None:
    """Return the commit marker, or None if the server rejects its SQL. Each call then compares the fingerprint."""
    if version.commit_marker is None:
        return None
    try:
        return str((await connection.fetch_without_transaction(_COMMIT_MARKER_SQL))[0][0])
    except StatementError:
        return None


async def _read_full_catalog(connection: Connection, locked_oids: list[str] | None) -> Catalog:
    now = time.monotonic()
    base_queries = map(Query, (_SCHEMA_FINGERPRINT_SQL, sql.ROW_ESTIMATES, sql.SEARCH_PATH))
    results, errors = await _fetch_in_one_snapshot(
        connection, [*base_queries, *builder.build_catalog_queries(locked_oids)]
    )
    tables, root_table_by_oid = await asyncio.to_thread(builder.build_tables, results)
    for name, estimate in _sum_row_estimates_by_table(results[sql.ROW_ESTIMATES], root_table_by_oid).items():
        tables[name].row_estimate = estimate
    lacks_all_expressions = locked_oids is None or not errors.keys().isdisjoint(builder.EXPRESSION_QUERIES)
    incomplete_oids = (
        set(root_table_by_oid) if lacks_all_expressions else root_table_by_oid.keys() & (locked_oids or ())
    )
    for oid in incomplete_oids:
        tables[root_table_by_oid[oid]].lacks_expressions = True
    function_names = frozenset(name for (name,) in results[sql.SET_RETURNING_FUNCTIONS])
    search_path = [("", schema) for (schema,) in results[sql.SEARCH_PATH]]
    version = None
    # After a transient error the catalog gets no version, so that the next call reads it again.
    are_errors_persistent = all(error.sqlstate.startswith(_PERSISTENT_ERROR_CLASSES) for error in errors.values())
    if _SCHEMA_FINGERPRINT_SQL not in errors and are_errors_persistent:
        version = _CatalogVersion(results[_SCHEMA_FINGERPRINT_SQL][0][0], root_table_by_oid, "", now)
    reasons = {
        builder.OPTIONAL_QUERIES[query]: str(error).partition("\n")[0]
        for query, error in errors.items()
        if query in builder.OPTIONAL_QUERIES
    }
    notes = [f"{subject} could not be read ({reason})" for subject, reason in reasons.items()]
    return Catalog(
        IDENTIFIER_RULES,
        tables,
        search_path,
        f"PostgreSQL {connection.server_version}",
        version,
        notes,
        lacks_foreign_keys=sql.FOREIGN_KEYS in errors,
        set_returning_functions=None if sql.SET_RETURNING_FUNCTIONS in errors else function_names,
    )


async def _fetch_in_one_snapshot(
    connection: Connection, queries: list[Query]
) -> tuple[builder.RowsBySql, dict[str, StatementError]]:
    optional_sql = {_SCHEMA_FINGERPRINT_SQL, sql.ROW_ESTIMATES, *builder.OPTIONAL_QUERIES}
    return await connection.fetch_batch_skipping_failures(
        _CATALOG_READ_SETTINGS + queries, optional_sql, use_single_snapshot=True
    )


def _sum_row_estimates_by_table(
    estimates: TextRows, root_table_by_oid: Mapping[str, TableName]
) -> dict[TableName, int]:
    totals: dict[TableName, int] = {}
    for oid, estimate in estimates:
        if estimate is not None and (name := root_table_by_oid.get(oid)):
            totals[name] = totals.get(name, 0) + int(estimate)
    return totals


def _update_row_estimates(catalog: Catalog, estimates: Mapping[TableName, int]) -> Catalog:
    updated_tables = {
        name: replace(table, row_estimate=estimates.get(name))
        for name, table in catalog.tables.items()
        if _has_row_estimate_drifted(table, estimates.get(name))
    }
    return replace(catalog, tables={**catalog.tables, **updated_tables}) if updated_tables else catalog


def _has_row_estimate_drifted(table: Table, estimate: int | None) -> bool:
    if table.row_estimate is None or estimate is None:
        return table.row_estimate != estimate
    return abs(estimate - table.row_estimate) > _MAX_ESTIMATE_DRIFT_RATIO * table.row_estimate
