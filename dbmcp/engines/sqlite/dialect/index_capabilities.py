"""The index features of SQLite."""

from collections.abc import Sequence

from dbmcp.dialect.index_capabilities import IndexCapabilities, IndexKeyPart
from dbmcp.model.catalog import Table


class SQLiteIndexCapabilities(IndexCapabilities):
    includes_primary_key = True
    supports_expression_indexes = True
    non_iso_date_sql = "substr({0}, 1, 10) IS NOT date({0})"
    has_exact_decimals = False
    substring_search_advice = "an FTS5 table with the trigram tokenizer"
    hypothetical_index_tool = "a copy of the schema"
    unverified_reason = "the schema needs a module, function or collation that is missing here"

    def build_key_part_suffix_sql(self, table: Table, key: IndexKeyPart, keys: Sequence[IndexKeyPart]) -> str:
        return " COLLATE NOCASE" if key.is_for_prefix_match else ""  # LIKE ignores case


INDEX_CAPABILITIES = SQLiteIndexCapabilities()
