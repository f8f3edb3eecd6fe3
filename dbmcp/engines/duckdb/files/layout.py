"""Finds the table among the rows of a CSV file or a sheet: its header, and the rows above and below it."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dbmcp.engines.duckdb.files.column_types.inference import classify_value, is_missing_marker

type Row = Sequence[str]

HEAD_ROW_COUNT = 60  # the rows that `find_header` needs
_MAX_TITLE_ROW_COUNT = 40
_MIN_SENTENCE_WORD_COUNT = 8
_UNIT = re.compile(r"[(\[].*[)\]]|\D{1,4}|\D{1,4}/\D{1,4}")
_REMARK = re.compile(r"[#*©]|```|\(?\d+ \w+|.*(: |：)|\S+ \S+ \S")
_HORIZONTAL_RULE = re.compile(r"[-=_*]{10,}")  # a bank puts its summary below one
_YEAR = re.compile(r"(19|20)\d\d")


@dataclass(frozen=True, slots=True)
class Header:
    data_index: int  # the index of the first row below the header
    cells: Row  # empty strings if the table has no header
    title_row_count: int
    has_unit_row: bool = False


def count_filled_cells(row: Row) -> int:
    return sum(map(bool, row))


def find_header(rows: Sequence[Row]) -> Header:
    """Return the header among `rows`, the first rows with their cells stripped. At least one is not blank."""
    indexes = [index for index, row in enumerate(rows) if any(row)]
    kinds = _classify_columns([rows[index] for index in indexes[len(indexes) // 2 :]])
    # A title can only be told from a header by comparing it with the rows below it.
    width = max(count_filled_cells(rows[index]) for index in indexes)
    position = 0
    while position < min(len(indexes) - 1, _MAX_TITLE_ROW_COUNT):
        rows_below = [rows[index] for index in indexes[position + 1 :]]
        is_separated = indexes[position + 1] > indexes[position] + 1
        if not _is_title(rows[indexes[position]], rows_below, is_separated, width, kinds):
            break
        position += 1
    index = indexes[position]
    if _is_data(rows[index], kinds) and not _has_numeric_labels(rows[index], rows[indexes[-1]], kinds):
        return Header(index, [""] * max(len(row) for row in rows[index:]), position)
    next_rows = rows[index + 1 : index + 3]
    has_unit_row = len(next_rows) == 2 and _is_unit_row(next_rows[0], kinds) and _is_data(next_rows[1], kinds)
    return Header(index + 1 + has_unit_row, rows[index], position, has_unit_row)


def has_row_names(header: Row, data_rows: Sequence[Row]) -> bool:
    """Return whether each row starts with a unique name that has no header, as R's write.table saves it."""
    rows = [row for row in data_rows if any(row)]
    has_extra_field = all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    return has_extra_field and len({row[0] for row in rows}) == len(rows) > 1


def count_footer_rows(rows: Sequence[Row], width: int) -> int:
    """Return how many of the last `rows` are blank, or are remarks such as a source or a row count."""
    for count, row in enumerate(reversed(rows), 1):
        if len(row) >= width and count_filled_cells(row) * 2 > width:
            break
        if count_filled_cells(row) == 1 and _HORIZONTAL_RULE.fullmatch(row[0]):
            return count
    footer_count = 0
    has_remark = False
    for count, row in enumerate(reversed(rows), 1):
        if any(row[1:]) or (any(row) and (width == 1 or classify_value(row[0]))):
            break
        is_remark = any(row) and _REMARK.match(row[0]) is not None
        has_remark |= is_remark
        # A short remark that is padded to the table's width could be data, unless a blank row is above it.
        is_sentence = is_remark and width > 2 and len(row[0].split()) >= _MIN_SENTENCE_WORD_COUNT
        is_footer = not any(row) or is_sentence or (is_remark and len(row) == 1)
        if (is_footer and footer_count == count - 1) or (has_remark and not any(row)):
            footer_count = count
    return footer_count


def _classify_columns(rows: Sequence[Row]) -> dict[int, str]:
    """Return the kind of value that most cells of a column have, by the index of each column that is not text."""
    kinds = {}
    for index, cells in enumerate(itertools.zip_longest(*rows, fillvalue="")):
        counts = Counter(classify_value(cell) for cell in cells if not is_missing_marker(cell))
        kind = max(counts, key=lambda kind: (counts[kind], kind), default="")
        if kind:
            kinds[index] = kind
    return kinds


def _match_kinds(row: Row, kinds: dict[int, str]) -> list[bool]:
    """Return, for each value of `row` in a column of `kinds`, whether it has that column's kind."""
    return [
        classify_value(cell) == kinds[index]
        for index, cell in enumerate(row)
        if index in kinds and not is_missing_marker(cell)
    ]


def _is_data(row: Row, kinds: dict[int, str]) -> bool:
    matches = _match_kinds(row, kinds)
    return bool(matches) and all(matches)


def _is_unit_row(row: Row, kinds: dict[int, str]) -> bool:
    """Return whether `row` has only labels, such as `kg` or `[m]`, in the columns that are not text."""
    if any(row) and len(row) > 1 and not "".join(row).strip("-"):
        return True  # no column has a unit, or the header is underlined
    labels = {cell for index, cell in enumerate(row) if index in kinds and not is_missing_marker(cell)}
    if not labels or any(_match_kinds(row, kinds)):
        return False
    # Otherwise it may be a row of data that says `unknown`.
    texts = [cell for index, cell in enumerate(row) if index not in kinds and not is_missing_marker(cell)]
    return all(map(_UNIT.fullmatch, [*labels, *texts])) and (len(labels) > 1 or (not texts and len(row) > 1))


def _is_title(row: Row, rows_below: Sequence[Row], is_separated: bool, width: int, kinds: dict[int, str]) -> bool:
    filled_count = count_filled_cells(row)
    next_row = rows_below[0]
    if width == 1:
        # In a column of text, a header above an empty cell looks the same as a title above a blank row.
        is_above_header = bool(kinds) and len(rows_below) > 1 and not _is_data(next_row, kinds)
        return is_separated and is_above_header and not _is_data(row, kinds) and " " in "".join(row)
    if row[0].startswith(("# ", "##")) and len(row) != len(rows_below[-1]):
        return True
    # A row with fewer cells than a header below it. Rows of data between them show that it is not a title.
    for below in rows_below[:_MAX_TITLE_ROW_COUNT]:
        matches = _match_kinds(below, kinds)
        is_wider = count_filled_cells(below) > filled_count or (row[0].endswith(":") and not below[0].endswith(":"))
        if is_wider and matches and not any(matches):
            return True
        if count_filled_cells(below) * 2 > width and len(below) >= len(rows_below[-1]) and not row[0].endswith(":"):
            break
    if filled_count > 1 and (filled_count * 2 > width or (len(row) >= len(next_row) and not is_separated)):
        return False
    if len(row) < len(next_row) or is_separated:
        return not _is_data(row, kinds) or len(row) < len(next_row)
    # One cell, padded to the table's width: a title, unless it is directly above the data or follows an index column.
    is_above_data = _is_data(next_row, kinds) and not _has_numeric_labels(next_row, rows_below[-1], kinds)
    return not is_above_data and not _is_data(row, kinds) and (bool(row[0]) or width > 2)


def _has_numeric_labels(row: Row, data_row: Row, kinds: dict[int, str]) -> bool:
    """Return whether `row` labels its columns with years or consecutive integers, as a pivot table does."""
    cells = [cell for index, cell in enumerate(row) if index in kinds and cell]
    if not all(cell.isascii() and cell.isdigit() and len(cell) <= 4 for cell in cells):
        return False
    if all(map(_YEAR.fullmatch, cells)):
        return not all(_YEAR.fullmatch(cell) for index, cell in enumerate(data_row) if index in kinds and cell)
    steps = {int(right) - int(left) for left, right in itertools.pairwise(cells)}
    return 0 not in kinds and len(cells) > 2 and steps == {1}
