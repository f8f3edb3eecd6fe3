"""Suggestions for a table that is in another configured database, which the statement cannot read."""

import asyncio
from contextlib import suppress

from sqlglot import exp

from dbmcp.analysis.hints.catalog_cache import read_catalog_for_error_help
from dbmcp.analysis.hints.error_help.name_suggestions import find_unknown_table
from dbmcp.database import Database
from dbmcp.errors import DbmcpError, RequestError, SqlErrorKind
from dbmcp.model.catalog import Catalog
from dbmcp.worker import call_on_event_loop

_SINGLE_DATABASE_MESSAGE = "To join across databases, use combine."


def explain_database_qualifier(database: Database, catalog: Catalog, tree: exp.Expr, error: RequestError) -> list[str]:
    """Return a suggestion for `stg.accounts` or `stg.public.accounts` if `stg` is another configured database."""
    other_names = {other.name.lower(): other.name for other in database.other_databases}
    message = str(error).lower()
    for reference in tree.find_all(exp.Table):
        qualifier = (reference.catalog or reference.db).lower()
        # A server reports this as an unknown table, an unknown database or a missing privilege.
        is_possible_error_kind = error.kind in (SqlErrorKind.UNKNOWN_TABLE, SqlErrorKind.OTHER)
        # `resolve_table` ignores the first of three parts on an engine that has one catalog for each connection.
        is_unknown = f"{qualifier}." in message if reference.catalog else not catalog.resolve_table(reference)
        is_in_message = qualifier in message or reference.name.lower() in message
        if qualifier in other_names and is_possible_error_kind and is_in_message and is_unknown:
            name = other_names[qualifier]
            return [
                f"{name} is another database, and this call is on {database.name}. To read its {reference.name}, "
                f'pass database="{name}" and leave out "{name}.". {_SINGLE_DATABASE_MESSAGE}'
            ]
    return []


def suggest_databases_with_table(
    database: Database, catalog: Catalog, tree: exp.Expr, error: RequestError
) -> list[str]:
    """Return a suggestion if only other databases have the unknown table. Call this on a worker thread."""
    reference = find_unknown_table(tree, error, catalog) if error.kind is SqlErrorKind.UNKNOWN_TABLE else None
    if not database.other_databases or not reference or catalog.find_tables_by_name(reference.name):
        return []
    if not (names := call_on_event_loop(lambda: _list_databases_with_table(database, reference.name))):
        return []
    alternatives = " or ".join(f'database="{name}"' for name in names)
    return [
        f"{reference.name} is not in {database.name} but in another database: pass {alternatives}. "
        f"{_SINGLE_DATABASE_MESSAGE}"
    ]


async def _list_databases_with_table(database: Database, table_name: str) -> list[str]:
    async def has_table(other: Database) -> bool:
        with suppress(DbmcpError):
            return bool((await read_catalog_for_error_help(other)).find_tables_by_name(table_name))
        return False

    results = await asyncio.gather(*map(has_table, database.other_databases))
    return [other.name for other, is_present in zip(database.other_databases, results, strict=True) if is_present]
