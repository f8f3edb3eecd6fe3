"""Builds the SQL for the earliest and latest time of a column, and the TimeRange that `schema` shows for them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from dbmcp.analysis.column_semantics.placeholders import is_placeholder_candidate
from dbmcp.analysis.column_semantics.sensitivity import is_sensitive_column
from dbmcp.analysis.column_semantics.times import (
    add_placeholders,
    build_short_time_conversion_sql,
    build_time_conversion_sql,
    infer_time_format,
)
from dbmcp.analysis.sampling import SCHEMA_FULL_SCAN_ROWS, build_sample_subquery
from dbmcp.dialect import Dialect
from dbmcp.model.catalog import Column, Table
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, Cell, TypeCategory
from dbmcp.model.statistics import ColumnStatistics, TimeRange
from dbmcp.model.time_format import TimeEncoding, TimeFormat, ZoneStyle

# The earliest and latest valid time, then the minimum and maximum of a set that has all the other values.
type Bounds = Sequence[str | None]

# The first and the last year of the date types hold only placeholders.
_MIN_VALID_DATE = "0002-01-01"
_MAX_VALID_DATE = "9999-01-01"
_SENTINEL_CANDIDATE_COUNT = 5
_MAX_BIGINT = 2**63 - 1
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.]+ ?(?:Z|UTC|[-+][\d:]+)?)?")
_EXTREME_PLACEHOLDER = re.compile(r"0(\.0+)?|-1|9{6,}|9999-?\d\d-?\d\d([ T][-+\d:.Z]+)?|-?infinity")
_DATE_LENGTHS = {"year": len("2026"), "month": len("2026-03")}
_NATIVE_FORMAT = TimeFormat(TimeEncoding.NATIVE)


def infer_native_time_format(column: Column, values: Iterable[Cell]) -> TimeFormat:
    """Return the format of a date or timestamp type, with those sampled `values` that stand for "never"."""
    earliest_values = sorted(str(value) for value in values if value is not None)[:_SENTINEL_CANDIDATE_COUNT]
    text_format = infer_time_format(column, earliest_values)
    return replace(_NATIVE_FORMAT, sentinels=text_format.sentinels if text_format else ())


@dataclass(frozen=True, slots=True)
class TimeRangeBuilder:
    """Handles one time column. Placeholders and unreadable values are excluded from its range."""

    dialect: Dialect
    table: Table
    column: Column
    time_format: TimeFormat | None  # None if the sample had no value, so that the bounds must show the format
    placeholders: tuple[str, ...] = ()  # those in the sample

    @property
    def is_ambiguous(self) -> bool:
        """Whether the order of day and month is unknown, so that there is no range."""
        return self._format.is_ambiguous

    @property
    def is_sortable(self) -> bool:
        """Whether the stored values sort by time, so that they need no conversion in SQL."""
        time_format = self._format
        if time_format.alternatives or time_format.needs_trim or time_format.encoding is TimeEncoding.TEXT:
            return False
        if time_format.epoch:
            return not time_format.is_text
        return time_format.zone_style in (ZoneStyle.NONE, ZoneStyle.ZULU, ZoneStyle.UTC)

    @property
    def _format(self) -> TimeFormat:
        return self.time_format or _NATIVE_FORMAT

    def build_valid_condition_sql(self, sql: str) -> str:
        """Return a sargable condition that excludes placeholders from `sql`. The column must be sortable."""
        time_format = self._format
        quote = self.dialect.identifier_rules.quote_literal
        if time_format.epoch:
            low, high = time_format.epoch.valid_range
            limits = [str(low), str(min(high, _MAX_BIGINT))]
        elif time_format.encoding is TimeEncoding.DIGITS:
            pattern = time_format.date_pattern + time_format.clock_pattern
            limits = [datetime(year, 1, 1).strftime(pattern) for year in (1000, 9000)]
        elif self.column.category in NUMERIC_CATEGORIES:
            return f"{sql} > 0"
        else:
            limits = [_MIN_VALID_DATE, _MAX_VALID_DATE]
        # A sentinel of a format that is not text has matched a pattern for numbers.
        low_sql, high_sql, *sentinels = (
            quote(value) if time_format.is_text else value for value in (*limits, *time_format.sentinels)
        )
        condition = f"{sql} BETWEEN {low_sql} AND {high_sql}"
        return f"{condition} AND {sql} NOT IN ({', '.join(sentinels)})" if sentinels else condition

    def build_bounds_sql(self, source: str) -> str:
        """Return a probe's SELECT for the row count and the Bounds of the column `v` of the FROM item `source`."""
        count_sql, stored_sql = "count(*)", "v"
        if self.is_sortable:
            time_sql = f"CASE WHEN {self.build_valid_condition_sql('v')} THEN v END"
        else:
            # A conversion is slow, so each distinct value is converted once.
            conversion_sql = build_time_conversion_sql(self.dialect, "v", self._format)
            groups = f"(SELECT v, count(*) AS n FROM {source} GROUP BY v) g"
            # The LIMIT keeps the planner from repeating the conversion in each aggregate.
            source = build_sample_subquery(f"v, n, {conversion_sql} AS converted", groups, SCHEMA_FULL_SCAN_ROWS + 1)
            count_sql, time_sql, stored_sql = "sum(n)", "converted", "CASE WHEN converted IS NULL THEN v END"
        aggregates = (f"{function}({sql})" for sql in (time_sql, stored_sql) for function in ("min", "max"))
        return f"{count_sql}, {', '.join(map(self.dialect.expressions.build_text_cast_sql, aggregates))} FROM {source}"

    def build_format_without_range(self) -> TimeRange | None:
        """Return the format and the sampled placeholders, or None if there is nothing to show."""
        return self.build_range([None] * 4, is_exact=False)

    def build_range_from_values(self, values: Iterable[Cell]) -> TimeRange | None:
        """Return the approximate range of the sampled `values`; unless they are sortable, only the format; or None."""
        texts = {str(value) for value in values if value is not None}
        times = sorted((self._parse_time(text), text) for text in texts if self._is_valid_time(text))
        if not (times and self.is_sortable):
            return self.build_format_without_range()
        return self.build_range([times[0][1], times[-1][1]] * 2, is_exact=False)

    def build_range_from_statistics(self, statistics: ColumnStatistics) -> TimeRange | None:
        """Return the approximate range that `statistics` give; without one, only the format; or None."""
        bounds = [statistics.min_value, statistics.max_value]
        is_reliable = self.is_sortable and not any(value and self._is_placeholder(value) for value in bounds)
        return self.build_range(bounds * 2, is_exact=False, is_reliable=is_reliable)

    def build_range_from_ends(self, head: Bounds, tail: Bounds) -> TimeRange | None:
        """Return the approximate range of a table's first and last rows, if all the last are later than the first."""
        builder = self._infer_missing_format([*head, *tail])
        head_latest, tail_earliest = builder._parse_time(head[1]), builder._parse_time(tail[0])
        is_increasing = bool(head_latest and tail_earliest and head_latest < tail_earliest)
        return builder.build_range([head[0], tail[1], *head[2:], *tail[2:]], is_exact=False, is_reliable=is_increasing)

    def build_range(self, bounds: Bounds, is_exact: bool, is_reliable: bool = True) -> TimeRange | None:
        """Return what to show for `bounds`, or None. The range is omitted unless it `is_reliable` and public."""
        builder = self._infer_missing_format(bounds)
        stored_values = [value for value in (*self.placeholders, *bounds[2:]) if value is not None]
        candidates = dict.fromkeys([*stored_values, *builder._format.sentinels])
        placeholders = tuple(filter(builder._is_placeholder, candidates))
        time_range = builder._describe_format(placeholders)._replace(placeholders=placeholders)
        earliest, latest = map(builder._parse_time, bounds[:2])
        # A value in another format may be a time outside the range.
        other_values = [value for value in bounds[2:] if value is not None and value not in bounds[:2]]
        is_exact = is_exact and all(map(builder._is_placeholder, other_values))
        # The bounds of a format that they alone revealed were not converted, so they must sort by time.
        if is_reliable and earliest and latest and builder.is_sortable == self.is_sortable:
            time_range = builder._add_bounds(time_range, earliest, latest, is_exact)
        if not (time_range.earliest or time_range.storage_format) and self.column.category not in TEMPORAL_CATEGORIES:
            time_range = time_range._replace(storage_format=builder._format.name)
        return None if time_range == TimeRange() else time_range

    def _infer_missing_format(self, bounds: Bounds) -> TimeRangeBuilder:
        # With dynamic types, NATIVE means only that the sample had no value.
        is_unknown = self.time_format == _NATIVE_FORMAT and not self.dialect.expressions.has_static_types
        if self.time_format and not is_unknown:
            return self
        time_format = infer_time_format(self.column, bounds)
        return replace(self, time_format=time_format) if time_format else self

    def _is_valid_time(self, text: str) -> bool:
        epoch = self._format.epoch
        if self._is_placeholder(text) or not self._parse_time(text):
            return False
        return not (epoch and self.is_sortable) or epoch.valid_range[0] <= float(text) <= epoch.valid_range[1]

    def _is_placeholder(self, value: str) -> bool:
        if self.time_format is None:
            return False
        is_extreme = _EXTREME_PLACEHOLDER.fullmatch(value) is not None
        return is_extreme or is_placeholder_candidate(value) or value in self._format.sentinels

    def _parse_time(self, text: str | None) -> str | None:
        """Return one of the first two Bounds as ISO text, or None if it is not a time."""
        if text is None:
            return None
        time_format = self._format
        with suppress(ValueError, OverflowError):
            if self.is_sortable and time_format.epoch:
                seconds = time_format.epoch.convert_to_seconds(float(text))
                return str(datetime(1970, 1, 1) + timedelta(seconds=seconds))
            if self.is_sortable and time_format.encoding is TimeEncoding.DIGITS:
                pattern = time_format.date_pattern + time_format.clock_pattern
                return str(datetime.strptime(text.partition(".")[0], pattern))
        return text if _ISO_TIMESTAMP.fullmatch(text) else None

    def _add_bounds(self, time_range: TimeRange, earliest: str, latest: str, is_exact: bool) -> TimeRange:
        if is_sensitive_column(self.table, self.column, [earliest[:10], latest[:10]]):
            return time_range
        time_format = self._format
        length = _DATE_LENGTHS.get(time_format.resolution, len("2026-03-14"))
        # Unless the column is a timestamp, show one complete ISO value, as the format to use in comparisons.
        is_timestamp = self.column.category in (TypeCategory.TIMESTAMP, TypeCategory.TIMESTAMP_TZ) and "T" not in latest
        if is_timestamp or not (self.is_sortable and time_format.encoding is TimeEncoding.ISO):
            latest = latest[:length]
        return time_range._replace(earliest=earliest[:length], latest=latest, is_exact=is_exact)

    def _describe_format(self, placeholders: Sequence[str]) -> TimeRange:
        """Return the format and its conversion, if the column's type and range do not make them obvious."""
        time_format = self._format
        if time_format.is_ambiguous:
            return TimeRange(storage_format=f"{time_format.name} (order unknown: the sampled values fit both)")
        is_plain_iso = time_format.encoding is TimeEncoding.ISO and self.is_sortable
        if time_format.encoding is TimeEncoding.NATIVE or time_format.resolution == "year":
            return TimeRange()
        if is_plain_iso and not self.dialect.expressions.has_static_types:
            return TimeRange()  # The engine's date functions read such text.
        name_sql = self.dialect.identifier_rules.quote_name(self.column.name)
        return TimeRange(
            storage_format="" if is_plain_iso else time_format.name,
            conversion_sql=build_short_time_conversion_sql(
                self.dialect, name_sql, add_placeholders(time_format, placeholders)
            ),
        )
