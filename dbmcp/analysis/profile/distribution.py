"""Computes the range, mean and quartiles of a list of values. No I/O.

This is not done in SQL, where SQLite and MySQL have no percentile function and avg() rounds or overflows.
"""

import math
from datetime import datetime, timedelta
from decimal import Decimal, localcontext
from zoneinfo import ZoneInfo

from dbmcp.model.profile import Distribution

type Number = int | float | Decimal

_DECIMAL_PRECISION = 200  # digits; more than a fetched value has


def compute_number_distribution(numbers: list[Number]) -> Distribution[Decimal]:
    """Return the distribution of the finite `numbers`, which it sorts in place. The list must not be empty."""
    numbers.sort()
    with localcontext(prec=_DECIMAL_PRECISION):
        quartiles = tuple(_interpolate_quartile(numbers, quarter) for quarter in (1, 2, 3))
        return Distribution(_to_decimal(numbers[0]), _to_decimal(numbers[-1]), _compute_mean(numbers), quartiles)


def compute_time_distribution(microseconds: list[Number]) -> Distribution[datetime]:
    """Return the distribution of times that are given as results of `convert_to_microseconds`."""
    minimum, maximum, mean, quartiles = compute_number_distribution(microseconds)
    return Distribution(_to_time(minimum), _to_time(maximum), _to_time(mean), tuple(map(_to_time, quartiles)))


def parse_timestamp(text: str) -> datetime:
    """Return the time in ISO `text`, which may end in a space and a zone: `2026-03-14 10:00:00 Europe/Rome`.

    Raises ValueError or ZoneInfoNotFoundError if it is invalid.
    """
    local_text, _, zone = text.rpartition(" ")
    if local_text and zone[:1].isalpha():
        return datetime.fromisoformat(local_text).replace(tzinfo=ZoneInfo(zone))
    return datetime.fromisoformat(text.replace(" +", "+").replace(" -", "-"))


def convert_to_microseconds(time: datetime) -> int:
    """Return the microseconds since the year 1: in UTC if `time` has a time zone."""
    offset = time.utcoffset() or timedelta()
    return (time.replace(tzinfo=None) - offset - datetime.min) // timedelta(microseconds=1)


def _compute_mean(numbers: list[Number]) -> Decimal:
    count = len(numbers)
    if float in set(map(type, numbers)):  # Dividing first avoids an overflow.
        return _to_decimal(math.fsum(float(number) / count for number in numbers))
    return Decimal(sum(numbers)) / count


def _interpolate_quartile(sorted_numbers: list[Number], quarter: int) -> Decimal:
    index, remainder = divmod((len(sorted_numbers) - 1) * quarter, 4)
    lower = _to_decimal(sorted_numbers[index])
    if not remainder:
        return lower
    return lower + (_to_decimal(sorted_numbers[index + 1]) - lower) * remainder / 4


def _to_decimal(number: Number) -> Decimal:
    return Decimal(str(number))  # Through text, so that 0.1 does not get the digits of its binary approximation.


def _to_time(microseconds: Decimal) -> datetime:
    return datetime.min + timedelta(microseconds=int(microseconds))
