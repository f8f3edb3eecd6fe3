"""Detects writes that reach triggers, routines, views or child tables that the account has no privilege to see.

Most such changes are counted after the statement, and rolled back if they exceed the limit. A change to a
non-transactional table would persist, so a statement that may make one is refused first: PREPARE runs nothing, but
opens each table that the statement's triggers and routines use, and the session's status counters show how many.

Cascades into invisible tables are estimated from InnoDB's server-wide counters, which include other sessions' rows.
"""

from contextlib import suppress

from sqlglot import exp

from dbmcp.engines.mysql.session import Session
from dbmcp.engines.mysql.writes.effects import TableWrite, WriteEffects
from dbmcp.engines.mysql.writes.foreign_keys import ForeignKeyGraph
from dbmcp.engines.mysql.writes.status_counters import CounterDelta, read_status_counters
from dbmcp.engines.mysql.writes.syntax import quote_qualified_name
from dbmcp.errors import RequestError
from dbmcp.guard import Statement
from dbmcp.model.changes import UnsafeChangeError

_NON_TRANSACTIONAL_TABLE_SQL = """SELECT table_name, engine FROM information_schema.tables
    WHERE table_schema IN %s AND table_type <> 'SEQUENCE'
        AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO') LIMIT 1"""
_TRIGGER_GRANTED_CONDITION = "privilege_type = 'TRIGGER' AND BINARY REPLACE(grantee, CHAR(39), '') = CURRENT_USER()"
# The privilege tables omit roles, so a readable trigger body also proves the privilege. The body must be non-empty,
# because MariaDB lists triggers even without the privilege.
_CAN_READ_TRIGGERS_SQL = f"""SELECT 1 FROM information_schema.user_privileges WHERE {_TRIGGER_GRANTED_CONDITION}
    UNION SELECT 1 FROM information_schema.schema_privileges WHERE {_TRIGGER_GRANTED_CONDITION} AND %s LIKE table_schema
    UNION SELECT 1 FROM information_schema.triggers
        WHERE event_object_schema = %s AND event_object_table = %s AND action_statement <> ''"""

# For MariaDB, which counts page writes and not rows.
TYPICAL_PAGES_PER_CHILD = 3
MAX_PAGES_PER_ROW = 12

_INDEXED_COLUMNS_SQL = """SELECT LOWER(column_name) FROM information_schema.statistics
    WHERE table_schema = %s AND table_name = %s"""


def reject_irreversible_unreadable_code(
    session: Session, statement: Statement, effects: WriteEffects, foreign_keys: ForeignKeyGraph
) -> None:
    """Raise UnsafeChangeError if an unreadable view, trigger or routine may write a non-transactional table."""
    tables = {write.table.id for write in effects.table_writes}
    can_read_triggers = all(session.fetch_rows(_CAN_READ_TRIGGERS_SQL, table.schema, *table) for table in tables)
    if can_read_triggers and not (effects.unreadable_view or effects.unreadable_routine):
        return
    references = [table for table in statement.tree.find_all(exp.Table) if table.name]
    schemas = {session.config.database, *(table.schema for table in tables), *(table.db for table in references)}
    if not (rows := session.fetch_text_rows(_NON_TRANSACTIONAL_TABLE_SQL, schemas)):
        return
    table_name, engine = rows[0]
    if effects.unreadable_view:
        object_description = "a view"
        advice = "Write to its table, or ask the administrator to grant SHOW VIEW."
    elif _opens_unknown_tables(session, statement, effects, foreign_keys):
        object_description = "a trigger or routine"
        advice = "Ask the administrator to grant TRIGGER and SHOW_ROUTINE, or to use InnoDB."
    else:
        return
    raise UnsafeChangeError(
        f"this uses {object_description} that the account cannot read. It may change {{table}}, whose storage "
        f"engine, {engine}, cannot roll back, so its rows cannot be counted first. {advice}",
        table_name,
    )


def has_invisible_child_tables(
    session: Session, statement: Statement, effects: WriteEffects, foreign_keys: ForeignKeyGraph
) -> bool:
    """Return whether `statement` may cascade into a table that the account cannot see. Always False on MySQL.

    MariaDB's page counter misses a small cascade, but MariaDB opens every table that a cascade can reach.
    """
    return (
        session.server.is_mariadb
        and any(may_change_indexed_columns(session, write) for write in effects.table_writes)
        and not foreign_keys.can_read_all_schemas()
        and _opens_unknown_tables(session, statement, effects, foreign_keys)
    )


def _opens_unknown_tables(
    session: Session, statement: Statement, effects: WriteEffects, foreign_keys: ForeignKeyGraph
) -> bool:
    """Return whether preparing `statement` opens more tables than `effects` and its table references explain."""
    target_tables = {write.table.id for write in effects.targets}
    if session.server.is_mariadb:  # MariaDB also opens the child tables of foreign key actions.
        known_count = count_known_tables(foreign_keys, effects) - len(target_tables)
    else:
        known_count = len({write.table.id for write in effects.table_writes} - target_tables)
    target_names = {table.name for table in target_tables}
    deleted_aliases = statement.tree.args.get("tables") or []  # the first `u` in `DELETE u FROM users u`
    for table in statement.tree.find_all(exp.Table):
        if table.name and not any(table is alias for alias in deleted_aliases):
            name = quote_qualified_name(table.db, table.name) if table.db else quote_qualified_name(table.name)
            known_count += 1 if table.name in target_names else _count_opened_tables(session, f"SELECT 1 FROM {name}")
    return _count_opened_tables(session, session.build_statement_sql(statement)) > known_count


def _count_opened_tables(session: Session, sql: str) -> int:
    """Return the number of tables that preparing `sql` opens, or 0 if the server rejects it."""
    with suppress(RequestError):
        # The first PREPARE is not measured, because it also opens system tables to load definitions.
        session.fetch_rows("PREPARE dbmcp_probe FROM %s", sql)
        initial_counters = read_status_counters(session)
        session.fetch_rows("PREPARE dbmcp_probe FROM %s", sql)
        opened_count = CounterDelta(initial_counters, read_status_counters(session), None).opened_tables
        session.fetch_rows("DEALLOCATE PREPARE dbmcp_probe")
        return opened_count
    return 0


def estimate_invisible_rows(
    session: Session, foreign_keys: ForeignKeyGraph, effects: WriteEffects, delta: CounterDelta, row_count: int
) -> int:
    """Return an estimate of the rows, beyond `row_count`, that cascades changed in invisible tables.

    information_schema omits the foreign keys of tables on which the account has no privilege.
    """
    if delta.has_server_counts:
        invisible_count = delta.server_changes - row_count
    else:
        invisible_count = (delta.server_page_writes - row_count * MAX_PAGES_PER_ROW) // TYPICAL_PAGES_PER_CHILD
    if invisible_count <= 0 or not (delta.deletes or delta.updates) or foreign_keys.can_read_all_schemas():
        return 0
    has_invisible_code = delta.nested_statement_counts or effects.unreadable_view
    if not has_invisible_code and not any(may_change_indexed_columns(session, write) for write in effects.table_writes):
        return 0
    # MariaDB opens each table that a cascade can reach.
    if not delta.has_server_counts and delta.opened_tables <= count_known_tables(foreign_keys, effects):
        return 0
    return invisible_count


def may_change_indexed_columns(session: Session, write: TableWrite) -> bool:
    """Return whether `write` may delete rows or update an indexed column. Foreign keys reference only those."""
    if write.deletes_rows or write.updated_columns is None:
        return True
    return any(
        column in write.updated_columns for (column,) in session.fetch_text_rows(_INDEXED_COLUMNS_SQL, *write.table.id)
    )


def count_known_tables(foreign_keys: ForeignKeyGraph, effects: WriteEffects) -> int:
    """Return the number of visible tables that MariaDB opens for a statement with these `effects`.

    They are the written tables and the children of their foreign key actions, regardless of which columns change.
    """
    # Each entry is a table, whether rows are deleted from it, and whether rows are updated in it.
    pending = [
        (write.table.id, write.deletes_rows, write.updated_columns != frozenset()) for write in effects.table_writes
    ]
    visited = set()
    while pending:
        if (change := pending.pop()) in visited:
            continue
        visited.add(change)
        table, deletes, updates = change
        if deletes:
            for key in foreign_keys.find_triggered_keys(table, True, ()):
                pending.append((key.child, key.on_delete in ("CASCADE", ""), key.on_delete != "CASCADE"))
        if updates:
            pending += [(key.child, False, True) for key in foreign_keys.find_triggered_keys(table, False, None)]
    return len({table for table, _, _ in visited})
