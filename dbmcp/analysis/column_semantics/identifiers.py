"""Detects columns that identify a row, another entity or a tenant."""

import re
from collections.abc import Collection

from dbmcp.identifier_tokens import ends_with_word, split_identifier
from dbmcp.model.catalog import Column, Table

SURROGATE_KEY_SUFFIXES = frozenset({"id", "key", "fk", "sk", "pk", "ref"})
NATURAL_KEY_SUFFIXES = frozenset({"uuid", "guid", "code", "cd", "no", "nr", "num", "nbr", "number"})
_IDENTIFIER_WORDS = (
    *SURROGATE_KEY_SUFFIXES,
    *NATURAL_KEY_SUFFIXES - {"num"},  # `item_num` is as often a count
    *"sku ean upc isbn barcode zip zipcode postcode postal phone telephone mobile fax ssn version 编号 编码".split(),
)
_NATURAL_KEY_WORDS = ("name", "first name", "last name", "user name", "full name", "surname", "title", "email")
_TENANT_NAME = re.compile("(tenant|org|organi[sz]ation|workspace)(id|uuid|key|code)|tenant|租户(id|编号)")
# These are often ordinary references, so they need the evidence of the table's keys.
_POSSIBLE_TENANT_NAME = re.compile("(account|company|site|shop|team|client)(id|uuid)")
_MIN_TENANT_INDEXES = 2
_GENERATED_ID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{24,64}", re.IGNORECASE)


def is_key_column(table: Table, column: Column) -> bool:
    """Return whether `column` is the whole primary key, is a part of a foreign key, or is named as one."""
    if ends_with_word(column.name, "id"):
        return True
    return table.primary_key == (column.name,) or any(column.name in key.columns for key in table.foreign_keys)


def has_identifier_name(column_name: str) -> bool:
    """Return whether `column_name` ends in a word such as `id`, `code` or `phone`."""
    return ends_with_word(column_name, *_IDENTIFIER_WORDS)


def has_label_name(column_name: str) -> bool:
    """Return whether `column_name` suggests the text that names its row, such as `name` or `title`."""
    return ends_with_word(column_name, "name", "title", "label") or column_name.endswith(("名称", "名"))


def has_natural_key_name(column_name: str) -> bool:
    """Return whether `column_name` suggests a label that queries use as a key, although few schemas declare it one."""
    is_label = column_name.lower() == "code" or column_name.endswith("名称")
    return is_label or ends_with_word(column_name, *_NATURAL_KEY_WORDS)


def are_generated_identifiers(values: Collection[str]) -> bool:
    """Return whether there are `values`, and all are UUIDs or long hexadecimal strings."""
    return bool(values) and all(map(_GENERATED_ID.fullmatch, values))


def is_tenant_column(table: Table, column: Column) -> bool:
    """Return whether `column` assigns each row of `table` to a tenant."""
    name = "".join(split_identifier(column.name))
    if _TENANT_NAME.fullmatch(name):
        return not table.has_unique_key_within([column.name])
    if not _POSSIBLE_TENANT_NAME.fullmatch(name):
        return False
    keys = {table.primary_key, *(index.columns for index in table.indexes)}
    return sum(len(key) > 1 and key[0] == column.name for key in keys) >= _MIN_TENANT_INDEXES
