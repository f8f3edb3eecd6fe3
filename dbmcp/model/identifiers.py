"""The rules by which a dialect quotes and compares identifiers."""

import re
from dataclasses import dataclass

from sqlglot import exp

from dbmcp.escaping import resembles_reply_line

_UNQUOTED_NAME = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True, slots=True)
class IdentifierRules:
    """The quoting and case-folding rules of one dialect."""

    sqlglot_dialect: str  # sqlglot's name for the dialect
    reserved_words: frozenset[str]  # in lower case: words that are names only when quoted
    folds_to_lowercase: bool = False  # an unquoted name is converted to lower case, and then compared exactly
    requires_quoting_non_ascii: bool = False

    def quote_name(self, name: str) -> str:
        """Return `name` as SQL, quoted only if necessary."""
        lowercase_name = name.lower()
        preserves_case = name == lowercase_name or not self.folds_to_lowercase
        is_plain = _UNQUOTED_NAME.fullmatch(name) and (name.isascii() or not self.requires_quoting_non_ascii)
        if preserves_case and is_plain and lowercase_name not in self.reserved_words:
            return name
        return exp.to_identifier(name, quoted=True).sql(self.sqlglot_dialect)

    def quote_line_label(self, sql_name: str) -> str:
        """Return `sql_name` for use before a colon at a line's start, quoted if it would look like `note:`."""
        if resembles_reply_line(f"{sql_name}:"):
            return exp.to_identifier(sql_name, quoted=True).sql(self.sqlglot_dialect)
        return sql_name

    def quote_literal(self, text: str) -> str:
        """Return `text` as an SQL string literal."""
        return exp.Literal.string(text).sql(self.sqlglot_dialect)

    def fold_name(self, identifier: exp.Identifier) -> str:
        """Return the name that the database looks up for `identifier`, which `quote_name` can write again."""
        is_folded = self.folds_to_lowercase and not identifier.quoted
        return _lowercase_ascii(identifier.name) if is_folded else identifier.name

    def matches_name(self, identifier: exp.Identifier, name: str) -> bool:
        """Return whether the database would resolve `identifier` to `name`."""
        if not self.folds_to_lowercase:
            return identifier.name.lower() == name.lower()
        return self.fold_name(identifier) == name


def _lowercase_ascii(text: str) -> str:
    return text.encode().lower().decode()
