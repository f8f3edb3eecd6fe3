"""Detects that a source's rows begin or end inside the periods of a time series."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from dbmcp.analysis.timeseries.boundaries import BoundaryReader, DataBoundary, Direction, get_missing_data_tolerance
from dbmcp.analysis.timeseries.clock import Clock, TimeExtent
from dbmcp.analysis.timeseries.source import TimeSeriesSource
from dbmcp.deadline import get_remaining_seconds
from dbmcp.dialect.time_column import TimeColumn
from dbmcp.errors import RequestError
from dbmcp.model import periods
from dbmcp.model.periods import DAY, VALID_TIME_RANGE, Period, TimeInterval

# How far beyond the compared periods to search for a row, which proves that the data continues.
PROBE_MARGIN = 7 * DAY
UNKNOWN_COVERAGE_NOTE = "the first and the last row could not be read, so periods may be incomplete without a mark"


class DataCoverage(NamedTuple):
    """Where the data begins and ends. `first` or `last` is None if the rows reach that end of the compared periods."""

    extent: TimeExtent | None = None  # of the rows that match `where`; exact only where it lies inside those periods
    first: DataBoundary | None = None
    last: DataBoundary | None = None

    def is_period_partial(self, period_interval: TimeInterval) -> bool:
        """Return whether the rows begin or end inside `period_interval`, by more than MISSING_TOLERANCE."""
        first, last = self.first, self.last
        if first and first.row_time < period_interval.end and first.starts_inside(period_interval):
            return True
        return bool(last and last.row_time >= period_interval.start and last.ends_inside(period_interval))


@dataclass(frozen=True, slots=True)
class CoverageReader:
    """Reads the DataCoverage of `source` for `window` and the equally long window before it."""

    source: TimeSeriesSource
    time_column: TimeColumn
    clock: Clock
    requested: TimeInterval  # an omitted bound equals that of VALID_TIME_RANGE
    window: TimeInterval
    period: Period

    async def read_coverage(self, extent: TimeExtent | None) -> DataCoverage:
        """Return the coverage of `source`. Pass its `extent` if that has already been read."""
        extent = extent or await self._read_extent(self.source)
        if extent is None:
            return DataCoverage()
        # Inside a requested window, rows that stop matching `where` are a real decline unless all rows stop.
        unfiltered = self.source.copy_without_filter()
        unfiltered_extent = None
        boundaries: dict[Direction, DataBoundary] = {}
        open_ends: dict[Direction, bool] = {
            -1: self.requested.start == VALID_TIME_RANGE.start,
            1: self.requested.end == VALID_TIME_RANGE.end,
        }
        for direction, is_open in open_ends.items():
            source, source_extent = self.source, extent
            if source.where and not is_open and self._has_gap(extent, direction):
                unfiltered_extent = unfiltered_extent or await self._read_extent(unfiltered) or extent
                source, source_extent = unfiltered, unfiltered_extent
            if self._has_gap(source_extent, direction):
                boundaries[direction] = await self._boundary_reader.read_boundary(source, source_extent, direction)
        return DataCoverage(extent, boundaries.get(-1), boundaries.get(1))

    @property
    def _boundary_reader(self) -> BoundaryReader:
        return BoundaryReader(self.clock, self.period, self.time_column.is_date)

    def _has_gap(self, extent: TimeExtent, direction: Direction) -> bool:
        """Return whether `extent` leaves the start or the end of the compared periods without rows."""
        first_period = periods.truncate_to_period(self.window.start, self.period)
        tolerance = get_missing_data_tolerance(
            TimeInterval(first_period, periods.add_periods(first_period, self.period))
        )
        if direction == 1:
            finished_until = min(self.window.end, periods.truncate_to_period(self.clock.now, self.period))
            return finished_until - self._boundary_reader.get_bucket(extent.last).end > tolerance
        start = self.window.start
        if self.requested.start != VALID_TIME_RANGE.start:
            start = extend_to_previous_window(self.window).start
        return self._boundary_reader.get_bucket(extent.first).start - start > tolerance

    async def _read_extent(self, source: TimeSeriesSource) -> TimeExtent | None:
        """Return the extent of the rows near the window, or of all of `source` if those leave a gap at either end."""
        interval = get_probe_interval(self.window)
        time_column = (
            self.time_column if source is self.source else await source.build_time_column(self.clock, interval)
        )
        extent = await source.read_time_extent(time_column, self.clock, interval)
        if extent is None or not (self._has_gap(extent, -1) or self._has_gap(extent, 1)):
            return extent
        return await source.read_time_extent(await source.build_time_column(self.clock), self.clock)


async def wait_for_coverage(task: asyncio.Task[DataCoverage], source: TimeSeriesSource) -> DataCoverage:
    """Return the result of `task`. If it fails or is too slow, add a note to `source` and return an empty coverage.

    The task may read beyond the window and `where`, so it can time out or fail although the series query did not.
    """
    await asyncio.wait([task], timeout=get_remaining_seconds() / 2)
    if task.done():
        with suppress(RequestError):
            return task.result()
    source.notes.append(UNKNOWN_COVERAGE_NOTE)
    return DataCoverage()


def extend_to_previous_window(window: TimeInterval) -> TimeInterval:
    """Return `window`, extended backwards by its own length."""
    length = min(window.end - window.start, window.start - datetime(2, 1, 1))
    return TimeInterval(window.start - length, window.end)


def get_probe_interval(window: TimeInterval) -> TimeInterval:
    """Return an interval that contains every row read for `window` while the extent of its source is unknown."""
    start, end = extend_to_previous_window(window)
    return TimeInterval(start - PROBE_MARGIN, end + PROBE_MARGIN)
