"""Evaluates an SQL condition in three-valued logic, on a row of which only some values are known."""

import fnmatch
import operator
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from enum import Enum, auto
from typing import Any

from sqlglot import exp


class Undetermined(Enum):
    """The type of UNDETERMINED."""

    UNDETERMINED = auto()


UNDETERMINED = Undetermined.UNDETERMINED  # any value, unlike None, which is NULL
type Value = bool | Decimal | str | Undetermined | None
type Truth = bool | Undetermined | None
type Comparison = Callable[[Any, Any], bool]

_COMPARISONS: dict[type[exp.Expr], Comparison] = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}
_STRING_FUNCTIONS: dict[type[exp.Expr], Callable[[str], str]] = {
    exp.Lower: str.lower,
    exp.Upper: str.upper,
    exp.Trim: str.strip,
}
_BOOLEAN_STRINGS = {"t": "1", "true": "1", "f": "0", "false": "0"}
_MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[ T]00:00(:00)?(\+00)?$")
_LIKE_TO_GLOB = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})


class Evaluator:
    """Evaluates expressions. `get_variable` gives the value of a column, or of an expression that it cannot compute.

    Evaluation never short-circuits, so one call passes every variable of an expression to `get_variable`.
    """

    def __init__(self, get_variable: Callable[[exp.Expr], Value], ignores_case: bool) -> None:
        self._get_variable = get_variable
        self._ignores_case = ignores_case

    def evaluate_condition(self, node: exp.Expr) -> Truth:
        """Return the truth value of `node`. A number is true unless it is 0."""
        value = self.evaluate_expression(node)
        return self._compare_values(operator.ne, value, Decimal(0))

    def evaluate_expression(self, node: exp.Expr) -> Value:
        """Return the value of `node`."""
        node = strip_conversions(node)
        value = self._evaluate_operator(node)
        return _negate_truth(value) if node.args.get("negate") else value  # NOT LIKE, IS NOT

    def _evaluate_operator(self, node: exp.Expr) -> Value:
        evaluate = self.evaluate_expression
        match node:
            case exp.Null():
                return None
            case exp.Boolean():
                return bool(node.this)
            case exp.Literal() | exp.National() | exp.Neg() if (constant := parse_constant(node)) is not None:
                return constant
            case exp.Not():
                return _negate_truth(self.evaluate_condition(node.this))
            case exp.And() | exp.Or():
                return _combine_truths(map(self.evaluate_condition, node.flatten()), isinstance(node, exp.Or))
            case exp.Is() | exp.NullSafeEQ() | exp.NullSafeNEQ():
                left, right = evaluate(node.this), evaluate(node.expression)
                if UNDETERMINED in (left, right):
                    return UNDETERMINED
                is_same = left is right if None in (left, right) else self._compare_values(operator.eq, left, right)
                return _negate_truth(is_same) if isinstance(node, exp.NullSafeNEQ) else is_same
            case exp.Between():
                value, low, high = (evaluate(node.args[key]) for key in ("this", "low", "high"))
                return _combine_truths(
                    [self._compare_values(operator.ge, value, low), self._compare_values(operator.le, value, high)],
                    False,
                )
            case exp.In() if node.expressions:
                return self._compare_with_each(operator.eq, node.this, node.expressions, is_any=True)
            case exp.In():
                evaluate(node.this)  # so that its column is a variable too
            case exp.Binary() if comparison := _COMPARISONS.get(type(node)):
                items = _list_quantified_items(node.expression) or [node.expression]
                return self._compare_with_each(comparison, node.this, items, isinstance(node.expression, exp.Any))
            case exp.Like() | exp.ILike():
                return self._compare_values(_matches_like_pattern, evaluate(node.this), evaluate(node.expression))
            case exp.Coalesce():
                values = [evaluate(argument) for argument in (node.this, *node.expressions)]
                return next((value for value in values if value is not None), None)
            case exp.Case() | exp.If():
                return self._evaluate_branches(node)
            case exp.Func() if (function := _STRING_FUNCTIONS.get(type(node))) and not node.expression:
                value = evaluate(node.this)
                return function(value) if isinstance(value, str) else value
        return self._get_variable(node)

    def _evaluate_branches(self, node: exp.Expr) -> Value:
        branches = [
            (self.evaluate_condition(condition), self.evaluate_expression(result))
            for condition, result in list_branches(node)
        ]
        truth, value = next((truth, value) for truth, value in branches if truth)
        return value if truth is True else UNDETERMINED

    def _compare_with_each(self, comparison: Comparison, left: exp.Expr, items: list[exp.Expr], is_any: bool) -> Truth:
        value = self.evaluate_expression(left)
        return _combine_truths(
            (self._compare_values(comparison, value, self.evaluate_expression(item)) for item in items), is_any
        )

    def _compare_values(self, comparison: Comparison, left: Value, right: Value) -> Truth:
        if left is None or right is None:
            return None
        if left is UNDETERMINED or right is UNDETERMINED:
            return UNDETERMINED
        if isinstance(left, str) and isinstance(right, str):
            return comparison(left.lower(), right.lower()) if self._ignores_case else comparison(left, right)
        numbers = convert_to_number(left), convert_to_number(right)
        return UNDETERMINED if None in numbers else comparison(*numbers)


def strip_conversions(node: exp.Expr) -> exp.Expr:
    """Return `node` without parentheses and the casts that keep its value, which views are full of: `(kind)::text`."""
    while True:
        if isinstance(node, exp.Introducer):  # _utf8mb4'a'
            node = node.expression
        elif isinstance(node, exp.Paren | exp.Collate) or _is_neutral_cast(node):
            node = node.this
        else:
            return node


def parse_constant(node: exp.Expr) -> Decimal | str | None:
    """Return the value of a number or a string, or None for any other node. Midnight is written as its date."""
    if node.is_number:
        with suppress(ValueError, InvalidOperation):
            return Decimal(node.to_py())
    elif isinstance(node, exp.Literal | exp.National):
        return _MIDNIGHT.sub("", node.name)
    return None


def convert_to_number(value: bool | Decimal | str) -> Decimal | None:
    """Return `value` as a finite number, as in `flag = 'true'` or `id = '5'`, or None if it is not one."""
    with suppress(InvalidOperation):
        number = Decimal(_BOOLEAN_STRINGS.get(value.lower(), value) if isinstance(value, str) else value)
        return number if number.is_finite() else None
    return None


def list_branches(node: exp.Expr) -> list[tuple[exp.Expr, exp.Expr]]:
    """Return each condition of a CASE or IF with its result. The last condition is TRUE, for ELSE."""
    if isinstance(node, exp.If):
        return [(node.this, node.args["true"]), (exp.true(), node.args.get("false") or exp.null())]
    branches = [
        (node.this.eq(branch.this) if node.this else branch.this, branch.args["true"]) for branch in node.args["ifs"]
    ]
    return [*branches, (exp.true(), node.args.get("default") or exp.null())]


def _is_neutral_cast(node: exp.Expr) -> bool:
    if not isinstance(node, exp.Cast):
        return False
    operand = node.this.unnest()
    return isinstance(operand, exp.Literal | exp.Array) or node.to.is_type(*exp.DataType.TEXT_TYPES)


def _list_quantified_items(node: exp.Expr) -> list[exp.Expr]:
    """Return the items of `ANY (ARRAY[...])` or `ALL (ARRAY[...])`, or [] for any other node."""
    if isinstance(node, exp.Any | exp.All):
        operand = strip_conversions(node.this)
    elif isinstance(node, exp.Anonymous) and node.name.upper() == "ALL" and node.expressions:
        operand = strip_conversions(node.expressions[0])
    else:
        return []
    return operand.expressions if isinstance(operand, exp.Array) else []


def _matches_like_pattern(value: object, pattern: object) -> bool:
    return fnmatch.fnmatchcase(str(value).lower(), str(pattern).lower().translate(_LIKE_TO_GLOB))


def _negate_truth(truth: Value) -> Truth:
    return truth if truth is None or truth is UNDETERMINED else not truth


def _combine_truths(operands: Iterable[Truth], is_disjunction: bool) -> Truth:
    """Return the AND of `operands`, or their OR if `is_disjunction`."""
    truths = set(operands)
    if is_disjunction in truths:
        return is_disjunction
    if None in truths and UNDETERMINED not in truths:
        return None
    return UNDETERMINED if UNDETERMINED in truths else not is_disjunction
