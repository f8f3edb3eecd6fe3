"""Suggestions for another dialect's functions, syntax and quoting. They use the text, which often cannot be parsed."""

import re
from collections.abc import Iterator
from itertools import islice

from dbmcp.analysis.hints.error_help.replacements import Replacement, build_call_replacement, select_closest_replacement
from dbmcp.analysis.hints.sql_text import blank_quotes_and_comments
from dbmcp.dialect.differences import DialectDifferences
from dbmcp.errors import RequestError, SqlErrorKind
from dbmcp.model.catalog import Catalog

MAX_REPLACEMENTS = 4
MAX_LISTED_NAMES = 8
MAX_CALLS = 50
MAX_CALL_LENGTH = 300  # characters after a function's name that are compared with the examples
MATCH_CONTEXT_LENGTH = 30  # characters on each side of a pattern's match that are compared with the examples
_TIME_UNIT = re.compile(r"\b(?:second|minute|hour|day|weekday|week|iso_week|month|quarter|year)\b")
_CALL = re.compile(r"(?<![\w.])(\w+)\s*\(")  # datediff(
_WORD = re.compile(r"\w+")
_ALIAS = re.compile(r"\bas\s+(\w+)\s*(?:,|\bfrom\b|;?$)")  # count(*) AS index FROM
# Positions in which a keyword must be intended as a name: `FROM order` and `SELECT group FROM`.
_TABLE_POSITION = r"\b(?:from|join)\s+{}(?!\w)"
_COLUMN_POSITION = r"(?:[.,(]|\b(?:select|where|and|or|by|on)\s)\s*{}\s*(?:[,)=<>!]|$|\b(?:from|as|is|like|desc|asc)\b)"


def list_dialect_replacements(
    differences: DialectDifferences, sql: str, stripped_sql: str, error: RequestError
) -> list[Replacement]:
    """Return replacements for the unsupported constructs in `sql`, because the database reports only the first.

    `stripped_sql` is `sql` without comments and quoted text. At most MAX_REPLACEMENTS are returned.
    """
    object_name = error.object_name.lower()
    is_syntax_error = error.kind in (SqlErrorKind.SYNTAX, SqlErrorKind.UNKNOWN_FUNCTION)
    variants_by_pattern: dict[tuple[str, str], list[Replacement]] = {}
    for syntax in differences.syntax_replacements:
        variants_by_pattern.setdefault((syntax.pattern, syntax.error_pattern), []).append(
            Replacement(syntax.unsupported_sql, syntax.replacement_sql)
        )
    replacements = []
    replaced_patterns = []
    for (pattern, error_pattern), variants in variants_by_pattern.items():
        if not (match := re.search(pattern, stripped_sql, re.IGNORECASE)):
            continue
        if error_pattern:
            matches_error = bool(re.search(error_pattern, str(error)))
        else:
            matches_error = is_syntax_error or object_name.partition(".")[0] in _WORD.findall(match[0].lower())
        if matches_error:
            start = max(0, match.start() - MATCH_CONTEXT_LENGTH)
            surrounding_sql = stripped_sql[start : match.end() + MATCH_CONTEXT_LENGTH]
            replacements.append(select_closest_replacement(variants, surrounding_sql))
            replaced_patterns.append(pattern)
    for call in islice(_iter_unsupported_function_calls(differences, sql), MAX_CALLS):
        name = call[1].lower()
        arguments = sql[call.end() : call.end() + MAX_CALL_LENGTH]
        if any(re.match(pattern, call[0] + arguments, re.IGNORECASE) for pattern in replaced_patterns):
            continue  # A syntax replacement that matches this call is more specific than the function's examples.
        if is_syntax_error or _is_error_caused_by_call(name, arguments.lower(), error):
            replacements.append(build_call_replacement(differences, name, arguments))
    return list(dict.fromkeys(replacements))[:MAX_REPLACEMENTS]


def format_replacements(dialect_title: str, replacements: list[Replacement]) -> list[str]:
    """Return one line, "instead of X write Y", for each replacement."""
    advice = ";\n".join(
        f"instead of {unsupported_sql} write {replacement_sql}" for unsupported_sql, replacement_sql in replacements
    )
    return f"In {dialect_title}, {advice}".splitlines() if advice else []


def _is_error_caused_by_call(name: str, arguments: str, error: RequestError) -> bool:
    """Return whether `error` names the function, or reports a part of its call as an unknown column or table."""
    object_name = error.object_name.lower()
    if error.kind is SqlErrorKind.UNKNOWN_COLUMN:  # the unit in DATEDIFF(day, …)
        return object_name in _TIME_UNIT.findall(arguments)
    if error.kind is SqlErrorKind.UNKNOWN_TABLE:  # a table function, or the operand in position('a' IN s)
        return object_name == name or f" in {object_name})" in arguments
    return f"'{name}'" in str(error).lower()


def _iter_unsupported_function_calls(differences: DialectDifferences, sql: str) -> Iterator[re.Match[str]]:
    """Yield a match for each call of an unsupported function, with offsets that are valid in `sql`.

    The caller needs the original arguments, because a quoted unit or format selects the replacement.
    """
    blanked_sql = blank_quotes_and_comments(sql)
    return (call for call in _CALL.finditer(blanked_sql) if call[1].lower() in differences.missing_functions)


def has_replacement_for_unknown_function(
    differences: DialectDifferences, lines: list[str], error: RequestError
) -> bool:
    """Return whether `lines` has a replacement for the function that `error` reports as unknown."""
    if error.kind is not SqlErrorKind.UNKNOWN_FUNCTION:
        return False
    # A server may report a call under another name, as date_part for extract.
    examples = [
        syntax.unsupported_sql
        for syntax in differences.syntax_replacements
        if syntax.error_pattern and re.search(syntax.error_pattern, str(error))
    ]
    examples.append(f"{error.object_name.rpartition('.')[2]}(")
    return any(f"instead of {example}" in line for example in examples for line in lines)


def suggest_identifier_quoting(catalog: Catalog, sql: str, stripped_sql: str, error: RequestError) -> list[str]:
    """Return lines about a Markdown fence, and about unquoted names that are keywords or have special characters."""
    lines = ["Send the SQL alone, without the ``` fence."] if sql.lstrip().startswith("```") else []
    stripped_sql = stripped_sql.lower()
    rules = catalog.identifier_rules
    words = set(_WORD.findall(sql.lower()))
    tables = [table for table in catalog.tables.values() if words.issuperset(_WORD.findall(table.name.name.lower()))]
    position_patterns = {table.name.name: _TABLE_POSITION for table in tables}
    for table in tables:
        for column in table.columns:
            position_patterns.setdefault(column.name, _COLUMN_POSITION)
    keywords_in_error = set(_WORD.findall(str(error).lower())) & rules.reserved_words
    quoted_names = [rules.quote_name(alias) for alias in _ALIAS.findall(stripped_sql) if alias in keywords_in_error]
    for name, position_pattern in position_patterns.items():
        lowercase_name = name.lower()
        if lowercase_name not in stripped_sql or rules.quote_name(lowercase_name) == lowercase_name:
            continue
        pattern = position_pattern if lowercase_name in rules.reserved_words else r"(?<![\w\[]){}(?!\w)"
        if not lowercase_name.isdigit() and re.search(pattern.format(re.escape(lowercase_name)), stripped_sql):
            quoted_names.append(rules.quote_name(name))
    if quoted_names:
        name_list = ", ".join(list(dict.fromkeys(quoted_names))[:MAX_LISTED_NAMES])
        lines.append(f"These names need their quotes: {name_list}")
    return lines
