"""Detects lookup tables and their label columns, whose values may be shown although each occurs only once."""

from dbmcp.analysis.column_semantics.identifiers import has_label_name, is_key_column
from dbmcp.analysis.column_semantics.sensitivity.column_names import NameClass, classify_name, is_person_table
from dbmcp.analysis.search_terms import extract_terms
from dbmcp.identifier_tokens import ends_with_word, has_word
from dbmcp.model.catalog import Column, Table
from dbmcp.model.rows import TypeCategory

MAX_LABELED_TABLE_COLUMNS = 10
MAX_CODE_TABLE_COLUMNS = 3

_DESCRIPTION_WORDS = ("description", "desc", "descr", "meaning")
# A row with a key to one of these is a record about a person.
_DATA_SUBJECT_WORDS = ("user", "customer", "client", "person", "patient", "employee", "member", "student")
_PRIVATE_NAME_CLASSES = (NameClass.SECRET, NameClass.PERSONAL, NameClass.SENSITIVE_TOPIC)


def is_label_column(table: Table, column: Column) -> bool:
    """Return whether the name of `column` suggests that it names its row, as in `genre.name` and `country.country`."""
    if has_label_name(column.name):
        return True
    return extract_terms(column.name) in (extract_terms(table.name.name)[-1:], extract_terms(table.name.name))


def has_sensitive_topic(table: Table) -> bool:
    """Return whether the name of `table` makes even its categories private, as that of `diagnoses` does."""
    return _classify_table_name(table) is NameClass.SENSITIVE_TOPIC


def list_lookup_columns(table: Table) -> list[Column]:
    """Return the label and category columns of the small `table`, or [] if its rows describe people or credentials.

    Only names are checked, so the caller must still classify the sensitivity of the values.
    """
    key_columns = [column for column in table.columns if is_key_column(table, column)]
    if is_person_table(table) or _classify_table_name(table) in _PRIVATE_NAME_CLASSES:
        return []
    foreign_key_names = [column.name for column in key_columns if (column.name,) != table.primary_key]
    if any(has_word(name, *_DATA_SUBJECT_WORDS) for name in foreign_key_names):
        return []
    is_code_table = len(table.columns) <= MAX_CODE_TABLE_COLUMNS and not foreign_key_names
    return [
        column
        for column in table.columns
        if classify_name(table, column) is NameClass.CATEGORY
        or (len(table.columns) <= MAX_LABELED_TABLE_COLUMNS and is_label_column(table, column))
        or (is_code_table and ends_with_word(column.name, *_DESCRIPTION_WORDS))
    ]


def _classify_table_name(table: Table) -> NameClass:
    return classify_name(table, Column(table.name.name, "text", TypeCategory.TEXT))
