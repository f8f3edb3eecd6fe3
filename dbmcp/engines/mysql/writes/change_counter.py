"""Runs the statements of one write transaction and counts the rows that they change. All methods block."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence

from dbmcp.engines.mysql import read_only_check
from dbmcp.engines.mysql.results import execute_and_stream
from dbmcp.engines.mysql.session import Session
from dbmcp.engines.mysql.writes.cascades import track_cascades
from dbmcp.engines.mysql.writes.effects import WriteEffects, find_write_effects
from dbmcp.engines.mysql.writes.foreign_keys import ForeignKeyGraph
from dbmcp.engines.mysql.writes.inserted_values import check_dry_run_auto_increment, count_replaced_rows
from dbmcp.engines.mysql.writes.invisible_objects import (
    estimate_invisible_rows,
    has_invisible_child_tables,
    reject_irreversible_unreadable_code,
)
from dbmcp.engines.mysql.writes.rollback_support import check_row_change_reversibility, check_schema_change
from dbmcp.engines.mysql.writes.status_counters import (
    CounterDelta,
    DirectCounts,
    count_nested_changes,
    estimate_max_untracked_rows,
    parse_direct_counts,
    read_status_counters,
)
from dbmcp.errors import RequestError
from dbmcp.guard import Statement, StatementEffect
from dbmcp.model.changes import IrreversibleChange, RowChanges, UnsafeChangeError
from dbmcp.model.rows import ResultColumn, Row, RowSink

MAX_ATTEMPTS = 4
RETRY_DELAY_SECONDS = 0.05

_SETVAL_CALL = re.compile(r"\bsetval\s*\(", re.IGNORECASE)


class _ServerCountExceededError(UnsafeChangeError):
    """The server-wide counters, which include other sessions' rows, exceed max_affected_rows."""


class ChangeCounter:
    """Begins a write transaction on a session, and checks, runs and counts its statements."""

    def __init__(self, session: Session) -> None:
        if session.server.is_mysql_at_least(9, 6):
            # Until its first reset, a session of MySQL 9.6 cascades in the SQL layer. The handler counters would then
            # include rows that CascadeTracker counts too.
            with session.enter_statement_scope():
                pass
            session.reset_after_job()
        session.begin_write()
        # The gap locks of this level stop other sessions from inserting rows into the snapshot of a cascade.
        session.fetch_rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self._session = session
        self._foreign_keys = ForeignKeyGraph(session)
        self._effects: dict[str, WriteEffects] = {}  # by the statement's text
        self._is_dry_run = False
        self._row_count = 0  # of the statements so far
        self._untracked_row_count = 0  # the rows that untracked cascades may have changed

    def check_statement(self, statement: Statement, dry_run: bool) -> IrreversibleChange | None:
        """Return why a rollback would not undo `statement`, or None if it would.

        Raise UnsafeChangeError if its changes can be neither rolled back nor bounded.
        """
        session = self._session
        effects = self._get_effects(statement)
        self._is_dry_run = dry_run
        if statement.effect is StatementEffect.DDL:
            return check_schema_change(session, session.build_statement_sql(statement), effects)
        sql_texts = [statement.text, *(program.body for program in effects.programs)]
        if dry_run and any(map(_SETVAL_CALL.search, sql_texts)):
            raise UnsafeChangeError("a dry run needs a rollback, and this may call setval(), which no rollback undoes.")
        reject_irreversible_unreadable_code(session, statement, effects, self._foreign_keys)
        return check_row_change_reversibility(session, effects, self._foreign_keys)

    def execute_statement(self, statement: Statement, sink: RowSink) -> RowChanges:
        """Run `statement`, stream any returned rows to `sink`, and return the numbers of changed rows.

        Raise UnsafeChangeError if the changes cannot be counted.
        """
        session = self._session
        sql = session.build_statement_sql(statement)
        read_only_check.validate_write_sql(sql)
        with session.enter_statement_scope():
            if statement.effect is StatementEffect.DDL:
                notes = execute_and_stream(session, sql, _CountingSink(sink))
                return RowChanges(notes=[*session.fetch_warnings(), *notes])
            effects = self._get_effects(statement)
            if self._is_dry_run:
                check_dry_run_auto_increment(session, effects, self._foreign_keys)
            has_savepoint = self._set_savepoint(effects)
            may_cascade = effects.write is not None and bool(
                effects.write.verb != "INSERT" or effects.write.assignments
            )
            track_all_tables = bool(effects.unreadable_view) and may_cascade
            while not (changes := self._run_with_retries(statement, sink, effects, track_all_tables, has_savepoint)):
                # The statement changed rows that were not tracked, so it is undone and run with all tables tracked.
                if has_savepoint:
                    session.fetch_rows("ROLLBACK TO before_statement")
                if track_all_tables or not has_savepoint or session.client.warning_count:
                    raise UnsafeChangeError(
                        "a trigger or routine changed rows whose cascades cannot be counted. Ask the administrator to "
                        "grant TRIGGER, so that this account can read it."
                    )
                track_all_tables = True
            return changes

    def _get_effects(self, statement: Statement) -> WriteEffects:
        if statement.text not in self._effects:
            self._effects[statement.text] = find_write_effects(self._session, statement)
        return self._effects[statement.text]

    def _set_savepoint(self, effects: WriteEffects) -> bool:
        if not all(write.table.is_transactional for write in effects.table_writes):
            return False
        try:
            self._session.fetch_rows("SAVEPOINT before_statement")
        except RequestError:  # The transaction has used an Aria table.
            return False
        return True

    def _run_with_retries(
        self, statement: Statement, sink: RowSink, effects: WriteEffects, track_all_tables: bool, has_savepoint: bool
    ) -> RowChanges | None:
        """Call `_run_and_count`, and retry from the savepoint if the server-wide counters exceed the limit.

        A cascade appears in those counters on every attempt, but other sessions' rows appear only on some.
        """
        for _ in range(MAX_ATTEMPTS - 1 if has_savepoint else 0):
            try:
                return self._run_and_count(statement, sink, effects, track_all_tables)
            except _ServerCountExceededError:
                self._session.fetch_rows("ROLLBACK TO before_statement")
                if self._session.client.warning_count:
                    raise
                time.sleep(RETRY_DELAY_SECONDS)
        return self._run_and_count(statement, sink, effects, track_all_tables)

    def _run_and_count(
        self, statement: Statement, sink: RowSink, effects: WriteEffects, track_all_tables: bool
    ) -> RowChanges | None:
        """Run `statement` once and count its changes.

        Return None if a cascade may have been missed, in which case the caller retries with `track_all_tables`.
        """
        session = self._session
        write = effects.write
        counting_sink = _CountingSink(sink)
        tracker = track_cascades(session, self._foreign_keys, effects, track_all_tables)
        is_replace = write is not None and write.verb == "REPLACE"
        replaced_count = count_replaced_rows(session, effects, self._foreign_keys) if is_replace else 0
        initial_counters = read_status_counters(session)
        notes = execute_and_stream(session, session.build_statement_sql(statement), counting_sink)
        affected_rows = session.client.affected_rows
        info_message = session.client.info_message
        notes = [*session.fetch_warnings(), *notes]
        delta = CounterDelta(initial_counters, read_status_counters(session), write)

        direct_counts = DirectCounts()
        if write and counting_sink.returns_rows:
            duplicates = delta.deletes + delta.updates if is_replace else 0
            direct_counts = DirectCounts(counting_sink.row_count + duplicates, counting_sink.row_count, duplicates)
            if write.assignments and not delta.nested_statement_counts:
                direct_counts = direct_counts._replace(duplicates=delta.updates)
        elif write:
            direct_counts = parse_direct_counts(write, affected_rows, info_message)
        existing_count = direct_counts.duplicates if write and write.is_insert else direct_counts.changed
        cascaded_count = tracker.count_cascaded_rows(existing_count) if tracker else 0
        if cascaded_count is None:
            return None
        if tracker and not track_all_tables and self._has_unpredicted_changes(effects, delta, direct_counts):
            return None

        nested_count, is_exact = count_nested_changes(delta, effects, direct_counts, session.server.is_mariadb)
        indirect_count = nested_count + cascaded_count
        # A row that REPLACE overwrites under the same primary key counts once.
        overwritten_count = (
            direct_counts.duplicates if replaced_count is None else min(replaced_count, direct_counts.duplicates)
        )
        direct_count = direct_counts.changed - overwritten_count
        row_count = direct_count + indirect_count
        if tracker:
            untracked_count = estimate_invisible_rows(session, self._foreign_keys, effects, delta, row_count)
            self._add_to_row_totals(row_count, untracked_count)
            may_cascade = bool(delta.deletes or delta.updates) and not delta.nested_statement_counts
            if untracked_count or (
                may_cascade and has_invisible_child_tables(session, statement, effects, self._foreign_keys)
            ):
                notes.append("the count leaves out any cascade into a table that this account cannot see")
        else:
            untracked_count = estimate_max_untracked_rows(delta, row_count)
            self._add_to_row_totals(row_count, untracked_count)
            if untracked_count:
                notes.append(f"cascades may have changed up to {untracked_count} more rows")
        if write and write.verb == "UPDATE" and direct_counts.attempted > direct_counts.changed:
            notes.append(f"{direct_counts.attempted - direct_counts.changed} more matched, and stayed the same")
        if not is_exact:
            notes.append(
                "the count is an upper bound: it may include rows of internal temporary tables, or unchanged rows"
            )
        return RowChanges(direct_count, indirect_count, notes, untracked_count)

    def _has_unpredicted_changes(self, effects: WriteEffects, delta: CounterDelta, direct_counts: DirectCounts) -> bool:
        """Return whether a trigger or routine that the account cannot read has updated or deleted rows."""
        verbs = set(delta.nested_statement_counts)
        if delta.updates <= direct_counts.attempted:  # No INSERT was an upsert.
            verbs.discard("INSERT")
        is_readable = not (effects.unreadable_routine or effects.unreadable_view)
        predicted_verbs = {
            table_write.write.verb for table_write in effects.table_writes if table_write.is_nested and is_readable
        }
        return bool(verbs - predicted_verbs) and bool(self._foreign_keys.keys_with_actions)

    def _add_to_row_totals(self, row_count: int, untracked_row_count: int) -> None:
        """Add to the transaction's totals. Raise _ServerCountExceededError if untracked rows exceed the limit.

        The caller also checks both counts, against a limit that a role may have lowered, but it cannot retry.
        """
        row_count += self._row_count
        untracked_row_count += self._untracked_row_count
        if row_count <= self._session.settings.max_affected_rows < row_count + untracked_row_count:
            raise _ServerCountExceededError(
                f"the server's counters show about {untracked_row_count} more changed rows, which exceeds "
                "max_affected_rows. They may be other sessions' rows, or cascades that this account cannot see or "
                "that start from too many possible rows. Try again, or UPDATE or DELETE the table itself by its "
                "primary key, as an account with SELECT ON *.*."
            )
        self._row_count, self._untracked_row_count = row_count, untracked_row_count


class _CountingSink:
    """A RowSink that counts and consumes every row, so that the statement completes even if `sink` stops early."""

    def __init__(self, sink: RowSink) -> None:
        self._sink = sink
        self.returns_rows = False
        self.row_count = 0

    def start_result(self, fields: Sequence[ResultColumn]) -> None:
        self.returns_rows = bool(fields)
        self._sink.start_result(fields)

    def add_rows(self, rows: Iterable[Row]) -> bool:
        counted_rows = self._iter_and_count_rows(rows)
        self._sink.add_rows(counted_rows)
        for _ in counted_rows:
            pass
        return True

    def _iter_and_count_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            self.row_count += 1
            yield row
