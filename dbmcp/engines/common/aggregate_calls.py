"""Locates parts of an aggregate expression in its text, so that an engine can convert them and keep the rest."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlglot.tokenizer_core import TokenType

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.guard.tokenizer import tokenize_sql


class TextRange(NamedTuple):
    """A range of character offsets in SQL text."""

    start: int
    end: int  # exclusive


def find_call_arguments(sql: str, function_names: Collection[str], rules: GuardRules) -> list[TextRange]:
    """Return the range of the arguments of each call to one of `function_names`, except nested calls.

    For `avg(DISTINCT a + b)`, this is the range of `a + b`.
    """
    tokens = tokenize_sql(sql, rules)
    ranges = []
    depth = start = 0
    for index, token in enumerate(tokens):
        if token.token_type is TokenType.L_PAREN:
            if depth:
                depth += 1
            elif index and tokens[index - 1].text.lower() in function_names:
                depth = 1
                has_quantifier = tokens[index + 1].token_type in (TokenType.DISTINCT, TokenType.ALL)
                start = tokens[index + 2 if has_quantifier else index + 1].start
        elif token.token_type is TokenType.R_PAREN and depth:
            depth -= 1
            if not depth:
                ranges.append(TextRange(start, tokens[index - 1].end + 1))
    return ranges


def wrap_ranges(sql: str, ranges: Iterable[TextRange], template: str) -> str:
    """Return `sql` with each of the disjoint `ranges` replaced by `template`, in which `{}` is the range's text."""
    for start, end in sorted(ranges, reverse=True):
        sql = sql[:start] + template.format(sql[start:end]) + sql[end:]
    return sql
