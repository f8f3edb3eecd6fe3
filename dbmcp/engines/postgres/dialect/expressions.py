"""PostgreSQL's SQL expressions for the trend and profile tools."""

import re
from collections.abc import AsyncIterator, Sequence, Set
from zoneinfo import ZoneInfo

from dbmcp.dialect.expressions import ColumnReader, ExpressionBuilder, NumericValue, SampleRequest
from dbmcp.dialect.time_column import TimeColumn, TimestampTzColumn, UtcTimestampColumn
from dbmcp.engines.postgres.timezone import get_canonical_zone
from dbmcp.model.catalog import Column
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.periods import Period
from dbmcp.model.rows import TypeCategory
lazy from dbmcp.dialect.time_conversion import TimeConverter
lazy from dbmcp.engines.postgres.dialect.time_conversion import TIME_CONVERTER

# BERNOULLI samples rows but reads every page. Below this fraction, SYSTEM samples whole pages instead.
MIN_ROW_SAMPLING_FRACTION = 0.02
_ORDERED_TYPES = re.compile(r"(time|timetz|interval|money|inet)\b[^\[]*")


def _build_zone_conversion_sql(sql: str, zone: ZoneInfo) -> str:
    # Without the colon prefix, a name such as CET is read as an abbreviation, which has no daylight saving time.
    name = zone.key if zone.key == "UTC" else get_canonical_zone(zone.key)
    prefix = "" if "/" in name or name == "UTC" else ":"
    return f"{sql} AT TIME ZONE '{prefix}{name}'"


class _PostgresExpressions(ExpressionBuilder):
    session_time_sql = "SELECT localtimestamp, current_setting('TimeZone')"
    materializes_ctes = True
    utc_default_pattern = re.compile(r"(?i).*(timezone\(|AT TIME ZONE )'(Etc/)?(UTC|GMT)'.*")

    @property
    def time_converter(self) -> TimeConverter:
        return TIME_CONVERTER

    def build_zoned_time_column(self, sql: str, zone: ZoneInfo) -> TimeColumn:
        return TimestampTzColumn(sql, is_instant=True, zone=zone, build_zone_conversion_sql=_build_zone_conversion_sql)

    def build_utc_time_column(self, sql: str, zone: ZoneInfo, time_formats: Set[str]) -> TimeColumn:
        return UtcTimestampColumn(sql, is_instant=True, zone=zone, build_zone_conversion_sql=_build_zone_conversion_sql)

    def build_period_start_sql(self, local_time_sql: str, period: Period) -> str:
        if period == "hour":  # Otherwise an hour repeated by daylight saving time is two rows.
            local_time_sql = f"CAST({local_time_sql} AS timestamp)"
        return f"date({local_time_sql})" if period == "day" else super().build_period_start_sql(local_time_sql, period)

    def build_null_safe_equality_sql(self, left: str, right: str) -> str:
        # Arrays compare their elements as GROUP BY does, also for a type with no `=`, such as a domain over an enum,
        # and unlike IS NOT DISTINCT FROM they allow a hash join. ARRAY[] of a NULL array equals that of an empty one.
        return f"ARRAY[{left}] = ARRAY[{right}] AND ({left} IS NULL) = ({right} IS NULL)"

    async def convert_aggregate_to_number(self, aggregate: str, read_without_rows: ColumnReader) -> NumericValue:
        type_name = (await read_without_rows([f"pg_typeof({aggregate})"])).rows[0][0]
        if type_name == "money":
            return NumericValue(f"CAST({aggregate} AS numeric)")
        if type_name in ("interval", "time without time zone"):
            return NumericValue(f"extract(epoch FROM {aggregate})", is_duration=True)
        return NumericValue(aggregate)

    def build_sample_condition_sql(self, fraction: float, is_stored: bool) -> str | None:
        # Unlike TABLESAMPLE, this allows an index scan and a parallel scan. The hash is a signed 32-bit integer.
        return f"hashtid(ctid) < {round((fraction - 0.5) * 2**32)}" if is_stored else None

    def build_json_scalar_sql(
        self, sql: str, column: Column, keys: Sequence[str], rules: IdentifierRules
    ) -> str | None:
        document_sql = sql if column.category is TypeCategory.JSON else f"CAST({sql} AS json)"
        *parents, last = map(rules.quote_literal, keys)
        return "->".join([document_sql, *parents]) + f"->>{last}"

    def supports_min_max(self, column: Column) -> bool:
        return super().supports_min_max(column) or bool(_ORDERED_TYPES.fullmatch(column.type))

    def build_groupable_value_sql(self, sql: str, column: Column) -> str:
        # min() is not defined for a domain over an enum.
        return self.build_text_cast_sql(sql) if column.enum_labels else super().build_groupable_value_sql(sql, column)

    async def iter_sample_from_clauses(self, request: SampleRequest) -> AsyncIterator[str]:
        if request.table.is_stored:
            method = "BERNOULLI" if request.fraction >= MIN_ROW_SAMPLING_FRACTION else "SYSTEM"
            yield f"{request.table_sql} TABLESAMPLE {method} ({100 * request.fraction:.8f}) REPEATABLE (1)"


EXPRESSIONS = _PostgresExpressions()
