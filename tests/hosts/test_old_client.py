import json
import subprocess
from pathlib import Path

import pytest

from support import PrerequisiteMissingError, get_tools_directory
from support.client import get_command_path

pytestmark = pytest.mark.hosts


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb")
def test_sdk_1x_client_uses_tools_resources_and_prompts(db):
    if not (python := get_tools_directory() / "mcp1/bin/python").exists():
        raise PrerequisiteMissingError(f"Found no {python}; see docs/testing.md.")
    db.run("CREATE TABLE users (id int)", "CREATE TABLE 用户 (age int)", "INSERT INTO 用户 VALUES (7)")
    argv = [python, Path(__file__).with_name("old_client.py"), get_command_path("dbmcp"), "serve", db.url]
    replies = json.loads(subprocess.check_output(argv, timeout=120))
    assert replies["version"].startswith("1.")
    assert {"query", "schema"} <= set(replies["tools"]) and "analyze" in replies["prompts"]
    assert replies["rows"] == "age\n7\n\n1 row" and replies["refusal"].startswith("Refused:")
    assert "users" in replies["schema"] and "age int" in replies["schema"]
    assert "age int" in replies["table"] and "users" not in replies["table"]
    assert "# Findings" in replies["analyze"] and "age int" in replies["analyze"]
