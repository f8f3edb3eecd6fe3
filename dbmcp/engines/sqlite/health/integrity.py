"""The health checks that read every row: orphan rows and file integrity."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator

from dbmcp import number_format
from dbmcp.engines.sqlite.dialect import IDENTIFIER_RULES
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.engines.sqlite.errors import is_single_object_error
from dbmcp.model.catalog import Catalog, ForeignKey, Table, TableKind
from dbmcp.model.health import CheckSubject, Finding, HealthCheckResult, Severity

ORPHAN_ROWS_TOPIC = "orphan rows"
INTEGRITY_TOPIC = "integrity"
MAX_MESSAGES = 5

_STORED_TABLES_SQL = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
_VIOLATION_COUNTS_SQL = "SELECT fkid, count(*) FROM pragma_foreign_key_check(?) GROUP BY fkid"
_FOREIGN_KEYS_SQL = """SELECT id, "table", "table" COLLATE NOCASE IN (SELECT name FROM sqlite_master), "from"
    FROM pragma_foreign_key_list(?) ORDER BY id, seq"""
_CONSTRAINT_VIOLATION_PREFIXES = (
    "NULL value in",
    "CHECK constraint failed",
    "non-",
    "NUMERIC value in",
    "TEXT value in",
)


def check_orphan_rows(driver: RestrictedConnection, catalog: Catalog) -> HealthCheckResult:
    """Return a finding for each foreign key that has rows without a parent row."""
    findings: list[Finding] = []
    skip_reasons = []
    for table in catalog.tables.values():
        if table.kind is not TableKind.TABLE:
            continue
        if table.read_error:
            skip_reasons.append(f"{IDENTIFIER_RULES.quote_name(table.name.name)}: {table.read_error}")
            continue
        try:
            table_findings = list(_iter_orphan_row_findings(driver, table))
        except sqlite3.DatabaseError as error:
            if not is_single_object_error(error):
                raise
            skip_reasons.append(f"{IDENTIFIER_RULES.quote_name(table.name.name)}: {error}")
        else:
            findings += filter(None, table_findings)
            if None in table_findings:
                skip_reasons.append("a key that is not shown is broken")
    advice = (
        "foreign keys point to no row. Restore the parents, or run the fix, which loses data. "
        "Writers need PRAGMA foreign_keys = ON"
    )
    return HealthCheckResult(
        ORPHAN_ROWS_TOPIC, findings, advice, _summarize_skip_reasons(skip_reasons), subject=CheckSubject.FOREIGN_KEY
    )


def check_file_integrity(driver: RestrictedConnection) -> HealthCheckResult:
    """Return up to MAX_MESSAGES problems that PRAGMA quick_check reports."""
    messages, skip_reason = _run_quick_check(driver, str(MAX_MESSAGES))
    if skip_reason:
        # One table needs an application-defined collation, function or module. Check the others individually.
        skip_reasons = []
        for (name,) in driver.execute(_STORED_TABLES_SQL).fetchall():
            table_messages, table_skip_reason = _run_quick_check(driver, IDENTIFIER_RULES.quote_literal(name))
            messages += table_messages
            if table_skip_reason:
                skip_reasons.append(f"{IDENTIFIER_RULES.quote_name(name)}: {table_skip_reason}")
        skip_reason = _summarize_skip_reasons(skip_reasons) or skip_reason
    messages = list(dict.fromkeys(messages))[:MAX_MESSAGES]
    findings = [Finding(Severity.HIGH, "quick_check says", quoted_text=message) for message in messages]
    if all(message.startswith(_CONSTRAINT_VIOLATION_PREFIXES) for message in messages):
        return HealthCheckResult(
            INTEGRITY_TOPIC, findings, "rows break their table's constraints. Correct them", skip_reason
        )
    return HealthCheckResult(
        INTEGRITY_TOPIC,
        findings,
        "the file is damaged. Restore a backup, or run .recover in the sqlite3 shell",
        skip_reason,
    )


def _run_quick_check(driver: RestrictedConnection, argument: str) -> tuple[list[str], str]:
    """Return the problems found, and the error if the check could not run."""
    try:
        return [message for (message,) in driver.execute(f"PRAGMA quick_check({argument})") if message != "ok"], ""
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_CORRUPT:
            return [str(error)], ""
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_ERROR:
            return [], str(error)
        raise


def _summarize_skip_reasons(skip_reasons: list[str]) -> str:
    return f"{skip_reasons[0]}, and {len(skip_reasons) - 1} more" if len(skip_reasons) > 1 else "".join(skip_reasons)


def _iter_orphan_row_findings(driver: RestrictedConnection, table: Table) -> Iterator[Finding | None]:
    """Yield a finding for each violated foreign key of `table`, or None for one that is not in the catalog."""
    if not (violation_counts := dict(driver.execute(_VIOLATION_COUNTS_SQL, [table.name.name]).fetchall())):
        return
    columns_by_key = defaultdict(list)
    for key_id, target, target_exists, column in driver.execute(_FOREIGN_KEYS_SQL, [table.name.name]).fetchall():
        columns_by_key[key_id, target, target_exists].append(column)
    visible_keys = {(key.target.name.lower(), key.columns): key for key in table.foreign_keys}
    for (key_id, target, target_exists), columns in columns_by_key.items():
        if not (orphan_count := violation_counts.get(key_id)):
            continue
        column_list = ", ".join(map(IDENTIFIER_RULES.quote_name, columns))
        key_label = f"{IDENTIFIER_RULES.quote_name(table.name.name)} ({column_list})"
        evidence = f"{key_label}: {number_format.format_compact_count(orphan_count)} not in"
        if not target_exists and all(map(table.get_column, columns)):
            # Often the parent was only renamed, so no fix that loses data is offered.
            yield Finding(
                Severity.HIGH,
                f"{evidence} {IDENTIFIER_RULES.quote_name(target)}, which does not exist",
                "",
                [table.name],
                orphan_count,
            )
        elif key := visible_keys.get((target.lower(), tuple(columns))):
            evidence = f"{evidence} {IDENTIFIER_RULES.quote_name(key.target.name)}"
            yield Finding(
                Severity.HIGH, evidence, _build_orphan_fix_sql(table, key), [table.name, key.target], orphan_count
            )
        else:
            yield None


def _build_orphan_fix_sql(table: Table, foreign_key: ForeignKey) -> str:
    """Return an UPDATE that sets `foreign_key` to NULL in orphan rows.

    Return a DELETE of those rows instead if `foreign_key` has no nullable column outside the primary key.
    """
    quote_name = IDENTIFIER_RULES.quote_name
    child_table = quote_name(table.name.name)
    child_columns = list(map(quote_name, foreign_key.columns))
    parent_alias = "q" if table.name.name.lower() == "p" else "p"
    join_condition = " AND ".join(
        f"{parent_alias}.{quote_name(parent_column)} = {child_table}.{child_column}"
        for parent_column, child_column in zip(foreign_key.target_columns, child_columns, strict=True)
    )
    not_null_condition = " AND ".join(f"{column} IS NOT NULL" for column in child_columns)
    parent_query = f"SELECT 1 FROM {quote_name(foreign_key.target.name)} {parent_alias} WHERE {join_condition}"
    where_clause = f"WHERE {not_null_condition} AND NOT EXISTS ({parent_query})"
    for column in table.columns:
        if column.name in foreign_key.columns and column.is_nullable and column.name not in table.primary_key:
            return f"UPDATE {child_table} SET {quote_name(column.name)} = NULL {where_clause}"
    return f"DELETE FROM {child_table} {where_clause}"
