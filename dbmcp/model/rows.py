"""Cells, rows and query results, as engines pass them to a reply or a file."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from dbmcp.errors import RequestError

MAX_VALUE_BYTES = 16_000_000


class TypeCategory(Enum):
    """A type's family, the same on every engine."""

    TEXT = auto()  # enums too
    INTEGER = auto()
    DECIMAL = auto()
    FLOAT = auto()
    BOOLEAN = auto()
    DATE = auto()
    TIMESTAMP = auto()
    TIMESTAMP_TZ = auto()  # an instant, which the database prints in the session's zone
    BYTES = auto()
    JSON = auto()
    NESTED = auto()  # only in results: an array, map or row that the engine has serialized as JSON
    OTHER = auto()


NUMERIC_CATEGORIES = frozenset({TypeCategory.INTEGER, TypeCategory.DECIMAL, TypeCategory.FLOAT})
TEMPORAL_CATEGORIES = frozenset({TypeCategory.DATE, TypeCategory.TIMESTAMP, TypeCategory.TIMESTAMP_TZ})

# The database's text representation, if it has one. Only dynamically typed engines return int or float.
Cell = str | int | float | bytes | None
Row = Sequence[Cell]


class ResultColumn(NamedTuple):
    """A column of a result."""

    name: str
    category: TypeCategory = TypeCategory.OTHER


class RowSink(Protocol):
    """Receives an engine's rows as they arrive. Its methods may be called from a worker thread."""

    def start_result(self, fields: Sequence[ResultColumn]) -> None:
        """Begin a result with these columns. It is called again if the engine restarts the statement."""

    def add_rows(self, rows: Iterable[Row]) -> bool:
        """Consume `rows`, a batch or a live cursor. Return False if no more rows are needed."""


@dataclass(slots=True)
class QueryResult:
    """The columns and rows that a query returned, held in memory."""

    columns: Sequence[ResultColumn]
    rows: list[Row]
    is_truncated: bool = False  # the statement has more rows than these
    notes: list[str] = field(default_factory=list)
    duration_seconds: float = field(default=math.inf, compare=False)  # infinite if it was not measured


def has_column_types(columns: Iterable[ResultColumn]) -> bool:
    """Return False for the result of a dynamically typed engine, in which only the values have types."""
    return any(column.category is not TypeCategory.OTHER for column in columns)


def build_value_too_large_error() -> RequestError:
    """Return the error for a value or row that exceeds MAX_VALUE_BYTES."""
    return RequestError(
        f"A value or row is larger than {MAX_VALUE_BYTES // 1_000_000} MB, too large to fetch. "
        "Select a part of it, such as substr(column, 1, 1000), or its length."
    )
