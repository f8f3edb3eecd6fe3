"""An MCP client for the server under test, in this process or over stdio."""

import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters

from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.mcp_server.app import build_server
from dbmcp.service.service import Service


class Agent:
    """An MCP client with shortcuts that return reply text."""

    def __init__(self, client):
        self.client = client

    async def call_for_result(self, tool, /, **arguments):
        """Call `tool` and return its CallToolResult, which may be an error."""
        return await self.client.call_tool(tool, arguments)

    async def call(self, tool, /, **arguments):
        """Call `tool`, assert that it succeeded, and return the reply text."""
        result = await self.call_for_result(tool, **arguments)
        assert not result.is_error, result.content[0].text
        return result.content[0].text

    async def call_for_error(self, tool, /, **arguments):
        """Call `tool`, assert that it failed, and return the error text."""
        result = await self.call_for_result(tool, **arguments)
        assert result.is_error, result.content[0].text
        return result.content[0].text

    async def query(self, sql, **arguments):
        return await self.call("query", sql=sql, **arguments)

    async def query_value(self, sql):
        """Return the CSV data of a one-row result, without its header and footer."""
        return (await self.query(sql)).split("\n", 1)[1].rsplit("\n\n", 1)[0]

    async def read_resource(self, uri):
        return (await self.client.read_resource(uri)).contents[0].text

    async def get_prompt(self, name, **arguments):
        return (await self.client.get_prompt(name, arguments or None)).messages[0].content.text


def get_target(database):
    """Return the URL or path of `database`, which is a TemporaryDatabase or already a target."""
    return str(getattr(database, "url", database))


def get_command_path(name):
    """Return the path of the console script `name` in this virtual environment."""
    return str(Path(sys.executable).with_name(name))


@asynccontextmanager
async def serve(database, mode="auto", **settings):
    """Yield an Agent for an in-process server. `database` is a TemporaryDatabase, a URL or path, or a Config."""
    if isinstance(database, Config):
        config = database
    else:
        config = Config.for_single_database(get_target(database), Settings(**settings))
    async with Service(config) as service, Client(build_server(service), mode=mode, cache=None) as client:
        yield Agent(client)


@asynccontextmanager
async def serve_over_stdio(name, *arguments, env=None, mode="auto"):
    """Start the console script `name` as a child process, and yield an Agent connected to it."""
    parameters = StdioServerParameters(command=get_command_path(name), args=list(map(os.fspath, arguments)), env=env)
    async with Client(parameters, mode=mode, cache=None) as client:
        yield Agent(client)
