"""Turns the segments that the search found into figures that add up to the change. No I/O."""

from collections.abc import Callable, Sequence

import numpy as np

from dbmcp.analysis.compare.cube import DENOMINATOR, NUMERATOR, ROWS, Cube, Floats, Segment
from dbmcp.analysis.compare.cube_reader import LabeledCube
from dbmcp.analysis.compare.dimension import Dimension, build_condition_sql, format_condition_label, format_literal
from dbmcp.analysis.compare.effects import compute_change, compute_rates, split_mix_and_rate
from dbmcp.analysis.compare.search import find_causes, is_change_noise
from dbmcp.dialect import Dialect
from dbmcp.model.comparison import Explanation, Figures, MixAndRate

# Simpson's paradox is named if values with this fraction of the weight all moved against the total.
_MIN_PARADOX_WEIGHT = 0.95


def explain_change(labeled: LabeledCube, dialect: Dialect, scale: float) -> Explanation:
    """Return the causes in `labeled` with their figures, which are multiplied by `scale`."""
    cube = labeled.cube
    segments = find_causes(cube)
    conditions = [_format_segment(labeled, segment, dialect, build_condition_sql) for segment in segments]
    labels = [_format_segment(labeled, segment, dialect, format_condition_label) for segment in segments]
    masks = [cube.match_cells(segment) for segment in segments]
    in_segments = cube.match_cells(*segments)
    total, *figures, remainder = build_figures(cube, [cube.totals, *map(cube.sum_cells, [*masks, ~in_segments])], scale)
    exclusive_masks = [mask & ~cube.match_cells(*segments[:index]) for index, mask in enumerate(masks)]
    exclusive_figures = build_figures(
        cube, [cube.totals, *map(cube.sum_cells, [*exclusive_masks, ~in_segments])], scale
    )
    explanation = Explanation(
        total,
        dict(zip(conditions, figures, strict=True)),
        remainder,
        {label: item.contribution for label, item in zip(labels, exclusive_figures[1:-1], strict=True)},
        has_overlap=bool(sum(mask.sum() for mask in masks) > in_segments.sum()),
        is_noise=is_change_noise(cube),
    )
    if cube.is_ratio and (segments or not explanation.is_noise):
        splits = [_split_by_dimension(labeled, index, scale) for index in range(len(cube.values))]
        paradoxes = [split for split in splits if split.is_paradox]
        explanation.mix_and_rate = max(paradoxes or splits, key=lambda split: abs(split.mix), default=None)
    return explanation


def build_figures(cube: Cube, all_sums: Sequence[Floats], scale: float) -> list[Figures]:
    """Return the figures for each of `all_sums`, which are those of all rows, of each segment, and of the remainder.

    The mix of a segment is measured against the rate of the remainder, which therefore has none.
    """
    totals, remainder = all_sums[0], all_sums[-1]
    reference_rate = compute_rates(remainder if remainder[DENOMINATOR].any() else totals).mean(axis=0)
    figures = []
    for sums in all_sums:
        values: list[float | None] = [scale * float(numerator) for numerator in sums[NUMERATOR]]
        mix, rate = np.zeros(()), compute_change(cube, sums)
        if cube.is_ratio:
            values = [
                scale * float(n / d) if d else None for n, d in zip(sums[NUMERATOR], sums[DENOMINATOR], strict=True)
            ]
            mix, rate = split_mix_and_rate(sums, totals, reference_rate)
        baseline_rows, current_rows = map(int, sums[ROWS])
        figures.append(
            Figures(values[0], values[1], baseline_rows, current_rows, scale * float(mix + rate), scale * float(mix))
        )
    return figures


def _format_segment(
    labeled: LabeledCube, segment: Segment, dialect: Dialect, format_condition: Callable[[Dimension, str], str]
) -> str:
    conditions = []
    for index, code in segment:
        literal = format_literal(dialect, labeled.cube.values[index][code], labeled.categories[index])
        conditions.append(format_condition(labeled.dimensions[index], literal))
    return " AND ".join(conditions)


def _split_by_dimension(labeled: LabeledCube, index: int, scale: float) -> MixAndRate:
    cube = labeled.cube
    sums = cube.sum_by_value(index)
    mix, rate = split_mix_and_rate(sums, cube.totals[..., np.newaxis], np.zeros(()))
    weights = np.abs(sums[DENOMINATOR]).sum(axis=0)
    is_opposed = rate * compute_change(cube, cube.totals) < 0
    is_paradox = bool(is_opposed.any() and weights[is_opposed].sum() >= _MIN_PARADOX_WEIGHT * weights.sum())
    return MixAndRate(labeled.dimensions[index].label, scale * float(mix.sum()), scale * float(rate.sum()), is_paradox)
