"""Finds how join keys link the two tables of an equijoin: directly, or through a third table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dbmcp.analysis.hints.context import HintContext, is_small_table
from dbmcp.analysis.hints.equijoins import Equijoin, JoinSide
from dbmcp.analysis.hints.row_ids import find_row_id_column
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.model.catalog import TableName
from dbmcp.model.join_keys import JoinKey, JoinKeys


class KeyPath(NamedTuple):
    """One way in which keys link two tables."""

    keys: tuple[JoinKey, ...]  # one, or two if the path has a third table
    condition_sql: str  # true for two rows that the path links
    join_text: str  # completes "Join ..."


class _Edge(NamedTuple):
    """A single-column key between one side of the join and `table`."""

    key: JoinKey
    table: TableName
    column_name: str  # of `table`
    side_column_sql: str


def iter_direct_keys(keys: JoinKeys, equijoin: Equijoin) -> Iterator[tuple[JoinKey, JoinSide]]:
    """Yield each key between the two tables, with the side that references the other."""
    for side in (equijoin.earlier, equijoin.joined):
        target = equijoin.get_other_side(side).table
        for key in keys.get_outgoing(side.table.name):
            if key.target == target.name and key.target_columns and key.caveat != "period":
                yield key, side


def list_key_paths(context: HintContext, keys: JoinKeys, equijoin: Equijoin) -> list[KeyPath]:
    """Return the direct paths between the two tables or, if there is none, the first through a third table."""
    paths = []
    for key, side in iter_direct_keys(keys, equijoin):
        sql = format_equalities(context, side, key.columns, equijoin.get_other_side(side), key.target_columns)
        if key.condition:
            value_sql = context.identifier_rules.quote_literal(key.condition.value)
            sql += f" AND {context.qualify_column(side.source, key.condition.column)} = {value_sql}"
        paths.append(KeyPath((key,), sql, f"ON {sql}"))
    if paths:
        return paths
    catalog = context.get_scopes().catalog
    last_edges = {edge.table: edge for edge in _iter_edges(context, keys, equijoin.joined)}
    for first in _iter_edges(context, keys, equijoin.earlier):
        last = last_edges.get(first.table)
        # Rows that only reference the same parent are not linked to each other.
        if not last or first.key.target == last.key.target or first.table not in catalog.tables:
            continue
        if is_small_table(catalog.tables[first.table]):
            table_sql = catalog.format_table_name(first.table)
            names = [f"{table_sql}.{context.identifier_rules.quote_name(edge.column_name)}" for edge in (first, last)]
            sql = f"({first.side_column_sql}, {last.side_column_sql}) IN (SELECT {', '.join(names)} FROM {table_sql})"
            text = f"{table_sql} ON {names[0]} = {first.side_column_sql}, then ON {last.side_column_sql} = {names[1]}"
            return [KeyPath((first.key, last.key), sql, text)]
    return []


def find_key_domain(keys: JoinKeys, origin: ColumnOrigin) -> set[tuple[TableName, str]]:
    """Return the column and all that it references, directly or not. The set is empty if it is in no key."""
    table_name, column_name = origin.table.name, origin.column.name.lower()
    domain = {(table_name, column_name)}
    pending = list(domain)
    while pending:
        pending_table, pending_name = pending.pop()
        for key in keys.get_outgoing(pending_table):
            for name, target_name in zip(key.columns, key.target_columns, strict=False):
                if name.lower() == pending_name and (target := (key.target, target_name.lower())) not in domain:
                    domain.add(target)
                    pending.append(target)
    is_referenced = any(column_name in map(str.lower, key.target_columns) for key in keys.get_incoming(table_name))
    is_row_id = origin.column == find_row_id_column(origin.table) or column_name == "id"
    return domain if len(domain) > 1 or is_referenced or is_row_id else set()


def format_equalities(
    context: HintContext, left: JoinSide, left_names: Sequence[str], right: JoinSide, right_names: Sequence[str]
) -> str:
    """Return `l.a = r.b AND l.c = r.d`."""
    return " AND ".join(
        f"{context.qualify_column(left.source, name)} = {context.qualify_column(right.source, right_name)}"
        for name, right_name in zip(left_names, right_names, strict=True)
    )


def _iter_edges(context: HintContext, keys: JoinKeys, side: JoinSide) -> Iterator[_Edge]:
    for key in (*keys.get_outgoing(side.table.name), *keys.get_incoming(side.table.name)):
        if len(key.columns) != 1 or len(key.target_columns) != 1 or key.condition or key.table == key.target:
            continue
        if key.table == side.table.name:
            yield _Edge(key, key.target, key.target_columns[0], context.qualify_column(side.source, key.columns[0]))
        else:
            yield _Edge(key, key.table, key.columns[0], context.qualify_column(side.source, key.target_columns[0]))
