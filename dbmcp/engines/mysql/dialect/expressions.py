"""Builds the MySQL expressions that the trend and profile tools use."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence, Set
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from dbmcp.dialect.expressions import ColumnReader, ExpressionBuilder, NumericValue, SampleRequest, format_json_path
from dbmcp.dialect.time_column import (
    TimeColumn,
    build_local_epoch_sql,
    build_time_range_sql,
    convert_to_utc,
    to_epoch_seconds,
)
from dbmcp.engines.common.aggregate_calls import find_call_arguments, wrap_ranges
from dbmcp.engines.mysql.dialect.guard_rules import GUARD_RULES
from dbmcp.engines.mysql.timezone import NO_ZONE_TABLES_NOTE, find_session_zone
from dbmcp.model.catalog import Column
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.periods import VALID_TIME_RANGE, Period, TimeInterval
from dbmcp.model.rows import QueryResult, TypeCategory
lazy from dbmcp.dialect.time_conversion import TimeConverter
lazy from dbmcp.engines.mysql.dialect.time_conversion import TIME_CONVERTER

# Sampling by a hash of the key scans every row, which takes too long for a sample below this fraction.
MIN_HASH_SAMPLE_FRACTION = 0.02
_MAX_HASHED_COLUMNS = 20  # for a table without a primary key
_GEOMETRY_TYPE = re.compile(r"geom|(multi)?(point|linestring|polygon)")
_BUCKET_TEMPLATES = {
    "hour": "date_format({0}, '%Y-%m-%d %H:00')",
    "day": "date({0})",
    # to_days() is 2 on a Monday.
    "week": "from_days((to_days({0}) - 2) DIV 7 * 7 + 2)",
    "month": "date_format({0}, '%Y-%m')",
    "quarter": "concat(year({0}), '-Q', quarter({0}))",
    "year": "year({0})",
}


def _build_valid_date_sql(sql: str) -> str:
    """Return a condition that excludes invalid dates.

    A non-strict sql_mode allows 2026-00-00, 2026-02-00 and 2026-02-30, which sort among valid dates.
    """
    return f"month({sql}) > 0 AND day({sql}) BETWEEN 1 AND day(last_day({sql}))"


@dataclass(frozen=True)
class _CalendarColumn(TimeColumn):
    """A DATE or a DATETIME."""

    def build_range_condition_sql(self, interval: TimeInterval) -> str:
        return f"{super().build_range_condition_sql(interval)} AND {_build_valid_date_sql(self.sql)}"


@dataclass(frozen=True, kw_only=True)
class _TimestampColumn(TimeColumn):
    """A TIMESTAMP, read with unix_timestamp(), which depends on neither the session's zone nor zone tables."""

    zone: ZoneInfo

    @property
    def _epoch_seconds_sql(self) -> str:
        return f"unix_timestamp({self.sql})"

    def build_local_time_sql(self, interval: TimeInterval) -> str:
        local_epoch_sql = build_local_epoch_sql(self._epoch_seconds_sql, self.zone, interval)
        return f"TIMESTAMP '1970-01-01 00:00:00' + INTERVAL {local_epoch_sql} SECOND"

    def build_range_condition_sql(self, interval: TimeInterval) -> str:
        start, end = (to_epoch_seconds(bound, self.zone) for bound in interval)
        start = max(start, 1)  # 0 is the zero date, 0000-00-00.
        exact_range_sql = f"{self._epoch_seconds_sql} >= {start} AND {self._epoch_seconds_sql} < {end}"
        indexable_range_sql = build_time_range_sql(self.sql, interval.expand_to_whole_days(margin_days=2))
        return f"{indexable_range_sql} AND {exact_range_sql}"

    def build_min_max_sql(self) -> list[str]:
        return [f"min({self._epoch_seconds_sql})", f"max({self._epoch_seconds_sql})"]


@dataclass(frozen=True, kw_only=True)
class _UtcColumn(_TimestampColumn):
    """A DATETIME that stores UTC times."""

    @property
    def _epoch_seconds_sql(self) -> str:
        return f"timestampdiff(SECOND, '1970-01-01', {self.sql})"

    def build_range_condition_sql(self, interval: TimeInterval) -> str:
        return _CalendarColumn(self.sql).build_range_condition_sql(convert_to_utc(interval, self.zone))


class _MySQLExpressions(ExpressionBuilder):
    session_time_sql = "SELECT now(), if(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)"
    timezone_note_prefix = NO_ZONE_TABLES_NOTE
    utc_default_pattern = re.compile(r"(?i)\(?utc_timestamp\(\d?\)\)?")
    # MySQL 5.7 has no row_number(). A derived table with LIMIT is materialized, so this is evaluated once for each row.
    unique_row_id_sql = "rand()"
    float_cast_template = "({}) * 1e0"  # MySQL 5.7 cannot cast to a float.

    @property
    def time_converter(self) -> TimeConverter:
        return TIME_CONVERTER

    async def resolve_session_timezone(
        self, name: str, read: Callable[[str], Awaitable[QueryResult]]
    ) -> tuple[str, ZoneInfo | None]:
        return await find_session_zone(name, read)

    def build_time_column(
        self, sql: str, category: TypeCategory, zone: ZoneInfo | None, time_formats: Set[str]
    ) -> TimeColumn:
        if category is TypeCategory.TIMESTAMP_TZ:
            return super().build_time_column(sql, category, zone, time_formats)
        return _CalendarColumn(sql, is_date=category is TypeCategory.DATE)

    def build_zoned_time_column(self, sql: str, zone: ZoneInfo) -> TimeColumn:
        return _TimestampColumn(sql, is_instant=True, zone=zone)

    def build_utc_time_column(self, sql: str, zone: ZoneInfo, time_formats: Set[str]) -> TimeColumn:
        return _UtcColumn(sql, is_instant=True, zone=zone)

    def build_valid_time_condition_sql(self, sql: str) -> str:
        # Use to_days(), since MySQL 5.7 warns when an indexed TIMESTAMP is compared with an out-of-range value.
        start, end = (f"to_days('{bound.date()}')" for bound in VALID_TIME_RANGE)
        return f"{_build_valid_date_sql(sql)} AND to_days({sql}) BETWEEN {start} AND {end} - 1"

    def build_sample_condition_sql(self, fraction: float, is_stored: bool) -> str | None:
        return f"rand(1) < {fraction:.9f}"

    def build_null_safe_equality_sql(self, left: str, right: str) -> str:
        return f"{left} <=> {right}"

    async def convert_aggregate_to_number(self, aggregate: str, read_without_rows: ColumnReader) -> NumericValue:
        # sum() and avg() read a TIME of 01:30:00 as the number 13000. TIME is the only such type in TypeCategory.OTHER.
        arguments = find_call_arguments(aggregate, ("sum", "avg"), GUARD_RULES)
        select_items = [aggregate, *(f"max({aggregate[start:end]})" for start, end in arguments)]
        result_column, *argument_columns = (await read_without_rows(select_items)).columns
        duration_arguments = [
            argument
            for argument, column in zip(arguments, argument_columns, strict=True)
            if column.category is TypeCategory.OTHER
        ]
        sql = wrap_ranges(aggregate, duration_arguments, "time_to_sec({})")
        if result_column.category is TypeCategory.OTHER:
            return NumericValue(f"time_to_sec({sql})", is_duration=True)
        return NumericValue(sql, is_duration=bool(duration_arguments))

    def build_period_start_sql(self, local_time_sql: str, period: Period) -> str:
        return _BUCKET_TEMPLATES[period].format(local_time_sql)

    def build_text_cast_sql(self, sql: str) -> str:
        return f"CAST({sql} AS char)"

    def build_groupable_value_sql(self, sql: str, column: Column) -> str:
        if _GEOMETRY_TYPE.match(column.type):
            return f"ST_AsText({sql})"
        if column.type.startswith("vector"):
            return f"hex({sql})"
        if column.type.startswith("bit"):
            return f"{sql} + 0"
        return sql if column.category is TypeCategory.BYTES else super().build_groupable_value_sql(sql, column)

    def build_json_scalar_sql(
        self, sql: str, column: Column, keys: Sequence[str], rules: IdentifierRules
    ) -> str | None:
        scalar_sql = f"json_unquote(json_extract({sql}, {rules.quote_literal(format_json_path(keys))}))"
        return scalar_sql if column.category is TypeCategory.JSON else f"if(json_valid({sql}), {scalar_sql}, NULL)"

    def supports_min_max(self, column: Column) -> bool:
        return super().supports_min_max(column) or column.type.startswith("time")

    def build_text_length_sql(self, sql: str, column: Column) -> str | None:
        return f"char_length({sql})" if column.category in (TypeCategory.TEXT, TypeCategory.BYTES) else None

    def build_truncated_text_sql(self, value_sql: str, column: Column, max_length: int) -> str:
        text = (
            f"concat('0x', lower(hex(left({value_sql}, {max_length}))))"
            if column.category is TypeCategory.BYTES
            else value_sql
        )
        return super().build_truncated_text_sql(text, column, max_length)

    async def iter_sample_from_clauses(self, request: SampleRequest) -> AsyncIterator[str]:
        async for sample in super().iter_sample_from_clauses(request):
            yield sample
        if request.fraction >= MIN_HASH_SAMPLE_FRACTION:
            table = request.table
            key_columns = table.primary_key or [column.name for column in table.columns[:_MAX_HASHED_COLUMNS]]
            key_sql = ", ".join(f"quote(hex({request.identifier_rules.quote_name(name)}))" for name in key_columns)
            yield f"{request.table_sql} WHERE crc32(concat({key_sql})) < {round(request.fraction * 2**32)}"


EXPRESSIONS = _MySQLExpressions()
