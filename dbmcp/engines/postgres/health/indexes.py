"""Reads index metadata for the shared index checks, and reports indexes that a failed build left invalid."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from dbmcp.engines.common.health.indexes import UNUSED_INDEXES_TOPIC, IndexChecker, IndexMetadata
from dbmcp.engines.postgres.connection import Connection
from dbmcp.engines.postgres.dialect.index_capabilities import INDEX_CAPABILITIES
from dbmcp.engines.postgres.health.context import RELATION_SIZE_SQL, HealthContext, fetch_with_lock_timeout
from dbmcp.engines.postgres.values import FIRST_USER_OID
from dbmcp.model.catalog import Table
from dbmcp.model.health import CheckSubject, Finding, HealthCheckResult, Severity

INVALID_INDEXES_TOPIC = "invalid indexes"

_COLUMN_NAMES_TEMPLATE = """array_to_string(ARRAY(
    SELECT coalesce((SELECT attname FROM pg_attribute WHERE attrelid = {} AND attnum = number), '')
    FROM unnest({}) number), chr(31))"""
_COLUMN_NAME_SEPARATOR = "\x1f"
# Expressions are compared as node trees, because deparsing one waits for its table's lock.
_INDEXES_SQL = f"""
SELECT i.indexrelid, i.indrelid, coalesce(pg_partition_root(c.oid), c.oid)::oid, c.relname, c.oid::regclass, c.relkind,
    {_COLUMN_NAMES_TEMPLATE.format("i.indrelid", "i.indkey")},
    i.indclass, i.indcollation, i.indoption, i.indexprs, i.indpred,
    i.indkey[0], (SELECT amname FROM pg_am WHERE oid = c.relam), i.indisprimary, i.indisunique,
    i.indisunique OR i.indisexclusion OR i.indisreplident, i.indisvalid,
    i.indrelid IN (SELECT relation FROM pg_locks WHERE mode = 'ShareUpdateExclusiveLock' AND relation IS NOT NULL),
    {RELATION_SIZE_SQL}, pg_stat_get_numscans(c.oid)
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
WHERE i.indrelid >= {FIRST_USER_OID} AND c.relnamespace <> 'pg_toast'::regnamespace AND c.relpersistence <> 't'
"""
_FOREIGN_KEYS_SQL = f"""
SELECT conrelid, {_COLUMN_NAMES_TEMPLATE.format("conrelid", "conkey")}
FROM pg_constraint WHERE contype = 'f' AND conparentid = 0
"""
_MISSING_PRIMARY_KEY_ADVICE = "rows can repeat, and logical replication cannot update them. The fix locks the table"
_NODE_LOCATION = re.compile(r" :location -?\d+")
# The node tree of `WHERE x IS NOT NULL`. Group 1 is the column number of x.
_NOT_NULL_PREDICATE = re.compile(r"\{NULLTEST :arg \{VAR [^{}]*:varattno (\d+) [^{}]*\} :nulltesttype 1 ")
_REINDEX_LEFTOVER_SUFFIX = re.compile(r"_cc(new|old)\d*$")


class _IndexRow(NamedTuple):
    oid: str
    table_oid: str
    root_index_oid: str  # the index of the partitioned table that this is a part of, or itself
    name: str
    sql_name: str
    kind: str  # pg_class.relkind: `I` for a partitioned index
    columns: str
    operator_classes: str
    collations: str
    options: str
    expressions: str | None
    predicate: str | None
    first_column_number: str
    method: str
    is_primary: str
    is_unique: str
    enforces_constraint: str
    is_valid: str
    is_building: str
    size_bytes: Any
    scan_count: Any


async def check_indexes(connection: Connection, context: HealthContext) -> list[HealthCheckResult]:
    """Return the checks for invalid, redundant and unused indexes, unindexed foreign keys and missing primary keys."""

    def build_add_primary_key_sql(table: Table, column: str) -> str:
        key = f"PRIMARY KEY ({column})" if column else "id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
        # A partitioned table's primary key must include its partition key, so the administrator must choose it.
        return "" if table.partitions else f"ALTER TABLE {context.catalog.format_table_name(table.name)} ADD {key}"

    index_rows, foreign_key_rows = await fetch_with_lock_timeout(connection, _INDEXES_SQL, _FOREIGN_KEYS_SQL)
    rows = [row for row in map(_IndexRow._make, index_rows) if row.table_oid in context.relations]
    foreign_keys = [
        (context.relations[oid][0], tuple(columns.split(_COLUMN_NAME_SEPARATOR)))
        for oid, columns in foreign_key_rows
        if oid in context.relations
    ]
    # An index on a partition may support a foreign key that is declared on the parent table.
    partitions_by_table = {table.name: table.partitions for _, table in context.relations.values()}
    inherited_foreign_keys = []
    for name, columns in foreign_keys:
        inherited_foreign_keys += [(partition, columns) for partition in partitions_by_table.get(name, ())]
    checker = IndexChecker(context.catalog, _iter_index_metadata(context, rows))
    if context.counters_skip_reason:
        unused_result = HealthCheckResult(UNUSED_INDEXES_TOPIC, skip_reason=context.counters_skip_reason)
    else:
        unused_result = checker.check_unused_indexes(
            context.counters_start_label, foreign_keys + inherited_foreign_keys, context.window_seconds
        )
    return [
        HealthCheckResult(
            INVALID_INDEXES_TOPIC,
            list(_iter_invalid_index_findings(context, rows)),
            "a build failed, so no query uses them",
            subject=CheckSubject.INDEX,
        ),
        checker.check_unindexed_foreign_keys(foreign_keys, INDEX_CAPABILITIES),
        checker.check_missing_primary_keys(build_add_primary_key_sql, _MISSING_PRIMARY_KEY_ADVICE),
        checker.check_redundant_indexes(),
        unused_result,
    ]


def _iter_index_metadata(context: HealthContext, rows: list[_IndexRow]) -> Iterator[IndexMetadata]:
    sizes = Counter[str]()
    scan_counts = Counter[str]()
    for row in rows:
        sizes[row.root_index_oid] += int(row.size_bytes)
        scan_counts[row.root_index_oid] += int(row.scan_count)
    for row in rows:
        if row.is_valid == "t":
            operator_classes = row.operator_classes.split()
            column_names = row.columns.split(_COLUMN_NAME_SEPARATOR)
            columns = column_names[: len(operator_classes)]
            expressions = _NODE_LOCATION.sub("", row.expressions or "")
            not_null_match = _NOT_NULL_PREDICATE.match(row.predicate or "")
            excludes_key_values = bool(row.predicate) and not (
                not_null_match and not_null_match[1] == row.first_column_number
            )
            key_terms = [column or expressions for column in columns]
            yield IndexMetadata(
                context.relations[row.table_oid][0],
                row.name,
                tuple(columns),
                tuple(zip(key_terms, operator_classes, row.collations.split(), row.options.split(), strict=True)),
                _build_drop_index_sql(row) if row.root_index_oid == row.oid else "",
                is_primary=row.is_primary == "t",
                is_unique=row.is_unique == "t",
                enforces_constraint=row.enforces_constraint == "t",
                method="" if row.method == "btree" else row.method,
                predicate=_NODE_LOCATION.sub("", row.predicate or ""),
                supports_equality_lookup=row.method != "brin" and not excludes_key_values,
                included_columns=frozenset(column_names[len(operator_classes) :]),
                size_bytes=sizes[row.oid],
                scan_count=scan_counts[row.root_index_oid],
            )


def _iter_invalid_index_findings(context: HealthContext, rows: list[_IndexRow]) -> Iterator[Finding]:
    for row in rows:
        name, table = context.relations[row.table_oid]
        column_names = filter(None, row.columns.split(_COLUMN_NAME_SEPARATOR))
        # An index that is still being built is also marked invalid.
        if row.is_valid == row.is_building == "f" and all(map(table.get_column, column_names)):
            evidence = f"{row.sql_name} on {context.catalog.format_table_name(name)}"
            fix_sql = ""
            if row.kind == "I":
                evidence += ": attach an index for each partition"
            elif _REINDEX_LEFTOVER_SUFFIX.search(row.name):
                fix_sql = _build_drop_index_sql(row)
            else:
                if row.is_unique == "t":
                    evidence += "; remove repeated values first"
                fix_sql = f"REINDEX INDEX CONCURRENTLY {row.sql_name}"
            yield Finding(Severity.MEDIUM, evidence, fix_sql, [table.name], int(row.size_bytes))


def _build_drop_index_sql(row: _IndexRow) -> str:
    return f"DROP INDEX {row.sql_name}" if row.kind == "I" else f"DROP INDEX CONCURRENTLY {row.sql_name}"
