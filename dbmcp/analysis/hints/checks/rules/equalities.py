"""Finds the pairs of table columns on which a statement matches rows, in joins and in subqueries."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.hints.checks.rules.table_reads import iter_branches
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.equijoins import list_equijoins
from dbmcp.analysis.scopes import ColumnOrigin, FromItem, ScopeResolver


class Operand(NamedTuple):
    """One side of an equality."""

    source: FromItem
    name: str  # lowercase, as `source` names the column
    origin: ColumnOrigin


type Equality = tuple[Operand, Operand]


def list_equalities(context: HintContext) -> list[Equality]:
    """Return the equalities between the columns of two FROM items, each in both directions. Some may repeat."""
    scopes = context.get_scopes()
    pairs = [(_resolve_operand(scopes, left), _resolve_operand(scopes, right)) for left, right in _iter_pairs(context)]
    for select in context.selects:
        for _, *sides in list_equijoins(scopes, select):  # for USING and NATURAL
            operands = (
                [Operand(source, name.lower(), origin) for name, origin in zip(names, origins, strict=True)]
                for source, names, origins in sides
            )
            pairs += zip(*operands, strict=True)
    equalities = [(left, right) for left, right in pairs if left and right and left.source is not right.source]
    return equalities + [(right, left) for left, right in equalities]


def _iter_pairs(context: HintContext) -> Iterator[tuple[exp.Expr, exp.Expr]]:
    """Yield the operands of `a = b`, `a IN (SELECT b ...)` and `a = ANY (SELECT b ...)` in WHERE and ON."""
    for node in context.tree.find_all(exp.EQ, exp.In):
        if not isinstance(node.find_ancestor(exp.Where, exp.Join, exp.Select), exp.Where | exp.Join):
            continue
        right = node.args.get("query") or node.expression
        if isinstance(right, exp.Any):
            right = right.this
        if right is not None:
            outputs = [select.selects[0].unalias() for select in iter_branches(right) if len(select.selects) == 1]
            yield from ((node.this, operand) for operand in outputs or [right])


def _resolve_operand(scopes: ScopeResolver, node: exp.Expr) -> Operand | None:
    while isinstance(node, exp.Paren | exp.Cast):
        node = node.this
    if not isinstance(node, exp.Column):
        return None
    source, origin = scopes.find_column_source(node), scopes.resolve_column_origin(node)
    return Operand(source, node.name.lower(), origin) if source and origin else None
