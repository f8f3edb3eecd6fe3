"""Renders a dry run's sample of changed rows as CSV, with `before` or `after` in the first column."""

from collections.abc import Sequence

from dbmcp.escaping import escape_control_characters
from dbmcp.model.cells import ClippedText, clip_cell
from dbmcp.model.changes import ChangePreview, RowDiff
from dbmcp.model.rows import Cell, ResultColumn, Row
from dbmcp.render.formats import FORMATS
from dbmcp.render.text import format_count, get_utf8_length

MAX_ROWS = 3
MAX_PREVIEW_BYTES = 1_500
MAX_CELL_LENGTH = 100
MIN_CELL_LENGTH = 20


def render_change_preview(preview: ChangePreview, title_prefix: str, max_bytes: int) -> str:
    """Return `preview` within `max_bytes`, or "" if nothing fits. It drops rows, clips cells, then drops columns."""
    title = f"{title_prefix}sample of {escape_control_characters(preview.table_name)}"
    max_bytes = min(max_bytes, MAX_PREVIEW_BYTES)
    for row_count in range(MAX_ROWS, 0, -1):
        diffs = _take_rows(preview.diffs, row_count)
        indexes = _select_column_indexes(preview, diffs)
        text = _format_table(title, preview, diffs, indexes, MAX_CELL_LENGTH)
        if get_utf8_length(text) <= max_bytes:
            return text
    # Each column takes at least four bytes.
    for column_count in range(min(len(indexes), max_bytes // 4), 0, -1):
        omitted_count = len(indexes) - column_count
        suffix = f", without {format_count(omitted_count, 'column')}" if omitted_count else ""
        text = _format_table(title + suffix, preview, diffs, indexes[:column_count], MIN_CELL_LENGTH)
        if get_utf8_length(text) <= max_bytes:
            return text
    return ""


def _take_rows(diffs: Sequence[RowDiff], row_count: int) -> list[RowDiff]:
    """Return the first `row_count` changed rows of `diffs`."""
    taken = []
    for before, after in diffs:
        if row_count > 0:
            taken.append(RowDiff(before[:row_count], after[:row_count]))
        row_count -= max(len(before), len(after))
    return taken


def _select_column_indexes(preview: ChangePreview, diffs: Sequence[RowDiff]) -> list[int]:
    """Return the key and the changed columns if all rows were updated and have a key, and otherwise all columns."""
    if not preview.key_names or not all(diff.before and diff.after for diff in diffs):
        return list(range(len(preview.column_names)))
    return [
        index
        for index, name in enumerate(preview.column_names)
        if name in preview.key_names
        or any([row[index] for row in before] != [row[index] for row in after] for before, after in diffs)
    ]


def _format_table(
    title: str, preview: ChangePreview, diffs: Sequence[RowDiff], indexes: Sequence[int], cell_length: int
) -> str:
    header = ["row", *(preview.column_names[index] for index in indexes)]
    rows: list[Row] = [header]
    for diff in diffs:
        labels = ["before"] * len(diff.before) + ["after"] * len(diff.after)
        columns = [_clip_cells([row[index] for row in diff.before + diff.after], cell_length) for index in indexes]
        rows += zip(labels, *columns, strict=True)
    return "\n".join([f"{title}:", *FORMATS["csv"].format_rows(list(map(ResultColumn, header)), rows)])


def _clip_cells(cells: Sequence[Cell], max_length: int) -> list[Cell]:
    """Return `cells` clipped to `max_length`. Texts that differ only after that start near their first difference."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    common_length = _find_first_difference(min(texts), max(texts)) if len(set(texts)) > 1 else 0
    if common_length < max_length:
        return [clip_cell(cell, max_length) for cell in cells]
    start = common_length - max_length // 4
    return [
        _build_excerpt(cell, start, max_length) if isinstance(cell, str) else clip_cell(cell, max_length)
        for cell in cells
    ]


def _build_excerpt(text: str, start: int, max_length: int) -> str:
    excerpt = f"…{text[start : start + max_length]}"
    if len(text) <= start + max_length:
        return excerpt
    clipped = ClippedText(excerpt)
    clipped.full_size = f"{len(text)} chars"
    return clipped


def _find_first_difference(text: str, other: str) -> int:
    """Return the index of the first character that differs, or the length of the shorter text."""
    pairs = enumerate(zip(text, other, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(text), len(other)))
