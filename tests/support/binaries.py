"""Find the programs that tests start."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path


class PrerequisiteMissingError(Exception):
    """A server or program is not installed. A test that raises this is skipped, or fails in CI."""


def get_tools_directory():
    """Return the directory into which .ci/install installs servers and clients."""
    return Path(os.environ.get("DBMCP_TEST_TOOLS") or "/opt/dbmcp-ci")


def uses_oldest_servers():
    """Return whether local PostgreSQL and MySQL servers are the lowest supported versions instead of the latest."""
    return bool(os.environ.get("DBMCP_TEST_OLDEST"))


def find_binary(name, prefix=None, version=None):
    """Return the path of the program `name`, or raise PrerequisiteMissingError.

    The search order is `prefix`/bin in the tools directory, PATH, then Debian's directories. `version` is a compiled
    regular expression that the output of --version must match.
    """
    directories = [
        *([get_tools_directory() / prefix / "bin"] if prefix else []),
        *os.get_exec_path(),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
        "/usr/sbin",
        "/usr/bin",
    ]
    for directory in directories:
        program_path = shutil.which(name, path=directory)
        if program_path and (version is None or version.search(_read_version_text(program_path))):
            return Path(program_path)
    description = f"{name} whose --version matches /{version.pattern}/" if version else name
    raise PrerequisiteMissingError(
        f"Found no {description} in {get_tools_directory()} or on PATH; see docs/testing.md."
    )


@cache
def _read_version_text(program):
    return subprocess.run([program, "--version"], capture_output=True, text=True).stdout
