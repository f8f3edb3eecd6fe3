"""Reads the value for each period, for the top values of `by`, and over an entire interval."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import MAX_PREC, Decimal, localcontext
from typing import NamedTuple

from dbmcp.analysis.background_tasks import run_in_background
from dbmcp.analysis.timeseries.date_parsing import parse_period_start
from dbmcp.analysis.timeseries.measure import Measure, format_series_name
from dbmcp.analysis.timeseries.source import TimeSeriesSource
from dbmcp.analysis.timeseries.sql_arguments import SqlFragment
from dbmcp.analysis.trend.series_sql import Ranking, SeriesSqlBuilder
from dbmcp.dialect.time_column import TimeColumn
from dbmcp.model import periods
from dbmcp.model.periods import Period, TimeInterval
from dbmcp.model.rows import Cell
from dbmcp.model.trend import Series, SeriesChange, SeriesValue, TrendPoint

MAX_TOP_SERIES = 5
OTHERS_NAME = "(all others)"
UNSTABLE_BY_NOTE = "by gave different values when it was evaluated twice, so only the total and the summary are exact"

type PeriodValues = dict[datetime, SeriesValue]  # by the start of the period


class WeightedAverage(NamedTuple):
    """An unrounded average, and the number of values in it."""

    average: Decimal
    weight: int


@dataclass(slots=True)
class SeriesGroup:
    """The rows of one series."""

    name: str
    key: Cell = None  # the value of `by`
    ranked_row_count: int = 0  # the rows that the ranking counted
    values: PeriodValues = field(default_factory=dict)
    averages: dict[datetime, WeightedAverage] = field(default_factory=dict)  # only if BucketedGroups.has_weights
    row_count: int = 0
    overall_value: SeriesValue = None  # over the window; set only for a non-additive value

    def add_values(self, other: SeriesGroup) -> None:
        """Add the values of `other`, which must be additive, to those of this group."""
        for start, number in other.values.items():
            self.values[start] = sum_non_null([number, self.values.get(start)])


@dataclass(slots=True)
class BucketedGroups:
    """The per-period values of each series, and the SQL that computed them."""

    sql: str
    top_groups: list[SeriesGroup]  # the top values of `by`, largest first
    others: SeriesGroup  # without `by`, all rows
    ranking: Ranking | None = None
    is_partition: bool = True  # False if the groups may overlap
    has_weights: bool = False  # the value is an average that can be combined across groups and periods
    merged_groups: list[SeriesGroup] = field(default_factory=list)  # ranked, but added to `others`

    @property
    def all_groups(self) -> list[SeriesGroup]:
        return [*self.top_groups, self.others]

    @property
    def displayed_groups(self) -> list[SeriesGroup]:
        """The groups that have rows. Empty without `by`."""
        return self.all_groups if self.top_groups and self.others.values else self.top_groups

    @property
    def period_starts(self) -> set[datetime]:
        return {start for group in self.all_groups for start in group.values}


@dataclass(frozen=True, slots=True)
class SeriesReader:
    """Reads `measure` from `source`. Its queries raise RequestError if the value is not numeric."""

    source: TimeSeriesSource
    time_column: TimeColumn
    measure: Measure

    async def read_buckets(self, window: TimeInterval, period: Period) -> BucketedGroups:
        """Return the value for each period of `window` that has rows, as the single group `others`."""
        sql = self._sql_builder.build_overall_series_sql(window, period)
        group = SeriesGroup(OTHERS_NAME)
        for row in (await self.source.run_query(sql, periods.count_periods(window, period) + 1)).rows:
            if start := parse_period_start(row[0]):
                group.values[start] = self.measure.parse_number(row[1])
        return BucketedGroups(sql, [], group)

    async def read_grouped_buckets(self, by: SqlFragment, window: TimeInterval, period: Period) -> BucketedGroups:
        """Return the value for each period of `window`, for each top value of `by` and for all others combined."""
        is_additive = self.measure.value.is_additive
        # For an additive value, read one extra series. It keeps its name if no others remain, and else is merged.
        limit = MAX_TOP_SERIES + 1 if is_additive else MAX_TOP_SERIES
        uses_subtotals = bool(is_additive or self._sql_builder.weight_sql) and await self.source.has_low_cardinality(by)
        buckets = await self._read_ranked_buckets(Ranking(by, window, limit, uses_subtotals), window, period)
        # The counts of an unstable `by` can match by chance. If every value was ranked, no row may be left over.
        has_unmatched_rows = len(buckets.top_groups) < limit and buckets.others.row_count > 0
        has_ranked_counts = all(group.row_count == group.ranked_row_count for group in buckets.top_groups)
        buckets.is_partition = has_ranked_counts and not has_unmatched_rows
        buckets.top_groups.sort(key=self._compute_ranking_value, reverse=True)
        if buckets.others.values and len(buckets.top_groups) > MAX_TOP_SERIES:
            buckets.merged_groups.append(buckets.top_groups.pop())
            buckets.others.add_values(buckets.merged_groups[0])
        return buckets

    async def build_series(
        self, window: TimeInterval, period: Period, points: list[TrendPoint], buckets: BucketedGroups
    ) -> tuple[Series, list[Series]]:
        """Return the series of all rows, and one for each group of `by`."""

        def create_series(name: str, values: PeriodValues, non_additive_value: SeriesValue) -> Series:
            numbers = [self.measure.apply_empty_default(values.get(point.start)) for point in points]
            overall_value = sum_non_null(numbers) if self.measure.value.is_additive else non_additive_value
            return Series(name, numbers, overall_value, [])

        async def read_non_additive_value() -> SeriesValue:
            if self.measure.value.is_additive:
                return None
            if buckets.has_weights and buckets.is_partition:
                return self._combine_averages(item for group in buckets.all_groups for item in group.averages.values())
            return await self.read_overall_value(window)

        if not buckets.is_partition:
            self.source.notes.append(UNSTABLE_BY_NOTE)
        async with run_in_background(read_non_additive_value()) as overall_task:
            overall_values = await self._read_overall_period_values(buckets, window, period)
            overall_series = create_series(self.measure.value.fragment.text, overall_values, await overall_task)
        groups = buckets.displayed_groups
        return overall_series, [create_series(group.name, group.values, group.overall_value) for group in groups]

    async def read_baseline_values(
        self, current: BucketedGroups, baseline: TimeInterval, period: Period
    ) -> list[PeriodValues]:
        """Return the values within `baseline`: of all rows, and then of each displayed group of `current`."""
        if current.ranking is None:
            return [(await self.read_buckets(baseline, period)).others.values]
        buckets = await self._read_ranked_buckets(current.ranking, baseline, period)
        buckets.is_partition = current.is_partition
        overall_values = await self._read_overall_period_values(buckets, baseline, period)
        # Both queries rank the same rows, but a collation may let them spell a key differently, as `web` and `Web`.
        groups = [SeriesGroup(group.name) for group in current.top_groups]
        for group in buckets.top_groups:
            scores = [
                (group.key == other.key, group.ranked_row_count == other.ranked_row_count)
                for other in (*current.top_groups, *current.merged_groups)
            ]
            index = scores.index(max(scores))
            if index < len(groups):
                groups[index] = group
            else:
                buckets.others.add_values(group)
        displayed_groups = [*groups, buckets.others][: len(current.displayed_groups)]
        return [overall_values, *(group.values for group in displayed_groups)]

    async def read_overall_value(self, interval: TimeInterval) -> SeriesValue:
        """Return the aggregate over all rows in `interval`."""
        sql = self.source.build_select_sql(self.measure.sql, self.time_column.build_range_condition_sql(interval))
        (row,) = (await self.source.run_query(sql)).rows
        return self._parse_total(row[0])

    async def read_largest_changes(
        self, by: SqlFragment, baseline: TimeInterval, current: TimeInterval
    ) -> list[SeriesChange]:
        """Return the values of `by` that changed most between two disjoint intervals, also those absent from one."""
        sql = self._sql_builder.build_largest_changes_sql(by, baseline, current, MAX_TOP_SERIES)
        rows = (await self.source.run_query(sql)).rows
        changes = [SeriesChange(format_series_name(key), *map(self._parse_total, cells)) for key, *cells in rows]
        return [change for change in changes if change.current != change.previous]

    @property
    def _sql_builder(self) -> SeriesSqlBuilder:
        return SeriesSqlBuilder(self.source, self.time_column, self.measure)

    async def _read_ranked_buckets(self, ranking: Ranking, window: TimeInterval, period: Period) -> BucketedGroups:
        sql = self._sql_builder.build_group_series_sql(ranking, window, period)
        has_weights = ranking.uses_subtotals and not self.measure.value.is_additive
        has_overall_value = not (ranking.uses_subtotals or self.measure.value.is_additive)
        groups: dict[Cell, SeriesGroup] = {}
        others = SeriesGroup(OTHERS_NAME)
        max_rows = (periods.count_periods(window, period) + 1) * (ranking.limit + 1)
        for bucket, key, series_id, ranked_row_count, *cells in (await self.source.run_query(sql, max_rows)).rows:
            overall_cell = cells.pop(0) if has_overall_value else None
            if series_id is not None and series_id not in groups:
                groups[series_id] = SeriesGroup(format_series_name(key), key, int(str(ranked_row_count)))
                groups[series_id].overall_value = self._parse_total(overall_cell)
            group = groups.get(series_id, others)
            if start := parse_period_start(bucket):
                group.values[start] = self.measure.parse_number(cells[0])
                group.row_count += int(str(cells[-1]))
                if has_weights and cells[0] is not None:
                    group.averages[start] = WeightedAverage(Decimal(str(cells[0])), int(str(cells[1])))
        if has_weights:
            for group in groups.values():
                group.overall_value = self._combine_averages(group.averages.values())
        return BucketedGroups(sql, list(groups.values()), others, ranking, has_weights=has_weights)

    async def _read_overall_period_values(
        self, buckets: BucketedGroups, window: TimeInterval, period: Period
    ) -> PeriodValues:
        """Return the value of all rows for each period. It takes a query if the groups' values cannot be combined."""
        if not buckets.top_groups:
            return buckets.others.values
        groups = buckets.all_groups
        if buckets.is_partition and self.measure.value.is_additive:
            return {start: sum_non_null(g.values.get(start) for g in groups) for start in buckets.period_starts}
        if buckets.is_partition and buckets.has_weights:
            return {
                start: self._combine_averages(group.averages[start] for group in groups if start in group.averages)
                for start in buckets.period_starts
            }
        return (await self.read_buckets(window, period)).others.values

    def _combine_averages(self, averages: Iterable[WeightedAverage]) -> SeriesValue:
        items = list(averages)
        if not items:
            return None
        total = sum_non_null(average * weight for average, weight in items)
        return self.measure.parse_number(str(total / sum(item.weight for item in items)))

    def _compute_ranking_value(self, group: SeriesGroup) -> Decimal:
        """Return the absolute value of `SeriesSqlBuilder.ranking_sql` for `group`."""
        if self.measure.value.is_additive:
            return abs(sum_non_null(group.values.values()))
        if self.measure.value.is_zero_when_empty:
            return abs(group.overall_value or Decimal(0))
        return Decimal(group.row_count)

    def _parse_total(self, cell: Cell) -> SeriesValue:
        return self.measure.apply_empty_default(self.measure.parse_number(cell))


def sum_non_null(numbers: Iterable[SeriesValue]) -> Decimal:
    """Return the exact sum of `numbers`, ignoring None. The sum of no numbers is 0."""
    with localcontext(prec=MAX_PREC):
        return sum((number for number in numbers if number is not None), Decimal(0))
