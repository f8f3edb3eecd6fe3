"""The SQL expressions that the trend and profile tools use on Trino."""

import re
from collections.abc import AsyncIterator, Set
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from sqlglot.tokenizer_core import TokenType

from dbmcp.dialect.expressions import ColumnReader, ExpressionBuilder, NumericValue, SampleRequest
from dbmcp.dialect.time_column import TimeColumn
from dbmcp.engines.common.aggregate_calls import TextRange, find_call_arguments, wrap_ranges
from dbmcp.engines.trino.dialect.guard_rules import GUARD_RULES
from dbmcp.guard.tokenizer import tokenize_sql
from dbmcp.model.catalog import Column
from dbmcp.model.periods import VALID_TIME_RANGE, Period, TimeInterval
from dbmcp.model.rows import TypeCategory
lazy from dbmcp.dialect.time_conversion import TimeConverter
lazy from dbmcp.engines.trino.dialect.time_conversion import TIME_CONVERTER

# TABLESAMPLE BERNOULLI reads every row, and TABLESAMPLE SYSTEM selects too few whole files to be representative. A
# table that needs a smaller fraction is therefore not sampled.
MIN_SAMPLE_FRACTION = 0.02
_NESTED_TYPE_PREFIXES = ("array(", "map(", "row(")
# Inside a nested type, these types must be cast to varchar before the value can be cast to JSON.
_NON_JSON_TYPES = re.compile(r"\b(?:time(?:stamp)?\(\d+\)(?: with time zone)?|char\(\d+\)|uuid|ipaddress|date)(?=[,)])")


@dataclass(frozen=True)
class _TypedTimeColumn(TimeColumn):
    """A time column that is compared with TIMESTAMP literals, because Trino cannot compare it with a string."""

    def build_range_condition_sql(self, interval: TimeInterval) -> str:
        return f"{self.sql} >= TIMESTAMP '{interval.start}' AND {self.sql} < TIMESTAMP '{interval.end}'"


@dataclass(frozen=True, kw_only=True)
class _ZonedTimeColumn(_TypedTimeColumn):
    """A `timestamp with time zone` column. Each value has its own zone, so all are converted, even to the session's."""

    zone: ZoneInfo | None

    def build_local_time_sql(self, interval: TimeInterval) -> str:
        # With fewer digits, the cast would round the last instant of a day into the next.
        return f"CAST({self._build_zone_conversion_sql(self.sql)} AS timestamp(12))"

    def build_range_condition_sql(self, interval: TimeInterval) -> str:
        return super().build_range_condition_sql(TimeInterval(*(bound.replace(tzinfo=self.zone) for bound in interval)))

    def build_min_max_sql(self) -> list[str]:
        return [f"to_iso8601({self._build_zone_conversion_sql(extreme)})" for extreme in super().build_min_max_sql()]

    def _build_zone_conversion_sql(self, sql: str) -> str:
        zone_sql = repr(self.zone.key) if self.zone else "current_timezone()"
        return f"at_timezone({sql}, {zone_sql})"


def _rewrite_division_as_double(aggregate: str) -> str:
    """Return `aggregate` with its averages and divisions computed as doubles.

    Trino rounds an average or a quotient of decimals to the scale of its inputs, so that 1.0 / 3 is 0.3.
    `avg(a)` becomes `avg(1e0 * (a))`, and `sum(a) / count(*)` becomes `sum(a) * 1e0 / count(*)`.
    """
    sql = wrap_ranges(aggregate, find_call_arguments(aggregate, ("avg",), GUARD_RULES), "1e0 * ({})")
    row_expressions = find_call_arguments(sql, ("avg", "sum", "count", "count_if", "min", "max", "filter"), GUARD_RULES)
    divisions = [
        TextRange(token.start, token.end + 1)
        for token in tokenize_sql(sql, GUARD_RULES)
        if token.token_type is TokenType.SLASH and not any(start <= token.start < end for start, end in row_expressions)
    ]
    return wrap_ranges(sql, divisions, "* 1e0 {}")


class _TrinoExpressions(ExpressionBuilder):
    session_time_sql = "SELECT localtimestamp, current_timezone()"
    has_exact_distinct_count = False

    @property
    def time_converter(self) -> TimeConverter:
        return TIME_CONVERTER

    def build_time_column(
        self, sql: str, category: TypeCategory, zone: ZoneInfo | None, time_formats: Set[str]
    ) -> TimeColumn:
        if category is TypeCategory.TIMESTAMP_TZ:
            return _ZonedTimeColumn(sql, is_instant=True, zone=zone)
        return _TypedTimeColumn(sql, is_date=category is TypeCategory.DATE)

    def build_valid_time_condition_sql(self, sql: str) -> str:
        return _TypedTimeColumn(sql).build_range_condition_sql(VALID_TIME_RANGE)

    def build_period_start_sql(self, local_time_sql: str, period: Period) -> str:
        if period == "hour":
            return f"date_format(date_trunc('hour', {local_time_sql}), '%Y-%m-%d %H:00')"
        if period == "day":
            return f"date({local_time_sql})"
        return f"date({super().build_period_start_sql(local_time_sql, period)})"

    async def convert_aggregate_to_number(self, aggregate: str, read_without_rows: ColumnReader) -> NumericValue:
        type_name = str((await read_without_rows([f"typeof({aggregate})"])).rows[0][0])
        if type_name == "interval day to second":
            return NumericValue(f"(to_milliseconds({aggregate}) * 0.001)", is_duration=True)
        if type_name.startswith("decimal"):
            sql = _rewrite_division_as_double(aggregate)
            return NumericValue(sql, is_float=sql != aggregate)
        return NumericValue(aggregate)

    def build_text_cast_sql(self, sql: str) -> str:
        return f"CAST({sql} AS varchar)"

    def build_groupable_value_sql(self, sql: str, column: Column) -> str:
        if column.type.startswith(_NESTED_TYPE_PREFIXES):
            return f"json_format(CAST(CAST({sql} AS {_NON_JSON_TYPES.sub('varchar', column.type)}) AS json))"
        if column.category is TypeCategory.BYTES:
            return f"'0x' || lower(to_hex({sql}))"
        if column.category is TypeCategory.JSON:
            return f"json_format({sql})"
        return super().build_groupable_value_sql(sql, column)

    def can_group_by(self, column: Column) -> bool:
        return not re.search(
            r"(?i)\bvarbinary[,)]|\b(hyperloglog|[qt]digest|setdigest|geometry|\w+geography)\b", column.type
        )

    def build_count_distinct_sql(self, sql: str) -> str:
        return f"approx_distinct({sql})"

    async def iter_sample_from_clauses(self, request: SampleRequest) -> AsyncIterator[str]:
        if request.fraction >= MIN_SAMPLE_FRACTION:
            yield f"{request.table_sql} TABLESAMPLE BERNOULLI ({100 * request.fraction:.4f})"


EXPRESSIONS = _TrinoExpressions()
