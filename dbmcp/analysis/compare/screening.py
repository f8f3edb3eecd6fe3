"""Narrows the dimensions of a cube: to the usable ones, and after a sample to the most promising. No I/O."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dbmcp.analysis.column_semantics.sensitivity import is_sensitive_column
from dbmcp.analysis.compare.candidates import MAX_CONDITIONS, MIN_SEGMENT_ROWS, list_candidates
from dbmcp.analysis.compare.cube import DENOMINATOR, NUMERATOR, NUMERATOR_SQUARES, ROWS, Cube, Segment
from dbmcp.analysis.compare.dimension import Dimension
from dbmcp.analysis.compare.effects import compute_change_error
from dbmcp.analysis.compare.noise import build_noise_model
from dbmcp.model.rows import Cell

MAX_CATEGORY_VALUES = 1_000  # A column with more is taken for an identifier.
MAX_VALUE_LENGTH = 200
MIN_SHARED_FRACTION = 0.05  # of the rows, in values that both sides have

MIN_SHORTLIST_DIMENSIONS = 2  # One more than a single condition needs shows how much the other rows vary.
MAX_SHORTLIST_DIMENSIONS = 6
LARGE_PARENT_COUNT = 16
MIN_CHANGE_IN_STANDARD_ERRORS = 0.3  # of the overall change in the sample
EVIDENCE_MARGIN = 6.0  # A sample cannot tell apart segments whose evidence is this close.
# A dimension keeps only its most promising values if it has more than this, or would give more combinations.
MAX_UNREDUCED_VALUES = 300
MAX_UNREDUCED_COMBINATIONS = 10_000
REDUCED_VALUES = 5
MAX_COMBINATIONS = 60_000


def is_usable_dimension(cube: Cube, index: int, dimension: Dimension) -> bool:
    """Return False for an automatic dimension that is constant or private, or that only restates the change."""
    if not dimension.origins:
        return True
    values, sums = cube.values[index], cube.sum_by_value(index)
    if not 1 < len(values) <= MAX_CATEGORY_VALUES:
        return False
    # A label of the period, or of the group, has different values on each side.
    row_counts = sums[ROWS]
    if row_counts[:, row_counts.all(axis=0)].sum() < MIN_SHARED_FRACTION * row_counts.sum():
        return False
    # The rate of `is_failed` is 0 or 1 for each `status`.
    numerators, denominators, squares = sums[[NUMERATOR, DENOMINATOR, NUMERATOR_SQUARES]].sum(axis=1)
    if (
        cube.is_ratio
        and 0 < numerators.sum() < denominators.sum()
        and (numerators == squares).all()
        and (numerators * (denominators - numerators) == 0).all()
    ):
        return False
    can_be_shown = row_counts.sum(axis=0) >= MIN_SEGMENT_ROWS
    texts = [str(value) for code, value in enumerate(values) if can_be_shown[code] and value is not None]
    is_private = any(is_sensitive_column(table, column, texts) for table, column in dimension.origins)
    return not is_private and all(len(text) <= MAX_VALUE_LENGTH for text in texts)


def select_shortlist(sample: Cube, sample_fraction: float) -> dict[int, Sequence[Cell] | None]:
    """Return the dimensions to measure exactly, each with the values to keep, or with None to keep all."""
    possible_causes, others = _rank_segments(build_noise_model(sample).cube)
    codes_by_dimension = defaultdict(list)
    for dimension, code in dict.fromkeys(condition for segment in (*possible_causes, *others) for condition in segment):
        codes_by_dimension[dimension].append(code)
    needed_count = len({condition.dimension for segment in possible_causes for condition in segment}) or MAX_CONDITIONS
    dimension_count = min(max(needed_count, MIN_SHORTLIST_DIMENSIONS), MAX_SHORTLIST_DIMENSIONS)
    if len(sample.values) <= MAX_CONDITIONS:
        dimension_count = MAX_CONDITIONS

    shortlist: dict[int, Sequence[Cell] | None] = {}
    combination_count = 1.0
    for dimension, codes in list(codes_by_dimension.items())[:dimension_count]:
        values = sample.values[dimension]
        # Each value that was sampled once stands for as many unseen ones as a sampled row stands for rows.
        singleton_count = np.count_nonzero(sample.sum_by_value(dimension)[ROWS].sum(axis=0) == 1)
        value_count = len(values) + float(singleton_count) / sample_fraction
        is_reduced = value_count > min(MAX_UNREDUCED_VALUES, MAX_UNREDUCED_COMBINATIONS / combination_count)
        combination_count *= min(value_count, REDUCED_VALUES + 1) if is_reduced else value_count
        if combination_count > MAX_COMBINATIONS:
            break
        shortlist[dimension] = [values[code] for code in codes[:REDUCED_VALUES]] if is_reduced else None
    return dict(sorted(shortlist.items()))


def _rank_segments(sample: Cube) -> tuple[list[Segment], list[Segment]]:
    """Return the segments that may be a cause, and all others by their evidence."""
    causes: list[Segment] = []
    close_segments: list[Segment] = []
    ranked: list[Segment] = []
    for _ in range(MAX_CONDITIONS):
        candidates = list_candidates(sample, LARGE_PARENT_COUNT)
        evidence = candidates.evidence
        order = np.argsort(-evidence)
        # Among thousands of small segments, some always have more evidence by chance than a weak large cause.
        min_change = MIN_CHANGE_IN_STANDARD_ERRORS * compute_change_error(sample, sample.totals)
        is_small = (np.abs(candidates.effects.explained_change) < min_change) & (evidence < -EVIDENCE_MARGIN)
        ranked = ranked or [candidates.segments[index] for index in np.lexsort([-evidence, is_small])]
        if not (evidence > 0).any():
            break
        causes.append(candidates.segments[order[0]])
        close_segments += [
            candidates.segments[index] for index in order[:3] if evidence[index] > evidence.max() - EVIDENCE_MARGIN
        ]
        sample = sample.select_cells(~sample.match_cells(causes[-1]))
    return [*causes, *close_segments], ranked
