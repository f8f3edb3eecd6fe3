"""The index capabilities of MySQL and MariaDB, including the limits on key length."""

import re
from collections.abc import Sequence

from dbmcp.dialect.index_capabilities import IndexCapabilities, IndexKeyPart
from dbmcp.model.catalog import Catalog, Column, Index, Table
from dbmcp.model.rows import TypeCategory

MAX_KEY_CHARACTERS = 750  # InnoDB's 3,072 bytes at 4 per character, minus a margin for numbers and dates
MAX_UNPREFIXED_CHARACTERS = 255
PREFIX_LENGTH = 100
TINY_PREFIX_LENGTH = 63  # of the 255 bytes that TINYTEXT holds


class MySQLIndexCapabilities(IndexCapabilities):
    """Proposes no online DDL option: InnoDB does not block writes by default, and other storage engines reject it."""

    includes_primary_key = True
    is_case_insensitive = True
    noncanonical_number_sql = "{0} + 0 <> 0 AND {0} NOT REGEXP '^-?[1-9][0-9]*$'"
    fixed_order_join = "STRAIGHT_JOIN"
    substring_search_advice = "a FULLTEXT index and MATCH … AGAINST, which finds whole words"
    refresh_statistics_sql = "ANALYZE TABLE {}"

    def describe_invisible_index(self, catalog: Catalog, table: Table, index: Index) -> str:
        is_mariadb = catalog.server_version.startswith("MariaDB")
        state, visible_state = ("IGNORED", "NOT IGNORED") if is_mariadb else ("INVISIBLE", "VISIBLE")
        name = catalog.identifier_rules.quote_name(index.name)
        fix_sql = f"ALTER TABLE {catalog.format_table_name(table.name)} ALTER INDEX {name} {visible_state}"
        return f"{name} fits but is {state}: {fix_sql}"

    def build_key_part_suffix_sql(self, table: Table, key: IndexKeyPart, keys: Sequence[IndexKeyPart]) -> str:
        if not (column := table.get_column(key.column)):
            return ""
        if not self.can_index_full_value(column):
            return f"({TINY_PREFIX_LENGTH if column.type.startswith('tiny') else PREFIX_LENGTH})"
        total_length = 0
        for part in keys:
            if part_column := table.get_column(part.column):
                length = _get_declared_length(part_column)
                total_length += length if length <= MAX_UNPREFIXED_CHARACTERS else PREFIX_LENGTH
        if total_length > MAX_KEY_CHARACTERS and _get_declared_length(column) > PREFIX_LENGTH:
            return f"({PREFIX_LENGTH})"
        return ""

    def can_index(self, column: Column) -> bool:
        return column.category is not TypeCategory.JSON and not re.search(
            "geom|point|linestring|polygon|vector", column.type
        )

    def can_index_full_value(self, column: Column) -> bool:
        return _get_declared_length(column) <= MAX_UNPREFIXED_CHARACTERS


def _get_declared_length(column: Column) -> int:
    """Return 12 for `varchar(12)`, 65,536 for any TEXT or BLOB type, and 0 for a type that is not a string."""
    if re.match(r"\w*(text|blob)", column.type):
        return 2**16
    length_match = re.match(r"(?:var)?(?:char|binary)\((\d+)", column.type)
    return int(length_match[1]) if length_match else 0


INDEX_CAPABILITIES = MySQLIndexCapabilities()
