"""The tools, one per module. Each imports its analysis code lazily, so that the server starts quickly."""

from typing import Any

from dbmcp.tools import combine, compare, execute, explain, export, health, profile, query, remember, schema, trend
from dbmcp.tools.tool import Tool

TOOLS: tuple[Tool[Any], ...] = tuple(
    module.TOOL
    for module in (query, schema, profile, trend, compare, combine, explain, health, export, remember, execute)
)
