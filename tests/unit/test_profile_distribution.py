"""The arithmetic behind the means and quartiles of `profile`."""

import statistics
from datetime import datetime
from decimal import Decimal

import pytest

from dbmcp.analysis.profile.distribution import compute_number_distribution, convert_to_microseconds, parse_timestamp


@pytest.mark.parametrize("count", range(2, 10))
def test_quartiles_equal_those_of_the_standard_library(count):
    numbers = [Decimal(n * n * 7 % 23) / 10 for n in range(count)]
    expected = statistics.quantiles(numbers, method="inclusive")
    assert list(compute_number_distribution(numbers).quartiles) == expected


def test_mean_of_the_largest_floats_does_not_overflow():
    assert compute_number_distribution([1.5e308, 1.5e308]).mean == Decimal("1.5e308")


@pytest.mark.parametrize("zone", ["+01", "+01:00", ".000 +01:00", ".000 Europe/Rome"])
def test_timestamp_with_a_zone_is_converted_to_utc(zone):
    time = parse_timestamp(f"2026-03-14 10:00:00{zone}")
    assert convert_to_microseconds(time) == convert_to_microseconds(datetime(2026, 3, 14, 9))
