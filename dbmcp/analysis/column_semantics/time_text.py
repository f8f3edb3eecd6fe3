"""Derives the candidate time format of one text value from its shape."""

import re
from datetime import date

from dbmcp.dialect.time_regex import MONTH_NAMES, ZONE_REGEXES
from dbmcp.model.periods import ISO_DATE
from dbmcp.model.time_format import ISO_DATE_PATTERN, TimeEncoding, TimeFormat, ZoneStyle

MAX_TIME_TEXT_LENGTH = 70  # Go's longest form: `2026-03-14 09:30:00.123456789 +0100 CET m=+12345.123456789`

_CLOCK = re.compile(
    r"(?P<separator>,? |T)\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?(?P<meridiem> ?[AaPp][Mm])?(?P<zone>.*)"
)
_FIELD = re.compile(r"\d+|[A-Za-z]+")
_WEEKDAY_PREFIX = re.compile(r"(?i)(mon|tue|wed|thu|fri|sat|sun), ")
_SHORT_DATE = re.compile(r"(\d\d)[-/.]\d\d[-/.](\d\d)(?!\d)")
_SHORT_FIELD = re.compile(r"(?<!\d)\d(?!\d)")
# Each key is a shape, in which `n` is a number of one or two digits, `Y` one of four, and `M` the name of a month.
# A numeric date that ends in the year is listed month first; `infer_time_format` decides the order.
_DATE_PATTERNS = {
    shape.replace("_", separator): pattern.replace("_", separator)
    for shape, pattern, separators in (
        ("Y_n_n", "%Y_%m_%d", "-/."),
        ("n_n_Y", "%m_%d_%Y", "-/."),
        ("n_n_n", "%m_%d_%y", "-/."),
        ("Y_n", "%Y_%m", "-/"),
        ("n_Y", "%m_%Y", "-/"),
        ("n_M_Y", "%d_%b_%Y", "-/ "),
        ("n_M_n", "%d_%b_%y", "-/ "),
        ("Y_M_n", "%Y_%b_%d", "- "),
        ("M_n_Y", "%b_%d_%Y", "- "),
        ("M_n,_Y", "%b_%d,_%Y", " "),
        ("n_M,_Y", "%d_%b,_%Y", " "),
        ("M_Y", "%b_%Y", "- "),
    )
    for separator in separators
}
_MONTH_ABBREVIATIONS = frozenset(name[:3] for name in MONTH_NAMES)


def derive_text_format(text: str) -> TimeFormat | None:
    """Return the format that has the shape of `text`, or None. It does not check that the date exists."""
    if len(text) > MAX_TIME_TEXT_LENGTH or not text.isascii():
        return None
    clock = _CLOCK.search(text)
    date_text = text[: clock.start()] if clock else text
    date_pattern = _derive_date_pattern(date_text)
    if date_pattern is None:
        return None
    is_iso = date_pattern == ISO_DATE_PATTERN and ISO_DATE.fullmatch(date_text) is not None
    if clock is None:
        return TimeFormat(TimeEncoding.ISO if is_iso else TimeEncoding.TEXT, date_pattern=date_pattern)

    zone_style = next(
        (style for style, regex in ZONE_REGEXES.items() if re.fullmatch(regex, clock["zone"], re.I)), None
    )
    meridiem = clock["meridiem"]
    if zone_style is None or "%d" not in date_pattern or (meridiem and zone_style is not ZoneStyle.NONE):
        return None
    is_iso = is_iso and not meridiem and text[13] == ":"
    if clock["separator"] == "T" and not is_iso:
        return None
    clock_pattern = " " if is_iso else clock["separator"]
    clock_pattern += "%I:%M" if meridiem else "%H:%M"
    if clock["seconds"] or (is_iso and zone_style is ZoneStyle.NONE):
        clock_pattern += ":%S"
    if meridiem:
        clock_pattern += meridiem[:-2] + "%p"
    return TimeFormat(
        TimeEncoding.ISO if is_iso else TimeEncoding.TEXT,
        date_pattern=date_pattern,
        clock_pattern=clock_pattern,
        zone_style=zone_style,
        has_fraction=bool(clock["fraction"]),
    )


def is_zero_padded(texts: list[str]) -> bool:
    """Return whether `texts` show that days and months always have two digits. `12/25/2025` alone does not."""
    dates = [_CLOCK.sub("", text) for text in texts]
    return not any(map(_SHORT_FIELD.search, dates)) and any(re.search(r"(?<!\d)0\d\D", text) for text in dates)


def has_leading_short_year(texts: list[str]) -> bool:
    """Return whether `texts` such as `24-03-31` start with the year: the last field varies as a day does."""
    matches = list(filter(None, map(_SHORT_DATE.match, texts)))
    first_fields, last_fields = ({int(match[group]) for match in matches} for group in (1, 2))
    current_year = date.today().year % 100
    return (
        2 * len(first_fields) < len(last_fields)
        and 1 < max(first_fields) <= current_year + 1  # Monthly dates may all start with day 1.
        and min(last_fields) >= 1
        and 28 <= max(last_fields) <= 31
    )


def _derive_date_pattern(text: str) -> str | None:
    weekday = _WEEKDAY_PREFIX.match(text)
    if weekday:
        text = text[weekday.end() :]
    pattern = _DATE_PATTERNS.get(_FIELD.sub(lambda field: _classify_field(field[0]), text))
    if pattern is None:
        return None
    if re.search("[A-Za-z]{4}", text):
        pattern = pattern.replace("%b", "%B")
    return f"%a, {pattern}" if weekday else pattern


def _classify_field(field: str) -> str:
    if field.isdigit():
        return {1: "n", 2: "n", 4: "Y"}.get(len(field), "?")
    return "M" if field.lower() in _MONTH_ABBREVIATIONS or field.lower() in MONTH_NAMES else "?"
