"""The `profile` tool: statistics of the values in a table's columns."""

from pydantic import Field

from dbmcp.render.text import get_utf8_length
from dbmcp.tools.tool import NameList, Tool, ToolArguments, ToolContext, ToolResult
lazy from dbmcp.analysis.knowledge.serving import render_table_notes
lazy from dbmcp.analysis.profile import build_profile
lazy from dbmcp.render.profile import render_profile


class ProfileArguments(ToolArguments):
    table: str = Field(description="Or a SELECT")
    columns: NameList = Field(default_factory=list)
    where: str | None = None


async def run_profile_tool(context: ToolContext, arguments: ProfileArguments) -> ToolResult:
    """Return the rendered column profile of `arguments.table`."""
    profile = await build_profile(context.database, arguments.table, arguments.columns, arguments.where)
    max_bytes = context.database.settings.max_bytes
    text = render_profile(profile, max_bytes)
    if context.database.settings.has_notes:
        column_names = [column.name for column in profile.columns]
        byte_budget = min(max_bytes // 3, max_bytes - get_utf8_length(text) - 2)
        if notes := await render_table_notes(context.database, profile.table, column_names, byte_budget):
            text += f"\n\n{notes}"
    return ToolResult(text, len(profile.columns))


TOOL = Tool(
    "profile",
    "Each column's NULLs, distinct count, range, quartiles and top values; duplicate rows. Samples huge tables.",
    ProfileArguments,
    run_profile_tool,
)
