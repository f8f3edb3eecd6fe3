"""Resolves each column of a query to its table. The syntax tree is never modified, and None means unknown."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sqlglot import exp

from dbmcp.model.catalog import Catalog, Column, Table
from dbmcp.worker import raise_if_cancelled

_STATEMENT_TYPES = (exp.Select, exp.Update, exp.Delete, exp.Merge)
_SCOPE_BOUNDARIES = (*_STATEMENT_TYPES, exp.CTE, exp.Subquery)


@dataclass(eq=False, slots=True)
class FromItem:
    """One item of a FROM clause. If `table` and `query` are None, it is a table function or not in the catalog."""

    alias: str  # as written; the table's own name if it has none
    node: exp.Expr
    join: exp.Join | None  # None for the first item
    table: Table | None = None
    query: exp.Expr | None = None  # the body of a subquery or CTE
    declared_columns: tuple[str, ...] = ()  # lowercase column names of VALUES or generate_series

    @property
    def identifier(self) -> exp.Identifier:
        """The alias, or the table name if there is no alias, with its original quoting."""
        identifier: exp.Identifier = self.node.args["alias"].this if self.node.alias else self.node.this
        return identifier


class ColumnOrigin(NamedTuple):
    """The catalog table and column that a column reference reads, and the FROM item that it reads them through."""

    source: FromItem
    table: Table
    column: Column


class ScopeResolver:
    """Resolves column references against the enclosing FROM clauses and the catalog, and caches the results."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        # Keyed by id(), because nodes compare by content. Each entry holds its node, so that the id is not reused.
        self._from_items_cache: dict[int, tuple[exp.Expr, list[FromItem]]] = {}
        self._enclosing_scope_cache: dict[int, tuple[exp.Expr, exp.Expr | None]] = {}
        self._outputs_cache: dict[FromItem, dict[str, exp.Expr | FromItem]] = {}

    def get_from_items(self, statement: exp.Expr) -> list[FromItem]:
        """Return the FROM items of a SELECT, UPDATE, DELETE or MERGE."""
        raise_if_cancelled()  # Every tree analysis calls this method often, so it is the cancellation point.
        if id(statement) not in self._from_items_cache:
            sources = [self._build_from_item(node, join) for node, join in _iter_from_items(statement)]
            self._from_items_cache[id(statement)] = statement, sources
        return self._from_items_cache[id(statement)][1]

    def iter_visible_from_items(self, node: exp.Expr) -> Iterator[list[FromItem]]:
        """Yield the FROM items of the statement that contains `node`, then those of each visible outer statement."""
        outer = self._find_enclosing_scope(node)
        # The body of a CTE or derived table cannot reference the other FROM items of the statement that contains it.
        skip_next_statement = False
        while outer is not None:
            if isinstance(outer, _STATEMENT_TYPES):
                if not skip_next_statement:
                    yield self.get_from_items(outer)
                skip_next_statement = False
            elif isinstance(outer, exp.CTE) or _is_from_item(outer):
                skip_next_statement = not isinstance(outer.this.unnest(), exp.Table)
            outer = self._find_enclosing_scope(outer)

    def find_column_source(self, column: exp.Column) -> FromItem | None:
        """Return the innermost FROM item that provides `column`, or None if that is unknown."""
        for sources in self.iter_visible_from_items(column):
            if column.table:
                matches = [source for source in sources if source.alias.lower() == column.table.lower()]
            else:
                matches = [source for source in sources if self.has_column(source, column.name)]
                column_definitions = (source.table or source.query or source.declared_columns for source in sources)
                if not matches and not all(column_definitions):
                    return None
            if matches:
                return matches[0]  # Several match only under USING, which makes them equal.
        return None

    def has_column(self, source: FromItem, name: str) -> bool:
        """Return whether `source` has a column called `name`."""
        if source.table:
            return source.table.get_column(name) is not None
        return name.lower() in (source.declared_columns or self.get_subquery_outputs(source))

    def list_column_names(self, source: FromItem) -> list[str]:
        """Return the column names of a table, or the lowercase output names of a subquery."""
        if source.table:
            return [column.name for column in source.table.columns]
        return list(self.get_subquery_outputs(source))

    def list_star_sources(self, item: exp.Expr, select: exp.Select) -> list[FromItem]:
        """Return the FROM items that `item` of the SELECT list expands: all for `*`, one for `o.*`, otherwise none."""
        sources = self.get_from_items(select) if _is_star(item) else []
        return [source for source in sources if item.text("table").lower() in ("", source.alias.lower())]

    def get_subquery_outputs(self, source: FromItem) -> dict[str, exp.Expr | FromItem]:
        """Map each lowercase output name of a subquery to its expression, or to the FROM item if `*` supplies it."""
        if source not in self._outputs_cache:
            self._outputs_cache[source] = {}  # stops the recursion if a CTE references itself
            self._outputs_cache[source] = self._compute_subquery_outputs(source)
        return self._outputs_cache[source]

    def resolve_column_origin(self, node: exp.Expr, through_subqueries: bool = True) -> ColumnOrigin | None:
        """Return the catalog column that `node` references, or None if it is an expression or cannot be resolved.

        With `through_subqueries`, `a` in `SELECT a FROM (SELECT total AS a FROM orders) q` resolves to `orders.total`.
        """
        node = node.unnest()
        if not isinstance(node, exp.Column) or not (source := self.find_column_source(node)):
            return None
        return self.resolve_origin_in_source(source, node.name) if source.table or through_subqueries else None

    def resolve_origin_in_source(self, source: FromItem, name: str) -> ColumnOrigin | None:
        """Return the catalog column behind the column `name` of `source`, or None if there is none."""
        if source.table:
            column = source.table.get_column(name)
            return ColumnOrigin(source, source.table, column) if column else None
        if not isinstance(source.query, exp.Select):
            return None
        output = self.get_subquery_outputs(source).get(name.lower())
        if output is None:
            return None
        if isinstance(output, FromItem):
            return self.resolve_origin_in_source(output, name)
        return self.resolve_column_origin(output)

    def _find_enclosing_scope(self, node: exp.Expr) -> exp.Expr | None:
        """Return the nearest ancestor that is a scope boundary.

        The result is cached for every node on the path, because a long chain of ORs is a deep tree.
        """
        path = []
        while id(node) not in self._enclosing_scope_cache:
            if node.parent is None or isinstance(node.parent, _SCOPE_BOUNDARIES):
                self._enclosing_scope_cache[id(node)] = node, node.parent
            else:
                path.append(node)
                node = node.parent
        _, enclosing = self._enclosing_scope_cache[id(node)]
        self._enclosing_scope_cache.update((id(inner), (inner, enclosing)) for inner in path)
        return enclosing

    def _build_from_item(self, node: exp.Expr, join: exp.Join | None) -> FromItem:
        source = FromItem(node.alias_or_name, node, join)
        if isinstance(node, exp.Values):
            source.declared_columns = tuple(name.lower() for name in node.alias_column_names)
        elif isinstance(node.this, exp.GenerateSeries):
            # Depending on the engine, its column is named after the alias, after the function, or `value`.
            names = (node.alias, "generate_series", "value", "ordinality", *node.alias_column_names)
            source.declared_columns = tuple(name.lower() for name in names)
        elif isinstance(node, exp.Subquery):
            source.query = node.unnest()
        elif isinstance(node, exp.Table):
            if cte := find_referenced_cte(node):
                source.query = cte.this.unnest()
            elif not node.alias_column_names:
                source.table = self.catalog.resolve_table(node)
        return source

    def _compute_subquery_outputs(self, source: FromItem) -> dict[str, exp.Expr | FromItem]:
        select = source.query
        while isinstance(select, exp.SetOperation):
            select = select.this.unnest()
        if not isinstance(select, exp.Select):
            return {}
        outputs: list[tuple[str, exp.Expr | FromItem]] = []
        for item in select.expressions:
            if _is_star(item):
                for inner in self.list_star_sources(item, select):
                    outputs += [(name, inner) for name in self.list_column_names(inner)]
            else:
                outputs.append((item.alias_or_name, item.unalias()))
        cte = find_referenced_cte(source.node) if isinstance(source.node, exp.Table) else None
        # A column list renames the outputs by position: `(SELECT ...) AS q(a, b)` or `WITH q(a, b) AS (...)`.
        column_aliases = source.node.alias_column_names or (cte.alias_column_names if cte else ())
        for index, name in enumerate(column_aliases):
            if index < len(outputs):
                _, output = outputs[index]
                # A column from `*` is looked up by its name, so its origin is unknown once it is renamed.
                outputs[index] = name, exp.Null() if isinstance(output, FromItem) else output
        return {name.lower(): output for name, output in outputs}


def find_referenced_cte(table: exp.Table) -> exp.CTE | None:
    """Return the CTE that `table` references, or None.

    A CTE can reference only earlier CTEs, and itself if it is a set operation: `WITH r AS (... UNION SELECT * FROM r)`.
    """
    raise_if_cancelled()
    name = table.name.lower()
    enclosing_cte = None
    ancestor = table.parent
    while ancestor is not None and not table.db:
        if isinstance(ancestor, exp.CTE):
            enclosing_cte = ancestor
        elif with_clause := ancestor.args.get("with_"):
            ctes: list[exp.CTE] = with_clause.expressions
            for cte in ctes:
                if cte.alias.lower() == name and (cte is not enclosing_cte or isinstance(cte.this, exp.SetOperation)):
                    return cte
                if cte is enclosing_cte:
                    break
        ancestor = ancestor.parent
    return None


def _is_star(item: exp.Expr) -> bool:
    return isinstance(item, exp.Star | exp.Column) and item.is_star


def _is_from_item(node: exp.Expr) -> bool:
    return isinstance(node.parent, exp.From | exp.Join) and node.arg_key == "this"


def _iter_from_items(statement: exp.Expr) -> Iterator[tuple[exp.Expr, exp.Join | None]]:
    """Yield each FROM item with its join. For a write, this includes its target and the items of USING."""
    roots = [] if isinstance(statement, exp.Select) else [statement.this]
    if from_clause := statement.args.get("from_"):
        roots.append(from_clause.this)
    if using := statement.args.get("using"):
        roots += using if isinstance(using, list) else [using]
    for root in filter(None, roots):
        yield from _flatten_from_item(root, None)
    yield from _iter_joined_items(statement)


def _flatten_from_item(node: exp.Expr, join: exp.Join | None) -> Iterator[tuple[exp.Expr, exp.Join | None]]:
    """Yield `node` and the items joined to it, descending into parenthesized joins such as `(a JOIN b ON ...)`."""
    if isinstance(node, exp.Subquery) and not node.alias and isinstance(node.this, exp.Table | exp.Subquery):
        yield from _flatten_from_item(node.this, join)
    else:
        yield node, join
    yield from _iter_joined_items(node)


def _iter_joined_items(node: exp.Expr) -> Iterator[tuple[exp.Expr, exp.Join | None]]:
    for join in node.args.get("joins") or ():
        yield from _flatten_from_item(join.this, join)
