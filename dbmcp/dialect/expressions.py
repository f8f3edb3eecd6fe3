"""Builds the dialect-specific SQL of the trend and profile tools."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence, Set
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dbmcp.config.settings import validate_timezone_name
from dbmcp.dialect.time_column import TimeColumn, build_time_range_sql
from dbmcp.model.catalog import Column, Table
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.periods import VALID_TIME_RANGE, Period, TimeInterval
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, QueryResult, TypeCategory
lazy from dbmcp.dialect.time_conversion import TimeConverter
lazy from dbmcp.model.time_format import TimeEncoding, TimeFormat

SAMPLE_KEY_RANGE_COUNT = 200


class SampleRequest(NamedTuple):
    """The table to sample, the fraction of its rows to read, and a function that runs preliminary queries."""

    table: Table
    table_sql: str  # the table's name as SQL
    fraction: float
    identifier_rules: IdentifierRules
    run_query: Callable[[str], Awaitable[QueryResult]]
    key_range_count: int = SAMPLE_KEY_RANGE_COUNT  # fewer ranges are less representative, but faster to validate


class NumericValue(NamedTuple):
    """An SQL expression that returns a plain number, and the conversion that it applies."""

    sql: str
    is_duration: bool = False  # `sql` converts durations to seconds
    is_float: bool = False  # `sql` converts decimals to floats, whose last digits are rounding errors


type ColumnReader = Callable[[list[str]], Awaitable[QueryResult]]


class ExpressionBuilder:
    """Builds SQL expressions in their most common syntax. Each engine overrides what differs.

    A parameter named `sql` is the SQL of a column or an expression.
    """

    # For trend.

    # A query for the session's local time and the name of its time zone; None if the zone is always UTC.
    session_time_sql: str | None = None
    has_static_types = True  # False if any column may hold any value
    timezone_note_prefix: str | None = None  # the prefix of an engine's note that does not apply to TimeColumn SQL
    materializes_ctes = False  # every supported version has WITH, and computes a CTE that is used twice only once
    unique_row_id_sql = "row_number() OVER ()"  # differs for each row of a derived table
    # Matches a column default that returns the current UTC time as a timestamp without a time zone.
    utc_default_pattern: re.Pattern[str] | None = None

    @property
    def time_converter(self) -> TimeConverter:
        """The conversions of times stored as text or numbers. It is a property so that its import can be lazy."""
        return TimeConverter()

    async def resolve_session_timezone(
        self, name: str, read: Callable[[str], Awaitable[QueryResult]]
    ) -> tuple[str, ZoneInfo | None]:
        """Return a label for the zone `name` from `session_time_sql`, and its IANA equivalent or None."""
        try:
            return name, ZoneInfo(validate_timezone_name(name))
        except ValueError:
            return name, None

    def reads_without_conversion(self, time_format: TimeFormat) -> bool:
        """Return whether the result of `build_time_column` reads values in `time_format`."""
        return time_format.encoding is TimeEncoding.NATIVE

    def build_time_column(
        self, sql: str, category: TypeCategory, zone: ZoneInfo | None, time_formats: Set[str]
    ) -> TimeColumn:
        """Return the TimeColumn that reads `sql` in `zone`, or in the session's time zone if `zone` is None.

        With dynamic types, `time_formats` has the results of `build_time_format_detection_sql` for the column.
        """
        if category is TypeCategory.TIMESTAMP_TZ and zone:
            return self.build_zoned_time_column(sql, zone)
        return TimeColumn(sql, category is TypeCategory.TIMESTAMP_TZ, category is TypeCategory.DATE)

    def build_zoned_time_column(self, sql: str, zone: ZoneInfo) -> TimeColumn:
        """Return the TimeColumn that converts the timestamp with time zone `sql` to local time in `zone`."""
        raise NotImplementedError

    def is_stored_in_utc(self, column: Column) -> bool:
        """Return whether the default of `column` shows that its timestamps without a time zone are in UTC."""
        if self.utc_default_pattern is None:
            return False
        if self.has_static_types and column.category is not TypeCategory.TIMESTAMP:
            return False
        return self.utc_default_pattern.fullmatch(column.default) is not None

    def build_utc_time_column(self, sql: str, zone: ZoneInfo, time_formats: Set[str]) -> TimeColumn:
        """Return the TimeColumn that converts a column for which `is_stored_in_utc` is true to `zone`."""
        raise NotImplementedError

    def build_time_format_detection_sql(self, sql: str) -> str:
        """Return an expression that names the timestamp format of each value. Only for dynamic types."""
        raise NotImplementedError

    def has_unreadable_time_format(self, time_formats: Set[str]) -> bool:
        """Return whether a result of `build_time_format_detection_sql` in `time_formats` is that of an invalid time."""
        return False

    def build_valid_time_condition_sql(self, sql: str) -> str:
        """Return a condition that is true if `sql` is a timestamp within VALID_TIME_RANGE."""
        return build_time_range_sql(sql, VALID_TIME_RANGE)

    def build_time_range_prefilter_sql(self, sql: str, interval: TimeInterval) -> str:
        """Return a sargable condition that every time in `interval` meets, in any format. Only for dynamic types."""
        raise NotImplementedError

    def build_period_start_sql(self, local_time_sql: str, period: Period) -> str:
        """Return an expression for the period's start: ISO text, a prefix of it (2026-03), or a quarter (2026-Q1)."""
        return f"date_trunc('{period}', {local_time_sql})"

    def build_null_safe_equality_sql(self, left: str, right: str) -> str:
        """Return a condition that is true if GROUP BY would put `left` and `right` in one group."""
        return f"{left} IS NOT DISTINCT FROM {right}"

    async def convert_aggregate_to_number(self, aggregate: str, read_without_rows: ColumnReader) -> NumericValue:
        """Return `aggregate` converted to a plain number.

        `read_without_rows` evaluates expressions over zero input rows, which gives their types.
        """
        return NumericValue(aggregate)

    # For compare.

    float_cast_template = "CAST({} AS double precision)"
    groups_by_sorting = False  # Two small GROUP BYs then cost less than one with a further key, despite two scans.

    def build_sample_condition_sql(self, fraction: float, is_stored: bool) -> str | None:
        """Return a condition that selects `fraction` of the rows, the same ones in each call if the engine allows it.

        Returns None if that needs a row identifier, which the source lacks unless it `is_stored`.
        """
        return f"random() < {fraction:.9f}"

    def build_json_scalar_sql(
        self, sql: str, column: Column, keys: Sequence[str], rules: IdentifierRules
    ) -> str | None:
        """Return an expression for the scalar at the path `keys` of the JSON in `column`, or None if there is none."""
        return None

    # For profile.

    has_exact_distinct_count = True

    def build_text_cast_sql(self, sql: str) -> str:
        """Return an expression that converts `sql` to a string."""
        return f"CAST({sql} AS text)"

    def build_groupable_value_sql(self, sql: str, column: Column) -> str:
        """Return `sql`, cast to a string if the type of `column` cannot be grouped and counted directly."""
        if column.category is TypeCategory.TEXT or self.supports_min_max(column):
            return sql
        return self.build_text_cast_sql(sql)

    def can_group_by(self, column: Column) -> bool:
        """Return False if `column` cannot be grouped even after a cast. Only its NULLs are then counted."""
        return True

    def supports_min_max(self, column: Column) -> bool:
        """Return whether min() and max() accept the type of `column`."""
        return column.category in NUMERIC_CATEGORIES | TEMPORAL_CATEGORIES or column.category is TypeCategory.TEXT

    def build_count_distinct_sql(self, sql: str) -> str:
        """Return an aggregate that counts distinct values, exactly if `has_exact_distinct_count` is true."""
        return f"count(DISTINCT {sql})"

    def build_text_length_sql(self, sql: str, column: Column) -> str | None:
        """Return an expression for the length in characters, or None if `column` cannot hold an empty string."""
        return f"length({self.build_text_cast_sql(sql)})" if column.category is TypeCategory.TEXT else None

    def build_truncated_text_sql(self, value_sql: str, column: Column, max_length: int) -> str:
        """Return an expression for the first `max_length` characters, in one type for all columns."""
        return f"substr({self.build_text_cast_sql(value_sql)}, 1, {max_length})"

    def build_stored_types_sql(self, sql: str) -> str | None:
        """Return an aggregate that lists the values' types, comma-separated, or None if types are static."""
        return None

    async def iter_sample_from_clauses(self, request: SampleRequest) -> AsyncIterator[str]:
        """Yield SQL to follow FROM that reads a repeatable sample of about `request.fraction`, best method first."""
        if not request.table.primary_key:
            return
        column = request.table.get_column(request.table.primary_key[0])
        if column and column.category is TypeCategory.INTEGER:
            for sample in await build_key_range_samples(request, request.identifier_rules.quote_name(column.name)):
                yield sample


def build_hash_sample_sql(row_id_sql: str, fraction: float) -> str:
    """Return a condition on the 64-bit integer `row_id_sql` that holds for a pseudo-random `fraction` of its values."""
    modulus = 2**31 - 1
    # A linear hash would correlate with values that repeat every n rows.
    seed_sql = f"({row_id_sql} % {modulus})"
    return f"{seed_sql} * {seed_sql} % {modulus} * 1103515245 % {modulus} < {round(fraction * modulus)}"


def format_json_path(keys: Sequence[str]) -> str:
    """Return the JSON path to `keys`, such as `$.device."os version"`."""
    return "$" + "".join(f".{key}" if key.isascii() and key.isidentifier() else f'."{key}"' for key in keys)


async def build_key_range_samples(request: SampleRequest, key_sql: str) -> list[str]:
    """Return SQL to follow FROM that reads short, evenly spaced ranges of the indexed integer `key_sql`.

    The list has one item, `t WHERE id BETWEEN 1 AND 5 OR id BETWEEN 501 AND 505 …`, or none if the key has too few
    values.
    """
    table_sql = request.table_sql
    bounds_sql = f"SELECT (SELECT min({key_sql}) FROM {table_sql}), (SELECT max({key_sql}) FROM {table_sql})"
    bounds = await request.run_query(bounds_sql)
    min_text, max_text = map(str, bounds.rows[0])
    if not (min_text + max_text).replace("-", "").isdigit():
        return []
    min_key = int(min_text)
    key_count = int(max_text) - min_key + 1
    range_width = round(key_count * request.fraction / request.key_range_count)
    if range_width < 1:
        return []
    conditions = []
    for index in range(request.key_range_count):
        start = min_key + (key_count - range_width) * index // (request.key_range_count - 1)
        conditions.append(f"{key_sql} BETWEEN {start} AND {start + range_width - 1}")
    return [f"{table_sql} WHERE {' OR '.join(conditions)}"]
