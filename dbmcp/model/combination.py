"""The inputs of `combine`: what the caller asks for, and the table that each becomes."""

from collections.abc import Sequence
from typing import NamedTuple

from dbmcp.model.rows import QueryResult, TypeCategory

TRINO_ADVICE = "Filter or aggregate in each input; for data that outgrows one machine, query it through Trino."


class CombineInput(NamedTuple):
    """One read on one database, whose result becomes the table `name`."""

    name: str
    database: str | None
    sql: str


class SourceTypes(NamedTuple):
    """What a result's own column types leave open."""

    declared_categories: Sequence[TypeCategory] = ()  # from the catalog, by column; only for a result without types
    timezone: str | None = None  # the IANA zone of the instants whose text names none


class LoadedTable(NamedTuple):
    """A table of a scratch database."""

    row_count: int
    preview: QueryResult  # the first rows, with notes on the columns that were renamed or kept as text
