"""Detects category columns, which hold a few recurring values, and selects the values that may be listed."""

import re
from collections import Counter
from collections.abc import Sequence

from dbmcp.analysis.column_semantics.booleans import FLAG_TYPE
from dbmcp.analysis.column_semantics.sensitivity import is_sensitive_column
from dbmcp.identifier_tokens import split_identifier
from dbmcp.model.catalog import Column, Table
from dbmcp.model.rows import TypeCategory
from dbmcp.model.statistics import ColumnStatistics, CommonValues

MAX_CATEGORY_VALUES = 12
TRUNCATED_VALUE_COUNT = 5  # values listed for a column with more than MAX_CATEGORY_VALUES
MIN_OCCURRENCES = 5  # a rarer value may identify one person
MIN_ROW_COVERAGE = 0.8
MAX_VALUE_LENGTH = 40

_FREE_TEXT_WORD = re.compile(
    "description|comment|note|body|content|text|message|summary|url|uri|path|uuid|guid|html|bio"
)
_CATEGORY_WORD = re.compile(
    "status|state|type|kind|level|priority|category|stage|tier|role|mode|flag|active|enabled|deleted|is|has"
    "|.*(状态|类型|级别)"
)


def has_category_name(column: Column) -> bool:
    """Return whether the name of `column` suggests codes, as `status` and `is_active` do."""
    words = split_identifier(column.name) or [""]
    return words[-1] != "id" and any(map(_CATEGORY_WORD.fullmatch, (words[0], words[-1])))


def has_free_text_name(column: Column) -> bool:
    """Return whether the name of `column` suggests prose or an address, as `comments` and `page_url` do."""
    words = split_identifier(column.name) or [""]
    return _FREE_TEXT_WORD.fullmatch(words[-1].rstrip("s")) is not None


def has_category_values(value_counts: Counter[str], statistics: ColumnStatistics | None) -> bool:
    """Return whether a few short, recurring values make up most of the column."""
    if not value_counts and statistics and statistics.distinct_count and statistics.table_row_count:
        return statistics.distinct_count <= min(MAX_CATEGORY_VALUES, statistics.table_row_count / MIN_OCCURRENCES)
    common_counts = value_counts.most_common(MAX_CATEGORY_VALUES)
    covered_count = sum(
        count for value, count in common_counts if count >= MIN_OCCURRENCES and len(value) <= MAX_VALUE_LENGTH
    )
    return covered_count > 0 and covered_count >= MIN_ROW_COVERAGE * value_counts.total()


def is_category_candidate(table: Table, column: Column, has_typed_columns: bool) -> bool:
    """Return whether the name and type of `column` justify sampling it for category values."""
    if column.enum_labels or table.has_unique_key_within([column.name]) or is_sensitive_column(table, column):
        return False
    if column.category is TypeCategory.INTEGER:
        return has_category_name(column) or column.type == FLAG_TYPE
    if column.category is TypeCategory.BOOLEAN:
        return not has_typed_columns  # It may be stored as something else, such as 't'.
    return column.category is TypeCategory.TEXT and not has_free_text_name(column)


def select_common_values(
    table: Table, column: Column, value_counts: Sequence[tuple[str, float]], non_null_count: float, is_exact: bool
) -> CommonValues | None:
    """Return the values to list for `column`, or None if it is not a category or its values are sensitive.

    `value_counts` holds the most common of its `non_null_count` values. `is_exact` means that all rows were read.
    """
    ranked_counts = sorted(value_counts, key=lambda pair: (-pair[1], pair[0]))
    values = [value for value, _ in ranked_counts]
    if (column.category is TypeCategory.BOOLEAN or column.type == FLAG_TYPE) and set(values) <= {"0", "1"}:
        return None
    common_counts = {value: count for value, count in ranked_counts[:MAX_CATEGORY_VALUES] if count >= MIN_OCCURRENCES}
    if not common_counts or sum(common_counts.values()) < MIN_ROW_COVERAGE * non_null_count:
        return None
    if any(len(value) > MAX_VALUE_LENGTH for value in common_counts) or is_sensitive_column(
        table, column, common_counts
    ):
        return None
    max_values = TRUNCATED_VALUE_COUNT if len(ranked_counts) > MAX_CATEGORY_VALUES else MAX_CATEGORY_VALUES
    listed_values = list(common_counts)[:max_values]
    has_more = len(listed_values) < len(ranked_counts) or not is_exact
    return CommonValues(listed_values, has_more, is_exact)


def select_common_values_from_statistics(
    table: Table, column: Column, statistics: ColumnStatistics, row_count: int
) -> CommonValues | None:
    """Return the result of `select_common_values` for frequencies from the planner's `statistics`."""
    is_space_padded = column.type.startswith("char(")
    value_counts = [
        (value.rstrip(" ") if is_space_padded else value, frequency * row_count)
        for value, frequency in statistics.most_common_values
    ]
    non_null_count = row_count * (1 - (statistics.null_fraction or 0))
    return select_common_values(table, column, value_counts, non_null_count, is_exact=False)
