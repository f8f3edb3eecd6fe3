"""Fallbacks for collations that only the database's application defines, such as Android's LOCALIZED.

An index is sorted by the real collation, so a lookup that compares with the fallback could miss rows.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from dbmcp.engines.sqlite import ddl
from dbmcp.engines.sqlite.dialect import IDENTIFIER_RULES
from dbmcp.errors import RequestError

_BUILT_IN_COLLATIONS = {"binary", "nocase", "rtrim"}
_DEFINITIONS_WITH_COLLATE_SQL = "SELECT sql FROM sqlite_master WHERE sql LIKE '%collate%'"
# The primary key of a WITHOUT ROWID table is the table's own B-tree, and has no row in sqlite_master.
_INDEX_COLUMNS_SQL = """
SELECT t.name, i.name, coalesce(m.rootpage, t.rootpage), m.name IS NULL, m.sql, c.name, c."desc", lower(c.coll), c.key
FROM sqlite_master t, pragma_index_list(t.name) i, pragma_index_xinfo(i.name) c
LEFT JOIN sqlite_master m ON m.type = 'index' AND m.name = i.name
WHERE t.type = 'table' AND t.rootpage > 0 AND (c.key OR m.name IS NOT NULL)"""


class IndexColumn(NamedTuple):
    """One key column of an index. `column` is None for an expression."""

    column: str | None
    is_descending: bool
    collation: str
    is_declared: bool  # False for the primary key columns that SQLite appends


class CollatedIndex(NamedTuple):
    """An index with its collations. It is clustered if it is the primary key of a WITHOUT ROWID table."""

    table: str
    name: str
    root_page: int
    is_clustered: bool
    sql: str | None

    @property
    def ordered_scan_sql(self) -> str:
        """The SQL after FROM that reads the index in its stored order."""
        table_sql = IDENTIFIER_RULES.quote_name(self.table)
        if self.is_clustered:
            return f"{table_sql} NOT INDEXED"
        predicate = ddl.get_text_after_keyword("WHERE", self.sql or "") or "1"
        # The newline ends a `--` comment at the end of `predicate`.
        return f"{table_sql} INDEXED BY {IDENTIFIER_RULES.quote_name(self.name)} WHERE {predicate}\n"


def is_missing_collation_error(error: sqlite3.Error) -> bool:
    """Return whether `error` is caused by a collation that this connection does not define."""
    # The planner reports "no query solution" if the primary key of a WITHOUT ROWID table uses such a collation.
    return str(error).startswith(("no such collation sequence", "no query solution"))


class FallbackCollations:
    """Registers the fallbacks on a read-only connection, which must not be reused."""

    def __init__(self, driver: sqlite3.Connection) -> None:
        self._driver = driver
        self._used_collations: set[str] = set()
        declared_collations = {
            name
            for (sql,) in driver.execute(_DEFINITIONS_WITH_COLLATE_SQL)
            for name in ddl.find_names_after("COLLATE", sql)
        }
        self._missing_collations = declared_collations - _BUILT_IN_COLLATIONS
        self._indexes = self._find_collated_indexes()
        for index in self._indexes:
            if not index.is_clustered:
                self._disable_index(index)
        for name in self._missing_collations:
            driver.create_collation(name, partial(self._compare_text, name))

    def check_fallback_usage(self, sql: str, values: Sequence[object]) -> list[str]:
        """Return a note if `sql`, which has just been executed, used a fallback collation.

        Raise RequestError if it also read an index whose stored order differs from the fallback order.
        """
        if not self._used_collations:
            return []
        collation_names = ", ".join(sorted(self._used_collations))
        root_pages = self._find_root_pages(sql, values)
        # A lookup by a unique key, and IN, use even a disabled index.
        for index in self._indexes:
            if index.root_page in root_pages and not self._is_in_fallback_order(index):
                raise RequestError(
                    f"{IDENTIFIER_RULES.quote_name(index.table)} has a key sorted by a collation that only its "
                    f"application defines ({collation_names}), so this statement could miss rows. Add COLLATE BINARY "
                    "or COLLATE NOCASE to the text columns that it compares, groups or sorts."
                )
        return [
            f"only the database's application defines the collation {collation_names}: text was matched exactly "
            "and sorted ignoring case, so its results may differ. Add COLLATE NOCASE to match ignoring case"
        ]

    def _compare_text(self, collation: str, left: str, right: str) -> int:
        self._used_collations.add(collation)
        left_key = (left.lower(), left)
        right_key = (right.lower(), right)
        return (left_key > right_key) - (left_key < right_key)  # -1, 0 or 1

    def _find_collated_indexes(self) -> dict[CollatedIndex, list[IndexColumn]]:
        keys_by_index = defaultdict(list)
        for *index_fields, column, is_descending, collation, is_declared in self._driver.execute(_INDEX_COLUMNS_SQL):
            keys_by_index[CollatedIndex(*index_fields)].append(
                IndexColumn(column, is_descending, collation, is_declared)
            )
        return {
            index: index_keys
            for index, index_keys in keys_by_index.items()
            if any(key.collation in self._missing_collations for key in index_keys)
        }

    def _disable_index(self, index: CollatedIndex) -> None:
        """Make the planner avoid `index`, which it does after failing to open it for lack of a collation."""
        with suppress(sqlite3.OperationalError, UnicodeDecodeError):
            self._driver.execute(f"EXPLAIN SELECT 1 FROM {index.ordered_scan_sql}").close()

    def _find_root_pages(self, sql: str, values: Sequence[object]) -> set[int]:
        """Return the root pages of the B-trees that `sql` reads, other than to count their entries."""
        program = self._driver.execute(f"EXPLAIN {sql}", values).fetchall()
        counted_cursors = {cursor for _, opcode, cursor, *_ in program if opcode == "Count"}
        return {
            root_page
            for _, opcode, cursor, root_page, *_ in program
            if opcode in ("OpenRead", "ReopenIdx") and cursor not in counted_cursors
        }

    def _is_in_fallback_order(self, index: CollatedIndex) -> bool:
        keys = [key for key in self._indexes[index] if key.is_declared]
        if not all(key.column for key in keys):
            return False  # an index on an expression
        self._driver.execute("PRAGMA writable_schema = RESET")  # reloads the schema, which enables the index again
        columns = [IDENTIFIER_RULES.quote_name(key.column or "") for key in keys]
        scan_sql = f"SELECT {', '.join(columns)} FROM {index.ordered_scan_sql}"
        # The unary plus makes the planner sort instead of trusting the stored order.
        order_by_sql = ", ".join(
            f"+{column} COLLATE {IDENTIFIER_RULES.quote_name(key.collation)} {'DESC' if key.is_descending else 'ASC'}"
            for column, key in zip(columns, keys, strict=True)
        )
        with (
            closing(self._driver.execute(scan_sql)) as stored_rows,
            closing(self._driver.execute(f"{scan_sql} ORDER BY {order_by_sql}")) as sorted_rows,
        ):
            return all(stored == expected for stored, expected in zip(stored_rows, sorted_rows, strict=True))
