"""Builds the regular expression that matches exactly the valid values of a time format.

Inference and the SQL that guards a conversion use the same expression, so it has only the syntax that Python and all
engines share: no backslashes and no lookahead. It is matched without regard to case.
"""

from dbmcp.model.time_format import TimeEncoding, TimeFormat, ZoneStyle, translate_pattern

MONTH_NAMES = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_LEAP_YEAR_SUFFIX = "[02468][48]|[2468]0|[13579][26]"
_OFFSET_HOURS = "[+-](0[0-9]|1[0-4])"
ZONE_REGEXES = {
    ZoneStyle.NONE: "",
    ZoneStyle.ZULU: "z",
    ZoneStyle.UTC: " (utc|gmt)",
    ZoneStyle.HOURS: f" ?{_OFFSET_HOURS}",
    ZoneStyle.COLON: f" ?{_OFFSET_HOURS}:[0-5][0-9]",
    ZoneStyle.COMPACT: f" ?{_OFFSET_HOURS}[0-5][0-9]",
    ZoneStyle.NAMED: f" {_OFFSET_HOURS}[0-5][0-9] .+",
}


def build_time_regex(time_format: TimeFormat) -> str:
    """Return the anchored expression for the single ISO, TEXT or DIGITS format `time_format`."""
    zero = "0?" if time_format.encoding is TimeEncoding.TEXT else "0"
    fraction = "" if time_format.encoding is TimeEncoding.DIGITS else "([.][0-9]{1,9})?"
    is_iso = time_format.encoding is TimeEncoding.ISO
    clock_fields = {
        "%H": f"({zero}[0-9]|1[0-9]|2[0-3])",
        "%I": "(0?[1-9]|1[0-2])",
        "%M": "[0-5][0-9]",
        "%S": "[0-5][0-9]" + (fraction if is_iso or time_format.has_fraction else ""),
        "%p": "[ap]m",
        " ": "[ t]" if is_iso else " ",
    }
    clock_regex = translate_pattern(time_format.clock_pattern, clock_fields)
    if is_iso and clock_regex and not time_format.is_instant:
        clock_regex = translate_pattern("( %H:%M(:%S)?)?", clock_fields)
    return f"^{_build_date_regex(time_format.date_pattern, zero)}{clock_regex}{ZONE_REGEXES[time_format.zone_style]}$"


def _build_date_regex(date_pattern: str, zero: str) -> str:
    """Return an expression for the dates that exist, so it rejects 31 April and 29 February 2023."""

    def build_branch(day_regex: str, months: list[int], month_regex: str, is_leap_year: bool = False) -> str:
        fields = {
            "%d": day_regex,
            "%m": month_regex,
            "%b": f"({'|'.join(MONTH_NAMES[month - 1][:3] for month in months)})",
            "%B": f"({'|'.join(MONTH_NAMES[month - 1] for month in months)})",
            "%Y": f"([12][0-9]({_LEAP_YEAR_SUFFIX})|2000)" if is_leap_year else "[12][0-9]{3}",
            "%y": f"({_LEAP_YEAR_SUFFIX}|00)" if is_leap_year else "[0-9]{2}",
            "%a": "(mon|tue|wed|thu|fri|sat|sun)",
            ".": "[.]",
        }
        return translate_pattern(date_pattern, fields)

    all_months = list(range(1, 13))
    branches = [build_branch(f"({zero}[1-9]|1[0-9]|2[0-8])", all_months, f"({zero}[1-9]|1[0-2])")]
    if "%d" in date_pattern:
        branches += [
            build_branch("(29|30)", [month for month in all_months if month != 2], f"({zero}[13-9]|1[0-2])"),
            build_branch("31", [1, 3, 5, 7, 8, 10, 12], f"({zero}[13578]|1[02])"),
            build_branch("29", [2], f"{zero}2", is_leap_year=True),
        ]
    return f"({'|'.join(branches)})"
