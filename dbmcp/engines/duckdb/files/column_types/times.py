"""Chooses a date or time type for a column of text. The order of day and month is proven by the values."""

import functools
import re
from collections.abc import Collection
from dataclasses import dataclass

from dbmcp.engines.duckdb.files.column_types.conversion import CELL, Conversion, build_match_condition
from dbmcp.engines.duckdb.files.sql_text import quote_literal, quote_literals

_MONTH_NAMES = "January February March April May June July August September October November December".split()
_WEEKDAY_NAMES = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()
_FIELD_PATTERNS = {
    "%Y": r"\d{4}",
    "%y": r"\d\d",
    "%m": r"(?:0?[1-9]|1[0-2])",
    "%d": r"(?:0?[1-9]|[12]\d|3[01])",
    "%B": f"(?i:{'|'.join(_MONTH_NAMES)})",
    "%b": f"(?i:{'|'.join(name[:3] for name in _MONTH_NAMES)})",
    "%A": f"(?i:{'|'.join(_WEEKDAY_NAMES)})",
    "%a": f"(?i:{'|'.join(name[:3] for name in _WEEKDAY_NAMES)})",
    "%H": r"\d\d?",
    "%I": r"\d\d?",
    "%M": r"\d\d",
    "%S": r"\d\d",
    "%f": r"\d{1,6}",
    "%n": r"\d{7,9}",
    "%p": "(?i:AM|PM)",
    "%z": r"[-+]\d\d(?::?\d\d)?",
}

_ISO_DATE = "%Y-%m-%d"
_DAY_FIRST_DATES = ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d. %m. %Y")
_MONTH_FIRST_DATES = ("%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y", "%m. %d. %Y")
_UNAMBIGUOUS_DATES = (
    *(_ISO_DATE, "%Y/%m/%d", "%Y.%m.%d", "%Y. %m. %d.", "%Y年%m月%d日", "%Y년 %m월 %d일"),
    *(
        weekday + date.replace("%b", month)
        for weekday in ("", "%a, ", "%A, ")
        for month in ("%b", "%B")
        for date in ("%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%d%b%Y", "%b %d, %Y", "%b %d %Y")
    ),
)
_TWO_DIGIT_YEAR_DATES = ("%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d-%m-%y", "%m-%d-%y", "%d.%m.%y", "%d-%b-%y", "%d %b %y")
_CLOCK_TIMES = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S.%n", "%I:%M %p", "%I:%M%p", "%I:%M:%S %p")
_UTC_SUFFIXES = ("Z", " UTC", " GMT")
_ZONE_SUFFIXES = (*_UTC_SUFFIXES, "%z", " %z")
_TIME_SUFFIXES = (
    "",
    *(
        separator + time + zone
        for separator in (" ", "T", ", ")
        for time in _CLOCK_TIMES
        for zone in ("", *_ZONE_SUFFIXES)
    ),
)
_DATE_SHAPE = re.compile(r"\d{1,4}[-/.年년] ?\d\d?[-/.月월] ?\d{1,4}[.日일]?|(?=.*\d\d)(?=.*[A-Za-z]{3})[\w ,/-]{8,30}")
_DATE_AND_TIME = re.compile(r"(.*?)((?:,? |T)\d\d?:\d\d.*)?", re.DOTALL)
_TIME_OF_DAY = r"(?:[01]?\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?"  # without seconds, it may be minutes and seconds


@functools.cache
def _build_pattern(time_format: str) -> str:
    return re.sub(r"%.|\.", lambda match: _FIELD_PATTERNS.get(match[0], r"\."), time_format)


@dataclass(frozen=True, slots=True)
class _TimeFormats:
    """The strptime formats of a column's date parts, and of what follows them."""

    dates: list[str]
    suffixes: list[str]

    def build_condition(self) -> str:
        groups = ("|".join(_build_pattern(name) for name in names) for names in (self.dates, self.suffixes))
        return build_match_condition("".join(f"(?:{group})" for group in groups))

    def list_formats(self) -> list[str]:
        return [date + suffix for date in self.dates for suffix in self.suffixes]


def is_time(text: str) -> bool:
    """Return whether `text` is a date, with or without a time, in any supported format."""
    date, _ = _split_date(text)
    all_formats = (*_UNAMBIGUOUS_DATES, *_DAY_FIRST_DATES, *_MONTH_FIRST_DATES, *_TWO_DIGIT_YEAR_DATES)
    return bool(_DATE_SHAPE.fullmatch(date) and _find_formats([date], all_formats))


def infer_time_conversion(values: Collection[str]) -> Conversion | None:
    """Return the conversion for `values`, or None unless all are dates or times."""
    if all(re.fullmatch(_TIME_OF_DAY, value, re.ASCII) for value in values):
        return Conversion(f"CAST({CELL} AS TIME)", build_match_condition(_TIME_OF_DAY))
    if not is_time(min(values)):
        return None
    dates, suffixes = map(set, zip(*map(_split_date, values), strict=True))
    suffix_formats = _find_formats(suffixes, _TIME_SUFFIXES)
    if not suffix_formats:
        return None
    day_first = _find_formats(dates, _UNAMBIGUOUS_DATES + _DAY_FIRST_DATES)
    month_first = _find_formats(dates, _UNAMBIGUOUS_DATES + _MONTH_FIRST_DATES)
    if day_first and month_first and day_first != month_first:
        readings = _TimeFormats(day_first, suffix_formats), _TimeFormats(month_first, suffix_formats)
        calls = (_format_call(reading) for reading in readings)
        return Conversion(
            condition=" AND ".join(reading.build_condition() for reading in readings),
            note=f"text, since day and month are ambiguous: ask, then use {' or '.join(calls)}",
        )
    if day_first or month_first:
        return _build_conversion(_TimeFormats(day_first or month_first, suffix_formats))
    if short_formats := [name for name in _TWO_DIGIT_YEAR_DATES if _find_formats(dates, [name])]:
        calls = (_format_call(_TimeFormats([name], suffix_formats)) for name in short_formats)
        return Conversion(note=f"text, since two-digit years are ambiguous: ask, then use {' or '.join(calls)}")
    if all(map(is_time, dates)):
        return Conversion(note="text, since it mixes date formats, such as day first and month first")
    return None


def _split_date(text: str) -> tuple[str, str]:
    match = _DATE_AND_TIME.fullmatch(text)
    return (match[1], match[2] or "") if match else (text, "")


def _find_formats(texts: Collection[str], formats: Collection[str]) -> list[str]:
    """Return those of `formats` that are needed to match all `texts`, or an empty list if some text matches none."""
    remaining_texts = list(texts)
    needed_formats = []
    for time_format in formats:
        pattern = re.compile(_build_pattern(time_format), re.ASCII)
        unmatched_texts = [text for text in remaining_texts if not pattern.fullmatch(text)]
        if len(unmatched_texts) < len(remaining_texts):
            needed_formats.append(time_format)
        if not unmatched_texts:
            return needed_formats
        remaining_texts = unmatched_texts
    return []


def _format_call(formats: _TimeFormats) -> str:
    names = formats.list_formats()
    return f"strptime(x, {quote_literal(names[0]) if len(names) == 1 else f'[{quote_literals(names)}]'})"


def _build_conversion(formats: _TimeFormats) -> Conversion:
    has_zones = {suffix.endswith(_ZONE_SUFFIXES) for suffix in formats.suffixes}
    if len(has_zones) > 1:
        return Conversion(note="text, since only some of its times have a UTC offset")
    # The loader's time zone is UTC, so a time with a literal UTC suffix is cast correctly.
    sql_type = "DATE" if formats.suffixes == [""] else "TIMESTAMPTZ" if True in has_zones else "TIMESTAMP"
    is_iso = formats.dates == [_ISO_DATE] and not any(re.search("%p|,| %z|GMT", name) for name in formats.suffixes)
    # Given a list of formats, strptime carries one row's UTC offset over to the next, so each is tried separately.
    *other_formats, last_format = map(quote_literal, formats.list_formats())
    attempts = [*(f"try_strptime({CELL}, {name})" for name in other_formats), f"strptime({CELL}, {last_format})"]
    expression = ", ".join(f"CAST({attempt} AS {sql_type})" for attempt in ([CELL] if is_iso else attempts))
    notes = []
    if set(formats.dates) & set(_DAY_FIRST_DATES):
        notes.append("day first in the file")
    if set(formats.dates) & set(_MONTH_FIRST_DATES):
        notes.append("month first in the file")
    if any("%n" in suffix for suffix in formats.suffixes):
        notes.append("reduced to microseconds")
    return Conversion(f"coalesce({expression})", formats.build_condition(), "; ".join(notes))
