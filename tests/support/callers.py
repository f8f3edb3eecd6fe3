"""Sends requests to a Service as an authenticated caller, as the HTTP layer does."""

import pytest

from dbmcp.caller import Caller, set_current_caller
from dbmcp.errors import DbmcpError

OAUTH_SETTINGS = 'oauth_issuer = "https://issuer.invalid"\noauth_audience = "https://dbmcp.invalid/mcp"\n'


class CallerClient:
    """A caller with the role `role`. With `name`, it has an OAuth token for that subject, with `claims`."""

    def __init__(self, service, role, name=None, **claims):
        self._unrestricted_service = service
        self.caller = Caller(name, role, {"sub": name, **claims} if name else None)

    @property
    def service(self):
        return self._unrestricted_service.get_service_for_caller(self.caller)

    def list_tool_names(self):
        return [listing.tool.name for listing in self.service.list_tools()]

    async def call(self, tool, /, **arguments):
        """Call `tool` and return the reply text. Raise its DbmcpError."""
        with set_current_caller(self.caller):
            return (await self.service.call_tool(tool, arguments)).text

    async def call_for_error(self, tool, /, **arguments):
        """Call `tool`, assert that it failed, and return the error text."""
        with pytest.raises(DbmcpError) as error:
            await self.call(tool, **arguments)
        return self.service.format_error(error.value)

    async def call_for_reply_or_error(self, tool, /, **arguments):
        try:
            return await self.call(tool, **arguments)
        except DbmcpError as error:
            return str(error)

    async def query_value(self, sql, **arguments):
        """Return the CSV data of a result, without its header and footer."""
        return (await self.call("query", sql=sql, **arguments)).split("\n", 1)[1].split("\n\n")[0]
