"""The PostgreSQL Dialect: rules and SQL expressions that need no connection."""

from dbmcp.dialect import Dialect
from dbmcp.engines.postgres.dialect.differences import DIFFERENCES
from dbmcp.engines.postgres.dialect.expressions import EXPRESSIONS
from dbmcp.engines.postgres.dialect.guard_rules import GUARD_RULES
from dbmcp.engines.postgres.dialect.index_capabilities import INDEX_CAPABILITIES
from dbmcp.model.identifiers import IdentifierRules
lazy from dbmcp.engines.postgres.dialect.number_conversion import PostgresNumberConverter

# Categories R and T of pg_get_keywords(): those that cannot name a table or a column.
_RESERVED_WORDS = """
    all analyse analyze and any array as asc asymmetric authorization binary both case cast check collate collation
    column concurrently constraint create cross current_catalog current_date current_role current_schema current_time
    current_timestamp current_user default deferrable desc distinct do else end except false fetch for foreign freeze
    from full grant group having ilike in initially inner intersect into is isnull join lateral leading left like limit
    localtime localtimestamp natural not notnull null offset on only or order outer overlaps placing primary references
    returning right select session_user similar some symmetric system_user table tablesample then to trailing true
    union unique user using variadic verbose when where window with
"""

IDENTIFIER_RULES = IdentifierRules("postgres", frozenset(_RESERVED_WORDS.split()), folds_to_lowercase=True)
DIALECT = Dialect(
    "PostgreSQL",
    IDENTIFIER_RULES,
    GUARD_RULES,
    EXPRESSIONS,
    DIFFERENCES,
    INDEX_CAPABILITIES,
    create_number_converter=lambda: PostgresNumberConverter(),
    binary_comparison_template='CAST({} AS text) COLLATE "C"',
)
