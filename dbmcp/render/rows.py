"""Renders query results within a byte limit. If they do not fit, it clips long cells, then drops rows, then columns."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from operator import length_hint

from dbmcp.model.cells import MIN_CLIPPED_CELL_CHARACTERS, ClippedText, clip_cell, is_binary
from dbmcp.model.rows import QueryResult, ResultColumn, Row
from dbmcp.render.formats import FORMATS, FormatName, ResultFormat
from dbmcp.render.text import count_fitting_texts, format_count, get_utf8_length, truncate_to_bytes

MIN_CELL_LENGTH = 20  # characters, for a row that is too wide even with short cells
MAX_BINARY_CELL_LENGTH = 514  # characters: `0x` and 256 bytes
MIN_RESULT_BYTES = 250  # with a smaller budget, a result says only that it was omitted
PAGING_ADVICE = "or page with ORDER BY and OFFSET"
_CLIPPED_NOTE = "read the rest of a clipped value with substr()"


def render_results(
    results: Sequence[QueryResult],
    max_bytes: int,
    format_name: FormatName = "csv",
    truncation_advice: str = PAGING_ADVICE,
) -> str:
    """Return `results` as one text within `max_bytes`.

    `truncation_advice` ends the footer of a result that reached its row limit.
    """
    result_format = FORMATS[format_name]
    texts = [_render_all_rows(result, result_format, truncation_advice) for result in results]
    results = list(results)
    for index, result in enumerate(results):
        # Searching the text is much faster than checking the type of each cell.
        if "0x" in texts[index] and (clipped := _clip_binary_cells(result)) is not result:
            results[index] = clipped
            texts[index] = _render_all_rows(clipped, result_format, truncation_advice)
    joined = result_format.join_results(texts)
    if get_utf8_length(joined) <= max_bytes:
        return joined
    byte_budget = max_bytes - get_utf8_length(result_format.join_results([""] * len(results)))
    # Smallest result first, so that the unused part of its budget goes to the larger ones.
    indexes_by_size = sorted(range(len(texts)), key=lambda index: get_utf8_length(texts[index]))
    for done_count, index in enumerate(indexes_by_size):
        result_budget = byte_budget // (len(texts) - done_count)
        if get_utf8_length(texts[index]) > result_budget:
            texts[index] = _render_within_budget(results[index], result_format, result_budget, truncation_advice)
        byte_budget -= get_utf8_length(texts[index])
    return result_format.join_results(texts)


def _render_all_rows(result: QueryResult, result_format: ResultFormat, truncation_advice: str) -> str:
    return _add_header_and_footer(
        result, result_format, result_format.format_rows(result.columns, result.rows), truncation_advice
    )


def _add_header_and_footer(
    result: QueryResult, result_format: ResultFormat, lines: list[str], truncation_advice: str
) -> str:
    row_count_text = format_count(len(lines), "row")
    if result.is_truncated:
        row_count_text = f"first {row_count_text}; more exist: aggregate, filter, {truncation_advice}"
    return result_format.format_result(result.columns, lines, row_count_text, result.is_truncated, result.notes)


def _render_within_budget(
    result: QueryResult, result_format: ResultFormat, max_bytes: int, truncation_advice: str
) -> str:
    if max_bytes < MIN_RESULT_BYTES:
        return result_format.format_result((), [], "no room; send this statement alone", True, [])
    max_note_bytes = max_bytes // 4 // max(1, len(result.notes))
    result = replace(
        result, notes=[truncate_to_bytes(note, max_note_bytes) for note in result.notes if max_note_bytes > 40]
    )

    def render_with_cell_limit(length: int) -> str:
        return _render_all_rows(_clip_cells(result, length), result_format, truncation_advice)

    if any(max(map(length_hint, row), default=0) * 2 > MIN_CLIPPED_CELL_CHARACTERS for row in result.rows):
        lengths = range(MIN_CLIPPED_CELL_CHARACTERS, max_bytes)
        if lengths and get_utf8_length(render_with_cell_limit(MIN_CLIPPED_CELL_CHARACTERS)) <= max_bytes:
            # Binary search for the longest cell length at which all rows fit.
            first_overflow_index = bisect_left(
                lengths, True, key=lambda length: get_utf8_length(render_with_cell_limit(length)) > max_bytes
            )
            return render_with_cell_limit(lengths[first_overflow_index - 1])
        result = _clip_cells(result, MIN_CLIPPED_CELL_CHARACTERS)
    if text := _render_rows_that_fit(result, result_format, max_bytes):
        return text
    result = _clip_cells(result, MIN_CELL_LENGTH)
    return _render_rows_that_fit(result, result_format, max_bytes) or _render_columns_that_fit(
        result, result_format, max_bytes
    )


def _clip_binary_cells(result: QueryResult) -> QueryResult:
    """Hex costs about a token a byte, and its start is enough to identify the content."""
    if {bytes, ClippedText}.isdisjoint(map(type, chain.from_iterable(result.rows))):
        return result
    rows: list[Row] = [
        [clip_cell(cell, MAX_BINARY_CELL_LENGTH) if is_binary(cell) else cell for cell in row] for row in result.rows
    ]
    if not any(isinstance(cell, ClippedText) and is_binary(cell) for row in rows for cell in row):
        return result
    return replace(result, rows=rows, notes=[*result.notes, _CLIPPED_NOTE])


def _clip_cells(result: QueryResult, length: int) -> QueryResult:
    rows: list[Row] = [[clip_cell(cell, length) for cell in row] for row in result.rows]
    needs_note = _CLIPPED_NOTE not in result.notes and any(
        isinstance(cell, ClippedText) for row in rows for cell in row
    )
    return replace(result, rows=rows, notes=[*result.notes, _CLIPPED_NOTE] if needs_note else result.notes)


def _render_rows_that_fit(result: QueryResult, result_format: ResultFormat, max_bytes: int) -> str | None:
    """Return `result` with as many rows as fit in `max_bytes`, or None if not even the header and one row fit."""
    truncation_advice = f"select fewer columns, {PAGING_ADVICE}"
    lines = result_format.format_rows(result.columns, result.rows)
    full_text = _add_header_and_footer(result, result_format, lines, truncation_advice)
    if get_utf8_length(full_text) <= max_bytes:
        return full_text
    result = replace(result, is_truncated=True)
    byte_budget = (
        max_bytes
        - get_utf8_length(_add_header_and_footer(result, result_format, [], truncation_advice))
        - len(str(len(lines)))
    )
    fitting_count = count_fitting_texts(lines, byte_budget)
    return (
        _add_header_and_footer(result, result_format, lines[:fitting_count], truncation_advice)
        if fitting_count
        else None
    )


def _render_columns_that_fit(result: QueryResult, result_format: ResultFormat, max_bytes: int) -> str:
    column_count = len(result.columns)
    while column_count := column_count * 2 // 3:
        columns = [
            ResultColumn(column.name[:MIN_CLIPPED_CELL_CHARACTERS], column.category)
            for column in result.columns[:column_count]
        ]
        note = f"only the first {column_count} of {len(result.columns)} columns fit; name the ones you need"
        narrowed = QueryResult(
            columns, [row[:column_count] for row in result.rows], result.is_truncated, [note, *result.notes]
        )
        if text := _render_rows_that_fit(narrowed, result_format, max_bytes):
            return text
    return result_format.format_result((), [], "no room; select fewer columns, with short names", True, [])
