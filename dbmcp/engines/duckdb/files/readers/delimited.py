"""Reads CSV files, and sheets that were written as CSV."""

import csv
import io
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb

from dbmcp.engines.duckdb.files import layout, limits
from dbmcp.engines.duckdb.files.column_types import write_typed_table
from dbmcp.engines.duckdb.files.column_types.inference import CellOrigin, ColumnType, TextColumn
from dbmcp.engines.duckdb.files.encoding import convert_to_utf8
from dbmcp.engines.duckdb.files.limits import UnreadableFileError
from dbmcp.engines.duckdb.files.loader import LoadedTable, Loader
from dbmcp.engines.duckdb.files.names import assign_column_names
from dbmcp.engines.duckdb.files.readers.csv_dialect import NO_SEPARATOR, CsvDialect, choose_dialect
from dbmcp.engines.duckdb.files.readers.totals import TotalRow, find_total_row, is_sum_of_rows
from dbmcp.engines.duckdb.files.sql_text import quote_literal, quote_literals, quote_name

_SAMPLE_BYTES = 2**16
_FAST_OPTIONS = "buffer_size = 4200000"  # smaller than the default, which divides the work among threads unevenly
_ROBUST_OPTIONS = f"parallel = false, max_line_size = {limits.MAX_ROW_BYTES}, buffer_size = {2 * limits.MAX_ROW_BYTES}"
_MAX_FOOTER_ROW_COUNT = 20
_MAX_HEAD_LINE_COUNT = 10_000  # bounds the search for the header among blank rows


def read_csv_file(loader: Loader, path: Path) -> LoadedTable:
    path, notes = convert_to_utf8(loader, path)
    with path.open(encoding="utf-8", newline="\n") as file:
        sample = file.read(_SAMPLE_BYTES) + file.readline(limits.MAX_ROW_BYTES)
    if sample.lstrip().lower().startswith(("<!doctype", "<html", "<?xml")):
        raise UnreadableFileError("it contains HTML or XML, not CSV. Export or download it again.")
    dialect, start_offset = choose_dialect(sample)
    table = DelimitedReader(loader, path, dialect).read_table(start_offset)
    has_one_column = dialect.separator == NO_SEPARATOR
    if has_one_column and " " in sample.partition("\n")[0].strip():
        notes += ("one column, since no comma, semicolon, tab or | separates the header",)
    return replace(table, notes=notes + table.notes, has_one_column=has_one_column)


def write_csv_file(loader: Loader, rows: Iterable[Sequence[str]]) -> Path:
    """Write `rows` to a new private file in the default CsvDialect."""
    path = loader.create_path()
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for batch in itertools.batched(rows, 1000, strict=False):
            loader.check_interrupted()
            writer.writerows(batch)
    return path


@dataclass(frozen=True, slots=True)
class _DataStart:
    offset: int
    line_count: int  # of the lines above it


class DelimitedReader:
    """Reads one private UTF-8 file, and modifies it in doing so."""

    def __init__(
        self, loader: Loader, path: Path, dialect: CsvDialect, number_indexes: frozenset[int] = frozenset()
    ) -> None:
        """`number_indexes` has the columns in which `.` is known to be the decimal separator."""
        self._loader = loader
        self._path = path
        self._dialect = dialect
        self._number_indexes = number_indexes
        self._headers: layout.Row = ()
        self._notes: list[str] = []

    def read_table(self, start_offset: int = 0) -> LoadedTable:
        data_start = self._remove_header(start_offset)
        total_row = self._remove_footer(data_start.offset)
        try:
            table = self._write_table(self._build_relation(self._path, self._dialect, _FAST_OPTIONS), total_row)
            if self._dialect.has_unquoted_na:
                self._notes.append("unquoted NA is read as NULL")
        except duckdb.InvalidInputException, duckdb.NotImplementedException:
            # DuckDB's lenient modes drop rows silently, for example after an unclosed quote.
            regular_path = self._write_regular_rows(data_start)
            relation = self._build_relation(regular_path, CsvDialect(), _ROBUST_OPTIONS)
            table = self._write_table(relation, total_row)
        return replace(table, notes=(*self._notes, *table.notes))

    def _remove_header(self, start_offset: int) -> _DataStart:
        """Find the header, and overwrite it and all above it with blank lines."""
        with self._path.open("r+b") as file:
            file.seek(start_offset)
            reader = self._dialect.create_reader(line.decode() for line in _read_lines(file))
            rows: list[layout.Row] = []
            starts = [_DataStart(start_offset, int(start_offset > 0))]
            filled_row_count = 0
            for row in reader:
                rows.append([cell.strip() for cell in row])
                limits.check_column_count(len(row))
                starts.append(_DataStart(file.tell(), starts[0].line_count + reader.line_num))
                filled_row_count += any(rows[-1])
                if filled_row_count == layout.HEAD_ROW_COUNT or len(rows) == _MAX_HEAD_LINE_COUNT:
                    break
            if not filled_row_count:
                raise UnreadableFileError("it is empty. Export it again, or remove it.")
            header = layout.find_header(rows)
            file.seek(0)
            has_unpaired_quote = file.read(starts[header.data_index].offset).count(self._dialect.quote.encode()) % 2
            if has_unpaired_quote and starts[header.data_index].line_count > starts[0].line_count + header.data_index:
                raise UnreadableFileError("its header has an unclosed quote. Close or remove the quote.")
            file.seek(0)
            file.write(b"\n" * starts[header.data_index].offset)
        self._headers = header.cells
        if self._dialect.separator == "\t" and layout.has_row_names(header.cells, rows[header.data_index :]):
            self._headers = ["", *header.cells]
            self._notes.append("the header is one field short, so the first column is read as row names")
        if header.title_row_count:
            self._notes.append(f"title rows skipped: {header.title_row_count}")
        if header.has_unit_row:
            self._notes.append("a row of units below the header is skipped")
        if not any(header.cells):
            self._notes.append("no header row, since the first row looks like data")
        return starts[header.data_index]

    def _remove_footer(self, data_offset: int) -> TotalRow | None:
        """Truncate the file below the data. Return the last row if it may hold totals; it is also cut."""
        with self._path.open("r+b") as file:
            end_offset = file.seek(0, io.SEEK_END)
            tail_offset = file.seek(max(data_offset, end_offset - _SAMPLE_BYTES))
            lines = file.readlines()[tail_offset > data_offset :]
            # A line with an odd number of quotes ends a value that spans lines.
            quote = self._dialect.quote.encode()
            lines = list(itertools.takewhile(lambda line: line.count(quote) % 2 == 0, reversed(lines)))[::-1]
            rows = [[cell.strip() for cell in next(self._dialect.create_reader([line.decode()]))] for line in lines]
            width = layout.count_filled_cells(self._headers) or len(self._headers)
            data_row_count = len(rows) - layout.count_footer_rows(rows, width)
            remark_count = sum(map(any, rows[data_row_count:]))
            if remark_count > _MAX_FOOTER_ROW_COUNT or (remark_count and not data_row_count):
                return None
            if remark_count:
                self._notes.append(f"footer rows skipped: {remark_count}")
            total_row = find_total_row(rows[:data_row_count], len(self._headers))
            data_row_count -= total_row is not None
            file.truncate(end_offset - sum(map(len, lines[data_row_count:])))
        return total_row

    def _build_relation(self, path: Path, dialect: CsvDialect, options: str) -> str:
        """Return the SQL for `path` as text columns c0, c1, …, without blank rows or repeated headers."""
        names = [f"c{index}" for index in range(len(self._headers))]
        columns = ", ".join(f"{name}: 'VARCHAR'" for name in names)
        quote = quote_literal(dialect.quote)
        row_text = f"concat({', '.join(names)})"
        if dialect.has_unquoted_na:
            options += ", nullstr = 'NA', allow_quoted_nulls = false"
            row_text = f"coalesce({' || '.join(names)}, 'NA')"  # a row of NA is not blank
        # The first test spares most rows the second.
        condition = f"CASE WHEN c0 >= '!' THEN true ELSE trim({row_text}) <> '' END"
        labels = [(name, header) for name, header in zip(names, self._headers, strict=True) if header]
        if len(labels) > 1:
            is_header = " AND ".join(f"{name} = {quote_literal(header.replace('\0', ''))}" for name, header in labels)
            condition = f"CASE WHEN {is_header} THEN false ELSE {condition} END"
        return (
            f"(FROM read_csv({quote_literal(path)}, auto_detect = false, header = false, columns = {{{columns}}}, "
            f"delim = {quote_literal(dialect.separator)}, quote = {quote}, escape = {quote}, comment = '', "
            f"new_line = '\\n', compression = 'none', hive_partitioning = false, {options}) WHERE {condition})"
        )

    def _write_regular_rows(self, data_start: _DataStart) -> Path:
        """Write the rows again with standard quoting and with as many fields as the header has."""
        dialects = [self._dialect, replace(self._dialect, escape="\\")]
        if self._dialect.separator in ("\t", "|", NO_SEPARATOR):
            dialects.append(replace(self._dialect, quote=""))
        errors = []
        for dialect in dialects:
            try:
                return write_csv_file(self._loader, self._read_regular_rows(dialect, data_start))
            except UnreadableFileError as error:
                errors.append(error)
        raise errors[0]

    def _read_regular_rows(self, dialect: CsvDialect, data_start: _DataStart) -> Iterable[Sequence[str]]:
        width = len(self._headers)
        short_row_count = 0
        with self._path.open("rb") as file:
            file.seek(data_start.offset)
            reader = dialect.create_reader((line.decode() for line in _read_lines(file)), strict=True)
            line_number = data_start.line_count + 1
            try:
                for row in reader:
                    if any(cell.strip() for cell in row[width:]):
                        raise UnreadableFileError(
                            f"line {line_number} has {len(row)} fields, and the header has {width}. "
                            "Put quotes around a value that contains the separator, or complete the header."
                        )
                    short_row_count += any(self._headers[len(row) :]) and any(cell.strip() for cell in row)
                    yield row[:width] + [""] * (width - len(row))
                    line_number = data_start.line_count + reader.line_num + 1
            except csv.Error as error:
                raise UnreadableFileError(
                    f"line {line_number} has an unclosed or misplaced quote. Double each quote inside a quoted value."
                ) from error
        if short_row_count:
            self._notes.append(f"rows with too few fields, padded with NULL: {short_row_count}")

    def _write_table(self, relation: str, total_row: TotalRow | None) -> LoadedTable:
        table, column_types = self._write_rows(relation)
        if total_row is None:
            return table
        if is_sum_of_rows(self._loader, total_row, relation, column_types):
            return replace(table, notes=(*table.notes, "totals row skipped"))
        table, _ = self._write_rows(f"(FROM {relation} UNION ALL SELECT {quote_literals(total_row.cells)})")
        if not total_row.has_clear_label:
            return table
        note = "the last row is labeled as a total but is not the sum, so it is kept; check for subtotal rows"
        return replace(table, notes=(*table.notes, note))

    def _write_rows(self, relation: str) -> tuple[LoadedTable, list[ColumnType]]:
        names = assign_column_names(self._headers)
        columns = [
            TextColumn(f"c{index}", relation, CellOrigin.NUMBER if index in self._number_indexes else CellOrigin.TEXT)
            for index in range(len(names))
        ]

        def build_query(column_types: Sequence[ColumnType]) -> str:
            cells, selected, conditions = ["*"], [], ["true"]
            for column, column_type, name, header in zip(columns, column_types, names, self._headers, strict=True):
                expression = column_type.build_expression(column.name)
                if column_type.conversion.is_integer_cast:
                    # An integer that prints as its cell is exact. This test is faster than the type's pattern.
                    integer = f"{column.name}_integer"
                    cells.append(f"TRY_CAST({column.name} AS BIGINT) AS {integer}")
                    expression = f"if(CAST({integer} AS VARCHAR) = {column.name}, {integer}, {expression})"
                if header or any(value.strip() for value in column.values):
                    selected.append(f"{expression} AS {quote_name(name)}")
                else:
                    conditions.append(f"({expression}) IS NULL")  # raises an error if the column has a value after all
            cells_query = f"SELECT {', '.join(cells)} FROM {relation}"
            return f"SELECT {', '.join(selected)} FROM ({cells_query}) AS cells WHERE {' AND '.join(conditions)}"

        table, column_types = write_typed_table(self._loader, columns, build_query, self._dialect.separator == ";")
        column_notes = {}
        for name, header, column_type in zip(names, self._headers, column_types, strict=True):
            is_renamed = header and name != " ".join(header.split())
            notes = ["renamed, since its header is repeated" if is_renamed else "", column_type.conversion.note]
            if any(notes):
                column_notes[name] = "; ".join(filter(None, notes))
        return replace(table, column_notes=column_notes), column_types


def _read_lines(file: io.BufferedIOBase) -> Iterable[bytes]:
    while line := file.readline(limits.MAX_ROW_BYTES + 1):
        limits.check_size(len(line), limits.MAX_ROW_BYTES, "one of its lines")
        yield line
