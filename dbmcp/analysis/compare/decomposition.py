"""Rewrites the `value` argument as a sum over rows, or as a ratio of two such sums. No I/O."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from dbmcp.analysis.timeseries.sql_arguments import EXPRESSION_PREFIX, SqlFragment
from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.guard.tokenizer import tokenize_sql


class Term(NamedTuple):
    """`coefficient * function(row_sql)`."""

    function: Literal["sum", "count", "distinct"]
    row_sql: str  # `1` for count(*)
    coefficient: float = 1.0


class Decomposition(NamedTuple):
    """The value `scale * numerator / denominator`, where each is a sum of terms. A sum has no denominator."""

    numerator: Sequence[Term]
    denominator: Sequence[Term] = ()
    scale: float = 1.0

    @property
    def terms(self) -> list[Term]:
        return [*self.numerator, *self.denominator]

    @property
    def has_distinct_count(self) -> bool:
        return any(term.function == "distinct" for term in self.terms)


class _NotDecomposableError(Exception):
    """The value is neither a sum nor a ratio of sums."""


def decompose_value(value: SqlFragment, rules: GuardRules) -> Decomposition | None:
    """Return `value` as sums, or None for a value such as max(a) or a median.

    `round(100.0 * avg(a), 1)` becomes `100 * sum(a) / count(a)`: rounding and integer division are left out.
    """
    try:
        result = _Decomposer(value, rules).decompose_node(value.tree)
    except _NotDecomposableError:
        return None
    return result if isinstance(result, Decomposition) else None


class _Decomposer:
    def __init__(self, value: SqlFragment, rules: GuardRules) -> None:
        self._text = EXPRESSION_PREFIX + value.text
        self._tokens = tokenize_sql(self._text + ")", rules)

    def decompose_node(self, node: exp.Expr) -> Decomposition | float:
        """Return the decomposition of `node`, or its value if it is a constant."""
        match node:
            case exp.Literal() if node.is_number:
                return float(node.this)
            case exp.Paren() | exp.Round() | exp.Cast():
                return self.decompose_node(node.this)
            case exp.Coalesce() | exp.Nullif():  # coalesce(sum(a), 0), nullif(count(*), 0)
                _, *others = node.iter_expressions()
                if all(self.decompose_node(other) == 0 for other in others):
                    return self.decompose_node(node.this)
            case exp.Neg():
                return _multiply_values(self.decompose_node(node.this), -1.0)
            case exp.Mul():
                return _multiply_values(self.decompose_node(node.this), self.decompose_node(node.expression))
            case exp.Div():
                return _divide_values(self.decompose_node(node.this), self.decompose_node(node.expression))
            case exp.Add() | exp.Sub():
                right = _multiply_values(self.decompose_node(node.expression), 1 if isinstance(node, exp.Add) else -1)
                return _add_values(self.decompose_node(node.this), right)
            case exp.Filter():
                return self._decompose_call(node.this, has_filter=True)
            case exp.Func():
                return self._decompose_call(node, has_filter=False)
        raise _NotDecomposableError

    def _decompose_call(self, call: exp.Expr, has_filter: bool) -> Decomposition:
        """`avg(a) FILTER (WHERE b)` becomes sum(x) / count(x), where x is `CASE WHEN b THEN a END`."""
        is_sum = isinstance(call, exp.Sum) or (isinstance(call, exp.Anonymous) and call.name.lower() == "total")
        is_count = isinstance(call, exp.Count | exp.CountIf | exp.ApproxDistinct)
        distinct = call.this if isinstance(call.this, exp.Distinct) else None
        if not (is_sum or is_count or isinstance(call, exp.Avg)) or "start" not in call.meta:
            raise _NotDecomposableError
        if distinct and not (is_count and len(distinct.expressions) == 1):
            raise _NotDecomposableError

        row_sql, end = self._extract_argument(call.meta["start"])
        row_sql = "1" if row_sql in ("*", "") else row_sql
        if isinstance(call, exp.CountIf):
            row_sql = f"CASE WHEN {row_sql} THEN 1 END"
        if has_filter:
            row_sql = f"CASE WHEN {self._extract_argument(end)[0]} THEN {row_sql} END"
        if isinstance(call, exp.Avg):
            return Decomposition([Term("sum", row_sql)], [Term("count", row_sql)])
        if distinct or isinstance(call, exp.ApproxDistinct):
            return Decomposition([Term("distinct", row_sql)])
        return Decomposition([Term("sum" if is_sum else "count", row_sql)])

    def _extract_argument(self, position: int) -> tuple[str, int]:
        """Return the text in the first parentheses after `position`, less a leading keyword, and where they end."""
        tokens = [token for token in self._tokens if token.start > position]
        first = 1 + next(index for index, token in enumerate(tokens) if token.token_type is TokenType.L_PAREN)
        first += tokens[first].token_type in (TokenType.DISTINCT, TokenType.ALL, TokenType.WHERE)
        depth = 1
        for index in range(first, len(tokens)):
            depth += {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}.get(tokens[index].token_type, 0)
            if not depth:
                return self._text[tokens[first].start : tokens[index - 1].end + 1], tokens[index].end
        raise _NotDecomposableError


def _scale_terms(terms: Sequence[Term], factor: float) -> list[Term]:
    return [term._replace(coefficient=term.coefficient * factor) for term in terms]


def _multiply_values(left: Decomposition | float, right: Decomposition | float) -> Decomposition | float:
    if isinstance(right, Decomposition):
        left, right = right, left
    if isinstance(right, Decomposition) or not right:
        raise _NotDecomposableError
    return left._replace(scale=left.scale * right) if isinstance(left, Decomposition) else left * right


def _divide_values(left: Decomposition | float, right: Decomposition | float) -> Decomposition | float:
    if right and not isinstance(right, Decomposition):
        return _multiply_values(left, 1 / right)
    if (
        not (isinstance(left, Decomposition) and isinstance(right, Decomposition))
        or left.denominator
        or right.denominator
    ):
        raise _NotDecomposableError
    return Decomposition(left.numerator, right.numerator, left.scale / right.scale)


def _add_values(left: Decomposition | float, right: Decomposition | float) -> Decomposition:
    if not isinstance(left, Decomposition):
        left, right = right, left
    if isinstance(left, Decomposition) and not isinstance(right, Decomposition) and left.denominator:
        right = Decomposition(left.denominator, left.denominator, right)  # the 1 of `1 - sum(a) / sum(b)`
    if isinstance(left, Decomposition) and isinstance(right, Decomposition) and left.denominator == right.denominator:
        return left._replace(numerator=[*left.numerator, *_scale_terms(right.numerator, right.scale / left.scale)])
    raise _NotDecomposableError
