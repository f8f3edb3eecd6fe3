"""Adapts a tool's arguments and description to the databases of one caller."""

from typing import Any, NamedTuple

from dbmcp.config.model import DEFAULT_DATABASE_NAME, FILES_DATABASE_NAME
from dbmcp.database import Database
from dbmcp.service.databases import DatabasesByName
from dbmcp.tools import TOOLS, schema
from dbmcp.tools.tool import Tool
lazy from dbmcp.analysis.knowledge.sources import load_notes
lazy from dbmcp.tools.metric_argument import add_metric_argument


class ToolListing(NamedTuple):
    """A tool with the description and input schema that `tools/list` returns."""

    tool: Tool[Any]
    description: str
    input_schema: dict[str, Any]


def list_databases_offering_tool(tool: Tool[Any], databases: DatabasesByName) -> list[Database]:
    """Return those of `databases` on which `tool` may run."""
    return [database for database in databases.values() if tool.is_offered_on(database)]


def select_tool_variant(tool: Tool[Any], databases: DatabasesByName) -> Tool[Any]:
    """Return `tool` with the arguments that only several databases, or a metric in the notes, make useful."""
    if tool.multiple_database_variant and len(databases) > 1:
        return tool.multiple_database_variant
    if tool.accepts_metric:
        for database in databases.values():
            if database.settings.notes and load_notes(database.settings).has_metrics:
                return add_metric_argument(tool)
    return tool


def build_tool_listing(tool: Tool[Any], databases: DatabasesByName) -> ToolListing:
    """Return the listing of `tool` for a caller that has `databases`."""
    tool = select_tool_variant(tool, databases)
    offering_databases = list_databases_offering_tool(tool, databases)
    input_schema = tool.build_input_schema()
    if len(databases) > 1 and tool.has_database_argument and not tool.database_name:
        _add_database_argument(input_schema, tool, offering_databases)
    dialect_names = dict.fromkeys(database.dialect.display_name for database in offering_databases)
    description = tool.description.replace("{dialect}", "/".join(dialect_names))
    if not tool.has_database_argument and FILES_DATABASE_NAME in databases:
        description += f" Tables of {FILES_DATABASE_NAME} need no input."
    return ToolListing(tool, description, input_schema)


def _add_database_argument(input_schema: dict[str, Any], tool: Tool[Any], databases: list[Database]) -> None:
    names = [database.name for database in databases]
    database_property = {"type": "string", "enum": names}
    if tool is TOOLS[0]:  # describe the databases only once, to save tokens
        database_property["description"] = "; ".join(
            f"{database.name} ({database.dialect.display_name}) {database.description}".strip()
            for database in databases
        )
    input_schema["properties"] = {"database": database_property, **input_schema["properties"]}
    if not (tool is schema.TOOL or tool.list_inputs or DEFAULT_DATABASE_NAME in names):
        input_schema["required"] = ["database", *input_schema.get("required", [])]
