"""Finds and parses the INSERT, REPLACE, UPDATE and DELETE statements in SQL text.

sqlglot cannot parse the body of a trigger or a routine, so this module works on tokens. An ambiguous identifier is
treated as a table name.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

# The catalog shows a body's strings without their escapes, so a quote next to a letter neither opens nor closes one.
_TOKEN = re.compile(
    r"""(?P<comment>/\*(?!M?!).*?\*/|(?:\#|--(?=[\x00-\x20]|$))[^\n]*)"""
    r"""|(?P<string>(?<![\w$])(?:[nNxXbB]|_\w+)?'(?:[^'\\]++|\\.|'')*+'(?![\w$]))"""
    r"""|`(?P<quoted>(?:[^`]|``)+)`|"(?P<double_quoted>(?:[^"\\]++|\\.|"")*+)"|(?P<word>[\w$]+)|\S""",
    re.DOTALL,
)
# A user's statement has passed the guard, so its quotes are well formed.
_STATEMENT_TOKEN = re.compile(_TOKEN.pattern.replace(r"(?<![\w$])", "").replace(r"(?![\w$])", ""), re.DOTALL)
_VERBS = frozenset({"INSERT", "REPLACE", "UPDATE", "DELETE"})
_MODIFIERS = frozenset({"LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO"})
_QUERY_STARTS = frozenset({"SELECT", "WITH", "TABLE"})
_FILTER_KEYWORDS = ("WHERE", "ORDER", "LIMIT")


@dataclass(slots=True)
class TokenNode:
    """A token, or a parenthesized group whose tokens are `children`. `start` and `end` are offsets in the SQL."""

    keyword: str  # in upper case; empty if quoted; "(" for a parenthesized group
    name: str  # the unquoted identifier; empty if the token cannot be one
    start: int
    end: int
    children: list[TokenNode] = field(default_factory=list)

    @property
    def is_query(self) -> bool:
        return bool(self.children) and (self.children[0].keyword in _QUERY_STARTS or self.children[0].is_query)


@dataclass(slots=True)
class WriteStatement:
    """The tokens of one INSERT, REPLACE, UPDATE or DELETE statement."""

    sql: str  # the text that the tokens' positions refer to
    verb: str
    start: int
    tokens: list[TokenNode]  # after the verb and its modifiers

    def find_keyword_index(self, *keywords: str) -> int:
        """Return the index of the first of `keywords` outside parentheses, or `len(tokens)` if there is none.

        A word after `.` or FOR is skipped, as in `t.limit` and `USE INDEX FOR ORDER BY`.
        """
        for index, token in enumerate(self.tokens):
            if token.keyword in keywords and not (index and self.tokens[index - 1].keyword in (".", "FOR")):
                return index
        return len(self.tokens)

    def get_text(self, tokens: Sequence[TokenNode]) -> str:
        """Return the SQL text from the first to the last of `tokens`."""
        return self.sql[tokens[0].start : tokens[-1].end] if tokens else ""

    @property
    def is_insert(self) -> bool:
        return self.verb in ("INSERT", "REPLACE")

    @property
    def upsert_index(self) -> int:
        """The index of ON in ON DUPLICATE KEY UPDATE; the number of tokens if there is none."""
        pairs = enumerate(pairwise(token.keyword for token in self.tokens))
        return next((index for index, pair in pairs if pair == ("ON", "DUPLICATE")), len(self.tokens))

    @property
    def table_tokens(self) -> list[TokenNode]:
        """An insert's table, or the table references of an UPDATE or a DELETE."""
        if self.is_insert:
            is_qualified = len(self.tokens) > 1 and self.tokens[1].keyword == "."  # `schema.table`
            return self.tokens[: 3 if is_qualified else 1]
        if self.verb == "UPDATE":
            return self.tokens[: self.find_keyword_index("SET")]
        return self.tokens[: self.find_keyword_index(*_FILTER_KEYWORDS, "RETURNING")]

    @property
    def assignments(self) -> list[tuple[list[TokenNode], list[TokenNode]]]:
        """The column and value tokens of each assignment in `UPDATE ... SET` or `ON DUPLICATE KEY UPDATE`."""
        if self.verb == "UPDATE":
            start = self.find_keyword_index("SET") + 1
            end = self.find_keyword_index(*_FILTER_KEYWORDS, "RETURNING")
        else:
            start = self.upsert_index + len(("ON", "DUPLICATE", "KEY", "UPDATE"))
            end = self.find_keyword_index("RETURNING")
        return split_assignments(self.tokens[start:end])

    @property
    def updated_columns(self) -> set[str]:
        """The assigned column names in lower case, except no-ops: `id = id` and `id = LAST_INSERT_ID(id)`."""
        columns = set()
        for column, value in self.assignments:
            name = column[-1].name.lower()
            source = value[1].children if [token.keyword for token in value] == ["LAST_INSERT_ID", "("] else value
            if [token.name.lower() for token in source] != [name]:
                columns.add(name)
        return columns

    @property
    def value_rows(self) -> list[list[list[TokenNode]]] | None:
        """The cells of each row of `VALUES (1, 2), (3, 4)` or `SET a = 1, b = 2`. None for `INSERT ... SELECT`."""
        start = self.find_keyword_index("VALUES", "VALUE", "SET")
        end = min(self.upsert_index, self.find_keyword_index("RETURNING"))
        if self.find_keyword_index(*_QUERY_STARTS) < start or start >= end:
            return None
        end = min(end, self.find_keyword_index("AS"))  # a row alias: `VALUES (1) AS new`
        value_tokens = self.tokens[start + 1 : end]
        if self.tokens[start].keyword == "SET":
            return [[value for _, value in split_assignments(value_tokens)]]
        return [split_at_commas(row.children) for row in value_tokens if row.keyword == "("]


def parse_write_statement(sql: str) -> WriteStatement | None:
    """Return the first write statement in a user's `sql`, or None if there is none."""
    return next(_iter_write_statements(sql, tokenize_sql(sql, _STATEMENT_TOKEN)), None)


def parse_writes_in_body(sql: str) -> list[WriteStatement]:
    """Return all write statements in `sql`, the body of a trigger or routine."""
    return list(_iter_write_statements(sql, tokenize_sql(sql, _TOKEN)))


def tokenize_sql(sql: str, pattern: re.Pattern[str] = _STATEMENT_TOKEN) -> list[TokenNode]:
    """Return the tokens of `sql`, without comments.

    Each parenthesized group becomes one token. A semicolon closes all open groups.
    """
    root = TokenNode("", "", 0, len(sql))
    groups = [root]
    for match in pattern.finditer(sql):
        if match.lastgroup == "comment":
            continue
        if match[0] == ";":
            del groups[1:]
        if match[0] == ")" and len(groups) > 1:
            groups.pop().end = match.end()
            continue
        name = match["word"] or match["double_quoted"] or (match["quoted"] or "").replace("``", "`")
        keyword = match[0].upper() if match.lastgroup in ("word", None) else ""
        token = TokenNode(keyword, name, *match.span())
        groups[-1].children.append(token)
        if keyword == "(":
            groups.append(token)
    return root.children


def iter_qualified_names(tokens: Sequence[TokenNode], include_subqueries: bool = True) -> Iterator[tuple[str, str]]:
    """Yield the qualifier and name of each identifier: `shop.orders` yields ("", "shop") and ("shop", "orders")."""
    for index, token in enumerate(tokens):
        if token.name:
            is_qualified = index > 1 and tokens[index - 1].keyword == "."
            qualifier = tokens[index - 2].name if is_qualified else ""
            yield qualifier, token.name
        elif include_subqueries or not token.is_query:
            yield from iter_qualified_names(token.children, include_subqueries)


def iter_routine_calls(tokens: Sequence[TokenNode]) -> Iterator[tuple[str, str]]:
    """Yield the qualifier and name of each possible routine call, such as `shop.total(...)` or `CALL refresh`."""
    for index, token in enumerate(tokens):
        is_qualified = index > 1 and tokens[index - 1].keyword == "."
        start = index - 2 if is_qualified else index
        precedes_group = index + 1 < len(tokens) and tokens[index + 1].keyword == "("
        follows_call = start > 0 and tokens[start - 1].keyword == "CALL"
        if token.name and (precedes_group or follows_call):
            qualifier = tokens[start].name if is_qualified else ""
            yield qualifier, token.name
        yield from iter_routine_calls(token.children)


def split_at_commas(tokens: Sequence[TokenNode]) -> list[list[TokenNode]]:
    """Return the non-empty sequences of `tokens` between commas."""
    items: list[list[TokenNode]] = [[]]
    for token in tokens:
        if token.keyword == ",":
            items.append([])
        else:
            items[-1].append(token)
    return [item for item in items if item]


def split_assignments(tokens: Sequence[TokenNode]) -> list[tuple[list[TokenNode], list[TokenNode]]]:
    """Return the column tokens and value tokens of each assignment in `a = 1, t.b := 2`."""
    assignments = []
    for item in split_at_commas(tokens):
        keywords = [token.keyword for token in item]
        if "=" in keywords[1:]:
            index = keywords.index("=")
            assignments.append(([token for token in item[:index] if token.keyword != ":"], item[index + 1 :]))
    return assignments


def quote_qualified_name(*parts: str) -> str:
    """Return `parts` in backticks, joined by dots."""
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def _iter_write_statements(sql: str, tokens: list[TokenNode]) -> Iterator[WriteStatement]:
    keywords = [token.keyword for token in tokens] + [";"]
    for index, keyword in enumerate(keywords):
        # Skip a verb that does not start a statement: `KEY UPDATE`, `FOR UPDATE`, `ON DELETE`, `OR REPLACE`.
        if keyword not in _VERBS or keywords[index - 1] in ("KEY", "FOR", "ON", "OR", "."):
            continue
        if keyword in ("INSERT", "REPLACE") and keywords[index + 1] == "(":  # the string functions
            continue
        start = index + 1
        while keywords[start] in _MODIFIERS:
            start += 1
        yield WriteStatement(sql, keyword, tokens[index].start, tokens[start : keywords.index(";", start)])
