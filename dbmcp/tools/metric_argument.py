"""Adds the `metric` argument to a tool that has `table`, `value`, `where` and `time_column`."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

from pydantic import Field, create_model

from dbmcp.analysis.knowledge.metrics import Metric, resolve_metric
from dbmcp.analysis.name_resolution import list_matching_tables
from dbmcp.analysis.timeseries.sql_arguments import parse_where_argument
from dbmcp.database import Database
from dbmcp.errors import RequestError
from dbmcp.render.text import append_notes, collapse_whitespace, format_notes
from dbmcp.tools.tool import Tool, ToolContext, ToolResult


@cache
def add_metric_argument(tool: Tool[Any]) -> Tool[Any]:
    """Return a variant of `tool` that takes `metric` or `table`, and passes a metric's definition to `tool`."""
    arguments_model = create_model(
        tool.arguments_model.__name__,
        __base__=tool.arguments_model,
        table=(str | None, Field(None, description=tool.arguments_model.model_fields["table"].description)),
        metric=(str | None, Field(None, description="From the notes; replaces table and value")),
    )
    return replace(tool, arguments_model=arguments_model, run=partial(_run_with_metric, tool))


async def _run_with_metric(tool: Tool[Any], context: ToolContext, arguments: Any) -> ToolResult:
    database = context.database
    values = arguments.model_dump(exclude={"metric"}, exclude_defaults=True)
    if not arguments.metric:
        if not arguments.table:
            raise RequestError("table: is required, unless metric names a metric of the notes.")
        return await tool.run(context, tool.arguments_model(**values))
    metric = await resolve_metric(database, arguments.metric)
    context = replace(context, metric_arguments=arguments)
    result = await tool.run(context, tool.arguments_model(**_merge_arguments(database, metric, values)))
    notes = [note for note in metric.notes if note not in result.text]
    reply = collapse_whitespace(result.text)
    if not all(collapse_whitespace(fragment.text) in reply for fragment in (metric.value, *metric.filters)):
        notes.append(_describe_metric(metric))
    text = _prepend_skipped_filters(metric, result.text) if metric.skipped_filters else result.text
    return replace(result, text=append_notes(text, notes, database.settings.max_bytes))


def _prepend_skipped_filters(metric: Metric, text: str) -> str:
    """Return `text` after a warning, which comes first so that the values are not taken for the metric's."""
    warning = (
        f"do not report these values as {metric.name}: they may include rows that the notes on {metric.source.label} "
        f"exclude. Cause: {'; '.join(metric.skipped_filters)}"
    )
    duplicate_lines = format_notes(metric.skipped_filters)  # from the check of the rules
    lines = [line for line in text.split("\n") if line not in duplicate_lines]
    return "\n".join([*format_notes([warning]), *lines])


def _merge_arguments(database: Database, metric: Metric, values: dict[str, Any]) -> dict[str, Any]:
    """Return the caller's `values` with the definition of `metric`. Raise RequestError if they contradict it."""
    table = metric.source.table
    if "table" in values and table not in list_matching_tables(metric.catalog, values["table"]):
        raise RequestError(f"The metric {metric.name} reads {metric.source.label}. Omit table, or omit metric.")
    if values.get("value", metric.value.text) != metric.value.text:
        raise RequestError(f"The metric {metric.name} is {metric.value.text}. Omit value, or omit metric.")
    merged = {**values, "table": metric.table_argument, "value": metric.value.text}
    if metric.time_column:
        merged.setdefault("time_column", metric.time_column.text)
    dialect = database.dialect
    # Both groups of a comparison get the filters. If `where` is missing there, the tool reports that.
    for name in values.keys() & {"where", "against_where"} or {"where"}:
        conditions = list(metric.filters)
        if name in values:  # It is parsed alone, so that `a) OR (b` cannot escape the filters.
            conditions.append(parse_where_argument(values[name], table, dialect.identifier_rules, dialect.guard_rules))
        if conditions:
            merged[name] = conditions[0].text if len(conditions) == 1 else " AND ".join(item.sql for item in conditions)
    return merged


def _describe_metric(metric: Metric) -> str:
    where = " WHERE " + " AND ".join(fragment.sql for fragment in metric.filters) if metric.filters else ""
    return collapse_whitespace(f"{metric.name} is SELECT {metric.value.text} FROM {metric.source.from_sql}{where}")
