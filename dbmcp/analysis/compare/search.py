"""Selects the segments that explain a change, and rejects those that noise could explain. No I/O.

It takes the best segment, removes its rows and repeats. The rows that remain then show how much real segments vary.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from dbmcp.analysis.compare.candidates import Candidates, list_candidates
from dbmcp.analysis.compare.cube import BASELINE, DENOMINATOR, MAGNITUDE, ROWS, Cube, Segment
from dbmcp.analysis.compare.effects import compute_change, compute_change_error, compute_effects
from dbmcp.analysis.compare.noise import REGULAR_DISPERSION, NoiseModel, build_noise_model, has_regular_change

MAX_CAUSES = 4
SIGNIFICANT_Z_SCORE = 2.5  # of the overall change, which is one test

# Candidates with at least this fraction of the best z-score are ranked by their share of the change. Among totals,
# the effect differs from row to row, so that the best z-score is often that of a part of the cause.
EVENT_Z_FRACTION = 0.95
AGGREGATED_Z_FRACTION = 0.25
SIZE_EXPONENT = 0.16  # A segment of half the size wins if it keeps 90% of the share.
CONDITION_PENALTY = 0.015
# A wider or narrower segment is listed too if its score is this close, and their rows differ enough.
ALTERNATIVE_SCORE_FRACTION = 0.87
MAX_ALTERNATIVE_SIMILARITY = 0.65
MIN_WIDER_GAIN = 1.03
# Of two nested segments, only one is listed if the z-score of the rows between them is outside this range.
MIN_WIDER_Z_SCORE = 2.0
DECISIVE_WIDER_Z_SCORE = 6.0

# A segment follows the largest one if it has fewer rows than this, or explains less than this fraction of that one.
MIN_LEADING_ROWS = 100
MIN_LEADING_FRACTION = 0.25

MIN_SHARE = 0.1
# Real data always has some segments that moved. A segment needs a multiple of the threshold if the causes leave most
# of the change unexplained, and a higher one if it is a tiny part of a value that did not change.
MAJORITY_SHARE = 0.5
MINOR_CAUSE_FACTOR = 1.6
DRASTIC_EFFECT_SIZE = 0.4  # in standard deviations of a row
NEGLIGIBLE_FRACTION = 0.005
TINY_FRACTION = 0.01  # of both the rows and the value
NEGLIGIBLE_CAUSE_FACTOR = 3.0


class _Finding(NamedTuple):
    segment: Segment
    z_score: float
    threshold: float
    explained_change: float
    size: float
    alternatives: Sequence[Segment]


def find_causes(cube: Cube) -> list[Segment]:
    """Return the segments that explain the change in `cube`, best first, or [] if there is no clear cause."""
    model = build_noise_model(cube)
    if not model.is_aggregated:
        # If the other rows show almost no noise, a far smaller change stands out.
        segments = _select_segments(model._replace(cube=replace(model.cube, dispersion=REGULAR_DISPERSION)))
        if segments and has_regular_change(model.cube.select_cells(~cube.match_cells(*segments))):
            return segments
    return _select_segments(model)


def _select_segments(model: NoiseModel) -> list[Segment]:
    findings: list[_Finding] = []
    remainder = model.cube
    while len(findings) < MAX_CAUSES and (finding := _find_best_segment(remainder, model.is_aggregated)):
        findings.append(finding)
        remainder = remainder.select_cells(~remainder.match_cells(finding.segment))
    while weak_findings := _list_weak_findings(model, findings):
        findings.remove(weak_findings[-1])
    if len(findings) == 1:
        return _drop_refuted_segments(model, [findings[0].segment, *findings[0].alternatives])
    findings = [finding for finding in findings if not _is_subsumed(model.cube, finding, findings)]
    largest_change = max((abs(finding.explained_change) for finding in findings), default=0)

    def is_secondary(finding: _Finding) -> bool:
        # Strong evidence, as a few rows with a huge percentage have, does not outrank a larger part of the change.
        row_count = model.cube.sum_cells(model.cube.match_cells(finding.segment))[ROWS].sum()
        min_fraction = 1 if row_count < MIN_LEADING_ROWS else MIN_LEADING_FRACTION
        return abs(finding.explained_change) < min_fraction * largest_change

    return [finding.segment for finding in sorted(findings, key=is_secondary)]


def _is_subsumed(cube: Cube, finding: _Finding, findings: Sequence[_Finding]) -> bool:
    """Return whether `finding` is a part of another of `findings`, and moved as the rest of that one did."""
    wider_segments = [other.segment for other in findings if set(other.segment) < set(finding.segment)]
    return any(
        abs(_measure_segment(cube.select_cells(cube.match_cells(wider)), finding.segment)[2]) < finding.threshold
        for wider in wider_segments
    )


def _drop_refuted_segments(model: NoiseModel, segments: Sequence[Segment]) -> list[Segment]:
    """Return `segments` without those that the data refutes, by the rows that only the wider of two nested ones has."""
    cube = model.cube
    refuted = set()
    for wider, narrower in permutations(segments, 2):
        if not set(wider) < set(narrower):
            continue
        others = cube.select_cells(~cube.match_cells(narrower))
        _, size, z_score = _measure_segment(others, wider)
        z_score = model.adjust_z_score(z_score, size, others.select_cells(~others.match_cells(wider)))
        wider_z_score, narrower_z_score = (abs(_measure_segment(cube, item)[2]) for item in (wider, narrower))
        if z_score < MIN_WIDER_Z_SCORE and wider_z_score < narrower_z_score:
            refuted.add(wider)
        elif z_score > DECISIVE_WIDER_Z_SCORE:
            refuted.add(narrower)
    return [segment for segment in segments if segment not in refuted] or [segments[0]]


def _measure_segment(cube: Cube, segment: Segment) -> list[float]:
    """Return the fields of `Effects` for `segment`."""
    sums = cube.sum_cells(cube.match_cells(segment))[..., np.newaxis]
    return [float(values[0]) for values in compute_effects(cube, sums, cube.totals)]


def is_change_noise(cube: Cube) -> bool:
    """Return whether the overall change in `cube` is within the noise."""
    model = build_noise_model(cube)
    return model.adjust_z_score(_compute_overall_z_score(model.cube), 1.0, model.cube) < SIGNIFICANT_Z_SCORE


def _compute_overall_z_score(cube: Cube) -> float:
    totals = cube.totals
    change, error = float(compute_change(cube, totals)), compute_change_error(cube, totals)
    return abs(change) / error if error else 0.0


def _find_best_segment(cube: Cube, is_aggregated: bool) -> _Finding | None:
    candidates = list_candidates(cube)
    if not candidates.segments:
        return None
    explained_changes, sizes, z_scores = candidates.effects
    change = compute_change(cube, cube.totals)
    # A segment that stayed level while most others fell stands out most, but explains nothing.
    is_relevant = (z_scores * explained_changes > 0) & (np.abs(explained_changes) >= MIN_SHARE * abs(change))
    strongest = int(np.where(is_relevant, candidates.evidence, -np.inf).argmax())
    min_z_score = abs(z_scores[strongest]) * (AGGREGATED_Z_FRACTION if is_aggregated else EVENT_Z_FRACTION)
    # A segment that fell has a complement that rose against it. The cause is the one that moved as the total did.
    is_eligible = (np.abs(z_scores) >= min_z_score) & is_relevant
    is_aligned = is_eligible & (z_scores * change > 0)
    if is_aligned.any() and (not is_aggregated or _compute_overall_z_score(cube) >= SIGNIFICANT_Z_SCORE):
        is_eligible = is_aligned
    condition_counts = np.array([len(segment) for segment in candidates.segments])
    if is_aggregated:
        scores = np.abs(explained_changes) / np.maximum(sizes, 1e-9) ** SIZE_EXPONENT
        scores *= 1 - CONDITION_PENALTY * condition_counts
    else:
        scores = np.maximum(candidates.evidence, 0)
    scores *= is_eligible
    best, *others = np.argsort(-scores, kind="stable").tolist()
    if not scores[best]:
        return None
    close = [index for index in others if is_aggregated and scores[index] >= ALTERNATIVE_SCORE_FRACTION * scores[best]]
    return _Finding(
        candidates.segments[best],
        z_scores[best],
        candidates.thresholds[best],
        explained_changes[best],
        sizes[best],
        _select_alternatives(cube, candidates, best, close),
    )


def _select_alternatives(cube: Cube, candidates: Candidates, best: int, close: Sequence[int]) -> list[Segment]:
    """Return up to two of the `close` candidates that are no near-duplicates of `best` or of each other."""
    explained_changes, sizes, _ = np.abs(candidates.effects)
    row_counts = cube.sums[ROWS].sum(axis=0)
    selected = [candidates.segments[best]]
    for index in close:
        if sizes[index] > sizes[best] and explained_changes[index] < MIN_WIDER_GAIN * explained_changes[best]:
            continue
        mask = cube.match_cells(candidates.segments[index])
        if all(
            row_counts[mask & other].sum() <= MAX_ALTERNATIVE_SIMILARITY * row_counts[mask | other].sum()
            for other in map(cube.match_cells, selected)
        ):
            selected.append(candidates.segments[index])
        if len(selected) == 3:
            break
    return selected[1:]


def _list_weak_findings(model: NoiseModel, findings: Sequence[_Finding]) -> list[_Finding]:
    """Return those of `findings` that are too small, or do not stand out from the rows outside all of them."""
    cube, totals = model.cube, model.cube.totals
    remainder = cube.select_cells(~cube.match_cells(*(finding.segment for finding in findings)))
    change = float(compute_change(cube, totals))
    largest_change = max([abs(change), *(abs(finding.explained_change) for finding in findings)])
    aligned = [finding for finding in findings if finding.explained_change * change > 0]
    is_explained = abs(sum(finding.explained_change for finding in aligned)) >= MAJORITY_SHARE * abs(change)
    level = totals[MAGNITUDE, BASELINE] / (abs(totals[DENOMINATOR, BASELINE]) or 1 if cube.is_ratio else 1)
    is_total_unchanged = _compute_overall_z_score(cube) < SIGNIFICANT_Z_SCORE

    def get_threshold_factor(finding: _Finding) -> float:
        row_count = cube.sum_cells(cube.match_cells(finding.segment))[ROWS].sum()
        is_tiny = is_total_unchanged and not model.is_aggregated and row_count < TINY_FRACTION * totals[ROWS].sum()
        negligible_fraction = TINY_FRACTION if is_tiny else NEGLIGIBLE_FRACTION
        is_negligible = abs(finding.explained_change) < negligible_fraction * level * cube.baseline_scale
        is_major = is_explained and finding in aligned
        if is_total_unchanged:
            is_major = abs(finding.explained_change) >= MAJORITY_SHARE * largest_change
        if is_negligible and (is_total_unchanged or not is_major):
            return NEGLIGIBLE_CAUSE_FACTOR
        is_drastic = 2 * abs(finding.z_score) >= DRASTIC_EFFECT_SIZE * np.sqrt(row_count)
        return 1.0 if is_major or is_drastic else MINOR_CAUSE_FACTOR

    return [
        finding
        for finding in findings
        if abs(finding.explained_change) < MIN_SHARE * largest_change
        or model.adjust_z_score(finding.z_score, finding.size, remainder)
        < finding.threshold * get_threshold_factor(finding)
    ]
