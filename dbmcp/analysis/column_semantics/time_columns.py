"""Chooses among the time columns of a table."""

from dbmcp.analysis.column_semantics.time_names import has_time_word, is_creation_time_name, is_secondary_time_name
from dbmcp.identifier_tokens import split_identifier
from dbmcp.model.catalog import Column, Table
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, TypeCategory


def is_likely_event_time(column: Column) -> bool:
    """Return whether the type or the name of `column` suggests the time of its row's event. For use without values."""
    if column.category in TEMPORAL_CATEGORIES:
        return not is_secondary_time_name(column.name)
    is_number_or_text = column.category in NUMERIC_CATEGORIES or column.category is TypeCategory.TEXT
    if column.enum_labels or (column.type and not is_number_or_text):
        return False
    return has_time_word(column.name) and not is_secondary_time_name(column.name)


def select_default_time_columns(table: Table, time_columns: list[Column], is_select: bool = False) -> list[Column]:
    """Return those of `time_columns` that most likely date the rows of `table`. Several are a tie."""
    event_columns = [column for column in time_columns if not is_secondary_time_name(column.name)] or time_columns
    table_words = split_identifier(table.name.name.removesuffix("s"))
    # A SELECT may join tables, each with its own creation time.
    preferred_columns = [
        column
        for column in ([] if is_select else event_columns)
        if is_creation_time_name(column.name) or split_identifier(column.name)[:-1][: len(table_words)] == table_words
    ]
    best_columns = preferred_columns or event_columns
    return [column for column in best_columns if column.category in TEMPORAL_CATEGORIES] or best_columns


def rank_time_columns(table: Table, time_columns: list[Column]) -> list[Column]:
    """Return `time_columns` with the most likely default first, and times such as `updated_at` last."""
    best_columns = select_default_time_columns(table, time_columns)
    return sorted(time_columns, key=lambda column: (column not in best_columns, is_secondary_time_name(column.name)))
