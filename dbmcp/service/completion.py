"""Completion of the arguments of prompts and resources."""

from collections.abc import Mapping

from dbmcp.analysis.name_resolution import resolve_table
from dbmcp.deadline import enforce_timeout
from dbmcp.errors import DbmcpError
from dbmcp.model.rows import TEMPORAL_CATEGORIES
from dbmcp.service.caller_service import CallerService
from dbmcp.tools.host_arguments import MAX_TEXT_CHARACTERS, check_argument_sizes

COMPLETION_TIMEOUT_SECONDS = 3
CATALOG_MAX_AGE_SECONDS = 5  # hosts request completions on every keystroke


async def list_completions(
    service: CallerService, argument_name: str, partial_value: str, other_arguments: Mapping[str, str]
) -> list[str]:
    """Return the names that start with `partial_value`, with or without their schema, then those that contain it.

    Returns an empty list after an error or a timeout.
    """
    try:
        values = {**other_arguments, "value": partial_value}
        check_argument_sizes(values, values, MAX_TEXT_CHARACTERS)
        async with enforce_timeout(COMPLETION_TIMEOUT_SECONDS):
            names = await _list_candidate_names(service, argument_name, other_arguments)
    except DbmcpError:
        return []
    partial_value = partial_value.lower()
    matches = [name for name in names if partial_value in name.lower()]
    return sorted(matches, key=lambda name: f".{partial_value}" not in f".{name.lower()}")


async def _list_candidate_names(
    service: CallerService, argument_name: str, other_arguments: Mapping[str, str]
) -> list[str]:
    if argument_name == "database":
        return list(service.databases)
    if argument_name not in ("table", "column", "topic"):
        return []
    catalog = await service.get_database(other_arguments.get("database")).get_catalog(CATALOG_MAX_AGE_SECONDS)
    if argument_name == "column":
        columns = resolve_table(catalog, other_arguments.get("table", "")).columns
        return [
            column.name for column in sorted(columns, key=lambda column: column.category not in TEMPORAL_CATEGORIES)
        ]
    # Remove identifier quotes, which no argument needs.
    return [catalog.format_table_name(name).replace('"', "").replace("`", "") for name in catalog.tables]
