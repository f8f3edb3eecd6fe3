"""The index features of a dialect, and the DDL for a proposed index."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from dbmcp.model.catalog import Catalog, Column, Index, Table, TableName
from dbmcp.model.rows import TypeCategory


class IndexKeyPart(NamedTuple):
    """One column or expression of an index key."""

    column: str
    expression: str = ""  # an expression on `column`, to index instead of it
    order: str = ""  # such as `DESC`
    is_for_prefix_match: bool = False  # must support LIKE 'abc%'
    has_long_values: bool = False  # holds values of more than `IndexCapabilities.max_key_characters` characters


class ProposedIndex(NamedTuple):
    """An index that does not exist yet, with the statement that creates it."""

    table: TableName
    name: str
    definition: str  # the SQL after the table's name, such as `(a, b DESC)`
    ddl: str


class IndexCapabilities:
    """The index features of standard SQL. Each dialect overrides what differs."""

    max_name_bytes = 63
    max_key_characters: int | None = None  # the length of the longest value that is certain to fit in a key
    includes_primary_key = False  # every index implicitly contains the primary key
    supports_expression_indexes = False
    supports_null_ordering = False  # a key accepts NULLS FIRST or LAST
    is_case_insensitive = False  # strings are compared case-insensitively by default
    # If comparison with a number converts strings: a condition that is true if `{0}` is a string such as 007 or 7.0.
    noncanonical_number_sql = ""
    widens_integers = False  # comparing an integer with a fraction converts the integer
    fixed_order_join = ""  # if the planner ignores LIMIT when ordering joins: the join that keeps the written order
    non_iso_date_sql = ""  # if dates are strings: a condition that is true if `{0}` does not start with an ISO date
    has_exact_decimals = True  # False if decimals are stored as floats
    casts_to_one_char = False  # a cast to CHAR without a length keeps only the first character
    substring_search_advice = "a full-text index"  # the index type that supports LIKE '%abc%'
    index_only_scan_condition = ""  # the precondition for an index-only scan of the table `{}`
    hypothetical_index_tool = ""  # the tool that evaluates a proposed index without building it
    unverified_reason = "this engine cannot try an index without building it"
    refresh_statistics_sql = "ANALYZE {}"

    def propose_index(
        self, catalog: Catalog, table: Table, keys: Sequence[IndexKeyPart], used_names: Collection[str] = ()
    ) -> ProposedIndex:
        """Return an index on `keys` with an unused name. Its DDL is executable and has no final semicolon."""
        quote = catalog.identifier_rules.quote_name
        name = self._generate_unused_index_name(catalog, table, keys, used_names)
        definition = self.build_index_definition_sql(table, keys, quote)
        table_sql = catalog.format_table_name(table.name)
        ddl = f"{self.get_create_index_keywords(table)} {quote(name)} ON {table_sql} {definition}"
        return ProposedIndex(table.name, name, definition, ddl)

    def get_create_index_keywords(self, table: Table) -> str:
        """Return the keywords that precede the index name in the DDL for `table`."""
        return "CREATE INDEX"

    def describe_index_build_impact(self, table: Table) -> str:
        """Return how building an index on `table` affects other sessions, or an empty string."""
        return ""

    def describe_invisible_index(self, catalog: Catalog, table: Table, index: Index) -> str:
        """Return the finding for an `index` that fits a query but is invisible to the planner."""
        return f"{index.name} fits but is invisible to the planner"

    def build_index_definition_sql(
        self, table: Table, keys: Sequence[IndexKeyPart], quote: Callable[[str], str]
    ) -> str:
        """Return the parenthesized key list of CREATE INDEX, such as `(a, (lower(b)) DESC)`."""
        parts = []
        for key in keys:
            key_sql = f"({key.expression})" if key.expression else quote(key.column)
            suffix = self.build_key_part_suffix_sql(table, key, keys)
            parts.append(f"{key_sql}{suffix} {key.order}".rstrip())
        return f"({', '.join(parts)})"

    def build_key_part_suffix_sql(self, table: Table, key: IndexKeyPart, keys: Sequence[IndexKeyPart]) -> str:
        """Return the prefix length, collation or operator class that `key` needs, or an empty string."""
        return ""

    def can_index(self, column: Column) -> bool:
        """Return whether the type of `column` can be part of an index key."""
        return column.category is not TypeCategory.JSON

    def can_index_full_value(self, column: Column) -> bool:
        """Return whether an index stores complete values of `column`, and so can return rows in its order."""
        return True

    def _generate_unused_index_name(
        self, catalog: Catalog, table: Table, keys: Sequence[IndexKeyPart], used_names: Collection[str]
    ) -> str:
        reserved_names = {name.lower() for name in used_names}
        for other in catalog.tables.values():
            if (other.name.catalog, other.name.schema) == (table.name.catalog, table.name.schema):
                reserved_names.add(other.name.name.lower())
                reserved_names.update(index.name.lower() for index in other.indexes)
        prefix = "_".join([table.name.name, *(key.column for key in keys)]).lower()
        prefix = "".join(character if character.isalnum() else "_" for character in prefix)
        prefix = prefix.encode()[: self.max_name_bytes - len("_idx999")].decode(errors="ignore")
        index_name = f"{prefix}_idx"
        number = 1
        while index_name in reserved_names:
            number += 1
            index_name = f"{prefix}_idx{number}"
        return index_name
