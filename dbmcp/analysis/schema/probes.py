"""Runs probes: bounded queries that all return the same five columns, so that many can share one UNION ALL.

By default, every call runs its probes again, and uses their previous results only if it reaches its timeout.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dbmcp.analysis.failure_isolation import BisectingReader, iter_shrinking_batches, run_concurrent_readers
from dbmcp.analysis.table_samples import TableSample
from dbmcp.database import Database
from dbmcp.errors import DbmcpError, PolicyError, RequestError
from dbmcp.model.statistics import TableSummary

PROBES_PER_BATCH = 40
MAX_PRIORITY_ATTEMPTS = 3  # a probe that timed out this often runs after all the others


class ProbeRow(NamedTuple):
    """A result row of a probe. Each probe defines the meaning of the columns."""

    row_count: int
    texts: Sequence[str | None]  # always four


type ProbeResults = Sequence[Sequence[ProbeRow]]  # the rows of each SELECT


class Probe(NamedTuple):
    """One or more SELECTs, and the callback that stores their results."""

    select_clauses: Sequence[str]  # without the leading SELECT keyword
    record_results: Callable[[ProbeResults], None]
    column_name: str | None = None  # the column that a failure is reported for; None for the row count


@dataclass(slots=True)
class ProbeHistory:
    """What earlier calls achieved for one probe."""

    results: ProbeResults | None = None
    finished_at: float = 0
    unfinished_count: int = 0  # the attempts since it last finished


@dataclass(slots=True)
class ProbeTask:
    """A probe of the table that `summary` describes, in the current call."""

    summary: TableSummary
    probe: Probe
    history: ProbeHistory
    is_finished: bool = False  # with results or with an error


# A table that changes gets a new sample, which discards its history.
_history_by_sample: WeakKeyDictionary[TableSample, dict[tuple[str, ...], ProbeHistory]] = WeakKeyDictionary()


def create_probe_tasks(summary: TableSummary, probes: Sequence[Probe], sample: TableSample | None) -> list[ProbeTask]:
    """Return a task for each of `probes`, with the history that was recorded while the table had `sample`."""
    histories = _history_by_sample.setdefault(sample, {}) if sample else {}
    return [
        ProbeTask(summary, probe, histories.setdefault(tuple(probe.select_clauses), ProbeHistory())) for probe in probes
    ]


async def run_probe_tasks(database: Database, tasks: Sequence[ProbeTask], max_age: float = 0) -> None:
    """Store the results of `tasks` in their histories, and their errors in their summaries.

    A task whose history has results younger than `max_age` seconds is not run again.
    """
    for task in tasks:
        task.is_finished = task.history.results is not None and time.monotonic() - task.history.finished_at < max_age
    batches = _iter_batches([task for task in tasks if not task.is_finished])
    reader = BisectingReader(partial(_run_batch, database), _record_failure, lambda task: not task.summary.read_error)

    async def run_batches() -> None:
        with suppress(DbmcpError):
            for batch in batches:
                for task in batch:
                    task.history.unfinished_count += 1
                await reader.read_batch(batch)

    await run_concurrent_readers(run_batches, database.settings.pool_size)


def _iter_batches(tasks: Sequence[ProbeTask]) -> Iterator[Sequence[ProbeTask]]:
    """Yield the probes that have no results first, then the oldest. A batch that timed out is divided."""

    def get_priority(task: ProbeTask) -> tuple[bool, bool, int, float]:
        history = task.history
        is_slow = history.unfinished_count >= MAX_PRIORITY_ATTEMPTS
        return is_slow, history.results is not None, history.unfinished_count, history.finished_at

    sorted_tasks = sorted(tasks, key=get_priority)
    yield from iter_shrinking_batches(sorted_tasks, lambda task: task.history.unfinished_count, PROBES_PER_BATCH)


def _finish_task(task: ProbeTask, results: ProbeResults | None) -> None:
    task.is_finished = True
    task.history.results = results
    task.history.finished_at = time.monotonic()
    task.history.unfinished_count = 0


def _record_failure(task: ProbeTask, error: RequestError | PolicyError) -> None:
    _finish_task(task, None)
    if isinstance(error, PolicyError):
        return  # Its message may name a hidden object.
    if task.probe.column_name is None:
        task.summary.read_error = str(error)
    else:
        task.summary.column_errors[task.probe.column_name] = str(error)


async def _run_batch(database: Database, batch: Sequence[ProbeTask]) -> None:
    selects = [select for task in batch for select in task.probe.select_clauses]
    result = await database.run_internal_query(
        " UNION ALL ".join(f"SELECT {index}, {sql}" for index, sql in enumerate(selects))
    )
    rows_by_select = defaultdict(list)
    for select_index, row_count, *cells in result.rows:
        texts = [None if cell is None else str(cell) for cell in cells]
        rows_by_select[int(select_index or 0)].append(ProbeRow(int(row_count or 0), texts))
    select_indexes = count()
    for task in batch:
        _finish_task(task, [rows_by_select[next(select_indexes)] for _ in task.probe.select_clauses])
