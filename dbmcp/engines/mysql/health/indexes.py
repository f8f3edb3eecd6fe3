"""Index checks, from the index definitions and the usage counts in performance_schema."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from dbmcp.engines.common.health import indexes as shared_indexes
from dbmcp.engines.common.health.indexes import ForeignKeyColumns, IndexChecker, IndexMetadata
from dbmcp.engines.common.health.tables import is_large_table
from dbmcp.engines.mysql.catalog import build_index_select_items
from dbmcp.engines.mysql.dialect.index_capabilities import INDEX_CAPABILITIES
from dbmcp.engines.mysql.health.context import HealthContext
from dbmcp.engines.mysql.session import Session
from dbmcp.model.catalog import Table, TableName
from dbmcp.model.health import HealthCheckResult

_INDEX_PARTS_SQL = """SELECT table_schema, table_name, index_name, non_unique, index_type, {}, seq_in_index,
    column_name, {}, sub_part, collation FROM information_schema.statistics WHERE table_schema IN %s"""
_FOREIGN_KEYS_SQL = """SELECT table_schema, table_name, referenced_table_schema, referenced_table_name, constraint_name,
    ordinal_position, column_name, referenced_column_name
    FROM information_schema.key_column_usage WHERE table_schema IN %s AND referenced_table_name IS NOT NULL"""
_INDEX_USAGE_SQL = """SELECT object_schema, object_name, index_name, count_star
    FROM performance_schema.table_io_waits_summary_by_index_usage WHERE object_schema IN %s AND object_name IN %s"""
_RECENTLY_ALTERED_SQL = """SELECT table_schema, table_name FROM information_schema.tables
    WHERE table_schema IN %s AND table_name IN %s AND create_time > NOW() - INTERVAL %s SECOND"""
_NO_PRIMARY_KEY_ADVICE = (
    "rows can repeat, and a replica scans the table for each changed row. The fix rebuilds the table"
)

type IndexUsageCounts = dict[tuple[str, ...], int]  # by schema, table and index name


def check_indexes(session: Session, context: HealthContext) -> list[HealthCheckResult]:
    """Return the results for unindexed foreign keys, missing primary keys, and redundant and unused indexes."""

    def build_add_primary_key_sql(table: Table, column: str) -> str:
        key_sql = f"PRIMARY KEY ({column})" if column else "id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY"
        return f"ALTER TABLE {context.catalog.format_table_name(table.name)} ADD {key_sql}"

    usage_counts, skip_reason = _fetch_index_usage(session, context)
    checker = IndexChecker(context.catalog, _fetch_index_metadata(session, context, usage_counts))
    referencing_columns, referenced_columns = _fetch_foreign_key_columns(session, context)
    unused_result = checker.check_unused_indexes(
        f"{context.server_start_description}, or the table's last ALTER",
        referencing_columns + referenced_columns,
        context.uptime_seconds,
    )
    return [
        checker.check_unindexed_foreign_keys(referencing_columns, INDEX_CAPABILITIES),
        checker.check_missing_primary_keys(build_add_primary_key_sql, _NO_PRIMARY_KEY_ADVICE),
        checker.check_redundant_indexes(),
        replace(unused_result, skip_reason=skip_reason or unused_result.skip_reason),
    ]


def _fetch_index_usage(session: Session, context: HealthContext) -> tuple[IndexUsageCounts, str]:
    """Return the index usage counts of large tables, and a skip reason if some counts are unusable.

    Any ALTER TABLE resets a table's counters, so a table is omitted if it has not been used since, or was altered
    recently.
    """
    if skip_reason := context.get_instrumentation_skip_reason("wait/io/table/sql/handler"):
        return {}, skip_reason
    tables = context.catalog.tables.values()
    large_tables = [
        table.name for table in tables if is_large_table(table) and any(not index.is_unique for index in table.indexes)
    ]
    rows = (
        session.fetch_text_rows(_INDEX_USAGE_SQL, context.schemas, [name.name for name in large_tables])
        if large_tables
        else []
    )
    used_tables = {row[:2] for row in rows if int(row[3])}
    unused_tables = [
        context.catalog.format_table_name(name) for name in large_tables if (name.schema, name.name) not in used_tables
    ]
    if unused_tables:
        suffix = f" and {len(unused_tables) - 1} more" if len(unused_tables) > 1 else ""
        skip_reason = f"no use of {unused_tables[0]}{suffix} is on record since the start or the last ALTER"
    min_window_seconds = shared_indexes.MIN_WINDOW_SECONDS
    if used_tables and context.uptime_seconds >= min_window_seconds:
        recently_altered = used_tables.intersection(
            session.fetch_text_rows(
                _RECENTLY_ALTERED_SQL, context.schemas, [name for _, name in used_tables], min_window_seconds
            )
        )
        if recently_altered:
            name = context.catalog.format_table_name(TableName("", *min(recently_altered)))
            skip_reason = skip_reason or f"{name} was created or altered too recently for its counters to tell"
            used_tables -= recently_altered
    return {row[:3]: int(row[3]) for row in rows if row[:2] in used_tables}, skip_reason


def _fetch_index_metadata(
    session: Session, context: HealthContext, usage_counts: IndexUsageCounts
) -> Iterator[IndexMetadata]:
    catalog = context.catalog
    parts_by_index = defaultdict(list)
    for row in session.fetch_text_rows(
        _INDEX_PARTS_SQL.format(*build_index_select_items(session.server)), context.schemas
    ):
        # The first six columns describe the index. The others describe one key part, starting with its position.
        parts_by_index[row[:6]].append(row[6:])
    for (schema, table, name, non_unique, method, ignored_flag), unsorted_parts in parts_by_index.items():
        keys = tuple(key[1:] for key in sorted(unsorted_parts, key=lambda key: int(key[0])))
        table_name = TableName("", schema, table)
        yield IndexMetadata(
            table_name,
            name,
            tuple(key[0] for key in keys),
            keys,
            f"DROP INDEX {catalog.identifier_rules.quote_name(name)} ON {catalog.format_table_name(table_name)}",
            is_primary=name == "PRIMARY",
            is_unique=non_unique == "0",
            enforces_constraint=non_unique == "0",
            # An invisible index gets a distinct method, so that it never makes another index redundant.
            method=("" if method == "BTREE" else method) + (" ignored" if ignored_flag == "1" else ""),
            # Searches of a full-text or spatial index are not counted.
            scan_count=usage_counts.get((schema, table, name)) if method == "BTREE" else None,
        )


def _fetch_foreign_key_columns(
    session: Session, context: HealthContext
) -> tuple[list[ForeignKeyColumns], list[ForeignKeyColumns]]:
    """Return the referencing and the referenced columns of each foreign key. InnoDB needs an index on both."""
    column_pairs_by_key = defaultdict(list)
    rows = session.fetch_text_rows(_FOREIGN_KEYS_SQL, context.schemas)
    for row in sorted(rows, key=lambda row: int(row[5])):  # by ordinal_position
        column_pairs_by_key[row[:5]].append(row[6:])
    referencing: list[ForeignKeyColumns] = []
    referenced: list[ForeignKeyColumns] = []
    for (schema, table, parent_schema, parent_table, _), column_pairs in column_pairs_by_key.items():
        columns, parent_columns = zip(*column_pairs, strict=True)
        referencing.append((TableName("", schema, table), columns))
        referenced.append((TableName("", parent_schema, parent_table), parent_columns))
    return referencing, referenced
