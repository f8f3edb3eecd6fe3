"""OAuth through a real server process, with the SDK's OAuth client and an Authlib authorization server."""

import asyncio
import subprocess
import sys

import pytest
from mcp import MCPError

from support import find_free_port
from support.authorization_server import AuthorizationServer
from support.http_server import (
    HttpServer,
    build_auth_headers,
    connect,
    create_browser_auth,
    post_query,
)

AUDIENCE = "https://mcp.example.com/team/mcp"
METADATA_PATH = "/.well-known/oauth-protected-resource"
CONFIG = """
token = "server-wide-token"

[databases.sales]
url = "{url}"

[databases.payroll]
url = "{url}"

[roles.analyst]
claims = {{ groups = "analysts" }}
databases = ["sales"]
"""


def create_server(issuer, audience, *arguments, **options):
    return HttpServer(*arguments, "--oauth-issuer", issuer, "--oauth-audience", audience, **options)


def has_mcp_error(exception_info, pattern):
    return exception_info.group_contains(MCPError, match=pattern)


@pytest.mark.parametrize(
    ("transport", "path", "modes"), [("http", "/mcp", ["auto", "legacy"]), ("sse", "/sse", [None])]
)
async def test_sdk_client_logs_in_and_gets_its_role(issuer, sqlite_db, write_config_file, transport, path, modes):
    port = find_free_port()
    config_path = write_config_file(CONFIG.format(url=sqlite_db.url))
    audience = f"http://127.0.0.1:{port}{path}"
    issuer.user_claims = {"sub": "user-7", "groups": ["staff", "analysts"]}
    with create_server(issuer.issuer, audience, "--config", config_path, transport=transport, port=port) as server:
        for mode in modes:
            async with (
                asyncio.TaskGroup() as tasks,
                connect(server.url, mode, auth=create_browser_auth(tasks)) as agent,
            ):
                assert (await agent.query("SELECT 7 AS a", database="sales")).startswith("a\n7\n")
                assert "payroll" not in (await agent.client.list_tools()).model_dump_json()
        assert issuer.request_paths.count("/token") == len(modes)
        async with connect(server.url, headers=build_auth_headers("server-wide-token")) as agent:
            assert "payroll" in (await agent.client.list_tools()).model_dump_json()
        assert server.stderr.splitlines()[1:] == []


async def test_user_without_role_logs_in_once_and_sees_the_reason(issuer, sqlite_db, write_config_file):
    port = find_free_port()
    config_path = write_config_file(CONFIG.format(url=sqlite_db.url))
    with create_server(issuer.issuer, f"http://127.0.0.1:{port}/mcp", "--config", config_path, port=port) as server:
        with pytest.raises(ExceptionGroup) as exception_info:
            async with asyncio.TaskGroup() as tasks, connect(server.url, auth=create_browser_auth(tasks)):
                pass
        assert has_mcp_error(exception_info, "match no role")
        assert issuer.request_paths.count("/token") == 1


async def test_sdk_client_logs_in_if_setting_lacks_the_issuers_trailing_slash(sqlite_db):
    port = find_free_port()
    with (
        AuthorizationServer("/tenant/", "/tenant/.well-known/openid-configuration") as issuer,
        create_server(issuer.issuer.rstrip("/"), f"http://127.0.0.1:{port}", sqlite_db.url, port=port) as server,
    ):
        async with asyncio.TaskGroup() as tasks, connect(server.url, auth=create_browser_auth(tasks)) as agent:
            assert await agent.query_value("SELECT 7") == "7"


async def test_challenge_metadata_and_issuer_outage(issuer, sqlite_db, http_client):
    token, foreign_token = issuer.create_token(AUDIENCE), issuer.create_token("https://other.example.com")
    with create_server(issuer.issuer, AUDIENCE, sqlite_db.url) as server:
        response = await post_query(http_client, server.url, "SELECT 1")
        challenge = f'Bearer resource_metadata="https://mcp.example.com{METADATA_PATH}/team/mcp"'
        assert (response.status_code, response.headers["www-authenticate"]) == (401, challenge)
        assert issuer.request_paths == []

        for suffix in ("", "/mcp", "/team/mcp"):
            response = await http_client.get(server.base_url + METADATA_PATH + suffix)
            assert response.json() == {
                "resource": AUDIENCE,
                "authorization_servers": [issuer.issuer],
                "bearer_methods_supported": ["header"],
            }
        assert (await http_client.post(server.base_url + METADATA_PATH)).status_code == 405

        response = await post_query(http_client, server.url, "SELECT 1", headers=build_auth_headers(foreign_token))
        assert response.status_code == 401 and 'error="invalid_token"' in response.headers["www-authenticate"]
        assert (await post_query(http_client, f"{server.url}?access_token={token}", "SELECT 1")).status_code == 401
        headers = build_auth_headers(token) | {"Host": "mcp.example.com"}
        assert (await post_query(http_client, server.url, "SELECT 1", headers=headers)).status_code == 200

    issuer.stop()
    with create_server(issuer.issuer, AUDIENCE, sqlite_db.url) as server:
        response = await post_query(http_client, server.url, "SELECT 1", headers=build_auth_headers(token))
        assert response.status_code == 503 and "www-authenticate" not in response.headers
        with pytest.raises(ExceptionGroup) as exception_info:
            async with connect(server.url, headers=build_auth_headers(token)):
                pass
        assert has_mcp_error(exception_info, f"signing keys of the OAuth issuer {issuer.issuer}")
        assert (await http_client.get(server.base_url + METADATA_PATH)).status_code == 200
        assert issuer.issuer in server.stderr
        assert token not in server.stderr and "Traceback" not in server.stderr


def test_static_token_imports_no_oauth_module():
    script = """
import sys
from dbmcp.config.settings import Settings
from dbmcp.mcp_server.http.web_server import AccessControl

AccessControl(Settings(token="t0ken"))
print(*sys.modules)
"""
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).split())
    assert "dbmcp.mcp_server.http.authentication" in modules
    assert not modules & {"dbmcp.mcp_server.http.oauth", "jwt"}
