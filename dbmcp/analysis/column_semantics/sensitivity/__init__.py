"""Decides which stored values `schema`, `profile` and hints may show by default, from column names and values."""

from collections.abc import Collection

from dbmcp.analysis.column_semantics.sensitivity import column_names, person_names, value_shapes
from dbmcp.analysis.column_semantics.sensitivity.column_names import NameClass
from dbmcp.model.catalog import Column, Table, TableName
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, TypeCategory
from dbmcp.model.semantics import Sensitivity

# In a table of people, a date column with values before this year is assumed to hold birth dates.
_BIRTH_YEAR_LIMIT = 2005
_PRIVATE_NAME_CLASSES = frozenset({NameClass.SECRET, NameClass.PERSONAL, NameClass.SENSITIVE_TOPIC})


def is_sensitive_column(table: Table, column: Column, values: Collection[str] = ()) -> bool:
    """Return whether `classify_sensitivity` rates the column PRIVATE or SECRET."""
    return classify_sensitivity(table, column, values) is not Sensitivity.PUBLIC


def classify_sensitivity(
    table: Table, column: Column, values: Collection[str] = (), is_mostly_unique: bool = False
) -> Sensitivity:
    """Return the sensitivity of `column`.

    `values` are distinct values of the column, and must include all that the caller will show. Without `values`, only
    the name and type are checked, so PUBLIC then means only that the column may be read.
    """
    if column.is_masked:  # Pseudonyms would cost tokens and carry no information.
        return Sensitivity.PRIVATE
    name_class = column_names.classify_name(table, column)
    values = [value.strip() for value in values if not value_shapes.is_placeholder(value)]
    if name_class is NameClass.SENSITIVE_TOPIC:
        return Sensitivity.PRIVATE
    if column.category is TypeCategory.BOOLEAN or (values and all(map(value_shapes.is_flag, values))):
        return Sensitivity.PUBLIC
    has_time_values = bool(values) and all(map(value_shapes.is_time, values))
    if column.category in TEMPORAL_CATEGORIES or (has_time_values and not column_names.is_password_name(column.name)):
        return Sensitivity.PRIVATE if _is_likely_birth_date_column(table, column, values) else Sensitivity.PUBLIC

    is_identifier = name_class is NameClass.IDENTIFIER
    texts = [value for value in values if not (value_shapes.is_time(value) or _is_quantity(column, value))]
    if name_class is NameClass.SECRET or any(value_shapes.is_secret(text, is_identifier) for text in texts):
        return Sensitivity.SECRET
    if name_class is NameClass.PERSONAL or any(value_shapes.is_personal(text, is_identifier) for text in texts):
        return Sensitivity.PRIVATE
    if any(_has_private_json_key(table, text) for text in texts):
        return Sensitivity.PRIVATE
    if not is_identifier and values and all(map(value_shapes.is_card_number, values)):
        return Sensitivity.PRIVATE

    alphabetic_texts = [text for text in texts if any(map(str.isalpha, text))]
    if name_class is NameClass.CATEGORY or column.enum_labels:
        # Cities and products are often named after people, so only full names count here.
        is_private = person_names.are_full_names(alphabetic_texts) or any(
            map(value_shapes.is_complex_password, alphabetic_texts)
        )
    elif person_names.are_likely_person_names(alphabetic_texts):
        is_private = True
    elif is_identifier:
        is_private = False
    elif (
        texts
        and column_names.is_likely_password_by_position(table, column)
        and not person_names.are_category_labels(texts)
    ):
        is_private = True
    else:
        is_free_text = is_mostly_unique and bool(alphabetic_texts) and column.category not in NUMERIC_CATEGORIES
        is_private_text = is_free_text and not column_names.is_lookup_label(table, column)
        is_private = is_private_text or value_shapes.are_likely_passwords(texts)
    return Sensitivity.PRIVATE if is_private else Sensitivity.PUBLIC


def is_secret_default(table: Table, column: Column, value: str) -> bool:
    """Return whether the default `value` of `column` must be withheld.

    A default is part of the schema, so it is withheld only on strong evidence of a credential.
    """
    if value_shapes.is_complex_password(value):
        return True
    is_category = column_names.classify_name(table, column) is NameClass.CATEGORY  # as in `auth_method = 'password'`
    if not is_category and value_shapes.is_common_password(value):
        return True
    return classify_sensitivity(table, column, [value]) is Sensitivity.SECRET


def can_list_json_keys(table: Table, column: Column) -> bool:
    """Return False if the keys in `column` may themselves be confidential, as those of `allergies` are."""
    return column_names.classify_name(table, column) not in (NameClass.SECRET, NameClass.SENSITIVE_TOPIC)


def is_confidential_json_key(key: str) -> bool:
    """Return whether the keys nested under `key` may be confidential, as they would be in a column of that name."""
    return not can_list_json_keys(Table(TableName("", "", "")), Column(key, "json", TypeCategory.JSON))


def _has_private_json_key(table: Table, value: str) -> bool:
    """Return whether a JSON key in `value` would be private as the name of a text column of `table`."""
    columns = (Column(key, "text", TypeCategory.TEXT) for key in value_shapes.list_json_keys(value))
    return any(column_names.classify_name(table, column) in _PRIVATE_NAME_CLASSES for column in columns)


def _is_quantity(column: Column, value: str) -> bool:
    """Return whether `value` is a number. Digits alone in a text column may be a phone number or a password."""
    return value_shapes.is_number(value) and (column.category is not TypeCategory.TEXT or "." in value)


def _is_likely_birth_date_column(table: Table, column: Column, values: Collection[str]) -> bool:
    if column_names.is_birth_name(column.name):
        return True
    if column_names.is_event_name(column.name) or not column_names.is_person_table(table):
        return False
    years = map(value_shapes.extract_year, values)
    return any(year is not None and 1900 < year < _BIRTH_YEAR_LIMIT for year in years)
