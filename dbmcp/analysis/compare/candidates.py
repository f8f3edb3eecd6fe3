"""Enumerates the segments of a cube that are worth testing, by a beam search. No I/O."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dbmcp.analysis.compare.cube import ROWS, Condition, Cube, Floats, Segment, sum_by_index
from dbmcp.analysis.compare.effects import Effects, compute_effects

MAX_CONDITIONS = 3
BEAM_WIDTH = 6  # the segments that get a further condition, by each of two rankings
MIN_SEGMENT_ROWS = 5
FALSE_POSITIVE_RATE = 0.02


class Candidates(NamedTuple):
    """Segments with their statistics."""

    segments: list[Segment]
    effects: Effects
    thresholds: Floats  # the z-score that noise seldom reaches among all segments with at most as many conditions

    @property
    def evidence(self) -> Floats:
        """Twice the log-likelihood ratio of each segment, less a penalty for the number of segments tested."""
        return np.asarray(self.effects.z_score**2 - self.thresholds**2)


def list_candidates(cube: Cube, large_parent_count: int = 0) -> Candidates:
    """Return every single condition, and the combinations that extend the most promising segments.

    The `large_parent_count` largest single conditions are extended too, since their noise can hide a small cause.
    """
    first_equal_sums = _list_first_equal_sums(cube)
    totals = cube.totals
    segments: list[Segment] = []
    all_sums = [np.zeros((*totals.shape, 0))]
    thresholds: list[float] = []
    parents: list[Segment] = [()]
    for _ in range(MAX_CONDITIONS):
        children = {
            child: sums for parent in parents for child, sums in _extend_segment(cube, parent, first_equal_sums).items()
        }
        if not children:
            break
        level = list(children)
        sums = np.stack(list(children.values()), axis=-1)
        segments += level
        all_sums.append(sums)
        thresholds += [math.sqrt(2 * math.log(len(segments) / FALSE_POSITIVE_RATE))] * len(level)
        effects = compute_effects(cube, sums, totals)
        rankings = np.abs([effects.z_score, effects.explained_change * (1 - effects.size)])
        largest = np.argsort(-effects.size)[: large_parent_count if parents == [()] else 0]
        parents = [level[index] for index in np.union1d(np.argsort(-rankings)[:, :BEAM_WIDTH], largest)]
    return Candidates(segments, compute_effects(cube, np.concatenate(all_sums, axis=-1), totals), np.array(thresholds))


def _extend_segment(cube: Cube, parent: Segment, first_equal_sums: Sequence[int]) -> dict[Segment, Floats]:
    """Return the sums of each segment that has one condition more than `parent`, and fewer rows."""
    distinct_sums, sum_indexes = np.unique(first_equal_sums, return_inverse=True)
    cells = np.flatnonzero(cube.match_cells(parent)) if parent else np.arange(cube.sums.shape[-1])
    parent_sums = cube.sums.take(cells, axis=-1)[distinct_sums]
    children = {}
    for dimension in sorted({*range(len(cube.values))} - {condition.dimension for condition in parent}):
        sums = sum_by_index(parent_sums, cube.codes[dimension, cells], len(cube.values[dimension]) + 1)[sum_indexes]
        row_counts = sums[ROWS].sum(axis=0)
        is_eligible = (row_counts >= MIN_SEGMENT_ROWS) & (row_counts < row_counts.sum())
        for code in np.flatnonzero(is_eligible[:-1]).tolist():
            children[tuple(sorted([*parent, Condition(dimension, code)]))] = sums[..., code]
    return children


def _list_first_equal_sums(cube: Cube) -> list[int]:
    """Return for each sum the index of the first that equals it in every cell, as all do for count(*)."""
    return [next(index for index, other in enumerate(cube.sums) if np.array_equal(other, sums)) for sums in cube.sums]
