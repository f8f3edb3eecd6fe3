"""Looks up the tables of one schema by the words of their names, and by the names of their key columns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate

from dbmcp.analysis.join_keys.naming import ColumnName, Words, parse_column_name, parse_word_set, parse_words
from dbmcp.model.catalog import Column, Table
from dbmcp.model.rows import TypeCategory

MAX_COLUMN_PREFIX_LENGTH = 3

# Words that say what kind of table it is, and not what its rows are: `dim_customer`, `tblOrders`, `status_lookup`.
_TABLE_KIND_WORDS = parse_word_set("tbl tb t dim d dimension fact fct ref lkp lu lookup stg raw mst master table")
_TYPE_COLUMN_WORDS = ("type", "kind", "table")


class IndexedTable:
    """A table with its parsed names and its keys."""

    __slots__ = ("column_names", "columns", "key_column", "name_prefixes", "table", "unique_columns", "words")

    def __init__(self, table: Table) -> None:
        self.table = table
        self.words = _remove_table_kind(parse_words(table.name.name))
        self.name_prefixes = list(accumulate(self.words, initial=""))[::-1]  # `wppost`, `wp` and ``, longest first
        prefix_length = _get_column_prefix_length(table)
        self.column_names: dict[str, ColumnName] = {
            column.name: parse_column_name(column.name[prefix_length:]) for column in table.columns
        }
        self.columns = {self.column_names[column.name].compact: column for column in table.columns}  # by compact name
        self.unique_columns = {key[0] for key in table.unique_keys if len(key) == 1}
        self.key_column = table.get_column(table.primary_key[0]) if len(table.primary_key) == 1 else None

    def find_own_key(self) -> Column | None:
        """Return the single-column primary key, or else the column `id` or, in `users`, `user_id`. None if absent."""
        return self.key_column or self.columns.get("id") or self.columns.get("".join(self.words) + "id")

    def list_possible_key_columns(self) -> list[Column]:
        """Return the unique columns, and the usual position of an undeclared key: first, or after a surrogate key."""
        columns = self.table.columns
        has_surrogate_key = bool(columns) and self.column_names[columns[0].name].compact in ("id", "index", "rowid")
        leading_columns = columns[: 1 + has_surrogate_key]
        if self.table.primary_key:
            # An integer beside a declared key is a reference. Text may be a natural key.
            leading_columns = [column for column in leading_columns[1:] if column.category is TypeCategory.TEXT]
        return [column for column in columns if column.name in self.unique_columns or column in leading_columns]

    def find_type_column(self, column: Column) -> Column | None:
        """Return the column that may name the table which `column` references: `owner_type` for `owner_id`."""
        name = self.column_names[column.name]
        if name.suffix != "id" or not name.stem:
            return None
        type_columns = (self.columns.get("".join(name.stem) + word) for word in _TYPE_COLUMN_WORDS)
        return next((other for other in type_columns if other and other.category is TypeCategory.TEXT), None)

    def is_indexed(self, column_name: str) -> bool:
        """Return whether the primary key or another index includes the column."""
        table = self.table
        return column_name in table.primary_key or any(column_name in index.columns for index in table.indexes)


class TableIndex:
    """The tables of one schema. A lookup ignores case, plurals and word boundaries."""

    def __init__(self, tables: Iterable[Table]) -> None:
        # A stored table takes precedence over a view of the same name.
        ordered_tables = sorted(tables, key=lambda table: not table.is_stored)
        self.tables = {table.name: IndexedTable(table) for table in ordered_tables}
        self._by_name: dict[str, IndexedTable] = {}
        self._by_last_words: dict[str, list[IndexedTable]] = defaultdict(list)
        self._by_primary_key_name: dict[str, list[IndexedTable]] = defaultdict(list)
        for entry in self.tables.values():
            self._by_name.setdefault(entry.name_prefixes[0], entry)
            for start in range(1, len(entry.words)):
                self._by_last_words["".join(entry.words[start:])].append(entry)
            if entry.key_column:
                self._by_primary_key_name[entry.column_names[entry.key_column.name].compact].append(entry)

    @cached_property
    def composite_key_tables(self) -> list[IndexedTable]:
        """The tables whose primary key has several columns, with names that no other table's primary key has."""
        tables_by_key = defaultdict(list)
        for entry in self.tables.values():
            primary_key = entry.table.primary_key
            if len(primary_key) > 1 and entry.column_names.keys() >= set(primary_key):
                tables_by_key[frozenset(entry.column_names[name].compact for name in primary_key)].append(entry)
        return [tables[0] for names, tables in tables_by_key.items() if len(tables) == 1 and "id" not in names]

    @cached_property
    def _by_key_name(self) -> dict[str, list[IndexedTable]]:
        tables = defaultdict(list)
        for entry in self.tables.values():
            for column in entry.list_possible_key_columns() if entry.table.is_stored else ():
                tables[entry.column_names[column.name].compact].append(entry)
        return tables

    def find_by_name(self, name: str) -> IndexedTable | None:
        """Return the table whose concatenated words are `name`, or None."""
        return self._by_name.get(name)

    def list_by_last_words(self, name: str) -> Sequence[IndexedTable]:
        """Return the tables whose names have a prefix before `name`: `auth_users` for `user`."""
        return self._by_last_words.get(name, ())

    def list_by_name_near(self, child: IndexedTable, name: str) -> list[IndexedTable]:
        """Return the tables called `name` after any number of the leading words of `child`, most words first.

        For `wp_lesson_answers` and `page`, these are `wp_lesson_pages`, `wp_pages` and `pages`.
        """
        prefixes = child.name_prefixes if name in self._by_last_words else [""]
        return [table for prefix in prefixes if (table := self._by_name.get(prefix + name))]

    def has_other_named_table(self, child: IndexedTable, name: str) -> bool:
        """Return whether `list_by_name_near` finds a table other than `child`."""
        return any(table is not child for table in self.list_by_name_near(child, name))

    def list_by_primary_key_name(self, name: str) -> Sequence[IndexedTable]:
        """Return the tables whose primary key is the one column with the compact name `name`."""
        return self._by_primary_key_name.get(name, ())

    def list_by_key_name(self, name: str) -> Sequence[IndexedTable]:
        """Return the tables in which the column with the compact name `name` is, or may be, unique."""
        return self._by_key_name.get(name, ())


def _remove_table_kind(words: Words) -> Words:
    if len(words) > 1 and words[0] in _TABLE_KIND_WORDS:
        return words[1:]
    if len(words) > 1 and words[-1] in _TABLE_KIND_WORDS:
        return words[:-1]
    return words


def _get_column_prefix_length(table: Table) -> int:
    """Return the length of a short prefix that all columns have, as `o_orderkey` and `o_custkey` do, or 0."""
    if len(table.columns) < 2:
        return 0
    prefix, separator, rest = table.columns[0].name.partition("_")
    # In `job_id, job_title`, the prefix is part of the key's name.
    if not separator or len(prefix) > MAX_COLUMN_PREFIX_LENGTH or not parse_column_name(rest).stem:
        return 0
    return len(prefix) + 1 if all(column.name.startswith(f"{prefix}_") for column in table.columns) else 0
