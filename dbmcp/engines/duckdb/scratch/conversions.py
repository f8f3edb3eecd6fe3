"""The SQL that converts another engine's text to a DuckDB type. Each conversion gives NULL unless it is exact."""

from collections.abc import Collection
from typing import NamedTuple

from dbmcp.engines.duckdb.dialect import DIALECT
from dbmcp.model.rows import TEMPORAL_CATEGORIES, TypeCategory

MAX_DECIMAL_DIGITS = 38

_UTC_OFFSET = r"'[+-]\d\d(:\d\d){0,2}$'"
_FINER_THAN_MICROSECONDS = r"'\.\d{6}0*[1-9]'"
_FINER_THAN_NANOSECONDS = r"'\.\d{9}0*[1-9]'"
_DAYLIGHT_SAVING_SHIFTS_MINUTES = (-60, -30, 30, 60)
_MINUTES_AND_SECONDS = r":\d\d:\d\d(\.\d{1,6})?"
_TIME_OF_DAY = rf"([01]\d|2[0-3]){_MINUTES_AND_SECONDS}"
_INTERVAL = rf"([+-]?\d+ (year|mon|day)s? ?)+|([+-]?\d+ (year|mon|day)s? )*(-?\d+ |[+-])?\d+{_MINUTES_AND_SECONDS}"
_MONEY = r"-?\p{Sc}\d{1,3}(,\d{3})*\.\d\d"
_NULL_SQL = "NULL"  # for a column with no value; DuckDB's NULL type can be compared with any other

_NUMBER_PROBLEM = f"a value is not a finite number of at most {MAX_DECIMAL_DIGITS} digits. Round or filter it"
_TIME_PROBLEM = "a value is invalid or too precise. Cast or filter it"
_INSTANT_PROBLEM = (
    "a value is invalid, too precise, or in the hour that repeats when daylight saving time ends. "
    "For to_timestamp(), select its Unix time"
)
_MIXED_TYPES_PROBLEM = "its values have several types. Cast or filter them"


class ColumnConversions(NamedTuple):
    """The ways to convert one column. The first that converts every value applies, and otherwise it stays text."""

    candidates_sql: list[str]
    problem: str = ""  # why none applies, with the fix; empty if text is the column's own type


def list_conversions(sql: str, category: TypeCategory, scale: int, timezone: str | None) -> ColumnConversions:
    """Return the conversions of the text `sql`, whose values have the type `category`.

    `scale` is the most digits after a decimal point, and `timezone` is the zone of instants that name none.
    """
    match category:
        case TypeCategory.INTEGER:
            return ColumnConversions([f"TRY_CAST({sql} AS BIGINT)", f"TRY_CAST({sql} AS HUGEINT)"], _NUMBER_PROBLEM)
        case TypeCategory.DECIMAL:
            return ColumnConversions(_list_decimal_conversions(sql, scale), _NUMBER_PROBLEM)
        case TypeCategory.FLOAT:
            return ColumnConversions([f"TRY_CAST({sql} AS DOUBLE)"], _NUMBER_PROBLEM)
        case TypeCategory.BOOLEAN:
            return ColumnConversions([f"TRY_CAST({sql} AS BOOLEAN)"])
        case TypeCategory.BYTES:
            return ColumnConversions([f"TRY(unhex({sql}))"])
        case TypeCategory.JSON | TypeCategory.NESTED:
            return ColumnConversions([f"TRY_CAST({sql} AS JSON)"])
        case TypeCategory.DATE:
            return ColumnConversions([f"TRY_CAST({sql} AS DATE)"], _TIME_PROBLEM)
        case TypeCategory.TIMESTAMP:
            return ColumnConversions(_list_timestamp_conversions(sql), _TIME_PROBLEM)
        case TypeCategory.TIMESTAMP_TZ:
            return ColumnConversions([_build_instant_conversion(sql, timezone)], _INSTANT_PROBLEM)
        case TypeCategory.OTHER:
            return ColumnConversions(_list_other_conversions(sql))
    return ColumnConversions([])


def list_untyped_conversions(
    sql: str, value_types: Collection[type], declared_category: TypeCategory, scale: int
) -> ColumnConversions:
    """Like `list_conversions`, for an engine whose values have their own types, whatever the column declares."""
    if not value_types and declared_category is TypeCategory.OTHER:
        return ColumnConversions([_NULL_SQL])
    if not value_types:
        return list_conversions(sql, declared_category, 0, None)
    if value_types == {bytes}:
        return list_conversions(sql, TypeCategory.BYTES, 0, None)
    if value_types == {str}:
        return ColumnConversions(_list_iso_time_conversions(sql) if declared_category in TEMPORAL_CATEGORIES else [])
    if str in value_types or bytes in value_types:
        return ColumnConversions([], _MIXED_TYPES_PROBLEM)
    candidates_sql = _list_decimal_conversions(sql, scale) if declared_category is TypeCategory.DECIMAL else []
    if value_types == {int}:
        return ColumnConversions([*candidates_sql, f"TRY_CAST({sql} AS BIGINT)"])
    is_rounded_integer = rf"regexp_full_match({sql}, '-?\d+') AND abs(TRY_CAST({sql} AS HUGEINT)) > {2**53}"
    double_sql = f"CASE WHEN NOT ({is_rounded_integer}) THEN TRY_CAST({sql} AS DOUBLE) END"
    return ColumnConversions([*candidates_sql, double_sql], _MIXED_TYPES_PROBLEM)


def build_scale_sql(sql: str) -> str:
    """Return the aggregate that gives the most digits after a decimal point in the text `sql`."""
    return f"coalesce(max(strlen({sql}) - nullif(instr({sql}, '.'), 0)), 0)"


def _list_decimal_conversions(sql: str, scale: int) -> list[str]:
    if scale > MAX_DECIMAL_DIGITS:
        return []
    # A number with an exponent may have more decimals than `scale`.
    return [f"CASE WHEN NOT contains({sql}, 'e') THEN TRY_CAST({sql} AS DECIMAL({MAX_DECIMAL_DIGITS}, {scale})) END"]


def _list_timestamp_conversions(sql: str) -> list[str]:
    return [
        f"CASE WHEN NOT {_build_inexact_time_test(sql, pattern)} THEN TRY_CAST({sql} AS {type_name}) END"
        for type_name, pattern in (("TIMESTAMP", _FINER_THAN_MICROSECONDS), ("TIMESTAMP_NS", _FINER_THAN_NANOSECONDS))
    ]


def _list_other_conversions(sql: str) -> list[str]:
    """Return the conversions of times of day, intervals and money, whose text would compare and sort wrongly."""
    # Trino's `-2 03:00:00` becomes `-2 days -03:00:00`. DuckDB rejects the `+` in PostgreSQL's `-1 days +02:00:00`.
    interval_sql = rf"replace(regexp_replace({sql}, '^(-?)(\d+) (\d\d:)', '\1\2 days \1\3'), '+', '')"
    money_sql = rf"regexp_replace({sql}, '[^-\d.]', '', 'g')"
    return [
        _NULL_SQL,
        _build_matching_cast(sql, _TIME_OF_DAY, sql, "TIME"),
        _build_matching_cast(sql, _INTERVAL, interval_sql, "INTERVAL"),
        _build_matching_cast(sql, _MONEY, money_sql, f"DECIMAL({MAX_DECIMAL_DIGITS}, 2)"),
    ]


def _build_matching_cast(sql: str, pattern: str, value_sql: str, type_name: str) -> str:
    """Return the cast of `value_sql` to `type_name`, or NULL unless the text `sql` matches `pattern`."""
    return f"CASE WHEN regexp_full_match({sql}, '{pattern}') THEN TRY_CAST({value_sql} AS {type_name}) END"


def _list_iso_time_conversions(sql: str) -> list[str]:
    """Return the conversions of text that has only dates, only local times, or only times with a UTC offset."""
    date = r"\d{4}-\d\d-\d\d"
    time = r"[ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
    patterns = {"DATE": date, "TIMESTAMP": f"{date}({time})?", "TIMESTAMPTZ": rf"{date}{time}(Z|[+-]\d\d(:?\d\d)?)"}
    return [_build_matching_cast(sql, pattern, sql, type_name) for type_name, pattern in patterns.items()]


def _build_instant_conversion(sql: str, timezone: str | None) -> str:
    """Return the conversion of a time that ends in a UTC offset, in a zone's name, or in neither."""
    default_zone_sql = DIALECT.identifier_rules.quote_literal(timezone) if timezone else "NULL"
    zone_sql = f"coalesce(nullif(split_part({sql}, ' ', 3), ''), {default_zone_sql})"
    local_sql = f"TRY_CAST(split_part({sql}, ' ', 1) || ' ' || split_part({sql}, ' ', 2) AS TIMESTAMP)"
    instant_sql = f"TRY(timezone({zone_sql}, {local_sql}))"
    is_ambiguous = " OR ".join(
        f"TRY(timezone({zone_sql}, {instant_sql} + INTERVAL ({minutes}) MINUTE)) = {local_sql}"
        for minutes in _DAYLIGHT_SAVING_SHIFTS_MINUTES
    )
    return (
        f"CASE WHEN {_build_inexact_time_test(sql, _FINER_THAN_MICROSECONDS)} THEN NULL "
        f"WHEN regexp_matches(right({sql}, 9), {_UTC_OFFSET}) OR suffix({sql}, 'infinity') "
        f"THEN TRY_CAST(replace(replace({sql}, ' +', '+'), ' -', '-') AS TIMESTAMPTZ) "
        f"WHEN NOT ({is_ambiguous}) THEN {instant_sql} END"
    )


def _build_inexact_time_test(sql: str, precision_pattern: str) -> str:
    """Return the test for a time that DuckDB would round, or that ends in `BC`, which it takes for a zone."""
    return f"(suffix({sql}, ' BC') OR contains({sql}, '.') AND regexp_matches({sql}, {precision_pattern}))"
