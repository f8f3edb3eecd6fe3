"""Detects booleans that are stored as text or as integers."""

from collections import Counter

from dbmcp.identifier_tokens import split_identifier
from dbmcp.model.catalog import Column
from dbmcp.model.rows import TypeCategory
from dbmcp.model.semantics import BooleanFormat

FLAG_TYPE = "tinyint(1)"  # usually holds 0 or 1
TRUE_SPELLINGS = frozenset("true t yes y 1 on ja oui si sí sim да 是".split())
FALSE_SPELLINGS = frozenset("false f no n 0 off nein non não нет 否".split())
# Alone, `F` may be a sex, `N` a direction and `NO` a country. These spellings have no other meaning.
_UNAMBIGUOUS_SPELLINGS = frozenset({"true", "false", "yes"})
_MIN_DIGIT_ROWS = 20  # a count may be 0 or 1 in fewer rows by chance
_FLAG_WORDS = frozenset("is has can flag active enabled disabled deleted".split())


def infer_boolean_format(column: Column, value_counts: Counter[str]) -> BooleanFormat | None:
    """Return the spellings of true and false among the values, or None if the values are not booleans."""
    spellings = {value.strip().lower() for value in value_counts}
    if not spellings or not spellings <= TRUE_SPELLINGS | FALSE_SPELLINGS:
        return None
    true_values = tuple(value for value, _ in value_counts.most_common() if value.strip().lower() in TRUE_SPELLINGS)
    false_values = tuple(value for value, _ in value_counts.most_common() if value not in true_values)
    if spellings <= {"0", "1"}:
        is_conclusive = len(spellings) == 2 and value_counts.total() >= _MIN_DIGIT_ROWS
    else:
        is_conclusive = bool(true_values and false_values) or bool(spellings & _UNAMBIGUOUS_SPELLINGS)
    return BooleanFormat(true_values, false_values) if is_conclusive or is_declared_flag(column) else None


def is_declared_flag(column: Column) -> bool:
    """Return whether the type or the name of `column` suggests a boolean, as in `is_active`."""
    if column.category is TypeCategory.BOOLEAN or column.type == FLAG_TYPE:
        return True
    words = split_identifier(column.name)
    return not _FLAG_WORDS.isdisjoint(words[:1] + words[-1:])
