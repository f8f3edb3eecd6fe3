"""Converts times stored as text or numbers on Trino."""

from dbmcp.dialect.time_conversion import TimeConverter, count_characters_after_hour, is_plain_iso
from dbmcp.model.periods import TimeInterval
from dbmcp.model.time_format import TimeEncoding, TimeFormat, ZoneStyle, translate_pattern

_FIELDS = {"%B": "%M", "%I": "%h", "%M": "%i", "%S": "%s"}


class _TrinoTimeConverter(TimeConverter):
    def build_text_sql(self, sql: str, time_format: TimeFormat) -> str:
        return sql if time_format.is_text else f"CAST(try_cast({sql} AS bigint) AS varchar)"

    def build_guarded_conversion_sql(self, sql: str, time_format: TimeFormat) -> str:
        return f"try({super().build_guarded_conversion_sql(sql, time_format)})"

    def build_range_sql(self, sql: str, interval: TimeInterval) -> str:
        return f"{sql} >= TIMESTAMP '{interval.start}' AND {sql} < TIMESTAMP '{interval.end}'"

    def build_offset_sql(self, sql: str, zone_style: ZoneStyle) -> str:
        if zone_style in (ZoneStyle.ZULU, ZoneStyle.UTC):
            return "'UTC'"
        if zone_style is ZoneStyle.NAMED:
            return f"regexp_replace({sql}, '^.*? ([+-]..)(..) .*', '$1:$2')"
        return super().build_offset_sql(sql, zone_style)

    def build_calendar_conversion_sql(self, sql: str, time_format: TimeFormat) -> str:
        local_sql = self._build_local_time_sql(self.build_text_sql(sql, time_format), time_format)
        if time_format.is_instant:
            return f"with_timezone({local_sql}, {self.build_offset_sql(sql, time_format.zone_style)})"
        return local_sql

    def _build_local_time_sql(self, sql: str, time_format: TimeFormat) -> str:
        pattern = time_format.date_pattern + time_format.clock_pattern
        if is_plain_iso(time_format) and not time_format.clock_pattern:
            return f"date({sql})"
        length = count_characters_after_hour(time_format)
        if time_format.encoding is TimeEncoding.ISO:
            return f"CAST(replace(substr({sql}, 1, {len('2026-03-14 09') + length}), 'T', ' ') AS timestamp)"
        if "%p" in pattern:
            pattern = pattern.replace("%S", "%S.%f") if time_format.has_fraction else pattern
        elif time_format.is_instant or time_format.has_fraction:
            sql = f"substr({sql}, 1, strpos({sql}, ':') + {length - 1})"
        if pattern.startswith("%a, "):  # date_parse() would move the date to a weekday that contradicts it
            sql, pattern = f"substr({sql}, 6)", pattern.removeprefix("%a, ")
        timestamp_sql = f"date_parse({sql}, '{translate_pattern(pattern, _FIELDS)}')"
        return timestamp_sql if time_format.clock_pattern else f"date({timestamp_sql})"


TIME_CONVERTER: TimeConverter = _TrinoTimeConverter()
