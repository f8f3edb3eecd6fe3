"""Resolves table and column names in tool arguments to catalog objects, and suggests similar names."""

import re
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

from dbmcp.errors import RequestError, SqlErrorKind
from dbmcp.escaping import escape_control_characters
from dbmcp.model.catalog import Catalog, Column, Table
from dbmcp.model.identifiers import IdentifierRules

MAX_LISTED_NAMES = 40
MAX_SUGGESTED_TABLES = 5

_QUOTE_PAIRS = ('""', "``", "[]", "''")
# One part of a dotted name: in double quotes, backticks or brackets, else bare.
_NAME_PART = re.compile(r"""\s*(?:"((?:[^"]|"")*)"|`((?:[^`]|``)*)`|\[([^\]]*)\])\s*(?:\.|$)|([^.]+)(?:\.|$)""")


def resolve_table(catalog: Catalog, text: str) -> Table:
    """Return the table that `text` names, in any letter case, quoted or not, with or without its schema.

    The spelling that the `schema` tool shows takes precedence. Raises RequestError if `text` is unknown or ambiguous.
    """
    text = text.strip()
    tables_by_sql_name = {catalog.format_table_name(table.name): table for table in list_matching_tables(catalog, text)}
    normalizers: list[Callable[[str], object]] = [
        str,
        escape_control_characters,
        _split_qualified_name,
        lambda name: _split_qualified_name(name.lower()),
        lambda name: None,  # matches every candidate, so it succeeds if there is exactly one
    ]
    for normalize in normalizers:
        matches = [table for name, table in tables_by_sql_name.items() if normalize(name) == normalize(text)]
        if len(matches) == 1:
            return matches[0]
    if tables_by_sql_name:
        candidates = ", ".join(list(tables_by_sql_name)[:MAX_LISTED_NAMES])
        raise RequestError(escape_control_characters(f"Table name {text} is ambiguous: {candidates}. Name one."))
    similar_names = find_similar_names(_split_qualified_name(text)[-1], (name.name for name in catalog.tables))
    similar_tables = [table for name in similar_names for table in catalog.find_tables_by_name(name)]
    nearest = [catalog.format_table_name(table.name) for table in similar_tables[:MAX_SUGGESTED_TABLES]]
    suggestion = f"Nearest: {', '.join(nearest)}." if nearest else "Find it with schema(search=…)."
    message = escape_control_characters(f"No table {text[:200]}. {suggestion}")
    raise RequestError(message, SqlErrorKind.UNKNOWN_TABLE, text)


def list_matching_tables(catalog: Catalog, text: str) -> list[Table]:
    """Return every table that `text` may name. The list may contain duplicates."""
    text = text.strip()
    parts = _split_qualified_name(text)
    tables = [*catalog.find_tables_by_name(text), *catalog.find_tables_by_name(".".join(parts))]
    for split_index in range(1, min(len(parts), 10)):
        qualifier = "." + ".".join(parts[:split_index]).lower()
        candidates = catalog.find_tables_by_name(".".join(parts[split_index:]))
        tables += [
            table for table in candidates if f".{table.name.catalog}.{table.name.schema}".lower().endswith(qualifier)
        ]
    if "\\" in text:  # The `schema` tool shows control characters as backslash escapes.
        tables += [
            table
            for name, table in catalog.tables.items()
            if escape_control_characters(catalog.format_table_name(name)) == text
        ]
    return tables


def find_column_by_name(table: Table, text: str) -> Column | None:
    """Return the column that all of `text` names, bare or in any kind of quotes, or None.

    Unlike in `resolve_column`, `text` may be an SQL expression, so it is not split at dots: `"a"."b"` is not column
    `a.b`.
    """
    name = text.strip()
    if column := table.get_column(text) or table.get_column(name):
        return column
    if len(name) > 2 and name[0] + name[-1] in _QUOTE_PAIRS:
        return table.get_column(name[1:-1].replace(name[-1] * 2, name[-1]))
    return None


def resolve_column(catalog: Catalog, table: Table, text: str) -> Column:
    """Return the column of `table` that `text` names. Raises RequestError, listing the columns, if there is none."""
    for column in table.columns:
        if escape_control_characters(catalog.identifier_rules.quote_name(column.name)) == text.strip():
            return column
    if loose_match := table.get_column(text) or table.get_column(".".join(_split_qualified_name(text.strip()))):
        return loose_match
    names = [column.name for column in table.columns]
    column_list = format_name_list(catalog.identifier_rules, sort_similar_names_first(text, names))
    message = f"{catalog.format_table_name(table.name)} has no column {text[:200]}. It has: {column_list}"
    raise RequestError(escape_control_characters(message), SqlErrorKind.UNKNOWN_COLUMN)


def format_name_list(identifier_rules: IdentifierRules, names: Sequence[str]) -> str:
    """Return the first MAX_LISTED_NAMES of `names`, quoted and comma-separated, with `…` if there are more."""
    text = escape_control_characters(", ".join(map(identifier_rules.quote_name, names[:MAX_LISTED_NAMES])))
    return f"{text}, …" if len(names) > MAX_LISTED_NAMES else text


def sort_similar_names_first(text: str, names: Sequence[str]) -> list[str]:
    """Return `names` without duplicates, with those similar to `text` moved to the front."""
    return list(dict.fromkeys([*find_similar_names(text, names), *names]))


def find_similar_names(text: str, names: Iterable[str]) -> list[str]:
    """Return up to three of `names` that contain `text`, or differ from it by a typo, letter case or underscores."""
    names_by_key = {_normalize_for_matching(name): name for name in names}
    key = _normalize_for_matching(text[:200])
    substring_matches = sorted((name_key for name_key in names_by_key if len(key) > 2 and key in name_key), key=len)
    close_matches = get_close_matches(key, names_by_key, n=3, cutoff=0.7)
    return [names_by_key[name_key] for name_key in dict.fromkeys([*close_matches, *substring_matches])][:3]


def _split_qualified_name(text: str) -> list[str]:
    """`sales."a.b""c"` gives `sales` and `a.b"c`."""
    parts = [
        double_quoted.replace('""', '"') or backticked.replace("``", "`") or bracketed or bare.strip()
        for double_quoted, backticked, bracketed, bare in _NAME_PART.findall(text[:2000])
    ]
    return parts or [""]


def _normalize_for_matching(name: str) -> str:
    return name.lower().replace("_", "").replace(" ", "")
