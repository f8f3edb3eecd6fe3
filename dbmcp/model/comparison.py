"""The result of `compare`: a value on two sets of rows, and the segments in which the difference lies."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Figures(NamedTuple):
    """The value of some rows in the baseline and in the current set. A ratio without rows is None."""

    baseline: float | None
    current: float | None
    baseline_row_count: int
    current_row_count: int
    contribution: float = 0.0  # to the overall change, in the unit of the value
    mix: float = 0.0  # of a ratio: the part of `contribution` that is due to the rows' weight, and not their own rate


class MixAndRate(NamedTuple):
    """The change of a ratio, split over all values of one dimension."""

    dimension: str
    mix: float
    rate: float
    is_paradox: bool  # the ratio moved the other way within every value: Simpson's paradox


@dataclass(slots=True)
class Explanation:
    """What the search found. Segments are SQL conditions, best first."""

    total: Figures
    segments: dict[str, Figures] = field(default_factory=dict)
    remainder: Figures | None = None  # the rows in no segment
    # For a chart: what each segment contributes without the rows of the earlier ones, by a short label.
    exclusive_contributions: dict[str, float] = field(default_factory=dict)
    has_overlap: bool = False  # some rows are in several segments
    is_noise: bool = False  # the overall change is within noise
    mix_and_rate: MixAndRate | None = None


@dataclass(slots=True)
class Comparison:
    """An explanation with its context."""

    value_text: str
    source_label: str
    baseline_label: str
    current_label: str
    scope: str  # the time column and zone, and the window that two groups share
    explanation: Explanation
    dimensions: list[str]  # those that were searched
    has_groups: bool = False  # the sides are two groups, and not two periods
    restriction: str = ""  # what both sides are limited to: `where`, or the window of two groups
    is_ratio: bool = False
    has_distinct_count: bool = False
    is_split: bool = True  # False for a value such as a maximum, which has only totals
    baseline_scale: float = 1.0  # the factor that brings a sum's baseline to the length of the current period
    notes: list[str] = field(default_factory=list)
