"""Converts times stored as text or numbers on DuckDB."""

from dbmcp.dialect.time_conversion import TimeConverter, count_characters_after_hour, is_plain_iso
from dbmcp.model.time_format import TimeEncoding, TimeFormat, ZoneStyle


class _DuckDBTimeConverter(TimeConverter):
    def build_regex_match_sql(self, sql: str, regex: str) -> str:
        return f"regexp_matches({sql}, '{regex}', 'i')"

    def build_text_sql(self, sql: str, time_format: TimeFormat) -> str:
        return sql if time_format.is_text else f"try_cast({sql} AS bigint)::text"

    def build_guarded_conversion_sql(self, sql: str, time_format: TimeFormat) -> str:
        # The optimizer may evaluate a repeated conversion outside the CASE that guards it.
        condition = self.build_readable_condition_sql(sql, time_format)
        return f"CASE WHEN {condition} THEN try({self.build_conversion_sql(sql, time_format)}) END"

    def build_number_sql(self, sql: str) -> str:
        return f"try_cast({sql} AS decimal(25, 6))"

    def build_division_sql(self, sql: str, divisor: int) -> str:
        microsecond_divisor = divisor // 10**6
        if microsecond_divisor > 1:  # A double would round the digits after the microseconds.
            return f"{sql}::hugeint // {microsecond_divisor} / 1e6"
        return f"{sql} / {divisor}"

    def build_epoch_conversion_sql(self, seconds_sql: str) -> str:
        return f"to_timestamp({seconds_sql})"

    def build_calendar_conversion_sql(self, sql: str, time_format: TimeFormat) -> str:
        sql = self.build_text_sql(sql, time_format)
        if is_plain_iso(time_format):
            return f"{sql}::timestamp" if time_format.clock_pattern else f"{sql}::date"
        local_sql = self._build_local_time_sql(sql, time_format)
        if not time_format.is_instant:
            return local_sql
        is_utc = time_format.zone_style in (ZoneStyle.ZULU, ZoneStyle.UTC)
        offset_sql = "'Z'" if is_utc else self.build_offset_sql(sql, time_format.zone_style)
        return f"({local_sql} || {offset_sql})::timestamptz"

    def _build_local_time_sql(self, sql: str, time_format: TimeFormat) -> str:
        pattern = time_format.date_pattern + time_format.clock_pattern
        length = count_characters_after_hour(time_format)
        if time_format.encoding is TimeEncoding.ISO:
            return f"left({sql}, {len('2026-03-14 09') + length})::timestamp"
        if time_format.has_fraction and "%p" in pattern:
            sql = f"regexp_replace({sql}, '(:[0-9]+)[.][0-9]+', '\\1')"
        if time_format.is_instant and "%p" in pattern:
            sql = f"regexp_extract({sql}, '^.*:[0-9]+ ?[AaPp][Mm]')"
        elif "%p" not in pattern and (time_format.is_instant or time_format.has_fraction):
            sql = f"left({sql}, strpos({sql}, ':') + {length - 1})"
        timestamp_sql = f"strptime({sql}, '{pattern}')"
        return timestamp_sql if time_format.clock_pattern else f"{timestamp_sql}::date"


TIME_CONVERTER: TimeConverter = _DuckDBTimeConverter()
