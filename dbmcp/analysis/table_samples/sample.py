"""The sampled rows of one table, compressed so that the samples of 1,000 tables fit in memory."""

import marshal
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from dbmcp.model.rows import Cell, Row

MAX_TEXT_LENGTH = 200  # a longer value is truncated
MAX_JSON_LENGTH = 1_000  # the same, for a value that starts with `{` or `[`
MAX_SAMPLE_BYTES = 48_000  # after compression


@dataclass(frozen=True, eq=False)
class TableSample:
    """Rows of a table. It is never modified, so derived data may be cached by its identity."""

    column_names: tuple[str, ...]  # without masked, binary and unreadable columns
    row_count: int
    has_all_rows: bool
    compressed_rows: bytes
    is_uniform: bool = False  # the rows are distributed over the whole of a large table

    @classmethod
    def from_rows(
        cls, column_names: Sequence[str], rows: Sequence[Row], has_all_rows: bool, is_uniform: bool = False
    ) -> Self:
        """Return a sample of `rows`, or of an evenly spaced subset if they exceed MAX_SAMPLE_BYTES."""
        columns = [list(map(truncate_value, values)) for values in zip(*rows, strict=True)]
        # Version 2 has no object references, so equal rows give equal bytes.
        compressed_rows = zlib.compress(marshal.dumps(columns, 2), level=1)
        if len(compressed_rows) > MAX_SAMPLE_BYTES and len(rows) > 1:
            step = len(compressed_rows) // MAX_SAMPLE_BYTES + 1
            return cls.from_rows(column_names, rows[::step], has_all_rows=False, is_uniform=is_uniform)
        return cls(tuple(column_names), len(rows), has_all_rows, compressed_rows, is_uniform)

    def decode_columns(self) -> dict[str, list[Cell]]:
        """Return each column's values by name, all in the same row order. Each call decompresses them."""
        columns = marshal.loads(zlib.decompress(self.compressed_rows)) or [[] for _ in self.column_names]
        return dict(zip(self.column_names, columns, strict=True))


def truncate_value(value: Cell) -> Cell:
    """Return `value`, or its prefix if it exceeds MAX_TEXT_LENGTH or, for JSON, MAX_JSON_LENGTH."""
    if not isinstance(value, str | bytes) or len(value) <= MAX_TEXT_LENGTH:
        return value
    is_json = isinstance(value, str) and value.lstrip().startswith(("{", "["))
    return value[: MAX_JSON_LENGTH if is_json else MAX_TEXT_LENGTH]
