"""Creates one table of a scratch database, from another engine's rows or from an Arrow stream."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import duckdb

from dbmcp.engines.duckdb.connection import Cursor
from dbmcp.engines.duckdb.dialect import DIALECT
from dbmcp.engines.duckdb.queries import BoundQuery, stream_rows
from dbmcp.engines.duckdb.scratch.conversions import (
    ColumnConversions,
    build_scale_sql,
    list_conversions,
    list_untyped_conversions,
)
from dbmcp.engines.duckdb.scratch.row_file import RowFile
from dbmcp.model.combination import LoadedTable, SourceTypes
from dbmcp.model.rows import ResultColumn, TypeCategory
from dbmcp.result_collector import ResultCollector
from dbmcp.worker import run_in_worker

SAMPLE_ROWS = 2_000
PREVIEW_ROWS = 3
PREVIEW_BYTES = 10_000
# DuckDB caches what it has written until it reaches its memory limit. It needs one row group for each thread.
BASE_MEMORY_MEGABYTES = 96
MEMORY_MEGABYTES_PER_COLUMN = 8
BUFFERED_ROW_COUNT = 8_192  # DuckDB holds several vectors of 2,048 rows, whatever their size
MAX_MEMORY_MEGABYTES = 2_000
LOADER_THREAD_COUNT = 2

_INEXACT_VALUE_MARKER = "dbmcp: inexact value"


class ScratchTable:
    """Implements the ScratchTable protocol."""

    def __init__(self, name: str, row_path: Path, use_loader: Callable[[], AbstractContextManager[Cursor]]) -> None:
        self.row_sink = RowFile(row_path)
        self._name_sql = DIALECT.identifier_rules.quote_name(name)
        self._use_loader = use_loader

    @property
    def columns(self) -> Sequence[ResultColumn]:
        return self.row_sink.columns

    async def load_rows(self, source_types: SourceTypes) -> LoadedTable:
        self.row_sink.flush()
        return await run_in_worker(lambda: self._convert_row_file(source_types))

    def load_arrow_stream(self, stream: object) -> LoadedTable:
        with self._use_loader() as loader:
            _set_loader_limits(loader, MAX_MEMORY_MEGABYTES)  # The size of a row is unknown.
            loader.register("dbmcp$stream", loader.from_arrow(stream))
            self._create_table(loader, '* FROM "dbmcp$stream"')
            loader.unregister("dbmcp$stream")
            return self._describe_table(loader)

    def _convert_row_file(self, source_types: SourceTypes) -> LoadedTable:
        with self._use_loader() as loader:
            _set_loader_limits(loader, self._estimate_memory_megabytes())
            from_sql = self._build_row_source_sql()
            conversions = self._list_conversions(loader, from_sql, source_types)
            # The choices for a sample nearly always apply to all rows, which saves a pass over them.
            choices = _choose_exact_conversions(loader, f"(FROM {from_sql} LIMIT {SAMPLE_ROWS})", conversions)
            try:
                self._create_converted_table(loader, from_sql, choices)
            except duckdb.InvalidInputException as error:
                if _INEXACT_VALUE_MARKER not in str(error):
                    raise
                choices = _choose_exact_conversions(loader, from_sql, conversions)
                self._create_converted_table(loader, from_sql, choices)
            self.row_sink.path.unlink()
            table = self._describe_table(loader)
        for column, loaded_column, choice, (_, problem) in zip(
            self.columns, table.preview.columns, choices, conversions, strict=True
        ):
            if column.name and loaded_column.name != column.name:
                table.preview.notes.append(f"a further column named {column.name} is {loaded_column.name}")
            if problem and not choice:
                table.preview.notes.append(f"{loaded_column.name} stays text, since {problem} in the input")
        return table

    def _build_row_source_sql(self) -> str:
        """Return a subquery that has each column of the row file as text, named c0, c1 and so on."""
        columns_sql = ", ".join(f"cells[{index + 1}] AS c{index}" for index in range(len(self.columns)))
        return (
            f"(SELECT {columns_sql} FROM read_json({DIALECT.identifier_rules.quote_literal(str(self.row_sink.path))}, "
            "format = 'newline_delimited', records = false, columns = {cells: 'VARCHAR[]'}, hive_partitioning = false, "
            f"maximum_object_size = {max(2**20, self.row_sink.max_line_bytes)}))"
        )

    def _list_conversions(self, loader: Cursor, from_sql: str, source_types: SourceTypes) -> list[ColumnConversions]:
        categories = source_types.declared_categories or [column.category for column in self.columns]
        decimal_indexes = [index for index, category in enumerate(categories) if category is TypeCategory.DECIMAL]
        scale_aggregates = [build_scale_sql(f"c{index}") for index in decimal_indexes]
        scales = dict(zip(decimal_indexes, _fetch_aggregates(loader, from_sql, scale_aggregates), strict=True))
        conversions = []
        for index, category in enumerate(categories):
            scale = scales.get(index, 0)
            if source_types.declared_categories:
                value_types = self.row_sink.get_value_types(index)
                conversions.append(list_untyped_conversions(f"c{index}", value_types, category, scale))
            else:
                conversions.append(list_conversions(f"c{index}", category, scale, source_types.timezone))
        return conversions

    def _create_converted_table(self, loader: Cursor, from_sql: str, choices: Sequence[str | None]) -> None:
        """Create the table with each column converted by its choice, or as text. It fails at an inexact value."""
        columns_sql = []
        for index, (column, choice) in enumerate(zip(self.columns, choices, strict=True)):
            value_sql = f"c{index}"
            if choice:
                value_sql = (
                    f"coalesce({choice}, CASE WHEN c{index} IS NOT NULL THEN error('{_INEXACT_VALUE_MARKER}') END)"
                )
            name_sql = DIALECT.identifier_rules.quote_name(column.name or f"column{index + 1}")
            columns_sql.append(f"{value_sql} AS {name_sql}")
        self._create_table(loader, f"{', '.join(columns_sql)} FROM {from_sql}")

    def _estimate_memory_megabytes(self) -> int:
        buffered_megabytes = self.row_sink.max_line_bytes * BUFFERED_ROW_COUNT // 10**6
        return BASE_MEMORY_MEGABYTES + MEMORY_MEGABYTES_PER_COLUMN * len(self.columns) + buffered_megabytes

    def _create_table(self, loader: Cursor, select_sql: str) -> None:
        loader.execute(f"CREATE TABLE {self._name_sql} AS SELECT {select_sql}")

    def _describe_table(self, loader: Cursor) -> LoadedTable:
        (row_count,) = _fetch_aggregates(loader, self._name_sql, ["count(*)"])
        collector = ResultCollector(PREVIEW_ROWS, PREVIEW_BYTES)
        with loader.cursor() as cursor:  # The collector leaves the result unfinished, which blocks its connection.
            stream_rows(BoundQuery(cursor, f"(FROM {self._name_sql})", ()), collector, PREVIEW_ROWS + 1)
        return LoadedTable(row_count, collector.result)


def _set_loader_limits(loader: Cursor, memory_megabytes: int) -> None:
    memory_limit = f"{min(memory_megabytes, MAX_MEMORY_MEGABYTES)}MB"
    loader.execute(f"SET threads = {LOADER_THREAD_COUNT}; SET memory_limit = '{memory_limit}'")


def _choose_exact_conversions(
    loader: Cursor, from_sql: str, conversions: Sequence[ColumnConversions]
) -> list[str | None]:
    """Return for each column the first conversion that applies to all of its values, or None."""
    candidates = [(index, sql) for index, column in enumerate(conversions) for sql in column.candidates_sql]
    failure_counts = _fetch_aggregates(
        loader, from_sql, [f"count(c{index}) - count({sql})" for index, sql in candidates]
    )
    choices: list[str | None] = [None] * len(conversions)
    for (index, sql), failure_count in zip(candidates, failure_counts, strict=True):
        if not failure_count and not choices[index]:
            choices[index] = sql
    return choices


def _fetch_aggregates(loader: Cursor, from_sql: str, aggregates_sql: Sequence[str]) -> Sequence[int]:
    if not aggregates_sql:
        return ()
    (row,) = loader.execute(f"SELECT {', '.join(aggregates_sql)} FROM {from_sql}").fetchall()
    return row
