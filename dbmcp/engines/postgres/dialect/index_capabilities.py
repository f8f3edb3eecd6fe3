"""PostgreSQL's index capabilities and CREATE INDEX syntax."""

from collections.abc import Callable, Sequence

from dbmcp.dialect.index_capabilities import IndexCapabilities, IndexKeyPart
from dbmcp.model.catalog import Column, Table

_UNORDERED_TYPES = frozenset("json xml point line lseg box path polygon circle xid cid".split())


class PostgresIndexCapabilities(IndexCapabilities):
    """Proposes B-tree indexes, hash indexes for long values, and pattern operator classes for LIKE prefixes."""

    max_key_characters = 650  # a B-tree entry holds up to 2,704 bytes, and a character takes up to 4
    supports_expression_indexes = True
    supports_null_ordering = True
    widens_integers = True
    casts_to_one_char = True
    substring_search_advice = "a GIN index with pg_trgm's gin_trgm_ops"
    index_only_scan_condition = "the rows are vacuumed: after a load or many changes, run VACUUM {}"
    hypothetical_index_tool = "HypoPG"
    unverified_reason = "that takes the hypopg extension"

    def get_create_index_keywords(self, table: Table) -> str:
        return "CREATE INDEX" if table.partitions else "CREATE INDEX CONCURRENTLY"

    def describe_index_build_impact(self, table: Table) -> str:
        return "blocks writes while it builds: a partitioned table has no CONCURRENTLY" if table.partitions else ""

    def build_index_definition_sql(
        self, table: Table, keys: Sequence[IndexKeyPart], quote: Callable[[str], str]
    ) -> str:
        method_sql = "USING hash " if keys[0].has_long_values else ""
        return method_sql + super().build_index_definition_sql(table, keys, quote)

    def build_key_part_suffix_sql(self, table: Table, key: IndexKeyPart, keys: Sequence[IndexKeyPart]) -> str:
        if not key.is_for_prefix_match:
            return ""
        column = table.get_column(key.column)
        is_blank_padded = column and not key.expression and column.type.startswith(("char(", "character(", "bpchar"))
        return " bpchar_pattern_ops" if is_blank_padded else " text_pattern_ops"

    def can_index(self, column: Column) -> bool:
        return column.type.removesuffix("[]") not in _UNORDERED_TYPES


INDEX_CAPABILITIES = PostgresIndexCapabilities()
