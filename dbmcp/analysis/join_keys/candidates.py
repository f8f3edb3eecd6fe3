"""A possible join key, and the confidence in it."""

from enum import IntEnum
from typing import NamedTuple

from dbmcp.model.catalog import Column, Table
from dbmcp.model.join_keys import JoinKey
from dbmcp.model.rows import NUMERIC_CATEGORIES, TypeCategory

# Oracle's NUMBER, and data frames with missing values, turn integer keys into decimals and floats.
_KEY_CATEGORIES = NUMERIC_CATEGORIES | {TypeCategory.TEXT, TypeCategory.BYTES, TypeCategory.DATE, TypeCategory.OTHER}


class Confidence(IntEnum):
    """How strongly a candidate is suggested before its values are checked. Lower is stronger."""

    STRONG = 0  # reported unless values contradict it
    PROBABLE = 1  # reported if values confirm it
    WEAK = 2  # reported if values confirm it, and do not match by accident
    VALUES_ONLY = 3  # its name is no evidence, so nearly all values must match


class Candidate(NamedTuple):
    """A key that names, SQL or values suggest."""

    key: JoinKey
    confidence: Confidence


def build_candidate(
    table: Table, column: Column, target: Table, target_column: Column, confidence: Confidence
) -> Candidate:
    """Return the candidate for a single-column key."""
    return Candidate(JoinKey(table.name, (column.name,), target.name, (target_column.name,)), confidence)


def has_key_type(column: Column) -> bool:
    """Return whether keys commonly have the type of `column`."""
    return column.category in _KEY_CATEGORIES and not column.enum_labels and not column.type.endswith("]")


def are_comparable(column: Column, target_column: Column) -> bool:
    """Return whether `column = target_column` needs no cast. A pseudonym equals only another pseudonym."""
    if column.is_masked != target_column.is_masked:
        return False
    if not column.type or not target_column.type:
        return True
    if column.category in NUMERIC_CATEGORIES:
        return target_column.category in NUMERIC_CATEGORIES
    if column.category is TypeCategory.OTHER:
        return column.type == target_column.type
    return column.category is target_column.category
