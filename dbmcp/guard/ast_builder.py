"""Builds sqlglot's syntax tree from the tokens of one statement, or raises an error that gives the position."""

import logging
import re
from contextlib import suppress
from functools import partial

from sqlglot import ParseError, exp
from sqlglot.tokenizer_core import Token, TokenType

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.errors import PolicyError
from dbmcp.guard import parser_limits
from dbmcp.guard.keywords import mark_keywords_as_names, retype_query_keywords
from dbmcp.guard.parser_workarounds import (
    apply_parser_workarounds,
    expand_in_table_to_subquery,
    simplify_tokens,
    wrap_pivot_statements,
)
from dbmcp.guard.recovery import UnrecoverableSyntaxError, recover_query
from dbmcp.guard.tokenizer import describe_position, load_sqlglot_dialect

# sqlglot's warnings quote the SQL, and stderr can reach the model or a log.
logging.getLogger("sqlglot").addFilter(lambda _: False)

_PARSER_INTERNALS = re.compile(r" but got <Token.*| for <class.*", re.DOTALL)
_MAX_PARSER_MESSAGE_CHARACTERS = 100


class _SqlSyntaxError(PolicyError):
    """sqlglot rejected the tokens, within the limits on nesting and backtracking."""


def build_syntax_tree(
    sql: str, tokens: list[Token], words: list[str], rules: GuardRules, *, is_schema_change: bool
) -> exp.Expr:
    """Return the tree of the statement in `tokens`. Raise PolicyError if error recovery cannot parse it either."""
    marked_tokens = tokens if is_schema_change else mark_keywords_as_names(tokens, words, rules.reserved_keywords)
    if rules.query_keywords:
        marked_tokens = retype_query_keywords(marked_tokens, words, rules.query_keywords)
    marked_tokens = apply_parser_workarounds(marked_tokens, words)
    if rules.query_keywords:
        marked_tokens = wrap_pivot_statements(marked_tokens)
    if rules.supports_in_table_syntax and "IN" in words:
        marked_tokens = expand_in_table_to_subquery(marked_tokens)
    try:
        return _parse_tokens(sql, marked_tokens, rules)
    except _SqlSyntaxError as error:
        with suppress(PolicyError, UnrecoverableSyntaxError, RecursionError):
            if tree := _parse_with_recovery(sql, marked_tokens, rules):
                return tree
        raise error from None


def _parse_with_recovery(sql: str, tokens: list[Token], rules: GuardRules) -> exp.Expr | None:
    if len(tokens) > parser_limits.MAX_TOKENS // 2:
        return None
    if (simplified_tokens := simplify_tokens(tokens)) != tokens:
        with suppress(_SqlSyntaxError):
            return _parse_tokens(sql, simplified_tokens, rules)
    if len(tokens) > parser_limits.MAX_RECOVERED_TOKENS:
        return None
    recovered_tokens = recover_query(simplified_tokens, partial(_can_parse, rules))
    return _parse_tokens(sql, recovered_tokens, rules)


def _can_parse(rules: GuardRules, tokens: list[Token]) -> bool:
    dialect, _ = load_sqlglot_dialect(rules.sqlglot_dialect)
    try:
        dialect.parser(max_nodes=parser_limits.get_fragment_node_budget(tokens)).parse(tokens, "")
    except Exception:  # On malformed input, sqlglot's node builders raise arbitrary exception types.
        return False
    return True


def _parse_tokens(sql: str, tokens: list[Token], rules: GuardRules) -> exp.Expr:
    dialect, _ = load_sqlglot_dialect(rules.sqlglot_dialect)
    parser = dialect.parser(max_nodes=parser_limits.get_node_budget(tokens))
    try:
        (tree,) = parser.parse(tokens, sql)
    except RecursionError:
        raise parser_limits.build_nesting_limit_error() from None
    except ParseError as error:
        raise _translate_parse_error(sql, tokens, error) from None
    except Exception:  # On malformed input, sqlglot's node builders raise arbitrary exception types.
        tree = None
    if tree is None:
        raise _SqlSyntaxError(
            f"cannot parse the statement {describe_position(sql, tokens[0].start)}. Check its functions' arguments."
        )
    _unquote_keywords(sql, tokens, tree)
    return tree


def _unquote_keywords(sql: str, tokens: list[Token], tree: exp.Expr) -> None:
    """Mark as unquoted each keyword that was parsed as a quoted identifier, so that its case is folded.

    In `SELECT interval FROM t`, `interval` reaches the parser as a quoted identifier but has no quotes in `sql`.
    """
    identifiers = (token for token in tokens if token.token_type is TokenType.IDENTIFIER and token.start >= 0)
    if starts := {token.start for token in identifiers if sql[token.start] not in '"`['}:
        for identifier in tree.find_all(exp.Identifier):
            if identifier.meta.get("start") in starts:
                identifier.set("quoted", False)


def _translate_parse_error(sql: str, tokens: list[Token], error: ParseError) -> PolicyError:
    details = error.errors[0] if error.errors else {}
    message = _PARSER_INTERNALS.sub("", details.get("description") or "")[:_MAX_PARSER_MESSAGE_CHARACTERS]
    if message.startswith("Maximum number of AST nodes"):
        return PolicyError("the SQL is too complex to check. Nest fewer calls, and give each JOIN its ON.")
    position = (details.get("line"), details.get("col"))
    token = next((token for token in tokens if (token.line, token.col) == position), tokens[0])
    is_informative = message and not message.startswith(("Invalid expression", "Required keyword"))
    explanation = f" ({message})" if is_informative else ""
    return _SqlSyntaxError(
        f"syntax error {describe_position(sql, token.start)}{explanation}. Fix it, quote a name that is a keyword, "
        "or if it is valid use simpler syntax."
    )
