"""The databases and tools of one caller. Applies the timeout, audit record and byte limit to every call."""

import logging
import re
import traceback
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any

from dbmcp.audit import AuditLog
from dbmcp.config.model import DEFAULT_DATABASE_NAME
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout
from dbmcp.errors import DbmcpError, PolicyError, RequestError
from dbmcp.render.text import append_notes, truncate_to_bytes, truncate_to_length
from dbmcp.service.databases import DatabasesByName
from dbmcp.service.schema_overview import build_schema_overview
from dbmcp.service.tool_listing import (
    ToolListing,
    build_tool_listing,
    list_databases_offering_tool,
    select_tool_variant,
)
from dbmcp.tools import schema
from dbmcp.tools.host_arguments import is_blank
from dbmcp.tools.tool import ProgressCallback, Tool, ToolContext, ToolResult, ignore_progress
lazy from dbmcp.analysis.knowledge.shared_notes import read_peer_catalogs
lazy from dbmcp.service.combination import CombinationRunner

log = logging.getLogger(__name__)


class CallerService:
    """Dispatches calls to `databases`. It has only those of `tools` that one of them offers."""

    def __init__(
        self,
        databases: DatabasesByName,
        tools: Iterable[Tool[Any]],
        audit_log: AuditLog,
        max_bytes: int,
        server_has_multiple_databases: bool,
    ) -> None:
        self.databases = databases
        self.has_multiple_databases = len(databases) > 1
        self.tools = {tool.name: tool for tool in tools if list_databases_offering_tool(tool, databases)}
        self.max_bytes = max_bytes  # of a reply that covers several databases
        self._audit_log = audit_log
        # A role that has one of several databases is offered no `database` argument, but may still pass it.
        self._server_has_multiple_databases = server_has_multiple_databases

    def list_tools(self) -> list[ToolListing]:
        """Return each tool with its description and input schema."""
        return [build_tool_listing(tool, self.databases) for tool in self.tools.values()]

    async def call_tool(
        self, name: str, values: dict[str, Any], progress: ProgressCallback = ignore_progress, client_name: str = ""
    ) -> ToolResult:
        """Run the tool `name` with the arguments in `values`, and return its result.

        Raises only DbmcpError, which the caller formats with `format_error`.
        """
        return await self._run_tool(self.tools.get(name), name, values, progress, client_name)

    async def call_builtin_tool(self, tool: Tool[Any], values: dict[str, Any]) -> ToolResult:
        """Like `call_tool`, but run `tool` even if a saved query has replaced it."""
        return await self._run_tool(tool, tool.name, values, ignore_progress, "")

    async def _run_tool(
        self, tool: Tool[Any] | None, name: str, values: dict[str, Any], progress: ProgressCallback, client_name: str
    ) -> ToolResult:
        sanitized_name = _sanitize_name(name)
        with self._audit_log.record_call(sanitized_name) as record, _report_unexpected_errors(sanitized_name):
            if not tool:
                raise RequestError(f"No tool {sanitized_name}. There are: {', '.join(self.tools)}.")
            tool = select_tool_variant(tool, self.databases)
            takes_database = (
                self._server_has_multiple_databases and tool.has_database_argument and not tool.database_name
            )
            arguments, ignored_names = tool.parse_arguments(values, extra_names=["database"] if takes_database else [])
            database_name = values.get("database") if takes_database else tool.database_name
            notes = _describe_ignored_arguments(ignored_names)
            if tool is schema.TOOL and self.has_multiple_databases and is_blank(database_name) and not arguments.tables:
                text = await build_schema_overview(self.databases.values(), self.max_bytes, arguments.search)
                return ToolResult(append_notes(text, notes, self.max_bytes))
            candidates = list_databases_offering_tool(tool, self.databases)

            async def run_on_database(database: Database) -> ToolResult:
                if database.restricted_peers:  # Hints read the notes, and cannot wait for another database.
                    await read_peer_catalogs(database, only_once=True)
                with _redact_saved_query_refusal(tool, database):
                    result = await tool.run(ToolContext(database, progress, client_name), arguments)
                record.row_count = result.row_count
                return replace(result, text=append_notes(result.text, notes, database.settings.max_bytes))

            if tool.list_inputs and ((inputs := tool.list_inputs(arguments)) or not takes_database):
                runner = CombinationRunner(
                    tool,
                    self.databases,
                    lambda name: self.get_database(name or database_name, candidates),
                    self._audit_log,
                )
                return await runner.run_on_inputs(arguments.sql, inputs, run_on_database)
            database = self.get_database(database_name, candidates)
            record.database = database.name
            async with enforce_timeout(tool.get_timeout_seconds(database.settings)):
                return await run_on_database(database)

    @asynccontextmanager
    async def open_request_context(self, name: str, database: Database) -> AsyncIterator[None]:
        """Apply the audit record and timeout to a request that is not a tool call, such as a prompt."""
        with self._audit_log.record_call(name) as record, _report_unexpected_errors(name):
            record.database = database.name
            async with enforce_timeout(database.settings.timeout):
                yield

    def get_database(self, name: object, candidates: Sequence[Database] | None = None) -> Database:
        """Return the database `name` from `candidates` (default: all). Raise RequestError if there is no such database.

        If only one database is configured, `name` is ignored. A blank `name` selects the caller's only database, or the
        one named "default".
        """
        candidates = candidates or list(self.databases.values())
        if not self._server_has_multiple_databases or (is_blank(name) and not self.has_multiple_databases):
            return candidates[0]
        for database in candidates:
            if database.name.lower() == (DEFAULT_DATABASE_NAME if is_blank(name) else str(name).lower()):
                return database
        problem = "is required" if is_blank(name) else f"{_sanitize_name(str(name))} is not offered here"
        raise RequestError(f"database: {problem}. Choose from: {', '.join(database.name for database in candidates)}.")

    def format_error(self, error: DbmcpError) -> str:
        """Return the message of `error`, truncated to the smallest `max_bytes` of any database."""
        return truncate_to_bytes(str(error), min(database.settings.max_bytes for database in self.databases.values()))


def _sanitize_name(name: str) -> str:
    """Return `name`, or a placeholder if it could be a misplaced connection string."""
    return name if re.fullmatch(r"[\w .-]{0,100}", name) else "(an invalid name)"


def _describe_ignored_arguments(ignored_names: Sequence[str]) -> list[str]:
    return [f"ignored unknown arguments: {truncate_to_length(', '.join(ignored_names), 60)}"] if ignored_names else []


@contextmanager
def _redact_saved_query_refusal(tool: Tool[Any], database: Database) -> Iterator[None]:
    """Replace the guard's reason for refusing a saved query to a role, because it can name what is hidden from it."""
    try:
        yield
    except PolicyError:
        if not (tool.database_name and database.scope and database.has_hide_policy):
            raise
        raise PolicyError(
            f"{tool.name} uses something that this caller may not. Ask the administrator to run dbmcp check."
        ) from None


@contextmanager
def _report_unexpected_errors(request_name: str) -> Iterator[None]:
    try:
        yield
    except DbmcpError:
        raise
    except Exception as error:
        # Log the traceback without the message, which could quote a password or a hidden value.
        class_name = type(error).__name__
        log.error("%s in %s at\n%s", class_name, request_name, "".join(traceback.format_tb(error.__traceback__)))
        raise DbmcpError(f"dbmcp has a bug ({class_name}; see its stderr). Try the request in another form.") from error
