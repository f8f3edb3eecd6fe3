"""Detects stored values that stand for a missing value, such as `N/A` and `0000-00-00`."""

import re
from collections.abc import Collection

from dbmcp.identifier_tokens import has_word
from dbmcp.model.catalog import Column

_UNAMBIGUOUS = frozenset({"", "n/a", "#n/a", "n.a.", "null", "(null)", "<null>", "\\n", "<na>"})
_SYMBOLS = frozenset({"-", "--", "---", "–", "—", "?", "."})
# Among numbers or times these are placeholders. Among other text they may be categories or names.
_WORDS = frozenset({"na", "nan", "nat", "none", "nil", "unknown", "missing", "undefined", "tbd", "not available"})
# The zero date, and the limits of the date types.
_SENTINEL_DATE = re.compile(r"(0000-00-00|00/00/0000|0001-01-01)([ t][0:.]+(z|[-+][\d:]+)?)?|9999-12-31([ t].*)?")
_ALPHABETIC_CODE = re.compile("[A-Z]{2,5}|[A-Za-z]{1,2}")


def is_placeholder_candidate(value: str) -> bool:
    """Return whether `value` is a placeholder if the other values are numbers, times, booleans or JSON."""
    text = value.strip().lower()
    return text in _UNAMBIGUOUS or text in _SYMBOLS or text in _WORDS or _SENTINEL_DATE.fullmatch(text) is not None


def is_text_placeholder(column: Column, candidate: str, other_values: Collection[str]) -> bool:
    """Return whether `candidate` is a placeholder in a column whose `other_values` are plain text."""
    text = candidate.strip()
    if text.lower() in _UNAMBIGUOUS or _SENTINEL_DATE.fullmatch(text.lower()):
        return True
    if not other_values:
        return False
    if text in _SYMBOLS:  # Beside `+`, `-` is a sign.
        return all(any(map(str.isalnum, value)) for value in other_values)
    if text != "NA" or has_word(column.name, "country", "region", "continent"):
        return False
    # Beside `DE` or `EMEA`, `NA` is Namibia or North America.
    code_count = sum(_ALPHABETIC_CODE.fullmatch(value.strip()) is not None for value in other_values)
    return 2 * code_count < len(other_values)
