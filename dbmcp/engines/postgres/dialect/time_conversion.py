"""Converts times stored as text or numbers on PostgreSQL."""

from dbmcp.dialect.time_conversion import TimeConverter
from dbmcp.model.time_format import TimeEncoding, TimeFormat, ZoneStyle, translate_pattern

_DATE_FIELDS = {"%Y": "YYYY", "%y": "YY", "%m": "MM", "%b": "Mon", "%B": "Month", "%d": "DD", "%a": "Dy"}
_CLOCK_REGEX = "[0-9]+:[0-9:.]+ ?[^ ]*"  # with the word that follows: AM, PM or the zone


class _PostgresTimeConverter(TimeConverter):
    def build_regex_match_sql(self, sql: str, regex: str) -> str:
        return f"{sql}::text ~* '{regex}'"  # The cast removes the padding of char(n).

    def build_number_sql(self, sql: str) -> str:
        return f"{sql}::numeric"

    def build_text_sql(self, sql: str, time_format: TimeFormat) -> str:
        return sql if time_format.is_text else f"{sql}::bigint::text"

    def build_calendar_condition_sql(self, sql: str, time_format: TimeFormat) -> str:
        condition = super().build_calendar_condition_sql(sql, time_format)
        if time_format.is_text:
            return condition
        return f"CASE WHEN {sql} BETWEEN 0 AND 1e14 THEN {condition} ELSE false END"  # NaN has no bigint

    def build_division_sql(self, sql: str, divisor: int) -> str:
        microsecond_divisor = max(1, divisor // 10**6)
        if microsecond_divisor > 1:  # to_timestamp() would round the digits after the microseconds
            return f"div({sql}::numeric, {microsecond_divisor}) / 1e6"
        return f"{sql} / 1e{len(str(divisor)) - 1}"

    def build_epoch_conversion_sql(self, seconds_sql: str) -> str:
        return f"to_timestamp({seconds_sql})"

    def build_calendar_conversion_sql(self, sql: str, time_format: TimeFormat) -> str:
        sql = self.build_text_sql(sql, time_format)
        clock_pattern = time_format.clock_pattern
        if time_format.encoding is TimeEncoding.ISO and time_format.zone_style is not ZoneStyle.NAMED:
            if time_format.is_instant:
                return f"{sql}::timestamptz"
            if time_format.has_fraction:  # The cast would round 23:59:59.9999999 up to the next day.
                sql = f"left({sql}, {len('2026-03-14 09:30:00.000000')})"
            return f"{sql}::timestamp" if clock_pattern else f"{sql}::date"
        # to_timestamp() reads text in the session's zone, and so changes a time that daylight saving skips.
        is_digits = time_format.encoding is TimeEncoding.DIGITS
        date_text_sql = f"left({sql}, 8)" if is_digits and clock_pattern else sql
        date_sql = f"to_date({date_text_sql}, '{translate_pattern(time_format.date_pattern, _DATE_FIELDS)}')"
        if not clock_pattern:
            return date_sql
        if is_digits:
            return f"({date_sql} + substr({sql}, 9)::time)"
        clock_regex = _CLOCK_REGEX + (" ?[^ ]*" if "%p" in clock_pattern and time_format.is_instant else "")
        return f"({date_sql} + substring({sql}, '{clock_regex}')::{'timetz' if time_format.is_instant else 'time'})"


TIME_CONVERTER: TimeConverter = _PostgresTimeConverter()
