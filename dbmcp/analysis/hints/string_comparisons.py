"""Finds the predicates that compare a column with a string literal: `=`, IN and LIKE."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import get_string_literal
from dbmcp.worker import raise_if_cancelled

MAX_STRING_LENGTH = 100


class StringComparison(NamedTuple):
    """A predicate such as `status = 'paid'`, with its column and the value (`text`) of one string literal."""

    predicate: exp.Expr
    operand: exp.Expr  # the column, or LOWER or UPPER of it
    column: exp.Column
    text: str

    @property
    def is_like_pattern(self) -> bool:
        return isinstance(self.predicate, exp.Like)

    @property
    def in_list_strings(self) -> list[str | None]:
        """The values of an IN list, with None for each item that is not a string literal."""
        return [get_string_literal(item) for item in self.predicate.expressions]


def iter_string_comparisons(tree: exp.Expr) -> Iterator[StringComparison]:
    """Yield a comparison for each literal in `c = 'a'`, `c IN ('a', 'b')` or `c LIKE 'a%'`.

    `c` is a column, `LOWER(column)` or `UPPER(column)`. Negated predicates are skipped, and so are literals that have
    no letter or are longer than MAX_STRING_LENGTH.
    """
    for predicate in tree.find_all(exp.EQ, exp.In, exp.Like):
        raise_if_cancelled()
        operand = predicate.this
        values = predicate.expressions or [predicate.expression]
        if get_string_literal(operand) is not None and isinstance(predicate, exp.EQ):  # 'a' = c
            values = [operand]
            operand = predicate.expression
        column = operand.this if isinstance(operand, exp.Lower | exp.Upper) else operand
        if not isinstance(column, exp.Column):
            continue
        for text in map(get_string_literal, values):
            if not text or len(text) > MAX_STRING_LENGTH or not any(map(str.isalpha, text)):
                continue
            if not predicate.args.get("negate") and not predicate.find_ancestor(exp.Not):
                yield StringComparison(predicate, operand, column, text)
