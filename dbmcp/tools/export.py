"""The `export` tool: writes a complete result to a file."""

from dataclasses import replace

from pydantic import Field

from dbmcp.analysis import hints
from dbmcp.errors import PolicyError
from dbmcp.escaping import escape_control_characters
from dbmcp.render.text import format_count, format_notes
from dbmcp.tools.combine import InputList, list_inputs
from dbmcp.tools.tool import Tool, ToolArguments, ToolContext, ToolResult
lazy from dbmcp.analysis.export import export_statements


class ExportArguments(ToolArguments):
    sql: str
    file: str = Field(description="A new name ending in .csv, .jsonl or .xlsx", max_length=1000)


class ExportWithInputsArguments(ExportArguments):
    inputs: InputList = Field(description="As for combine, in place of database")


async def run_export_tool(context: ToolContext, arguments: ExportArguments) -> ToolResult:
    """Write the result of `arguments.sql` to a file in `export_dir`, and return its path and first rows."""
    database = context.database
    output_directory = database.settings.export_dir
    assert output_directory, "the tool is offered only if export_dir is set"
    try:
        statements = await database.validate_sql(arguments.sql)
    except PolicyError as error:
        raise await hints.add_error_help(database, arguments.sql, None, error) from None
    path, sheets, notes = await export_statements(
        database, statements, output_directory, arguments.file, context.report_progress
    )
    row_count = sum(sheet.row_count for sheet in sheets)
    lines = [escape_control_characters(f"Saved {format_count(row_count, 'row')} to {path}"), *format_notes(notes)]
    for statement, sheet in zip(statements, sheets, strict=True):
        if len(sheets) > 1:
            lines.append(f"\nSheet {sheet.name}: {format_count(sheet.row_count, 'row')}")
        lines += format_notes([*sheet.preview.notes, *await hints.check_result(database, statement, sheet.preview)])
        if sheet.preview_lines:
            lines += ["It begins:", *sheet.preview_lines]
    return ToolResult("\n".join(lines), row_count)


_SINGLE_DATABASE_TOOL = Tool(
    "export",
    "Save all the rows of a {dialect} SELECT to a file; in .xlsx, several give a sheet each.",
    ExportArguments,
    run_export_tool,
    is_offered_on=lambda database: database.settings.export_dir is not None,
    get_timeout_seconds=lambda settings: settings.export_timeout,
    is_read_only=False,
)
TOOL = replace(
    _SINGLE_DATABASE_TOOL,
    multiple_database_variant=replace(
        _SINGLE_DATABASE_TOOL, arguments_model=ExportWithInputsArguments, list_inputs=list_inputs
    ),
)
