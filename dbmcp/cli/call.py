"""`dbmcp call`: runs one tool from a shell."""

import sys
import tempfile
from collections.abc import Sequence

from dbmcp.cli.lifecycle import resume_garbage_collection, run_with_service
from dbmcp.config.model import Config
from dbmcp.errors import ConfigurationError, DbmcpError
from dbmcp.service.service import Service


def run_call_command(config: Config, tool_name: str, assignments: Sequence[str]) -> int:
    """Call `tool_name` with the NAME=VALUE `assignments`, print the result, and return the exit status.

    Raises ConfigurationError for a malformed assignment.
    """
    values = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not name.isidentifier():
            raise ConfigurationError('Write each argument as NAME=VALUE, such as sql="SELECT 1".')
        values[name] = value
    return run_with_service(config, lambda service: _call_tool_and_print_result(service, tool_name, values))


async def _call_tool_and_print_result(service: Service, tool_name: str, values: dict[str, str]) -> int:
    resume_garbage_collection()
    try:
        result = await service.call_tool(tool_name, values, client_name="dbmcp call")
    except DbmcpError as error:
        print(service.format_error(error), file=sys.stderr)
        return 1
    print(result.text, flush=True)
    if result.png:
        with tempfile.NamedTemporaryFile(prefix="dbmcp-chart-", suffix=".png", delete=False) as file:
            file.write(result.png)
        print(f"chart: {file.name}", file=sys.stderr)
    return 0
