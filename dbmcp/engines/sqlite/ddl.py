"""Parses what SQLite stores only as CREATE statement text: checks, generated columns and index expressions."""

import re
from collections.abc import Iterator
from itertools import pairwise

# String literals, quoted identifiers and comments. Keywords and punctuation inside them are ignored.
QUOTED_OR_COMMENT_PATTERN = r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^\]]*\]|--[^\n]*|/\*.*?(?:\*/|\Z)"""

_TOKEN = re.compile(QUOTED_OR_COMMENT_PATTERN + r"|\w+|\S", re.DOTALL)
_SORT_ORDER = re.compile(r"\s+(ASC|DESC)$", re.IGNORECASE)


def parse_check_constraints(create_table: str) -> list[str]:
    """Return the CHECK expressions: `["n > 0"]` for `CREATE TABLE t (n int CHECK (n > 0))`."""
    expressions: list[str] = []
    for definition in _split_first_parenthesized_list(create_table):
        expressions += _iter_parenthesized_text_after("CHECK", definition)
    return expressions


def parse_generated_expression(create_table: str, column_index: int) -> str:
    """Return the expression of the column at `column_index`: `a + b` for `total AS (a + b)`, or "" if it has none."""
    column_definition = _split_first_parenthesized_list(create_table)[column_index]
    return next(_iter_parenthesized_text_after("AS", column_definition), "")


def parse_index_key_expressions(create_index: str) -> list[str]:
    """Return the key expressions: `["lower(a)", "b"]` for `CREATE INDEX i ON t (lower(a), b DESC)`."""
    return [_SORT_ORDER.sub("", item) for item in _split_first_parenthesized_list(create_index)]


def find_names_after(keywords: str, sql: str) -> set[str]:
    """Return the unquoted names, in lower case, that follow `keywords` at any depth, such as `INDEXED BY`."""
    expected_tokens = keywords.split()
    tokens = [token for token in _TOKEN.findall(sql) if not token.startswith(("--", "/*"))]
    return {
        unquote_name(tokens[index]).lower()
        for index in range(len(expected_tokens), len(tokens))
        if [token.upper() for token in tokens[index - len(expected_tokens) : index]] == expected_tokens
    }


def parse_module_options(definition: str) -> dict[str, str]:
    """Return a virtual table's `name = value` arguments in lower case, as in `fts5(body, content = 'docs')`."""
    pairs = (item.partition("=") for item in _split_first_parenthesized_list(definition))
    return {name.strip().lower(): unquote_name(value.strip()).lower() for name, equals, value in pairs if equals}


def unquote_name(token: str) -> str:
    """Return `token` without its quotes: `a b` for `[a b]` or `"a b"`."""
    if token.startswith("["):
        return token[1:-1]
    if token.startswith(("'", '"', "`")):
        return token[1:-1].replace(token[0] * 2, token[0])
    return token


def get_text_after_keyword(keyword: str, sql: str) -> str:
    """Return the text after the first `keyword` outside parentheses, or "" if there is none."""
    return next(
        (sql[end:].strip() for token_text, _, end in _iter_top_level_tokens(sql) if token_text.upper() == keyword), ""
    )


def _split_first_parenthesized_list(sql: str) -> list[str]:
    """Return the items in the first parentheses: `["a", "f(b, c)"]` for `t (a, f(b, c))`."""
    list_sql = next(
        (sql[start + 1 : end - 1] for token_text, start, end in _iter_top_level_tokens(sql) if token_text == "("), ""
    )
    comma_offsets = [start for token_text, start, _ in _iter_top_level_tokens(list_sql) if token_text == ","]
    boundaries = [-1, *comma_offsets, len(list_sql)]
    return [list_sql[left + 1 : right].strip() for left, right in pairwise(boundaries)]


def _iter_parenthesized_text_after(keyword: str, sql: str) -> Iterator[str]:
    previous_word = ""
    for token_text, start, end in _iter_top_level_tokens(sql):
        if token_text == "(" and previous_word == keyword:
            yield sql[start + 1 : end - 1].strip()
        previous_word = token_text.upper()


def _iter_top_level_tokens(sql: str) -> Iterator[tuple[str, int, int]]:
    """Yield each top-level token with its start and end offsets. A parenthesized group is one `(` token."""
    depth = group_start = 0
    for token in _TOKEN.finditer(sql):
        token_text = token[0]
        if token_text == "(":
            if not depth:
                group_start = token.start()
            depth += 1
        elif token_text == ")":
            depth -= 1
            if not depth:
                yield "(", group_start, token.end()
        elif not depth and not token_text.startswith(("--", "/*")):
            yield token_text, token.start(), token.end()
