"""Finds the position of a query's row limit, or the position at which one can be added."""

import re

from sqlglot import exp
from sqlglot.tokenizer_core import Token

from dbmcp.guard.statement import LimitPosition

# `LIMIT 5`, `LIMIT 10, 5`, `LIMIT ALL OFFSET 10` or `FETCH FIRST 5 ROWS ONLY`. At the end of a statement, these cannot
# be within parentheses.
_TRAILING_LIMIT = re.compile(
    r" (?:LIMIT (?:[0-9]+ , )?([0-9]{1,20}|ALL)(?: OFFSET [0-9]+)?|FETCH (?:FIRST|NEXT) ([0-9]{1,20}) ROWS? ONLY)$"
)
_MAX_LIMIT_CLAUSE_TOKENS = 6
# After these, an appended LIMIT is invalid, or the statement's own syntax error would be reported at the LIMIT.
_NO_LIMIT_AFTER = frozenset({",", ".", "AS", "SELECT", "DISTINCT", "GROUP BY", "ON", "ROW", "ROWS"})


def find_limit_position(tree: exp.Expr, tokens: list[Token], words: list[str], offset: int) -> LimitPosition | None:
    """Return the span of the query's row count, an empty span where LIMIT can be appended, or None if neither exists.

    `offset` is the start of the statement's text in the call's SQL.
    """
    tail = " ".join(words[-_MAX_LIMIT_CLAUSE_TOKENS:])
    if match := _TRAILING_LIMIT.search(tail):
        tokens_after_count = tail.count(" ", match.end(match.lastindex or 0))
        count_token = tokens[-1 - tokens_after_count]
        row_count = int(count_token.text) if count_token.text.isdigit() else None
        return LimitPosition(count_token.start - offset, count_token.end + 1 - offset, row_count)
    last_query = tree.expression if isinstance(tree, exp.SetOperation) else tree
    if not isinstance(tree, exp.Select | exp.SetOperation) or words[-1] in _NO_LIMIT_AFTER:
        return None
    for query in (tree, last_query):
        if query.args.get("limit") or query.args.get("locks"):  # LIMIT 2 + 3, or FOR UPDATE
            return None
    if "VALUES" in words and _ends_with_values_clause(words):
        return None
    end = tokens[-1].end + 1 - offset
    return LimitPosition(end, end)


def _ends_with_values_clause(words: list[str]) -> bool:
    """Return whether the last query is `VALUES (1)`. sqlglot parses that as a SELECT, but not every engine accepts a
    LIMIT after it.
    """
    depth = 0
    for word in reversed(words):
        if word == ")":
            depth += 1
        elif word == "(":
            depth -= 1
        if not depth and word in ("VALUES", "SELECT"):
            return word == "VALUES"
    return False
