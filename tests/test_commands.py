import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dbmcp import __version__
from support.client import get_command_path, serve_over_stdio
from support.jsonrpc_client import JsonRpcClient
from support.platforms import posix_only

COMMANDS = ["dbmcp", "dbmcp-sqlite", "dbmcp-postgres", "dbmcp-mysql"]
REPOSITORY_ROOT = Path(__file__).parent.parent


def run_command(name, *arguments, **variables):
    argv = [get_command_path(name), *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, encoding="utf-8", env=os.environ | variables, input="")


@pytest.mark.parametrize("name", COMMANDS)
def test_version_and_help(name):
    assert run_command(name, "--version").stdout == f"dbmcp {__version__}\n"
    assert run_command(name, "--help").stdout.startswith(f"usage: {name}")


def test_call_prints_reply_and_exits_1_on_error(db):
    assert (
        run_command("dbmcp", "call", db.url, "query", "sql=SELECT 'a=み' AS t", LC_ALL="C").stdout
        == "t\na=み\n\n1 row\n"
    )
    refused = run_command("dbmcp", "call", db.url, "query", "sql=DROP TABLE t")
    assert refused.returncode == 1 and "Refused:" in refused.stdout + refused.stderr


def test_flag_overrides_variable(sqlite_db):
    argv = ("dbmcp", "call", sqlite_db.url, "query", f"sql=SELECT n FROM {sqlite_db.build_series_sql(9)}")
    assert "first 3 rows" in run_command(*argv, DBMCP_MAX_ROWS="3").stdout
    assert "first 2 rows" in run_command(*argv, "--max-rows", "2", DBMCP_MAX_ROWS="3").stdout


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["dbmcp-postgres", "${DATABASE_URL}"], "DATABASE_URL is not set"),
        (["dbmcp-postgres", "mysql://u:hunter2@127.0.0.1/d"], "dbmcp serve"),
        (["dbmcp", "serve", "oracle://u:hunter2@127.0.0.1/d"], "No engine for oracle"),
        (["dbmcp", "postgresql://u:hunter2@127.0.0.1/d"], "invalid choice"),
        (["dbmcp", "serve", "a.db", "postgresql://u:hunter2@127.0.0.1/d"], "too many arguments"),
        (["dbmcp", "serve", "a.db", "--token", "hunter2"], "unknown flag --token"),
        (["dbmcp", "serve"], "Give a database URL"),
        (["dbmcp-sqlite", "a.db", "--max-rows", "many"], "--max-rows: Input should be a valid integer"),
        (["dbmcp-sqlite", "a.db", "--timezone", "Mars/Olympus"], "not a time zone"),
        (["dbmcp-sqlite", "a.db", "--export-dir", ""], "--export-dir: is empty"),
        pytest.param(
            ["dbmcp-sqlite", "a.db", "--audit-log", "~nobody-at-all/log"], "audit_log: cannot write", marks=posix_only
        ),
        (["dbmcp-sqlite", "sqlite:///a.db?vfs=x"], "parameter vfs"),
    ],
)
def test_invalid_invocation_prints_reason_without_password(argv, expected):
    process = run_command(*argv)
    assert process.returncode and not process.stdout
    assert expected in process.stderr and "hunter2" not in process.stderr and "Traceback" not in process.stderr


@pytest.mark.parametrize("arguments", [["--demo"], ["--db-path", "{path}"]])
async def test_sqlite_command_accepts_demo_and_db_path(sqlite_db, arguments):
    sqlite_db.run("CREATE TABLE users (created_at); INSERT INTO users VALUES (datetime('now'))")
    async with serve_over_stdio("dbmcp-sqlite", *(part.format(path=sqlite_db.url) for part in arguments)) as agent:
        assert await agent.query_value("SELECT date(max(created_at)) >= date('now', '-1 minute') FROM users") == "1"


def test_target_defaults_to_database_url(postgres_db):
    with JsonRpcClient(
        [get_command_path("dbmcp-postgres")], env=os.environ | {"DATABASE_URL": postgres_db.url}
    ) as client:
        assert postgres_db.name in client.call_for_text("query", sql="SELECT current_database()")


def test_stdio_works_when_stdin_is_regular_file(sqlite_db, tmp_path):
    """On Windows, the SDK's streams are always used."""
    initialize_params = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "みかん", "version": "1"},
    }
    requests_path = tmp_path / "requests"
    requests_path.write_text(
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": initialize_params}) + "\n"
    )
    with requests_path.open() as stdin:
        output = subprocess.check_output([get_command_path("dbmcp-sqlite"), sqlite_db.url], stdin=stdin)
    assert json.loads(output)["result"]["serverInfo"]["name"] == "dbmcp"


@posix_only
def test_wheel_contains_every_module_and_runs_outside_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(REPOSITORY_ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__"))
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True)
    shutil.move(source / "servers", source / "dbmcp")
    modules = [{path.relative_to(root) for path in (root / "dbmcp").rglob("*.py")} for root in (source, site)]
    assert modules[0] == modules[1] and not (site / "servers").exists()
    with JsonRpcClient(
        [site / "bin/dbmcp-sqlite", "--demo"], env=os.environ | {"PYTHONPATH": str(site)}, cwd=tmp_path
    ) as client:
        assert "users" in client.call_for_text("schema")
