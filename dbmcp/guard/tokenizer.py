"""Tokenizes SQL, and verifies that the engine would find the same strings and comments.

sqlglot's tokenizer is lenient, and text that it treats as a string or a comment could be code to the engine. So the
dialect's LexicalRules find those first. sqlglot never sees a comment, and must find exactly the same quoted spans.
"""

import re
from functools import cache
from itertools import pairwise

from sqlglot import Dialect, TokenError
from sqlglot.tokenizer_core import Token, TokenType
from sqlglot.tokens import Tokenizer

from dbmcp.dialect.guard_rules import GuardRules, LexicalRules
from dbmcp.errors import PolicyError

QUOTED_TOKEN_TYPES = frozenset(token_type for token_type in TokenType if token_type.name.endswith("STRING")) | {
    TokenType.IDENTIFIER
}

# An ASCII letter, `_`, or any non-ASCII character other than whitespace. DuckDB also skips the zero-width spaces.
_LETTER = r"[^\x00-\x40\x5b-\x5e\x60\x7b-\x7f\s\u200b\u2060\ufeff]"
_WORD_PART = rf"(?:{_LETTER}|[0-9$])"
_NUMBER = rf"(?>0[xX][0-9a-fA-F_]+|0[bo][0-7_]+|[0-9][0-9_]*(?:\.[0-9_]*)?(?:[eE][+-]?[0-9]+)?)(?!{_WORD_PART})"
# A name such as `2fa` or `$a`. `1e0into` and `.5into` are not names, but a number and a keyword.
_DIGIT_PREFIXED_NAME = rf"(?:(?<!\.)|(?<=\w\.))(?![0-9]+[eE][+-]?[0-9])(?:[0-9]++{_LETTER}|\$(?!\w*+\$)){_WORD_PART}*+"
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")
_BLOCK_COMMENT_DELIMITER = re.compile(r"/\*|\*/")
_NON_WORD_CHARACTER = re.compile(r"\W")
_MAX_EXCERPT_CHARACTERS = 40
_MAX_NORMALIZED_QUOTED_CHARACTERS = 64


def tokenize_sql(sql: str, rules: GuardRules) -> list[Token]:
    """Return the tokens of `sql`. Raise PolicyError if it is malformed or the engine could tokenize it differently."""
    if invalid_character := _INVALID_CHARACTER.search(sql):
        raise _build_unexpected_character_error(sql, invalid_character.start())
    code, quoted_spans = _strip_comments_and_find_quoted_spans(sql, rules.lexical_rules)
    dialect, tokenizer = load_sqlglot_dialect(rules.sqlglot_dialect)
    try:
        tokens = tokenizer(dialect).tokenize(code)
    except TokenError as error:
        raise PolicyError(
            f"cannot read the SQL {describe_position(sql, error.start or 0)}. Check the quoted text there."
        ) from None
    # 0x1F has a string's token type, but is not quoted.
    sqlglot_spans = [
        (token.start, token.end + 1)
        for token in tokens
        if token.token_type in QUOTED_TOKEN_TYPES and code[token.start] != "0"
    ]
    if sqlglot_spans != quoted_spans:
        start, _ = min(set(sqlglot_spans).symmetric_difference(quoted_spans))
        raise PolicyError(
            f"the quoting {describe_position(sql, start)} is ambiguous. Use one plain '…' with spaces around."
        )
    if "@" in code:
        _check_variable_names(sql, tokens)
    if not code.isascii():
        for token in tokens:
            # Conversion to upper case would turn a name with a dotless i or a long s into a keyword.
            if token.token_type not in QUOTED_TOKEN_TYPES and not code[token.start : token.end + 1].isascii():
                token.token_type = TokenType.VAR
                token.text = code[token.start : token.end + 1]
    return tokens


def get_normalized_words(tokens: list[Token]) -> list[str]:
    """Return one word for each token, in the form that the patterns of `GuardRules` expect."""
    words = []
    for token in tokens:
        if token.token_type in QUOTED_TOKEN_TYPES:
            words.append(_normalize_quoted_token(token))
        else:
            text = token.text
            words.append(text.upper() if text.isascii() else text)
    return words


def is_identifier_or_keyword(token: Token) -> bool:
    """Return whether `token` may be a name. Keywords are included, because most can be names too."""
    if token.token_type in QUOTED_TOKEN_TYPES:
        return token.token_type is TokenType.IDENTIFIER
    return token.token_type is TokenType.VAR or token.text[0].isalpha()


def describe_position(sql: str, position: int) -> str:
    """Return `at line 1, column 8, near …` for the character index `position` in `sql`."""
    line = sql.count("\n", 0, position) + 1
    column = position - sql.rfind("\n", 0, position)
    excerpt = _INVALID_CHARACTER.sub("?", " ".join(sql[position : position + _MAX_EXCERPT_CHARACTERS].split()))
    return f"at line {line}, column {column}" + (f", near `{excerpt}`" if excerpt else "")


@cache
def load_sqlglot_dialect(name: str) -> tuple[Dialect, type[Tokenizer]]:
    """Return sqlglot's dialect `name`, and a tokenizer class for SQL whose comments have been removed."""
    dialect = Dialect.get_or_raise(name)
    # Without COMMANDS, what follows EXPLAIN or SHOW comes as tokens and not as one string.
    return dialect, type("CodeTokenizer", (dialect.tokenizer_class,), {"COMMANDS": set(), "COMMENTS": []})


def _check_variable_names(sql: str, tokens: list[Token]) -> None:
    """Raise PolicyError for `@a. FROM t`. A MySQL variable may end in a dot, but sqlglot parses `a.from`."""
    is_in_variable = False
    for token, next_token in pairwise(tokens):
        if token.text.endswith("@") and token.token_type not in QUOTED_TOKEN_TYPES:
            is_in_variable = True
        if token.end + 1 != next_token.start:
            if is_in_variable and token.token_type is TokenType.DOT:
                raise PolicyError(
                    f"the dot {describe_position(sql, token.start)} is ambiguous. Remove it or the space."
                )
            is_in_variable = False


def _normalize_quoted_token(token: Token) -> str:
    quote = '"' if token.token_type is TokenType.IDENTIFIER else "'"
    return quote + _NON_WORD_CHARACTER.sub("_", token.text[:_MAX_NORMALIZED_QUOTED_CHARACTERS]).upper() + quote


def _strip_comments_and_find_quoted_spans(sql: str, lexical_rules: LexicalRules) -> tuple[str, list[tuple[int, int]]]:
    """Return `sql` with its comments replaced by spaces, and the spans of its strings and quoted names."""
    match_lexeme = _compile_scanner_pattern(lexical_rules).match
    code_parts: list[str] = []
    quoted_spans = []
    position = 0
    copied_until = 0
    while position < len(sql):
        lexeme = match_lexeme(sql, position)
        if not lexeme:
            raise _build_unexpected_character_error(sql, position)
        group_name = lexeme.lastgroup
        end = lexeme.end()
        if group_name == "quoted":
            quoted_spans.append((position, end))
        elif group_name == "refused":
            refusals = lexical_rules.refused_patterns.items()
            reason = next(reason for pattern, reason in refusals if re.compile(pattern).match(sql, position))
            raise PolicyError(f"{reason} It is {describe_position(sql, position)}.")
        elif group_name:  # a line comment or a block comment
            if group_name == "block":
                end = _find_block_comment_end(sql, position, lexical_rules.has_nested_comments)
            code_parts += [sql[copied_until:position], " " * (end - position)]
            copied_until = end
        position = end
    code_parts.append(sql[copied_until:])
    return "".join(code_parts), quoted_spans


@cache
def _compile_scanner_pattern(lexical_rules: LexicalRules) -> re.Pattern[str]:
    """Return a pattern for one lexeme: refused syntax, quoted text, a comment, or (in no group) a run of other code."""
    word = rf"{_LETTER}{_WORD_PART}*+|{_NUMBER}"
    if lexical_rules.allows_leading_digits:
        word += f"|{_DIGIT_PREFIXED_NAME}"
    refused = "|".join(lexical_rules.refused_patterns) or "(?!)"
    return re.compile(
        rf"(?P<refused>{refused})|(?P<quoted>{lexical_rules.quoted_pattern})"
        rf"|(?P<line>{lexical_rules.line_comment_pattern})|(?P<block>/\*)"
        # A run of plain code stops wherever one of the above could start. `{#` starts a comment for sqlglot alone.
        rf"""|(?:[ \t\n\r\f(),.*=<>+;:|%!]++|(?>{word})(?!['"&]))++|{word}|[-/#&@?^~\[\]}}]|\{{(?!\#)|\$(?=[0-9])"""
    )


def _find_block_comment_end(sql: str, start: int, allows_nesting: bool) -> int:
    if allows_nesting:
        depth = 0
        for delimiter in _BLOCK_COMMENT_DELIMITER.finditer(sql, start):
            depth += 1 if delimiter[0] == "/*" else -1
            if not depth:
                return delimiter.end()
    elif (end := sql.find("*/", start + 2)) >= 0:
        return end + 2
    raise PolicyError(f"the comment {describe_position(sql, start)} is never closed. End it with */.")


def _build_unexpected_character_error(sql: str, position: int) -> PolicyError:
    char = sql[position]
    location = describe_position(sql, position)
    if char == "`":
        return PolicyError(f"the backtick {location} is not closed, or quotes nothing in this dialect. Send plain SQL.")
    if char in "'\"$":
        return PolicyError(f"the {char} {location} is never closed. Close it; within quotes, write a quote twice.")
    if char.isascii() and char.isdigit():
        return PolicyError(f"the number {location} is directly followed by a letter. Add a space, or quote the name.")
    if char == "\\":
        return PolicyError(
            f"the backslash {location} is not SQL. For a client's commands such as \\d, use the schema tool."
        )
    return PolicyError(f"the character U+{ord(char):04X} {location} is not allowed. Remove it, or use a plain space.")
