"""Builds the queries that give a value for each period, and for each top value of `by`.

A value of `by` is never sent back to the database as a literal, because its text need not identify it. The database
ranks and matches those values within one statement, and Python uses their text only as a label.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.timeseries.measure import Measure
from dbmcp.analysis.timeseries.source import TimeSeriesSource
from dbmcp.analysis.timeseries.sql_arguments import SqlFragment
from dbmcp.dialect.time_column import TimeColumn
from dbmcp.model.periods import Period, TimeInterval

_AVERAGE_CALL = re.compile(r"(?is)avg\s*\((.+)\)")


class Ranking(NamedTuple):
    """How the top values of `by` are chosen."""

    by: SqlFragment
    window: TimeInterval
    limit: int
    uses_subtotals: bool  # join subtotals instead of rows, which is faster if they are few


@dataclass(frozen=True, slots=True)
class SeriesSqlBuilder:
    """Builds the queries for `measure` over `source`."""

    source: TimeSeriesSource
    time_column: TimeColumn
    measure: Measure

    @property
    def weight_sql(self) -> str | None:
        """`count(x)` if the value is `avg(x)`, whose subtotals can be combined with that weight. Otherwise None."""
        text, tree = self.measure.converted
        call = _AVERAGE_CALL.fullmatch(text)
        is_plain_average = isinstance(tree, exp.Avg) and not isinstance(tree.this, exp.Distinct)
        return f"count({call[1]})" if call and is_plain_average and not self.measure.numeric_value.is_duration else None

    @property
    def ranking_sql(self) -> str:
        """The SQL that ranks a group: its count or sum, else its row count, since averages peak in small groups."""
        if self.measure.value.is_zero_when_empty and self.measure.sql.lower() != "count(*)":
            return f"coalesce({self.measure.sql}, 0)"
        return "count(*)"

    def build_overall_series_sql(self, window: TimeInterval, period: Period) -> str:
        """Return the query whose rows start with a period and its value, and end with its row count."""
        columns = f"{self._build_bucket_sql(window, period)}, {self._value_columns_sql}"
        condition = self.time_column.build_range_condition_sql(window)
        return self.source.build_select_sql(columns, condition, "GROUP BY 1 ORDER BY 1")

    def build_group_series_sql(self, ranking: Ranking, window: TimeInterval, period: Period) -> str:
        """Return the query for all series. A row that matches no top value of `by` has a NULL dbmcp_id.

        SELECT period, dbmcp_key, dbmcp_id, dbmcp_rows, [dbmcp_value,] value, [weight,] row count FROM source
        LEFT JOIN (SELECT by AS dbmcp_key, ... FROM source GROUP BY 1 ORDER BY size DESC LIMIT 5) dbmcp_top
        ON by IS NOT DISTINCT FROM dbmcp_key GROUP BY 1, 2, 3, 4

        A non-additive value has a weight if `ranking.uses_subtotals`, and otherwise dbmcp_value, its overall value.
        """
        expressions = self.source.database.dialect.expressions
        by, is_additive = ranking.by, self.measure.value.is_additive
        window_condition = self.time_column.build_range_condition_sql(window)
        # Two values may have the same text, and one may be NULL, so a series is identified by dbmcp_id.
        top_columns = {"dbmcp_key": by.sql, "dbmcp_id": expressions.unique_row_id_sql, "dbmcp_rows": "count(*)"}
        if not (is_additive or ranking.uses_subtotals):
            top_columns["dbmcp_value"] = self.measure.sql
        size_sql = self.ranking_sql if self.ranking_sql == "count(*)" else f"abs({self.ranking_sql})"
        bucket = self._build_bucket_sql(window, period)
        keys = ", ".join(top_columns)
        trailing_clauses = f"GROUP BY {', '.join(map(str, range(1, len(top_columns) + 2)))} ORDER BY 2, 1"
        top_sql = self.source.build_select_sql(
            ", ".join(f"{sql} AS {alias}" for alias, sql in top_columns.items()),
            self.time_column.build_range_condition_sql(ranking.window),
            f"GROUP BY 1 ORDER BY {size_sql} DESC, 1 LIMIT {ranking.limit}",
        )
        if not ranking.uses_subtotals:
            join = f"LEFT JOIN ({top_sql}) dbmcp_top ON {expressions.build_null_safe_equality_sql(by.sql, 'dbmcp_key')}"
            return self.source.build_select_sql(
                f"{bucket}, {keys}, {self._value_columns_sql}", window_condition, trailing_clauses, join
            )

        subtotal_sql, total_sql, size_sql = f"{self.measure.sql} AS v", "sum(v)", "abs(coalesce(sum(v), 0))"
        if not is_additive:
            # Unlike sum(x), this product neither overflows an integer nor accumulates in single precision.
            subtotal_sql = f"{self.measure.sql} * {self.weight_sql} AS v, {self.weight_sql} AS w"
            total_sql, size_sql = "sum(v) / nullif(sum(w), 0), sum(w)", "sum(n)"
        subtotal_columns = f"{bucket} AS p, {by.sql} AS k, {subtotal_sql}, count(*) AS n"
        subtotals = f"({self.source.build_select_sql(subtotal_columns, window_condition, 'GROUP BY 1, 2')})"
        with_clause, from_item = "", f"{subtotals} g"
        if expressions.materializes_ctes and window == ranking.window:  # The subtotals give the ranking without a scan.
            with_clause, from_item = f"WITH dbmcp_subtotals AS {subtotals} ", "dbmcp_subtotals"
            top_sql = (
                f"SELECT k AS dbmcp_key, {expressions.unique_row_id_sql} AS dbmcp_id, sum(n) AS dbmcp_rows "
                f"FROM {from_item} GROUP BY 1 ORDER BY {size_sql} DESC, 1 LIMIT {ranking.limit}"
            )
        join = f"LEFT JOIN ({top_sql}) dbmcp_top ON {expressions.build_null_safe_equality_sql('k', 'dbmcp_key')}"
        return f"{with_clause}SELECT p, {keys}, {total_sql}, sum(n) FROM {from_item} {join} {trailing_clauses}"

    def build_largest_changes_sql(
        self, by: SqlFragment, baseline: TimeInterval, current: TimeInterval, limit: int
    ) -> str:
        """Return the query for the values of `by` that changed most, each with its value in two disjoint intervals."""
        current_sql = self.time_column.build_range_condition_sql(current)
        columns = (
            f"{by.sql} AS k, CASE WHEN {current_sql} THEN 1 ELSE 0 END AS is_current, "
            f"{self.measure.sql} AS v, {self.ranking_sql} AS n"
        )
        condition = self.time_column.build_either_condition_sql(baseline, current)
        return (
            "SELECT k, max(CASE WHEN is_current = 1 THEN v END), max(CASE WHEN is_current = 0 THEN v END) "
            f"FROM ({self.source.build_select_sql(columns, condition, 'GROUP BY 1, 2')}) g GROUP BY 1 "
            f"ORDER BY abs(sum(CASE WHEN is_current = 1 THEN n ELSE -n END)) DESC, 1 LIMIT {limit}"
        )

    @property
    def _value_columns_sql(self) -> str:
        """The select list with the value first and the row count last. For count(*) they are one column."""
        sql = self.measure.sql
        return sql if sql.lower() == "count(*)" else f"{sql}, count(*)"

    def _build_bucket_sql(self, window: TimeInterval, period: Period) -> str:
        return self.source.database.dialect.expressions.build_period_start_sql(
            self.time_column.build_local_time_sql(window), period
        )
