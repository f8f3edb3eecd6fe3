"""The `remember` tool: appends what the agent learnt to the `memory` file."""

from pydantic import Field

from dbmcp.caller import get_current_caller
from dbmcp.tools.tool import Tool, ToolArguments, ToolContext, ToolResult
lazy from dbmcp.analysis.knowledge.memory.remember import remember_note


class RememberArguments(ToolArguments):
    about: str = Field(description="A table, table.column or term", max_length=200)
    note: str = Field(description="At most 2000 characters", max_length=2000)
    sql: str = Field("", description="A SELECT that shows it", max_length=4000)


async def run_remember_tool(context: ToolContext, arguments: RememberArguments) -> ToolResult:
    """Store the note, and return a confirmation."""
    caller = get_current_caller()
    author = (caller and (caller.name or caller.role)) or context.client_name
    return ToolResult(await remember_note(context.database, arguments.about, arguments.note, arguments.sql, author))


TOOL = Tool(
    "remember",
    "Save a lasting fact that you verified or the user told you. schema shows it in later sessions, as unreviewed.",
    RememberArguments,
    run_remember_tool,
    is_offered_on=lambda database: database.settings.memory is not None,
    is_read_only=False,
)
