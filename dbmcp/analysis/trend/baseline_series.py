"""Reads the baseline value of each period of a trend, for the `against` argument."""

from datetime import datetime, timedelta

from dbmcp.analysis.timeseries.baseline import Against, get_baseline_window, get_calendar_period, translate_time
from dbmcp.analysis.timeseries.boundaries import get_missing_data_tolerance
from dbmcp.analysis.timeseries.clock import Clock
from dbmcp.analysis.timeseries.coverage import DataCoverage
from dbmcp.analysis.timeseries.covered_interval import read_covered_interval
from dbmcp.analysis.timeseries.window import FUTURE, PARTIAL, UNFINISHED
from dbmcp.analysis.trend.series import BucketedGroups, SeriesReader
from dbmcp.model import periods
from dbmcp.model.periods import DAY, TimeInterval
from dbmcp.model.trend import Trend

type BaselineIntervals = dict[datetime, TimeInterval]  # by the start of the trend's period


def get_calendar_baseline(window: TimeInterval, trend: Trend) -> TimeInterval | None:
    """Return the range for `previous` that sets the 1st against the 1st, or Monday against Monday.

    `window` is the one that the caller named, of which the trend may show only the first part. Returns None unless
    it is whole calendar periods.
    """
    unit = get_calendar_period(window) if trend.period in ("hour", "day") else trend.period
    if unit is None or unit == trend.period == "day" or not window.is_aligned_to(unit) or trend.window.end > window.end:
        return None
    baseline = get_baseline_window(window, "previous", unit, None)
    if trend.window.end < window.end:
        return TimeInterval(baseline.start, translate_time(trend.window.end, window, baseline))
    return baseline


def match_baseline_periods(trend: Trend, against: Against, previous_offset: int) -> BaselineIntervals:
    """Return the whole baseline period of each period that has one.

    With `previous`, it lies `previous_offset` periods earlier. A range is matched in order, from its first period.
    """
    period = trend.period
    matches = {}
    for point in trend.points:
        if against == "last year":
            start = get_baseline_window(periods.get_period_interval(point.start, period), against, period, None).start
            if period != "week" and start.day != point.start.day:  # 29 February
                continue
        elif against == "previous":
            start = periods.add_periods(point.start, period, -previous_offset)
        else:
            elapsed = TimeInterval(trend.points[0].start, point.start + timedelta.resolution)
            first_start = _get_first_baseline_period(trend, against)
            start = periods.add_periods(first_start, period, periods.count_periods(elapsed, period) - 1)
            if start >= against.end:
                break
        if point.exclusion_reason != FUTURE:
            matches[point.start] = periods.get_period_interval(start, period)
    return matches


def _get_first_baseline_period(trend: Trend, against: TimeInterval) -> datetime:
    """Return the start of the period that matches the trend's first. Weeks are shifted by the nearest whole number."""
    offset = trend.points[0].start - trend.window.start + 3 * DAY if trend.period == "week" else timedelta()
    return periods.truncate_to_period(against.start + offset, trend.period)


def get_observed_interval(trend: Trend, clock: Clock, coverage: DataCoverage, has_filter: bool) -> TimeInterval:
    """Return the trend's window, without the parts of its first and last periods that can have no rows."""
    start, end = trend.window.start, min(trend.window.end, clock.now)
    reasons = {point.start: point.exclusion_reason for point in trend.points}

    def get_reason(row_time: datetime) -> str | None:
        return reasons.get(periods.truncate_to_period(row_time, trend.period))

    if coverage.first and get_reason(coverage.first.row_time) == PARTIAL:
        start = max(start, coverage.first.bucket.start)
    if coverage.last and get_reason(coverage.last.row_time) == PARTIAL:
        end = min(end, coverage.last.bucket.end)
    elif coverage.extent and not has_filter and get_reason(coverage.extent.last) == UNFINISHED:
        end = min(end, periods.get_period_interval(coverage.extent.last, "day").end)  # Rows may load with a delay.
    return TimeInterval(start, end)


async def add_baseline_series(
    trend: Trend,
    series_reader: SeriesReader,
    buckets: BucketedGroups,
    matches: BaselineIntervals,
    against: Against,
    observed: TimeInterval,
    clock: Clock,
) -> BaselineIntervals:
    """Set the `baseline_values` of the trend's series, and return the intervals that they cover.

    A period that `observed` covers in part gets the same part of its baseline. One whose baseline lies before the
    table's first row or after its last gets None.
    """
    period = trend.period
    intervals = {}
    for start, baseline in matches.items():
        current = periods.get_period_interval(start, period)
        baseline = TimeInterval(
            translate_time(observed.start, current, baseline) if observed.start > current.start else baseline.start,
            translate_time(observed.end, current, baseline) if observed.end < current.end else baseline.end,
        )
        is_in_range = not isinstance(against, TimeInterval) or _is_covered(baseline, against)
        if baseline.start < baseline.end and is_in_range:
            intervals[start] = baseline
    if intervals:
        source = series_reader.source.copy_without_filter()
        period_length = next(iter(matches.values())).length
        _, covered = await read_covered_interval(source, clock, _get_span(intervals), period_length)
        extent = covered.extent
        intervals = {
            start: baseline
            for start, baseline in intervals.items()
            if extent
            and extent.first < baseline.end
            and baseline.start <= extent.last
            and _is_covered(baseline, TimeInterval(covered.start, covered.end))
        }
    if not intervals:
        return {}

    if any(point.exclusion_reason in (PARTIAL, UNFINISHED) and point.start in intervals for point in trend.points):
        trend.notes.append(f"an incomplete {period} is compared with the same part of its baseline")
    span = _get_span(intervals)
    if series_reader.time_column.is_date:
        span = span.expand_to_whole_days()
    values_by_series = await series_reader.read_baseline_values(buckets, span, period)
    for series, values in zip([trend.overall_series, *trend.group_series], values_by_series, strict=True):
        for point in trend.points:
            value = None
            if point.start in intervals:
                value = series_reader.measure.apply_empty_default(values.get(matches[point.start].start))
            series.baseline_values.append(value)
    return intervals


def _get_span(intervals: BaselineIntervals) -> TimeInterval:
    """Return the smallest interval that contains all of `intervals`."""
    return TimeInterval(min(intervals.values()).start, max(intervals.values()).end)


def _is_covered(interval: TimeInterval, covered: TimeInterval) -> bool:
    tolerance = get_missing_data_tolerance(interval)
    return covered.start <= interval.start + tolerance and interval.end - tolerance <= covered.end
