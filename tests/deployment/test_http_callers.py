"""A request runs as its own caller, and cannot use another caller's SSE session or cancel another's call."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError
from mcp_types import PromptReference

from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.mcp_server.app import INSTRUCTIONS, build_server
from dbmcp.service.service import Service
from support import async_wait_until
from support.http_server import (
    LEGACY_PROTOCOL_VERSION,
    HttpServer,
    build_auth_headers,
    build_tool_request,
    connect,
    create_http_client,
    parse_reply_text,
    post_query,
)

AUDIENCE = "https://mcp.example.com/mcp"
CONFIG = """
token = "server-token"
timeout = 120
oauth_issuer = "{issuer}"
oauth_audience = "{audience}"

[databases.shop]
url = "{url}"

[roles.owner]
token = "owner-token"

[roles.analyst]
token = "analyst-token"
claims = {{ groups = "analysts" }}
"""


@pytest.fixture
def create_server(issuer, write_config_file):
    def create_server(db, transport):
        config_path = write_config_file(CONFIG.format(issuer=issuer.issuer, audience=AUDIENCE, url=db.url))
        return HttpServer("--config", config_path, transport=transport)

    return create_server


def build_analyst_headers(issuer, subject, **claims):
    return build_auth_headers(issuer.create_token(AUDIENCE, sub=subject, groups="analysts", **claims))


def list_other_callers_headers(issuer):
    static_tokens = ("server-token", "owner-token", "analyst-token")
    return [build_analyst_headers(issuer, "user-2"), *map(build_auth_headers, static_tokens)]


@asynccontextmanager
async def open_sse_session(http_client, server, headers):
    """Open an event stream, and yield the URL for its messages."""
    async with http_client.stream("GET", server.url, headers=headers) as response:
        lines = response.aiter_lines()
        assert await anext(lines) == "event: endpoint"
        yield server.base_url + (await anext(lines)).removeprefix("data: ")


async def test_sse_session_accepts_only_its_callers_valid_tokens(issuer, create_server, sqlite_db):
    async def post_ping(headers):
        ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        return (await http_client.post(message_url, json=ping, headers=headers)).status_code

    with create_server(sqlite_db, "sse") as server:
        async with (
            create_http_client() as http_client,
            open_sse_session(http_client, server, build_analyst_headers(issuer, "user-1")) as message_url,
        ):
            assert [await post_ping(headers) for headers in list_other_callers_headers(issuer)] == [404] * 4
            assert await post_ping(build_analyst_headers(issuer, "user-1", exp=1)) == 401
            assert await post_ping(build_analyst_headers(issuer, "user-1", jti="refreshed")) == 202


async def test_only_the_caller_can_cancel_its_call(issuer, create_server, postgres_db, lock_connection):
    session = {"Mcp-Session-Id": "known-to-all"}

    async def start_call():
        headers = build_analyst_headers(issuer, "user-1") | session
        sql = "SELECT n FROM locked"
        call = asyncio.create_task(post_query(http_client, server.url, sql, LEGACY_PROTOCOL_VERSION, headers))
        waiting_sql = "SELECT 1 FROM pg_locks WHERE relation = 'locked'::regclass AND NOT granted"
        await async_wait_until(lambda: postgres_db.fetch_rows(waiting_sql))
        return call

    async def cancel_call(auth_headers):
        notification = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        headers = build_tool_request("query", {}, LEGACY_PROTOCOL_VERSION)[0] | session | auth_headers
        assert (await http_client.post(server.url, json=notification, headers=headers)).status_code == 202

    with create_server(postgres_db, "http") as server:
        async with create_http_client() as http_client:
            call = await start_call()
            for headers in list_other_callers_headers(issuer):
                await cancel_call(headers)
            lock_connection.rollback()
            assert parse_reply_text((await call).text).startswith("n\n7\n")

            lock_connection.execute("LOCK TABLE locked")
            call = await start_call()
            await cancel_call(build_analyst_headers(issuer, "user-1", jti="refreshed"))
            assert "cancelled the request" in (await call).text


@pytest.mark.parametrize(("transport", "modes"), [("http", ["auto", "legacy"]), ("sse", ["legacy"])])
async def test_audit_log_names_each_caller(issuer, sqlite_db, write_config_file, tmp_path, transport, modes):
    config_path = write_config_file(CONFIG.format(issuer=issuer.issuer, audience=AUDIENCE, url=sqlite_db.url))
    log_path = tmp_path / "audit.jsonl"
    with HttpServer("--config", config_path, "--audit-log", log_path, transport=transport) as server:
        for mode in modes:
            for headers in list_other_callers_headers(issuer):
                async with connect(server.url, mode, headers) as agent:
                    assert agent.client.instructions == INSTRUCTIONS
                    await agent.query("SELECT 1")
    records = [json.loads(line) for line in log_path.read_text().splitlines()]
    expected = [("user-2", "analyst"), (None, None), (None, "owner"), (None, "analyst")]
    assert [(record.get("caller"), record.get("role")) for record in records] == expected * len(modes)


async def test_every_handler_refuses_request_without_caller(sqlite_db):
    async with (
        Service(Config.for_single_database(sqlite_db.url, Settings())) as service,
        Client(build_server(service, requires_caller=True), cache=None) as client,
    ):
        for send_request in (
            client.list_tools,
            client.list_resources,
            client.list_resource_templates,
            client.list_prompts,
            lambda: client.call_tool("query", {"sql": "SELECT 1"}),
            lambda: client.read_resource("schema"),
            lambda: client.get_prompt("explore"),
            lambda: client.complete(PromptReference(name="explore"), {"name": "table", "value": ""}),
        ):
            with pytest.raises(MCPError, match="no authenticated caller"):
                await send_request()
