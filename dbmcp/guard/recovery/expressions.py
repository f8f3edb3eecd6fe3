"""Replaces the expressions that sqlglot rejects with opaque calls."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from sqlglot.tokenizer_core import Token, TokenType

from dbmcp.guard.keywords import to_identifier_token
from dbmcp.guard.recovery.nodes import (
    BracketGroup,
    Node,
    Subquery,
    UnrecoverableSyntaxError,
    flatten_to_tokens,
    get_normalized_word,
    get_normalized_words,
    get_token_type,
    join_with_commas,
    make_token,
    parenthesize,
)
from dbmcp.guard.tokenizer import is_identifier_or_keyword

type CanParse = Callable[[list[Token]], bool]

OPAQUE_NAME = make_token(TokenType.IDENTIFIER, "unparsed syntax")
SELECT = make_token(TokenType.SELECT, "SELECT")
SELECT_ONE = [SELECT, make_token(TokenType.NUMBER, "1")]

# An opaque call must not contain a keyword that introduces a table or a statement, which would then be missed.
_STRUCTURAL_TYPES = frozenset({TokenType.SELECT, TokenType.TABLE, TokenType.JOIN, TokenType.STRAIGHT_JOIN})
_STATEMENT_TYPES = frozenset({TokenType.INSERT, TokenType.UPDATE, TokenType.DELETE, TokenType.MERGE})
_COMPARISONS = frozenset("= <> != < > <= >=".split())
_LOGICAL_OPERATORS = frozenset("AND OR".split())


def is_parsable(prefix: Sequence[Token], nodes: Sequence[Node], can_parse: CanParse) -> bool:
    """Return whether sqlglot parses `nodes` after `prefix`.

    Each subquery is replaced by `SELECT 1`, so that a token is parsed once at any depth.
    """
    return can_parse([*prefix, *flatten_to_tokens(nodes, subquery_stub=SELECT_ONE)])


def recover_expression(prefix: Sequence[Token], nodes: list[Node], can_parse: CanParse) -> list[Node]:
    """Return `nodes` if they can be parsed after `prefix`, else an opaque call."""
    if is_parsable(prefix, nodes, can_parse):
        return nodes
    _check_from_keywords(nodes)
    return make_opaque_call(nodes)


def _check_from_keywords(nodes: Sequence[Node]) -> None:
    """Raise UnrecoverableSyntaxError for a FROM outside an operator or a call such as `EXTRACT(year FROM d)`."""
    for index, node in enumerate(nodes):
        if get_token_type(node) is TokenType.FROM and not is_from_part_of_operator(nodes, index):
            raise UnrecoverableSyntaxError
        previous = nodes[index - 1] if index > 0 else None
        follows_name = isinstance(previous, Token) and is_identifier_or_keyword(previous)
        if isinstance(node, BracketGroup) and not follows_name:
            _check_from_keywords(node.children)


def is_from_part_of_operator(nodes: Sequence[Node], index: int) -> bool:
    """Return whether the FROM at `index` is part of `IS DISTINCT FROM` or `nth_value(…) FROM FIRST OVER`."""
    previous_words = get_normalized_words(nodes[max(index - 2, 0) : index])
    next_words = get_normalized_words(nodes[index + 1 : index + 5])
    if previous_words == ["NTH_VALUE", "("]:
        return next_words[:1] in (["FIRST"], ["LAST"]) and "OVER" in next_words
    return previous_words in (["IS", "DISTINCT"], ["NOT", "DISTINCT"])


def make_opaque_call(nodes: Sequence[Node], name: Token = OPAQUE_NAME) -> list[Node]:
    """Return a call of `name` whose arguments are the names, strings and subqueries in `nodes`.

    Raise UnrecoverableSyntaxError if `nodes` is empty, or could contain a table reference or a statement.
    """
    if not nodes:
        raise UnrecoverableSyntaxError
    return [name, parenthesize(join_with_commas(_iter_operands(nodes)))]


def _iter_operands(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    _check_operators(nodes)
    index = 0
    while index < len(nodes):
        node = nodes[index]
        index += 1
        if isinstance(node, Subquery):
            yield [parenthesize([node])]
        elif isinstance(node, BracketGroup):
            is_call = get_normalized_words(node.children[1:2]) == ["("]  # MySQL's INSERT(…)
            if node.children and get_token_type(node.children[0]) in _STATEMENT_TYPES and not is_call:
                raise UnrecoverableSyntaxError
            yield from _iter_operands(node.children)
        elif node.token_type in _STRUCTURAL_TYPES:
            raise UnrecoverableSyntaxError
        elif node.token_type is TokenType.STRING:
            yield [node]
        elif is_identifier_or_keyword(node):
            qualified_name: list[Node] = [to_identifier_token(node)]
            while part := _get_qualified_part(nodes, index):
                qualified_name += [nodes[index], part]
                index += 2
            yield qualified_name


def _get_qualified_part(nodes: Sequence[Node], index: int) -> Token | None:
    """Return the `b` or `*` after the dot at `index`."""
    if index + 1 < len(nodes) and get_token_type(nodes[index]) is TokenType.DOT:
        part = nodes[index + 1]
        if isinstance(part, Token) and part.token_type in (TokenType.IDENTIFIER, TokenType.STAR):
            return part
    return None


def _check_operators(nodes: Sequence[Node]) -> None:
    """Raise UnrecoverableSyntaxError for `a =` or `a AND OR b`, so that the syntax error and its position are shown."""
    ends_with_operator = bool(nodes) and get_normalized_word(nodes[-1]) in ("=", ",", *_LOGICAL_OPERATORS)
    follows_dot = get_normalized_words(nodes[-2:-1]) == ["."]  # In `t.or`, the last word is a name.
    if ends_with_operator and not follows_dot:
        raise UnrecoverableSyntaxError
    for left, right in pairwise(nodes):
        if isinstance(left, Token) and isinstance(right, Token) and left.end + 1 < right.start:
            words = {get_normalized_word(left), get_normalized_word(right)}
            if words <= _COMPARISONS or words <= _LOGICAL_OPERATORS:
                raise UnrecoverableSyntaxError
