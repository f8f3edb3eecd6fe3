"""Reads the catalog from information_schema in a fixed number of queries."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from dbmcp.engines.mysql.dialect import IDENTIFIER_RULES
from dbmcp.engines.mysql.dialect.guard_rules import SYSTEM_SCHEMAS
from dbmcp.engines.mysql.server_info import ServerInfo
from dbmcp.engines.mysql.session import Session
from dbmcp.errors import RequestError
from dbmcp.model.catalog import Catalog, Column, ForeignKey, Index, Table, TableKind, TableName
from dbmcp.model.rows import NUMERIC_CATEGORIES, TypeCategory

INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}

# Each row starts with its table's schema and name. No query has ORDER BY, because the server sorts these slowly.
_TABLES_SQL = """SELECT table_schema, table_name, table_type, table_comment, table_rows
    FROM information_schema.tables WHERE table_schema IN %s"""
_COLUMNS_SQL = """SELECT table_schema, table_name, ordinal_position, privileges, column_default, column_name,
    column_type, is_nullable, extra, column_comment, generation_expression, character_set_name
    FROM information_schema.columns WHERE table_schema IN %s"""
_INDEXES_SQL = """SELECT table_schema, table_name, index_name, seq_in_index, column_name, non_unique, index_type, {}, {}
    FROM information_schema.statistics WHERE table_schema IN %s"""
# MariaDB hides table_constraints and referential_constraints from an account that has only SELECT.
_FOREIGN_KEYS_SQL = """SELECT table_schema, table_name, constraint_name, ordinal_position, column_name,
    referenced_table_schema, referenced_table_name, referenced_column_name
    FROM information_schema.key_column_usage WHERE table_schema IN %s AND referenced_table_name IS NOT NULL"""
_VIEWS_SQL = "SELECT table_schema, table_name, view_definition FROM information_schema.views WHERE table_schema IN %s"
_MARIADB_CHECKS_SQL = """SELECT constraint_schema, table_name, check_clause
    FROM information_schema.check_constraints WHERE constraint_schema IN %s"""
# These two results are joined in Python, because the server takes 7 s to join them for 1,000 tables.
_MYSQL_CHECK_CLAUSES_SQL = """SELECT constraint_schema, constraint_name, check_clause
    FROM information_schema.check_constraints WHERE constraint_schema IN %s"""
_MYSQL_CHECKS_SQL = """SELECT table_schema, table_name, constraint_name FROM information_schema.table_constraints
    WHERE table_schema IN %s AND constraint_type = 'CHECK' AND enforced = 'YES'"""


_TYPE_CATEGORIES = [
    (re.compile(pattern), category)
    for pattern, category in {
        r"(tiny|small|medium|big)?int|year|bit": TypeCategory.INTEGER,
        r"decimal": TypeCategory.DECIMAL,
        r"float|double": TypeCategory.FLOAT,
        r"(var)?char|\w*text|enum|set": TypeCategory.TEXT,
        r"date": TypeCategory.DATE,
        r"datetime": TypeCategory.TIMESTAMP,
        r"timestamp": TypeCategory.TIMESTAMP_TZ,
        r"(var)?binary|\w*blob": TypeCategory.BYTES,
        r"json": TypeCategory.JSON,
    }.items()
]
_FOUR_BYTE_CHARACTER_SETS = frozenset({"utf8mb4", "utf16", "utf16le", "utf32", "gb18030"})
# One quoted label of `enum('new', 'it''s')`.
_ENUM_LABEL = re.compile(r"'((?:[^'\\]|''|\\.)*)'", re.DOTALL)
_ESCAPES = {"''": "'", r"\n": "\n", r"\r": "\r", r"\0": "\0"}


type Rows = list[Any]


class _CatalogRows(NamedTuple):
    tables: Rows
    columns: Rows
    indexes: Rows
    foreign_keys: Rows
    checks: Rows
    views: Rows
    notes: list[str]


def read_catalog(session: Session, configured_schemas: Sequence[str], cached_catalog: Catalog | None) -> Catalog:
    """Return the catalog of the exposed schemas, or `cached_catalog` itself if nothing has changed.

    The server has no schema version number, so all rows are read again and their hash is compared.
    """
    server = session.server
    default_schema, schemas = resolve_schemas(session, configured_schemas)
    catalog_rows = _fetch_catalog_rows(session, schemas) if schemas else _CatalogRows([], [], [], [], [], [], [])
    version = hash((server.product, *(tuple(map(tuple, rows)) for rows in catalog_rows)))
    # row[6] is column_type.
    session.expects_floats |= any(row[6].startswith("float") for row in catalog_rows.columns)
    if cached_catalog and cached_catalog.version == version:
        return cached_catalog
    tables = {table.name: table for table in _build_tables(catalog_rows, server)}
    search_path = [("", default_schema)] if default_schema else []
    supports_ctes = server.is_mariadb or server.is_mysql_at_least(8)
    return Catalog(
        IDENTIFIER_RULES, tables, search_path, server.product, version, catalog_rows.notes, supports_ctes=supports_ctes
    )


def read_table_version(session: Session, name: TableName) -> str | None:
    """Return the table's definition without its AUTO_INCREMENT counter, or None if the account may not see it."""
    try:
        rows = session.fetch_text_rows(
            f"SHOW CREATE TABLE {IDENTIFIER_RULES.quote_name(name.schema)}.{IDENTIFIER_RULES.quote_name(name.name)}"
        )
    except RequestError:
        return None
    return re.sub(r"(?m)^(\) ENGINE=\w+) AUTO_INCREMENT=\d+", r"\1", rows[0][1])


def resolve_schemas(session: Session, configured_schemas: Sequence[str]) -> tuple[str, list[str]]:
    """Return the connection's default schema and all schemas to expose, in the server's letter case."""
    default_schema = session.config.database
    if default_schema and not configured_schemas and session.server.variables.get("lower_case_table_names", "0") == "0":
        return default_schema, [default_schema]
    readable_schemas = [name for (name,) in session.fetch_text_rows("SHOW DATABASES")]
    if default_schema not in readable_schemas:
        default_schema = next(
            (name for name in readable_schemas if name.lower() == default_schema.lower()), default_schema
        )
    if not default_schema and not configured_schemas:
        return default_schema, [name for name in readable_schemas if name.lower() not in SYSTEM_SCHEMAS]
    requested_schemas = {name.lower() for name in configured_schemas}
    return default_schema, [
        name for name in readable_schemas if name == default_schema or name.lower() in requested_schemas
    ]


def build_index_select_items(server: ServerInfo) -> tuple[str, str]:
    """Return SQL for two values of information_schema.statistics: the invisible flag and the key's expression."""
    if server.is_mariadb:
        is_ignored_sql = "ignored = 'YES'" if server.version >= (10, 6) else "0"
        return is_ignored_sql, "''"
    is_invisible_sql = "is_visible = 'NO'" if server.is_mysql_at_least(8) else "0"
    expression_sql = "expression" if server.is_mysql_at_least(8, 0, 13) else "''"
    return is_invisible_sql, expression_sql


def get_max_integer(bit_count: int, is_unsigned: bool) -> int:
    """Return the largest value of an integer type that is `bit_count` bits wide."""
    return (1 << (bit_count if is_unsigned else bit_count - 1)) - 1


def _fetch_catalog_rows(session: Session, schemas: list[str]) -> _CatalogRows:
    server = session.server
    notes = []

    def fetch_optional_rows(subject: str, sql: str) -> Rows:
        try:
            return session.fetch_text_rows(sql, schemas)
        except RequestError as error:
            notes.append(f"{subject} could not be read: {error}")
            return []

    tables = session.fetch_text_rows(_TABLES_SQL, schemas)
    checks: Rows = []
    with suppress(RequestError):  # Older servers have no check_constraints table.
        if server.is_mariadb:
            checks = session.fetch_text_rows(_MARIADB_CHECKS_SQL, schemas)
        else:
            checks = _fetch_mysql_check_constraints(session, schemas)
    columns = session.fetch_rows(_COLUMNS_SQL, schemas)
    indexes = fetch_optional_rows("indexes", _INDEXES_SQL.format(*build_index_select_items(server)))
    foreign_keys = fetch_optional_rows("foreign keys", _FOREIGN_KEYS_SQL)
    has_views = any("VIEW" in table_type for _, _, table_type, *_ in tables)
    views = fetch_optional_rows("view definitions", _VIEWS_SQL) if has_views else []
    return _CatalogRows(tables, columns, indexes, foreign_keys, checks, views, notes)


def _fetch_mysql_check_constraints(session: Session, schemas: list[str]) -> Rows:
    clauses = {
        (schema, name): clause for schema, name, clause in session.fetch_text_rows(_MYSQL_CHECK_CLAUSES_SQL, schemas)
    }
    checks = session.fetch_text_rows(_MYSQL_CHECKS_SQL, schemas) if clauses else []
    return [
        (schema, table, _unescape_stored_expression(clauses[schema, name]))
        for schema, table, name in checks
        if (schema, name) in clauses
    ]


def _build_tables(catalog_rows: _CatalogRows, server: ServerInfo) -> Iterator[Table]:
    tables = {
        row[:2]: _build_table(*row) for row in sorted(catalog_rows.tables) if row[2] not in ("SEQUENCE", "TEMPORARY")
    }
    # A table that was created or dropped between the queries has rows in only some of the results.
    restricted_tables = set()
    for schema, name, _, privileges, default, *attributes in sorted(catalog_rows.columns, key=lambda row: int(row[2])):
        if not (table := tables.get((schema, name))):
            continue
        # A column is listed for any privilege on it, such as UPDATE alone.
        if privileges and "select" not in privileges.lower():
            restricted_tables.add(table.name)
        else:
            table.columns.append(_build_column(tuple([cell or "" for cell in attributes]), default, server))
    for table, name, parts in _group_rows_by_key(catalog_rows.indexes, tables):
        if not all(table.get_column(column) for column, *_ in parts if column):
            continue  # Tools would select a key column that this account may not read.
        columns = tuple(column or _unescape_stored_expression(expression) for column, *_, expression in parts)
        _, non_unique, method, invisible_flag, _ = parts[0]
        if name == "PRIMARY":
            table.primary_key = columns
        else:
            method = method.lower().replace("btree", "")
            table.indexes.append(
                Index(name, columns, non_unique == "0", method=method, is_invisible=invisible_flag == "1")
            )
    for table, _, parts in _group_rows_by_key(catalog_rows.foreign_keys, tables):
        columns, schemas, target_tables, target_columns = zip(*parts, strict=True)
        if all(map(table.get_column, columns)):
            table.foreign_keys.append(ForeignKey(columns, TableName("", schemas[0], target_tables[0]), target_columns))
    for schema, name, clause in catalog_rows.checks:
        # MariaDB lists a character outside the Basic Multilingual Plane as `????`, which would be a false value.
        if (table := tables.get((schema, name))) and "????" not in clause:
            table.checks.append(clause)
    for schema, name, definition in catalog_rows.views:
        if table := tables.get((schema, name)):
            table.definition = definition
    for table in tables.values():
        if table.name in restricted_tables and not table.columns:
            table.read_error = "this account has no SELECT privilege on it"
        if not table.columns and not table.read_error:
            table.read_error = "its columns cannot be read; it may reference a dropped table or column"
        if server.is_mariadb and table.checks:
            _mark_mariadb_json_columns(table)
        yield table


def _mark_mariadb_json_columns(table: Table) -> None:
    """Restore the JSON type of columns that MariaDB stores as LONGTEXT with `CHECK (json_valid(column))`."""
    for index, column in enumerate(table.columns):
        if column.type == "longtext" and (check := f"json_valid(`{column.name}`)") in table.checks:
            table.checks.remove(check)
            table.columns[index] = column._replace(type="json", category=TypeCategory.JSON)


def _build_table(schema: str, name: str, table_type: str, comment: str, row_estimate: str) -> Table:
    if "VIEW" in table_type:
        # A view cannot have a comment: table_comment is "VIEW", or the error message of an invalid view.
        return Table(TableName("", schema, name), TableKind.VIEW, read_error="" if comment == "VIEW" else comment)
    return Table(TableName("", schema, name), comment=comment, row_estimate=int(row_estimate) if row_estimate else None)


def _group_rows_by_key(rows: Rows, tables: dict[tuple[str, str], Table]) -> Iterator[tuple[Table, str, Rows]]:
    """Yield the table, name and ordered parts of each index or foreign key.

    Each of `rows` starts with the schema, table name, key name and position. A part is the remainder of a row.
    """
    sorted_rows = sorted(rows, key=lambda row: (row[:3], int(row[3])))
    for (schema, name, key_name), parts in groupby(sorted_rows, key=lambda row: row[:3]):
        if table := tables.get((schema, name)):
            yield table, key_name, [row[4:] for row in parts]


def _build_column(row: tuple[str, ...], default: str | None, server: ServerInfo) -> Column:
    name, declared_type, nullable, extra, comment, generation_expression, character_set = row
    type_name, category, labels, max_length = _parse_column_type(declared_type)
    is_mariadb = server.is_mariadb
    if character_set in _FOUR_BYTE_CHARACTER_SETS:
        # information_schema shows an emoji as `?`. Without labels, tools read the values from the rows.
        labels = () if "?" in declared_type else labels
        default = None if default and "?" in default else default
    if "auto_increment" in extra:
        default = "auto"
    elif default is None or (is_mariadb and default == "NULL"):
        default = ""
    elif not is_mariadb:  # MariaDB already reports the default as SQL.
        default = _format_default_as_sql(default, category, extra)
    if generation_expression and server.is_mysql_at_least(8):
        generation_expression = _unescape_stored_expression(generation_expression)
    return Column(
        name, type_name, category, nullable == "YES", default, comment, labels, max_length, generation_expression
    )


def _unescape_stored_expression(stored: str) -> str:
    """Return the SQL of an expression in information_schema: `_utf8mb4\\'x\\'` becomes `'x'`.

    MySQL escapes it a second time, decodes it as Latin-1, and adds a character set introducer to each string.
    """
    with suppress(UnicodeError):  # The expression was not defined in UTF-8.
        stored = stored.encode("latin-1").decode()
    return re.sub(r"\b_(?:utf8\w*|latin1|ascii)(?=')", "", re.sub(r"\\(.)", r"\1", stored))


@lru_cache(maxsize=1024)
def _parse_column_type(declared_type: str) -> tuple[str, TypeCategory, tuple[str, ...], int | None]:
    """Return the type name, category, enum labels and maximum length of a type such as `varchar(12)`."""
    base_type = re.split(r"\W", declared_type, maxsplit=1)[0]
    category = next(
        (category for pattern, category in _TYPE_CATEGORIES if pattern.fullmatch(base_type)), TypeCategory.OTHER
    )
    if base_type in ("enum", "set"):
        return base_type, category, tuple(map(_unescape_enum_label, _ENUM_LABEL.findall(declared_type))), None
    if declared_type == "tinyint(1)":
        return declared_type, TypeCategory.INTEGER, (), None  # BOOL is an alias of this type, which holds -128 to 127.
    length_match = re.match(r"(?:var)?char\((\d+)", declared_type)
    # Remove the display width, as in `int(11)`, which does not limit the values, and any trailing comment.
    type_name = re.sub(r"(?:(?<=int)|(?<=year))\(\d+\)| /\*.*", "", declared_type)
    return type_name, category, (), int(length_match[1]) if length_match else None


def _unescape_enum_label(label: str) -> str:
    return re.sub(r"''|\\.", lambda escape: _ESCAPES.get(escape[0], escape[0][1]), label)


def _format_default_as_sql(default: str, category: TypeCategory, extra: str) -> str:
    if "DEFAULT_GENERATED" in extra:
        return _unescape_stored_expression(default)
    is_current_timestamp = category in (TypeCategory.TIMESTAMP, TypeCategory.TIMESTAMP_TZ) and default.startswith(
        "CURRENT_TIMESTAMP"
    )
    is_hex = category is TypeCategory.BYTES and default.startswith("0x")
    return (
        default
        if category in NUMERIC_CATEGORIES or is_current_timestamp or is_hex
        else IDENTIFIER_RULES.quote_literal(default)
    )
