"""What the summary of a trend derives without a query: runs of empty periods, and a call of `compare` to suggest."""

import calendar
import json
import re
from collections.abc import Mapping, Set
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import batched, groupby, pairwise
from statistics import median_low

from dbmcp.analysis.timeseries.baseline import get_baseline_window, get_calendar_period
from dbmcp.analysis.timeseries.window import FUTURE, UNFINISHED
from dbmcp.model import periods
from dbmcp.model.periods import TimeInterval, format_inclusive_bounds
from dbmcp.model.trend import PeriodComparison, Trend

MIN_RELATIVE_CHANGE = Decimal("0.1")
MIN_STANDARD_ERRORS = 2  # for a count, taken as Poisson
MIN_STEP_FACTOR = 3  # for the last period's change, over the median change between periods
MAX_REPEATED_LENGTH = 120  # Longer arguments are named, not repeated.
_SHARED_ARGUMENT_NAMES = ("metric", "table", "value", "where", "time_column", "timezone")


def find_empty_runs(trend: Trend, starts_with_rows: Set[datetime]) -> list[TimeInterval]:
    """Return the runs of two or more finished periods without rows, except those that are just a weekend."""
    finished_starts = [point.start for point in trend.points if point.exclusion_reason not in (UNFINISHED, FUTURE)]
    runs = []
    for has_rows, group in groupby(finished_starts, key=starts_with_rows.__contains__):
        starts = list(group)
        is_weekend = trend.period == "day" and all(start.weekday() >= calendar.SATURDAY for start in starts)
        if not has_rows and len(starts) > 1 and not is_weekend:
            runs.append(TimeInterval(starts[0], periods.add_periods(starts[-1], trend.period)))
    return runs


def build_compare_suggestion(trend: Trend, caller_arguments: Mapping[str, str], is_count: bool) -> str:
    """Return a line with the call of `compare` for the largest notable change, or "" if there is none."""
    candidates = [trend.comparison, None if trend.baseline_name else _find_latest_change(trend)]
    get_size = partial(_compute_notable_size, is_additive=trend.is_additive, is_count=is_count)
    changes = [change for change in candidates if change and get_size(change)]
    if not changes:
        return ""
    change = max(changes, key=get_size)
    current, baseline = change.current_interval, change.previous_interval
    start, end = format_inclusive_bounds(current)
    arguments = {"start": start, "end": end}
    period = get_calendar_period(current)
    if baseline == get_baseline_window(current, "last year", period, None) and trend.baseline_name == "last year":
        arguments["against"] = "last year"
    elif baseline != get_baseline_window(current, "previous", period, None):
        arguments["against"] = "..".join(format_inclusive_bounds(baseline))
    shared_arguments = {name: caller_arguments[name] for name in _SHARED_ARGUMENT_NAMES if caller_arguments.get(name)}
    call = _format_arguments({**shared_arguments, **arguments})
    if len(_format_arguments(shared_arguments)) > MAX_REPEATED_LENGTH:
        call = f"{_format_arguments(arguments)} and the same {', '.join(shared_arguments)}"
    subject = "the change"
    if change is not trend.comparison and change.current is not None and change.previous:
        length = "7 complete days" if trend.period == "day" else f"complete {trend.period}"
        subject = f"the last {length} ({(change.current - change.previous) / abs(change.previous):+.1%})"
    return f"to explain {subject}: compare {call}"


def _find_latest_change(trend: Trend) -> PeriodComparison | None:
    """Return the change of the last complete period, or of the last 7 days, if it is much larger than earlier ones."""
    complete_values = trend.complete_period_values
    # Adjacent hours and days differ by their cycle, so days are added up to weeks.
    if trend.period == "hour" or (trend.period == "day" and not trend.is_additive):
        return None
    block_size = 7 if trend.period == "day" else 1
    blocks = list(batched(complete_values[len(complete_values) % block_size :], block_size, strict=True))
    values = [sum((value for _, value in block), Decimal(0)) for block in blocks]
    steps = [abs(later - earlier) for earlier, later in pairwise(values)]
    if not steps or (len(steps) > 1 and steps[-1] < MIN_STEP_FACTOR * median_low(steps[:-1])):
        return None
    previous, current = (
        TimeInterval(block[0][0], periods.add_periods(block[-1][0], trend.period)) for block in blocks[-2:]
    )
    return PeriodComparison(values[-1], values[-2], current, previous, [])


def _compute_notable_size(change: PeriodComparison, is_additive: bool, is_count: bool) -> Decimal:
    """Return the relative size of `change`, or 0 if it is small, due to unequal lengths, or a count's chance."""
    if change.current is None or not change.previous:
        return Decimal(0)
    difference = abs(change.current - change.previous)
    if is_additive:
        length_ratio = Decimal(change.current_interval.length / change.previous_interval.length)
        difference = min(difference, abs(change.current - change.previous * length_ratio))
    if is_count and difference < MIN_STANDARD_ERRORS * (change.current + change.previous).sqrt():
        return Decimal(0)
    size = difference / abs(change.previous)
    return size if size >= MIN_RELATIVE_CHANGE else Decimal(0)


def _format_arguments(arguments: Mapping[str, str]) -> str:
    return " ".join(
        f"{name}={text if re.fullmatch(r'[\w./-]+', text) else json.dumps(text, ensure_ascii=False)}"
        for name, text in arguments.items()
    )
