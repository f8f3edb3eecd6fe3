"""The set-up of docs/team.md, from that page's own SQL, config, env file and nginx configuration."""

import asyncio
import json
import re
import ssl
import subprocess
from pathlib import Path

from support import find_free_port
from support.authorization_server import AuthorizationServer
from support.certificates import CertificateAuthority
from support.client import get_command_path
from support.http_server import HttpServer, build_auth_headers, connect, create_browser_auth
from support.nginx import run_nginx

DOCS_PAGE = Path(__file__).parents[2] / "docs/team.md"


def read_code_block(language, replacements):
    """Return the page's code block in `language`, with each key of `replacements` replaced by its value."""
    (text,) = re.findall(rf"```{language}\n(.*?)```", DOCS_PAGE.read_text(encoding="utf-8"), re.DOTALL)
    for old, new in replacements.items():
        text = text.replace(old, str(new))
    return text


async def test_documented_setup_gives_each_caller_its_own_data(postgres_db, login_prefix, tmp_path):
    async def query_as_user(claims, sql):
        issuer.user_claims = claims
        async with (
            asyncio.TaskGroup() as tasks,
            connect(url, auth=create_browser_auth(tasks, ssl_context), verify=ssl_context) as agent,
        ):
            return (await agent.call_for_result("query", sql=sql)).content[0].text

    authority, port = CertificateAuthority(tmp_path), find_free_port()
    ssl_context = ssl.create_default_context(cafile=authority.certificate)
    url = f"https://127.0.0.1:{port}/mcp"
    config_path, log_path = tmp_path / "dbmcp.toml", tmp_path / "audit.jsonl"
    with AuthorizationServer() as issuer:
        replacements = {
            "shop_": login_prefix,
            "db.example.com/shop?sslmode=verify-full": postgres_db.url.rpartition("@")[2],
            "https://login.example.com": issuer.issuer,
            "https://mcp.example.com/mcp": url,
            "/var/log/dbmcp/audit.jsonl": log_path,
        }
        postgres_db.run(
            "CREATE TABLE users AS SELECT 1 AS id, 'user@example.com' AS email",
            "CREATE TABLE orders (id INT, user_id INT, region TEXT)",
            "INSERT INTO orders VALUES (1, 1, 'north'), (2, 1, 'south'), (3, 1, 'south')",
            read_code_block("sql", replacements),
        )
        config_path.write_text(read_code_block("toml", replacements))
        (tmp_path / "secrets.env").write_text(read_code_block("dotenv", replacements))
        check_argv = [get_command_path("dbmcp"), "check", "--config", config_path]
        check = subprocess.run(check_argv, capture_output=True, text=True, timeout=60)
        assert check.returncode == 0 and issuer.issuer in check.stdout, check.stdout + check.stderr
        log_path.unlink()

        with (
            HttpServer("--config", config_path) as first,
            HttpServer("--config", config_path) as second,
            run_nginx(DOCS_PAGE, port, [first, second], authority.issue_server_certificate()),
        ):
            count_sql = "SELECT count(*) AS n FROM orders"
            analyst = {"sub": "user-1", "groups": ["support", "analysts"]}
            assert (await query_as_user(analyst, count_sql)).startswith("n\n3\n")
            assert (await query_as_user(analyst, "SELECT email FROM users")).startswith("Refused")
            for subject, region, expected_count in (
                ("user-2", "north", 1),
                ("user-3", "south", 2),
                ("user-4", None, 0),
            ):
                claims = {"sub": subject, "groups": ["support"], "region": region}
                assert (await query_as_user(claims, count_sql)).startswith(f"n\n{expected_count}\n")
            headers = build_auth_headers("replace-with-a-random-string")
            async with connect(url, headers=headers, verify=ssl_context) as agent:
                assert await agent.query_value(count_sql) == "3"
                assert "users" not in await agent.call("schema")

    records = [json.loads(line) for line in log_path.read_text().splitlines()]
    assert [(record.get("caller"), record["role"]) for record in records] == [
        *[("user-1", "analyst")] * 2,
        *[(f"user-{number}", "support") for number in (2, 3, 4)],
        *[(None, "nightly")] * 2,
    ]
    assert set(json.loads(read_code_block("json", {}))) <= set(records[2])
