"""Detects the column that marks rows as deleted, and builds the condition that excludes those rows."""

from collections import Counter

from dbmcp.analysis.column_semantics.booleans import FALSE_SPELLINGS
from dbmcp.dialect import Dialect
from dbmcp.identifier_tokens import split_identifier
from dbmcp.model.catalog import Column
from dbmcp.model.rows import TEMPORAL_CATEGORIES, TypeCategory
from dbmcp.model.semantics import ColumnSemantics, SemanticType

_DELETION_WORDS = "deleted delete deletion del removed discarded trashed voided".split()
_PREFIXES = ("", "is", "soft", "issoft", "date", "time", "row", "record")
_SUFFIXES = ("", "at", "on", "date", "time", "datetime", "timestamp", "ts", "utc", "atutc", "flag", "flg", "ind", "yn")
# Whole names, without separators: `deleted_by`, `can_delete` and `lines_deleted` mark no row. `del_date` may be a
# delivery date, and `delete` a permission.
_NAMES = frozenset(
    {f"{prefix}{word}{suffix}" for prefix in _PREFIXES for word in _DELETION_WORDS for suffix in _SUFFIXES}
    - {"del", "deldate", "deltime", "datedel", "delete", "deletion"}
    | {"是否删除", "删除标记", "删除标志", "删除时间"}
)


def has_soft_delete_name(column_name: str) -> bool:
    """Return whether `column_name` suggests a column that marks rows as deleted, such as `deleted_at`."""
    return "".join(split_identifier(column_name)) in _NAMES


def infer_not_deleted_values(
    column: Column, semantics: ColumnSemantics, value_counts: Counter[str], has_nulls: bool, has_sample: bool
) -> tuple[str | None, ...]:
    """Return the values of `column` in rows that are not deleted, or none if it is no soft-delete column.

    None stands for NULL. `value_counts` includes placeholders.
    """
    if not has_soft_delete_name(column.name) or column.is_masked:
        return ()
    unset_values = (*semantics.placeholders, *([None] if has_nulls else []))
    if semantics.semantic_type is SemanticType.BOOLEAN:
        false_values = [value for value in value_counts if value.strip().lower() in FALSE_SPELLINGS]
        if not false_values and column.category is not TypeCategory.TEXT:
            false_values = ["0"]
        return (*false_values, *unset_values)
    # Once set, the column may hold a time, 2, or the row's own id.
    if "0" in value_counts or (column.category is TypeCategory.INTEGER and not value_counts):
        is_count = column.name.lower() == "removed" and semantics.semantic_type is not SemanticType.TIME
        return () if is_count else tuple(dict.fromkeys(("0", *unset_values)))
    if semantics.semantic_type is SemanticType.TIME or (has_sample and set(value_counts) <= set(unset_values)):
        return unset_values  # None are unset in a log of deletions.
    return ()


def build_not_deleted_condition_sql(dialect: Dialect, sql: str, column: Column, semantics: ColumnSemantics) -> str:
    """Return the condition for rows that the soft-delete `column`, written as `sql`, does not mark as deleted."""
    has_static_types = dialect.expressions.has_static_types
    conditions = []
    for value in semantics.not_deleted_values:
        if value is None:
            conditions.append(f"{sql} IS NULL")
        elif column.category is TypeCategory.BOOLEAN and has_static_types:
            conditions.append(f"{sql} = FALSE")
        elif column.category in TEMPORAL_CATEGORIES and value.startswith("0000") and has_static_types:
            conditions.append(f"{sql} = 0")  # A strict mode rejects the zero date as a literal.
        elif value == "0" and column.category is not TypeCategory.TEXT:
            conditions.append(f"{sql} = 0")
        else:
            conditions.append(f"{sql} = {dialect.identifier_rules.quote_literal(value)}")
    return conditions[0] if len(conditions) == 1 else f"({' OR '.join(conditions)})"
