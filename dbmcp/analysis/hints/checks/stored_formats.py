"""Asks `column_semantics` how a column stores its times or numbers, for the checks whose fix must convert them."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from dbmcp.analysis.hints.context import HintContext, is_small_table
from dbmcp.analysis.sampling import HINT_SAMPLE_ROWS, STORED_FORMAT_SAMPLE_ROWS, TABLE_SAMPLE_ROWS, build_sample_sql
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.database import CATALOG_MAX_AGE_SECONDS, Database
from dbmcp.model.catalog import Column, TableName
from dbmcp.model.periods import ISO_DATE
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, Cell, TypeCategory
lazy from dbmcp.analysis.column_semantics import get_cached_semantics
lazy from dbmcp.analysis.column_semantics.inference import infer_column_semantics
lazy from dbmcp.analysis.column_semantics.numbers import build_number_conversion_sql
lazy from dbmcp.analysis.column_semantics.placeholders import is_placeholder_candidate
lazy from dbmcp.analysis.column_semantics.sensitivity import is_sensitive_column
lazy from dbmcp.analysis.column_semantics.times import (
    add_placeholders,
    build_short_time_conversion_sql,
    build_time_conversion_sql,
)
lazy from dbmcp.analysis.table_samples import get_cached_sample
lazy from dbmcp.model.semantics import ColumnSemantics, NumberFormat
lazy from dbmcp.model.time_format import TimeEncoding, TimeFormat

MAX_VALUE_LENGTH = 80  # longer than any time or number
MAX_LISTED_PLACEHOLDERS = 2

# Each entry has the time of its read. The cache saves a read for every query that sorts or compares a text column.
_column_cache: WeakKeyDictionary[Database, dict[tuple[TableName, Column], _SampledColumn]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class _SampledColumn:
    read_time: float
    distinct_values: Sequence[Cell]
    semantics: ColumnSemantics


def has_native_times(context: HintContext, origin: ColumnOrigin) -> bool:
    """Return whether the column has a date or timestamp type that the database enforces."""
    return origin.column.category in TEMPORAL_CATEGORIES and not context.differences.stores_timestamps_as_text


def may_store_text(context: HintContext, origin: ColumnOrigin) -> bool:
    """Return whether the column's type allows text or, for a numeric type, a cached sample shows some. No read."""
    column = origin.column
    if column.category is TypeCategory.TEXT or not column.type:
        return True
    if context.database.dialect.expressions.has_static_types:
        return False
    if column.category in (*NUMERIC_CATEGORIES, TypeCategory.BOOLEAN):
        semantics = get_cached_semantics(context.database, origin.table)[column.name]
        return bool(semantics.number_format or semantics.boolean_format)
    return column.category in TEMPORAL_CATEGORIES


def can_show_values(context: HintContext, origin: ColumnOrigin, values: Collection[str] = ()) -> bool:
    """Return whether a note may quote `values` of the column."""
    if not context.database.settings.sample_values or is_sensitive_column(origin.table, origin.column):
        return False
    return not is_sensitive_column(origin.table, origin.column, values)


def read_semantics(context: HintContext, origin: ColumnOrigin) -> ColumnSemantics:
    """Return what the column holds, from the cached sample of its table or else from its first distinct values."""
    sample = get_cached_sample(context.database, origin.table)
    if origin.column.is_masked or (sample and sample.row_count):
        return infer_semantics(context, origin, ())
    return _sample_column(context, origin).semantics


def read_distinct_values(context: HintContext, origin: ColumnOrigin) -> Sequence[Cell]:
    """Return the first distinct values of the column, or none if it is masked."""
    return () if origin.column.is_masked else _sample_column(context, origin).distinct_values


def _sample_column(context: HintContext, origin: ColumnOrigin) -> _SampledColumn:
    cache = _column_cache.setdefault(context.database, {})
    key = origin.table.name, origin.column
    if key in cache and time.monotonic() - cache[key].read_time < CATALOG_MAX_AGE_SECONDS:
        return cache[key]
    table, column = context.quote_table_and_column(origin)
    value_sql = f"SUBSTR({column}, 1, {MAX_VALUE_LENGTH})" if origin.column.category is TypeCategory.TEXT else column
    if origin.column.enum_labels:
        values: Sequence[Cell] = origin.column.enum_labels
    elif origin.column.category in (TypeCategory.JSON, TypeCategory.BYTES, TypeCategory.OTHER) and origin.column.type:
        values = ()
    else:
        from_sql = f"{table} WHERE {column} IS NOT NULL" if is_small_table(origin.table) else table
        head_sql = build_sample_sql(f"{value_sql} AS v", from_sql, HINT_SAMPLE_ROWS)
        sql = build_sample_sql("DISTINCT v", f"({head_sql}) AS head", TABLE_SAMPLE_ROWS)
        values = [value for (value,) in context.try_read_rows(sql, may_be_slow=not origin.table.is_stored) or ()]
    sampled_column = _SampledColumn(time.monotonic(), values, infer_semantics(context, origin, values))
    if values:
        cache[key] = sampled_column
    return sampled_column


def get_non_iso_format(semantics: ColumnSemantics) -> TimeFormat | None:
    """Return the format of the column's times, or None if it has none or the database reads them as they are."""
    time_format = semantics.time_format
    readable_encodings = (TimeEncoding.ISO, TimeEncoding.NATIVE)
    if time_format and any(variant.encoding not in readable_encodings for variant in time_format.variants):
        return time_format
    return None


def describe_format(column_sql: str, semantics: ColumnSemantics) -> str:
    """Return `sold_on is stored as MM/DD/YYYY` or `amount stores numbers as text`."""
    if semantics.time_format:
        return f"{column_sql} is stored as {semantics.time_format.name}"
    return f"{column_sql} stores numbers as text"


def build_conversion_sql(context: HintContext, origin: ColumnOrigin, column_sql: str) -> str:
    """Return the expression for the number or time in the column, or an empty string if its format is ambiguous.

    It is the short conversion if every value is readable or a placeholder, and else the one that validates each value.
    """
    dialect = context.database.dialect
    semantics = read_semantics(context, origin)
    stored_format = semantics.time_format or semantics.number_format
    if not stored_format or stored_format.is_ambiguous:
        return ""

    def build_validating_sql(sql: str) -> str:
        if semantics.time_format:
            return build_time_conversion_sql(dialect, sql, semantics.time_format)
        return build_number_conversion_sql(dialect, sql, semantics)

    table, column = context.quote_table_and_column(origin)
    from_sql = (
        table if is_small_table(origin.table) else f"({build_sample_sql(column, table, HINT_SAMPLE_ROWS)}) AS head"
    )
    distinct_sql = build_sample_sql(f"DISTINCT {column}", from_sql, HINT_SAMPLE_ROWS)  # Validation is slow.
    is_unreadable_sql = f"{column} IS NOT NULL AND ({build_validating_sql(column)}) IS NULL"
    sql = build_sample_sql(column, f"({distinct_sql}) AS q WHERE {is_unreadable_sql}", MAX_LISTED_PLACEHOLDERS + 1)
    rows = context.try_read_rows(sql, may_be_slow=not origin.table.is_stored)
    unreadable = [str(value) for (value,) in rows or ()]
    can_list = context.database.settings.sample_values and len(unreadable) <= MAX_LISTED_PLACEHOLDERS
    if rows is None or (unreadable and not (can_list and all(map(is_placeholder_candidate, unreadable)))):
        return build_validating_sql(column_sql)
    if isinstance(stored_format, TimeFormat):
        return build_short_time_conversion_sql(dialect, column_sql, add_placeholders(stored_format, unreadable))
    for value in unreadable:
        column_sql = f"nullif({column_sql}, {context.identifier_rules.quote_literal(value)})"
    return build_number_sql(context, column_sql, stored_format) or ""


def read_stored_values(context: HintContext, origin: ColumnOrigin, condition_sql: str = "") -> list[Cell] | None:
    """Return the first non-NULL values of the column, or None if they cannot be read.

    With `condition_sql`, the same statement adds the value of one row that satisfies it, if there is one.
    """
    table, column = context.quote_table_and_column(origin)
    is_text = origin.column.category is TypeCategory.TEXT
    value_sql = f"SUBSTR({column}, 1, {MAX_VALUE_LENGTH}) AS v" if is_text else f"{column} AS v"
    sql = build_sample_sql(value_sql, f"{table} WHERE {column} IS NOT NULL", STORED_FORMAT_SAMPLE_ROWS)
    if condition_sql:
        match_sql = build_sample_sql(value_sql, f"{table} WHERE {condition_sql}", 1)
        sql = f"SELECT v FROM ({sql}) AS head UNION ALL SELECT v FROM ({match_sql}) AS matching"
    rows = context.try_read_rows(sql)
    return None if rows is None else [value for (value,) in rows]


def are_iso_times(values: Sequence[Cell]) -> bool:
    """Return whether there are `values`, and all start with `YYYY-MM-DD`. Such values need no inference."""
    return bool(values) and all(ISO_DATE.match(str(value)) for value in values)


def infer_semantics(context: HintContext, origin: ColumnOrigin, values: Sequence[Cell]) -> ColumnSemantics:
    """Return the semantics that other tools show for the column, or those of `values` if its table has no sample."""
    sample = get_cached_sample(context.database, origin.table)
    if sample and sample.row_count:
        return get_cached_semantics(context.database, origin.table)[origin.column.name]
    has_static_types = context.database.dialect.expressions.has_static_types
    return infer_column_semantics(origin.table, origin.column, values, has_static_types=has_static_types)


def build_number_sql(context: HintContext, column_sql: str, number_format: NumberFormat) -> str | None:
    """Return a short expression that converts the valid values of `column_sql`, or None if the format is ambiguous."""
    if number_format.is_ambiguous:
        return None
    converter = context.database.dialect.create_number_converter()
    literal_sql = converter.build_normalization_sql(column_sql, number_format, context.identifier_rules)
    return converter.build_cast_sql(literal_sql, number_format.has_exponent)


def build_time_sql(context: HintContext, column_sql: str, time_format: TimeFormat) -> str | None:
    """Return the expression that converts `column_sql`, or None if the order of day and month is unknown."""
    if time_format.is_ambiguous:
        return None
    return build_short_time_conversion_sql(context.database.dialect, column_sql, time_format)
