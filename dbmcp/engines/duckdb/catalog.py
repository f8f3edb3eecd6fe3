"""Reads the tables, views, constraints and indexes of a DuckDB database."""

import re
from collections.abc import Mapping
from typing import Any

lazy import duckdb

from dbmcp.engines.duckdb.connection import Cursor
from dbmcp.engines.duckdb.dialect import IDENTIFIER_RULES
from dbmcp.engines.duckdb.files.snapshot import FileSnapshot
from dbmcp.engines.duckdb.instance import Contents
from dbmcp.engines.duckdb.values import get_column_category
from dbmcp.model.catalog import Catalog, Column, ForeignKey, Index, Table, TableKind, TableName

DEFAULT_SCHEMA = "main"

# A nested schema is reported by the last part of its name, which can be that of another schema.
_SCHEMAS_SQL = "SELECT oid FROM duckdb_schemas() WHERE database_name = current_database() AND parent_schema IS {}"
_IN_DATABASE = f"schema_oid IN ({_SCHEMAS_SQL.format('NULL')}) AND database_name = current_database()"
_TABLES_SQL = f"SELECT schema_name, table_name, comment, estimated_size FROM duckdb_tables() WHERE {_IN_DATABASE}"
_VIEWS_SQL = f"SELECT schema_name, view_name, comment, sql FROM duckdb_views() WHERE {_IN_DATABASE} AND NOT internal"
_COLUMNS_SQL = f"""
SELECT schema_name, table_name, column_name, data_type, is_nullable, column_default, comment, generation_expression
FROM duckdb_columns() WHERE {_IN_DATABASE} AND NOT internal ORDER BY column_index"""
_CONSTRAINTS_SQL = f"""
SELECT schema_name, table_name, constraint_type, constraint_name, constraint_column_names, expression,
    referenced_table, referenced_column_names
FROM duckdb_constraints() WHERE {_IN_DATABASE} ORDER BY constraint_index"""
_INDEXES_SQL = f"""
SELECT schema_name, table_name, index_name, is_unique, TRY_CAST(expressions AS VARCHAR[])
FROM duckdb_indexes() WHERE {_IN_DATABASE} ORDER BY index_name"""
_MACROS_SQL = "SELECT DISTINCT lower(function_name) FROM duckdb_functions() WHERE NOT internal"

_QUOTED_NAME = r'"(?:[^"]|"")*"'
_VIEW_HEADER = re.compile(rf'CREATE (?:{_QUOTED_NAME}|[^"])*? AS ')
_ENUM_LABEL = re.compile(r"'((?:[^']|'')*)'")
# A field's name, an enum label or a keyword in a type, such as STRUCT("Zip Code" VARCHAR, state ENUM('a')).
_TYPE_TOKEN = re.compile(
    rf"(?P<field>{_QUOTED_NAME}|(?:(?<=, )|(?<=\())\w+(?= (?!WITH )))|'(?:[^']|'')*'|(?P<keyword>\w+)"
)
_REPEATED_HEADER_NOTE = "header is repeated"
_SHORT_TYPE_NAMES = {"integer": "int", "timestamp with time zone": "timestamptz", "time with time zone": "timetz"}


def read_catalog(cursor: Cursor, contents: Contents) -> Catalog:
    """Return the catalog of `contents`, on which `cursor` is open."""
    catalog_name = contents.catalog_name
    notes = list(contents.snapshot.notes)
    tables: dict[tuple[str, str], Table] = {}
    for schema, name, comment, row_count in cursor.execute(_TABLES_SQL).fetchall():
        table_name = TableName(catalog_name, schema, name)
        tables[schema, name] = Table(table_name, comment=comment or "", row_estimate=row_count)
    for schema, name, comment, sql in cursor.execute(_VIEWS_SQL).fetchall():
        definition = _VIEW_HEADER.sub("", sql, count=1).rstrip().removesuffix(";")
        table_name = TableName(catalog_name, schema, name)
        tables[schema, name] = Table(table_name, TableKind.VIEW, comment=comment or "", definition=definition)
    for schema, name, *details in cursor.execute(_COLUMNS_SQL).fetchall():
        tables[schema, name].columns.append(_build_column(*details))
    if contents.database_path:
        for table in tables.values():
            if table.kind is TableKind.VIEW:
                _bind_view(cursor, table)
        for schema, name, *details in cursor.execute(_CONSTRAINTS_SQL).fetchall():
            _add_constraint(tables[schema, name], *details)
        for schema, name, index_name, is_unique, keys in cursor.execute(_INDEXES_SQL).fetchall():
            tables[schema, name].indexes.append(Index(index_name, tuple(map(_unquote_name, keys or ())), is_unique))
        listed_tables = list(tables.values())
        if cursor.execute(_SCHEMAS_SQL.format("NOT NULL")).fetchall():
            notes.append("the tables of nested schemas are not listed")
    else:
        listed_tables = _list_file_tables(contents.snapshot, catalog_name, tables)
    listed_tables.sort(key=lambda table: (table.name.schema != DEFAULT_SCHEMA, table.name))
    return Catalog(
        IDENTIFIER_RULES,
        {table.name: table for table in listed_tables},
        [(catalog_name, DEFAULT_SCHEMA)],
        f"DuckDB {duckdb.__version__}",
        version=contents,
        notes=notes,
        set_returning_functions=frozenset({"unnest", "unlist", "generate_subscripts", "regexp_split_to_table"}),
    )


def read_macro_names(cursor: Cursor) -> frozenset[str]:
    """Return the names of the database's own macros, in lower case."""
    return frozenset(name for (name,) in cursor.execute(_MACROS_SQL).fetchall())


def _list_file_tables(snapshot: FileSnapshot, catalog_name: str, views: Mapping[tuple[str, str], Table]) -> list[Table]:
    """Return each file as a plain table, because the view that reads it is an implementation detail."""
    tables = []
    for file in snapshot.tables:
        view = views.get((DEFAULT_SCHEMA, file.name))
        columns = view.columns if view else []
        tables.append(
            Table(
                TableName(catalog_name, DEFAULT_SCHEMA, file.name),
                columns=[_add_file_note(column, file.column_notes.get(column.name, "")) for column in columns],
                row_estimate=file.row_count,
                read_error=file.read_error,
                comment=file.note,
            )
        )
    return tables


def _add_file_note(column: Column, note: str) -> Column:
    if _REPEATED_HEADER_NOTE in note:  # The second column with the header `ssn` is named `ssn_2`.
        column = column._replace(other_names=(*column.other_names, column.name.rpartition("_")[0]))
    return column._replace(comment=note)


def _bind_view(cursor: Cursor, view: Table) -> None:
    """Set the current columns of `view`, or its read error. The stored columns are those of when it was created."""
    name_sql = ".".join(map(IDENTIFIER_RULES.quote_name, view.name))
    comments = {column.name: column.comment for column in view.columns}
    view.columns = []
    try:
        rows = cursor.execute(f"DESCRIBE FROM {name_sql}").fetchall()
    except duckdb.InterruptException:
        raise
    except duckdb.PermissionException:
        view.read_error = "it reads a file or URL outside the database, which is not allowed"
    except duckdb.Error as error:
        view.read_error = str(error).partition("\n")[0].split(" Error: ", 1)[-1]
    else:
        view.columns = [_build_column(name, type_name, comment=comments.get(name)) for name, type_name, *_ in rows]


def _build_column(
    name: str,
    type_name: str,
    is_nullable: bool = True,
    default: str | None = None,
    comment: str | None = None,
    generation_expression: str | None = None,
) -> Column:
    is_enum = type_name.startswith("ENUM(") and type_name.endswith(")")
    labels = tuple(label.replace("''", "'") for label in _ENUM_LABEL.findall(type_name)) if is_enum else ()
    if generation_expression or default is None:
        default = ""
    return Column(
        name,
        "enum" if is_enum else _shorten_type_name(type_name),
        get_column_category(type_name),
        is_nullable,
        default="auto" if default.startswith("nextval(") else default,
        comment=comment or "",
        enum_labels=labels,
        generation_expression=generation_expression or "",
        other_names=tuple(_unquote_name(match[0]) for match in _TYPE_TOKEN.finditer(type_name) if match["field"]),
    )


def _shorten_type_name(type_name: str) -> str:
    if type_name.lower() in _SHORT_TYPE_NAMES:
        return _SHORT_TYPE_NAMES[type_name.lower()]
    return _TYPE_TOKEN.sub(lambda match: match[0].lower() if match["keyword"] else match[0], type_name)


def _add_constraint(table: Table, kind: str, name: str, columns: list[str], expression: str, *target: Any) -> None:
    match kind:
        case "PRIMARY KEY":
            table.primary_key = tuple(columns)
        case "UNIQUE":
            table.indexes.append(Index(name, tuple(columns), is_unique=True))
        case "CHECK":
            table.checks.append(expression)
        case "FOREIGN KEY":  # DuckDB allows none across schemas.
            target_name, target_columns = target
            key = ForeignKey(tuple(columns), table.name._replace(name=target_name), tuple(target_columns))
            table.foreign_keys.append(key)


def _unquote_name(sql: str) -> str:
    return sql[1:-1].replace('""', '"') if re.fullmatch(_QUOTED_NAME, sql) else sql
