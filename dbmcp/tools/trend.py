"""The `trend` tool: an aggregate over time, with its summary and a chart."""

from pydantic import Field

from dbmcp.model.periods import Period
from dbmcp.model.trend import Trend
from dbmcp.render.text import format_notes
from dbmcp.tools.tool import Tool, ToolArguments, ToolContext, ToolResult
lazy from dbmcp.analysis.trend.build import TrendRequest, build_trend
lazy from dbmcp.model.chart import TrendChart
lazy from dbmcp.render.trend import render_trend
lazy from dbmcp.tools.charts import draw_chart


class TrendArguments(ToolArguments):
    table: str = Field(description="Name or SELECT")
    time_column: str | None = Field(None, description="Or an expression")
    value: str = Field("count(*)", description="SQL aggregate")
    where: str | None = None
    by: str | None = Field(None, description="Column to split by")
    period: Period | None = None
    start: str | None = Field(None, description="2026-03, 2026-03-14 09:30, this month, last 12 full weeks [of data]")
    end: str | None = Field(None, description="Included")
    against: str | None = Field(None, description="previous, last year or START..END")
    timezone: str | None = None
    chart: bool = False
    title: str | None = None


async def run_trend_tool(context: ToolContext, arguments: TrendArguments) -> ToolResult:
    """Return the rendered time series, with a PNG chart if `arguments.chart` is set."""
    request = TrendRequest(**arguments.model_dump(exclude={"chart", "title"}))
    caller_arguments = (context.metric_arguments or arguments).model_dump(exclude_defaults=True)
    trend = await build_trend(context.database, request, caller_arguments)
    if not isinstance(trend, Trend):
        return ToolResult("\n".join([trend.text, *format_notes(trend.notes)]), 0)
    png = None
    if arguments.chart:
        title = arguments.title or _format_default_title(trend, arguments.where)
        png, notes = await draw_chart(
            context.database, TrendChart(title=title, value_label=trend.value_label, trend=trend)
        )
        trend.notes += notes
    return ToolResult(render_trend(trend, context.database.settings.max_bytes), len(trend.points), png)


def _format_default_title(trend: Trend, where: str | None) -> str:
    """Return a title such as `Count of users per day by country, against last year`."""
    title = f"{trend.value_label} per {trend.period}"
    if trend.group_by:
        title += f" by {trend.group_by}"
    if trend.baseline_name == "last year":
        title += ", against last year"
    return f"{title} ({where})" if where else title


TOOL = Tool(
    "trend",
    "A value over time, gaps filled, with total, peak, slope and change. Finds the time column.",
    TrendArguments,
    run_trend_tool,
    accepts_metric=True,
)
