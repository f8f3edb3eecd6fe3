"""Measures how much of a change lies in a segment, and how far that stands out from noise. No I/O.

Arguments are arrays of sums whose first two axes are those of `Cube.sums`. A third axis holds several segments.
"""

from typing import NamedTuple

import numpy as np

from dbmcp.analysis.compare.cube import (
    BASELINE,
    CURRENT,
    DENOMINATOR,
    DENOMINATOR_SQUARES,
    MAGNITUDE,
    NUMERATOR,
    NUMERATOR_SQUARES,
    PRODUCTS,
    ROWS,
    Cube,
    Floats,
)

_ROUNDING_ERROR = 1e-9  # relative; a smaller difference of sums is zero


class Effects(NamedTuple):
    """The statistics of each segment."""

    explained_change: Floats  # the part of the change that disappears without the segment
    size: Floats  # the segment's fraction of the denominator, or of the magnitude of a sum
    z_score: Floats  # its departure from the change of the other rows, in standard errors of independent rows


def divide_or_zero(dividend: Floats, divisor: Floats) -> Floats:
    """Return the quotients, with 0 where `divisor` is 0."""
    return np.where(divisor == 0, 0.0, dividend / np.where(divisor == 0, 1.0, divisor))


def subtract_sums(totals: Floats, sums: Floats) -> Floats:
    """Return the sums of the rows that are in `totals` and not in `sums`."""
    difference = totals - sums
    return np.where(np.abs(difference) <= _ROUNDING_ERROR * np.abs(totals), 0.0, difference)


def compute_rates(sums: Floats) -> Floats:
    """Return sum(n) / sum(d) by side. A side without rows gets the rate of the other, so that only the mix changes."""
    rates = divide_or_zero(sums[NUMERATOR], sums[DENOMINATOR])
    return np.where(sums[DENOMINATOR] == 0, rates[::-1], rates)


def compute_change(cube: Cube, sums: Floats) -> Floats:
    """Return the current value less the baseline value."""
    if cube.is_ratio:
        rates = compute_rates(sums)
        return np.asarray(rates[CURRENT] - rates[BASELINE])
    return np.asarray(sums[NUMERATOR, CURRENT] - cube.baseline_scale * sums[NUMERATOR, BASELINE])


def compute_change_error(cube: Cube, sums: Floats) -> float:
    """Return the standard error of `compute_change`, if rows are independent."""
    if cube.is_ratio:
        variance = divide_or_zero(_sum_squared_residuals(sums), sums[DENOMINATOR] ** 2).sum()
    else:
        variance = cube.baseline_scale * sums[NUMERATOR_SQUARES].sum()
    return float(np.sqrt(cube.dispersion * variance))


def split_mix_and_rate(sums: Floats, totals: Floats, reference_rate: Floats) -> tuple[Floats, Floats]:
    """Return the parts of a ratio's change that come from a segment's weight, and from its own rate.

    Over segments that partition `totals`, the parts add up to the change, for any `reference_rate`.
    """
    weights = divide_or_zero(sums[DENOMINATOR], totals[DENOMINATOR])
    rates = compute_rates(sums)
    mix = (weights[CURRENT] - weights[BASELINE]) * (rates.mean(axis=0) - reference_rate)
    return mix, weights.mean(axis=0) * (rates[CURRENT] - rates[BASELINE])


def compute_effects(cube: Cube, sums: Floats, totals: Floats) -> Effects:
    """Return the effects of the segments in `sums`, each against the other rows of `totals`."""
    totals = totals[..., np.newaxis]
    rest = subtract_sums(totals, sums)
    weight = DENOMINATOR if cube.is_ratio else MAGNITUDE
    size = divide_or_zero(sums[weight].sum(axis=0), totals[weight].sum(axis=0))
    if cube.is_ratio:
        excess, variance = _compute_ratio_excess(sums, rest, totals)
    else:
        excess, variance = _compute_sum_excess(sums, rest, totals, size)
    # Without any variance, as in a constant rate that moved, the rounding error bounds the score.
    unit = np.abs(compute_rates(totals) if cube.is_ratio else totals[MAGNITUDE]).sum()
    z_score = divide_or_zero(excess, np.sqrt(cube.dispersion * variance) + _ROUNDING_ERROR * unit)
    return Effects(compute_change(cube, totals) - compute_change(cube, rest), size, z_score)


def _compute_sum_excess(sums: Floats, rest: Floats, totals: Floats, size: Floats) -> tuple[Floats, Floats]:
    """Return the change beyond the common growth, and its variance.

    The variance of a sum over a Poisson number of rows is the sum of their squares. So one huge amount counts as one
    row of evidence, however large it is.
    """
    growth = divide_or_zero(totals[MAGNITUDE, CURRENT], totals[MAGNITUDE, BASELINE])
    own_change, total_change = (
        part[NUMERATOR, CURRENT] - growth * part[NUMERATOR, BASELINE] for part in (sums, totals)
    )
    own_squares, other_squares = sums[NUMERATOR_SQUARES], rest[NUMERATOR_SQUARES]
    pooled_variance = growth * ((1 - size) ** 2 * own_squares + size**2 * other_squares).sum(axis=0)
    # An outlier in the other rows distorts the growth, which only the variance of each side shows.
    opposite_sizes = divide_or_zero(sums[MAGNITUDE], totals[MAGNITUDE])[::-1]
    variances = (1 - opposite_sizes) ** 2 * own_squares + opposite_sizes**2 * other_squares
    variance = np.maximum(pooled_variance, variances[CURRENT] + growth**2 * variances[BASELINE])
    return own_change - size * total_change, variance


def _compute_ratio_excess(sums: Floats, rest: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """Return the mix effect plus the rate effect beyond that of the other rows, and its variance (delta method)."""
    weights = divide_or_zero(sums[DENOMINATOR], totals[DENOMINATOR])
    weight = weights.mean(axis=0)
    own_rates, other_rates = compute_rates(sums), compute_rates(rest)
    own_change, other_change = (rates[CURRENT] - rates[BASELINE] for rates in (own_rates, other_rates))
    # An even change may add the same amount to every rate, or multiply each by the same factor.
    own_level, other_level = (
        divide_or_zero(part[MAGNITUDE, BASELINE], part[DENOMINATOR, BASELINE]) for part in (sums, rest)
    )
    scaled_change = other_change * np.where(other_level == 0, 1.0, divide_or_zero(own_level, other_level))
    even_change = np.clip(own_change, np.minimum(other_change, scaled_change), np.maximum(other_change, scaled_change))
    has_both_rates = (sums[DENOMINATOR] != 0).all(axis=0) & (rest[DENOMINATOR] != 0).all(axis=0)
    rate_factor = weight * (1 - weight) * has_both_rates
    rate_gap = (own_rates - other_rates).mean(axis=0)
    weight_change = weights[CURRENT] - weights[BASELINE]

    # A few rows may agree by chance, so their variance is at least that of the other rows.
    other_unit_variance = divide_or_zero(
        _sum_squared_residuals(rest).sum(axis=0), np.abs(rest[DENOMINATOR]).sum(axis=0)
    )
    own_residuals = np.maximum(_sum_squared_residuals(sums), other_unit_variance * np.abs(sums[DENOMINATOR]))
    gap_variance = divide_or_zero(own_residuals, sums[DENOMINATOR] ** 2).sum(axis=0)
    gap_variance += divide_or_zero(_sum_squared_residuals(rest), rest[DENOMINATOR] ** 2).sum(axis=0)
    own_squares, other_squares = (part[DENOMINATOR_SQUARES].sum(axis=0) for part in (sums, rest))
    weight_variance = divide_or_zero(
        (1 - weight) ** 2 * own_squares + weight**2 * other_squares, np.abs(totals[DENOMINATOR].prod(axis=0))
    )
    gap_factor = np.where(has_both_rates, rate_factor**2 + weight_change**2 / 4, weight_change**2)
    return (
        rate_factor * (own_change - even_change) + weight_change * rate_gap,
        gap_factor * gap_variance + rate_gap**2 * weight_variance,
    )


def _sum_squared_residuals(sums: Floats) -> Floats:
    """Return the sum of (n - rate * d)² by side."""
    rates = divide_or_zero(sums[NUMERATOR], sums[DENOMINATOR])
    squares = sums[NUMERATOR_SQUARES] - 2 * rates * sums[PRODUCTS] + rates**2 * sums[DENOMINATOR_SQUARES]
    return divide_or_zero(np.maximum(squares, 0.0) * sums[ROWS], sums[ROWS] - 1)
