"""A tree of tokens nested by their brackets, and the functions that build and flatten it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlglot.tokenizer_core import Token, TokenType

from dbmcp.guard.keywords import is_after_qualifier, to_identifier_token
from dbmcp.guard.tokenizer import QUOTED_TOKEN_TYPES, is_identifier_or_keyword

_CLOSING_BRACKETS = {
    TokenType.L_PAREN: TokenType.R_PAREN,
    TokenType.L_BRACKET: TokenType.R_BRACKET,
    TokenType.L_BRACE: TokenType.R_BRACE,
}


class UnrecoverableSyntaxError(Exception):
    """The query's structure is not certain, so a table reference could be missed."""


@dataclass(slots=True)
class BracketGroup:
    """The nodes between a pair of matching brackets."""

    opening: Token
    children: list[Node]
    closing: Token


@dataclass(slots=True)
class Subquery:
    """A query that has already been recovered."""

    tokens: list[Token]


type Node = Token | BracketGroup | Subquery


def nest_tokens_by_brackets(tokens: list[Token]) -> list[Node]:
    """Return `tokens` grouped by brackets. Raise UnrecoverableSyntaxError if the brackets do not match.

    The keywords in `q.from`, `@from` and `AS from` become identifiers, so that they do not start a clause.
    """
    open_groups: list[tuple[Token, list[Node]]] = []
    nodes: list[Node] = []
    for index, token in enumerate(tokens):
        if token.token_type in _CLOSING_BRACKETS:
            open_groups.append((token, nodes))
            nodes = []
        elif token.token_type in _CLOSING_BRACKETS.values():
            if not open_groups or _CLOSING_BRACKETS[open_groups[-1][0].token_type] is not token.token_type:
                raise UnrecoverableSyntaxError
            opening, outer_nodes = open_groups.pop()
            outer_nodes.append(BracketGroup(opening, nodes, token))
            nodes = outer_nodes
        else:
            is_identifier = is_identifier_or_keyword(token) and (
                _is_alias_or_variable(nodes, token) or is_after_qualifier(tokens, index)
            )
            nodes.append(to_identifier_token(token) if is_identifier else token)
    if open_groups:
        raise UnrecoverableSyntaxError
    return nodes


def _is_alias_or_variable(previous_nodes: list[Node], token: Token) -> bool:
    """Return whether `token` is the name in `@name` or in `SELECT … AS name`."""
    if not previous_nodes:
        return False
    previous = previous_nodes[-1]
    if isinstance(previous, Token) and get_normalized_word(previous) == "@":
        return previous.end + 1 == token.start
    if get_token_type(previous) is not TokenType.ALIAS:
        return False
    # In other brackets, a type follows AS: CAST(a AS int).
    is_in_query = get_token_type(previous_nodes[0]) in (TokenType.SELECT, TokenType.WITH)
    return is_in_query and get_normalized_word(token) not in ("OF", "NOT", "MATERIALIZED")


def get_token_type(node: Node) -> TokenType | None:
    """Return the type of `node` if it is a token, else None."""
    return node.token_type if isinstance(node, Token) else None


def get_normalized_word(node: Node) -> str:
    """Return a keyword or operator in upper case, `(` for anything in brackets, and an empty string for quoted text."""
    if not isinstance(node, Token):
        return "("
    if node.token_type in QUOTED_TOKEN_TYPES:
        return ""
    return node.text.upper() if node.text.isascii() else node.text


def get_normalized_words(nodes: Iterable[Node]) -> list[str]:
    """Return the result of `get_normalized_word` for each of `nodes`."""
    return [get_normalized_word(node) for node in nodes]


def make_token(token_type: TokenType, text: str) -> Token:
    """Return a synthetic token, whose position is outside the SQL text."""
    return Token(token_type, text, 0, 0, -1, -1)


def split_at_commas(nodes: Sequence[Node]) -> list[list[Node]]:
    """Return the comma-separated items of `nodes`. Commas within brackets do not separate."""
    items: list[list[Node]] = [[]]
    for node in nodes:
        if get_token_type(node) is TokenType.COMMA:
            items.append([])
        else:
            items[-1].append(node)
    return items


def join_with_commas(items: Iterable[Sequence[Node]]) -> list[Node]:
    """Return the nodes of all `items`, with a comma token between items."""
    comma = make_token(TokenType.COMMA, ",")
    nodes: list[Node] = []
    for item in items:
        nodes += [comma, *item]
    return nodes[1:]


def parenthesize(nodes: list[Node]) -> BracketGroup:
    """Return `nodes` enclosed in synthetic parentheses."""
    return BracketGroup(make_token(TokenType.L_PAREN, "("), nodes, make_token(TokenType.R_PAREN, ")"))


def flatten_to_tokens(nodes: Iterable[Node], subquery_stub: list[Token] | None = None) -> list[Token]:
    """Return the tokens of `nodes` in order. `subquery_stub`, if given, replaces each subquery."""
    tokens: list[Token] = []
    for node in nodes:
        if isinstance(node, BracketGroup):
            tokens += [node.opening, *flatten_to_tokens(node.children, subquery_stub), node.closing]
        elif isinstance(node, Subquery):
            tokens += subquery_stub or node.tokens
        else:
            tokens.append(node)
    return tokens
