"""Resolves a window and its baseline, and clips both alike where one is unfinished or the data does not cover it."""

from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dbmcp.analysis.timeseries.baseline import (
    Against,
    get_baseline_window,
    get_calendar_period,
    parse_against,
    reject_overlap,
    translate_time,
)
from dbmcp.analysis.timeseries.clock import Clock
from dbmcp.analysis.timeseries.covered_interval import read_covered_interval
from dbmcp.analysis.timeseries.date_parsing import parse_date_argument, parse_relative_window
from dbmcp.analysis.timeseries.requested_window import (
    RequestedWindow,
    read_complete_until,
    read_past_extent,
    resolve_requested_window,
)
from dbmcp.analysis.timeseries.source import TimeSeriesSource
from dbmcp.dialect.time_column import TimeColumn, convert_to_utc
from dbmcp.errors import RequestError
from dbmcp.model import periods
from dbmcp.model.periods import DAY, VALID_TIME_RANGE, Period, TimeInterval, format_time_window
from dbmcp.render.text import format_count

_DURATION_UNITS = {"day": DAY, "hour": timedelta(hours=1), "minute": timedelta(minutes=1)}


@dataclass(frozen=True, slots=True)
class WindowPair:
    """Two disjoint windows to compare. Their conditions are sargable, and safe to combine with AND."""

    current: TimeInterval
    baseline: TimeInterval
    time_column: TimeColumn  # valid within both windows
    timezone_label: str
    length_ratio: float  # the length of `current` over that of `baseline`
    selection_note: str  # how the windows were chosen or clipped; may be empty
    length_note: str  # empty if their lengths are equal

    @property
    def note(self) -> str:
        return "; ".join(filter(None, [self.selection_note, self.length_note]))

    @property
    def current_sql(self) -> str:
        return self.time_column.build_range_condition_sql(self.current)

    @property
    def baseline_sql(self) -> str:
        return self.time_column.build_range_condition_sql(self.baseline)

    @property
    def either_sql(self) -> str:
        """The condition for the rows of both windows."""
        return self.time_column.build_either_condition_sql(self.current, self.baseline)


class _Windows(NamedTuple):
    current: TimeInterval
    baseline: TimeInterval


async def resolve_window_pair(
    source: TimeSeriesSource, clock: Clock, start: str | None, end: str | None, against_text: str | None
) -> WindowPair:
    """Return the windows for the arguments `start`, `end` and `against`.

    Raises RequestError if an argument is invalid, the windows overlap, or the table has no rows in one of them.
    """
    against = parse_against(against_text, clock)
    source = source.copy_without_filter()
    current, origin = await resolve_window(source, clock, start, end)
    baseline = get_baseline_window(current, against, get_calendar_period(current), None)
    span = TimeInterval(min(current.start, baseline.start), max(current.end, baseline.end))
    time_column, covered = await read_covered_interval(source, clock, span, max(current, baseline).length)
    zone = clock.zone if time_column.is_instant else None
    if time_column.is_date:
        current = current.expand_to_whole_days()
        against = against.expand_to_whole_days() if isinstance(against, TimeInterval) else against
    period = get_calendar_period(current)
    counted = current
    elapsed = TimeInterval(current.start, min(current.end, covered.end))
    if against == "previous" and period == "day" and current.length.days % 7 and elapsed.length >= DAY:
        # `last 7 days` includes today. Its baseline is the 7 days before the 7 that are complete.
        counted = elapsed if elapsed.is_aligned_to("day") else current
    elif against == "previous" and period is None and parse_relative_window(start) and elapsed.start < elapsed.end:
        counted = elapsed  # Likewise, `last 24 hours` includes this hour.
    baseline = get_baseline_window(counted, against, period, zone)
    reject_overlap(current, baseline)
    requested = _Windows(current, baseline)
    for window in requested:
        covered.require_overlap(window, source)

    is_paired = _have_matching_lengths(requested, against)
    windows = _clip_windows(requested, TimeInterval(covered.start, covered.end), is_paired)
    if windows is None:  # No day is complete, as on the 1st of a month.
        windows = _clip_windows(requested, covered.get_row_interval(time_column.is_date), is_paired)
    if windows is None:
        raise RequestError(
            f"The rows of {source.label} cover no matching parts of {format_time_window(current)} and "
            f"{format_time_window(baseline)}. Change start, end or against."
        )
    clauses = [origin] if origin else []
    if reasons := covered.list_gap_reasons(TimeInterval(min(requested).start, max(requested).end)):
        action = "so both windows are clipped alike" if is_paired else "so that window is clipped"
        clauses.append(" and ".join(reasons) + ("" if windows == requested else f", {action}"))
    length_ratio, lengths = await _compare_lengths(source, time_column, windows, zone)
    length_note = f"the windows differ in length: {lengths}" if length_ratio != 1 else ""
    label = clock.format_zone_label(time_column.is_instant)
    return WindowPair(*windows, time_column, label, length_ratio, "; ".join(clauses), length_note)


async def resolve_window(source: TimeSeriesSource, clock: Clock, start: str | None, end: str | None) -> RequestedWindow:
    """Return a window with both bounds. Raises RequestError if an argument is invalid.

    With neither argument it is the last complete period with rows. `end` alone is the period that it names. So is
    `start` alone, unless it is a day or a time, from which the window runs through the last row.
    """
    if not start:
        if end:
            return RequestedWindow(_require_length(parse_date_argument("end", end, clock)))
        return await _read_default_window(source.copy_without_filter(), clock)
    interval, origin = await resolve_requested_window(source, clock, start, end)
    if interval.end != VALID_TIME_RANGE.end:
        return RequestedWindow(interval, origin)
    named = parse_date_argument("start", start, clock)
    relative = parse_relative_window(start)
    is_point_in_time = relative.is_ago if relative else named.length <= DAY and any(map(str.isdigit, start))
    if is_point_in_time and (extent := await read_past_extent(source.copy_without_filter(), clock)):
        data_end = periods.get_period_interval(extent.last, "day").end
        if named.length < DAY:
            data_end = periods.get_minute_interval(extent.last).end
        named = TimeInterval(named.start, max(named.end, data_end))
    return RequestedWindow(_require_length(named), origin)


def _require_length(window: TimeInterval) -> TimeInterval:
    if not window.length:
        raise RequestError("The window is empty. Give both start and end.")
    return window


async def _read_default_window(source: TimeSeriesSource, clock: Clock) -> RequestedWindow:
    """Return the last complete month, or a shorter period if the rows do not span two of them."""
    extent = await read_past_extent(source, clock)
    if extent is None:
        raise RequestError(f"{source.label} has no rows with a past time in {source.time_sql}. Give start and end.")
    candidates: tuple[Period, ...] = ("month", "week", "day", "hour")
    if all(variant.resolution == "year" for variant in source.time.time_format.variants):
        candidates = ("year",)
    for period in candidates:
        if periods.count_periods(TimeInterval(extent.first, extent.last + timedelta.resolution), period) < 2:
            continue
        end = await read_complete_until(source, clock, extent, period)
        window = TimeInterval(periods.add_periods(end, period, -1), end)
        if extent.first < window.start - window.length / 2:
            return RequestedWindow(window, f"the last complete {period} with rows")
    raise RequestError(
        f"The rows of {source.label} run only from {extent.first} to {extent.last}. Give start, end and against."
    )


async def _compare_lengths(
    source: TimeSeriesSource, time_column: TimeColumn, windows: _Windows, zone: ZoneInfo | None
) -> tuple[float, str]:
    """Return the length of the current window over that of the baseline, and text such as `31 days against 28`."""
    # A clock change matters to a single day, but not to a week.
    is_short = min(window.length for window in windows) <= DAY
    current, baseline = ((convert_to_utc(window, zone) if zone and is_short else window).length for window in windows)
    if not (current and baseline):
        raise RequestError(f"The clock in {zone} skips that time. Change start, end or against.")
    if current != baseline and await _has_monthly_rows(source, time_column, windows):
        current_months, baseline_months = (periods.count_periods(window, "month") for window in windows)
        return current_months / baseline_months, f"{format_count(current_months, 'month')} against {baseline_months}"
    return current / baseline, _format_lengths(current, baseline)


async def _has_monthly_rows(source: TimeSeriesSource, time_column: TimeColumn, windows: _Windows) -> bool:
    """Return whether `windows` are whole months with one date each, so that their number of days does not matter.

    Such rows are dated at the start, in the middle or at the end of a month, but never from the 5th to the 13th.
    """
    if not all(window.is_aligned_to("month") for window in windows):
        return False
    probes = [TimeInterval(window.start + 4 * DAY, window.start + 13 * DAY) for window in windows]
    sql = source.build_select_sql("1", time_column.build_either_condition_sql(*probes), "LIMIT 1")
    return not (await source.run_query(sql)).rows


def _have_matching_lengths(windows: _Windows, against: Against) -> bool:
    """Return whether equal offsets into the two windows correspond, as in two months."""
    if not isinstance(against, TimeInterval) or windows.current.length == windows.baseline.length:
        return True
    month_counts = {periods.count_periods(window, "month") for window in windows}
    return len(month_counts) == 1 and all(window.is_aligned_to("month") for window in windows)


def _clip_windows(windows: _Windows, covered: TimeInterval, is_paired: bool) -> _Windows | None:
    """Return the parts of `windows` within `covered`: if `is_paired`, at the same offsets from their starts.

    Returns None if nothing would remain.
    """
    clipped = []
    for window in windows:
        start, end = window
        for limiting in windows if is_paired else [window]:
            if covered.start > limiting.start:
                start = max(start, translate_time(covered.start, limiting, window))
            if covered.end < limiting.end:
                end = min(end, translate_time(covered.end, limiting, window))
        if start >= end:
            return None
        clipped.append(TimeInterval(start, end))
    return _Windows(*clipped)


def _format_lengths(current: timedelta, baseline: timedelta) -> str:
    for name, unit in _DURATION_UNITS.items():
        if not (current % unit or baseline % unit):
            return f"{format_count(current // unit, name)} against {baseline // unit}"
    return f"{current} against {baseline}"
