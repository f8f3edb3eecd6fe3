"""The directories in the system's temporary directory that hold DuckDB's spill files and copies of the user's data."""

import re
import tempfile
from pathlib import Path
from typing import Literal

from dbmcp.engines.common.locked_directory import LockedDirectory
from dbmcp.errors import DatabaseUnavailableError

_PREFIX = "dbmcp-"


def create_private_directory(purpose: Literal["duckdb", "combine"]) -> LockedDirectory:
    """Return a new directory `dbmcp-{purpose}-…`, and remove those that killed processes left behind."""
    try:
        parent = _get_parent_directory()
        directory = LockedDirectory(parent, f"{_PREFIX}{purpose}-")
    except OSError as error:
        raise DatabaseUnavailableError(
            f"DuckDB needs a temporary directory: {error.strerror}. Set TMPDIR to a writable directory."
        ) from None
    directory.remove_stale_directories(parent, _PREFIX)
    return directory


def redact_private_paths(text: str) -> str:
    """Return `text` with `…` for each path in a private directory."""
    if _PREFIX not in text:
        return text
    prefix = re.escape(str(_get_parent_directory() / _PREFIX))
    return re.sub(rf"{prefix}(?:duckdb|combine)-[\w/\\.-]*", "…", text)


def _get_parent_directory() -> Path:
    return Path(tempfile.gettempdir()).resolve()
