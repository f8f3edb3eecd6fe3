"""The Dialect of DuckDB, and its identifier rules."""

from dbmcp.dialect import Dialect
from dbmcp.engines.duckdb.dialect.differences import DIFFERENCES
from dbmcp.engines.duckdb.dialect.expressions import EXPRESSIONS
from dbmcp.engines.duckdb.dialect.guard_rules import GUARD_RULES
from dbmcp.model.identifiers import IdentifierRules
lazy from dbmcp.engines.duckdb.dialect.number_conversion import DuckDBNumberConverter

# The keywords in the categories `reserved` and `type_function` of duckdb_keywords().
_RESERVED_WORDS = """
all analyse analyze and anti any array as asc asof asymmetric at authorization binary both by case cast check collate
collation column columns concurrently constraint create cross default deferrable desc describe distinct do else end
except false fetch for foreign freeze from full generated glob group having ilike in initially inner intersect into is
isnull join lambda lateral leading left like limit map natural not notnull null offset on only or order outer overlaps
pivot pivot_longer pivot_wider placing positional primary qualify references returning right select semi show similar
some struct summarize symmetric table tablesample then to trailing true try_cast tuple union unique unpack unpivot using
variadic verbose when where window with
"""

# Identifiers are case-insensitive, quoted or not.
IDENTIFIER_RULES = IdentifierRules("duckdb", frozenset(_RESERVED_WORDS.split()))

DIALECT = Dialect(
    "DuckDB",
    IDENTIFIER_RULES,
    GUARD_RULES,
    EXPRESSIONS,
    DIFFERENCES,
    create_number_converter=lambda: DuckDBNumberConverter(),
    binary_comparison_template="encode(CAST({} AS text))",
)
