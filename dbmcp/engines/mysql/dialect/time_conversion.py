"""Converts times stored as text or numbers on MySQL."""

from dbmcp.dialect.time_conversion import TimeConverter, count_characters_after_hour, is_plain_iso
from dbmcp.model.time_format import TimeEncoding, TimeFormat, translate_pattern

_FIELDS = {"%B": "%M", "%I": "%h", "%M": "%i", "%S": "%s"}


class _MySQLTimeConverter(TimeConverter):
    has_zoned_type = False

    def build_regex_match_sql(self, sql: str, regex: str) -> str:
        return f"lower({sql}) REGEXP '{regex}'"

    def build_division_sql(self, sql: str, divisor: int) -> str:
        return f"{sql} DIV {divisor}"

    def build_stored_seconds_sql(self, sql: str, time_format: TimeFormat) -> str:
        seconds_sql = super().build_stored_seconds_sql(sql, time_format)
        if time_format.unreadable_values and time_format.epoch and time_format.epoch.units_per_second <= 1:
            return f"({seconds_sql}) DIV 1"  # As an interval, MySQL 5.7 reads a NULL float as 0.
        return seconds_sql

    def build_concatenation_sql(self, *parts: str) -> str:
        return f"concat({', '.join(parts)})"

    def build_epoch_conversion_sql(self, seconds_sql: str) -> str:
        # from_unixtime() depends on the session's zone, and ends in 2038 on MySQL 5.7.
        return f"timestampadd(SECOND, {seconds_sql}, TIMESTAMP '1970-01-01 00:00:00')"

    def build_utc_seconds_sql(self, sql: str) -> str:
        return f"timestampdiff(SECOND, '1970-01-01', {sql})"

    def build_calendar_conversion_sql(self, sql: str, time_format: TimeFormat) -> str:
        local_sql = self._build_local_time_sql(sql, time_format)
        if not time_format.has_offset:
            return local_sql
        return f"date_sub({local_sql}, INTERVAL {self.build_offset_sql(sql, time_format.zone_style)} HOUR_MINUTE)"

    def _build_local_time_sql(self, sql: str, time_format: TimeFormat) -> str:
        pattern = time_format.date_pattern + time_format.clock_pattern
        if pattern == "%Y":
            return f"makedate({sql}, 1)"
        if "%d" not in pattern:  # str_to_date() would give day 0, or NULL
            sql, pattern = f"concat({sql}, ' 1')", f"{pattern} %d"
        elif time_format.encoding is TimeEncoding.DIGITS or (
            is_plain_iso(time_format) and not time_format.has_fraction
        ):
            if time_format.is_text and time_format.unreadable_values:
                sql = (
                    f"concat({sql})"  # MySQL 9.6 reads the result of nullif() as an integer when casting it to a date.
                )
            return f"CAST({sql} AS {'datetime' if time_format.clock_pattern else 'date'})"
        elif "%p" in pattern:
            pattern = pattern.replace("%S", "%S.%f") if time_format.has_fraction else pattern
        elif time_format.is_instant or time_format.has_fraction:
            # MySQL warns about the text that a conversion leaves unread, and rounds a fraction.
            length = count_characters_after_hour(time_format)
            if time_format.encoding is TimeEncoding.ISO:
                return f"CAST(left({sql}, {len('2026-03-14 09') + length}) AS datetime)"
            sql = f"left({sql}, instr({sql}, ':') + {length - 1})"
        return f"str_to_date({sql}, '{translate_pattern(pattern, _FIELDS)}')"


TIME_CONVERTER: TimeConverter = _MySQLTimeConverter()
