"""Finds the comparisons of a query, whichever side their operand is on, and rewrites them for a note's fix."""

from collections.abc import Iterable, Iterator
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import has_aggregate
from dbmcp.analysis.hints.context import IS_GENERATED, MAX_EXCERPT_LENGTH, HintContext
from dbmcp.render.text import collapse_whitespace, truncate_to_length
from dbmcp.worker import raise_if_cancelled

MAX_LIST_LENGTH = 100
_RANGE_TYPES = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_EQUALITY_TYPES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Is, exp.In)


class Comparison(NamedTuple):
    """A predicate seen from one operand. In `total BETWEEN 1 AND 5`, that is `total`, and the values are 1 and 5."""

    predicate: exp.Expr
    operand: exp.Expr
    values: list[exp.Expr]

    @property
    def is_range(self) -> bool:
        return isinstance(self.predicate, _RANGE_TYPES)


def list_comparisons(predicate: exp.Expr) -> list[Comparison]:
    """Return `predicate` seen from each operand that has a column: one comparison for `1 < a`, two for `a < b`."""
    if isinstance(predicate, exp.Between):
        sides = [(predicate.this, [predicate.args["low"], predicate.args["high"]])]
    elif isinstance(predicate, exp.In):
        sides = [(predicate.this, predicate.expressions[:MAX_LIST_LENGTH])]
    elif isinstance(predicate, (*_RANGE_TYPES, *_EQUALITY_TYPES, exp.Like, exp.ILike)):
        sides = [(predicate.this, [predicate.expression]), (predicate.expression, [predicate.this])]
    else:
        return []
    return [
        Comparison(predicate, operand.unnest(), [_strip_parentheses(value) for value in values])
        for operand, values in sides
        if values and not isinstance(operand, exp.Subquery) and operand.find(exp.Column, exp.Star)
    ]


def iter_row_comparisons(tree: exp.Expr) -> Iterator[Comparison]:
    """Yield the comparisons in `tree` that apply to single rows, except LIKE, IS NULL and long IN lists.

    Those that a tool generated are skipped, since they compare stored formats on purpose.
    """
    for predicate in tree.walk(prune=lambda node: bool(node.meta_get(IS_GENERATED))):
        if not isinstance(predicate, (*_RANGE_TYPES, *_EQUALITY_TYPES)):
            continue
        raise_if_cancelled()
        is_excluded = isinstance(predicate.expression, exp.Null) or len(predicate.expressions) > MAX_LIST_LENGTH
        if not (is_excluded or has_aggregate(predicate) or predicate.find(exp.Window)):
            yield from list_comparisons(predicate)


def parse_number_literal(node: exp.Expr) -> Decimal | None:
    """Return the value of `1.5`, `-1.5` or `'1.5'`, or None for any other node."""
    literal = node.this if isinstance(node, exp.Neg) else node
    if not isinstance(literal, exp.Literal):
        return None
    try:
        number = Decimal(literal.name)
    except InvalidOperation:
        return None
    if not number.is_finite() or abs(number.adjusted()) > 30:
        return None
    return number if literal is node else -number


def rewrite_sql(context: HintContext, root: exp.Expr, replacements: Iterable[tuple[exp.Expr, str]]) -> str:
    """Return the SQL of `root`, with the given SQL in place of each given descendant."""
    sql_by_id = {id(node): sql for node, sql in replacements}
    root_copy = root.copy()
    for node, node_copy in list(zip(root.walk(), root_copy.walk(), strict=True)):
        if id(node) in sql_by_id:
            node_copy.replace(exp.Var(this=sql_by_id[id(node)]))
    return context.generate_sql(root_copy)


def format_condition(context: HintContext, condition: exp.Expr, max_length: int = MAX_EXCERPT_LENGTH) -> str:
    """Return `condition` on one line, with `a NOT IN (1)` where sqlglot would write `NOT a IN (1)`."""
    sql = context.generate_sql(condition)
    if isinstance(condition, exp.Not) and isinstance(condition.this, exp.In | exp.Between):
        operand = condition.this.this
        sql = rewrite_sql(context, condition.this, [(operand, f"{context.generate_sql(operand)} NOT")])
    return truncate_to_length(collapse_whitespace(sql), max_length)


def _strip_parentheses(node: exp.Expr) -> exp.Expr:
    return node.unnest() if isinstance(node, exp.Paren) else node
