"""The SQL expressions that the trend and profile tools use on SQLite."""

import re
from collections.abc import AsyncIterator, Sequence, Set
from contextlib import suppress
from zoneinfo import ZoneInfo

from dbmcp.dialect.expressions import (
    ExpressionBuilder,
    SampleRequest,
    build_hash_sample_sql,
    build_key_range_samples,
    format_json_path,
)
from dbmcp.dialect.time_column import TimeColumn
from dbmcp.errors import PolicyError, RequestError
from dbmcp.model.catalog import Column, TableKind
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.periods import Period, TimeInterval
from dbmcp.model.rows import TypeCategory
lazy from dbmcp.dialect.time_conversion import TimeConverter
lazy from dbmcp.engines.sqlite.dialect import timestamp_formats
lazy from dbmcp.engines.sqlite.dialect.time_conversion import TIME_CONVERTER
lazy from dbmcp.model.time_format import TimeFormat

# These use substr(), because the date functions round 23:59:59.9999 up to the next day.
_PERIOD_START_TEMPLATES = {
    "hour": "strftime('%Y-%m-%d %H:00', substr({0}, 1, 16))",
    "day": "substr({0}, 1, 10)",
    "week": "date(substr({0}, 1, 10), '-6 days', 'weekday 1')",
    "month": "substr({0}, 1, 7)",
    "quarter": "substr({0}, 1, 5) || 'Q' || ((substr({0}, 6, 2) + 2) / 3)",
    "year": "substr({0}, 1, 4)",
}
_HASH_MODULUS = 1_000_003
_HASH_MULTIPLIER = 48_271


class _SQLiteExpressions(ExpressionBuilder):
    has_static_types = False
    materializes_ctes = True
    groups_by_sorting = True
    # Matches a default in UTC, such as CURRENT_TIMESTAMP or datetime('now'), but not datetime('now', 'localtime') or
    # datetime('now', '+8 hours').
    utc_default_pattern = re.compile(
        r"(?i)[(\s]*(current_timestamp|(datetime\s*\(|strftime\s*\('[^']*',)\s*"
        r"""(['"]now['"]|current_timestamp)?(\s*,\s*'(utc|subsec\w*)')?)[)\s]*"""
    )

    @property
    def time_converter(self) -> TimeConverter:
        return TIME_CONVERTER

    def has_unreadable_time_format(self, time_formats: Set[str]) -> bool:
        return bool(time_formats & timestamp_formats.UNREADABLE_FORMATS)

    def reads_without_conversion(self, time_format: TimeFormat) -> bool:
        return all(map(timestamp_formats.is_builtin_format, time_format.variants))

    def build_time_column(
        self, sql: str, category: TypeCategory, zone: ZoneInfo | None, time_formats: Set[str]
    ) -> TimeColumn:
        return timestamp_formats.SQLiteTimeColumn.create_from_formats(
            sql, zone or timestamp_formats.UTC, frozenset(time_formats)
        )

    def build_utc_time_column(self, sql: str, zone: ZoneInfo, time_formats: Set[str]) -> TimeColumn:
        return timestamp_formats.SQLiteTimeColumn.create_from_formats(
            sql, zone, timestamp_formats.convert_naive_formats_to_utc(time_formats)
        )

    def build_null_safe_equality_sql(self, left: str, right: str) -> str:
        return f"{left} IS {right}"

    def build_time_format_detection_sql(self, sql: str) -> str:
        return timestamp_formats.build_time_format_detection_sql(sql)

    def build_valid_time_condition_sql(self, sql: str) -> str:
        return timestamp_formats.build_valid_time_condition_sql(sql)

    def build_time_range_prefilter_sql(self, sql: str, interval: TimeInterval) -> str:
        return timestamp_formats.build_time_range_prefilter_sql(sql, interval)

    def build_period_start_sql(self, local_time_sql: str, period: Period) -> str:
        return _PERIOD_START_TEMPLATES[period].format(local_time_sql)

    def build_groupable_value_sql(self, sql: str, column: Column) -> str:
        return sql

    def build_sample_condition_sql(self, fraction: float, is_stored: bool) -> str | None:
        return build_hash_sample_sql("_rowid_", fraction) if is_stored else None

    def build_json_scalar_sql(
        self, sql: str, column: Column, keys: Sequence[str], rules: IdentifierRules
    ) -> str | None:
        # One malformed document would otherwise fail the whole statement.
        return f"iif(json_valid({sql}), json_extract({sql}, {rules.quote_literal(format_json_path(keys))}), NULL)"

    def supports_min_max(self, column: Column) -> bool:
        return column.category not in (TypeCategory.BYTES, TypeCategory.JSON, TypeCategory.BOOLEAN)

    def build_text_length_sql(self, sql: str, column: Column) -> str | None:
        return f"length({sql})"

    def build_truncated_text_sql(self, value_sql: str, column: Column, max_length: int) -> str:
        prefix_sql = f"substr({value_sql}, 1, {max_length})"
        return f"CASE WHEN length({value_sql}) > {max_length} THEN {prefix_sql} ELSE {value_sql} END"

    def build_stored_types_sql(self, sql: str) -> str | None:
        return f"group_concat(DISTINCT nullif(typeof({sql}), 'null'))"

    async def iter_sample_from_clauses(self, request: SampleRequest) -> AsyncIterator[str]:
        rowid_samples = []
        if request.table.kind is TableKind.TABLE:
            with suppress(RequestError, PolicyError):  # WITHOUT ROWID, or a table with hidden columns
                rowid_samples = await build_key_range_samples(request, "_rowid_")
        for sample in rowid_samples:
            yield sample
        if rowid_samples:
            # For rowids with wide gaps, sample by a hash. The multiplier spreads rowids with the same last digits.
            hash_sql = f"abs(_rowid_ % {_HASH_MODULUS}) * {_HASH_MULTIPLIER} % {_HASH_MODULUS}"
            yield f"{request.table_sql} WHERE {hash_sql} < {round(request.fraction * _HASH_MODULUS)}"
        else:
            async for sample in super().iter_sample_from_clauses(request):
                yield sample


EXPRESSIONS = _SQLiteExpressions()
