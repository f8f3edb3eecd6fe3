"""Reads each visible sheet of a workbook as a table."""

import datetime
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from dbmcp.engines.duckdb.files import limits
from dbmcp.engines.duckdb.files.limits import UnreadableFileError
from dbmcp.engines.duckdb.files.loader import LoadedTable, Loader
from dbmcp.engines.duckdb.files.readers.csv_dialect import CsvDialect
from dbmcp.engines.duckdb.files.readers.delimited import DelimitedReader, write_csv_file
from dbmcp.engines.duckdb.files.readers.padded_numbers import CellFormats, apply_padded_format, read_padded_formats

_MAX_EXACT_INTEGER = 10**15  # a spreadsheet keeps 15 digits


def read_workbook(loader: Loader, path: Path) -> dict[str, LoadedTable]:
    """Return a table for each visible sheet that is not empty, by the sheet's name."""
    is_xlsx = zipfile.is_zipfile(path)
    if is_xlsx:
        _check_archive_size(path)
    notes = []
    tables = {}
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            if len(names) < len(sheets):
                notes.append(f"hidden sheets skipped: {len(sheets) - len(names)}")
            for name in names:
                if table := _read_sheet(loader, workbook, name, path if is_xlsx else None):
                    tables[name] = replace(table, notes=(*table.notes, *notes))
    except PasswordError as error:
        raise UnreadableFileError("it is protected by a password. Save a copy without one.") from error
    except CalamineError as error:
        raise UnreadableFileError("it is damaged, or is not a workbook. Open it and save it as xlsx.") from error
    if not tables:
        raise UnreadableFileError("it has no visible sheet with data. Fill or unhide a sheet.")
    return tables


def _check_archive_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        expanded_bytes = sum(member.file_size for member in archive.infolist())
        limits.check_expanded_size(expanded_bytes, path.stat().st_size, limits.MAX_WORKBOOK_BYTES)
        if archive.testzip():  # also fails if a member is larger than it declares
            raise zipfile.BadZipFile


def _read_sheet(loader: Loader, workbook: CalamineWorkbook, name: str, xlsx_path: Path | None) -> LoadedTable | None:
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        limits.check_column_count(sheet.width)
        cells = _SheetCells(sheet, read_padded_formats(xlsx_path, name) if xlsx_path else {})
        path = write_csv_file(loader, cells.iterate_rows()) if sheet.start else None
        if path is None or not cells.has_value:
            return None
        table = DelimitedReader(loader, path, CsvDialect(), frozenset(cells.fraction_indexes)).read_table()
    except CalamineError, ExpatError, ParseError, KeyError:
        return LoadedTable(read_error="a sheet is damaged or spans over 100M cells. Delete stray cells, or use CSV.")
    except UnreadableFileError as error:
        return LoadedTable(read_error=str(error))
    return replace(table, notes=(*table.notes, *sorted(cells.notes)))


class _SheetCells:
    """Formats the cells of a sheet as text, and records what the text does not show."""

    def __init__(self, sheet: CalamineSheet, padded_formats: CellFormats) -> None:
        self._sheet = sheet
        self._padded_formats = padded_formats
        self.fraction_indexes: set[int] = set()
        self.notes: set[str] = set()
        self.has_value = False

    def iterate_rows(self) -> Iterator[Sequence[str]]:
        first_column = (self._sheet.start or (0, 0))[1]
        merges_by_row: dict[int, list[tuple[int, int]]] = {}
        for (top, left), (bottom, _) in self._sheet.merged_cell_ranges:
            if first_column <= left < first_column + self._sheet.width:
                merges_by_row.setdefault(top, []).append((left - first_column, bottom))
        merged_labels: dict[int, tuple[str, int]] = {}  # the text and the last row, by column
        # The iterator starts at the sheet's first row, but at the first column that is used.
        rows: Iterator[Sequence[object]] = self._sheet.iter_rows(preserve_errors=True)
        for row_index, cells in enumerate(rows):
            row = [cell if type(cell) is str else self._format_cell(cell, index) for index, cell in enumerate(cells)]
            if self._padded_formats:
                self._pad_numbers(row, row_index, first_column)
            merged_labels = {index: label for index, label in merged_labels.items() if label[1] >= row_index}
            if any(row):
                self.has_value = True
                for index, (text, _) in merged_labels.items():
                    row[index] = text
                    self.notes.add("merged labels are repeated in each row")
            for index, bottom in merges_by_row.get(row_index, ()):
                # A repeated number would be counted several times in a sum.
                if row[index] and not isinstance(cells[index], int | float):
                    merged_labels[index] = row[index], bottom
            yield row if any(row) else ()

    def _pad_numbers(self, row: list[str], row_index: int, first_column: int) -> None:
        for index, text in enumerate(row):
            number_format = self._padded_formats.get((row_index, first_column + index))
            if number_format and text.isdecimal():
                row[index] = apply_padded_format(int(text), number_format)

    def _format_cell(self, cell: object, index: int) -> str:
        match cell:
            case float() if abs(cell) >= _MAX_EXACT_INTEGER:
                self.fraction_indexes.add(index)
                if abs(cell) < 2**53 and cell.is_integer():
                    return f"{cell:.0f}"
                self.notes.add("the workbook rounds numbers of over 15 digits; store long identifiers as text")
                return repr(cell)
            case float():
                if not cell.is_integer():
                    self.fraction_indexes.add(index)
                return f"{cell:.15g}"  # as a spreadsheet displays it: 0.1 + 0.2 is 0.3
            case CellError():
                self.notes.add("error cells are read as NULL")
                return ""
            case datetime.timedelta():
                minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
                return f"{'-' if cell.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        return str(cell)
