"""Parses date arguments, such as `start` and `end`, and the period labels that the database returns."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Literal, NamedTuple, cast

from dbmcp.analysis.timeseries.clock import Clock, convert_to_local_time
from dbmcp.errors import RequestError
from dbmcp.model.periods import (
    DAY,
    MONTHS_PER_PERIOD,
    VALID_TIME_RANGE,
    Period,
    TimeInterval,
    add_months,
    add_periods,
    get_minute_interval,
    get_period_interval,
    truncate_to_period,
)

_YEAR_FIRST = re.compile(
    r"(\d{4})(?:年|[-/.年](\d\d?)(?:月|[-/.月](\d\d?)日?"
    r"(?:[T ] *(\d\d?)(:\d\d(:\d\d(?:\.\d+)?)?)? *(Z|[+-][\d:]+)?)?)?)?"
)
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])")
_RELATIVE_PERIOD = re.compile(r"(THIS|LAST)[ _-](WEEK|MONTH|QUARTER|YEAR)")
_RELATIVE_COUNT = re.compile(
    r"(?:LAST |PAST )?(?P<count>[1-9]\d{0,3} |0 )?(?P<full>FULL |COMPLETE )?"
    r"(?P<unit>MINUTE|HOUR|DAY|WEEK|MONTH|QUARTER|YEAR)S?(?P<ago> AGO)?(?P<of_data> OF DATA)?"
)
_MONTH_NAME_FORMATS: dict[str, Period] = {
    "%d %B %Y": "day",
    "%d %b %Y": "day",
    "%B %d %Y": "day",
    "%b %d %Y": "day",
    "%B %Y": "month",
    "%b %Y": "month",
}
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?\b.*")


class RelativeWindow(NamedTuple):
    """A date argument such as `last 12 full weeks`, `last 30 days of data` or `3 days ago`."""

    unit_count: int
    unit: Period | Literal["minute"]
    is_full: bool  # whole calendar periods, without the current one
    is_ago: bool  # only the day, hour or minute at which the window starts
    is_from_last_row: bool

    @property
    def step(self) -> Period:
        """The period to which the bounds are rounded, unless `unit` is a minute."""
        if self.unit in ("minute", "hour"):
            return "hour"
        return self.unit if self.is_full else "day"

    def get_interval(self, now: datetime) -> TimeInterval:
        """Return the interval, counted back from `now`. Unless `is_full`, it includes the step that contains `now`."""
        current = get_period_interval(now, self.step)
        if self.unit == "minute":
            current = get_minute_interval(now)
            start = current.start - timedelta(minutes=self.unit_count)
        elif months_per_unit := MONTHS_PER_PERIOD.get(self.unit):
            start = add_months(current.start, -self.unit_count * months_per_unit)
        else:
            start = add_periods(current.start, self.unit, -self.unit_count)
        if self.is_ago:
            return TimeInterval(start, start + current.length)
        return TimeInterval(start, current.start if self.is_full else current.end)


def parse_relative_window(text: str | None) -> RelativeWindow | None:
    """Return the window that `text` denotes, or None if it is another kind of date, such as `last month`."""
    match = _RELATIVE_COUNT.fullmatch(_normalize_date_text(text or ""))
    if not match or not (match["count"] or match["full"] or match["of_data"]):
        return None
    is_ago = bool(match["ago"])
    is_full = not is_ago and bool(match["full"] or not match["count"])  # `last month of data` is a calendar month
    unit = cast("Period", match["unit"].lower())
    return RelativeWindow(int(match["count"] or 1), unit, is_full, is_ago, bool(match["of_data"]))


def parse_requested_interval(start: str | None, end: str | None, clock: Clock) -> TimeInterval:
    """Return the interval from `start` through `end`. An omitted bound equals that of VALID_TIME_RANGE.

    A `start` such as `last 12 full weeks` also sets the end. Raises RequestError if either is not a date, or if
    `start` is after `end`.
    """
    requested = TimeInterval(
        parse_date_argument("start", start, clock).start if start else VALID_TIME_RANGE.start,
        parse_date_argument("end", end, clock).end if end else VALID_TIME_RANGE.end,
    )
    relative_window = parse_relative_window(start)
    if start and not end and relative_window and relative_window.is_full:
        requested = parse_date_argument("start", start, clock)
    if requested.start >= requested.end:
        raise RequestError("start is after end. Swap them.")
    return requested


def parse_date_argument(argument_name: str, text: str, clock: Clock) -> TimeInterval:
    """Return the interval that `text` denotes: a month for 2026-03, a minute for 2026-03-14 09:30.

    Raises RequestError if `text` is not a date, or has a UTC offset while `clock` has no zone.
    """
    text = _normalize_date_text(text)
    today = truncate_to_period(clock.now, "day")
    if text in ("TODAY", "YESTERDAY", "NOW"):
        return get_period_interval(today - DAY if text == "YESTERDAY" else today, "day")
    if relative := _RELATIVE_PERIOD.fullmatch(text):
        period = cast("Period", relative[2].lower())
        offset = 0 if relative[1] == "THIS" else -1
        return get_period_interval(add_periods(truncate_to_period(today, period), period, offset), period)
    interval = None
    with suppress(ValueError, OverflowError):
        if relative_window := parse_relative_window(text):
            interval = relative_window.get_interval(clock.now)
        else:
            interval = _parse_date_with_optional_separators(text)
    if not interval or not VALID_TIME_RANGE.start.year <= interval.start.year < VALID_TIME_RANGE.end.year:
        raise RequestError(
            f"{argument_name}: {_describe_invalid_date(text)}. "
            f"Write 2026, 2026-03, 2026-03-14, 2026-03-14 09:30, this month, 30 days ago or last 12 full weeks. "
            f"Today is {today:%Y-%m-%d}."
        )
    if interval.start.tzinfo and not clock.zone:
        raise RequestError(f"{argument_name}: omit the UTC offset, or set timezone, for example to UTC.")
    return TimeInterval(*(convert_to_local_time(timestamp, clock.zone) for timestamp in interval))


def parse_calendar_date(text: str) -> date:
    """Return the day that `text` denotes, such as `2018-1-1`, `1 Jan 2018` or `2018-01-01T00:00:00`.

    Raises ValueError, with the reason, if `text` is ambiguous, impossible, a longer period or a later time of day.
    """
    text = _normalize_date_text(text)
    interval = None
    if text == date.max.isoformat():  # a common sentinel, whose interval would end beyond `datetime.max`
        return date.max
    with suppress(ValueError, OverflowError):
        interval = _parse_date_with_optional_separators(text)
    if not interval:
        raise ValueError(_describe_invalid_date(text))
    if interval.length > DAY:
        raise ValueError(f"{text[:40]} is a period of more than one day")
    if interval.start.time() != time.min or interval.start.utcoffset():
        raise ValueError(f"{text[:40]} has a time of day or a UTC offset")
    return interval.start.date()


def parse_period_start(cell: object) -> datetime | None:
    """Return the start of the period that the label `cell` denotes, or None if it is not a date."""
    with suppress(ValueError):
        if interval := _parse_absolute_date(str(cell)):
            return interval.start.replace(tzinfo=None)
    return None


def _normalize_date_text(text: str) -> str:
    return " ".join(text.strip().strip("'\"").upper().split())


def _describe_invalid_date(text: str) -> str:
    if _YEAR_LAST.fullmatch(text):
        return f"{text[:40]} does not put the year first, so day and month are ambiguous"
    return f"{text[:40]} is not a date"


def _parse_date_with_optional_separators(text: str) -> TimeInterval | None:
    return _parse_absolute_date(re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text))


def _parse_absolute_date(text: str) -> TimeInterval | None:
    if quarter := _QUARTER.fullmatch(text):
        return get_period_interval(datetime(int(quarter[1]), int(quarter[2]) * 3 - 2, 1), "quarter")
    if parts := _YEAR_FIRST.fullmatch(text):
        year, month, day, hour, minutes, seconds, offset = parts.groups("")
        if not hour:
            start = datetime(int(year), int(month or 1), int(day or 1))
            if day:
                return get_period_interval(start, "day")
            return get_period_interval(start, "month" if month else "year")
        start = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2} {hour:0>2}{minutes[:6]}{offset}")
        if hour == "24":  # the instant at which the day ends, which includes nothing of the next day
            return TimeInterval(start, start)
        if seconds:
            return TimeInterval(start, start + timedelta(seconds=1))
        length = timedelta(minutes=1) if minutes else timedelta(hours=1)
        return TimeInterval(start, start + length)
    for date_format, period in _MONTH_NAME_FORMATS.items():
        with suppress(ValueError):
            return get_period_interval(datetime.strptime(text.replace(",", ""), date_format), period)
    return None
