"""Error recovery for a query that sqlglot cannot parse.

Only the query's structure must be understood: its CTEs, clauses, table references and subqueries. An expression that
sqlglot rejects becomes an opaque call, which keeps the names, strings and subqueries in it:

    SELECT collation for (t.s) AS c FROM t  ->  SELECT "unparsed syntax"(collation, for, t.s) AS c FROM t

The other checks read the original tokens, and the engine gets the original text and checks its syntax.
"""

from dbmcp.guard.recovery.nodes import UnrecoverableSyntaxError
from dbmcp.guard.recovery.queries import recover_query

__all__ = ["UnrecoverableSyntaxError", "recover_query"]
