"""The `compare` tool: a value in two periods or groups, and the segments that explain the difference."""

from pydantic import Field

from dbmcp.tools.tool import NameList, Tool, ToolArguments, ToolContext, ToolResult
lazy from dbmcp.analysis.compare.build import build_comparison
lazy from dbmcp.analysis.compare.scope import CompareRequest
lazy from dbmcp.render.compare import build_waterfall, render_comparison
lazy from dbmcp.tools.charts import draw_chart


class CompareArguments(ToolArguments):
    table: str = Field(description="Name or SELECT")
    value: str = "count(*)"
    where: str | None = None
    start: str | None = None
    end: str | None = None
    against: str | None = Field(None, description="previous, last year or START..END")
    against_where: str | None = Field(None, description="Rows to set where against, instead")
    time_column: str | None = None
    timezone: str | None = None
    by: NameList = Field([], description="Default: automatic")
    chart: bool = False
    title: str | None = None


async def run_compare_tool(context: ToolContext, arguments: CompareArguments) -> ToolResult:
    """Return the rendered comparison, with a waterfall chart if `arguments.chart` is set."""
    request = CompareRequest(**arguments.model_dump(include=set(CompareRequest._fields)))
    comparison = await build_comparison(context.database, request)
    png = None
    if arguments.chart:
        if waterfall := build_waterfall(comparison, arguments.title):
            png, notes = await draw_chart(context.database, waterfall)
            comparison.notes += notes
        else:
            comparison.notes.append("no chart, since one side has no value")
    return ToolResult(render_comparison(comparison), len(comparison.explanation.segments), png)


TOOL = Tool(
    "compare",
    "Why a value changed between periods, or differs between groups: finds the segments behind it.",
    CompareArguments,
    run_compare_tool,
    accepts_metric=True,
)
