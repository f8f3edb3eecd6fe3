"""A minimal MCP client, for the demo."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import mcp_types as types
from mcp import Client, StdioServerParameters

from dbmcp.errors import RequestError


@asynccontextmanager
async def start_server_subprocess(*arguments: str) -> AsyncIterator[Callable[[str, dict[str, Any]], Awaitable[str]]]:
    """Start `dbmcp ARGUMENTS` as a host would, and yield a function that calls one of its tools."""
    parameters = StdioServerParameters(command=sys.executable, args=["-P", "-m", "dbmcp", *arguments])
    async with Client(parameters) as client:

        async def call_tool(tool: str, values: dict[str, Any]) -> str:
            result = await client.call_tool(tool, values)
            text = "".join(block.text for block in result.content if isinstance(block, types.TextContent))
            if result.is_error:
                raise RequestError(text)
            return text

        yield call_tool
