"""Reads the most frequent joins from the statement digests of performance_schema."""

from dbmcp.engines.common.statement_statistics import (
    MAX_JOIN_STATEMENT_CHARACTERS,
    MAX_JOIN_STATEMENTS,
    MIN_JOIN_CALL_COUNT,
)
from dbmcp.engines.mysql.session import Session

# Matches `JOIN`, and a comparison with a column. A digest has backticks around every name.
_JOIN_PATTERN = " join |= `"
_INTERNAL_QUERY_PATTERN = "information_schema|performance_schema|dbmcp_sample"
_FREQUENT_JOINS_SQL = f"""SELECT digest_text FROM performance_schema.events_statements_summary_by_digest
    WHERE schema_name = DATABASE() AND count_star - sum_errors >= {MIN_JOIN_CALL_COUNT}
    AND LENGTH(digest_text) <= {MAX_JOIN_STATEMENT_CHARACTERS}
    AND LOWER(digest_text) REGEXP %s AND LOWER(digest_text) NOT REGEXP %s
    ORDER BY count_star DESC LIMIT {MAX_JOIN_STATEMENTS}"""


def read_frequent_joins(session: Session) -> list[str]:
    """Return the queries that may join tables, most frequent first. Raise RequestError if access is denied."""
    rows = session.fetch_text_rows(_FREQUENT_JOINS_SQL, _JOIN_PATTERN, _INTERNAL_QUERY_PATTERN)
    # A digest abbreviates a list of values as `(...)` or `?, ...`, which is not SQL.
    return [digest.replace("(...)", "(?)").replace(", ...", "") for (digest,) in rows]
