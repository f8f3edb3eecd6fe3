"""Reads the optimizer's column statistics: index cardinality, and histograms if they have been collected."""

import json
from base64 import b64decode
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from dbmcp.engines.mysql.session import Session
from dbmcp.errors import RequestError
from dbmcp.model.catalog import Column, Table, TableName
from dbmcp.model.rows import NUMERIC_CATEGORIES, TypeCategory
from dbmcp.model.statistics import ColumnStatistics

# Each row starts with a schema, a table and a column. Prefix indexes are excluded: they undercount distinct values.
_CARDINALITY_SQL = """SELECT table_schema, table_name, column_name, cardinality FROM information_schema.statistics
    WHERE table_schema IN %s AND table_name IN %s
    AND seq_in_index = 1 AND sub_part IS NULL AND index_type IN ('BTREE', 'HASH') AND cardinality > 0"""
_MYSQL_HISTOGRAMS_SQL = """SELECT schema_name, table_name, column_name, histogram
    FROM information_schema.column_statistics WHERE schema_name IN %s AND table_name IN %s"""
_MARIADB_COLUMN_STATS_SQL = """SELECT db_name, table_name, column_name,
        cardinality * (1 - nulls_ratio) / NULLIF(avg_frequency, 0), nulls_ratio, min_value, max_value
    FROM mysql.column_stats JOIN mysql.table_stats USING (db_name, table_name)
    WHERE db_name IN %s AND table_name IN %s"""
# The bounds of a MySQL TIMESTAMP are not in the session's zone, and those of long strings are truncated.
_TYPES_WITH_EXACT_BOUNDS = NUMERIC_CATEGORIES | {TypeCategory.DATE, TypeCategory.TIMESTAMP}
_MAX_HISTOGRAM_STRING_LENGTH = 42  # The server truncates longer strings.


def read_statistics(session: Session, tables: Sequence[Table]) -> dict[TableName, dict[str, ColumnStatistics]]:
    """Return the available statistics of `tables`, by table name and column name."""
    tables_by_name = {table.name: table for table in tables}
    schemas_and_tables = ({name.schema for name in tables_by_name}, {name.name for name in tables_by_name})
    statistics: dict[TableName, dict[str, ColumnStatistics]] = defaultdict(dict)
    sources: list[tuple[str, Callable[..., ColumnStatistics]]] = [
        (_CARDINALITY_SQL, lambda _, cardinality: ColumnStatistics(distinct_count=float(cardinality))),
    ]
    if session.server.is_mariadb:
        sources.append((_MARIADB_COLUMN_STATS_SQL, _parse_mariadb_column_stats))
    else:
        sources.append((_MYSQL_HISTOGRAMS_SQL, _parse_mysql_histogram))
    for sql, parse_row in sources:
        with suppress(RequestError):  # An older server lacks the table, or the account may not read it.
            for schema, name, column_name, *values in session.fetch_text_rows(sql, *schemas_and_tables):
                table = tables_by_name.get(TableName("", schema, name))
                if table and (column := table.get_column(column_name)):
                    statistics[table.name][column.name] = parse_row(column, *values)
    return dict(statistics)


def _parse_mariadb_column_stats(
    column: Column, distinct_count: str, null_fraction: str, min_value: str, max_value: str
) -> ColumnStatistics:
    bounds = (min_value, max_value) if min_value and column.category in _TYPES_WITH_EXACT_BOUNDS else (None, None)
    return ColumnStatistics(
        round(float(distinct_count)) if distinct_count else None,
        float(null_fraction) if null_fraction else None,
        (),
        *bounds,
    )


def _parse_mysql_histogram(column: Column, document: str) -> ColumnStatistics:
    histogram = json.loads(document, parse_float=str, parse_int=str)  # keeps a decimal's digits
    buckets = histogram["buckets"]
    statistics = ColumnStatistics(len(buckets), float(histogram["null-values"]))
    # A singleton bucket is [value, cumulative fraction]. Any other is [min, max, cumulative fraction, distinct count].
    is_singleton = histogram["histogram-type"] == "singleton"
    if not is_singleton:
        statistics = statistics._replace(distinct_count=sum(float(bucket[3]) for bucket in buckets))
    if buckets and column.category in _TYPES_WITH_EXACT_BOUNDS:
        min_value = buckets[0][0]
        max_value = buckets[-1][0 if is_singleton else 1]
        statistics = statistics._replace(
            min_value=_decode_histogram_value(min_value, column), max_value=_decode_histogram_value(max_value, column)
        )
    lacks_labels = column.type in ("enum", "set") and not column.enum_labels  # Its buckets hold only label numbers.
    is_decodable = column.category in _TYPES_WITH_EXACT_BOUNDS or column.category is TypeCategory.TEXT
    if is_singleton and is_decodable and not lacks_labels:
        cumulative_fractions = [0.0, *(float(fraction) for _, fraction in buckets)]
        frequencies = [
            (_decode_histogram_value(bucket[0], column), cumulative_fractions[index + 1] - cumulative_fractions[index])
            for index, bucket in enumerate(buckets)
        ]
        if all(len(value) < _MAX_HISTOGRAM_STRING_LENGTH for value, _ in frequencies):
            statistics = statistics._replace(most_common_values=tuple(sorted(frequencies, key=lambda pair: -pair[1])))
    return statistics


def _decode_histogram_value(stored: str, column: Column) -> str:
    if column.type == "enum":
        return dict(enumerate(column.enum_labels, 1)).get(int(stored), "")
    if column.type == "set":
        return ",".join(label for bit, label in enumerate(column.enum_labels) if int(stored) >> bit & 1)
    if stored.startswith("base64:"):
        return b64decode(stored.rpartition(":")[2]).decode(errors="backslashreplace")
    return stored.removesuffix(".000000") if column.category is TypeCategory.TIMESTAMP else stored
