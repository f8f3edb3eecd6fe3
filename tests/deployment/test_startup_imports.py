"""A command imports only the modules that it needs to start."""

import subprocess
import sys

import pytest

PRINT_MODULES_ON_EXIT = """
import atexit, sys
from dbmcp.cli.main import main

atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


def list_imported_modules(*arguments: str) -> set[str]:
    command = [sys.executable, "-c", PRINT_MODULES_ON_EXIT, *arguments]
    process = subprocess.run(command, input="", capture_output=True, text=True, timeout=60, check=True)
    return set(process.stderr.split())


def test_help_imports_no_server_or_sql_parser():
    modules = list_imported_modules("--help")
    assert "dbmcp.cli.main" in modules
    assert not modules & {"mcp", "sqlglot", "dbmcp.service.service"}


def test_stdio_server_imports_no_other_engine_or_unused_sdk_package(sqlite_db):
    modules = list_imported_modules("serve", sqlite_db.url)
    assert {"dbmcp.engines.sqlite", "mcp.server.stdio"} <= modules
    assert not modules & {"dbmcp.engines.postgres", "dbmcp.engines.mysql", "dbmcp.engines.trino"}
    assert not modules & {"mcp.client", "mcp.server.mcpserver", "dbmcp.mcp_server.http", "dbmcp.analysis.schema"}


@pytest.mark.parametrize("scheme", ["postgresql", "mysql", "trino"])
def test_server_imports_no_tunnel_command_env_file_or_roles_unless_set(scheme, write_config_file):
    path = write_config_file(f'databases.shop.url = "{scheme}://app@127.0.0.1:1/shop"')
    modules = list_imported_modules("serve", str(path))
    assert not modules & {"pydantic.dataclasses", "dbmcp.config.roles", "dbmcp.engines.trino.driver"}
    assert "dbmcp.engines.common.access" in modules
    assert not [name for name in modules if name.startswith(("dbmcp.engines.common.access.", "dotenv"))]
