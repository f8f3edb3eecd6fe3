"""Finds words that are keywords to sqlglot but names to the engine, as in `SELECT interval / 60`."""

from collections.abc import Mapping, Set

from sqlglot.tokenizer_core import Token, TokenType

from dbmcp.guard.tokenizer import QUOTED_TOKEN_TYPES, is_identifier_or_keyword

# These are keywords only on an engine that lists them in `GuardRules.reserved_keywords`.
_FOREIGN_KEYWORDS = frozenset("ANTI ASOF CONNECT_BY_ROOT PARTITIONED_BY SEMI UNCACHE".split())
_JOIN_KEYWORDS = frozenset("CROSS FULL INNER OUTER".split())
# These never start an expression or a table reference, except as a function's name.
_NON_PREFIX_KEYWORDS = _JOIN_KEYWORDS | frozenset(
    """ALTER ANY BETWEEN CHARSET CUBE DESCRIBE DROP FETCH FOR GLOB GRANT IF ILIKE INSERT LIKE LOCK MATCH_RECOGNIZE
    NOTNULL OFFSET OVERLAPS QUALIFY REGEXP RETURNING REVOKE RLIKE ROLLBACK ROLLUP TABLESAMPLE WINDOW XOR""".split()
)
_PREFIX_KEYWORDS = frozenset("INTERVAL LATERAL LIMIT RECURSIVE STRAIGHT_JOIN VALUES WITH".split())
# Each is a valid name on at least one engine.
_NON_RESERVED_KEYWORDS = _FOREIGN_KEYWORDS | _NON_PREFIX_KEYWORDS | _PREFIX_KEYWORDS
# After a dot, sqlglot accepts any other keyword as a name.
_RESERVED_AFTER_DOT = frozenset({"SELECT", "NOT", "MOD"})

_OPERATORS = frozenset("= == <> != < > <= >= / % || :: AND OR".split())
_BEFORE_OPERAND = _OPERATORS | {"GROUP BY", "ORDER BY", "PARTITION BY"}
_BEFORE_OPERAND |= frozenset("SELECT DISTINCT FROM JOIN ON WHERE HAVING WHEN THEN ELSE OVER ( , + -".split())
_AFTER_NAME = _OPERATORS | {"", "GROUP BY", "ORDER BY"}
_AFTER_NAME |= frozenset(", ) * AS ELSE FROM HAVING IN IS JOIN LIMIT ON THEN UNION USING WHEN WHERE".split())
_AFTER_OPERAND = frozenset({"ASC", "DESC", "END"})  # which can be names themselves, as in `a LIKE end`
# Adjacent keywords, one of which the sets above would misclassify as a name.
_KEYWORD_PAIRS = frozenset(
    {("WITH", "ROLLUP"), ("WITH", "CUBE"), ("DEFAULT", "VALUES"), ("::", "INTERVAL"), ("AS", "INTERVAL")}
    | {("THEN", "INSERT"), ("INSERT", "INTO"), ("INSERT", "OR"), ("ROLLBACK", "INTO"), ("RETURNING", "*")}
    | {("STRAIGHT_JOIN", "*"), ("LOCK", "IN"), ("FOR", "JOIN"), ("FOR", "ORDER BY"), ("FOR", "GROUP BY")}
    | {(keyword, "JOIN") for keyword in _JOIN_KEYWORDS}
)


def mark_keywords_as_names(tokens: list[Token], words: list[str], reserved_keywords: Set[str]) -> list[Token]:
    """Return `tokens` with each keyword that is used as a name replaced by an identifier token."""
    if _NON_RESERVED_KEYWORDS.isdisjoint(words) and "." not in words:
        return tokens
    padded_words = ["", *words, "", ""]
    marked_tokens = list(tokens)
    for index, word in enumerate(words):
        if word in _NON_RESERVED_KEYWORDS and word not in reserved_keywords:
            is_used_as_name = (
                _is_qualifier(tokens, index)
                or _is_used_as_name(*padded_words[index : index + 4])
                or (word == "LIMIT" and _starts_column_aliases(words, index + 1))
            )
        else:
            is_used_as_name = word in _RESERVED_AFTER_DOT and is_after_qualifier(tokens, index)
        if is_used_as_name:
            marked_tokens[index] = to_identifier_token(tokens[index])
    return marked_tokens


def retype_query_keywords(tokens: list[Token], words: list[str], token_types: Mapping[str, TokenType]) -> list[Token]:
    """Return `tokens`, in which each keyword of `token_types` that starts a query has the type that it maps to."""
    retyped_tokens = list(tokens)
    for index, (token, word) in enumerate(zip(tokens, words, strict=True)):
        if word in token_types and (index == 0 or words[index - 1] == "("):
            retyped_tokens[index] = Token(token_types[word], token.text, token.line, token.col, token.start, token.end)
    return retyped_tokens


def is_after_qualifier(tokens: list[Token], index: int) -> bool:
    """Return whether the token at `index` is the `b` of `a.b`, `(a).b` or `a[1].b`."""
    if index < 2 or tokens[index - 1].token_type is not TokenType.DOT:
        return False
    qualifier = tokens[index - 2]
    return is_identifier_or_keyword(qualifier) or qualifier.token_type in (TokenType.R_PAREN, TokenType.R_BRACKET)


def to_identifier_token(token: Token) -> Token:
    """Return `token` as a quoted identifier, because sqlglot recognizes some keywords by their text alone."""
    if token.token_type in QUOTED_TOKEN_TYPES:
        return token
    return Token(TokenType.IDENTIFIER, token.text, token.line, token.col, token.start, token.end)


def _is_qualifier(tokens: list[Token], index: int) -> bool:
    """Return whether the token at `index` is the `a` of `a.b`, and not the keyword of `BETWEEN .5`."""
    return (
        index + 2 < len(tokens)
        and tokens[index + 1].token_type is TokenType.DOT
        and tokens[index + 1].start == tokens[index].end + 1
        and tokens[index + 2].token_type is not TokenType.NUMBER
    )


def _starts_column_aliases(words: list[str], index: int) -> bool:
    """Return whether a list of column aliases and a comma start at `index`.

    In Trino's `FROM t limit (a), u`, sqlglot would otherwise parse the table `u` as a row count.
    """
    if words[index : index + 1] != ["("]:
        return False
    while index + 2 < len(words) and words[index + 2] == ",":
        index += 2
    return words[index + 2 : index + 4] == [")", ","] and not words[index + 1].isdigit()


def _is_used_as_name(previous_word: str, word: str, next_word: str, second_next_word: str) -> bool:
    is_operand = previous_word in _BEFORE_OPERAND
    if previous_word == ":":  # a placeholder
        return False
    if word in _FOREIGN_KEYWORDS:
        return next_word != "(" or not is_operand  # except in SELECT connect_by_root(a)
    if next_word == "(" or (previous_word, word) in _KEYWORD_PAIRS or (word, next_word) in _KEYWORD_PAIRS:
        return False
    if is_operand and (
        word in _NON_PREFIX_KEYWORDS or next_word in _AFTER_OPERAND
    ):  # WHERE offset > 1; ORDER BY interval DESC
        return True
    if word in ("WITH", "VALUES") and previous_word in ("FROM", "JOIN"):  # FROM values
        return True
    if word == "LATERAL" and second_next_word not in ("(", ".", "FROM"):  # not LATERAL f(…), LATERAL s.f or ROWS FROM
        return True
    return word != "NOTNULL" and next_word in _AFTER_NAME
