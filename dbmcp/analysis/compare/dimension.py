"""A dimension by which rows are split, and the SQL condition for one of its values. No I/O."""

import re
from typing import NamedTuple

from dbmcp.dialect import Dialect
from dbmcp.model.catalog import Column, Table
from dbmcp.model.rows import NUMERIC_CATEGORIES, Cell, TypeCategory

_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
_LITERAL_KEYWORDS = {TypeCategory.DATE: "DATE ", TypeCategory.TIMESTAMP: "TIMESTAMP "}


class Join(NamedTuple):
    """A many-to-one reference from the compared rows. All fields are SQL."""

    key_sql: str
    table_sql: str
    target_key_sql: str
    is_inferred: bool


class Dimension(NamedTuple):
    """An expression on the compared rows or, with `join`, on the row that each references."""

    label: str
    sql: str
    join: Join | None = None
    # The columns under whose names its values must be harmless. Empty if the caller asked for the dimension.
    origins: tuple[tuple[Table, Column], ...] = ()


def format_literal(dialect: Dialect, value: Cell, category: TypeCategory) -> str:
    """Return `value`, from a result column of `category`, as an SQL literal."""
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if not isinstance(value, str):
        return str(value)
    literal = dialect.identifier_rules.quote_literal(value)
    if not dialect.expressions.has_static_types:
        return literal
    if category is TypeCategory.BOOLEAN and not value.isdigit():
        return "TRUE" if value in ("t", "true") else "FALSE"
    if category in (*NUMERIC_CATEGORIES, TypeCategory.BOOLEAN) and _NUMBER.fullmatch(value):
        return value
    return _LITERAL_KEYWORDS.get(category, "") + literal


def build_equality_sql(sql: str, literal: str) -> str:
    """Return `sql = literal`, or `sql IS NULL`."""
    return f"{sql} IS NULL" if literal == "NULL" else f"{sql} = {literal}"


def format_condition_label(dimension: Dimension, literal: str) -> str:
    """Return a short form of the condition, such as `users.country = 'DE'`, which need not be valid SQL."""
    return build_equality_sql(dimension.label, literal)


def build_condition_sql(dimension: Dimension, literal: str) -> str:
    """Return the condition on the compared table alone that `dimension` equals `literal`.

    Through a join it is `user_id IN (SELECT id FROM users WHERE country = 'DE')`.
    """
    if not (join := dimension.join):
        return build_equality_sql(dimension.sql, literal)
    keys_sql = f"SELECT {join.target_key_sql} FROM {join.table_sql} WHERE {dimension.sql}"
    if literal == "NULL":  # This includes the rows that reference nothing.
        return f"({join.key_sql} IN ({keys_sql} IS NOT NULL)) IS NOT TRUE"
    return f"{join.key_sql} IN ({keys_sql} = {literal})"
