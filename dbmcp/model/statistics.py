"""Statistics on a table's rows: the planner's estimates and the schema tool's summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dbmcp.model.semantics import ColumnSemantics


class ColumnStatistics(NamedTuple):
    """The planner's estimates for one column."""

    distinct_count: float | None = None
    null_fraction: float | None = None
    most_common_values: tuple[tuple[str, float], ...] = ()  # (value, fraction of rows), most common first
    min_value: str | None = None
    max_value: str | None = None
    table_row_count: float | None = None  # set by an engine whose catalog cannot load row estimates in bulk


def get_row_estimate(statistics_by_column: Mapping[str, ColumnStatistics]) -> int | None:
    """Return the table's row estimate from the first column that has one, or None."""
    for statistics in statistics_by_column.values():
        if statistics.table_row_count is not None:
            return round(statistics.table_row_count)
    return None


class CommonValues(NamedTuple):
    """The most common values of a column."""

    values: Sequence[str]
    has_more: bool  # others were seen, or not all rows were read
    is_exact: bool


class TimeRange(NamedTuple):
    """The earliest and latest values of a date or timestamp column."""

    earliest: str = ""  # empty if only `storage_format` is known
    latest: str = ""
    is_exact: bool = True
    storage_format: str = ""  # how timestamps are stored, if the column's type does not specify it
    conversion_sql: str = ""  # converts `storage_format` to a date or a timestamp
    placeholders: tuple[str, ...] = ()  # stored values that stand for a missing time, and are not in the range


@dataclass(slots=True)
class TableSummary:
    """What the schema tool reports about a table's rows."""

    row_count: int | None = None  # an exact count
    row_estimate: int | None = None  # from statistics, where the catalog has none
    row_count_lower_bound: int = 0  # set if counting stopped at its limit although the estimate was lower
    columns: dict[str, CommonValues | TimeRange] = field(default_factory=dict)
    rows_per_parent: dict[tuple[str, ...], float] = field(default_factory=dict)  # by a foreign key's columns
    read_error: str = ""  # why its rows could not be read
    column_errors: dict[str, str] = field(default_factory=dict)
    semantics: dict[str, ColumnSemantics] = field(default_factory=dict)
    not_deleted_conditions: dict[str, str] = field(default_factory=dict)  # as SQL, by soft-delete column
    is_incomplete: bool = False  # the timeout came before everything was read
