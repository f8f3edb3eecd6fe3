"""The `explain` tool: a query's plan, its costly steps, and the index that would help."""

from dbmcp.tools.tool import Tool, ToolArguments, ToolContext, ToolResult
lazy from dbmcp.analysis.explain import explain_query


class ExplainArguments(ToolArguments):
    sql: str
    analyze: bool = False


async def run_explain_tool(context: ToolContext, arguments: ExplainArguments) -> ToolResult:
    """Return the plan of `arguments.sql`, with index and rewrite suggestions."""
    return ToolResult(await explain_query(context.database, arguments.sql, arguments.analyze))


TOOL = Tool(
    "explain",
    "Why a SELECT is slow: its plan, costly steps, and the index or rewrite that would help. "
    "analyze also runs it, for real times.",
    ExplainArguments,
    run_explain_tool,
)
