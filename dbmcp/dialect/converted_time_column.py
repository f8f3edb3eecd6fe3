"""The TimeColumn for times that are stored as text or numbers."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from dbmcp.dialect.expressions import ExpressionBuilder
from dbmcp.dialect.time_column import TimeColumn, build_local_epoch_sql, convert_to_utc, to_epoch_seconds
from dbmcp.dialect.time_conversion import MAX_BIGINT, TimeConverter, list_sentinel_conditions
from dbmcp.model import periods
from dbmcp.model.periods import VALID_TIME_RANGE, TimeInterval
from dbmcp.model.rows import TypeCategory
from dbmcp.model.time_format import Epoch, TimeEncoding, TimeFormat


def build_converted_time_column(
    expressions: ExpressionBuilder, sql: str, time_format: TimeFormat, zone: ZoneInfo, is_verified: bool
) -> TimeColumn:
    """Return the TimeColumn that reads `sql` in `zone`.

    `is_verified` means that `time_format.unreadable_values` is complete for the column, so the SQL needs no guard.
    """
    is_mixed = bool(time_format.alternatives)
    variants = tuple(
        _ConvertedColumn(
            sql,
            variant.is_instant,
            variant.resolution != "hour",
            expressions=expressions,
            time_format=variant,
            zone=zone,
            is_verified=is_verified and not is_mixed,
            is_mixed=is_mixed,
        )
        for variant in time_format.variants
    )
    if not is_mixed:
        return variants[0]
    is_instant = any(variant.is_instant for variant in variants)
    return _MixedColumn(sql, is_instant, all(variant.is_date for variant in variants), variants=variants)


@dataclass(frozen=True, kw_only=True)
class _ConvertedColumn(TimeColumn):
    """One format of a column. The range condition excludes unreadable values, so the local time needs no guard."""

    expressions: ExpressionBuilder
    time_format: TimeFormat
    zone: ZoneInfo
    is_verified: bool
    is_mixed: bool  # other rows have other formats

    def build_local_time_sql(self, interval: TimeInterval) -> str:
        conversion_sql = self._converter.build_conversion_sql(self.sql, self.time_format)
        if self.is_instant and self._converter.has_zoned_type:
            return self._build_zoned_column(conversion_sql).build_local_time_sql(interval)
        if not self.is_instant or self.zone.key == "UTC":
            return conversion_sql
        if self.time_format.epoch:
            seconds_sql = self._converter.build_stored_seconds_sql(self.sql, self.time_format)
        else:
            seconds_sql = self._converter.build_utc_seconds_sql(conversion_sql)
        return self._converter.build_epoch_conversion_sql(build_local_epoch_sql(seconds_sql, self.zone, interval))

    def build_range_condition_sql(self, interval: TimeInterval) -> str:
        if not self._sorts_by_time:
            condition = self._build_converted_range_sql(interval)
            return condition if self.is_verified else f"CASE WHEN {self.readable_sql} THEN {condition} ELSE false END"
        if self.time_format.epoch:
            start_sql, end_sql = self._build_epoch_bounds(self.time_format.epoch, interval)
        else:
            start_sql, end_sql = map(self._build_digits_bound, interval)
        conditions = [f"{self.sql} >= {start_sql}", f"{self.sql} < {end_sql}"]
        if self.time_format.epoch or (self.is_verified and not self.time_format.is_text):
            return " AND ".join(conditions + list_sentinel_conditions(self.sql, self.time_format))
        if self.is_verified and not self.time_format.unreadable_values:
            return " AND ".join(conditions)
        return " AND ".join([*conditions, self.readable_sql])

    def build_extent_condition_sql(self) -> str:
        return self.build_range_condition_sql(VALID_TIME_RANGE) if self._sorts_by_time else ""

    def build_min_max_sql(self) -> list[str]:
        converter = self._converter
        if self._sorts_by_time and not self.is_mixed:  # Convert the result, so that an index can answer.
            convert = converter.build_stored_seconds_sql if self.time_format.epoch else converter.build_conversion_sql
            return [convert(aggregate_sql, self.time_format) for aggregate_sql in super().build_min_max_sql()]
        if self.is_verified:
            value_sql = converter.build_short_conversion_sql(self.sql, self.time_format)
        else:
            value_sql = converter.build_guarded_conversion_sql(self.sql, self.time_format)
        if not self.is_instant:
            return TimeColumn(value_sql).build_min_max_sql()
        if converter.has_zoned_type:
            return self._build_zoned_column(value_sql).build_min_max_sql()
        return TimeColumn(converter.build_utc_seconds_sql(value_sql)).build_min_max_sql()

    @property
    def readable_sql(self) -> str:
        return self._converter.build_readable_condition_sql(self.sql, self.time_format)

    @property
    def _converter(self) -> TimeConverter:
        return self.expressions.time_converter

    @property
    def _sorts_by_time(self) -> bool:
        """Whether the stored values can be compared with constants, which lets the range condition use an index."""
        time_format = self.time_format
        if not time_format.is_text:
            return True
        is_uniform_text = self.expressions.has_static_types and not time_format.needs_trim
        return is_uniform_text and time_format.encoding is TimeEncoding.DIGITS

    def _build_zoned_column(self, sql: str) -> TimeColumn:
        return self.expressions.build_time_column(sql, TypeCategory.TIMESTAMP_TZ, self.zone, frozenset())

    def _build_converted_range_sql(self, interval: TimeInterval) -> str:
        converter = self._converter
        convert = converter.build_short_conversion_sql if self.is_verified else converter.build_conversion_sql
        value_sql = convert(self.sql, self.time_format)
        if self.is_instant and converter.has_zoned_type:
            return self._build_zoned_column(value_sql).build_range_condition_sql(interval)
        return converter.build_range_sql(
            value_sql, convert_to_utc(interval, self.zone) if self.is_instant else interval
        )

    def _build_epoch_bounds(self, epoch: Epoch, interval: TimeInterval) -> list[str]:
        low, high = epoch.valid_range
        # The conversion of days rounds to the nearest second.
        rounding_seconds = 0.5 if epoch.units_per_second < 1 else 0
        bounds = (
            epoch.convert_from_seconds(to_epoch_seconds(bound, self.zone) - rounding_seconds) for bound in interval
        )
        return [str(min(max(bound, low), high + 1, MAX_BIGINT)) for bound in bounds]

    def _build_digits_bound(self, bound: datetime) -> str:
        """Return the literal of the first value that is not before `bound`."""
        time_format = self.time_format
        if self.is_date and bound != (start := periods.truncate_to_period(bound, time_format.resolution)):
            bound = periods.add_periods(start, time_format.resolution)
        digits = bound.strftime(time_format.date_pattern + time_format.clock_pattern)
        return f"'{digits}'" if time_format.is_text else digits


@dataclass(frozen=True, kw_only=True)
class _MixedColumn(TimeColumn):
    """A column whose rows have different formats."""

    variants: tuple[_ConvertedColumn, ...]

    def build_local_time_sql(self, interval: TimeInterval) -> str:
        branches = (f"WHEN {item.readable_sql} THEN {item.build_local_time_sql(interval)}" for item in self.variants)
        return f"CASE {' '.join(branches)} END"

    def build_range_condition_sql(self, interval: TimeInterval) -> str:
        return f"({' OR '.join(variant.build_range_condition_sql(interval) for variant in self.variants)})"

    def build_min_max_sql(self) -> list[str]:
        return [sql for variant in self.variants for sql in variant.build_min_max_sql()]
