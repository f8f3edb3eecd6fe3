"""Reports keys that are close to the maximum of their sequence or their column type."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from dbmcp.engines.common.health import tables
from dbmcp.engines.postgres.connection import Connection, Query
from dbmcp.engines.postgres.health.context import LOCKED_RELATIONS_SQL, HealthContext, fetch_with_lock_timeout
from dbmcp.model.catalog import Table
from dbmcp.model.health import Finding, HealthCheckResult

# Reading a sequence locks it until the transaction ends, and the shared lock table holds only a few thousand locks.
SEQUENCE_BATCH_SIZE = 1000

_MAX_VALUE_BY_TYPE = {"smallint": 2**15 - 1, "int": 2**31 - 1, "bigint": 2**63 - 1}
# A column owns its sequence, or only names it in its default. Otherwise the application calls nextval().
_SEQUENCES_SQL = """
SELECT a.attrelid, a.attname, n.nspname, s.seqrelid, s.seqrelid::regclass,
    has_sequence_privilege(s.seqrelid, 'SELECT, USAGE'),
    CASE WHEN s.seqincrement > 0 THEN s.seqmax ELSE s.seqmin END, s.seqincrement > 0, s.seqcycle
FROM (
    SELECT objid, refobjid, refobjsubid FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND deptype = 'i' AND refobjsubid > 0
    UNION ALL
    SELECT d.refobjid, f.adrelid, f.adnum FROM pg_depend d JOIN pg_attrdef f ON f.oid = d.objid
    WHERE d.classid = 'pg_attrdef'::regclass AND d.refclassid = 'pg_class'::regclass AND d.refobjsubid = 0
) uses (sequence, relation, number)
JOIN pg_attribute a ON a.attrelid = uses.relation AND a.attnum = uses.number
RIGHT JOIN pg_sequence s ON s.seqrelid = uses.sequence
JOIN pg_class c ON c.oid = s.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE has_schema_privilege(n.oid, 'USAGE')
    AND (c.relpersistence = 'p' OR (c.relpersistence = 'u' AND NOT pg_is_in_recovery()))
"""
_LAST_VALUES_SQL = f"""
SELECT id, pg_sequence_last_value(id) FROM unnest($1::text[]::oid[]) id
WHERE id NOT IN ({LOCKED_RELATIONS_SQL})
"""


class _SequenceRow(NamedTuple):
    table_oid: Any  # None if no column uses the sequence
    column_name: Any
    schema: str
    oid: str
    sql_name: str
    is_readable: str
    end_value: str  # MAXVALUE, or MINVALUE for a descending sequence
    is_ascending: str
    is_cyclic: str


async def check_sequence_overflow(connection: Connection, context: HealthContext) -> list[HealthCheckResult]:
    """Return the key overflow check for the sequences of visible columns, and those that no column uses."""
    (rows,) = await fetch_with_lock_timeout(connection, _SEQUENCES_SQL)
    all_sequences = list(map(_SequenceRow._make, rows))
    root_tables = {oid: table for oid, (name, table) in context.relations.items() if name == table.name}
    sequences = [
        row
        for row in all_sequences
        if row.table_oid in root_tables and root_tables[row.table_oid].get_column(row.column_name)
    ]
    sequences += [row for row in all_sequences if row.table_oid is None and context.is_schema_visible(row.schema)]
    readable_oids = list({sequence.oid for sequence in sequences if sequence.is_readable == "t"})
    last_values: dict[str, str | None] = {}
    for start in range(0, len(readable_oids), SEQUENCE_BATCH_SIZE):
        batch = readable_oids[start : start + SEQUENCE_BATCH_SIZE]
        (value_rows,) = await fetch_with_lock_timeout(connection, Query(_LAST_VALUES_SQL, [batch]))
        last_values.update(value_rows)
    findings: list[Finding] = []
    for sequence in sequences:
        last_value = int(last_values.get(sequence.oid) or 0)
        findings += _iter_overflow_findings(context, root_tables.get(sequence.table_oid), sequence, last_value)
    skip_reason = "" if sequences else "there is no sequence"
    if len(last_values) < len(readable_oids):
        skip_reason = "a sequence is locked"
    if any(sequence.is_readable == "f" for sequence in sequences):
        skip_reason = "takes GRANT SELECT ON ALL SEQUENCES IN SCHEMA …"
    advice = "Changing a column's type rewrites and locks the table"
    result = tables.build_key_overflow_result(findings, advice, skip_reason)
    # The result has no subject, because the catalog does not list a sequence that no column uses.
    return [replace(result, subject=None)]


def _iter_overflow_findings(
    context: HealthContext, table: Table | None, sequence: _SequenceRow, last_value: int
) -> Iterator[Finding]:
    catalog = context.catalog
    column = table.get_column(sequence.column_name) if table else None
    end_value = int(sequence.end_value)
    is_ascending = sequence.is_ascending == "t"
    max_bigint = _MAX_VALUE_BY_TYPE["bigint"]
    type_limit = _MAX_VALUE_BY_TYPE.get(column.type if column else "", max_bigint)
    if sequence.is_cyclic == "t" and abs(end_value) <= type_limit:
        return
    limit = min(end_value, type_limit) if is_ascending else max(end_value, -type_limit)
    # last_value / limit is meaningless for a sequence that counts towards zero.
    if not limit or (limit > 0) != is_ascending or last_value / limit < tables.OVERFLOW_WARNING_RATIO:
        return
    fixes = []
    if abs(end_value) < max_bigint:
        bound_keyword = "MAXVALUE" if is_ascending else "MINVALUE"
        fixes.append(f"ALTER SEQUENCE {sequence.sql_name} AS bigint NO {bound_keyword}")
    if table is None:
        label = f"sequence {sequence.sql_name}"
        remark = "; first widen the columns that store its values"
        yield tables.build_key_overflow_finding(None, label, last_value, limit, "".join(fixes), remark)
        return
    table_sql = catalog.format_table_name(table.name)
    column_sql = catalog.identifier_rules.quote_name(sequence.column_name)
    if type_limit < max_bigint:
        fixes.insert(0, f"ALTER TABLE {table_sql} ALTER {column_sql} TYPE bigint")
    referencing_columns = tables.format_referencing_columns(catalog, table, sequence.column_name)
    remark = f"; {referencing_columns} must be as wide" if referencing_columns else ""
    label = f"{table_sql}.{column_sql}"
    yield tables.build_key_overflow_finding(table, label, last_value, limit, "; ".join(fixes), remark)
