"""Converts times stored as text or numbers to ISO text on SQLite, which has no regular expressions or date parser."""

from dbmcp.dialect.time_conversion import TimeConverter, count_characters_after_hour, is_plain_iso
from dbmcp.model.time_format import JULIAN_DAYS, TimeEncoding, TimeFormat, ZoneStyle, split_pattern, translate_pattern

_FIELD_WIDTHS = {"%Y": 4, "%y": 2, "%m": 2, "%d": 2, "%b": 3, "%B": 3, "%a": 3, "%H": 2, "%M": 2, "%S": 2}
# Each name starts at three times its month's number.
_MONTH_ABBREVIATIONS = "..JANFEBMARAPRMAYJUNJULAUGSEPOCTNOVDEC"
_FIELD_GLOBS = {
    "%Y": "[12][0-9][0-9][0-9]", "%y": "[0-9][0-9]", "%m": "[01][0-9]", "%d": "[0-3][0-9]", "%b": "???", "%B": "???*",
    "%a": "???", "%H": "[0-9]*", "%I": "[0-9]*", "%M": "[0-5][0-9]", "%S": "[0-5][0-9]", "%p": "[AaPp][Mm]",
}  # fmt: skip
_ZONE_GLOBS = {
    ZoneStyle.NONE: "",
    ZoneStyle.ZULU: "Z",
    ZoneStyle.UTC: " [UG][TM][CT]",
    ZoneStyle.HOURS: "[+-]??",
    ZoneStyle.COLON: "[+-]??:??",
    ZoneStyle.COMPACT: "[+-][0-9][0-9][0-9][0-9]",
    ZoneStyle.NAMED: " [+-]???? *",
}


class _SQLiteTimeConverter(TimeConverter):
    has_zoned_type = False

    def build_is_number_sql(self, sql: str) -> str:
        return f"{sql} NOT GLOB '*[^0-9.]*'"

    def build_number_sql(self, sql: str) -> str:
        return f"({sql} + 0)"

    def build_conversion_sql(self, sql: str, time_format: TimeFormat) -> str:
        if time_format.epoch == JULIAN_DAYS:
            return f"datetime({sql})"
        return super().build_conversion_sql(sql, time_format)

    def build_epoch_conversion_sql(self, seconds_sql: str) -> str:
        return f"datetime({seconds_sql}, 'unixepoch')"

    def build_utc_seconds_sql(self, sql: str) -> str:
        return f"strftime('%s', {sql}) + 0"

    def build_calendar_conversion_sql(self, sql: str, time_format: TimeFormat) -> str:
        if time_format.encoding is TimeEncoding.ISO:
            if not time_format.clock_pattern:
                return f"date({sql})"
            # Without its fraction, 23:59:59.9999 is not rounded up to the next day.
            local_sql = f"substr({sql}, 1, {len('2026-03-14 09') + count_characters_after_hour(time_format)})"
        else:
            local_sql = _build_iso_text_sql(sql, time_format, include_clock=True)
        if time_format.has_offset:
            local_sql += f" || {self.build_offset_sql(sql, time_format.zone_style)}"
        return f"datetime({local_sql})" if time_format.clock_pattern else f"date({local_sql})"

    def build_calendar_condition_sql(self, sql: str, time_format: TimeFormat) -> str:
        if time_format.encoding is TimeEncoding.ISO:
            date_sql = f"substr({sql}, 1, 10)"
        else:
            date_sql = _build_iso_text_sql(sql, time_format, include_clock=False)
        text_sql = sql if time_format.is_text else f"CAST({sql} AS integer)"  # The text of a real ends in `.0`.
        # A modifier makes date() normalize 30 February, which it otherwise accepts.
        conditions = [f"{text_sql} GLOB '{_build_glob(time_format)}'", f"date({date_sql}, '+0 days') = {date_sql}"]
        if time_format.clock_pattern:
            # datetime() gives NULL for an invalid time of day, except in hour 24.
            conditions.append(f"{self.build_calendar_conversion_sql(sql, time_format)} NOT GLOB '* 24:*'")
            if not time_format.is_instant:
                conditions.append(f"{sql} NOT GLOB '*:*[ZzUG+-]*'")
        return " AND ".join(conditions)


def _build_glob(time_format: TimeFormat) -> str:
    """Return a GLOB pattern that every value of `time_format` matches."""
    fields = dict(_FIELD_GLOBS)
    if not time_format.is_padded:
        fields |= {"%m": "[0-9]*", "%d": "[0-9]*"}
    if time_format.encoding is TimeEncoding.DIGITS:
        fields["%H"] = "[0-2][0-9]"
    elif time_format.has_fraction:
        fields["%S"] += "*"
    date_glob = translate_pattern(time_format.date_pattern, fields)
    if time_format.encoding is TimeEncoding.ISO and time_format.clock_pattern:
        clock_glob = "" if is_plain_iso(time_format) else "?" + time_format.clock_pattern[1:]
        clock_glob = translate_pattern(clock_glob, fields | {"%H": "??", "%M": "??", "%S": "??"}) + "*"
    else:
        clock_glob = translate_pattern(time_format.clock_pattern, fields) + ("*" if time_format.is_instant else "")
    return date_glob + clock_glob + _ZONE_GLOBS[time_format.zone_style]


def _build_iso_text_sql(sql: str, time_format: TimeFormat, include_clock: bool) -> str:
    """Return a printf() call that rearranges the fields of `sql`. Its `%d` reads the leading digits of text."""
    fields = _locate_fields(sql, time_format)
    month_name_sql = fields.get("%b") or fields.get("%B")
    if month_name_sql:
        fields["%m"] = f"instr('{_MONTH_ABBREVIATIONS}', upper({month_name_sql})) / 3"
    if "%y" in fields:  # 1970 to 2069, as on the other engines
        fields["%Y"] = f"({fields['%y']} + 30) % 100 + 1970"
    template = "%s" + "".join("-%02d" if directive in fields else "-01" for directive in ("%m", "%d"))
    arguments = [fields[directive] for directive in ("%Y", "%m", "%d") if directive in fields]
    if include_clock and time_format.encoding is TimeEncoding.DIGITS and time_format.clock_pattern:
        template += " %s:%s:%s"
        arguments += [fields["%H"], fields["%M"], fields["%S"]]
    elif include_clock and time_format.clock_pattern:
        hour_sql = f"substr({sql}, instr({sql}, ':') - 2, 2)"
        if "%p" in time_format.clock_pattern:
            hour_sql += f" % 12 + 12 * ({sql} LIKE '%PM')"
        template += " %02d%s"
        arguments += [hour_sql, f"substr({sql}, instr({sql}, ':'), {count_characters_after_hour(time_format)})"]
    return f"printf('{template}', {', '.join(arguments)})"


def _locate_fields(sql: str, time_format: TimeFormat) -> dict[str, str]:
    """Return the substr() call for each directive of the date, and for DIGITS also of the time of day."""
    pattern = time_format.date_pattern
    if time_format.encoding is TimeEncoding.DIGITS:
        pattern += time_format.clock_pattern
    tokens = split_pattern(pattern)
    variable_width_tokens = {"%B"} if time_format.is_padded else {"%B", "%m", "%d"}
    fields = {}
    text_sql, position = sql, 1  # the next token starts at `position` of `text_sql`
    for index, token in enumerate(tokens):
        width = _FIELD_WIDTHS.get(token, 1)
        is_last = index == len(tokens) - 1
        if is_last and token not in variable_width_tokens and text_sql != sql and not time_format.clock_pattern:
            fields[token] = f"substr({sql}, -{width})"
        elif token in _FIELD_WIDTHS:
            fields[token] = f"substr({text_sql}, {position}, {width})"
        if token in variable_width_tokens and not is_last:
            rest_sql = text_sql if position == 1 else f"substr({text_sql}, {position})"
            if token == "%B":
                text_sql = f"substr({rest_sql}, instr({rest_sql}, '{tokens[index + 1]}'))"
            else:
                text_sql = f"ltrim({rest_sql}, '0123456789')"
            position = 1
        else:
            position += width
    return fields


TIME_CONVERTER: TimeConverter = _SQLiteTimeConverter()
