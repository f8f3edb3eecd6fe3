"""Tests of the files in docker/ that need no Docker engine."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import open_temporary_database
from support.client import get_command_path
from support.http_server import HttpServer, connect

DOCKER_DIRECTORY = Path(__file__).parents[2] / "docker"
CONFIG_PATH = DOCKER_DIRECTORY / "dbmcp.toml"


@pytest.fixture(scope="module")
def seeded_env(tmp_path_factory):
    """Environment variables that point CONFIG_PATH at seeded databases, with read-only accounts."""
    data_directory = tmp_path_factory.mktemp("data")
    with open_temporary_database("postgres") as postgres, open_temporary_database("mysql") as mysql:
        for _ in range(2):  # as at each `docker compose up`
            subprocess.run(
                [sys.executable, DOCKER_DIRECTORY / "seed.py", data_directory / "shop.db", postgres.url, mysql.url],
                check=True,
            )
        variables = {"DATA_DIR": str(data_directory)}
        try:
            for db in (postgres, mysql):
                db.run(
                    re.sub(r"\bshop(_reader)?\b", db.name, (DOCKER_DIRECTORY / f"{db.engine}-reader.sql").read_text())
                )
                variables[f"{db.engine.upper()}_URL"] = re.sub("//.*@", f"//{db.name}:demo-reader@", db.url)
            yield variables
        finally:
            for db in (postgres, mysql):
                db.run(f"DROP USER IF EXISTS {db.name}")


def test_config_passes_check_with_read_only_accounts(seeded_env):
    argv = [get_command_path("dbmcp"), "check", "--config", CONFIG_PATH]
    process = subprocess.run(argv, env=os.environ | seeded_env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert (process.stdout.count("tables visible: 4"), process.stdout.count("could write: no")) == (3, 2)


async def test_seeded_databases_have_identical_data(seeded_env):
    sql = "SELECT count(*), sum(total_cents), max(o.created_at) FROM orders o JOIN users u ON u.id = o.user_id"
    with HttpServer("--config", CONFIG_PATH, env=seeded_env) as server:
        async with connect(server.url) as agent:
            replies = [await agent.query(sql, database=name) for name in ("postgres", "mysql", "sqlite")]
            assert "@example.com" in await agent.call("top_customers", country="DE")
    (row,) = {reply.splitlines()[1] for reply in replies}
    assert int(row.split(",")[0]) > 1000


def test_image_health_check_detects_stopped_server(sqlite_db):
    _, *arguments = json.loads(re.search(r"HEALTHCHECK .* CMD (.*)", (DOCKER_DIRECTORY / "Dockerfile").read_text())[1])

    def run_health_check(port):
        return subprocess.run(
            [sys.executable, *arguments], env={"DBMCP_PORT": str(port)}, capture_output=True
        ).returncode

    with HttpServer(sqlite_db.url, env={"DBMCP_TOKEN": "t0ken"}) as server:
        assert run_health_check(server.port) == 0
    assert run_health_check(server.port) == 1
