"""Collects as many of a statement's rows as a reply could show, in bounded memory."""

from collections.abc import Iterable, Sequence
from operator import length_hint

from dbmcp.model.cells import MIN_CLIPPED_CELL_CHARACTERS, clip_cell
from dbmcp.model.rows import MAX_VALUE_BYTES, QueryResult, ResultColumn, Row, build_value_too_large_error


class ResultCollector:
    """A RowSink that stores rows in `result` until `max_rows` or `max_bytes` is reached."""

    def __init__(self, max_rows: int, max_bytes: int) -> None:
        self._max_rows = max_rows
        self._max_bytes = max_bytes
        self.start_result(())

    def start_result(self, fields: Sequence[ResultColumn]) -> None:
        self.result = QueryResult(fields, [])
        self._remaining_bytes = self._max_bytes

    def add_rows(self, rows: Iterable[Row]) -> bool:
        # Local variables, because this loop runs for every row.
        collected_rows = self.result.rows
        remaining_bytes = self._remaining_bytes
        max_rows = self._max_rows
        for row in rows:
            if remaining_bytes < 0 or len(collected_rows) == max_rows:
                self.result.is_truncated = True
                return False
            size = sum(map(length_hint, row))
            if size > MIN_CLIPPED_CELL_CHARACTERS:
                if size > MAX_VALUE_BYTES:
                    raise build_value_too_large_error()
                # The reply may clip long cells, so each cell counts only up to its clipped length.
                size = sum(min(length_hint(cell), MIN_CLIPPED_CELL_CHARACTERS) for cell in row)
                row = [clip_cell(cell, self._max_bytes) for cell in row]
            remaining_bytes -= size
            collected_rows.append(row)
        self._remaining_bytes = remaining_bytes
        return True
