"""The CSV, JSON and Markdown result formats. Each distinguishes NULL, the empty string and the string "NULL"."""

import json
import re
from collections.abc import Sequence
from typing import Literal, Protocol, cast

from dbmcp.escaping import escape_control_characters, resembles_reply_line
from dbmcp.model.cells import format_cell, to_json_value
from dbmcp.model.rows import Cell, ResultColumn, Row
from dbmcp.render.text import format_notes

FormatName = Literal["csv", "json", "markdown"]

_ESCAPED_SUFFIX = "[escaped]"
_LINE_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # those of str.splitlines
_CSV_SPECIAL = re.compile(f'[,"{_LINE_BREAKS}]')
# Substrings that may require quoting, for a search in a column's NUL-delimited cells.
# Each entry is (the substring's rarest character, the substring).
_QUOTING_TRIGGERS = (
    *((character, character) for character in ',"' + _LINE_BREAKS),
    (" ", " \0"),
    (" ", "\0 "),
    ("x", "\0" + "0x"),
    ("]", _ESCAPED_SUFFIX),
)
_MARKDOWN_ESCAPES = str.maketrans(
    {"\\": "\\\\", "|": "\\|"} | {character: escape_control_characters(character) for character in _LINE_BREAKS}
)

_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode_compact_json(value: object) -> str:
    """Return `value` as JSON on one line, without spaces or ASCII escaping."""
    return escape_json_separators(_encode_json(value))


def escape_json_separators(text: str) -> str:
    """Escape the three line separators that JSON allows unescaped, because some readers split lines at them."""
    return text.replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")


class ResultFormat(Protocol):
    """Formats query results in two steps, so that the caller can drop rows to meet a byte limit."""

    def format_rows(self, columns: Sequence[ResultColumn], rows: Sequence[Row]) -> list[str]:
        """Return one string for each row."""

    def format_result(
        self,
        columns: Sequence[ResultColumn],
        lines: list[str],
        row_count_text: str,
        is_truncated: bool,
        notes: list[str],
    ) -> str:
        """Return the header, `lines` and the footer. Each line adds its own size plus one byte."""

    def join_results(self, results: list[str]) -> str:
        """Return the formatted results of several statements as one reply."""


class CsvFormat:
    """CSV with a header line, followed by the row count and the notes."""

    def format_rows(self, columns: Sequence[ResultColumn], rows: Sequence[Row]) -> list[str]:
        if not columns:
            return [""] * len(rows)
        formatted_columns = map(_format_csv_column, zip(*rows, strict=True))
        lines = map(",".join, zip(*formatted_columns, strict=True))
        return list(map(quote_ambiguous_first_cell, lines))

    def format_result(
        self,
        columns: Sequence[ResultColumn],
        lines: list[str],
        row_count_text: str,
        is_truncated: bool,
        notes: list[str],
    ) -> str:
        table = [*self.format_header(columns), *lines, ""] if columns else []
        return "\n".join([*table, row_count_text, *format_notes(notes)])

    def format_header(self, columns: Sequence[ResultColumn]) -> list[str]:
        """Return the lines that precede the rows."""
        return self.format_rows(columns, [[column.name for column in columns]])

    def join_results(self, results: list[str]) -> str:
        return "\n\n".join(results)


class MarkdownFormat(CsvFormat):
    """A Markdown table, with the same footer as CSV."""

    def format_rows(self, columns: Sequence[ResultColumn], rows: Sequence[Row]) -> list[str]:
        return ["|" + "|".join(map(_format_markdown_cell, row)) + "|" for row in rows]

    def format_header(self, columns: Sequence[ResultColumn]) -> list[str]:
        return [*super().format_header(columns), "|" + "---|" * len(columns)]


class JsonFormat:
    """One JSON object for each result, with the keys `columns`, `rows`, `truncated` and `notes`."""

    def format_rows(self, columns: Sequence[ResultColumn], rows: Sequence[Row]) -> list[str]:
        categories = [column.category for column in columns]
        return [encode_compact_json(list(map(to_json_value, row, categories, strict=True))) for row in rows]

    def format_result(
        self,
        columns: Sequence[ResultColumn],
        lines: list[str],
        row_count_text: str,
        is_truncated: bool,
        notes: list[str],
    ) -> str:
        columns_json = encode_compact_json([column.name for column in columns])
        all_notes = [row_count_text, *notes] if is_truncated else notes
        footer = f'"truncated":{encode_compact_json(is_truncated)},"notes":{encode_compact_json(all_notes)}'
        return f'{{"columns":{columns_json},"rows":[{",".join(lines)}],{footer}}}'

    def join_results(self, results: list[str]) -> str:
        return results[0] if len(results) == 1 else f"[{','.join(results)}]"


FORMATS: dict[FormatName, ResultFormat] = {"csv": CsvFormat(), "json": JsonFormat(), "markdown": MarkdownFormat()}


def _format_csv_column(cells: Sequence[Cell]) -> Sequence[str]:
    # Most columns need no quoting, and checking a whole column at once is several times faster.
    types = set(map(type, cells))
    if types <= {int, float}:
        return list(map(str, cells))
    if types <= {str, type(None)} and "" not in cells and "NULL" not in cells:
        texts = cast(Sequence[str], cells if types == {str} else ["NULL" if cell is None else cell for cell in cells])
        joined = "\0".join(["", *texts, ""])
        # A search for one character is much faster than for a substring, and usually finds nothing.
        if not any(
            rarest_character in joined and substring in joined for rarest_character, substring in _QUOTING_TRIGGERS
        ):
            return texts
    return list(map(_format_csv_cell, cells))


def _format_csv_cell(cell: Cell) -> str:
    if cell is None:
        return "NULL"
    text = format_cell(cell)
    if _is_ambiguous_unquoted(cell) or _CSV_SPECIAL.search(text) or text.endswith(_ESCAPED_SUFFIX):
        return quote_csv_field(escape_ambiguous_lines(text))
    return text


def escape_ambiguous_lines(text: str) -> str:
    """Put a CSV cell on one line if a later line of it resembles a reply line, or the blank line that ends a table."""
    later_lines = text.splitlines()[1:]
    if text.endswith(_ESCAPED_SUFFIX) or any(not line.strip() or resembles_reply_line(line) for line in later_lines):
        return escape_control_characters(text.replace("\\", "\\\\")) + _ESCAPED_SUFFIX
    return text


def quote_ambiguous_first_cell(line: str) -> str:
    """Return the CSV `line`, with its first cell quoted if it would resemble a reply line such as `note: ...`."""
    if not resembles_reply_line(line):
        return line
    first_cell, comma, other_cells = line.partition(",")
    return f'"{first_cell}"{comma}{other_cells}'


def _format_markdown_cell(cell: Cell) -> str:
    if cell is None:
        return "NULL"
    text = format_cell(cell).translate(_MARKDOWN_ESCAPES)
    return quote_csv_field(text) if _is_ambiguous_unquoted(cell) or text[0] == '"' else text


def _is_ambiguous_unquoted(cell: Cell) -> bool:
    """Return whether the unquoted string could be read as NULL, as bytes, or without its leading or trailing spaces."""
    return type(cell) is str and (cell in ("", "NULL") or cell.startswith((" ", "0x")) or cell.endswith(" "))


def quote_csv_field(text: str) -> str:
    """Return `text` in double quotes, with inner double quotes doubled."""
    return '"' + text.replace('"', '""') + '"'
