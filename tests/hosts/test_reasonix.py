"""Tests with the real Reasonix host. Each asserts on what the model received."""

import sqlite3
from contextlib import closing

import pytest

from support.client import get_command_path
from support.reasonix import Reasonix

pytestmark = pytest.mark.hosts

SIGN_UPS_SQL = (
    "SELECT date(created_at) AS day, count(*) FROM users WHERE created_at >= date('now', '-30 days')"
    " GROUP BY day ORDER BY day"
)
ENTRIES = [("reasonix", "reasonix.toml"), ("claude", ".mcp.json")]


def build_tool_call(tool, server="sqlite", **arguments):
    return "use_capability", {"action": "call", "capability_id": f"mcp-tool:{server}/{tool}", "arguments": arguments}


@pytest.fixture
def reasonix(tmp_path):
    return Reasonix(tmp_path)


@pytest.fixture
def add_entry(reasonix, run_config_command):
    def write_entry(*arguments, entry=ENTRIES[0], **variables):
        host, file = entry
        (reasonix.project / file).write_text(run_config_command(host, *arguments, **variables).stdout, encoding="utf-8")

    return write_entry


def cache_tool_list(reasonix):
    """Make Reasonix list the server's tools. In read-only mode, it starts only servers that it has listed before."""
    connect = ("use_capability", {"action": "call", "capability_id": "mcp-server:sqlite"})
    (tool_list,) = reasonix.run([connect], "workspace-write")
    assert "mcp__sqlite__query" in tool_list


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry[1])
def test_sign_up_query_runs_in_read_only_mode(reasonix, add_entry, shop_path, entry):
    add_entry(shop_path, entry=entry)
    cache_tool_list(reasonix)
    script = [
        build_tool_call("query", sql=SIGN_UPS_SQL),
        ("mcp__sqlite__query", {"sql": SIGN_UPS_SQL}),
        build_tool_call("query", sql="DELETE FROM users"),
    ]
    by_proxy, by_name, refusal = reasonix.run(script, "read-only")
    with closing(sqlite3.connect(shop_path)) as connection:
        days = [f"{day},{count}" for day, count in connection.execute(SIGN_UPS_SQL)]
    assert len(days) >= 30
    for text in (by_proxy, by_name):
        assert text.startswith("\n".join(["day,count(*)", *days, "", f"{len(days)} rows"]))
    assert "Refused:" in refusal


def test_read_only_mode_finds_query_tool_and_blocks_execute(reasonix, add_entry, shop_path):
    add_entry(shop_path, "--allow-writes")
    cache_tool_list(reasonix)
    search = ("use_capability", {"action": "search", "query": "sqlite sql"})
    write = build_tool_call("execute", sql="DELETE FROM order_items WHERE order_id = 1")
    count = build_tool_call("query", sql="SELECT count(*) > 0 AS kept FROM order_items WHERE order_id = 1")
    search_reply, write_reply, count_reply = reasonix.run([search, write, count], "read-only")
    assert "mcp-tool:sqlite/query" in search_reply and "read-only SQLite SQL" in search_reply
    assert write_reply.startswith("blocked") and count_reply.startswith("kept\n1\n")


def test_largest_reply_is_not_truncated_by_host(reasonix, add_entry, shop_path):
    add_entry(shop_path)
    (text,) = reasonix.run(
        [build_tool_call("query", sql="SELECT *, '品' FROM users", max_rows=1000)], "workspace-write"
    )
    rows, footer = text.split("\n\n")
    assert 25_000 < len(text.encode()) <= 30_000
    assert footer.startswith(f"first {rows.count(chr(10))} rows")


def test_url_is_read_from_host_environment(reasonix, add_entry, shop_path):
    script = [build_tool_call("query", "db", sql="SELECT count(*) AS n FROM products")]
    add_entry("${SHOP_URL}")
    (unset_variable_reply,) = reasonix.run(script, "workspace-write")
    assert "DATABASE_URL" in unset_variable_reply
    reasonix.env["SHOP_URL"] = shop_path.as_uri()
    assert reasonix.run(script, "workspace-write") == ["n\n40\n\n1 row"]


def test_config_file_variables_are_forwarded(reasonix, add_entry, shop_path, tmp_path):
    (file := tmp_path / "dbmcp.toml").write_text('max_rows = "${MAX_ROWS:-2}"\n[databases.shop]\nurl = "${SHOP}"\n')
    add_entry("--config", file)
    reasonix.env["SHOP"] = str(shop_path)
    (text,) = reasonix.run([build_tool_call("query", "db", sql="SELECT id FROM users ORDER BY id")], "workspace-write")
    assert text.startswith("id\n1\n2\n\nfirst 2 rows")


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_http_entry_sends_token(reasonix, add_entry, shop_path, transport):
    arguments = [shop_path, "--transport", transport]
    add_entry(*arguments, DBMCP_TOKEN="hunter2")
    reasonix.env["DBMCP_TOKEN"] = "hunter2"
    server = [get_command_path("dbmcp"), "serve", *arguments]
    (text,) = reasonix.run(
        [build_tool_call("query", sql="SELECT count(*) AS n FROM products")], "workspace-write", server
    )
    assert text == "n\n40\n\n1 row"


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry[1])
def test_resource_mentions_and_slash_prompts_reach_model(reasonix, add_entry, shop_path, entry):
    add_entry(shop_path, entry=entry)
    with reasonix.open_terminal() as terminal:
        terminal.wait_until_connected()
        for line in ("What is in @sqlite:schema", "看@sqlite:schema，谢谢"):
            received = terminal.send_message(line)
            assert "price_cents int" in received and "-> users.id" in received
        table = terminal.send_message("And @sqlite:schema/users?")
        assert "users_created_at" in table and "products" not in table
        analyze = terminal.send_message("/mcp__sqlite__analyze")
        assert "Analyse the performance of the SQLite database" in analyze
        assert "# Findings" in analyze and "price_cents int" in analyze
        assert "the table orders of" in terminal.send_message("/mcp__sqlite__analyze orders and more words")
