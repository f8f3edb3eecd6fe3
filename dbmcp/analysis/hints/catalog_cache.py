"""Catalog access for hints: cached for a minute, refreshed for an unknown table, and read with a short timeout."""

from weakref import WeakKeyDictionary

from sqlglot import exp

from dbmcp.analysis.scopes import find_referenced_cte
from dbmcp.database import CATALOG_MAX_AGE_SECONDS, Database
from dbmcp.model.catalog import Catalog, Table
from dbmcp.worker import call_on_event_loop

# Readable tables that the catalog omits, such as system tables. A reference to one does not trigger a refresh.
_unlisted_tables: WeakKeyDictionary[Database, set[tuple[str, ...]]] = WeakKeyDictionary()


async def read_catalog_for_error_help(database: Database) -> Catalog:
    """Return a fresh catalog if reads are cheap, otherwise a cached one. Raise DbmcpError if the read fails."""
    max_age = 0 if database.dialect.has_cheap_reads else get_max_catalog_age(database)
    return await database.get_catalog_with_short_timeout(max_age)


def read_catalog_for_query(database: Database, tree: exp.Expr) -> Catalog:
    """Return the catalog, refreshed if it lacks a table of `tree`. Raise DbmcpError if the read fails.

    Call this on a worker thread.
    """
    max_age = get_max_catalog_age(database)
    catalog = database.get_cached_catalog(max_age) or call_on_event_loop(
        lambda: database.get_catalog_with_short_timeout(max_age)
    )
    if _has_new_table(database, resolve_tables(catalog, tree)):
        catalog = call_on_event_loop(lambda: database.get_catalog_with_short_timeout(0))
        unlisted = (name for name, table in resolve_tables(catalog, tree).items() if not table)
        _unlisted_tables.setdefault(database, set()).update(unlisted)
    return catalog


def get_cached_tables(database: Database, tree: exp.Expr) -> list[Table] | None:
    """Return the tables that `tree` reads from the cached catalog, or None if that is missing or stale."""
    if not (catalog := database.get_cached_catalog(get_max_catalog_age(database))):
        return None if _list_table_references(tree) else []
    tables = resolve_tables(catalog, tree)
    return None if _has_new_table(database, tables) else [table for table in tables.values() if table]


def resolve_tables(catalog: Catalog, tree: exp.Expr) -> dict[tuple[str, ...], Table | None]:
    """Map the name parts of each table reference in `tree` to its table, or to None if `catalog` lacks it."""
    return {_get_name_parts(reference): catalog.resolve_table(reference) for reference in _list_table_references(tree)}


def _list_table_references(tree: exp.Expr) -> list[exp.Table]:
    return [node for node in tree.find_all(exp.Table) if node.name and not find_referenced_cte(node)]


def _get_name_parts(reference: exp.Table) -> tuple[str, ...]:
    return tuple(f'"{part.name}"' if part.args.get("quoted") else part.name for part in reference.parts)


def _has_new_table(database: Database, tables: dict[tuple[str, ...], Table | None]) -> bool:
    return any(not table and name not in _unlisted_tables.get(database, ()) for name, table in tables.items())


def get_max_catalog_age(database: Database) -> float:
    """Return the maximum age of a cached catalog in seconds, which is higher if reads are expensive."""
    return CATALOG_MAX_AGE_SECONDS if database.dialect.has_cheap_reads else 10 * CATALOG_MAX_AGE_SECONDS
