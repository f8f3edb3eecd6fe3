"""Counts the rows that are exact copies of an earlier row."""

from collections.abc import Sequence

from dbmcp.analysis import sampling
from dbmcp.analysis.profile.column_reader import ColumnReader
from dbmcp.analysis.profile.source import ProfileSource
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.dialect import Dialect
from dbmcp.errors import CallTimeoutError, PolicyError, RequestError
from dbmcp.model.catalog import Column
from dbmcp.model.profile import ColumnProfile
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES


async def count_duplicate_rows(
    source: ProfileSource, reader: ColumnReader, profiles: Sequence[ColumnProfile]
) -> int | None:
    """Return the number of rows read minus the number of distinct ones, or None if they cannot be compared.

    `profiles` has the counts of the columns that have been read. All columns of `source` are compared.
    """
    database, dialect = source.database, source.database.dialect
    if reader.row_count < 2 or _has_unique_columns(source, reader.row_count, profiles):
        return 0
    if not all(map(dialect.expressions.can_group_by, source.table.columns)):
        return None
    values_sql = ", ".join(
        f"{_build_exact_value_sql(dialect, column)} AS c{index}" for index, column in enumerate(source.table.columns)
    )
    sample = sampling.build_sample_subquery(values_sql, reader.from_sql, reader.max_rows, "sample_rows")
    group_keys = ", ".join(f"c{index}" for index in range(len(source.table.columns)))
    groups_sql = f"SELECT count(*) AS n FROM {sample} GROUP BY {group_keys} HAVING count(*) > 1"
    try:
        async with enforce_timeout(get_remaining_seconds() / 2):
            result = await database.run_internal_query(f"SELECT sum(n - 1) FROM ({groups_sql}) duplicate_rows")
    except RequestError, PolicyError, CallTimeoutError:
        return None
    return int(str(result.rows[0][0] or 0))


def _has_unique_columns(source: ProfileSource, row_count: int, profiles: Sequence[ColumnProfile]) -> bool:
    """Return whether a column's distinct count, or a unique key without NULLs, rules out duplicate rows."""
    is_exact = source.database.dialect.expressions.has_exact_distinct_count
    if is_exact and any(profile.distinct_count == row_count for profile in profiles):
        return True
    # A key does not cover the rows of the tables that inherit from its table.
    if any(source.table.name in table.parents for table in source.catalog.tables.values()):
        return False
    return source.table.has_unique_key_within(
        [profile.column.name for profile in profiles if profile.non_null_count == row_count]
    )


def _build_exact_value_sql(dialect: Dialect, column: Column) -> str:
    """Return an expression that is equal in two rows only if their values are identical, whatever the collation."""
    sql = dialect.expressions.build_groupable_value_sql(dialect.identifier_rules.quote_name(column.name), column)
    is_scalar = column.category in NUMERIC_CATEGORIES | TEMPORAL_CATEGORIES
    return sql if is_scalar and dialect.expressions.has_static_types else dialect.binary_comparison_template.format(sql)
