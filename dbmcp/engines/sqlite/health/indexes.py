"""Reads index metadata from SQLite's pragmas, and runs the shared index checks on it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from dbmcp.engines.common.health.indexes import IndexChecker, IndexMetadata
from dbmcp.engines.common.health.tables import is_large_table
from dbmcp.engines.sqlite import ddl
from dbmcp.engines.sqlite.catalog import MAIN_SCHEMA
from dbmcp.engines.sqlite.dialect import IDENTIFIER_RULES
from dbmcp.engines.sqlite.dialect.index_capabilities import INDEX_CAPABILITIES
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.model.catalog import Catalog, Table, TableKind, TableName
from dbmcp.model.health import HealthCheckResult

_INDEX_DEFINITIONS_SQL = "SELECT name, sql FROM sqlite_master WHERE type = 'index'"
_DEFINITIONS_WITH_INDEXED_BY_SQL = (
    "SELECT sql FROM sqlite_master WHERE type IN ('view', 'trigger') AND sql LIKE '%indexed%'"
)
_INDEX_COLUMNS_SQL = """
SELECT i.name, i."unique", i.origin, i.partial, c.name, c."desc", upper(c.coll)
FROM pragma_index_list(?) i, pragma_index_xinfo(i.name) c WHERE c.key"""
_PRIMARY_KEY_SQL = "SELECT name FROM pragma_table_info(?) WHERE pk"


def check_missing_and_redundant_indexes(driver: RestrictedConnection, catalog: Catalog) -> list[HealthCheckResult]:
    """Return the results of the checks for unindexed foreign keys and for redundant indexes."""
    tables = [table for table in catalog.tables.values() if table.indexes or table.foreign_keys]
    checker = IndexChecker(catalog, _iter_indexes(driver, tables))
    foreign_keys = [(table.name, key.columns) for table in tables for key in table.foreign_keys]
    return [checker.check_unindexed_foreign_keys(foreign_keys, INDEX_CAPABILITIES), checker.check_redundant_indexes()]


def check_missing_primary_keys(driver: RestrictedConnection, catalog: Catalog) -> HealthCheckResult:
    """Return a finding for each large table that has no primary key or unique index."""

    def build_unique_index_sql(table: Table, column: str) -> str:
        name = IDENTIFIER_RULES.quote_name(f"{table.name.name}_key")
        return f"CREATE UNIQUE INDEX {name} ON {catalog.format_table_name(table.name)} ({column})" if column else ""

    advice = "rows can repeat, and VACUUM may renumber them. CREATE UNIQUE INDEX on the columns that identify a row"
    indexes = _iter_indexes(driver, list(filter(is_large_table, catalog.tables.values())))
    return IndexChecker(catalog, indexes).check_missing_primary_keys(
        build_unique_index_sql, advice, requires_not_null=False
    )


def _iter_indexes(driver: RestrictedConnection, tables: list[Table]) -> Iterator[IndexMetadata]:
    create_statements = dict(driver.execute(_INDEX_DEFINITIONS_SQL).fetchall())
    # Dropping an index that INDEXED BY names would break that view or trigger.
    required_indexes = {
        name
        for (sql,) in driver.execute(_DEFINITIONS_WITH_INDEXED_BY_SQL)
        for name in ddl.find_names_after("INDEXED BY", sql)
    }
    for table in tables:
        if table.kind is TableKind.TABLE:
            for index in _iter_table_indexes(driver, table.name.name, create_statements):
                yield replace(index, drop_sql="") if index.name.lower() in required_indexes else index


def _iter_table_indexes(
    driver: RestrictedConnection, table: str, create_statements: dict[str, str]
) -> Iterator[IndexMetadata]:
    relation = TableName("", MAIN_SCHEMA, table)
    keys_by_index = defaultdict(list)
    for name, is_unique, origin, is_partial, *key in driver.execute(_INDEX_COLUMNS_SQL, [table]).fetchall():
        keys_by_index[name, bool(is_unique), origin, is_partial].append(key)
    for (name, is_unique, origin, is_partial), keys in keys_by_index.items():
        columns = tuple(column or "" for column, _, _ in keys)
        expressions = columns if all(columns) else ddl.parse_index_key_expressions(create_statements[name])
        predicate = ddl.get_text_after_keyword("WHERE", create_statements[name]) if is_partial else ""
        not_null_predicates = [f"{column} is not null".lower() for column in columns]
        normalized_predicate = " ".join(predicate.lower().replace('"', "").split())
        is_droppable = origin == "c"  # created by CREATE INDEX, not by a constraint
        yield IndexMetadata(
            relation,
            name,
            columns,
            tuple(
                (column or expression, *sort_attributes)
                for (column, *sort_attributes), expression in zip(keys, expressions, strict=False)
            ),
            f"DROP INDEX {IDENTIFIER_RULES.quote_name(name)}" if is_droppable else "",
            is_primary=origin == "pk",
            is_unique=is_unique,
            enforces_constraint=is_unique,
            predicate=predicate,
            supports_equality_lookup=not is_partial or normalized_predicate in not_null_predicates,
        )
    if all(origin != "pk" for _, _, origin, _ in keys_by_index):
        # An INTEGER PRIMARY KEY is the key of the table's own B-tree, so it has no index.
        for (column,) in driver.execute(_PRIMARY_KEY_SQL, [table]).fetchall():
            key_signatures = ((column, 0, "BINARY"),)
            yield IndexMetadata(
                relation, "", (column,), key_signatures, "", is_primary=True, is_unique=True, enforces_constraint=True
            )
