"""Checks for a column name that the database resolves to something other than the intended column."""

from sqlglot import exp

from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.scopes import ScopeResolver
lazy from dbmcp.analysis.name_resolution import format_name_list
lazy from dbmcp.analysis.outer_columns import OuterColumn, find_outer_column, find_outer_filter_column


def check_outer_columns(context: HintContext) -> list[Note]:
    """Return a note for `id IN (SELECT id FROM refund)` where only the outer query has a column `id`."""
    if not _find_mistake(context.get_scopes(), context.tree):
        return []
    scopes = context.refresh_scopes()  # The column may have been added after the catalog was cached.
    if not (outer_column := _find_mistake(scopes, context.tree)):
        return []
    source = outer_column.inner_sources[0]
    columns = format_name_list(context.identifier_rules, scopes.list_column_names(source))
    text = f"{outer_column.describe_mistake()}. {source.node.name or source.alias or 'Its FROM'} has: {columns}"
    return [Note(text, (id(outer_column.column),))]


def _find_mistake(scopes: ScopeResolver, tree: exp.Expr) -> OuterColumn | None:
    return find_outer_column(scopes, tree) or find_outer_filter_column(scopes, tree)


def check_quoted_names(context: HintContext) -> list[str]:
    """Return a note for `SELECT "name"` in a dialect that reads double quotes as a string literal."""
    for literal in filter(_is_in_column_position, context.tree.find_all(exp.Literal)):
        if f'"{literal.name}"' not in context.text:
            continue
        scopes = context.get_scopes()
        if any(scopes.has_column(source, literal.name) for source in next(scopes.iter_visible_from_items(literal), [])):
            column_sql = context.identifier_rules.quote_name(literal.name)
            return [f'"{literal.name}" was read as text. For the column, write {column_sql}.']
    return []


def _is_in_column_position(literal: exp.Literal) -> bool:
    """Return whether a constant is implausible here, as in `SUM("total")`, `GROUP BY "a"` or `"a" = 1`.

    An aliased literal (`"total" AS label`) may be intended, so it does not count.
    """
    parent = literal.parent
    if isinstance(parent, exp.Predicate):
        return literal.arg_key == "this" and not parent.find(exp.Column)
    return isinstance(parent, exp.Select | exp.Group | exp.Ordered | exp.AggFunc | exp.Distinct | exp.Div | exp.Mul)
