"""The `query` tool: runs read-only statements and returns their rows."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Literal

from pydantic import Field

from dbmcp.analysis import hints
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.errors import REFUSAL_PREFIX, DbmcpError, PolicyError, RequestError
from dbmcp.guard import ParameterValue, Statement
from dbmcp.model.rows import QueryResult
from dbmcp.render.formats import FormatName
from dbmcp.render.rows import PAGING_ADVICE, render_results
from dbmcp.render.text import get_utf8_length, truncate_to_bytes
from dbmcp.tools.tool import Tool, ToolArguments, ToolContext, ToolResult
lazy from dbmcp.tools.charts import draw_result_chart


class QueryArguments(ToolArguments):
    sql: str
    max_rows: int = Field(200, ge=1)
    format: FormatName = "csv"
    chart: Literal["bar", "line", "scatter", "heatmap"] | None = None
    title: str | None = None


async def run_query_tool(context: ToolContext, arguments: QueryArguments) -> ToolResult:
    """Run the statements in `arguments.sql` and return their rendered results."""
    settings = context.database.settings
    max_rows = min(arguments.max_rows, settings.max_rows)
    results = await run_sql_with_hints(context.database, arguments.sql, max_rows, format_name=arguments.format)
    png = None
    if arguments.chart:
        png, notes = await draw_result_chart(context.database, arguments.chart, results[-1], arguments.title)
        results[-1].notes += notes
    advice = f"or raise max_rows (up to {settings.max_rows})" if max_rows < settings.max_rows else PAGING_ADVICE
    text = render_results(results, settings.max_bytes, arguments.format, advice)
    return ToolResult(text, sum(len(result.rows) for result in results), png)


async def run_sql_with_hints(
    database: Database,
    sql: str,
    max_rows: int,
    parameters: Mapping[str, ParameterValue] | None = None,
    format_name: FormatName = "csv",
) -> list[QueryResult]:
    """Validate and run the statements in `sql`, and return their results with hints added as notes.

    Stops at the first DbmcpError and raises it, with the results of the earlier statements in its message.
    """
    try:
        statements = await database.validate_sql(sql, parameters)
    except PolicyError as error:
        raise await hints.add_error_help(database, sql, None, error) from None
    results: list[QueryResult] = []
    failure = None
    for statement in statements:
        try:
            results.append(await _run_statement(database, statement, max_rows, has_earlier_results=bool(results)))
        except DbmcpError as error:
            failure = error
            break
    for statement, result in zip(statements, results, strict=False):
        result.notes += await hints.check_result(database, statement, result)
    if not failure:
        return results
    if len(statements) > 1:
        failure.args = (_format_error_with_earlier_results(database, failure, results, len(statements), format_name),)
    raise failure


async def _run_statement(
    database: Database, statement: Statement, max_rows: int, has_earlier_results: bool
) -> QueryResult:
    # Time out at 90% of the remaining time, rounded down to 0.1 s, to leave time to return the earlier results.
    timeout = enforce_timeout(math.floor(get_remaining_seconds() * 9) / 10) if has_earlier_results else nullcontext()
    try:
        async with timeout:
            return await database.run_statement(statement, max_rows, database.settings.max_bytes)
    except RequestError as error:
        raise await hints.add_error_help(database, statement.text, statement, error) from None


def _format_error_with_earlier_results(
    database: Database, failure: DbmcpError, results: list[QueryResult], statement_count: int, format_name: FormatName
) -> str:
    """Return the message of `failure`, followed by the `results` of the statements before it."""
    max_bytes = database.settings.max_bytes
    failed_number = len(results) + 1
    text = f"Statement {failed_number}: {truncate_to_bytes(failure.args[0], max_bytes // 2)}"
    if failed_number < statement_count:
        text += "\nThe statements after it were not run."
    if results:
        text += "\n\nResults before it:\n"
        text += render_results(results, max_bytes - get_utf8_length(text) - len(REFUSAL_PREFIX), format_name)
    return text


TOOL = Tool(
    "query",
    "Run read-only {dialect} SQL. Up to 10 statements a call, separated by ;. Read schema first for names.",
    QueryArguments,
    run_query_tool,
)
