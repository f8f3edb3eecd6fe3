"""Bounded samples of a table: their sizes, and the SQL that selects them.

A sample is either the first rows that the database returns, or rows spread over the table by the dialect. A LIMIT
bounds both, because a row estimate may be stale. The sizes differ because the tools' time budgets do.
"""

from collections.abc import AsyncIterator

from dbmcp.database import Database
from dbmcp.dialect.expressions import SAMPLE_KEY_RANGE_COUNT, SampleRequest
from dbmcp.model.catalog import Table
from dbmcp.model.health import SAMPLE_ALIAS

# The cached sample of `table_samples`, from which column semantics are inferred. A wide table gets fewer rows.
TABLE_SAMPLE_ROWS = 300
TABLE_SAMPLE_COLUMNS = 300
TABLE_SAMPLE_CELLS = 9_000

# `schema` samples every table of its reply in half a second, and lists only values that are frequent.
SCHEMA_SAMPLE_ROWS = 5_000
# Up to this size, `schema` counts a table's rows and its date ranges are exact.
SCHEMA_FULL_SCAN_ROWS = 20_000

# `profile` has the call's full timeout for one table.
PROFILE_SAMPLE_ROWS = 100_000
# Its cost grows with rows times columns: it scans a table of up to this many cells, within these row counts.
PROFILE_FULL_SCAN_CELLS = 1_500_000
PROFILE_MIN_FULL_SCAN_ROWS = 5_000
PROFILE_MAX_FULL_SCAN_ROWS = 1_000_000

# `trend` only chooses between two equivalent queries, so a rough count of a column's distinct values is enough.
CARDINALITY_SAMPLE_ROWS = 1_000
# It infers a time column's format from this many rows, and checks every value of a table up to the second size.
TIME_FORMAT_SAMPLE_ROWS = 500
TIME_FORMAT_FULL_SCAN_ROWS = 500_000

# All the hints for one statement share one second, which delays the reply to a query.
HINT_SAMPLE_ROWS = 10_000
# Up to this size, a hint may scan a table, and so prove that a value is absent.
HINT_FULL_SCAN_ROWS = 100_000
# Up to this size, a probe may repeat the joins and filters of a query.
HINT_PROBE_ROWS = 500_000
# Enough rows of a larger table to estimate the fraction of them that a join drops, or that is soft-deleted.
HINT_FRACTION_SAMPLE_ROWS = 2_000
# Nearly every row shows a column's format and whether it has a time of day, so a few rows are enough.
STORED_FORMAT_SAMPLE_ROWS = 100

# `explain` measures selectivity: a predicate that matches 0.1% of a table matches about eight of these rows.
EXPLAIN_SAMPLE_ROWS = 8_000


def build_sample_sql(columns_sql: str, from_sql: str, max_rows: int) -> str:
    """Return `SELECT a, b FROM orders LIMIT 100`. `from_sql` may end in a WHERE or an ORDER BY clause."""
    return f"SELECT {columns_sql} FROM {from_sql} LIMIT {max_rows}"


def build_sample_subquery(columns_sql: str, from_sql: str, max_rows: int, alias: str = SAMPLE_ALIAS) -> str:
    """Return the FROM item `(SELECT a, b FROM orders LIMIT 100) alias`.

    `health` excludes statements with the default alias from its statement statistics.
    """
    return f"({build_sample_sql(columns_sql, from_sql, max_rows)}) {alias}"


async def count_rows_up_to(database: Database, from_sql: str, max_rows: int, alias: str = SAMPLE_ALIAS) -> int:
    """Return the row count of `from_sql`, capped at `max_rows`. Raises as `Database.run_internal_query` does."""
    result = await database.run_internal_query(
        f"SELECT count(*) FROM {build_sample_subquery('1 AS one', from_sql, max_rows, alias)}"
    )
    return int(result.rows[0][0] or 0)


def iter_spread_samples(
    database: Database, table: Table, table_sql: str, fraction: float, key_range_count: int = SAMPLE_KEY_RANGE_COUNT
) -> AsyncIterator[str]:
    """Yield FROM clauses that each select about `fraction` of the rows spread across `table`, cheapest first.

    There may be none. Clustered keys can make a sample far smaller or larger than requested, so the caller must add
    a LIMIT, check the row count, and fall back to the next sample or to the first rows.
    """
    dialect = database.dialect
    return dialect.expressions.iter_sample_from_clauses(
        SampleRequest(
            table, table_sql, fraction, dialect.identifier_rules, database.run_internal_query, key_range_count
        )
    )
