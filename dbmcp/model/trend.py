"""The result of the trend tool."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from dbmcp.model.periods import Period, TimeInterval, truncate_to_period

SeriesValue = Decimal | None


class TrendPoint(NamedTuple):
    """One period on the time axis."""

    start: datetime
    exclusion_reason: str  # why comparisons exclude it, such as `unfinished`; empty for a complete period


class Series(NamedTuple):
    """The values of one aggregate, or of one group, for each period."""

    name: str
    values: list[SeriesValue]  # one for each point
    overall_value: SeriesValue  # over the whole window; it is the sum of `values` only for an additive aggregate
    baseline_values: list[SeriesValue]  # with `against`, one for each point; otherwise empty


class SeriesChange(NamedTuple):
    """The values of one group in the current and the previous interval."""

    name: str  # a value of `by`
    current: SeriesValue
    previous: SeriesValue


class PeriodComparison(NamedTuple):
    """The complete periods, compared with their baseline: by default, as many periods before them."""

    current: SeriesValue
    previous: SeriesValue
    current_interval: TimeInterval
    previous_interval: TimeInterval
    largest_changes: list[SeriesChange]  # empty without `by`


class Slope(NamedTuple):
    """The line through the complete periods."""

    change_per_period: Decimal
    is_significant: bool  # it stands out from noise


@dataclass(slots=True)
class Trend:
    """A time series with its groups and its comparison, ready to render."""

    subject: str  # the table and its time column
    value_label: str  # for a chart, such as `Count of users`
    window: TimeInterval
    period: Period
    timezone_label: str  # human-readable
    points: list[TrendPoint]
    overall_series: Series  # its name is that of the aggregate
    is_additive: bool
    is_zero_when_empty: bool
    sql: str | None  # None if it is too long to show
    window_sql: str  # the condition on the time column
    group_by: str = ""
    group_series: list[Series] = field(default_factory=list)  # one per top value of `by`, and one for the rest
    window_origin: str = ""  # for a relative window, such as `counted from today`
    baseline_name: str = ""  # `last year`, `previous` or `baseline`, if the series have `baseline_values`
    comparison: PeriodComparison | None = None
    slope: Slope | None = None
    empty_runs: list[TimeInterval] = field(default_factory=list)  # consecutive finished periods without rows
    compare_suggestion: str = ""  # the line that points to `compare`
    first_row_time: datetime | None = None  # the earliest row's time, if the window starts before it
    last_row_time: datetime | None = None  # the latest row's time, if the window lacks expected later rows
    notes: list[str] = field(default_factory=list)

    @property
    def displayed_series(self) -> list[Series]:
        """The series of the groups, or the overall series if there are no groups."""
        return self.group_series or [self.overall_series]

    @property
    def comparable_period_starts(self) -> set[datetime]:
        """The starts of the complete periods, without those before the first row or after the last."""
        begin = truncate_to_period(self.first_row_time, self.period) if self.first_row_time else datetime.min
        end = self.last_row_time or datetime.max
        return {point.start for point in self.points if not point.exclusion_reason and begin <= point.start <= end}

    @property
    def complete_period_values(self) -> list[tuple[datetime, Decimal]]:
        """The start and the overall value of each comparable period that has a value."""
        starts = self.comparable_period_starts
        pairs = zip(self.points, self.overall_series.values, strict=True)
        return [(point.start, value) for point, value in pairs if point.start in starts and value is not None]
