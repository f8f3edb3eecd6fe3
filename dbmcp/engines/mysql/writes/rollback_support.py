"""Determines whether a rollback would undo a statement and, if not, whether its row count can be bounded in advance."""

import math
import re

from dbmcp.engines.mysql import read_only_check
from dbmcp.engines.mysql.session import Session
from dbmcp.engines.mysql.writes.effects import StoredProgram, WriteEffects
from dbmcp.engines.mysql.writes.foreign_keys import ForeignKeyGraph
from dbmcp.engines.mysql.writes.inserted_values import get_unique_keys
from dbmcp.model.changes import IrreversibleChange, UnsafeChangeError

_REMOTE_ENGINES = frozenset({"FEDERATED", "FEDERATEDX", "SPIDER", "CONNECT"})
_ALTER_IGNORE = re.compile(r"\s*ALTER\s+(?:ONLINE\s+)?IGNORE\b", re.IGNORECASE)
# `CREATE OR REPLACE VIEW ...`, `DROP ...` or `RENAME ...`, none of which executes the functions that it references.
_DEFINES_VIEW = re.compile(r"\s*(?:CREATE|ALTER)\s+(?:(?!TABLE\b)[\w=]+\s+)*VIEW\b|\s*(?:DROP|RENAME)\b", re.IGNORECASE)
_LOOP_END = re.compile(r"\bEND\s+(?:LOOP|WHILE|REPEAT|FOR)\b", re.IGNORECASE)
_CALL = re.compile(r"\bCALL\b", re.IGNORECASE)


def check_schema_change(session: Session, sql: str, effects: WriteEffects) -> IrreversibleChange:
    """Return why the DDL statement `sql` is irreversible. Raise UnsafeChangeError if it may also change rows."""
    unquoted_sql = read_only_check.strip_quoted_text_and_comments(sql)
    if _ALTER_IGNORE.match(unquoted_sql):
        raise UnsafeChangeError(
            "ALTER IGNORE deletes the rows that conflict, which cannot be counted first. Omit IGNORE."
        )
    if (effects.table_writes or effects.unreadable_routine) and not _DEFINES_VIEW.match(unquoted_sql):
        raise UnsafeChangeError(
            "this schema change calls a stored function that may write, and no rollback could undo that. "
            "Create the table first, then fill it with INSERT … SELECT."
        )
    return IrreversibleChange(f"{session.server.product.split()[0]} commits a schema change at once")


def check_row_change_reversibility(
    session: Session, effects: WriteEffects, foreign_keys: ForeignKeyGraph
) -> IrreversibleChange | None:
    """Return an IrreversibleChange if `effects` include a non-transactional table, and otherwise None.

    Raise UnsafeChangeError for a remote table, or if the irreversible changes cannot be bounded in advance.
    """
    tables = [write.table for write in effects.table_writes]
    if remote_table := next((table for table in tables if table.engine.upper() in _REMOTE_ENGINES), None):
        raise UnsafeChangeError(
            f"this writes to {{table}}, a {remote_table.engine} table, and what that changes on the other server "
            "cannot be counted. Connect to that server instead.",
            remote_table.id.name,
        )
    if not (table := next((table for table in tables if not table.is_transactional), None)):
        return None
    reason = f"it may change {{table}}, whose storage engine, {table.engine}, cannot roll back"
    if cause := _find_unbounded_row_source(effects, foreign_keys):
        raise UnsafeChangeError(
            f"{reason}, and {cause} cannot be counted first. Ask the administrator to use InnoDB.",
            table.id.name,
        )
    changes_per_row = len(effects.targets)
    if effects.targets and effects.targets[0].write.verb == "REPLACE":  # It can delete a row for each unique key.
        changes_per_row = max(1, len(get_unique_keys(session, effects.targets[0])))
    changes_per_row *= math.prod(1 + _count_inserted_rows_and_calls(program) for program in effects.programs)
    return IrreversibleChange(reason, table.id.name, changes_per_row)


def _find_unbounded_row_source(effects: WriteEffects, foreign_keys: ForeignKeyGraph) -> str | None:
    """Describe the changed rows whose number cannot be bounded, or return None if there are none.

    A trigger's rows are bounded only if it inserts a fixed number for each row.
    """
    if effects.unreadable_routine or not all(map(_has_fixed_row_count, effects.programs)):
        return "the rows that a trigger or function changes"
    if any(foreign_keys.find_keys_triggered_by_write(write) for write in effects.table_writes):
        return "the rows that foreign keys change"
    if not effects.is_deterministic and effects.write and not (effects.write.is_insert and effects.write.value_rows):
        return "the rows of a non-deterministic statement"
    return None


def _has_fixed_row_count(program: StoredProgram) -> bool:
    if not program.writes and not _CALL.search(program.body):
        return True
    # A query can call a function any number of times.
    if program.is_function or _LOOP_END.search(program.body):
        return False
    return all(write.verb == "INSERT" and write.value_rows for write in program.writes)


def _count_inserted_rows_and_calls(program: StoredProgram) -> int:
    return sum(len(write.value_rows or ()) for write in program.writes) + len(_CALL.findall(program.body))
