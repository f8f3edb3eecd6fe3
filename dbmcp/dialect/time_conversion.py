"""Builds the SQL that converts times stored as text or numbers to the engine's date and timestamp types."""

from dbmcp.dialect.time_column import build_time_range_sql
from dbmcp.dialect.time_regex import build_time_regex
from dbmcp.model.periods import TimeInterval
from dbmcp.model.time_format import TimeEncoding, TimeFormat, ZoneStyle

MAX_BIGINT = 2**63 - 1
_NUMBER_REGEX = "^[0-9]{1,19}([.][0-9]+)?$"


class TimeConverter:
    """Builds conversions in their most common syntax. Each engine overrides what differs.

    A parameter named `sql` is a column, a function call or an expression in parentheses. The alternatives of a
    `time_format` are ignored, except where stated.
    """

    # True if an absolute time converts to a timestamp with a time zone; False if to one without, in UTC.
    has_zoned_type = True

    def build_conversion_sql(self, sql: str, time_format: TimeFormat) -> str:
        """Return the conversion of `sql`. For an unreadable value, it may raise or give a wrong time."""
        sql = self._build_trimmed_sql(sql, time_format)
        if time_format.epoch:
            return self.build_epoch_conversion_sql(self.build_stored_seconds_sql(sql, time_format))
        return self.build_calendar_conversion_sql(sql, time_format)

    def build_guarded_conversion_sql(self, sql: str, time_format: TimeFormat) -> str:
        """Return the conversion of `sql`, which gives NULL for an unreadable value."""
        condition = self.build_readable_condition_sql(sql, time_format)
        return f"CASE WHEN {condition} THEN {self.build_conversion_sql(sql, time_format)} END"

    def build_short_conversion_sql(self, sql: str, time_format: TimeFormat) -> str:
        """Return the shortest conversion of `sql` that gives NULL for the unreadable values that were sampled."""
        if time_format.unreadable_values is None:
            return self.build_guarded_conversion_sql(sql, time_format)
        for value in time_format.unreadable_values:
            is_number = not time_format.is_text and value.lstrip("-").replace(".", "", 1).isdigit()
            sql = f"nullif({sql}, {value})" if is_number else f"nullif({sql}, '{value}')"
        return self.build_conversion_sql(sql, time_format)

    def build_unreadable_condition_sql(self, sql: str, time_format: TimeFormat) -> str:
        """Return a condition that is true if `sql` is neither NULL nor a time in any variant of `time_format`."""
        readable_sql = " OR ".join(self.build_readable_condition_sql(sql, variant) for variant in time_format.variants)
        return f"{sql} IS NOT NULL AND NOT coalesce({readable_sql}, false)"

    def build_readable_condition_sql(self, sql: str, time_format: TimeFormat) -> str:
        """Return a condition that is true if `sql` is a valid time in `time_format`. It never raises."""
        sql = self._build_trimmed_sql(sql, time_format)
        if time_format.epoch:
            low, high = time_format.epoch.valid_range
            number_sql = self.build_number_sql(sql) if time_format.is_text else sql
            condition = f"{number_sql} BETWEEN {low} AND {min(high, MAX_BIGINT)}"
            if time_format.is_text:  # CASE, because AND does not fix the order of evaluation
                condition = f"CASE WHEN {self.build_is_number_sql(sql)} THEN {condition} ELSE false END"
        else:
            condition = self.build_calendar_condition_sql(sql, time_format)
        return " AND ".join([condition, *list_sentinel_conditions(sql, time_format)])

    def build_stored_seconds_sql(self, sql: str, time_format: TimeFormat) -> str:
        """Return an expression for the seconds since 1970 of `sql`, which has the EPOCH format `time_format`."""
        epoch = time_format.epoch
        assert epoch is not None
        if time_format.is_text:
            sql = self.build_number_sql(sql)
        if epoch.units_per_second < 1:
            return f"round(({sql} - {epoch.convert_from_seconds(0):.1f}) * {round(1 / epoch.units_per_second)})"
        if epoch.units_per_second > 1:
            sql = self.build_division_sql(sql, int(epoch.units_per_second))
        if epoch.origin_seconds:
            sql += f" {'+' if epoch.origin_seconds > 0 else '-'} {abs(epoch.origin_seconds)}"
        return sql

    def build_calendar_condition_sql(self, sql: str, time_format: TimeFormat) -> str:
        """Return a condition that is true if `sql` is valid in the ISO, TEXT or DIGITS format `time_format`."""
        return self.build_regex_match_sql(self.build_text_sql(sql, time_format), build_time_regex(time_format))

    def build_is_number_sql(self, sql: str) -> str:
        """Return a condition that is true if the text `sql` is an unsigned number."""
        return self.build_regex_match_sql(sql, _NUMBER_REGEX)

    def build_number_sql(self, sql: str) -> str:
        """Return an expression that converts the text `sql` to a number."""
        return f"CAST({sql} AS decimal(25, 6))"

    def build_text_sql(self, sql: str, time_format: TimeFormat) -> str:
        """Return `sql`, converted to text if `time_format` is stored as a number."""
        return sql

    def build_division_sql(self, sql: str, divisor: int) -> str:
        """Return an expression that divides `sql` by `divisor`. It may drop the remainder, but never rounds up."""
        return f"{sql} / {divisor}"

    def build_concatenation_sql(self, *parts: str) -> str:
        """Return an expression that concatenates the text expressions `parts`."""
        return " || ".join(parts)

    def build_range_sql(self, sql: str, interval: TimeInterval) -> str:
        """Return a condition that is true if `sql`, a converted time without a zone, is within `interval`."""
        return build_time_range_sql(sql, interval)

    def build_offset_sql(self, sql: str, zone_style: ZoneStyle) -> str:
        """Return an expression for the UTC offset of the text `sql`, as `+01:00`. It needs substr() and instr()."""
        if zone_style is ZoneStyle.COLON:
            return f"substr({sql}, -6)"
        if zone_style is ZoneStyle.HOURS:
            return self.build_concatenation_sql(f"substr({sql}, -3)", "':00'")
        if zone_style is ZoneStyle.COMPACT:
            return self.build_concatenation_sql(f"substr({sql}, -5, 3)", "':'", f"substr({sql}, -2)")
        space_index = f"instr(replace({sql}, ' -', ' +'), ' +')"
        hours_sql, minutes_sql = f"substr({sql}, {space_index} + 1, 3)", f"substr({sql}, {space_index} + 4, 2)"
        return self.build_concatenation_sql(hours_sql, "':'", minutes_sql)

    def build_regex_match_sql(self, sql: str, regex: str) -> str:
        """Return a condition that is true if the text `sql` matches the lower-case `regex`, in any letter case."""
        return f"regexp_like(lower({sql}), '{regex}')"

    def build_epoch_conversion_sql(self, seconds_sql: str) -> str:
        """Return an expression that converts `seconds_sql`, in seconds since 1970, to a timestamp."""
        return f"from_unixtime({seconds_sql})"

    def build_calendar_conversion_sql(self, sql: str, time_format: TimeFormat) -> str:
        """Return the conversion of `sql`, which has the ISO, TEXT or DIGITS format `time_format`."""
        return f"strptime({sql}, '{time_format.date_pattern}{time_format.clock_pattern}')"

    def build_utc_seconds_sql(self, sql: str) -> str:
        """Return an expression for the seconds since 1970 of the UTC timestamp `sql`. Only without `has_zoned_type`."""
        raise NotImplementedError

    def _build_trimmed_sql(self, sql: str, time_format: TimeFormat) -> str:
        return f"trim({sql})" if time_format.needs_trim else sql


def list_sentinel_conditions(sql: str, time_format: TimeFormat) -> list[str]:
    """Return a condition for each sentinel of `time_format`, which excludes it."""
    # A sentinel has matched its format, so it contains no quote or backslash.
    return [f"{sql} <> '{value}'" if time_format.is_text else f"{sql} <> {value}" for value in time_format.sentinels]


def is_plain_iso(time_format: TimeFormat) -> bool:
    """Return whether `time_format` is ISO text without a zone, which a cast can convert."""
    return time_format.encoding is TimeEncoding.ISO and not time_format.is_instant


def count_characters_after_hour(time_format: TimeFormat) -> int:
    """Return the length of `:30:00`, or of `:30` if `time_format` has no seconds."""
    return 6 if "%S" in time_format.clock_pattern else 3
