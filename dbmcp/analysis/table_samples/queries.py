"""Builds the SQL that counts and samples a table's rows."""

from collections.abc import Sequence
from typing import NamedTuple

from dbmcp.analysis.sampling import (
    SCHEMA_FULL_SCAN_ROWS,
    TABLE_SAMPLE_CELLS,
    TABLE_SAMPLE_COLUMNS,
    TABLE_SAMPLE_ROWS,
    build_sample_sql,
    build_sample_subquery,
)
from dbmcp.analysis.table_samples.sample import MAX_JSON_LENGTH
from dbmcp.dialect import Dialect
from dbmcp.model.catalog import Column, Table
from dbmcp.model.health import SAMPLE_ALIAS
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, TypeCategory

_SHORT_VALUE_CATEGORIES = NUMERIC_CATEGORIES | TEMPORAL_CATEGORIES | {TypeCategory.BOOLEAN}


class SampleQuery(NamedTuple):
    """The columns and rows to read from one table."""

    table: Table
    columns: Sequence[Column]
    row_count: int  # of the table, capped at `get_count_limit`
    spread_from_sql: str = ""  # from `iter_spread_samples`

    @property
    def max_rows(self) -> int:
        """The size of the sample, which is smaller for a wide table."""
        return min(TABLE_SAMPLE_ROWS, TABLE_SAMPLE_CELLS // max(1, len(self.columns)))


def list_sampled_columns(table: Table) -> list[Column]:
    """Return the columns of `table` that a sample includes."""
    columns = [
        column
        for column in table.columns
        if not column.is_masked and (column.category is not TypeCategory.BYTES or not column.type)
    ]
    return columns[:TABLE_SAMPLE_COLUMNS]


def is_large_table(table: Table) -> bool:
    """Return whether the row estimate of `table` is too high to count its rows."""
    return (table.row_estimate or 0) > SCHEMA_FULL_SCAN_ROWS


def get_count_limit(table: Table) -> int:
    """Return the row count at which counting stops. A large `table` is counted too: its estimate may be stale."""
    return (TABLE_SAMPLE_ROWS if is_large_table(table) else SCHEMA_FULL_SCAN_ROWS) + 1


def build_table_sql(dialect: Dialect, table: Table) -> str:
    """Return the qualified and quoted name of `table`."""
    return ".".join(dialect.identifier_rules.quote_name(part) for part in table.name if part)


def build_row_counts_sql(dialect: Dialect, tables: Sequence[Table]) -> str:
    """Return a query whose only row has the row count of each of `tables`, capped at `get_count_limit`."""
    sources = (
        build_sample_subquery("1 AS one", build_table_sql(dialect, table), get_count_limit(table)) for table in tables
    )
    return "SELECT " + ", ".join(f"(SELECT count(*) FROM {source})" for source in sources)


def build_sampled_value_sql(dialect: Dialect, sql: str, column: Column) -> str:
    """Return `sql` with a bounded length, in a type that is the same for all columns."""
    expressions = dialect.expressions
    if expressions.has_static_types and column.category in _SHORT_VALUE_CATEGORIES:
        return expressions.build_text_cast_sql(expressions.build_groupable_value_sql(sql, column))
    value_sql = expressions.build_groupable_value_sql(sql, column) if expressions.has_static_types else sql
    return expressions.build_truncated_text_sql(value_sql, column, MAX_JSON_LENGTH)


def build_samples_sql(dialect: Dialect, queries: Sequence[SampleQuery]) -> str:
    """Return one UNION ALL for `queries`. Each row has the index of its query, then its values, then NULL padding."""
    quote = dialect.identifier_rules.quote_name
    column_count = max(len(query.columns) for query in queries)
    selects = []
    for index, query in enumerate(queries):
        values = [build_sampled_value_sql(dialect, quote(column.name), column) for column in query.columns]
        values += ["NULL"] * (column_count - len(values))
        selects.append(f"SELECT {index}, {', '.join(values)} FROM ({_build_rows_sql(dialect, query)}) {SAMPLE_ALIAS}")
    return " UNION ALL ".join(selects)


def _build_rows_sql(dialect: Dialect, query: SampleQuery) -> str:
    """Return a query for all rows of a small table, or else for rows from its start, middle and end."""
    quote = dialect.identifier_rules.quote_name
    table = query.table
    table_sql = build_table_sql(dialect, table)
    names = ", ".join(quote(column.name) for column in query.columns)
    if query.spread_from_sql:
        return build_sample_sql(names, query.spread_from_sql, 3 * query.max_rows)
    if query.row_count <= query.max_rows:
        return build_sample_sql(names, table_sql, query.max_rows + 1)

    part_size = query.max_rows // 3
    row_count = SCHEMA_FULL_SCAN_ROWS if query.row_count == get_count_limit(table) else query.row_count
    middle_offset = (row_count - part_size) // 2
    if has_sortable_key(table):
        ascending = f"{table_sql} ORDER BY {', '.join(map(quote, table.primary_key))}"
        descending = f"{table_sql} ORDER BY {', '.join(f'{quote(name)} DESC' for name in table.primary_key)}"
        parts = [(ascending, 0), (ascending, middle_offset), (descending, 0)]
    else:
        parts = [(table_sql, 0), (table_sql, middle_offset), (table_sql, row_count - part_size)]
    return " UNION ALL ".join(
        f"SELECT * FROM ({build_sample_sql(names, from_sql, part_size)} OFFSET {offset}) part"
        for from_sql, offset in parts
    )


def has_sortable_key(table: Table) -> bool:
    """Return whether the last rows of `table` can be read through the index of its primary key."""
    columns = list(map(table.get_column, table.primary_key))
    return bool(columns) and all(column and not column.is_masked for column in columns)
