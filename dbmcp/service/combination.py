"""Runs a tool that has `inputs`: copies them into a scratch database, on which the tool runs as on any other."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from dbmcp import audit
from dbmcp.analysis.combine import list_file_inputs, load_input, validate_combining_sql
from dbmcp.config.model import FILES_DATABASE_NAME
from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout
from dbmcp.engines.protocols import ScratchDatabase
from dbmcp.engines.registry import create_scratch_database
from dbmcp.errors import CallTimeoutError, DbmcpError, RequestError
from dbmcp.model.combination import TRINO_ADVICE, CombineInput
from dbmcp.render.text import append_notes
from dbmcp.shared_engine import SharedEngine
from dbmcp.tools.tool import Tool, ToolResult

# Takes a name, which may be None for the default. Raises RequestError unless the tool may read that database.
type DatabaseLookup = Callable[[str | None], Database]


@dataclass(frozen=True, slots=True)
class CombinationRunner:
    """Runs one call of `tool` on the databases of one caller."""

    tool: Tool[Any]
    databases: Mapping[str, Database]
    get_database: DatabaseLookup
    audit_log: audit.AuditLog
    _unfinished_input_names: list[str] = field(default_factory=list, init=False)

    async def run_on_inputs(
        self, sql: str, inputs: Sequence[CombineInput], run_tool: Callable[[Database], Awaitable[ToolResult]]
    ) -> ToolResult:
        """Return the result of `run_tool` on a database of `inputs` and of the tables of `files` that `sql` reads."""
        audit.record_sql(sql)
        sources = [self._get_source(item) for item in inputs]
        if files := self.databases.get(FILES_DATABASE_NAME):
            sources.append(files)
        timeout = max(map(self._get_timeout, sources or self.databases.values()))
        try:
            async with aclosing(create_scratch_database()) as scratch, enforce_timeout(timeout):
                references = await validate_combining_sql(sql, scratch.dialect)
                file_inputs = await list_file_inputs(references, [item.name for item in inputs], files)
                return await self._load_and_run(scratch, [*inputs, *file_inputs], run_tool)
        except CallTimeoutError as error:
            prefix = _format_input_prefix(", ".join(self._unfinished_input_names))
            raise CallTimeoutError(f"{prefix}{error} {TRINO_ADVICE}") from None

    async def _load_and_run(
        self,
        scratch: ScratchDatabase,
        inputs: Sequence[CombineInput],
        run_tool: Callable[[Database], Awaitable[ToolResult]],
    ) -> ToolResult:
        sources = [self._get_source(item) for item in inputs]
        settings = _merge_limits([source.settings for source in sources or self.databases.values()])
        notes = await self._load_inputs(scratch, inputs, sources)
        database = Database(self.tool.name, SharedEngine(await scratch.open_engine(settings)), settings)
        try:
            result = await run_tool(database)
        except RequestError as error:  # A note may give the cause, such as a column that stayed text.
            error.args = (append_notes(error.args[0], notes, settings.max_bytes),)
            raise
        return replace(result, text=append_notes(result.text, notes, settings.max_bytes))

    async def _load_inputs(
        self, scratch: ScratchDatabase, inputs: Sequence[CombineInput], sources: Sequence[Database]
    ) -> list[str]:
        """Load `inputs` concurrently, and return their notes. The first failure cancels the others."""
        try:
            async with asyncio.TaskGroup() as group:
                size_monitor = group.create_task(scratch.enforce_size_limit())
                tasks = [
                    group.create_task(self._load_input(scratch, item, source))
                    for item, source in zip(inputs, sources, strict=True)
                ]
                notes = [note for task in tasks for note in await task]
                size_monitor.cancel()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return notes

    async def _load_input(self, scratch: ScratchDatabase, item: CombineInput, source: Database) -> list[str]:
        self._unfinished_input_names.append(item.name)
        with self.audit_log.record_call(self.tool.name) as record:
            record.database = source.name
            try:
                async with enforce_timeout(self._get_timeout(source)):
                    record.row_count, notes = await load_input(source, item.sql, scratch.create_table(item.name))
            except CallTimeoutError:  # `run_on_inputs` names the unfinished inputs, whichever timeout has expired.
                raise
            except DbmcpError as error:
                error.args = (_format_input_prefix(item.name) + error.args[0],)
                raise
        self._unfinished_input_names.remove(item.name)
        return [f"input {item.name}: {note}" for note in notes]

    def _get_source(self, item: CombineInput) -> Database:
        try:
            return self.get_database(item.database)
        except RequestError as error:
            raise RequestError(f"{_format_input_prefix(item.name)}{error}") from None

    def _get_timeout(self, database: Database) -> float:
        return self.tool.get_timeout_seconds(database.settings)


def _format_input_prefix(name: str) -> str:
    return f"Input {name}: " if name else ""


def _merge_limits(sources: Sequence[Settings]) -> Settings:
    """Return the strictest limits of `sources`. Their `hide` and `mask` have been applied to the inputs already."""
    return Settings(
        max_rows=min(source.max_rows for source in sources),
        max_bytes=min(source.max_bytes for source in sources),
        timezone=next((source.timezone for source in sources if source.timezone), None),
        sample_values=all(source.sample_values for source in sources),
        export_dir=sources[0].export_dir if all(source.export_dir for source in sources) else None,
    )
