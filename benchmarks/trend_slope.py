"""Measure how often `trend` says that a slope stands out from noise, on seeded series with and without one.

Usage: python benchmarks/trend_slope.py
"""

import math
import random
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal

from dbmcp.analysis.trend.slope import fit_slope

RUN_COUNT = 400
DAY_COUNTS = (12, 30, 90)
type NoiseGenerator = Callable[[random.Random, int], list[float]]


def generate_autocorrelated(generator: random.Random, length: int, autocorrelation: float) -> list[float]:
    """Return AR(1) noise with a standard deviation of 1."""
    values = [generator.gauss()]
    while len(values) < length:
        values.append(autocorrelation * values[-1] + generator.gauss() * math.sqrt(1 - autocorrelation**2))
    return values


def generate_weekly(generator: random.Random, length: int) -> list[float]:
    """Return white noise that is 8 standard deviations lower on two days of the week."""
    offset = generator.randrange(7)
    return [generator.gauss() - (8 if (day + offset) % 7 >= 5 else 0) for day in range(length)]


def generate_with_outlier(generator: random.Random, length: int) -> list[float]:
    """Return white noise whose last value is 30 standard deviations higher."""
    values = generate_autocorrelated(generator, length, 0)
    values[-1] += 30
    return values


NOISES: dict[str, NoiseGenerator] = {
    "white": lambda generator, length: generate_autocorrelated(generator, length, 0),
    "weekly pattern": generate_weekly,
    "one outlier": generate_with_outlier,
    "skewed": lambda generator, length: [generator.lognormvariate(0, 1) / 2.16 for _ in range(length)],
    "autocorrelation 0.5": lambda generator, length: generate_autocorrelated(generator, length, 0.5),
    "autocorrelation 0.8": lambda generator, length: generate_autocorrelated(generator, length, 0.8),
    "autocorrelation 0.95": lambda generator, length: generate_autocorrelated(generator, length, 0.95),
}


def measure_detection_rate(noise: NoiseGenerator, day_count: int, rise: float, run_count: int = RUN_COUNT) -> float:
    """Return the share of series that get a significant slope. Each rises by `rise` standard deviations in all."""
    generator = random.Random(day_count)
    detected_count = 0
    for _ in range(run_count):
        points = [
            (datetime(2026, 1, 1) + timedelta(days=day), Decimal(100 + value + rise * day / day_count))
            for day, value in enumerate(noise(generator, day_count))
        ]
        slope = fit_slope(points, "day")
        detected_count += bool(slope and slope.is_significant)
    return detected_count / run_count


def main() -> None:
    """Print the false positive rate, and the detection rate for a rise of 4 standard deviations."""
    print(f"{'noise':22}", *(f"{day_count} days: flat, rising" for day_count in DAY_COUNTS), sep="  ")
    for name, noise in NOISES.items():
        cells = [
            f"{measure_detection_rate(noise, day_count, 0):14.1%} {measure_detection_rate(noise, day_count, 4):6.0%}"
            for day_count in DAY_COUNTS
        ]
        print(f"{name:22}", *cells, sep="  ")


if __name__ == "__main__":
    main()
