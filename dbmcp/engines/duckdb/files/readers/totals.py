"""Recognizes a last row that holds the totals of its columns. As data, it would double every sum."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from dbmcp.engines.duckdb.files.column_types.inference import ColumnType, classify_value, is_missing_marker
from dbmcp.engines.duckdb.files.column_types.numbers import list_magnitudes
from dbmcp.engines.duckdb.files.layout import Row
from dbmcp.engines.duckdb.files.loader import Loader

_MIN_SUMMED_ROW_COUNT = 3  # with fewer, the identifier 3 is the sum of 1 and 2
_TOLERANCE = 0.011  # for a total that was rounded to cents
_TOTAL_WORD = re.compile(
    r"((grand|overall) )?(totals?|totale|totaal|totalt|sum|summe|suma|somme|gesamt|gesamtsumme|gesamtergebnis|razem"
    r"|итого|всего|合计|总计|合計|総計|總計|합계)\b[ :：.]*",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class TotalRow:
    """A last row that may hold totals."""

    cells: Row
    has_clear_label: bool  # it starts with a label such as `Total`, and has no other text


def find_total_row(rows: Sequence[Row], width: int) -> TotalRow | None:
    """Return the last of `rows`, with `width` cells, if it has a label such as `Total` or has only numbers."""
    filled_rows = [row for row in rows if any(row)]
    if width < 2 or len(filled_rows) < 2 or any(rows[-1][width:]):
        return None
    cells = [*rows[-1], *[""] * width][:width]
    values = [cell for cell in cells if not is_missing_marker(cell)]
    labels = [value for value in values if not classify_value(value)]
    if len(labels) == 1 and _TOTAL_WORD.match(values[0]):
        # Without a number to check, `Total Recall` may be a value.
        return TotalRow(cells, has_clear_label=len(values) > 1 or _TOTAL_WORD.fullmatch(values[0]) is not None)
    lacks_first_cell = not cells[0] and bool(filled_rows[-2][0])
    is_unlabeled = lacks_first_cell and set(map(classify_value, values)) == {"number"}
    return TotalRow(cells, has_clear_label=False) if is_unlabeled or any(map(_TOTAL_WORD.match, labels)) else None


def is_sum_of_rows(loader: Loader, total_row: TotalRow, relation: str, column_types: Sequence[ColumnType]) -> bool:
    """Return whether `total_row` sums the columns c0, c1, … of `relation`. With a clear label, one match suffices."""
    comparisons = []
    for index, (cell, column_type) in enumerate(zip(total_row.cells, column_types, strict=True)):
        column_sum = f"sum(TRY_CAST({column_type.build_expression(f'c{index}')} AS DOUBLE))"
        if totals := [total for total in list_magnitudes(cell) if total]:
            comparisons.append(" OR ".join(f"abs(abs({column_sum}) - {total:e}) < {_TOLERANCE}" for total in totals))
    if not comparisons:
        return total_row.has_clear_label and not any(map(classify_value, total_row.cells))
    ((row_count, *matches),) = loader.fetch_rows(f"SELECT count(*), {', '.join(comparisons)} FROM {relation}")
    return any(matches) if total_row.has_clear_label else all(matches) and row_count >= _MIN_SUMMED_ROW_COUNT
