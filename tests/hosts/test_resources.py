"""Resource URIs in the forms that hosts send, and argument completion."""

from urllib.parse import quote

import mcp_types as types
import pytest
from mcp import MCPError

from support.client import serve

PROMPT = types.PromptReference(name="trend")
TEMPLATE = types.ResourceTemplateReference(uri="schema/{table}")
SPECIAL_TABLE_NAMES = ["用户", "order lines", "a,b", "a", "v1.2", "in/out", "100%", "50%25", "why?"]


@pytest.fixture(scope="module")
def populated_db(module_db):
    module_db.run(
        "CREATE TABLE users (id int, pin int, created_at date)",
        "CREATE TABLE power_users (id int)",
        "CREATE TABLE user_secrets (id int)",
        "CREATE TABLE orders (id int)",
    )
    return module_db


async def get_completion(agent, name, partial_value, reference=PROMPT, **other_arguments):
    return (
        await agent.client.complete(reference, {"name": name, "value": partial_value}, other_arguments or None)
    ).completion


async def test_uri_variants_return_same_resource(populated_db):
    suffixes = [
        "",
        "/",
        "，谢谢",
        "。",
        ",",
        ".",
        "?",
        ")",
        "'s",
        "：有哪些表？",
        "...",
        "（全部）",
        "里有什么",
        "的结构，谢谢",
    ]
    async with serve(populated_db, sample_values=False) as agent:  # samples can arrive between two reads
        for path, arguments in (("schema", {}), ("schema/users", {"tables": ["users"]})):
            expected = await agent.call("schema", **arguments)
            uris = [f"file:///{path}", f"dbmcp:///{path}", f"/{path}", *(path + suffix for suffix in suffixes)]
            for uri in uris:
                (contents,) = (await agent.client.read_resource(uri)).contents
                assert (contents.uri, contents.text) == (uri, expected)


async def test_exact_name_takes_precedence_over_punctuation_and_completions_are_readable(sqlite_db):
    sqlite_db.run(*(f'CREATE TABLE "{name}" (column_{n} int)' for n, name in enumerate(SPECIAL_TABLE_NAMES)))
    async with serve(sqlite_db) as agent:
        assert sorted((await get_completion(agent, "table", "", TEMPLATE)).values) == sorted(SPECIAL_TABLE_NAMES)
        for n, name in enumerate(SPECIAL_TABLE_NAMES):
            encoded = quote(name, safe="")
            for uri_name in (encoded, encoded + "，谢谢", *([] if "%25" in name else [name])):
                text = await agent.read_resource(f"schema/{uri_name}")
                assert f"column_{n} " in text and text.count("column_") == 1, uri_name


async def test_unknown_uri_error_suggests_alternatives(populated_db):
    async with serve(populated_db, hide=["user_secrets"]) as agent:
        for uri, expected in [
            ("tables", "There are schema and schema/{table}"),
            ("schemas", "There are schema and"),
            ("schema/usres，谢谢", "Nearest: users"),
            ("schema/user_secrets", "No table user_secrets"),
        ]:
            with pytest.raises(MCPError) as raised:
                await agent.read_resource(uri)
            assert expected in raised.value.message and raised.value.code == types.INVALID_PARAMS


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_completion_omits_hidden_names(populated_db, mode):
    async with serve(populated_db, mode, hide=["user_secrets", "users.pin"]) as agent:
        assert agent.client.server_capabilities.completions is not None
        for reference in (PROMPT, TEMPLATE):
            assert (await get_completion(agent, "table", "USER", reference)).values == ["users", "power_users"]
        assert (await get_completion(agent, "column", "", table="users")).values == ["created_at", "id"]
        assert (await get_completion(agent, "topic", "ord")).values == ["orders"]
        assert (await get_completion(agent, "column", "")).values == []
        assert (await get_completion(agent, "colour", "")).values == []


async def test_completion_qualifies_table_in_other_schema(postgres_db):
    postgres_db.run('CREATE SCHEMA sales; CREATE TABLE sales."Orders" (total int); CREATE TABLE back_orders (id int)')
    async with serve(postgres_db) as agent:
        assert (await get_completion(agent, "table", "ord")).values == ["sales.Orders", "back_orders"]
        assert "total int" in await agent.read_resource("schema/sales.Orders.")
        assert "total int" in await agent.get_prompt("quality", table="sales.Orders")


async def test_long_completion_list_is_truncated_with_has_more(sqlite_db):
    sqlite_db.run(*(f"CREATE TABLE t{n} (id int)" for n in range(150)))
    async with serve(sqlite_db) as agent:
        truncated, complete = await get_completion(agent, "table", ""), await get_completion(agent, "table", "t14")
    assert (len(truncated.values), truncated.total, truncated.has_more) == (100, 150, True)
    assert (len(complete.values), complete.total, complete.has_more) == (11, 11, False)
