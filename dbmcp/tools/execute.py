"""The `execute` tool: changes rows or the schema, if `allow_writes` or `allow_ddl` is set."""

from pydantic import Field

from dbmcp.render.rows import render_results
from dbmcp.render.text import format_count, format_notes, get_utf8_length
from dbmcp.tools.tool import Tool, ToolArguments, ToolContext, ToolResult
lazy from dbmcp.analysis.execute import WriteRequest
lazy from dbmcp.render.change_preview import render_change_preview


class ExecuteArguments(ToolArguments):
    sql: str
    dry_run: bool = Field(False, description="Show the effect, then roll back")
    expect_rows: int | None = Field(None, ge=0, description="Commit only if this many rows change in total")


async def run_execute_tool(context: ToolContext, arguments: ExecuteArguments) -> ToolResult:
    """Execute `arguments.sql` in one transaction, and return the affected row counts, previews and returned rows."""
    request = WriteRequest(context.database, arguments.sql, arguments.dry_run, arguments.expect_rows)
    report = await request.execute_statements()
    max_bytes = context.database.settings.max_bytes
    lines = ["Dry run, rolled back." if arguments.dry_run else "Committed."]
    if report.accepts_expect_rows:
        lines[0] += f" To commit, pass expect_rows={report.row_count}."
    prefixes = [f"statement {index + 1}: " if len(report.outcomes) > 1 else "" for index in range(len(report.outcomes))]
    for prefix, (row_count, result) in zip(prefixes, report.outcomes, strict=True):
        if row_count is not None:
            lines.append(f"{prefix}{format_count(row_count, 'row')} affected")
        if not result.columns:
            lines += format_notes(result.notes)
    lines += format_notes(report.notes)
    text = "\n".join(lines)
    # The previews leave half of the remaining bytes for returned rows.
    preview_bytes = (max_bytes - get_utf8_length(text)) // 2
    for index, preview in report.previews.items():
        if preview_text := render_change_preview(preview, prefixes[index], preview_bytes // len(report.previews)):
            text += f"\n\n{preview_text}"
    if results_with_columns := [result for _, result in report.outcomes if result.columns]:
        remaining_bytes = max_bytes - get_utf8_length(text) - len("\n\n")
        text += "\n\n" + render_results(
            results_with_columns, remaining_bytes, truncation_advice="or read them with query"
        )
    return ToolResult(text, report.row_count)


TOOL = Tool(
    "execute",
    "Change {dialect} data or schema, as far as the settings allow. One transaction: all statements or none.",
    ExecuteArguments,
    run_execute_tool,
    is_offered_on=lambda database: (
        database.supports_writes and (database.settings.allow_writes or database.settings.allow_ddl)
    ),
    is_read_only=False,
    is_destructive=True,
)
