"""The Dialect of SQLite, and its identifier rules."""

from sqlglot import exp

from dbmcp.dialect import Dialect
from dbmcp.engines.sqlite.dialect.differences import DIFFERENCES
from dbmcp.engines.sqlite.dialect.expressions import EXPRESSIONS
from dbmcp.engines.sqlite.dialect.guard_rules import GUARD_RULES
from dbmcp.engines.sqlite.dialect.index_capabilities import INDEX_CAPABILITIES
from dbmcp.model.identifiers import IdentifierRules
lazy from dbmcp.engines.sqlite.dialect.number_conversion import SQLiteNumberConverter

# The keywords that SQLite does not accept as unquoted identifiers.
_RESERVED_WORDS = """
add all alter and as autoincrement between case cast check collate commit constraint create current_date
current_time current_timestamp default deferrable delete distinct drop else escape except exists foreign from group
having in index insert intersect into is isnull join limit not nothing notnull null on or order primary raise
references returning select set table then to transaction union unique update using values when where
"""

IDENTIFIER_RULES = IdentifierRules("sqlite", frozenset(_RESERVED_WORDS.split()))
DIALECT = Dialect(
    "SQLite",
    IDENTIFIER_RULES,
    GUARD_RULES,
    EXPRESSIONS,
    DIFFERENCES,
    INDEX_CAPABILITIES,
    create_number_converter=lambda: SQLiteNumberConverter(),
    binary_comparison_template="{} COLLATE BINARY",
    # sqlglot writes a cast to a date as date().
    node_templates={exp.Cast: "CAST({this} AS {to})"},
)
