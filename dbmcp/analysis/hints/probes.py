"""Probes: aggregates that checks request, and that run as one query for each FROM clause.

A check that probes is a generator. It yields the probes that it needs and receives their values:

    values = yield [source.count_rows(), source.count_rows("total IS NULL")]

`values` is None if one of them could not be read. All checks advance together, so each round of probes is shared.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import batched
from typing import NamedTuple

from dbmcp.model.rows import Cell, Row

MAX_AGGREGATES_PER_QUERY = 60

type Probing[T] = Generator[Sequence[Probe], Sequence[Cell] | None, T]


class ProbeSource(NamedTuple):
    """The rows that probes aggregate. Probes share a query if their sources are equal."""

    from_sql: str  # a FROM clause without the keyword, which may end in a WHERE clause
    is_large: bool = False  # it reads a table that is too large to scan for every query
    with_clauses: tuple[str, ...] = ()  # the WITH clauses that `from_sql` can reference, innermost first

    def aggregate(self, aggregate_sql: str) -> Probe:
        """Return the probe for an aggregate expression, such as `MAX(o.total)`."""
        return Probe(self, aggregate_sql)

    def count_rows(self, *conditions_sql: str) -> Probe:
        """Return the probe for the number of rows that satisfy all of `conditions_sql`."""
        if not conditions_sql:
            return Probe(self, "COUNT(*)")
        return Probe(self, f"COUNT(CASE WHEN {' AND '.join(f'({sql})' for sql in conditions_sql)} THEN 1 END)")

    def build_select_sql(self, outputs_sql: str, trailing_clauses_sql: str = "") -> str:
        """Return `SELECT outputs_sql FROM ... trailing_clauses_sql`, inside the WITH clauses."""
        sql = f"SELECT {outputs_sql} FROM {self.from_sql} {trailing_clauses_sql}".rstrip()
        for with_sql in self.with_clauses:
            sql = f"{with_sql} SELECT * FROM ({sql}) AS variant"
        return sql

    def derive_source(self, outputs_sql: str, trailing_clauses_sql: str = "") -> ProbeSource:
        """Return the source whose rows are the result of `build_select_sql`, for example the groups of a GROUP BY."""
        return ProbeSource(f"({self.build_select_sql(outputs_sql, trailing_clauses_sql)}) AS probed", self.is_large)


class Probe(NamedTuple):
    """One aggregate over the rows of a source."""

    source: ProbeSource
    aggregate_sql: str


def read_counts(*probes: Probe) -> Probing[list[int] | None]:
    """Return the values of `probes` as integers, with 0 for NULL, or None if one could not be read."""
    values = yield probes
    return None if values is None else [int(float(value or 0)) for value in values]


def run_together[T](tasks: Iterable[Probing[T | None]]) -> Probing[list[T]]:
    """Return the non-empty results of `tasks`, which share each round of probes. One failed probe fails a round."""
    pending = dict(enumerate(tasks))
    results: dict[int, T | None] = {}
    replies: dict[int, Sequence[Cell] | None] = dict.fromkeys(pending)
    while True:
        requests: dict[int, Sequence[Probe]] = {}
        for index, reply in replies.items():
            try:
                requests[index] = pending[index].send(reply)
            except StopIteration as stop:
                results[index] = stop.value
        if not requests:
            return [result for index in pending if (result := results[index])]
        values = yield [probe for probes in requests.values() for probe in probes]
        remaining_values = iter(values or ())
        replies = {
            index: None if values is None else [next(remaining_values) for _ in probes]
            for index, probes in requests.items()
        }


def read_probes(probes: Iterable[Probe], read_row: Callable[[str, ProbeSource], Row | None]) -> dict[Probe, Cell]:
    """Return the values of `probes`, read with one query for each source. Those of a failed query are omitted."""
    probes_by_source: dict[ProbeSource, list[Probe]] = {}
    for probe in dict.fromkeys(probes):
        probes_by_source.setdefault(probe.source, []).append(probe)
    values: dict[Probe, Cell] = {}
    for source, source_probes in probes_by_source.items():
        for batch in batched(source_probes, MAX_AGGREGATES_PER_QUERY, strict=False):
            outputs_sql = ", ".join(f"{probe.aggregate_sql} AS probe{index}" for index, probe in enumerate(batch))
            if row := read_row(source.build_select_sql(outputs_sql), source):
                values.update(zip(batch, row, strict=True))
    return values
