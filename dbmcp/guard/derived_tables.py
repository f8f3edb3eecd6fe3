"""Replaces table references in a statement's text with derived tables, and leaves the rest of the text as written.

FROM users u TABLESAMPLE SYSTEM (5) WHERE u.id = 1
FROM (SELECT u.id, u.name FROM public.users AS u TABLESAMPLE SYSTEM (5)) AS u WHERE u.id = 1
"""

import re
from collections.abc import Callable, Iterable

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from dbmcp.dialect.name_matching import normalize_identifier
from dbmcp.errors import PolicyError
from dbmcp.guard.parsed_statement import ParsedStatement, get_start_position
from dbmcp.guard.statement import Substitution

# The start of a clause that applies only to a base table, up to its opening parenthesis or its index name:
# `TABLESAMPLE SYSTEM (`, `FORCE INDEX FOR JOIN (`, `INDEXED BY i`.
_MODIFIER = re.compile(
    r"(?:TABLESAMPLE \S+|REPEATABLE|(?:USE|FORCE|IGNORE) (?:INDEX|KEY)(?: FOR (?:JOIN|ORDER BY|GROUP BY))?) \( "
    r"|INDEXED BY \S+ |NOT INDEXED "
)
_MAX_MODIFIER_TOKENS = 6
_UNSUPPORTED_MODIFIER = re.compile(r"PARTITION \( |FOR (?:SYSTEM_TIME|VERSION|TIMESTAMP) ")


class TableReplacer:
    """Collects the substitutions for one statement."""

    def __init__(self, statement: ParsedStatement) -> None:
        self._statement = statement
        self._words = [*statement.words, ""]
        self._token_indexes = {token.start: index for index, token in enumerate(statement.tokens)}
        self._substitutions: list[Substitution] = []
        self._unaliased_names: set[str] = set()

    def replace_table(
        self,
        reference: exp.Table,
        build_select_list: Callable[[str], Iterable[str]],
        qualifier: str = "",
        suffix: str = "",
    ) -> None:
        """Replace `reference` with a derived table, or raise PolicyError if its syntax is not supported.

        `build_select_list` receives the table's alias as SQL. `qualifier` is inserted before the table's name, and
        `suffix` ends the derived table's query.
        """
        words = self._words
        # `first` and `last` are the indexes of the first and last token to replace.
        first = self._get_token_index(reference.parts[0])
        name_index = self._get_token_index(reference.this)
        source = qualifier + self._get_text(first, name_index)
        last = name_index
        if words[first - 2 : first] == ["ONLY", "("] and words[last + 1] == ")":  # FROM ONLY (t)
            first -= 2
            last += 1
            source = f"ONLY {source}"
        elif words[first - 1] == "ONLY":  # FROM ONLY t
            first -= 1
            source = f"ONLY {source}"
        elif words[last + 1] == "*":  # FROM t *, PostgreSQL's explicit form of the default: include child tables
            last += 1
        if _UNSUPPORTED_MODIFIER.match(self._get_normalized_text(last + 1)):
            raise PolicyError(f"a partition or an earlier version of {reference.name} cannot be selected. Use WHERE.")

        alias = outer_alias = self._get_text(name_index, name_index)
        table_alias = reference.args.get("alias")
        if table_alias and self._get_token_index(table_alias.this) == first - 2:  # FROM u: users
            first -= 2
            alias = outer_alias = self._get_text(first, first)
        elif table_alias:
            alias_index = self._get_token_index(table_alias.this)
            if alias_index < last or words[last + 1 : alias_index] not in ([], ["AS"]):
                raise _build_unsupported_syntax_error(reference)
            last = self._find_closing_parenthesis(alias_index + 1) if table_alias.columns else alias_index
            alias = self._get_text(alias_index, alias_index)
            outer_alias = self._get_text(alias_index, last)  # with its column list: `u (a, b)`
        else:
            self._unaliased_names.add(normalize_identifier(reference.name))

        opening = f" (SELECT {', '.join(build_select_list(alias))} FROM {source} AS {alias}"
        closing = f"{suffix}) AS {outer_alias} "
        if words[first - 1] == "TABLE":  # TABLE t
            first -= 1
            opening = f"SELECT * FROM{opening}"
        elif isinstance(reference.parent, exp.Summarize):  # SUMMARIZE t, or DESCRIBE t
            opening = f" SELECT * FROM{opening}"
        last_modifier = self._skip_modifiers(last + 1) - 1
        has_modifiers = last_modifier != last
        # MySQL accepts parentheses around a single table, but not around a derived table and its alias.
        parent = reference.parent
        is_parenthesized = isinstance(parent, exp.Subquery) and not parent.alias
        if is_parenthesized and (words[first - 1], words[last + 1]) == ("(", ")"):
            first -= 1
            last += 1
        start, end = self._get_text_span(first, last)
        if not has_modifiers:
            self._substitutions.append(Substitution(start, end, opening + closing))
        else:
            _, modifiers_end = self._get_text_span(last, last_modifier)
            self._substitutions.append(Substitution(start, end, f"{opening} "))
            self._substitutions.append(Substitution(modifiers_end, modifiers_end, closing))

    def qualify_table(self, reference: exp.Table, qualifier: str) -> None:
        """Insert `qualifier` before the name of `reference`."""
        index = self._get_token_index(reference.this)
        start, end = self._get_text_span(index, index)
        self._substitutions.append(Substitution(start, end, f" {qualifier}{self._get_text(index, index)}"))

    def get_substitutions(self) -> tuple[Substitution, ...]:
        """Return all substitutions in text order."""
        return tuple(sorted([*self._substitutions, *self._unqualify_columns()]))

    def _unqualify_columns(self) -> Iterable[Substitution]:
        """Yield the substitutions that turn `public.users.id` into `users.id`, as a derived table has no schema."""
        if not self._unaliased_names or "." not in self._words:
            return
        for column in self._statement.tree.find_all(exp.Column):
            if column.db and normalize_identifier(column.table) in self._unaliased_names:
                first = self._get_token_index(column.parts[0])
                table_index = self._get_token_index(column.args["table"])
                start, end = self._get_text_span(first, table_index)
                yield Substitution(start, end, f" {self._get_text(table_index, table_index)}")

    def _skip_modifiers(self, index: int) -> int:
        """Return the index of the first token at or after `index` that is not part of a table modifier."""
        while modifier := _MODIFIER.match(self._get_normalized_text(index)):
            word_count = modifier[0].count(" ")
            while word_count > 0:  # One token can hold two words, such as ORDER BY.
                word_count -= self._words[index].count(" ") + 1
                index += 1
            if self._words[index - 1] == "(":
                index = self._find_closing_parenthesis(index - 1) + 1
        return index

    def _find_closing_parenthesis(self, opening_index: int) -> int:
        depth = 0
        for index in range(opening_index, len(self._words)):
            if self._words[index] == "(":
                depth += 1
            elif self._words[index] == ")":
                depth -= 1
            if depth <= 0:
                return index
        raise PolicyError("a parenthesis after a table name is not closed. Close it.")

    def _get_normalized_text(self, index: int) -> str:
        return " ".join(self._words[index : index + _MAX_MODIFIER_TOKENS]) + " "

    def _get_token_index(self, identifier: exp.Expr) -> int:
        start = get_start_position(identifier)
        if start is None or start not in self._token_indexes:
            raise _build_unsupported_syntax_error(identifier)
        return self._token_indexes[start]

    def _get_text_span(self, first: int, last: int) -> tuple[int, int]:
        tokens, offset = self._statement.tokens, self._statement.offset
        return tokens[first].start - offset, tokens[last].end + 1 - offset

    def _get_text(self, first: int, last: int) -> str:
        token = self._statement.tokens[first]
        if first == last and token.token_type is TokenType.STRING:  # A string is not a name in every position.
            return exp.to_identifier(token.text, quoted=True).sql()
        start, end = self._get_text_span(first, last)
        return self._statement.text[start:end]


def _build_unsupported_syntax_error(node: exp.Expr | None) -> PolicyError:
    name = node.name if node else "a table"
    return PolicyError(f"this form of reference to {name} cannot be checked. Write a plain FROM table AS alias.")
