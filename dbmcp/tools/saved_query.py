"""Builds a tool with typed arguments from a saved query."""

from datetime import date
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, create_model

from dbmcp.config.model import QueryParameter, SavedQuery
from dbmcp.render.rows import render_results
from dbmcp.tools.query import run_sql_with_hints
from dbmcp.tools.tool import Tool, ToolArguments, ToolContext, ToolResult
lazy from dbmcp.analysis.timeseries.date_parsing import parse_calendar_date

DATE_FORMAT = "YYYY-MM-DD"


def _reject_nul_character(text: str) -> str:
    if "\0" in text:
        raise ValueError("cannot hold the character U+0000")
    return text


def _parse_date(value: object) -> date:
    # pydantic's own parser would read the number 20180101 as a Unix time.
    try:
        return parse_calendar_date(str(value))
    except ValueError as error:
        raise ValueError(f"{error}. Write {DATE_FORMAT}") from None


PARAMETER_TYPES: dict[str, Any] = {
    "string": Annotated[str, AfterValidator(_reject_nul_character)],
    "integer": Annotated[int, Field(ge=-(2**63), lt=2**63)],
    "number": FiniteFloat,
    "boolean": bool,
    "date": Annotated[date, BeforeValidator(_parse_date)],
}


def _describe_parameter(parameter: QueryParameter) -> str:
    # The format is in the description, because some hosts reject the schema keyword `format`.
    if parameter.type != "date":
        return parameter.description
    return f"{parameter.description} ({DATE_FORMAT})" if parameter.description else DATE_FORMAT


def build_saved_query_tool(query: SavedQuery) -> Tool[ToolArguments]:
    """Return a tool that runs `query.sql`, with one argument for each of `query.params`."""
    # The names are aliases, since a field called `json` or `_id` would clash with pydantic's own.
    fields: dict[str, Any] = {
        f"parameter {number}": (
            PARAMETER_TYPES[parameter.type],
            Field(
                ... if parameter.default is None else parameter.default,
                alias=name,
                description=_describe_parameter(parameter) or None,
            ),
        )
        for number, (name, parameter) in enumerate(query.params.items())
    }

    async def run_saved_query(context: ToolContext, arguments: ToolArguments) -> ToolResult:
        settings = context.database.settings
        results = await run_sql_with_hints(
            context.database, query.sql, settings.max_rows, arguments.model_dump(by_alias=True)
        )
        text = render_results(results, settings.max_bytes, truncation_advice="or use the query tool")
        return ToolResult(text, sum(len(result.rows) for result in results))

    return Tool(
        query.name,
        query.description,
        create_model("SavedArguments", __base__=ToolArguments, **fields),
        run_saved_query,
        is_offered_on=lambda database: database.name == query.database,
        database_name=query.database,
    )
