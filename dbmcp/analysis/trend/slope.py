"""Fits a line to the complete periods of a series, and tests whether its slope stands out from noise.

The fit removes the weekday, hour or month pattern, limits outliers, and allows for autocorrelated residuals
(Prais-Winsten). A lasting step in the same direction counts too. `benchmarks/trend_slope.py` measures
its false positive rate.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import accumulate, combinations, pairwise
from statistics import fmean, median

from dbmcp.model.periods import Period, TimeInterval, count_periods
from dbmcp.model.trend import Slope

MIN_POINTS = 6
MAX_PAIRED_POINTS = 100  # in each season, for the median of pairwise slopes, which is quadratic
# The normal quantile of a two-sided 1% test. The estimated autocorrelation makes the real rate higher.
CRITICAL_Z = 2.576
STEP_FACTOR = 2.5  # A step needs a larger t statistic, since its position is chosen to fit.
MIN_STEP_POINTS = 3  # on each side of a step
OUTLIER_SHARE = 0.05
OUTLIER_FACTOR = 1.5
_SEASON_LENGTHS: dict[Period, int] = {"hour": 24, "day": 7, "month": 12, "quarter": 4}


def fit_slope(points: Sequence[tuple[datetime, Decimal]], period: Period) -> Slope | None:
    """Return the slope of `points`, which are period starts with their values, or None if they are few or all equal."""
    scale = max((abs(value) for _, value in points), default=0)
    if len(points) < MIN_POINTS or len({value for _, value in points}) == 1:
        return None
    first = points[0][0]
    xs = [count_periods(TimeInterval(first, start + timedelta.resolution), period) for start, _ in points]
    ys = [float(value / scale) for _, value in points]  # A Decimal may exceed the range of a float.
    seasons = _group_by_season(xs, _SEASON_LENGTHS.get(period, 1))
    ys = _limit_outliers(xs, ys, seasons)

    centered_ys = _subtract_season_means(ys, seasons)
    slope, t_statistic = _fit_regressor(xs, centered_ys, seasons)
    critical_t = _get_critical_t(len(points) - len(seasons) - 1)
    is_significant = abs(t_statistic) > critical_t
    if slope and not is_significant:
        # A line fitted to a step leaves residuals that look autocorrelated, which would hide the step.
        _, step_t_statistic = _fit_regressor(_find_largest_step(centered_ys), centered_ys, seasons)
        is_significant = math.copysign(1, slope) * step_t_statistic > STEP_FACTOR * critical_t
    return Slope(Decimal(slope) * scale, is_significant)


def _fit_regressor(xs: Sequence[int], centered_ys: Sequence[float], seasons: list[list[int]]) -> tuple[float, float]:
    """Return the coefficient of `xs` and its t statistic, which is 0 if the two disagree in sign."""
    centered_xs = _subtract_season_means(xs, seasons)
    if not any(centered_xs):
        return 0, 0
    slope = math.sumprod(centered_xs, centered_ys) / math.sumprod(centered_xs, centered_xs)
    residuals = [y - slope * x for x, y in zip(centered_xs, centered_ys, strict=True)]
    if max(map(abs, residuals)) < 1e-9:  # an exact fit, up to rounding
        slope = round(slope, 12)
        return slope, math.copysign(math.inf, slope) if slope else 0
    degrees_of_freedom = len(xs) - len(seasons) - 1
    autocorrelation = _estimate_autocorrelation(residuals, degrees_of_freedom)
    adjusted_ys = [slope * x + residual for x, residual in zip(xs, residuals, strict=True)]
    t_statistic = _compute_t_statistic(xs, adjusted_ys, autocorrelation, degrees_of_freedom)
    return slope, t_statistic if slope * t_statistic > 0 else 0


def _find_largest_step(centered_ys: Sequence[float]) -> list[int]:
    """Return 0 for each point before the step that fits `centered_ys` best, and 1 for the others."""
    point_count = len(centered_ys)
    sums = list(accumulate(centered_ys, initial=0))
    step_index = max(
        range(MIN_STEP_POINTS, point_count - MIN_STEP_POINTS + 1),
        key=lambda index: sums[index] ** 2 / (index * (point_count - index)),
    )
    return [int(index >= step_index) for index in range(point_count)]


def _group_by_season(xs: Sequence[int], season_length: int) -> list[list[int]]:
    """Return the indexes of each weekday, hour or month, or all as one group if there are under two cycles."""
    seasons = defaultdict(list)
    for index, x in enumerate(xs):
        seasons[x % season_length].append(index)
    is_repeated = len(xs) >= max(2 * len(seasons), len(seasons) + MIN_POINTS)
    return list(seasons.values()) if is_repeated else [list(range(len(xs)))]


def _limit_outliers(xs: Sequence[int], ys: Sequence[float], seasons: list[list[int]]) -> list[float]:
    """Return `ys` with the largest residuals from a Theil-Sen line limited to the size of the others."""
    slope = median(
        (ys[later] - ys[earlier]) / (xs[later] - xs[earlier])
        for season in seasons
        for earlier, later in combinations(season[:: math.ceil(len(season) / MAX_PAIRED_POINTS)], 2)
    )
    detrended = [y - slope * x for x, y in zip(xs, ys, strict=True)]
    overall_level = median(detrended)
    residuals = [0.0] * len(ys)
    for season in seasons:
        # The overall level breaks the tie between two values, of which one may be the outlier.
        tie_breaker = [overall_level] if len(season) == 2 else []
        level = median([detrended[index] for index in season] + tie_breaker)
        for index in season:
            residuals[index] = detrended[index] - level
    limit = OUTLIER_FACTOR * sorted(map(abs, residuals))[-1 - math.ceil(OUTLIER_SHARE * len(ys))]
    return [y - residual + max(-limit, min(limit, residual)) for y, residual in zip(ys, residuals, strict=True)]


def _subtract_season_means(values: Sequence[float], seasons: list[list[int]]) -> list[float]:
    centered = list(values)
    for season in seasons:
        mean = fmean(values[index] for index in season)
        for index in season:
            centered[index] -= mean
    return centered


def _estimate_autocorrelation(residuals: Sequence[float], degrees_of_freedom: int) -> float:
    """Return the lag-1 autocorrelation, from 0 to 0.99, corrected for the downward bias of fitting a line."""
    estimate = math.sumprod(residuals[1:], residuals[:-1]) / math.sumprod(residuals, residuals)
    return max(0.0, min(0.99, estimate + (2 + 4 * estimate) / degrees_of_freedom))


def _compute_t_statistic(
    xs: Sequence[float], ys: Sequence[float], autocorrelation: float, degrees_of_freedom: int
) -> float:
    """Return the slope over its standard error, by least squares on the series without its autocorrelation."""

    def remove_autocorrelation(values: Sequence[float]) -> list[float]:
        first = values[0] * math.sqrt(1 - autocorrelation**2)
        return [first, *(value - autocorrelation * previous for previous, value in pairwise(values))]

    intercept = remove_autocorrelation([1.0] * len(xs))

    def remove_intercept(values: list[float]) -> list[float]:
        coefficient = math.sumprod(values, intercept) / math.sumprod(intercept, intercept)
        return [value - coefficient * weight for value, weight in zip(values, intercept, strict=True)]

    xs, ys = remove_intercept(remove_autocorrelation(xs)), remove_intercept(remove_autocorrelation(ys))
    slope = math.sumprod(xs, ys) / math.sumprod(xs, xs)
    variance = sum((y - slope * x) ** 2 for x, y in zip(xs, ys, strict=True)) / degrees_of_freedom
    return slope / math.sqrt(variance / math.sumprod(xs, xs))


def _get_critical_t(degrees_of_freedom: int) -> float:
    """Return the quantile of Student's t that corresponds to CRITICAL_Z (Abramowitz and Stegun 26.7.5)."""
    z = CRITICAL_Z
    return z + (z**3 + z) / (4 * degrees_of_freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * degrees_of_freedom**2)
