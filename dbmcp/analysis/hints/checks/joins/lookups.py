"""Splits a SELECT at one equijoin into the rows that reference a key and the rows that they look up.

At `sale.code = zip.code` in `FROM sale JOIN zip USING (code) JOIN shop ON shop.id = sale.shop_id WHERE shop.is_open`,
the referencing rows are `sale, shop WHERE shop.id = sale.shop_id AND shop.is_open`, and the target rows are `zip`.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.equijoins import Equijoin, JoinSide, list_equijoins
from dbmcp.analysis.hints.probe_samples import needs_sample
from dbmcp.analysis.hints.probes import ProbeSource
from dbmcp.analysis.hints.selects import Conjunct, ResolvedSelect
from dbmcp.analysis.join_keys import get_cached_join_keys
from dbmcp.analysis.sampling import HINT_SAMPLE_ROWS
from dbmcp.analysis.scopes import FromItem
from dbmcp.model.join_keys import JoinKey

MAX_LOOKUPS = 8


class _Condition(NamedTuple):
    sql: str  # with qualified columns
    sources: frozenset[FromItem]
    is_filter: bool  # False for an equality that joins two sources


class SideRows(NamedTuple):
    """The rows on one side of a join."""

    side: JoinSide
    key_sql: list[str]  # the join columns, qualified
    sources: list[FromItem]  # `side.source`, and the sources joined to it if one of them is filtered
    conditions_sql: list[str]
    table_name: str  # as SQL; the name of a CTE, or the alias of a derived table
    is_compared_as_text: bool = False  # the query casts a key

    def group_by_key(self, rows: ProbeSource) -> ProbeSource:
        """Return a row for each key in `rows` that has no NULL, with the number of its rows as `n`."""
        has_key_sql = " AND ".join(f"COUNT({sql}) > 0" for sql in self.key_sql)
        return rows.derive_source("COUNT(*) AS n", f"GROUP BY {', '.join(self.key_sql)} HAVING {has_key_sql}")

    def build_probe_source(self, context: HintContext, first_item: ProbeSource | None = None) -> ProbeSource:
        """Return the filtered rows. `first_item` replaces `side.source`, for example with a sample of it."""
        items = [
            first_item if first_item and source is self.side.source else context.build_item_probe_source(source)
            for source in self.sources
        ]
        from_sql = ", ".join(item.from_sql for item in items)
        if self.conditions_sql:
            from_sql += " WHERE " + " AND ".join(f"({sql})" for sql in self.conditions_sql)
        with_clauses = context.list_visible_with_clauses(self.side.source.node)
        return ProbeSource(from_sql, any(item.is_large for item in items), with_clauses)


class Lookup(NamedTuple):
    """An equijoin in which each referencing row is expected to match one target row."""

    select: ResolvedSelect
    equijoin: Equijoin
    key: JoinKey | None  # if None, the direction is a guess unless the target is unique, so a check must measure it
    referencing: SideRows
    target: SideRows


def list_lookups(context: HintContext) -> list[Lookup]:
    """Return the first MAX_LOOKUPS equijoins of the statement that can be measured apart from their SELECT."""
    return list(islice(_iter_lookups(context), MAX_LOOKUPS))


def build_in_subquery_sql(key_sql: Sequence[str], subquery_sql: str) -> str:
    """Return `a IN (subquery)`, or `(a, b) IN (subquery)`."""
    operand_sql = key_sql[0] if len(key_sql) == 1 else f"({', '.join(key_sql)})"
    return f"{operand_sql} IN ({subquery_sql})"


def format_source_name(context: HintContext, source: FromItem) -> str:
    """Return the name of a table or a CTE as SQL, or the alias of a derived table."""
    name = context.get_scopes().catalog.format_table_name(source.table.name) if source.table else source.node.name
    return name or source.alias


def _iter_lookups(context: HintContext) -> Iterator[Lookup]:
    for select in context.selects:
        if select.is_correlated or any(join.side not in ("", "LEFT") for join in select.joins):
            continue
        if not all(source.alias for source in select.sources) or _filters_on_output_alias(context, select):
            continue
        for equijoin in list_equijoins(context.get_scopes(), select):
            if any(origin.column.is_masked for origin in (*equijoin.earlier.origins, *equijoin.joined.origins)):
                continue
            key, referencing_sides = _choose_referencing_sides(context, equijoin)
            conditions = _list_other_conditions(context, select, equijoin)
            for side in referencing_sides:
                referencing = _collect_side_rows(context, select, equijoin, side, conditions)
                target = _collect_side_rows(context, select, equijoin, equijoin.get_other_side(side), conditions)
                if referencing and target:
                    yield Lookup(select, equijoin, key, referencing, target)


def _filters_on_output_alias(context: HintContext, select: ResolvedSelect) -> bool:
    """Return whether WHERE reads an alias of the SELECT list, which a probe does not have."""
    aliases = {output.alias.lower() for output in select.node.expressions}
    columns = (column for conjunct in select.conjuncts for column in conjunct.node.find_all(exp.Column))
    return any(
        column.name.lower() in aliases and not context.get_scopes().find_column_source(column) for column in columns
    )


def _choose_referencing_sides(context: HintContext, equijoin: Equijoin) -> tuple[JoinKey | None, list[JoinSide]]:
    """Return the key and its side. Without any key, either of two small tables may be the lookup table."""
    keys = get_cached_join_keys(context.database, context.get_scopes().catalog)
    sides = (equijoin.earlier, equijoin.joined)
    outgoing_keys = [key for side in sides for key in keys.get_outgoing(side.table.name)]
    for key in sorted(outgoing_keys, key=lambda key: not key.is_declared):
        if referencing_side := equijoin.find_referencing_side(key):
            return key, [referencing_side]
    ranked_sides = sorted(sides, key=lambda side: (side.is_unique, -(side.table.row_estimate or 0)))
    is_decided = any(side.is_unique or needs_sample(side.table, HINT_SAMPLE_ROWS) for side in sides)
    return None, ranked_sides[:1] if is_decided else ranked_sides


def _list_other_conditions(context: HintContext, select: ResolvedSelect, equijoin: Equijoin) -> list[_Condition]:
    """Return the conditions of WHERE, of the inner joins and of `equijoin.join`, without those of `equijoin`."""
    joins = [join for join in select.joins if not join.side or join is equijoin.join]
    conditions = [
        _Condition(
            f"{context.qualify_column(pair.earlier_source, pair.earlier_name)} = "
            f"{context.qualify_column(join.source, pair.joined_name)}",
            frozenset((pair.earlier_source, join.source)),
            is_filter=False,
        )
        for join in joins
        for pair in join.column_pairs
        if not (join is equijoin.join and pair.earlier_source is equijoin.earlier.source)
    ]
    for conjunct in (*select.conjuncts, *(conjunct for join in joins for conjunct in join.conjuncts)):
        is_column_pair = isinstance(conjunct.node, exp.EQ) and all(
            isinstance(operand.unnest(), exp.Column) for operand in conjunct.node.iter_expressions()
        )
        if not (is_column_pair and len(conjunct.sources) == 2):
            conditions.append(_Condition(_generate_qualified_sql(context, conjunct), conjunct.sources, is_filter=True))
    return conditions


def _collect_side_rows(
    context: HintContext, select: ResolvedSelect, equijoin: Equijoin, side: JoinSide, conditions: list[_Condition]
) -> SideRows | None:
    """Return the rows that `conditions` connect to `side`, or None if they cannot be selected by an inner join."""
    sources = {side.source}
    for _ in select.sources:
        sources = sources.union(*(condition.sources for condition in conditions if condition.sources & sources))
    outer_sources = {join.source for join in select.joins if join.side and join is not equijoin.join}
    if sources & {equijoin.get_other_side(side).source, *outer_sources}:
        return None
    if equijoin.join.side and any(equijoin.join.source in conjunct.sources for conjunct in select.conjuncts):
        return None
    if not all(source.table or source.query for source in sources):
        return None
    key_sql = [context.qualify_column(side.source, name) for name in side.names]
    name = format_source_name(context, side.source)
    connected = [condition for condition in conditions if condition.sources & sources]
    if not any(condition.is_filter for condition in connected):
        return SideRows(side, key_sql, [side.source], [], name)
    ordered_sources = [source for source in select.sources if source in sources]
    return SideRows(side, key_sql, ordered_sources, [condition.sql for condition in connected], name)


def _generate_qualified_sql(context: HintContext, conjunct: Conjunct) -> str:
    """Return the SQL of `conjunct` with qualified columns, because a column of USING is ambiguous in a comma join."""
    node = conjunct.node.copy()
    for column, column_copy in zip(conjunct.node.find_all(exp.Column), list(node.find_all(exp.Column)), strict=True):
        source = context.get_scopes().find_column_source(column)
        if source and source in conjunct.sources:
            column_copy.set("table", source.identifier.copy())
            column_copy.set("db", None)
    return context.generate_sql(node)
