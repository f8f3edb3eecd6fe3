"""Formats counts, byte sizes and durations with a unit and two or three significant digits."""

from collections.abc import Sequence

_COUNT_UNITS = ((1e18, "e18"), (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"), (1, ""))
_BYTE_UNITS = ((2**40, " TB"), (2**30, " GB"), (2**20, " MB"), (2**10, " kB"), (1, " bytes"))
_DURATION_UNITS = ((86_400, " days"), (3_600, " h"), (60, " min"), (1, " s"), (0.001, " ms"))


def format_compact_count(number: float) -> str:
    """Return `number` with a magnitude suffix, such as `1.2M`."""
    return _format_with_unit(number, _COUNT_UNITS)


def format_byte_size(byte_count: float) -> str:
    """Return `byte_count` in 1024-based units, such as `1.5 GB`."""
    return _format_with_unit(byte_count, _BYTE_UNITS)


def format_duration(seconds: float) -> str:
    """Return `seconds` in the largest unit that fits, such as `20 ms` or `3 h`."""
    return _format_with_unit(seconds, _DURATION_UNITS)


def _format_with_unit(number: float, units: Sequence[tuple[float, str]]) -> str:
    # A number that rounds up to the next unit uses that unit: 1M, not 1000k.
    unit_size, unit = next((pair for pair in units if abs(number) >= pair[0] * 0.9995), units[-1])
    scaled = number / unit_size
    return (f"{scaled:.2g}" if abs(scaled) < 10 else f"{scaled:.0f}") + unit
