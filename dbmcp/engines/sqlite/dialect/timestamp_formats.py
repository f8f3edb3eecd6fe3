"""Reads the formats that SQLite has in place of a timestamp type. Any row of a column may have any of them.

`infer_time_format` decides whether a column holds times and in which format. This module only serves the columns for
which it found built-in formats, and dispatches on each row's.
"""

from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dbmcp.dialect.time_column import TimeColumn, build_local_epoch_sql, build_time_range_sql, to_epoch_seconds
from dbmcp.model.periods import TimeInterval
from dbmcp.model.time_format import (
    JULIAN_DAYS,
    MAX_EPOCH_SECONDS,
    MIN_EPOCH_SECONDS,
    UNIX_MILLISECONDS,
    UNIX_SECONDS,
    Epoch,
    TimeEncoding,
    TimeFormat,
    ZoneStyle,
)

UTC = ZoneInfo("UTC")


class _InstantFormat(NamedTuple):
    """SQL templates that detect and convert one format of an absolute time. `{0}` is the column."""

    condition_sql: str
    epoch_seconds_sql: str  # seconds since 1970


def _build_epoch_condition(epoch: Epoch) -> str:
    low, high = epoch.valid_range
    return f"{{0}} + 0 BETWEEN {low} AND {high}"


_NUMERIC_FORMATS = {
    "seconds": _InstantFormat(_build_epoch_condition(UNIX_SECONDS), "{0} + 0"),
    "milliseconds": _InstantFormat(_build_epoch_condition(UNIX_MILLISECONDS), "{0} / 1000"),
    "julian": _InstantFormat(_build_epoch_condition(JULIAN_DAYS), "round(({0} - 2440587.5) * 86400, 3)"),
}
_UNITS_PER_SECOND = {"seconds": 1, "milliseconds": 1000}
# SQLite reads an offset only with its colon and its minutes.
_OFFSET_FORMATS = {
    "Z": _InstantFormat("{0} GLOB '*:*[Zz]'", "strftime('%s', {0}) + 0"),
    "+00:00": _InstantFormat("{0} GLOB '*:*[+-]??:??'", "strftime('%s', {0}) + 0"),
    "+00": _InstantFormat("{0} GLOB '*:*[+-]??'", "strftime('%s', {0} || ':00') + 0"),
    "+0000": _InstantFormat(
        "{0} GLOB '*:*[+-]????'", "strftime('%s', substr({0}, 1, length({0}) - 2) || ':' || substr({0}, -2)) + 0"
    ),
}
_NUMERIC_TEXT_FORMATS = {
    f"{format_name} as text": instant_format for format_name, instant_format in _NUMERIC_FORMATS.items()
}
_IMPLIED_UTC = "implied UTC"
# This condition also matches text with an offset, so it comes last. The fractional seconds are removed, because
# strftime() would round them.
_IMPLIED_UTC_FORMAT = _InstantFormat("{0} GLOB '????-??-??[ T]*'", "strftime('%s', substr({0}, 1, 19)) + 0")
_INSTANT_FORMATS = _NUMERIC_FORMATS | _NUMERIC_TEXT_FORMATS | _OFFSET_FORMATS | {_IMPLIED_UTC: _IMPLIED_UTC_FORMAT}
_NAIVE_FORMATS = frozenset({"date", "spaced", "T"})
_ISO_DATE_PREFIX_CONDITION = "{0} GLOB '????-??-??*'"
_UNRECOGNIZED_FORMAT = "junk"  # matches none of the conditions above
_MALFORMED_FORMAT = "broken"  # matches a condition but is invalid, like 2026-02-30
UNREADABLE_FORMATS = frozenset({_UNRECOGNIZED_FORMAT, _MALFORMED_FORMAT})


def _build_case_sql(branches: list[tuple[str, str]], else_sql: str = "") -> str:
    when_clauses = " ".join(f"WHEN {condition} THEN {value}" for condition, value in branches)
    else_clause = f" ELSE {else_sql}" if else_sql else ""
    return f"CASE {when_clauses}{else_clause} END"


_IS_PARSEABLE_CONDITION = "julianday({0}) IS NOT NULL"
_ISO_FORMAT_DETECTION_SQL = _build_case_sql(
    [
        ("{0} NOT BETWEEN '1000-01-02' AND '8999-12-32'", f"'{_MALFORMED_FORMAT}'"),
        (
            "substr({0}, 9, 2) > '28' AND date(substr({0}, 1, 10), '+0 days') IS NOT substr({0}, 1, 10)",
            f"'{_MALFORMED_FORMAT}'",
        ),
        (f"length({{0}}) = 10 AND {_IS_PARSEABLE_CONDITION}", "'date'"),
        ("{0} NOT GLOB '??????????[ T]??:??*' OR substr({0}, 12, 2) > '23'", f"'{_MALFORMED_FORMAT}'"),
        *(
            (f"{condition} AND {seconds_sql} IS NOT NULL", f"'{format_name}'")
            for format_name, (condition, seconds_sql) in _OFFSET_FORMATS.items()
        ),
        (f"{_IS_PARSEABLE_CONDITION} AND {{0}} GLOB '*[0-9]'", "CASE WHEN {0} GLOB '*T*' THEN 'T' ELSE 'spaced' END"),
    ],
    f"'{_MALFORMED_FORMAT}'",
)
_NUMERIC_FORMAT_DETECTION_SQL = _build_case_sql(
    [(condition, f"'{format_name}'") for format_name, (condition, _) in _NUMERIC_FORMATS.items()]
)
_FORMAT_DETECTION_SQL = _build_case_sql(
    [
        # Fast paths for the most common formats.
        ("length({0}) = 10 AND {0} GLOB '2*' AND date({0}, '+0 days') = {0}", "'date'"),
        ("{0} GLOB '2*' AND datetime({0}, '+0 days') = {0}", "'spaced'"),
        ("typeof({0}) IN ('integer', 'real')", f"coalesce({_NUMERIC_FORMAT_DETECTION_SQL}, '{_UNRECOGNIZED_FORMAT}')"),
        ("typeof({0}) = 'blob'", f"'{_MALFORMED_FORMAT}'"),
        (_ISO_DATE_PREFIX_CONDITION, _ISO_FORMAT_DETECTION_SQL),
        (
            "{0} NOT GLOB '*[^0-9.]*'",
            f"coalesce({_NUMERIC_FORMAT_DETECTION_SQL} || ' as text', '{_UNRECOGNIZED_FORMAT}')",
        ),
        ("{0} + 0 > 1e6 OR {0} GLOB '*:*[Zz+-]*'", f"'{_MALFORMED_FORMAT}'"),
    ],
    f"'{_UNRECOGNIZED_FORMAT}'",
)


def is_builtin_format(time_format: TimeFormat) -> bool:
    """Return whether SQLiteTimeColumn reads the single format `time_format`."""
    if time_format.needs_trim or (time_format.epoch and time_format.sentinels):
        return False
    if time_format.encoding is TimeEncoding.ISO:
        return time_format.zone_style not in (ZoneStyle.UTC, ZoneStyle.NAMED)
    return time_format.encoding is TimeEncoding.NATIVE or time_format.epoch in (
        UNIX_SECONDS,
        UNIX_MILLISECONDS,
        JULIAN_DAYS,
    )


def build_time_format_detection_sql(sql: str) -> str:
    """Return an expression that evaluates to the name of the timestamp format of the expression `sql`."""
    return _FORMAT_DETECTION_SQL.format(sql)


def convert_naive_formats_to_utc(time_formats: Set[str]) -> frozenset[str]:
    """Return `time_formats` for a column whose timestamps without an offset are in UTC."""
    return frozenset(_IMPLIED_UTC if format_name in ("spaced", "T") else format_name for format_name in time_formats)


def build_valid_time_condition_sql(sql: str) -> str:
    """Return a condition that is true if the expression `sql` is a readable timestamp."""
    return f"{build_time_format_detection_sql(sql)} NOT IN ('{_UNRECOGNIZED_FORMAT}', '{_MALFORMED_FORMAT}')"


def build_time_range_prefilter_sql(sql: str, interval: TimeInterval) -> str:
    """Return an indexable condition that is true at least for the values of `sql` in `interval`, in any format."""
    days = interval.expand_to_whole_days(margin_days=2)
    start, end = (to_epoch_seconds(bound, UTC) for bound in days)
    julian_day_range = "{} BETWEEN {} AND {}".format(sql, *JULIAN_DAYS.valid_range)
    ranges = [build_time_range_sql(sql, days), julian_day_range]
    for scale in _UNITS_PER_SECOND.values():
        low, high = start * scale, end * scale
        if low < 0 or len(str(low)) != len(str(high)):
            return "1"  # As text, these bounds would not sort in numeric order.
        ranges += [f"{sql} BETWEEN {low} AND {high}", f"{sql} BETWEEN '{low}' AND '{high}'"]
    return f"({' OR '.join(ranges)})"


@dataclass(frozen=True, kw_only=True)
class SQLiteTimeColumn(TimeColumn):
    """A time column whose SQL handles only the formats in `time_formats`, which keeps it short and fast."""

    zone: ZoneInfo
    time_formats: frozenset[str]

    @staticmethod
    def create_from_formats(sql: str, zone: ZoneInfo, time_formats: frozenset[str]) -> SQLiteTimeColumn:
        """Return the time column for the expression `sql`, whose values have `time_formats`."""
        is_date = time_formats - UNREADABLE_FORMATS == {"date"}
        return SQLiteTimeColumn(
            sql, bool(time_formats & _INSTANT_FORMATS.keys()), is_date, zone=zone, time_formats=time_formats
        )

    def build_local_time_sql(self, interval: TimeInterval) -> str:
        if not self.is_instant:
            return self.sql
        branches = [
            (condition, f"datetime({build_local_epoch_sql(seconds_sql, self.zone, interval)}, 'unixepoch')")
            for condition, seconds_sql in self._instant_case_branches
        ]
        if self.time_formats & _NAIVE_FORMATS:
            return _build_case_sql([*branches, (_ISO_DATE_PREFIX_CONDITION.format(self.sql), self.sql)])
        conversions = {conversion for _, conversion in branches}
        if len(conversions) == 1 and _UNRECOGNIZED_FORMAT not in self.time_formats:
            return conversions.pop()
        return _build_case_sql(branches)

    def build_range_condition_sql(self, interval: TimeInterval) -> str:
        condition = self._build_interval_condition_sql(interval)
        if _MALFORMED_FORMAT in self.time_formats:
            return f"{condition} AND {build_valid_time_condition_sql(self.sql)}"
        return condition

    def build_min_max_sql(self) -> list[str]:
        if len(self.time_formats) == 1 and self.time_formats <= _NAIVE_FORMATS:
            return super().build_min_max_sql()
        unreadable_branches = []
        if self.time_formats & UNREADABLE_FORMATS:
            unreadable_branches.append((f"NOT {build_valid_time_condition_sql(self.sql)}", "NULL"))
        values = []
        if self.is_instant:
            values.append(_build_case_sql([*unreadable_branches, *self._instant_case_branches]))
        if self.time_formats & _NAIVE_FORMATS:
            null_branches = unreadable_branches + [(condition, "NULL") for condition, _ in self._instant_case_branches]
            text_sql = f"replace({self.sql}, 'T', ' ')"
            values.append(_build_case_sql(null_branches, text_sql) if null_branches else text_sql)
        if not values:
            return ["max(NULL)"]
        return [f"{aggregate}({value})" for value in values for aggregate in ("min", "max")]

    @property
    def _instant_case_branches(self) -> list[tuple[str, str]]:
        instant_formats = dict.fromkeys(
            instant_format
            for format_name, instant_format in _INSTANT_FORMATS.items()
            if format_name in self.time_formats
        )
        return [
            (condition.format(self.sql), seconds_sql.format(self.sql)) for condition, seconds_sql in instant_formats
        ]

    def _build_interval_condition_sql(self, interval: TimeInterval) -> str:
        sql = self.sql
        readable_formats = self.time_formats - UNREADABLE_FORMATS
        has_unrecognized_values = _UNRECOGNIZED_FORMAT in self.time_formats
        if not self.is_instant:
            whole_days = interval.expand_to_whole_days()
            conditions = [build_time_range_sql(sql, whole_days)]
            if interval != whole_days:
                conditions.append(build_time_range_sql(f"replace({sql}, 'T', ' ')", interval))
            if has_unrecognized_values:
                conditions.append(_ISO_DATE_PREFIX_CONDITION.format(sql))
            return " AND ".join(conditions)

        start, end = (to_epoch_seconds(bound, self.zone) for bound in interval)
        for format_name, scale in _UNITS_PER_SECOND.items():
            # A range that starts above the lowest valid epoch excludes small numbers such as 0.
            is_valid_range = start > MIN_EPOCH_SECONDS and end < MAX_EPOCH_SECONDS
            if readable_formats == {format_name} and (is_valid_range or not has_unrecognized_values):
                return f"{sql} >= {start * scale} AND {sql} < {end * scale}"

        if readable_formats <= _NAIVE_FORMATS | _OFFSET_FORMATS.keys() | {_IMPLIED_UTC}:
            prefilter_sql = build_time_range_sql(sql, interval.expand_to_whole_days(margin_days=2))
        else:
            prefilter_sql = build_time_range_prefilter_sql(sql, interval)
        has_one_conversion = readable_formats <= {"Z", "+00:00"} or readable_formats == {_IMPLIED_UTC}
        if has_one_conversion and not has_unrecognized_values:
            _, seconds_sql = self._instant_case_branches[0]
            return f"{prefilter_sql} AND {seconds_sql} BETWEEN {start} AND {end - 1}"
        local_time_sql = self.build_local_time_sql(interval.expand_to_whole_days(margin_days=3))
        normalized_sql = f"replace({local_time_sql}, 'T', ' ')"
        return f"{prefilter_sql} AND {build_time_range_sql(normalized_sql, interval)}"
