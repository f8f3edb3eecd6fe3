"""Finds the `:name` placeholders of a saved query."""

from collections.abc import Collection, Iterator

from sqlglot.tokenizer_core import Token, TokenType

from dbmcp.guard.tokenizer import QUOTED_TOKEN_TYPES, is_identifier_or_keyword

_OPERAND_ENDS = QUOTED_TOKEN_TYPES | {TokenType.VAR, TokenType.NUMBER, TokenType.R_PAREN, TokenType.R_BRACKET}


def iter_placeholder_indexes(tokens: list[Token], parameter_names: Collection[str] = ()) -> Iterator[int]:
    """Yield the token index of each placeholder's name. `a[:n]` is a slice unless `n` is in `parameter_names`."""
    bracket_depth = 0
    for index in range(1, len(tokens) - 1):
        token_type = tokens[index].token_type
        if token_type is TokenType.L_BRACKET:
            bracket_depth += 1
        elif token_type is TokenType.R_BRACKET:
            bracket_depth -= 1
        if token_type is not TokenType.COLON:
            continue
        previous_token, colon, name = tokens[index - 1 : index + 2]
        if name.start != colon.end + 1 or name.token_type in QUOTED_TOKEN_TYPES or not is_identifier_or_keyword(name):
            continue
        if bracket_depth:
            # a[:n], but not ARRAY[:n]
            if previous_token.token_type is TokenType.L_BRACKET and tokens[index - 2].token_type is not TokenType.ARRAY:
                if name.text in parameter_names:
                    yield index + 1
            elif previous_token.token_type not in _OPERAND_ENDS:  # not the slice a[1:n]
                yield index + 1
        # The colon of json_object(key:value) directly follows an operand.
        elif previous_token.token_type not in _OPERAND_ENDS or previous_token.end + 1 < colon.start:
            yield index + 1
