"""Writes results as an Excel workbook, with one sheet for each."""

import gc
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

lazy import xlsxwriter

from dbmcp.analysis.export.spool import ExportTable
from dbmcp.analysis.export.xlsx_cells import MAX_COLUMN_WIDTH, ColumnConverter
from dbmcp.errors import RequestError
from dbmcp.model.rows import ResultColumn, Row
from dbmcp.render.formats import CsvFormat
from dbmcp.render.text import format_count, get_display_width

# Excel's limits.
MAX_SHEET_ROWS = 1_048_575  # excluding the header
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_LENGTH = 32_767

MAX_SHEET_NAME_LENGTH = 28  # Excel's 31, less a suffix such as " 10"

_INEXACT_VALUE_NOTES = {
    "number": "that Excel would round saved as text, which SUM skips; round() avoids that",
    "time": "saved as text, since Excel has no time zones, microseconds or dates before March 1900; cast to avoid that",
}


def write_xlsx(path: Path, tables: Sequence[ExportTable]) -> list[str]:
    """Write an Excel workbook, and return notes on the numbers and times that were saved as text to stay exact.

    Raise RequestError if the number of columns or the length of a cell exceeds Excel's limit.
    """
    if any(len(table.columns) > MAX_SHEET_COLUMNS for table in tables):
        raise RequestError(f"A sheet holds at most {MAX_SHEET_COLUMNS} columns. Export to .csv or .jsonl.")
    with path.open("wb") as file:
        outcome = _write_workbook(file, path.parent, tables)
        if isinstance(outcome, OSError):
            gc.collect()  # A workbook that failed to close releases its temporary files only when it is collected.
            raise outcome
    return [f"{format_count(count, noun)} {_INEXACT_VALUE_NOTES[noun]}" for noun, count in outcome.items()]


def build_sheet_names(table_names: Sequence[str]) -> list[str]:
    """Return a valid, unique sheet name for each of `table_names`, which may be empty strings."""
    sheet_names: dict[str, str] = {}  # Excel ignores letter case, and reserves "History".
    for number, table_name in enumerate(table_names, 1):
        name = re.sub(r"\W+", "_", table_name)[:MAX_SHEET_NAME_LENGTH] or f"Sheet{number}"
        if name.lower() in (*sheet_names, "history"):
            name = f"{name} {number}"
        sheet_names[name.lower()] = name
    return list(sheet_names.values())


def _write_workbook(file: BinaryIO, temporary_directory: Path, tables: Sequence[ExportTable]) -> Counter[str] | OSError:
    """Return how many numbers and times were written as text, or the error if the workbook could not be closed.

    That happens if the disk is full, or if a cancelled export has removed `temporary_directory`. The error is a copy
    without a traceback, which would keep the workbook alive.
    """
    options = {"constant_memory": True, "tmpdir": temporary_directory, "use_zip64": True}
    inexact_counts: Counter[str] = Counter()
    try:
        # Only close() closes the workbook's temporary files, so it runs after an error too.
        with xlsxwriter.Workbook(file, options) as workbook:
            get_format = cache(lambda number_format: workbook.add_format({"num_format": number_format}))
            header_format = workbook.add_format({"bold": True})
            for table in tables:
                sheet = workbook.add_worksheet(table.name)
                sheet.freeze_panes(1, 0)
                for index, column in enumerate(table.columns):
                    _check_cell_length(column.name, 0, column)
                    sheet.write_string(0, index, column.name, header_format)
                inexact_counts += _write_rows(sheet, table, get_format)
    except xlsxwriter.exceptions.FileCreateError as error:
        return OSError(*error.args[0].args)
    return inexact_counts


def _write_rows(sheet: Any, table: ExportTable, get_format: Callable[[str], Any]) -> Counter[str]:
    """Write the rows, fit the columns to them, and return how many numbers and times were written as text."""
    batches = filter(None, table.batches)
    first_batch = next(batches, [])
    scales = table.decimal_scales or [0] * len(table.columns)
    converters = [
        ColumnConverter(column.category, scales[index], [row[index] for row in first_batch])
        for index, column in enumerate(table.columns)
    ]
    row_number = 0
    for batch in chain([first_batch], batches):
        converted_columns = map(ColumnConverter.convert_cells, converters, zip(*batch, strict=True), strict=False)
        for row in zip(*converted_columns, strict=True):
            row_number += 1
            for index, (value, number_format) in enumerate(row):
                if isinstance(value, str):
                    _check_cell_length(value, row_number, table.columns[index])
                    sheet.write_string(row_number, index, value)
                elif isinstance(value, bool):
                    sheet.write_boolean(row_number, index, value)
                elif value is not None:
                    sheet.write_number(row_number, index, value, get_format(number_format) if number_format else None)
    for index, (column, converter) in enumerate(zip(table.columns, converters, strict=True)):
        width = max(converter.width, get_display_width(column.name))
        sheet.set_column(index, index, min(width, MAX_COLUMN_WIDTH) + 2)
    return sum((converter.inexact_counts for converter in converters), Counter())


def _check_cell_length(text: str, row_number: int, column: ResultColumn) -> None:
    """Raise RequestError if `text` is too long for a cell. Excel counts UTF-16 code units."""
    if 2 * len(text) > MAX_CELL_LENGTH and len(text.encode("utf-16-le")) > 2 * MAX_CELL_LENGTH:
        location = f"Row {row_number}, column {column.name[:100]!r}," if row_number else "A column's name"
        raise RequestError(
            f"{location} has more than the {MAX_CELL_LENGTH} characters that a sheet's cell holds "
            "(an emoji counts as two). Export to .csv or .jsonl, or use substr()."
        )


def format_xlsx_preview(columns: Sequence[ResultColumn], rows: Sequence[Row]) -> list[str]:
    """Return the header and `rows` as CSV lines, because a workbook is binary."""
    return [*CsvFormat().format_header(columns), *CsvFormat().format_rows(columns, rows)]
