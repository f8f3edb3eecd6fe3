"""Formats SQL for the audit log: masks credentials and limits the length.

Rejected and malformed SQL is logged too, so this module cannot rely on a parser. If SQL has any indicator of a
credential, all its quoted values and comments are masked, not only the one next to the indicator.
"""

import re
from collections.abc import Sequence

lazy from sqlglot.tokenizer_core import Token

MASK = "***"
MAX_LOGGED_CHARACTERS = 20_000
OUTLINE_END_CHARACTERS = 400  # kept at each end by `format_sql_without_literals`
_MAX_SEARCHED_CHARACTERS = 300_000  # more than the guard accepts

# The patterns are not compiled at import, because most servers have no audit log.
# Examples: `IDENTIFIED BY 'x'`, `SET api_key = 'x'`, `PRAGMA rekey = 'x'`, `'postgres://user:x@host'`.
_CREDENTIAL_INDICATOR = (
    r"(?i)passw(?:or)?d|passphrase|identified|credential|crypt|(?:api|access|private)[_ ]?key|\bpragma\s+\w*key"
    r"|(?<![a-z])(?:pwd|pass|secret|token|bearer)(?![a-z])"
    r"|://[^\s'?@]{0,300}+[?@]|://[^\s:/]{0,100}+:.{0,200}@"
)
_MASKABLE_FRAGMENT = (
    # A quoted identifier, which is not masked: FROM "users", "u".id, `users`.
    r"""(?is)(?P<name>(?:\b(?:from|join|into|update|table)\s+|\.)"[\w ]+"|"[\w ]+"(?=\.)|`[\w ]+`)"""
    # A string: 'x', "x", $tag$x$tag$.
    r"""|'(?:[^'\\]|''|\\[^'])*+'|"(?:[^"\\]|""|\\[^"])*+"|(?P<tag>(?<!\w)\$(?:[^\W\d]\w{0,63})?\$).*?(?:(?P=tag)|\Z)"""
    # With no closing quote, or with a \' that dialects read differently, the value's end is unknown.
    r"""|['"`].*"""
    r"|(?P<comment>--[^\n'\"]*+(?=\n|\Z)|\#[^\n'\"]*+(?=\n|\Z)|/\*[^'\"]*?(?:\*/|\Z))"
    # Dialects differ on what a comment is, so after a quote within one, no later quote can be trusted.
    r"|(?:--|\#|/\*).*"
    # An unquoted credential: ://user:x@host, IDENTIFIED BY x, password=x, ALTER ROLE r WITH PASSWORD x.
    r"|(?P<before>://|\bidentified\s+by\s+(?!password)|(?:password|pwd)\s*=\s*"
    r"|\b(?:user|role)\s+\S{1,100}\s+(?:\w+\s+){0,5}password\s+)(?!\w*['\"(]|\$\w*\$|/\*|--|[\#`])[^\s'\"]+"
)
_TOKENS_BEFORE_IDENTIFIER = frozenset({"FROM", "JOIN", "INTO", "UPDATE", "TABLE", "SET", "COLUMN", "."})

# A statement's text, the offset of that text in the call's SQL, and its tokens.
type TokenizedStatement = tuple[str, int, Sequence[Token]]


def format_write_sql_for_log(sql: str, statements: Sequence[TokenizedStatement]) -> str:
    """Return the parsed `sql` of a write with every clause, and with its strings masked if it has a credential.

    It is never truncated, so no padding, comment or masked value can push a clause out of the log.
    """
    has_credential = bool(re.search(_CREDENTIAL_INDICATOR, sql))
    if len(sql) <= MAX_LOGGED_CHARACTERS and not has_credential:
        return sql
    return "; ".join(_join_tokens(*statement, has_credential) for statement in statements)


def _join_tokens(text: str, offset: int, tokens: Sequence[Token], mask_values: bool) -> str:
    """Return the source text of `tokens`, with each run of whitespace and comments replaced by one space."""
    sources = [text[token.start - offset : token.end + 1 - offset] for token in tokens]
    parts = []
    for index, (token, source) in enumerate(zip(tokens, sources, strict=True)):
        if index and token.start > tokens[index - 1].end + 1:
            parts.append(" ")
        # SQLite reads a double-quoted name that matches no column as a string.
        is_name = sources[index - 1].upper() in _TOKENS_BEFORE_IDENTIFIER or sources[index + 1 : index + 2] == ["."]
        is_value = token.token_type.name.endswith("STRING") or (source.startswith('"') and not is_name)
        parts.append(f"'{MASK}'" if mask_values and is_value else source)
    return "".join(parts)


def format_sql_for_log(sql: str) -> str:
    """Return `sql` truncated to MAX_LOGGED_CHARACTERS, with its strings and comments masked if it has a credential."""
    compact = sql
    if len(sql) > MAX_LOGGED_CHARACTERS:
        # Padding must not push the statement out of the logged prefix.
        compact = re.sub(r"\s{20,}", _shorten_whitespace, sql[:_MAX_SEARCHED_CHARACTERS])
    text = compact[:MAX_LOGGED_CHARACTERS]
    if re.search(_CREDENTIAL_INDICATOR, sql[:_MAX_SEARCHED_CHARACTERS]):
        text = re.sub(_MASKABLE_FRAGMENT, _mask_fragment, text)
    is_truncated = max(len(compact), len(text)) > MAX_LOGGED_CHARACTERS or len(sql) > _MAX_SEARCHED_CHARACTERS
    return text[:MAX_LOGGED_CHARACTERS] + (f" [cut from {len(sql)} characters]" if is_truncated else "")


def _shorten_whitespace(match: re.Match[str]) -> str:
    return "\n" if "\n" in match[0] else " "


def format_sql_without_literals(sql: str) -> str:
    """Return `sql` with strings and comments masked and numbers replaced by `?`. Of long SQL, return only both ends."""
    text = re.sub(_MASKABLE_FRAGMENT, _mask_fragment, sql[:MAX_LOGGED_CHARACTERS])
    text = re.sub(r"\b\d[\w.]*", "?", text)
    if len(text) <= 2 * OUTLINE_END_CHARACTERS:
        return text
    return f"{text[:OUTLINE_END_CHARACTERS]} [...] {text[-OUTLINE_END_CHARACTERS:]}"


def _mask_fragment(fragment: re.Match[str]) -> str:
    if fragment["before"]:
        return fragment["before"] + MASK
    if fragment["name"]:
        return fragment["name"]
    return f"/* {MASK} */" if fragment["comment"] else f"'{MASK}'"
