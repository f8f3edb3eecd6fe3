"""Tests of `dbmcp config`. Each entry is parsed as its host's documentation specifies, and then started."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from dbmcp.cli.host_config_formats import HOST_FORMATS, HostEntry
from dbmcp.cli.main import HOST_NAMES
from dbmcp.errors import ConfigurationError, DbmcpError
from support.client import get_command_path
from support.http_server import HttpServer, connect
from support.jsonrpc_client import JsonRpcClient
from support.local_sshd import LocalSshd
from support.platforms import posix_only

# Each host's syntax for a variable reference. Codex has none.
VARIABLE_PATTERNS = {
    **dict.fromkeys(("reasonix", "claude", "iris"), r"\$\{(\w+)(?::-)?\}"),
    "cursor": r"\$\{env:(\w+)\}",
    "vscode": r"\$\{(?:env|input):(\w+)\}",
    "codex": r"(?!)",
}
every_host = pytest.mark.parametrize("host", HOST_NAMES)


def parse_entry(host, text):
    """Return the name and the fields of the entry in `text`."""
    if host == "reasonix":
        (fields,) = tomllib.loads(text)["plugins"]
        return fields["name"], fields
    if host == "codex":
        return tomllib.loads(text)["mcp_servers"].popitem()
    document = json.loads(text)
    assert set(re.findall(r"\$\{input:(\w+)", text)) == {
        input_definition["id"] for input_definition in document.get("inputs", ())
    }
    return document["servers" if host == "vscode" else "mcpServers"].popitem()


def expand_variables(host, templates, variables):
    return {
        key: re.sub(VARIABLE_PATTERNS[host], lambda match: variables.get(match[1], ""), text)
        for key, text in templates.items()
    }


def start_server_from_entry(host, output, **variables):
    """Start the entry's command in another directory, with only the variables that the entry forwards."""
    _, fields = parse_entry(host, output.stdout)
    env = expand_variables(host, fields.get("env", {}), variables)
    env |= {name: variables[name] for name in fields.get("env_vars", ()) if name in variables}
    env |= {name: value for name, value in os.environ.items() if name == "SYSTEMROOT"}  # as hosts do on Windows
    assert Path(fields["command"]).is_absolute()
    return JsonRpcClient([fields["command"], *fields["args"]], env=env, cwd="/")


@every_host
def test_entry_preserves_relative_paths_and_flags(host, run_config_command, shop_path):
    (shop_path.parent / "说明 1.md").write_text("A sale is a paid order.")
    flags = ["--notes", "说明 1.md", "--export-dir", host, "--max-rows", "2", "--no-sample-values"]
    flags += ["--hide", "users.email", "--hide", "products", "--allow-functions=-f"]
    output = run_config_command(host, "shop.db", *flags, cwd=shop_path.parent)
    assert parse_entry(host, output.stdout)[0] == "sqlite" and output.stderr.startswith("Add this to ")
    with start_server_from_entry(host, output) as client:
        schema = client.call_for_text("schema")
        assert "A sale is" in schema and not any(word in schema for word in ("email", "price_cents", "refunded"))
        assert "first 2 rows" in client.call_for_text("query", sql="SELECT id FROM users")
        client.call_for_text("export", sql="SELECT 1", file="one.csv")
    assert (shop_path.parent / host / "one.csv").exists()


@every_host
def test_url_with_password_is_replaced_by_variable(host, run_config_command, postgres_db):
    output = run_config_command(host, postgres_db.url)
    assert "postgresql://" not in output.stdout + output.stderr
    variable = "DATABASE_URL" if host == "codex" else "DBMCP_POSTGRES_URL"
    assert ("will ask" if host == "vscode" else f"Set {variable} to") in output.stderr
    with start_server_from_entry(host, output, **{variable: postgres_db.url}) as client:
        assert postgres_db.name in client.call_for_text("query", sql="SELECT current_database()")


@every_host
def test_config_file_entry_forwards_variables_and_uses_stdio(host, run_config_command, shop_path, tmp_path):
    (tmp_path / "dbmcp.toml").write_text(
        'transport = "http"\nmax_rows = "${MAX_ROWS:-3}"  # not ${THIS}\n[databases.shop]\nurl = "${SHOP}"\n'
        "[queries.text]\nsql = \"SELECT '${THIS}'\"\n"
    )
    output = run_config_command(host, "--config", "dbmcp.toml", cwd=tmp_path)
    assert "SHOP" in output.stderr and "MAX_ROWS" not in output.stderr and "THIS" not in output.stdout
    with start_server_from_entry(host, output, SHOP=str(shop_path)) as client:
        assert "first 3 rows" in client.call_for_text("query", sql="SELECT id FROM users")


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_http_entry_connects_to_server(run_config_command, shop_path, transport):
    token = {"DBMCP_TOKEN": "hunter2"}
    with HttpServer(shop_path, transport=transport, env=token) as server:
        for host in set(HOST_NAMES) - ({"codex"} if transport == "sse" else set()):
            output = run_config_command(host, shop_path, "--transport", transport, "--port", server.port, **token)
            assert "hunter2" not in output.stdout + output.stderr
            _, fields = parse_entry(host, output.stdout)
            assert (
                fields.get("type") == (None if host in ("cursor", "codex") else transport) and "command" not in fields
            )
            headers = expand_variables(host, fields.get("headers", {}), token)
            if host == "codex":
                headers = {"Authorization": f"Bearer {token[fields['bearer_token_env_var']]}"}
            async with connect(fields["url"], headers=headers) as agent:
                assert await agent.query_value("SELECT count(*) FROM products") == "40"


@pytest.mark.parametrize(
    ("flags", "url", "has_token"),
    [
        ([], "http://127.0.0.1:8000/mcp", False),
        (["--host", "::1"], "http://[::1]:8000/mcp", False),
        (["--host", "0.0.0.0"], "http://127.0.0.1:8000/mcp", True),
        (["--host", "0.0.0.0", "--allowed-hosts", "db.example"], "http://db.example:8000/mcp", True),
        (["--host", "0.0.0.0", "--allowed-hosts", "https://db.example/mcp"], "https://db.example/mcp", True),
    ],
)
def test_http_entry_url_follows_host_flags(run_config_command, flags, url, has_token):
    _, fields = parse_entry("claude", run_config_command("claude", "--transport", "http", *flags).stdout)
    assert (fields["url"], "headers" in fields) == (url, has_token)


@pytest.mark.parametrize(
    "target",
    [
        "postgresql://u:hunter2@127.0.0.1/d",
        "postgres://u:a@b/hunter2#c@127.0.0.1:5432/d",
        "postgresql://me@corp:hunter2@127.0.0.1/d",
        "postgresql://u@127.0.0.1/d?password=hunter2",
        "postgresql://u@127.0.0.1/d?sslpassword=hunter2",
        "host=127.0.0.1 password = 'my hunter2'",
        "jdbc:mysql://127.0.0.1/d?user=u&passwd=hunter2",
        'mysql://u@127.0.0.1/d?ssl={"rejectUnauthorized":true}&password=hunter2',
        '"mariadb://u:hunter2@127.0.0.1/d"',
    ],
)
def test_password_is_never_printed(run_config_command, target):
    output = run_config_command("claude", target)
    assert "hunter2" not in output.stdout + output.stderr and "DATABASE_URL" in output.stdout


@pytest.mark.parametrize(
    ("arguments", "variables", "args", "env", "expected"),
    [
        (["postgresql://u@127.0.0.1:5/d"], {"PGPASSWORD": "hunter2"}, ["postgresql://u@127.0.0.1:5/d"], None, "PGPASS"),
        ([], {"DATABASE_URL": "mysql://u:hunter2@127.0.0.1/d"}, [], "${DATABASE_URL}", "Set DATABASE_URL"),
        (["${SHOP_URL}"], {"DBMCP_HIDE": "users"}, [], "${SHOP_URL}", "not in the entry: DBMCP_HIDE"),
        (["postgresql://u:hunter2@127.0.0.1/d?sslrootcert=ca.pem"], {}, [], "${DBMCP_POSTGRES_URL}", "absolute path"),
        (["host=127.0.0.1 dbname='my shop'"], {}, ["host=127.0.0.1 dbname='my shop'"], None, ".mcp.json"),
        pytest.param(["sqlite:////no/such.db"], {}, ["/no/such.db"], None, "no file at /no/such.db", marks=posix_only),
    ],
)
def test_stderr_explains_what_entry_omits(run_config_command, arguments, variables, args, env, expected):
    output = run_config_command("claude", *arguments, **variables)
    _, fields = parse_entry("claude", output.stdout)
    assert (fields["args"][1:], fields.get("env", {}).get("DATABASE_URL")) == (args, env)
    assert expected in output.stderr and "hunter2" not in output.stdout + output.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["claude"], "Give a database URL"),
        (["claude", "u:hunter2@127.0.0.1/d"], "://"),
        (["claude", "postgresql:/u:hunter2@127.0.0.1/d"], "looks like a login"),
        (["claude", "mysql://u:hunter2@127.0.0.1/d?unheard_of=1"], "unheard_of"),
        (["claude", "--config", "absent.toml"], "Cannot read the config file"),
        (["claude", "a.db", "--notes", "${HOME}/notes.md"], "as a variable"),
        (["claude", "--transport", "http", "--port", "0"], "--port"),
        (["codex", "--transport", "sse"], "--transport http"),
    ],
)
def test_invalid_arguments_print_no_entry(run_config_command, capsys, arguments, expected):
    with pytest.raises(ConfigurationError, match=expected) as raised:
        run_config_command(*arguments)
    assert capsys.readouterr() == ("", "") and "hunter2" not in str(raised.value)


def test_non_database_path_prints_no_entry(run_config_command, capsys, tmp_path):
    (tmp_path / "airlines.db").write_text("carrier,name\n9E,Endeavor Air\n")
    with pytest.raises(DbmcpError, match="not a SQLite database"):
        run_config_command("claude", "airlines.db")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("arguments", [["airlines.csv"], ["--files", "."]])
def test_entry_for_data_files_has_absolute_path(run_config_command, tmp_path, arguments):
    (tmp_path / "airlines.csv").write_text("carrier,name\n9E,Endeavor Air\n")
    with start_server_from_entry("claude", run_config_command("claude", *arguments)) as client:
        assert "Endeavor Air" in client.call_for_text("query", sql="SELECT name FROM airlines")


@pytest.mark.parametrize("host", ["iris", "codex"])
def test_long_timeout_sets_host_tool_timeout(run_config_command, shop_path, host):
    assert "tool_timeout_sec" not in run_config_command(host, shop_path).stdout
    assert parse_entry(host, run_config_command(host, shop_path, "--timeout", "90").stdout)[1]["tool_timeout_sec"] > 90


@every_host
def test_special_characters_in_argv_round_trip(host):
    argv = [r"C:\Users\张 三\new\dbmcp.exe", r"\\server\temp\u1.db", "a\"b'c\t\n\x7f\x1b😀\\"]
    _, fields = parse_entry(host, HOST_FORMATS[host].format_entry(HostEntry("sqlite", 30, argv=argv)))
    assert [fields["command"], *fields["args"]] == argv


@posix_only
def test_entry_uses_invoked_command(shop_path):
    def run_config_subprocess(*argv, **run_options):
        return subprocess.run(
            [*argv, "config", "claude", shop_path], capture_output=True, encoding="utf-8", **run_options
        )

    script = Path(get_command_path("dbmcp"))
    assert parse_entry("claude", run_config_subprocess("./dbmcp", cwd=script.parent).stdout)[1]["command"] == str(
        script
    )
    output = run_config_subprocess(sys.executable, "-m", "dbmcp")
    assert parse_entry("claude", output.stdout)[1]["args"][:3] == ["-P", "-m", "dbmcp"]
    with start_server_from_entry("claude", output) as client:
        assert "users" in client.call_for_text("schema")


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [
        (["--env-file", ".env"], {}),
        (["${SHOP_URL}"], {"DBMCP_ENV_FILE": ".env"}),
        (["--config", "dbmcp.toml"], {}),
    ],
)
def test_entry_with_env_file_has_no_secret_or_variable(run_config_command, postgres_db, tmp_path, arguments, variables):
    name = "DATABASE_URL" if "--env-file" in arguments else "SHOP_URL"
    (tmp_path / ".env").write_text(f"{name}={postgres_db.url}\nDBMCP_TIMEOUT=100\nDBMCP_TRANSPORT=http\n")
    (tmp_path / "dbmcp.toml").write_text('env_file = ".env"\ndatabases.shop.url = "${SHOP_URL}"')
    output = run_config_command("iris", *arguments, **variables)
    _, fields = parse_entry("iris", output.stdout)
    assert "env" not in fields and fields["tool_timeout_sec"] == 105
    assert "@" not in output.stdout + output.stderr and "Set " not in output.stderr
    with start_server_from_entry("iris", output) as client:
        assert postgres_db.name in client.call_for_text("query", sql="SELECT current_database()")


@posix_only
def test_entry_has_absolute_paths_for_ssh_and_password_command(run_config_command, postgres_db, tmp_path):
    password = urlsplit(postgres_db.url).password
    (tmp_path / "my password").write_text(password)
    (tmp_path / "get").write_text('#!/bin/sh\ncat "$1"')
    (tmp_path / "get").chmod(0o700)
    with LocalSshd() as sshd:
        flags = ["--ssh", "bastion", "--ssh-config", sshd.write_client_config(tmp_path)["ssh_config"].name]
        flags += ["--password-command", "./get 'my password'"]
        output = run_config_command("claude", postgres_db.url.replace(f":{password}", ""), *flags)
        assert password not in output.stdout + output.stderr
        with start_server_from_entry("claude", output) as client:
            assert "42" in client.call_for_text("query", sql="SELECT 42")
        assert sshd.count_logins() == 1


@pytest.mark.parametrize(
    ("command", "has_secret"),
    [
        ("get token=MARKER", True),
        ("get --api-key MARKER", True),
        ("curl -H 'X-Vault-Token: MARKER' https://vault.example", True),
        ("echo MARKER", True),
        ("aws rds generate-db-auth-token --hostname MARKER --port 5432 --username app", False),
        ("az account get-access-token --resource-type oss-rdbms --query MARKER", False),
        ("op read op://MARKER/shop/password", False),
    ],
)
def test_password_command_with_secret_is_passed_as_variable(run_config_command, command, has_secret):
    output = run_config_command("claude", "postgresql://app@db/shop", "--password-command", command)
    assert ("MARKER" not in output.stdout + output.stderr) == has_secret
    assert ("${DBMCP_PASSWORD_COMMAND}" in output.stdout) == has_secret


def test_oauth_entry_has_audience_as_url_and_no_header(run_config_command):
    flags = ["--transport", "http", "--host", "0.0.0.0", "--oauth-issuer", "https://login.example"]
    output = run_config_command("claude", *flags, "--oauth-audience", "https://db.example/mcp")
    assert parse_entry("claude", output.stdout)[1] == {"type": "http", "url": "https://db.example/mcp"}
