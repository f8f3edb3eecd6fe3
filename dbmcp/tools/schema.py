"""The `schema` tool: describes all tables, the named tables, or those that match a search."""

from pydantic import Field

from dbmcp.tools.tool import NameList, Tool, ToolArguments, ToolContext, ToolResult
lazy from dbmcp.analysis.schema import describe_schema


class SchemaArguments(ToolArguments):
    tables: NameList = Field([], description="Only these, with indexes, defaults and definitions")
    search: str = Field("", description="Words or a question: the best tables and their joins")


async def run_schema_tool(context: ToolContext, arguments: SchemaArguments) -> ToolResult:
    """Return the description of the tables that `arguments` selects."""
    return ToolResult(
        await describe_schema(context.database, context.database.settings.max_bytes, arguments.tables, arguments.search)
    )


TOOL = Tool(
    "schema",
    "The {dialect} tables, with columns, keys, row counts and common values.",
    SchemaArguments,
    run_schema_tool,
)
