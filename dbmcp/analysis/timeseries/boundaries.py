"""Estimates when the row before the first, or after the last, would occur, from the intervals between nearby rows."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

from dbmcp.analysis.timeseries.clock import Clock, TimeExtent
from dbmcp.analysis.timeseries.date_parsing import parse_period_start
from dbmcp.analysis.timeseries.source import TimeSeriesSource
from dbmcp.model import periods
from dbmcp.model.periods import DAY, Period, TimeInterval

# The fraction of a period that may lack rows while it still counts as complete.
MISSING_TOLERANCE = 0.05
# Smaller samples cannot predict the time of the next row.
MIN_SAMPLE_ROWS = 10
MIN_REGULAR_INTERVALS = 3
# With rows on this many days of the short sample, the long one is not read.
MIN_DENSE_DAYS = 14
# From this many intervals, the longest one is treated as an outlier, such as an outage.
MIN_INTERVALS_FOR_OUTLIER = 20
# Rows at random times leave a gap of this many mean gaps with a probability below 1%.
RANDOM_GAP_FACTOR = 6

type Direction = Literal[-1, 1]  # before the first row, or after the last


class DataBoundary(NamedTuple):
    """The first or the last row of a source."""

    row_time: datetime
    bucket: TimeInterval  # the day or hour that contains `row_time`
    # When the adjacent row would occur if the data continued; None if the sample is too small.
    next_expected_time: datetime | None

    def starts_inside(self, interval: TimeInterval) -> bool:
        """Return whether this first row is so late in `interval` that data is missing at its start."""
        if self.next_expected_time is None or self.next_expected_time < interval.start:
            return False
        return self.bucket.start - interval.start > get_missing_data_tolerance(interval)

    def ends_inside(self, interval: TimeInterval) -> bool:
        """Return whether this last row is so early in `interval` that data is missing at its end."""
        if self.next_expected_time is None or self.next_expected_time >= interval.end:
            return False
        return interval.end - self.bucket.end > get_missing_data_tolerance(interval)


@dataclass(frozen=True, slots=True)
class BoundaryReader:
    """Reads a DataBoundary, at a resolution that can show whether one `period` is complete."""

    clock: Clock
    period: Period
    is_date: bool

    @property
    def _bucket_period(self) -> Period:
        return "hour" if self.period in ("hour", "day") and not self.is_date else "day"

    def get_bucket(self, row_time: datetime) -> TimeInterval:
        """Return the hour or the day that contains `row_time`."""
        start = periods.truncate_to_period(row_time, self._bucket_period)
        return TimeInterval(start, periods.add_periods(start, self._bucket_period))

    async def read_boundary(self, source: TimeSeriesSource, extent: TimeExtent, direction: Direction) -> DataBoundary:
        """Return the boundary at the end of `extent` that `direction` selects."""
        row_time = extent.last if direction == 1 else extent.first
        bucket = self.get_bucket(row_time)
        for day_count in self._list_sample_day_counts():
            start, end = sorted([bucket.start, bucket.start - direction * day_count * DAY])
            row_counts = await self._count_rows_by_bucket(
                source, TimeInterval(start, periods.add_periods(end, self._bucket_period))
            )
            if len(row_counts) >= MIN_DENSE_DAYS:
                break
        bucket_starts, row_count = sorted(row_counts), sum(row_counts.values())
        next_expected_time = None
        if self.period in ("month", "quarter", "year") and (months := _detect_month_interval(bucket_starts)):
            next_expected_time = periods.add_periods(
                periods.truncate_to_period(row_time, "month"), "month", months * direction
            )
        elif row_count >= MIN_SAMPLE_ROWS and len(bucket_starts) > 1:
            next_expected_time = bucket.start + direction * _estimate_max_interval(
                bucket_starts, bucket.end - bucket.start
            )
        return DataBoundary(row_time, bucket, next_expected_time)

    def _list_sample_day_counts(self) -> list[int]:
        """Return the sample lengths to try, in days.

        An hourly sample must include a weekend. Sparse data needs four monthly rows, or four quarterly rows if the
        period is a year.
        """
        if self._bucket_period == "hour":
            return [15]
        return [21, 400 if self.period == "year" else 125]

    async def _count_rows_by_bucket(self, source: TimeSeriesSource, interval: TimeInterval) -> dict[datetime, int]:
        time_column = await source.build_time_column(self.clock)
        bucket_sql = source.database.dialect.expressions.build_period_start_sql(
            time_column.build_local_time_sql(interval), self._bucket_period
        )
        sql = source.build_select_sql(
            f"{bucket_sql}, count(*)", time_column.build_range_condition_sql(interval), "GROUP BY 1"
        )
        result = await source.run_query(sql, periods.count_periods(interval, self._bucket_period) + 1)
        return {
            start: int(str(row_count)) for bucket, row_count in result.rows if (start := parse_period_start(bucket))
        }


def get_missing_data_tolerance(interval: TimeInterval) -> timedelta:
    """Return how much of `interval` may lack rows while it counts as complete."""
    return (interval.end - interval.start) * MISSING_TOLERANCE


def _detect_month_interval(days: list[datetime]) -> int | None:
    """Return 1 if `days` are monthly, 3 if quarterly, and so on, or None if they are irregular.

    The day of the month may vary, as that of a month's first weekday does.
    """
    pairs = list(pairwise(days))
    months = {(later.year - earlier.year) * 12 + later.month - earlier.month for earlier, later in pairs}
    intervals = [later - earlier for earlier, later in pairs]
    if len(pairs) < MIN_REGULAR_INTERVALS or len(months) > 1 or max(intervals) - min(intervals) > 7 * DAY:
        return None
    return months.pop() or None


def _estimate_max_interval(bucket_starts: list[datetime], bucket_length: timedelta) -> timedelta:
    """Return the longest interval between two non-empty buckets that is normal for these rows."""
    intervals = sorted(later - earlier for earlier, later in pairwise(bucket_starts))
    if len(intervals) >= MIN_INTERVALS_FOR_OUTLIER:
        intervals.pop()
    if len(intervals) >= MIN_REGULAR_INTERVALS and intervals[0] == intervals[-1]:
        return intervals[0]
    mean_gap = sum(intervals, timedelta()) / len(intervals) - bucket_length
    return max(intervals[-1], bucket_length + RANDOM_GAP_FACTOR * mean_gap)
