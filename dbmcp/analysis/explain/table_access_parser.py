"""Extracts the table accesses of a query from its syntax tree."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from dbmcp.analysis.clauses import resolve_ordinal_or_alias, split_conjuncts
from dbmcp.analysis.explain.predicates import PredicateAnalyzer
from dbmcp.analysis.explain.source_text import SourceText
from dbmcp.analysis.explain.table_access import JoinPredicate, TableAccess
from dbmcp.analysis.scopes import ColumnOrigin, FromItem, ScopeResolver, find_referenced_cte
from dbmcp.dialect.index_capabilities import IndexCapabilities, IndexKeyPart
from dbmcp.model.catalog import Catalog, Column, TableKind

MAX_INLINED_VIEWS = 20
MAX_PREDICATES = 60
UNKNOWN_FILTER_REDUCTION_FACTOR = 20  # an unmeasurable predicate is assumed to keep one row in this many


def parse_table_accesses(
    tree: exp.Expr, catalog: Catalog, capabilities: IndexCapabilities | None, source_text: SourceText
) -> list[TableAccess]:
    """Return an access, without plan steps, for each table that `tree` reads directly or through a view."""
    parser = _TableAccessParser(_inline_views(tree, catalog), catalog, capabilities or IndexCapabilities(), source_text)
    return parser.parse_accesses()


def _inline_views(tree: exp.Expr, catalog: Catalog) -> exp.Expr:
    """Return a copy of `tree` with views replaced by their definitions, because plans and indexes use base tables."""
    tree = tree.copy()
    pending = list(tree.find_all(exp.Table))
    inlined_count = 0
    while pending and inlined_count < MAX_INLINED_VIEWS:
        reference = pending.pop()
        if find_referenced_cte(reference) or reference.args.get("joins"):
            continue
        view = catalog.resolve_table(reference)
        if not view or view.kind is not TableKind.VIEW or not view.definition:
            continue
        with suppress(SqlglotError):
            query = sqlglot.parse_one(view.definition, catalog.identifier_rules.sqlglot_dialect)
            if isinstance(query, exp.Query):
                pending += query.find_all(exp.Table)
                reference.replace(query.subquery(exp.to_identifier(reference.alias_or_name), copy=False))
                inlined_count += 1
    return tree


class _TableAccessParser:
    def __init__(
        self, tree: exp.Expr, catalog: Catalog, capabilities: IndexCapabilities, source_text: SourceText
    ) -> None:
        self._scopes = ScopeResolver(catalog)
        self._capabilities = capabilities
        self._source_text = source_text
        self._predicate_analyzer = PredicateAnalyzer(
            self._resolve_column, catalog.identifier_rules, capabilities, source_text
        )
        self._tree = tree
        self._selects = list(tree.find_all(exp.Select))
        sources = [source for select in self._selects for source in self._scopes.get_from_items(select)]
        self._reference_counts = Counter(id(source.query) for source in sources if source.query)
        self._accesses = {source: TableAccess(source.table, source.alias) for source in sources if source.table}
        self._remaining_predicate_count = MAX_PREDICATES

    def parse_accesses(self) -> list[TableAccess]:
        """Return the accesses with their filters, joins, ordering, limit and columns."""
        for select in reversed(self._selects):  # Inner SELECTs come first, so that an outer LIMIT overrides theirs.
            has_unknown_filter = False
            for node, join in self._iter_predicates(select):
                if not self._record_predicate(node, select, join):
                    has_unknown_filter = True
            self._record_using_joins(select)
            self._record_order_and_limit(select, UNKNOWN_FILTER_REDUCTION_FACTOR if has_unknown_filter else 1)
            self._record_star_projections(select)
        for column in self._tree.find_all(exp.Column):
            origin = self._scopes.resolve_column_origin(column)
            if origin and (access := self._accesses.get(origin.source)) and access.columns is not None:
                access.columns.add(origin.column.name)
        return list(self._accesses.values())

    def _resolve_column(self, column: exp.Column) -> Column:
        origin = self._scopes.resolve_column_origin(column)
        assert origin, "only predicates whose columns all resolve are analyzed"
        return origin.column

    def _resolve_pushdown_origin(self, node: exp.Expr) -> ColumnOrigin | None:
        """Return the origin of the column `node`, or None if a predicate on it cannot be pushed down to its table.

        A subquery blocks pushdown if it has a LIMIT or a window function, or is a CTE with several references.
        """
        column = node.unnest()
        origin = self._scopes.resolve_column_origin(column)
        if not origin or origin.source not in self._accesses or not isinstance(column, exp.Column):
            return None
        if origin.column.is_masked:  # No index on the stored values serves their pseudonyms.
            return None
        nearest_source = self._scopes.find_column_source(column)
        if nearest_source and not nearest_source.table:
            for query in (nearest_source.query, origin.source.node.parent_select):
                if not query or query.args.get("limit") or query.find(exp.Window):
                    return None
                if self._reference_counts[id(query)] > 1:
                    return None
        return origin

    def _find_single_source(self, node: exp.Expr) -> FromItem | None:
        """Return the FROM item that all columns of `node` belong to, or None if there is not exactly one."""
        origins = [self._resolve_pushdown_origin(column) for column in node.find_all(exp.Column)]
        sources = {origin.source if origin else None for origin in origins}
        return sources.pop() if len(sources) == 1 and not node.find(exp.Query, exp.AggFunc) else None

    def _iter_predicates(self, select: exp.Select) -> Iterator[tuple[exp.Expr, exp.Join | None]]:
        yield from ((node, None) for node in split_conjuncts(select.args.get("where")))
        for source in self._scopes.get_from_items(select):
            if source.join:
                yield from ((node, source.join) for node in split_conjuncts(source.join.args.get("on")))

    def _record_predicate(self, node: exp.Expr, select: exp.Select, join: exp.Join | None) -> bool:
        """Record `node` as a filter or a join predicate, and return whether its effect on the row count is known."""
        self._remaining_predicate_count -= 1
        if self._remaining_predicate_count < 0:
            return False
        if source := self._find_single_source(node):
            # `LEFT JOIN t ... WHERE t.id IS NULL` tests the NULLs that the join adds, not the table's rows.
            if not join and source.join and source.join.side and node.find(exp.Is, exp.Coalesce):
                return False
            if self._does_predicate_filter_source(source, select, join):
                self._accesses[source].filters.append(self._predicate_analyzer.parse_filter(node))
            return True
        if isinstance(node, exp.In) and isinstance(query := node.args.get("query"), exp.Subquery):
            subquery = query.unnest()  # x IN (SELECT y FROM ...) is a join on x = y.
            if not isinstance(subquery, exp.Select) or len(subquery.expressions) != 1 or subquery.args.get("limit"):
                return False
            output = subquery.expressions[0].unalias()
            return self._record_join_predicate(node, node.this, output, select, join, filters_both_sides=True)
        if isinstance(node, exp.EQ):
            return self._record_join_predicate(node, node.this, node.expression, select, join)
        return not node.find(exp.Column)

    def _does_predicate_filter_source(self, source: FromItem, select: exp.Select, join: exp.Join | None) -> bool:
        """Return whether a predicate in the ON of `join`, or in WHERE if that is None, removes rows of `source`."""
        if _is_from_outer_query(source, select, self._scopes):
            return False
        if not join or not join.side:
            return True
        # The ON of an outer join filters only the nullable side: `b` in `a LEFT JOIN b`, `a` in `a RIGHT JOIN b`.
        return join.side != "FULL" and (source.join is join) == (join.side == "LEFT")

    def _record_join_predicate(
        self,
        node: exp.Expr,
        left: exp.Expr,
        right: exp.Expr,
        select: exp.Select,
        join: exp.Join | None,
        filters_both_sides: bool = False,
    ) -> bool:
        """Record `left = right` on each side whose rows it can look up, and return whether both sides are tables."""
        sides = [(side, self._find_single_source(side)) for side in (left, right)]
        for (operand, source), (other_operand, other_source) in (sides, reversed(sides)):
            if not source or source is other_source or not (other_source or isinstance(other_operand, exp.Subquery)):
                continue
            key = self._predicate_analyzer.build_index_key_part(operand)
            non_sargable = self._predicate_analyzer.detect_non_sargable_predicate(node, operand, key)
            if not key and non_sargable:
                key = IndexKeyPart(non_sargable.column)
            if not key:
                continue
            # An outer join is an inner join if WHERE rejects the NULLs of its other side.
            is_inner_join = (
                other_source
                and join
                and any(
                    self._find_single_source(predicate) is other_source
                    for predicate in _list_null_rejecting_predicates(select)
                )
            )
            is_semi_join = isinstance(select.parent, exp.Exists) and isinstance(
                select.parent.parent, exp.Where | exp.And
            )
            if not (
                filters_both_sides
                or is_inner_join
                or is_semi_join
                or self._does_predicate_filter_source(source, select, join)
            ):
                continue
            if other_source:
                other_column = self._resolve_column(next(other_operand.find_all(exp.Column))).name
                is_correlated = _is_from_outer_query(other_source, select, self._scopes)
                join_predicate = JoinPredicate(
                    key, self._accesses[other_source], other_column, is_correlated, non_sargable
                )
            else:
                join_predicate = JoinPredicate(key, None, non_sargable=non_sargable)
            self._accesses[source].join_predicates.append(join_predicate)
        return all(source for _, source in sides)

    def _record_using_joins(self, select: exp.Select) -> None:
        """Record a join predicate on both sides for each column of `a JOIN b USING (id)`."""
        sources = self._scopes.get_from_items(select)
        for index, source in enumerate(sources):
            if not source.join:
                continue
            for identifier in source.join.args.get("using") or ():
                name = identifier.name
                left_origins = (self._scopes.resolve_origin_in_source(other, name) for other in sources[:index])
                left = next(filter(None, left_origins), None)
                right = self._scopes.resolve_origin_in_source(source, name)
                if not left or not right:
                    continue
                for origin, other_origin in ((left, right), (right, left)):
                    if self._does_predicate_filter_source(origin.source, select, source.join):
                        key = IndexKeyPart(origin.column.name)
                        other_access = self._accesses[other_origin.source]
                        join_predicate = JoinPredicate(key, other_access, other_origin.column.name)
                        self._accesses[origin.source].join_predicates.append(join_predicate)

    def _record_order_and_limit(self, select: exp.Select, limit_factor: int) -> None:
        """Record the ORDER BY and LIMIT of `select` on the accesses that can stop early.

        `limit_factor` multiplies the limit, to allow for the rows that unmeasurable predicates remove.
        """
        if select.args.get("group") or select.args.get("distinct"):
            return
        aggregates = [
            call
            for item in select.expressions
            for call in item.find_all(exp.AggFunc, exp.Window)
            if call.parent_select is select
        ]
        if aggregates:
            # `SELECT max(c) FROM t` is equivalent to `ORDER BY c DESC LIMIT 1`.
            origin, *other_origins = (
                self._resolve_pushdown_origin(call.this) if isinstance(call, exp.Min | exp.Max) else None
                for call in aggregates
            )
            has_one_source = len(self._scopes.get_from_items(select)) == 1
            if origin and has_one_source and all(other == origin for other in other_origins):
                access = self._accesses[origin.source]
                access.order = [IndexKeyPart(origin.column.name)]
                access.limit = limit_factor
                access.is_min_or_max = True
            return
        limit = _get_limit_plus_offset(select)
        if limit:
            limit *= limit_factor
        if not (order_by := select.args.get("order")):
            if limit:
                for access in self._list_pipelined_accesses(select):
                    access.limit = limit
            return
        terms = [
            (self._resolve_pushdown_origin(resolve_ordinal_or_alias(term.this, select)), term)
            for term in order_by.expressions
        ]
        sources = {origin.source if origin else None for origin, _ in terms}
        source = sources.pop() if len(sources) == 1 else None
        if not source or self._accesses[source] not in self._list_pipelined_accesses(select):
            return
        keys_by_column: dict[str, IndexKeyPart] = {}
        for origin, term in terms:
            if origin:
                name = origin.column.name
                keys_by_column.setdefault(name, IndexKeyPart(name, order=self._format_sort_direction(term)))
        keys = list(keys_by_column.values())
        if self._capabilities.supports_null_ordering or not any("NULLS" in key.order for key in keys):
            self._accesses[source].order = keys
            self._accesses[source].limit = limit

    def _format_sort_direction(self, term: exp.Ordered) -> str:
        """Return the modifiers of an ORDER BY term, such as `DESC NULLS LAST`, or "" for the default order."""
        placeholder_term = exp.Ordered(**{**term.args, "this": exp.column("c")})
        return self._source_text.generate_sql(placeholder_term).removeprefix("c").replace(" ASC", "").strip()

    def _list_pipelined_accesses(self, select: exp.Select) -> list[TableAccess]:
        """Return the accesses whose rows reach `select` without an intermediate sort, grouping or window function."""
        accesses = []
        for source in self._scopes.get_from_items(select):
            subquery = source.query
            if source.table:
                accesses.append(self._accesses[source])
            elif isinstance(subquery, exp.Select) and not subquery.find(
                exp.AggFunc, exp.Window, exp.Group, exp.Distinct
            ):
                is_sorted = bool(subquery.args.get("order"))
                if not is_sorted and subquery is not select:
                    accesses += self._list_pipelined_accesses(subquery)
        return accesses

    def _record_star_projections(self, select: exp.Select) -> None:
        if isinstance(select.parent, exp.Exists):  # EXISTS (SELECT * ...) reads no columns.
            return
        for item in select.expressions:
            for source in self._scopes.list_star_sources(item, select):
                if source.table:
                    self._accesses[source].columns = None


def _is_from_outer_query(source: FromItem, select: exp.Select, scopes: ScopeResolver) -> bool:
    return any(source in sources for sources in scopes.iter_visible_from_items(select))


def _list_null_rejecting_predicates(select: exp.Select) -> list[exp.Expr]:
    """Return the WHERE conjuncts that reject a row of NULLs: those without IS or COALESCE."""
    return [node for node in split_conjuncts(select.args.get("where")) if not node.find(exp.Is, exp.Coalesce)]


def _get_limit_plus_offset(select: exp.Select) -> int | None:
    """Return LIMIT plus OFFSET, 1 for a subquery of EXISTS without a LIMIT, or None if absent or not constant."""
    limit = select.args.get("limit")
    offset = select.args.get("offset")
    if not limit:
        return 1 if isinstance(select.parent, exp.Exists) else None
    counts = [limit.args.get("count") or limit.expression]
    if offset:
        counts.append(offset.expression)
    are_constants = all(isinstance(count, exp.Literal) and count.is_int for count in counts)
    return max(1, sum(int(count.name) for count in counts)) if are_constants else None
