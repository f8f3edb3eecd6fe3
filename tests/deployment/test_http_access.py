import subprocess

import pytest

from dbmcp.config.model import Role
from dbmcp.config.settings import Settings
from dbmcp.errors import ConfigurationError
from dbmcp.mcp_server.http.access_control import AccessControl
from dbmcp.mcp_server.http.transports import MAX_BODY_BYTES
from support import open_temporary_database
from support.client import get_command_path
from support.http_server import (
    LEGACY_PROTOCOL_VERSION,
    MODERN_PROTOCOL_VERSION,
    HttpServer,
    build_tool_request,
    connect,
    parse_reply_text,
    post_query,
)

TOKEN = "t0ken-for-tests"
AUTH_HEADERS = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def servers():
    with open_temporary_database("sqlite") as db:
        db.run("CREATE TABLE t (id INT)")
        arguments = (db.url, "--allowed-hosts", "mcp.example.com,https://Pasted.example.com:8443/mcp")
        env = {"DBMCP_TOKEN": TOKEN + "\n"}
        with HttpServer(*arguments, env=env) as http, HttpServer(*arguments, transport="sse", env=env) as sse:
            yield {"http": http, "sse": sse}
            assert TOKEN not in http.stderr + sse.stderr
            assert "Traceback" not in http.stderr + sse.stderr


@pytest.mark.parametrize(("transport", "mode"), [("http", "auto"), ("http", "legacy"), ("sse", "legacy")])
async def test_sdk_client_works_on_each_transport(servers, transport, mode):
    async with connect(servers[transport].url, mode, AUTH_HEADERS) as agent:
        assert await agent.query_value("SELECT 'みかん' AS a") == "みかん"
        assert (await agent.call_for_error("query", sql="DROP TABLE t")).startswith("Refused:")
        assert "id" in await agent.read_resource("schema")


@pytest.mark.parametrize("version", [MODERN_PROTOCOL_VERSION, LEGACY_PROTOCOL_VERSION])
@pytest.mark.parametrize("url_suffix", ["", "/"])
async def test_tool_call_needs_no_session(servers, http_client, version, url_suffix):
    response = await post_query(http_client, servers["http"].url + url_suffix, "SELECT 1 AS a", version, AUTH_HEADERS)
    assert parse_reply_text(response.text) == "a\n1\n\n1 row"
    assert "mcp-session-id" not in response.headers


@pytest.mark.parametrize(
    "authorization", [None, "Bearer", "Bearer wrong", f"Bearer {TOKEN}x", f"Basic {TOKEN}", b"Bearer \xe9"]
)
async def test_every_route_requires_token(servers, http_client, authorization):
    headers = {"Authorization": authorization} if authorization else {}
    for response in (
        await post_query(http_client, servers["http"].url, "SELECT 1", headers=headers),
        await http_client.get(servers["sse"].url, headers=headers),
        await http_client.post(servers["sse"].base_url + "/messages", json={}, headers=headers),
    ):
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "MCP.example.com", "Origin": "https://mcp.example.com"}, 200),
        ({"Host": "pasted.example.com:8443", "Origin": "http://localhost:6274"}, 200),
        ({"Authorization": f"bearer {TOKEN}"}, 200),
        ({"Host": "other.example.com"}, 421),
        ({"Host": "localhost.example.com"}, 421),
        ({"Origin": "https://mcp.example.com.example.org"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_host_and_origin_headers_are_validated(servers, http_client, headers, expected_status):
    response = await post_query(http_client, servers["http"].url, "SELECT 1", headers=AUTH_HEADERS | headers)
    assert response.status_code == expected_status
    if expected_status != 200:
        assert "allowed_hosts" in response.text
        assert (
            await http_client.get(servers["sse"].url, headers=AUTH_HEADERS | headers)
        ).status_code == expected_status


@pytest.mark.parametrize(("transport", "path"), [("http", "/mcp"), ("sse", "/messages")])
async def test_oversized_body_is_rejected_with_or_without_content_length(servers, http_client, transport, path):
    headers, body = build_tool_request("query", {"sql": " " * MAX_BODY_BYTES})

    async def iter_chunks():
        yield body

    for content in (body, iter_chunks()):
        response = await http_client.post(
            servers[transport].base_url + path, content=content, headers=headers | AUTH_HEADERS
        )
        assert response.status_code == 413


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_healthz_needs_no_token_and_404_names_endpoint(servers, http_client, transport):
    server = servers[transport]
    health = await http_client.get(server.base_url + "/healthz", headers={"Host": "a-pod"})
    assert (health.status_code, health.text) == (200, "ok\n")
    not_found = await http_client.get(server.base_url, headers=AUTH_HEADERS)
    assert not_found.status_code == 404 and server.url.removeprefix(server.base_url) in not_found.text
    assert (await http_client.put(server.url, headers=AUTH_HEADERS)).status_code == 405


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"host": "0.0.0.0"}, "needs a token"),
        ({"host": "::"}, "needs a token"),
        ({"host": "0"}, "needs a token"),
        ({"host": "0.0.0.0", "token": " \n"}, "needs a token"),
        ({"token": "${TOKEN}"}, "name of a variable"),
        ({"token": "$MCP_TOKEN"}, "name of a variable"),
        ({"token": "%TOKEN%"}, "name of a variable"),
        ({"allowed_hosts": "*"}, "no wildcard"),
    ],
)
def test_unsafe_settings_are_refused(settings, expected):
    with pytest.raises(ConfigurationError, match=expected):
        AccessControl(Settings(**settings))


def test_unexpanded_role_token_is_refused():
    with pytest.raises(ConfigurationError, match=r"roles\.a\.token: it is still the name of a variable"):
        AccessControl(Settings(), [Role("a", "$A_TOKEN")])


def test_role_token_or_oauth_allows_any_address():
    oauth_settings = {"oauth_issuer": "https://login.example.com", "oauth_audience": "https://mcp.example.com/mcp"}
    assert AccessControl(Settings(host="0.0.0.0"), [Role("a", TOKEN)]).address == "0.0.0.0"
    assert AccessControl(Settings(host="0.0.0.0", **oauth_settings)).address == "0.0.0.0"


def test_startup_failure_prints_one_line_reason(servers):
    for flags, expected in (
        (["--host", "0.0.0.0"], "needs a token"),
        (["--port", str(servers["http"].port)], "in use"),
    ):
        argv = [get_command_path("dbmcp"), "serve", "a.db", "--transport", "http", *flags]
        process = subprocess.run(argv, capture_output=True, text=True, timeout=60)
        assert process.returncode == 1
        assert expected in process.stderr and len(process.stderr.splitlines()) == 1
