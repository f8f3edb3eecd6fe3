"""Arguments as hosts send them: with extra keys, with empty values for omitted ones, and with values as text."""

import pytest
from mcp import MCPError

from dbmcp.config.model import Config, DatabaseConfig, QueryParameter, SavedQuery
from dbmcp.config.settings import Settings
from support.client import get_command_path, serve
from support.jsonrpc_client import JsonRpcClient

HOST_KEYS = {"toolCallId": "call_1", "sessionId": "s1", "action": "sendMessage", "chatInput": "Hi", "_trace": {"a": 1}}
EMPTY_VALUES = ["", None, {}, [], [""]]
REQUIRED_ARGUMENTS = {
    "query": {"sql": "SELECT count(*) FROM sale"},
    "schema": {},
    "profile": {"table": "sale"},
    "trend": {"table": "sale"},
    "compare": {"table": "sale"},
    "explain": {"sql": "SELECT * FROM sale"},
    "health": {},
    "execute": {"sql": "UPDATE sale SET id = id WHERE id = 1"},
    "sales_from": {},
}


@pytest.fixture
def config(sqlite_db):
    sqlite_db.run("CREATE TABLE sale (id INTEGER PRIMARY KEY, created date)")
    sqlite_db.run("INSERT INTO sale VALUES (1, '2025-01-01'), (2, '2025-01-02')")
    settings = Settings(allow_writes=True)
    parameters = {"first_id": QueryParameter("integer", default=1), "day": QueryParameter(default="2025-01-01")}
    sql = "SELECT count(*) FROM sale WHERE id >= :first_id AND created >= :day"
    query = SavedQuery("sales_from", "default", "Sales", sql, parameters)
    return Config(settings, (DatabaseConfig("default", sqlite_db.url, settings),), (query,))


async def test_host_keys_and_empty_values_do_not_change_reply(config):
    async with serve(config) as agent:
        for tool in (await agent.client.list_tools()).tools:
            required = REQUIRED_ARGUMENTS[tool.name]
            expected = await agent.call(tool.name, **required)
            for value in [*EMPTY_VALUES, *([] if tool.name == "sales_from" else ["null", " ", "[]"])]:
                optional = dict.fromkeys(tool.input_schema["properties"], value)
                assert await agent.call(tool.name, **optional | required | HOST_KEYS) == expected


async def test_lists_numbers_and_booleans_are_accepted_as_strings(config, sqlite_db):
    async with serve(config) as agent:
        assert await agent.call("schema", tables='["sale", ""]') == await agent.call("schema", tables=["sale"])
        sqlite_db.run('CREATE TABLE "a,b" (comma_column int)')
        assert "comma_column" in await agent.call("schema", tables='sale, "a,b"')
        assert "first 1 row" in await agent.query("SELECT id FROM sale", max_rows="1")
        assert (await agent.call("sales_from", first_id="2")).splitlines()[1] == "1"
        await agent.call("execute", sql="DELETE FROM sale WHERE id = 1", dry_run="true")
    assert sqlite_db.fetch_rows("SELECT count(*) FROM sale") == [(2,)]


async def test_misspelt_argument_is_rejected(config, sqlite_db):
    misspelt_names = {
        "execute": ["dryRun", "dry-run", "dyr_run", "_dry_run", "preview", "test_only", "action"],
        "trend": ["wehre", "Where", "filter", "status", "group_by", "timeColumn"],
        "query": ["maxRows", "limit", "fromat", "database"],
        "schema": ["table", "serach"],
        "explain": ["analyse"],
        "sales_from": ["firstId", "since"],
    }
    async with serve(config) as agent:
        for tool, names in misspelt_names.items():
            required = {"sql": "DELETE FROM sale WHERE id = 1"} if tool == "execute" else REQUIRED_ARGUMENTS[tool]
            for name in names:
                assert f"{name}: no such argument" in await agent.call_for_error(tool, **required, **{name: "true"})
        assert (await agent.query("SELECT 1", tenant="a")).endswith("note: ignored unknown arguments: tenant")
    assert sqlite_db.fetch_rows("SELECT count(*) FROM sale") == [(2,)]


async def test_every_argument_has_size_limit(config):
    async with serve(config) as agent:
        for tool in (await agent.client.list_tools()).tools:
            for name in tool.input_schema["properties"]:
                for value in ("a" * 300_000, ["a"] * 100_000):
                    error = await agent.call_for_error(tool.name, **REQUIRED_ARGUMENTS[tool.name] | {name: value})
                    assert error.startswith(f"Refused: {name} has ") and "the limit is" in error
        with pytest.raises(MCPError, match="the limit is"):
            await agent.get_prompt("explore", topic="a" * 300_000)
        with pytest.raises(MCPError, match="the limit is"):
            await agent.read_resource("schema/" + "a" * 300_000)


def test_empty_tool_and_prompt_arguments_are_accepted_over_stdio(config):
    with JsonRpcClient([get_command_path("dbmcp"), "serve", config.databases[0].target]) as client:
        expected_prompt, expected_schema = client.request("prompts/get", {"name": "quality"}), client.call("schema")
        for value in EMPTY_VALUES:
            assert client.request("tools/call", {"name": "schema", "arguments": value}) == expected_schema
            for arguments in (value, {"table": value, **HOST_KEYS}):
                assert client.request("prompts/get", {"name": "quality", "arguments": arguments}) == expected_prompt
        client.send("prompts/get", {"name": "quality", "arguments": {"tabel": "sale"}})
        assert "tabel: no such argument" in client.receive()["error"]["message"]


async def test_unexpected_exception_in_schema_overview_becomes_tool_error(config, monkeypatch):
    async def raise_error(*arguments):
        raise KeyError("hunter2")

    monkeypatch.setattr("dbmcp.service.schema_overview._describe_database_schema", raise_error)
    databases = tuple(DatabaseConfig(name, config.databases[0].target, config.settings) for name in "ab")
    async with serve(Config(config.settings, databases)) as agent:
        error = await agent.call_for_error("schema", database="null")
    assert "KeyError" in error and "hunter2" not in error
