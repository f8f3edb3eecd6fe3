"""Exports entire results to a file. Rows are spooled first, so that a slow writer does not hold the connection."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis import hints
from dbmcp.analysis.export.decimal_scales import find_decimal_scales
from dbmcp.analysis.export.output_directory import Workspace, move_without_overwriting, resolve_output_path
from dbmcp.analysis.export.spool import ExportTable, Spool
from dbmcp.analysis.export.writers import WRITERS, FormatWriter
from dbmcp.analysis.export.xlsx import build_sheet_names
from dbmcp.database import Database
from dbmcp.errors import PolicyError, RequestError
from dbmcp.guard import Statement
from dbmcp.model.cells import clip_cell
from dbmcp.model.rows import QueryResult
from dbmcp.worker import run_in_worker

PROGRESS_INTERVAL_SECONDS = 0.5
MAX_PREVIEW_CELL_LENGTH = 60  # characters


class ExportedSheet(NamedTuple):
    """What one statement contributed to the file."""

    name: str
    row_count: int
    preview: QueryResult  # the first rows, with the database's warnings
    preview_lines: list[str]  # the preview's rows in the file's format


class ExportResult(NamedTuple):
    """The file that an export wrote."""

    path: Path
    sheets: list[ExportedSheet]  # one for each statement
    notes: list[str]


async def export_statements(
    database: Database,
    statements: Sequence[Statement],
    export_directory: Path,
    file_name: str,
    report_progress: Callable[[float, str], Awaitable[None]],
) -> ExportResult:
    """Write all rows of `statements` to the new file `file_name` in `export_directory`, and return the result.

    Raise PolicyError if the path is outside `export_directory`. Raise RequestError if `file_name` is invalid or exists,
    a query fails, a size limit is exceeded, or the file cannot be written.
    """
    names = build_sheet_names([_get_first_table_name(s) if len(statements) > 1 else "" for s in statements])
    spools: list[Spool] = []
    try:
        path = resolve_output_path(export_directory, file_name)
        writer = WRITERS[path.suffix.lower()]
        if len(statements) > 1 and not writer.is_workbook:
            raise PolicyError(f"a {path.suffix} file takes one statement. Send them one at a time, or use .xlsx.")
        with Workspace(export_directory, path.parent) as workspace:
            reporter = asyncio.create_task(_report_progress_periodically(spools, report_progress))
            try:
                for number, statement in enumerate(statements, 1):
                    spools.append(Spool(workspace.spool_file, writer.max_rows))
                    await _spool_rows(database, statement, spools[-1], number if len(statements) > 1 else None)
                    if writer.is_workbook:
                        spools[-1].decimal_scales = await find_decimal_scales(database, statement, spools[-1].columns)
                notes = await run_in_worker(lambda: _write_temporary_output(writer, workspace, names, spools))
            finally:
                for spool in spools:
                    spool.cancel()  # A thread cannot be cancelled, so its next use of the spool raises instead.
                if not reporter.done():  # Cancelling a failed task would keep asyncio from logging its exception.
                    reporter.cancel()
            move_without_overwriting(workspace.temporary_output_path, path)
    except OSError as error:
        raise RequestError(
            f"Cannot write {file_name[:200]} in {export_directory}: {error.strerror}. Nothing was saved."
        ) from None
    # Each row counts once when read and once when written, and the final value must exceed all earlier ones.
    row_count = sum(spool.rows_read for spool in spools)
    await report_progress(2 * row_count + 1, f"{row_count} rows saved")
    sheets = [_summarize_sheet(name, spool, writer) for name, spool in zip(names, spools, strict=True)]
    return ExportResult(path, sheets, notes)


def _get_first_table_name(statement: Statement) -> str:
    table = statement.tree.find(exp.Table)
    return table.name if table else ""


async def _spool_rows(database: Database, statement: Statement, spool: Spool, statement_number: int | None) -> None:
    try:
        warnings = await database.stream_rows(statement, spool)
        if not spool.columns:
            raise RequestError("The result has no columns, so there is nothing to save. Select at least one.")
    except RequestError as error:
        failure = await hints.add_error_help(database, statement.text, statement, error)
        if statement_number:
            failure.args = (f"Statement {statement_number}: {failure.args[0]}",)
        raise failure from None
    spool.preview.result.notes += warnings


def _write_temporary_output(
    writer: FormatWriter, workspace: Workspace, names: Sequence[str], spools: Sequence[Spool]
) -> list[str]:
    tables = [
        ExportTable(name, spool.columns, spool.iter_batches(), spool.decimal_scales)
        for name, spool in zip(names, spools, strict=True)
    ]
    try:
        return writer.write(workspace.temporary_output_path, tables)
    finally:
        # The call has ended, and could not remove the files that this thread still had open.
        if spools[0].is_cancelled:
            workspace.remove_directory()


def _summarize_sheet(name: str, spool: Spool, writer: FormatWriter) -> ExportedSheet:
    preview = spool.preview.result
    first_rows = [[clip_cell(cell, MAX_PREVIEW_CELL_LENGTH) for cell in row] for row in preview.rows]
    return ExportedSheet(name, spool.rows_read, preview, writer.format_preview(preview.columns, first_rows))


async def _report_progress_periodically(
    spools: Sequence[Spool], report_progress: Callable[[float, str], Awaitable[None]]
) -> None:
    last_progress = 0
    while True:
        await asyncio.sleep(PROGRESS_INTERVAL_SECONDS)
        rows_read = sum(spool.rows_read for spool in spools)
        rows_written = sum(spool.rows_written for spool in spools)
        # MCP requires each progress value to be larger than the previous one.
        if rows_read + rows_written > last_progress:
            last_progress = rows_read + rows_written
            await report_progress(last_progress, f"{rows_read} rows read, {rows_written} written")
