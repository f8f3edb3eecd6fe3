"""The writer for each file extension, and those for CSV and JSON Lines. Each writer returns its notes."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dbmcp.analysis.export.spool import ExportTable
from dbmcp.analysis.export.xlsx import MAX_SHEET_ROWS, format_xlsx_preview, write_xlsx
from dbmcp.model.cells import format_cell, to_json_value
from dbmcp.model.rows import Cell, ResultColumn, Row, TypeCategory
from dbmcp.render.formats import (
    encode_compact_json,
    escape_ambiguous_lines,
    escape_json_separators,
    quote_ambiguous_first_cell,
    quote_csv_field,
)
from dbmcp.render.text import format_count

# Semicolons and tabs are quoted, because some spreadsheets split on them and would run a formula after one.
# Blank strings are quoted, because readers skip a blank line.
_NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]|\A\s*\Z')
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-(\d+(\.\d+)?([eE][-+]?\d+)?|Infinity)")
# Searches all cells of a column at once, with a NUL before and after each cell.
_COLUMN_NEEDS_ESCAPING = re.compile(r'[,;"\t\r\n]|\0[\0\s=+\-@＝＋－＠]')


class FormatWriter(NamedTuple):
    """The functions and the row limit of one file format. `write` returns notes for the reply."""

    write: Callable[[Path, Sequence[ExportTable]], list[str]]
    format_preview: Callable[[Sequence[ResultColumn], Sequence[Row]], list[str]]
    max_rows: int | None = None
    is_workbook: bool = False  # whether `write` takes several tables, and formats numbers


class _CsvEncoder:
    """Encodes NULL as an empty field and the empty string as a quoted one, and escapes spreadsheet formulas.

    The csv module is not used, because it does not distinguish NULL from the empty string.
    """

    def __init__(self, column_count: int) -> None:
        self._null = '""' if column_count == 1 else ""  # Readers skip a blank line.
        self.null_count = 0
        self.formula_count = 0

    def encode_column(self, cells: Sequence[Any]) -> Iterable[str]:
        """Return the CSV fields for one column's `cells`, with fast paths for numbers and plain strings."""
        types = set(map(type, cells))
        if types <= {int, float}:
            return map(str, cells)
        if types == {str} and not _COLUMN_NEEDS_ESCAPING.search("\0".join(["", *cells, ""])):
            return cells
        return list(map(self.encode_cell, cells))

    def encode_cell(self, cell: Cell) -> str:
        """Return the CSV field for `cell`, and count it if it is NULL or an escaped formula."""
        if cell is None:
            self.null_count += 1
            return self._null
        text = format_cell(cell)
        if isinstance(cell, str) and _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text):
            self.formula_count += 1
            text = "'" + text
        return quote_csv_field(text) if _NEEDS_QUOTES.search(text) else text


def write_csv(path: Path, tables: Sequence[ExportTable]) -> list[str]:
    """Write a CSV file, and return notes on the values that it does not represent exactly."""
    ((_, columns, batches, _),) = tables
    encoder = _CsvEncoder(len(columns))
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(encoder.encode_cell(column.name) for column in columns) + "\r\n")
        for batch in filter(None, batches):
            encoded_columns = map(encoder.encode_column, zip(*batch, strict=True))
            file.write("\r\n".join(map(",".join, zip(*encoded_columns, strict=True))) + "\r\n")
    notes = []
    if encoder.formula_count:
        cell_count = format_count(encoder.formula_count, "cell")
        notes.append(f"{cell_count} that a spreadsheet would run got a leading '; .xlsx and .jsonl are exact")
    if encoder.null_count and len(columns) == 1:
        notes.append(f'{format_count(encoder.null_count, "NULL")} saved as "", like empty text; .jsonl is exact')
    return notes


def format_csv_preview(columns: Sequence[ResultColumn], rows: Sequence[Row]) -> list[str]:
    """Return the header and `rows` as CSV lines, escaped so that no cell can be mistaken for a part of the reply."""
    encoder = _CsvEncoder(len(columns))

    def format_preview_cell(cell: Cell) -> str:
        encoded = encoder.encode_cell(cell)
        text = encoded[1:-1].replace('""', '"') if encoded.startswith('"') else encoded
        escaped = escape_ambiguous_lines(text)
        return encoded if escaped == text else quote_csv_field(escaped)

    header: Row = [column.name for column in columns]
    return [quote_ambiguous_first_cell(",".join(map(format_preview_cell, row))) for row in (header, *rows)]


def write_json_lines(path: Path, tables: Sequence[ExportTable]) -> list[str]:
    """Write a JSON Lines file, and return a note if duplicate column names were renamed."""
    ((_, columns, batches, _),) = tables
    with path.open("w", encoding="utf-8", newline="") as file:
        for batch in batches:
            file.writelines(line + "\n" for line in format_json_lines(columns, batch))
    renamed_keys = [key for key, column in zip(_make_unique_keys(columns), columns, strict=True) if key != column.name]
    return [f"columns that shared a name were saved as {', '.join(renamed_keys)}"] if renamed_keys else []


def format_json_lines(columns: Sequence[ResultColumn], rows: Sequence[Row]) -> list[str]:
    """Return one JSON object for each of `rows`, keyed by column name."""
    keys = _make_unique_keys(columns)
    categories = [column.category for column in columns]
    if TypeCategory.NESTED not in categories:
        return [
            encode_compact_json(dict(zip(keys, map(to_json_value, row, categories, strict=True), strict=True)))
            for row in rows
        ]

    encoded_keys = list(map(encode_compact_json, keys))

    def format_member(encoded_key: str, cell: Cell, category: TypeCategory) -> str:
        # Nested JSON is copied as text, since parsing it would round its decimals. A clipped cell is not JSON.
        is_json = category is TypeCategory.NESTED and type(cell) is str
        value = escape_json_separators(str(cell)) if is_json else encode_compact_json(to_json_value(cell, category))
        return f"{encoded_key}:{value}"

    return ["{" + ",".join(map(format_member, encoded_keys, row, categories, strict=True)) + "}" for row in rows]


def _make_unique_keys(columns: Sequence[ResultColumn]) -> list[str]:
    keys: dict[str, None] = {}
    for column in columns:
        key = column.name
        suffix = 1
        while key in keys:
            suffix += 1
            key = f"{column.name}_{suffix}"
        keys[key] = None
    return list(keys)


WRITERS = {
    ".csv": FormatWriter(write_csv, format_csv_preview),
    ".jsonl": FormatWriter(write_json_lines, format_json_lines),
    ".xlsx": FormatWriter(write_xlsx, format_xlsx_preview, MAX_SHEET_ROWS, is_workbook=True),
}
