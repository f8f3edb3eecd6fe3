"""Recovers the original SQL of a syntax tree node. Regenerated SQL may use another function than an index needs."""

from contextlib import suppress
from functools import cached_property

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.guard.tokenizer import tokenize_sql
from dbmcp.worker import raise_if_cancelled

MAX_EXTRA_TOKENS = 7  # bounds the tokens of a node before its first, or after its last, identifier or literal


class SourceText:
    """The text of one statement, from which the SQL of its nodes is extracted."""

    def __init__(self, text: str, rules: GuardRules) -> None:
        self._text = text
        self._rules = rules

    def generate_sql(self, node: exp.Expr) -> str:
        """Return the SQL that sqlglot generates for `node`, without comments."""
        return node.sql(self._rules.sqlglot_dialect, comments=False)

    def get_original_sql(self, node: exp.Expr, qualified: bool = True) -> str:
        """Return the SQL of `node` as the user wrote it, or generated SQL if it cannot be located.

        If `qualified` is False, columns lose their qualifiers: `lower(t.name)` becomes `lower(name)`.
        """
        if not (source_range := self._find_source_range(node)):
            return self.generate_sql(node if qualified else _strip_column_qualifiers(node))
        start, end = source_range
        fragments = []
        if not qualified:
            for column in sorted(node.find_all(exp.Column), key=lambda column: column.this.meta["start"]):
                fragments.append(self._text[start : column.parts[0].meta["start"]])
                start = column.this.meta["start"]
        return "".join(fragments) + self._text[start:end]

    @cached_property
    def _tokens(self) -> list[Token]:
        return tokenize_sql(self._text, self._rules)

    def _find_source_range(self, node: exp.Expr) -> tuple[int, int] | None:
        """Return the start and end offsets of `node`, or None.

        Only identifiers and literals record their offsets, so the token range is widened until it parses as `node`.
        """
        offsets = {descendant.meta["start"] for descendant in node.walk() if "start" in descendant.meta}
        token_indexes = [index for index, token in enumerate(self._tokens) if token.start in offsets]
        if not token_indexes or any("start" not in name.meta for name in node.find_all(exp.Identifier)):
            return None
        paddings = sorted(
            ((left, right) for left in range(MAX_EXTRA_TOKENS) for right in range(MAX_EXTRA_TOKENS)), key=sum
        )
        for first, last in ((token_indexes[0] - left, token_indexes[-1] + right) for left, right in paddings):
            raise_if_cancelled()
            if first >= 0 and last < len(self._tokens) and _has_balanced_parentheses(self._tokens[first : last + 1]):
                start, end = self._tokens[first].start, self._tokens[last].end + 1
                if _parse_fragment(self._text[start:end], self._rules) == node:
                    return start, end
        return None


def _parse_fragment(sql: str, rules: GuardRules) -> exp.Expr | None:
    """Return the syntax tree of `sql`, or None if it is not valid."""
    dialect = rules.sqlglot_dialect
    # sqlglot's function builders raise built-in errors on incomplete calls. Only sqlglot's code runs in this block.
    with suppress(SqlglotError, ValueError, TypeError, IndexError, AttributeError):
        return sqlglot.parse_one(sql, dialect)
    return None


def _has_balanced_parentheses(tokens: list[Token]) -> bool:
    """Return whether the parentheses are balanced. sqlglot accepts some SQL in which they are not."""
    token_types = [token.token_type for token in tokens]
    return token_types.count(TokenType.L_PAREN) == token_types.count(TokenType.R_PAREN)


def _strip_column_qualifiers(node: exp.Expr) -> exp.Expr:
    return node.transform(
        lambda descendant: exp.Column(this=descendant.this.copy()) if isinstance(descendant, exp.Column) else descendant
    )
