"""Builds the JOIN clause that adds a table to a query, from a declared key or else an inferred one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from dbmcp.analysis.scopes import FromItem
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.errors import CallTimeoutError
from dbmcp.model.catalog import Catalog, Table
from dbmcp.model.join_keys import JoinKey, JoinKeys
from dbmcp.worker import call_on_event_loop
lazy from dbmcp.analysis.join_keys import get_cached_join_keys, infer_join_keys

MAX_CHECKED_TABLES = 8  # whose inferred keys are checked against their rows


class SuggestedJoin(NamedTuple):
    """A JOIN clause that adds one table to a query."""

    table_sql: str
    sql: str
    key: JoinKey

    @property
    def marker(self) -> str:
        """The text that marks an inferred key. It precedes `sql`, so that the rest of the line can be copied."""
        return "" if self.key.is_declared or self.key.is_documented else " (inferred key)"


def suggest_joins(
    database: Database, catalog: Catalog, sources: Sequence[FromItem], tables: Sequence[Table]
) -> list[SuggestedJoin]:
    """Return the best join for each of `tables` that is one key from a source. Call this on a worker thread.

    Inferred keys are used only if no declared key leads to any of `tables`.
    """
    source_tables = [source.table for source in sources if source.table]
    if not tables or not source_tables:
        return []
    joins = list(_iter_joins(catalog, get_cached_join_keys(database, catalog), sources, tables))
    if declared_joins := [join for join in joins if join.key.is_declared or join.key.is_documented]:
        joins = declared_joins
    else:
        # The tables whose keys the names suggest come first, because only the first few are checked.
        referencing_tables = [catalog.tables[join.key.table] for join in joins]
        checked_tables = {table.name: table for table in (*source_tables, *referencing_tables, *tables)}
        keys = call_on_event_loop(
            lambda: _infer_keys_within_timeout(database, catalog, list(checked_tables.values())[:MAX_CHECKED_TABLES])
        )
        joins = sorted(_iter_joins(catalog, keys, sources, tables), key=lambda join: not join.key.is_confirmed)
    best_joins: dict[str, SuggestedJoin] = {}
    for join in joins:
        best_joins.setdefault(join.table_sql, join)
    return list(best_joins.values())


async def _infer_keys_within_timeout(database: Database, catalog: Catalog, tables: Sequence[Table]) -> JoinKeys:
    """Return the keys after checking those of `tables`, in time for the rest of the error help."""
    with suppress(CallTimeoutError):
        async with enforce_timeout(get_remaining_seconds() / 2):
            await infer_join_keys(database, tables)
    return get_cached_join_keys(database, catalog)


def _iter_joins(
    catalog: Catalog, keys: JoinKeys, sources: Sequence[FromItem], tables: Sequence[Table]
) -> Iterator[SuggestedJoin]:
    table_names = {table.name for table in tables}
    for source in sources:
        if not source.table:
            continue
        for key in keys.get_outgoing(source.table.name):
            if key.target in table_names and key.caveat != "period":
                yield _build_join(catalog, source, key, is_outgoing=True)
        for key in keys.get_incoming(source.table.name):
            if key.table in table_names and key.caveat != "period":  # It matches by containment, not by equality.
                yield _build_join(catalog, source, key, is_outgoing=False)


def _build_join(catalog: Catalog, source: FromItem, key: JoinKey, is_outgoing: bool) -> SuggestedJoin:
    """Return `JOIN users ON users.id = c.owner_id`, with `AND c.owner_type = 'User'` for a polymorphic key."""
    rules = catalog.identifier_rules
    source_sql = source.identifier.sql(rules.sqlglot_dialect)
    if is_outgoing:
        table_sql = catalog.format_table_name(key.target)
        column_pairs = zip(key.target_columns, key.columns, strict=True)
    else:
        table_sql = catalog.format_table_name(key.table)
        column_pairs = zip(key.columns, key.target_columns, strict=True)
    conditions = [
        f"{table_sql}.{rules.quote_name(table_column)} = {source_sql}.{rules.quote_name(source_column)}"
        for table_column, source_column in column_pairs
    ]
    if key.condition:
        referencing_sql = source_sql if is_outgoing else table_sql
        type_column_sql = f"{referencing_sql}.{rules.quote_name(key.condition.column)}"
        conditions.append(f"{type_column_sql} = {rules.quote_literal(key.condition.value)}")
    return SuggestedJoin(table_sql, f"JOIN {table_sql} ON {' AND '.join(conditions)}", key)
