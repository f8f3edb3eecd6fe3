"""Plans the probes of one table, and records their results in its summary."""

from collections import Counter
from collections.abc import Mapping, Sequence

from dbmcp.analysis.column_semantics import categories
from dbmcp.analysis.sampling import SCHEMA_FULL_SCAN_ROWS, SCHEMA_SAMPLE_ROWS, build_sample_sql, build_sample_subquery
from dbmcp.analysis.schema.probes import Probe, ProbeResults
from dbmcp.analysis.schema.time_ranges import TimeRangeBuilder
from dbmcp.analysis.table_samples.queries import build_table_sql
from dbmcp.dialect import Dialect
from dbmcp.model.catalog import Column, Table
from dbmcp.model.health import SAMPLE_ALIAS
from dbmcp.model.rows import Cell, TypeCategory
from dbmcp.model.statistics import ColumnStatistics, CommonValues, TableSummary, TimeRange, get_row_estimate


class TableProbePlanner:
    """Builds the probes that fill in `summary`. Row estimates may be stale, so no row limit depends on them."""

    def __init__(
        self, table: Table, dialect: Dialect, summary: TableSummary, uniform_values: Mapping[str, Sequence[Cell]]
    ) -> None:
        """`uniform_values` is the sample by column name, if it is distributed over the whole of a large table."""
        self._uniform_values = uniform_values
        self.summary = summary
        self._table = table
        self._table_sql = build_table_sql(dialect, table)
        self._quote_identifier = dialect.identifier_rules.quote_name
        self._cast_to_text = dialect.expressions.build_text_cast_sql
        self._sampled_row_count = SCHEMA_SAMPLE_ROWS  # lowered if the table has fewer rows

    def plan_probes(
        self,
        range_builders: Sequence[TimeRangeBuilder],
        category_columns: Sequence[Column],
        statistics_by_column: Mapping[str, ColumnStatistics],
        row_count: int | None,
    ) -> list[Probe]:
        """Fill in `summary` from `statistics_by_column` and `row_count`, and return probes for what is still unknown.

        The results of the probes must be recorded in the returned order.
        """
        self.summary.row_estimate = get_row_estimate(statistics_by_column)
        row_estimate = self._table.row_estimate or 0
        probes = []
        if row_count is not None:
            self._record_row_count(row_count)
        elif row_estimate <= SCHEMA_FULL_SCAN_ROWS:
            probes.append(self._build_row_count_probe())
        if row_count == 0:
            return []
        for builder in range_builders:
            column = builder.column
            statistics = statistics_by_column.get(column.name, ColumnStatistics())
            time_range = builder.build_range_from_statistics(statistics)
            if not (time_range and time_range.earliest) and column.name in self._uniform_values:
                time_range = builder.build_range_from_values(self._uniform_values[column.name])
            self._store_column_summary(column, time_range)
            if builder.is_ambiguous:
                continue
            if builder.is_sortable and self._table.has_index_starting_with(column.name):
                probes.append(self._build_indexed_range_probe(builder))
            elif row_estimate <= SCHEMA_FULL_SCAN_ROWS:
                probes.append(self._build_full_scan_range_probe(builder))
            elif not (time_range and time_range.earliest):
                probes.append(self._build_head_tail_range_probe(builder))
        for column in category_columns:
            statistics = statistics_by_column.get(column.name, ColumnStatistics())
            if statistics.most_common_values:
                self._store_column_summary(
                    column,
                    categories.select_common_values_from_statistics(self._table, column, statistics, row_estimate),
                )
            elif (statistics.distinct_count or 0) < 100 * categories.MAX_CATEGORY_VALUES:
                probes.append(self._build_common_values_probe(column, include_tail=row_estimate > SCHEMA_SAMPLE_ROWS))
        for key_columns in self._list_junction_foreign_keys():
            statistics = statistics_by_column.get(key_columns[0], ColumnStatistics())
            if row_estimate <= SCHEMA_FULL_SCAN_ROWS:
                probes.append(self._build_rows_per_parent_probe(key_columns))
            elif len(key_columns) == 1 and statistics.distinct_count:
                child_row_count = row_estimate * (1 - (statistics.null_fraction or 0))
                self.summary.rows_per_parent[key_columns] = child_row_count / statistics.distinct_count
        return probes

    def _list_junction_foreign_keys(self) -> list[tuple[str, ...]]:
        """Return the columns of each foreign key that is part of a larger unique key, as in a junction table."""
        return [
            key.columns
            for key in self._table.foreign_keys
            if any(set(key.columns) < set(unique_key) for unique_key in self._table.unique_keys)
        ]

    def _build_rows_per_parent_probe(self, key_columns: tuple[str, ...]) -> Probe:
        """Return a probe that counts only parents with a row in this table, since those are what a join returns."""

        def record_rows_per_parent(results: ProbeResults) -> None:
            parent_count, (child_row_count, *_) = results[0][0]
            if child_row_count and self.summary.row_count is not None:
                self.summary.rows_per_parent[key_columns] = int(child_row_count) / parent_count

        names = ", ".join(map(self._quote_identifier, key_columns))
        not_null_condition = " AND ".join(f"{self._quote_identifier(name)} IS NOT NULL" for name in key_columns)
        sample = build_sample_subquery(names, self._table_sql, SCHEMA_FULL_SCAN_ROWS)
        groups = f"(SELECT count(*) AS n FROM {sample} WHERE {not_null_condition} GROUP BY {names}) s"
        return Probe(
            [f"count(*), {self._cast_to_text('sum(n)')}, NULL, NULL, NULL FROM {groups}"],
            record_rows_per_parent,
            key_columns[0],
        )

    def _build_row_count_probe(self) -> Probe:
        return Probe(
            [f"count(*), NULL, NULL, NULL, NULL FROM {self._build_value_sample_sql('1', SCHEMA_FULL_SCAN_ROWS + 1)}"],
            lambda results: self._record_row_count(results[0][0].row_count),
        )

    def _record_row_count(self, row_count: int) -> None:
        if row_count <= SCHEMA_FULL_SCAN_ROWS:
            self.summary.row_count = row_count
        else:
            self.summary.row_count_lower_bound = SCHEMA_FULL_SCAN_ROWS
        self._sampled_row_count = min(row_count, SCHEMA_SAMPLE_ROWS)

    def _build_full_scan_range_probe(self, builder: TimeRangeBuilder) -> Probe:
        def record_time_range(results: ProbeResults) -> None:
            row_count, texts = results[0][0]
            time_range = builder.build_range(texts, is_exact=True, is_reliable=row_count <= SCHEMA_FULL_SCAN_ROWS)
            self._store_column_summary(builder.column, time_range)

        name = builder.column.name
        sample = self._build_value_sample_sql(self._quote_identifier(name), SCHEMA_FULL_SCAN_ROWS + 1)
        return Probe([builder.build_bounds_sql(sample)], record_time_range, name)

    def _build_indexed_range_probe(self, builder: TimeRangeBuilder) -> Probe:
        def record_time_range(results: ProbeResults) -> None:
            self._store_column_summary(builder.column, builder.build_range(results[0][0].texts, is_exact=True))

        # Separate subqueries, because SQLite uses an index only if min or max is the query's only aggregate.
        name = self._quote_identifier(builder.column.name)
        from_sql = f"{self._table_sql} {SAMPLE_ALIAS}"
        # On MariaDB, min and max of an indexed TIMESTAMP are NULL if the condition exceeds the type's range.
        valid_from_sql = f"{from_sql} WHERE {builder.build_valid_condition_sql(name)} ORDER BY {name}"
        subqueries = (
            build_sample_sql(name, valid_from_sql, 1),
            build_sample_sql(name, f"{valid_from_sql} DESC", 1),
            f"SELECT min({name}) FROM {from_sql}",
            f"SELECT max({name}) FROM {from_sql}",
        )
        bounds_sql = ", ".join(self._cast_to_text(f"({sql})") for sql in subqueries)
        return Probe([f"0, {bounds_sql}"], record_time_range, builder.column.name)

    def _build_head_tail_range_probe(self, builder: TimeRangeBuilder) -> Probe:
        """Return a probe of the first and last rows by primary key. They give the range only if time rises with it."""

        def record_time_range(results: ProbeResults) -> None:
            time_range = builder.build_range_from_ends(results[0][0].texts, results[-1][0].texts)
            self._store_column_summary(builder.column, time_range)

        value_sql = self._quote_identifier(builder.column.name)
        selects = [
            builder.build_bounds_sql(self._build_value_sample_sql(value_sql, SCHEMA_SAMPLE_ROWS // 2, order))
            for order in self._list_primary_key_orderings()
        ]
        return Probe(selects, record_time_range, builder.column.name)

    def _build_common_values_probe(self, column: Column, include_tail: bool) -> Probe:
        def record_common_values(results: ProbeResults) -> None:
            counts = Counter({row.texts[0]: row.row_count for row in results[0] if row.texts[0] is not None})
            # The first rows of a table that is sorted by this column have few of its values.
            counts |= Counter(str(value) for value in self._uniform_values.get(column.name, ()) if value is not None)
            null_count = sum(row.row_count for row in results[0] if row.texts[0] is None)
            is_exact = (
                not include_tail and self.summary.row_count is not None and self.summary.row_count <= SCHEMA_SAMPLE_ROWS
            )
            self._store_column_summary(
                column,
                categories.select_common_values(
                    self._table, column, list(counts.items()), self._sampled_row_count - null_count, is_exact
                ),
            )

        # Cast only after grouping: a cast may change the collation, and merge values that are distinct in the column.
        value_sql = self._quote_identifier(column.name)
        if column.category is TypeCategory.TEXT:
            value_sql = f"substr({value_sql}, 1, {categories.MAX_VALUE_LENGTH + 1})"
        # A recently introduced value occurs only in the newest rows.
        orders = self._list_primary_key_orderings() if include_tail else [""]
        head, *tail = (
            self._build_value_sample_sql(value_sql, SCHEMA_SAMPLE_ROWS // len(orders), order) for order in orders
        )
        sample = f"(SELECT v FROM {head} UNION ALL SELECT v FROM {tail[0]}) s" if tail else head
        grouped_sql = f"SELECT v, count(*) AS n FROM {sample} GROUP BY v ORDER BY n DESC, v"
        max_values = categories.MAX_CATEGORY_VALUES + 2
        return Probe(
            [f"n, {self._cast_to_text('v')}, NULL, NULL, NULL FROM ({grouped_sql} LIMIT {max_values}) s"],
            record_common_values,
            column.name,
        )

    def _store_column_summary(self, column: Column, column_summary: TimeRange | CommonValues | None) -> None:
        if column_summary:
            self.summary.columns[column.name] = column_summary

    def _list_primary_key_orderings(self) -> list[str]:
        """Return ascending and descending ORDER BY clauses if the primary key starts with an integer, else [""]."""
        key = self._table.primary_key and self._table.get_column(self._table.primary_key[0])
        if not key or key.category is not TypeCategory.INTEGER:
            return [""]
        return [f" ORDER BY t.{self._quote_identifier(key.name)}{direction}" for direction in ("", " DESC")]

    def _build_value_sample_sql(self, value_sql: str, max_rows: int, order_by_sql: str = "") -> str:
        return build_sample_subquery(f"{value_sql} AS v", f"{self._table_sql} t{order_by_sql}", max_rows)
