"""Previews the writes of a dry run: reads a window of rows before and after each one, and reports the difference."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import length_hint

from sqlglot import exp

from dbmcp.analysis.execute.preview_plan import (
    MAX_WINDOW_ROWS,
    IdentityKind,
    PreviewPlan,
    list_non_null_keys,
    plan_preview,
)
from dbmcp.analysis.hints.registry import log_hint_failure
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.engines.protocols import Transaction
from dbmcp.errors import DbmcpError, PolicyError, RequestError
from dbmcp.guard import ParameterValue, Statement, StatementEffect
from dbmcp.model.changes import ChangePreview, RowDiff
from dbmcp.model.rows import MAX_VALUE_BYTES, Cell, ResultColumn, Row
from dbmcp.worker import run_in_worker

MAX_PREVIEW_SECONDS = 3.0  # for all statements of a call
MAX_TIMEOUT_FRACTION = 0.1

type _Cells = tuple[Cell, ...]


class PreviewAbortedError(DbmcpError):
    """A query of the preview ended the transaction, so the dry run must be repeated without a preview."""


@dataclass(slots=True)
class _Sample:
    """The validated queries of one write's preview, and their results. A result is None if it is unknown."""

    tree: exp.Expr
    plan: PreviewPlan
    candidate_query: Statement
    window_query: Statement
    parameter_names: list[str]  # a bound integer of the validated `window_query` is an index into this list
    candidate_counts: Counter[_Cells] = field(default_factory=Counter)  # by identity
    rows_before: list[_Cells] | None = None
    rows_after: list[_Cells] | None = None


class DryRunPreview:
    """The previews of one dry run. A statement has none if its rows cannot be identified, or read in time."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._samples: dict[int, _Sample] = {}  # by the statement's index
        self._remaining_seconds = min(MAX_PREVIEW_SECONDS, get_remaining_seconds() * MAX_TIMEOUT_FRACTION)

    async def prepare_queries(self, statements: Sequence[Statement]) -> None:
        """Build and validate the queries. Call this before the transaction, since the guard may need a connection."""
        start_time = time.monotonic()
        try:
            async with enforce_timeout(self._remaining_seconds):
                for index, statement in enumerate(statements):
                    if statement.effect is StatementEffect.DDL:
                        break  # The catalog does not describe the tables after it.
                    if statement.effect is StatementEffect.WRITE and (sample := await self._prepare_sample(statement)):
                        self._samples[index] = sample
        except Exception as error:  # An unusual syntax tree must not fail the dry run.
            log_hint_failure("the preview of a dry run", error)
        self._remaining_seconds -= time.monotonic() - start_time

    async def read_rows_before(self, transaction: Transaction, index: int) -> None:
        """Read the rows that the statement at `index` is about to change. May raise PreviewAbortedError."""
        if not (sample := self._samples.get(index)):
            return
        candidates = await self._read_in_transaction(transaction, sample.candidate_query)
        indexes = sample.plan.candidate_indexes
        if candidates and len(candidates[0]) > max(indexes, default=0):
            sample.candidate_counts = Counter(tuple(row[index] for index in indexes) for row in candidates)
            sample.window_query = _bind_identities(sample)
            sample.rows_before = await self._read_in_transaction(transaction, sample.window_query)

    async def read_rows_after(self, transaction: Transaction, index: int) -> None:
        """Read the same window after the statement at `index` has run. May raise PreviewAbortedError."""
        if (sample := self._samples.get(index)) and sample.rows_before is not None:
            sample.rows_after = await self._read_in_transaction(transaction, sample.window_query)

    async def build_previews(self) -> dict[int, ChangePreview]:
        """Return the previews by the statement's index. Call this after the rollback."""
        previews = {}
        for index, sample in self._samples.items():
            if sample.rows_before is None or sample.rows_after is None:
                continue
            diffs = _diff_rows(sample, sample.rows_before, sample.rows_after)
            # After an earlier write to the same table, the rows before this one are not the committed rows.
            is_first_write = not any(
                other_index < index and other.plan.table is sample.plan.table
                for other_index, other in self._samples.items()
            )
            if diffs and is_first_write:
                # Another session may have committed between the two reads. Only our changes are gone now.
                committed_rows = await self._read_committed_rows(sample.window_query)
                own_diffs = [] if committed_rows is None else _diff_rows(sample, committed_rows, sample.rows_after)
                diffs = [diff for diff in diffs if diff in own_diffs]
            if diffs:
                previews[index] = _build_preview(sample.plan, diffs)
        return previews

    async def _prepare_sample(self, statement: Statement) -> _Sample | None:
        database = self._database
        catalog = await database.get_catalog()
        if not (plan := await run_in_worker(partial(plan_preview, statement.tree, catalog, database.dialect))):
            return None
        value_count = plan.identity_count * len(plan.identity_names)
        names = [f"{prefix}_{number}" for prefix in ("value", "is_null") for number in range(value_count)]
        try:
            candidate_query = await database.validate_single_statement(plan.candidate_sql)
            (window_query,) = await database.validate_sql(
                plan.build_window_sql(database.dialect), {name: index for index, name in enumerate(names)}
            )
        except PolicyError:  # as for a WHERE that calls nextval()
            return None
        return _Sample(statement.tree, plan, candidate_query, window_query, names)

    async def _read_in_transaction(self, transaction: Transaction, query: Statement) -> list[_Cells] | None:
        if not (timeout_seconds := self._get_timeout_seconds()):
            return None
        sink = _WindowSink()
        start_time = time.monotonic()
        try:
            await transaction.read_rows(query, sink, timeout_seconds)
        except RequestError:
            return None
        except DbmcpError as error:
            raise PreviewAbortedError from error
        finally:
            self._remaining_seconds -= time.monotonic() - start_time
        return sink.rows

    async def _read_committed_rows(self, query: Statement) -> list[_Cells] | None:
        if not (timeout_seconds := self._get_timeout_seconds()):
            return None
        sink = _WindowSink()
        start_time = time.monotonic()
        try:
            async with enforce_timeout(timeout_seconds):
                await self._database.stream_rows(query, sink)
        except DbmcpError:
            return None
        finally:
            self._remaining_seconds -= time.monotonic() - start_time
        return sink.rows

    def _get_timeout_seconds(self) -> float:
        """Return the timeout of the next query, or 0 if no time is left for one."""
        seconds = min(self._remaining_seconds, get_remaining_seconds() * MAX_TIMEOUT_FRACTION)
        return seconds if seconds >= 0.01 else 0


class _WindowSink:
    """A RowSink that keeps whole values, since clipped ones may compare equal. `rows` is None if they are too many."""

    def __init__(self) -> None:
        self.start_result(())

    def start_result(self, fields: Sequence[ResultColumn]) -> None:
        self.rows: list[_Cells] | None = []
        self._size = 0

    def add_rows(self, rows: Iterable[Row]) -> bool:
        # Consume all rows, because an unread result would leave the transaction's connection unusable.
        for row in rows:
            self._size += sum(map(length_hint, row))
            if self.rows is None or len(self.rows) == MAX_WINDOW_ROWS or self._size > MAX_VALUE_BYTES:
                self.rows = None
            else:
                self.rows.append(tuple(row))
        return True


def _bind_identities(sample: _Sample) -> Statement:
    """Return the window query, with the first identities of the candidates in place of its parameters' indexes."""
    identities = list(sample.candidate_counts)[: sample.plan.identity_count]
    identities += identities[:1] * (sample.plan.identity_count - len(identities))
    cells = [cell for identity in identities for cell in identity]
    values: dict[str, ParameterValue] = {f"value_{number}": cell for number, cell in enumerate(cells)}
    values |= {f"is_null_{number}": cell is None for number, cell in enumerate(cells)}
    # The only other bound value is the mask key.
    bound_values = [
        values[sample.parameter_names[value]] if isinstance(value, int) else value
        for value in sample.window_query.bound_values
    ]
    return replace(sample.window_query, bound_values=tuple(bound_values))


def _diff_rows(sample: _Sample, rows_before: list[_Cells], rows_after: list[_Cells]) -> list[RowDiff]:
    """Return the changed rows, grouped by identity, without the groups that the statement alone does not explain."""
    column_names = [column.name for column in sample.plan.table.columns]
    indexes = list(map(column_names.index, sample.plan.identity_names))
    diffs: dict[_Cells, RowDiff] = defaultdict(lambda: RowDiff([], []))
    for row in (Counter(rows_before) - Counter(rows_after)).elements():
        diffs[tuple(row[index] for index in indexes)].before.append(row)
    for row in (Counter(rows_after) - Counter(rows_before)).elements():
        diffs[tuple(row[index] for index in indexes)].after.append(row)
    return [diff for identity, diff in diffs.items() if _is_expected_diff(sample, identity, diff)]


def _is_expected_diff(sample: _Sample, identity: _Cells, diff: RowDiff) -> bool:
    """Return False if a row only entered or left the window, as when a trigger changes its identity."""
    if isinstance(sample.tree, exp.Delete):
        return not diff.after
    if isinstance(sample.tree, exp.Insert):
        return bool(diff.after)
    if sample.plan.identity_kind is IdentityKind.UNIQUE_KEY:
        return len(diff.before) == len(diff.after)
    # `SET n = n + 1` on the rows 1, 2 and 3 has the same difference as a change of 1 to 4.
    return len(diff.before) == len(diff.after) == sample.candidate_counts[identity]


def _build_preview(plan: PreviewPlan, diffs: list[RowDiff]) -> ChangePreview:
    column_names = [column.name for column in plan.table.columns]
    key_names = next((key for key in list_non_null_keys(plan.table) if set(key) <= set(column_names)), ())
    return ChangePreview(plan.table_sql, column_names, key_names, diffs)
