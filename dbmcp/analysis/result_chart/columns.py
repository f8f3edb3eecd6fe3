"""Reads a result's column as labels, numbers or times."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from dbmcp.model.cells import format_cell
from dbmcp.model.chart import AxisValue
from dbmcp.model.rows import NUMERIC_CATEGORIES, Cell, ResultColumn
from dbmcp.render.chart_labels import format_name, format_times

_ISO_TIME = re.compile(r"\d{4}-\d\d(-\d\d([ T].+)?)?")
_IDENTIFIER_NAME = re.compile(r"(?i:(.*_)?id)|.*[a-z](Id|ID)")


@dataclass(frozen=True, slots=True, eq=False)
class ChartColumn:
    """A column's values in each form that a chart uses."""

    name: str
    labels: list[str]
    numbers: list[float]  # empty unless the column is numeric; NaN for NULL
    axis_values: Sequence[AxisValue | None]  # numbers or times with None for NULL, or else the labels

    @property
    def is_ordered(self) -> bool:
        """Whether the values are numbers or times."""
        return self.axis_values is not self.labels

    @property
    def is_identifier(self) -> bool:
        """Whether the column is a number that names a row, such as `id` or `CustomerId`."""
        return bool(self.numbers and _IDENTIFIER_NAME.fullmatch(self.name))

    def list_categories(self) -> list[str]:
        """Return the distinct labels: numbers, times and numbered text ascending, and other text in row order."""
        values = dict(zip(self.labels, self.axis_values, strict=True))
        if self.is_ordered:
            return sorted(values, key=lambda label: (values[label] is None, values[label]))
        # Labels such as `2024-W05` or `07`. The first group of rows may lack some, which would then come last.
        if len({re.sub(r"\d+", "0", label) for label in values if label != "NULL"}) == 1:
            return sorted(values, key=lambda label: (label == "NULL", _split_numbers(label)))
        return list(values)


def read_column(column: ResultColumn, cells: Sequence[Cell]) -> ChartColumn:
    """Return `cells` as numbers if they all are, else as times if they all are, else as labels."""
    labels = ["NULL" if cell is None else format_cell(cell) for cell in cells]
    try:
        if column.category in NUMERIC_CATEGORIES or not any(isinstance(cell, str | bytes) for cell in cells):
            values = [None if cell is None or not math.isfinite(float(cell)) else float(cell) for cell in cells]
            if any(value is not None for value in values):
                return ChartColumn(column.name, labels, [math.nan if v is None else v for v in values], values)
        else:
            times = [None if cell is None else _parse_time(format_cell(cell)) for cell in cells]
            time_labels = format_times(times)
            # Two times can differ only in their offset, which `time_labels` omit.
            return ChartColumn(column.name, time_labels if len(set(times)) == len(set(labels)) else labels, [], times)
    except ValueError:
        pass
    return ChartColumn(column.name, labels, [], labels)


def join_columns(columns: Sequence[ChartColumn]) -> ChartColumn:
    """Return one column whose labels are those of `columns` side by side."""
    if len(columns) == 1:
        return columns[0]
    labels = [" ".join(row) for row in zip(*(column.labels for column in columns), strict=True)]
    return ChartColumn(", ".join(format_name(column.name) for column in columns), labels, [], labels)


def is_unique(columns: Sequence[ChartColumn]) -> bool:
    """Return whether no two rows have the same values in `columns`."""
    rows = list(zip(*(column.labels for column in columns), strict=True))
    return len(set(rows)) == len(rows)


def _split_numbers(label: str) -> list[str]:
    """Return a sort key that puts `week 9` before `week 10`."""
    return [part.zfill(20) for part in re.split(r"(\d+)", label)]


def _parse_time(text: str) -> datetime:
    """Return the local time of an ISO month, date or timestamp. Raise ValueError for other text."""
    if not (match := _ISO_TIME.fullmatch(text)):
        raise ValueError
    return datetime.fromisoformat(text.removesuffix(" UTC") if match[1] else f"{text}-01").replace(tzinfo=None)
