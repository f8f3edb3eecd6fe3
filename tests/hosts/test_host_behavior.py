"""The known behavior of real hosts, reproduced with the SDK's client or with raw JSON-RPC over stdio."""

import asyncio
import json
import os
import socket
import subprocess
from contextlib import closing

import pytest
from mcp import MCPError

from support import find_free_port
from support.client import get_command_path, serve, serve_over_stdio
from support.jsonrpc_client import JsonRpcClient

SCHEMA_URI_BY_MODE = {"auto": "schema", "legacy": "dbmcp:///schema"}
ARGUMENTS_BY_TOOL = {
    "query": {"sql": "SELECT * FROM users", "max_rows": 1000},
    "schema": {},
    "profile": {"table": "users"},
    "trend": {"table": "users", "period": "day"},
    "compare": {"table": "users"},
    "explain": {"sql": "SELECT * FROM orders WHERE user_id = 1"},
    "health": {},
    "export": {"sql": "SELECT * FROM products", "file": "products.csv"},
    "execute": {"sql": "DELETE FROM order_items WHERE order_id = 1", "dry_run": True},
}


@pytest.fixture
def serve_all_tools(shop_path, tmp_path):
    return lambda **settings: serve(shop_path, allow_writes=True, export_dir=tmp_path, **settings)


@pytest.fixture
def unresponsive_port():
    """A port that accepts connections and never responds."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.mark.parametrize(("mode", "expected_uri"), SCHEMA_URI_BY_MODE.items())
async def test_sdk_client_uses_tools_resources_and_prompts_over_stdio(shop_path, mode, expected_uri):
    async with serve_over_stdio("dbmcp-sqlite", shop_path, "--no-sample-values", mode=mode) as agent:
        assert await agent.query_value("SELECT count(*) FROM products") == "40"
        assert [resource.uri for resource in (await agent.client.list_resources()).resources] == [expected_uri]
        (template,) = (await agent.client.list_resource_templates()).resource_templates
        assert template.uri_template == expected_uri + "/{table}"
        # The tools return the same text, for hosts that support neither resources nor prompts.
        for uri in SCHEMA_URI_BY_MODE.values():
            assert await agent.read_resource(uri) == await agent.call("schema")
            assert await agent.read_resource(f"{uri}/users") == await agent.call("schema", tables=["users"])
        analyze = await agent.get_prompt("analyze")
        assert await agent.call("health") in analyze and await agent.call("schema") in analyze


async def test_prompts_have_optional_arguments_and_return_one_text_message(shop_path):
    async with serve(shop_path) as agent:
        prompts = (await agent.client.list_prompts()).prompts
        assert {prompt.name: [argument.name for argument in prompt.arguments] for prompt in prompts} == {
            "analyze": ["table"],
            "explore": ["topic"],
            "trend": ["table", "column"],
            "quality": ["table"],
        }
        for prompt in prompts:
            assert not any(argument.required for argument in prompt.arguments)
            for arguments in (None, {}, {argument.name: "" for argument in prompt.arguments}):
                (message,) = (await agent.client.get_prompt(prompt.name, arguments)).messages
                assert message.content.type == "text" and "order_items" in message.content.text


@pytest.mark.parametrize("mode", SCHEMA_URI_BY_MODE)
async def test_each_reply_is_one_text_block_within_max_bytes(serve_all_tools, mode):
    async with serve_all_tools(mode=mode, max_bytes=500) as agent:
        tools = (await agent.client.list_tools()).tools
        assert {tool.name for tool in tools} == set(ARGUMENTS_BY_TOOL) and not any(tool.output_schema for tool in tools)
        texts = [await agent.read_resource("schema"), await agent.get_prompt("explore")]
        for name, arguments in ARGUMENTS_BY_TOOL.items():
            result = await agent.call_for_result(name, **arguments)
            (block,) = result.content
            assert not result.is_error and result.structured_content is None
            texts.append(block.text)
        texts.append(await agent.call_for_error("query", sql=f"SELECT {'品' * 900}"))
        with pytest.raises(MCPError) as raised:
            await agent.read_resource("schema/" + "品" * 900)
    assert all(0 < len(text.encode()) <= 500 for text in [*texts, raised.value.message])


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("read_query", {"query": "SELECT 1"}, "There are: query"),
        ("query", {"query": "SELECT 1"}, "sql: is required"),
        ("query", {"sql": "SELECT 1", "max_rows": "many"}, "max_rows"),
        ("query", {"sql": "SELECT nope FROM users"}, "nope"),
        ("query", {"sql": "DROP TABLE users"}, "Refused:"),
    ],
)
async def test_tool_failure_is_error_result_not_protocol_error(shop_path, tool, arguments, expected):
    async with serve(shop_path) as agent:
        assert expected in await agent.call_for_error(tool, **arguments)


async def test_tools_have_flat_schemas_and_accurate_annotations(serve_all_tools):
    async with serve_all_tools() as agent:
        tools = (await agent.client.list_tools()).tools
    for tool in tools:
        assert tool.annotations.read_only_hint is (tool.name not in ("export", "execute"))
        assert tool.annotations.open_world_hint is False
        schema_json = json.dumps(tool.input_schema)
        assert not any(
            f'"{keyword}"' in schema_json for keyword in ("anyOf", "oneOf", "allOf", "$ref", "$defs", "$schema", "null")
        )
        assert all(
            isinstance(property_schema["type"], str) for property_schema in tool.input_schema["properties"].values()
        )


async def test_tool_list_names_dialect_early_and_is_independent_of_schema(db):
    async def get_tools_by_name():
        async with serve(db) as agent:
            await agent.call("schema")
            return {tool.name: tool for tool in (await agent.client.list_tools()).tools}

    before = await get_tools_by_name()
    db.run("CREATE TABLE later (id int)")
    assert await get_tools_by_name() == before
    description_prefix = before["query"].description[:200]
    names = {"sqlite": "SQLite", "postgres": "PostgreSQL", "mysql": "MySQL", "trino": "Trino", "duckdb": "DuckDB"}
    assert db.select_for_engine(**names) in description_prefix
    assert "read-only" in description_prefix


async def test_calls_run_concurrently(shop_path):
    async with serve_over_stdio("dbmcp-sqlite", shop_path) as agent:
        slow_call = asyncio.create_task(agent.query("SELECT sum(a.id + b.id + c.id) FROM users a, users b, users c"))
        await asyncio.sleep(0)
        fast_results = await asyncio.gather(*(agent.query_value(f"SELECT {n}") for n in range(8)))
        assert fast_results == list("01234567") and not slow_call.done()
        slow_call.cancel()


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_startup_does_not_connect_to_database(scheme):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"{scheme}://u:hunter2@127.0.0.1:{listener.getsockname()[1]}/d?connect_timeout=400"
        with JsonRpcClient([get_command_path("dbmcp"), "serve", url, "--timeout", "400"]) as client:
            for kind in ("tools", "resources", "resources/templates", "prompts"):
                assert any(client.request(f"{kind}/list").values())
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()
            # A call that waits for the database blocks neither other requests nor the exit.
            client.send("tools/call", {"name": "schema", "arguments": {}})
            listener.settimeout(60)
            connection, _ = listener.accept()
            assert client.request("tools/list")["tools"]
        with closing(connection):
            assert client.process.returncode == 0


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
async def test_unresponsive_database_error_names_its_address(scheme, unresponsive_port):
    async with serve(f"{scheme}://u:hunter2@127.0.0.1:{unresponsive_port}/d?connect_timeout=1") as agent:
        text = await agent.call_for_error("query", sql="SELECT 1")
        with pytest.raises(MCPError, match=str(unresponsive_port)):
            await agent.read_resource("schema")
    assert f"127.0.0.1:{unresponsive_port}" in text and "reach" in text and "hunter2" not in text


@pytest.mark.parametrize(
    "target",
    [
        "postgresql://u:hunter2@127.0.0.1:{port}/d",
        "postgresql://u:hunter2@127.0.0.1:x/d",
        "postgresql://u:hunter2@127.0.0.1:{port}/d?unheard_of=1",
        "host=127.0.0.1 port={port} password=my hunter2",
        "mysql://u:hunter2@127.0.0.1:{port}/d",
        "mysql://u:hunter2@127.0.0.1:{port}/d?ssl-mode=maybe",
        "mysql://127.0.0.1:{port}/d?password=hunter2&unheard_of=1",
    ],
)
def test_stderr_never_contains_password(target):
    argv = [get_command_path("dbmcp"), "call", target.format(port=find_free_port()), "schema"]
    process = subprocess.run(argv, capture_output=True, encoding="utf-8")
    assert process.returncode == 1 and process.stderr and "hunter2" not in process.stderr + process.stdout


@pytest.mark.skipif(os.name != "posix", reason="Windows needs SYSTEMROOT, which its hosts pass on.")
@pytest.mark.engines("sqlite", "postgres", "mysql")
@pytest.mark.parametrize("env", [{}, {"LC_ALL": "C", "TMPDIR": "/no/such/directory", "HOME": "/no/such/directory"}])
def test_server_works_with_minimal_environment(db, env, tmp_path):
    db.run("CREATE TABLE 用户 (名 varchar(9), seen date)", "INSERT INTO 用户 VALUES ('みかん', '2024-01-01')")
    argv = [
        get_command_path("dbmcp"),
        "serve",
        db.url,
        "--timezone",
        "Asia/Shanghai",
        "--export-dir",
        tmp_path / "导出",
    ]
    with JsonRpcClient(argv, env=env, cwd="/") as client:
        assert client.call_for_text("query", sql="SELECT 名 FROM 用户") == "名\nみかん\n\n1 row"
        assert "用户" in client.request("resources/read", {"uri": "schema/用户"})["contents"][0]["text"]
        assert "2024-01-01,1" in client.call_for_text("trend", table="用户", period="day")
        client.call_for_text("export", sql="SELECT 名 FROM 用户", file="用户.xlsx")
    assert (tmp_path / "导出/用户.xlsx").stat().st_size
