"""Formats the range, mean and quartiles of numbers and of times."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal

from dbmcp.model.profile import Distribution
from dbmcp.model.time_format import TimeFormat

_MEAN_SIGNIFICANT_DIGITS = 4
_MIN_MEAN_DECIMALS = 2
_NOISE_DIGITS = 9  # A mean this many orders of magnitude below the range is a rounding error of floats.
_MAX_POSITIONAL_EXPONENT = 40
_MIN_DATE_SUMMARY_SPAN = timedelta(days=14)  # Over a longer range, the time of day of a quartile is noise.


def format_number_distribution(distribution: Distribution[Decimal], is_exact: bool) -> list[str]:
    """Return parts such as `1..9`, `mean 4.333` and `quartiles 2 | 3 | 6.5`."""
    minimum, maximum, mean, quartiles = distribution
    # The digits are relative to the range too, so that the mean of nearly equal big integers stays within it.
    range_exponent = (maximum - minimum).adjusted()
    exponent = max(min(range_exponent, mean.adjusted()), range_exponent - _NOISE_DIGITS)
    decimals = max(_MEAN_SIGNIFICANT_DIGITS - 1 - exponent, _MIN_MEAN_DECIMALS)
    mean_text = _format_number(Decimal(f"{mean:.{decimals}f}"))
    range_text = f"{_format_number(minimum)}..{_format_number(maximum)}"
    return [range_text, *_format_summary(mean_text, map(_format_number, quartiles), is_exact)]


def format_time_distribution(
    distribution: Distribution[datetime], time_format: TimeFormat, is_exact: bool
) -> list[str]:
    """Return the range, the mean and the quartiles in ISO format, with a time of day only where it is significant."""
    minimum, maximum, mean, quartiles = distribution
    has_clock = time_format.resolution == "hour"
    range_text = f"{_format_time(minimum, has_clock)}..{_format_time(maximum, has_clock)}"
    if time_format.is_instant:
        range_text += " UTC"
    has_summary_clock = has_clock and maximum - minimum < _MIN_DATE_SUMMARY_SPAN
    mean_text, *quartile_texts = (_format_time(time, has_summary_clock, "T") for time in (mean, *quartiles))
    return [range_text, *_format_summary(mean_text, quartile_texts, is_exact)]


def _format_summary(mean_text: str, quartile_texts: Iterable[str], is_exact: bool) -> list[str]:
    marker = "" if is_exact else "~"
    return [f"mean {marker}{mean_text}", f"quartiles {marker}{' | '.join(quartile_texts)}"]


def _format_number(number: Decimal) -> str:
    if not number:
        return "0"
    if abs(number.adjusted()) > _MAX_POSITIONAL_EXPONENT:
        return f"{number.normalize():.15g}"
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _format_time(time: datetime, has_clock: bool, separator: str = " ") -> str:
    return time.isoformat(separator, "seconds") if has_clock else time.date().isoformat()
