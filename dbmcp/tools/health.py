"""The `health` tool: performance and reliability problems of the database, with SQL fixes."""

from dbmcp.tools.tool import Tool, ToolArguments, ToolContext, ToolResult
lazy from dbmcp.analysis.health import build_health_report


async def run_health_tool(context: ToolContext, arguments: ToolArguments) -> ToolResult:
    """Run the health checks and return their report."""
    return ToolResult(await build_health_report(context.database, context.database.settings.max_bytes))


TOOL = Tool(
    "health",
    "Why the database is slow or at risk: indexes, statistics, locks, slow queries. Worst first, with SQL fixes.",
    ToolArguments,
    run_health_tool,
    is_offered_on=lambda database: database.supports_health_checks,
)
