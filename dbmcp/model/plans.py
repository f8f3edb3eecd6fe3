"""Query plans, in one representation for all engines."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto


class PlanOperation(Enum):
    """The engine-independent category of a plan step."""

    SCAN = auto()  # reads a whole table or index
    SEARCH = auto()  # finds rows by a key
    SORT = auto()
    TEMPORARY = auto()  # collects rows in a temporary table
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class PlanStep:
    """One node of a query plan."""

    depth: int
    operation: PlanOperation
    label: str  # in lower case, such as `scan` or `hash join`
    schema: str = ""
    table: str = ""  # empty if the engine reports only the alias
    alias: str = ""
    index: str = ""
    key: str = ""  # what it searches, joins, groups or sorts by
    filter: str = ""
    estimated_rows: float | None = None  # per loop
    actual_rows: float | None = None  # per loop
    loops: float | None = None
    examined_rows: float | None = None  # total of all loops, before the filter
    duration_ms: float | None = None  # total of all loops
    is_repeated: bool = False  # runs again for each row of another step
    is_on_disk: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    """A query plan, flattened to a list of steps."""

    steps: Sequence[PlanStep]  # in pre-order: each step is followed by its inputs
    cost: float | None = None  # in the planner's own units
    duration_ms: float | None = None  # None unless the query was executed
    row_count: int | None = None
    notes: Sequence[str] = ()
