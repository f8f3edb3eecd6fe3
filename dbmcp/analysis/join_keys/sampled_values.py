"""The values of key columns in the tables' samples."""

import re
from collections.abc import Mapping
from itertools import pairwise
from statistics import median_low

from dbmcp.analysis.table_samples import TableSample
from dbmcp.model.catalog import TableName
from dbmcp.model.join_keys import JoinKey
from dbmcp.model.rows import Cell

MAX_DENSE_GAP = 3  # between the consecutive keys of a sequence, allowing for deleted rows
MAX_DENSE_START = 100  # a sequence that starts higher contains few counts, ranks or status codes

# Applications store these instead of NULL for "no parent".
_NO_REFERENCE_VALUES = frozenset({"", "0", "-1"})
_INTEGER = re.compile(r"(-?[0-9]{1,20})(?:\.0+)?")

type KeyValue = tuple[str, ...]


class SampledValues:
    """Decodes each sample once, and returns its values as text."""

    def __init__(self, samples: Mapping[TableName, TableSample]) -> None:
        self.samples = dict(samples)
        self._columns: dict[TableName, dict[str, list[Cell]]] = {}

    def may_have_rows(self, table: TableName) -> bool:
        """Return whether `table` was sampled and not found empty. A sample of only masked columns has no rows."""
        sample = self.samples.get(table)
        return sample is not None and (sample.row_count > 0 or not sample.has_all_rows)

    def list_rows(self, table: TableName, column_names: tuple[str, ...]) -> list[KeyValue] | None:
        """Return the sampled rows that have no NULL in `column_names`, or None if those columns were not sampled."""
        sample = self.samples.get(table)
        if sample is None or not set(column_names) <= set(sample.column_names):
            return None
        if table not in self._columns:
            self._columns[table] = sample.decode_columns()
        rows = zip(*(self._columns[table][name] for name in column_names), strict=True)
        return [tuple(map(_format_value, row)) for row in rows if None not in row]

    def list_values(self, table: TableName, column_name: str) -> list[str]:
        """Return the sampled values of a column that may be keys, with duplicates."""
        rows = self.list_rows(table, (column_name,)) or ()
        return [value for (value,) in rows if value not in _NO_REFERENCE_VALUES]

    def get_references(self, key: JoinKey) -> set[KeyValue] | None:
        """Return the distinct values by which the sampled rows reference the target, or None if not sampled."""
        condition_columns = (key.condition.column,) if key.condition else ()
        rows = self.list_rows(key.table, key.columns + condition_columns)
        if rows is None:
            return None
        if key.condition:
            rows = [row[:-1] for row in rows if row[-1] == key.condition.value]
        return {row for row in rows if row[0] not in _NO_REFERENCE_VALUES}

    def get_range_coverage(self, key: JoinKey) -> float | None:
        """Return how far the references reach into the target's keys, from 0 to 1, if those are 1, 2, 3, …; else None.

        Such a sequence contains every small integer, so containment alone shows nothing.
        """
        target_keys = _parse_integers(self.list_values(key.target, key.target_columns[0]))
        references = _parse_integers(self.list_values(key.table, key.columns[0]))
        if not target_keys or target_keys[0] > MAX_DENSE_START:
            return None
        if median_low([second - first for first, second in pairwise(target_keys)] or [1]) > MAX_DENSE_GAP:
            return None
        return min(1.0, max(references, default=0) / max(1, target_keys[-1]))


def _format_value(value: Cell) -> str:
    """A float column stores the key 7 as `7.0`."""
    text = str(value)
    match = _INTEGER.fullmatch(text) if "." in text else None
    return match[1] if match else text


def _parse_integers(values: list[str]) -> list[int]:
    """Return the distinct `values` in ascending order, or [] unless all are integers."""
    distinct_values = set(values)
    return sorted(map(int, distinct_values)) if all(map(_INTEGER.fullmatch, distinct_values)) else []
