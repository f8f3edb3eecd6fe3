"""Counts the distinct rows that one statement changes, through temporary triggers on each table that it may write.

`total_changes` leaves out the rows that REPLACE deletes, and adds the index pages of virtual tables.
"""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.model.changes import UnsafeChangeError

# Beyond this number of keys in one table, a row that changes twice is counted twice.
MAX_TRACKED_KEYS = 100_000

_WRITE_ACTIONS = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
# The shadow tables of FTS and R-tree that have one row for each row of the virtual table, in order of preference.
_ROW_SHADOW_SUFFIXES = ("_docsize", "_content", "_rowid")
# Matches `INSERT OR REPLACE` and `ON CONFLICT REPLACE`, but not the function `replace(...)`.
_REPLACE_CONFLICT = re.compile(r"\bREPLACE\b(?!\s*\()", re.IGNORECASE)
# Matches the full-text command in `INSERT INTO docs (docs) VALUES ('rebuild')`.
_BULK_COMMAND = re.compile(r"'(?:delete-all|rebuild)'", re.IGNORECASE)
_DEFINITIONS_SQL = "SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'trigger') AND sql IS NOT NULL"
_TABLES_SQL = "SELECT name, type, wr FROM pragma_table_list WHERE schema = 'main'"
_SELF_REFERENCE_SQL = 'SELECT 1 FROM pragma_foreign_key_list(?1) WHERE "table" = ?1 COLLATE NOCASE'
_ROWID_NAMES = frozenset({"_rowid_", "rowid", "oid"})
_COLUMNS_SQL = "SELECT lower(name) FROM pragma_table_xinfo(?)"
_PRIMARY_KEY_SQL = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
_FIRST_UNIQUE_KEY_SQL = """
    SELECT name FROM pragma_index_info((SELECT name FROM pragma_index_list(?) WHERE "unique" ORDER BY seq DESC))
    WHERE name IS NOT NULL"""


@dataclass(slots=True)
class _TableCounter:
    name: str
    has_rowid: bool
    initial_row_count: int | None = None  # measured only if REPLACE may delete rows, which fires no trigger
    row_count_delta: int = 0
    event_count: int = 0
    changed_row_count: int = 0
    replaced_count: int = 0  # inserted rows that replaced a row with the same key
    changed_rows: set[object] = field(default_factory=set)
    conflicting_keys: set[object] = field(default_factory=set)

    def record_change(self, old_row: object, new_row: object, key: object) -> None:
        """Count one trigger event. `old_row` is None for an insert, and `new_row` is None for a delete."""
        self.event_count += 1
        self.row_count_delta += (new_row is not None) - (old_row is not None)
        if key in self.conflicting_keys:
            self.conflicting_keys.remove(key)
            self.replaced_count += 1
        if (new_row if old_row is None else old_row) not in self.changed_rows:
            self.changed_row_count += 1
        if old_row is not None and new_row is not None:
            self.changed_rows.discard(old_row)
        if len(self.changed_rows) < MAX_TRACKED_KEYS:
            self.changed_rows.add(old_row if new_row is None else new_row)


class ChangeCounter:
    """Counts the rows that one statement changes, including through triggers, foreign keys and REPLACE."""

    def __init__(
        self, driver: RestrictedConnection, sql: str, values: Sequence[object], is_full_text_command: bool
    ) -> None:
        """Find the tables that `sql` may write. Raise UnsafeChangeError if their rows cannot be counted.

        `is_full_text_command` is whether `sql` sends a command, such as 'rebuild', to a full-text table.
        """
        self._driver = driver
        self._total_changes = 0
        tables = {
            name: (table_type, not without_rowid) for name, table_type, without_rowid in driver.execute(_TABLES_SQL)
        }
        self.written_tables, triggers = _find_written_tables(driver, sql, values)
        definitions = [
            definition
            for name, definition in driver.execute(_DEFINITIONS_SQL)
            if name in self.written_tables | triggers
        ]
        all_sql = "\n".join([sql, *definitions])
        self._may_replace = bool(_REPLACE_CONFLICT.search(all_sql))
        self._counters: list[_TableCounter] = []
        # Whether `total_changes` excludes the internal writes of a counted virtual table.
        self._is_total_changes_reliable = True
        self._has_uncounted_table = False
        for name in sorted(self.written_tables & tables.keys()):
            table_type, has_rowid = tables[name]
            if table_type == "table":
                self._counters.append(_TableCounter(name, has_rowid))
            elif table_type == "virtual":
                shadow_names = [name + suffix for suffix in _ROW_SHADOW_SUFFIXES]
                if shadow_name := next(
                    (candidate for candidate in shadow_names if tables.get(candidate, ("",))[0] == "shadow"), None
                ):
                    self._counters.append(_TableCounter(shadow_name, has_rowid=True))
                    self._is_total_changes_reliable = False
                elif _BULK_COMMAND.search(all_sql):
                    raise UnsafeChangeError("this clears the index of {table}, whose rows cannot be counted.", name)
                else:
                    self._has_uncounted_table = True
        # If this is true, `changes()` is the complete count, and for a virtual table it excludes the index pages.
        self.has_only_direct_changes = not (
            triggers
            or len(self.written_tables) > 1
            or self._may_replace
            or self._has_self_referencing_foreign_key()
            or is_full_text_command
        )

    def _has_self_referencing_foreign_key(self) -> bool:
        return any(self._driver.execute(_SELF_REFERENCE_SQL, [name]).fetchall() for name in self.written_tables)

    @contextmanager
    def track_changes(self) -> Iterator[None]:
        """Install the counting triggers while the statement executes. After an error, the rollback removes them."""
        driver = self._driver
        driver.create_function("dbmcp_record_change", 4, self._record_change)
        driver.create_function("dbmcp_record_conflict", 2, self._record_conflict)
        # Defensive mode forbids a trigger on a shadow table.
        driver.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, False)
        for index, counter in enumerate(self._counters):
            self._create_counting_triggers(index, counter)
        driver.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, True)
        initial_total = driver.total_changes
        yield
        self._total_changes = driver.total_changes - initial_total
        for (name,) in driver.execute("SELECT name FROM sqlite_temp_master WHERE type = 'trigger'").fetchall():
            driver.execute(f"DROP TRIGGER temp.{name}")

    def count_changed_rows(self) -> int:
        """Return the number of distinct rows that changed during `track_changes`."""
        row_count = sum(counter.changed_row_count for counter in self._counters)
        for counter in self._counters:
            if counter.initial_row_count is not None:
                deleted_count = counter.initial_row_count + counter.row_count_delta - self._count_table_rows(counter)
                row_count += max(0, deleted_count - counter.replaced_count)
        if self._is_total_changes_reliable or self._has_uncounted_table:
            # Add the changes that fired no counting trigger, such as writes to a virtual table without a row shadow
            # table.
            row_count += max(0, self._total_changes - sum(counter.event_count for counter in self._counters))
        return row_count

    def _create_counting_triggers(self, index: int, counter: _TableCounter) -> None:
        driver = self._driver
        table = f"main.{_quote_identifier(counter.name)}"
        rowid = self._get_rowid_name(counter)
        key_columns = [_quote_identifier(name) for (name,) in driver.execute(_PRIMARY_KEY_SQL, [counter.name])]
        if not key_columns:
            key_columns = [_quote_identifier(name) for (name,) in driver.execute(_FIRST_UNIQUE_KEY_SQL, [counter.name])]
        if not key_columns:
            key_columns = [rowid]
        new_key = _build_row_key_sql("NEW", key_columns)
        old_row, new_row = (
            f"{row}.{rowid}" if counter.has_rowid else _build_row_key_sql(row, key_columns) for row in ("OLD", "NEW")
        )
        call_by_event = {
            "AFTER INSERT": f"dbmcp_record_change({index}, NULL, {new_row}, {new_key})",
            "AFTER UPDATE": f"dbmcp_record_change({index}, {old_row}, {new_row}, NULL)",
            "AFTER DELETE": f"dbmcp_record_change({index}, {old_row}, NULL, NULL)",
        }
        if self._may_replace:
            counter.initial_row_count = self._count_table_rows(counter)
            same_key = " AND ".join(f"existing.{column} = NEW.{column}" for column in key_columns)
            call_by_event["BEFORE INSERT"] = (
                f"dbmcp_record_conflict({index}, {new_key}) FROM {table} AS existing WHERE {same_key}"
            )
        for event_index, (event, call) in enumerate(call_by_event.items()):
            driver.execute(
                f"CREATE TEMP TRIGGER dbmcp_{index}_{event_index} {event} ON {table} BEGIN SELECT {call}; END"
            )

    def _get_rowid_name(self, counter: _TableCounter) -> str:
        """Return a name of the rowid that no column shadows. Raise UnsafeChangeError if one is needed but missing."""
        unused_names = _ROWID_NAMES - {name for (name,) in self._driver.execute(_COLUMNS_SQL, [counter.name])}
        if counter.has_rowid and not unused_names:
            raise UnsafeChangeError(
                "columns shadow every name of the rowid of {table}, so its rows cannot be counted.", counter.name
            )
        return min(unused_names, default="")

    def _record_change(self, index: int, old_row: object, new_row: object, key: object) -> None:
        self._counters[index].record_change(old_row, new_row, key)

    def _record_conflict(self, index: int, key: object) -> None:
        if len(keys := self._counters[index].conflicting_keys) < MAX_TRACKED_KEYS:
            keys.add(key)

    def _count_table_rows(self, counter: _TableCounter) -> int:
        return int(self._driver.execute(f"SELECT count(*) FROM main.{_quote_identifier(counter.name)}").fetchone()[0])


def _find_written_tables(driver: RestrictedConnection, sql: str, values: Sequence[object]) -> tuple[set[str], set[str]]:
    """Return the tables that `sql`, its triggers and its foreign key actions may write, and those triggers."""
    tables: set[str] = set()
    triggers: set[str] = set()

    def record_action(action: int, table: str | None, _column: object, _schema: object, trigger: str | None) -> int:
        if action in _WRITE_ACTIONS and table:
            tables.add(table)
            if trigger:
                triggers.add(trigger)
        return sqlite3.SQLITE_OK

    driver.set_authorizer(record_action)
    try:
        with closing(driver.execute(f"EXPLAIN {sql}", values)):
            return tables, triggers
    finally:
        driver.set_authorizer(None)


def _build_row_key_sql(row: str, columns: Sequence[str]) -> str:
    """Return an expression that joins `columns` of `row` (OLD or NEW) as a BLOB, as text may be invalid UTF-8."""
    return "CAST(" + " || ',' || ".join(f"quote({row}.{column})" for column in columns) + " AS BLOB)"


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
