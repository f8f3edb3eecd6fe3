"""Decides, without a catalog, whether a saved query is certain to read something that is hidden from a role."""

from collections.abc import Iterator

from sqlglot import exp

from dbmcp import guard
from dbmcp.database import Database
from dbmcp.errors import PolicyError
from dbmcp.guard.hiding import HidePattern, match_pattern
from dbmcp.guard.parsed_statement import ParsedStatement
from dbmcp.model.catalog import Catalog, Column, Table, TableName
from dbmcp.model.rows import TypeCategory


def has_hidden_reference(sql: str, database: Database) -> bool:
    """Return whether `sql` names a table or column that a `hide` pattern of `database` matches.

    It misses what only the catalog shows, such as a view over a hidden table. The guard refuses that when it is called.
    """
    if not database.settings.hide:
        return False
    try:
        statements = guard.parse_sql(sql, database.dialect.guard_rules).statements
    except PolicyError:
        return False
    tables = [table for statement in statements for table in _iter_referenced_tables(statement)]
    catalogs = [Catalog(database.dialect.identifier_rules, {table.name: table}, (), "") for table in tables]
    patterns = [HidePattern("hide", text) for text in database.settings.hide]
    return any(not match_pattern(pattern, catalog).is_empty for pattern in patterns for catalog in catalogs)


def _iter_referenced_tables(statement: ParsedStatement) -> Iterator[Table]:
    """Yield a Table for each table reference, with the columns that can belong to no other."""
    aliases = {node.alias.lower() for node in statement.tree.find_all(exp.Alias)}
    column_references = [node for node in statement.tree.find_all(exp.Column) if not node.is_star]
    is_only_table = len(statement.tables) == 1
    for reference in statement.tables:
        columns = [
            Column(node.name, "", TypeCategory.TEXT)
            for node in column_references
            if node.table.lower() == reference.alias_or_name.lower()
            or (is_only_table and not node.table and node.name.lower() not in aliases)
        ]
        yield Table(TableName(reference.catalog, reference.db, reference.name), columns=columns)
