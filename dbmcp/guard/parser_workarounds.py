"""Rewrites valid SQL that sqlglot rejects or misparses into equivalent tokens that it parses correctly.

Only the tree is affected: the engine gets the user's text.
"""

import re

from sqlglot.tokenizer_core import Token, TokenType

from dbmcp.guard.placeholders import iter_placeholder_indexes
from dbmcp.guard.tokenizer import QUOTED_TOKEN_TYPES, get_normalized_words, is_identifier_or_keyword

_WORKAROUND_WORDS = frozenset(
    {"TABLE", "%", ":", "REPLACE", "UPDATE", "INSERT", "DELETE", "ROW", "SYMMETRIC", "ASYMMETRIC"}
)
_BEFORE_NON_QUERY_TABLE = frozenset(
    {".", "CREATE", "REPLACE", "UNLOGGED", "VIRTUAL", "ALTER", "DROP", "TRUNCATE", "RENAME", "ON", "WITH"}
)
_DML_MODIFIERS = frozenset({"LOW_PRIORITY", "HIGH_PRIORITY", "QUICK", "IGNORE"})
_AFTER_ROW_COUNT = frozenset({"OFFSET", ",", ")"})
_MAX_ROW_COUNT_TOKENS = 50
_BEFORE_QUERY = frozenset({"", "(", ")", "UNION", "ALL", "EXCEPT", "INTERSECT"})
_PIVOT_TYPES = frozenset({TokenType.PIVOT, TokenType.UNPIVOT})
_QUERY_START_TYPES = _PIVOT_TYPES | {TokenType.SELECT, TokenType.FROM}
_QUERY_MODIFIER_TYPES = frozenset({TokenType.ORDER_BY, TokenType.LIMIT, TokenType.OFFSET})
_OPERATOR_CHARACTERS = frozenset("+-*/<>=~!@#%^&|?")
# Options that name no table, column or function, so a tree without them reads the same data:
# `OVERRIDING SYSTEM VALUE`, `ORDER BY a USING <`, `NULL ON EMPTY`, `WITH ARRAY WRAPPER`.
_IGNORABLE_OPTIONS = re.compile(
    r"(?<= )(?:OVERRIDING \w+ VALUE|USING [<>]|DISTINCTROW|(?<!LIMIT )ROWS EXAMINED \d+|AT LOCAL|(?<= BIT )VARYING"
    r"|(?:DEFAULT '\w*'|DEFAULT \d+|NULL|ERROR) ON (?:EMPTY|ERROR)|(?:KEEP|OMIT) QUOTES"
    r"|(?:ABSENT|NULL) ON NULL|EXISTS(?= PATH ')|(?:(?<= SIGNED )|(?<= UNSIGNED ))INT(?= \))"
    r"|WITH(?:OUT)?(?: CONDITIONAL| UNCONDITIONAL)?(?: ARRAY)? WRAPPER|(?<=XMLPARSE \( )(?:DOCUMENT|CONTENT)) "
)


def apply_parser_workarounds(tokens: list[Token], words: list[str]) -> list[Token]:
    """Return `tokens` with the constructs that sqlglot misparses replaced by equivalent ones."""
    if _WORKAROUND_WORDS.isdisjoint(words):
        return tokens
    replacements: dict[int, list[Token]] = {}

    def replace_token(index: int, *token_types: TokenType) -> None:
        replacements[index] = _build_replacement_tokens(tokens[index], *token_types)

    if ":" in words:
        for index in iter_placeholder_indexes(tokens):
            replace_token(index, TokenType.VAR)  # such as :limit
    padded_words = ["", *words, "", ""]
    for index, word in enumerate(words):
        previous_word, next_word = padded_words[index], padded_words[index + 2]
        if word == "TABLE" and previous_word not in _BEFORE_NON_QUERY_TABLE and next_word not in ("", "FROM"):
            # TABLE t -> SELECT * FROM t
            if is_identifier_or_keyword(tokens[index + 1]):
                replace_token(index, TokenType.SELECT, TokenType.STAR, TokenType.FROM)
        elif word == "REPLACE" and (next_word == "INTO" or not index):
            # REPLACE INTO t -> INSERT INTO t
            replace_token(index, TokenType.INSERT)
        elif word == "OR" and previous_word == "UPDATE" and next_word:
            # UPDATE OR IGNORE t -> UPDATE t
            replace_token(index)
            replace_token(index + 1)
        elif word in _DML_MODIFIERS and words[0] in ("INSERT", "REPLACE", "UPDATE", "DELETE") and index <= 2:
            # DELETE LOW_PRIORITY QUICK FROM t -> DELETE FROM t
            if _DML_MODIFIERS.issuperset(words[1:index]):
                replace_token(index)
        elif (previous_word, word, next_word) == ("VALUES", "ROW", "("):
            # VALUES ROW(1) -> VALUES (1)
            replace_token(index)
        elif word.endswith("SYMMETRIC") and previous_word == "BETWEEN":
            # BETWEEN SYMMETRIC a AND b -> BETWEEN a AND b
            replace_token(index)
        elif word == "LIMIT" and (last := _find_modulo_limit_end(words, index + 1)):
            # LIMIT 7 % 4 -> LIMIT (7 % 4), because sqlglot parses this % as PERCENT.
            replace_token(index, TokenType.LIMIT, TokenType.L_PAREN)
            replace_token(last, tokens[last].token_type, TokenType.R_PAREN)
    result: list[Token] = []
    for index, token in enumerate(tokens):
        result += replacements.get(index, (token,))
    return result


def expand_in_table_to_subquery(tokens: list[Token]) -> list[Token]:
    """Return `tokens` with `x IN t` rewritten as `x IN (SELECT * FROM t)`, so that `t` is a table in the tree."""
    expanded: list[Token] = []
    closing_indexes: set[int] = set()
    for index, token in enumerate(tokens):
        expanded.append(token)
        if index in closing_indexes:
            expanded += _build_replacement_tokens(token, TokenType.R_PAREN)
        elif token.token_type is TokenType.IN and (end := _find_table_end(tokens, index + 1)):
            expanded += _build_replacement_tokens(
                token, TokenType.L_PAREN, TokenType.SELECT, TokenType.STAR, TokenType.FROM
            )
            closing_indexes.add(end)
    return expanded


def wrap_pivot_statements(tokens: list[Token]) -> list[Token]:
    """Return `tokens` with `PIVOT t ON a ORDER BY b` rewritten as `SELECT * FROM (PIVOT t ON a) ORDER BY b`.

    sqlglot parses no ORDER BY, LIMIT or OFFSET after a PIVOT or UNPIVOT statement.
    """
    insertions: dict[int, list[Token]] = {}
    start_indexes: list[int | None] = [None]  # for each open parenthesis, the keyword that starts its query
    for index, token in enumerate(tokens):
        start = start_indexes[-1]
        if token.token_type is TokenType.L_PAREN:
            start_indexes.append(None)
        elif token.token_type is TokenType.R_PAREN and len(start_indexes) > 1:
            start_indexes.pop()
        elif start is None:
            start_indexes[-1] = index if token.token_type in _QUERY_START_TYPES else None
        elif tokens[start].token_type in _PIVOT_TYPES and token.token_type in _QUERY_MODIFIER_TYPES:
            insertions[start] = _build_replacement_tokens(
                tokens[start], TokenType.SELECT, TokenType.STAR, TokenType.FROM, TokenType.L_PAREN
            )
            insertions[index] = _build_replacement_tokens(token, TokenType.R_PAREN)
            start_indexes[-1] = index  # The wrapper takes the remaining modifiers too.
    return [item for index, token in enumerate(tokens) for item in (*insertions.get(index, ()), token)]


def _find_table_end(tokens: list[Token], start: int) -> int | None:
    """Return the index of the last token of `name`, `schema.name` or `name(arguments)`."""
    if start == len(tokens):
        return None
    if not (is_identifier_or_keyword(tokens[start]) or tokens[start].token_type is TokenType.STRING):
        return None
    is_qualified = start + 2 < len(tokens) and tokens[start + 1].token_type is TokenType.DOT
    end = start + 2 if is_qualified else start
    depth = 0
    for index in range(end + 1, len(tokens)):
        if tokens[index].token_type is TokenType.L_PAREN:
            depth += 1
        elif tokens[index].token_type is TokenType.R_PAREN:
            depth -= 1
        if depth <= 0:
            return index if index > end + 1 else end
    return end


def simplify_tokens(tokens: list[Token]) -> list[Token]:
    """Return simpler tokens for a second parse attempt. Every name is kept, but operators and options are not."""
    words = ["", *(word.replace(" ", "_") for word in get_normalized_words(tokens)), ""]
    normalized_text = " ".join(words)
    dropped_indexes: set[int] = set()
    index = position = 0
    for option in _IGNORABLE_OPTIONS.finditer(normalized_text):
        index += normalized_text.count(" ", position, option.start())
        position = option.start()
        dropped_indexes.update(range(index, index + option[0].count(" ")))
    result: list[Token] = []
    for index, token in enumerate(tokens, 1):
        previous_word, word, next_word = words[index - 1 : index + 2]
        if index in dropped_indexes:
            continue
        if index > 1 and _is_compound_operator(tokens[index - 2], token):
            # a <#> b -> a || b
            result[-1:] = _build_replacement_tokens(token, TokenType.DPIPE)
        elif word == "VALUES" and previous_word in _BEFORE_QUERY and words[1] not in ("INSERT", "REPLACE", "MERGE"):
            # VALUES (1) -> SELECT * FROM VALUES (1)
            result += _build_replacement_tokens(
                token, TokenType.SELECT, TokenType.STAR, TokenType.FROM, TokenType.VALUES
            )
        elif (
            previous_word == "AS"
            and next_word in (",", "FROM", "")
            and is_identifier_or_keyword(token)
            and token.token_type not in QUOTED_TOKEN_TYPES
        ):
            # SELECT 1 AS keyword: the keyword is an alias.
            result += _build_replacement_tokens(token, TokenType.VAR)
        else:
            result.append(token)
    return result


def _is_compound_operator(first: Token, second: Token) -> bool:
    """Return whether the two tokens are part of one operator, such as an extension's `<#>` or `>>=`."""
    if (
        first.end + 1 != second.start
        or first.token_type in QUOTED_TOKEN_TYPES
        or second.token_type in QUOTED_TOKEN_TYPES
    ):
        return False
    return _OPERATOR_CHARACTERS.issuperset(first.text + second.text)


def _build_replacement_tokens(original: Token, *token_types: TokenType) -> list[Token]:
    return [
        Token(token_type, original.text, original.line, original.col, original.start, original.end)
        for token_type in token_types
    ]


def _find_modulo_limit_end(words: list[str], start: int) -> int | None:
    """Return the index of the last token of the row count that begins at `start`, or None if it contains no %."""
    depth = 0
    end = start
    max_end = min(len(words), start + _MAX_ROW_COUNT_TOKENS)
    while end < max_end and (depth or words[end] not in _AFTER_ROW_COUNT):
        if words[end] == "(":
            depth += 1
        elif words[end] == ")":
            depth -= 1
        end += 1
    return end - 1 if "%" in words[start : end - 1] else None
