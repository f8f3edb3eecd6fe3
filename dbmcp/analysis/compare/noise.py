"""Estimates the noise from the data itself, since real rows are seldom independent. No I/O."""

import math
from dataclasses import replace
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
    Mask,
)
from dbmcp.analysis.compare.effects import compute_effects, divide_or_zero

# Scheduled or generated rows vary far less than independent ones. The dispersion assumed for them has a margin.
_MAX_REGULAR_DISPERSION = 0.004
REGULAR_DISPERSION = 0.02
_MAX_REGULARITY_P_VALUE = 0.002

# A cell is regular if its row count departs from the common growth by less than this many variances.
_MAX_REGULAR_DEVIATION = 0.02
_MIN_REGULAR_CELLS = 3
_MIN_REGULAR_FRACTION = 0.6
_MIN_AMOUNT_CHANGE_RATIO = 0.1
_MIN_ROWS_FOR_VARIANCE = 35  # in a cell; more than the days of a month


class NoiseModel(NamedTuple):
    """A cube whose sums of squares give variances up to a common factor, which is the dispersion."""

    cube: Cube
    is_aggregated: bool  # each row is itself a total, as in a table of daily figures

    def adjust_z_score(self, z_score: float, size: float, remainder: Cube) -> float:
        """Return the absolute `z_score` of a segment of `size`, in units of the variation within `remainder`."""
        by_value = [remainder.sum_by_value(dimension) for dimension in range(len(remainder.values))]
        dispersion, typical_size = _estimate_dispersion(
            remainder, np.concatenate(by_value or [remainder.sums], axis=-1)
        )
        if not self.is_aggregated:
            # What rows have in common, such as the weather, adds a variance that grows with the segment.
            relative_size = size / typical_size if size < typical_size else 1.0
            return abs(z_score) / math.sqrt(1 + max(0.0, dispersion - 1) * relative_size)
        # Totals have no known unit, so that the estimate is all there is. Counts vary at least as Poisson counts do.
        numerators = self.cube.sums[NUMERATOR]
        min_dispersion = 1.0 if (numerators == numerators.round()).all() else 1e-9
        dispersion = max(min_dispersion, dispersion, _estimate_dispersion(remainder, remainder.sums)[0])
        degrees_of_freedom = max(1, remainder.sums.shape[-1] - 1)
        # The normal equivalent of Student's t.
        return math.sqrt(degrees_of_freedom * math.log1p(z_score**2 / dispersion / degrees_of_freedom))


def build_noise_model(cube: Cube) -> NoiseModel:
    """Return the model in which rows are independent events or, if they are totals, the units that they count are."""
    is_regular = _find_regular_cells(cube)
    if not is_regular.any():
        return NoiseModel(cube, is_aggregated=False)
    sums = cube.sums.copy()
    if np.median(sums[ROWS, CURRENT, is_regular]) >= _MIN_ROWS_FOR_VARIANCE:
        if not cube.is_ratio and is_regular.all():  # The number of rows is fixed, so that only their amounts vary.
            mean_squares = divide_or_zero(sums[NUMERATOR] ** 2, sums[ROWS])
            sums[NUMERATOR_SQUARES] = np.maximum(sums[NUMERATOR_SQUARES] - mean_squares, 0)
        return NoiseModel(replace(cube, sums=sums), is_aggregated=False)
    sums[NUMERATOR_SQUARES] = sums[MAGNITUDE]
    if cube.is_ratio:
        sums[NUMERATOR_SQUARES] += divide_or_zero(sums[NUMERATOR] ** 2, np.abs(sums[DENOMINATOR]))
        sums[PRODUCTS] = sums[NUMERATOR]
        sums[DENOMINATOR_SQUARES] = np.abs(sums[DENOMINATOR])
    return NoiseModel(replace(cube, sums=sums), is_aggregated=True)


def has_regular_change(cube: Cube) -> bool:
    """Return whether all cells of `cube` changed alike, far more closely than independent rows could by chance."""
    cell_count, row_count = cube.sums.shape[-1], float(cube.totals[ROWS].sum())
    if cell_count < _MIN_REGULAR_CELLS:
        return False
    rounding_dispersion = cell_count / row_count / 6  # Whole numbers of rows often agree exactly, if they are small.
    dispersion = _estimate_dispersion(cube, cube.sums)[0]
    p_value = math.pow(
        min(dispersion + rounding_dispersion, 1), (cell_count - 1) / 2
    )  # of so low a dispersion, roughly
    return dispersion < _MAX_REGULAR_DISPERSION and p_value < _MAX_REGULARITY_P_VALUE


def _find_regular_cells(cube: Cube) -> Mask:
    """Return the cells whose row count follows the common growth, if they are too many for random events, else none."""
    no_cells = cube.match_cells()
    weights = np.abs(cube.sums[DENOMINATOR if cube.is_ratio else MAGNITUDE]).sum(axis=0)
    weight_squares = cube.sums[DENOMINATOR_SQUARES if cube.is_ratio else NUMERATOR_SQUARES]
    if np.isclose(weights.sum(), weight_squares.sum()):  # Each row counts as one event, or as none.
        return no_cells
    baseline_rows, current_rows = cube.sums[ROWS, BASELINE], cube.sums[ROWS, CURRENT]
    growth = np.quantile(divide_or_zero(current_rows, baseline_rows), 0.5, weights=weights, method="inverted_cdf")
    deviations = (current_rows - growth * baseline_rows) ** 2
    is_regular = deviations < _MAX_REGULAR_DEVIATION * growth * (baseline_rows + current_rows)
    if is_regular.sum() < _MIN_REGULAR_CELLS or weights[is_regular].sum() < _MIN_REGULAR_FRACTION * weights.sum():
        return no_cells
    # Scheduled events are regular too, but what changes there is the number of rows and not their amounts.
    baseline_means, current_means = divide_or_zero(cube.sums[NUMERATOR], cube.sums[ROWS])
    amount_change = np.abs((current_means - baseline_means) * current_rows)[baseline_rows > 0].sum()
    count_change = np.abs((current_rows - growth * baseline_rows) * baseline_means).sum()
    return is_regular if amount_change > _MIN_AMOUNT_CHANGE_RATIO * count_change else no_cells


def _estimate_dispersion(cube: Cube, sums: Floats) -> tuple[float, float]:
    """Return the mean squared z-score and the mean size of the segments in `sums`, in which large ones count more."""
    effects = compute_effects(cube, sums, cube.totals)
    weights = np.abs(effects.size * (1 - effects.size))
    if not weights.any():
        return 0.0, 0.0
    return float(np.average(effects.z_score**2, weights=weights)), float(np.average(effects.size, weights=weights))
