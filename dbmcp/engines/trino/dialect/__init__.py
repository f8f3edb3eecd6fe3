"""The Dialect of Trino, and its identifier rules."""

from dataclasses import replace

from dbmcp.dialect import Dialect
from dbmcp.engines.trino.dialect.differences import DIFFERENCES
from dbmcp.engines.trino.dialect.expressions import EXPRESSIONS
from dbmcp.engines.trino.dialect.guard_rules import GUARD_RULES
from dbmcp.model.identifiers import IdentifierRules

_RESERVED_WORDS = """
alter and as auto between by case cast constraint create cross cube current_catalog current_date current_path
current_role current_schema current_time current_timestamp current_user deallocate delete describe distinct drop else
end escape except execute exists extract false for from full group grouping having in inner insert intersect into is
join json_array json_exists json_object json_query json_table json_value left like listagg localtime localtimestamp
natural normalize not null on or order outer prepare recursive right rollup select skip table then trim true uescape
union unnest using values when where with
"""

# Identifiers are case-insensitive, quoted or not.
IDENTIFIER_RULES = IdentifierRules("trino", frozenset(_RESERVED_WORDS.split()), requires_quoting_non_ascii=True)


def build_dialect(default_schema: str) -> Dialect:
    """Return the dialect for a connection that resolves unqualified table names in `default_schema`."""
    rules = replace(GUARD_RULES, default_schema=default_schema.lower())
    return Dialect("Trino", IDENTIFIER_RULES, rules, EXPRESSIONS, DIFFERENCES, has_cheap_reads=False)
