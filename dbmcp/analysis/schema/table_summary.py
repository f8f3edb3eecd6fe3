"""Reads row counts, category values, date ranges and column semantics for a `schema` reply, under short timeouts."""

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from dbmcp.analysis.column_semantics import categories, get_cached_semantics
from dbmcp.analysis.column_semantics.soft_deletes import build_not_deleted_condition_sql
from dbmcp.analysis.column_semantics.time_names import has_time_word
from dbmcp.analysis.sampling import SCHEMA_SAMPLE_ROWS, TABLE_SAMPLE_CELLS
from dbmcp.analysis.schema.probes import ProbeTask, create_probe_tasks, run_probe_tasks
from dbmcp.analysis.schema.sample_queries import TableProbePlanner
from dbmcp.analysis.schema.time_ranges import TimeRangeBuilder, infer_native_time_format
from dbmcp.analysis.table_samples import (
    can_sample_table,
    get_cached_sample,
    get_current_row_count,
    read_table_samples,
)
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.dialect import Dialect
from dbmcp.errors import DbmcpError
from dbmcp.model.catalog import Column, Table, TableName
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, Cell, TypeCategory
from dbmcp.model.semantics import ColumnRole, ColumnSemantics
from dbmcp.model.statistics import ColumnStatistics, CommonValues, TableSummary, TimeRange
from dbmcp.worker import run_in_worker

SUMMARY_TIMEOUT_SECONDS = 0.5  # for each step: samples, inference and probes
EXTRA_STATISTICS_SECONDS = 2.5  # added to the timeout where reads are costly, so only statistics are used
MAX_COLUMNS_PER_TYPE = 20  # per table, for time columns and for category columns
MIN_DIVERSITY_SAMPLE_VALUES = 100

_MODIFICATION_TIME_NAME = re.compile("update|modif|更新|修改", re.IGNORECASE)
_TIME_STORAGE_CATEGORIES = NUMERIC_CATEGORIES | {TypeCategory.TEXT}
_NO_SEMANTICS = ColumnSemantics()

type DisplayedColumns = Sequence[tuple[Table, Sequence[Column]]]
type StatisticsByTable = Mapping[TableName, Mapping[str, ColumnStatistics]]


async def read_displayed_samples(database: Database, tables: Sequence[Table], refresh_oldest: bool) -> None:
    """Update the cached samples of `tables`, which `read_table_summaries` uses. Never raises DbmcpError."""
    refreshed_cells = TABLE_SAMPLE_CELLS if refresh_oldest else 0
    await read_table_samples(database, tables, SUMMARY_TIMEOUT_SECONDS, refreshed_cells=refreshed_cells)


async def read_table_summaries(
    database: Database, displayed_columns: DisplayedColumns, include_modification_times: bool, max_probe_age: float
) -> dict[TableName, TableSummary]:
    """Return a summary of each stored table, with whatever was read before the timeouts. Never raises DbmcpError."""
    stored_tables = [
        (table, columns) for table, columns in displayed_columns if table.is_stored and columns and not table.read_error
    ]
    statistics = await _read_large_table_statistics(database, [table for table, _ in stored_tables])
    summaries = await run_in_worker(lambda: _summarize_semantics(database, stored_tables, statistics))
    if not database.settings.sample_values:
        return summaries
    tasks_by_table = [
        _plan_table_probes(
            database, table, columns, summaries[table.name], statistics.get(table.name, {}), include_modification_times
        )
        for table, columns in stored_tables
    ]
    if database.dialect.has_cheap_reads:
        with suppress(DbmcpError):
            async with enforce_timeout(min(SUMMARY_TIMEOUT_SECONDS, get_remaining_seconds() / 2)):
                await run_probe_tasks(database, [task for tasks in tasks_by_table for task in tasks], max_probe_age)
        for tasks in tasks_by_table:
            for task in tasks:
                _record_task_results(task)
    _remove_repeated_conversions(database, summaries)
    return summaries


async def _read_large_table_statistics(database: Database, tables: Sequence[Table]) -> StatisticsByTable:
    """Return the planner's statistics for the tables that will not be read in full, or {} on an error or a timeout."""
    has_cheap_reads = database.dialect.has_cheap_reads
    large_tables = [table for table in tables if (table.row_estimate or 0) > SCHEMA_SAMPLE_ROWS or not has_cheap_reads]
    if large_tables and database.settings.sample_values:
        timeout_seconds = SUMMARY_TIMEOUT_SECONDS + (0 if has_cheap_reads else EXTRA_STATISTICS_SECONDS)
        with suppress(DbmcpError):
            async with enforce_timeout(min(timeout_seconds, get_remaining_seconds() / 2)):
                return await database.get_statistics(large_tables)
    return {}


def _summarize_semantics(
    database: Database, displayed_columns: DisplayedColumns, statistics: StatisticsByTable
) -> dict[TableName, TableSummary]:
    """Return a summary of each table with the semantics of its columns, as far as they are inferred in time."""
    deadline = time.monotonic() + min(SUMMARY_TIMEOUT_SECONDS, get_remaining_seconds() / 4)
    summaries = {}
    for table, columns in displayed_columns:
        summary = summaries[table.name] = TableSummary()
        has_sample = get_cached_sample(database, table) is not None
        if time.monotonic() > deadline or (can_sample_table(database, table) and not has_sample):
            summary.is_incomplete = True
            continue
        table_semantics = get_cached_semantics(database, table, statistics.get(table.name))
        for column in columns:
            semantics = summary.semantics[column.name] = table_semantics[column.name]
            if semantics.role is ColumnRole.SOFT_DELETE:
                name_sql = database.dialect.identifier_rules.quote_name(column.name)
                condition_sql = build_not_deleted_condition_sql(database.dialect, name_sql, column, semantics)
                summary.not_deleted_conditions[column.name] = condition_sql
    return summaries


def _plan_table_probes(
    database: Database,
    table: Table,
    columns: Sequence[Column],
    summary: TableSummary,
    statistics: Mapping[str, ColumnStatistics],
    include_modification_times: bool,
) -> list[ProbeTask]:
    dialect = database.dialect
    sample = get_cached_sample(database, table)
    values_by_column = sample.decode_columns() if sample else {}
    has_all_rows = bool(sample and sample.has_all_rows)
    builders = _list_range_builders(dialect, table, columns, summary, values_by_column, has_all_rows)
    uniform_values = values_by_column if sample and sample.is_uniform else {}
    time_columns = [builder.column for builder in builders]
    row_count = get_current_row_count(database, table)
    category_columns = [
        column
        for column in columns
        if row_count != 0
        and column not in time_columns
        and not _is_described_by_format(summary.semantics.get(column.name, _NO_SEMANTICS))
        and categories.is_category_candidate(table, column, dialect.expressions.has_static_types)
        and not _has_diverse_values(values_by_column.get(column.name, ()), has_all_rows)
    ]
    # Many schemas have a modification time on every table, and few questions are about it.
    range_builders = [
        builder for builder in builders if include_modification_times or not _is_modification_time(builder.column)
    ]
    for builder in builders:
        if time_range := builder.build_format_without_range():
            summary.columns[builder.column.name] = time_range
    probes = TableProbePlanner(table, dialect, summary, uniform_values).plan_probes(
        range_builders[:MAX_COLUMNS_PER_TYPE],
        category_columns[:MAX_COLUMNS_PER_TYPE],
        statistics,
        row_count,
    )
    return create_probe_tasks(summary, probes, sample)


def _list_range_builders(
    dialect: Dialect,
    table: Table,
    columns: Sequence[Column],
    summary: TableSummary,
    values_by_column: Mapping[str, Sequence[Cell]],
    has_all_rows: bool,
) -> list[TimeRangeBuilder]:
    """Return a builder for each time column, and for each column named as one whose values the sample lacks."""
    builders = []
    for column in columns:
        if column.is_masked or column.enum_labels:
            continue
        semantics = summary.semantics.get(column.name, _NO_SEMANTICS)
        values = set(values_by_column.get(column.name, ()))
        time_format = semantics.time_format
        if column.category in TEMPORAL_CATEGORIES and dialect.expressions.has_static_types:
            time_format = infer_native_time_format(column, values)
        lacks_values = not has_all_rows and values <= {None, "", "0", 0}
        may_be_time = lacks_values and column.category in _TIME_STORAGE_CATEGORIES and has_time_word(column.name)
        if time_format or may_be_time or column.category in TEMPORAL_CATEGORIES:
            builders.append(TimeRangeBuilder(dialect, table, column, time_format, semantics.placeholders))
    return builders


def _is_described_by_format(semantics: ColumnSemantics) -> bool:
    """Return whether the column holds JSON objects or quantities as text, whose common values say less."""
    return bool(semantics.json_paths or (semantics.number_format and semantics.role is ColumnRole.MEASURE))


def _has_diverse_values(values: Sequence[Cell], has_all_rows: bool) -> bool:
    """Return whether the sampled `values` recur so seldom that a probe would find no common values."""
    counts = Counter(str(value).casefold() for value in values if value is not None)
    if counts.total() < MIN_DIVERSITY_SAMPLE_VALUES and not has_all_rows:
        return False
    common_counts = (count for _, count in counts.most_common(categories.MAX_CATEGORY_VALUES) if count > 1)
    return sum(common_counts) < categories.MIN_ROW_COVERAGE / 2 * counts.total()


def _is_modification_time(column: Column) -> bool:
    return column.category in TEMPORAL_CATEGORIES and _MODIFICATION_TIME_NAME.search(column.name) is not None


def _record_task_results(task: ProbeTask) -> None:
    """Record the results of `task`. Those of an earlier call are marked as approximate, since rows may have changed."""
    summary, name = task.summary, task.probe.column_name
    if summary.read_error:
        return
    if task.history.results is None or (name is None and not task.is_finished):
        summary.is_incomplete |= not task.is_finished
        return
    task.probe.record_results(task.history.results)
    if name and not task.is_finished:
        values = summary.columns.get(name)
        if isinstance(values, CommonValues):
            summary.columns[name] = values._replace(is_exact=False, has_more=True)
        elif values:
            summary.columns[name] = values._replace(is_exact=False)


def _remove_repeated_conversions(database: Database, summaries: Mapping[TableName, TableSummary]) -> None:
    """Keep a conversion only on the first of the columns for which it differs in nothing but the column's name."""
    templates = set()
    for summary in summaries.values():
        for name, values in summary.columns.items():
            if isinstance(values, TimeRange) and values.conversion_sql:
                name_pattern = rf"(?<!\w){re.escape(database.dialect.identifier_rules.quote_name(name))}(?![\w(])"
                template = re.sub(name_pattern, "", values.conversion_sql)
                if template in templates:
                    summary.columns[name] = values._replace(conversion_sql="")
                templates.add(template)
