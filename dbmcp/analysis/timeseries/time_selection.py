"""Selects the time column of a time series, and infers its format from a sample and then from the whole column."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from dbmcp.analysis.column_semantics.time_columns import select_default_time_columns
from dbmcp.analysis.column_semantics.time_names import has_time_word, is_secondary_time_name
from dbmcp.analysis.column_semantics.times import (
    add_possible_sentinels,
    build_short_time_conversion_sql,
    build_time_conversion_sql,
    infer_time_format,
)
from dbmcp.analysis.name_resolution import find_column_by_name, format_name_list, resolve_column
from dbmcp.analysis.row_source import RowSource, run_with_error_help
from dbmcp.analysis.sampling import TIME_FORMAT_FULL_SCAN_ROWS, TIME_FORMAT_SAMPLE_ROWS, build_sample_sql
from dbmcp.analysis.timeseries.sql_arguments import SqlFragment, parse_single_expression
from dbmcp.database import Database
from dbmcp.errors import RequestError
from dbmcp.identifier_tokens import has_word
from dbmcp.model.catalog import Catalog, Column
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, Cell, TypeCategory
from dbmcp.model.time_format import TimeEncoding, TimeFormat
from dbmcp.worker import run_in_worker

MAX_SPARSE_COLUMN_QUERIES = 5
_NATIVE = TimeFormat(TimeEncoding.NATIVE)
_EXPRESSION_SYNTAX = re.compile(r"(?i)[(+*/|-]|::|\bcase\s|\sat\s+time\s")


class SelectedTime(NamedTuple):
    """The time column or expression of a time series."""

    sql: str
    column: Column  # for an expression, one that is not in the table
    time_format: TimeFormat  # NATIVE if the engine's own TimeColumn reads the values
    sample: tuple[Cell, ...] = ()
    is_verified: bool = False  # every value is readable, or is in `time_format.unreadable_values`
    is_expression: bool = False


async def select_time(database: Database, catalog: Catalog, source: RowSource, argument: str | None) -> SelectedTime:
    """Return the time that the `time_column` argument names, or else the only likely one in `source`.

    Raises RequestError if it holds no times or there is no single best column, and PolicyError for invalid SQL.
    """
    selector = _TimeSelector(database, source)
    if not argument:
        return await selector.select_default()
    try:
        column = find_column_by_name(source.table, argument) or resolve_column(catalog, source.table, argument)
    except RequestError:
        if not _EXPRESSION_SYNTAX.search(argument):
            raise
        rules = database.dialect.guard_rules
        fragment = await run_in_worker(lambda: parse_single_expression("time_column", argument, rules))
        return await selector.select_expression(fragment.sql)
    return await selector.select_column(selector.quote_column(column), column)


async def refine_time_format(
    database: Database, source: RowSource, time: SelectedTime, where: SqlFragment | None
) -> SelectedTime:
    """Return `time`, corrected by the values that its format cannot read.

    Raises RequestError if the whole column does not settle the order of day and month.
    """
    is_native = time.time_format.encoding is TimeEncoding.NATIVE
    time_format = time.time_format
    if is_native:
        sampled_format = await run_in_worker(lambda: infer_time_format(time.column, time.sample, is_expected=True))
        time_format = sampled_format or _NATIVE
    if time_format.encoding is TimeEncoding.NATIVE:
        return time
    is_small = await is_small_table(database, source)
    if not (is_small or time_format.encoding in (TimeEncoding.ISO, TimeEncoding.TEXT)):
        return time  # A scan would cost more than the indexed range that the series reads.
    filter_sql = "" if is_small or time_format.is_ambiguous or not where else f" AND {where.sql}"

    async def read_unreadable_values(reading: TimeFormat) -> list[Cell]:
        condition = database.dialect.expressions.time_converter.build_unreadable_condition_sql(time.sql, reading)
        from_sql = f"{source.from_sql} WHERE {condition}{filter_sql}"
        return await read_sample_values(database, f"DISTINCT {time.sql}", from_sql)

    unreadable = await read_unreadable_values(add_possible_sentinels(time_format))
    new_values = list(unreadable)
    if time_format.is_ambiguous:
        new_values += await read_unreadable_values(time_format.swap_day_and_month())
    if new_values:
        values = [*time.sample, *new_values]
        refined_format = await run_in_worker(lambda: infer_time_format(time.column, values, is_expected=True))
        time_format = refined_format or time_format
    if is_native and database.dialect.expressions.reads_without_conversion(time_format):
        return time
    if time_format.is_ambiguous:
        await _reject_differing_orders(database, source, time.sql, time_format, is_clean=not new_values)
        time_format = replace(time_format, is_ambiguous=False)
    if not is_small:  # A view's filter may be evaluated after the conversion, so the guard must stay.
        return time._replace(time_format=time_format)
    if time_format != time.time_format:
        unreadable = await read_unreadable_values(time_format)
    listed_values = time_format.unreadable_values
    is_verified = listed_values is not None and all(str(value) in listed_values for value in unreadable)
    return time._replace(time_format=time_format, is_verified=is_verified)


class _TimeSelector(NamedTuple):
    database: Database
    source: RowSource

    def quote_column(self, column: Column) -> str:
        return self.database.dialect.identifier_rules.quote_name(column.name)

    async def select_default(self) -> SelectedTime:
        candidates = await self._find_candidates()
        table, label = self.source.table, self.source.label
        best_columns = select_default_time_columns(table, list(candidates), self.source.is_select)
        if len(best_columns) == 1:
            return candidates[best_columns[0]]
        if candidates:
            raise RequestError(
                f"{label} has several time columns. Name one as time_column: {self._format_names(list(candidates))}"
            )
        raise RequestError(
            f"{label} has no column whose sampled values are dates or times. "
            "Set time_column to an expression that builds one."
        )

    async def select_expression(self, sql: str) -> SelectedTime:
        result = await run_with_error_help(self.database, f"SELECT {sql} FROM {self.source.from_sql} LIMIT 0", 1)
        time = await self.select_column(sql, Column("", "", result.columns[0].category))
        return time._replace(is_expression=True)

    async def select_column(self, sql: str, column: Column) -> SelectedTime:
        if self._is_native(column):
            return SelectedTime(sql, column, _NATIVE)
        values = await self._read_non_empty_values(sql, column)
        if time := await run_in_worker(lambda: self._infer_time(sql, column, values, is_expected=True)):
            return time
        if not (values or self.database.dialect.expressions.has_static_types):
            return SelectedTime(sql, column, _NATIVE)
        candidates = list(await self._find_candidates())
        alternative = f"one of {self._format_names(candidates)}, or to " if candidates else ""
        raise RequestError(
            f"{sql} holds no dates or times in a known format. "
            f"Set time_column to {alternative}an expression that gives a date or a timestamp."
        )

    async def _find_candidates(self) -> dict[Column, SelectedTime]:
        """Return the columns that hold times, in the table's order."""
        columns = [column for column in self.source.table.columns if not column.is_masked]
        times = {
            column: SelectedTime(self.quote_column(column), column, _NATIVE)
            for column in columns
            if self._is_native(column)
        }
        is_cheap = self.source.table.is_stored and not self.source.is_select and self.database.dialect.has_cheap_reads
        if not is_cheap and not all(is_secondary_time_name(column.name) for column in times):
            return times
        try:
            samples = await self._read_samples([c for c in columns if c not in times and self._may_hold_times(c)])
        except RequestError:
            if not times:
                raise
            return times  # The account may lack the privilege for another column.
        times |= await run_in_worker(lambda: self._infer_times(samples, is_expected=False))
        if not times:
            year_samples = {column: values for column, values in samples.items() if has_word(column.name, "year")}
            times = self._infer_times(year_samples, is_expected=True)
        if not (times or self.database.dialect.expressions.has_static_types):  # An empty table has only names.
            empty_columns = [column for column, values in samples.items() if not values and has_time_word(column.name)]
            times = {column: SelectedTime(self.quote_column(column), column, _NATIVE) for column in empty_columns}
        return {column: times[column] for column in columns if column in times}

    async def _read_samples(self, columns: list[Column]) -> dict[Column, list[Cell]]:
        """Return the non-NULL values of the first rows, and of later rows for a time that is only set on some."""
        if not columns:
            return {}
        sql = build_sample_sql(
            ", ".join(map(self.quote_column, columns)), self.source.from_sql, TIME_FORMAT_SAMPLE_ROWS
        )
        rows = (await run_with_error_help(self.database, sql, TIME_FORMAT_SAMPLE_ROWS)).rows
        samples = {column: [row[i] for row in rows if row[i] is not None] for i, column in enumerate(columns)}
        if len(rows) == TIME_FORMAT_SAMPLE_ROWS and await is_small_table(self.database, self.source):
            sparse_columns = [
                column
                for column, values in samples.items()
                if has_time_word(column.name) and set(values) <= {"", "0", 0}
            ]
            for column in sparse_columns[:MAX_SPARSE_COLUMN_QUERIES]:
                samples[column] += await self._read_non_empty_values(self.quote_column(column), column)
        return samples

    async def _read_non_empty_values(self, sql: str, column: Column) -> list[Cell]:
        from_sql = f"{self.source.from_sql} WHERE {sql} IS NOT NULL"
        values = await read_sample_values(self.database, sql, from_sql)
        if len(values) == TIME_FORMAT_SAMPLE_ROWS and len(distinct_values := set(values)) <= 2:
            # The first rows may all hold a placeholder. Only these constants are put into SQL.
            for placeholder in distinct_values & {0, "0", ""}:
                is_number = placeholder == 0 or column.category in NUMERIC_CATEGORIES
                from_sql += f" AND {sql} <> 0" if is_number else f" AND {sql} <> '{placeholder!s}'"
            values += await read_sample_values(self.database, sql, from_sql)
        return values

    def _infer_times(self, samples: dict[Column, list[Cell]], is_expected: bool) -> dict[Column, SelectedTime]:
        return {
            column: time
            for column, values in samples.items()
            if (time := self._infer_time(self.quote_column(column), column, values, is_expected))
        }

    def _infer_time(self, sql: str, column: Column, values: list[Cell], is_expected: bool) -> SelectedTime | None:
        time_format = infer_time_format(column, values, is_expected)
        if time_format is None:
            return None
        if self.database.dialect.expressions.reads_without_conversion(time_format):
            time_format = _NATIVE
        return SelectedTime(sql, column, time_format, tuple(values))

    def _is_native(self, column: Column) -> bool:
        return self.database.dialect.expressions.has_static_types and column.category in TEMPORAL_CATEGORIES

    def _may_hold_times(self, column: Column) -> bool:
        if not self.database.dialect.expressions.has_static_types:
            return "blob" not in column.type.lower()
        is_text = column.category is TypeCategory.TEXT and not column.enum_labels
        return is_text or column.category in NUMERIC_CATEGORIES or column.type == "year"

    def _format_names(self, columns: list[Column]) -> str:
        return format_name_list(self.database.dialect.identifier_rules, [column.name for column in columns])


async def read_sample_values(database: Database, sql: str, from_sql: str) -> list[Cell]:
    """Return the first values of `sql` in `from_sql`, which may end in a WHERE clause."""
    sample_sql = build_sample_sql(sql, from_sql, TIME_FORMAT_SAMPLE_ROWS)
    return [value for (value,) in (await run_with_error_help(database, sample_sql, TIME_FORMAT_SAMPLE_ROWS)).rows]


async def is_small_table(database: Database, source: RowSource) -> bool:
    """Return whether `source` is a stored table that is small enough to check every value of a column."""
    if source.is_select or not (source.table.is_stored and database.dialect.has_cheap_reads):
        return False
    with suppress(RequestError):
        return (await database.estimate_row_count(source.table) or 0) <= TIME_FORMAT_FULL_SCAN_ROWS
    return False


async def _reject_differing_orders(
    database: Database, source: RowSource, sql: str, time_format: TimeFormat, is_clean: bool
) -> None:
    """Raise RequestError unless both orders give the same time in every row, as they do for `01/01/2026`."""
    dialect = database.dialect
    readings = (time_format, time_format.swap_day_and_month())
    guarded = [build_time_conversion_sql(dialect, sql, reading) for reading in readings]
    differs_sql = build_sample_sql("1", f"{source.from_sql} WHERE {guarded[0]} <> {guarded[1]}", 1)
    if not (await run_with_error_help(database, differs_sql, 1)).rows:
        return
    can_shorten = is_clean or time_format.unreadable_values
    month_first, day_first = (
        [build_short_time_conversion_sql(dialect, sql, reading) for reading in readings] if can_shorten else guarded
    )
    if time_format.date_pattern.startswith("%d"):
        month_first, day_first = day_first, month_first
    raise RequestError(
        f"The dates in {sql} are ambiguous: the column's values do not settle the order of day and month. "
        f"Set time_column to one of these.\nmonth first: {month_first}\nday first: {day_first}"
    )
