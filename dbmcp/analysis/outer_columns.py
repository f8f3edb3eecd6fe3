"""Finds a subquery's column that its own tables lack, so that the database resolves it to the outer statement."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import iter_nodes_outside_subqueries, list_columns_outside_subqueries, split_conjuncts
from dbmcp.analysis.scopes import FromItem, ScopeResolver

MAX_NAMED_TABLES = 3


class OuterColumn(NamedTuple):
    """A column in a subquery that resolves to `outer_source` instead of one of the subquery's `inner_sources`."""

    column: exp.Column
    outer_source: FromItem
    inner_sources: list[FromItem]

    def describe_mistake(self) -> str:
        """Return a description without a final period, for use in a note or a refusal."""
        name = self.column.name
        outer_column = f"{self.outer_source.alias}.{name}"
        inner_tables = ", ".join(
            source.node.name or source.alias or "its FROM" for source in self.inner_sources[:MAX_NAMED_TABLES]
        )
        if self.column.table:
            return (
                f"the subquery on {inner_tables} selects the outer {outer_column}, so each row is compared with itself"
            )
        return f"{name} is not a column of {inner_tables}, so the subquery reads the outer {outer_column}"


def find_outer_column(scopes: ScopeResolver, tree: exp.Expr) -> OuterColumn | None:
    """Return the first unintended outer reference in a query, UPDATE or DELETE, or None.

    If `refund` has no column `id`, both of these conditions contain one:

    id IN (SELECT id FROM refund)
    EXISTS (SELECT 1 FROM refund WHERE id = orders.id)
    """
    for select in tree.find_all(exp.Select):
        inner_sources = scopes.get_from_items(select)
        if not inner_sources or not all(_has_known_columns(scopes, source) for source in inner_sources):
            continue
        for column in (*_iter_compared_outer_outputs(scopes, select), *_iter_self_compared_columns(scopes, select)):
            source = scopes.find_column_source(column)
            if source and source not in inner_sources:
                return OuterColumn(column, source, inner_sources)
    return None


def find_outer_filter_column(scopes: ScopeResolver, tree: exp.Expr) -> OuterColumn | None:
    """Return the first unqualified outer column that a subquery filters or aggregates as if it were its own, or None.

    If only the outer table has `status` and `total`, both of these contain one:

    id IN (SELECT order_id FROM refund WHERE status = 'open')
    (SELECT max(total) FROM refund)
    """
    for select in tree.find_all(exp.Select):
        inner_sources = scopes.get_from_items(select)
        if not inner_sources or not all(_has_known_columns(scopes, source) for source in inner_sources):
            continue
        aliases = {output.alias.lower() for output in select.expressions}
        aggregates = [call for output in select.expressions if (call := output.find(exp.AggFunc))]
        for node in (*split_conjuncts(select.args.get("where")), *aggregates):
            columns = list(node.find_all(exp.Column))
            if len(columns) != 1 or columns[0].table or columns[0].name.lower() in aliases:
                continue
            if columns[0].parent_select is not select or node.find(exp.Query):
                continue
            source = scopes.find_column_source(columns[0])
            if source and source not in inner_sources:
                return OuterColumn(columns[0], source, inner_sources)
    return None


def _has_known_columns(scopes: ScopeResolver, source: FromItem) -> bool:
    if source.table:
        return bool(source.table.columns)
    if source.declared_columns:
        return True
    select = source.query
    while isinstance(select, exp.SetOperation):
        select = select.this.unnest()
    if not isinstance(select, exp.Select):
        return False
    star_sources = (inner for output in select.expressions for inner in scopes.list_star_sources(output, select))
    return all(_has_known_columns(scopes, inner) for inner in star_sources)


def _iter_compared_outer_outputs(scopes: ScopeResolver, select: exp.Select) -> Iterator[exp.Column]:
    """For `x IN (SELECT id FROM ...)` or `x = (SELECT ...)`, yield a column of each output with only outer columns."""
    operand: exp.Expr = select
    while isinstance(operand.parent, exp.Subquery | exp.Paren | exp.SetOperation | exp.Any | exp.All | exp.Array):
        operand = operand.parent
    if not isinstance(operand.parent, exp.Predicate) or isinstance(operand.parent, exp.Exists):
        return
    inner_sources = scopes.get_from_items(select)
    for output in select.expressions:
        columns = list_columns_outside_subqueries(output)
        if not columns or output.find(exp.Star, exp.Query):
            continue
        if any(scopes.find_column_source(column) in (None, *inner_sources) for column in columns):
            continue
        # `id IN (SELECT orders.id FROM refund WHERE ...)` is a deliberate way to write EXISTS.
        if not (columns[0].table and select.args.get("where")):
            yield columns[0]


def _iter_self_compared_columns(scopes: ScopeResolver, select: exp.Select) -> Iterator[exp.Column]:
    """Yield the unqualified side of each comparison, such as `id = orders.id`, whose sides are the same column."""
    for node in iter_nodes_outside_subqueries(select):
        if not isinstance(node, exp.EQ | exp.NEQ | exp.NullSafeEQ | exp.GT | exp.GTE | exp.LT | exp.LTE):
            continue
        left, right = node.this.unnest(), node.expression.unnest()
        if not (isinstance(left, exp.Column) and isinstance(right, exp.Column)):
            continue
        if left.name.lower() != right.name.lower():
            continue
        if scopes.find_column_source(left) is scopes.find_column_source(right):
            yield from (column for column in (left, right) if not column.table)
