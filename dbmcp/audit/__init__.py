"""The audit log: one JSON line per call, and one more before a commit, with no result values and no credentials."""

import asyncio
import json
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from dbmcp.audit.log_file import append_lines, sync_file
from dbmcp.audit.masking import (
    TokenizedStatement,
    format_sql_for_log,
    format_sql_without_literals,
    format_write_sql_for_log,
)
from dbmcp.caller import Caller, get_current_caller
from dbmcp.errors import ConfigurationError, DbmcpError

MAX_FURTHER_STATEMENTS = 10

log = logging.getLogger(__name__)


@dataclass(slots=True)
class AuditRecord:
    """The audit fields of one call, filled in while the call runs."""

    tool: str = ""
    path: Path | None = None
    database: str | None = None
    sql: list[str] = field(default_factory=list)
    row_count: int | None = None
    write_sql: str | None = None  # logged in place of sql[0]
    dry_run: bool | None = None
    commit_id: str | None = None
    caller: Caller | None = field(default_factory=get_current_caller)
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    start_time: float = field(default_factory=time.monotonic)

    def format_json_line(self, outcome: str, row_count: int | None) -> str:
        """Return this record as one line of JSON, without the line break."""
        # Only the first statement keeps its literals: dbmcp builds the later ones, which may contain stored values.
        statements = list(dict.fromkeys(self.sql))
        fields: dict[str, object] = {
            "time": self.started_at.isoformat(timespec="milliseconds"),
            "tool": self.tool,
            "database": self.database,
            "sql": self.write_sql or (format_sql_for_log(statements[0]) if statements else None),
        }
        if self.caller and self.caller.name is not None:
            fields["caller"] = self.caller.name
        if self.caller and self.caller.role is not None:
            fields["role"] = self.caller.role
        if further_statements := statements[1 : MAX_FURTHER_STATEMENTS + 1]:
            fields["further_sql"] = list(map(format_sql_without_literals, further_statements))
        if self.dry_run is not None:
            fields["dry_run"] = self.dry_run
        if self.commit_id:
            fields["commit_id"] = self.commit_id
        duration_ms = round((time.monotonic() - self.start_time) * 1000, 1)
        return json.dumps(fields | {"outcome": outcome, "rows": row_count, "duration_ms": duration_ms})


_current_record: ContextVar[AuditRecord | None] = ContextVar("audit_record", default=None)


def record_sql(sql: str) -> None:
    """Add `sql` to the current call's audit record, if there is one."""
    if record := _current_record.get():
        record.sql.append(sql)


def record_dry_run(dry_run: bool) -> None:
    """Set `dry_run` in the current call's audit record, if there is one."""
    if record := _current_record.get():
        record.dry_run = dry_run


def record_write(statements: Sequence[TokenizedStatement]) -> None:
    """Mark the call's first SQL text, which `statements` were parsed from, as a write, so that it is not truncated."""
    if record := _current_record.get():
        record.write_sql = format_write_sql_for_log(record.sql[0], statements)


async def record_commit(row_count: int | None) -> None:
    """Make the call's record durable before anything is committed. Raises ConfigurationError if that fails."""
    record = _current_record.get()
    if not record or not record.path:
        return
    record.commit_id = os.urandom(8).hex()
    try:
        append_lines(record.path, record.format_json_line("committing", row_count).encode() + b"\n")
        await asyncio.to_thread(sync_file, record.path)
    except OSError as error:
        raise ConfigurationError(f"{_format_write_error(record.path, error)} Nothing was changed.") from None


class AuditLog:
    """Appends one record per call to the file `path`, or does nothing if `path` is None.

    If a write fails, the finished call still returns its reply, but later calls fail until the file is writable.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._pending_bytes = b""
        self._flush_pending_lines()  # fails at start-up if the file is not writable

    @contextmanager
    def record_call(self, tool: str) -> Iterator[AuditRecord]:
        """Yield the record of a call, and append it with its outcome when the block ends.

        Raises ConfigurationError before the block if earlier records still cannot be written.
        """
        record = AuditRecord(tool, self._path)
        if not self._path:
            yield record
            return
        if self._pending_bytes:
            self._flush_pending_lines()
        token = _current_record.set(record)
        outcome = "error"
        try:
            yield record
            outcome = "ok"
        except DbmcpError as error:
            # Log only the category of the error, because its message may quote a value.
            outcome = error.outcome
            raise
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            _current_record.reset(token)
            self._append_line(record.format_json_line(outcome, record.row_count))

    def _append_line(self, line: str) -> None:
        self._pending_bytes += line.encode() + b"\n"
        try:
            self._flush_pending_lines()
        except ConfigurationError as error:
            log.error("%s Not yet written: %s", error, line)

    def _flush_pending_lines(self) -> None:
        if not self._path:
            return
        try:
            append_lines(self._path, self._pending_bytes)
        except OSError as error:
            raise ConfigurationError(_format_write_error(self._path, error)) from None
        self._pending_bytes = b""


def _format_write_error(path: Path, error: OSError) -> str:
    return f"audit_log: cannot write {path}: {error.strerror}. No call runs until it is writable."
