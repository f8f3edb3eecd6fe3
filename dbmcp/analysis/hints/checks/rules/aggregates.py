"""Finds the conditions under which a row contributes to an aggregate: those of its FILTER clause and its CASE."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import iter_nodes_outside_subqueries
from dbmcp.analysis.hints.checks.rules.evaluation import list_branches, parse_constant


class Contribution(NamedTuple):
    """An expression that an aggregate receives from the rows that satisfy all of `conditions`."""

    value: exp.Expr
    conditions: list[exp.Expr]


def list_aggregates(select: exp.Select) -> list[exp.Expr]:
    """Return the aggregate calls of `select` itself, with or without OVER."""
    return [node for node in iter_nodes_outside_subqueries(select) if isinstance(node, exp.AggFunc) or is_sum(node)]


def is_sum(node: exp.Expr) -> bool:
    """Return whether `node` is a call of SUM, or of SQLite's TOTAL."""
    return isinstance(node, exp.Sum) or (isinstance(node, exp.Anonymous) and node.name.lower() == "total")


def include_filter_clause(aggregate: exp.Expr) -> exp.Expr:
    """Return the node of `aggregate FILTER (...)`, or `aggregate` if it has no such clause."""
    call = aggregate.parent if isinstance(aggregate.parent, exp.WithinGroup) else aggregate
    return call.parent if isinstance(call.parent, exp.Filter) else aggregate


def list_contributions(call: exp.Expr) -> list[Contribution]:
    """Return the contributions to an aggregate `call`: `sum(CASE WHEN a THEN x ELSE 0 END)` has only `x`, under `a`."""
    conditions = []
    if isinstance(call, exp.Filter):
        conditions.append(call.expression.this)
        call = call.this
    argument = next(iter(call.expressions), None) if isinstance(call, exp.Anonymous) else call.this
    if not isinstance(argument, exp.Expr):
        return [Contribution(exp.Star(), conditions)]
    return list(_iter_contributions(argument, conditions, is_sum(call) or isinstance(call, exp.CountIf)))


def _iter_contributions(node: exp.Expr, conditions: list[exp.Expr], ignores_zero: bool) -> Iterator[Contribution]:
    node = node.unnest()
    if isinstance(node, exp.Case | exp.If):
        for condition, result in list_branches(node):
            yield from _iter_contributions(result, [*conditions, condition], ignores_zero)
            conditions = [*conditions, exp.paren(condition).is_(exp.true()).not_()]
    elif isinstance(node, exp.Distinct) and len(node.expressions) == 1:
        yield from _iter_contributions(node.expressions[0], conditions, ignores_zero)
    elif ignores_zero and isinstance(node, exp.Cast):
        yield from _iter_contributions(node.this, conditions, ignores_zero)
    elif ignores_zero and isinstance(node, exp.Predicate | exp.Connector | exp.Not):  # sum(kind = 'web')
        yield Contribution(exp.Literal.number(1), [*conditions, node])
    elif ignores_zero and isinstance(node, exp.Mul):  # sum(total * (kind = 'web'))
        for left in _iter_contributions(node.this, conditions, ignores_zero):
            for right in _iter_contributions(node.expression, left.conditions, ignores_zero):
                yield Contribution(exp.Mul(this=left.value.copy(), expression=right.value.copy()), right.conditions)
    elif not isinstance(node, exp.Null) and not (ignores_zero and parse_constant(node) == 0):
        yield Contribution(node, conditions)
