"""Finds the declared scale of decimal columns in a result that has no types, as on SQLite."""

import re
from collections.abc import Sequence

from dbmcp.analysis.column_lineage import find_declared_columns
from dbmcp.database import Database
from dbmcp.guard import Statement
from dbmcp.model.catalog import Column
from dbmcp.model.rows import ResultColumn, TypeCategory, has_column_types

_SCALE = re.compile(r", *(\d+) *\)")  # decimal(10, 2)


async def find_decimal_scales(database: Database, statement: Statement, columns: Sequence[ResultColumn]) -> list[int]:
    """Return the declared scale of each of `columns`, 0 if it has none. The list is empty if the result has types."""
    if has_column_types(columns):
        return []
    return list(map(_get_scale, await find_declared_columns(database, statement, columns)))


def _get_scale(column: Column | None) -> int:
    match = _SCALE.search(column.type) if column and column.category is TypeCategory.DECIMAL else None
    return int(match[1]) if match else 0
