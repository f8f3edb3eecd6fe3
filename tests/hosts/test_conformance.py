"""The official conformance suite. docs/http.md is the list of the checks that may fail, with the reasons."""

import json
import re
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest

from support import PrerequisiteMissingError, find_binary, get_tools_directory, open_temporary_database
from support.http_server import HttpServer

pytestmark = pytest.mark.hosts

DOCS_PAGE = Path(__file__).parents[2] / "docs/http.md"
REQUIRED_SCENARIOS = {
    "server-initialize",
    "server-stateless",
    "http-header-validation",
    "dns-rebinding-protection",
    "tools-list",
}


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    """A (`scenario`, `scenario:check`, status) tuple for each check of both protocol revisions."""
    suite_path = get_tools_directory() / "npm/node_modules/.bin/conformance"
    if not suite_path.exists():
        raise PrerequisiteMissingError(f"Found no {suite_path}; see docs/testing.md.")
    output_directory = tmp_path_factory.mktemp("conformance")
    with open_temporary_database("sqlite") as db:
        db.run("CREATE TABLE t (id INT)")
        with HttpServer(db.url) as server:
            for revision in ("2025-11-25", "2026-07-28"):
                argv = [
                    find_binary("node", "node"),
                    suite_path,
                    "server",
                    "--url",
                    server.url,
                    "--requirements",
                    revision,
                ]
                subprocess.run(
                    [*argv, "--output-dir", output_directory], capture_output=True, cwd=output_directory, timeout=120
                )
            assert "Traceback" not in server.stderr
    return [
        (scenario, f"{scenario}:{check['id']}", check["status"])
        for file in output_directory.glob("*/checks.json")
        for scenario in re.findall(r"server-(.+)-\d{4}-\d\d-\d\dT", file.parent.name)
        for check in json.loads(file.read_text(encoding="utf-8"))
    ]


@pytest.fixture(scope="module")
def allowed_failures():
    section = DOCS_PAGE.read_text(encoding="utf-8").partition("## Conformance")[2]
    return [name for cell in re.findall(r"^\|(.*?)\|", section, re.MULTILINE) for name in re.findall("`(.+?)`", cell)]


def list_failures(checks):
    return [(scenario, name) for scenario, name, status in checks if status in ("FAILURE", "WARNING")]


def matches_failure(pattern, failure):
    return any(fnmatch(name, pattern) for name in failure)


def test_only_documented_checks_fail(checks, allowed_failures):
    assert {scenario for scenario, _, status in checks if status == "SUCCESS"} >= REQUIRED_SCENARIOS
    assert [
        failure[1]
        for failure in list_failures(checks)
        if not any(matches_failure(pattern, failure) for pattern in allowed_failures)
    ] == []


def test_every_documented_failure_still_fails(checks, allowed_failures):
    assert [
        pattern
        for pattern in allowed_failures
        if not any(matches_failure(pattern, failure) for failure in list_failures(checks))
    ] == []
