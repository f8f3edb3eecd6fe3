"""Lists the time formats that a column of numbers may have, most likely first."""

import time
from statistics import median_low

from dbmcp.analysis.column_semantics import time_names
from dbmcp.identifier_tokens import has_word
from dbmcp.model import time_format as formats
from dbmcp.model.catalog import Column
from dbmcp.model.rows import TypeCategory
from dbmcp.model.time_format import Epoch, TimeEncoding, TimeFormat

_SECONDS_PER_YEAR = 31_557_600
# Without a name that suggests a time, this many distinct values must all be recent times.
_MIN_UNNAMED_VALUES = 3
_RECENT_START_SECONDS = 30 * _SECONDS_PER_YEAR  # the year 2000
UNIX_EPOCHS = (formats.UNIX_SECONDS, formats.UNIX_MILLISECONDS, formats.UNIX_MICROSECONDS, formats.UNIX_NANOSECONDS)


def list_number_formats(column: Column, numbers: list[float], is_expected: bool) -> list[TimeFormat]:
    """Return the formats to try for `numbers`, the values of `column` without placeholders.

    `is_expected` means that the caller or the declared type says that `column` holds times.
    """
    name = column.name
    if not numbers or (not is_expected and time_names.is_quantity_name(name)):
        return []
    is_named = is_expected or time_names.has_time_word(name)
    is_identifier = not is_expected and time_names.is_identifier_name(name)
    has_enough_values = len(set(numbers)) >= _MIN_UNNAMED_VALUES

    patterns = []
    if is_named or (has_enough_values and not is_identifier):  # `date_key` holds dates in a warehouse
        patterns += [("%Y%m%d", ""), ("%Y%m%d", "%H%M%S")]
    if is_named:
        patterns.append(("%Y%m", ""))
    if is_expected and (column.type == "year" or has_word(name, "year", "yr") or 1800 <= median_low(numbers) <= 2100):
        patterns.append(("%Y", ""))
    candidates = [TimeFormat(TimeEncoding.DIGITS, date_pattern=date, clock_pattern=clock) for date, clock in patterns]

    epochs = [] if is_identifier else _list_epochs(name, numbers)
    if not is_expected and time_names.has_subsecond_unit(name):  # `time_ms` near 1.7 billion is a duration
        epochs = [epoch for epoch in epochs if epoch.units_per_second > 1]
    if not is_named:
        epochs = [epoch for epoch in epochs if has_enough_values and _resembles_event_times(epoch, numbers)]
    elif epochs and column.category is not TypeCategory.TEXT and (signed_epoch := _find_signed_epoch(numbers)):
        epochs = [signed_epoch]
    elif not (is_expected or has_word(name, "birth", "birthday", "birthdate", "dob")):
        epochs = [epoch for epoch in epochs if _has_plausible_median(epoch, numbers)]
    return candidates + [TimeFormat(TimeEncoding.EPOCH, epoch) for epoch in epochs]


def _list_epochs(name: str, numbers: list[float]) -> list[Epoch]:
    """Return one epoch for each order of magnitude. Where two overlap, the one that gives recent times wins."""
    seconds = _select_valid(formats.UNIX_SECONDS, numbers)
    # Apple's seconds read as Unix times of the 1980s and 1990s, which were not recorded with fractions.
    has_fractions = any(number % 1 for number in seconds)
    is_apple = time_names.is_core_data_name(name) or has_fractions
    epochs = [*UNIX_EPOCHS, formats.JULIAN_DAYS]
    max_years_ahead = 6 if time_names.is_core_data_name(name) else 1
    if is_apple and _are_recent(formats.APPLE_SECONDS, seconds, max_years_ahead):
        epochs[0] = formats.APPLE_SECONDS
    nanoseconds = _select_valid(formats.UNIX_NANOSECONDS, numbers)
    # The latest tenth is ignored, because a placeholder such as .NET's DateTime.MaxValue reads as a recent Unix time.
    late_values = sorted(nanoseconds)[(len(nanoseconds) - 1) * 9 // 10 :][:1]
    if nanoseconds and not _are_recent(formats.UNIX_NANOSECONDS, late_values, 100):
        for epoch in (formats.DOTNET_TICKS, formats.WINDOWS_FILETIME, formats.APPLE_NANOSECONDS):
            # Ticks span so few nanoseconds that their median decides, and dates of birth stay possible.
            if 0 < epoch.convert_to_seconds(median_low(nanoseconds)) < time.time() + 10 * _SECONDS_PER_YEAR:
                epochs[3] = epoch
                break
    return [*epochs, formats.CHROME_MICROSECONDS]


def _find_signed_epoch(numbers: list[float]) -> Epoch | None:
    """Return the Unix epoch, extended back to 1900, for `numbers` that include times before 1970. Else return None."""
    magnitude = median_low(map(abs, numbers))
    for epoch in UNIX_EPOCHS:
        signed_epoch = epoch._replace(min_seconds=-70 * _SECONDS_PER_YEAR)
        earliest_years = epoch.convert_to_seconds(min(numbers)) / _SECONDS_PER_YEAR
        if _select_valid(epoch, [magnitude]) and -70 < earliest_years < -1:
            return signed_epoch
    return None


def _has_plausible_median(epoch: Epoch, numbers: list[float]) -> bool:
    """Return False for durations or positions that only fall in the valid range of `epoch` by chance."""
    valid_numbers = _select_valid(epoch, numbers)
    if not valid_numbers or epoch == formats.JULIAN_DAYS:
        return True
    median_seconds = epoch.convert_to_seconds(median_low(valid_numbers))
    return 15 * _SECONDS_PER_YEAR < median_seconds < time.time() + 15 * _SECONDS_PER_YEAR


def _select_valid(epoch: Epoch, numbers: list[float]) -> list[float]:
    low, high = epoch.valid_range
    return [number for number in numbers if low <= number <= high]


def _are_recent(epoch: Epoch, numbers: list[float], max_years_ahead: int) -> bool:
    end_seconds = time.time() + max_years_ahead * _SECONDS_PER_YEAR
    return all(_RECENT_START_SECONDS <= epoch.convert_to_seconds(number) <= end_seconds for number in numbers)


def _resembles_event_times(epoch: Epoch, numbers: list[float]) -> bool:
    """Return whether `numbers` are recent times, and neither a sequence of identifiers nor rounded amounts."""
    if not _are_recent(epoch, numbers, max_years_ahead=1):
        return False
    if epoch == formats.JULIAN_DAYS:
        return any(number % 1 for number in numbers)
    is_sequence = max(numbers) - min(numbers) < 2 * len(set(numbers))
    is_rounded = all(number % (10_000 * epoch.units_per_second) == 0 for number in numbers)
    return not (is_sequence or is_rounded)
