"""Reads the most frequent joins from pg_stat_statements."""

from dbmcp.engines.common.statement_statistics import (
    MAX_JOIN_STATEMENT_CHARACTERS,
    MAX_JOIN_STATEMENTS,
    MIN_JOIN_CALL_COUNT,
)
from dbmcp.engines.postgres.connection import Connection

# The view raises an error unless the library is loaded, which its settings show.
_EXTENSION_SCHEMA_SQL = """
SELECT extnamespace::regnamespace FROM pg_extension
WHERE extname = 'pg_stat_statements' AND current_setting('pg_stat_statements.max', true) IS NOT NULL
"""
# Matches `JOIN`, and a comparison of two columns: `= b.id`, `= b_id`.
_JOIN_PATTERN = r'\mjoin\M|=\s*["a-z_]'
_INTERNAL_QUERY_PATTERN = r"\m(pg_[a-z]|information_schema|dbmcp_sample)"
_FREQUENT_JOINS_SQL = f"""
SELECT query FROM {{schema}}.pg_stat_statements
WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND calls >= {MIN_JOIN_CALL_COUNT}
    AND length(query) <= {MAX_JOIN_STATEMENT_CHARACTERS} AND query ~* $1 AND query !~* $2
ORDER BY calls DESC LIMIT {MAX_JOIN_STATEMENTS}
"""


async def fetch_frequent_joins(connection: Connection) -> list[str]:
    """Return the queries that may join tables, most frequent first. The list is empty without the extension."""
    schema_rows = await connection.fetch_rows(_EXTENSION_SCHEMA_SQL)
    if not schema_rows:
        return []
    sql = _FREQUENT_JOINS_SQL.format(schema=schema_rows[0][0])
    return [query for (query,) in await connection.fetch_rows(sql, _JOIN_PATTERN, _INTERNAL_QUERY_PATTERN)]
