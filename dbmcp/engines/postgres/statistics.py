"""Reads column statistics from pg_stats."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from dbmcp.engines.postgres.connection import Connection, Query
from dbmcp.engines.postgres.values import parse_server_json
from dbmcp.model.catalog import Table, TableName
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, TypeCategory
from dbmcp.model.statistics import ColumnStatistics

# The rows that include a table's partitions come last, and so replace those that do not.
_COLUMN_STATISTICS_SQL = """
SELECT schemaname, tablename, attname, n_distinct, null_frac,
    to_json(most_common_vals::text::text[]), to_json(most_common_freqs),
    (SELECT to_json(ARRAY[bounds[1], bounds[cardinality(bounds)]])
     FROM (SELECT histogram_bounds::text::text[] AS bounds OFFSET 0) histogram WHERE bounds IS NOT NULL)
FROM pg_stats WHERE schemaname = ANY ($1::name[]) AND tablename = ANY ($2::name[]) ORDER BY inherited
"""


async def fetch_column_statistics(
    connection: Connection, tables: Sequence[Table]
) -> dict[TableName, dict[str, ColumnStatistics]]:
    """Return statistics by table and column name. The result is empty if the role cannot read pg_stats."""
    tables_by_name = {table.name: table for table in tables}
    categories = {(table.name, column.name): column.category for table in tables for column in table.columns}
    query = Query(
        _COLUMN_STATISTICS_SQL, [list({name.schema for name in tables_by_name}), [name.name for name in tables_by_name]]
    )
    results, _ = await connection.fetch_batch_skipping_failures([query], optional_sql=[_COLUMN_STATISTICS_SQL])
    statistics: dict[TableName, dict[str, ColumnStatistics]] = defaultdict(dict)
    for schema, table, column, n_distinct, null_fraction, values_json, frequencies_json, bounds_json in results[
        _COLUMN_STATISTICS_SQL
    ]:
        name = TableName("", schema, table)
        if category := categories.get((name, column)):
            common_values = tuple(
                zip(
                    parse_server_json(values_json or "[]"),
                    map(float, parse_server_json(frequencies_json or "[]")),
                    strict=False,
                )
            )
            # The histogram excludes the most common values, so either may contain the minimum or the maximum.
            minimum, maximum = _find_min_and_max(
                [*parse_server_json(bounds_json or "[]"), *(value for value, _ in common_values)], category
            )
            distinct_count = _estimate_distinct_count(float(n_distinct), tables_by_name[name].row_estimate)
            statistics[name][column] = ColumnStatistics(
                distinct_count, float(null_fraction), common_values, minimum, maximum
            )
    return dict(statistics)


def _estimate_distinct_count(n_distinct: float, row_count: int | None) -> float | None:
    """Return the distinct count, or None if unknown. A negative `n_distinct` is a fraction of `row_count`."""
    distinct_count = n_distinct if n_distinct >= 0 else round(-n_distinct * (row_count or 0))
    return distinct_count or None


def _find_min_and_max(values: Sequence[str], category: TypeCategory) -> tuple[str | None, str | None]:
    sorted_values = []
    if category in NUMERIC_CATEGORIES:
        sorted_values = sorted((value for value in values if value != "NaN"), key=Decimal)
    elif category in TEMPORAL_CATEGORIES:
        # ISO dates sort as text, and so do `-infinity` and `infinity` around them.
        sorted_values = sorted(values)
    return (sorted_values[0], sorted_values[-1]) if sorted_values else (None, None)
