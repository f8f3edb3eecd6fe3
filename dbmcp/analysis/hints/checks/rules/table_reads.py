"""Traces each read of a table out through the subqueries, CTEs and views around it, to the statement's result."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import iter_nodes_outside_subqueries, resolve_ordinal_or_alias, split_conjuncts
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.scopes import FromItem, ScopeResolver
from dbmcp.model.catalog import Table, TableKind, TableName

MAX_VISITED_SELECTS = 200  # CTEs that each read the previous one twice have exponentially many paths
MAX_INLINED_COLUMNS = 5_000
OTHER_SOURCE = "other"  # the qualifier, in an inlined expression, of the columns of every other FROM item


class Level(NamedTuple):
    """A SELECT, and the FROM item through which it reads the table."""

    select: exp.Select
    source: FromItem


@dataclass(eq=False)
class TableRead:
    """One path from a query to a table. A CTE that is used twice gives two."""

    scopes: ScopeResolver
    table: Table
    levels: tuple[Level, ...]  # outermost first; the source of the last is the table itself
    is_in_expression: bool  # the outermost SELECT is an operand, as in `IN (SELECT ...)`, and not the result
    view: Table | None  # the outermost view whose definition has the read
    _inlined_column_count: int = 0

    @cached_property
    def conditions(self) -> list[exp.Expr]:
        """The inlined conjuncts of WHERE, ON, HAVING and QUALIFY, at all levels, that restrict the table's rows."""
        conditions = []
        for depth, (select, source) in enumerate(self.levels):
            nodes = [clause.this for key in ("where", "having", "qualify") if (clause := select.args.get(key))]
            is_joined = False
            for item in self.scopes.get_from_items(select):
                is_joined = is_joined or item is source
                # ON does not restrict the rows that an outer join preserves.
                restricting_sides = ("", "LEFT") if item is source else ("", "RIGHT") if is_joined else ()
                if item.join and item.join.side in restricting_sides and item.join.args.get("on"):
                    nodes.append(item.join.args["on"])
            conditions += [part for node in nodes for part in split_conjuncts(self.inline_columns(node, depth))]
        return conditions

    def inline_columns(self, node: exp.Expr, depth: int) -> exp.Expr:
        """Return a copy of `node`, which is in the SELECT at `depth`, in terms of the table's unqualified columns.

        Over `(SELECT lower(o.kind) AS k FROM orders o) q, users u`, `q.k = u.tag` gives `(lower(kind)) = other.tag`.
        """
        holder = exp.Paren(this=node.copy())
        pairs = zip(iter_nodes_outside_subqueries(node), iter_nodes_outside_subqueries(holder.this), strict=True)
        for original, duplicate in list(pairs):
            if isinstance(original, exp.Column):
                duplicate.replace(self._inline_column(original, depth))
        inlined: exp.Expr = holder.this
        return inlined

    def inline_source_column(self, name: str, depth: int) -> exp.Expr:
        """Return the inlined expression behind the column `name` of the FROM item at `depth`."""
        if depth == len(self.levels) - 1:
            return exp.column(name.lower())
        inner = self.levels[depth + 1]
        names = [name.lower() for name in self.scopes.list_column_names(self.levels[depth].source)]
        outputs = self.scopes.get_subquery_outputs(FromItem("", exp.Subquery(), None, query=inner.select))
        # By position, because a view, a column list or the first branch of a UNION may rename the outputs.
        inner_name, output = dict(zip(names, outputs.items(), strict=False)).get(name.lower(), ("", None))
        if len(names) != len(outputs):  # outputs without a name share one key
            inner_name, output = name, outputs.get(name.lower())
        if output is inner.source:
            return self.inline_source_column(inner_name, depth + 1)
        if isinstance(output, exp.Expr):
            return exp.Paren(this=self.inline_columns(output, depth + 1))
        return exp.column(name, OTHER_SOURCE)

    def resolve_columns(self, names: Iterable[str]) -> set[str]:
        """Return the table's columns that the outermost FROM item has under `names`."""
        columns = (self.inline_source_column(name, 0).unnest() for name in names)
        return {column.name for column in columns if isinstance(column, exp.Column) and not column.table}

    def find_source_column(self, column_name: str, depth: int) -> str | None:
        """Return the name that a column of the table has in the FROM item at `depth`, or None if that omits it."""
        for name in self.scopes.list_column_names(self.levels[depth].source):
            if self.inline_source_column(name, depth).unnest() == exp.column(column_name.lower()):
                return name
        return None

    def _inline_column(self, column: exp.Column, depth: int) -> exp.Expr:
        select, source = self.levels[depth]
        self._inlined_column_count += 1
        if self._inlined_column_count > MAX_INLINED_COLUMNS:
            raise RecursionError  # reported as a check that did not run
        column_source = self.scopes.find_column_source(column)
        if column_source is source and not column.is_star:
            return self.inline_source_column(column.name, depth)
        if column_source is None and not column.table:
            output = resolve_ordinal_or_alias(column, select)  # `HAVING k = 'a'` for `SELECT kind AS k`
            if output is not column and not any(inner is column for inner in output.walk()):
                return exp.Paren(this=self.inline_columns(output, depth))
            if column.this.args.get("quoted"):  # SQLite reads `kind <> "test"` as a string if there is no such column
                return exp.Literal.string(column.name)
        return exp.column(column.name, OTHER_SOURCE)


def list_table_reads(context: HintContext) -> list[TableRead]:
    """Return the reads of tables and views by the query, and by the definitions of the views that it reads."""
    scopes = context.get_scopes()
    reads: list[TableRead] = []
    view_trees: dict[TableName, exp.Expr | None] = {}
    visited_operand_ids = set()
    visit_count = 0

    def visit_query(query: exp.Expr, outer: tuple[Level, ...], is_in_expression: bool, view: Table | None) -> None:
        nonlocal visit_count
        for select in iter_branches(query):
            visit_count += 1
            if visit_count > MAX_VISITED_SELECTS or any(level.select is select for level in outer):
                continue
            sources = scopes.get_from_items(select)
            for source in sources:
                levels = (*outer, Level(select, source))
                if source.query:
                    visit_query(source.query, levels, is_in_expression, view)
                elif table := source.table:
                    reads.append(TableRead(scopes, table, levels, is_in_expression, view))
                    if tree := parse_definition(table):
                        visit_query(tree, levels, is_in_expression, view or table)
            for operand in _list_operand_queries(select, sources):
                if id(operand) not in visited_operand_ids:
                    visited_operand_ids.add(id(operand))
                    visit_query(operand, (), True, view)

    def parse_definition(table: Table) -> exp.Expr | None:
        if table.definition and table.kind is not TableKind.VIRTUAL and table.name not in view_trees:
            view_context = context.parse_view(table)
            view_trees[table.name] = view_context.tree if view_context else None
        return view_trees.get(table.name)

    visit_query(context.tree, (), False, None)
    if visit_count > MAX_VISITED_SELECTS:
        context.skip_reasons.append("the statement is too complex")
    return reads


def iter_branches(query: exp.Expr) -> Iterator[exp.Select]:
    """Yield `query`, or each branch of its set operations."""
    pending = [query]
    while pending:
        node = pending.pop().unnest()
        if isinstance(node, exp.SetOperation):
            pending += [node.expression, node.this]
        elif isinstance(node, exp.Select):
            yield node


def _list_operand_queries(select: exp.Select, sources: list[FromItem]) -> list[exp.Expr]:
    """Return the subqueries of `select` that are neither CTEs nor derived tables."""

    def is_inner_query(node: exp.Expr) -> bool:
        return isinstance(node, exp.Select | exp.SetOperation) and node is not select

    nodes = select.walk(prune=lambda node: isinstance(node, exp.With) or is_inner_query(node))
    return [node for node in nodes if is_inner_query(node) and all(node is not source.query for source in sources)]
