"""Quotes text for the statements that load files."""

from collections.abc import Iterable


def quote_literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def quote_literals(texts: Iterable[object]) -> str:
    """Return `texts` as a comma-separated list of string literals."""
    return ", ".join(map(quote_literal, texts))


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
