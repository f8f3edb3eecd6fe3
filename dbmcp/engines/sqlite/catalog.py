"""Reads tables, columns, foreign keys and indexes from sqlite_master and SQLite's pragma functions."""

import re
import sqlite3
from collections import defaultdict
from functools import cache

from dbmcp.engines.sqlite import ddl
from dbmcp.engines.sqlite.collations import is_missing_collation_error
from dbmcp.engines.sqlite.dialect.guard_rules import SHADOW_SUFFIXES_BY_MODULE
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.engines.sqlite.errors import is_single_object_error
from dbmcp.engines.sqlite.escaped_names import ESCAPED_BYTE
from dbmcp.model.catalog import Column, ForeignKey, Index, Table, TableKind, TableName
from dbmcp.model.rows import TypeCategory

MAIN_SCHEMA = "main"

_OBJECTS_SQL = r"SELECT name, type, rootpage, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite\_%' ESCAPE '\'"
_STORED_TABLE_CONDITION = "m.type = 'table' AND m.rootpage > 0"
_COLUMNS_SQL_PREFIX = """
SELECT m.name, c.name, c.type, c."notnull", c.dflt_value, c.pk, c.hidden
FROM sqlite_master m, pragma_table_xinfo(m.name) c WHERE """
_FOREIGN_KEYS_SQL = f"""
SELECT m.name, k.id, k."table", k."from", k."to"
FROM sqlite_master m, pragma_foreign_key_list(m.name) k WHERE {_STORED_TABLE_CONDITION} AND m.sql LIKE '%references%'"""
_INDEXES_SQL = f"""
SELECT m.name, i.name, i."unique", i.partial, c.name
FROM sqlite_master m, pragma_index_list(m.name) i, pragma_index_info(i.name) c
WHERE {_STORED_TABLE_CONDITION} AND i.origin <> 'pk'
    AND m.name IN (SELECT tbl_name FROM sqlite_master WHERE type = 'index')"""

# Values of the `hidden` column of pragma_table_xinfo.
_VIRTUAL_TABLE_HIDDEN_COLUMN = 1
_GENERATED_COLUMN_CODES = (2, 3)  # VIRTUAL and STORED
# The first pattern found in a declared type gives its category, much as in SQLite's own type affinity rules.
_TYPE_CATEGORY_PATTERNS = {
    TypeCategory.BOOLEAN: "bool",
    TypeCategory.TIMESTAMP: "datetime|timestamp",
    TypeCategory.DATE: "date",
    TypeCategory.OTHER: "point|interval",
    TypeCategory.INTEGER: "int",
    TypeCategory.JSON: "json",
    TypeCategory.TEXT: "char|clob|text|string",
    TypeCategory.BYTES: "blob",
    TypeCategory.FLOAT: "real|floa|doub",
    TypeCategory.DECIMAL: "dec|num|money",
}


def read_tables(driver: RestrictedConnection) -> dict[TableName, Table]:
    """Return every table and view except SQLite's internal and shadow tables, sorted by name.

    An object that cannot be read has `read_error` set. An error that concerns the whole file propagates.
    """
    objects = driver.execute(_OBJECTS_SQL).fetchall()
    create_statements = {name: sql for name, object_type, _, sql in objects if object_type != "trigger"}
    tables = {
        name: _build_table(name, object_type, root_page, sql)
        for name, object_type, root_page, sql in objects
        if object_type in ("table", "view")
    }
    for virtual_table in [table for table in tables.values() if table.kind is TableKind.VIRTUAL]:
        for name in _list_shadow_tables(virtual_table.name.name, virtual_table.definition):
            tables.pop(name, None)
    # sqlite3 encodes SQL as UTF-8, so no statement can refer to a table whose name is not valid UTF-8.
    misencoded_names = [name for name in tables if ESCAPED_BYTE.search(name) and not driver.has_table(name)]
    misencoded_tables = {name: tables.pop(name) for name in misencoded_names}
    for table in misencoded_tables.values():
        table.read_error = "its name is not valid UTF-8; only a view on it can be queried"

    _add_columns(driver.execute(_COLUMNS_SQL_PREFIX + _STORED_TABLE_CONDITION), tables, create_statements)
    for name, table in tables.items():
        # Read views and virtual tables separately, because one broken view or missing module would fail a combined
        # query.
        if table.kind is not TableKind.TABLE:
            try:
                _add_columns(
                    driver.execute(_COLUMNS_SQL_PREFIX + "m.name = ? AND m.type <> 'trigger'", [name]),
                    tables,
                    create_statements,
                )
            except sqlite3.DatabaseError as error:
                if not is_single_object_error(error):
                    raise
                if is_missing_collation_error(error) and not driver.fallback_collations:
                    raise  # The session runs the job again with fallback collations.
                table.read_error = str(error)
            except UnicodeDecodeError as error:  # SQLite's error message quotes a name that is not valid UTF-8
                table.read_error = error.object.decode(errors="backslashreplace")
    _add_foreign_keys(driver.execute(_FOREIGN_KEYS_SQL), tables)
    _add_indexes(driver.execute(_INDEXES_SQL), tables, create_statements)
    tables |= misencoded_tables
    return {tables[name].name: tables[name] for name in sorted(tables, key=str.lower)}


def _list_shadow_tables(name: str, definition: str) -> list[str]:
    """Return the shadow table names of the virtual table `name`. `definition` is its DDL after USING.

    PRAGMA table_list checks only the suffix, so it also lists the user's table in `content = 'docs_content'`.
    """
    module = re.search(r"\w+", definition)
    suffixes = set(SHADOW_SUFFIXES_BY_MODULE.get(module[0].lower() if module else "", ()))
    options = ddl.parse_module_options(definition)
    if "content" in options and options.get("contentless_unindexed") != "1":
        suffixes.discard("content")
    if options.get("columnsize") == "0" or options.get("matchinfo") == "fts3":
        suffixes.discard("docsize")
    return [f"{name}_{suffix}" for suffix in sorted(suffixes)]


def _build_table(name: str, object_type: str, root_page: int, sql: str) -> Table:
    full_name = TableName("", MAIN_SCHEMA, name)
    if object_type == "view":
        return Table(full_name, TableKind.VIEW, definition=ddl.get_text_after_keyword("AS", sql))
    if not root_page:
        return Table(full_name, TableKind.VIRTUAL, definition=ddl.get_text_after_keyword("USING", sql))
    return Table(full_name, checks=ddl.parse_check_constraints(sql) if "check" in sql.lower() else [])


def _add_columns(rows: sqlite3.Cursor, tables: dict[str, Table], create_statements: dict[str, str]) -> None:
    primary_keys = defaultdict(list)
    for table_name, name, declared_type, is_not_null, default, key_position, hidden_code in rows:
        if hidden_code == _VIRTUAL_TABLE_HIDDEN_COLUMN or not (table := tables.get(table_name)):
            continue
        type_name, category, max_length = _parse_declared_type(declared_type)
        generated_sql = ""
        if hidden_code in _GENERATED_COLUMN_CODES:
            generated_sql = ddl.parse_generated_expression(create_statements[table_name], len(table.columns))
        if key_position:
            primary_keys[table_name].append((key_position, name))
        is_nullable = not (is_not_null or (key_position and declared_type.lower() == "integer"))
        table.columns.append(
            Column(name, type_name, category, is_nullable, default or "", "", (), max_length, generated_sql)
        )
    for table_name, key_columns in primary_keys.items():
        tables[table_name].primary_key = tuple(name for _, name in sorted(key_columns))


@cache
def _parse_declared_type(declared_type: str) -> tuple[str, TypeCategory, int | None]:
    """Return the normalized name, the category and the maximum length of a type such as `VARCHAR (20)`."""
    type_name = re.sub(r"\s*([(,])\s*", r"\1", declared_type.lower())
    categories = (category for category, pattern in _TYPE_CATEGORY_PATTERNS.items() if re.search(pattern, type_name))
    category = next(categories, TypeCategory.OTHER)
    length_match = re.search(r"char\((\d+)\)", type_name)
    max_length = int(length_match[1]) if length_match else None
    if type_name == "integer":
        type_name = "int"
    return type_name, category, max_length


def _add_foreign_keys(rows: sqlite3.Cursor, tables: dict[str, Table]) -> None:
    column_pairs_by_key = defaultdict(list)
    for table_name, key_id, target_name, column, target_column in rows:
        column_pairs_by_key[table_name, key_id, target_name].append((column, target_column))
    # REFERENCES may name its table in another letter case, and may omit the columns to mean the primary key.
    tables_by_lower_name = {name.lower(): table for name, table in tables.items()}
    for (table_name, _, target_name), column_pairs in reversed(column_pairs_by_key.items()):
        if table_name in tables and (target := tables_by_lower_name.get(target_name.lower())):
            if column_pairs[0][1] is None:
                target_columns = target.primary_key
            else:
                target_columns = tuple(column.name for _, name in column_pairs if (column := target.get_column(name)))
            if len(target_columns) == len(column_pairs):
                columns = tuple(column for column, _ in column_pairs)
                tables[table_name].foreign_keys.append(ForeignKey(columns, target.name, target_columns))


def _add_indexes(rows: sqlite3.Cursor, tables: dict[str, Table], create_statements: dict[str, str]) -> None:
    columns_by_index = defaultdict(list)
    for table_name, name, is_unique, is_partial, column in rows:
        columns_by_index[table_name, name, is_unique, is_partial].append(column)
    for (table_name, name, is_unique, is_partial), columns in reversed(columns_by_index.items()):
        if None in columns:  # An expression, as in `CREATE INDEX i ON t (lower(name))`, has no column name.
            expressions = ddl.parse_index_key_expressions(create_statements[name])
            columns = [column or expression for column, expression in zip(columns, expressions, strict=False)]
        if table_name in tables:
            predicate = ddl.get_text_after_keyword("WHERE", create_statements[name]) if is_partial else ""
            tables[table_name].indexes.append(Index(name, tuple(columns), bool(is_unique), predicate))
