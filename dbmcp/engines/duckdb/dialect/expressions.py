"""The SQL expressions that the trend, compare and profile tools use on DuckDB."""

import re
from collections.abc import AsyncIterator, Sequence, Set
from zoneinfo import ZoneInfo

from dbmcp.dialect.expressions import ColumnReader, ExpressionBuilder, NumericValue, SampleRequest, format_json_path
from dbmcp.dialect.time_column import TimeColumn, TimestampTzColumn, UtcTimestampColumn
from dbmcp.model.catalog import Column
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.periods import Period
from dbmcp.model.rows import TypeCategory
lazy from dbmcp.dialect.time_conversion import TimeConverter
lazy from dbmcp.engines.duckdb.dialect.time_conversion import TIME_CONVERTER

_ORDERED_TYPES = frozenset({"time", "timetz", "time_ns", "interval"})
_NESTED_TYPE = re.compile(r"(?:struct|map|tuple)\(.*|.*\]")


def _build_zone_conversion_sql(sql: str, zone: ZoneInfo) -> str:
    return f"timezone('{zone.key}', {sql})"


class _DuckDBExpressions(ExpressionBuilder):
    session_time_sql = "SELECT localtimestamp, current_setting('TimeZone')"
    materializes_ctes = True
    utc_default_pattern = re.compile(r"(?i).*timezone\"?\('(Etc/)?(UTC|GMT)'.*")
    float_cast_template = "CAST({} AS double)"

    @property
    def time_converter(self) -> TimeConverter:
        return TIME_CONVERTER

    def build_zoned_time_column(self, sql: str, zone: ZoneInfo) -> TimeColumn:
        return TimestampTzColumn(sql, is_instant=True, zone=zone, build_zone_conversion_sql=_build_zone_conversion_sql)

    def build_utc_time_column(self, sql: str, zone: ZoneInfo, time_formats: Set[str]) -> TimeColumn:
        return UtcTimestampColumn(sql, is_instant=True, zone=zone, build_zone_conversion_sql=_build_zone_conversion_sql)

    def build_period_start_sql(self, local_time_sql: str, period: Period) -> str:
        if period == "hour":  # Without the cast, an hour repeated by daylight saving time is two rows.
            return super().build_period_start_sql(f"CAST({local_time_sql} AS timestamp)", period)
        date_sql = f"CAST({local_time_sql} AS date)"
        return date_sql if period == "day" else f"{super().build_period_start_sql(date_sql, period)}::date"

    async def convert_aggregate_to_number(self, aggregate: str, read_without_rows: ColumnReader) -> NumericValue:
        type_name = (await read_without_rows([f"typeof({aggregate})"])).rows[0][0]
        if type_name in ("INTERVAL", "TIME"):
            return NumericValue(f"epoch({aggregate})", is_duration=True)
        return NumericValue(aggregate)

    def build_sample_condition_sql(self, fraction: float, is_stored: bool) -> str | None:
        return None  # A data file has no row identifier, and random() would select other rows in each query.

    def build_json_scalar_sql(
        self, sql: str, column: Column, keys: Sequence[str], rules: IdentifierRules
    ) -> str | None:
        # In parentheses, because ->> binds less tightly than a comparison.
        return f"({sql}->>{rules.quote_literal(format_json_path(keys))})"

    def supports_min_max(self, column: Column) -> bool:
        return super().supports_min_max(column) or column.type in _ORDERED_TYPES

    def build_groupable_value_sql(self, sql: str, column: Column) -> str:
        if _NESTED_TYPE.fullmatch(column.type):
            return self.build_text_cast_sql(f"to_json({sql})")
        if column.category is TypeCategory.BYTES:
            return f"'0x' || lower(hex({sql}))"
        return self.build_text_cast_sql(sql) if column.enum_labels else super().build_groupable_value_sql(sql, column)

    async def iter_sample_from_clauses(self, request: SampleRequest) -> AsyncIterator[str]:
        yield f"{request.table_sql} TABLESAMPLE BERNOULLI ({100 * request.fraction:.8f} PERCENT) REPEATABLE (1)"


EXPRESSIONS = _DuckDBExpressions()
