"""Runs a write on any engine, and commits it only if all changed rows were counted and are within the limit."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from dbmcp import audit
from dbmcp.analysis import hints
from dbmcp.analysis.execute.data_loss import describe_data_loss, discards_data
from dbmcp.analysis.execute.dry_run_notes import check_dry_run
from dbmcp.analysis.execute.preflight import count_matching_rows, find_outer_column_in_writes
from dbmcp.analysis.execute.preview import DryRunPreview, PreviewAbortedError
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.engines.protocols import Transaction
from dbmcp.errors import CallTimeoutError, ConnectionLostError, PolicyError, RequestError, SqlErrorKind
from dbmcp.escaping import escape_control_characters
from dbmcp.guard import Statement, StatementEffect
from dbmcp.model.changes import ChangePreview, IrreversibleChange, RowChanges, UnsafeChangeError
from dbmcp.model.rows import QueryResult
from dbmcp.render.text import format_count, format_notes
from dbmcp.result_collector import ResultCollector

MAX_RETURNED_ROWS = 200
TIMEOUT_MARGIN_SECONDS = 0.5
UNKNOWN_OUTCOME_MESSAGE = "The outcome is unknown: check with query before you try again."
UNCHANGED_MESSAGE = "Nothing was changed."
# DDL that can fail after it has dropped a table: `DROP TABLE a, b` and `CREATE OR REPLACE TABLE`.
_DROPS_FIRST = re.compile(r"\bDROP\s+(?:TABLE|VIEW)\b.*,|\bOR\s+REPLACE\s+TABLE\b", re.IGNORECASE | re.DOTALL)


class StatementOutcome(NamedTuple):
    """The number of rows that one statement changed, and the rows and notes that it returned."""

    row_count: int | None  # None for a read or a schema change that changed no rows
    result: QueryResult


class WriteReport(NamedTuple):
    """The outcome of each statement of a request, and the total number of changed rows."""

    outcomes: list[StatementOutcome]
    row_count: int
    notes: list[str]
    previews: Mapping[int, ChangePreview] = {}  # of a dry run, by the statement's index
    accepts_expect_rows: bool = False  # set by a dry run if `row_count` covers all rows that the call changes


class WriteRequest:
    """One call of the execute tool: its statements, and whether any of their changes may have been committed."""

    def __init__(self, database: Database, sql: str, dry_run: bool, expect_rows: int | None = None) -> None:
        self._database = database
        self._sql = sql
        self._dry_run = dry_run
        self._expect_rows = expect_rows
        self._preview: DryRunPreview | None = None
        self._statements: list[Statement] = []
        self._data_loss_notes: list[str] = []
        self._current_statement: Statement | None = None
        self._is_row_count_checked = False  # the rows of an irreversible write were counted before it ran
        self._may_have_committed = False  # a commit, or a statement that cannot be rolled back, has been sent

    async def execute_statements(self) -> WriteReport:
        """Run the statements in one transaction, commit it unless `dry_run` is set, and return the report.

        Raise PolicyError if a statement is refused, or the row count exceeds max_affected_rows or differs from
        `expect_rows`. Raise RequestError, CallTimeoutError or ConnectionLostError if the write fails; the message
        states whether anything may have changed.
        """
        database = self._database
        settings = database.settings
        audit.record_sql(self._sql)
        audit.record_dry_run(self._dry_run)
        parsed_statements = (await database.parse_sql(self._sql)).statements
        audit.record_write([(parsed.text, parsed.offset, parsed.tokens) for parsed in parsed_statements])
        allowed_effects = {StatementEffect.READ}
        if settings.allow_writes:
            allowed_effects.add(StatementEffect.WRITE)
        if settings.allow_ddl:
            allowed_effects.add(StatementEffect.DDL)
        self._statements = await database.validate_sql(self._sql, allowed_effects=frozenset(allowed_effects))
        if all(statement.effect is StatementEffect.READ for statement in self._statements):
            raise PolicyError("this changes nothing. Use query to read.")
        has_uncounted_rows = any(map(discards_data, parsed_statements))
        if has_uncounted_rows and self._expect_rows is not None:
            raise PolicyError(
                f"expect_rows cannot count the data that DROP or TRUNCATE discards. {UNCHANGED_MESSAGE} "
                "Omit expect_rows; dry_run reports that data."
            )
        try:
            # Time out just before the call does, because the call's message cannot state the outcome of the write.
            margin_seconds = min(TIMEOUT_MARGIN_SECONDS, get_remaining_seconds() / 4)
            async with enforce_timeout(get_remaining_seconds() - margin_seconds):
                if outer_column := await find_outer_column_in_writes(database, self._statements):
                    raise PolicyError(
                        f"{outer_column.describe_mistake()}, and the condition does not select rows by that table. "
                        f"{UNCHANGED_MESSAGE} Qualify each column of the subquery with its table."
                    )
                if self._dry_run:
                    self._data_loss_notes = await describe_data_loss(database, parsed_statements)
                    self._preview = DryRunPreview(database)
                    await self._preview.prepare_queries(self._statements)
                report = await self._run_transaction()
        except UnsafeChangeError as refusal:
            raise PolicyError(
                f"{self._format_with_visible_table(refusal.template, refusal.table)} {self._describe_commit_state()}"
            ) from None
        except CallTimeoutError:
            raise CallTimeoutError(f"Timed out after {settings.timeout:g} s. {self._describe_commit_state()}") from None
        except ConnectionLostError:
            raise ConnectionLostError(
                f"The connection to the database dropped. {self._describe_commit_state()}"
            ) from None
        except RequestError as error:
            raise await self._explain_failure(error) from None
        if not self._dry_run:
            return report
        previews = await self._preview.build_previews() if self._preview else {}
        row_counts = [row_count for row_count, _ in report.outcomes]
        hint_notes = await check_dry_run(database, self._statements, row_counts)
        for (_, result), notes in zip(report.outcomes, hint_notes, strict=True):
            result.notes = [*result.notes, *notes]
        has_write = any(statement.effect is StatementEffect.WRITE for statement in self._statements)
        return report._replace(previews=previews, accepts_expect_rows=has_write and not has_uncounted_rows)

    async def _run_transaction(self) -> WriteReport:
        """Return the report of `_run_statements`. An attempt that is repeated has changed nothing."""
        while True:
            try:
                outcome = await self._database.run_in_transaction(self._run_statements)
            except PreviewAbortedError:
                self._preview = None
                continue
            if not isinstance(outcome, IrreversibleChange):
                return outcome
            await self._require_counted_within_limit(self._statements[0], outcome)

    async def _run_statements(self, transaction: Transaction) -> WriteReport | IrreversibleChange:
        """Return the report, or an IrreversibleChange, with nothing executed, if the rows must be counted first."""
        for statement in self._statements:
            self._current_statement = statement
            if irreversible := await transaction.inspect_statement(statement, self._dry_run):
                self._refuse_if_rollback_is_needed(irreversible)
                if statement.effect is StatementEffect.WRITE and not self._is_row_count_checked:
                    return irreversible
                await audit.record_commit(None)
                self._may_have_committed = True
        settings = self._database.settings
        changes: list[RowChanges] = []
        results: list[QueryResult] = []
        for index, statement in enumerate(self._statements):
            self._current_statement = statement
            collector = ResultCollector(min(MAX_RETURNED_ROWS, settings.max_rows), settings.max_bytes)
            if self._preview:
                await self._preview.read_rows_before(transaction, index)
            changes.append(await transaction.execute_statement(statement, collector))
            results.append(collector.result)
            self._require_within_limit(changes)
            if self._preview and changes[-1].direct_count:
                await self._preview.read_rows_after(transaction, index)
        self._current_statement = None

        deferred_count = await transaction.run_deferred_constraints(self._dry_run)
        row_count = sum(change.total_count for change in changes) + deferred_count
        self._require_within_limit([*changes, RowChanges(indirect_count=deferred_count)])
        self._require_expected_count([*changes, RowChanges(indirect_count=deferred_count)])
        if self._preview and deferred_count and changes[-1].direct_count:
            await self._preview.read_rows_after(transaction, len(changes) - 1)
        notes = list(self._data_loss_notes)
        if len(changes) == 1:
            changes = [replace(changes[0], indirect_count=changes[0].indirect_count + deferred_count)]
        elif deferred_count:
            notes.append(f"deferred triggers changed {deferred_count} more, for a total of {row_count} rows")

        if not self._dry_run:
            if not self._may_have_committed:
                await audit.record_commit(row_count)
            self._may_have_committed = True
            await transaction.commit()
        return WriteReport(list(map(_build_outcome, self._statements, changes, results, strict=True)), row_count, notes)

    def _refuse_if_rollback_is_needed(self, irreversible: IrreversibleChange) -> None:
        reason = self._format_with_visible_table(irreversible.reason, irreversible.table)
        if self._dry_run or len(self._statements) > 1:
            request = "a dry run" if self._dry_run else "a batch"
            data_loss = "".join(f"\nnote: {note}" for note in self._data_loss_notes)
            raise PolicyError(f"{request} needs a rollback, and {reason}. Send it alone, without dry_run.{data_loss}")
        if self._expect_rows is not None:
            raise PolicyError(f"expect_rows needs a rollback, and {reason}. {UNCHANGED_MESSAGE} Omit expect_rows.")

    async def _require_counted_within_limit(self, statement: Statement, irreversible: IrreversibleChange) -> None:
        """Count the rows of an irreversible write first, and raise PolicyError if they exceed max_affected_rows."""
        reason = self._format_with_visible_table(irreversible.reason, irreversible.table)
        row_count = await count_matching_rows(self._database, statement)
        if row_count is None:
            raise PolicyError(
                f"{reason}, and the rows of this statement cannot be counted first. Write a simpler statement."
            )
        max_changed_rows = row_count * irreversible.max_changes_per_row
        if max_changed_rows > self._database.settings.max_affected_rows:
            raise self._build_limit_refusal(f"{reason}, and this changes up to {max_changed_rows} rows")
        self._is_row_count_checked = True

    def _require_within_limit(self, changes: list[RowChanges]) -> None:
        batch = _sum_changes(changes)
        max_affected_rows = self._database.settings.max_affected_rows
        if self._may_have_committed:
            return
        if batch.total_count > max_affected_rows:
            at_least = "at least " if len(changes) < len(self._statements) else ""
            breakdown = f" ({_format_direct_and_indirect_counts(batch)})" if batch.indirect_count else ""
            raise self._build_limit_refusal(f"this changes {at_least}{batch.total_count} rows{breakdown}")
        max_row_count = batch.total_count + sum(change.untracked_count for change in changes)
        if max_row_count > max_affected_rows:
            raise self._build_limit_refusal(
                f"with the cascades that cannot be counted, this may change {max_row_count} rows"
            )

    def _require_expected_count(self, changes: list[RowChanges]) -> None:
        batch = _sum_changes(changes)
        if self._expect_rows is None or batch.total_count == self._expect_rows:
            return
        breakdown = f" ({_format_direct_and_indirect_counts(batch)})" if batch.indirect_count else ""
        notes = format_notes([note for change in changes for note in change.notes])
        message = (
            f"this changes {format_count(batch.total_count, 'row')}{breakdown}, and expect_rows is "
            f"{self._expect_rows}. {UNCHANGED_MESSAGE} Check the rows with dry_run, without expect_rows."
        )
        raise PolicyError("\n".join([message, *notes]))

    def _build_limit_refusal(self, cause: str) -> PolicyError:
        return PolicyError(
            f"{cause}, and max_affected_rows is {self._database.settings.max_affected_rows}. {UNCHANGED_MESSAGE} "
            "Check the WHERE, or ask the administrator to raise the limit."
        )

    def _format_with_visible_table(self, template: str, table: str) -> str:
        """Replace `{table}` in `template`. With a hide policy, a table outside the visible catalog is not named."""
        catalog = self._database.last_catalog
        is_visible = catalog is not None and any(name.name == table for name in catalog.tables)
        can_name_table = is_visible or not self._database.has_hide_policy
        return template.replace("{table}", escape_control_characters(table) if can_name_table else "a table")

    async def _explain_failure(self, error: RequestError) -> RequestError:
        """Return `error` with suggested fixes, the statement's number and whether anything may have changed."""
        statement = self._current_statement
        if not statement:
            return error if self._may_have_committed else RequestError(f"{error}\n{UNCHANGED_MESSAGE}")
        message = str(await hints.add_error_help(self._database, statement.text, statement, error))
        if len(self._statements) > 1:
            number = next(number for number, other in enumerate(self._statements, 1) if other is statement)
            message = f"Statement {number}: {message}"
        if not self._may_have_committed or error.kind is SqlErrorKind.SYNTAX:
            return RequestError(f"{message}\n{UNCHANGED_MESSAGE}")
        if statement.effect is StatementEffect.WRITE:
            return RequestError(f"{message}\nThis table cannot roll back, so rows before the error may have changed.")
        if _DROPS_FIRST.search(statement.text):
            return RequestError(
                f"{message}\nThis cannot roll back, so tables may have been dropped. Check with schema."
            )
        if error.kind is SqlErrorKind.OTHER and "CONCURRENTLY" in statement.text.upper():
            return RequestError(
                f"{message}\nThis cannot roll back, so it may have left an invalid index. Check with health."
            )
        return RequestError(f"{message}\n{UNCHANGED_MESSAGE}")

    def _describe_commit_state(self) -> str:
        return UNKNOWN_OUTCOME_MESSAGE if self._may_have_committed else UNCHANGED_MESSAGE


def _build_outcome(statement: Statement, changes: RowChanges, result: QueryResult) -> StatementOutcome:
    result.notes = changes.notes
    if changes.indirect_count:
        result.notes = [*changes.notes, _format_direct_and_indirect_counts(changes)]
    has_row_count = changes.total_count or statement.effect is StatementEffect.WRITE
    return StatementOutcome(changes.total_count if has_row_count else None, result)


def _sum_changes(changes: list[RowChanges]) -> RowChanges:
    return RowChanges(sum(change.direct_count for change in changes), sum(change.indirect_count for change in changes))


def _format_direct_and_indirect_counts(changes: RowChanges) -> str:
    return f"{changes.direct_count} directly, {changes.indirect_count} through cascades, triggers or functions"
