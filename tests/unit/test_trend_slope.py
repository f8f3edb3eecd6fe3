"""The slope of a trend, and whether it stands out from noise."""

import random
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from dbmcp.analysis.trend.slope import fit_slope


def fit_daily_slope(values):
    points = [(datetime(2026, 1, 1) + timedelta(days=day), value) for day, value in enumerate(values)]
    return fit_slope([(start, Decimal(value)) for start, value in points if value is not None], "day")


def generate_noise(generator, autocorrelation):
    """Return 45 days of AR(1) noise, with low weekends and an outlier on the last day."""
    values = [generator.gauss()]
    for _ in range(44):
        values.append(autocorrelation * values[-1] + generator.gauss())
    values[-1] += 50
    return [value - 10 * (day % 7 >= 5) for day, value in enumerate(values)]


@pytest.mark.parametrize("autocorrelation", [0, 0.7])
def test_false_positive_rate_is_low_and_real_slope_is_found(autocorrelation):
    generator = random.Random(1)
    noises = [generate_noise(generator, autocorrelation) for _ in range(200)]
    assert sum(fit_daily_slope(noise).is_significant for noise in noises) <= 10
    slopes = [fit_daily_slope([value - day / 2 for day, value in enumerate(noise)]) for noise in noises]
    assert all(slope.is_significant and -0.7 < slope.change_per_period < -0.3 for slope in slopes)


def test_lasting_step_stands_out_from_noise():
    slope = fit_daily_slope([260, 272, 289, 293, 298, 213, 139, 127, 149, 149, 139, 146])
    assert slope.is_significant
    assert slope.change_per_period < 0


def test_exact_line_with_missing_periods_has_its_slope():
    slope = fit_daily_slope([1, 3, None, 7, 9, None, None, 15, 17])
    assert (float(slope.change_per_period), slope.is_significant) == (pytest.approx(2), True)


@pytest.mark.parametrize("values", [[5, 5, 5, 5, 5, 2, 2] * 3, [0] * 20 + [900]])
def test_weekly_pattern_or_single_outlier_has_no_slope(values):
    assert fit_daily_slope(values) == (0, False)


@pytest.mark.parametrize("values", [[1, 2, 3, 4, 5], [0] * 10, []])
def test_short_or_constant_series_has_no_slope(values):
    assert fit_daily_slope(values) is None
