"""Reads counts, ranges and common values of columns, with a few queries for each batch of columns."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched

from dbmcp.analysis import sampling
from dbmcp.analysis.failure_isolation import BisectingReader
from dbmcp.analysis.profile.value_counts import (
    ValueCountSink,
    build_conversion_sql,
    needs_all_values,
    needs_value_counts,
)
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.errors import CallTimeoutError, PolicyError, RequestError
from dbmcp.model.profile import MAX_COMMON_VALUES, MAX_PROFILE_VALUE_CHARACTERS, ColumnProfile
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, Cell, QueryResult, TypeCategory
from dbmcp.worker import run_in_worker

# Longer than the displayed length: an email address that is truncated before its `@` would not be recognized.
MAX_FETCHED_LENGTH = 3 * MAX_PROFILE_VALUE_CHARACTERS

type ColumnBatch = Sequence[ColumnProfile]


@dataclass(slots=True)
class ColumnReader:
    """Fills in ColumnProfile objects from the first `max_rows` rows of `from_sql`."""

    database: Database
    from_sql: str  # the body of the FROM clause
    max_rows: int
    supports_ctes: bool
    row_count: int = 0
    notes: list[str] = field(default_factory=list)

    async def read_column_statistics(self, batch: ColumnBatch) -> None:
        """Set `row_count`, and the counts and range of each profile in `batch`.

        A column that fails gets a `read_error`. Raises RequestError or PolicyError if `from_sql` itself is unreadable.
        """
        for profile in batch:
            profile.read_error = ""  # Clear an error from a previous sample.
        await self._read_isolating_failures(batch, self._read_aggregates)
        for profile in batch:
            if profile.read_error:  # The values may be readable, and only fail to compare.
                with suppress(RequestError, PolicyError):
                    await self._read_aggregates([profile])

    async def read_common_values(self, batch: ColumnBatch) -> None:
        """Set `most_common_values` of each profile in `batch` for which `read_distributions` did not.

        Call `read_column_statistics` first. Raises RequestError or PolicyError if `from_sql` itself is unreadable.
        """
        profiles = [
            profile
            for profile in batch
            if profile.distinct_count and not (profile.has_value_counts or _has_many_unique_values(profile))
        ]
        for group in self._group_for_union(profiles):
            await self._read_isolating_failures(group, self._read_top_values)

    async def read_distributions(self, batch: ColumnBatch) -> None:
        """Set the distribution, and the counts of placeholders and booleans, of each profile that has any.

        Call `read_column_statistics` and set `semantics` first. A column that fails gets a `distribution_error`.
        """
        reader = BisectingReader(self._read_value_counts, _record_distribution_failure)
        for group in self._group_for_union([profile for profile in batch if needs_value_counts(profile)]):
            try:
                async with enforce_timeout(get_remaining_seconds() / 2):
                    await reader.read_batch(group)
            except CallTimeoutError:
                for profile in group:
                    profile.distribution_error = "timed out; name fewer columns"
        profiles = [profile for profile in batch if _has_placeholder_in_range(profile)]
        await BisectingReader(self._read_ranges_without_placeholders, _record_distribution_failure).read_batch(profiles)

    def _group_for_union(self, profiles: ColumnBatch) -> list[list[ColumnProfile]]:
        """Return the groups of `profiles` whose values can share one UNION ALL query."""
        groups: dict[str, list[ColumnProfile]] = defaultdict(list)
        for profile in profiles:
            if not self.supports_ctes:  # Each column then repeats the source, whose SQL may be long.
                key = profile.name
            elif self._is_typed_float(profile):  # A computed column of a SELECT has no type name.
                key = profile.column.type or profile.name
            else:
                key = ""
            groups[key].append(profile)
        return list(groups.values())

    async def _read_isolating_failures(
        self, batch: ColumnBatch, read: Callable[[ColumnBatch], Awaitable[None]]
    ) -> None:
        """Bisect `batch` until each failure belongs to one column. Raises if the source itself cannot be read."""
        try:
            await read(batch)
        except RequestError, PolicyError:
            await self._read_row_count()
            await BisectingReader(read, _record_failure).read_halves(batch)

    async def _read_row_count(self) -> None:
        self.row_count = await sampling.count_rows_up_to(self.database, self.from_sql, self.max_rows, "sample_rows")

    async def _read_aggregates(self, batch: ColumnBatch) -> None:
        aggregates_by_column = [self._build_aggregate_sql(f"c{index}", profile) for index, profile in enumerate(batch)]
        select_list = ", ".join(
            ["count(*)", *(sql for aggregates in aggregates_by_column for sql in aggregates.values())]
        )
        result = await self._run_query(f"SELECT {select_list} FROM {self._build_sample_sql(batch)} sample_rows")
        cells = iter(result.rows[0])
        self.row_count = _parse_count(next(cells))
        for profile, aggregates in zip(batch, aggregates_by_column, strict=True):
            statistics = {name: next(cells) for name in aggregates}
            profile.non_null_count = _parse_count(statistics.get("non_null"))
            # An approximate distinct count may exceed the number of values.
            profile.distinct_count = min(_parse_count(statistics.get("distinct")), profile.non_null_count)
            profile.empty_count = _parse_count(statistics.get("empty"))
            profile.at_max_length_count = _parse_count(statistics.get("at_limit"))
            profile.null_count = self.row_count - profile.non_null_count
            profile.min_value, profile.max_value = statistics.get("min"), statistics.get("max")
            if max_length := _parse_count(statistics.get("max_length")):
                profile.length_range = _parse_count(statistics["min_length"]), max_length
            profile.stored_types = sorted(str(statistics.get("types") or "").split(","))

    async def _read_top_values(self, batch: ColumnBatch) -> None:
        expressions = self.database.dialect.expressions
        with_clause, from_item = self._build_shared_sample_sql(batch)
        selects = []
        for index, profile in enumerate(batch):
            value_sql = expressions.build_groupable_value_sql(f"c{index}", profile.column)
            having_clause = "" if profile.distinct_count <= MAX_COMMON_VALUES else "HAVING count(*) > 1 "
            selects.append(
                f"SELECT {index}, n, {self._build_output_sql('v', profile)} "
                f"FROM (SELECT {value_sql} AS v, count(*) AS n FROM {from_item} WHERE c{index} IS NOT NULL "
                f"GROUP BY 1 {having_clause}ORDER BY 2 DESC, 1 LIMIT {MAX_COMMON_VALUES}) top_values"
            )
        rows = (await self._run_query(with_clause + " UNION ALL ".join(selects))).rows
        for index_cell, frequency, cell in sorted(rows, key=lambda row: -_parse_count(row[1])):
            batch[_parse_count(index_cell)].most_common_values.append((cell, _parse_count(frequency)))

    async def _read_value_counts(self, batch: ColumnBatch) -> None:
        with_clause, from_item = self._build_shared_sample_sql(batch)
        selects = [self._build_value_counts_sql(index, profile, from_item) for index, profile in enumerate(batch)]
        statement = await self.database.validate_single_statement(with_clause + " UNION ALL ".join(selects))
        sink = ValueCountSink(batch)
        await self.database.stream_rows(statement, sink)
        await run_in_worker(sink.update_profiles)

    async def _read_ranges_without_placeholders(self, batch: ColumnBatch) -> None:
        ranges = (self._build_range_sql(f"c{index}", profile) for index, profile in enumerate(batch))
        select_list = ", ".join(sql for bounds in ranges for sql in bounds)
        result = await self._run_query(f"SELECT {select_list} FROM {self._build_sample_sql(batch)} sample_rows")
        for profile, bounds in zip(batch, batched(result.rows[0], 2, strict=True), strict=True):
            profile.min_value, profile.max_value = bounds

    def _build_range_sql(self, column_sql: str, profile: ColumnProfile) -> list[str]:
        """Return the aggregates for the minimum and the maximum, without empty strings and known placeholders."""
        expressions, column = self.database.dialect.expressions, profile.column
        value_sql = expressions.build_groupable_value_sql(column_sql, column)
        length_sql = expressions.build_text_length_sql(column_sql, column)
        conditions = [f"{length_sql} > 0"] if length_sql else []
        if profile.placeholder_counts:
            conditions.append(f"NOT ({self._build_placeholder_condition_sql(value_sql, profile.placeholder_counts)})")
        if conditions:
            value_sql = f"CASE WHEN {' AND '.join(conditions)} THEN {value_sql} END"
        aggregates = [f"min({value_sql})", f"max({value_sql})"]
        if not length_sql:
            return aggregates
        return [expressions.build_truncated_text_sql(sql, column, MAX_FETCHED_LENGTH) for sql in aggregates]

    def _build_placeholder_condition_sql(self, value_sql: str, placeholders: Iterable[str]) -> str:
        dialect = self.database.dialect
        literals = ", ".join(map(dialect.identifier_rules.quote_literal, placeholders))
        return f"{dialect.expressions.build_text_cast_sql(value_sql)} IN ({literals})"

    def _build_value_counts_sql(self, index: int, profile: ColumnProfile, from_item: str) -> str:
        """Return a SELECT of the rows that ValueCountSink takes. Grouping first converts each value only once."""
        dialect = self.database.dialect
        value_sql = dialect.expressions.build_groupable_value_sql(f"c{index}", profile.column)
        condition = f"c{index} IS NOT NULL"
        if not needs_all_values(profile):
            condition = self._build_placeholder_condition_sql(value_sql, profile.semantics.placeholders)
        if needs_all_values(profile) and _has_many_unique_values(profile):
            counts_sql = f"SELECT {value_sql} AS v, 1 AS n FROM {from_item} WHERE {condition}"
        else:
            counts_sql = f"SELECT {value_sql} AS v, count(*) AS n FROM {from_item} WHERE {condition} GROUP BY 1"
        converted_sql = "NULL"
        if conversion_sql := build_conversion_sql(dialect, "v", profile.semantics):
            converted_sql = conversion_sql
            if dialect.expressions.has_static_types:
                converted_sql = dialect.expressions.build_text_cast_sql(conversion_sql)
        return f"SELECT {index}, n, {self._build_output_sql('v', profile)}, {converted_sql} FROM ({counts_sql}) counts"

    def _build_output_sql(self, value_sql: str, profile: ColumnProfile) -> str:
        """Return `value_sql` in a type that is the same for all the columns of a group of `_group_for_union`."""
        if self._is_typed_float(profile):  # A cast to text may round a float.
            return value_sql
        return self.database.dialect.expressions.build_truncated_text_sql(value_sql, profile.column, MAX_FETCHED_LENGTH)

    def _is_typed_float(self, profile: ColumnProfile) -> bool:
        return profile.column.category is TypeCategory.FLOAT and self.database.dialect.expressions.has_static_types

    def _build_shared_sample_sql(self, batch: ColumnBatch) -> tuple[str, str]:
        """Return a WITH clause, which may be empty, and the FROM item for each SELECT of a UNION."""
        sample = self._build_sample_sql(batch)
        if self.supports_ctes:
            return f"WITH sample_rows AS {sample} ", "sample_rows"
        return "", f"{sample} sample_rows"

    def _build_aggregate_sql(self, column_sql: str, profile: ColumnProfile) -> dict[str, str]:
        """Return the aggregate expressions for one column, keyed by the statistic that each computes."""
        expressions, column = self.database.dialect.expressions, profile.column
        value_sql = expressions.build_groupable_value_sql(column_sql, column)
        aggregates = {"non_null": f"count({column_sql})"}
        if profile.read_error:
            return aggregates
        if expressions.can_group_by(column):
            aggregates["distinct"] = expressions.build_count_distinct_sql(value_sql)
        if length_sql := expressions.build_text_length_sql(column_sql, column):
            aggregates["empty"] = f"count(CASE WHEN {length_sql} = 0 THEN 1 END)"
            if column.category not in NUMERIC_CATEGORIES | TEMPORAL_CATEGORIES:
                aggregates["min_length"] = f"min(nullif({length_sql}, 0))"
                aggregates["max_length"] = f"max({length_sql})"
            if column.max_length:
                aggregates["at_limit"] = f"count(CASE WHEN {length_sql} >= {column.max_length} THEN 1 END)"
        if expressions.supports_min_max(column):
            aggregates["min"], aggregates["max"] = self._build_range_sql(column_sql, profile)
        if types_sql := expressions.build_stored_types_sql(column_sql):
            aggregates["types"] = types_sql
        return aggregates

    def _build_sample_sql(self, batch: ColumnBatch) -> str:
        columns = ", ".join(f"{profile.name} AS c{index}" for index, profile in enumerate(batch))
        return f"({sampling.build_sample_sql(columns, self.from_sql, self.max_rows)})"

    async def _run_query(self, sql: str) -> QueryResult:
        result = await self.database.run_internal_query(sql)
        self.notes += [note for note in result.notes if note not in self.notes]
        return result


def _has_many_unique_values(profile: ColumnProfile) -> bool:
    """Return whether grouping the values is pointless: none recurs, and there are too many to list."""
    return MAX_COMMON_VALUES < profile.distinct_count == profile.non_null_count


def _has_placeholder_in_range(profile: ColumnProfile) -> bool:
    """Return whether a placeholder is a bound of the stored range, which is shown if there is no distribution."""
    bounds = {profile.min_value, profile.max_value}
    return not needs_all_values(profile) and not bounds.isdisjoint(profile.placeholder_counts)


def _record_failure(profile: ColumnProfile, error: RequestError | PolicyError) -> None:
    profile.read_error = str(error)


def _record_distribution_failure(profile: ColumnProfile, error: RequestError | PolicyError) -> None:
    profile.distribution_error = str(error)


def _parse_count(cell: Cell) -> int:
    return int(str(cell or 0))
